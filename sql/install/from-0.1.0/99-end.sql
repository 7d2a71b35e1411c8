--
-- Each REVOKE in this script has recorded all of its function's privileges as the extension's own,
-- including those that a DBA had granted.  A dump would then leave the DBA's grants out, or name a
-- role that has since been dropped.  So remove them from the record.
--

UPDATE pg_init_privs
   SET initprivs = ARRAY(SELECT item FROM unnest(initprivs) item, aclexplode(ARRAY[item])
                          WHERE grantee IN (0, p.proowner))
  FROM pg_proc p
 WHERE (classoid, objoid) = (p.tableoid, p.oid)
   AND p.pronamespace IN ('pushidx'::regnamespace, 'pushidx_internal'::regnamespace);

-- From PostgreSQL 17 on, each role named in pg_init_privs also has a row in pg_shdepend.
DELETE FROM pg_shdepend USING pg_proc p, pg_database d
 WHERE (dbid, classid, objid, deptype) = (d.oid, p.tableoid, p.oid, 'i')
   AND d.datname = current_database()
   AND p.pronamespace IN ('pushidx'::regnamespace, 'pushidx_internal'::regnamespace)
   AND refobjid <> p.proowner;

--
-- Live queries have been paused since the new library was loaded.  They resume at the commit.
--

CREATE FUNCTION pushidx.finish_update() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_finish_update';
SELECT pushidx.finish_update();
DROP FUNCTION pushidx.finish_update;
