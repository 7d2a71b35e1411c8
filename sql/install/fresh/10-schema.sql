\echo Use "CREATE EXTENSION pushidx" to load this file. \quit

-- Schema pushidx has the tables, the views and the documented functions, and pushidx_internal has
-- the other functions.  Either may exist already, as after CREATE EXTENSION ... SCHEMA pushidx.
-- A schema's owner could replace the objects in it, so the owner must be a superuser.
DO $$
DECLARE
    schema pg_catalog.name;
    description pg_catalog.text;
BEGIN
    FOR schema, description IN
        VALUES ('pushidx', 'live queries and vector search'),
               ('pushidx_internal', 'functions that only pushidx calls')
    LOOP
        IF pg_catalog.to_regnamespace(schema::pg_catalog.text) IS NULL THEN
            EXECUTE pg_catalog.format('CREATE SCHEMA %1$I; COMMENT ON SCHEMA %1$I IS %2$L',
                                      schema, description);
        ELSIF NOT (SELECT r.rolsuper
                     FROM pg_catalog.pg_namespace n
                     JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
                    WHERE n.nspname OPERATOR(pg_catalog.=) schema) THEN
            RAISE EXCEPTION 'schema "%" already exists, and its owner is not a superuser', schema
                USING ERRCODE = 'duplicate_schema', HINT = 'Drop or rename that schema.';
        END IF;
    END LOOP;
END
$$;
GRANT USAGE ON SCHEMA pushidx, pushidx_internal TO PUBLIC;
