--
-- What a rule's result depends on, besides the rows of its two tables
--

-- The row types of tables are left out, because tables are often created and dropped, and have very
-- common names.  An operator that a key word such as IN or LIKE can stand for is given the empty
-- name, which occurs in every text.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_nameable()
    RETURNS TABLE (catalog oid, object oid, name text)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT catalog, oid, lower(name::text COLLATE "default")
      FROM (SELECT tableoid, oid, proname, pronamespace FROM pg_proc WHERE oid >= 16384
            UNION ALL
            SELECT tableoid, oid, CASE WHEN oprname !~ '^([<=>]|[<>]=|<>|!?~(~[*]?)?)$'
                                       THEN oprname ELSE '' END, oprnamespace
              FROM pg_operator WHERE oid >= 16384
            UNION ALL
            SELECT tableoid, oid, collname, collnamespace FROM pg_collation
            UNION ALL
            SELECT tableoid, oid, typname, typnamespace FROM pg_type
             WHERE oid >= 16384 AND (typcategory <> 'A' OR typtype = 'd')
               AND (typrelid = 0 OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
           ) objects (catalog, oid, name, schema)
     WHERE schema NOT IN (SELECT oid FROM pg_namespace WHERE nspname ^@ 'pg_temp_')
$$;
COMMENT ON FUNCTION pushidx_internal.rule_nameable IS
    'internal: what the text of a function can name, and a user can change';

-- The server records what a view uses, and what a function with an SQL-standard body uses.  For a
-- body that is text, this function takes every object whose name occurs in it.  The use of a cast
-- is not recorded, so it takes every cast that involves a type in use, or only built-in types.  The
-- use of the default collation is not recorded either, so that is always taken.  No table is
-- locked.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_uses(definition oid)
    RETURNS TABLE (catalog oid, object oid)
    LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off
    SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE named AS MATERIALIZED (SELECT * FROM pushidx_internal.rule_nameable()),
    used (class, id) AS (
        SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = definition
        UNION
        SELECT 'pg_collation'::regclass, '"default"'::regcollation::oid
        UNION
        SELECT tableoid, oid FROM pg_cast
         WHERE oid >= 16384 AND castsource < 16384 AND casttarget < 16384
        UNION
        SELECT next.* FROM used, LATERAL (
            SELECT refclassid, refobjid FROM pg_depend
             WHERE classid = class AND objid = id
               AND refclassid = ANY ('{pg_proc, pg_operator, pg_type, pg_collation,
                                       pg_ts_config, pg_ts_dict}'::regclass[])
            UNION ALL
            SELECT tableoid, oid FROM pg_constraint
             WHERE class = 'pg_type'::regclass AND contypid = id
            UNION ALL
            SELECT tableoid, typarray FROM pg_type
             WHERE class = 'pg_type'::regclass AND oid = id AND typarray <> 0
            UNION ALL
            SELECT part.*
              FROM (SELECT atttypid, attcollation
                      FROM pg_depend
                      JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
                     WHERE classid = class AND objid = id AND refclassid = 'pg_class'::regclass
                    UNION ALL
                    SELECT atttypid, attcollation
                      FROM pg_type t JOIN pg_attribute ON attrelid = typrelid AND attnum > 0
                     WHERE class = 'pg_type'::regclass AND t.oid = id) field,
                   LATERAL (VALUES ('pg_type'::regclass::oid, atttypid),
                                   ('pg_collation'::regclass, attcollation)) part (class, id)
             WHERE part.id >= 16384 OR part.class = 'pg_collation'::regclass AND part.id <> 0
            UNION ALL
            SELECT tableoid, oid FROM pg_cast
             WHERE class = 'pg_type'::regclass AND id >= 16384 AND id IN (castsource, casttarget)
            UNION ALL
            SELECT named.catalog, named.object
              FROM (SELECT lower(prosrc COLLATE "default") AS body FROM pg_proc
                     WHERE class = 'pg_proc'::regclass AND oid = id
                       AND probin IS NULL AND prosqlbody IS NULL OFFSET 0) caller,
                   LATERAL (SELECT * FROM named WHERE strpos(body, name) > 0 OFFSET 0) named
             WHERE CASE WHEN name ~ '^\w+$' THEN body ~ ('\m' || name || '\M') ELSE true END
        ) next
    )
    SELECT class, id FROM used;
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_uses IS
    'internal: the functions, operators, types, casts and collations that a rule uses';

-- This is a function, and not a part of the view pushidx.rule_health, because the query's estimated
-- cost would make every reader of the view compile it with the JIT.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_versions(definition oid) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
    SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    -- Whatever reads a text search configuration or dictionary takes a value of one of these types.
    search_types constant oid[] := '{regconfig,regdictionary}'::regtype[];
    in_a_tree constant text := format('type (%s) ', array_to_string(search_types, '|'));
    catalogs oid[];
    objects oid[];
    by_name boolean;
    is_dynamic boolean;
    searches boolean;
BEGIN
    SELECT array_agg(u.catalog), array_agg(u.object),
           bool_or(body IS NOT NULL),
           bool_or(body ~* '\mexecute\M' OR l.lanispl AND l.lanname <> 'plpgsql'),
           bool_or(body ~* 'tsvector|tsquery|\mts_|@@' OR p.proargtypes::oid[] && search_types
                   OR coalesce(w.ev_action, p.prosqlbody)::text ~ in_a_tree)
      INTO catalogs, objects, by_name, is_dynamic, searches
      FROM pushidx_internal.rule_uses(definition) u
      LEFT JOIN LATERAL (SELECT * FROM pg_rewrite
                          WHERE tableoid = u.catalog AND oid = u.object OFFSET 0) w ON true
      LEFT JOIN LATERAL (SELECT *, CASE WHEN probin IS NULL AND prosqlbody IS NULL THEN prosrc END
                                       AS body
                           FROM pg_proc
                          WHERE tableoid = u.catalog AND oid = u.object OFFSET 0) p ON true
      LEFT JOIN pg_language l ON l.oid = p.prolang;

    -- Code that builds a statement at run time can use any object, so it depends on them all.
    RETURN (
        SELECT hashtextextended(string_agg(concat_ws(' ', object, version,
                   CASE WHEN by_name THEN (pg_identify_object(catalog, object, 0)).identity END),
                   ',' ORDER BY catalog, object), 0)
          FROM (SELECT * FROM unnest(catalogs, objects)
                UNION
                SELECT n.catalog, n.object FROM pushidx_internal.rule_nameable() n WHERE is_dynamic
                UNION
                SELECT tableoid, oid FROM pg_cast WHERE is_dynamic AND oid >= 16384
                UNION
                SELECT tableoid, oid FROM pg_ts_config WHERE searches OR is_dynamic
                UNION
                SELECT tableoid, oid FROM pg_ts_dict WHERE searches OR is_dynamic
               ) used (catalog, object),
               LATERAL (SELECT CASE catalog
                   WHEN 'pg_proc'::regclass THEN (SELECT xmin::text FROM pg_proc WHERE oid = object)
                   WHEN 'pg_type'::regclass THEN ARRAY(
                       SELECT xmin FROM pg_enum WHERE enumtypid = object ORDER BY oid)::text
                       || ARRAY(SELECT oid FROM pg_constraint
                                 WHERE contypid = object ORDER BY oid)::text
                       || (SELECT typnotnull::text FROM pg_type WHERE oid = object)
                       || ARRAY(SELECT ROW(attname, atttypid, atttypmod, attcollation)::text
                                  FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
                                 WHERE t.oid = object ORDER BY attnum)::text
                   WHEN 'pg_collation'::regclass THEN (
                       SELECT CASE collprovider WHEN 'd' THEN datcollversion ELSE collversion END
                         FROM pg_collation c, pg_database
                        WHERE c.oid = object AND datname = current_database())
                   WHEN 'pg_ts_config'::regclass THEN ARRAY(
                       SELECT ROW(maptokentype, mapdict)::text FROM pg_ts_config_map
                        WHERE mapcfg = object ORDER BY maptokentype, mapseqno)::text
                   -- An ALTER that changes nothing is the way to have a dictionary's files reread.
                   WHEN 'pg_ts_dict'::regclass
                   THEN (SELECT xmin::text FROM pg_ts_dict WHERE oid = object)
               END) v (version));
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_versions IS
    'internal: changes with anything that a rule may use';
