\echo Use "CREATE EXTENSION pushidx_pgvector CASCADE" to load this file. \quit

-- The classes have pgvector's own names and operators, so only USING changes in CREATE INDEX.
DO $$
DECLARE
    home pg_catalog.regnamespace := (SELECT extnamespace FROM pg_catalog.pg_extension
                                      WHERE extname OPERATOR(pg_catalog.=) 'vector');
    type text;
    metric record;
    other text;
    arrays text[] := '{real[],float8[],numeric[],smallint[],integer[],bigint[]}';
BEGIN
    FOREACH type IN ARRAY '{vector,halfvec}'::text[] LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION pushidx.similar(a %1$s.%2$s, b %1$s.%2$s, min float8) RETURNS boolean
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 SUPPORT pushidx.similar_support
                AS 'MODULE_PATHNAME', 'pushidx_similar';
            COMMENT ON FUNCTION pushidx.similar(%1$s.%2$s, %1$s.%2$s, float8)
                IS 'is the cosine at least min? false for a zero vector';

            CREATE FUNCTION pushidx.similar(a %1$s.%2$s, b text, min float8) RETURNS boolean
                LANGUAGE sql IMMUTABLE PARALLEL SAFE
                RETURN pushidx.similar(a, b::%1$s.%2$s, min);
            COMMENT ON FUNCTION pushidx.similar(%1$s.%2$s, text, float8)
                IS 'the same, for an untyped query';

            CREATE FUNCTION pushidx.ball(centre %1$s.%2$s, radius float8) RETURNS bytea
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_ball';
            COMMENT ON FUNCTION pushidx.ball(%1$s.%2$s, float8)
                IS 'internal: a bound on distance, as one value';

            CREATE FUNCTION pushidx.in_ball(%1$s.%2$s, bytea) RETURNS boolean
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_in_ball';
            COMMENT ON FUNCTION pushidx.in_ball(%1$s.%2$s, bytea) IS 'internal: always true';

            CREATE OPERATOR pushidx.<@> (LEFTARG = %1$s.%2$s, RIGHTARG = bytea,
                FUNCTION = pushidx.in_ball);
            COMMENT ON OPERATOR pushidx.<@> (%1$s.%2$s, bytea)
                IS 'internal: the planner''s index condition';
        $sql$, home, type);

        -- Drivers send a list of numbers as an array.  Left alone, the server would cast the column
        -- to real[] to meet it, and no index would serve; these cast the array instead.
        FOREACH other IN ARRAY arrays LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE FUNCTION pushidx.similar(a %1$s.%2$s, b %3$s, min float8) RETURNS boolean
                    LANGUAGE sql IMMUTABLE PARALLEL SAFE
                    RETURN pushidx.similar(a, b::real[]::%1$s.%2$s, min);
                COMMENT ON FUNCTION pushidx.similar(%1$s.%2$s, %3$s, float8)
                    IS 'the same, for a query that is an array';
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

            FOREACH other IN ARRAY arrays LOOP
                EXECUTE pg_catalog.format($sql$
                    CREATE FUNCTION pushidx.%4$s(%1$s.%2$s, %5$s) RETURNS float8
                        LANGUAGE sql IMMUTABLE PARALLEL SAFE
                        RETURN $1 OPERATOR(%1$s.%3$s) $2::real[]::%1$s.%2$s;
                    COMMENT ON FUNCTION pushidx.%4$s(%1$s.%2$s, %5$s)
                        IS 'pgvector''s %3$s, for a query that is an array';
                    CREATE OPERATOR @extschema@.%3$s (LEFTARG = %1$s.%2$s, RIGHTARG = %5$s,
                        FUNCTION = pushidx.%4$s);
                    COMMENT ON OPERATOR @extschema@.%3$s (%1$s.%2$s, %5$s) IS 'see pushidx.%4$s()';

                    CREATE FUNCTION pushidx.%4$s(%5$s, %1$s.%2$s) RETURNS float8
                        LANGUAGE sql IMMUTABLE PARALLEL SAFE
                        RETURN $1::real[]::%1$s.%2$s OPERATOR(%1$s.%3$s) $2;
                    COMMENT ON FUNCTION pushidx.%4$s(%5$s, %1$s.%2$s)
                        IS 'pgvector''s %3$s, for a query that is an array';
                    CREATE OPERATOR @extschema@.%3$s (LEFTARG = %5$s, RIGHTARG = %1$s.%2$s,
                        FUNCTION = pushidx.%4$s);
                    COMMENT ON OPERATOR @extschema@.%3$s (%5$s, %1$s.%2$s) IS 'see pushidx.%4$s()';
                $sql$, home, type, metric.operator, metric.function, other);
            END LOOP;
        END LOOP;
    END LOOP;
END
$$;
