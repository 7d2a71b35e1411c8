--
-- The table that records rules
--

-- The C code knows these columns by position.
CREATE TABLE pushidx.rule_records (
    channel bigint PRIMARY KEY,
    format smallint NOT NULL,
    name text NOT NULL UNIQUE,
    tbl regclass NOT NULL,
    definition regclass,
    src regclass,
    dst regclass,
    top_k integer,
    approximate boolean NOT NULL,
    max_pairs bigint NOT NULL,
    depth integer NOT NULL,
    subscriptions bigint[] NOT NULL,
    seq bigint,
    stamp text,
    pairs bigint NOT NULL,
    rebuilt_at timestamptz,
    last_error text
) WITH (fillfactor = 20);
COMMENT ON TABLE pushidx.rule_records IS
    'internal: rules, each with the last event that its table reflects';
