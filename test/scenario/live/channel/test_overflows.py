"""An overflow resets the subscriptions that lose events, and no others."""

import random

import pytest

from client import canonical, describe, until
from outages import adds, crash, insert, live, paused

pytestmark = pytest.mark.usefixtures("orders")
either_kind = pytest.mark.parametrize("stored", [False, True], ids=["memory", "durable"])


def make_channel(db, stored):
    db.configure(channel_buffer="64kB", durable_backlog="64kB")
    db.call("create_channel", "c", durable=stored)


def flood(db, first=100):
    for batch in range(6):
        insert(db, first + 50 * batch, 50, width=300)
        db.call("sync")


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


@either_kind
def test_an_unread_mark_that_is_lost_resets_every_subscription(db, stored):
    make_channel(db, stored)
    flooded, quiet = live(db, "id >= 100"), live(db, "id = 1")
    db.call("mark", "c")
    db.call("sync")
    flood(db)
    assert flooded.news().startswith("reset overflow")
    assert quiet.news() == "reset overflow, add 1, ready"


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


@either_kind
def test_a_row_that_can_never_fit_costs_only_its_subscribers(db, stored):
    make_channel(db, stored)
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


@either_kind
def test_a_boundary_comes_though_the_loser_leaves_at_once(db, stored):
    make_channel(db, stored)
    quiet, leaving = live(db, "id = 1"), live(db, "id >= 100")
    db.sql("DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (999)")
    db.call("sync")
    assert not db.receive("c", max_events=1)[0].last_in_xact
    with db.conn.transaction():
        insert(db, 100, 300, width=300)
        leaving.unsubscribe()
    assert [(e.op, e.last_in_xact) for e in db.drain("c")] == [("reset", True)]
    assert quiet.news() == "remove 1"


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


@pytest.mark.parametrize("others", [0, pytest.param(60_000, marks=pytest.mark.slow)])
def test_events_that_were_stored_before_a_crash_are_lost_too(db, others):
    db.call("create_channel", "c", durable=True)
    flooded = live(db, "id >= 100", initial=False)
    sub, read = live(db, "id = 1"), live(db, "id = 2")
    db.sql("DELETE FROM orders WHERE id = 2")
    assert read.news() == "remove 2"
    insert(db, 1000, others)
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    crash(db)
    for _ in range(3):      # each has the applier look at some more of the old events
        db.call("sync")
    db.configure(durable_backlog="64kB")
    flood(db)
    assert sub.news() == "reset overflow, ready" and "reset overflow" in flooded.news()
    assert read.news() == ""


@pytest.mark.slow
def test_events_that_the_applier_has_not_looked_at_since_a_crash_are_lost_too(db):
    make_channel(db, True)
    flooded, sub = live(db, "id >= 100"), live(db, "id = 1")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    crash(db, faults="pause_applier")
    witness = db.subscribe("orders", "id = 99", initial=False)
    insert(db, 100, 300, width=300)
    insert(db, 99)
    until(lambda: db.receive(timeout="1s") and witness.rows)
    db.configure(faults=None)
    assert sub.news() == "reset overflow, ready" and "reset overflow" in flooded.news()


def test_subscriptions_that_come_and_go_cost_the_others_no_reset(db):
    db.call("create_channel", "c", durable=True)
    flooded, sub, quiet = live(db, "id >= 100"), live(db, "id = 1"), live(db, "id = 2")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    before = db.memory().subscription_bytes
    for _ in range(4):
        ids = db.column("""SELECT pushidx.subscribe('orders', 'id = 0', channel => 'c',
                                                    initial => false)
                           FROM generate_series(1, 1100)""")
        db.sql("SELECT count(pushidx.unsubscribe(id)) FROM unnest(%s::bigint[]) id", ids)
        db.call("sync")
    db.configure(durable_backlog="64kB")
    flood(db)
    assert db.memory().subscription_bytes < before + 1100 * 64
    assert sub.news() == "reset overflow, ready" and "reset overflow" in flooded.news()
    assert quiet.news() == ""


@pytest.mark.slow
def test_a_channel_that_is_discarded_while_the_decoder_rewinds(db):
    db.sql("CREATE TABLE stuck (id int PRIMARY KEY, note text); SELECT pushidx.watch('stuck')")
    db.call("create_channel", "late", durable=True)
    late = db.live("stuck", channel="late", initial=False)
    db.sql("BEGIN; LOCK stuck; INSERT INTO stuck SELECT n, repeat('x', 1000) "
           "FROM generate_series(1, 400) n; PREPARE TRANSACTION 'locker'")
    db.configure(max_memory="2MB")
    crash(db, faults="fail_spool")
    behind, quiet = (db.subscribe("orders", f"id {test}", initial=False) for test in ("> 9", "= 1"))
    assert (behind.news(), quiet.news()) == ("ready", "ready")
    insert(db, 100, 1600, width=1000)
    db.call("sync")
    db.sql("COMMIT PREPARED 'locker'")
    db.call("sync")
    db.configure(faults=None)
    assert late.news() == adds(1, 400)
    assert (behind.news(), quiet.news()) == ("reset overflow, ready", "")
    db.sql("DELETE FROM orders WHERE id IN (1, 100)")
    assert (behind.news(), quiet.news()) == ("remove 100", "remove 1")


class Reader:
    """Reads a little at a time, and in each of the ways that leave events unconsumed."""

    def __init__(self, db, rng):
        self.db, self.rng, self.conn, self.seq = db, rng, db.connect(), 0

    def fold(self, events):
        self.db.fold(events)
        self.seq = events[-1].seq if events else self.seq

    def step(self, meanwhile):
        options = {"max_events": self.rng.choice([1, 5, 500]), "after": self.seq}
        self.conn.sql("BEGIN")
        events = self.conn.peek("c", **options)
        if self.rng.random() < 0.3:
            meanwhile()
        self.conn.sql(self.rng.choice(["COMMIT", "COMMIT", "ROLLBACK"]))
        if self.rng.random() < 0.8:     # else the reply is lost
            self.fold(events)

    def catch_up(self):
        self.db.call("sync")
        while events := self.conn.peek("c", after=self.seq):
            self.fold(events)


@either_kind
@pytest.mark.parametrize("steps", [90, pytest.param(1500, marks=pytest.mark.slow)])
def test_no_fold_goes_wrong_among_random_overflows(db, stored, steps):
    rng, tenants = random.Random(steps), range(10, 18)
    make_channel(db, stored)
    db.sql("INSERT INTO orders SELECT n, 10 + n % 8, '', 0 FROM generate_series(100, 179) n")
    subs = [db.subscribe("orders", "tenant = $1", [n], channel="c") for n in tenants]
    bound = db.subscribe("orders", bind_on="tenant", columns=["amount"], channel="c")
    reader = Reader(db, rng)

    def write():
        with db.conn.transaction():
            for tenant in rng.sample(tenants, rng.choice([1, 1, 2])):
                db.sql("""UPDATE orders SET amount = amount + 1, status = repeat('x', %s)
                          WHERE tenant = %s""", rng.choice([1, 1, 1, 2000, 4000]), tenant)
            if rng.random() < 0.2:
                (bound.unbind if bound.bound[tenant] else bound.bind)(tenant)
            if rng.random() < 0.05:
                rng.choice(subs).resend()
        if rng.random() < 0.5:
            db.call("sync")

    for step in range(1, steps + 1):
        write() if rng.random() < 0.4 else reader.step(write)
        if step % 30 == 0:
            reader.catch_up()
            for sub in (*subs, bound):
                assert sub.state == "ready"
                assert canonical(sub.rows.values()) == canonical(sub.query())
    assert any(event.cause == "overflow" for sub in subs for event in sub.unread)
