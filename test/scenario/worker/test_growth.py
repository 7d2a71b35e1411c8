"""Work follows the channels and tables that need it, and misses none of those."""

import pytest

from client import until
from outages import ROWS, await_pause, insert, live, worker

pytestmark = pytest.mark.usefixtures("durable")


def add_idle_channels(db, count):
    db.sql("SELECT pushidx.create_channel('idle ' || n, true) FROM generate_series(1, %s) n", count)


def sweep(db):
    """Dropping a channel brings a sweep at once."""
    db.call("create_channel", "passing", durable=True)
    db.call("drop_channel", "passing")
    db.call("sync")


def stored_events(db):
    return db.value("SELECT count(*) FROM pushidx.durable_events")


def test_a_sweep_passes_over_idle_channels(db):
    add_idle_channels(db, 500)
    db.call("create_channel", "last", durable=True)
    live(db, channel="last")
    for _ in range(5):
        sweep(db)
    assert stored_events(db) == 0
    db.terminate(worker(db, "applier"))     # which reports its statistics
    scans = db.value("SELECT pg_stat_get_numscans('pushidx.durable_cursors_pkey'::regclass)")
    assert 0 < scans < 1000


def test_events_whose_reader_commits_unnoticed_are_swept_in_turn(db):
    add_idle_channels(db, 40)
    db.call("create_channel", "last", durable=True)
    db.subscribe("orders", channel="last")
    db.call("sync")
    assert stored_events(db) == 4
    db.sql("""UPDATE pushidx.durable_cursors c SET (seq, bytes) = (t.seq, t.bytes)
              FROM pushidx.durable_tails t WHERE t.channel = c.channel""")
    until(lambda: sweep(db) or stored_events(db) == 0)


def test_neither_sync_nor_a_load_waits_for_a_vacuum(db):
    db.configure(faults="always_vacuum, pause_vacuum_events")
    sub = live(db)
    sweep(db)
    await_pause(db)
    sub.resend()
    assert sub.news() == f"reset resend, {ROWS}"
    db.configure(faults=None)
    until(lambda: db.value("SELECT pg_stat_get_vacuum_count('pushidx.durable_events'::regclass)"))


def test_an_idle_channel_does_not_hold_the_slot_back(db):
    add_idle_channels(db, 3)
    idle, busy = live(db, "id = 1", channel="idle 1"), live(db)
    insert(db, 100, 50)
    written = db.value("SELECT pg_current_wal_insert_lsn()")
    insert(db, 200)
    busy.news()
    assert db.value("SELECT bool_and(lsn >= %s) FROM pushidx.durable_progress", written)
    db.sql("DELETE FROM orders WHERE id = 1")
    assert idle.news() == "remove 1"


@pytest.mark.parametrize("stored", [False, True])
def test_a_short_idle_timeout_is_kept_beside_long_ones(db, stored):
    db.call("create_channel", "long", idle_timeout="200000 years", durable=stored)
    db.call("sync")
    db.call("create_channel", "short", idle_timeout="1ms", durable=stored)
    until(lambda: db.call("sync") or
          db.column("SELECT name FROM pushidx.channels ORDER BY 1") == ["c", "long"])


def test_one_channel_loads_from_more_tables_than_a_cut_serves(db):
    names = [f"t{n}" for n in range(35)]
    db.sql("".join(f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);"
                   f"SELECT pushidx.watch('{name}');" for name in names))
    subs = [db.subscribe(name) for name in names * 2]
    db.drain()
    assert [(sub.state, len(sub.rows)) for sub in subs] == [("ready", 1)] * 70
