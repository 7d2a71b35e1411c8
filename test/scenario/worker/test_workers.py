"""The decoder and its slot: there when needed, never in the way, and gone afterwards."""

from contextlib import closing

import psycopg
import pytest

from client import BAD_ARGUMENT, NO_SUCH_OBJECT, NOT_SET_UP, Session, fails, lsn, until
from outages import after_reset, live, restart

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


def workers(db):
    return db.outside("""SELECT pid FROM pg_stat_activity
                         WHERE datid = %s AND backend_type LIKE 'pushidx%%'""", db.oid)


def await_nothing_left(db):
    until(lambda: not db.slots() and not workers(db))


def assert_routes(session, tbl="orders"):
    sub = session.live(tbl)
    session.sql(f"INSERT INTO {tbl} VALUES (99)")
    session.sql(f"DELETE FROM {tbl} WHERE id = 99")
    assert sub.news() == "add 99, remove 99"


def test_the_slot_is_made_on_demand(db):
    db.sql(TABLE)
    db.sql("BEGIN; SELECT pushidx.watch('t'); ROLLBACK")
    db.call("sync")
    assert (db.receive(), db.slots()) == ([], [])
    db.call("watch", "t")
    assert_routes(db, "t")
    assert [(slot.temporary, slot.active_pid) for slot in db.slots()] == [(True, db.decoder().pid)]


def test_a_prepared_watch_starts_the_decoder_when_it_commits(db):
    db.sql(f"BEGIN; {TABLE}; SELECT pushidx.watch('t'); PREPARE TRANSACTION 'p'")
    db.sql("COMMIT PREPARED 'p'")
    assert_routes(db, "t")


@pytest.mark.parametrize("statement, again", [
    ("SELECT pushidx.unwatch('orders')", ""),
    ("DROP TABLE orders", "CREATE TABLE orders (id int PRIMARY KEY);"),
    ("DROP EXTENSION pushidx", "CREATE EXTENSION pushidx;"),
], ids=["unwatch", "drop table", "drop extension"])
@pytest.mark.parametrize("wait", [True, False], ids=["later", "at once"])
def test_the_slot_goes_with_the_last_watch_and_comes_back(db, orders, statement, again, wait):
    old = db.connect().live("orders")
    db.sql(statement)
    if wait:
        await_nothing_left(db)
    db.sql(f"{again} SELECT pushidx.watch('orders')")
    assert_routes(db)
    assert old.id not in db.subscribed()


def test_drop_extension_leaves_nothing_behind(db, orders):
    db.call("create_channel", "c")
    before = db.memory()
    own, _ = db.live("orders"), db.subscribe("orders", channel="c")
    db.receive("c", max_events=1, timeout="30s")
    db.sql("BEGIN; DROP EXTENSION pushidx; ROLLBACK")
    assert len(db.subscribed()) == 2
    db.sql("DROP EXTENSION pushidx")
    await_nothing_left(db)
    db.sql("UPDATE orders SET amount = 0; ALTER TABLE orders ADD x int; CREATE EXTENSION pushidx")
    assert own.news() == "end unwatch"
    db.sql("DISCARD ALL")
    assert db.sql("SELECT FROM pushidx.channels UNION ALL SELECT FROM pushidx.guard_stats") == []
    until(lambda: all(now <= then for now, then in zip(db.memory(), before)))


@pytest.mark.parametrize("dbname", [None, "postgres"], ids=["other table", "other database"])
def test_the_slot_advances_when_only_others_write(db, orders, dbname):
    sub, writer = db.live("orders"), db.connect(dbname=dbname)
    writer.sql("CREATE TABLE x AS SELECT generate_series(1, 10000); DROP TABLE x")
    written = lsn(db.value("SELECT pg_current_wal_lsn()"))
    until(lambda: lsn(db.slots()[0].confirmed_flush_lsn) >= written)

    def released():
        writer.sql("SELECT pg_current_xact_id()")
        writer.sql("CHECKPOINT")    # only its record of running transactions lets a slot restart
        return lsn(db.slots()[0].restart_lsn) >= written

    until(released, timeout=60)
    assert sub.news() == ""


def test_a_starting_decoder_waits_for_writers_and_adopts_what_was_asked_meanwhile(db):
    elsewhere = db.connect(dbname="postgres")
    elsewhere.sql("BEGIN; SELECT pg_current_xact_id()")
    db.sql(f"{TABLE}; SELECT pushidx.watch('t')")
    db.decoder("starting")
    plain, bound = db.subscribe("t"), db.subscribe("t", bind_on="id")
    changes, gone = db.subscribe("t", initial=False), db.subscribe("t")
    bound.bind(2), gone.unsubscribe()
    db.sql("INSERT INTO t VALUES (2)")
    with pytest.raises(psycopg.Error):
        db.call("sync", "50ms")
    elsewhere.sql("COMMIT")
    assert [sub.news() for sub in (plain, bound, changes)] == [
        "add 1, add 2, ready", "add 2, ready", "ready"]
    assert db.subscribed() == [plain.id, bound.id, changes.id]


def test_sync_does_not_wait_for_a_slot_that_waits_for_its_caller(db):
    db.sql(f"{TABLE}; SET statement_timeout = '20s'")
    db.sql("BEGIN; SELECT pg_current_xact_id()")
    db.connect().call("watch", "t")
    db.decoder("starting")
    with fails(NOT_SET_UP):
        db.call("sync", "60s")
    db.sql("ROLLBACK")
    assert_routes(db, "t")


def test_a_terminated_decoder_comes_back_and_resets(db, orders):
    sub, bound = db.live("orders"), db.live("orders", bind_on="tenant")
    changes, gone = db.live("orders", initial=False), db.live("orders")
    with db.paused_decoder() as decoder:
        db.sql("DELETE FROM orders WHERE id = 1")
        bound.bind(2), gone.unsubscribe()
        late = db.subscribe("orders", "id = 2")
        db.terminate(decoder.pid)
    assert [s.news() for s in (sub, bound, changes, late)] == [
        "reset restart, add 2, add 3, ready", "reset restart, add 3, ready", "reset restart, ready",
        "add 2, ready"]
    assert gone.id not in db.subscribed() and db.decoder().pid != decoder.pid
    db.sql("DELETE FROM orders WHERE id = 3")
    assert [s.news() for s in (sub, bound, changes)] == ["remove 3"] * 3


def test_a_decoder_terminated_at_the_gate_loses_no_commit(db, orders):
    sub, decoder = db.live("orders"), db.decoder()
    with db.held_commit("DELETE FROM orders WHERE id = 1"):
        db.await_wait(decoder, "Lock")
        db.terminate(decoder.pid)
        db.decoder("starting")
    assert sub.news() == "reset restart, add 2, add 3, ready"


def test_ddl_that_no_decoder_saw_still_ends_subscriptions(db, orders):
    db.sql(f"{TABLE}; SELECT pushidx.watch('t'); GRANT SELECT ON orders TO alice")
    subs = [db.live("t"), db.live("orders", "amount > 0"), db.connect("alice").live("orders"),
            db.live("orders", "id = 1")]
    db.call("drop_slot")
    db.sql("DROP TABLE t; ALTER TABLE orders DROP amount; REVOKE SELECT ON orders FROM alice")
    db.call("watch", "orders")
    assert [sub.news().removeprefix("reset restart, ") for sub in subs] == [
        "end schema", "end schema", "end access", "add 1, ready"]


def test_a_terminated_launcher_starts_no_second_decoder(db, orders):
    launchers = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pushidx launcher'"
    db.terminate(db.value(launchers))
    until(lambda: db.column(launchers))
    assert_routes(db)
    assert len(workers(db)) == 1


def test_drop_slot_stops_routing_until_the_next_watch(db, orders):
    sub = db.live("orders")
    db.call("drop_slot")
    assert db.slots() == []
    db.sql("DELETE FROM orders WHERE id = 1")
    await_nothing_left(db)
    db.call("watch", "orders")
    assert sub.news() == "reset restart, add 2, add 3, ready"


def test_the_decoder_reports_why_it_has_no_slot_and_keeps_trying(db):
    db.tolerated.append("all replication slots are in use")
    until(lambda: not db.sql("SELECT FROM pg_replication_slots"))
    hog = db.connect()
    hog.sql("""SELECT pg_create_physical_replication_slot('hog' || n, temporary => true)
               FROM generate_series(1, current_setting('max_replication_slots')::int) n""")
    db.sql(f"{TABLE}; SELECT pushidx.watch('t')")
    assert "slots" in until(lambda: db.decoder("waiting").last_error)
    hog.conn.close()
    assert_routes(db, "t")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_keeps_the_watches_and_reuses_no_id_or_seq(db, orders, mode):
    db.call("create_channel", "c")
    old = db.live("orders", channel="c")
    db.sql("INSERT INTO orders SELECT generate_series(100, 5000)")
    unread = db.subscribe("orders")
    db.call("sync")
    db.receive(max_events=1)
    if mode == "fast":
        db.call("drop_slot")    # lasts only until the restart
    db.server.stop(mode)
    db.disconnect()
    db.server.start()
    db.reconnect()
    db.decoder()
    assert (db.subscribed(), db.memory().spool_bytes) == ([], 0)
    with fails(NO_SUCH_OBJECT):
        db.peek("c")
    db.call("create_channel", "c")
    with fails(BAD_ARGUMENT):
        db.peek("c", after=old.events[-1].seq)
    new = db.live("orders", "id = 1", channel="c")
    assert new.id > unread.id and new.events[0].seq > old.events[-1].seq
    assert not [path for path in db.server.datadir.rglob("*pushidx*")
                if path.is_file() and path.stat().st_size > 100_000]


def test_the_server_stops_while_the_decoder_waits_at_the_gate(db, orders):
    writer = db.connect()
    writer.sql("SET synchronous_commit = on")
    db.spawn(writer.sql, "DELETE FROM orders WHERE id = 1")
    db.await_wait(writer, "SyncRep")
    db.server.restart()
    db.reconnect()
    assert db.subscribe("orders").news() == "add 2, add 3, ready"


def test_drop_database_leaves_nothing_behind(db):
    """The fixture checks the memory and the spools."""
    db.sql(f"{TABLE}; SELECT pushidx.watch('t'), pushidx.create_channel('c')")
    db.subscribe("t", channel="c")
    db.receive("c", max_events=1, timeout="30s")
    db.disconnect()
    db.outside(f"DROP DATABASE {db.name}")
    assert (db.slots(), workers(db)) == ([], [])


def test_a_drop_database_that_fails_loses_no_subscription(db, orders):
    sub = db.live("orders", "id = 1")
    with fails("55006"):
        db.outside(f"DROP DATABASE {db.name}")
    db.sql("DELETE FROM orders")
    assert sub.news() in ("remove 1", "reset restart, ready")


@pytest.mark.parametrize("statements", [
    ["ALTER DATABASE {0} RENAME TO renamed", "ALTER DATABASE renamed RENAME TO {0}"],
    ["SET allow_in_place_tablespaces = on", "CREATE TABLESPACE {0} LOCATION ''",
     "ALTER DATABASE {0} SET TABLESPACE {0}"],
], ids=["rename", "set tablespace"])
def test_the_decoder_makes_way_for_alter_database(db, orders, statements):
    db.disconnect()
    outside = db.connect(dbname="postgres")
    for statement in statements:
        outside.sql(statement.format(db.name))
    db.reconnect()
    assert_routes(db)


def test_two_decoders_make_way_for_a_swap_of_names(db, orders):
    other = f"{db.name}_other"
    db.outside(f"CREATE DATABASE {other}")
    try:
        with closing(db.open(dbname=other)) as conn:
            Session(conn).sql(f"CREATE EXTENSION pushidx; {TABLE}; SELECT pushidx.watch('t')")
            Session(conn).call("sync")
        db.disconnect()
        db.outside(f"""ALTER DATABASE {db.name} RENAME TO swapping;
                       ALTER DATABASE {other} RENAME TO {db.name};
                       ALTER DATABASE swapping RENAME TO {other}""")
        db.reconnect()
        assert_routes(db, "t")
    finally:
        db.outside(f"DROP DATABASE {other} WITH (FORCE)")


def test_a_copy_of_the_database_is_watched_apart_from_it(db, orders):
    """Both have a table of the same OID, and a channel of the same name."""
    db.disconnect()
    db.outside(f"CREATE DATABASE {db.name}_copy TEMPLATE {db.name}")
    try:
        db.reconnect()
        with closing(db.open(dbname=f"{db.name}_copy")) as conn:
            copy = Session(conn)
            db.call("create_channel", "c"), copy.call("create_channel", "c")
            subs = db.live("orders", channel="c"), copy.live("orders", channel="c")
            assert copy.column("SELECT id FROM pushidx.subscriptions") == [subs[1].id]
            db.sql("DELETE FROM orders WHERE id = 1")
            copy.sql("DELETE FROM orders WHERE id = 2")
            assert [sub.news() for sub in subs] == ["remove 1", "remove 2"]
    finally:
        db.outside(f"DROP DATABASE {db.name}_copy WITH (FORCE)")


def test_the_output_plugin_serves_only_the_decoder(db, orders):
    db.sql("""SELECT set_config(name, 'pushidx', false) FROM pg_settings
              WHERE name = 'output_plugin_libraries'""")
    with pytest.raises(psycopg.Error, match="pushidx"):
        db.sql("SELECT pg_create_logical_replication_slot('mine', 'pushidx', true)")


def test_logical_messages_from_others_are_ignored(db, orders):
    sub, decoder = db.live("orders"), db.decoder()
    db.sql(r"""SELECT pg_logical_emit_message(transactional, 'pushidx', substr(bytes, 1, size))
        FROM unnest('{t,f}'::boolean[]) transactional, generate_series(0, 48) size,
             generate_series(0, 8) byte, decode(repeat('0' || byte, 48), 'hex') bytes""")
    db.sql("DELETE FROM orders WHERE id = 1")
    assert (sub.news(), db.decoder().pid) == ("remove 1", decoder.pid)


@pytest.mark.parametrize("private_db, missing", [
    ({"preload": False, "settings": {"wal_level": "logical"}}, "shared_preload_libraries"),
    ({"settings": {"wal_level": "replica"}}, "wal_level"),
], indirect=["private_db"], ids=["not preloaded", "wal_level"])
def test_a_server_that_is_not_set_up_says_what_mends_it(private_db, missing):
    db = private_db
    db.sql(TABLE)
    for call in ["watch('t')", "subscribe('t')"]:
        with fails(NOT_SET_UP):
            db.sql(f"SELECT pushidx.{call}")
    advice, = db.column("SELECT advice FROM pushidx.check_setup() WHERE NOT ok")
    assert missing in advice
    db.sql(advice[advice.index("ALTER SYSTEM"):].split(";")[0])
    db.server.restart()
    db.reconnect()
    assert all(db.column("SELECT ok FROM pushidx.check_setup()"))
    db.call("watch", "t")
    assert_routes(db, "t")


def mend(db, item):
    """Wait for check_setup() to find fault with an item, and take its advice."""
    advice, = until(lambda: db.column(
        "SELECT advice FROM pushidx.check_setup() WHERE NOT ok AND item = %s", item))
    db.changed.add(item)
    db.sql(advice[advice.index("ALTER SYSTEM"):].split(";")[0])
    restart(db)


@pytest.mark.parametrize("room", [2, 3], ids=["for no decoder", "for a decoder only"])
def test_a_lack_of_worker_slots_shows_and_costs_no_durable_event(db, durable, room):
    """The server's own launcher and pushidx's take two."""
    sub = live(db, initial=False)
    restart(db, max_worker_processes=room)
    try:
        db.sql("INSERT INTO orders VALUES (4)")
        until(lambda: db.sql("""SELECT FROM pushidx.workers
                                WHERE state = 'waiting' AND last_error ~ 'max_worker_processes'"""))
        mend(db, "max_worker_processes")
        assert sub.news() == "add 4" and all(db.column("SELECT ok FROM pushidx.check_setup()"))
    finally:
        restart(db, max_worker_processes=None)


@pytest.mark.slow
def test_a_lack_of_replication_slots_shows_and_then_brings_reset(db, durable):
    db.tolerated.append("all replication slots are in use")
    sub, hog = live(db), db.connect()
    db.call("drop_slot")
    hog.sql("""SELECT pg_create_physical_replication_slot('hog' || n, temporary => true)
               FROM generate_series(1, current_setting('max_replication_slots')::int) n""")
    db.sql("DELETE FROM orders WHERE id = 1; SELECT pushidx.watch('orders')")
    assert "slots" in until(lambda: db.decoder("waiting").last_error)
    assert not db.value("SELECT ok FROM pushidx.check_setup() WHERE item = 'max_replication_slots'")
    hog.sql("SELECT pg_drop_replication_slot('hog1')")
    assert after_reset(sub) == "add 2, add 3, ready"


def test_the_first_durable_channel_needs_no_spare_slot_and_resets_nobody(db, orders):
    kept, hog = db.live("orders"), db.connect()
    hog.sql("""SELECT pg_create_physical_replication_slot('hog' || n, temporary => true)
               FROM generate_series(2, current_setting('max_replication_slots')::int) n""")
    db.call("create_channel", "c", durable=True)
    stored = live(db)
    db.sql("DELETE FROM orders WHERE id = 1")
    assert (kept.news(), stored.news()) == ("remove 1", "remove 1")


@pytest.mark.slow
def test_a_load_that_finds_no_worker_says_so_and_holds_no_other_up(db, orders):
    db.sql("""CREATE FUNCTION f(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
              AS 'BEGIN RETURN true; END';
              CREATE TABLE t (id int PRIMARY KEY); SELECT pushidx.watch('t')""")
    restart(db, max_worker_processes=3)
    try:
        db.configure(faults="short_stall")
        waiting, plain = db.subscribe("orders", "f(id)"), db.subscribe("t")
        db.call("sync")
        assert [event.subscriptions for event in db.receive()] == [[plain.id]]
        with fails(NOT_SET_UP, "max_worker_processes"):
            db.receive(timeout="60s")
        assert waiting.unread == []
    finally:
        restart(db, max_worker_processes=None)
