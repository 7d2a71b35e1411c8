--
-- The triggers that concern durable channels' tables
--

-- A dump made by 0.1.0 copies rows straight into the tables.
CREATE TRIGGER notice_restore AFTER INSERT ON pushidx.durable_channels
    FOR EACH STATEMENT WHEN (pg_catalog.pg_trigger_depth() = 0)
    EXECUTE FUNCTION pushidx.notice_restore();
ALTER TABLE pushidx.durable_channels ENABLE ALWAYS TRIGGER notice_restore;

CREATE TRIGGER restore_row BEFORE INSERT ON pushidx.dumped_channels
    FOR EACH ROW EXECUTE FUNCTION pushidx.restore_row();
ALTER TABLE pushidx.dumped_channels ENABLE ALWAYS TRIGGER restore_row;

CREATE EVENT TRIGGER pushidx_protect_tables ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE')
    EXECUTE FUNCTION pushidx.protect_tables();
COMMENT ON EVENT TRIGGER pushidx_protect_tables IS 'see pushidx.protect_tables()';
ALTER EVENT TRIGGER pushidx_protect_tables ENABLE ALWAYS;

CREATE EVENT TRIGGER pushidx_before_drop_owned ON ddl_command_start
    WHEN TAG IN ('DROP OWNED')
    EXECUTE FUNCTION pushidx.before_drop_owned();
COMMENT ON EVENT TRIGGER pushidx_before_drop_owned IS 'see pushidx.before_drop_owned()';
ALTER EVENT TRIGGER pushidx_before_drop_owned ENABLE ALWAYS;

GRANT SELECT ON pushidx.dormant_subscriptions TO PUBLIC;
