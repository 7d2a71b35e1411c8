--
-- Recovering durable channels after a restore
--

CREATE OR REPLACE FUNCTION pushidx_internal.notice_restore() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_notice_restore';
COMMENT ON FUNCTION pushidx_internal.notice_restore IS
    'internal: has the channels of a dump made by 0.1.0 brought to life';

-- A restore adds primary keys and policies after the rows, and a dump made by 0.1.0 does not say
-- which of them to expect.  So, as long as no channel has been stored on this server, assume that a
-- restore is under way if pg_restore is connected or a subscribed table has no key.
CREATE OR REPLACE FUNCTION pushidx_internal.restore_is_under_way() RETURNS boolean
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT NOT EXISTS (SELECT FROM pushidx.durable_progress) AND (
               EXISTS (SELECT FROM pg_stat_activity
                        WHERE datname = current_database() AND application_name = 'pg_restore')
               OR EXISTS (SELECT FROM pushidx.durable_subscriptions s
                           WHERE pushidx_internal.key_columns(s.tbl) IS NULL
                             AND s.tbl IN (SELECT oid FROM pg_class)))
$$;
COMMENT ON FUNCTION pushidx_internal.restore_is_under_way IS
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
    pushidx_internal.notice_restore, pushidx_internal.restore_is_under_way
    FROM PUBLIC;
