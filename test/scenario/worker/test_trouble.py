"""A reader whose events are held up hears why, and check_setup() says the same."""

import os
import signal
from contextlib import contextmanager

import psycopg
import pytest

from client import NOT_SET_UP, fails, until
from outages import live, since_reset

FAULT = "fault point"


def advice(session, item):
    return until(lambda: session.column(
        "SELECT advice FROM pushidx.check_setup() WHERE NOT ok AND item = %s", item))[0]


def is_content(session):
    return all(session.column("SELECT ok FROM pushidx.check_setup()"))


def complaint(session, channel):
    """Read until the channel is empty, and return the error that says why."""
    with pytest.raises(psycopg.Error) as caught:
        while session.receive(channel, timeout="60s"):
            pass
    assert caught.value.sqlstate == NOT_SET_UP, caught.value
    return caught.value.diag


@contextmanager
def crash_loop(db):
    db.tolerated.append(FAULT)
    db.configure(faults="short_stall, fail_decoder")
    yield "keeps failing"
    db.configure(faults="short_stall")


@contextmanager
def dropped_slot(db):
    db.call("drop_slot")
    yield "drop_slot"
    db.call("watch", "orders")


@contextmanager
def no_free_slot(db):
    db.tolerated.append("all replication slots are in use")
    hog = db.connect()
    db.call("drop_slot")
    hog.sql("""SELECT pg_create_physical_replication_slot('hog' || n, temporary => true)
               FROM generate_series(1, current_setting('max_replication_slots')::int) n""")
    db.call("watch", "orders")
    until(lambda: "slots" in advice(db.oracle, "decoder"))
    yield "replication slots"
    hog.conn.close()


@contextmanager
def old_transaction(db):
    elsewhere = db.connect(dbname="postgres")
    elsewhere.sql("BEGIN; SELECT pg_current_xact_id()")
    db.call("drop_slot"), db.call("watch", "orders")
    db.decoder("starting")
    yield "older transactions"
    elsewhere.sql("COMMIT")


@pytest.mark.parametrize("outage", [crash_loop, dropped_slot, no_free_slot, old_transaction])
def test_readers_of_every_kind_hear_why_routing_stands_still(db, durable, outage):
    db.configure(faults="short_stall")
    db.call("create_channel", "notifying", notify=True)
    subs = [db.connect().live("orders", channel=channel) for channel in (None, "notifying", "c")]
    with outage(db) as reason:
        for sub in subs:
            error = complaint(sub.session, sub.channel)
            assert reason in error.message_primary
        said = error.message_primary.partition(": the ")[2]
        until(lambda: f"{said}.  {error.message_hint}" in advice(db.oracle, "decoder"))
    db.sql("DELETE FROM orders WHERE id = 1")
    for sub in subs:    # The loader may load a durable one before the DELETE or after it.
        assert since_reset(sub) in (
            "remove 1", "add 2, add 3, ready", "add 1, add 2, add 3, ready, remove 1")
    until(lambda: is_content(db))


def test_sleeping_readers_wake_to_the_error_which_quotes_only_to_monitors(db, durable):
    db.configure(faults="short_stall")
    alice, monitor = db.connect("alice"), db.connect()
    asleep = [db.spawn(complaint, alice, None), db.spawn(complaint, monitor, "c")]
    db.await_wait(alice, "Extension"), db.await_wait(monitor, "Extension")
    with crash_loop(db):
        hers, his = (future.result(timeout=40) for future in asleep)
        assert hers.message_detail is None and FAULT in his.message_detail
        until(lambda: FAULT in advice(db.oracle, "decoder"))
        assert FAULT not in advice(alice, "decoder")


def test_a_short_outage_is_no_error(db, orders):
    sub = db.live("orders")
    with dropped_slot(db):
        assert db.receive(timeout="100ms") == []
    assert since_reset(sub) == "add 1, add 2, add 3, ready"


def test_what_has_arrived_is_read_before_the_error(db, orders):
    db.configure(faults="short_stall")
    sub = db.live("orders")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    with dropped_slot(db):
        complaint(db.connect(), None)
        assert [event.op for event in db.receive()] == ["remove"]
        with fails(NOT_SET_UP, "drop_slot"):
            db.receive()
    assert since_reset(sub) == "add 2, add 3, ready"


def test_a_failing_applier_concerns_only_its_own_readers(db, durable):
    db.tolerated.append(FAULT)
    stored, plain = live(db), db.connect().live("orders")
    db.configure(faults="short_stall, fail_applier")
    db.sql("DELETE FROM orders WHERE id = 1")
    assert "applier keeps failing" in complaint(db, "c").message_primary
    assert "applier" in advice(db.oracle, "workers")
    assert plain.session.receive(timeout="30s") and not plain.session.receive()
    db.configure(faults=None)
    assert stored.news() == "remove 1" and is_content(db)


def test_check_setup_minds_a_decoder_that_recovers_only_to_fail_again(db, orders):
    db.tolerated.append(FAULT)
    for _ in range(2):
        pid = db.decoder().pid
        with crash_loop(db):
            until(lambda: not db.sql("SELECT FROM pg_stat_activity WHERE pid = %s", pid))
        db.call("sync")
    assert "keeps failing" in advice(db.oracle, "decoder")


@contextmanager
def stopped_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_readers_hear_of_a_decoder_whose_process_is_stopped(db, durable):
    subs = [db.connect().live("orders", channel=channel) for channel in (None, "c")]
    # While it is paused, it holds no lock that readers need.
    with db.paused_decoder() as decoder, stopped_process(decoder.pid):
        db.configure(faults="short_stall")
        for sub in subs:
            error = complaint(sub.session, sub.channel)
            assert "decoder does not respond" in error.message_primary
        assert str(decoder.pid) in advice(db.oracle, "decoder")
    db.sql("DELETE FROM orders WHERE id = 1")
    assert [sub.news() for sub in subs] == ["remove 1"] * 2 and is_content(db)


@pytest.mark.slow
def test_readers_hear_of_a_decoder_that_is_stuck(db, orders):
    db.live("orders")
    db.configure(faults="short_stall, pause_decoder")
    assert "decoder does not respond" in complaint(db, None).message_primary


@pytest.mark.slow
def test_durable_readers_hear_of_an_applier_whose_process_is_stopped(db, durable):
    sub = live(db)
    db.configure(faults="short_stall, pause_applier")
    db.sql("DELETE FROM orders WHERE id = 1")
    applier, = until(lambda: db.column("""SELECT pid FROM pg_stat_activity WHERE wait_event =
        'PgSleep' AND datname = current_database() AND backend_type = 'pushidx applier'"""))
    with stopped_process(applier):
        assert "applier does not respond" in complaint(db, "c").message_primary
    db.configure(faults=None)
    assert sub.news() == "remove 1"


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{"settings": {"max_worker_processes": "5"}}], indirect=True)
def test_a_wait_behind_a_long_load_or_a_long_transaction_is_no_error(private_db):
    db = private_db
    db.sql("""CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE locked (LIKE t INCLUDING ALL);
        INSERT INTO t VALUES (1); INSERT INTO locked VALUES (1);
        CREATE FUNCTION positive(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN $1 > 0; END'; SELECT pushidx.watch('t'), pushidx.watch('locked')""")
    subs = [db.connect().subscribe(table, "positive(id)") for table in ("t", "t", "locked")]
    db.call("sync")
    db.configure(faults="short_stall, pause_sandbox")
    with db.conn.transaction():
        db.sql("LOCK locked; SELECT pg_current_xact_id()")
        reading = [db.spawn(sub.session.receive, timeout="60s") for sub in subs]
        assert "sandbox worker" in advice(db.oracle, "workers")
    db.configure(faults="short_stall")
    assert [[event.op for event in future.result()] for future in reading] == [["add", "ready"]] * 3
