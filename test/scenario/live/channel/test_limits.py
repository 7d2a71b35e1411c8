"""At each limit the one who reached it is told, and everyone else carries on."""

import re
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from client import LIMIT, fails, lsn, until

pytestmark = pytest.mark.usefixtures("orders")
KB, MB = 1 << 10, 1 << 20


def insert(db, first, count, width=200, tenant=1):
    db.sql("INSERT INTO orders SELECT n, %s, repeat('x', %s), n FROM generate_series(%s, %s) n",
           tenant, width, first, first + count - 1)


def channel(db, name):
    return db.oracle.sql("SELECT * FROM pushidx.channels WHERE name = %s", name)[0]


@pytest.mark.parametrize("stuck", [False, True], ids=["away", "stuck in a transaction"])
def test_a_reader_that_never_reads_holds_nobody_up(db, stuck):
    db.configure(channel_buffer="64kB")
    reader = db.connect()
    reader.call("create_channel", "c")
    slow, quick = reader.live("orders", channel="c"), db.live("orders")
    if stuck:
        db.sql("DELETE FROM orders WHERE id = 1")
        reader.sql("BEGIN")
        assert slow.news() == "remove 1" == quick.news()
    for first in range(100, 1600, 50):
        insert(db, first, 50)
        db.drain()
        assert channel(db, "c").backlog_bytes <= 64 * KB
    assert quick.news().count("add") == 1500 and len(quick.events) == 1500
    written = lsn(db.value("SELECT pg_current_wal_lsn()"))
    until(lambda: lsn(db.slots()[0].confirmed_flush_lsn) >= written)
    if stuck:
        reader.sql("COMMIT")
    assert slow.news().count("reset overflow") == 1
    assert channel(db, "c").resets >= 1


def test_a_reader_that_uses_after_is_told_of_an_overflow(db):
    db.configure(channel_buffer="64kB")
    sub = db.live("orders")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    seen, = db.receive(after=sub.events[-1].seq)
    for first in range(100, 600, 50):
        insert(db, first, 50)
    db.call("sync")
    while events := db.receive(after=seen.seq):
        seen = events[-1]
    assert "reset overflow" in sub.news()


def test_a_transaction_larger_than_the_buffer_becomes_a_load(db):
    db.configure(channel_buffer="64kB")
    big, small = db.live("orders"), db.connect().live("orders", "id = 100")
    gaps = db.connect().live("orders", initial=False)
    insert(db, 100, 2000)
    assert big.news().startswith("reset overflow, add 1, ")
    assert (small.news(), gaps.news()) == ("add 100", "reset overflow, ready")


def test_a_row_larger_than_the_buffer_still_arrives(db):
    db.configure(channel_buffer="64kB")
    sub = db.live("orders", "id = 100")
    insert(db, 100, 1, width=MB)
    assert sub.news() in ("add 100", "reset overflow, add 100, ready")


def test_an_overflow_loses_no_end(db):
    db.configure(channel_buffer="64kB")
    ended, flooded = db.live("orders", "100 / amount > 0"), db.live("orders")
    db.sql("UPDATE orders SET amount = 0")
    for first in range(100, 600, 50):
        insert(db, first, 50)
    assert ended.news().endswith("end error") and "reset overflow" in flooded.news()
    assert ended.events[-1].detail == (
        "division by zero; an overflow has discarded the unread events before this one")


def test_an_overflow_shows_no_boundary_in_a_half_read_transaction(db):
    db.configure(channel_buffer="64kB")
    half_read, _ = db.live("orders"), db.live("orders", "100 / amount > 0")
    db.sql("UPDATE orders SET amount = 0")
    db.call("sync")
    assert not db.receive(max_events=1)[0].last_in_xact
    insert(db, 100, 500)
    db.call("sync")
    until(lambda: db.receive(max_events=1)[0].last_in_xact)
    assert half_read.state == "loading"


def test_an_overflow_discards_a_half_read_load(db):
    db.configure(channel_buffer="64kB")
    sub = db.subscribe("orders")
    db.call("sync")
    db.receive(max_events=1)
    insert(db, 100, 500)
    assert "reset overflow" in sub.news() and db.memory().spool_bytes == 0


def test_an_overflow_in_mid_load_brings_another_load(db):
    db.configure(channel_buffer="64kB")
    reader = db.connect()
    sub = reader.subscribe("orders")
    with db.paused_load(reader) as load:
        for first in range(100, 600, 50):
            insert(db, first, 50)
        db.call("sync")
    load.result()
    assert sub.news().endswith("add 599, ready")


def test_when_memory_is_full_the_largest_backlog_is_reset(db):
    db.configure(max_memory="2MB")
    hog, modest = db.connect().live("orders", "tenant = 1"), db.live("orders", "tenant = 2")
    for n in range(40):
        insert(db, 100 + n * 100, 99, width=1000)
        insert(db, 199 + n * 100, 1, tenant=2)
        db.call("sync")
        memory = db.memory()
        assert memory.subscription_bytes + memory.queue_bytes <= 2 * MB
    assert modest.news().count("add") == 40 == len(modest.events)
    assert "reset overflow" in hog.news()


def test_subscriptions_may_take_three_quarters_of_the_memory(db):
    db.configure(max_memory="1MB")
    sub, bound, greedy = db.live("orders"), db.live("orders", bind_on="status"), db.connect()
    before = db.memory().subscription_bytes
    greedy.call("create_channel", "c")
    with fails(LIMIT, "max_memory"):
        for n in range(1000):
            greedy.subscribe("orders", "status = $1", [f"{n:2000}"], channel="c")
    with fails(LIMIT, "max_memory"):
        bound.bind(*range(20000))
    assert MB / 2 < db.memory().subscription_bytes <= MB * 3 / 4
    db.sql("DELETE FROM orders WHERE id = 1")
    assert (sub.news(), bound.news()) == ("remove 1", "")
    greedy.call("drop_channel", "c")
    until(lambda: db.memory().subscription_bytes == before)
    assert db.subscribe("orders", "status = $1", ["x" * 2000]).news() == "ready"


def test_a_load_past_max_spool_ends_alone(db):
    insert(db, 100, 5000)
    db.configure(max_spool="64kB")
    subs = [db.subscribe("orders", filter) for filter in ("id = 1", None, "id = 2")]
    assert [sub.news().removeprefix("reset overflow, ") for sub in subs] == [
        "add 1, ready", "end overflow", "add 2, ready"]
    assert db.memory().spool_bytes == 0


def test_an_unread_load_does_not_cost_another_channel_its_subscription(db):
    insert(db, 100, 2000)
    away = db.connect()
    unread, sub = away.subscribe("orders"), db.subscribe("orders")
    db.call("sync")
    away.receive(max_events=1)
    db.configure(max_spool=f"{db.memory().spool_bytes * 3 // 2 // KB}kB")
    until(lambda: db.receive(timeout="1s") and sub.state != "loading")
    assert sub.news().endswith("ready") and "reset overflow" in unread.news()


def test_a_spool_is_counted_until_it_is_read(db):
    insert(db, 100, 5000)
    sub = db.subscribe("orders")
    db.call("sync")
    db.receive(max_events=1)
    assert db.memory().spool_bytes > 5000 * 200
    assert sub.news().endswith("ready") and db.memory().spool_bytes == 0


def test_past_max_lag_the_slot_is_given_up(db):
    sub = db.live("orders")
    with db.paused_decoder():
        db.sql("DELETE FROM orders WHERE id = 1")
        db.sql("CREATE TABLE ballast AS SELECT repeat('x', 1000) FROM generate_series(1, 40000)")
        written = lsn(db.value("SELECT pg_current_wal_lsn()"))
        db.configure(max_lag="16MB")
    until(lambda: [slot for slot in db.slots() if lsn(slot.restart_lsn or "0/0") >= written])
    assert sub.news().endswith("reset restart, add 2, add 3, ready")


@pytest.mark.parametrize("setting, filter, exempt", [
    ("max_subscriptions", "tenant = 1", None), ("max_scan_subscriptions", None, "tenant = 1")])
def test_subscriptions_are_limited_for_each_owner(db, setting, filter, exempt):
    db.sql(f"GRANT SELECT ON orders TO PUBLIC; ALTER ROLE alice SET pushidx.{setting} = 2; "
           f"ALTER ROLE bob SET pushidx.{setting} = 2")
    alice, again, bob = db.connect("alice"), db.connect("alice"), db.connect("bob")
    first, _ = alice.subscribe("orders", filter), again.subscribe("orders", filter)
    with fails(LIMIT, setting):
        alice.subscribe("orders", filter)
    bob.live("orders", filter)
    if exempt:
        alice.live("orders", exempt)
    first.unsubscribe()
    db.call("sync")
    alice.live("orders", filter)


@pytest.mark.slow
def test_a_filter_may_be_long_but_not_endless(db):
    sub = db.subscribe("orders", f"id IN ({', '.join(map(str, range(3, 100_000)))})")
    sub.filter = "id BETWEEN 3 AND 99999"    # the same, and minutes quicker under assertions
    assert sub.news() == "add 3, ready"
    db.sql("INSERT INTO orders VALUES (99999), (100000)")
    assert sub.news() == "add 99999"
    with fails(LIMIT):
        db.subscribe("orders", "true" + " " * MB)
    with fails("54001"):
        db.subscribe("orders", "amount" + " + 1" * 200_000 + " > 0")


@contextmanager
def growth_within(db, pid, limit):
    """Fail if a process's private memory grows by more than the limit meanwhile."""
    def private():
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * KB

    def peak():
        most = 0
        while not done.wait(0.01):
            most = max(most, private())
        return most

    done, before = threading.Event(), private()
    sampler = db.spawn(peak)
    try:
        yield
    finally:
        done.set()
    assert 0 < sampler.result() < before + limit


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_million_rows_pass_in_bounded_memory(db):
    """Keeping as little as 32 bytes for each row would break the bounds."""
    db.configure(channel_buffer="4MB")
    reader = db.connect()
    every, few = reader.live("orders"), db.live("orders", "amount % 250000 = 0")
    decoding = db.value("SELECT pg_size_bytes(current_setting('logical_decoding_work_mem'))")
    with growth_within(db, db.decoder().pid, decoding + 30 * MB):
        insert(db, 100, 1_000_000, width=10)
        db.call("sync", "120s")
    assert few.news() == "add 250000, add 500000, add 750000, add 1000000"

    digest = "count({0}), coalesce(sum(hashtext({0}::text)), 0)"
    batches = []
    with growth_within(db, reader.pid, 30 * MB):
        assert [(e.op, e.cause) for e in reader.receive(max_events=1)] == [("reset", "overflow")]
        while not batches or not batches[-1].ready:
            batches += reader.sql(f"""SELECT {digest.format('new')}, bool_or(op = 'ready') ready
                                      FROM pushidx.receive(max_events => 20000)""")
    assert [tuple(sum(batch[n] for batch in batches) for n in (0, 1))] == db.sql(
        f"SELECT {digest.format('to_json(orders)')} FROM orders")
    assert db.memory().spool_bytes == 0 and every.id in db.subscribed()
