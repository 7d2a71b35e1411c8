--
-- Checking and refitting a side index, and saving its state
--

CREATE FUNCTION pushidx.fingerprint(index regclass) RETURNS text
    LANGUAGE c STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'pushidx_fingerprint';
COMMENT ON FUNCTION pushidx.fingerprint IS 'a digest of an index''s vectors, centroids and graph';

CREATE FUNCTION pushidx.check_index(index regclass) RETURNS void
    LANGUAGE c STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'pushidx_check_index';
COMMENT ON FUNCTION pushidx.check_index IS
    'raises an error if an index is damaged, or disagrees with its table';

CREATE PROCEDURE pushidx.refit(index regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_refit';
COMMENT ON PROCEDURE pushidx.refit IS 'fits an index afresh, beside its readers and writers';

-- src/vector/am/states.c knows these columns by their numbers.
CREATE TABLE pushidx.index_states (
    name text COLLATE pg_catalog."C",
    owner regrole,
    part integer,
    saved_at timestamptz NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (name, owner, part)
);
ALTER TABLE pushidx.index_states ALTER data SET STORAGE EXTERNAL;
COMMENT ON TABLE pushidx.index_states IS 'what export_state() has saved, in parts of about 3 MB';

ALTER TABLE pushidx.index_states ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_states ON pushidx.index_states USING (pg_catalog.pg_has_role(owner, 'USAGE'));
COMMENT ON POLICY own_states ON pushidx.index_states IS 'a state tells of its table''s vectors';
GRANT SELECT, DELETE ON pushidx.index_states TO PUBLIC;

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

SELECT pg_catalog.pg_extension_config_dump('pushidx.dumped_states',
    'WHERE false UNION ALL SELECT * FROM pushidx_internal.states_to_dump()');

CREATE FUNCTION pushidx.export_state(index regclass, name text) RETURNS void
    LANGUAGE c PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'pushidx_export_state';
COMMENT ON FUNCTION pushidx.export_state IS
    'saves an index''s fit, for CREATE INDEX ... WITH (state = name) to adopt';
