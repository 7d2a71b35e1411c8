"""Reading a channel: what is consumed when, who may read at once, and how a channel ends."""

from functools import partial

import pytest

from client import BAD_ARGUMENT, NO_SUCH_OBJECT, UNSUPPORTED, fails, until

pytestmark = pytest.mark.usefixtures("orders")


@pytest.fixture(params=[False, True], ids=["named", "durable"])
def create(db, request):
    """Makes channels of each kind in turn."""
    return partial(db.call, "create_channel", durable=request.param)


@pytest.fixture(params=["load", "changes"])
def backlog(db, create, request):
    """Channel c with four events waiting, from a load or from a transaction."""
    create("c")
    if request.param == "load":
        db.subscribe("orders", channel="c")
    else:
        db.live("orders", channel="c")
        db.sql("UPDATE orders SET amount = 0; INSERT INTO orders VALUES (4)")
    db.call("sync")
    with db.conn.transaction(force_rollback=True):
        events = db.peek("c")
    assert [event.last_in_xact for event in events] == [False, False, False, True]
    assert [event.seq for event in events] == sorted({event.seq for event in events})
    return events


def channels(db):
    return db.oracle.column("SELECT name FROM pushidx.channels WHERE name IS NOT NULL")


def test_events_are_consumed_in_pieces_when_the_reader_commits(db, backlog):
    assert db.peek("c", max_events=1) == backlog[:1]
    with db.conn.transaction():
        assert db.peek("c", max_events=1) == backlog[1:2]
        with db.conn.transaction(force_rollback=True):
            assert db.peek("c") == backlog[2:]
        assert db.peek("c", max_events=1) == backlog[2:3]
    with fails("22012"):
        db.sql("SELECT seq / 0 FROM pushidx.receive('c')")
    assert (db.connect().peek("c"), db.peek("c")) == (backlog[3:], [])


def test_two_calls_in_one_statement_share_the_backlog(db, backlog):
    assert db.sql("""SELECT e.* FROM generate_series(1, 2) n, pushidx.receive('c', n) e
                     UNION ALL SELECT * FROM pushidx.receive('c')""") == backlog


def test_after_lets_a_lost_reply_be_asked_for_again(db, backlog):
    assert db.peek("c", after=backlog[0].seq) == db.peek("c", after=backlog[0].seq) == backlog[1:]
    assert db.peek("c", after=backlog[1].seq, max_events=1) == backlog[2:3]
    for bad in (backlog[0].seq, backlog[-1].seq + 1000, -1):
        with fails(BAD_ARGUMENT):
            db.peek("c", after=bad)
    assert db.peek("c", after=backlog[-1].seq) == db.peek("c", after=backlog[-1].seq) == []


def test_after_zero_starts_from_the_beginning(db):
    db.subscribe("orders", "id = 1")
    db.call("sync")
    events = db.peek(after=0)
    assert [event.op for event in events] == ["add", "ready"] and db.peek(after=0) == events


@pytest.mark.parametrize("finish, first_unread", [("COMMIT", 2), ("ROLLBACK", 0), (None, 0)])
def test_one_transaction_reads_at_a_time(db, backlog, finish, first_unread):
    first, second = db.connect(), db.connect()
    first.sql("BEGIN")
    assert first.peek("c", max_events=2) == backlog[:2]
    assert second.peek("c") == second.peek("c", timeout="50ms") == []
    waiting = db.spawn(second.peek, "c", timeout="60s")
    until(lambda: db.value("""SELECT wait_event_type IN ('Extension', 'Lock')
                              FROM pg_stat_activity WHERE pid = %s""", second.pid))
    first.sql(finish) if finish else first.conn.close()
    assert waiting.result(timeout=30) == backlog[first_unread:]


def test_competing_readers_get_each_event_once(db, create):
    create("c")
    db.live("orders", channel="c")
    keys = []

    def read(session):
        while len(keys) < 300:
            keys.extend(e.key["id"] for e in session.peek("c", max_events=7, timeout="50ms"))

    readers = [db.spawn(read, db.connect()) for _ in range(3)]
    for key in range(100, 400):
        db.sql("INSERT INTO orders VALUES (%s)", key)
    for reader in readers:
        reader.result(timeout=60)
    assert sorted(keys) == list(range(100, 400))


def test_a_sleeping_reader_loads_what_another_session_subscribes_to(db, create):
    create("c")
    reader = db.connect()
    events = db.spawn(reader.peek, "c", timeout="60s")
    db.await_wait(reader, "Extension")
    db.subscribe("orders", "id = 1", channel="c")
    assert [event.op for event in events.result(timeout=30)] == ["add", "ready"]


def test_the_view_shows_the_backlog(db, create):
    create("c")
    sub = db.live("orders", channel="c")
    view = "SELECT * FROM pushidx.channels WHERE name = 'c'"
    db.sql("UPDATE orders SET amount = 0")
    db.call("sync")
    full, = db.sql(view)
    assert (full.owner, full.subscriptions, full.backlog) == ("postgres", 1, 3)
    assert full.durable == create.keywords["durable"]
    assert full.backlog_bytes > 0 and full.oldest_at
    assert sub.news() == "edit 1, edit 2, edit 3"
    assert [(c.backlog, c.backlog_bytes, c.oldest_at) for c in db.sql(view)] == [(0, 0, None)]


def test_a_channel_outlives_its_connection_and_takes_its_subscriptions_along(db, create):
    maker = db.connect()
    maker.call("create_channel", "c", **create.keywords)
    sub = maker.live("orders", channel="c")
    db.terminate(maker.pid)
    db.sql("DELETE FROM orders WHERE id = 1")
    create("c", if_not_exists=True)
    db.call("sync")
    assert [(e.subscriptions, e.op) for e in db.peek("c")] == [([sub.id], "remove")]
    db.call("drop_channel", "c")
    assert (channels(db), db.subscribed()) == ([], [])
    for call in ["receive('c')", "subscribe('orders', channel => 'c')", f"resend({sub.id})"]:
        with fails(NO_SUCH_OBJECT):
            db.sql(f"SELECT pushidx.{call}")


def test_seq_never_restarts_under_one_name(db):
    seqs = []
    for durable in (False, False, True, True, False):
        db.call("create_channel", "c", durable=durable)
        seqs += [event.seq for event in db.live("orders", channel="c").events]
        if len(seqs) > 4:
            with fails(BAD_ARGUMENT):
                db.peek("c", after=seqs[0])
        db.call("drop_channel", "c")
    assert seqs == sorted(set(seqs))


def test_a_rollback_undoes_creating_and_dropping(db, create):
    create("kept")
    sub = db.live("orders", channel="kept")
    with db.conn.transaction(force_rollback=True):
        create("undone")
        db.subscribe("orders", channel="undone")
        db.call("drop_channel", "kept")
    db.sql("DELETE FROM orders WHERE id = 1")
    assert (channels(db), db.subscribed(), sub.news()) == (["kept"], [sub.id], "remove 1")


def test_an_unread_channel_goes_and_one_being_read_stays(db, create):
    reader = db.connect()
    create("read", idle_timeout="1s")
    events = db.spawn(reader.peek, "read", timeout="60s")
    db.await_wait(reader, "Extension")
    with db.conn.transaction():
        create("unread", idle_timeout="1s")
        db.subscribe("orders", channel="unread")
    until(lambda: channels(db) == ["read"] and not db.subscribed())
    with fails(NO_SUCH_OBJECT):
        db.peek("unread")
    db.subscribe("orders", "false", channel="read")
    assert [event.op for event in events.result(timeout=30)] == ["ready"]


def test_own_channels_are_separate_and_end_with_discard_all(db):
    other = db.connect()
    mine, theirs = db.live("orders", "id = 1"), other.live("orders", "id = 2")
    db.sql("DELETE FROM orders")
    db.call("sync")
    db.sql("DISCARD ALL")
    assert (db.drain(), theirs.news(), db.subscribed()) == ([], "remove 2", [theirs.id])
    fresh = db.subscribe("orders")
    assert fresh.news() == "ready" and fresh.id > mine.id


@pytest.mark.parametrize("call", ["subscribe('orders')", "receive()", "create_channel('c')"])
def test_a_transaction_that_touched_a_channel_cannot_be_prepared(db, call):
    sub = db.subscribe("orders", "id = 1")
    db.call("sync")
    with fails(UNSUPPORTED):
        db.sql(f"BEGIN; SELECT pushidx.{call}; PREPARE TRANSACTION 'p'")
    assert (sub.news(), db.subscribed(), channels(db)) == ("add 1, ready", [sub.id], [])
