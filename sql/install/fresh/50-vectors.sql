--
-- Vector search.  Operators and their classes go in the schema that the extension is made in.
--

CREATE FUNCTION pushidx_internal.handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_handler';
COMMENT ON FUNCTION pushidx_internal.handler IS 'internal: the access method';

CREATE ACCESS METHOD pushidx TYPE INDEX HANDLER pushidx_internal.handler;
COMMENT ON ACCESS METHOD pushidx IS 'vector search by hnsw, ivf or exact side indexes';

CREATE FUNCTION pushidx_internal.similar_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_similar_support';
COMMENT ON FUNCTION pushidx_internal.similar_support IS 'internal: lets similar() use an index';

-- The costs allow for a few hundred elements, and for detoasting them.
CREATE FUNCTION pushidx.l2_distance(real[], real[]) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 AS 'MODULE_PATHNAME', 'pushidx_l2_distance';
COMMENT ON FUNCTION pushidx.l2_distance IS 'Euclidean distance';

CREATE FUNCTION pushidx.cosine_distance(real[], real[]) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100
    AS 'MODULE_PATHNAME', 'pushidx_cosine_distance';
COMMENT ON FUNCTION pushidx.cosine_distance IS 'one less the cosine; NaN for a zero vector';

CREATE FUNCTION pushidx.negative_inner_product(real[], real[]) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100
    AS 'MODULE_PATHNAME', 'pushidx_negative_inner_product';
COMMENT ON FUNCTION pushidx.negative_inner_product IS 'orders the greatest product first';

CREATE FUNCTION pushidx.similar(a real[], b real[], min float8) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 SUPPORT pushidx_internal.similar_support
    AS 'MODULE_PATHNAME', 'pushidx_similar';
COMMENT ON FUNCTION pushidx.similar IS 'is the cosine at least min? false for a zero vector';

CREATE FUNCTION pushidx_internal.ball(centre real[], radius float8) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_ball';
COMMENT ON FUNCTION pushidx_internal.ball IS 'internal: a bound on distance, as one value';

CREATE FUNCTION pushidx_internal.in_ball(real[], bytea) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_in_ball';
COMMENT ON FUNCTION pushidx_internal.in_ball IS 'internal: always true';

CREATE OPERATOR pushidx.<@> (LEFTARG = real[], RIGHTARG = bytea,
    FUNCTION = pushidx_internal.in_ball);
COMMENT ON OPERATOR pushidx.<@> (real[], bytea) IS 'internal: the planner''s index condition';

-- A query vector of another type is cast to real[] by an SQL function, which the planner inlines.
DO $$
DECLARE
    metric record;
    other text;
    pair text[];
BEGIN
    FOR metric IN
        SELECT * FROM (VALUES (1, '<->', 'l2_distance', 'real_l2_ops', ''),
                              (2, '<=>', 'cosine_distance', 'real_cosine_ops', 'DEFAULT'),
                              (3, '<#>', 'negative_inner_product', 'real_ip_ops', ''))
            AS m (strategy, operator, function, class, is_default)
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE OPERATOR @extschema@.%2$s (LEFTARG = real[], RIGHTARG = real[],
                FUNCTION = pushidx.%3$s, COMMUTATOR = OPERATOR(@extschema@.%2$s));
            COMMENT ON OPERATOR @extschema@.%2$s (real[], real[]) IS 'see pushidx.%3$s()';
            CREATE OPERATOR CLASS @extschema@.%4$s %5$s FOR TYPE real[] USING pushidx AS
                OPERATOR %1$s @extschema@.%2$s (real[], real[]) FOR ORDER BY pg_catalog.float_ops,
                OPERATOR 4 pushidx.<@> (real[], bytea);
            COMMENT ON OPERATOR CLASS @extschema@.%4$s USING pushidx IS 'search by %2$s';
        $sql$, metric.strategy, metric.operator, metric.function, metric.class, metric.is_default);

        FOREACH other IN ARRAY '{float8[],numeric[],smallint[],integer[],bigint[]}'::text[] LOOP
            FOREACH pair SLICE 1 IN ARRAY ARRAY[['real[]', other], [other, 'real[]']] LOOP
                EXECUTE pg_catalog.format($sql$
                    CREATE FUNCTION pushidx.%2$s(%3$s, %4$s) RETURNS float8
                        LANGUAGE sql IMMUTABLE PARALLEL SAFE
                        RETURN $1::real[] OPERATOR(@extschema@.%1$s) $2::real[];
                    COMMENT ON FUNCTION pushidx.%2$s(%3$s, %4$s) IS 'the same, cast to real[]';
                    CREATE OPERATOR @extschema@.%1$s (LEFTARG = %3$s, RIGHTARG = %4$s,
                        FUNCTION = pushidx.%2$s);
                    COMMENT ON OPERATOR @extschema@.%1$s (%3$s, %4$s) IS 'see pushidx.%2$s()';
                $sql$, metric.operator, metric.function, pair[1], pair[2]);
            END LOOP;
        END LOOP;
    END LOOP;
END
$$;

-- similar() gets such overloads too.  None of them takes real[], so that an untyped parameter
-- beside a real[] still resolves to real[], as drivers that ask for its type expect.  The first
-- line of the list covers the types that have no implicit cast to real[].  The second line resolves
-- the calls that the first would make ambiguous.
DO $$
DECLARE
    pair text[];
BEGIN
    FOREACH pair SLICE 1 IN ARRAY '{
        {anyarray,anycompatiblearray}, {anyarray,text}, {text,anyarray}, {text,text},
        {numeric[],numeric[]}, {smallint[],smallint[]}, {integer[],integer[]}, {bigint[],bigint[]}
    }'::text[]
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION pushidx.similar(a %1$s, b %2$s, min float8) RETURNS boolean
                LANGUAGE sql %3$s PARALLEL SAFE
                AS 'SELECT pushidx.similar($1::real[], $2::real[], $3)';
            COMMENT ON FUNCTION pushidx.similar(%1$s, %2$s, float8) IS 'the same, cast to real[]';
        $sql$, pair[1], pair[2], CASE WHEN 'text' = ANY (pair) THEN 'STABLE' ELSE 'IMMUTABLE' END);
    END LOOP;
END
$$;

CREATE FUNCTION pushidx.vector_candidates(index regclass, query "any", k integer)
    RETURNS TABLE (tid tid, distance float8)
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED ROWS 10
    AS 'MODULE_PATHNAME', 'pushidx_vector_candidates';
COMMENT ON FUNCTION pushidx.vector_candidates IS 'the index''s own k nearest visible rows';

CREATE FUNCTION pushidx.index_info(
    index regclass, OUT method text, OUT dims integer, OUT vectors bigint, OUT lists integer,
    OUT has_graph boolean, OUT drift bigint, OUT seed bigint, OUT adopted boolean, OUT profile text
) LANGUAGE c STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'pushidx_index_info';
COMMENT ON FUNCTION pushidx.index_info IS 'a summary of a pushidx index';

CREATE FUNCTION pushidx.vector_info(
    index regclass, tid tid, OUT dims integer, OUT norm float8, OUT checkpoints float8[],
    OUT cluster integer, OUT neighbors tid[]
) LANGUAGE c STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'pushidx_vector_info';
COMMENT ON FUNCTION pushidx.vector_info IS 'what an index holds about one row';

CREATE FUNCTION pushidx.centroids(index regclass)
    RETURNS TABLE (cluster integer, members bigint, centroid real[])
    LANGUAGE c STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'pushidx_centroids';
COMMENT ON FUNCTION pushidx.centroids IS 'the lists of a fitted ivf index';

CREATE FUNCTION pushidx.recall(
    index regclass, k integer DEFAULT 10, samples integer DEFAULT 100, queries text DEFAULT NULL,
    filter text DEFAULT NULL
) RETURNS float8 LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pushidx_recall';
COMMENT ON FUNCTION pushidx.recall IS 'the share of the k nearest rows that searches find';
