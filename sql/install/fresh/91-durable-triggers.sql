--
-- The triggers through which durable channels are restored
--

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
