--
-- A REVOKE in this script has recorded all of its function's privileges as the extension's own,
-- with those that a DBA had granted.  A dump would leave those out, or name a role that is gone.
--

UPDATE pg_init_privs
   SET initprivs = ARRAY(SELECT item FROM unnest(initprivs) item, aclexplode(ARRAY[item])
                          WHERE grantee IN (0, p.proowner))
  FROM pg_proc p
 WHERE (classoid, objoid) = (p.tableoid, p.oid) AND p.pronamespace = 'pushidx'::regnamespace;

-- From PostgreSQL 17 on, each role that was named there has a dependency too.
DELETE FROM pg_shdepend USING pg_proc p, pg_database d
 WHERE (dbid, classid, objid, deptype) = (d.oid, p.tableoid, p.oid, 'i')
   AND d.datname = current_database() AND p.pronamespace = 'pushidx'::regnamespace
   AND refobjid <> p.proowner;

--
-- Live queries have been paused since the new library was loaded.  They go on at the commit.
--

CREATE FUNCTION pushidx.finish_update() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_finish_update';
SELECT pushidx.finish_update();
DROP FUNCTION pushidx.finish_update;
