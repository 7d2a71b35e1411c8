--
-- Views and functions for monitoring and administration
--

CREATE OR REPLACE FUNCTION pushidx_internal.list_subscriptions() RETURNS TABLE (
    id bigint, channel text, tbl regclass, filter text, params text[], guard text,
    subscriber regrole, state text, query text, pace interval, refreshes bigint,
    refresh_time interval
) LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_list_subscriptions';
COMMENT ON FUNCTION pushidx_internal.list_subscriptions IS
    'internal: the rows of the subscriptions view';

CREATE OR REPLACE FUNCTION pushidx_internal.list_channels() RETURNS TABLE (
    name text, owner regrole, durable boolean, subscriptions bigint, backlog bigint,
    backlog_bytes bigint, oldest_at timestamptz, resets bigint
) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'pushidx_list_channels';
COMMENT ON FUNCTION pushidx_internal.list_channels IS 'internal: the rows of the channels view';

CREATE OR REPLACE FUNCTION pushidx_internal.list_guard_stats(tbl regclass) RETURNS TABLE (
    subscriptions bigint, size bigint, scan bigint, guarded_columns integer, split_keys integer,
    split_columns text[], bytes bigint
) LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_list_guard_stats';
COMMENT ON FUNCTION pushidx_internal.list_guard_stats IS 'internal: a row of the guard_stats view';

CREATE OR REPLACE FUNCTION pushidx_internal.list_workers() RETURNS TABLE (
    kind text, pid integer, state text, lag_bytes bigint, retained_wal_bytes bigint,
    changes bigint, candidates bigint, events bigint, last_error text
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_list_workers';
COMMENT ON FUNCTION pushidx_internal.list_workers IS 'internal: the rows of the workers view';

CREATE OR REPLACE VIEW pushidx.subscriptions AS SELECT * FROM pushidx_internal.list_subscriptions();
COMMENT ON VIEW pushidx.subscriptions IS 'the subscriptions that you may manage';

CREATE OR REPLACE VIEW pushidx.channels AS SELECT * FROM pushidx_internal.list_channels();
COMMENT ON VIEW pushidx.channels IS 'the channels that you may read';

CREATE OR REPLACE VIEW pushidx.guard_stats AS
    SELECT w.tbl, s.* FROM pushidx.watched w, pushidx_internal.list_guard_stats(w.tbl) s;
COMMENT ON VIEW pushidx.guard_stats IS 'the guard index of each watched table';

CREATE OR REPLACE VIEW pushidx.workers AS SELECT * FROM pushidx_internal.list_workers();
COMMENT ON VIEW pushidx.workers IS 'this database''s background workers';

CREATE OR REPLACE FUNCTION pushidx.memory_usage() RETURNS TABLE (
    subscription_bytes bigint, queue_bytes bigint, spool_bytes bigint
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_memory_usage';
COMMENT ON FUNCTION pushidx.memory_usage IS
    'what counts towards pushidx.max_memory and pushidx.max_spool, in all databases';

CREATE OR REPLACE FUNCTION pushidx.drop_slot() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_drop_slot';
COMMENT ON FUNCTION pushidx.drop_slot IS
    'stops this database''s decoder and drops its slot, until the next watch() or restart';
