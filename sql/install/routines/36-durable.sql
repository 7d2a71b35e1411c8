--
-- Looking after durable channels' tables
--

CREATE OR REPLACE FUNCTION pushidx.protect_tables() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    altered record;
    restorer name;
BEGIN
    FOR altered IN
        SELECT c.oid, c.relname, c.relpersistence
          FROM pg_event_trigger_ddl_commands() d
          JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
         WHERE d.schema_name = 'pushidx' AND NOT d.in_extension
           AND EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (d.classid, d.objid, 'e'))
    LOOP
        IF altered.relpersistence <> 'p' THEN
            RAISE EXCEPTION 'table pushidx.% cannot be unlogged', altered.relname
                USING ERRCODE = 'feature_not_supported', DETAIL = 'A crash would empty it.',
                HINT = 'Use a channel that is not durable.';
        END IF;

        -- A restore with --disable-triggers needs these all the same.
        FOR restorer IN
            SELECT tgname FROM pg_trigger
             WHERE tgrelid = altered.oid AND tgname IN ('restore_row', 'restore_state')
               AND tgenabled <> 'A'
        LOOP
            EXECUTE format('ALTER TABLE pushidx.%I ENABLE ALWAYS TRIGGER %I',
                           altered.relname, restorer);
        END LOOP;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx.protect_tables IS
    'internal: keeps ALTER TABLE from making pushidx''s tables lose rows';

CREATE OR REPLACE FUNCTION pushidx.before_drop_owned() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_before_drop_owned';
COMMENT ON FUNCTION pushidx.before_drop_owned IS
    'internal: refuses DROP OWNED for a role that owns a durable channel';

CREATE OR REPLACE FUNCTION pushidx.notice_restore() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_notice_restore';
COMMENT ON FUNCTION pushidx.notice_restore IS
    'internal: has the channels of a dump made by 0.1.0 brought to life';

-- A restore adds primary keys and policies after the rows, and a dump made by 0.1.0 does not say
-- which to expect.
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
COMMENT ON FUNCTION pushidx.restore_is_under_way IS
    'internal: is the schema of a dump made by 0.1.0 still incomplete?';

CREATE OR REPLACE VIEW pushidx.dormant_subscriptions WITH (security_barrier) AS
SELECT s.id, c.name AS channel, s.tbl, s.subscriber,
       coalesce(d.detail, 'its policies, key or privileges are not as they were dumped') AS reason
  FROM pushidx.durable_dormant d
  JOIN pushidx.durable_subscriptions s USING (channel, id)
  JOIN pushidx.durable_channels c ON c.id = d.channel
 WHERE pg_has_role(c.owner::oid, 'USAGE'::text);
COMMENT ON VIEW pushidx.dormant_subscriptions IS
    'the restored subscriptions that you may manage, and that deliver nothing yet';

REVOKE EXECUTE ON FUNCTION
    pushidx.protect_tables, pushidx.before_drop_owned, pushidx.notice_restore,
    pushidx.restore_is_under_way
    FROM PUBLIC;
