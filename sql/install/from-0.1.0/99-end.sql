--
-- Live queries have been paused since the new library was loaded.  They go on at the commit.
--

CREATE FUNCTION pushidx.finish_update() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_finish_update';
SELECT pushidx.finish_update();
DROP FUNCTION pushidx.finish_update;
