"""Crashes, standbys and damaged files."""

import itertools
import random
import re
import struct
import time
from contextlib import closing, suppress

import numpy as np
import psycopg
import pytest

from client import fails, until
from cluster import Standby
from conftest import TROUBLE
from vectors import (METHODS, PROFILE_DIMS, PROFILED, TORTURE, Vectors, every_profile, fault,
                     literal, meanwhile, method_options, ordinary, vector_cluster, vector_session)

BASE = ordinary(3000, PROFILE_DIMS)
DISTANCE = f"v <-> {literal(BASE[0] + 0.5)}"
PAGE, HEADER = 8192, 24

INSERT = "INSERT INTO t SELECT id + 1000, v[2:] || n::real FROM t, generate_series(1, 9) n"
FIRST = "INSERT INTO empty SELECT * FROM t"
VACUUM = "VACUUM (INDEX_CLEANUP ON) t"
POINTS = [
    ("index_centre", FIRST, METHODS), ("index_extend", INSERT, METHODS),
    ("insert_details", INSERT, ["hnsw", "exact"]), ("insert_node", INSERT, METHODS),
    ("insert_block", INSERT, ["ivf"]), ("insert_link", INSERT, ["hnsw"]),
    ("insert_entry", FIRST, ["hnsw"]), ("vacuum_remove", VACUUM, METHODS),
    ("vacuum_doom", VACUUM, ["hnsw"]), ("vacuum_repair", VACUUM, ["hnsw"]),
    ("vacuum_free", VACUUM, METHODS), ("vacuum_finish", VACUUM, METHODS),
    ("build_stored", "REINDEX INDEX t_v", METHODS), ("build_logged", "REINDEX INDEX t_v", METHODS),
]
CRASHES = [pytest.param(*row, id=row[0]) for row in POINTS] + [
    pytest.param(point, statement, [kind for kind in PROFILED if kind.split("_")[0] in methods],
                 id=f"{point}-profiles", marks=[] if point == "insert_node" else [pytest.mark.slow])
    for point, statement, methods in POINTS]
with_profiles = pytest.mark.parametrize("methods", [
    pytest.param(METHODS, id="methods"),
    pytest.param(PROFILED, id="profiles", marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def checked_server():
    """Redo compares each page that it makes with the one that the server had written."""
    settings = {"wal_consistency_checking": "generic", "max_wal_size": "4GB",
                "wal_keep_size": "1GB", "shared_buffers": "32MB"}
    with vector_cluster(settings) as cluster:
        yield cluster


@pytest.fixture
def cdb(checked_server):
    with vector_session(checked_server) as session:
        session.tolerated.append("terminated by signal 9")
        yield session


def enter(db, method, server=None):
    """A new session whose t is the one in this method's schema."""
    session = db.connect(server)
    session.sql(f"SET search_path = {method}, ext")
    return session


def create(db, method, vectors):
    db.sql(f"DROP SCHEMA IF EXISTS {method} CASCADE; CREATE SCHEMA {method}")
    session = enter(db, method)
    session.table(vectors)
    session.index(method, columns=", (id % 3)")
    return session


def assert_whole(session):
    session.verify()
    session.nearest("t", DISTANCE, None, recall=1)
    session.nearest("t", DISTANCE)
    session.nearest("t WHERE id % 3 = 1", DISTANCE)


@pytest.mark.parametrize("point, statement, methods", CRASHES)
def test_a_crash_at_each_point(cdb, point, statement, methods):
    sessions = [create(cdb, method, np.vstack([BASE[:200], BASE[:20]])) for method in methods]
    for session, method in zip(sessions, methods):
        session.sql(f"""CREATE TABLE empty (LIKE t); DELETE FROM t WHERE id % 3 = 0;
                        CREATE INDEX empty_v ON empty USING pushidx (v)
                        WITH ({method_options(method)})""")
    with fault(cdb.server, f"pause_{point}"):
        for session in sessions:
            cdb.threads.submit(session.sql, statement)
        until(lambda: len(methods) == cdb.value("""SELECT count(*) FROM pg_stat_activity
                                                   WHERE wait_event = 'PgSleep'"""))
        cdb.sql("CREATE TABLE flushed ()")  # so that recovery gets as far as they did
        cdb.server.crash(sessions[0].pid)

    for method in methods:
        session = enter(cdb, method)
        assert_whole(session)
        session.verify("empty_v")
        session.sql(VACUUM)
        session.sql(f"{FIRST}; INSERT INTO t SELECT -id, v FROM t WHERE id < 30")
        session.sql("VACUUM (INDEX_CLEANUP ON) empty")
        assert_whole(session)
        session.verify("empty_v")
        assert session.info().vectors == 146 + 20


@pytest.mark.parametrize("type", ["real[]", "vector", "halfvec"])
def test_filter_columns_of_each_type_of_vector_through_a_crash_and_a_refit(cdb, type):
    if type != "real[]":
        if not cdb.sql("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
            pytest.skip("pgvector is not installed")
        cdb.sql("CREATE EXTENSION pushidx_pgvector CASCADE")
    method = {"real[]": "exact", "vector": "hnsw", "halfvec": "ivf"}[type]
    cdb.table(BASE[:950])
    cdb.sql(f"""ALTER TABLE t ALTER v TYPE {type};
                CREATE INDEX t_v ON t USING pushidx (v {type.strip('[]')}_l2_ops, id,
                                                     ((id % 7)::text)) WITH (method = {method})""")
    more = "INSERT INTO t SELECT id + 1000 * {}, v FROM t WHERE id < 40"

    def assert_selects(session):
        session.verify()
        for where in "(id % 7)::text = '3'", "id >= 900 AND (id % 7)::text IN ('1', '2')":
            for count in 10, None:
                session.nearest(f"t WHERE {where}", f"{DISTANCE}::real[]::{type}", count, recall=1)

    cdb.sql(more.format(1))
    with fault(cdb.server, "pause_insert_node"):
        writer = cdb.connect()
        cdb.threads.submit(writer.sql, more.format(2))
        until(lambda: cdb.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        cdb.sql("CREATE TABLE flushed ()")
        cdb.server.crash(writer.pid)
    session = cdb.connect()
    assert_selects(session)
    for statement in "DELETE FROM t WHERE id % 5 = 0", VACUUM, more.format(3):
        session.sql(statement)
    assert_selects(session)

    with fault(cdb.server, "pause_refit_built"):
        refit = cdb.threads.submit(cdb.connect().sql, "CALL pushidx.refit('t_v')")
        until(lambda: session.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        session.sql(more.format(4))
    refit.result()
    assert_selects(session)


def churn(session, committed, numbers):
    """A step that adds ten rows, some of them copies, and takes out older ones."""
    def step(turn):
        first = 1000 + 10 * next(numbers)
        session.insert(BASE[first // 2 % 2990:][:10], range(first, first + 10))
        committed.append(first)
        session.sql("DELETE FROM t WHERE id BETWEEN 200 AND %s", first - 300)
    return step


@pytest.mark.torture
@pytest.mark.timeout(1800)
@with_profiles
def test_crashes_at_random_moments(cdb, methods):
    rng, numbers = random.Random(0), {method: itertools.count() for method in methods}
    for method in methods:
        create(cdb, method, BASE[:300])

    def run(step):
        with suppress(psycopg.OperationalError):
            for turn in itertools.count():
                step(turn)

    for _ in range(100 if TORTURE else 2):
        committed = {method: [] for method in methods}
        writers = [enter(cdb, method) for method in methods]
        steps = [churn(writer, committed[method], numbers[method])
                 for writer, method in zip(writers, methods)]
        steps += [lambda _, cleaner=enter(cdb, method): cleaner.sql(VACUUM) for method in methods]
        futures = [cdb.threads.submit(run, step) for step in steps]
        until(lambda: all(committed.values()))
        time.sleep(rng.random() / 3)
        cdb.server.crash(rng.choice(writers).pid)
        for future in futures:
            future.result()
        for method in methods:
            session, last = enter(cdb, method), committed[method][-1]
            assert_whole(session)
            assert {*range(last, last + 10)} <= {
                row.id for row in session.indexed(f"SELECT id FROM t ORDER BY {DISTANCE}")}
            session.conn.close()


@pytest.fixture
def standby(cdb):
    with Standby(cdb.server) as server:
        yield server
        assert not TROUBLE.search(server.log())


@pytest.mark.slow
@pytest.mark.torture
@pytest.mark.timeout(1800)
@with_profiles
def test_a_standby_answers_while_it_replays_vacuum(cdb, standby, methods):
    """Slots and TIDs are used again all the while.  A conflict may cancel a query, no more."""
    enough = 1000 if TORTURE else 10
    for method in methods:
        writer, cleaner = create(cdb, method, BASE[:300]), enter(cdb, method)
        tries, answers, committed = [], [], []

        def read(turn):
            try:
                with closing(Vectors(standby)) as reader:
                    reader.sql(f"SET search_path = {method}, ext")
                    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
                    assert_whole(reader)
                answers.append(turn)
            except psycopg.OperationalError as error:
                assert re.search("conflict with recovery|connection", str(error))
            tries.append(turn)

        steps = (churn(writer, committed, itertools.count()), read,
                 lambda _: cleaner.sql("VACUUM (INDEX_CLEANUP ON, TRUNCATE off) t"))
        # On a busy machine the short delay cancels most queries, and the long one makes up for it.
        for delay, counted in ("100ms", tries), ("1min", answers):
            if len(counted) > enough:
                break
            standby.catch_up()
            standby.configure({"max_standby_streaming_delay": delay})
            with meanwhile(cdb, *steps) as wait:
                wait(lambda: len(counted) > enough and len(committed) > 3 * enough,
                     timeout=6 * enough)
        standby.catch_up()
        replica = enter(cdb, method, standby)
        assert (replica.fingerprint(), replica.info()) == (writer.fingerprint(), writer.info())
        assert_whole(replica)


def test_a_standby_still_finds_rows_that_the_primary_has_marked_dead(cdb, standby):
    """The table's one page has room to spare, so nothing prunes it and no conflict arises."""
    writer = create(cdb, "hnsw", BASE[:10])
    standby.catch_up()
    reader = enter(cdb, "hnsw", standby)
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    writer.sql("DELETE FROM t WHERE id >= 5")
    assert len(writer.nearest("t", DISTANCE)) == 5
    writer.sql("CREATE TABLE flushed ()")
    standby.catch_up()
    assert len(reader.nearest("t", DISTANCE, None, recall=1)) == 10
    reader.sql("COMMIT")
    assert_whole(reader)


@with_profiles
def test_a_standbys_open_scan_outlives_the_reuse_of_slots_and_tids(cdb, standby, methods):
    """The scan holds entries of dead rows, whose slots and TIDs then go to the nearest rows."""
    for method in methods:
        writer = create(cdb, method, BASE[:600])
        writer.sql("DELETE FROM t WHERE id >= 300")
        # Prune before the scan has a pin, which replay would wait for.
        writer.sql("VACUUM (INDEX_CLEANUP off, TRUNCATE off) t")
        standby.catch_up()
        reader, query = enter(cdb, method, standby), f"SELECT id FROM t ORDER BY {DISTANCE}"
        truth = reader.scanned(query)
        with reader.settings({"enable_seqscan": "off"}), reader.conn.transaction():
            reader.sql(f"DECLARE scan CURSOR FOR {query}")
            rows = reader.sql("FETCH 3 scan")
            writer.sql("VACUUM (TRUNCATE off) t")
            assert writer.info().vectors == 300
            writer.insert(BASE[0] + 0.5 + BASE[:300] / 1000, range(1000, 1300))
            standby.catch_up()
            assert rows + reader.sql("FETCH ALL scan") == truth

    # A refit leaves out rows that a standby's older snapshot can see.
    standby.configure({"hot_standby_feedback": "on"})
    until(lambda: cdb.value("SELECT backend_xmin FROM pg_stat_replication"))
    with fails("40001", "was rebuilt"), reader.conn.transaction():
        reader.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        writer.sql("DELETE FROM t WHERE id = 0")
        writer.sql("CALL pushidx.refit('t_v')")
        standby.catch_up()
        reader.indexed(query)
    assert_whole(enter(cdb, method, standby))
    for statement in ("CALL pushidx.refit('t_v')", "SELECT pushidx.export_state('t_v', 'x')"):
        with fails("25006"):
            reader.sql(statement)


def test_a_standbys_transactions_go_on_through_a_refit(cdb, standby):
    """They have all their locks, so nothing makes them hear that the index has another file."""
    writer = create(cdb, "exact", BASE[:50])
    standby.configure({"hot_standby_feedback": "on", "max_standby_streaming_delay": "-1"})
    until(lambda: cdb.value("SELECT backend_xmin FROM pg_stat_replication"))
    standby.catch_up()
    fresh, old, newcomer = (enter(cdb, "exact", standby) for _ in range(3))
    for reader, level in ((fresh, "READ COMMITTED"), (old, "REPEATABLE READ")):
        reader.sql(f"""SET enable_seqscan = off; BEGIN ISOLATION LEVEL {level};
                       PREPARE nearest AS SELECT id FROM t ORDER BY {DISTANCE} LIMIT 1""")
        before = [reader.value("EXECUTE nearest") for _ in range(2)][-1]
    with fault(cdb.server, "pause_refit_dead"):
        call = cdb.threads.submit(enter(cdb, "exact").sql, "CALL pushidx.refit('t_v')")
        until(lambda: cdb.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        writer.insert(BASE[:1] + 0.5, [-1])
        standby.catch_up()
        assert (fresh.value("EXECUTE nearest"), old.value("EXECUTE nearest")) == (-1, before)
    call.result()

    # The drop of the old file waits for them, and keeps nobody else waiting.
    writer.sql("CREATE TABLE flushed ()")
    until(lambda: newcomer.sql("SELECT FROM pg_locks WHERE NOT granted"))
    assert newcomer.nearest("t", DISTANCE, 1) == [-1]
    for reader in (fresh, old):
        reader.sql("COMMIT")
    standby.catch_up()
    assert_whole(old)


@pytest.mark.slow
@pytest.mark.torture
@pytest.mark.parametrize("method", METHODS + PROFILED)
def test_refits_that_are_cancelled_at_random_among_all_kinds_of_users(cdb, standby, method):
    rng, files = random.Random(method), set()
    owner = create(cdb, method, BASE[:200])
    standby.configure({"hot_standby_feedback": "on", "max_standby_streaming_delay": "-1"})
    until(lambda: cdb.value("SELECT backend_xmin FROM pg_stat_replication"))
    standby.catch_up()
    bulk, single, cleaner, reader = (enter(cdb, method) for _ in range(4))
    remote = enter(cdb, method, standby)
    query = f"SELECT {DISTANCE} FROM t ORDER BY 1"

    def refit(turn):
        owner.sql(f"SET statement_timeout = {rng.choice([0, 0, 2, 10, 30, 100, 300])}")
        for statement in ("CALL pushidx.refit('t_v')", "RESET statement_timeout"):
            with suppress(psycopg.errors.QueryCanceled):
                owner.sql(statement)
        files.add(cleaner.value("SELECT pg_relation_filenode('t_v')"))

    def write_many(turn):
        bulk.sql("BEGIN; DELETE FROM t WHERE id >= 1000")
        bulk.insert(BASE[turn % 50:][:100] + turn, range(1000, 1100))
        bulk.sql("PREPARE TRANSACTION 'bulk'")
        bulk.sql(f"{rng.choice(['COMMIT', 'ROLLBACK'])} PREPARED 'bulk'")

    def write_one(turn):
        single.sql(f"""BEGIN; SAVEPOINT s; INSERT INTO t SELECT -1, v FROM t LIMIT 1; ROLLBACK TO s;
                       UPDATE t SET v[1] = v[1] + {turn % 2} WHERE id = {turn % 200}; COMMIT""")
        if turn % 10 == 0:
            single.sql("VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF) t")

    def read(session):
        with suppress(*[psycopg.errors.SerializationFailure] * (session is remote)):
            with session.conn.transaction():
                session.sql(f"""SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                    SET LOCAL enable_seqscan = off; DECLARE scan CURSOR FOR {query}""")
                rows = session.sql("FETCH 3 scan")
                session.verify()
                assert rows + session.sql("FETCH ALL scan") == session.scanned(query)

    steps = refit, write_many, write_one, lambda _: read(reader), lambda _: read(remote)
    with meanwhile(cdb, *steps) as wait:
        for count in range(100 if TORTURE else 10):
            wait(lambda: len(files) > count)
    standby.catch_up()
    assert_whole(reader)
    assert_whole(remote)


def test_a_standbys_transaction_does_not_go_on_with_a_retired_index(cdb, standby):
    writer = create(cdb, "exact", BASE[:50])
    standby.catch_up()
    reader = enter(cdb, "exact", standby)
    reader.sql("SET enable_seqscan = off")
    reader.sql(f"PREPARE nearest AS SELECT id FROM t ORDER BY {DISTANCE} LIMIT 1")
    with fails("40001", "was rebuilt"), reader.conn.transaction():
        for _ in range(2):
            reader.sql("EXECUTE nearest")
        writer.sql("""UPDATE pg_index SET indisvalid = false, indisready = false
                      WHERE indexrelid = 't_v'::regclass""")    # as DROP INDEX CONCURRENTLY does
        writer.insert(BASE[:1] + 0.5, [-1])
        standby.catch_up()
        assert reader.value("EXECUTE nearest") == -1


def spoil(rng, kind, data):
    """Damage an index file at a byte that is in use, and return the block."""
    used = np.flatnonzero(np.frombuffer(data, "u1"))
    used = used[used % PAGE >= HEADER]
    block = rng.choice(sorted({*(used // PAGE).tolist()}))
    at, start = int(rng.choice(used[used // PAGE == block])), block * PAGE
    if kind == "flip":
        data[at] ^= 1 << rng.randrange(8)
    elif kind == "noise":
        for _ in range(200):
            data[start + rng.randrange(HEADER, PAGE)] = rng.choice([0, 1, 2, 127, 255])
    elif kind == "words":
        for at in range(start + HEADER, start + PAGE, 4):
            if rng.random() < 0.05:
                data[at:at + 4] = struct.pack("=I", rng.choice([0, 1, 50, 2 ** 32 - 1, 0x7FF80000]))
    elif kind == "header":
        data[start + rng.randrange(10, 20)] ^= 1 << rng.randrange(8)
    elif kind == "zero":
        data[start:start + PAGE] = bytes(PAGE)
    else:
        del data[at:]
    return block


@pytest.mark.torture
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(40 if TORTURE else 1))
@pytest.mark.parametrize("methods", [METHODS, PROFILED], ids=["methods", "profiles"])
def test_damaged_files(cdb, seed, methods):
    """Each case has a table of its own, so that one restart serves them all."""
    rng, cases = random.Random(seed), []
    cdb.tolerated.append(" ERROR:")
    cdb.table(np.vstack([BASE[:150], BASE[:10]]))
    cdb.sql("INSERT INTO t VALUES (-1, NULL)")
    kinds = "flip", "flip", "flip", "noise", "words", "header", "zero", "cut"
    for number, (method, kind) in enumerate(itertools.product(methods, kinds)):
        cdb.sql(f"""CREATE TABLE t{number} AS TABLE t; CREATE INDEX i{number} ON t{number}
                    USING pushidx (v real_l2_ops) WITH ({method_options(method)})""")
        cases.append((number, kind, cdb.value(f"SELECT pg_relation_filepath('i{number}')")))
    truth = cdb.scanned(f"SELECT {DISTANCE} FROM t ORDER BY 1")

    cdb.server.stop()
    blocks = []
    for _, kind, path in cases:
        data = bytearray((cdb.server.datadir / path).read_bytes())
        blocks.append(spoil(rng, kind, data))
        (cdb.server.datadir / path).write_bytes(data)
    cdb.server.start()

    db = cdb.connect()
    db.sql("""SET enable_seqscan = off; SET statement_timeout = '20s';
              SET ignore_checksum_failure = on""")  # as where there are no checksums
    for (number, kind, _), block in zip(cases, blocks):
        table, index = f"t{number}", f"'i{number}'"
        search = f"SELECT {DISTANCE} FROM {table} ORDER BY 1"
        try:
            db.verify(f"i{number}")
        except psycopg.Error as error:
            assert error.sqlstate in ("XX001", "XX002", "0A000")
            assert re.search(r"blocks? \d|format version", str(error))
            assert kind != "zero" or f"block {block}" in str(error)
        else:
            assert kind not in ("zero", "cut") and db.sql(search) == truth
        for statement in (
                search, f"{search} LIMIT 5", f"SELECT id FROM {table} WHERE {DISTANCE} < 9",
                f"SELECT pushidx.fingerprint({index}), pushidx.index_info({index})",
                f"SELECT pushidx.centroids({index}), pushidx.vector_info({index}, '(0,1)')",
                f"SELECT pushidx.export_state({index}, 'damaged')",
                f"INSERT INTO {table} SELECT id, v[2:] || 1::real FROM t WHERE id BETWEEN 0 AND 50",
                f"DELETE FROM {table} WHERE id % 2 = 0", f"VACUUM {table}"):
            try:
                db.sql(statement)
            except psycopg.Error as error:
                assert not db.conn.closed and error.sqlstate != "57014", (statement, error)
        db.sql(f"REINDEX INDEX i{number}")
        db.verify(f"i{number}")


def test_every_search_reports_a_zeroed_page_of_sketches(cdb):
    """Only the first reads the page under its lock; the others know which buffer has it."""
    block = 2  # after the metapage and the centre
    cdb.tolerated.append("XX002")
    cdb.table(BASE[:150])
    cdb.index("hnsw")
    path = cdb.server.datadir / cdb.value("SELECT pg_relation_filepath('t_v')")
    cdb.server.stop()
    with path.open("r+b") as file:
        file.seek(block * PAGE)
        file.write(bytes(PAGE))
    cdb.server.start()

    db = cdb.connect()
    db.nearest("t", DISTANCE, None, recall=1)  # a sweep reads no sketches
    db.sql("SET enable_seqscan = off; SET pushidx.ef_search = 16")
    for _ in range(3):
        with fails("XX002", f"damaged in block {block}"):
            db.sql(f"SELECT id FROM t ORDER BY {DISTANCE} LIMIT 5")


@every_profile
def test_check_index_compares_with_the_table(vdb, method):
    vdb.table(BASE[:100])
    vdb.sql("""CREATE FUNCTION f(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql
               AS 'BEGIN RETURN v; END'""")
    vdb.sql(f"CREATE INDEX t_v ON t USING pushidx (f(v)) WITH ({method_options(method)})")
    vdb.sql("UPDATE t SET id = -id WHERE id % 10 = 0")
    vdb.tolerated.append("XX002")
    redefine = """CREATE OR REPLACE FUNCTION f(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN %s; END'"""
    ready = "UPDATE pg_index SET indisready = %s WHERE indexrelid = 't_v'::regclass;"
    for change, naming in (
            (redefine % "v[2:] || v[1]", "code of another vector"), (redefine % "NULL", "NULL"),
            (f"{ready % 'false'} INSERT INTO t TABLE t LIMIT 1; {ready % 'true'}", "lacks row")):
        vdb.verify()
        with fails("XX002", naming), vdb.conn.transaction():
            vdb.sql(change)
            vdb.verify()
