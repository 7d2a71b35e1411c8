--
-- Following DDL
--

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
