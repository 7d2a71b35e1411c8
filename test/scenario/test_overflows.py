"""An overflow resets the subscriptions that lose events, and no others."""

import pytest

from client import describe, until
from outages import crash, insert, live, paused

pytestmark = pytest.mark.usefixtures("orders")
either_kind = pytest.mark.parametrize("stored", [False, True], ids=["memory", "durable"])


def make_channel(db, stored):
    db.configure(channel_buffer="64kB", durable_backlog="64kB")
    db.call("create_channel", "c", durable=stored)


def flood(db, first=100):
    for batch in range(6):
        insert(db, first + 50 * batch, 50, width=300)
        db.call("sync")


@pytest.mark.undivided
@either_kind
def test_only_those_with_unread_events_are_reset(db, stored):
    make_channel(db, stored)
    flooded, quiet = live(db, "id >= 100"), live(db, "id = 1")
    read, unread = live(db, "id = 2"), live(db, "id = 3")
    feed = live(db, "id = 1", initial=False)
    db.sql("UPDATE orders SET amount = 0 WHERE id = 2")
    db.sql("UPDATE orders SET amount = 0 WHERE id = 3")
    db.call("sync")
    assert describe(db.receive("c", max_events=1)) == "edit 2"
    flood(db)
    db.sql("UPDATE orders SET amount = 0 WHERE id = 1")

    assert flooded.news().startswith("reset overflow")
    assert unread.news() == "reset overflow, add 3, ready"
    assert (quiet.news(), feed.news(), read.news()) == ("edit 1", "edit 1", "edit 2")


@pytest.mark.undivided
@either_kind
@pytest.mark.parametrize("undo", ["ROLLBACK", "ROLLBACK TO s; COMMIT"])
def test_an_event_that_was_read_and_rolled_back_is_lost(db, stored, undo):
    make_channel(db, stored)
    reader = db.connect()
    flooded, sub = live(db, "id >= 100"), live(db, "id = 1")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    reader.sql("BEGIN; SAVEPOINT s")
    assert describe(reader.peek("c")) == "remove 1"
    reader.sql(undo)
    flood(db)
    assert sub.news() == "reset overflow, ready" and "reset overflow" in flooded.news()


@pytest.mark.undivided
@either_kind
def test_a_discarded_reset_or_load_is_sent_again(db, stored):
    make_channel(db, stored)
    flooded, quiet = live(db, "id >= 100", initial=False), live(db, "id = 1")
    resent, loading = live(db, "id = 2"), db.subscribe("orders", "id <= 3", channel="c")
    db.call("sync")
    assert len(db.receive("c", max_events=1)) == 1
    resent.resend()
    flood(db)
    assert loading.news().endswith("reset overflow, add 1, add 2, add 3, ready")
    assert resent.news() == "reset overflow, add 2, ready"
    assert quiet.news() == "" and "reset overflow" in flooded.news()


def test_a_row_that_can_never_fit_costs_only_its_subscribers(db):
    make_channel(db, False)
    wide, narrow = live(db, initial=False), live(db, columns=["amount"])
    db.sql("DELETE FROM orders WHERE id = 1")
    insert(db, 100, width=100_000)
    assert (wide.news(), narrow.news()) == ("remove 1, reset overflow, ready", "remove 1, add 100")


def test_a_half_read_transaction_gets_its_boundary_though_nobody_is_reset(db):
    db.configure(max_memory="2MB")
    db.call("create_channel", "c")
    quiet, gone = live(db, "id = 1"), live(db, "id >= 100")
    with db.conn.transaction():
        db.sql("DELETE FROM orders WHERE id = 1")
        insert(db, 100, 1200, width=1000)
    gone.unsubscribe()
    db.call("sync")
    assert not db.receive("c", max_events=1)[0].last_in_xact
    db.configure(max_memory="1MB")
    until(lambda: db.memory().queue_bytes < 100_000)
    assert quiet.news() == "remove 1, ready" and quiet.events[-1].last_in_xact


def test_events_that_wait_for_the_applier_are_lost_too(db):
    make_channel(db, True)
    flooded, waiting, quiet = live(db, "id >= 100"), live(db, "id = 1"), live(db, "id = 2")
    witness = db.live("orders", "id = 99")
    with paused(db, "applier"):
        db.sql("DELETE FROM orders WHERE id = 1")
        insert(db, 100, 300, width=300)
        insert(db, 99)
        until(lambda: db.receive(timeout="1s") and witness.rows)
    assert (waiting.news(), quiet.news()) == ("reset overflow, ready", "")
    assert "reset overflow" in flooded.news()


def test_events_that_were_stored_before_a_crash_are_lost_too(db):
    make_channel(db, True)
    flooded, sub = live(db, "id >= 100"), live(db, "id = 1")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    crash(db)
    flood(db)
    assert sub.news() == "reset overflow, ready" and "reset overflow" in flooded.news()
