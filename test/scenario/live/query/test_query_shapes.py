"""Queries as applications write them, and what a run depends on without naming it."""

import pytest

from client import UNSUPPORTED, fails
from queries import LiveQuery, live
from tenancy import ME, user

SCHEMA = """
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TABLE authors (id bigint PRIMARY KEY, name varchar(50), code char(4), m mood,
                          rank positive, home point, uid uuid, addr inet);
    CREATE TABLE posts (id int PRIMARY KEY, author int, title text, tags text[], meta jsonb,
        at timestamptz, price numeric, parent int, span int4range,
        words tsvector GENERATED ALWAYS AS (to_tsvector('english', title)) STORED);
    INSERT INTO authors SELECT g, 'a' || g, g, 'sad', g, point(g, g), md5(g::text)::uuid,
        inet '10.0.0.0' + g FROM generate_series(1, 9) g;
    INSERT INTO posts SELECT g, g % 9 + 1, 'cats ' || g, ARRAY['t' || g % 3], CASE g % 3
        WHEN 0 THEN '{"k": null}' WHEN 1 THEN '{}' ELSE '{"k": 1}'::jsonb END,
        timestamptz '2020-01-01' + g * interval '9h', g / 4.0, nullif(g / 2, 0),
        int4range(g, g + 5) FROM generate_series(1, 40) g;
    CREATE INDEX ON posts USING gin (words); CREATE INDEX ON authors USING gist (home);
    CREATE INDEX ON posts (lower(title)); CREATE INDEX ON authors (m, name); ANALYZE;
    SELECT pushidx.watch('authors'), pushidx.watch('posts')"""

QUERIES = [
    "SELECT", "SELECT 1", "SELECT FROM posts", "TABLE authors", "VALUES (1, 'a'), (1, 'a')",
    "SELECT g, (SELECT title FROM posts WHERE id = g) FROM generate_series(1, 3) g",
    "SELECT id, t, n FROM posts, unnest(tags) WITH ORDINALITY u(t, n)",
    "SELECT id, unnest(tags) FROM posts ORDER BY id, 2 LIMIT 3",
    "SELECT v.* FROM (VALUES ((SELECT max(title) FROM posts)), ('x')) v",
    ('SELECT "public"."posts"."id" FROM "public"."posts" WHERE "author" IN ($1, $2) AND 1 = 1 '
     'ORDER BY "id" ASC LIMIT $3 OFFSET $4', [2, 3, 3, 0]),
    ("SELECT id FROM authors WHERE m = CAST($1::text AS mood) AND id = ANY ($2)", ["sad", "{1}"]),
    ("SELECT id FROM authors WHERE upper(name::text) LIKE upper($1) OR rank = $2", ["%1%", None]),
    ("""WITH source AS (SELECT a.id, coalesce(p.list, '[]') AS posts FROM authors a
        LEFT JOIN LATERAL (SELECT json_agg(p ORDER BY id) AS list FROM (SELECT id, title FROM posts
        WHERE author = a.id) p) p ON true WHERE a.id < $1 ORDER BY a.id LIMIT 5)
        SELECT null::bigint AS total, pg_catalog.count(t) AS page, coalesce(json_agg(t), '[]') AS
        body, nullif(current_setting('response.headers', true), '') AS headers
        FROM (SELECT * FROM source) t""", [4]),
    "SELECT 1 AS one FROM posts WHERE title = 'dogs' LIMIT 1",
    "SELECT a.id, a.name, count(p.id) FROM authors a LEFT JOIN posts p ON author = a.id GROUP BY 1",
    "SELECT meta -> 'k' AS k, count(*) FROM posts GROUP BY 1",
    "SELECT DISTINCT meta -> 'k' AS k FROM posts",
    "SELECT DISTINCT ON (author) author, title FROM posts ORDER BY author, at DESC LIMIT 3",
    "SELECT author, tags, sum(price), grouping(author) FROM posts GROUP BY ROLLUP (author, tags)",
    "SELECT date_trunc('day', at) AS day, avg(price), min(title) FROM posts GROUP BY 1 ORDER BY 1",
    "SELECT to_char(at, 'YYYY-MM') AS m, count(*) FILTER (WHERE price > 2) FROM posts GROUP BY 1",
    """SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY price),
       string_agg(title, ',' ORDER BY id), jsonb_object_agg(id, title) FROM posts""",
    ("""SELECT id, ts_headline(title, q) FROM posts, websearch_to_tsquery('english', $1) q
        WHERE words @@ q ORDER BY ts_rank(words, q) DESC, id LIMIT 3""", ["cat"]),
    "SELECT id FROM authors ORDER BY home <-> point(0, 0.1) LIMIT 2",
    """SELECT id FROM authors
       ORDER BY acos(least(1, cos(radians(home[0])) * cos(radians(home[1])))), id LIMIT 2""",
    *(f"SELECT id FROM authors ORDER BY {key}, id LIMIT 2"
      for key in ("m DESC", "code", "rank", "uid", "addr", 'name COLLATE "C" DESC', "id + 1",
                  "(m, name)", "name::name", "m = 'glad' DESC")),
    *(f"SELECT id FROM posts ORDER BY {key}, id LIMIT 2"
      for key in ("tags", "meta", "span", "words", "lower(title)", "title USING ~>~")),
    *(f"SELECT a.id, b.id AS b FROM authors a JOIN authors b USING ({key}) WHERE a.id < 3"
      for key in ("m", "code", "rank", "uid", "addr", "name")),
    *(f"SELECT a.id, b.id AS b FROM posts a JOIN posts b USING ({key}) WHERE a.id < 3"
      for key in ("tags", "meta", "span", "price")),
    "SELECT id FROM posts WHERE (author, id) > (8, 20) AND tags && '{t1}' AND meta @> '{}'",
    "SELECT id FROM posts WHERE (id, author) IN (SELECT id, rank + 1 FROM authors) OR id = 9",
    """WITH RECURSIVE up AS (SELECT id, parent FROM posts WHERE id = 20 UNION ALL SELECT p.id,
       p.parent FROM up JOIN posts p ON p.id = up.parent) CYCLE id SET seen USING path TABLE up""",
    "SELECT id FROM posts EXCEPT ALL SELECT id FROM authors ORDER BY 1 LIMIT 3",
    "SELECT title FROM posts UNION ALL SELECT name FROM authors ORDER BY 1 LIMIT 12",
    """SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY author ORDER BY id) AS n
       FROM posts) p WHERE n <= 1""",
    "SELECT p, to_jsonb(a) AS a FROM posts p JOIN authors a ON a.id = author ORDER BY p.id LIMIT 2",
    "SELECT id, key, value FROM posts, jsonb_each(meta) WHERE meta @? '$.k'",
    "SELECT id, k FROM posts, jsonb_to_record(meta) AS m(k int)",
    "SELECT id FROM posts LIMIT 0",
]

LARGE_QUERIES = [
    "SELECT id, repeat(title, 100000) FROM posts WHERE id = 1",
    f"SELECT {', '.join(f'id + {n} AS c{n}' for n in range(1600))}, name FROM authors WHERE id = 1",

    # Each of these is named twice by the next.
    "WITH c0 AS (SELECT id, name FROM authors)" + "".join(
        f", c{n + 1} AS (SELECT a.id, b.name FROM c{n} a JOIN c{n} b ON a.id = b.id)"
        for n in range(40)) + " TABLE c40",
]

WRITES = [
    "UPDATE posts SET title = 'dogs', tags = '{a}', meta = '{}', span = 'empty', price = 0.5 "
    "WHERE id IN (1, 30)",
    "UPDATE authors SET name = 'z', m = 'glad', code = '0', home = '0,0', addr = '1.1.1.1' "
    "WHERE id IN (1, 7)",
    "DELETE FROM posts WHERE id IN (2, 10); DELETE FROM authors WHERE id = 2",
    "INSERT INTO posts (id, author, title) VALUES (0, 3, 'a cat')",
]


def follow(db, texts, writes):
    queries = [LiveQuery(db, *((text,) if isinstance(text, str) else text)) for text in texts]
    for write in ["SELECT", *writes]:
        db.sql(write)
        queries[0].news()
        for query in queries:
            while query.state == "loading":
                assert db.receive(timeout="30s")
            assert query.state == "ready", (query.text, write, query.unread[-1].detail)
            query.check()


@pytest.mark.parametrize("texts", [QUERIES, pytest.param(LARGE_QUERIES, marks=pytest.mark.slow)],
                         ids=["ordinary", "large"])
def test_queries_are_followed(db, texts):
    db.sql(SCHEMA)
    follow(db, texts, WRITES)


def test_extensions_types_and_operators(db):
    if db.value("""SELECT count(*) FROM pg_available_extensions
                   WHERE name IN ('citext', 'hstore', 'pg_trgm')""") < 3:
        pytest.skip("needs contrib")
    db.sql("""CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION pg_trgm;
        CREATE TABLE t (id int PRIMARY KEY, mail citext, h hstore, s text);
        CREATE INDEX ON t USING gist (s gist_trgm_ops); SELECT pushidx.watch('t');
        INSERT INTO t VALUES (1, 'B', 'a=>1', 'word'), (2, 'c', 'b=>1', 'other')""")
    follow(db, ["SELECT id, h FROM t WHERE h ? 'a'", "SELECT id FROM t ORDER BY mail, id LIMIT 1",
                "SELECT a.id FROM t a JOIN t b USING (mail) WHERE b.id = 1",
                "SELECT id FROM t WHERE s % 'words'",
                "SELECT id FROM t ORDER BY s <-> 'words' LIMIT 1"],
           ["INSERT INTO t VALUES (0, 'b', 'a=>2', 'words')",
            "UPDATE t SET mail = 'a' WHERE id = 2"])


def test_a_function_that_is_wrongly_immutable_reads_the_querys_own_table(db, orders):
    db.sql("""CREATE FUNCTION total() RETURNS bigint IMMUTABLE LANGUAGE plpgsql
              AS 'BEGIN RETURN (SELECT sum(amount) FROM orders); END'""")
    follow(db, ["SELECT id, total() FROM orders WHERE id = 1"],
           ["UPDATE orders SET amount = amount + 1 WHERE id = 2"] * 8)  # for a generic plan


def test_a_clock_that_the_planner_brings_in_is_followed(db):
    db.sql("""CREATE TABLE jobs (id int PRIMARY KEY, due timestamptz, until timestamptz);
        CREATE VIEW begun AS SELECT * FROM jobs WHERE due <= now(); SELECT pushidx.watch('jobs');
        CREATE FUNCTION inlined() RETURNS SETOF begun STABLE LANGUAGE sql AS 'TABLE begun';
        CREATE FUNCTION passed(a timestamptz, b timestamptz DEFAULT now()) RETURNS boolean
            STABLE LANGUAGE sql AS 'SELECT a <= b'""")
    queries = [live(db, f"SELECT id FROM {rows} AND now() > '2000-01-01'")
               for rows in ("inlined() WHERE true", "jobs WHERE passed(due)")]
    db.sql("INSERT INTO jobs VALUES (1, now() + '0.3 s')")
    for query in queries:
        query.await_event(lambda event: event.op == "add")


def test_one_roles_right_to_execute_does_not_pass_to_another(db, orders):
    db.sql("""GRANT SELECT ON orders TO alice, bob;
        CREATE FUNCTION secret(int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
        CREATE FUNCTION wrapper(int) RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN IF $1 > 90 THEN RETURN secret($1); END IF; RETURN 0; END';
        REVOKE ALL ON FUNCTION secret FROM PUBLIC; GRANT EXECUTE ON FUNCTION secret TO alice""")
    queries = [live(user(db, role), "SELECT id, wrapper(amount) FROM orders")
               for role in ("alice", "bob", "alice")]
    db.sql("UPDATE orders SET amount = 99 WHERE id = 1")
    assert queries[0].news() == queries[2].news() == "edit 1"
    queries[1].session.drain()
    assert [(event.op, event.cause) for event in queries[1].unread] == [("end", "access")]


def test_a_cast_to_json_leaves_nothing_in_the_worker(db):
    db.sql("""CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, m mood);
        CREATE FUNCTION print(mood) RETURNS json LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_lock_shared(7); RETURN to_json(1); END';
        CREATE CAST (mood AS json) WITH FUNCTION print; SELECT pushidx.watch('t');
        INSERT INTO t VALUES (1, 'sad')""")
    LiveQuery(db, "TABLE t").await_event(lambda event: event.op == "ready")
    assert not db.sql("""SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""")


def test_an_index_may_call_what_the_subscriber_may_not(db, orders):
    db.sql("""CREATE FUNCTION own(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN $1; END';
        CREATE INDEX ON orders (amount, own(tenant)); REVOKE ALL ON FUNCTION own FROM PUBLIC;
        GRANT SELECT ON orders TO alice""")
    alice = user(db)
    alice.sql("SET enable_sort = off")
    query = live(alice, "SELECT id FROM orders ORDER BY amount LIMIT 1")
    db.sql("UPDATE orders SET amount = 1 WHERE id = 3")
    assert query.news() == "remove 1, add 3"


def test_definitions_that_change_with_no_write(db):
    db.sql(SCHEMA + """; CREATE TYPE pair AS (a int, b text); CREATE TYPE size AS ENUM ('s', 'm');
        CREATE VIEW few AS SELECT id FROM posts WHERE id < 3;
        CREATE TEXT SEARCH CONFIGURATION own (COPY = english);
        CREATE FUNCTION step(int, int) RETURNS int LANGUAGE sql AS 'SELECT $1 + $2';
        CREATE AGGREGATE total(int) (sfunc = step, stype = int);
        CREATE FUNCTION print(size) RETURNS json LANGUAGE sql AS 'SELECT to_json(0)';
        CREATE TABLE l (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE r (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE l1 PARTITION OF l FOR VALUES FROM (0) TO (10);
        CREATE TABLE l2 PARTITION OF l FOR VALUES FROM (10) TO (20);
        CREATE TABLE r1 PARTITION OF r FOR VALUES FROM (0) TO (10);
        INSERT INTO l VALUES (1), (11); INSERT INTO r VALUES (1), (2), (3); ANALYZE l, r;
        SELECT pushidx.watch('l'), pushidx.watch('r'); SET enable_partitionwise_join = on""")
    for session in (db, db.oracle):
        session.sql("SET search_path = first, public")
    texts = [
        "SELECT id, ROW(id, name)::pair AS p FROM authors WHERE id = 1", "TABLE few",
        "SELECT id, 's'::size AS s FROM authors WHERE id = 1",
        "SELECT id, CASE WHEN id > 0 THEN enum_last(NULL::size) END FROM authors WHERE id = 1",
        "SELECT to_tsvector('own', title) FROM posts WHERE id = 1", "SELECT total(id) FROM posts",
        "SELECT l.id FROM l JOIN r USING (id)", "SELECT id, tableoid::regclass FROM l",
        "SELECT current_schema", "SELECT id, pg_typeof(m) FROM authors",
        "SELECT count(*) FROM posts NATURAL JOIN authors",
        "SELECT id FROM authors WHERE EXISTS (SELECT FROM posts WHERE name = 'a1')",
        "SELECT id, a AS whole FROM (SELECT * FROM authors) a WHERE id = 1"]
    follow(db, texts, [
        "ALTER TYPE pair RENAME ATTRIBUTE a TO c", "ALTER TYPE size ADD VALUE 'l'",
        "CREATE CAST (size AS json) WITH FUNCTION print",
        "CREATE OR REPLACE FUNCTION print(size) RETURNS json LANGUAGE sql AS 'SELECT to_json(1)'",
        "CREATE OR REPLACE VIEW few AS SELECT id FROM posts WHERE id < 2",
        "ALTER TEXT SEARCH CONFIGURATION own ALTER MAPPING FOR asciiword WITH simple",
        "CREATE OR REPLACE FUNCTION step(int, int) RETURNS int LANGUAGE sql AS 'SELECT 1'",
        "CREATE TABLE r2 PARTITION OF r FOR VALUES FROM (10) TO (20)", "INSERT INTO r VALUES (11)",
        "ALTER TABLE posts ADD name text", "ALTER TABLE authors ADD extra int",
        "ALTER TABLE l1 RENAME TO l0", "ALTER TYPE mood RENAME TO feeling", "CREATE SCHEMA first"])


def test_a_claim_is_given_however_a_function_reads_it(db, orders):
    db.sql(f"""CREATE TABLE parts (who text PRIMARY KEY) PARTITION BY LIST (who);
        CREATE TABLE a PARTITION OF parts FOR VALUES IN ('1');
        CREATE TABLE b PARTITION OF parts FOR VALUES IN ('2'); INSERT INTO parts VALUES ('1');
        SELECT pushidx.watch('parts');
        CREATE VIEW pruned AS SELECT who FROM parts WHERE who = {ME};
        CREATE VIEW limited AS SELECT 'x' LIMIT 1 - {ME}::int;
        CREATE FUNCTION me(who text DEFAULT {ME}) RETURNS text STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN who; END'; GRANT SELECT ON orders, pruned, limited TO alice""")
    steps = ["SHOW app.who INTO who", "who := me()", "who := (TABLE pruned)",
             "who := (TABLE limited)"]
    for n, step in enumerate(steps):
        db.sql(f"""CREATE FUNCTION late{n}(int) RETURNS text LANGUAGE plpgsql AS $$
            DECLARE who text; BEGIN IF $1 > 90 THEN {step}; END IF; RETURN who; END $$""")
    alice = user(db, who="1")
    queries = [live(alice, f"SELECT id, late{n}(amount) FROM orders") for n in range(len(steps))]
    live(alice, f"SELECT id, {ME} FROM orders")
    for amount in (91, 92):
        db.sql("UPDATE orders SET amount = %s WHERE id = 1", amount)
        for query in queries:
            query.news()
            assert query.state == "ready"


def test_a_function_may_not_sample(db, orders):
    db.sql("""CREATE FUNCTION sampled() RETURNS bigint LANGUAGE sql
              AS 'SELECT count(*) FROM orders TABLESAMPLE bernoulli (50)'""")
    with fails(UNSUPPORTED, "sample"):
        LiveQuery(db, "SELECT sampled()")
