--
-- Following DDL
--

-- Zero stands for every relation.
CREATE FUNCTION pushidx.bookkeeping(rels oid[]) RETURNS text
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

CREATE FUNCTION pushidx.check_snapshot(rels oid[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_check_snapshot';
COMMENT ON FUNCTION pushidx.check_snapshot IS
    'internal: fails a transaction that does not see their bookkeeping as it is now';

CREATE FUNCTION pushidx.follow_partitions() RETURNS event_trigger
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

CREATE FUNCTION pushidx.forget_dropped() RETURNS event_trigger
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

CREATE FUNCTION pushidx.before_drop_extension() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_before_drop_extension';
COMMENT ON FUNCTION pushidx.before_drop_extension IS
    'internal: puts replica identities back before pushidx is dropped';

REVOKE EXECUTE ON FUNCTION
    pushidx.members, pushidx.check_publications, pushidx.check_subscription, pushidx.claim_identities,
    pushidx.release_identities, pushidx.record_watch, pushidx.record_unwatch,
    pushidx.bookkeeping, pushidx.check_snapshot,
    pushidx.follow_partitions, pushidx.forget_dropped, pushidx.before_drop_extension
    FROM PUBLIC;

CREATE EVENT TRIGGER pushidx_follow_partitions ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA')
    EXECUTE FUNCTION pushidx.follow_partitions();
COMMENT ON EVENT TRIGGER pushidx_follow_partitions IS 'see pushidx.follow_partitions()';

CREATE EVENT TRIGGER pushidx_forget_dropped ON sql_drop
    EXECUTE FUNCTION pushidx.forget_dropped();
COMMENT ON EVENT TRIGGER pushidx_forget_dropped IS 'see pushidx.forget_dropped()';

CREATE EVENT TRIGGER pushidx_before_drop_extension ON ddl_command_start
    WHEN TAG IN ('DROP EXTENSION')
    EXECUTE FUNCTION pushidx.before_drop_extension();
COMMENT ON EVENT TRIGGER pushidx_before_drop_extension IS 'see pushidx.before_drop_extension()';

CREATE EVENT TRIGGER pushidx_follow_renames ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE')
    EXECUTE FUNCTION pushidx.follow_renames();
COMMENT ON EVENT TRIGGER pushidx_follow_renames IS 'see pushidx.follow_renames()';

-- Also under session_replication_role = replica.
ALTER EVENT TRIGGER pushidx_follow_renames ENABLE ALWAYS;
ALTER EVENT TRIGGER pushidx_follow_partitions ENABLE ALWAYS;
ALTER EVENT TRIGGER pushidx_forget_dropped ENABLE ALWAYS;
ALTER EVENT TRIGGER pushidx_before_drop_extension ENABLE ALWAYS;
