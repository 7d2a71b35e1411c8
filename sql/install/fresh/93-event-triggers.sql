--
-- Event triggers
--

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

CREATE EVENT TRIGGER pushidx_forget_rules ON sql_drop
    EXECUTE FUNCTION pushidx.follow_rules();
COMMENT ON EVENT TRIGGER pushidx_forget_rules IS 'see pushidx.follow_rules()';

CREATE EVENT TRIGGER pushidx_protect_rules ON ddl_command_end
    WHEN TAG IN ('CREATE VIEW', 'CREATE RULE')
    EXECUTE FUNCTION pushidx.follow_rules();
COMMENT ON EVENT TRIGGER pushidx_protect_rules IS 'see pushidx.follow_rules()';

ALTER EVENT TRIGGER pushidx_forget_rules ENABLE ALWAYS;
ALTER EVENT TRIGGER pushidx_protect_rules ENABLE ALWAYS;
