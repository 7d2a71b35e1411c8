--
-- Rules: creating, checking and dropping them.
--
-- A rule is a table, a durable channel, and a view of all its candidate pairs.  The view is the
-- only copy of its expressions.  So the server follows renames for us, refuses to drop or retype
-- what they use, and pg_dump writes them out as text.
--

-- A rule that has a "problem" cannot go on.  "stamp" is the rule digest, which covers whatever can
-- change the rule's result without an event; the rule is rebuilt when its digest changes.  This
-- view locks no user's table.
CREATE OR REPLACE VIEW pushidx.rule_health AS
SELECT r.channel,
       CASE WHEN r.format <> 1
            THEN 'it was made by a later version of pushidx'
            WHEN v.oid IS NULL OR t.oid IS NULL
            THEN 'its definition, or something that it uses, has been dropped'
            WHEN c.id IS NULL
            THEN 'its channel has been dropped'
            WHEN r.subscriptions <> ARRAY(SELECT id FROM pushidx.durable_subscriptions
                                           WHERE channel = r.channel ORDER BY id)
            THEN coalesce((SELECT detail FROM pushidx.durable_events
                            WHERE channel = r.channel AND op = 'end' LIMIT 1),
                          'its channel''s subscriptions have been changed')
            WHEN t.relowner <> v.relowner
            THEN pg_catalog.format('table "%s" and view "%s" have different owners',
                                   t.relname::text, v.relname::text)
            WHEN t.relowner <> c.owner::oid
            THEN 'its table has a new owner'
            WHEN t.relispartition OR t.relpersistence <> 'p'
            THEN 'its table has become a partition, or unlogged'
            -- A write through a parent would not fire the trigger.
            WHEN EXISTS (SELECT FROM pg_inherits WHERE inhrelid = t.oid)
                 OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = t.oid)
            THEN 'its table inherits from another, or another from it'
            -- A write by logical replication would not fire it either.
            WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = t.oid)
            THEN 'its table is subscribed to a publication'
            WHEN EXISTS (SELECT attnum, attname, atttypid, atttypmod, attcollation
                           FROM pg_attribute WHERE attrelid = v.oid AND attnum > 0
                         EXCEPT
                         SELECT attnum, attname, atttypid, atttypmod, attcollation
                           FROM pg_attribute WHERE attrelid = t.oid)
            THEN pg_catalog.format('table "%s" no longer has the columns of view "%s"',
                                   t.relname::text, v.relname::text)
            WHEN g.tgenabled IS DISTINCT FROM 'A'
            THEN 'the trigger that protects its table has been dropped or disabled'
       END AS problem,
       ARRAY[t.relfilenode::text, g.xmin::text, pushidx_internal.rule_versions(v.oid),
             fits.files::text]::text AS stamp
  FROM pushidx.rule_records r
  LEFT JOIN pg_class t ON t.oid = r.tbl::oid
  LEFT JOIN pg_class v ON v.oid = r.definition::oid
  LEFT JOIN pg_trigger g ON g.tgrelid = t.oid AND g.tgname = 'pushidx_rule'
  LEFT JOIN pushidx.durable_channels c ON c.id = r.channel,
  LATERAL (
      SELECT ARRAY(SELECT x.relfilenode
                     FROM pg_index i
                     JOIN pg_class x ON x.oid = i.indexrelid
                     JOIN pg_am a ON a.oid = x.relam
                    WHERE r.approximate AND a.amname = 'pushidx' AND i.indisvalid
                      AND coalesce(pg_partition_root(i.indrelid::regclass)::oid, i.indrelid)
                          IN (r.dst::oid, pg_partition_root(r.dst)::oid)
                    ORDER BY 1) AS files
  ) fits;
COMMENT ON VIEW pushidx.rule_health IS 'internal: what the catalogs say about each rule';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_activity(
    channel bigint, OUT attended boolean, OUT progress float8
) LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_rule_activity';
COMMENT ON FUNCTION pushidx_internal.rule_activity IS
    'internal: are a rule''s changes being routed, and how far has its rebuild got?';

CREATE OR REPLACE VIEW pushidx.rules WITH (security_barrier) AS
SELECT r.name, r.src, r.dst,
       CASE WHEN r.last_error IS NOT NULL OR h.problem IS NOT NULL THEN 'failed'
            WHEN r.channel IN (SELECT channel FROM pushidx.durable_dormant) THEN 'waiting'
            WHEN a.progress IS NOT NULL OR r.stamp IS DISTINCT FROM h.stamp THEN 'building'
            WHEN NOT a.attended THEN 'waiting'
            WHEN next.lsn IS NOT NULL THEN 'behind'
            ELSE 'current'
       END AS state,
       r.pairs,
       CASE WHEN r.last_error IS NULL AND a.attended
            THEN greatest(pg_current_wal_insert_lsn() - next.lsn, 0::numeric)::bigint
       END AS lag_bytes,
       CASE WHEN pg_has_role(t.relowner, 'USAGE'::text) THEN coalesce(r.last_error, h.problem)
       END AS last_error,
       a.progress, r.rebuilt_at, r.tbl, r.definition, t.relowner::regrole AS owner,
       r.top_k, r.approximate, r.max_pairs
  FROM pushidx.rule_records r
  JOIN pg_class t ON t.oid = r.tbl::oid
  JOIN pushidx.rule_health h USING (channel)
 CROSS JOIN pushidx_internal.rule_activity(r.channel) a
  LEFT JOIN LATERAL (SELECT lsn FROM pushidx.durable_events
                      WHERE channel = r.channel AND seq > coalesce(r.seq, 0::bigint)
                      ORDER BY seq LIMIT 1) next ON true
 WHERE pg_has_role(t.relowner, 'USAGE'::text)
    OR has_table_privilege(t.oid, 'SELECT'::text) AND NOT row_security_active(t.oid);
COMMENT ON VIEW pushidx.rules IS 'the rules whose tables you own or may read';

CREATE OR REPLACE FUNCTION pushidx.create_rule(
    name text,
    src regclass,
    dst regclass,
    predicate text DEFAULT NULL,
    distance text DEFAULT NULL,
    top_k integer DEFAULT NULL,
    approximate boolean DEFAULT false,
    max_pairs bigint DEFAULT 10000000
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_create_rule';
COMMENT ON FUNCTION pushidx.create_rule IS
    'makes a table of the matches between two tables, and keeps it current';

CREATE OR REPLACE FUNCTION pushidx.rebuild_rule(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_rebuild_rule';
COMMENT ON FUNCTION pushidx.rebuild_rule IS 'has a rule worked out afresh; restarts a failed one';

CREATE OR REPLACE FUNCTION pushidx.drop_rule(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_drop_rule';
COMMENT ON FUNCTION pushidx.drop_rule IS 'drops a rule with its table';

-- Dumps name this function in the trigger on a rule's table, so it must keep its name and schema.
CREATE OR REPLACE FUNCTION pushidx.refuse_rule_write() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_refuse_rule_write';
COMMENT ON FUNCTION pushidx.refuse_rule_write IS 'internal: lets only a rule write to its table';

-- A restore with --disable-triggers runs ENABLE TRIGGER ALL, after which a rule's trigger would not
-- fire under session_replication_role = replica.  This runs as the role that altered the tables.
CREATE OR REPLACE FUNCTION pushidx_internal.protect_rule_tables(altered oid[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    tbl regclass;
BEGIN
    FOR tbl IN
        SELECT tgrelid FROM pg_trigger
         WHERE tgrelid = ANY (altered) AND tgname = 'pushidx_rule' AND tgenabled = 'O'
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER pushidx_rule', tbl);
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx_internal.protect_rule_tables IS
    'internal: has the trigger on a rule''s table fire always, if it fires at all';

-- The caller has checked and deparsed the expressions, so they are safe to include.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_ddl(
    tbl text, definition text, src regclass, dst regclass, predicate text, distance text
) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF src = dst THEN
        predicate := format(
            '(%s) AND NOT (%s)', predicate,
            pushidx_internal.rule_spell(src, 'src.{column}{::} {=} dst.{column}{::}', ' AND '));
    END IF;
    RETURN format('CREATE VIEW %s WITH (security_invoker) AS '
                  'SELECT %s, %s, CAST(%s AS float8) AS distance FROM %s src, %s dst WHERE %s;',
                  definition, pushidx_internal.rule_spell(src, 'src.{column} AS {src_column}'),
                  pushidx_internal.rule_spell(dst, 'dst.{column} AS {dst_column}'),
                  distance, src, dst, predicate)
        || format('COMMENT ON VIEW %s IS %L;', definition,
                  'the candidate pairs of a rule; see pushidx.rules')
        || format('CREATE TABLE %s AS TABLE %s WITH NO DATA;', tbl, definition)
        || format('ALTER TABLE %s ADD PRIMARY KEY (%s, %s)', tbl,
                  pushidx_internal.rule_spell(src, '{src_column}'),
                  pushidx_internal.rule_spell(dst, '{dst_column}'));
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_ddl IS
    'internal: the statements that make a rule''s view and table';

-- This runs as the rule's owner.  With split_on and no columns, an event is sent when a column in
-- use changes, and has only a key.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_subscribe(
    tbl regclass, definition regclass, channel text,
    src regclass, src_columns text[], dst regclass, dst_columns text[]
) RETURNS bigint[]
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    side regclass;
    used text[];
    ids bigint[];
BEGIN
    FOR side, used IN VALUES (src, src_columns), (dst, dst_columns) LOOP
        IF row_security_active(side) THEN
            RAISE EXCEPTION 'row-level security hides rows of table % from role %',
                side, current_user USING ERRCODE = 'feature_not_supported',
                HINT = 'Make the rule as a role that sees every row; its table can have policies.';
        END IF;
        ids := ids || pushidx.subscribe(side, channel => channel, initial => false, columns => '{}',
                                        split_on => used);
    END LOOP;

    -- Running the view checks that the owner may call the functions in it.
    EXECUTE format('TABLE %s LIMIT 0', definition);
    EXECUTE format('CREATE OR REPLACE TRIGGER pushidx_rule '
                   'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
                   'EXECUTE FUNCTION pushidx.refuse_rule_write()', tbl);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER pushidx_rule', tbl);
    RETURN ARRAY(SELECT unnest(ids) ORDER BY 1);
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_subscribe IS
    'internal: subscribes a rule''s new channel, and protects its table';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_drop_channel(id bigint, tbl regclass) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM pushidx_internal.check_snapshot(ARRAY[tbl::oid]);
    PERFORM pushidx.drop_channel(c.name) FROM pushidx.durable_channels c WHERE c.id = $1;
EXCEPTION WHEN object_not_in_prerequisite_state OR undefined_object THEN
    -- This server is not set up for live queries, so the channel is not in memory.
    DELETE FROM pushidx.durable_channels c WHERE c.id = $1;
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_drop_channel IS
    'internal: drops a rule''s channel, if it has one';

REVOKE EXECUTE ON FUNCTION
    pushidx_internal.protect_rule_tables, pushidx_internal.rule_ddl,
    pushidx_internal.rule_subscribe, pushidx_internal.rule_drop_channel
    FROM PUBLIC;
