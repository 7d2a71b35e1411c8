"""A session that sleeps in receive() or sync() keeps neither DDL nor the application waiting."""

import pytest

from client import NO_SUCH_OBJECT, NOT_SET_UP, fails, until
from outages import insert, live, pause

pytestmark = pytest.mark.usefixtures("durable")


def asleep(db, session, function, *args, **named):
    """Its timeout is twice what the DDL allows."""
    db.sql("SET lock_timeout = '30s'")
    sleeping = db.spawn(session.rows_from, function, *args, timeout="60s", **named)
    db.await_wait(session, "Extension")
    return sleeping


def test_drop_extension_ends_the_readers_of_every_kind_of_channel(db):
    db.call("create_channel", "named")
    own, named, stored = db.connect(), db.connect(), db.connect()
    own.live("orders"), named.live("orders", channel="named"), live(stored)
    stored.sql("BEGIN")
    calls = [asleep(db, reader, "receive", channel)
             for reader, channel in [(own, None), (named, "named"), (stored, "c")]]
    db.sql("DROP EXTENSION pushidx")
    assert [(event.op, event.cause) for event in calls[0].result()] == [("end", "unwatch")]
    with fails(NO_SUCH_OBJECT, "named"):
        calls[1].result()
    with fails(NOT_SET_UP, "is being dropped"):
        calls[2].result()


def test_drop_extension_holds_nothing_of_the_users_while_it_waits(db):
    db.sql("ALTER TABLE orders ADD v real[]; CREATE INDEX ON orders USING pushidx (v)")
    reader, late, dropper = db.connect(), db.connect(), db.connect()
    reader.sql("BEGIN; SELECT pushidx.receive('c')")
    dropped = db.spawn(dropper.sql, "DROP EXTENSION pushidx CASCADE")
    until(lambda: db.sql("""SELECT FROM pg_locks
                             WHERE pid = %s AND locktype = 'relation' AND NOT granted""",
                         dropper.pid))
    queued = db.spawn(late.peek, "c")
    db.await_wait(late, "Lock")
    db.sql("SET lock_timeout = '30s'; INSERT INTO orders (id, v) VALUES (4, '{1}')")
    reader.sql("COMMIT")
    dropped.result()
    with fails(NOT_SET_UP, "has been dropped"):
        queued.result()


@pytest.mark.parametrize("held, ddl", [
    ("", "VACUUM FULL pushidx.durable_events"),
    ("WHERE (SELECT count(*) FROM orders) > 0", "SELECT pushidx.unwatch('orders')"),
], ids=["pushidx's table", "a user's table"])
def test_a_reader_returns_early_for_ddl_that_waits_for_it(db, held, ddl):
    reader = db.connect()
    sub = live(reader)
    sleeping = db.spawn(reader.sql, f"SELECT * FROM pushidx.receive('c', timeout => '60s') {held}")
    db.await_wait(reader, "Extension")
    db.sql("SET lock_timeout = '30s'")
    db.sql(ddl)
    assert sleeping.result() == []
    insert(db, 4)
    assert sub.news() == ("end unwatch" if held else "add 4")


@pytest.mark.parametrize("channel", [None, "c"])
def test_a_reader_returns_early_for_an_index_build_that_waits_for_its_snapshot(db, channel):
    reader = db.connect()
    reader.live("orders", channel=channel)
    sleeping = asleep(db, reader, "receive", channel)
    db.sql("CREATE INDEX CONCURRENTLY ON orders (tenant)")
    assert sleeping.result() == []


def test_sync_holds_none_of_pushidxs_tables(db):
    db.call("create_rule", "r", "orders", "orders", "src.tenant = dst.tenant")
    pause(db, "rule_due")
    insert(db, 4)
    syncer = db.connect()
    synced = asleep(db, syncer, "sync")
    until(lambda: db.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    assert db.sql("""SELECT relation::regclass FROM pg_locks
                      WHERE pid = %s AND locktype = 'relation'""", syncer.pid) == []
    db.configure(faults=None)
    synced.result()
