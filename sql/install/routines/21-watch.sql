--
-- Watching tables
--

-- Unlike pg_partition_tree(), this locks nothing, and knows plain tables too.
CREATE OR REPLACE FUNCTION pushidx.members(roots oid[]) RETURNS SETOF oid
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

CREATE OR REPLACE FUNCTION pushidx.check_publications(rel regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_check_publications';
COMMENT ON FUNCTION pushidx.check_publications IS
    'internal: refuses a replica identity that would break UPDATE';

-- Under REPLICA IDENTITY FULL, a logical replica finds rows by their primary key.  What the
-- publisher sends cannot be seen from here, but is likely to be what this table had.
CREATE OR REPLACE FUNCTION pushidx.check_subscription(rel regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid IN (rel, pg_partition_root(rel)))
       AND EXISTS (SELECT FROM pg_index sent JOIN pg_index pk USING (indrelid)
                    WHERE indrelid = rel AND sent.indisreplident AND pk.indisprimary
                      AND NOT sent.indkey[:sent.indnkeyatts - 1] @> pk.indkey[:pk.indnkeyatts - 1])
    THEN
        RAISE WARNING 'logical replication will now need the primary key of table %', rel
            USING DETAIL = 'Its replica identity was an index that lacks a column of that key.',
                  HINT = 'Give it REPLICA IDENTITY DEFAULT or FULL on the publisher.';
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx.check_subscription IS
    'internal: warns that a change of replica identity may stop replication';

-- Without "insist", a table whose owner has set another identity since keeps that.
CREATE OR REPLACE FUNCTION pushidx.claim_identities(root regclass, insist boolean) RETURNS boolean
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
        PERFORM pushidx.check_subscription(member);
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', member);
        PERFORM pushidx.check_publications(member);
        changed := true;
    END LOOP;
    RETURN changed;
END
$$;
COMMENT ON FUNCTION pushidx.claim_identities IS
    'internal: sets REPLICA IDENTITY FULL on a table and its partitions';

CREATE OR REPLACE FUNCTION pushidx.release_identities() RETURNS void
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
CREATE OR REPLACE FUNCTION pushidx.record_watch(tbl regclass) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    is_new boolean;
BEGIN
    INSERT INTO pushidx.watched VALUES (tbl) ON CONFLICT DO NOTHING;
    is_new := FOUND;
    PERFORM pushidx.check_snapshot(ARRAY[tbl::oid]);
    RETURN pushidx.claim_identities(tbl, insist => true) OR is_new;
END
$$;
COMMENT ON FUNCTION pushidx.record_watch IS 'internal: returns whether anything changed';

CREATE OR REPLACE FUNCTION pushidx.record_unwatch(tbl regclass) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    was_watched boolean;
BEGIN
    PERFORM pushidx.check_snapshot(ARRAY[tbl::oid]);
    DELETE FROM pushidx.watched w WHERE record_unwatch.tbl IN (w.tbl, 0);
    was_watched := FOUND;
    PERFORM pushidx.release_identities();
    RETURN was_watched;
END
$$;
COMMENT ON FUNCTION pushidx.record_unwatch IS
    'internal: returns whether anything changed; 0 stands for every table';

CREATE OR REPLACE FUNCTION pushidx.watch(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_watch';
COMMENT ON FUNCTION pushidx.watch IS 'lets a table be subscribed to; sets REPLICA IDENTITY FULL';

CREATE OR REPLACE FUNCTION pushidx.unwatch(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unwatch';
COMMENT ON FUNCTION pushidx.unwatch IS
    'ends a table''s subscriptions, and puts its replica identity back';
