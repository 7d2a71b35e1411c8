-- What each filter is indexed under, and how the guard index counts it.
CREATE EXTENSION pushidx;
CREATE TABLE items (id int PRIMARY KEY, a int, b bigint, price numeric, ok boolean, email text, data jsonb, m money,
                    tags varchar[], place point, embedding real[]);
SELECT pushidx.watch('items');

CREATE VIEW stats AS
    SELECT subscriptions, size, scan, guarded_columns, split_keys, split_columns, bytes > 0 AS has_bytes
      FROM pushidx.guard_stats;

-- Subscribe, look, and roll back.
CREATE FUNCTION guard_of(filter text, OUT guard text, OUT size bigint) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pushidx.subscribe('items', filter);
    SELECT s.guard, g.size INTO guard, size FROM pushidx.subscriptions s, stats g;
    RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
END $$;

SET pushidx_test.tenant = 5;
SELECT filter, g.* FROM (VALUES
    (NULL), ('a = 1'), ('1 = a'), ('a = 2 + 3'), ('a = 1::bigint'), ('price = 1.50'),
    ('a = current_setting(''pushidx_test.tenant'')::int'),
    ('a IN (1, 2, 2, NULL)'), ('a = ANY (''{}'')'), ('a = NULL'), ('false'), ('a = 1 AND a = 2'),
    ('a IS NULL'), ('ok'), ('NOT ok'), ('ok IS TRUE'),
    ('lower(email) = ''it''''s'''), ('data->>''kind'' = ''x'''),
    ('a = 1 AND b = 2 AND price > 3'), ('a IN (1, 2) AND b IN (1, 2, 3)'),
    ('a = 1 OR email = ''x'''), ('ok AND (a = 1 OR b = 2)'), ('a = 1 OR b > 2'),
    ('NULL::int IS NULL OR a = 1'), ('1 IS NULL OR a = 1'),
    ('a > 1'), ('a <> 1'), ('a = b'), ('a IS NOT NULL'), ('a NOT IN (1, 2)'), ('m = ''1''')
) f (filter), guard_of(filter) g;
TABLE stats;

SELECT filter, g.* FROM (VALUES
    ('5 > a'), ('a > 2.5'), ('price BETWEEN 1 AND 2'), ('a NOT BETWEEN 1 AND 2'), ('a > 1 AND a < 2'),
    ('email > ''b'' AND email <= ''b'''), ('a > 0 AND email BETWEEN ''a'' AND ''b'' AND ok'),
    ('length(email) > 3'), ('pushidx.within(a, 10, 2)'), ('m IN (''1'', ''2'')'),
    ('email LIKE ''ann%'''), ('starts_with(email, ''a'')'), ('email LIKE ''%.org'''),
    ('''x'' = ANY (tags)'), ('tags @> ''{x,y}'''), ('tags && ''{x,y}'''), ('tags <@ ''{x}'''),
    ('tags @> ''{}'''), ('tags && ''{}'''), ('pushidx.overlap(tags, ''{a,b,c,d}'', 0.75)'),
    ('pushidx.jaccard(tags, ''{a,b}'') > 0'),
    ('pushidx.near(place, ''(2.35,48.86)'', 5)'), ('pushidx.distance_km(place, ''(180,0)'') < 5'),
    ('pushidx.similar(embedding, ''{1,2}'', 0.8)'), ('pushidx.similar(embedding, ARRAY[0.5, 2], 0.8)'),
    ('embedding <=> ''{1,2}'' < 0.2'), ('a IN (1, 2) AND embedding <-> ARRAY[1, 2] <= 3'),
    ('ok AND (price < 5 OR tags && ''{sale}'')'), ('a > 1 OR b <> 2')
) f (filter), guard_of(filter) g;

-- The text is right whatever the parameters have in common with it.
BEGIN;
SELECT count(pushidx.subscribe('items', 'a = $1 AND email = $2 AND b > $3', params))
  FROM (VALUES (ARRAY['1', 'a', '11']), (ARRAY['01', E'\001''', '+1']), (ARRAY['1', '', '1'])) v (params);
SELECT guard FROM pushidx.subscriptions;
ROLLBACK;

-- Both versions are probed; the guard may offer more than the filter accepts.
CREATE TABLE subs (name text, id bigint);
INSERT INTO subs VALUES
    ('a=1', pushidx.subscribe('items', 'a = 1', split_on => '{b}')),
    ('a=1,dear', pushidx.subscribe('items', 'a = 1 AND price <> 1', split_on => '{b,price}')),
    ('a=2', pushidx.subscribe('items', 'a = $1', ARRAY[2])),
    ('scan', pushidx.subscribe('items', 'b <> -1')),
    ('never', pushidx.subscribe('items', 'a = $1', ARRAY[NULL::int])),
    ('raises', pushidx.subscribe('items', 'b <> 0 AND 10 / b = 5')),
    ('bound', pushidx.subscribe('items', 'ok', bind_on => 'a'));
CREATE FUNCTION item(a int, b bigint) RETURNS items
    RETURN (0, a, b, 1, true, NULL, NULL, NULL, NULL, NULL, NULL)::items;
CREATE FUNCTION names(ids bigint[]) RETURNS text[]
    RETURN ARRAY(SELECT name FROM subs WHERE id = ANY (ids) ORDER BY id);
SELECT pushidx.bind(id, 2, 2, 3) FROM subs WHERE name = 'bound';
TABLE stats;
SELECT change, names(pushidx.candidates(new, old)) AS candidates, names(pushidx.matches(new, old)) AS matches
  FROM (VALUES ('insert', item(1, -1), NULL), ('delete', NULL, item(2, 2)),
               ('update', item(3, -1), item(1, -1)), ('guard raises', item(NULL, 0), NULL),
               ('nothing', NULL, NULL)) c (change, new, old);

-- Removal is exact.
SELECT pushidx.unbind(id, 2, 3, 4) FROM subs WHERE name = 'bound';
SELECT pushidx.unsubscribe(id) FROM subs WHERE name = 'a=1,dear';
TABLE stats;
SELECT count(*) FILTER (WHERE pushidx.unsubscribe(id)) FROM subs;
TABLE stats;

-- A table takes only so many guard expressions; the rest are scanned.
SELECT count(pushidx.subscribe('items', 'a + $1 = 0', ARRAY[n])) FROM generate_series(1, 103) n;
TABLE stats;

DROP VIEW stats;
DROP FUNCTION guard_of, item, names;
DROP TABLE items, subs;
DROP EXTENSION pushidx;
