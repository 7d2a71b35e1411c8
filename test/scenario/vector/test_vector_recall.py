"""Recall against numpy, and what must equal a sequential scan, on ordinary and awkward data."""

import math
import re

import numpy as np
import psycopg
import pytest

from vectors import (METHODS, OPERATORS, approximate_methods, distances, every_method, every_metric,
                     literal, ordinary, vector_cluster, vector_session)

ROWS, QUERIES = 1500, 20
KINDS = ["ordinary", "clustered", "far", "mixed rows", "mixed columns", "duplicates", "1", "2", "3"]


def generate(kind):
    """The rows and the queries of one kind of data."""
    rng, count = np.random.RandomState(1), ROWS + QUERIES
    vectors = ordinary(count, int(kind) if kind.isdigit() else 33)
    if kind == "clustered":
        vectors = vectors / 20 + 3 * rng.randn(25, 33)[rng.randint(25, size=count)]
    elif kind == "far":
        vectors += 1000
    elif kind == "mixed rows":
        vectors *= 10 ** rng.uniform(-3, 3, (count, 1))
    elif kind == "mixed columns":
        vectors *= 10 ** rng.uniform(-3, 3, 33)
    elif kind == "duplicates":
        vectors[:ROWS] = vectors[rng.zipf(1.2, ROWS) % 300]
    return np.split(vectors.astype("f4"), [ROWS])


# The third that always runs has every pair of two of these.
@pytest.mark.parametrize("kind, metric, method", [
    pytest.param(kind, metric, method, marks=[pytest.mark.slow] if (i + j + k) % 3 else [])
    for i, kind in enumerate(KINDS) for j, metric in enumerate(OPERATORS)
    for k, method in enumerate(METHODS)])
def test_recall(vdb, kind, metric, method):
    base, queries = generate(kind)
    recalls = {}
    for built in (ROWS, ROWS // 2, 0):
        vdb.table(base[:built])
        vdb.index(method, metric)
        vdb.insert(base[built:], range(built, ROWS))
        recalls[built] = vdb.recall(metric, base, queries)
        vdb.sql("DROP TABLE t")
    assert min(recalls.values()) >= (1 if method == "exact" else 0.93), recalls


@every_method
@every_metric
def test_exact_searches_equal_a_sequential_scan(vdb, metric, method):
    for kind in ("clustered", "far", "mixed rows", "duplicates", "2"):
        base, queries = generate(kind)
        vdb.table(base[:400])
        vdb.index(method, metric)
        vdb.insert(base[400:600], range(400, 600))
        vdb.sql("SET pushidx.ef_search = 1; SET pushidx.probes = 1")
        distance = f"v {OPERATORS[metric]} {literal(queries[0])}"
        ids = vdb.nearest("t", distance, None, recall=1)
        with vdb.settings({"pushidx.exact": "on"}):
            vdb.nearest("t", distance, 50, recall=1)

        # Thresholds that are a row's very distance, and its neighbours among the floats.
        conditions = []
        for id in ids[0], ids[40]:
            at = vdb.value(f"SELECT {distance} FROM t WHERE id = {id}")
            conditions += [f"{distance} < '{at!r}'", f"{distance} <= '{at!r}'",
                           f"'{math.nextafter(at, math.inf)!r}' > ({distance})"]
            if metric == "cosine":
                for least in math.nextafter(1 - at, -2), 1 - at, math.nextafter(1 - at, 2):
                    conditions.append(f"pushidx.similar(v, {literal(queries[0])}, '{least!r}')")
        for condition in conditions:
            query = f"SELECT id FROM t WHERE {condition} ORDER BY id"
            assert vdb.indexed(query) == vdb.scanned(query), (kind, condition)
        vdb.sql("DROP TABLE t")


@every_metric
def test_operators_agree_with_numpy(vdb, metric):
    for dims in (1, 7, 8, 9, 31, 64, 65, 1000):
        base = ordinary(20, dims)
        vdb.table(base)
        found = vdb.column(f"SELECT v {OPERATORS[metric]} {literal(base[0])} FROM t ORDER BY id")
        assert found == pytest.approx(distances(metric, base, base[0]), rel=1e-5, abs=1e-6)
        vdb.sql("DROP TABLE t")


@every_method
@every_metric
def test_extreme_magnitudes(vdb, metric, method):
    for scale in (1e-42, 1e-25, 1e25, 1e37):
        base = ordinary(301, 8) * np.float32(scale)
        vdb.table(base[:200])
        vdb.index(method, metric)
        vdb.insert(base[200:300], range(200, 300))
        distance = f"v {OPERATORS[metric]} {literal(base[300])}"
        vdb.nearest("t", distance, None, recall=1)
        vdb.nearest("t", distance, recall=1 if method == "exact" else 0.5)
        vdb.sql("DROP TABLE t")


@every_method
def test_index_conditions(vdb, method):
    base = ordinary(8000, 8)
    vdb.table(base)
    vdb.sql("INSERT INTO t VALUES (-1, NULL), (-2, array_fill(0, '{8}'))")
    vdb.index(method, "cosine")
    q, other = literal(base[0]), literal(base[1])
    radius = float(np.sort(distances("cosine", base, base[0]))[4999:5001].mean())
    for plan in ("enable_indexscan", "enable_bitmapscan"):
        with vdb.settings({plan: "off"}):
            assert len(vdb.indexed(f"SELECT id FROM t WHERE v <=> {q} < {radius}")) == 5000
            assert len(vdb.indexed(f"""SELECT id FROM t
                                       WHERE pushidx.similar(v, {q}, {1 - radius})""")) == 5000

    for condition in (f"pushidx.similar({q}, v, 0.9)", f"pushidx.similar(v, {q}, -1)",
                      f"pushidx.similar(v, {q}, 1)", f"pushidx.similar(v, {q}, 'NaN')",
                      f"pushidx.similar(v, {literal(base[0] * 0)}, -1)",
                      f"pushidx.similar(v, {q}, (SELECT NULL::float8))",
                      f"pushidx.similar(v, {q}, 0.5) AND v <=> {other} < 0.5",
                      f"{other} <=> v < 0.01", f"v <=> {q} < -1",
                      f"v <=> {q} < 'Infinity'", f"v <=> {q} < 'NaN'", f"v <=> {q} <= 'NaN'"):
        query = f"SELECT count(*), sum(id) FROM t WHERE {condition}"
        assert vdb.indexed(query) == vdb.scanned(query), condition

    either = f"SELECT id FROM t WHERE v <=> {q} < 0.01 OR v <=> {other} < 0.01 ORDER BY id"
    assert vdb.sql(either) == vdb.scanned(either)
    join = """SELECT a.id AS a, b.id AS b FROM t b, (SELECT * FROM t WHERE id < 3 OFFSET 0) a
              WHERE pushidx.similar(a.v, b.v, 0.95) ORDER BY 1, 2"""
    assert vdb.indexed(join) == vdb.scanned(join)
    vdb.nearest(f"t WHERE pushidx.similar(v, {other}, 0.8)", f"v <=> {q}", 20)


@pytest.mark.parametrize("method, ours, theirs, low", [
    ("hnsw", "pushidx.ef_search", "hnsw.ef_search", 10),
    ("ivf", "pushidx.probes", "ivfflat.probes", 1),
])
def test_settings_buy_recall(vdb, method, ours, theirs, low):
    base, queries = np.split(np.random.RandomState(0).randn(5030, 48).astype("f4"), [5000])
    vdb.table(base)
    vdb.index(method)

    def recall(settings):
        with vdb.settings(settings):
            return vdb.recall("l2", base, queries)

    poor, good = recall({ours: low}), recall({ours: 400})
    assert poor < 0.9 and good >= 0.99
    assert recall({theirs: low}) == recall({ours: low, theirs: 400}) == poor
    assert recall({theirs: 400}) == good
    assert recall({ours: low, "pushidx.exact": "on"}) == 1

    with vdb.settings({ours: low}):
        assert 0 < vdb.call("recall", "t_v", 10, 30) < 0.95
    with vdb.settings({ours: 400}):
        assert 0.98 <= vdb.call("recall", "t_v", k=5, samples=20) <= 1


@approximate_methods
def test_the_target_recall_is_met_as_an_index_of_noise_grows(vdb, method):
    base, queries = np.split(np.random.RandomState(0).randn(1540, 64).astype("f4"), [1500])
    vdb.table(base[:150], "UNLOGGED")
    vdb.index(method, options="m = 4, ef_construction = 8" if method == "hnsw" else "lists = 100")
    vdb.insert(base[150:], range(150, 1500))
    assert vdb.recall("l2", base, queries) >= 0.95

    vdb.sql("ANALYZE t (id); SET pushidx.target_recall = 0.5")
    assert 0.5 <= vdb.recall("l2", base, queries) < 0.95
    search = f"SELECT id FROM t ORDER BY v <-> {literal(queries[0])} LIMIT 10"
    for settings in [{"pushidx.target_recall": 1}] + [{"pushidx.probes": 100}] * (method == "ivf"):
        with vdb.settings(settings):
            assert "Exact Sweeps: 1" in vdb.plan(search, "ANALYZE")


@pytest.mark.parametrize("dims", [32, 128])
def test_later_rounds_go_on_from_the_first(vdb, dims):
    """Whether or not sketches steer it, four rounds cost about as much as one that is as wide."""
    def compared(ef_search, count):
        with vdb.settings({"pushidx.ef_search": ef_search}):
            plan = vdb.plan(f"SELECT id FROM t ORDER BY v <-> {literal(queries[0])} LIMIT {count}",
                            "ANALYZE")
        assert "Exact Sweeps: 0" in plan
        return sum(map(int, re.findall(r"Compared: (\d+)", plan)))

    base, queries = np.split(ordinary(2005, dims), [2000])
    vdb.table(base, "UNLOGGED")
    vdb.index("hnsw", options="m = 8")
    vdb.sql("SET enable_seqscan = off; SET pushidx.ef_search = 32")
    assert vdb.recall("l2", base, queries, k=100) >= 0.95
    assert compared(32, 100) < 1.3 * compared(112, 10)


@approximate_methods
def test_inner_products_with_uneven_norms(vdb, method):
    base, queries = np.split(ordinary(2020), [2000])
    base *= np.random.RandomState(0).lognormal(0, 1, (2000, 1)).astype("f4")
    vdb.table(base)
    vdb.index(method, "ip")
    with vdb.settings({"pushidx.ef_search": 32, "pushidx.probes": 12}):
        assert vdb.recall("ip", base, queries) >= 0.95


@approximate_methods
def test_inner_products_that_the_coarse_codes_cannot_tell_apart(vdb, method):
    rng = np.random.RandomState(0)
    topics = rng.randn(8, 32).astype("f4")
    base = np.repeat(topics, 60, 0) + rng.randn(480, 32).astype("f4") / 300
    vdb.table(base)
    vdb.index(method, "ip")
    assert vdb.recall("ip", base, topics) >= 0.95


def test_documents_that_are_inserted_in_turn_can_all_be_found(vdb):
    rng = np.random.RandomState(0)
    topics = rng.randn(40, 32).astype("f4")
    base = np.repeat(topics, 40, 0) + rng.randn(1600, 32).astype("f4") / 10
    vdb.table(base[:160], "UNLOGGED")
    vdb.index("hnsw", options="m = 8, ef_construction = 24")
    vdb.insert(base[160:], range(160, 1600))
    with vdb.settings({"pushidx.ef_search": 24}):
        assert vdb.recall("l2", base, topics) >= 0.95


@pytest.mark.slow
def test_no_document_of_many_is_out_of_reach_by_default(vdb):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(150, 128))
    base = (np.repeat(topics, 100, 0) + 0.1 * rng.normal(size=(15000, 128))).astype("f4")
    vdb.table(base[:1200], "UNLOGGED")
    vdb.index("hnsw", options="seed = '0'")
    vdb.insert(base[1200:], range(1200, 15000))
    found = [vdb.indexed(f"SELECT id / 100 FROM t ORDER BY v <-> {literal(query)} LIMIT 1")[0][0]
             for query in topics + 0.1 * rng.normal(size=topics.shape)]
    assert found == list(range(150))


@pytest.mark.parametrize("seed, size, count, options", [(3, 40, 80, ""), (0, 60, 60, ", m = 48")])
def test_documents_of_a_build_stay_in_reach_as_others_are_inserted(vdb, seed, size, count, options):
    """With these seeds, the hashes leave some of the first documents with no node at level 1."""
    rng, built = np.random.default_rng(seed), 12 * size
    topics = rng.normal(size=(count, 32))
    base = np.repeat(topics, size, 0) + 0.1 * rng.normal(size=(count * size, 32))
    vdb.table(base[:built], "UNLOGGED")
    vdb.index("hnsw", options=f"seed = '{seed}' {options}")
    vdb.verify()
    vdb.insert(base[built:], range(built, len(base)))
    found = [vdb.indexed(f"SELECT id FROM t ORDER BY v <-> {literal(query)} LIMIT 10")[0].id // size
             for query in (topics + 0.1 * rng.normal(size=topics.shape))[:12]]
    assert found == list(range(12))


def test_recall_takes_queries_and_a_filter(vdb):
    base, queries = np.split(np.random.RandomState(0).randn(1010, 32).astype("f4"), [1000])
    vdb.table(base)
    vdb.index("ivf")
    vdb.sql("CREATE TABLE q (id int, v real[]); SET pushidx.probes = 1; SET enable_seqscan = off")
    vdb.insert(queries, table="q")
    given = "SELECT v FROM q UNION ALL SELECT NULL"
    assert vdb.call("recall", "t_v", queries=given) == vdb.recall("l2", base, queries) < 0.9

    searches = [f"SELECT id FROM t WHERE id >= 300 ORDER BY v <-> {literal(query)} LIMIT 10"
                for query in queries]
    hits = sum(len(set(vdb.indexed(search)) & set(vdb.scanned(search))) for search in searches)
    with vdb.settings({"enable_seqscan": "off"}):
        assert vdb.call("recall", "t_v", queries=given, filter="id >= 300") == hits / 100 < 1
    assert vdb.call("recall", "t_v", samples=5, filter="id < 5") == 1
    assert vdb.call("recall", "t_v", samples=1, filter="id < 0") is None

    for wrong in "SELECT v, v FROM q", "TABLE q; TABLE q", "DELETE FROM q", "":
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            vdb.call("recall", "t_v", queries=wrong)
    vdb.sql("GRANT SELECT ON t TO alice; SET ROLE alice")
    for hidden in {"queries": given}, {"filter": "id IN (SELECT id FROM q)"}:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            vdb.call("recall", "t_v", **hidden)


@pytest.mark.parametrize("definition", ["(own(v))", "(v) WHERE own(v) IS NOT NULL"])
def test_recall_runs_the_filter_as_its_caller_and_the_index_as_its_owner(vdb, definition):
    base, queries = np.split(np.random.RandomState(0).randn(505, 32).astype("f4"), [500])
    vdb.table(base)
    vdb.sql(f"""CREATE FUNCTION own(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql
                    AS $$ BEGIN ASSERT current_user = 'alice'; RETURN v; END $$;
                ALTER TABLE t OWNER TO alice; CREATE INDEX t_v ON t USING pushidx {definition};
                ALTER INDEX t_v SET (lists = 20); REINDEX INDEX t_v; SET pushidx.probes = 1""")
    given = "VALUES " + ", ".join(f"({literal(query)})" for query in queries)

    def recall(where):
        return vdb.call("recall", "t_v", queries=given, filter=f"user <> 'alice' AND {where}")

    assert recall("true") == vdb.call("recall", "t_v", queries=given) < 1
    assert recall("id < 5") == 1 and recall("id < 0") is None


def test_recall_keeps_to_the_rows_of_a_partial_index(vdb):
    vdb.table(ordinary(2000, 8))
    vdb.sql("""UPDATE t SET v = v[1:4] WHERE id % 500 = 0; ALTER TABLE t OWNER TO alice;
               CREATE INDEX t_v ON t USING pushidx (v) WITH (m = 4, ef_construction = 8)
                   WHERE cardinality(v) = 8;
               ANALYZE t; SET pushidx.ef_search = 10""")
    assert vdb.call("recall", "t_v", samples=3, filter="id % 500 = 0") is None
    assert vdb.call("recall", "t_v", samples=3, filter="id % 250 = 0") == 1


@pytest.mark.slow
def test_a_large_graph_is_searched_more_widely(vdb):
    def compared(ef_search):
        with vdb.settings({"pushidx.ef_search": ef_search}):
            plan = vdb.plan("SELECT id FROM t ORDER BY v <-> '{0,0,0}' LIMIT 10", "ANALYZE")
        return int(re.search(r"Codes Compared: (\d+)", plan)[1])

    vdb.table(np.random.RandomState(0).randn(150000, 3).astype("f4"))
    vdb.index("hnsw", options="m = 4, ef_construction = 8")
    assert compared(64) < compared(0) < compared(80)


@pytest.mark.slow
@approximate_methods
def test_recall_holds_and_growth_stops_under_churn(vdb, method):
    rng, rows = np.random.RandomState(0), 3000
    base, ids, sizes = ordinary(rows), np.arange(rows), []
    vdb.table(base)
    vdb.index(method)
    queries = ordinary(50, seed=99)
    before = vdb.recall("l2", base, queries)
    for turn in range(1, 11):
        gone = rng.choice(rows, rows // 5, replace=False)
        vdb.sql("DELETE FROM t WHERE id = ANY(%s)", ids[gone].tolist())
        vdb.sql("VACUUM t")
        base[gone], ids[gone] = ordinary(len(gone), seed=turn), turn * rows + gone
        vdb.insert(base[gone], ids[gone])
        sizes.append(vdb.size())
    assert vdb.recall("l2", base, queries, ids) >= max(0.95, before - 0.03)
    assert vdb.info().vectors == rows
    assert sizes[-1] <= 1.05 * sizes[4], sizes


def test_a_search_is_not_misled_by_buffers_that_have_changed_hands(vdb):
    """A graph's nodes are read without pins, where they were last seen."""
    def answers(db):
        db.table(ordinary(2000, 256), "UNLOGGED")
        db.index("hnsw")
        with db.settings({"enable_seqscan": "off", "pushidx.ef_search": "10"}):
            return [db.column(f"SELECT id FROM t ORDER BY v <-> {literal(query)} LIMIT 10")
                    for query in ordinary(100, 256, seed=1)]

    with vector_cluster({"shared_buffers": "256kB"}) as small, vector_session(small) as cramped:
        assert answers(cramped) == answers(vdb)
