--
-- Saved states are dumped by way of pushidx.dumped_states.
--

-- pg_dump refuses to dump a table whose policies would hide rows from it.  So saved states are
-- dumped as the rows of this table, which is always empty.  The owner is text, so that a role that
-- is missing in a restore loses only its own states.
CREATE TABLE pushidx.dumped_states (
    name text,
    owner text,
    part integer,
    saved_at timestamptz,
    data bytea,
    CONSTRAINT needs_its_trigger CHECK (false)
);
COMMENT ON TABLE pushidx.dumped_states IS 'internal: stands for index_states in a dump';
GRANT SELECT, INSERT ON pushidx.dumped_states TO PUBLIC;

CREATE FUNCTION pushidx_internal.states_to_dump() RETURNS SETOF pushidx.dumped_states
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
BEGIN
    IF has_table_privilege('pushidx.index_states', 'SELECT') THEN
        RETURN QUERY
            SELECT s.name COLLATE "default", r.rolname::text COLLATE "default",
                   s.part, s.saved_at, s.data
              FROM pushidx.index_states s JOIN pg_roles r ON r.oid = s.owner
             ORDER BY s.name, s.owner, s.part;
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx_internal.states_to_dump IS
    'internal: the states that the caller may see';

CREATE FUNCTION pushidx_internal.restore_state() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_restore_state';
COMMENT ON FUNCTION pushidx_internal.restore_state IS
    'internal: moves a dumped part to index_states';

CREATE TRIGGER restore_state BEFORE INSERT ON pushidx.dumped_states
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.restore_state();
ALTER TABLE pushidx.dumped_states ENABLE ALWAYS TRIGGER restore_state;

CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON pushidx.dumped_states
    FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
ALTER TABLE pushidx.dumped_states ENABLE REPLICA TRIGGER ignore_replicated;

-- Dump dumped_states in place of index_states.  The catalog is changed directly, because the only
-- other way is ALTER EXTENSION ...  DROP, which would forget the table's grants.
UPDATE pg_catalog.pg_extension
   SET extconfig = pg_catalog.array_replace(extconfig,
           'pushidx.index_states'::pg_catalog.regclass::pg_catalog.oid,
           'pushidx.dumped_states'::pg_catalog.regclass::pg_catalog.oid)
 WHERE extname OPERATOR(pg_catalog.=) 'pushidx';
SELECT pg_catalog.pg_extension_config_dump('pushidx.dumped_states',
    'WHERE false UNION ALL SELECT * FROM pushidx_internal.states_to_dump()');
