-- Bad input gets an error with a SQLSTATE and a hint, and changes nothing.
CREATE EXTENSION pushidx;
SET client_min_messages = warning;

CREATE FUNCTION outcome(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    EXECUTE 'SELECT ' || statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(E'\n    ', statement, SQLSTATE || ' ' || SQLERRM, nullif(hint, ''));
END $$;
\pset format unaligned
\pset tuples_only

CREATE TABLE t (id int PRIMARY KEY, n int, at timestamptz, doc json);
CREATE TABLE unwatched (id int PRIMARY KEY);
CREATE TABLE keyless (id int);
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child () INHERITS (parent);
CREATE VIEW v AS TABLE t;
CREATE TABLE published (id int PRIMARY KEY, secret text);
CREATE PUBLICATION regress_pushidx FOR TABLE published (id);

SELECT outcome(format('pushidx.watch(%L)', name))
  FROM unnest('{keyless,deferred,unlogged,parent,v,pg_class,published,0,NULL}'::text[]) name;
SELECT outcome($$pushidx.subscribe('v')$$);
SELECT outcome($$pushidx.subscribe('t')$$);
SELECT pushidx.watch('t');

-- A filter is one immutable expression over the row, whose subqueries read watched tables.
CREATE FUNCTION counted() RETURNS bigint STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN (SELECT count(*) FROM keyless); END';
CREATE FUNCTION listed(int) RETURNS boolean IMMUTABLE LANGUAGE sql
    AS 'SELECT $1 IN (SELECT id FROM keyless)';
SELECT outcome(format('pushidx.subscribe(%L, %L)', 't', filter)) FROM (VALUES
    (''), ('true; DROP TABLE t'), ('true) OR (true'), ('true FROM keyless'), ('true, true'),
    ('true ORDER BY 1'), ('n'), ('nope = 1'), ('count(*) > 0'), ('n = $1'),
    ('n IN (SELECT id FROM unwatched)'), ('n = counted()'), ('listed(n)'),
    ('ctid IS NULL'), ('n < random()')
) f (filter);
SELECT split_part(outcome($$pushidx.subscribe('t', 'true' || repeat(' ', 1024 * 1024))$$), E'\n', 2);

SELECT outcome(format('pushidx.subscribe(%L, %s)', 't', arguments)) FROM (VALUES
    ($$'n = $1', ARRAY['x']$$), ($$'n = $1', ARRAY[1, 2]$$), ($$'n = $2', ARRAY[1, 2]$$),
    ($$'n = ANY ($1)', ARRAY[[1, 2]]$$), ($$columns => '{nope}'$$), ($$split_on => '{NULL}'$$),
    ($$bind_on => 'doc'$$), ($$initial => NULL$$), ($$channel => 'nope'$$)
) a (arguments);
SELECT count(*) FROM pushidx.subscriptions;

SELECT set_config('pushidx_test.plain', pushidx.subscribe('t')::text, false) IS NOT NULL;
SELECT set_config('pushidx_test.bound', pushidx.subscribe('t', bind_on => 'n')::text, false) IS NOT NULL;
CREATE FUNCTION id(name text) RETURNS bigint RETURN current_setting('pushidx_test.' || name)::bigint;
SELECT regexp_replace(outcome('pushidx.' || call), 'subscription \d+', 'subscription N') FROM (VALUES
    ($$bind(id('plain'), 1)$$), ($$bind(id('bound'), 1, NULL)$$), ($$bind(id('bound'), 'x')$$),
    ('bind(0, 1)'), ('resend(0)'), ('unsubscribe(NULL)'), ('candidates(1)'),
    ($$receive('nope')$$), ('receive(max_events => 0)'), ($$receive(timeout => '-1s')$$),
    ('receive(after => 1000000)'), ($$create_channel('')$$), ($$create_channel(repeat('x', 64))$$),
    ($$create_channel('c', durable => NULL)$$), ($$create_channel('c', idle_timeout => '0')$$),
    ($$create_channel('c'), pushidx.create_channel('c')$$), ($$drop_channel('c')$$)
) c (call);
SELECT subscriptions, size FROM pushidx.guard_stats;

-- A syntax error points into the filter.
SELECT pushidx.subscribe('t', 'n = = 1');
RESET client_min_messages;

DROP PUBLICATION regress_pushidx;
DROP VIEW v;
DROP TABLE t, unwatched, keyless, deferred, unlogged, parent, child, published;
DROP FUNCTION outcome, counted, listed, id;
DROP EXTENSION pushidx;
