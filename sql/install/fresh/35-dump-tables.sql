--
-- The tables for dumping and restoring durable channels and rules; see routines/37-dump.sql.
--

-- This table is always empty.  Its dump condition makes pg_dump write the rows of dump_rows()
-- instead, and in a restore the trigger restore_row takes each of those rows.
CREATE TABLE pushidx.dumped_channels (
    kind text NOT NULL,
    attributes jsonb NOT NULL,
    key json,
    new json,
    old json,
    CONSTRAINT stays_empty CHECK (false)
);
COMMENT ON TABLE pushidx.dumped_channels IS
    'internal: always empty; dumps carry durable channels and rules as its rows';
GRANT SELECT, INSERT ON pushidx.dumped_channels TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump(
    'pushidx.dumped_channels', 'WHERE false UNION ALL SELECT * FROM pushidx_internal.dump_rows()');

-- The C code knows these columns by position, and live/durable/dormant.h explains them.
CREATE TABLE pushidx.durable_dormant (
    channel bigint,
    id bigint,
    restored_by oid NOT NULL,
    state "char" NOT NULL,
    tried_at bigint,
    digest text NOT NULL,
    detail text,
    PRIMARY KEY (channel, id)
);
CREATE INDEX durable_dormant_id ON pushidx.durable_dormant (id);
COMMENT ON TABLE pushidx.durable_dormant IS
    'internal: restored subscriptions that wait for their policies, keys and privileges';

-- A row whose subscriber is zero has a policies_digest(), and any other an access_digest().
CREATE TABLE pushidx.durable_policies (
    restored_by oid,
    subscriber oid,
    tbl oid,
    digest text NOT NULL,
    PRIMARY KEY (restored_by, subscriber, tbl)
);
COMMENT ON TABLE pushidx.durable_policies IS
    'internal: the row-level security that tables had in the dump that a role last restored';
