-- Live SELECT as one session sees it: refusals, keys, and the events for a few changes.
CREATE EXTENSION pushidx;
SET client_min_messages = warning;
\pset format unaligned
\pset tuples_only

CREATE TABLE people (id int PRIMARY KEY, name text UNIQUE);
CREATE TABLE tasks (id int PRIMARY KEY, owner int, at int, doc jsonb);
CREATE TABLE unwatched (id int PRIMARY KEY);
CREATE TABLE "Other" (id int PRIMARY KEY);
CREATE TEMP TABLE scratch (id int PRIMARY KEY);
CREATE SEQUENCE numbers;
CREATE VIEW shuffled AS SELECT id FROM tasks ORDER BY random();
CREATE VIEW owned AS SELECT t.id, p.name FROM tasks t JOIN people p ON p.id = t.owner;
CREATE MATERIALIZED VIEW stored AS TABLE people;
CREATE FUNCTION writes() RETURNS int LANGUAGE sql AS 'INSERT INTO people VALUES (9) RETURNING 1';
CREATE FUNCTION peeks() RETURNS bigint STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN (SELECT count(*) FROM unwatched); END';
CREATE FUNCTION rolls() RETURNS uuid LANGUAGE plpgsql AS 'BEGIN RETURN gen_random_uuid(); END';
INSERT INTO people VALUES (1, 'ann'), (2, 'ben');
INSERT INTO tasks VALUES (1, 1, 10, 'null'), (2, 1, 20, NULL), (3, 2, 30, '1');
SELECT pushidx.watch('people'), pushidx.watch('tasks');

CREATE FUNCTION outcome(query text, params text[] = NULL, key text[] = NULL, pace interval = NULL)
    RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    PERFORM pushidx.unsubscribe(pushidx.subscribe_query(query, params, key, pace => pace));
    RETURN concat(query, E'\n    ok');
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(E'\n    ', query, SQLSTATE || ' ' || SQLERRM, nullif(hint, ''));
END $$;

-- What could change with nothing to tell of it is refused.
SELECT outcome(query) FROM (VALUES
    (''), ('TABLE tasks; TABLE people'), ('DELETE FROM tasks RETURNING id'),
    ('EXPLAIN TABLE tasks'), ('SELECT id INTO copied FROM tasks'),
    ('WITH d AS (DELETE FROM tasks RETURNING id) TABLE d'), ('SELECT writes()'),
    ('SELECT 1 WHERE EXISTS (SELECT FROM tasks FOR SHARE)'),
    ('SELECT id FROM tasks TABLESAMPLE SYSTEM (1)'), ('TABLE shuffled'), ('SELECT rolls()'),
    ($$SELECT nextval('numbers')$$), ('SELECT pg_backend_pid()'), ('SELECT inet_client_addr()'),
    ($$SELECT set_config('app.who', 'x', false)$$), ('SELECT pushidx.sync()'),
    ('SELECT relname FROM pg_class'), ('TABLE scratch'), ('TABLE stored'), ('TABLE numbers'),
    ('SELECT id FROM tasks JOIN unwatched USING (id) JOIN "Other" USING (id)'), ('SELECT peeks()'),
    ('SELECT * FROM tasks, people'), ('SELECT nothing FROM tasks'), (NULL)) queries (query);

-- The arguments must fit the query.
SELECT outcome('SELECT id FROM tasks WHERE at = $1');
SELECT outcome('SELECT id FROM tasks', '{1}');
SELECT outcome('SELECT id FROM tasks WHERE at = $1', '{one}');
SELECT outcome('SELECT id FROM tasks WHERE at = $2', '{1,2}');
SELECT outcome('SELECT id FROM tasks', key => '{at}');
SELECT outcome('SELECT id FROM tasks', key => '{NULL}');
SELECT outcome('SELECT id FROM tasks', pace => '-1 s');

SELECT outcome(query) FROM (VALUES
    ('TABLE tasks;'), ('VALUES (1), (2)'), ('SELECT FROM tasks'),
    ($$SELECT current_user, current_setting('app.who', true), now(), current_date$$)) q (query);

-- A key is derived where the query proves one, and is otherwise opaque.
CREATE TABLE keyed (n serial, query text, id bigint);
INSERT INTO keyed (query) VALUES
    ('SELECT at, id AS task FROM tasks'), ('TABLE owned'),
    ('SELECT t.id FROM people p RIGHT JOIN tasks t ON p.id = t.owner'),
    ('SELECT p.id FROM people p JOIN people q ON q.name = p.name'),
    ('SELECT p.id FROM people p WHERE EXISTS (SELECT FROM tasks WHERE owner = p.id)'),
    ('SELECT p.id, l.at FROM people p, LATERAL (SELECT at FROM tasks WHERE owner = p.id LIMIT 1) l'),
    ('WITH w AS (TABLE tasks) SELECT id FROM w'),
    ('SELECT owner, count(*) FROM tasks GROUP BY owner'), ('SELECT DISTINCT owner FROM tasks'),
    ('SELECT DISTINCT ON (owner) owner, at FROM tasks ORDER BY owner, at'),
    ('SELECT owner FROM tasks UNION SELECT id FROM people'),
    ('SELECT max(at) FROM tasks'), ('SELECT doc, count(*) FROM tasks GROUP BY doc'),
    ('SELECT owner FROM tasks'), ('SELECT count(*) FROM tasks GROUP BY owner'),
    ('SELECT p.id FROM people p JOIN tasks t ON t.owner = p.id'),
    ('SELECT t.id FROM people p FULL JOIN tasks t ON p.id = t.owner'),
    ('SELECT p.id FROM people p, tasks t, LATERAL (SELECT t.id LIMIT 1) l WHERE t.id = l.id'),
    ('SELECT owner FROM tasks GROUP BY ROLLUP (owner)'),
    ('SELECT id, generate_series(1, 2) FROM people'),
    ('SELECT DISTINCT ON (owner) owner, generate_series(1, 2) FROM tasks ORDER BY owner'),
    ('SELECT id FROM tasks UNION ALL SELECT id FROM people');
UPDATE keyed SET id = pushidx.subscribe_query(query);
CREATE TABLE received (LIKE pushidx.event);

-- Reads until no subscription is loading, which on a slow machine takes more than one sync().
CREATE PROCEDURE catch_up() LANGUAGE plpgsql AS $$
DECLARE
    loading boolean;
BEGIN
    TRUNCATE received;
    LOOP
        COMMIT;
        loading := EXISTS (SELECT FROM pushidx.subscriptions WHERE state <> 'live');
        PERFORM pushidx.sync();
        INSERT INTO received SELECT * FROM pushidx.receive();
        EXIT WHEN NOT FOUND AND NOT loading;
    END LOOP;
END $$;
CALL catch_up();
SELECT query, count(*) AS rows, count(DISTINCT key::text) AS keys,
       string_agg(DISTINCT ARRAY(SELECT json_object_keys(key))::text COLLATE "C", ' ') AS names
  FROM keyed JOIN received ON id = ANY (subscriptions) AND op = 'add' GROUP BY n, query ORDER BY n;
SELECT count(*) FILTER (WHERE pushidx.unsubscribe(id)) FROM keyed;

-- Only differences are sent, and the other rows keep their ranks.
CREATE VIEW news AS SELECT op, cause, key, new, rank, last_in_xact FROM received ORDER BY seq;
SELECT pushidx.subscribe_query($$SELECT t.id, p.name FROM tasks t JOIN people p ON p.id = t.owner
    ORDER BY t.at DESC LIMIT $1$$, ARRAY[2]) AS top \gset
CALL catch_up(); TABLE news;
INSERT INTO tasks VALUES (4, 2, 25);
CALL catch_up(); TABLE news;
UPDATE tasks SET at = 40 WHERE id = 4;
CALL catch_up(); TABLE news;
UPDATE people SET name = 'bea' WHERE id = 2;
CALL catch_up(); TABLE news;
SELECT pushidx.alter_subscription(:top, ARRAY[3]);
CALL catch_up(); TABLE news;
UPDATE tasks SET at = at + 1;
CALL catch_up(); SELECT count(*) FROM news;
SELECT tbl, filter, params, guard, state, left(query, 11), pace, refreshes > 0, refresh_time > '0'
  FROM pushidx.subscriptions WHERE id = :top;
SELECT pushidx.unsubscribe(:top);

SET client_min_messages = error;
DROP TABLE people, tasks, unwatched, "Other", scratch, keyed, received CASCADE;
DROP SEQUENCE numbers;
DROP ROUTINE writes, peeks, rolls, outcome, catch_up;
DROP EXTENSION pushidx;
