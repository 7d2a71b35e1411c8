--
-- These let near() use a GiST index that holds a point with NaN.
--

CREATE FUNCTION pushidx.near_gist_box(centre point, km float8, index regclass) RETURNS box
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_near_gist_box';
COMMENT ON FUNCTION pushidx.near_gist_box IS 'internal: near_box(), if the index has no NaN';

CREATE FUNCTION pushidx.near_corner(centre point, km float8) RETURNS point
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_near_corner';
COMMENT ON FUNCTION pushidx.near_corner IS 'internal: a point north-east of all that is near';
