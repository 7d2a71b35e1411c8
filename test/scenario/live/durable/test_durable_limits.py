"""A durable channel is bounded by pushidx.durable_backlog, and by nothing smaller."""

import pytest

from client import describe, lsn, until
from outages import (TORTURE, adds, after_reset, await_pause, crash, insert, live, paused,
                     stored_tables, subscribe)

pytestmark = pytest.mark.usefixtures("durable")
KB, MB = 1 << 10, 1 << 20


def channel(db):
    return db.oracle.sql("SELECT * FROM pushidx.channels WHERE name = 'c'")[0]


def flood(db, first=100, batches=20):
    """Some 20 kB of events in each transaction."""
    for batch in range(batches):
        insert(db, first + 50 * batch, 50, width=300)
        db.call("sync")


def test_a_transaction_or_row_larger_than_the_buffer_arrives_whole(db):
    db.configure(channel_buffer="64kB", max_memory="2MB")
    sub = live(db, initial=False)
    insert(db, 100, 10_000, width=300)
    insert(db, 10_100, width=3 * MB)
    assert sub.news() == adds(100, 10_001)
    assert len(sub.events[-1].new["status"]) == 3 * MB
    until(lambda: db.memory().spool_bytes == 0)


def test_a_load_larger_than_the_buffer_arrives_whole(db):
    db.configure(channel_buffer="64kB", max_memory="2MB")
    insert(db, 4, 10_000, width=300)
    assert subscribe(db).news() == adds(1, 10_003) + ", ready"


@pytest.mark.parametrize("crashes", [False, True], ids=["resumed", "crashed"])
def test_a_stalled_applier_loses_nothing_and_holds_nobody_up(db, crashes):
    db.configure(channel_buffer="64kB", max_memory="2MB")
    sub, quick = live(db, initial=False), db.live("orders", "id = 99")
    with paused(db, "stored"):
        for first in range(100, 5100, 50):
            insert(db, first, 50, width=600)
        await_pause(db)
        insert(db, 99)
        assert describe(db.receive(timeout="30s")) == "add 99" and quick.rows
        assert db.memory().queue_bytes <= 2 * MB
        if crashes:
            db.sql("CHECKPOINT")
            crash(db)
    assert sub.news() == adds(100, 5000) + ", add 99"


def test_a_stalled_applier_with_no_room_on_disk_is_never_silent(db):
    db.configure(channel_buffer="64kB", max_spool="256kB")
    sub = live(db, initial=False)
    with paused(db, "stored"):
        for first in range(100, 2100, 50):
            insert(db, first, 50, width=600)
        await_pause(db)
    news = sub.news()
    assert news == adds(100, 2000) or "reset overflow" in news
    insert(db, 99)
    assert sub.news() == "add 99"


@pytest.mark.parametrize("stuck", [False, True], ids=["away", "stuck in a transaction"])
def test_past_the_backlog_limit_one_channel_is_reset(db, stuck):
    db.configure(durable_backlog="128kB")
    db.call("create_channel", "other", durable=True)
    reader = db.connect()
    slow, quick = live(reader, initial=False), live(db, channel="other")
    if stuck:
        db.sql("DELETE FROM orders WHERE id = 1")
        db.call("sync")
        reader.sql("BEGIN")
        assert describe(reader.receive("c")) == "remove 1" == quick.news()
    for batch in range(20):
        flood(db, 100 + 50 * batch, 1)
        assert quick.news() == adds(100 + 50 * batch, 50)
        assert stuck or channel(db).backlog_bytes <= 128 * KB
    written = lsn(db.value("SELECT pg_current_wal_lsn()"))
    until(lambda: lsn(db.slots()[0].confirmed_flush_lsn) >= written)
    if stuck:
        reader.sql("COMMIT")
    assert after_reset(slow).startswith("ready") and channel(db).resets >= 1
    assert {e.cause for e in slow.events if e.op == "reset"} == {"overflow"}
    insert(db, 99)
    assert slow.news() == "add 99"


def test_an_overflow_brings_the_rows_again_and_loses_no_end(db):
    db.configure(durable_backlog="128kB")
    small, ended = live(db, "id < 10"), live(db, "100 / amount > 0")
    live(db, initial=False)
    db.sql("UPDATE orders SET amount = 0")
    flood(db)
    crash(db)
    assert after_reset(small) == "add 1, add 2, add 3, ready"
    assert ended.news().endswith("end error")
    assert ended.events[-1].detail == (
        "division by zero; an overflow has discarded the unread events before this one")


def test_a_reader_that_uses_after_is_told_of_an_overflow(db):
    db.configure(durable_backlog="128kB")
    sub = live(db, initial=False)
    seen = sub.events[-1]
    flood(db)
    while events := db.receive("c", after=seen.seq):
        seen = events[-1]
    assert "reset overflow" in sub.news()


def test_a_load_past_the_backlog_limit_arrives_or_ends_alone(db):
    insert(db, 4, 2000, width=300)
    db.configure(durable_backlog="128kB")
    small, large = subscribe(db, "id = 1"), subscribe(db)
    assert large.news().endswith(("add 2003, ready", "end overflow"))
    assert small.news().endswith("add 1, ready")


def test_a_reader_that_only_nibbles_does_not_let_loads_pile_up(db):
    db.configure(durable_backlog="64kB")
    insert(db, 100, 300, width=300)
    sub = subscribe(db)
    for _ in range(4):
        db.call("sync")
        assert len(db.receive("c", max_events=1)) == 1
        sub.resend()
    db.call("sync")
    assert channel(db).backlog < 2 * 300
    assert after_reset(sub) == f"add 1, add 2, add 3, {adds(100, 300)}, ready"


def pass_events(db, count):
    db.sql("UPDATE orders SET amount = amount + 1 WHERE id >= 100")
    db.call("sync")
    assert db.value("SELECT count(*) FROM pushidx.receive('c', %s)", 2 * count) == count
    until(lambda: not db.sql("SELECT FROM pushidx.durable_events LIMIT 1"))
    return sum(db.value("SELECT pg_total_relation_size(%s)", table) for table in stored_tables(db))


def test_read_events_are_deleted(db):
    insert(db, 100, 1000)
    live(db, initial=False)
    pass_events(db, 1000)


@pytest.mark.torture
@pytest.mark.skipif(not TORTURE, reason="takes half a minute")
def test_the_room_of_read_events_is_used_again_without_autovacuum(db):
    insert(db, 100, 50_000)
    live(db, initial=False)
    sizes = [pass_events(db, 50_000) for _ in range(12)]
    assert max(sizes) < 5 * sizes[0]


def test_requests_that_are_done_with_leave_no_rows(db):
    def rows():
        return sum(db.value(f"SELECT count(*) FROM {table}") for table in stored_tables(db))

    bound = live(db, bind_on="tenant")
    for value in range(50):
        sub = subscribe(db, "id = $1", [value])
        bound.bind(value), sub.resend(), bound.unbind(value), sub.unsubscribe()
    bound.news()
    until(lambda: rows() < 20)
