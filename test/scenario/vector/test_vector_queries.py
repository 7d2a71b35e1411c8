"""The promise, sorted and never short, in every shape of query."""

import re

import numpy as np
import pytest

from client import until
from vectors import OPERATORS, every_method, every_metric, literal, ordinary

BASE = ordinary(3000, 16)
Q = literal(ordinary(1, 16, seed=1)[0])
DISTANCE = f"v <-> {Q}"


@pytest.fixture(params=["hnsw", "ivf", "exact"])
def db(vdb, request):
    """An indexed table, in a session that avoids sequential scans."""
    vdb.table(BASE)
    vdb.index(request.param)
    with vdb.settings({"enable_seqscan": "off"}):
        yield vdb


def ids(rows):
    return [row.id for row in rows]


def test_filters_and_limits(db):
    for where in ("true", "id % 2 = 0", "id % 10 = 0", "id % 100 = 0", "id % 1000 = 0", "id < 0",
                  f"{DISTANCE} > 15", "id % 7 = (SELECT 3)", "random() < 2 AND id % 50 = 0"):
        for count in (1, 10, 100):
            db.nearest(f"t WHERE {where}", DISTANCE, count, recall=0.8 if count > 1 else 0)
    for count in (0, 2999, 3000, 5000, 2 ** 63 - 1):
        db.nearest("t", DISTANCE, count)
    db.nearest("t", f"{Q} <-> v")


def test_a_volatile_filter_runs_once_a_row(db):
    db.sql("""CREATE TABLE seen (id int PRIMARY KEY);
        CREATE FUNCTION visit(int) RETURNS boolean LANGUAGE sql
            AS 'INSERT INTO seen VALUES ($1) RETURNING id % 100 = 0'""")
    rows = db.indexed(f"SELECT id FROM t WHERE visit(id) ORDER BY {DISTANCE} LIMIT 10")
    db.check(ids(rows), "t WHERE id % 100 = 0", DISTANCE, 10)


def test_offset(db):
    for offset, count in ((5, 10), (500, 10), (2995, 10), (4000, 10), (2 ** 63 - 1, 5)):
        rows = db.indexed(f"SELECT id FROM t ORDER BY {DISTANCE} OFFSET {offset} LIMIT {count}")
        db.check(ids(rows), "t", DISTANCE, count, offset, recall=0)
    rows = db.indexed(f"SELECT id FROM t ORDER BY {DISTANCE} OFFSET 2000")
    db.check(ids(rows), "t", DISTANCE, None, 2000, recall=1)


def test_outputs_come_from_the_row(db):
    columns = f"id, ctid, tableoid, t::text, {DISTANCE} AS d, ({DISTANCE}) + 1 AS e, v <=> {Q} AS f"
    rows = db.indexed(f"SELECT {columns} FROM t ORDER BY d LIMIT 20")
    assert rows == db.scanned(f"SELECT {columns} FROM t WHERE id IN {tuple(ids(rows))} ORDER BY d")
    query = f"SELECT id, ctid, tableoid, xmin FROM t ORDER BY {DISTANCE}"
    assert sorted(db.indexed(query)) == sorted(db.scanned(query))


@pytest.mark.parametrize("mode", ["force_generic_plan", "force_custom_plan"])
def test_parameters(db, mode):
    db.sql(f"""SET plan_cache_mode = {mode}; PREPARE search (real[], int, int, int) AS
        SELECT id FROM t WHERE id % $4 = 0 ORDER BY v <-> $1 LIMIT $2 OFFSET $3""")
    for count, offset, step in ((1, 0, 1), (300, 0, 1), (10, 200, 2), (20, 0, 100), (None, 0, 3),
                                (0, 0, 1), (5, None, 1)):
        rows = db.indexed(f"EXECUTE search ({Q}, {db.literals([count, offset, step])})")
        db.check(ids(rows), f"t WHERE id % {step} = 0", DISTANCE, count, offset or 0,
                 recall=1 if count is None else 0 if offset else 0.8)
    assert len(set(db.column("EXECUTE search (NULL, 10, 0, 1)"))) == 10


def test_joins(db):
    db.sql("""CREATE TABLE u (ref int PRIMARY KEY, kind int);
              INSERT INTO u SELECT n, n % 40 FROM generate_series(0, 2999, 2) n; ANALYZE u""")
    for source in ("t JOIN u ON ref = id", "t JOIN u ON ref = id WHERE kind = 4",
                   "t LEFT JOIN u ON ref = id WHERE kind IS NULL", "u LEFT JOIN t ON ref = id",
                   "t WHERE EXISTS (SELECT FROM u WHERE ref = id AND kind = 2)",
                   "t WHERE id NOT IN (SELECT ref FROM u WHERE kind > 0)",
                   "t JOIN u ON ref = id JOIN u w ON w.ref = id * 20"):
        for count in (10, 200):
            found = db.column(f"SELECT id FROM {source} ORDER BY {DISTANCE} LIMIT {count}")
            db.check(found, source, DISTANCE, count)
    db.nearest("t JOIN u ON ref = id", DISTANCE)

    for fanned in (f"SELECT {DISTANCE} FROM t, generate_series(1, 3)",
                   f"SELECT {DISTANCE}, generate_series(1, 3 * (id % 10 = 0)::int) FROM t"):
        found = db.column(f"{fanned} ORDER BY 1 LIMIT 100")
        assert len(found) == 100 and found == sorted(found)


def test_lateral(db):
    db.sql("""CREATE TABLE q AS SELECT id AS n, v AS query FROM t WHERE id < 6;
              INSERT INTO q VALUES (6, NULL)""")
    rows = db.indexed("""SELECT n, ARRAY(SELECT id FROM t WHERE id % (n * 20 + 1) = 0
                             ORDER BY v <-> query LIMIT n * 3) AS correlated, joined
        FROM q, LATERAL (SELECT array_agg(id) AS joined FROM (
            SELECT id FROM t WHERE id <> n ORDER BY v <-> query LIMIT 10) s) s""")
    assert len(rows) == 7
    for n, correlated, joined in rows:
        distance = f"v <-> (SELECT query FROM q WHERE n = {n})"
        db.check(correlated, f"t WHERE id % {n * 20 + 1} = 0", distance, n * 3, recall=0.6)
        db.check(joined, f"t WHERE id <> {n}", distance, 10)


def test_subqueries(db):
    ordered = f"SELECT id, {DISTANCE} AS d FROM t ORDER BY d"
    db.sql(f"""CREATE VIEW ordered AS {ordered};
        CREATE FUNCTION top(q real[], k int) RETURNS SETOF int LANGUAGE sql STABLE
            AS 'SELECT id FROM t ORDER BY v <-> q LIMIT k'""")
    for query in ("SELECT id FROM ordered LIMIT 150", f"SELECT * FROM top({Q}, 150)",
                  f"WITH w AS MATERIALIZED ({ordered} LIMIT 150) SELECT id FROM w",
                  f"SELECT id FROM ({ordered} LIMIT 300) s ORDER BY d LIMIT 150",
                  f"SELECT id FROM t ORDER BY {DISTANCE} LIMIT (SELECT 150)",
                  f"SELECT id FROM t ORDER BY v <-> (SELECT {Q}::real[]) LIMIT 150"):
        db.check(db.column(query), "t", DISTANCE, 150)
    db.check(db.column("SELECT id FROM ordered WHERE id % 50 = 0 LIMIT 30"),
             "t WHERE id % 50 = 0", DISTANCE, 30)
    union = """(SELECT id, v FROM t WHERE id % 100 = 0
                UNION ALL SELECT id, v FROM t WHERE id % 100 = 1) s"""
    db.check(db.column(f"SELECT id FROM {union} ORDER BY {DISTANCE} LIMIT 40"), union, DISTANCE, 40)
    assert len(db.sql(f"""DELETE FROM t WHERE id IN (SELECT id FROM ({ordered} LIMIT 70) s)
                          RETURNING id""")) == 70


def test_ties_distinct_groups_and_windows(db):
    db.sql("INSERT INTO t SELECT id + n * 3000, v FROM t, generate_series(1, 2) n WHERE id < 1500")
    db.sql("SET pushidx.ef_search = 10; SET pushidx.probes = 1")
    tied = f"""SELECT id FROM t WHERE id % 3000 < 1500
               ORDER BY {DISTANCE} FETCH FIRST 40 ROWS WITH TIES"""
    assert sorted(db.indexed(tied)) == sorted(db.scanned(tied))

    for query in (f"SELECT DISTINCT {DISTANCE} FROM t ORDER BY 1",
                  f"SELECT DISTINCT ON (1) {DISTANCE}, id FROM t ORDER BY 1, 2",
                  f"SELECT {DISTANCE}, count(*) FROM t GROUP BY 1 ORDER BY 1",
                  f"SELECT {DISTANCE}, -id AS id FROM t ORDER BY 1, 2"):
        rows = db.sql(f"{query} LIMIT 100")
        assert len(rows) == 100 and rows == sorted(set(rows)), query

    # What depends on all the rows must see them all.
    for query in (f"SELECT count(*) OVER () FROM t ORDER BY {DISTANCE} LIMIT 5",
                  f"SELECT cume_dist() OVER (ORDER BY {DISTANCE}), {DISTANCE} FROM t LIMIT 50",
                  f"SELECT min({DISTANCE}) FROM t",
                  f"SELECT {DISTANCE} FROM t ORDER BY 1 DESC LIMIT 5",
                  f"SELECT id FROM t ORDER BY id % 2, {DISTANCE}, id LIMIT 5"):
        assert db.sql(query) == db.scanned(query), query


def test_for_update(db):
    other = db.connect()
    query = f"SELECT id FROM t WHERE id % 3 = 0 ORDER BY {DISTANCE} LIMIT 60 FOR UPDATE SKIP LOCKED"
    with other.conn.transaction():
        locked = ids(other.indexed(query))
        db.check(locked, "t WHERE id % 3 = 0", DISTANCE, 60)
        db.check(ids(db.indexed(query)), f"t WHERE id % 3 = 0 AND id NOT IN {tuple(locked)}",
                 DISTANCE, 60)


def test_cursors(db):
    with db.conn.transaction():
        for name, kind, limit in (("plain", "NO SCROLL", None), ("scroll", "SCROLL", 200),
                                  ("whole", "SCROLL", None), ("held", "", 200)):
            db.sql(f"""DECLARE {name} {kind} CURSOR {'WITH HOLD' * (name == 'held')} FOR
                       SELECT id FROM t ORDER BY {DISTANCE} LIMIT {limit or 'ALL'}""")
            found = db.column(f"FETCH 7 FROM {name}") + db.column(f"FETCH ALL FROM {name}")
            db.check(found, "t", DISTANCE, limit, recall=0.8 if limit else 1)
            if kind == "SCROLL":
                assert db.column(f"FETCH BACKWARD ALL FROM {name}") == found[::-1]
                assert db.column(f"FETCH ABSOLUTE 50 FROM {name}") == [found[49]]
    assert db.column("FETCH ALL FROM held") == []


def test_a_cursor_outlives_vacuum_and_reuse(db):
    other = db.connect()
    other.sql("DELETE FROM t WHERE id % 2 = 1")
    with db.conn.transaction():
        db.sql(f"DECLARE c CURSOR FOR SELECT id FROM t ORDER BY {DISTANCE}")
        found = db.column("FETCH 5 FROM c")
        other.sql("VACUUM (TRUNCATE off) t")
        other.insert(ordinary(1500, 16, seed=2), range(3000, 4500))
        found += db.column("FETCH ALL FROM c")
    db.check(found, "t WHERE id < 3000", DISTANCE, recall=1)


def test_row_level_security(db):
    db.sql("""ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO alice;
              CREATE POLICY mine ON t USING (id % 50 = 7); SET ROLE alice""")
    assert all(id % 50 == 7 for id in db.nearest("t", DISTANCE, 40))
    assert len(db.nearest("t", DISTANCE, 100)) == 60


def test_visibility(db):
    closest = db.nearest("t", DISTANCE, 1000)
    reader = db.connect()
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = reader.nearest("t", DISTANCE)

    db.sql("DELETE FROM t WHERE id = ANY(%s)", closest)
    db.nearest("t", DISTANCE)
    db.sql(f"BEGIN; INSERT INTO t VALUES (-1, {Q})")
    assert db.nearest("t", DISTANCE)[0] == -1
    db.sql("ROLLBACK")
    db.sql(f"UPDATE t SET v = {Q} WHERE id = (SELECT max(id) FROM t)")
    db.sql("UPDATE t SET id = id + 10000 WHERE id % 2 = 0")
    db.nearest("t", DISTANCE, 50)
    reader.check(before, "t", DISTANCE, 10)
    reader.nearest("t", DISTANCE)


@every_method
def test_partitions(vdb, method):
    vdb.sql("""CREATE TABLE t (id int, v real[]) PARTITION BY RANGE (id);
        CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (1500);
        CREATE TABLE b (v real[], gone int, id int); ALTER TABLE b DROP gone;
        ALTER TABLE t ATTACH PARTITION b FOR VALUES FROM (1500) TO (2995);
        CREATE TABLE c PARTITION OF t DEFAULT""")
    vdb.insert(BASE)
    vdb.index(method)
    for where in ("true", "id % 100 = 0", "id >= 1500", "id >= (SELECT 1500)"):
        for count in (10, 200, None):
            vdb.nearest(f"t WHERE {where}", DISTANCE, count, "b_v_idx", recall=0.8 if count else 1)
    vdb.sql(f"""SET plan_cache_mode = force_generic_plan; PREPARE search (int, int) AS
                SELECT id FROM t WHERE id >= $1 ORDER BY {DISTANCE} LIMIT $2 OFFSET 100""")
    rows = vdb.indexed("EXECUTE search (1600, 50)", "b_v_idx")
    vdb.check(ids(rows), "t WHERE id >= 1600", DISTANCE, 50, 100, recall=0)


@every_method
@every_metric
def test_nulls_and_zero_vectors(vdb, metric, method):
    zero = literal(np.zeros(16))
    odd = f"INSERT INTO t SELECT -n, CASE n % 2 WHEN 0 THEN {zero}::real[] END FROM generate_series"
    vdb.table(BASE[:200])
    vdb.sql(f"{odd}(1, 10) n")
    vdb.index(method, metric)
    vdb.sql(f"{odd}(11, 20) n")
    for query in (Q, zero, "(SELECT NULL::real[])"):
        distance = f"v {OPERATORS[metric]} {query}"
        for count in (10, 205, 215, 300, None):
            vdb.nearest("t", distance, count, recall=0.8 if count and method != "exact" else 1)
        vdb.nearest("t WHERE id < 3", distance, 15, recall=1)
        vdb.nearest("t WHERE v IS NULL", distance, 5)
    first = f"SELECT v FROM t ORDER BY v {OPERATORS[metric]} {Q} NULLS FIRST LIMIT 10"
    assert vdb.column(first) == [None] * 10
    with vdb.settings({"enable_seqscan": "off"}):
        assert vdb.value("SELECT count(*) FROM t") == 220

    vdb.sql("DELETE FROM t WHERE id >= -10")
    vdb.sql("VACUUM t")
    vdb.nearest("t", f"v {OPERATORS[metric]} {Q}", 20, recall=1)


@every_metric
def test_query_types(vdb, metric):
    vdb.table(BASE[:1000])
    vdb.index("hnsw", metric)
    whole = (BASE[0] * 3).round()
    expected = vdb.nearest("t", f"v {OPERATORS[metric]} {literal(whole)}")
    for type in ("real", "float8", "numeric", "integer", "smallint"):
        query = f"{literal(whole + 0)}::{type}[]"
        assert vdb.nearest("t", f"v {OPERATORS[metric]} {query}") == expected
        vdb.sql(f"""SET plan_cache_mode = force_generic_plan; DEALLOCATE ALL;
            PREPARE s ({type}[]) AS SELECT id FROM t ORDER BY v {OPERATORS[metric]} $1 LIMIT 10""")
        assert ids(vdb.indexed(f"EXECUTE s ({query})")) == expected
        if metric == "cosine":
            similar = f"SELECT id FROM t WHERE pushidx.similar(v, {query}, 0.8) ORDER BY id"
            assert vdb.indexed(similar) == vdb.scanned(similar) != []
    assert vdb.value("SELECT '{0.1}'::real[] <-> '{0.1}'::float8[]") == 0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hnsw", "ivf"])
def test_a_large_table_under_default_costs(vdb, method):
    vdb.table(ordinary(50_000, 16))
    vdb.index(method)
    search = f"SELECT id FROM t ORDER BY {DISTANCE} LIMIT 10"
    plan = vdb.plan(search, "ANALYZE")
    counts = {name: int(re.search(rf"{name}: (\d+)", plan)[1])
              for name in ("Search Rounds", "Codes Compared", "Exact Sweeps")}
    assert "Custom Scan (PushidxNearest)" in plan and "Index Name: t_v" in plan
    assert counts["Search Rounds"] >= 1 and counts["Exact Sweeps"] == 0
    assert 10 <= counts["Codes Compared"] < 15_000

    vdb.nearest("t WHERE id % 100 = 0", DISTANCE, 200)
    vdb.nearest("t", DISTANCE, 100)
    vdb.sql("DELETE FROM t WHERE id = ANY(%s)", vdb.nearest("t", DISTANCE, 1000))
    vdb.nearest("t", DISTANCE, 10)

    vdb.sql("CREATE INDEX t_id ON t (id)")
    assert "t_id" in vdb.plan(f"SELECT id FROM t WHERE id < 20 ORDER BY {DISTANCE} LIMIT 10")
    assert "t_v" not in vdb.plan(f"SELECT id FROM t ORDER BY v <=> {Q} LIMIT 10")


def test_the_planner_counts_toasted_vectors(vdb):
    vdb.sql("""CREATE TABLE t (id int, v real[]); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
               ALTER TABLE t SET UNLOGGED""")
    vdb.insert(ordinary(700, 512))
    vdb.sql("INSERT INTO t SELECT id + 700 * n, v FROM t, generate_series(1, 99) n")
    vdb.index("hnsw", "cosine")
    q = literal(ordinary(1, 512, seed=1)[0])
    assert "t_v" in vdb.plan(f"SELECT * FROM t ORDER BY v <=> {q} LIMIT 5")
    assert "t_v" in vdb.plan(f"SELECT * FROM t WHERE pushidx.similar(v, {q}, 0.9)")


def test_min_is_exact(db):
    with db.settings({"pushidx.probes": "1", "pushidx.ef_search": "1"}):
        for query in ordinary(30, 16, seed=2):
            select = f"SELECT min(v <-> {literal(query)}) FROM t"
            assert db.sql(select) == db.scanned(select)


def test_an_outer_join_on_the_distance_is_not_merged_with_an_approximate_order(db):
    db.sql(f"CREATE TEMP TABLE u AS SELECT id, {DISTANCE} AS d FROM t")
    with db.settings({"enable_hashjoin": "off", "enable_nestloop": "off", "pushidx.probes": "1"}):
        query = f"""SELECT t.id, u.id AS twin FROM t LEFT JOIN u ON u.d = ({DISTANCE})
                    ORDER BY {DISTANCE} LIMIT 200"""
        assert "PushidxNearest" not in db.plan(query)
        assert db.sql(query) == db.scanned(query)
    db.sql("DROP TABLE u")


def test_a_radius_is_rechecked_after_a_concurrent_update(db):
    update = f"UPDATE t SET id = id + 10000 WHERE v <-> {literal(BASE[0])} < 0.001 RETURNING id"
    first, second = db.connect(), db.connect()
    second.sql("SET enable_seqscan = off; SET enable_bitmapscan = off")
    first.sql("BEGIN")
    once = first.value(update)
    waiting = db.threads.submit(second.value, update)
    until(lambda: db.value("SELECT pg_blocking_pids(%s)", second.pid))
    first.sql("COMMIT")
    assert waiting.result() == once + 10000


def test_an_index_expression_runs_as_its_owner(vdb):
    vdb.table(BASE[:50])
    vdb.sql("""CREATE FUNCTION telltale(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql
                   AS 'BEGIN RAISE NOTICE ''%'', current_user; RETURN v; END';
               CREATE INDEX t_v ON t USING pushidx (telltale(v));
               ALTER TABLE t OWNER TO pg_monitor""")
    vdb.notices.clear()
    assert vdb.call("recall", "t_v") == 1
    assert len(vdb.rows_from("vector_candidates", "t_v", Q.strip("'"), 3)) == 3
    assert set(vdb.notices) == {"pg_monitor"}
    vdb.sql("DROP FUNCTION telltale CASCADE")
