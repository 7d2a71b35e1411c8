--
-- A side index's identity: its fingerprint, its refits and its saved states.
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

-- src/am/states.c knows these columns by their numbers.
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

-- In another cluster, a dropped role's OID could be someone else's.
SELECT pg_catalog.pg_extension_config_dump('pushidx.index_states',
    'WHERE owner::pg_catalog.oid OPERATOR(pg_catalog.=) ANY (SELECT oid FROM pg_catalog.pg_roles)');

ALTER TABLE pushidx.index_states ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_states ON pushidx.index_states USING (pg_catalog.pg_has_role(owner, 'USAGE'));
COMMENT ON POLICY own_states ON pushidx.index_states IS 'a state tells of its table''s vectors';
GRANT SELECT, DELETE ON pushidx.index_states TO PUBLIC;

CREATE FUNCTION pushidx.export_state(index regclass, name text) RETURNS void
    LANGUAGE c PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'pushidx_export_state';
COMMENT ON FUNCTION pushidx.export_state IS
    'saves an index''s fit, for CREATE INDEX ... WITH (state = name) to adopt';
