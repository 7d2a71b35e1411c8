"""The ways in which applications write a search: each uses the index, and agrees with a scan."""

import re

import numpy as np
import pytest

from client import until
from vectors import literal, ordinary, rank

# A narrow search of a sparse graph over noise often finds a near row late.
NOISE = np.random.default_rng(0).standard_normal((4001, 24), np.float32)
Q = literal(NOISE[-1])
D = f"(v <=> {Q})"
ZERO = literal(np.zeros(24))


@pytest.fixture
def db(vdb):
    vdb.table(NOISE[:-1])
    vdb.index("hnsw", "cosine", "m = 4, ef_construction = 8")
    vdb.sql("SET pushidx.ef_search = 10")
    return vdb


def work(db, query):
    """The custom scan's counters, with the rows that it returned."""
    plan = db.plan(query, "ANALYZE, COSTS off, TIMING off")
    assert "PushidxNearest" in plan, plan
    counts = {name: int(n) for name, n in re.findall(r"(\w+ \w+): (\d+)$", plan, re.M)}
    return {"Table Scans": 0, "rows": int(re.search(r"Nearest.*rows=(\d+)", plan)[1])} | counts


def test_each_shape_is_the_plain_search(db):
    ordered = f"SELECT id, {D} AS d FROM t ORDER BY d"
    numbered = f"SELECT id, row_number() OVER (ORDER BY {D}) AS n FROM t"
    db.sql(f"""CREATE VIEW ordered AS {ordered}; CREATE TABLE q AS SELECT {Q}::real[] AS query;
               ANALYZE q""")
    plain = db.nearest("t", D, 30, recall=0)
    assert plain != [row.id for row in db.scanned(f"{ordered} LIMIT 30")]
    for query in (f"SELECT id FROM t WHERE {D} < 1 ORDER BY {D} LIMIT 30",
                  f"SELECT id FROM t WHERE 1 - {D} >= 0 ORDER BY {D} LIMIT 30",
                  f"SELECT id FROM t ORDER BY 1 - {D} DESC LIMIT 30",
                  f"SELECT id, {D} * -1 AS score FROM t ORDER BY score DESC NULLS LAST LIMIT 30",
                  f"SELECT id, rank() OVER (ORDER BY {D}) FROM t ORDER BY {D} LIMIT 30",
                  f"{numbered} LIMIT 30", f"{numbered} ORDER BY n LIMIT 30",
                  f"SELECT id FROM ({numbered}) s ORDER BY n LIMIT 30",
                  "SELECT id FROM ordered LIMIT 30",
                  "SELECT id FROM ordered ORDER BY d LIMIT (SELECT 30)",
                  "SELECT id FROM (SELECT * FROM ordered ORDER BY d) s LIMIT 30",
                  "SELECT id FROM ordered LIMIT 30 FOR SHARE", f"{ordered} LIMIT 30 FOR UPDATE",
                  "SELECT id FROM t ORDER BY v <=> (SELECT query FROM q) LIMIT 30",
                  """WITH w AS MATERIALIZED (SELECT query FROM q)
                     SELECT id FROM t, w WHERE v <=> query < 1 ORDER BY v <=> query LIMIT 30"""):
        assert db.column(query) == plain, query
        assert work(db, query)["rows"] == 30, query

    # These must see the rows that come after the first 30.
    for query in (f"SELECT id FROM ({numbered}) s WHERE n > 100 LIMIT 30",
                  "SELECT id FROM ordered ORDER BY d DESC LIMIT 30",
                  "SELECT id FROM ordered ORDER BY id LIMIT 30",
                  "SELECT count(*) FROM ordered LIMIT 30",
                  f"{numbered} ORDER BY n DESC LIMIT 30",
                  f"SELECT id, rank() OVER (PARTITION BY id % 2 ORDER BY {D}) FROM t LIMIT 30",
                  f"SELECT max(1 - {D}) FROM t"):
        assert db.sql(query) == db.scanned(query), query


def test_ranks_and_distinct_rows_over_a_join(db):
    db.sql("""CREATE TABLE u (ref int); CREATE INDEX ON u (ref);
              INSERT INTO u SELECT id FROM t, generate_series(1, id % 3);
              INSERT INTO t SELECT * FROM t WHERE id % 2 = 0; ANALYZE t (id), u""")
    truth = dict(db.scanned(f"SELECT id, {D} FROM t"))
    for source in "t", "t JOIN u ON ref = id":
        query = f"""SELECT {D} AS d, row_number() OVER w, rank() OVER w, dense_rank() OVER w
                    FROM {source} WINDOW w AS (ORDER BY {D}) LIMIT 80"""
        found = [row.d for row in db.sql(query)]
        assert db.sql(query) == [(d, n + 1, found.index(d) + 1, len(set(found[:n + 1])))
                                 for n, d in enumerate(sorted(found))]
        assert len(found) == 80 >= work(db, query)["rows"] / 2
        for order in "d", "d, id":
            query = f"SELECT DISTINCT id, {D} AS d FROM {source} ORDER BY {order} LIMIT 80"
            found = db.column(query)
            assert len(found) == 80 and found == sorted(set(found), key=truth.get)
            assert work(db, query)["rows"] < 400
    paged = f"""SELECT row_number() OVER (ORDER BY {D}) FROM t JOIN u ON ref = id
                LIMIT 5 OFFSET (SELECT 40)"""
    assert db.column(paged) == [41, 42, 43, 44, 45]
    sizes = f"""SELECT (SELECT count(*) FROM (SELECT DISTINCT id, {D} FROM t WHERE id > n
                        ORDER BY 2 LIMIT 20) s) FROM generate_series(1, 3) n"""
    assert db.column(sizes) == [20] * 3


def test_several_query_vectors_in_a_join(db):
    db.sql("CREATE TABLE q AS SELECT id AS n, v AS query FROM t WHERE id < 3; ANALYZE q")
    query = "SELECT n, id FROM t JOIN q ON id <> n ORDER BY v <=> query LIMIT 20"
    assert work(db, query)["rows"] == 20
    db.sql("SET pushidx.exact = on")
    assert db.sql(query) == db.scanned(query)

    db.sql("SET geqo_threshold = 2")
    for query in ("SELECT * FROM (SELECT id FROM t, q WHERE n = 1 ORDER BY v <=> query) s LIMIT 5",
                  """SELECT id FROM t, q, generate_series(1, 1) g WHERE g = n AND id <> n
                     ORDER BY v <=> query LIMIT 5"""):
        assert db.sql(query) == db.scanned(query), query


def test_equal_volatile_calls_stay_apart(db):
    columns = f"gen_random_uuid() AS a, gen_random_uuid() AS b, {D} AS d"
    for query in (f"SELECT DISTINCT {columns} FROM t",
                  f"SELECT {columns} FROM t WHERE now() IS NOT NULL"):
        assert [row.a != row.b for row in db.sql(f"{query} ORDER BY d LIMIT 3")] == [True] * 3


def test_pages_neither_repeat_nor_skip(db):
    truth = dict(db.scanned(f"SELECT id, {D} FROM t"))
    db.sql(f"""CREATE TABLE q AS SELECT {Q}::real[] AS query, n FROM generate_series(0, 1) n;
               ANALYZE q""")
    sizes = 7, 20, 20, 3, 50, 150
    for query in (f"SELECT id FROM t ORDER BY {D}", f"SELECT id FROM t ORDER BY {D}, id",
                  f"SELECT id FROM t WHERE id % 12 = 0 OR id < 0 ORDER BY 1 - {D} DESC",
                  f"SELECT id FROM t, generate_series(1, 1) ORDER BY {D}",
                  f"SELECT id FROM (SELECT id FROM t ORDER BY {D}) s",
                  f"SELECT id, rank() OVER (ORDER BY {D}) FROM t",
                  f"SELECT id, row_number() OVER (ORDER BY {D}, id) FROM t",
                  f"SELECT id, rank() OVER (ORDER BY {D}) FROM t, generate_series(1, 1)",
                  f"SELECT id, rank() OVER (ORDER BY {D}, id) FROM t WHERE random() < 2",
                  "SELECT id FROM t, q WHERE n = 0 ORDER BY v <=> query",
                  "SELECT id FROM t, q WHERE id % 2 = n ORDER BY 1 - (v <=> query) DESC",
                  "SELECT id, rank() OVER (ORDER BY v <=> query) FROM t, q WHERE id % 2 = n",
                  f"SELECT DISTINCT id, {D} AS d FROM t ORDER BY d",
                  f"SELECT id FROM t ORDER BY {D} FOR SHARE"):
        with db.settings({"enable_seqscan": "off"}):
            pages = [db.column(f"{query} LIMIT {size} OFFSET {sum(sizes[:n])}")
                     for n, size in enumerate(sizes)]
            whole = db.column(f"{query} LIMIT {sum(sizes)}")
        assert all(page == sorted(page, key=truth.get) for page in pages), query
        assert sorted(sum(pages, []), key=truth.get) == whole and len(whole) == sum(sizes), query
    assert work(db, f"SELECT id FROM t ORDER BY {D} LIMIT 10 OFFSET 3900")["rows"] == 3910


def test_distinct_keeps_to_work_mem(db):
    truth = dict(db.scanned(f"SELECT id, {D} FROM t"))
    db.sql("INSERT INTO t TABLE t; SET work_mem = '64kB'; SET enable_seqscan = off")
    query = f"SELECT DISTINCT id, {D} AS d, repeat(id::text, 50) FROM t ORDER BY d"
    assert "PushidxDistinct" in db.plan(f"{query} LIMIT 10 OFFSET 3000")
    with db.conn.transaction():
        db.sql(f"DECLARE c CURSOR FOR {query} LIMIT 10 OFFSET 3000; MOVE 1 IN c")
        assert 0 < db.value("""SELECT sum(total_bytes) FROM pg_backend_memory_contexts
                               WHERE name = 'pushidx step'""") < 200_000
    pages = [db.column(f"{query} LIMIT {size} OFFSET {offset}")
             for offset, size in ((0, 100), (100, 900), (1000, 9000))]
    assert all(page == sorted(page, key=truth.get) for page in pages)
    assert sorted(sum(pages, [])) == sorted(truth)


@pytest.mark.parametrize("search", [
    "SELECT id FROM t ORDER BY v <=> o.v LIMIT 1 OFFSET 1",
    "SELECT DISTINCT id, v <=> o.v FROM t ORDER BY 2 LIMIT 1",
    "SELECT rank() OVER (ORDER BY v <=> o.v) FROM t WHERE random() < 2 LIMIT 1 OFFSET 1"])
def test_a_search_for_each_row_leaves_no_memory_behind(db, search):
    query = f"SELECT s.* FROM t o, LATERAL ({search}) s"
    used = "SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name = 'ExecutorState'"
    assert "PushidxNearest" in db.plan(query)
    with db.conn.transaction():
        db.sql(f"DECLARE c CURSOR FOR {query}; MOVE 20 IN c")
        before = db.value(used)
        db.sql("MOVE 300 IN c")
        assert db.value(used) - before < 300 * 8


def test_a_wide_search_serves_several_rounds(db):
    db.sql("SET pushidx.ef_search = 150")
    few, many = (work(db, f"SELECT id FROM t ORDER BY {D} LIMIT {k}") for k in (10, 100))
    assert few["Codes Compared"] == many["Codes Compared"]
    assert few["Search Rounds"] < many["Search Rounds"]


def test_a_similarity_puts_null_and_nan_first(db):
    db.sql(f"""INSERT INTO t SELECT -n, CASE n % 2 WHEN 0 THEN {ZERO}::real[] END
               FROM generate_series(1, 8) n; SET enable_seqscan = off""")
    for query in Q, ZERO:
        for where in "true", "v IS NOT NULL", "id < 3", f"1 - (v <=> {query}) > 0.6":
            for order in "DESC", "DESC NULLS LAST":
                select = f"SELECT 1 - (v <=> {query}) FROM t WHERE {where} ORDER BY 1 {order}"
                truth = list(map(rank, (row[0] for row in db.scanned(select))))
                found = list(map(rank, db.column(f"{select} LIMIT 20")))
                assert len(found) == len(truth[:20])
                assert [kind for kind, _ in found] == [kind for kind, _ in truth[:20]], select
                numbers = [value for kind, value in found if kind == 0]
                assert numbers == sorted(numbers, reverse=True)
        bound = f"SELECT id FROM t WHERE 1 - (v <=> {query}) > 0.6 ORDER BY id"
        assert db.indexed(bound) == db.scanned(bound)


def test_a_search_that_comes_up_short_makes_one_pass(db):
    for where, sweeps, scans in ((f"{D} < 0.45", 1, 0), (f"1 - {D} > 0.99", 1, 0),
                                 ("id % 5000 = -1", 0, 1), ("id % 300 = 0", 0, 1),
                                 (f"{D} < 2 AND id % 300 = 0", 0, 1),
                                 ("id % 300 = (random() > 1)::int", 0, 1)):
        query = f"SELECT id FROM t WHERE {where} ORDER BY {D} LIMIT 50"
        assert db.indexed(query) == db.scanned(query), where
        with db.settings({"enable_seqscan": "off"}):
            counts = work(db, query)
        assert (counts["Exact Sweeps"], counts["Table Scans"]) == (sweeps, scans), where
    db.nearest(f"t WHERE {D} > 1", D, 20, recall=1)
    assert db.sql(f"SELECT id FROM t WHERE {D} < (SELECT NULL::float8) ORDER BY {D} LIMIT 5") == []


def test_a_volatile_filter_is_asked_once_for_each_row(db):
    far = db.scanned(f"SELECT {D} AS d FROM t ORDER BY 1 OFFSET 500 LIMIT 1")[0].d
    db.sql("CREATE SEQUENCE calls; SET enable_seqscan = off")
    for where in "id % 500 = 0", f"{D} > {far}":  # the second makes the scan of the table give up
        query = f"""SELECT id FROM t WHERE CASE WHEN nextval('calls') > 0 THEN {where} END
                    ORDER BY {D} LIMIT 4000"""
        db.sql("ALTER SEQUENCE calls RESTART; SET enable_sort = off")
        assert work(db, query)["Table Scans"] == 1 and db.value("SELECT currval('calls')") == 4000
        assert db.sql(query) == db.scanned(query)


def test_a_volatile_subquery_runs_once_for_each_row(db):
    far = db.scanned(f"SELECT {D} AS d FROM t ORDER BY 1 OFFSET 500 LIMIT 1")[0].d
    db.sql("""CREATE SEQUENCE calls; CREATE TABLE u AS SELECT id AS ref FROM t;
              CREATE INDEX ON u (ref); ANALYZE u;
              SET enable_seqscan = off; SET enable_sort = off""")
    for source in (f"t WHERE (SELECT nextval('calls') > 0 AND {D} > {far})",
                   "t JOIN u ON ref = id WHERE (SELECT nextval('calls') < -id - ref)",
                   "t JOIN u ON ref = id WHERE (SELECT (SELECT nextval('calls') + id) < -ref)"):
        db.sql("ALTER SEQUENCE calls RESTART")
        work(db, f"SELECT id FROM {source} ORDER BY {D} LIMIT 1000")
        assert db.value("SELECT currval('calls')") <= 4000, source
        assert "Fallback" not in db.plan(f"SELECT id FROM {source} ORDER BY {D} LIMIT 10")


@pytest.mark.parametrize("table", ["t", "parted"])
def test_a_search_gives_way_if_a_join_turns_its_rows_down(db, table):
    db.sql("""CREATE TABLE u AS SELECT id AS ref FROM t; CREATE INDEX ON u (ref); ANALYZE u;
               CREATE TABLE parted (LIKE t) PARTITION BY HASH (id);
               CREATE TABLE p0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
               CREATE TABLE p1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
               INSERT INTO parted TABLE t; ANALYZE parted (id);
               CREATE INDEX ON parted USING pushidx (v) WITH (m = 4, ef_construction = 8)""")
    join = f"SELECT id, {D} FROM {table} JOIN u ON ref = id ORDER BY 2"
    assert "never executed" in db.plan(f"{join} LIMIT 10", "ANALYZE")

    # The planner does not know that few rows are left.  The nearest of them are there twice.
    db.sql(f"""DELETE FROM u WHERE ref % 400 > 0;
               INSERT INTO u SELECT id FROM (SELECT id FROM t ORDER BY {D} LIMIT 3) s,
                                            generate_series(1, 2)""")
    truth = db.scanned(join)
    for locking in "", "FOR UPDATE":
        assert db.sql(f"{join} LIMIT 20 {locking}") == truth
        assert work(db, f"{join} LIMIT 20 {locking}")["rows"] < 400
    assert [row for n in range(0, 20, 5) for row in db.sql(f"{join} LIMIT 5 OFFSET {n}")] == truth
    semijoin = f"SELECT id FROM {table} WHERE id IN (SELECT ref FROM u) ORDER BY {D} LIMIT 13"
    for locking in "", "FOR UPDATE":
        assert len(set(db.column(f"{semijoin} {locking}"))) == 13
    again = f"""SELECT ARRAY(SELECT id FROM {table} JOIN u ON ref = id AND ref + id <> n
                             ORDER BY {D} LIMIT 20) FROM generate_series(0, 1600, 800) n"""
    assert "PushidxFallback" in db.plan(again) and db.sql(again) == db.scanned(again)


def test_a_few_rows_are_looked_up_in_their_b_tree(db):
    db.sql("""CREATE INDEX ON t (id); CREATE TABLE owners AS SELECT id, id % 400 AS who FROM t;
              CREATE INDEX ON owners (id); CREATE INDEX ON owners (who); ANALYZE owners""")
    join = "t JOIN owners USING (id) WHERE"
    for source, searches in (("t WHERE id < 40", False), ("t WHERE id < 2000", True),
                             (f"{join} who = 7", False), (f"{join} who < 200", True)):
        plan = db.plan(f"SELECT id FROM {source} ORDER BY {D} LIMIT 10")
        assert ("t_v" in plan) == searches, plan


def test_the_offset_does_not_change_the_plan(db):
    def cost(offset):
        plan = db.plan(f"SELECT id FROM t WHERE id < 9 ORDER BY {D} LIMIT 2 OFFSET {offset}",
                       "COSTS")
        assert "Sort" in plan
        return re.search(r"cost=(\S+)", plan)[1]

    db.sql("SET cpu_operator_cost = 1; CREATE INDEX ON t (id)")
    assert cost(0) == cost(6)


def test_json_filters_use_the_index(db):
    db.sql("""ALTER TABLE t ADD meta jsonb DEFAULT '{"lang": "en", "kind": "a"}'; ANALYZE t""")
    query = "SELECT id FROM t WHERE meta->>'lang' = 'en' AND meta->>'kind' IN ('a', 'b')"
    assert work(db, f"{query} ORDER BY {D} LIMIT 10")["Search Rounds"] == 1


def test_locking_follows_concurrent_updates(db):
    query = f"SELECT id FROM t WHERE id >= 0 ORDER BY {D} LIMIT 5 FOR UPDATE"
    gone, changed, *rest = db.column(query)
    writer = db.connect()
    writer.sql(f"""BEGIN; UPDATE t SET id = -1 WHERE id = {gone};
                   UPDATE t SET id = 5000 WHERE id = {changed}""")
    waiting = db.threads.submit(db.column, query)
    watcher = db.connect()
    until(lambda: watcher.value("SELECT pg_blocking_pids(%s)", db.pid))
    writer.sql("COMMIT")
    found = waiting.result()
    assert len(found) == 5 and {5000, *rest} < set(found) and -1 not in found

    with db.conn.transaction():
        db.sql(f"DECLARE c CURSOR FOR {query}")
        second = db.column("FETCH 2 FROM c")[1]
        assert db.column("DELETE FROM t WHERE CURRENT OF c RETURNING id") == [second]


def test_bounds_are_exact_under_a_policy(db):
    db.sql("""ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO alice;
              CREATE POLICY mine ON t USING (id % 2 = 0); SET ROLE alice""")
    similar = f"SELECT id FROM t WHERE pushidx.similar(v, {Q}, 0.3)"
    for query in (f"{similar} ORDER BY id", f"{similar} ORDER BY {D} LIMIT 10",
                  f"SELECT id FROM t WHERE {D} < 0.7 ORDER BY id"):
        for shunned in "enable_bitmapscan", "enable_indexscan":
            with db.settings({shunned: "off"}):
                assert db.indexed(query) == db.scanned(query) != []
                assert not re.search(r"Cond: .*(<=>|similar)", db.plan(query))


def test_a_hidden_row_outside_a_partial_index_is_not_computed(vdb):
    vdb.sql("""CREATE TABLE notes (mine bool, v real[], n int);
               INSERT INTO notes SELECT g % 2 = 0, ARRAY[1, g], g % 2 FROM generate_series(1, 99) g;
               CREATE INDEX ON notes USING pushidx ((v || (1 / (1 - n))::real)) WHERE n = 0;
               ALTER TABLE notes ENABLE ROW LEVEL SECURITY; GRANT SELECT ON notes TO alice;
               CREATE POLICY mine ON notes USING (mine); SET ROLE alice;
               SET enable_seqscan = off; SET enable_indexscan = off""")
    query = "SELECT v FROM notes WHERE n = 0 AND (v || (1 / (1 - n))::real) <=> '{1,2,1}' < 0.1"
    assert not re.search(r"Recheck Cond: .*\|\|", vdb.plan(query))
    assert vdb.sql(query) != []


def test_a_predicate_that_constraints_prove(vdb):
    vdb.sql("""CREATE TABLE t (id int, v real[] NOT NULL) PARTITION BY RANGE (id);
               CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (500);
               CREATE INDEX t_v ON a USING pushidx (v) WHERE v IS NOT NULL AND id < 500""")
    vdb.insert(ordinary(500, 24))
    for source in "t", "t WHERE v IS NOT NULL", f"a WHERE {D} < 0.9":
        vdb.nearest(source, D)
    vdb.sql("ALTER TABLE t ALTER v DROP NOT NULL; SET enable_seqscan = off")
    assert "t_v" not in vdb.plan(f"SELECT id FROM t ORDER BY {D} LIMIT 10")
    vdb.nearest(f"t WHERE 1 - {D} > 0.1", D)
