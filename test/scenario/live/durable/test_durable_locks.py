"""A table that is locked when the server starts holds up only the channels that need it."""

import itertools
import random

import pytest

from client import NOT_SET_UP, fails, until
from outages import ROWS, TORTURE, adds, crash, insert, live, pause, subscribe

pytestmark = pytest.mark.usefixtures("durable")


@pytest.fixture
def late(db, durable):
    """The channel d, on the table that will be locked."""
    db.sql("CREATE TABLE stuck (id int PRIMARY KEY, n int); SELECT pushidx.watch('stuck')")
    db.call("create_channel", "d", durable=True)


def crash_with_lock(db, statements=""):
    db.sql(f"BEGIN; LOCK stuck; {statements}; PREPARE TRANSACTION 'locker'")
    crash(db)


def test_nobody_loses_an_event_or_is_reset(db, late):
    other, feed = live(db), db.live("stuck", channel="d", initial=False)
    sibling = live(db, channel="d", bind_on="tenant")
    pause(db, "decoder")
    sibling.bind(2)
    db.sql("INSERT INTO stuck VALUES (1)")
    insert(db, 4)
    crash_with_lock(db, "INSERT INTO stuck VALUES (2)")

    memory, loading = db.live("orders"), db.connect().subscribe("orders")
    insert(db, 5, tenant=2)
    assert (other.news(), memory.news()) == ("add 4, add 5", "add 5")
    assert "stuck" in db.value("SELECT advice FROM pushidx.check_setup() WHERE NOT ok")
    with fails(NOT_SET_UP):
        subscribe(db, channel="d")
    with fails(NOT_SET_UP):
        feed.unsubscribe()

    db.sql("COMMIT PREPARED 'locker'")
    db.sql("INSERT INTO stuck VALUES (3)")
    insert(db, 6, tenant=2)
    assert feed.news() == adds(1, 3)
    assert "reset" not in sibling.news()
    assert (other.news(), memory.news()) == ("add 6", "add 6")
    assert loading.news() == adds(1, 6) + ", ready"
    assert db.sql("SELECT FROM pushidx.check_setup() WHERE NOT ok") == []


@pytest.mark.slow
def test_a_subquery_that_is_locked_out_and_a_second_crash(db, late):
    db.sql("INSERT INTO stuck VALUES (1), (2)")
    waiting = live(db, "tenant IN (SELECT id FROM stuck)", channel="d")
    other = live(db)
    crash_with_lock(db)
    insert(db, 4)
    assert other.news() == "add 4"
    crash(db)
    insert(db, 5)
    db.call("sync")

    # Nobody asks.
    db.sql("ROLLBACK PREPARED 'locker'")
    until(lambda: db.value("""SELECT count(*) = 3 FROM pushidx.durable_events e
        JOIN pushidx.durable_cursors c USING (channel) WHERE e.seq > c.seq"""))
    assert (waiting.news(), other.news()) == ("add 4, add 5", "add 5")


@pytest.mark.slow
def test_a_channel_that_waits_can_be_dropped(db, late):
    db.live("stuck", channel="d")
    crash_with_lock(db)
    other = subscribe(db)
    assert other.news() == ROWS
    db.call("drop_channel", "d")
    db.call("sync")
    assert db.sql("SELECT FROM pushidx.check_setup() WHERE NOT ok") == []
    db.sql("ROLLBACK PREPARED 'locker'")


@pytest.mark.slow
@pytest.mark.parametrize("change", ["ALTER TABLE stuck ADD note text", "CREATE INDEX ON stuck (n)",
                                    "ALTER TABLE stuck RENAME n TO m",
                                    "ALTER TABLE stuck ALTER n TYPE bigint"])
def test_a_migration_that_holds_the_lock_does_what_it_would_have_done(db, late, change):
    """The oracle is a twin of the table, which is migrated while its channel is awake."""
    db.sql("CREATE TABLE twin (LIKE stuck INCLUDING ALL); SELECT pushidx.watch('twin')")
    subs = {tbl: [db.live(tbl, where, channel=channel, initial=False) for where in (None, "n > 0")]
            for tbl, channel in (("stuck", "d"), ("twin", "c"))}
    migration = f"INSERT INTO stuck VALUES (2, 2); {change}; INSERT INTO stuck VALUES (3, 3)"
    pause(db, "decoder")
    db.sql("INSERT INTO stuck VALUES (1, 1); INSERT INTO twin VALUES (1, 1)")
    crash_with_lock(db, migration)
    db.call("sync")
    db.sql(migration.replace("stuck", "twin"))
    db.sql("COMMIT PREPARED 'locker'")
    db.sql("INSERT INTO stuck VALUES (4, 4); INSERT INTO twin VALUES (4, 4)")
    expected = [sub.news() for sub in subs["twin"]]
    if "TYPE" in change:    # its filter is read with the new type, and cannot judge the old rows
        expected[1] = "reset restart, end schema"
    assert [sub.news() for sub in subs["stuck"]] == expected


@pytest.mark.slow
def test_writers_and_readers_go_on_throughout(db, late):
    """Loads, renewals and binds are under way when the decoder rewinds."""
    db.sql("CREATE TABLE tenants (id int PRIMARY KEY); SELECT pushidx.watch('tenants')")
    feeds = [live(db, initial=False), live(db, channel="d", initial=False)]
    db.live("stuck", channel="d")
    crash_with_lock(db)
    bound = live(db, bind_on="tenant")
    subs = [bound, db.live("orders"), db.live("orders", "tenant IN (SELECT id FROM tenants)")]

    def write(session):
        for key in range(10, 410):
            insert(session, key, tenant=key % 20)
            if key % 20 == 0:
                session.sql("INSERT INTO tenants VALUES (%s)", key // 20)
            if key == 200:
                session.sql("COMMIT PREPARED 'locker'")
                db.spawn(db.connect().call, "sync")

    writer = db.spawn(write, db.connect())
    while not writer.done():
        bound.bind(len(bound.bound))
        db.receive(), db.receive("c")
    writer.result()
    assert [feed.news() for feed in feeds] == [adds(10, 400)] * 2
    assert "reset" not in subs[0].news() + subs[1].news() and subs[2].news()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12 if TORTURE else 2))
def test_crashes_at_any_stage_lose_and_double_nothing(db, late, seed):
    """Each round locks the table over a crash, and may crash again before or during the replay."""
    chance = random.Random(seed)
    feeds = [live(db, initial=False), live(db, channel="d", initial=False)]
    db.live("stuck", channel="d")
    keys = itertools.count(100, 500)

    def work():
        insert(db, next(keys), 500)
        if chance.random() < 0.5:
            db.call("sync")
        if chance.random() < 0.3:
            db.sql("CHECKPOINT")

    for _ in range(2):
        work()
        crash_with_lock(db)
        work()
        if chance.random() < 0.5:
            crash(db)
        db.call("sync")
        work()
        db.sql("COMMIT PREPARED 'locker'")
        work()
        if chance.random() < 0.5:
            crash(db)
        db.call("sync")
    expected = adds(100, next(keys) - 100)
    assert [feed.news() == expected for feed in feeds] == [True, True]
