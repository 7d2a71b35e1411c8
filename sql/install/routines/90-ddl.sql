--
-- Following DDL.  The hooks of src/live/ddl/ddl.c call these functions.
--

CREATE OR REPLACE FUNCTION pushidx_internal.load_hooks() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_load_hooks';
COMMENT ON FUNCTION pushidx_internal.load_hooks IS
    'internal: has DDL followed on a server that does not preload pushidx';

CREATE OR REPLACE FUNCTION pushidx_internal.bookkeeping(rels oid[]) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
BEGIN
    RETURN ARRAY(SELECT channel FROM pushidx.rule_records
                  WHERE ARRAY[tbl, definition, src, dst]::oid[] && rels ORDER BY 1)::text;
END
$$;
COMMENT ON FUNCTION pushidx_internal.bookkeeping IS
    'internal: the rules that concern some relations';

CREATE OR REPLACE FUNCTION pushidx_internal.check_snapshot(rels oid[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_check_snapshot';
COMMENT ON FUNCTION pushidx_internal.check_snapshot IS
    'internal: fails a transaction that does not see their bookkeeping as it is now';

CREATE OR REPLACE FUNCTION pushidx_internal.protect_definitions(replaced oid[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    rule record;
BEGIN
    PERFORM pushidx_internal.check_snapshot(replaced);
    FOR rule IN SELECT * FROM pushidx.rule_records WHERE definition = ANY (replaced) LOOP
        RAISE EXCEPTION 'cannot replace view %, which defines rule "%"',
            rule.definition, rule.name USING ERRCODE = 'feature_not_supported',
            HINT = 'Call pushidx.drop_rule(), and then pushidx.create_rule().';
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx_internal.protect_definitions IS
    'internal: refuses to change what the view of a rule returns';

-- A restore with --disable-triggers would turn off the triggers that it needs itself, and would
-- then leave them enabled for the wrong session_replication_role.  So they are set back at once.
CREATE OR REPLACE FUNCTION pushidx_internal.protect_tables(altered oid[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    tbl record;
    actions text;
BEGIN
    FOR tbl IN
        SELECT oid, relname, relpersistence
          FROM pg_class c
         WHERE oid = ANY (altered)
           AND EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
    LOOP
        IF tbl.relpersistence <> 'p' THEN
            RAISE EXCEPTION 'table pushidx.% cannot be unlogged', tbl.relname
                USING ERRCODE = 'feature_not_supported', DETAIL = 'A crash would empty it.',
                      HINT = 'Use a channel that is not durable.';
        END IF;

        SELECT string_agg(format('ENABLE %s TRIGGER %I', firing, tgname), ', ') INTO actions
          FROM pg_trigger
          JOIN (VALUES ('restore_row', 'ALWAYS'), ('restore_state', 'ALWAYS'),
                       ('notice_restore', 'ALWAYS'), ('ignore_replicated', 'REPLICA'))
               AS own (tgname, firing) USING (tgname)
         WHERE tgrelid = tbl.oid AND tgenabled::text <> left(firing, 1);
        IF actions IS NOT NULL THEN
            EXECUTE format('ALTER TABLE pushidx.%I %s', tbl.relname, actions);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx_internal.protect_tables IS
    'internal: keeps ALTER TABLE from making pushidx''s tables lose rows';

CREATE OR REPLACE FUNCTION pushidx_internal.forget_dropped(dropped oid[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    rule record;
BEGIN
    DELETE FROM pushidx.durable_renames WHERE tbl = ANY (dropped);

    PERFORM pushidx_internal.check_snapshot(dropped);
    FOR rule IN
        UPDATE pushidx.rule_records
           SET last_error = 'its definition, or something that it uses, has been dropped',
               definition = CASE WHEN definition <> ALL (dropped) THEN definition END,
               src = CASE WHEN src <> ALL (dropped) THEN src END,
               dst = CASE WHEN dst <> ALL (dropped) THEN dst END
         WHERE ARRAY[tbl, definition, src, dst]::oid[] && dropped
        RETURNING *
    LOOP
        PERFORM pushidx_internal.rule_drop_channel(rule.channel, rule.tbl);
        CONTINUE WHEN rule.tbl <> ALL (dropped);
        DELETE FROM pushidx.rule_records WHERE channel = rule.channel;
        IF rule.definition IS NOT NULL THEN
            EXECUTE format('DROP VIEW %s', rule.definition);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx_internal.forget_dropped IS
    'internal: a rule goes with its table, and fails without its definition';

REVOKE EXECUTE ON FUNCTION
    pushidx_internal.load_hooks, pushidx_internal.bookkeeping, pushidx_internal.check_snapshot,
    pushidx_internal.protect_definitions, pushidx_internal.protect_tables,
    pushidx_internal.forget_dropped
    FROM PUBLIC;
