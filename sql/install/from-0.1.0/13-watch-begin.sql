--
-- Views replace the two tables that recorded watches.  The tables are renamed here, copied in
-- 22-watch-end.sql once the views exist, and dropped in 97-watch-readers.sql.
--

-- Save the definitions of users' views that read the tables, while the tables still have their
-- names.  The functions that those views call must have their new names by now.
CREATE TABLE pushidx.readers_of_0_1_0 AS
SELECT c.relowner AS owner,
       regexp_replace(pg_get_ruledef(w.oid), '^CREATE', 'CREATE OR REPLACE') AS statement
  FROM pg_rewrite w JOIN pg_class c ON c.oid = w.ev_class
 WHERE c.relkind <> 'm' AND c.relpersistence <> 't' AND c.relnamespace <> 'pushidx'::regnamespace
   AND (w.tableoid, w.oid) IN (
           SELECT classid, objid FROM pg_depend
            WHERE refclassid = c.tableoid
              AND refobjid IN ('pushidx.watched'::regclass, 'pushidx.saved_identities'::regclass));

ALTER TABLE pushidx.watched RENAME TO watched_of_0_1_0;
ALTER TABLE pushidx.saved_identities RENAME TO saved_identities_of_0_1_0;
