\echo Use "ALTER EXTENSION pushidx UPDATE" to load this file. \quit

--
-- A durable subscription has stored a digest that may cover pushidx's own functions, which this
-- script moves and replaces.  Record their share of that digest, so that the update does not reset
-- the subscription; see src/live/durable/update.h.
--
-- This must come before any function changes.  own_functions_digest() sums the functions of the
-- schema that it is created in.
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
