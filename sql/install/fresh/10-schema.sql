\echo Use "CREATE EXTENSION pushidx" to load this file. \quit

-- The schema may be there already, as it is after CREATE EXTENSION ... SCHEMA pushidx.
-- Its owner could replace our objects, so that must be a superuser.
DO $$
BEGIN
    IF pg_catalog.to_regnamespace('pushidx') IS NULL THEN
        CREATE SCHEMA pushidx;
        COMMENT ON SCHEMA pushidx IS 'live queries and vector search';
    ELSIF NOT (SELECT r.rolsuper
                 FROM pg_catalog.pg_namespace n
                 JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
                WHERE n.nspname OPERATOR(pg_catalog.=) 'pushidx') THEN
        RAISE EXCEPTION 'schema "pushidx" already exists, and its owner is not a superuser'
            USING ERRCODE = 'duplicate_schema', HINT = 'Drop or rename that schema.';
    END IF;
END
$$;
GRANT USAGE ON SCHEMA pushidx TO PUBLIC;
