--
-- Durable channels.  The C code knows these tables' columns by position, and finds rows by the
-- leading columns of their primary keys.  Each table has one kind of writer at a time, so writers
-- do not wait for each other.  Only superusers and pg_read_all_data can read the tables.
--

CREATE TABLE pushidx.durable_channels (
    id bigint PRIMARY KEY,
    format smallint NOT NULL,
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    notify boolean NOT NULL,
    idle_microseconds bigint,
    first_seq bigint NOT NULL
);
COMMENT ON TABLE pushidx.durable_channels IS
    'internal: durable channels; "format" covers a channel''s rows in the other tables too';

CREATE TABLE pushidx.durable_cursors (
    channel bigint PRIMARY KEY,
    seq bigint NOT NULL,
    bytes bigint NOT NULL
) WITH (fillfactor = 20);
COMMENT ON TABLE pushidx.durable_cursors IS 'internal: how far each channel has been consumed';

CREATE TABLE pushidx.durable_tails (
    channel bigint PRIMARY KEY,
    seq bigint NOT NULL,
    bytes bigint NOT NULL,
    discarded_seq bigint NOT NULL,
    discarded_bytes bigint NOT NULL,
    events bigint NOT NULL,
    resets bigint NOT NULL,
    origin bigint NOT NULL,
    lsn pg_lsn NOT NULL
) WITH (fillfactor = 20);
COMMENT ON TABLE pushidx.durable_tails IS
    'internal: how far each channel has been stored, and from which server''s WAL';

CREATE TABLE pushidx.durable_events (
    channel bigint,
    seq bigint,
    subscriptions bigint[] NOT NULL,
    op text NOT NULL,
    cause text,
    tbl regclass,
    key json,
    new json,
    old json,
    lsn pg_lsn NOT NULL,
    xid xid8,
    committed_at timestamptz,
    last_in_xact boolean NOT NULL,
    detail text,
    bytes bigint NOT NULL,
    events bigint NOT NULL,
    stored_at timestamptz NOT NULL,
    rank float8,
    PRIMARY KEY (channel, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);
COMMENT ON TABLE pushidx.durable_events IS
    'internal: events, until a moment after they are consumed; "bytes" and "events" are running totals';

-- A subscription to a query has no "tbl".  Its text is in "filter", its key in "columns", and the
-- notes on what its names mean in "names".  Its "digest" is the shape of the rows that it holds, or
-- zero until it has been sent them.  It is not "ready" while it is owed that event.
--
-- A filter's "digest" is that of its predicate, which was resolved at "resolved_at".  While it is
-- behind its channel, it has been sent only the changes up to "behind_lsn".  It has a pace, which
-- is zero, while its client takes it to be outside the channel's boundary.
CREATE TABLE pushidx.durable_subscriptions (
    channel bigint,
    id bigint,
    ready boolean NOT NULL,
    digest bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    params text[],
    frozen text[],
    tbl regclass,
    subscriber regrole NOT NULL,
    renewable boolean NOT NULL,
    initial boolean NOT NULL,
    filter text,
    names text[] NOT NULL,
    columns text[],
    split_on text[],
    bind_on text,
    claims text[],
    pace_microseconds bigint,
    settings text[],
    baseline bigint,
    resolved_at timestamptz,
    behind_lsn pg_lsn,
    PRIMARY KEY (channel, id)
);
CREATE INDEX durable_subscriptions_behind ON pushidx.durable_subscriptions (behind_lsn);
COMMENT ON TABLE pushidx.durable_subscriptions IS
    'internal: subscriptions as their text, with the settings that it was read under';

CREATE TABLE pushidx.durable_bindings (
    channel bigint,
    subscription bigint,
    hash bigint,
    xid bigint,
    position bigint,
    value text NOT NULL,
    PRIMARY KEY (channel, subscription, hash, xid, position)
);
COMMENT ON TABLE pushidx.durable_bindings IS 'internal: a row for each bind that stands';

CREATE TABLE pushidx.durable_steps (
    channel bigint,
    xid bigint,
    position bigint,
    subscription bigint NOT NULL,
    kind "char" NOT NULL,
    value text,
    params text[],
    claims text[],
    expires_at timestamptz,
    frozen text[],
    renewable boolean,
    PRIMARY KEY (channel, xid, position)
);
COMMENT ON TABLE pushidx.durable_steps IS
    'internal: calls of subscribe(), bind() and the like that a channel''s tail has yet to pass';

CREATE TABLE pushidx.durable_renames (
    id bigint PRIMARY KEY,
    tbl regclass NOT NULL,
    old_name text NOT NULL,
    new_name text NOT NULL
);
COMMENT ON TABLE pushidx.durable_renames IS
    'internal: columns that were renamed after the subscriptions with lower ids were made';

CREATE TABLE pushidx.durable_progress (
    origin bigint PRIMARY KEY,
    lsn pg_lsn NOT NULL
);
COMMENT ON TABLE pushidx.durable_progress IS
    'internal: the point of the WAL that all channels have been stored up to; never dumped';

-- A zero says instead that a dump made by 0.1.0 has been restored; see src/live/durable/update.c.
CREATE TABLE pushidx.durable_updates (
    own_functions bigint PRIMARY KEY
);
COMMENT ON TABLE pushidx.durable_updates IS
    'internal: what pushidx''s own functions added to the digests that 0.1.0 stored; never dumped';
