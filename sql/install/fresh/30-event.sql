--
-- The type of an event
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
    detail text,
    rank float8
);
COMMENT ON TYPE pushidx.event IS 'what receive() returns';
