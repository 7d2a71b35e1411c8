"""Durable channels and their subscriptions, through restarts and crashes."""

import pytest

from client import BAD_ARGUMENT, NO_SUCH_OBJECT, describe, fails, until
from outages import (ROWS, TORTURE, adds, after_reset, await_pause, crash, dump_and_restore,
                     insert, live, pause, reconnect, restart, since_reset, stored_tables, subscribe,
                     take_over, worker)

pytestmark = pytest.mark.usefixtures("durable")

# Where a crash may find the work on a commit.
points = pytest.mark.parametrize("point", ["decoder", "published", "applier", "stored", "applied"])
# What is stored must mean the same with other OIDs and column numbers too.
outages = pytest.mark.parametrize("outage", [crash, dump_and_restore])


def survives(db, outage, subs, statement):
    """The news that a statement brings after an outage, which itself must change no result."""
    for sub in subs:
        sub.news()
    outage(db)
    assert {sub.news() == "" for sub in subs} == {outage is crash}
    db.sql(statement)
    return [sub.news() for sub in subs]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_changes_nothing(db, mode):
    def views():
        return (db.sql("SELECT * FROM pushidx.subscriptions ORDER BY id"),
                db.sql("SELECT * FROM pushidx.channels WHERE durable"),
                db.stats("orders")._replace(bytes=0))

    subs = [live(db, "tenant = $1", [1]), live(db, initial=False), live(db, columns=["status"]),
            live(db, split_on=["amount"]), live(db, bind_on="tenant")]
    subs[-1].bind(1)
    subs[-1].news()
    insert(db, 10, 3)
    db.call("sync")
    read = db.receive("c", max_events=1)
    with db.conn.transaction(force_rollback=True):
        unread = db.peek("c")
    before = views()
    restart(db, mode)
    assert views() == before
    with fails(BAD_ARGUMENT):
        db.peek("c", after=read[0].seq - 1)
    assert db.peek("c", after=read[0].seq) == unread
    db.sql("UPDATE orders SET amount = 0 WHERE id = 1")
    assert [sub.news().removeprefix(adds(10, 3)) for sub in subs] == [
        ", edit 1", ", edit 1", "", ", remove 1, add 1", ", edit 1"]
    assert subs[0].events[-1].seq > unread[-1].seq and subscribe(db).id > subs[-1].id


def test_what_is_asked_before_the_channels_are_back_waits_for_them(db):
    bound, gone, resent = live(db, bind_on="tenant"), live(db), live(db, "id = 1")
    crash(db, faults="pause_restore")
    await_pause(db)
    db.connect().sql("INSERT INTO orders VALUES (4, 2)")
    with fails("57014"):
        db.oracle.call("sync", "50ms")
    asked = db.spawn(lambda: (bound.bind(2), gone.unsubscribe(), resent.resend()))
    db.configure(faults=None)
    assert asked.result(timeout=30)[1] is True
    assert (bound.news(), resent.news()) == ("add 3, add 4, ready", "reset resend, add 1, ready")
    assert db.subscribed() == [bound.id, resent.id]


@pytest.mark.parametrize("how", ["terminated", "crashed"])
def test_an_interrupted_restorer_restores_each_subscription_once(db, how):
    subs = [live(db, initial=False), live(db, "tenant = 1")]
    crash(db, faults="pause_restore")
    pid = await_pause(db)
    insert(db, 4)
    db.terminate(pid) if how == "terminated" else crash(db)
    db.configure(faults=None)
    assert [sub.news() for sub in subs] == ["add 4"] * 2
    assert db.subscribed() == [sub.id for sub in subs] and db.stats("orders").size == 2


def test_events_are_stored_with_nobody_connected(db):
    sub = live(db)
    pause(db, "decoder")
    insert(db, 4)
    written = db.value("SELECT pg_current_wal_lsn()")
    crash(db)
    db.disconnect()
    until(lambda: db.outside("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= %s",
                             written))
    reconnect(db)
    assert sub.news() == "add 4"


@points
def test_replay_meets_the_subscriptions_of_its_moment(db, point):
    steady, gone = live(db, initial=False), live(db, initial=False)
    bound = live(db, initial=False, bind_on="tenant")
    bound.bind(1)
    bound.news()
    pause(db, point)
    insert(db, 10)
    await_pause(db)
    insert(db, 11, tenant=2)
    late = subscribe(db, initial=False)
    bound.bind(2)
    insert(db, 12, tenant=2)
    gone.unsubscribe()
    insert(db, 13)
    bound.unbind(1)
    insert(db, 14)
    insert(db, 15, tenant=2)
    crash(db)
    assert steady.news() == adds(10, 6)
    assert describe(gone.unread) == adds(10, 3)
    assert bound.news() == "add 10, ready, add 12, add 13, ready, add 15"
    assert late.news() in ("ready, " + adds(12, 4), "reset restart, ready")
    assert db.subscribed() == [steady.id, bound.id, late.id]


@points
def test_loads_that_a_crash_overtook_are_made_after_it(db, point):
    steady, resent, bound = live(db), live(db, "id < 3"), live(db, bind_on="tenant")
    bound.bind(1)
    bound.news()
    pause(db, point)
    insert(db, 4, tenant=2)
    await_pause(db)
    late = subscribe(db, "tenant = 2")
    resent.resend(), bound.bind(2), bound.unbind(1)
    db.sql("DELETE FROM orders WHERE id = 3")
    crash(db)
    assert steady.news() == "add 4, remove 3"
    assert "add 4" in late.news() and "add 4" in bound.news()
    assert resent.news().startswith("reset") and resent.events[-1].op == "ready"


@pytest.mark.parametrize("point", ["load", "stored"])
def test_a_load_that_a_crash_cut_short_becomes_a_reset(db, point):
    steady = live(db, initial=False)
    pause(db, point)
    sub = subscribe(db)
    await_pause(db)
    db.sql("DELETE FROM orders WHERE id = 1")
    crash(db)
    assert (since_reset(sub), steady.news()) == ("add 2, add 3, ready", "remove 1")


def test_a_stored_load_is_read_on_after_a_crash(db):
    sub = subscribe(db)
    db.call("sync")
    db.receive("c", max_events=1)
    crash(db)
    assert sub.news() == ROWS


def test_what_never_committed_is_not_restored(db):
    bound, open_ = live(db, bind_on="tenant"), db.connect()
    requests = f"""SELECT pushidx.create_channel('undone', durable => true),
        pushidx.subscribe('orders', channel => 'c'), pushidx.bind({bound.id}, 1),
        pushidx.resend({bound.id})"""
    db.sql(f"BEGIN; SAVEPOINT s; {requests}, pushidx.drop_channel('c'); ROLLBACK TO s; COMMIT")
    open_.sql(f"BEGIN; {requests}, pushidx.unsubscribe({bound.id})")
    db.sql("CHECKPOINT")
    crash(db)
    insert(db, 4)
    assert (bound.news(), db.subscribed()) == ("", [bound.id])
    with fails(NO_SUCH_OBJECT):
        db.peek("undone")


@pytest.mark.parametrize("point", ["decoder", "applier"])
def test_a_channel_replaced_just_before_a_crash_has_none_of_the_old_events(db, point):
    old = live(db)
    pause(db, point)
    insert(db, 4)
    db.call("drop_channel", "c")
    db.call("create_channel", "c", durable=True)
    new = subscribe(db, "id = 1")
    crash(db)
    assert (since_reset(new), old.unread, db.subscribed()) == ("add 1, ready", [], [new.id])
    assert new.events[0].seq > old.events[-1].seq


def test_seq_rises_under_one_name_through_crashes(db):
    seqs = []
    for durable in (True, False, True):
        seqs += [event.seq for event in live(db).events]
        db.call("drop_channel", "c")
        crash(db)
        db.call("create_channel", "c", durable=durable)
    assert seqs == sorted(set(seqs))


def test_a_transaction_prepared_before_a_crash_arrives_when_it_commits(db):
    sub = live(db)
    db.sql("BEGIN; INSERT INTO orders VALUES (4); PREPARE TRANSACTION 'p'")
    insert(db, 5)
    assert sub.news() == "add 5"
    crash(db)
    insert(db, 6)
    assert sub.news() == "add 6"
    db.sql("COMMIT PREPARED 'p'")
    assert sub.news() == "add 4"


@outages
def test_bound_values_keep_their_counts(db, outage):
    sub = live(db, bind_on="status")
    sub.bind("open", "open", "closed", "it's, {odd}\\"), sub.unbind("closed", "never")
    assert survives(db, outage, [sub], r"""INSERT INTO orders VALUES
        (4, 1, 'closed'), (5, 1, E'it''s, {odd}\\'), (6, 1, 'never')""") == ["add 5"]
    sub.unbind("open")
    assert "remove" not in sub.news()
    sub.unbind("open")
    assert sub.news() == "remove 1, remove 3, ready"


@outages
def test_what_was_frozen_stays_frozen(db, outage):
    db.sql("""ALTER TABLE orders ADD at timestamptz, ADD x float8;
        CREATE SCHEMA mine; CREATE FUNCTION mine.big(n int) RETURNS bool IMMUTABLE RETURN n > 30;
        CREATE FUNCTION public.big(n int) RETURNS bool IMMUTABLE RETURN n > 0""")
    with db.conn.transaction():
        db.sql("""SET LOCAL app.tenant = 2; SET LOCAL timezone = 'Asia/Tokyo';
                  SET LOCAL search_path = mine, public; SET LOCAL extra_float_digits = -10""")
        now = db.value("SELECT now()::text")
        db.sql("SET LOCAL datestyle = 'ISO, DMY'")
        subs = {
            f"at > '{now}'": subscribe(db, "at > $1", [now]),
            "tenant = 2": subscribe(db, "tenant = current_setting('app.tenant')::int"),
            "at = '2020-02-01 00:00+09'": subscribe(db, "at = $1", ["01/02/2020"]),
            "at <= '2020-02-01 00:00+09'": subscribe(db, "at <= '01/02/2020'"),
            "amount > 30": subscribe(db, "big(amount)"),
            "x = 0.1::float8 + 0.2": subscribe(db, "x = $1::float8 + 0.2", [0.1]),
            f"id = -{db.pid}": subscribe(db, "id = -pg_backend_pid()"),
        }
    for meaning, sub in subs.items():
        sub.filter, sub.params = meaning, None
    assert survives(db, outage, subs.values(), f"""INSERT INTO orders (id, tenant, amount, at, x)
        VALUES (4, 1, 30, timestamptz '{now}' + '1 us', 0.3), (5, 2, 31, '{now}', 0),
               (6, 1, 1, '2020-02-01 00:00+09', 0.1::float8 + 0.2), (-{db.pid}, 1, 1, NULL, 0)
        """)[:-1] == ["add 4", "add 5", "add 6", "add 6", "add 5", "add 6"]


@outages
def test_subscriptions_follow_renamed_tables_and_columns(db, outage):
    db.sql("ALTER TABLE orders DROP status")
    subs = [live(db, "tenant = 1"), live(db, columns=["amount"]), live(db, split_on=["amount"]),
            live(db, bind_on="tenant")]
    subs[3].bind(1)
    db.drain("c")
    db.sql("""ALTER TABLE orders RENAME tenant TO spare; ALTER TABLE orders RENAME amount TO total;
              ALTER TABLE orders RENAME spare TO client; ALTER TABLE orders RENAME TO sales""")
    for sub in subs:
        sub.tbl = "sales"
    subs[0].filter, subs[1].columns, subs[3].bind_on = "client = 1", ["total"], "client"
    assert survives(db, outage, subs, """UPDATE sales SET total = 1 WHERE id = 3;
        INSERT INTO sales VALUES (4, 1, 2)""") == [
        "add 4", "edit 3, add 4", "remove 3, add 3, add 4", "add 4"]


@outages
@pytest.mark.parametrize("reused", [True, False], ids=["name reused", "name gone"])
def test_a_text_that_has_come_to_mean_something_else_is_reset_or_ended(db, outage, reused):
    """Stored text is read under the names of the day."""
    db.sql("""CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE orders ADD mood mood DEFAULT 'calm';
              CREATE FUNCTION big(n int) RETURNS bool IMMUTABLE RETURN n > 0""")
    subs = live(db, "mood = $1", ["calm"]), live(db, "big(amount)"), live(db, bind_on="mood")
    subs[2].bind("calm")
    db.drain("c")
    db.sql("ALTER TYPE mood RENAME VALUE 'calm' TO 'still'; ALTER FUNCTION big RENAME TO large")
    if reused:
        db.sql("""ALTER TYPE mood ADD VALUE 'calm';
                  CREATE FUNCTION big(n int) RETURNS bool IMMUTABLE RETURN n = 4""")
    db.drain("c")
    for sub in subs:
        sub.unread.clear()
    outage(db)
    db.call("sync")
    if reused:
        assert subs[1].state == "end"   # when its function's name was taken
        subs = subs[0], subs[2]
        assert [after_reset(sub) for sub in subs] == ["ready"] * 2
        db.sql("INSERT INTO orders VALUES (4, 1, '', 4, 'calm'), (5, 1, '', 5, 'still')")
        assert [sub.news() for sub in subs] == ["add 4"] * 2
    elif outage is dump_and_restore:   # where the function's OID means nothing
        assert [since_reset(sub).split()[0] for sub in subs] == ["end"] * 3
    else:
        assert [since_reset(sub).split()[0] for sub in (subs[0], subs[2])] == ["end"] * 2
        subs[1].filter = "large(amount)"   # a function is followed to its new name
        subs[1].news()
        db.sql("INSERT INTO orders VALUES (4, 1, '', 4, 'still')")
        assert subs[1].news() == "add 4"


@pytest.mark.torture
@pytest.mark.parametrize("point", ["decoder", "applier"] if TORTURE else ["decoder"])
@pytest.mark.parametrize("ddl, last", [
    ("TRUNCATE orders", "reset"), ("ALTER TABLE orders ADD x int DEFAULT 1", "reset"),
    ("ALTER TABLE orders ALTER status TYPE text USING 'new'", "reset"),
    ("CREATE OR REPLACE FUNCTION big(n int) RETURNS bool IMMUTABLE RETURN n > 10", "reset"),
    ("ALTER TABLE orders DROP amount", "end"), ("DROP TABLE orders", "end"),
    ("SELECT pushidx.unwatch('orders')", "end"),
], ids=lambda value: value[:30])
def test_ddl_just_before_a_crash_is_not_missed(db, point, ddl, last):
    db.sql("CREATE FUNCTION big(n int) RETURNS bool IMMUTABLE RETURN n > 0")
    sub = live(db, "big(amount)")
    pause(db, point)
    insert(db, 4)
    db.sql(ddl)
    crash(db)
    sub.news()
    assert [e.op for e in sub.events if e.op in ("reset", "end")][-1] == last
    assert db.subscribed() == [sub.id] * (last == "reset")


def test_a_change_before_ddl_and_a_crash_is_delivered_as_it_was(db):
    sub = live(db, "amount > 0", initial=False)
    pause(db, "decoder")
    insert(db, 4)
    db.sql("ALTER TABLE orders RENAME status TO state")
    crash(db)
    assert sub.news() == "add 4, reset schema, ready" and "status" in sub.events[0].new


def test_an_ended_subscription_stays_ended(db):
    ended, gone = live(db, "100 / amount > 0"), live(db)
    gone.unsubscribe()
    db.sql("UPDATE orders SET amount = 0")
    assert ended.news() == "end error"
    db.sql("UPDATE orders SET amount = 1")
    crash(db)
    insert(db, 4)
    assert (db.drain("c"), db.subscribed()) == ([], [])


def test_expiry_counts_by_the_time_of_the_commit(db):
    expiry = db.value("SELECT now() + '1.5 s'")
    soon, later = (live(db, expires_at=at) for at in (expiry, "2999-01-01"))
    pause(db, "decoder")
    insert(db, 4)
    in_time = db.value("SELECT now() < %s", expiry)
    until(lambda: db.value("SELECT now() > %s", expiry))
    insert(db, 5)
    crash(db)
    assert soon.news() in ["add 4, end expired"] + ["end expired"] * (not in_time)
    assert (later.news(), db.subscribed()) == ("add 4, add 5", [later.id])


def test_an_idle_timeout_outlives_a_crash(db):
    sub = live(db)
    with db.conn.transaction():
        db.call("create_channel", "idle", durable=True, idle_timeout="1s")
        subscribe(db, channel="idle")
    crash(db)
    until(lambda: db.column("SELECT name FROM pushidx.channels WHERE durable") == ["c"])
    crash(db)
    with fails(NO_SUCH_OBJECT):
        db.peek("idle")
    assert db.subscribed() == [sub.id]


def test_several_databases_come_back_side_by_side(db):
    names = [f"{db.name}_{n}" for n in range(3)]
    subs = []
    try:
        for name in names:
            db.outside(f"CREATE DATABASE {name}")
            session = db.connect(dbname=name)
            session.sql("""CREATE EXTENSION pushidx; CREATE TABLE orders (id int PRIMARY KEY);
                SELECT pushidx.watch('orders'), pushidx.create_channel('c', durable => true)""")
            subs.append(live(session))
        pause(db, "stored")
        for key, sub in enumerate(subs):
            sub.session.sql("INSERT INTO orders VALUES (%s)", key)
        crash(db)
        for key, (name, sub) in enumerate(zip(names, subs)):
            session = take_over(db.server, db, sub, dbname=name)
            session.sql("DELETE FROM orders")
            assert sub.news() == f"add {key}, remove {key}"
    finally:
        for name in names:
            db.outside(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def test_a_decoder_resumes_before_a_commit_that_begins_a_wal_page(db):
    sub = live(db, initial=False)
    pause(db, "decoder")
    db.value("SELECT pushidx.subscribe('orders', expires_at => clock_timestamp() + '50ms')")
    db.sql("BEGIN; INSERT INTO orders VALUES (10); SELECT pg_sleep(0.05), pg_switch_wal(); COMMIT")
    db.configure(faults="pause_expired")
    until(lambda: db.oracle.value("""SELECT state = 'running' FROM pushidx.workers
                                     WHERE kind = 'decoder'"""))
    db.terminate(await_pause(db))
    db.configure(faults=None)
    assert sub.news() == "add 10"


def test_steps_that_were_never_decoded_keep_their_order(db):
    sub = live(db, bind_on="tenant")
    older = db.connect()
    db.call("drop_slot")
    older.sql("BEGIN; SELECT pg_current_xact_id()")
    db.call("bind", sub.id, 2)
    older.call("unbind", sub.id, 2)
    older.sql("COMMIT")
    restart(db)
    assert after_reset(sub) == "ready"


def test_an_open_rename_holds_up_no_channel(db):
    db.sql("CREATE TABLE other (id int PRIMARY KEY); SELECT pushidx.watch('other')")
    sub, renamer = live(db, "tenant = 1"), db.connect()
    other = db.live("other", channel="c")
    renamer.sql("BEGIN; ALTER TABLE orders RENAME tenant TO client")
    sub.unsubscribe()
    db.sql("INSERT INTO other VALUES (1)")
    assert other.news() == "add 1"


def test_a_channel_can_be_dropped_before_it_is_restored(db):
    live(db)
    restart(db, faults="pause_restore")
    await_pause(db)
    dropping = db.spawn(db.connect().call, "drop_channel", "c")
    db.configure(faults=None)
    dropping.result()
    until(lambda: not any(db.value(f"SELECT count(*) FROM {table}")
                          for table in stored_tables(db) if "progress" not in table))


def test_a_loader_that_stops_while_it_is_locked_out_is_replaced(db):
    db.sql("CREATE INDEX blocker ON orders (tenant)")
    locker = db.connect()
    locker.sql("BEGIN; REINDEX INDEX blocker")
    subscribe(db)
    db.call("sync")
    db.terminate(worker(db, "loader"))
    locker.sql("COMMIT")
    until(lambda: db.value("SELECT count(*) FROM pushidx.durable_events") == 4)
