--
-- Subscriptions and channels.  All of these are volatile and parallel unsafe.
--

CREATE OR REPLACE FUNCTION pushidx.subscribe(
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

CREATE OR REPLACE FUNCTION pushidx.subscribe_query(
    query text,
    params anycompatiblearray DEFAULT NULL::text[],
    key text[] DEFAULT NULL,
    channel text DEFAULT NULL,
    pace interval DEFAULT NULL,
    expires_at timestamptz DEFAULT NULL
) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_subscribe_query';
COMMENT ON FUNCTION pushidx.subscribe_query IS
    'asks for the rows that enter, change in or leave the result of a SELECT';

CREATE OR REPLACE FUNCTION pushidx.alter_subscription(
    subscription bigint,
    params anycompatiblearray DEFAULT NULL::text[],
    expires_at timestamptz DEFAULT NULL,
    claims boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_alter_subscription';
COMMENT ON FUNCTION pushidx.alter_subscription IS
    'changes a subscription''s parameters, expiry or claims, and sends the differences';

CREATE OR REPLACE FUNCTION pushidx.explain_subscription(subscription bigint)
    RETURNS TABLE (tbl regclass, guard text, columns text[])
    LANGUAGE c ROWS 3 AS 'MODULE_PATHNAME', 'pushidx_explain_subscription';
COMMENT ON FUNCTION pushidx.explain_subscription IS 'lists the changes that wake a subscription';

CREATE OR REPLACE FUNCTION pushidx.mark(channel text DEFAULT NULL) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_mark';
COMMENT ON FUNCTION pushidx.mark IS
    'returns a number that the channel is sent once its rows include this transaction';

CREATE OR REPLACE FUNCTION pushidx.unsubscribe(subscription bigint) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unsubscribe';
COMMENT ON FUNCTION pushidx.unsubscribe IS 'removes a subscription; false if there is none';

CREATE OR REPLACE FUNCTION pushidx.bind(subscription bigint, VARIADIC vals anycompatiblearray)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_bind';
COMMENT ON FUNCTION pushidx.bind IS 'adds values to a subscription''s bind_on column';

CREATE OR REPLACE FUNCTION pushidx.unbind(subscription bigint, VARIADIC vals anycompatiblearray)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unbind';
COMMENT ON FUNCTION pushidx.unbind IS 'takes back one bind() of each value';

CREATE OR REPLACE FUNCTION pushidx.resend(subscription bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_resend';
COMMENT ON FUNCTION pushidx.resend IS 'sends reset, the rows and ready again';

CREATE OR REPLACE FUNCTION pushidx.receive(
    channel text DEFAULT NULL,
    max_events integer DEFAULT 1000,
    timeout interval DEFAULT '0',
    after bigint DEFAULT NULL
) RETURNS SETOF pushidx.event
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_receive';
COMMENT ON FUNCTION pushidx.receive IS
    'returns a channel''s next events, waiting for some if asked';

CREATE OR REPLACE FUNCTION pushidx.sync(
    timeout interval DEFAULT '30s',
    rules boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_sync';
COMMENT ON FUNCTION pushidx.sync IS 'waits until all that has committed has been routed';

CREATE OR REPLACE FUNCTION pushidx.create_channel(
    name text,
    durable boolean DEFAULT false,
    notify boolean DEFAULT false,
    idle_timeout interval DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_create_channel';
COMMENT ON FUNCTION pushidx.create_channel IS 'makes a channel that outlives the connection';

CREATE OR REPLACE FUNCTION pushidx.drop_channel(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_drop_channel';
COMMENT ON FUNCTION pushidx.drop_channel IS 'drops a channel with its subscriptions and events';

CREATE OR REPLACE FUNCTION pushidx.candidates(new anyelement, old anyelement DEFAULT NULL)
    RETURNS bigint[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_candidates';
COMMENT ON FUNCTION pushidx.candidates IS
    'the subscriptions that the guard index offers for a change';

CREATE OR REPLACE FUNCTION pushidx.matches(new anyelement, old anyelement DEFAULT NULL)
    RETURNS bigint[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_matches';
COMMENT ON FUNCTION pushidx.matches IS 'the subscriptions whose filter accepts either version';

CREATE OR REPLACE FUNCTION pushidx_internal.call_with_settings(
    recipe pg_node_tree,
    model anyelement,
    VARIADIC operands "any"
) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2 AS 'MODULE_PATHNAME', 'pushidx_call_with_settings';
COMMENT ON FUNCTION pushidx_internal.call_with_settings IS
    'internal: a STABLE function in a filter, under its subscriber''s settings';

CREATE OR REPLACE FUNCTION pushidx_internal.row_digest(VARIADIC "any") RETURNS uuid
    LANGUAGE c IMMUTABLE PARALLEL SAFE COST 20 AS 'MODULE_PATHNAME', 'pushidx_row_digest';
COMMENT ON FUNCTION pushidx_internal.row_digest IS
    'internal: tells apart the arguments that a filter''s function has been called with';
