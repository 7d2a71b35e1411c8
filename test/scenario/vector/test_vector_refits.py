"""Drift, refit(), and the worker that refits by itself."""

import re
import subprocess
from contextlib import contextmanager

import numpy as np
import psycopg
import pytest

from client import fails, until
from vectors import (approximate_methods, every_method, fault, literal, meanwhile, ordinary,
                     vector_cluster, vector_session)

BASE = ordinary(3000)
DISTANCE = f"v <-> {literal(BASE[0] + 0.5)}"
STEPS = "refit_created", "refit_built", "refit_swapped", "refit_dead"


@pytest.fixture(scope="session")
def refit_server():
    settings = {"shared_preload_libraries": "pushidx", "wal_level": "minimal",
                "max_wal_senders": "0", "max_replication_slots": "0"}
    with vector_cluster(settings) as cluster:
        yield cluster


@pytest.fixture
def rdb(refit_server):
    """A session on a server that preloads pushidx, and has no logical decoding."""
    with vector_session(refit_server) as session:
        settle(session)
        yield session


def file_of(db):
    return db.value("SELECT pg_relation_filenode('t_v')")


def indexes(db):
    return db.sql("""SELECT indexrelid::regclass::text, indisvalid FROM pg_index
                     WHERE indrelid = 't'::regclass ORDER BY 1""")


def worker(db):
    return next(iter(db.sql("SELECT * FROM pushidx.workers WHERE kind = 'refit'")), None)


def settle(db):
    """A commit that calls for a worker shows in the view before it returns."""
    until(lambda: worker(db) is None)


def await_pause(db):
    return until(lambda: db.column("""SELECT pid FROM pg_stat_activity
        WHERE backend_type = 'pushidx refit' AND wait_event = 'PgSleep'"""))[0]


def make_due(db):
    db.table(BASE[:100])
    db.index("ivf")
    db.insert(BASE[100:500], range(100, 500))


def assert_refitted(db):
    settle(db)
    assert indexes(db) == [("t_v", True)] and db.info().drift == 0
    db.verify()


@every_method
@pytest.mark.parametrize("fitted", [0, 999, 1000])
def test_drift_is_counted_exactly(vdb, fitted, method):
    vdb.table(BASE[:fitted])
    vdb.index(method, "cosine")
    inserts_count = method != "hnsw" or fitted < 1000
    drift = 0
    for turn in range(4):  # each turn's rows take the slots of the last one's
        vdb.insert(np.vstack([BASE[1000 + 50 * turn:][:60], BASE[:1] * 0]), range(-61, 0))
        vdb.sql("INSERT INTO t VALUES (-1, NULL)")
        with vdb.conn.transaction(force_rollback=True):
            vdb.insert(BASE[:5])
        drift += 66 * inserts_count
        vdb.sql("DELETE FROM t WHERE id < 0")
        assert vdb.info().drift == drift
        vdb.sql("VACUUM (INDEX_CLEANUP ON) t")
        drift += 66
        assert vdb.info().drift == drift


@approximate_methods
def test_a_new_version_with_the_same_vector_is_no_drift(vdb, method):
    vdb.table(ordinary(200))
    vdb.index(method)
    vdb.sql("CREATE INDEX ON t (id)")
    for change in "id = id + 1", "id = id + 1, v = v":
        for statement in f"UPDATE t SET {change}", "VACUUM t":
            vdb.sql(statement)
            assert vdb.info().drift == 0

    vdb.sql("""CREATE FUNCTION embed() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN new.v[1] = new.id; RETURN new; END';
               CREATE TRIGGER embed BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION embed();
               UPDATE t SET id = -id WHERE id < 12""")
    assert vdb.info().drift == 10
    vdb.sql("VACUUM t")
    assert vdb.info().drift == 20
    vdb.verify()


@every_method
def test_a_renewal_is_told_by_the_rows_own_previous_version(vdb, method):
    vdb.sql(f"""CREATE TABLE t (id int PRIMARY KEY, v real[], tag int DEFAULT 0, n int DEFAULT 0)
                    PARTITION BY RANGE (id);
                CREATE TABLE part PARTITION OF t DEFAULT; CREATE INDEX ON t (n);
                INSERT INTO t SELECT n, ARRAY[n % 10, 0] FROM generate_series(0, 39) n;
                CREATE INDEX t_v ON part USING pushidx ((v[1:2]), tag) WITH (method = {method})
                    WHERE tag >= 0""")
    for statement, drift in (
            ("UPDATE t SET tag = 1", 0), ("UPDATE t SET n = 1, v = v || 1::real", 0),
            ("INSERT INTO t TABLE t ON CONFLICT (id) DO UPDATE SET v = excluded.v, n = 2", 0),
            ("MERGE INTO t USING t s ON t.id = s.id WHEN MATCHED THEN UPDATE SET tag = 2", 0),
            ("WITH u AS (UPDATE t SET v = v, n = 3) SELECT", 0),
            # These rows get a vector that others have, leave the index, and enter it again.
            ("UPDATE t SET v = '{9,0}' WHERE id < 5", 10),
            ("UPDATE t SET tag = -1 WHERE id > 36", 13), ("UPDATE t SET tag = 0", 16)):
        vdb.sql(statement)
        vdb.sql("VACUUM t")
        assert vdb.info().drift == drift, statement


@every_method
def test_a_vacuum_that_fails_loses_no_drift_and_no_slots(vdb, method):
    vdb.tolerated.append("fault point")
    vdb.table(BASE[:2000])
    vdb.index(method)
    vdb.sql("DELETE FROM t WHERE id >= 1000")
    for point in ("fail_vacuum_remove:3", "fail_vacuum_free:5"):
        with fault(vdb.server, point), fails("XX000", "fault point"):
            vdb.sql("VACUUM t")
        assert vdb.info().drift == 2000 - vdb.info().vectors > 0
        vdb.verify()
    size = vdb.size()
    vdb.sql("VACUUM t")
    vdb.insert(BASE[1000:1900], range(1000, 1900))
    assert vdb.size() == size


@every_method
@pytest.mark.parametrize("kind", ["", "UNLOGGED", "TEMPORARY"])
def test_refit_keeps_all_but_the_drift(vdb, kind, method):
    described = """SELECT oid, pg_get_indexdef(oid), obj_description(oid), relowner, relpersistence
                   FROM pg_class WHERE relname = 't_v'"""
    vdb.table(BASE[:0], kind)
    vdb.sql(f"""CREATE INDEX first ON t USING pushidx (v real_l2_ops)
                    WITH (method = {method}, drift_threshold = 7) WHERE id >= 0;
                ALTER INDEX first RENAME TO t_v; COMMENT ON INDEX t_v IS 'mine';
                ALTER TABLE t OWNER TO alice""")
    vdb.insert(BASE[:400])
    before = vdb.sql(described), vdb.info().seed
    assert vdb.info().drift == 400 and vdb.info().lists == 0

    with vdb.settings({"role": "alice"}):
        vdb.sql("CALL pushidx.refit('t_v')")
    assert (vdb.sql(described), vdb.info().seed) == before and indexes(vdb) == [("t_v", True)]
    assert (vdb.info().drift, vdb.info().lists) == (0, 20 * (method == "ivf"))
    vdb.verify()
    vdb.sql(f"CREATE INDEX first ON t USING pushidx (v real_l2_ops) WITH (method = {method})")
    assert vdb.fingerprint() == vdb.fingerprint("first")


def test_refit_of_a_partitioned_index_from_a_procedure(vdb):
    vdb.sql("""CREATE TABLE t (id int, v real[]) PARTITION BY HASH (id);
               CREATE TABLE a PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
               CREATE TABLE b PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
               CREATE INDEX t_v ON t USING pushidx (v real_l2_ops) WITH (lists = 5)""")
    vdb.insert(BASE[:400])
    vdb.sql("""DO $$ DECLARE name text; BEGIN FOR name IN SELECT 't_v' LOOP
                   CALL pushidx.refit(name); END LOOP; END $$""")
    assert vdb.sql("""SELECT relid::text, lists FROM pg_partition_tree('t_v'),
        pushidx.index_info(CASE WHEN isleaf THEN relid END) WHERE isleaf ORDER BY 1""") == [
            ("a_v_idx", 5), ("b_v_idx", 5)]
    assert not vdb.warnings
    vdb.nearest("t", DISTANCE, index="a_v_idx")


def test_refit_refuses(vdb):
    vdb.table(BASE[:10])
    vdb.index("ivf")
    vdb.sql("CREATE INDEX btree ON t (id); GRANT ALL ON t TO alice")
    for argument, code in (("'btree'", "42809"), ("'t'", "42809"), ("0", "42809"),
                           ("NULL", "22023")):
        with fails(code):
            vdb.sql(f"CALL pushidx.refit({argument})")
    for settings, code in (({"role": "alice"}, "42501"),
                           ({"default_transaction_read_only": "on"}, "25006")):
        with vdb.settings(settings), fails(code):
            vdb.sql("CALL pushidx.refit('t_v')")
    with fails("25001"), vdb.conn.transaction():
        vdb.sql("CALL pushidx.refit('t_v')")


def test_expressions_run_as_the_owner_and_restricted(rdb):
    rdb.table(BASE[:100])
    rdb.sql("""CREATE FUNCTION guarded(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql AS $$
               BEGIN
                   IF current_query() ~ '^DELETE' THEN RETURN v; END IF;  -- as it is planned
                   IF current_user <> 'alice' THEN RAISE 'run as %', current_user; END IF;
                   BEGIN PERFORM set_config('role', 'postgres', true);
                   EXCEPTION WHEN insufficient_privilege THEN RETURN v; END;
                   RAISE 'not restricted';
               END $$;
               ALTER TABLE t OWNER TO alice;
               CREATE INDEX t_v ON t USING pushidx ((guarded(v) || guarded('{1}')))""")
    rdb.verify()
    rdb.sql("CALL pushidx.refit('t_v'::regclass)")
    before = file_of(rdb)
    rdb.sql("DELETE FROM t WHERE id < 60; ALTER INDEX t_v SET (drift_threshold = 0)")
    rdb.sql("VACUUM t")
    assert_refitted(rdb)
    assert file_of(rdb) != before


@pytest.mark.parametrize("body", ["plpgsql AS 'BEGIN RETURN array_append(v, 0::real); END'",
                                  "sql AS 'SELECT array_append(v, 0::real)'"],
                         ids=["called", "inlined"])
def test_a_readers_search_path_does_not_reach_the_owners_code(vdb, body):
    """Planning a query leaves the index's expression, with SQL functions inlined, in a cache."""
    vdb.table(BASE[:20, :2])
    vdb.sql(f"""CREATE FUNCTION padded(v real[]) RETURNS real[] IMMUTABLE LANGUAGE {body};
                CREATE INDEX t_v ON t USING pushidx (padded(v)) WHERE padded(v) IS NOT NULL;
                GRANT SELECT ON t TO alice; GRANT CREATE ON SCHEMA public TO alice""")
    search = "SELECT * FROM pushidx.vector_candidates('t_v', '{1,2,3}'::real[], 5)"
    truth = vdb.sql(search)
    alice = vdb.connect()
    alice.sql("""SET ROLE alice;
                 CREATE FUNCTION array_append(real[], real) RETURNS real[] IMMUTABLE
                     LANGUAGE plpgsql AS $$ BEGIN RAISE 'run as %', current_user; END $$""")
    alice.sql("SELECT FROM t")
    alice.verify()
    assert alice.sql(search) == truth and alice.call("recall", "t_v") == 1


def test_refits_at_once_take_turns(vdb):
    vdb.table(BASE[:1000])
    vdb.index("ivf")
    calls = [vdb.threads.submit(vdb.connect().sql, "CALL pushidx.refit('t_v')") for _ in range(3)]
    for call in calls:
        call.result()
    assert indexes(vdb) == [("t_v", True)]


@contextmanager
def paused_refit(db, step):
    """Hold a call of refit() at a step, and let it go on afterwards.  Yields its future."""
    caller = db.connect()
    with fault(db.server, f"pause_{step}"):
        call = db.threads.submit(caller.sql, "CALL pushidx.refit('t_v')")
        until(lambda: db.sql("SELECT FROM pg_stat_activity WHERE (pid, wait_event) = (%s, %s)",
                             caller.pid, "PgSleep"))
        yield call


def test_a_view_that_names_the_index_outlives_refits(vdb):
    make_due(vdb)
    vdb.sql("CREATE VIEW drift AS SELECT drift FROM pushidx.index_info('t_v'::regclass)")
    for _ in range(2):
        vdb.sql("CALL pushidx.refit('t_v')")
        assert vdb.value("TABLE drift") == 0
    assert "'t_v'::regclass" in vdb.value("SELECT pg_get_viewdef('drift')")


@pytest.mark.parametrize("step", STEPS)
def test_no_dump_or_copy_of_the_table_has_the_stand_in(vdb, step):
    make_due(vdb)
    with paused_refit(vdb, step) as call:
        dump = subprocess.run([vdb.server.bin("pg_dump"), "-s", "-tt", "postgres"], text=True,
                              capture_output=True, env=vdb.server.environment(), check=True)
        assert re.findall(r"CREATE INDEX (\w+)", dump.stdout) == ["t_v"]
        vdb.sql("CREATE TABLE copy (LIKE t INCLUDING ALL)")
        assert vdb.value("SELECT count(*) FROM pg_index WHERE indrelid = 'copy'::regclass") == 1
    call.result()


def test_a_snapshot_from_before_the_exchange_describes_the_same_index(vdb):
    """As pg_dump does, it lists indexes under its snapshot and asks for their present text."""
    make_due(vdb)
    listed = """SELECT pg_get_indexdef(indexrelid) FROM pg_index
                WHERE indrelid = 't'::regclass AND indisvalid"""
    before, dumper = vdb.sql(listed), vdb.connect()
    with paused_refit(vdb, "refit_validated") as call:
        dumper.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    call.result()
    assert dumper.sql(listed) == before


@every_method
def test_scans_and_inserts_that_span_the_exchange_of_files(vdb, method):
    vdb.table(BASE[:1500])
    vdb.index(method)
    query, old = f"SELECT id FROM t ORDER BY {DISTANCE}", file_of(vdb)
    truth, reader, writer = vdb.scanned(query), vdb.connect(), vdb.connect()
    with paused_refit(vdb, "refit_validated") as call:
        reader.sql(f"SET enable_seqscan = off; BEGIN; DECLARE scan CURSOR FOR {query}")
        rows = reader.sql("FETCH 3 scan")
        writer.sql("BEGIN")
        writer.insert(BASE[1500:1600], range(1500, 1600))
    until(lambda: file_of(vdb) != old)
    writer.insert(BASE[1600:1700], range(1600, 1700))
    writer.sql("COMMIT")
    assert reader.nearest("t", DISTANCE, None, recall=1) != [row.id for row in truth]
    assert rows + reader.sql("FETCH ALL scan") == truth and not call.done()
    reader.sql("COMMIT")
    call.result()
    assert vdb.info().vectors == 1700
    vdb.verify()


@pytest.mark.parametrize("step", STEPS)
def test_a_stand_in_that_is_left_over_hinders_nothing(vdb, step):
    vdb.tolerated.append("fault point")
    make_due(vdb)
    with fault(vdb.server, f"fail_{step}"), fails("XX000", "fault point"):
        vdb.sql("CALL pushidx.refit('t_v')")
    vdb.insert(BASE[500:510], range(500, 510))
    vdb.verify()
    vdb.sql("TRUNCATE t; INSERT INTO t VALUES (1, '{1,2}')")
    vdb.sql("DROP INDEX CONCURRENTLY t_v")
    assert [valid for _, valid in indexes(vdb)] == [False]


@pytest.mark.parametrize("change", ["real[]", "real[] USING v || v"])
def test_a_change_of_type_leaves_no_copy_of_a_stand_in(vdb, change):
    vdb.tolerated.append("fault point")
    make_due(vdb)
    with fault(vdb.server, "fail_refit_built"), fails("XX000", "fault point"):
        vdb.sql("CALL pushidx.refit('t_v')")
    vdb.sql(f"BEGIN; SAVEPOINT s; ALTER TABLE t ALTER v TYPE {change}; ROLLBACK TO s; COMMIT")
    assert indexes(vdb)[1:] == [("t_v", True)] and not indexes(vdb)[0].indisvalid
    vdb.sql(f"ALTER TABLE t ALTER v TYPE {change}")
    assert indexes(vdb) == [("t_v", True)]
    vdb.verify()


def test_writers_know_the_stand_in_from_a_leftover_of_any_name(vdb):
    vdb.tolerated.append("fault point")
    make_due(vdb)
    with fault(vdb.server, "fail_refit_built"), fails("XX000", "fault point"):
        vdb.sql("CALL pushidx.refit('t_v')")
    vdb.sql(f"ALTER INDEX {indexes(vdb)[0][0]} RENAME TO aside")
    with paused_refit(vdb, "refit_validated") as call:
        vdb.sql("ALTER INDEX aside RENAME TO pushidx_refit_new_1")
        vdb.insert(BASE[500:510], range(500, 510))
    call.result()
    assert vdb.info().vectors == 510
    vdb.verify()


@every_method
@pytest.mark.parametrize("begins", ["refit_created", "refit_validated"])
def test_one_statement_writes_through_the_steps_of_a_refit(vdb, begins, method):
    vdb.table(BASE[:300])
    vdb.index(method)
    old, writer = file_of(vdb), vdb.connect()
    vdb.sql("CREATE TABLE more AS TABLE t; SELECT pg_advisory_lock(1)")
    with paused_refit(vdb, begins) as call:
        write = vdb.threads.submit(writer.sql, """INSERT INTO t SELECT id + 300, v FROM more
            WHERE id <> 150 OR pg_advisory_xact_lock_shared(id / 150) IS NOT NULL""")
        until(lambda: vdb.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 1)
    until(lambda: vdb.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
    assert (file_of(vdb) != old) == (begins == "refit_validated")
    vdb.sql("SELECT pg_advisory_unlock(1)")
    write.result(), call.result()
    assert vdb.info().vectors == 600
    vdb.verify()


@pytest.mark.parametrize("name", ["pushidx_refit_new_1", "pushidx_refit_old_1"])
@pytest.mark.parametrize("flags", ["true, false", "true, true", "false, false"])
def test_what_a_refit_of_the_first_release_left_is_dropped(vdb, flags, name):
    make_due(vdb)
    vdb.sql(f"""CREATE INDEX {name} ON t USING pushidx (v real_l2_ops);
                UPDATE pg_index SET (indisvalid, indislive, indisready) = (false, {flags})
                WHERE indexrelid = '{name}'::regclass""")
    vdb.sql("CALL pushidx.refit('t_v')")
    assert indexes(vdb) == [("t_v", True)]


@pytest.mark.parametrize("step", STEPS)
def test_the_next_refit_clears_up_after_one_that_failed(vdb, step):
    vdb.tolerated.append("fault point")
    make_due(vdb)
    with fault(vdb.server, f"fail_{step}"), fails("XX000", "fault point"):
        vdb.sql("CALL pushidx.refit('t_v')")
    assert len(indexes(vdb)) == 2
    vdb.nearest("t", DISTANCE)
    vdb.sql("CALL pushidx.refit('t_v')")
    assert indexes(vdb) == [("t_v", True)] and vdb.info().drift == 0


@every_method
def test_a_refit_comes_past_the_threshold_and_not_at_it(rdb, method):
    rdb.table(BASE[:100])
    rdb.index(method, options="drift_threshold = 11, drift_scale_factor = 0.29")
    before = file_of(rdb)
    rdb.insert(BASE[100:130], range(100, 130))
    settle(rdb)  # a worker's snapshot would keep the rows from VACUUM
    rdb.sql("DELETE FROM t WHERE id < 10")
    rdb.sql("VACUUM t")
    settle(rdb)
    assert (file_of(rdb), rdb.info().drift) == (before, 40)
    rdb.insert(BASE[130:131], [130])
    assert_refitted(rdb)
    assert file_of(rdb) != before


def test_the_options_on_drift_take_effect_at_once(rdb):
    rdb.table(BASE[:0])
    rdb.index("ivf", options="drift_threshold = -1")
    rdb.insert(BASE[:400])
    rdb.sql("ALTER INDEX t_v SET (drift_threshold = 400)")
    settle(rdb)
    assert rdb.info().drift == 400
    rdb.sql("ALTER INDEX t_v RESET (drift_threshold)")
    assert_refitted(rdb)
    assert rdb.info().lists == 20


def test_an_index_on_an_empty_table_is_fitted_once_its_rows_are_committed(rdb):
    with rdb.conn.transaction():
        rdb.table(BASE[:0])
        rdb.index("ivf")
        rdb.insert(BASE[:900])
    assert_refitted(rdb)
    assert rdb.info().lists == 30


def test_a_temporary_index_is_left_alone(rdb):
    rdb.table(BASE[:0], "TEMPORARY")
    rdb.index("ivf")
    rdb.insert(BASE[:400])
    assert worker(rdb) is None and rdb.info().drift == 400


def test_recall_returns_after_the_data_moves(rdb):
    """The new vectors lie where the old centroids cannot tell them apart."""
    rng = np.random.RandomState(0)
    moved, queries = np.split((rng.randn(3040, 4) @ rng.randn(4, 32) + 30).astype("f4"), [3000])
    reader, writer = rdb.connect(), rdb.connect()
    for session in (rdb, reader, writer):
        session.sql("SET enable_seqscan = off; SET pushidx.probes = 5; SET lock_timeout = '1ms'")

    def measure():
        plans = (rdb.value(f"""EXPLAIN (ANALYZE, BUFFERS, FORMAT json) SELECT id FROM t
                               ORDER BY v <-> {literal(query)} LIMIT 10""") for query in queries)
        pages = sum(plan[0]["Plan"]["Shared Hit Blocks"] for plan in plans)
        return rdb.recall("l2", moved, queries), pages

    def read(turn):
        assert len(reader.sql(f"SELECT id FROM t ORDER BY {DISTANCE} LIMIT 10")) == 10
        assert reader.info().vectors >= 3000

    rdb.table(BASE)
    rdb.index("ivf", options="drift_threshold = -1")
    with meanwhile(rdb, read, lambda turn: writer.sql("UPDATE t SET id = id WHERE id < 0")):
        with rdb.conn.transaction():
            rdb.sql("DELETE FROM t")
            rdb.insert(moved)
        until(lambda: rdb.sql("VACUUM (TRUNCATE off, INDEX_CLEANUP on) t")
              or rdb.info().vectors == 3000)
        _, stale_pages = measure()
        rdb.sql("ALTER INDEX t_v RESET (drift_threshold)")
        assert_refitted(rdb)
    refitted, fingerprint = measure(), rdb.fingerprint()
    rdb.index("ivf")
    assert rdb.fingerprint() == fingerprint and refitted[0] == measure()[0] >= 0.95
    assert refitted[1] < stale_pages / 2


@pytest.mark.parametrize("method", ["hnsw", "ivf"])
def test_rows_written_during_refits_are_found(rdb, method):
    writer, reader = rdb.connect(), rdb.connect()
    writer.sql("SET lock_timeout = '500ms'")
    rdb.table(BASE[:300])
    rdb.index(method, options="drift_threshold = 20, drift_scale_factor = 0")
    seen = set()

    def write(turn):
        writer.insert(BASE[turn % 3000][None], [1000 + turn])
        writer.sql("DELETE FROM t WHERE id = %s", 997 + turn)

    with meanwhile(rdb, write, lambda _: reader.verify()) as wait:
        wait(lambda: seen.add(file_of(rdb)) or len(seen) > 2)
    settle(rdb)
    rdb.nearest("t", DISTANCE, None, recall=1)
    rdb.verify()


@pytest.mark.parametrize("step, command", zip(STEPS, [
    "ALTER TABLE t ALTER v TYPE real[] USING v", "VACUUM FULL t", "REINDEX TABLE t",
    "ALTER INDEX t_v SET (drift_threshold = 5)"]))
def test_a_refit_gives_way_and_leaves_nothing_behind(rdb, step, command):
    with fault(rdb.server, f"pause_{step}"):
        make_due(rdb)
        pid = await_pause(rdb)
        assert worker(rdb)[:3] == ("refit", pid, "running")
        start = rdb.server.log_size()
        rdb.sql(command)
        # last_error says so too, but only until the next worker has found nothing to do.
        until(lambda: "gave way" in rdb.server.log(start))
    assert_refitted(rdb)


def test_a_writer_that_a_refit_waits_for_is_not_deadlocked(rdb):
    rdb.table(BASE[:100])
    rdb.index("ivf")
    writer = rdb.connect()
    with writer.conn.transaction():
        writer.insert(BASE[:1])
        rdb.insert(BASE[100:500])
        until(lambda: rdb.sql("""SELECT FROM pg_stat_progress_create_index
                                 WHERE phase ~ 'waiting for writers'"""))
        writer.sql("ANALYZE t")
    assert_refitted(rdb)


def test_dropping_the_index_takes_its_stand_in_too(rdb):
    with fault(rdb.server, "pause_refit_built"):
        make_due(rdb)
        await_pause(rdb)
        rdb.sql("DROP INDEX t_v")
    settle(rdb)
    assert indexes(rdb) == []


def test_a_tables_only_index_is_not_taken_for_a_leftover(rdb):
    make_due(rdb)
    settle(rdb)
    rdb.sql("""CREATE INDEX other ON t USING pushidx (v real_ip_ops);
               ALTER INDEX t_v RENAME TO pushidx_refit_old_1""")
    settle(rdb)
    assert indexes(rdb) == [("other", True), ("pushidx_refit_old_1", True)]


def test_a_leftover_is_judged_again_once_it_is_locked(rdb):
    rdb.table(BASE[:100])
    with fault(rdb.server, "pause_refit_judged"):
        rdb.sql("""CREATE TABLE u (LIKE t);
                   CREATE INDEX pushidx_refit_old_1 ON u USING pushidx (v);
                   CREATE INDEX twin ON u USING pushidx (v)""")
        rdb.index("ivf")
        rdb.insert(BASE[100:500])  # calls for the worker
        await_pause(rdb)
        rdb.sql("ALTER INDEX twin RENAME TO pushidx_refit_old_2")
    assert_refitted(rdb)
    assert rdb.value("SELECT count(*) FROM pg_index WHERE indrelid = 'u'::regclass") == 2


def test_only_a_valid_twin_makes_a_valid_index_a_leftover(vdb):
    vdb.table(BASE[:20])
    vdb.sql("""CREATE INDEX pushidx_refit_old_1 ON t USING pushidx (v) WHERE id < 5;
               CREATE INDEX pushidx_refit_old_2 ON t USING pushidx (v) WHERE id > 5;
               CREATE INDEX pushidx_refit_old_3 ON t USING pushidx (v);
               CREATE INDEX t_v ON t USING pushidx (v) WHERE id > 5;
               CREATE INDEX broken ON t USING pushidx (v);
               UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'broken'::regclass""")
    vdb.sql("CALL pushidx.refit('t_v')")
    assert [name for name, _ in indexes(vdb)] == [
        "broken", "pushidx_refit_old_1", "pushidx_refit_old_3", "t_v"]


def test_a_partitioned_index_does_not_take_a_stand_in(vdb):
    """CREATE INDEX attaches any live index of a partition that is like it, even an invalid one."""
    vdb.tolerated.append("fault point")
    vdb.table(BASE[:20])
    vdb.sql("""CREATE TABLE p (LIKE t) PARTITION BY LIST (id);
               ALTER TABLE p ATTACH PARTITION t DEFAULT; CREATE INDEX ON p USING pushidx (v)""")
    with fault(vdb.server, "fail_refit_built"), fails("XX000", "fault point"):
        vdb.sql("CALL pushidx.refit('t_v_idx')")
    vdb.sql("CREATE INDEX second ON p USING pushidx (v)")
    vdb.sql("CALL pushidx.refit('t_v_idx')")
    assert indexes(vdb) == [("t_v_idx", True), ("t_v_idx1", True)]
    assert vdb.value("SELECT indisvalid FROM pg_index WHERE indexrelid = 'second'::regclass")


def test_a_failed_refit_shows_and_is_retried_and_holds_up_no_other(rdb):
    rdb.tolerated.append("out of order")
    rdb.sql(f"""CREATE FUNCTION fussy(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql AS $$
                BEGIN IF pg_backend_pid() <> {rdb.pid} THEN RAISE 'out of order'; END IF;
                      RETURN v; END $$;
                CREATE TABLE t (id int, v real[]); CREATE INDEX t_f ON t USING pushidx (fussy(v));
                CREATE INDEX t_v ON t USING pushidx (v) WITH (lists = 4)""")
    rdb.insert(BASE[:300])
    until(lambda: worker(rdb).last_error == 'index "t_f": out of order' and rdb.info().lists == 4)
    with rdb.settings({"role": "alice"}):
        assert worker(rdb).last_error == "<insufficient privilege>"
    until(lambda: indexes(rdb) == [("t_f", True), ("t_v", True)])
    rdb.sql("""CREATE OR REPLACE FUNCTION fussy(v real[]) RETURNS real[] IMMUTABLE
               LANGUAGE plpgsql AS 'BEGIN RETURN v; END'""")
    settle(rdb)
    assert rdb.rows_from("index_info", "t_f")[0].drift == 0


@pytest.mark.parametrize("step", STEPS)
def test_a_refit_is_finished_after_a_crash(rdb, step):
    rdb.tolerated.append("terminated by signal 9")
    with fault(rdb.server, f"pause_{step}"):
        make_due(rdb)
        pid = await_pause(rdb)
        rdb.sql("CREATE TABLE flushed ()")
        rdb.server.crash(pid)
    after = rdb.connect()
    until(lambda: indexes(after) == [("t_v", True)] and after.info().drift == 0)
    assert_refitted(after)


def test_a_refit_keeps_no_database_from_being_copied_or_dropped(rdb):
    rdb.sql("CREATE DATABASE busy")
    with fault(rdb.server, "pause_refit_created"):
        busy = rdb.connect(dbname="busy")
        busy.sql("CREATE EXTENSION pushidx")
        make_due(busy)
        busy.conn.close()
        await_pause(rdb)
        rdb.sql("CREATE DATABASE copied TEMPLATE busy")
        rdb.sql("DROP DATABASE busy")
    copied = rdb.connect(dbname="copied")
    copied.insert(BASE[:1])
    assert_refitted(copied)
    copied.conn.close()
    rdb.sql("DROP DATABASE copied")


def test_automatic_refits_can_be_switched_off(rdb):
    rdb.server.configure({"pushidx.max_refit_workers": "0"})
    make_due(rdb)
    assert worker(rdb)[:3] == ("refit", None, "waiting")
    rdb.server.configure({"pushidx.max_refit_workers": None})
    assert_refitted(rdb)


def test_a_cancelled_call_is_cleared_up_after(rdb):
    rdb.table(BASE[:100])
    rdb.index("ivf")
    caller = rdb.connect()
    with fault(rdb.server, "pause_refit_built"):
        call = rdb.threads.submit(caller.sql, "CALL pushidx.refit('t_v')")
        until(lambda: len(indexes(rdb)) == 2)
        caller.conn.cancel()
        assert isinstance(call.exception(), psycopg.errors.QueryCanceled)
    until(lambda: len(indexes(rdb)) == 1)
    assert_refitted(rdb)


def test_a_subscription_goes_on_through_a_refit(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v real[]); SELECT pushidx.watch('t');
              CREATE INDEX t_v ON t USING pushidx (v) WITH (lists = 3)""")
    subscription = db.live("t", "id = 7")
    db.sql("INSERT INTO t SELECT n, ARRAY[n, 1] FROM generate_series(1, 300) n")
    settle(db)
    assert db.rows_from("index_info", "t_v")[0].lists == 3
    db.sql("DELETE FROM t WHERE id = 7")
    db.call("sync")
    assert [event.op for event in db.peek()] == ["add", "remove"] and subscription.state == "ready"
