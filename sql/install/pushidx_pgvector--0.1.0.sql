\echo Use "CREATE EXTENSION pushidx_pgvector CASCADE" to load this file. \quit

-- The internal functions below belong in a schema that pushidx 0.1.0 does not have.  If this
-- extension was created under that version, pushidx's update script moves them there.
DO $$
BEGIN
    IF (SELECT extversion OPERATOR(pg_catalog.=) '0.1.0' FROM pg_catalog.pg_extension
         WHERE extname OPERATOR(pg_catalog.=) 'pushidx') THEN
        RAISE EXCEPTION 'extension "pushidx_pgvector" needs a later version of pushidx'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Run ALTER EXTENSION pushidx UPDATE first.';
    END IF;
END
$$;

-- The classes have pgvector's own names and operators, so only USING changes in CREATE INDEX.
DO $$
DECLARE
    home pg_catalog.regnamespace := (SELECT extnamespace FROM pg_catalog.pg_extension
                                      WHERE extname OPERATOR(pg_catalog.=) 'vector');
    array_home pg_catalog.regnamespace := (SELECT extnamespace FROM pg_catalog.pg_extension
                                            WHERE extname OPERATOR(pg_catalog.=) 'pushidx');
    type text;
    metric record;
    pair record;
    own text;
    other text;
    others text[];
    arrays text[] := '{real[],float8[],numeric[],smallint[],integer[],bigint[]}';
BEGIN
    FOREACH type IN ARRAY '{vector,halfvec}'::text[] LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION pushidx.similar(a %1$s.%2$s, b %1$s.%2$s, min float8) RETURNS boolean
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100
                SUPPORT pushidx_internal.similar_support
                AS 'MODULE_PATHNAME', 'pushidx_similar';
            COMMENT ON FUNCTION pushidx.similar(%1$s.%2$s, %1$s.%2$s, float8)
                IS 'is the cosine at least min? false for a zero vector';

            CREATE FUNCTION pushidx.similar(a %1$s.%2$s, b text, min float8) RETURNS boolean
                LANGUAGE sql IMMUTABLE PARALLEL SAFE
                RETURN pushidx.similar(a, b::%1$s.%2$s, min);
            COMMENT ON FUNCTION pushidx.similar(%1$s.%2$s, text, float8)
                IS 'the same, for an untyped query';

            CREATE FUNCTION pushidx.similar(a text, b %1$s.%2$s, min float8) RETURNS boolean
                LANGUAGE sql IMMUTABLE PARALLEL SAFE
                RETURN pushidx.similar(a::%1$s.%2$s, b, min);
            COMMENT ON FUNCTION pushidx.similar(text, %1$s.%2$s, float8)
                IS 'the same, for an untyped query';

            CREATE FUNCTION pushidx_internal.ball(centre %1$s.%2$s, radius float8) RETURNS bytea
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_ball';
            COMMENT ON FUNCTION pushidx_internal.ball(%1$s.%2$s, float8)
                IS 'internal: a bound on distance, as one value';

            CREATE FUNCTION pushidx_internal.in_ball(%1$s.%2$s, bytea) RETURNS boolean
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_in_ball';
            COMMENT ON FUNCTION pushidx_internal.in_ball(%1$s.%2$s, bytea) IS
                'internal: always true';

            CREATE OPERATOR pushidx.<@> (LEFTARG = %1$s.%2$s, RIGHTARG = bytea,
                FUNCTION = pushidx_internal.in_ball);
            COMMENT ON OPERATOR pushidx.<@> (%1$s.%2$s, bytea)
                IS 'internal: the planner''s index condition';
        $sql$, home, type);

        -- Drivers send a list of numbers as an array.  By default the server would cast the column
        -- to real[] to match it, and no index could be used; these overloads cast the array
        -- instead.  A vector has implicit casts to both halfvec and real[], so a vector beside a
        -- halfvec needs an overload too.
        own := pg_catalog.format('%s.%s', home, type);
        others := CASE type WHEN 'vector' THEN arrays
                  ELSE pg_catalog.array_append(arrays, pg_catalog.format('%s.vector', home)) END;
        FOREACH other IN ARRAY others LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE FUNCTION pushidx.similar(a %1$s.%2$s, b %3$s, min float8) RETURNS boolean
                    LANGUAGE sql IMMUTABLE PARALLEL SAFE
                    RETURN pushidx.similar(a, b::real[]::%1$s.%2$s, min);
                COMMENT ON FUNCTION pushidx.similar(%1$s.%2$s, %3$s, float8)
                    IS 'the same, for a query of another type';
            $sql$, home, type, other);
        END LOOP;

        FOR metric IN
            SELECT * FROM (VALUES (1, '<->', 'l2', 'l2_distance'),
                                  (2, '<=>', 'cosine', 'cosine_distance'),
                                  (3, '<#>', 'ip', 'negative_inner_product'))
                AS m (strategy, operator, name, function)
        LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE OPERATOR CLASS @extschema@.%2$s_%5$s_ops FOR TYPE %1$s.%2$s USING pushidx AS
                    OPERATOR %3$s %1$s.%4$s (%1$s.%2$s, %1$s.%2$s)
                        FOR ORDER BY pg_catalog.float_ops,
                    OPERATOR 4 pushidx.<@> (%1$s.%2$s, bytea);
                COMMENT ON OPERATOR CLASS @extschema@.%2$s_%5$s_ops USING pushidx
                    IS 'search by %4$s';
            $sql$, home, type, metric.strategy, metric.operator, metric.name);

            -- The operators get the same overloads.  The exception is a real[] to the left of a
            -- vector: the array is probably the column, so both are compared as real[].
            FOR pair IN
                SELECT a, b, CASE WHEN a = ANY (arrays) THEN '::real[]' END AS a_cast,
                       CASE WHEN b = ANY (arrays) THEN '::real[]' END AS b_cast,
                       CASE WHEN as_arrays THEN 'real[]' ELSE own END AS common,
                       CASE WHEN as_arrays THEN array_home ELSE home END AS schema
                  FROM pg_catalog.unnest(others) o,
                       LATERAL (VALUES (own, o, false), (o, own, o = 'real[]' AND type = 'vector'))
                           AS p (a, b, as_arrays)
            LOOP
                EXECUTE pg_catalog.format($sql$
                    CREATE FUNCTION pushidx.%4$s(%5$s, %6$s) RETURNS float8
                        LANGUAGE sql IMMUTABLE PARALLEL SAFE
                        RETURN $1%7$s::%2$s OPERATOR(%1$s.%3$s) $2%8$s::%2$s;
                    COMMENT ON FUNCTION pushidx.%4$s(%5$s, %6$s)
                        IS '%3$s, of both cast to %2$s';
                    CREATE OPERATOR @extschema@.%3$s (LEFTARG = %5$s, RIGHTARG = %6$s,
                        FUNCTION = pushidx.%4$s);
                    COMMENT ON OPERATOR @extschema@.%3$s (%5$s, %6$s) IS 'see pushidx.%4$s()';
                $sql$, pair.schema, pair.common, metric.operator, metric.function,
                       pair.a, pair.b, pair.a_cast, pair.b_cast);
            END LOOP;
        END LOOP;
    END LOOP;

    -- The overloads above make an untyped first argument beside an array ambiguous.
    FOREACH other IN ARRAY arrays LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION pushidx.similar(a text, b %1$s, min float8) RETURNS boolean
                LANGUAGE sql STABLE PARALLEL SAFE
                RETURN pushidx.similar(a::real[], b::real[], min);
            COMMENT ON FUNCTION pushidx.similar(text, %1$s, float8) IS 'the same, cast to real[]';
        $sql$, other);
    END LOOP;
END
$$;
