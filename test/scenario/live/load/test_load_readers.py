"""A load in a sandbox worker, while its reader's transaction is doing other things."""

import pytest

from client import CANCELED, fails, until

ROWS = "add 1, add 2, add 3, ready"


@pytest.fixture
def sub(db, orders):
    """A subscription of the channel c whose load is due, and needs a worker."""
    db.sql("""CREATE FUNCTION positive(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN $1 > 0; END'; SELECT pushidx.create_channel('c')""")
    sub = db.subscribe("orders", "positive(id)", channel="c")
    db.call("sync")
    return sub


def sandbox_workers(db):
    return db.oracle.column("""SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'pushidx sandbox worker'""")


@pytest.mark.parametrize("before, after", [
    ("SELECT", "SELECT"),
    ("SAVEPOINT s", "SELECT"),
    ("SAVEPOINT s", "RELEASE s"),
    ("""DO $$ BEGIN FOR n IN 1..70 LOOP
        BEGIN INSERT INTO other VALUES (n); EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$;
        SAVEPOINT s""", "RELEASE s"),
], ids=["top level", "open savepoint", "released savepoint", "many savepoints"])
def test_the_readers_uncommitted_writes_are_neither_loaded_nor_harmed(db, sub, before, after):
    db.sql("CREATE TABLE other (n int)")
    with db.conn.transaction():
        db.sql(f"""{before}; INSERT INTO orders VALUES (4); DELETE FROM orders WHERE id = 1;
            UPDATE orders SET amount = 0 WHERE id = 2; {after}""")
        # A snapshot lists only the transactions that are older than one that has ended.
        db.oracle.sql("INSERT INTO other VALUES (0)")
        db.receive("c")
        assert sorted(row["amount"] for row in sub.rows.values()) == [10, 20, 30]
    assert db.sql("SELECT id, amount FROM orders ORDER BY id") == [(2, 0), (3, 30), (4, None)]
    assert sub.news() == f"{ROWS}, add 4, remove 1, edit 2"


def test_a_cancelled_reader_goes_on_only_once_its_worker_has_gone(db, sub):
    """No lock would keep its next statement from truncating the table under the worker."""
    db.configure(faults="pause_sandbox")
    reading = db.spawn(db.sql, """DO $$ BEGIN PERFORM pushidx.receive('c');
        EXCEPTION WHEN query_canceled THEN
            ASSERT NOT EXISTS (SELECT FROM pg_stat_get_activity(NULL)
                               WHERE leader_pid = pg_backend_pid() AND pid <> leader_pid);
            RAISE;
        END $$""")
    until(lambda: sandbox_workers(db))
    db.await_wait(db, "IPC")
    db.conn.cancel()
    with fails(CANCELED):
        reading.result()


def test_a_parallel_worker_starts_no_sandbox_worker(db, sub):
    db.sql("""CREATE FUNCTION mislabelled(orders) RETURNS bigint[] PARALLEL SAFE LANGUAGE plpgsql
        AS 'BEGIN RETURN pushidx.matches($1); END';
        SELECT set_config(name, 'on', false) FROM pg_settings
        WHERE name IN ('force_parallel_mode', 'debug_parallel_query')""")
    with fails("25000", "parallel"):
        db.sql("SELECT mislabelled(o) FROM orders o")


def test_sessions_that_exit_before_their_workers_use_up_no_process(db, sub):
    """On some minor releases, a worker that outlived its session kept its PGPROC for good."""
    for _ in range(int(db.value("SHOW max_worker_processes")) + 1):
        reader = db.connect()
        assert reader.live("orders", "positive(id)").rows
        reader.conn.close()
    until(lambda: not sandbox_workers(db))
    assert sub.news() == ROWS
