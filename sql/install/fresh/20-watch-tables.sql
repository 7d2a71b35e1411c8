--
-- The tables that record watches
--

CREATE TABLE pushidx.watched (
    tbl regclass PRIMARY KEY
);
COMMENT ON TABLE pushidx.watched IS 'tables that can be subscribed to; see watch()';

CREATE TABLE pushidx.saved_identities (
    rel regclass PRIMARY KEY,
    identity "char" NOT NULL,
    index_name name
);
COMMENT ON TABLE pushidx.saved_identities IS
    'the replica identity that each watched table or partition had before';

-- The server hands ids out from blocks of this size.
CREATE SEQUENCE pushidx.subscription_ids INCREMENT 1024;
COMMENT ON SEQUENCE pushidx.subscription_ids IS 'the first id of each block of subscription ids';

SELECT pg_catalog.pg_extension_config_dump('pushidx.watched', '');
SELECT pg_catalog.pg_extension_config_dump('pushidx.saved_identities', '');
SELECT pg_catalog.pg_extension_config_dump('pushidx.subscription_ids', '');
GRANT SELECT ON pushidx.watched, pushidx.saved_identities, pushidx.subscription_ids TO PUBLIC;
