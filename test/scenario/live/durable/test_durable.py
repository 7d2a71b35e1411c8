"""Durable channels on a server that stays up. What they share with others is in test_channels."""

from contextlib import suppress

import psycopg
import pytest

from client import (NO_SUCH_OBJECT, NOT_ALLOWED, NOT_SET_UP, UNSUPPORTED, describe, fails, until)
from outages import (ROWS, adds, await_pause, insert, live, paused, since_reset, stored_tables,
                     subscribe, worker)

pytestmark = pytest.mark.usefixtures("durable")

RECORD = "INSERT INTO inbox SELECT (key->>'id')::int FROM pushidx.receive('c', {})"


@pytest.fixture
def waiting(db):
    """Four adds, of the keys 10 to 13, and a table to record them in."""
    db.sql("CREATE TABLE inbox (id int)")
    live(db, initial=False)
    insert(db, 10, 4)
    db.call("sync")


def assert_each_recorded_once(db):
    db.sql(RECORD.format(100))
    assert db.column("SELECT id FROM inbox ORDER BY id") == [10, 11, 12, 13]


def stored_rows(db):
    return {table: db.value(f"SELECT count(*) FROM {table}") for table in stored_tables(db)}


def test_a_reader_that_was_away_gets_what_it_missed(db):
    first = db.connect()
    sub = live(first)
    db.terminate(first.pid)
    insert(db, 4)
    assert [(e.subscriptions, e.op, e.key) for e in db.connect().peek("c", timeout="30s")] == [
        ([sub.id], "add", {"id": 4})]


def test_stored_events_are_those_of_a_memory_channel(db):
    db.sql("""ALTER TABLE orders ADD doc json DEFAULT '{"b":  1.0, "a": "\\u0000", "a": -0}';
              SELECT pushidx.create_channel('m')""")
    queries = [{}, {"filter": "tenant = 1"}, {"columns": ["status"]}, {"split_on": ["amount"]},
               {"filter": "100 / amount > 0"}, {"initial": False}]
    pairs = [[live(db, channel=channel, **query) for channel in "cm"] for query in queries]
    db.sql("""UPDATE orders SET status = E'é"\\\\\\n😀', amount = amount + 1;
              INSERT INTO orders SELECT 4, 1, string_agg(md5(n::text), ''), 1
              FROM generate_series(1, 10000) n""")
    db.sql("UPDATE orders SET id = 5, tenant = 2, amount = 0 WHERE id = 4")
    db.sql("DELETE FROM orders WHERE id = 1")
    for pair in pairs:
        assert pair[0].news() == pair[1].news() != ""
        stored, kept = ([e._replace(seq=0, subscriptions=0, last_in_xact=0) for e in sub.events]
                        for sub in pair)
        assert stored == kept


def test_each_transaction_has_one_boundary_however_it_is_stored(db):
    sub = live(db)
    with paused(db, "applier"):
        for first, count in [(10, 1), (100, 5000), (20, 2), (30, 1)]:
            insert(db, first, count)
    sub.news()
    assert [e.key["id"] for e in sub.events if e.last_in_xact] == [10, 5099, 21, 30]


@pytest.mark.parametrize("script, recorded", [
    ("BEGIN; {one}; {one}; COMMIT", [10, 11]),
    ("BEGIN; {one}; {one}; ROLLBACK", []),
    ("BEGIN; {one}; SAVEPOINT s; {two}; ROLLBACK TO s; {one}; COMMIT", [10, 11]),
    ("BEGIN; SAVEPOINT s; {two}; ROLLBACK TO s; COMMIT", []),
    ("BEGIN; SAVEPOINT s; {one}; SAVEPOINT t; {one}; RELEASE t; ROLLBACK TO s; {one}; END", [10]),
    ("BEGIN; SAVEPOINT s; {two}; RELEASE s; {one}; COMMIT", [10, 11, 12]),
    ("DO $$ BEGIN {one}; COMMIT; {two}; ROLLBACK; {one}; END $$", [10, 11]),
    ("DO $$ BEGIN {two}; RAISE division_by_zero; EXCEPTION WHEN OTHERS THEN {one}; END $$", [10]),
    ("BEGIN ISOLATION LEVEL REPEATABLE READ; {one}; {two}; COMMIT", [10, 11, 12]),
    ("BEGIN ISOLATION LEVEL SERIALIZABLE; {one}; {two}; COMMIT", [10, 11, 12]),
])
def test_reading_and_acting_commit_together(db, waiting, script, recorded):
    db.connect().sql(script.format(one=RECORD.format(1), two=RECORD.format(2)))
    assert db.column("SELECT id FROM inbox ORDER BY id") == recorded
    assert_each_recorded_once(db)


def test_a_commit_that_fails_consumes_nothing(db, waiting):
    db.sql("CREATE TABLE once (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    with fails("23505"):
        db.sql(f"{RECORD.format(2)}; INSERT INTO once VALUES (1), (1)")
    db.tolerated.append("fault point")
    db.configure(faults="fail_consume")
    with pytest.raises(psycopg.Error, match="consume"):
        db.sql(RECORD.format(2))
    db.configure(faults=None)
    assert_each_recorded_once(db)


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_an_old_snapshot_does_not_bring_back_what_was_read(db, waiting, level):
    late = db.connect()
    late.sql(f"BEGIN ISOLATION LEVEL {level}; SELECT FROM inbox")
    db.sql(RECORD.format(2))
    with suppress(psycopg.errors.SerializationFailure):
        late.sql(RECORD.format(1))
    late.sql("COMMIT")
    assert_each_recorded_once(db)


def test_an_old_snapshot_does_not_skip_what_was_stored_since(db):
    sub, late = live(db), db.connect()
    late.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM orders")
    insert(db, 10, 2)
    db.call("sync")
    db.fold(late.peek("c", max_events=1))
    late.sql("COMMIT")
    assert sub.news() == "add 10, add 11"


def test_a_read_only_transaction_consumes_or_is_refused(db, waiting):
    keys = []
    with suppress(psycopg.errors.ReadOnlySqlTransaction), db.conn.transaction():
        db.sql("SET TRANSACTION READ ONLY")
        keys += [e.key["id"] for e in db.peek("c", max_events=2)]
    assert keys + [e.key["id"] for e in db.peek("c")] == [10, 11, 12, 13]


@pytest.mark.parametrize("finish", ["COMMIT", "ROLLBACK"])
def test_a_prepared_read_counts_when_it_commits_or_is_refused(db, waiting, finish):
    try:
        db.sql(f"BEGIN; {RECORD.format(2)}; PREPARE TRANSACTION 'p'")
    except psycopg.Error as error:
        assert error.sqlstate == UNSUPPORTED
    else:
        assert db.peek("c") == []
        db.sql(f"{finish} PREPARED 'p'")
    assert_each_recorded_once(db)


def test_a_commit_wakes_a_sleeping_reader_who_holds_no_xid(db):
    live(db)
    reader = db.connect()
    events = db.spawn(reader.peek, "c", timeout="60s")
    db.await_wait(reader, "Extension")
    assert db.value("SELECT backend_xid FROM pg_stat_activity WHERE pid = %s", reader.pid) is None
    insert(db, 4)
    assert describe(events.result(timeout=30)) == "add 4"


def test_rows_that_are_due_count_as_waiting(db):
    subscribe(db)
    assert describe(db.receive("c")) == ROWS


def test_one_transaction_may_create_subscribe_and_write(db):
    with db.conn.transaction():
        db.call("create_channel", "new", durable=True)
        insert(db, 4)
        sub = subscribe(db, "id > 2", channel="new", bind_on="tenant")
        sub.bind(1)
        subscribe(db, channel="new").unsubscribe()
        insert(db, 5)
    assert sub.news().replace("ready, ", "") == "add 4, add 5, ready"
    assert db.subscribed() == [sub.id]


def test_one_transaction_may_replace_a_channel(db):
    old = subscribe(db)
    db.call("sync")
    with db.conn.transaction():
        db.call("drop_channel", "c")
        db.call("create_channel", "c", durable=True)
        new = subscribe(db, "id = 1")
    assert (new.news(), old.unread, db.subscribed()) == ("add 1, ready", [], [new.id])


def test_a_name_is_taken_by_either_kind(db):
    db.call("create_channel", "m")
    for name in "cm":
        for durable in (False, True):
            with fails("42710"):
                db.call("create_channel", name, durable=durable)


def test_a_load_and_the_changes_that_follow_it_keep_their_order(db):
    db.call("create_channel", "other", durable=True)
    bystander = live(db, channel="other")
    with paused(db, "load"):
        sub = subscribe(db)
        await_pause(db)
        db.sql("DELETE FROM orders WHERE id = 1; UPDATE orders SET amount = 0 WHERE id = 2")
        db.sql("VACUUM orders")
        assert describe(db.receive("other", timeout="30s")) == "remove 1, edit 2"
    assert (sub.news(), bystander.news()) == (f"{ROWS}, remove 1, edit 2", "remove 1, edit 2")
    assert [e.last_in_xact for e in sub.events] == [False, False, False, True, False, True]


@pytest.mark.parametrize("request_", ["unsubscribe", "resend", "drop_channel"])
def test_a_request_in_mid_load_is_honoured(db, request_):
    with paused(db, "load"):
        sub = subscribe(db)
        await_pause(db)
        db.call(request_, "c" if request_ == "drop_channel" else sub.id)
    db.call("create_channel", "c", durable=True, if_not_exists=True)
    assert subscribe(db, "id = 1").news() == "add 1, ready"
    if request_ == "resend":
        assert since_reset(sub) == ROWS
    else:
        assert sub.id not in db.subscribed()


def test_a_locked_table_delays_only_its_own_load(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY); SELECT pushidx.watch('t');
              SELECT pushidx.create_channel('other', durable => true)""")
    locker = db.connect()
    with paused(db, "decoder"):
        sub = subscribe(db)
        locker.sql("BEGIN; LOCK orders")
        other = db.subscribe("t", channel="other")
    until(lambda: db.receive("other", timeout="1s") and other.state == "ready")
    locker.sql("INSERT INTO orders VALUES (4); COMMIT")
    assert sub.news() == "add 1, add 2, add 3, add 4, ready"


@pytest.mark.parametrize("statement, news", [
    ("TRUNCATE orders; INSERT INTO orders VALUES (4)", "reset truncate, add 4, ready"),
    ("ALTER TABLE orders ADD x int DEFAULT 1", f"reset schema, {ROWS}"),
    ("ALTER TABLE orders DROP amount", "end schema"),
    ("DROP TABLE orders", "end schema"),
])
def test_resets_and_ends_are_stored_too(db, statement, news):
    sub = live(db, "amount IS DISTINCT FROM 0")
    db.sql(statement)
    assert sub.news() == news
    assert db.subscribed() == [sub.id] * (sub.state == "ready")


@pytest.mark.parametrize("point", ["decoder", "published", "applier", "stored", "applied"])
def test_a_terminated_worker_resumes_without_a_reset(db, point):
    subs = live(db), live(db, initial=False)
    with paused(db, point):
        insert(db, 10)
        pid = await_pause(db)
        insert(db, 11)
        db.terminate(pid)
        insert(db, 12)
    assert [sub.news() for sub in subs] == [adds(10, 3)] * 2


def test_a_decoder_terminated_while_the_applier_is_behind_repeats_nothing(db):
    subs = live(db), live(db, initial=False)
    with paused(db, "stored"):
        insert(db, 10)
        await_pause(db)
        insert(db, 11)
        db.terminate(worker(db, "decoder"))
        insert(db, 12)
    assert [sub.news() for sub in subs] == [adds(10, 3)] * 2


def test_a_terminated_decoder_still_keeps_memory_channels_true(db):
    stored, kept = live(db), db.live("orders")
    insert(db, 10)
    with db.paused_decoder() as decoder:
        insert(db, 11)
        db.terminate(decoder.pid)
    assert stored.news() == "add 10, add 11" and "add 11" in kept.news()


@pytest.mark.parametrize("point", ["load", "stored"])
def test_a_terminated_loader_loads_again(db, point):
    with paused(db, point):
        sub = subscribe(db)
        db.terminate(await_pause(db))
    assert since_reset(sub) == ROWS


@pytest.mark.parametrize("point", ["published", "stored", "applied"])
def test_a_worker_that_fails_says_why_and_loses_nothing(db, point):
    db.tolerated.append("fault point")
    sub = live(db, initial=False)
    db.configure(faults=f"fail_{point}")
    insert(db, 10)
    until(lambda: db.sql("SELECT FROM pushidx.workers WHERE last_error ~ %s", point))
    insert(db, 11)
    db.configure(faults=None)
    assert sub.news() == "add 10, add 11"


def test_sync_waits_for_the_applier(db):
    sub = live(db)
    with paused(db, "stored"):
        insert(db, 4)
        pid = await_pause(db)
        assert db.column("SELECT kind FROM pushidx.workers WHERE pid = %s", pid) == ["applier"]
        with fails("57014"):
            db.call("sync", "50ms")
    assert sub.news() == "add 4"


def test_a_channel_and_all_it_stores_belong_to_its_owner(db):
    db.sql("GRANT SELECT ON orders TO alice")
    alice, bob = db.connect("alice"), db.connect("bob")
    alice.call("create_channel", "hers", durable=True)
    sub = subscribe(alice, "status <> 'secret'", channel="hers", bind_on="tenant")
    sub.bind(1)
    db.call("sync")
    db.sql("GRANT SELECT ON orders TO bob")
    for call in ["receive('hers')", "receive('hers', after => 0)", "drop_channel('hers')",
                 "subscribe('orders', channel => 'hers')"]:
        with fails(NOT_ALLOWED):
            bob.sql(f"SELECT pushidx.{call}")
    for call in [f"resend({sub.id})", f"bind({sub.id}, 2)", f"unsubscribe({sub.id})"]:
        with suppress(psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedObject):
            assert bob.value(f"SELECT pushidx.{call}") is False
    assert bob.sql("SELECT FROM pushidx.channels UNION ALL SELECT FROM pushidx.subscriptions") == []
    for table in stored_tables(db):
        with suppress(psycopg.errors.InsufficientPrivilege):
            rows = bob.column(f"SELECT t::text FROM {table} t")
            assert not [row for row in rows if any(w in row for w in ("hers", "secret", "open"))]
        assert not db.value("""SELECT has_table_privilege('alice', %s,
                               'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER, REFERENCES')""", table)
    db.sql("GRANT alice TO bob")
    assert describe(bob.peek("hers")).replace("ready, ", "") == "add 1, add 2, ready"


def test_a_dropped_channel_leaves_no_rows(db):
    live(db)
    db.call("drop_channel", "c")
    db.call("sync")
    before = stored_rows(db)
    db.call("create_channel", "c", durable=True)
    live(db, bind_on="tenant").bind(1)
    subscribe(db)
    db.call("sync")
    with paused(db, "stored"):
        insert(db, 10, 100)
        await_pause(db)
        dropped = db.spawn(db.connect().call, "drop_channel", "c")
    dropped.result(timeout=30)
    db.call("sync")
    until(lambda: all(rows <= before[table] for table, rows in stored_rows(db).items()))
    with fails(NO_SUCH_OBJECT):
        db.peek("c")


def test_the_slot_is_persistent_while_a_durable_channel_exists(db):
    live(db)
    assert [slot.temporary for slot in db.slots()] == [False]
    kept = db.live("orders")
    db.call("drop_channel", "c")
    until(lambda: [slot.temporary for slot in db.slots()] == [True])
    insert(db, 4)
    assert "add 4" in kept.news()


def test_the_slot_goes_with_the_last_watch_and_the_events_stay(db):
    sub = live(db)
    insert(db, 4)
    db.call("unwatch", "orders")
    until(lambda: not db.slots())
    assert sub.news() == "add 4, end unwatch"
    with fails(NOT_SET_UP):
        subscribe(db)
    db.call("watch", "orders")
    again = live(db)
    insert(db, 5)
    assert again.news() == "add 5" and again.events[0].seq > sub.events[-1].seq


@pytest.mark.parametrize("wait", [True, False], ids=["later", "at once"])
def test_drop_extension_takes_channels_and_slot_along(db, wait):
    sub = live(db)
    db.sql("BEGIN; DROP EXTENSION pushidx; ROLLBACK")
    insert(db, 4)
    assert sub.news() == "add 4"
    insert(db, 10, 100)
    db.sql("DROP EXTENSION pushidx")
    if wait:
        until(lambda: not db.slots() and not db.sql("""SELECT FROM pg_stat_activity
            WHERE datname = current_database() AND backend_type LIKE 'pushidx%'"""))
    db.sql("CREATE EXTENSION pushidx; SELECT pushidx.watch('orders')")
    with fails(NO_SUCH_OBJECT):
        db.peek("c")
    db.call("create_channel", "c", durable=True)
    again = subscribe(db, "id = 1")
    assert (again.news(), db.subscribed()) == ("add 1, ready", [again.id])


@pytest.mark.parametrize("point", ["decoder", "stored", "load"])
def test_drop_database_takes_the_slot_along(db, point):
    """The fixture checks the memory and the spools."""
    live(db)
    with paused(db, point):
        insert(db, 10, 100)
        subscribe(db)
        await_pause(db)
        db.disconnect()
        db.outside(f"DROP DATABASE {db.name}")
    assert db.slots() == []


@pytest.mark.slow
def test_a_drop_database_that_fails_costs_no_event(db):
    sub = live(db, initial=False)
    insert(db, 4)
    prepared = db.connect()
    prepared.sql("BEGIN; INSERT INTO orders VALUES (5); PREPARE TRANSACTION 'p'")
    with fails("55006"):
        db.outside(f"DROP DATABASE {db.name}")
    db.sql("COMMIT PREPARED 'p'")
    assert sub.news() == "add 4, add 5"
