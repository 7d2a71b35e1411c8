"""What sync() waits for."""

import pytest

from client import CANCELED, NOT_SET_UP, fails, until
from outages import await_pause, live, pause


def test_sync_can_leave_a_slow_rule_out(db, durable):
    db.call("create_rule", "r", "orders", "orders", "src.tenant = dst.tenant")
    live(db)
    pairs = "SELECT count(*) FROM r WHERE src_id = 3"
    pause(db, "rule")
    db.sql("UPDATE orders SET tenant = 1 WHERE id = 3")
    await_pause(db)
    before = db.value(pairs)

    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync", rules=False)
    assert [event.op for event in db.receive("c")] == ["edit", "remove"]
    with fails(CANCELED, "rules => false"):
        db.call("sync", "1s")

    db.configure(faults=None)
    db.call("sync")
    assert db.value(pairs) == before + 1


@pytest.fixture
def about_to_await_rules(db, orders):
    """The future of another session's sync(), held before it waits for the one rule."""
    db.call("create_rule", "r", "orders", "orders", "src.tenant = dst.tenant")
    pause(db, "sync_rules")
    waiter = db.connect()
    future = db.spawn(waiter.call, "sync", "1h")
    db.await_wait(waiter, "PgSleep")
    return future


def test_sync_returns_if_the_decoder_leaves_for_lack_of_work(db, about_to_await_rules):
    db.call("drop_rule", "r")
    db.call("unwatch", "orders")
    until(lambda: not db.sql("TABLE pushidx.workers"))
    db.configure(faults=None)
    about_to_await_rules.result()


def test_sync_waits_for_no_rule_once_routing_is_stopped(db, about_to_await_rules):
    db.call("drop_slot")
    db.configure(faults=None)
    with fails(NOT_SET_UP, "stopped by pushidx.drop_slot()"):
        about_to_await_rules.result()
