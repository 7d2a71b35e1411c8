--
-- Watching tables
--

-- A trigger with one of these functions records a fact about its table, so that pg_dump dumps the
-- fact with the table; see src/live/watch/mark.h.  Dumps name the functions, so they must keep
-- their names and their schema.  They are not in C, so that TRUNCATE does not need the library.
CREATE OR REPLACE FUNCTION pushidx.mark_watch() RETURNS trigger
    LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
COMMENT ON FUNCTION pushidx.mark_watch IS 'internal: its trigger says that a table is watched';

CREATE OR REPLACE FUNCTION pushidx.mark_identity() RETURNS trigger
    LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
COMMENT ON FUNCTION pushidx.mark_identity IS
    'internal: its trigger''s arguments are the replica identity to put back';

CREATE OR REPLACE FUNCTION pushidx_internal.key_columns(tbl oid) RETURNS smallint[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'pushidx_key_columns';
COMMENT ON FUNCTION pushidx_internal.key_columns IS
    'internal: the numbers of the columns by which events name a table''s rows';

CREATE OR REPLACE VIEW pushidx.watched AS
SELECT DISTINCT tgrelid::regclass AS tbl
  FROM pg_catalog.pg_trigger
 WHERE tgfoid = 'pushidx.mark_watch()'::regprocedure::oid;
COMMENT ON VIEW pushidx.watched IS 'tables that can be subscribed to; see watch()';

-- Each argument of a trigger ends with a zero byte.
CREATE OR REPLACE VIEW pushidx.saved_identities AS
SELECT tgrelid::regclass AS rel,
       pg_catalog.get_byte(tgargs, 0)::"char" AS identity,
       CASE WHEN tgnargs = 2::smallint
            THEN pg_catalog.convert_from(
                     pg_catalog.rtrim(pg_catalog.substr(tgargs, 3), '\x00'::bytea),
                     pg_catalog.getdatabaseencoding())::name
       END AS index_name
  FROM pg_catalog.pg_trigger
 WHERE tgfoid = 'pushidx.mark_identity()'::regprocedure::oid AND tgnargs > 0::smallint;
COMMENT ON VIEW pushidx.saved_identities IS
    'internal: the replica identity that a watched table had before, unless it was the default';

-- In version 0.1.0 these views were tables, and its dumps insert rows into them.  See
-- src/live/ddl/legacy.c.
CREATE OR REPLACE VIEW pushidx.dumped_watches AS
SELECT NULL::text AS tbl, NULL::text AS rel, NULL::"char" AS identity, NULL::name AS index_name
 WHERE false;
COMMENT ON VIEW pushidx.dumped_watches IS 'internal: takes the watches that version 0.1.0 dumped';

CREATE OR REPLACE FUNCTION pushidx_internal.adopt_watches() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_adopt_watches';
COMMENT ON FUNCTION pushidx_internal.adopt_watches IS
    'internal: restores the watches of version 0.1.0';

DO $$
DECLARE
    view text;
BEGIN
    FOREACH view IN ARRAY '{watched,saved_identities,dumped_watches}'::text[] LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE OR REPLACE TRIGGER adopt_begin BEFORE INSERT ON pushidx.%1$I
                EXECUTE FUNCTION pushidx_internal.adopt_watches();
            CREATE OR REPLACE TRIGGER adopt_row INSTEAD OF INSERT ON pushidx.%1$I
                FOR EACH ROW EXECUTE FUNCTION pushidx_internal.adopt_watches();
            CREATE OR REPLACE TRIGGER adopt_end AFTER INSERT ON pushidx.%1$I
                EXECUTE FUNCTION pushidx_internal.adopt_watches();
        $sql$, view);
    END LOOP;
END
$$;

-- Under REPLICA IDENTITY FULL, a logical replica finds rows by their primary key.  Warn if the
-- publisher may not send all of that key.  The publisher's replica identity cannot be seen from
-- here, but it is probably the one that this table had before it was watched.
CREATE OR REPLACE FUNCTION pushidx_internal.check_subscription(rel regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid IN (rel, pg_partition_root(rel)))
    THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = rel AND indisprimary) THEN
        RAISE WARNING 'logical replication will now need whole old rows for table %', rel
            USING DETAIL = 'Its replica identity was an index, and it has no primary key.',
                  HINT = 'Give it REPLICA IDENTITY FULL on the publisher, or a primary key here.';
    ELSIF EXISTS (SELECT FROM pg_index sent JOIN pg_index pk USING (indrelid)
                   WHERE indrelid = rel AND sent.indisreplident AND pk.indisprimary
                     AND NOT sent.indkey[:sent.indnkeyatts - 1] @> pk.indkey[:pk.indnkeyatts - 1])
    THEN
        RAISE WARNING 'logical replication will now need the primary key of table %', rel
            USING DETAIL = 'Its replica identity was an index that lacks a column of that key.',
                  HINT = 'Give it REPLICA IDENTITY DEFAULT or FULL on the publisher.';
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx_internal.check_subscription IS
    'internal: warns that a change of replica identity may stop replication';

CREATE OR REPLACE FUNCTION pushidx.watch(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_watch';
COMMENT ON FUNCTION pushidx.watch IS 'lets a table be subscribed to; sets REPLICA IDENTITY FULL';

CREATE OR REPLACE FUNCTION pushidx.unwatch(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_unwatch';
COMMENT ON FUNCTION pushidx.unwatch IS
    'ends a table''s subscriptions, and puts its replica identity back';

REVOKE EXECUTE ON FUNCTION
    pushidx_internal.adopt_watches, pushidx_internal.check_subscription
    FROM PUBLIC;
