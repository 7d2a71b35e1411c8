"""What sync() waits for."""

from client import CANCELED, fails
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
