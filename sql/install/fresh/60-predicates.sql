--
-- Match predicates.  Each can use an index on either operand, and be a guard in a filter.
--

CREATE FUNCTION pushidx_internal.overlap_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_overlap_support';
COMMENT ON FUNCTION pushidx_internal.overlap_support IS 'internal: lets overlap() use a GIN index';

CREATE FUNCTION pushidx.jaccard(a anycompatiblearray, b anycompatiblearray) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20 AS 'MODULE_PATHNAME', 'pushidx_jaccard';
COMMENT ON FUNCTION pushidx.jaccard IS 'the share of their distinct elements that both arrays have';

CREATE FUNCTION pushidx.overlap(a anycompatiblearray, b anycompatiblearray, min float8)
    RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20 SUPPORT pushidx_internal.overlap_support
    AS 'MODULE_PATHNAME', 'pushidx_overlap';
COMMENT ON FUNCTION pushidx.overlap IS 'do they share an element, and is jaccard() at least min?';

CREATE FUNCTION pushidx_internal.overlap_keys(elements anyarray, model anycompatiblearray)
    RETURNS anycompatiblearray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_overlap_keys';
COMMENT ON FUNCTION pushidx_internal.overlap_keys IS
    'internal: the elements that fit the model''s type';

CREATE FUNCTION pushidx_internal.within_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_within_support';
COMMENT ON FUNCTION pushidx_internal.within_support IS 'internal: lets within() use a B-tree index';

-- Arguments of narrower numeric types resolve to one of the first three overloads, much as they
-- would in abs(a - b).
DO $$
DECLARE
    types text[];
BEGIN
    FOREACH types SLICE 1 IN ARRAY '{{bigint,bigint}, {numeric,numeric}, {float8,float8},
        {date,interval}, {timestamp,interval}, {timestamptz,interval}}'::text[]
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION pushidx.within(a %1$s, b %1$s, tolerance %2$s) RETURNS boolean
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2
                SUPPORT pushidx_internal.within_support
                AS 'MODULE_PATHNAME', 'pushidx_within';
            COMMENT ON FUNCTION pushidx.within(%1$s, %1$s, %2$s)
                IS 'are they at most the tolerance apart?';
        $sql$, types[1], types[2]);
    END LOOP;
END
$$;

CREATE FUNCTION pushidx_internal.within_mixed(a "any", b "any", tolerance "any") RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2 SUPPORT pushidx_internal.within_support
    AS 'MODULE_PATHNAME', 'pushidx_within';
COMMENT ON FUNCTION pushidx_internal.within_mixed IS
    'internal: within(), with no cast around a column';

CREATE FUNCTION pushidx_internal.within_lower(centre "any", tolerance "any", model anycompatible)
    RETURNS anycompatible
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_within_lower';
COMMENT ON FUNCTION pushidx_internal.within_lower IS
    'internal: where an index scan for within() starts';

CREATE FUNCTION pushidx_internal.within_upper(centre "any", tolerance "any", model anycompatible)
    RETURNS anycompatible
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_within_upper';
COMMENT ON FUNCTION pushidx_internal.within_upper IS
    'internal: where an index scan for within() ends';

CREATE FUNCTION pushidx_internal.near_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_near_support';
COMMENT ON FUNCTION pushidx_internal.near_support IS
    'internal: lets near() use a GiST or SP-GiST index';

CREATE FUNCTION pushidx.distance_km(a point, b point) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10 AS 'MODULE_PATHNAME', 'pushidx_distance_km';
COMMENT ON FUNCTION pushidx.distance_km IS 'great-circle distance of (longitude, latitude) points';

CREATE FUNCTION pushidx.near(a point, b point, km float8) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10 SUPPORT pushidx_internal.near_support
    AS 'MODULE_PATHNAME', 'pushidx_near';
COMMENT ON FUNCTION pushidx.near IS 'is distance_km() at most km?';

CREATE FUNCTION pushidx_internal.near_box(centre point, km float8) RETURNS box
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_near_box';
COMMENT ON FUNCTION pushidx_internal.near_box IS 'internal: a box around all that is near';
