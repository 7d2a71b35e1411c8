--
-- Subscriptions and channels.  All of these are volatile and parallel unsafe.
--

CREATE TYPE pushidx.event AS (
    seq bigint,
    subscriptions bigint[],
    op text,
    cause text,
    tbl regclass,
    key json,
    new json,
    old json,
    lsn pg_lsn,
    xid xid8,
    committed_at timestamptz,
    last_in_xact boolean,
    detail text
);
COMMENT ON TYPE pushidx.event IS 'what receive() returns';

CREATE FUNCTION pushidx.subscribe(
    tbl regclass,
    filter text DEFAULT NULL,
    params anycompatiblearray DEFAULT NULL::text[],
    columns text[] DEFAULT NULL,
    channel text DEFAULT NULL,
    initial boolean DEFAULT true,
    split_on text[] DEFAULT NULL,
    bind_on text DEFAULT NULL,
    expires_at timestamptz DEFAULT NULL
) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_subscribe';
COMMENT ON FUNCTION pushidx.subscribe IS
    'asks for the rows that enter, change in or leave a filter';

CREATE FUNCTION pushidx.unsubscribe(subscription bigint) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unsubscribe';
COMMENT ON FUNCTION pushidx.unsubscribe IS 'removes a subscription; false if there is none';

CREATE FUNCTION pushidx.bind(subscription bigint, VARIADIC vals anycompatiblearray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_bind';
COMMENT ON FUNCTION pushidx.bind IS 'adds values to a subscription''s bind_on column';

CREATE FUNCTION pushidx.unbind(subscription bigint, VARIADIC vals anycompatiblearray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unbind';
COMMENT ON FUNCTION pushidx.unbind IS 'takes back one bind() of each value';

CREATE FUNCTION pushidx.resend(subscription bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_resend';
COMMENT ON FUNCTION pushidx.resend IS 'sends reset, the rows and ready again';

CREATE FUNCTION pushidx.receive(
    channel text DEFAULT NULL,
    max_events integer DEFAULT 1000,
    timeout interval DEFAULT '0',
    after bigint DEFAULT NULL
) RETURNS SETOF pushidx.event
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_receive';
COMMENT ON FUNCTION pushidx.receive IS 'returns a channel''s next events, waiting for some if asked';

CREATE FUNCTION pushidx.sync(timeout interval DEFAULT '30s') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_sync';
COMMENT ON FUNCTION pushidx.sync IS 'waits until all that has committed has been routed';

CREATE FUNCTION pushidx.create_channel(
    name text,
    durable boolean DEFAULT false,
    notify boolean DEFAULT false,
    idle_timeout interval DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_create_channel';
COMMENT ON FUNCTION pushidx.create_channel IS 'makes a channel that outlives the connection';

CREATE FUNCTION pushidx.drop_channel(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_drop_channel';
COMMENT ON FUNCTION pushidx.drop_channel IS 'drops a channel with its subscriptions and events';

CREATE FUNCTION pushidx.candidates(new anyelement, old anyelement DEFAULT NULL) RETURNS bigint[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_candidates';
COMMENT ON FUNCTION pushidx.candidates IS
    'the subscriptions that the guard index offers for a change';

CREATE FUNCTION pushidx.matches(new anyelement, old anyelement DEFAULT NULL) RETURNS bigint[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_matches';
COMMENT ON FUNCTION pushidx.matches IS 'the subscriptions whose filter accepts either version';
