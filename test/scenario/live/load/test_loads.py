"""Cuts and loads: open and invisible transactions, and all that can happen in mid-load."""

import psycopg
import pytest

from client import NO_SUCH_OBJECT, until

pytestmark = pytest.mark.usefixtures("orders")


@pytest.mark.parametrize("suspend, finish", [
    ("SELECT", "COMMIT"), ("PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'")])
def test_a_load_does_not_wait_for_an_open_writer(db, suspend, finish):
    writer = db.connect()
    writer.sql(f"BEGIN; INSERT INTO orders VALUES (4); DELETE FROM orders WHERE id = 1; {suspend}")
    db.sql("INSERT INTO orders VALUES (5)")
    sub = db.subscribe("orders")
    assert sub.news() == "add 1, add 2, add 3, add 5, ready"
    writer.sql(finish)
    assert sub.news() == "add 4, remove 1"


def test_a_commit_is_not_delivered_before_it_is_visible(db):
    sub = db.live("orders")
    with db.held_commit("INSERT INTO orders VALUES (4)"):
        with pytest.raises(psycopg.Error):
            db.call("sync", "200ms")
        assert db.receive() == []
    assert sub.news() == "add 4"


def test_a_load_holds_a_commit_that_was_invisible_when_it_was_asked_for(db):
    reader = db.connect()
    sub = reader.subscribe("orders", "id > 2")
    db.call("sync")
    with db.held_commit("INSERT INTO orders VALUES (4)"):
        events = db.spawn(reader.receive, timeout="30s")
        db.await_wait(reader, "Extension")
    events.result()
    assert sub.news() == "add 3, add 4, ready"


@pytest.mark.parametrize("begin", [
    "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN ISOLATION LEVEL SERIALIZABLE",
    "BEGIN READ ONLY"])
def test_a_load_does_not_use_its_readers_snapshot(db, begin):
    reader = db.connect()
    sub = reader.subscribe("orders")
    reader.sql(f"{begin}; SELECT FROM orders")
    db.sql("INSERT INTO orders VALUES (4); DELETE FROM orders WHERE id = 1")
    assert sub.news() == "add 2, add 3, add 4, ready"
    reader.sql("COMMIT")
    assert sub.news() == ""


@pytest.mark.parametrize("finish, expected", [
    ("COMMIT", "add 4, remove 1, edit 2"), ("ROLLBACK", "")])
def test_a_load_does_not_see_its_readers_own_writes(db, finish, expected):
    sub = db.subscribe("orders")
    db.sql("""BEGIN; INSERT INTO orders VALUES (4); DELETE FROM orders WHERE id = 1;
              SAVEPOINT s; UPDATE orders SET amount = 0 WHERE id = 2""")
    db.call("sync")
    loaded = db.peek()
    assert [e.new for e in loaded if e.op == "add"] == sub.query()
    db.sql(finish)
    if finish == "COMMIT":
        db.fold(loaded)
    assert sub.news() == ", ".join(filter(None, ["add 1, add 2, add 3, ready", expected]))


def test_a_load_leaves_no_lock_or_setting_behind(db):
    db.subscribe("orders")
    db.call("sync")
    state = "SELECT current_user, current_schemas(true), current_setting('timezone')"
    with db.conn.transaction():
        db.sql("SET LOCAL timezone = 'Asia/Tokyo'")
        before = db.sql(state)
        assert db.receive()[-1].op == "ready"
        assert db.sql("SELECT FROM pg_locks WHERE relation = 'orders'::regclass") == []
        assert db.sql(state) == before


def test_a_load_is_served_by_an_index(db):
    db.sql("INSERT INTO orders SELECT generate_series(4, 20000); ANALYZE orders")
    by_filter = db.subscribe("orders", "id = $1", [7])
    by_value = db.subscribe("orders", bind_on="id")
    by_value.bind(8, 9)
    db.call("sync")
    read = "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'orders'"
    with db.conn.transaction():
        before = db.value(read)
        db.receive()
        assert db.value(read) == before
    assert (by_filter.news(), by_value.news()) == ("add 7, ready", "add 8, add 9, ready")


def test_a_load_keeps_its_cut_where_the_planner_would_go_parallel(db):
    db.sql("INSERT INTO orders SELECT generate_series(4, 20000); ANALYZE orders")
    reader = db.connect()
    reader.sql("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
                  SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off""")
    sub = reader.subscribe("orders", "tenant = 1")
    with db.paused_load(reader):
        db.sql("DELETE FROM orders WHERE id = 1")
    assert sub.news() == "add 1, add 2, ready, remove 1"


def test_changes_in_mid_load_follow_it_and_vacuum_takes_none_of_its_rows(db):
    reader = db.connect()
    sub = reader.subscribe("orders")
    with db.paused_load(reader):
        db.sql("UPDATE orders SET amount = 0 WHERE id = 1; DELETE FROM orders WHERE id = 2")
        db.sql("INSERT INTO orders VALUES (4)")
        db.sql("VACUUM (FREEZE, TRUNCATE off) orders")
        db.call("sync")
    assert sub.news() == "add 1, add 2, add 3, ready, edit 1, remove 2, add 4"


def test_a_slow_load_does_not_hold_up_other_channels(db):
    reader, other = db.connect(), db.live("orders")
    slow = reader.subscribe("orders", "id = 1")
    with db.paused_load(reader):
        db.sql("DELETE FROM orders WHERE id = 1")
        assert other.news() == "remove 1"
    assert slow.news() == "add 1, ready, remove 1"


@pytest.fixture
def gateway(db):
    """A second session that reads the channel whose subscriptions db manages."""
    db.call("create_channel", "c")
    reader = db.connect()
    reader.subscriptions = db.subscriptions
    return reader


@pytest.mark.parametrize("loaded", [False, True], ids=["first load", "bind"])
@pytest.mark.parametrize("request_", [
    lambda sub: sub.bind(2), lambda sub: sub.unbind(1), lambda sub: sub.resend(),
    lambda sub: (sub.unbind(1), sub.bind(1)),
], ids=["bind", "unbind", "resend", "rebind"])
def test_a_request_in_mid_load_is_honoured(db, gateway, loaded, request_):
    sub = (db.live if loaded else db.subscribe)("orders", bind_on="tenant", channel="c")
    sub.bind(1)
    with db.paused_load(gateway, "c") as load:
        db.sql("UPDATE orders SET amount = amount + 1")
        request_(sub)
        db.sql("UPDATE orders SET amount = amount + 1")
        db.call("sync")
    load.result()
    assert "ready" in sub.news()


def test_unsubscribing_in_mid_load_spares_the_others(db, gateway):
    gone, kept = db.subscribe("orders", channel="c"), db.subscribe("orders", "id = 1", channel="c")
    with db.paused_load(gateway, "c") as load:
        assert gone.unsubscribe()
        db.call("sync")
    load.result()
    assert (kept.news(), db.subscribed()) == ("add 1, ready", [kept.id])


def test_a_channel_dropped_in_mid_load_leaves_nothing(db, gateway):
    db.subscribe("orders", channel="c")
    with db.paused_load(gateway, "c") as load:
        dropped = db.spawn(db.connect().call, "drop_channel", "c")
        until(lambda: dropped.done() or db.value("""SELECT count(*) FROM pg_stat_activity
            WHERE query LIKE '%drop_channel%' AND state = 'active' AND wait_event IS NOT NULL"""))
    dropped.result()
    assert load.exception() is None or load.exception().sqlstate == NO_SUCH_OBJECT
    until(lambda: not db.subscribed() and db.memory().spool_bytes == 0)


@pytest.mark.parametrize("loaded", [False, True], ids=["first load", "bind"])
@pytest.mark.parametrize("signal", ["cancel", "terminate"])
def test_a_load_whose_reader_is_stopped_is_made_again(db, gateway, loaded, signal):
    sub = (db.live if loaded else db.subscribe)("orders", bind_on="tenant", channel="c")
    sub.bind(1)
    with db.paused_load(gateway, "c") as load:
        db.sql("DELETE FROM orders WHERE id = 1")
        db.sql(f"SELECT pg_{signal}_backend(%s)", gateway.pid)
        with pytest.raises(psycopg.OperationalError, match="due to"):
            load.result()
    db.receive("c", timeout="30s")
    assert sub.news() in ("reset error, add 2, ready", "add 2, ready")


def test_a_client_killed_in_mid_load_takes_its_own_channel_along(db):
    reader, other = db.connect(), db.live("orders")
    reader.subscribe("orders")
    with db.paused_load(reader):
        db.sql("DELETE FROM orders WHERE id = 1")
        db.terminate(reader.pid)
    assert other.news() == "remove 1"
    until(lambda: db.subscribed() == [other.id] and db.memory().spool_bytes == 0)


def test_a_decoder_lost_in_mid_load_brings_the_load_again(db):
    reader = db.connect()
    sub = reader.subscribe("orders")
    with db.paused_load(reader) as load:
        db.terminate(db.decoder().pid)
        db.sql("DELETE FROM orders WHERE id = 1")
    load.result()
    assert sub.news().endswith("add 2, add 3, ready")


@pytest.mark.parametrize("ddl, expected", [
    ("TRUNCATE orders; INSERT INTO orders VALUES (4)", "add 4, ready"),
    ("ALTER TABLE orders ALTER amount TYPE bigint USING amount * 2", "add 1, add 2, add 3, ready"),
    ("ALTER TABLE orders DROP status", "add 1, add 2, add 3, ready"),
    ("DROP TABLE orders", "end schema"),
])
def test_a_load_is_put_off_until_ddl_commits_and_holds_nothing_else_up(db, ddl, expected):
    db.sql("CREATE TABLE notes (id int PRIMARY KEY); SELECT pushidx.watch('notes')")
    reader = db.connect()
    sub, other = reader.subscribe("orders"), reader.subscribe("notes")
    with db.conn.transaction():
        db.sql(ddl)
        assert (other.news(), sub.unread) == ("ready", [])
        load = db.spawn(reader.receive, timeout="60s")
        db.await_wait(reader, "Extension")
    assert load.result(timeout=30)
    assert sub.news().endswith(expected)


def test_a_load_is_put_off_while_its_own_reader_has_truncated_the_table(db):
    sub = db.subscribe("orders")
    with db.conn.transaction(force_rollback=True):
        db.sql("TRUNCATE orders")
        assert db.drain() == []
    assert sub.news() == "add 1, add 2, add 3, ready"


def test_a_locked_table_does_not_hold_up_the_decoder(db):
    sub = db.live("orders", "abs(tenant) = 1")
    with db.paused_decoder():
        db.sql("DELETE FROM orders WHERE id = 1")
        db.sql("BEGIN; LOCK orders")
    reader = db.connect()
    reader.call("sync")
    db.sql("COMMIT")
    assert sub.news() == "remove 1"
