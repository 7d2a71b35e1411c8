\echo Use "CREATE EXTENSION pushidx" to load this file. \quit

-- The schema may be there already, as it is after CREATE EXTENSION ... SCHEMA pushidx.
-- Its owner could replace our objects, so that must be a superuser.
DO $$
BEGIN
    IF pg_catalog.to_regnamespace('pushidx') IS NULL THEN
        CREATE SCHEMA pushidx;
        COMMENT ON SCHEMA pushidx IS 'live queries and vector search';
    ELSIF NOT (SELECT r.rolsuper
                 FROM pg_catalog.pg_namespace n
                 JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
                WHERE n.nspname OPERATOR(pg_catalog.=) 'pushidx') THEN
        RAISE EXCEPTION 'schema "pushidx" already exists, and its owner is not a superuser'
            USING ERRCODE = 'duplicate_schema', HINT = 'Drop or rename that schema.';
    END IF;
END
$$;
GRANT USAGE ON SCHEMA pushidx TO PUBLIC;


--
-- Watching tables
--

CREATE TABLE pushidx.watched (
    tbl regclass PRIMARY KEY
);
COMMENT ON TABLE pushidx.watched IS 'tables that can be subscribed to; see watch()';

CREATE TABLE pushidx.saved_identities (
    rel regclass PRIMARY KEY,
    identity "char" NOT NULL,
    index_name name
);
COMMENT ON TABLE pushidx.saved_identities IS
    'the replica identity that each watched table or partition had before';

-- The server hands ids out from blocks of this size.
CREATE SEQUENCE pushidx.subscription_ids INCREMENT 1024;
COMMENT ON SEQUENCE pushidx.subscription_ids IS 'the first id of each block of subscription ids';

SELECT pg_catalog.pg_extension_config_dump('pushidx.watched', '');
SELECT pg_catalog.pg_extension_config_dump('pushidx.saved_identities', '');
SELECT pg_catalog.pg_extension_config_dump('pushidx.subscription_ids', '');
GRANT SELECT ON pushidx.watched, pushidx.saved_identities, pushidx.subscription_ids TO PUBLIC;

-- Unlike pg_partition_tree(), this locks nothing, and knows plain tables too.
CREATE FUNCTION pushidx.members(roots oid[]) RETURNS SETOF oid
    LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
    WITH RECURSIVE tree (rel) AS (
        SELECT unnest(roots)
        UNION
        SELECT i.inhrelid
          FROM tree
          JOIN pg_inherits i ON i.inhparent = tree.rel
          JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
    )
    SELECT rel FROM tree
$$;
COMMENT ON FUNCTION pushidx.members IS 'internal: some tables and all their partitions';

CREATE FUNCTION pushidx.check_publications(rel regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_check_publications';
COMMENT ON FUNCTION pushidx.check_publications IS
    'internal: refuses a replica identity that would break UPDATE';

-- Without "insist", a table whose owner has set another identity since keeps that.
CREATE FUNCTION pushidx.claim_identities(root regclass, insist boolean) RETURNS boolean
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    members oid[] := ARRAY(SELECT pushidx.members(ARRAY[root::oid]));
    newcomers oid[];
    member regclass;
    changed boolean := false;
BEGIN
    -- Save them all first: each ALTER TABLE below comes back here, through an event trigger.
    WITH saved AS (
        INSERT INTO pushidx.saved_identities
        SELECT c.oid, c.relreplident,
               (SELECT ic.relname
                  FROM pg_index i JOIN pg_class ic ON ic.oid = i.indexrelid
                 WHERE i.indrelid = c.oid AND i.indisreplident)
          FROM pg_class c
         WHERE c.oid = ANY (members) AND c.relkind IN ('r', 'p')
            ON CONFLICT DO NOTHING
        RETURNING rel
    )
    SELECT array_agg(rel::oid) INTO newcomers FROM saved;

    FOR member IN
        SELECT c.oid
          FROM unnest(members) WITH ORDINALITY AS m (rel, position)
          JOIN pg_class c ON c.oid = m.rel
         WHERE c.relreplident <> 'f' AND (insist OR c.oid = ANY (newcomers))
         ORDER BY m.position
    LOOP
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', member);
        PERFORM pushidx.check_publications(member);
        changed := true;
    END LOOP;
    RETURN changed;
END
$$;
COMMENT ON FUNCTION pushidx.claim_identities IS
    'internal: sets REPLICA IDENTITY FULL on a table and its partitions';

CREATE FUNCTION pushidx.release_identities() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    saved record;
BEGIN
    FOR saved IN
        DELETE FROM pushidx.saved_identities s
         WHERE NOT EXISTS (
                   SELECT FROM pushidx.members(ARRAY(SELECT tbl::oid FROM pushidx.watched)) m
                    WHERE m = s.rel)
        RETURNING s.*
    LOOP
        CONTINUE WHEN saved.identity = 'f' OR NOT EXISTS (
            SELECT FROM pg_class WHERE oid = saved.rel AND relreplident = 'f');

        -- The index may have been dropped since, and then the default is the nearest thing.
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', saved.rel,
            CASE WHEN saved.identity = 'n' THEN 'NOTHING'
                 WHEN EXISTS (SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                               WHERE i.indrelid = saved.rel AND c.relname = saved.index_name
                                 AND i.indisunique AND i.indimmediate AND i.indpred IS NULL
                                 AND NOT EXISTS (
                                     SELECT FROM unnest(i.indkey[:i.indnkeyatts - 1]) k
                                       LEFT JOIN pg_attribute a
                                         ON (a.attrelid, a.attnum) = (i.indrelid, k)
                                      WHERE a.attnotnull IS NOT TRUE))
                     THEN format('USING INDEX %I', saved.index_name)
                 ELSE 'DEFAULT' END);
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx.release_identities IS
    'internal: puts back the replica identities that no watch needs any more';

-- watch() and unwatch() call these two, having checked the caller and locked the table.
CREATE FUNCTION pushidx.record_watch(tbl regclass) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    is_new boolean;
BEGIN
    INSERT INTO pushidx.watched VALUES (tbl) ON CONFLICT DO NOTHING;
    is_new := FOUND;
    RETURN pushidx.claim_identities(tbl, insist => true) OR is_new;
END
$$;
COMMENT ON FUNCTION pushidx.record_watch IS 'internal: returns whether anything changed';

CREATE FUNCTION pushidx.record_unwatch(tbl regclass) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    was_watched boolean;
BEGIN
    DELETE FROM pushidx.watched w WHERE record_unwatch.tbl IN (w.tbl, 0);
    was_watched := FOUND;
    PERFORM pushidx.release_identities();
    RETURN was_watched;
END
$$;
COMMENT ON FUNCTION pushidx.record_unwatch IS
    'internal: returns whether anything changed; 0 stands for every table';

CREATE FUNCTION pushidx.watch(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_watch';
COMMENT ON FUNCTION pushidx.watch IS 'lets a table be subscribed to; sets REPLICA IDENTITY FULL';

CREATE FUNCTION pushidx.unwatch(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unwatch';
COMMENT ON FUNCTION pushidx.unwatch IS
    'ends a table''s subscriptions, and puts its replica identity back';


--
-- Subscriptions and channels.  All of these are volatile and parallel unsafe.
--

CREATE TYPE pushidx.event AS (
    seq bigint,
    subscriptions bigint[],
    op text,
    cause text,
    tbl regclass,
    key json,
    new json,
    old json,
    lsn pg_lsn,
    xid xid8,
    committed_at timestamptz,
    last_in_xact boolean,
    detail text
);
COMMENT ON TYPE pushidx.event IS 'what receive() returns';

CREATE FUNCTION pushidx.subscribe(
    tbl regclass,
    filter text DEFAULT NULL,
    params anycompatiblearray DEFAULT NULL::text[],
    columns text[] DEFAULT NULL,
    channel text DEFAULT NULL,
    initial boolean DEFAULT true,
    split_on text[] DEFAULT NULL,
    bind_on text DEFAULT NULL,
    expires_at timestamptz DEFAULT NULL
) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_subscribe';
COMMENT ON FUNCTION pushidx.subscribe IS
    'asks for the rows that enter, change in or leave a filter';

CREATE FUNCTION pushidx.unsubscribe(subscription bigint) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unsubscribe';
COMMENT ON FUNCTION pushidx.unsubscribe IS 'removes a subscription; false if there is none';

CREATE FUNCTION pushidx.bind(subscription bigint, VARIADIC vals anycompatiblearray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_bind';
COMMENT ON FUNCTION pushidx.bind IS 'adds values to a subscription''s bind_on column';

CREATE FUNCTION pushidx.unbind(subscription bigint, VARIADIC vals anycompatiblearray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unbind';
COMMENT ON FUNCTION pushidx.unbind IS 'takes back one bind() of each value';

CREATE FUNCTION pushidx.resend(subscription bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_resend';
COMMENT ON FUNCTION pushidx.resend IS 'sends reset, the rows and ready again';

CREATE FUNCTION pushidx.receive(
    channel text DEFAULT NULL,
    max_events integer DEFAULT 1000,
    timeout interval DEFAULT '0',
    after bigint DEFAULT NULL
) RETURNS SETOF pushidx.event
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_receive';
COMMENT ON FUNCTION pushidx.receive IS 'returns a channel''s next events, waiting for some if asked';

CREATE FUNCTION pushidx.sync(timeout interval DEFAULT '30s') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_sync';
COMMENT ON FUNCTION pushidx.sync IS 'waits until all that has committed has been routed';

CREATE FUNCTION pushidx.create_channel(
    name text,
    durable boolean DEFAULT false,
    notify boolean DEFAULT false,
    idle_timeout interval DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_create_channel';
COMMENT ON FUNCTION pushidx.create_channel IS 'makes a channel that outlives the connection';

CREATE FUNCTION pushidx.drop_channel(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_drop_channel';
COMMENT ON FUNCTION pushidx.drop_channel IS 'drops a channel with its subscriptions and events';

CREATE FUNCTION pushidx.candidates(new anyelement, old anyelement DEFAULT NULL) RETURNS bigint[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_candidates';
COMMENT ON FUNCTION pushidx.candidates IS
    'the subscriptions that the guard index offers for a change';

CREATE FUNCTION pushidx.matches(new anyelement, old anyelement DEFAULT NULL) RETURNS bigint[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_matches';
COMMENT ON FUNCTION pushidx.matches IS 'the subscriptions whose filter accepts either version';


--
-- Looking in
--

CREATE FUNCTION pushidx.list_subscriptions() RETURNS TABLE (
    id bigint, channel text, tbl regclass, filter text, params text[], guard text,
    subscriber regrole, state text
) LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_list_subscriptions';
COMMENT ON FUNCTION pushidx.list_subscriptions IS 'internal: the rows of the subscriptions view';

CREATE FUNCTION pushidx.list_channels() RETURNS TABLE (
    name text, owner regrole, durable boolean, subscriptions bigint, backlog bigint,
    backlog_bytes bigint, oldest_at timestamptz, resets bigint
) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'pushidx_list_channels';
COMMENT ON FUNCTION pushidx.list_channels IS 'internal: the rows of the channels view';

CREATE FUNCTION pushidx.list_guard_stats(tbl regclass) RETURNS TABLE (
    subscriptions bigint, size bigint, scan bigint, guarded_columns integer, split_keys integer,
    split_columns text[], bytes bigint
) LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_list_guard_stats';
COMMENT ON FUNCTION pushidx.list_guard_stats IS 'internal: a row of the guard_stats view';

CREATE FUNCTION pushidx.list_workers() RETURNS TABLE (
    kind text, pid integer, state text, lag_bytes bigint, retained_wal_bytes bigint,
    changes bigint, candidates bigint, events bigint, last_error text
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_list_workers';
COMMENT ON FUNCTION pushidx.list_workers IS 'internal: the rows of the workers view';

CREATE VIEW pushidx.subscriptions AS SELECT * FROM pushidx.list_subscriptions();
COMMENT ON VIEW pushidx.subscriptions IS 'the subscriptions that you may manage';

CREATE VIEW pushidx.channels AS SELECT * FROM pushidx.list_channels();
COMMENT ON VIEW pushidx.channels IS 'the channels that you may read';

CREATE VIEW pushidx.guard_stats AS
    SELECT w.tbl, s.* FROM pushidx.watched w, pushidx.list_guard_stats(w.tbl) s;
COMMENT ON VIEW pushidx.guard_stats IS 'the guard index of each watched table';

CREATE VIEW pushidx.workers AS SELECT * FROM pushidx.list_workers();
COMMENT ON VIEW pushidx.workers IS 'this database''s background workers';

GRANT SELECT ON pushidx.subscriptions, pushidx.channels, pushidx.guard_stats, pushidx.workers
   TO PUBLIC;

CREATE FUNCTION pushidx.memory_usage() RETURNS TABLE (
    subscription_bytes bigint, queue_bytes bigint, spool_bytes bigint
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_memory_usage';
COMMENT ON FUNCTION pushidx.memory_usage IS
    'what counts towards pushidx.max_memory and pushidx.max_spool, in all databases';

CREATE FUNCTION pushidx.drop_slot() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_drop_slot';
COMMENT ON FUNCTION pushidx.drop_slot IS
    'stops this database''s decoder and drops its slot, until the next watch() or restart';

CREATE FUNCTION pushidx.check_setup() RETURNS TABLE (item text, ok boolean, advice text)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    WITH decoder AS (
        SELECT * FROM pushidx.workers WHERE kind = 'decoder'
    ), slots AS (
        SELECT count(*) AS others
          FROM pg_replication_slots
         WHERE (plugin, database) IS DISTINCT FROM ('pushidx', current_database())
    ), checks (item, ok, advice) AS (VALUES
        ('shared_preload_libraries',
         EXISTS (SELECT FROM pg_settings WHERE name = 'pushidx.max_databases'),
         coalesce(
             (SELECT format(
                         'ALTER SYSTEM SET shared_preload_libraries = %s; -- then restart the server',
                         array_to_string(
                             ARRAY(SELECT quote_literal(btrim(library, ' "'))
                                     FROM string_to_table(setting, ',') library)
                                 || quote_literal('pushidx'), ', '))
                FROM pg_settings WHERE name = 'shared_preload_libraries'),
             'Have a superuser add pushidx to shared_preload_libraries, and restart the server.')),
        ('wal_level',
         current_setting('wal_level') = 'logical',
         'ALTER SYSTEM SET wal_level = logical; -- then restart the server'),
        ('max_replication_slots',
         (SELECT others FROM slots) < current_setting('max_replication_slots')::integer,
         format('ALTER SYSTEM SET max_replication_slots = %s; -- then restart the server',
                (SELECT others + 4 FROM slots))),
        ('max_worker_processes',
         current_setting('max_worker_processes')::integer >= 3 AND NOT EXISTS (
             SELECT FROM decoder WHERE state = 'waiting' AND last_error ~ 'max_worker_processes'),
         format('ALTER SYSTEM SET max_worker_processes = %s; -- then restart the server',
                current_setting('max_worker_processes')::integer + 4)),
        ('primary',
         NOT pg_is_in_recovery(),
         'This server is a standby; use live queries on its primary.'),
        ('decoder',
         NOT EXISTS (SELECT FROM pushidx.watched)
             OR EXISTS (SELECT FROM decoder WHERE state = 'running'),
         coalesce(
             (SELECT CASE WHEN state = 'starting'
                          THEN 'It waits for these transactions to end: SELECT pid, xact_start '
                               'FROM pg_stat_activity WHERE backend_xid IS NOT NULL; '
                               'TABLE pg_prepared_xacts;'
                          ELSE 'It is not running: ' || last_error END
                FROM decoder),
             (SELECT format('SELECT pushidx.watch(%L); -- starts it, once all else is in order', tbl)
                FROM pushidx.watched LIMIT 1)))
    )
    SELECT item, ok, CASE WHEN NOT ok THEN advice END FROM checks
$$;
COMMENT ON FUNCTION pushidx.check_setup IS 'what live queries need of this server, and how to mend it';


--
-- Vector search.  Operators and their classes go in the schema that the extension is made in.
--

CREATE FUNCTION pushidx.handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_handler';
COMMENT ON FUNCTION pushidx.handler IS 'internal: the access method';

CREATE ACCESS METHOD pushidx TYPE INDEX HANDLER pushidx.handler;
COMMENT ON ACCESS METHOD pushidx IS 'vector search by hnsw, ivf or exact side indexes';

CREATE FUNCTION pushidx.similar_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_similar_support';
COMMENT ON FUNCTION pushidx.similar_support IS 'internal: lets similar() use an index';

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
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 SUPPORT pushidx.similar_support
    AS 'MODULE_PATHNAME', 'pushidx_similar';
COMMENT ON FUNCTION pushidx.similar IS 'is the cosine at least min? false for a zero vector';

CREATE FUNCTION pushidx.ball(centre real[], radius float8) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_ball';
COMMENT ON FUNCTION pushidx.ball IS 'internal: a bound on distance, as one value';

CREATE FUNCTION pushidx.in_ball(real[], bytea) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_in_ball';
COMMENT ON FUNCTION pushidx.in_ball IS 'internal: always true';

CREATE OPERATOR pushidx.<@> (LEFTARG = real[], RIGHTARG = bytea, FUNCTION = pushidx.in_ball);
COMMENT ON OPERATOR pushidx.<@> (real[], bytea) IS 'internal: the planner''s index condition';

-- A query vector of another type is cast to real[] by an SQL function, which the planner inlines.
-- An untyped one goes to real[] for an operator, but to text for a function.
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

    FOREACH other IN ARRAY '{float8[],numeric[],smallint[],integer[],bigint[],text}'::text[] LOOP
        FOREACH pair SLICE 1 IN ARRAY ARRAY[['real[]', other], [other, 'real[]'], [other, other]]
        LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE FUNCTION pushidx.similar(a %1$s, b %2$s, min float8) RETURNS boolean
                    LANGUAGE sql %3$s PARALLEL SAFE
                    RETURN pushidx.similar(a::real[], b::real[], min);
                COMMENT ON FUNCTION pushidx.similar(%1$s, %2$s, float8)
                    IS 'the same, cast to real[]';
            $sql$, pair[1], pair[2], CASE other WHEN 'text' THEN 'STABLE' ELSE 'IMMUTABLE' END);
        END LOOP;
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
    OUT has_graph boolean, OUT drift bigint, OUT seed bigint, OUT adopted boolean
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

CREATE FUNCTION pushidx.recall(index regclass, k integer DEFAULT 10, samples integer DEFAULT 100)
    RETURNS float8
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'pushidx_recall';
COMMENT ON FUNCTION pushidx.recall IS 'the share of the k nearest rows that searches find';


--
-- Following DDL
--

CREATE FUNCTION pushidx.follow_partitions() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    changed record;
BEGIN
    FOR changed IN
        SELECT DISTINCT c.oid, c.relkind
          FROM pg_event_trigger_ddl_commands() d
          JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
         WHERE c.relkind = 'p' OR c.relispartition
    LOOP
        IF EXISTS (SELECT FROM pg_partition_ancestors(changed.oid) a
                     JOIN pushidx.watched w ON w.tbl = a.relid) THEN
            PERFORM pushidx.claim_identities(changed.oid, insist => false);
            IF changed.relkind = 'p' THEN
                PERFORM pushidx.release_identities();
            END IF;
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pushidx.follow_partitions IS
    'internal: keeps replica identities right as partitions come and go';

CREATE FUNCTION pushidx.forget_dropped() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    dropped regclass[] := ARRAY(
        SELECT objid FROM pg_event_trigger_dropped_objects()
         WHERE object_type = 'table' AND NOT is_temporary);
BEGIN
    IF cardinality(dropped) > 0 THEN
        DELETE FROM pushidx.watched WHERE tbl = ANY (dropped);
        DELETE FROM pushidx.saved_identities WHERE rel = ANY (dropped);
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx.forget_dropped IS 'internal: forgets the watches of dropped tables';

CREATE FUNCTION pushidx.before_drop_extension() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_before_drop_extension';
COMMENT ON FUNCTION pushidx.before_drop_extension IS
    'internal: puts replica identities back before pushidx is dropped';

REVOKE EXECUTE ON FUNCTION
    pushidx.members, pushidx.check_publications, pushidx.claim_identities,
    pushidx.release_identities, pushidx.record_watch, pushidx.record_unwatch,
    pushidx.follow_partitions, pushidx.forget_dropped, pushidx.before_drop_extension
    FROM PUBLIC;

CREATE EVENT TRIGGER pushidx_follow_partitions ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA')
    EXECUTE FUNCTION pushidx.follow_partitions();
COMMENT ON EVENT TRIGGER pushidx_follow_partitions IS 'see pushidx.follow_partitions()';

CREATE EVENT TRIGGER pushidx_forget_dropped ON sql_drop
    EXECUTE FUNCTION pushidx.forget_dropped();
COMMENT ON EVENT TRIGGER pushidx_forget_dropped IS 'see pushidx.forget_dropped()';

CREATE EVENT TRIGGER pushidx_before_drop_extension ON ddl_command_start
    WHEN TAG IN ('DROP EXTENSION')
    EXECUTE FUNCTION pushidx.before_drop_extension();
COMMENT ON EVENT TRIGGER pushidx_before_drop_extension IS 'see pushidx.before_drop_extension()';

-- Also under session_replication_role = replica.
ALTER EVENT TRIGGER pushidx_follow_partitions ENABLE ALWAYS;
ALTER EVENT TRIGGER pushidx_forget_dropped ENABLE ALWAYS;
ALTER EVENT TRIGGER pushidx_before_drop_extension ENABLE ALWAYS;
