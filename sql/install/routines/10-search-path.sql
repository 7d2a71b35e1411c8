--
-- A superuser runs this script, with the extension's schema on the search path.  Whoever may create
-- objects there could have a function or operator of theirs chosen as a closer match than a
-- built-in one.  The server puts the caller's path back when the script ends.
--

SET LOCAL search_path = pg_catalog, pg_temp;

