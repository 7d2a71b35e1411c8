--
-- The statements that keep a rule's table current, and the indexes that they need.  These
-- functions read only the catalogs, and return text.
--

-- A replacement is not searched for further {words}, so it may be a user's text.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_expand(template text, parts jsonb) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (SELECT string_agg(CASE n % 2 WHEN 0 THEN parts ->> piece ELSE piece END, '' ORDER BY n)
              FROM string_to_table(replace(template, '}', '{'), '{') WITH ORDINALITY p (piece, n));
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_expand IS 'internal: replaces each {word} in a template';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_key_type(type oid, OUT base oid, OUT equality oid)
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'pushidx_rule_key_type';
COMMENT ON FUNCTION pushidx_internal.rule_key_type IS
    'internal: the type that a key is read as, and the operator that compares it';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_read_key(key text, sample anyelement)
    RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pushidx_rule_read_key';
COMMENT ON FUNCTION pushidx_internal.rule_read_key IS
    'internal: the value that a key in an event stands for';

-- {pair} names the column of the view "definition" that holds a key column; the first "skip"
-- columns of the view are passed over. {::} casts a domain to its base type, so that no constraint
-- can refuse a value.  It casts regclass and similar types to oid, whose text a rename does not
-- change.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_spell(
    tbl regclass, template text, glue text DEFAULT ', ',
    definition regclass DEFAULT NULL, skip integer DEFAULT 0
) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (
        SELECT string_agg(pushidx_internal.rule_expand(template, jsonb_build_object(
                   'column', quote_ident(a.attname),
                   'src_column', quote_ident(('src_' || a.attname)::name),
                   'dst_column', quote_ident(('dst_' || a.attname)::name),
                   'pair', (SELECT quote_ident(attname) FROM pg_attribute
                             WHERE attrelid = definition AND attnum = skip + k.n),
                   'from_json', format('pushidx_internal.rule_read_key(key ->> %L, NULL::%s)',
                                       a.attname, format_type(t.base, -1))
                       || coalesce(' COLLATE ' || nullif(a.attcollation, 0)::regcollation, ''),
                   '::', CASE WHEN o.oprleft = 'oid'::regtype THEN '::oid'
                              WHEN t.base <> a.atttypid THEN '::' || format_type(t.base, -1)
                              ELSE '' END,
                   '=', format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname))),
                          glue ORDER BY k.n)
          FROM unnest(pushidx_internal.key_columns(tbl)) WITH ORDINALITY k (attnum, n),
               pg_attribute a,
               pushidx_internal.rule_key_type(a.atttypid) t,
               pg_operator o
         WHERE a.attrelid = tbl AND a.attnum = k.attnum AND o.oid = t.equality);
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_spell IS
    'internal: expands a template for each column of a table''s key';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_columns(definition regclass, tbl regclass)
    RETURNS text[]
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT array_agg(DISTINCT a.attname::text)
      FROM pg_rewrite w
      JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
      JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
     WHERE w.ev_class = definition AND d.refclassid = 'pg_class'::regclass AND d.refobjid = tbl
$$;
COMMENT ON FUNCTION pushidx_internal.rule_columns IS
    'internal: the columns of a table that a rule uses';

-- "key" is an expression that is compared by an operator, or by one of the match predicates.
-- Returns NULL if no index could serve the comparison, '' if an index already does, and otherwise
-- the statement that creates such an index.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_index(
    tbl regclass, key text, type regtype, operator oid, predicate text
) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (
        WITH classes AS (
            SELECT c.*, a.amname
              FROM pg_opclass c JOIN pg_am a ON a.oid = c.opcmethod
             WHERE a.amname IN ('btree', 'hash', 'gin', 'gist', 'spgist', 'pushidx')
               AND CASE predicate
                   WHEN 'within' THEN a.amname = 'btree' AND c.opcdefault
                   WHEN 'overlap' THEN a.amname = 'gin' AND c.opcintype = 'anyarray'::regtype
                   WHEN 'near' THEN a.amname ~ 'gist' AND c.opcintype = 'point'::regtype
                   WHEN 'similar' THEN c.opcname ~ 'cosine' AND a.amname = 'pushidx'
                                       AND c.opcintype = type
                   ELSE c.opcfamily IN (SELECT amopfamily FROM pg_amop WHERE amopopr = operator
                                           AND (a.amname <> 'btree' OR amopstrategy = 3)
                                           AND (a.amname <> 'pushidx' OR amoppurpose = 'o'))
                        AND (predicate IS NULL OR a.amname = 'pushidx')
                   END
        )
        SELECT CASE WHEN EXISTS (
                   SELECT FROM pg_index i
                    WHERE i.indrelid = tbl AND i.indisvalid AND i.indpred IS NULL
                      AND i.indclass[0] IN (SELECT oid FROM classes)
                      AND pg_get_indexdef(i.indexrelid, 1, false) IN (key, '(' || key || ')'))
               THEN ''
               ELSE format('CREATE INDEX ON %s%s (%s%s);', tbl,
                           ' USING ' || nullif(amname, 'btree'),
                           CASE WHEN key ~ '^(\w+|"[^"]+")$' THEN key ELSE '(' || key || ')' END,
                           CASE WHEN NOT opcdefault
                                THEN format(' %s.%I', opcnamespace::regnamespace, opcname) END)
               END
          FROM classes
         ORDER BY amname = 'btree' DESC, amname, opcdefault DESC, opcname
         LIMIT 1);
END
$$;
COMMENT ON FUNCTION pushidx_internal.rule_index IS
    'internal: the index that a rule needs for a comparison';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_parts(
    definition regclass, OUT src regclass, OUT dst regclass, OUT predicate text, OUT distance text,
    OUT src_is_indexed boolean, OUT dst_is_indexed boolean,
    OUT src_is_ordered boolean, OUT dst_is_ordered boolean
) LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'pushidx_rule_parts';
COMMENT ON FUNCTION pushidx_internal.rule_parts IS
    'internal: a rule''s expressions; can an index serve its predicate, or its distance?';

CREATE OR REPLACE FUNCTION pushidx_internal.rule_count_row() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_rule_count_row';
COMMENT ON FUNCTION pushidx_internal.rule_count_row IS
    'internal: a rule''s fill has reached another row';

-- Returns the statements in the order of the C enum RuleStatement, which says what each does.  $1
-- and $2 are the keys of changed src and dst rows, in the form that events have, and $3 is a limit.
-- Each statement computes its result from the present rows, so it does not matter what the change
-- was, or how often it is reported.
CREATE OR REPLACE FUNCTION pushidx_internal.rule_statements(
    tbl regclass, definition regclass, top_k integer, approximate boolean
) RETURNS text[]
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $function$
DECLARE
    rule record := pushidx_internal.rule_parts(definition);
    skip integer := cardinality(pushidx_internal.key_columns(rule.src));
    orderings name[] := ARRAY(
        SELECT a.amname
          FROM pg_index i
          JOIN pg_opclass c ON c.oid = i.indclass[0]
          JOIN pg_am a ON a.oid = c.opcmethod
         WHERE (i.indrelid = rule.dst
                OR i.indrelid IN (SELECT relid FROM pg_partition_tree(rule.dst)))
           AND c.opcfamily IN (SELECT amopfamily FROM pg_amop WHERE amoppurpose = 'o'));
    -- Another extension's index may be approximate.
    wary boolean := top_k IS NOT NULL AND NOT orderings <@ '{pushidx,gist,spgist}';
    schema_versions text := ARRAY(
        SELECT xmin FROM pg_namespace
         WHERE oid IN (SELECT relnamespace FROM pg_class WHERE oid = tbl
                       UNION
                       SELECT to_regnamespace(o.schema)::oid
                         FROM pg_rewrite w
                         JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid,
                              pg_identify_object(d.refclassid, d.refobjid, 0) o
                        WHERE w.ev_class = definition)
         ORDER BY oid);
    searching boolean := approximate AND rule.dst_is_ordered;
    parts jsonb := jsonb_build_object(
        'table', tbl, 'src', rule.src, 'dst', rule.dst, 'top_k', top_k,
        'predicate', rule.predicate, 'distance', rule.distance,
        'reach', greatest(200, 30 * top_k::bigint),
        'src_columns', (SELECT string_agg(format('src.%I', name), ', ')
                          FROM unnest(pushidx_internal.rule_columns(definition, rule.src)) name),
        'dst_columns', (SELECT string_agg(format('dst.%I', name), ', ')
                          FROM unnest(pushidx_internal.rule_columns(definition, rule.dst)) name));
    part record;
BEGIN
    FOR part IN
        SELECT side || '_' || word AS word,
               pushidx_internal.rule_spell(source, replace(template, '@', side), glue, definition,
                                           after) AS text
          FROM (VALUES ('src', rule.src, 0), ('dst', rule.dst, skip)) s (side, source, after),
               (VALUES ('names', '{pair}', ', '),
                       ('key', '@.{column}{::}', ', '),
                       ('output', '@.{column} AS {pair}', ', '),
                       ('from_json', '{from_json} AS {pair}', ', '),
                       ('as_event', '{pair}{::} AS {column}', ', '),
                       ('of_pair', 'pair.{pair}', ', '),
                       ('of_keys', 'keys.{pair}', ', '),
                       ('excluded', 'excluded.{pair}', ', '),
                       ('is_keys', '@.{column}{::} {=} keys.{pair}{::}', ' AND '),
                       ('pair_is_keys', 'pair.{pair}{::} {=} keys.{pair}{::}', ' AND '))
                   w (word, template, glue)
    LOOP
        parts := parts || jsonb_build_object(part.word, part.text);
    END LOOP;

    -- Each template may use the words that come before it.
    FOR part IN SELECT * FROM (VALUES
        ('src_keys', 'SELECT DISTINCT {src_from_json} FROM unnest($1) key'),
        ('dst_keys', 'SELECT DISTINCT {dst_from_json} FROM unnest($2) key'),

        -- One row's matches.  OFFSET 0 keeps the planner to a probe of the index for each row.
        ('all_of_dst',
         'SELECT {dst_output}, {distance} AS distance FROM {dst} dst WHERE {predicate}'),
        ('in_dst', CASE
            WHEN top_k IS NULL
            THEN '{all_of_dst}' || CASE WHEN rule.dst_is_indexed THEN ' OFFSET 0' ELSE '' END
            WHEN searching
            THEN '{all_of_dst} ORDER BY distance LIMIT {top_k}'
            -- Adding zero keeps the planner from using an index that may be approximate.
            WHEN wary
            THEN '{all_of_dst} ORDER BY {distance} + 0, {dst_key} LIMIT {top_k}'
            -- Before PostgreSQL 17, an index cannot order by distance if there is a second sort
            -- key.
            WHEN rule.dst_is_ordered AND 'pushidx' <> ALL (orderings)
            THEN 'SELECT *
                    FROM ({all_of_dst} ORDER BY distance FETCH FIRST {top_k} ROWS WITH TIES) d
                   ORDER BY distance, {dst_names} LIMIT {top_k}'
            ELSE '{all_of_dst} ORDER BY distance, {dst_key} LIMIT {top_k}' END),
        ('all_of_src',
         'SELECT {src_output}, {distance} AS distance FROM {src} src WHERE {predicate}'),
        ('in_src', '{all_of_src}' || CASE WHEN rule.src_is_indexed THEN ' OFFSET 0' ELSE '' END),

        -- The pairs of the rows in "keys".
        ('src_pairs', 'SELECT {src_output}, found.*
                         FROM keys JOIN {src} src ON {src_is_keys}, LATERAL ({in_dst}) found'),
        ('dst_pairs', 'SELECT {dst_output}, found.*
                         FROM keys JOIN {dst} dst ON {dst_is_keys}, LATERAL ({in_src}) found'),
        ('names', '{src_names}, {dst_names}, distance'),

        -- Every pair.  If possible src is read only once, so that its count shows progress.
        ('counted_src',
         'SELECT {src_columns} FROM {src} src WHERE pushidx_internal.rule_count_row()'
         || CASE WHEN rule.dst_is_indexed THEN ' OFFSET 0' ELSE '' END),
        ('all_pairs', 'SELECT {src_output}, found.* FROM ({counted_src}) src, LATERAL ('
                      || CASE WHEN top_k IS NULL THEN '{all_of_dst}' ELSE '{in_dst}' END
                      || ') found'),

        -- Write the difference between the pairs just computed ("fresh") and those in the table
        -- ("held").  Equal keys can differ in form, as 1.0 and 1.00 do.  If the limit was reached,
        -- nothing is added, since the rule is about to fail.
        ('write', $$
            diff AS MATERIALIZED (
                SELECT keys.*, pair.tid,
                       keys.distance IS DISTINCT FROM pair.distance
                       OR record_image_ne(ROW({src_of_keys}, {dst_of_keys}),
                                          ROW({src_of_pair}, {dst_of_pair})) AS differs
                  FROM (SELECT *, true AS wanted FROM fresh) keys
                  FULL JOIN held pair ON {src_pair_is_keys} AND {dst_pair_is_keys}),
            removed AS (
                DELETE FROM ONLY {table}
                 WHERE ctid = ANY (ARRAY(SELECT tid FROM diff WHERE wanted IS NULL))),
            added AS (
                INSERT INTO {table} ({names})
                SELECT {names} FROM diff
                 WHERE tid IS NULL AND NOT EXISTS (SELECT FROM fresh OFFSET $3 - 1)),
            moved AS (
                INSERT INTO {table} ({names})
                SELECT {names} FROM diff WHERE wanted AND tid IS NOT NULL AND differs
                    ON CONFLICT ({src_names}, {dst_names})
                    DO UPDATE SET ({names}) = ({src_excluded}, {dst_excluded}, excluded.distance))
            SELECT count(wanted), count(wanted) - count(tid) FROM diff$$),
        ('held', 'SELECT pair.ctid AS tid, {src_of_pair}, {dst_of_pair}, pair.distance
                    FROM keys JOIN ONLY {table} pair'),

        -- Would the pair in "keys" be among the top_k of its src row?  Like ORDER BY, a comparison
        -- of records puts NULLs last.
        ('enters', $$
            (SELECT count(*) FROM ONLY {table} pair
              WHERE {src_pair_is_keys}
                AND record_lt(ROW(pair.distance, {dst_of_pair}), ROW(keys.distance, {dst_of_keys})))
                < {top_k}$$),

        -- The best pair that each src row makes with any of the dst rows in "keys".
        ('best', CASE WHEN rule.src_is_indexed
            THEN 'SELECT DISTINCT ON ({src_names}) * FROM ({dst_pairs}) pairs
                   ORDER BY {src_names}, distance, {dst_names}'
            ELSE $$
                WITH changed AS MATERIALIZED (
                    SELECT {dst_columns} FROM keys JOIN {dst} dst ON {dst_is_keys})
                SELECT {src_output}, found.*
                  FROM {src} src,
                       LATERAL (SELECT {dst_output}, {distance} AS distance
                                  FROM changed dst WHERE {predicate}
                                 ORDER BY distance, {dst_key} LIMIT 1) found
                 WHERE EXISTS (SELECT FROM changed)$$ END),

        -- The src rows whose top_k pairs a changed dst row now enters.  An approximate rule tries
        -- only the {reach} src rows nearest to each dst row.  If many of the farther half of those
        -- qualify, it tries all src rows.
        ('entered', CASE WHEN searching AND rule.src_is_ordered
            THEN $$
                WITH hits AS MATERIALIZED (
                    SELECT keys.*
                      FROM (SELECT {dst_output}, found.*
                              FROM keys JOIN {dst} dst ON {dst_is_keys},
                                   LATERAL (SELECT *, row_number() OVER () > {reach} / 2 AS far
                                              FROM ({all_of_src} ORDER BY distance LIMIT {reach}) s
                                           ) found OFFSET 0) keys
                     WHERE {enters}),
                keys AS MATERIALIZED (
                    SELECT {dst_names} FROM hits GROUP BY {dst_names}
                    HAVING count(*) FILTER (WHERE far) > greatest({top_k} / 2, count(*) / 8))
                SELECT {src_names} FROM hits
                UNION ALL
                SELECT {src_names} FROM ({best} OFFSET 0) keys WHERE {enters}$$
            ELSE 'SELECT {src_names} FROM ({best} OFFSET 0) keys WHERE {enters}' END)
    ) p (word, template)
    LOOP
        parts := parts
            || jsonb_build_object(part.word, pushidx_internal.rule_expand(part.template, parts));
    END LOOP;

    RETURN ARRAY(SELECT pushidx_internal.rule_expand(template, parts) FROM unnest(ARRAY[
        $$WITH keys AS MATERIALIZED ({src_keys}), fresh AS MATERIALIZED ({src_pairs} LIMIT $3),
               held AS ({held} ON {src_pair_is_keys}), {write}$$,
        $$WITH keys AS MATERIALIZED ({dst_keys}), fresh AS MATERIALIZED ({dst_pairs} LIMIT $3),
               held AS ({held} ON {dst_pair_is_keys}), {write}$$,
        $$WITH keys AS MATERIALIZED ({dst_keys})
          SELECT to_json(event.*)
            FROM (SELECT {src_as_event}
                    FROM ({src_keys}
                          UNION SELECT {src_names} FROM ({held} ON {dst_pair_is_keys}) held
                          UNION SELECT * FROM ({entered}) entered) affected) event$$,
        'SELECT to_json(event.*) FROM (SELECT {src_key} FROM {src} src) event',
        '{all_pairs}',
        $$DELETE FROM ONLY {table} keys
           WHERE NOT EXISTS (SELECT FROM {src} src WHERE {src_is_keys})$$,
        'SELECT count(*) FROM (SELECT FROM {src} LIMIT $3) rows',
        'SELECT count(*) FROM (SELECT FROM ONLY {table} LIMIT $3) rows',
        CASE WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = tbl AND indkey[0] = skip + 1
                             AND indisvalid AND indpred IS NULL)
             THEN 'SELECT' ELSE 'CREATE INDEX ON {table} ({dst_names})' END,

        -- The premises that the statements were written under: every name that can change while we
        -- hold our locks, and "wary".  The schemas' versions reveal a schema that was renamed and
        -- then renamed back.
        '{table} {src} {dst} {predicate} {distance} {src_from_json} {dst_from_json} '
            '{src_is_keys} {dst_is_keys} ' || wary || btrim(schema_versions, '{}')]) template);
END
$function$;
COMMENT ON FUNCTION pushidx_internal.rule_statements IS
    'internal: the statements of a rule''s upkeep';
