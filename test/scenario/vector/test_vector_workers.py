"""A build whose table is read by parallel workers gives what one process would."""

import numpy as np
import pytest

from client import fails, until
from vectors import every_method, literal, ordinary

BASE = ordinary(2400)
DISTANCE = f"gated(v) <=> {literal(BASE[7])}"
EAGER = {"min_parallel_table_scan_size": "0", "max_parallel_maintenance_workers": "1"}


def define_gate(db, safety="SAFE", result="v"):
    db.sql(f"""CREATE FUNCTION gated(v real[]) RETURNS real[] IMMUTABLE PARALLEL {safety}
               LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN {result}; END'""")


def build_together(db, statement, processes=2):
    """Hold the build until each process has begun a page, and return how many there were."""
    builder = db.connect()
    db.sql("SELECT pg_advisory_lock(1)")
    with builder.settings(EAGER):
        build = db.threads.submit(builder.sql, statement)
        try:
            until(lambda: build.done() or db.value(
                "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
                == processes)
            seen = db.value("SELECT count(*) FROM pg_stat_activity WHERE %s IN (pid, leader_pid)",
                            builder.pid)
        finally:
            db.sql("SELECT pg_advisory_unlock(1)")
        build.result()
    return seen


@every_method
@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_every_kind_of_row_arrives(vdb, how, method):
    vdb.table(np.vstack([BASE, BASE[:100], BASE[:100] * 0]))
    define_gate(vdb)
    vdb.sql("UPDATE t SET v = NULL WHERE id % 11 = 0; DELETE FROM t WHERE id % 13 = 0")
    vdb.sql("VACUUM t")
    create = (f"CREATE INDEX {how} t_v ON t USING pushidx (gated(v) real_cosine_ops)"
              f" WITH (method = {method}) WHERE id % 7 <> 0")

    def state():
        return vdb.fingerprint(), vdb.info().vectors, vdb.sql(
            "SELECT relname, reltuples FROM pg_class WHERE relname IN ('t', 't_v') ORDER BY 1")

    with vdb.settings({"max_parallel_maintenance_workers": "0"}):
        vdb.sql(create)
    alone = state()
    vdb.sql("DROP INDEX t_v")
    assert build_together(vdb, create) == 2
    assert state() == alone
    vdb.verify()
    vdb.nearest("t WHERE id % 7 <> 0", DISTANCE, None, recall=1)


def test_processes_must_agree_on_the_dimensions(vdb):
    vdb.table(BASE)
    define_gate(vdb, result="""(SELECT CASE WHEN leader_pid IS NULL THEN v ELSE v[1:2] END
                                FROM pg_stat_activity WHERE pid = pg_backend_pid())""")
    with fails("22000"):
        build_together(vdb, "CREATE INDEX ON t USING pushidx (gated(v))")


def test_an_unsafe_expression_stays_in_the_leader(vdb):
    vdb.table(BASE[:500])
    define_gate(vdb, "UNSAFE")
    assert build_together(vdb, "CREATE INDEX ON t USING pushidx (gated(v))", processes=1) == 1


def test_a_broken_hot_chain_is_noticed(vdb):
    """It is in the second page, which the worker gets unless the leader reads ahead."""
    vdb.sql("""CREATE TABLE t (id int, v real[], filler char(900)) WITH (fillfactor = 10);
               INSERT INTO t SELECT n, '{1,2}', '' FROM generate_series(1, 100) n""")
    define_gate(vdb)
    reader = vdb.connect()
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    vdb.sql("UPDATE t SET v = '{5,6}' WHERE id = 2")
    assert build_together(vdb, "CREATE INDEX t_v ON t USING pushidx (gated(v))") == 2
    assert vdb.value("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 't_v'::regclass")


def test_no_worker_is_to_be_had(vdb):
    vdb.table(BASE)
    with vdb.settings(EAGER | {"max_parallel_workers": "0"}):
        vdb.index("hnsw")
    vdb.verify()
    vdb.nearest("t", f"v <-> {literal(BASE[0])}", None, recall=1)
