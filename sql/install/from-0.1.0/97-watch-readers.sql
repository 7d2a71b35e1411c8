--
-- Users' views that read the old tables of watches are redefined to read the new views.
--

-- Parsing a view can run its owner's code, such as a domain's check on a constant, so each
-- statement runs as the view's owner.  The library's hooks treat these statements like any user's,
-- so this file must come after the routines that the hooks call.
CREATE FUNCTION pushidx.run_as(role oid, statement text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_run_as';
REVOKE EXECUTE ON FUNCTION pushidx.run_as FROM PUBLIC;
SELECT pushidx.run_as(owner, statement) FROM pushidx.readers_of_0_1_0;
DROP FUNCTION pushidx.run_as;
DROP TABLE pushidx.readers_of_0_1_0;

-- DROP TABLE alone would leave the old tables in the extension's list of tables to dump.
ALTER EXTENSION pushidx DROP TABLE pushidx.watched_of_0_1_0;
ALTER EXTENSION pushidx DROP TABLE pushidx.saved_identities_of_0_1_0;
DROP TABLE pushidx.watched_of_0_1_0, pushidx.saved_identities_of_0_1_0;
