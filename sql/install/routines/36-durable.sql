--
-- Restoring durable channels
--

-- pushidx's own writes fire no triggers, so this one tells of a restore.
CREATE OR REPLACE FUNCTION pushidx.notice_restore() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_notice_restore';
COMMENT ON FUNCTION pushidx.notice_restore IS 'internal: has restored channels brought to life';

-- A restore adds primary keys and policies after the rows.
CREATE OR REPLACE FUNCTION pushidx.restore_is_under_way() RETURNS boolean
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT NOT EXISTS (SELECT FROM pushidx.durable_progress) AND (
               EXISTS (SELECT FROM pg_stat_activity
                        WHERE datname = current_database() AND application_name = 'pg_restore')
               OR EXISTS (SELECT FROM pushidx.durable_subscriptions s
                           WHERE NOT EXISTS (SELECT FROM pg_index
                                              WHERE indrelid = s.tbl AND indisprimary AND indisvalid)
                             AND s.tbl IN (SELECT oid FROM pg_class)))
$$;
COMMENT ON FUNCTION pushidx.restore_is_under_way IS 'internal: is the schema still incomplete?';

REVOKE EXECUTE ON FUNCTION pushidx.notice_restore, pushidx.restore_is_under_way FROM PUBLIC;
