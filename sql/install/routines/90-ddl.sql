--
-- Following DDL
--

-- Zero stands for every relation.
CREATE OR REPLACE FUNCTION pushidx.bookkeeping(rels oid[]) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
DECLARE
    members oid[] := ARRAY(SELECT pushidx.members(rels));
    family oid[] := members || ARRAY(SELECT pg_partition_ancestors(rel)::oid FROM unnest(rels) rel);
    watches oid[] := ARRAY(SELECT tbl::oid FROM pushidx.watched
                            WHERE 0 = ANY (rels) OR tbl = ANY (family) ORDER BY 1);
BEGIN
    RETURN ROW(
        watches,
        ARRAY(SELECT rel::oid FROM pushidx.saved_identities
               WHERE 0 = ANY (rels) OR rel = ANY (members) ORDER BY 1),
        ARRAY(SELECT ROW(c.oid, c.relreplident, i.indexrelid)::text
                FROM pg_class c LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisreplident
               WHERE cardinality(watches) > 0 AND c.oid = ANY (members) ORDER BY 1),
        ARRAY(SELECT channel FROM pushidx.rule_records
               WHERE ARRAY[tbl, definition, src, dst]::oid[] && rels ORDER BY 1))::text;
END
$$;
COMMENT ON FUNCTION pushidx.bookkeeping IS
    'internal: the watches, replica identities and rules that concern some relations';

CREATE OR REPLACE FUNCTION pushidx.check_snapshot(rels oid[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_check_snapshot';
COMMENT ON FUNCTION pushidx.check_snapshot IS
    'internal: fails a transaction that does not see their bookkeeping as it is now';

CREATE OR REPLACE FUNCTION pushidx.follow_partitions() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    changed record;
BEGIN
    FOR changed IN
        SELECT DISTINCT c.oid, c.relkind
          FROM pg_event_trigger_ddl_commands() d
          JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
         WHERE c.relkind = 'p' OR c.relispartition
    LOOP
        -- Not needlessly: a parallel restore adds keys to tables while it loads their watches.
        IF current_setting('transaction_isolation') <> 'read committed'
           AND EXISTS (SELECT FROM pushidx.members(ARRAY[changed.oid]) m JOIN pg_class c ON c.oid = m
                        WHERE c.relreplident <> 'f')
        THEN
            PERFORM pushidx.check_snapshot(ARRAY[changed.oid]);
        END IF;
        IF EXISTS (SELECT FROM pg_partition_ancestors(changed.oid) a
                     JOIN pushidx.watched w ON w.tbl = a.relid) THEN
            PERFORM pushidx.claim_identities(changed.oid, insist => false);
            IF changed.relkind = 'p' THEN
                PERFORM pushidx.release_identities();
            END IF;
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx.follow_partitions IS
    'internal: keeps replica identities right as partitions come and go';

CREATE OR REPLACE FUNCTION pushidx.forget_dropped() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    dropped regclass[] := ARRAY(
        SELECT objid FROM pg_event_trigger_dropped_objects()
         WHERE object_type = 'table' AND NOT is_temporary);
BEGIN
    IF cardinality(dropped) > 0 THEN
        PERFORM pushidx.check_snapshot(dropped::oid[]);
        DELETE FROM pushidx.watched WHERE tbl = ANY (dropped);
        DELETE FROM pushidx.saved_identities WHERE rel = ANY (dropped);
        DELETE FROM pushidx.durable_renames WHERE tbl = ANY (dropped);
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx.forget_dropped IS 'internal: forgets the watches of dropped tables';

CREATE OR REPLACE FUNCTION pushidx.before_drop_extension() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_before_drop_extension';
COMMENT ON FUNCTION pushidx.before_drop_extension IS
    'internal: puts replica identities back before pushidx is dropped';

CREATE OR REPLACE FUNCTION pushidx.follow_renames() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_follow_renames';
COMMENT ON FUNCTION pushidx.follow_renames IS 'internal: keeps durable_renames';

CREATE OR REPLACE FUNCTION pushidx.follow_rules() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    replaced oid[];
    dropped oid[];
    rule record;
BEGIN
    IF TG_EVENT = 'ddl_command_end' THEN
        replaced := ARRAY(
            SELECT coalesce(w.ev_class, d.objid)
              FROM pg_event_trigger_ddl_commands() d
              LEFT JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid);
        PERFORM pushidx.check_snapshot(replaced);
        FOR rule IN SELECT * FROM pushidx.rule_records WHERE definition = ANY (replaced) LOOP
            RAISE EXCEPTION 'cannot replace view %, which defines rule "%"',
                rule.definition, rule.name USING ERRCODE = 'feature_not_supported',
                HINT = 'Call pushidx.drop_rule(), and then pushidx.create_rule().';
        END LOOP;
        RETURN;
    END IF;

    dropped := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
                      WHERE object_type IN ('table', 'view') AND NOT is_temporary);
    IF cardinality(dropped) = 0 THEN
        RETURN;
    END IF;
    PERFORM pushidx.check_snapshot(dropped);
    FOR rule IN
        UPDATE pushidx.rule_records
           SET last_error = 'its definition, or something that it uses, has been dropped',
               definition = CASE WHEN definition <> ALL (dropped) THEN definition END,
               src = CASE WHEN src <> ALL (dropped) THEN src END,
               dst = CASE WHEN dst <> ALL (dropped) THEN dst END
         WHERE ARRAY[tbl, definition, src, dst]::oid[] && dropped
        RETURNING *
    LOOP
        PERFORM pushidx.rule_drop_channel(rule.channel, rule.tbl);
        CONTINUE WHEN rule.tbl <> ALL (dropped);
        DELETE FROM pushidx.rule_records WHERE channel = rule.channel;
        IF rule.definition IS NOT NULL THEN
            EXECUTE format('DROP VIEW %s', rule.definition);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx.follow_rules IS
    'internal: a rule goes with its table, and fails without its definition';

REVOKE EXECUTE ON FUNCTION
    pushidx.members, pushidx.check_publications, pushidx.check_subscription, pushidx.claim_identities,
    pushidx.release_identities, pushidx.record_watch, pushidx.record_unwatch,
    pushidx.bookkeeping, pushidx.check_snapshot,
    pushidx.follow_partitions, pushidx.forget_dropped, pushidx.before_drop_extension,
    pushidx.follow_renames, pushidx.follow_rules
    FROM PUBLIC;
