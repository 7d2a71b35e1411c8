--
-- Users' views of the tables of watches come to read the views that have taken their place.
--

-- Merely parsing a view can run its owner's code, such as a domain's check on a constant.  The
-- hooks treat these statements as any user's, so this comes after the routines that they call.
CREATE FUNCTION pushidx.run_as(role oid, statement text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_run_as';
REVOKE EXECUTE ON FUNCTION pushidx.run_as FROM PUBLIC;
SELECT pushidx.run_as(owner, statement) FROM pushidx.readers_of_0_1_0;
DROP FUNCTION pushidx.run_as;
DROP TABLE pushidx.readers_of_0_1_0;

-- DROP TABLE alone would leave them in the list of tables whose rows are dumped.
ALTER EXTENSION pushidx DROP TABLE pushidx.watched_of_0_1_0;
ALTER EXTENSION pushidx DROP TABLE pushidx.saved_identities_of_0_1_0;
DROP TABLE pushidx.watched_of_0_1_0, pushidx.saved_identities_of_0_1_0;
