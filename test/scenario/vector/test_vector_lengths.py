"""An index that VACUUM has emptied takes vectors of any length; failed growth wastes no pages."""

import psycopg
import pytest

from client import fails, until
from cluster import Standby
from vectors import (METHODS, every_method, fault, literal, meanwhile, ordinary, vector_cluster,
                     vector_session)


@pytest.fixture(scope="module")
def redo_server():
    with vector_cluster({"wal_consistency_checking": "generic", "wal_keep_size": "1GB"}) as cluster:
        yield cluster


@pytest.fixture
def cdb(redo_server):
    with vector_session(redo_server) as session:
        session.tolerated += ["terminated by signal 9", "fault point"]
        yield session


def empty(db):
    db.sql("DELETE FROM t WHERE v IS NOT NULL")
    db.sql("VACUUM (INDEX_CLEANUP on, TRUNCATE off) t")


def assert_whole(db, vectors):
    assert (db.info().dims, db.info().vectors) == vectors.shape[::-1]
    db.verify()
    db.nearest("t", f"v <=> {literal(vectors[0] + 0.5)}", None, recall=1)
    db.nearest("t", f"v <=> {literal(vectors[0] + 0.5)}")


@every_method
def test_an_emptied_index_takes_any_length(vdb, method):
    vdb.table(ordinary(100, 8))
    vdb.sql("INSERT INTO t VALUES (-1, NULL)")
    vdb.index(method, "cosine")
    for dims in (3, 9000, 8, 8):
        vectors = ordinary(12, dims)
        empty(vdb)
        assert vdb.info().dims is None
        assert vdb.nearest("t", f"v <=> {literal(vectors[0])}") == [-1]
        assert vdb.indexed(f"SELECT FROM t WHERE v <=> {literal(vectors[0])} < 1") == []
        vdb.insert(vectors)
        assert_whole(vdb, vectors)
        with fails("22000", f"{dims} dimensions"):
            vdb.insert(ordinary(1, 4))


@every_method
@pytest.mark.parametrize("first", ["{1,2,3}", "{0,0,0}"])
def test_a_vector_holds_the_length_until_it_is_vacuumed(vdb, first, method):
    vdb.table(ordinary(0))
    vdb.index(method, "cosine")
    writer = vdb.connect()
    with writer.conn.transaction(force_rollback=True):
        writer.sql(f"INSERT INTO t VALUES (1, '{first}')")
        empty(vdb)
        with fails("22000", "3 dimensions"):
            vdb.insert(ordinary(1, 4))
    empty(vdb)
    vdb.insert(ordinary(5, 4))
    assert_whole(vdb, ordinary(5, 4))


def test_open_scans_outlive_a_change_of_length_also_on_a_standby(cdb, launch):
    """Each has read the metapage, and has further sweeps to make."""
    standby = launch(Standby(cdb.server))
    for method in METHODS:
        cdb.sql("DROP TABLE IF EXISTS t")
        cdb.table(ordinary(100, 8))
        cdb.sql("INSERT INTO t SELECT -n, NULL FROM generate_series(1, 1200) n")
        cdb.index(method, "cosine")
        empty(cdb)
        standby.catch_up()
        readers = cdb.connect(), cdb.connect(standby)
        for reader in readers:
            reader.sql(f"""SET enable_seqscan = off; BEGIN; DECLARE scan CURSOR FOR
                           SELECT id FROM t ORDER BY v <=> {literal(ordinary(1, 8)[0])}""")
            assert len(reader.sql("FETCH 3 scan")) == 3
        cdb.insert(ordinary(50, 300))
        standby.catch_up()
        for reader in readers:
            assert len(reader.sql("FETCH ALL scan")) == 1197
            reader.sql("COMMIT")
            assert_whole(reader, ordinary(50, 300))
            assert reader.fingerprint() == cdb.fingerprint()


@every_method
def test_writers_of_two_lengths_race_with_vacuum_and_readers(vdb, method):
    vdb.table(ordinary(0))
    vdb.index(method, "cosine")
    successes = []

    def step(dims, action):
        session, vectors = vdb.connect(), ordinary(3, dims)
        session.sql("SET enable_seqscan = off")

        def run(turn):
            try:
                action(session, vectors)
            except psycopg.errors.DataException as error:
                assert "dimensions" in str(error)
        return run

    def write(session, vectors):
        session.insert(vectors)
        assert session.value("SELECT count(DISTINCT cardinality(v)) FROM t") <= 1
        session.verify()
        session.sql("DELETE FROM t WHERE cardinality(v) = %s", vectors.shape[1])
        if successes[-1:] != [vectors.shape[1]]:
            successes.append(vectors.shape[1])
        until(lambda: session.sql("VACUUM (INDEX_CLEANUP on, TRUNCATE off) t")
              or session.info().dims != vectors.shape[1])

    def read(session, vectors):
        session.sql(f"SELECT id FROM t ORDER BY v <=> {literal(vectors[0])} LIMIT 5")

    with meanwhile(vdb, step(3, write), step(200, write), step(3, read)) as wait:
        wait(lambda: len(successes) > 6)
    vdb.verify()


@pytest.mark.parametrize("point", ["index_restart", "index_centre"])
def test_a_crash_while_the_length_changes(cdb, point):
    cdb.table(ordinary(100, 8))
    cdb.index("ivf", "cosine")
    empty(cdb)
    writer = cdb.connect()
    with fault(cdb.server, f"pause_{point}"):
        cdb.threads.submit(writer.insert, ordinary(1, 3))
        until(lambda: cdb.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        cdb.sql("CREATE TABLE flushed ()")
        cdb.server.crash(writer.pid)
    after = cdb.connect()
    after.insert(ordinary(20, 5))
    assert_whole(after, ordinary(20, 5))


@every_method
def test_growth_that_fails_wastes_no_pages(vdb, method):
    """The oracle is the size of an index that grew undisturbed."""
    vdb.tolerated.append("fault point")
    sizes = []
    for failures in (0, 5):
        vdb.sql("DROP TABLE IF EXISTS t")
        vdb.table(ordinary(0))
        vdb.index(method, "cosine")
        with fault(vdb.server, "fail_index_extend"):
            for _ in range(failures):
                with fails("XX000", "fault point"):
                    vdb.insert(ordinary(2, 5000))
        vdb.insert(ordinary(2, 5000))
        vdb.verify()
        sizes.append(vdb.size())
    assert sizes[0] == sizes[1]
