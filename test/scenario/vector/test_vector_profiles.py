"""What profiles change: codes of four bits an element, sketches, and the number of lists."""

import re

import numpy as np
import pytest

from vectors import OPERATORS, PROFILE_DIMS, distances, every_metric, literal, ordinary

ROWS, QUERIES = 1500, 20
KINDS = ["ordinary", "uneven norms", "clusters", "near duplicates", "duplicates", "outside"]
small_methods = pytest.mark.parametrize("method", ["hnsw_small", "ivf_small"])


def generate(kind):
    """The rows and the queries of one kind of data."""
    rng, count = np.random.RandomState(1), ROWS + QUERIES
    vectors = ordinary(count, PROFILE_DIMS + 1)
    topics = 3 * rng.randn(25, PROFILE_DIMS + 1)[rng.randint(25, size=count)]
    if kind == "uneven norms":
        vectors *= rng.lognormal(0, 1, (count, 1))
    elif kind == "duplicates":
        vectors[:ROWS] = vectors[rng.zipf(1.2, ROWS) % 300]
    elif kind != "ordinary":
        vectors = topics + vectors / (1000 if kind == "near duplicates" else 20)
    if kind == "outside":
        vectors[ROWS:] += 2 * rng.randn(QUERIES, PROFILE_DIMS + 1)
    return np.split(vectors.astype("f4"), [ROWS])


@pytest.mark.parametrize("kind, metric, method", [
    pytest.param(kind, metric, method, marks=[pytest.mark.slow] if i != (2 * j + k) % 6 else [])
    for i, kind in enumerate(KINDS) for j, metric in enumerate(OPERATORS)
    for k, method in enumerate(["hnsw_small", "ivf_small", "hnsw"])])
def test_recall(vdb, kind, metric, method):
    base, queries = generate(kind)
    vdb.table(base[:1000])
    vdb.index(method, metric)
    vdb.insert(base[1000:], range(1000, ROWS))
    vdb.verify()
    assert min(vdb.recall(metric, base, queries, k=k) for k in (1, 10, 20)) >= 0.95


@small_methods
def test_filter_columns_and_pages(vdb, method):
    base, queries = generate("clusters")
    vdb.table(base)
    vdb.index(method, columns=", (id % 2)")
    distance = f"v <-> {literal(queries[0])}"
    vdb.nearest("t WHERE id % 2 = 1", distance, recall=0.9)
    pages = [row.id for offset in range(0, 100, 20) for row in vdb.indexed(
        f"SELECT id FROM t ORDER BY {distance} LIMIT 20 OFFSET {offset}")]
    assert sorted(pages) == sorted(vdb.nearest("t", distance, 100, recall=0.9))


@every_metric
def test_exact_searches_read_only_the_rows_in_doubt(vdb, metric):
    base, queries = generate("ordinary")
    vdb.table(base)
    vdb.index("ivf_small", metric)
    distance = f"v {OPERATORS[metric]} {literal(queries[0])}"
    radius = np.sort(distances(metric, base, queries[0]))[29:31].mean()
    within = f"SELECT id FROM t WHERE {distance} < {radius} ORDER BY id"
    assert vdb.indexed(within) == vdb.scanned(within)
    vdb.nearest("t", distance, None, recall=1)

    with vdb.settings({"pushidx.target_recall": 1, "enable_seqscan": "off"}):
        vdb.nearest("t", distance, recall=1)
        nearest = vdb.plan(f"SELECT id FROM t ORDER BY {distance} LIMIT 10", "ANALYZE")
        removed = re.findall(r"Rows Removed by .*: (\d+)", vdb.plan(within, "ANALYZE"))
    assert int(re.search(r"Distances Rechecked: (\d+)", nearest)[1]) < ROWS / 5
    assert 0 < sum(map(int, removed)) < ROWS / 5


def test_an_exact_search_of_equidistant_rows_keeps_to_work_mem(vdb):
    base = np.random.RandomState(0).randn(12000, 64)
    vdb.table(base / np.linalg.norm(base, axis=1)[:, None], "UNLOGGED")
    vdb.index("ivf_small", options="lists = 2")
    distance = f"v <-> {literal(base[0] / 10000)}"
    memory = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts"
    with vdb.settings({"work_mem": "64kB", "pushidx.exact": "on"}):
        vdb.nearest("t", distance, None, recall=1)
        vdb.nearest("t WHERE id % 3 > 0", distance, 2000, recall=1)
        with vdb.settings({"enable_seqscan": "off"}), vdb.conn.transaction():
            before = vdb.value(memory)
            vdb.sql(f"DECLARE c CURSOR FOR SELECT id FROM t ORDER BY {distance}; FETCH c")
            assert vdb.value(memory) - before < 40 * len(base)  # a row in memory takes 64 or more


def test_index_info_has_the_profile_of_the_last_build(vdb):
    vdb.table(ordinary(50))
    for method, profile in (("exact", None), ("hnsw", "balanced"), ("hnsw_fast", "fast"),
                            ("ivf_small", "small")):
        vdb.index(method)
        assert vdb.info().profile == profile
    vdb.sql("ALTER INDEX t_v SET (profile = fast)")
    assert vdb.info().profile == "small"
    vdb.sql("REINDEX INDEX t_v")
    assert vdb.info().profile == "fast"


@small_methods
def test_the_index_is_small_and_stays_so_through_a_refit(vdb, method):
    base = ordinary(2000, 384)
    vdb.table(base, "UNLOGGED")
    vdb.index(method, options="lists = 8" * ("ivf" in method))
    before = vdb.size(), vdb.fingerprint()
    assert before[0] < 410 * len(base)
    norm = vdb.value("SELECT norm FROM t, pushidx.vector_info('t_v', ctid) WHERE id = 7")
    assert norm == pytest.approx(np.linalg.norm(base[7]))
    vdb.sql("CALL pushidx.refit('t_v')")
    assert (vdb.size(), vdb.fingerprint()) == before


def counted(plan, what):
    return sum(map(int, re.findall(rf"{what} Compared: (\d+)", plan)))


@pytest.mark.parametrize("dims, size, metric", [
    (PROFILE_DIMS, 1, "cosine"), (PROFILE_DIMS + 33, 1e-30, "l2"), (1030, 1e30, "ip")])
def test_sketches_spare_most_codes(vdb, dims, size, metric):
    base, queries = np.split(size * ordinary(ROWS + QUERIES, dims), [ROWS])
    vdb.table(base, "UNLOGGED")
    vdb.index("hnsw", metric)
    with vdb.settings({"pushidx.ef_search": 40, "enable_seqscan": "off"}):
        assert vdb.recall(metric, base, queries) >= 0.95
        plan = vdb.plan(f"""SELECT id FROM t ORDER BY v {OPERATORS[metric]} {literal(queries[0])}
                            LIMIT 10""", "ANALYZE")
    assert 0 < 2 * counted(plan, "Codes") < counted(plan, "Sketches")


def test_a_cluster_that_is_too_tight_for_sketches_is_searched_by_codes(vdb):
    vectors = ordinary(ROWS + QUERIES, PROFILE_DIMS)
    vectors[::2] += 100
    base, queries = np.split(vectors, [ROWS])
    vdb.table(base, "UNLOGGED")
    vdb.index("hnsw")
    with vdb.settings({"pushidx.ef_search": 40}):
        assert vdb.recall("l2", base, queries) >= 0.95


def test_a_fast_ivf_index_has_more_lists(vdb):
    base, queries = np.split(ordinary(24020, 8), [24000])
    vdb.table(base, "UNLOGGED")
    vdb.index("ivf_fast")
    assert vdb.info().lists == len(base) // 128 > len(base) ** 0.5
    assert vdb.recall("l2", base, queries) >= 0.95
