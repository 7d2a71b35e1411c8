"""What happens to a live SELECT when something else happens between its cut and its delivery."""

import pytest

from client import until
from outages import await_pause, pause, paused, worker
from queries import LiveQuery, live

TOP = "SELECT id, amount FROM orders ORDER BY amount DESC, id LIMIT 2"


def marks(events):
    return [int(event.detail) for event in events if event.cause == "mark"]


def test_a_stale_query_that_leaves_releases_the_boundary(db, orders):
    rows, top = db.live("orders"), live(db, TOP)
    with db.paused_decoder():
        db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
        db.call("unsubscribe", top.id)
    assert [(event.op, event.last_in_xact) for event in db.drain()] == [
        ("add", False), ("ready", True)]
    assert rows.news() == "add 4"


def test_commands_of_a_subtransaction_share_its_fate(db, orders):
    top = live(db, TOP.replace("2", "$1"), [1])
    with db.conn.transaction():
        with db.conn.transaction():
            kept, statuses = db.call("mark"), LiveQuery(db, "SELECT DISTINCT status FROM orders")
            top.alter([2])
        with db.conn.transaction(force_rollback=True):
            db.call("mark")
            for query in (top, statuses, LiveQuery(db, TOP)):
                db.call("alter_subscription", query.id, expires_at="2000-01-01")
            db.sql("SELECT pushidx.alter_subscription(%s, ARRAY[3])", top.id)
    events = db.drain()
    assert marks(events) == [kept] and events[-1].last_in_xact
    assert top.news() == "add 2, ready" and statuses.news().endswith("ready")
    assert db.subscribed() == [top.id, statuses.id]


@pytest.mark.slow
def test_an_alteration_does_not_revoke_paced(db, orders):
    db.configure(filter_timeout="1ms")
    slow = LiveQuery(db, "SELECT count(DISTINCT n) FROM orders, generate_series(1, 20000) n")
    slow.await_event(lambda event: event.cause == "paced")
    slow.unread.clear()
    slow.alter(expires_at="infinity")
    slow.await_event(lambda event: event.op == "ready")
    assert slow.lags


def test_a_reader_does_not_wait_for_a_query_that_lags(db, orders):
    db.sql("CREATE TABLE held (id int PRIMARY KEY); SELECT pushidx.watch('held')")
    locked = live(db, "SELECT id FROM orders WHERE id NOT IN (TABLE held)")
    locker = db.connect()
    locker.sql("BEGIN; LOCK held")
    db.configure(filter_timeout="1ms")
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
    locked.await_event(lambda event: event.cause == "paced")

    # A wait for the query's next ready would last for twice this timeout.
    db.configure(filter_timeout="1h")
    db.sql("SET statement_timeout = '1min'")
    for _ in range(20):
        db.receive()
    locker.sql("COMMIT")
    locked.await_event(lambda event: event.op == "add")
    locked.check()


@pytest.mark.slow
def test_members_may_leave_while_a_large_result_is_loaded(db, orders):
    text = "SELECT id, n, repeat(status, 500) FROM orders, generate_series(1, 3000) n"
    pause(db, "refresh")
    with db.conn.transaction():
        leaves, stays = LiveQuery(db, text), LiveQuery(db, text)
    await_pause(db)
    db.call("unsubscribe", leaves.id)
    until(lambda: db.subscribed() == [stays.id])
    db.configure(faults=None)
    stays.news()
    assert len(stays.rows) == 9000 and not leaves.unread
    until(lambda: db.memory().spool_bytes == 0)


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("point", ["refresh", "judged", "delivered"])
@pytest.mark.parametrize("stops", [False, True])
def test_a_channel_may_be_dropped_with_a_batch_out(db, orders, durable, point, stops):
    """One of the runs fails after it has made new dependencies.  The fixture looks for leaks."""
    top = live(db, TOP)
    db.call("create_channel", "c", durable=durable)
    live(db, TOP, channel="c")
    live(db, "SELECT status FROM orders ORDER BY amount DESC LIMIT 2", channel="c", key=["status"])
    with paused(db, point):
        db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
        await_pause(db)
        db.call("drop_channel", "c")
        if stops:
            db.terminate(worker(db, "decoder"))
    top.news()
    assert db.subscribed() == [top.id] and top.state == "ready"


@pytest.mark.slow
@pytest.mark.parametrize("point", ["refresh", "judged"])
def test_a_database_may_be_dropped_with_a_batch_out(db, orders, point):
    """The fixture drops it, and looks for leaks."""
    live(db, TOP), live(db, TOP, pace="1ms")
    pause(db, point)
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40); SELECT pushidx.mark()")
    await_pause(db)
    db.disconnect()
    db.outside(f"DROP DATABASE {db.name} WITH (FORCE)")
    db.outside(f"CREATE DATABASE {db.name}")
    db.reconnect()
    db.sql("CREATE EXTENSION IF NOT EXISTS pushidx")
    assert db.subscribed() == []


@pytest.mark.slow
def test_the_extension_may_be_dropped_with_a_batch_out(db, orders):
    top, constant = live(db, TOP), live(db, "SELECT 1 AS one")
    with paused(db, "refresh"):
        db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
        await_pause(db)
        db.sql("DROP EXTENSION pushidx CASCADE")
    db.sql("CREATE EXTENSION pushidx")
    assert top.await_event(lambda event: event.op == "end").cause == "unwatch"
    db.call("unsubscribe", constant.id)
    until(lambda: db.subscribed() == [])


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{"settings": {"max_worker_processes": 4}}], indirect=True)
def test_the_lanes_take_turns_with_other_jobs_for_a_process(private_db):
    db = private_db
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, amount int); SELECT pushidx.watch('orders')")
    db.call("create_channel", "c", durable=True)
    queries = [live(db, TOP, channel="c", pace=pace) for pace in (None, "1ms")]
    rows = db.live("orders", channel="c")
    for key in range(3):
        db.sql("INSERT INTO orders VALUES (%s, %s)", key, key)
        for query in queries:
            query.await_event(lambda event: event.op == "add")
            query.news()
        assert rows.news() == f"add {key}"
