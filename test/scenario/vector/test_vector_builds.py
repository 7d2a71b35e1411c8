"""Building and maintaining the index: kinds of index, determinism, concurrency and recovery."""

import re
import threading
from pathlib import Path

import numpy as np
import psycopg
import pytest

from client import fails, until
from vectors import (METHODS, PROFILED, Vectors, approximate_methods, every_method, literal,
                     ordinary, repeat_until, vector_cluster, vector_session)

BASE = ordinary(2000)
QUERIES = ordinary(20, seed=1)
DISTANCE = f"v <-> {literal(QUERIES[0])}"


def assert_sound(db, distance=DISTANCE):
    """The index holds each row once, and searches still work."""
    db.verify()
    db.nearest("t", distance, None, recall=1)
    db.nearest("t", distance, 30)


@every_method
@pytest.mark.parametrize("kind", ["", "UNLOGGED", "TEMPORARY"])
def test_life_cycle(vdb, kind, method):
    vdb.table(BASE[:600], kind)
    vdb.sql("DELETE FROM t WHERE id % 10 = 0; UPDATE t SET id = -id WHERE id % 10 = 1")
    vdb.index(method)
    vdb.insert(BASE[600:800], range(600, 800))
    for statement in ("DELETE FROM t WHERE id % 3 = 0", "VACUUM t", "REINDEX INDEX t_v",
                      "VACUUM FULL t", "TRUNCATE t"):
        vdb.sql(statement)
        assert_sound(vdb)
    vdb.insert(BASE[:300, :5])  # TRUNCATE forgets the dimensions
    assert_sound(vdb, "v <-> '{1,2,3,4,5}'")


@every_method
def test_partial_and_expression_indexes(vdb, method):
    vdb.table(BASE[:1000])
    vdb.sql(f"""CREATE INDEX t_v ON t USING pushidx (v real_l2_ops) WITH (method = {method})
                    WHERE id % 2 = 0;
                CREATE INDEX t_head ON t USING pushidx ((v[1:4])) WITH (method = {method})""")
    vdb.insert(BASE[1000:], range(1000, 2000))
    assert vdb.info().vectors == 1000
    vdb.verify()
    vdb.verify("t_head")
    vdb.nearest("t WHERE id % 2 = 0", DISTANCE, 50)
    vdb.nearest("t WHERE id % 2 = 0 AND id % 30 = 0", DISTANCE, 50)
    with vdb.settings({"enable_seqscan": "off"}):
        assert "t_v" not in vdb.plan(f"SELECT id FROM t ORDER BY {DISTANCE} LIMIT 10")

    for count in (10, None):
        vdb.nearest("t", "v[1:4] <=> '{1,2,3,4}'", count, "t_head", recall=0.8 if count else 1)
    similar = "SELECT id FROM t WHERE pushidx.similar(v[1:4], '{1,2,3,4}', 0.9) ORDER BY id"
    assert vdb.indexed(similar, "t_head") == vdb.scanned(similar) != []


@every_method
@pytest.mark.parametrize("dims", [3072, 16000])
def test_wide_vectors(vdb, dims, method):
    base, queries = ordinary(80, dims), ordinary(2, dims, seed=1)
    vdb.table(base[:50])
    vdb.index(method, "cosine")
    vdb.sql("DELETE FROM t WHERE id < 20")
    vdb.sql("VACUUM t")
    vdb.insert(base[50:], range(50, 80))
    assert vdb.info()[1:3] == (dims, 60)
    vdb.verify()
    assert vdb.recall("cosine", base[20:], queries, range(20, 80)) >= 0.9


def test_many_lists_on_an_empty_table(vdb):
    base = ordinary(500, 1536)
    vdb.table(base[:0])
    vdb.sql("SET maintenance_work_mem = '64MB'")
    vdb.index("ivf", options="lists = 300")
    assert vdb.nearest("t", f"v <-> {literal(base[0])}") == []
    vdb.insert(base)
    assert vdb.info().lists == 0
    assert vdb.recall("l2", base, ordinary(5, 1536, seed=1)) == 1


@every_method
def test_one_vector_many_times(vdb, method):
    vdb.table(np.tile(BASE[0], (3000, 1)))
    vdb.index(method)
    vdb.insert(np.tile(BASE[0], (1000, 1)), range(3000, 4000))
    vdb.insert(BASE[1:100], range(4000, 4099))
    vdb.sql("DELETE FROM t WHERE id % 4 = 0")
    vdb.sql("VACUUM t")
    assert vdb.info().vectors == vdb.value("SELECT count(*) FROM t")
    for count in (10, 3010):
        vdb.nearest("t", f"v <-> {literal(BASE[0])}", count)
    assert_sound(vdb)


@every_method
def test_vacuum_of_half_and_then_all(vdb, method):
    vdb.table(BASE)
    vdb.index(method)
    size = vdb.size()
    vdb.sql("DELETE FROM t WHERE id >= 1000")
    vdb.sql("VACUUM t")
    assert vdb.info().vectors == 1000
    assert vdb.recall("l2", BASE[:1000], QUERIES) >= 0.95
    vdb.sql("DELETE FROM t")
    vdb.sql("VACUUM t")
    assert vdb.info().vectors == 0 and vdb.nearest("t", DISTANCE) == []
    vdb.insert(BASE)
    assert vdb.recall("l2", BASE, QUERIES) >= 0.95
    assert vdb.size() <= 1.25 * size


@pytest.mark.parametrize("method", [
    "hnsw", "ivf", *(pytest.param(kind, marks=pytest.mark.slow) for kind in PROFILED)])
def test_builds_are_deterministic(vdb, method):
    base = ordinary(3000, 400)  # its codes alone outgrow the least memory
    base[:1000] = base[:1000] / 20 + np.repeat(base[-50:], 20, 0)  # clusters that need raising

    def build(order=range(3000), seed="one", workers=0, **settings):
        vdb.sql("DROP TABLE IF EXISTS t")
        vdb.sql(f"CREATE TABLE t (id int, v real[]) WITH (parallel_workers = {workers})")
        vdb.insert(base[order], order)
        with vdb.settings({"max_parallel_maintenance_workers": 3} | settings):
            vdb.index(method, "cosine", f"seed = '{seed}'")
        return *vdb.structure(), vdb.fingerprint()

    first = build()
    assert any(neighbors or cluster for _, cluster, neighbors in first[1])
    same = {
        "row order": build(np.random.RandomState(0).permutation(3000)) == first,
        "memory": build(maintenance_work_mem="1MB") == first,
        "workers": build(workers=2, maintenance_work_mem="256MB") == first,
        "workers, little memory": build(workers=1, maintenance_work_mem="1MB") == first,
        "kernel": build(**{"pushidx.kernel": "portable"}) == first,
        "another seed differs": build(seed="two")[2] != first[2],
    }
    assert all(same.values()), same


@approximate_methods
def test_the_default_seed_survives_reindex_concurrently(vdb, method):
    vdb.table(BASE)
    vdb.index(method)
    before = vdb.info().seed, vdb.structure()
    vdb.sql("REINDEX INDEX CONCURRENTLY t_v")
    assert (vdb.info().seed, vdb.structure()) == before


@every_method
def test_the_fingerprint_follows_the_vectors_and_not_their_rows(vdb, method):
    """Under cosine, multiples of a vector are all but equal; any of them may come first."""
    base = np.vstack([BASE[:100] * factor for factor in (1, 1, 3, 7, 0)])

    def build(order):
        vdb.sql("DROP TABLE IF EXISTS t")
        vdb.table(base[order])
        vdb.index(method, "cosine")
        return vdb.fingerprint()

    seen = {build(np.random.RandomState(seed).permutation(500)) for seed in range(3)}
    assert len(seen) == 1
    for change in ("INSERT INTO t SELECT * FROM t WHERE v[1] <> 0 LIMIT 1",
                   "UPDATE t SET v[1] = 1 WHERE id = 7", "DELETE FROM t WHERE v[1] = 0"):
        vdb.sql(change)
        vdb.sql("VACUUM (INDEX_CLEANUP ON) t")
        seen.add(vdb.fingerprint())
    assert len(seen) == 4


def test_long_names_keep_their_seeds(vdb):
    names = ["x" * 62 + end for end in "ab"] + ["ü" * 31, "t_ccnew"]
    vdb.table(BASE[:50])
    for name in names:
        vdb.sql(f'CREATE INDEX CONCURRENTLY "{name}" ON t USING pushidx (v)')

    def seeds():
        return [vdb.rows_from("index_info", f'"{name}"')[0].seed for name in names]

    before = seeds()
    for what in ("TABLE t", f"INDEX CONCURRENTLY {names[1]}", "TABLE CONCURRENTLY t",
                 f"INDEX CONCURRENTLY {names[0]}", "TABLE CONCURRENTLY t"):
        vdb.sql(f"REINDEX {what}")
        assert seeds() == before


def watch_build(db, method, sample):
    """Build t_v in another session, and return the samples taken meanwhile."""
    builder = db.connect()
    builder.sql("SELECT '{1}'::real[] <-> '{1}'")
    with builder.settings(db.assigned):
        samples = [sample(builder.pid)]
        build = db.threads.submit(builder.index, method)
        until(lambda: samples.append(sample(builder.pid)) or build.done(), timeout=150)
        build.result()
    return samples


@pytest.mark.slow
@approximate_methods
def test_a_build_stays_within_its_memory(vdb, method):
    def private_kb(pid):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    if not Path("/proc/self/status").exists():
        pytest.skip("needs Linux")
    vdb.table(ordinary(6000, 2000), "UNLOGGED")  # 12 MB at a byte a dimension
    with vdb.settings({"maintenance_work_mem": "4MB", "max_parallel_maintenance_workers": "0"}):
        samples = watch_build(vdb, method, private_kb)
    assert max(samples) - samples[0] < 4096 + 4096  # the catalog caches and sorts fill too


@approximate_methods
def test_progress_and_workers(vdb, method):
    vdb.table(ordinary(20_000, 64), "UNLOGGED")
    vdb.sql("ALTER TABLE t SET (parallel_workers = 1)")
    with vdb.settings({"maintenance_work_mem": "256MB"}):
        samples = watch_build(vdb, method, lambda pid: vdb.sql("""
            SELECT phase, tuples_done + blocks_done AS done,
                EXISTS (SELECT FROM pg_stat_activity WHERE leader_pid = p.pid) AS helped
            FROM pg_stat_progress_create_index p WHERE pid = %s""", pid))
    rows = sum(samples, [])
    assert any(row.phase.startswith("building index: ") and row.done for row in rows)
    assert method != "hnsw" or any(row.helped for row in rows)


def test_a_build_can_be_cancelled(vdb):
    vdb.table(ordinary(20_000), "UNLOGGED")
    vdb.sql("ALTER TABLE t SET (parallel_workers = 1); SET statement_timeout = '100ms'")
    with fails("57014"):
        vdb.sql("CREATE INDEX ON t USING pushidx (v) WITH (ef_construction = 500)")


@every_method
@pytest.mark.parametrize("start", [
    "built", pytest.param("empty", marks=pytest.mark.slow), "concurrently"])
def test_inserts_deletes_and_vacuum_at_once(vdb, start, method):
    vdb.table(BASE[:0 if start == "empty" else 1000])
    if start != "concurrently":
        vdb.index(method)
    stop = threading.Event()

    def write(session, number):
        for turn in range(40):
            first = 100_000 * number + 20 * turn
            fresh = ordinary(20, seed=first)
            fresh[:3] = BASE[turn % 5]  # the writers meet on these
            session.insert(fresh, range(first, first + 20))
            session.sql(f"DELETE FROM t WHERE id % 3 = {number - 1} AND id % 97 = {turn}")

    def search(turn):
        for limit in ("LIMIT 15", ""):
            rows = reader.sql(f"""SELECT id, {DISTANCE} AS d, (SELECT count(*) FROM t) AS total
                                  FROM t ORDER BY d {limit}""")
            assert [row.d for row in rows] == sorted(row.d for row in rows)
            for row in rows[:1]:
                assert len(set(rows)) == len(rows) == (min(15, row.total) if limit else row.total)

    reader, cleaner, checker = vdb.connect(), vdb.connect(), vdb.connect()
    reader.sql("SET enable_seqscan = off; SET enable_sort = off")
    writers = [vdb.threads.submit(write, vdb.connect(), number) for number in (1, 2, 3)]
    others = []
    try:
        if start == "concurrently":
            vdb.index(method, how="CONCURRENTLY")
        others = [vdb.threads.submit(repeat_until, stop, step)
                  for step in (search, lambda _: cleaner.sql("VACUUM (INDEX_CLEANUP ON) t"),
                               lambda _: checker.verify())]
        for writer in writers:
            writer.result()
    finally:
        stop.set()
    for other in others:
        other.result()

    vdb.sql("VACUUM (INDEX_CLEANUP ON) t")
    assert_sound(vdb)
    ids, base = zip(*vdb.sql("SELECT id, v FROM t"))
    assert vdb.info().vectors == len(ids)
    assert vdb.recall("l2", np.array(base, "f4"), QUERIES, ids) >= 0.93


def test_recovery():
    """Redo checks each page it makes against the one the server had written."""
    settings = {"wal_consistency_checking": "generic", "max_wal_size": "4GB"}
    wide, tables = ordinary(12, 9000), [f"{method}_{start}" for method in METHODS
                                        for start in ("built", "empty", "wide", "unlogged")]

    def state(db, name):
        db.sql(f"ALTER TABLE {name} RENAME TO t; ALTER INDEX {name}_v RENAME TO t_v")
        distance = f"v <-> {literal(wide[0])}" if "wide" in name else DISTANCE
        assert_sound(db, distance)
        found = db.info(), db.structure(), db.fingerprint(), db.nearest("t", distance)
        db.sql(f"ALTER TABLE t RENAME TO {name}; ALTER INDEX t_v RENAME TO {name}_v")
        return found

    with vector_cluster(settings) as cluster, vector_session(cluster) as db:
        for name in tables:
            method, start = name.split("_")
            base = wide if start == "wide" else BASE[:600]
            third = len(base) // 3
            db.table(base[:0 if start == "empty" else third], "UNLOGGED" * (start == "unlogged"))
            db.index(method)
            db.insert(base[third:2 * third], range(third, 2 * third))
            db.sql("INSERT INTO t VALUES (-1, NULL); DELETE FROM t WHERE id % 4 = 0")
            db.sql("VACUUM t")
            db.insert(base[2 * third:], range(2 * third, 3 * third))
            db.sql("INSERT INTO t SELECT id + 1000, v FROM t WHERE id % 50 = 1")
            db.sql(f"ALTER TABLE t RENAME TO {name}; ALTER INDEX t_v RENAME TO {name}_v")
        before = {name: state(db, name) for name in tables}

        # One writer is cut off in the middle of a statement.
        db.table(BASE[:100])
        db.index("hnsw")
        writing = db.threads.submit(db.connect().sql, """INSERT INTO t SELECT -n,
            v[2:] || (n % 1000 / 100.0)::real FROM t, LATERAL (SELECT generate_series(1, 1e6)) s (n)
            """)
        size = db.size()
        until(lambda: db.size() > size + 8192)
        db.sql("CREATE TABLE flushed ()")
        cluster.stop("immediate")
        assert isinstance(writing.exception(), psycopg.Error)
        cluster.start()
        assert "redo done" in cluster.log()

        db.others.append(after := Vectors(cluster))
        assert_sound(after)
        after.sql("VACUUM t")
        after.insert(BASE[100:], range(100, 2000))
        assert after.recall("l2", BASE, QUERIES) >= 0.95
        after.sql("DROP TABLE t")
        for name in tables:
            if name.endswith("unlogged"):
                assert state(after, name)[0].vectors == 0
                after.insert(BASE[:50], table=name)
                assert state(after, name)[0].vectors == 50
            else:
                assert state(after, name) == before[name], name
