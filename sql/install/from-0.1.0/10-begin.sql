\echo Use "ALTER EXTENSION pushidx UPDATE" to load this file. \quit

--
-- A durable subscription has stored a digest that may cover pushidx's functions, which this script
-- replaces.  It is not to be reset for that.
--

CREATE TABLE pushidx.durable_updates (
    own_functions bigint PRIMARY KEY
);
COMMENT ON TABLE pushidx.durable_updates IS
    'internal: what pushidx''s own functions added to the digests that 0.1.0 stored; never dumped';

CREATE FUNCTION pushidx.own_functions_digest() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_own_functions_digest';
INSERT INTO pushidx.durable_updates VALUES (pushidx.own_functions_digest());
DROP FUNCTION pushidx.own_functions_digest;
