--
-- Hooks take the place of the event triggers, and views that of the tables of watches.  Those
-- tables make way here, and are emptied and dropped once the views exist.
--

DROP EVENT TRIGGER pushidx_follow_partitions, pushidx_forget_dropped, pushidx_before_drop_extension,
    pushidx_follow_renames, pushidx_forget_rules, pushidx_protect_rules;

DROP FUNCTION
    pushidx.members, pushidx.check_publications, pushidx.claim_identities,
    pushidx.release_identities, pushidx.record_watch, pushidx.record_unwatch,
    pushidx.follow_partitions, pushidx.forget_dropped, pushidx.before_drop_extension,
    pushidx.follow_renames, pushidx.follow_rules;

-- Users' views that read the tables are written out while the tables still have their names.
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
