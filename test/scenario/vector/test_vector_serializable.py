"""Write skew: two SERIALIZABLE transactions each find no near row, and then each insert one."""

import psycopg
import pytest

from client import until
from vectors import every_method, fault, literal, ordinary

BASE = ordinary(200, 8)
FAR = literal(BASE[0] + 100)
SEARCHES = {
    "PushidxNearest": ("", f"SELECT id FROM t ORDER BY v <-> {FAR} LIMIT 1"),
    "Index Scan": ("bitmapscan", f"SELECT id FROM t WHERE v <-> {FAR} < 1"),
    "Bitmap Index Scan": ("indexscan", f"SELECT id FROM t WHERE v <-> {FAR} < 1"),
    "Function Scan": ("", f"SELECT * FROM pushidx.vector_candidates('t_v', {FAR}::real[], 1)"),
}


def insert_and_commit(session):
    try:
        session.sql(f"INSERT INTO t VALUES (-1, {FAR}); COMMIT")
    except psycopg.errors.SerializationFailure:
        session.sql("ROLLBACK")


@every_method
@pytest.mark.parametrize("rows", [0, 200])
def test_a_search_beside_an_insert_that_is_under_way(vdb, rows, method):
    """The second search comes after the first insert has begun, and before it has written."""
    def await_pause(session):
        until(lambda: vdb.sql("SELECT FROM pg_stat_activity WHERE (pid, wait_event) = (%s, %s)",
                              session.pid, "PgSleep"))

    sessions = vdb.connect(), vdb.connect()
    for node, (disabled, search) in SEARCHES.items():
        vdb.sql("DROP TABLE IF EXISTS t")
        vdb.table(BASE[:rows])
        vdb.index(method)
        inserts = []
        with fault(vdb.server, "pause_insert_begin"):
            for session in sessions:
                session.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off")
                if disabled:
                    session.sql(f"SET LOCAL enable_{disabled} = off")
                assert node in session.plan(search)
                session.sql(search)
                inserts.append(vdb.threads.submit(insert_and_commit, session))
                await_pause(session)
        for insert in inserts:
            insert.result()
        assert vdb.value("SELECT count(*) FROM t WHERE id = -1") == 1, node
