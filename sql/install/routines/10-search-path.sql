--
-- A superuser runs this script, with the extension's schema on the search path.  A role that may
-- create objects in that schema could have its own function or operator chosen as a closer match
-- than a built-in one.  The server restores the caller's path when the script ends.
--

SET LOCAL search_path = pg_catalog, pg_temp;

