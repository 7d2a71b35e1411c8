--
-- The triggers through which durable channels are restored
--

DROP TRIGGER notice_restore ON pushidx.durable_channels;

-- A dump made by 0.1.0 copies rows straight into the tables, so this trigger tells the library that
-- there are channels to recover.
CREATE TRIGGER notice_restore AFTER INSERT ON pushidx.durable_channels
    FOR EACH STATEMENT WHEN (pg_catalog.pg_trigger_depth() = 0)
    EXECUTE FUNCTION pushidx_internal.notice_restore();
ALTER TABLE pushidx.durable_channels ENABLE ALWAYS TRIGGER notice_restore;

CREATE TRIGGER restore_row BEFORE INSERT ON pushidx.dumped_channels
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.restore_row();
ALTER TABLE pushidx.dumped_channels ENABLE ALWAYS TRIGGER restore_row;

GRANT SELECT ON pushidx.dormant_subscriptions TO PUBLIC;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.dumped_channels
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.dumped_channels ENABLE REPLICA TRIGGER ignore_replicated;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.durable_dormant
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.durable_dormant ENABLE REPLICA TRIGGER ignore_replicated;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.durable_policies
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.durable_policies ENABLE REPLICA TRIGGER ignore_replicated;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.durable_updates
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.durable_updates ENABLE REPLICA TRIGGER ignore_replicated;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.durable_baselines
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.durable_baselines ENABLE REPLICA TRIGGER ignore_replicated;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.durable_held_rows
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.durable_held_rows ENABLE REPLICA TRIGGER ignore_replicated;
