--
-- The functions that are not documented move to schema pushidx_internal.  A function that is moved
-- keeps its OID and its privileges, so the views, triggers and indexes that use it are unaffected.
--

-- A schema's owner could replace the objects in it, so the owner must be a superuser.
DO $$
BEGIN
    IF to_regnamespace('pushidx_internal') IS NULL THEN
        CREATE SCHEMA pushidx_internal;
        COMMENT ON SCHEMA pushidx_internal IS 'functions that only pushidx calls';
    ELSIF NOT (SELECT r.rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner
                WHERE n.nspname = 'pushidx_internal') THEN
        RAISE EXCEPTION 'schema "pushidx_internal" already exists, and its owner is not a superuser'
            USING ERRCODE = 'duplicate_schema', HINT = 'Drop or rename that schema.';
    END IF;
END
$$;
GRANT USAGE ON SCHEMA pushidx_internal TO PUBLIC;

-- This also moves the overloads of ball() and in_ball() that belong to pushidx_pgvector, which
-- therefore needs no update of its own.  src/vector/type/ball.c expects the two in one schema.
DO $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN
        SELECT p.oid
          FROM pg_proc p
          JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = (p.tableoid, p.oid, 'e')
          JOIN pg_extension e ON e.oid = d.refobjid
         WHERE e.extname IN ('pushidx', 'pushidx_pgvector')
           AND p.pronamespace = 'pushidx'::regnamespace
           AND p.proname = ANY ('{
               ball, bookkeeping, check_snapshot, check_subscription, handler, ignore_replicated,
               in_ball, list_channels, list_guard_stats, list_subscriptions, list_workers, near_box,
               near_support, notice_restore, overlap_keys, overlap_support, restore_is_under_way,
               rule_activity, rule_columns, rule_count_row, rule_ddl, rule_drop_channel,
               rule_expand, rule_index, rule_parts, rule_spell, rule_statements, rule_subscribe,
               similar_support, within_lower, within_mixed, within_support, within_upper}')
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET SCHEMA pushidx_internal', function);
    END LOOP;
END
$$;
