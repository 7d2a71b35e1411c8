"""Where changes may have been missed, durable subscriptions get reset and keep their events."""

from contextlib import suppress

import psycopg
import pytest

from client import NO_SUCH_OBJECT, describe, fails, lsn, until
from cluster import Cluster
from outages import (ROWS, Backup, Upgraded, after_reset, await_pause, crash, dump, insert, live,
                     reconnect, recreate, restart, run, subscribe, take_over)

pytestmark = pytest.mark.usefixtures("durable")
ALL_FOUR = "add 1, add 2, add 3, add 4, ready"


class Before:
    """Subscriptions with an add that was read and one that was not."""

    def __init__(self, db):
        self.subs = [live(db), live(db, initial=False), live(db, "amount > $1", [0],
                                                             bind_on="tenant", columns=["status"])]
        self.subs[2].bind(1)
        self.subs[2].news()
        insert(db, 4)
        db.call("sync")
        self.read = db.receive("c", max_events=1)
        with db.conn.transaction(force_rollback=True):
            self.unread = db.peek("c")
        assert self.unread
        self.listed = db.sql("SELECT * FROM pushidx.subscriptions ORDER BY id")

    def check(self, session):
        """The old events come first, then a reset, and then changes flow."""
        assert session.peek("c", after=self.read[0].seq)[:len(self.unread)] == self.unread
        assert [after_reset(sub) for sub in self.subs] == [
            ALL_FOUR, "ready", "add 1, add 2, add 4, ready"]
        for sub in self.subs:
            assert describe(sub.events).startswith("add 4, reset")
            assert sub.events[1].seq > self.unread[-1].seq
        assert session.sql("SELECT * FROM pushidx.subscriptions ORDER BY id") == self.listed
        session.sql("UPDATE orders SET status = 'new' WHERE id = 1")
        assert [sub.news() for sub in self.subs] == ["edit 1"] * 3
        assert live(session).id > self.subs[-1].id
        assert all(session.column("SELECT ok FROM pushidx.check_setup()"))


@pytest.fixture
def before(db, durable):
    return Before(db)


def load_script(db, path, *options):
    run(db.server, "psql", "-Xq", "-v", "ON_ERROR_STOP=1", *options, "-f", path, db.name)


@pytest.mark.parametrize("dumping, restoring", [
    ("-Fp", []), ("-Fp --inserts", ["-1"]), ("-Fc", []), ("-Fc", ["-1"]), ("-Fd -j2", ["-j3"]),
], ids=["plain", "inserts", "custom", "one transaction", "parallel"])
def test_a_dump_carries_everything(db, before, dumping, restoring):
    path = dump(db, *dumping.split())
    recreate(db)
    if "-Fp" in dumping:
        load_script(db, path, *restoring)
    else:
        run(db.server, "pg_restore", "-d", db.name, *restoring, path)
    reconnect(db)
    before.check(db)
    crash(db)
    insert(db, 5)
    assert [sub.news() for sub in before.subs] == ["add 5"] * 3


def test_a_restore_by_sections_ends_nothing_and_lets_events_be_read(db, before):
    archive = dump(db, "-Fc")
    recreate(db)
    for section in ("pre-data", "data"):
        run(db.server, "pg_restore", "-d", db.name, "--section", section, archive)
    reconnect(db)
    assert db.peek("c", after=before.read[0].seq) == before.unread
    restart(db)
    run(db.server, "pg_restore", "-d", db.name, "--section=post-data", archive)
    before.check(db)


def dump_as_of_old(db):
    """Version 0.1.0 dumped the tables themselves and no digests, so its restores are guessed at."""
    tables = "channels cursors tails events subscriptions bindings steps".split()
    db.sql("""UPDATE pg_extension SET extconfig = %s::regclass[], extcondition = %s
              WHERE extname = 'pushidx'""",
           [f"pushidx.durable_{name}" for name in tables] + ["pushidx.subscription_ids"], [""] * 8)
    return dump(db, "-Fc")


def restorer_waits(db):
    """Let the restorer finish its round, and tell whether it put the channels off."""
    db.configure(faults=None)
    notes = "SELECT last_error FROM pushidx.workers WHERE kind = 'restorer'"
    waiting = ["waiting for the restore of this database to finish"]
    until(lambda: db.column(notes) in ([], waiting))
    return db.column(notes) == waiting


def restore_while_paused(db, archive, *sections):
    """Leave the restorer with a snapshot, and about to look who is connected."""
    db.configure(faults="pause_restore_look")
    run(db.server, "pg_restore", "-d", db.name, *(f"--section={s}" for s in sections), archive)
    reconnect(db)
    await_pause(db)


def test_a_section_that_ends_while_the_restorer_looks_ends_nothing(db, before):
    archive = dump_as_of_old(db)
    recreate(db)
    restore_while_paused(db, archive, "pre-data", "data")
    until(lambda: not db.sql("""SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'pg_restore'"""))
    assert restorer_waits(db)
    run(db.server, "pg_restore", "-d", db.name, "--section=post-data", archive)
    before.check(db)


def test_a_restore_that_has_added_the_keys_is_waited_for(db, before):
    """Its policies may be yet to come."""
    archive = dump_as_of_old(db)
    recreate(db)
    restore_while_paused(db, archive, "pre-data", "data")
    restoring = db.connect()
    restoring.sql("SET application_name = pg_restore")
    restoring.sql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    restoring.sql("INSERT INTO pushidx.watched VALUES ('orders')")
    db.terminate(await_pause(db))  # the next one's snapshot has the key
    await_pause(db)
    assert restorer_waits(db)
    restoring.conn.close()
    before.check(db)


def test_a_database_that_once_had_channels_waits_for_a_restore_too(db, before):
    archive = dump_as_of_old(db)
    recreate(db)
    run(db.server, "pg_restore", "-d", db.name, "--section=pre-data", archive)
    reconnect(db)
    db.sql("INSERT INTO pushidx.durable_progress VALUES (1, '0/1')")
    restore_while_paused(db, archive, "data")
    assert restorer_waits(db)
    run(db.server, "pg_restore", "-d", db.name, "--section=post-data", archive)
    before.check(db)


def test_a_restore_over_the_running_database(db, before):
    archive = dump(db, "-Fc")
    subscribe(db)
    db.call("create_channel", "later", durable=True)
    insert(db, 5)
    run(db.server, "pg_restore", "-d", db.name, "--clean", "--if-exists", archive)
    before.check(db)
    with fails(NO_SUCH_OBJECT):
        db.peek("later")


def test_a_restored_database_stores_events_with_nobody_connected(db, before):
    archive = dump(db, "-Fc")
    recreate(db)
    run(db.server, "pg_restore", "-d", db.name, archive)
    until(lambda: db.outside("""SELECT FROM pg_replication_slots
                                WHERE database = %s AND NOT temporary""", db.name))
    reconnect(db)
    before.check(db)


def test_a_dump_has_the_requests_that_no_worker_had_seen(db):
    bound, gone = live(db, bind_on="tenant"), live(db)
    with db.paused_decoder():
        bound.bind(2), gone.unsubscribe()
        late = subscribe(db)
        archive = dump(db, "-Fc")
    recreate(db)
    run(db.server, "pg_restore", "-d", db.name, archive)
    reconnect(db)
    assert after_reset(bound) == "add 3, ready" and late.news().endswith(ROWS)
    assert db.subscribed() == [bound.id, late.id]


def test_a_dump_of_the_schema_has_no_channels(db, before):
    script = dump(db, "--schema-only")
    recreate(db)
    load_script(db, script)
    reconnect(db)
    with fails(NO_SUCH_OBJECT):
        db.peek("c")
    assert db.subscribed() == []


def test_a_role_that_reads_all_data_can_make_the_dump(db, before):
    db.sql("GRANT pg_read_all_data TO alice; ALTER ROLE alice BYPASSRLS")
    archive = dump(db, "-Fc", "--username=alice")
    recreate(db)
    run(db.server, "pg_restore", "-d", db.name, archive)
    reconnect(db)
    before.check(db)


def test_a_dump_into_another_server(db, launch):
    """There the LSNs, XIDs and OIDs are all lower than the stored ones."""
    db.sql("CREATE ROLE gateway SUPERUSER; SET ROLE gateway")
    try:
        db.sql("SELECT pg_switch_wal(); SELECT pg_current_xact_id(); SELECT pg_switch_wal()")
        before = Before(db)
        script = dump(db, "--create")
    finally:
        db.sql("RESET ROLE; DROP ROLE gateway")
    other = launch(Cluster())
    run(other, "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-c", "CREATE ROLE gateway SUPERUSER",
        "-f", script)
    before.check(take_over(other, db, *before.subs))


def test_a_copy_of_the_database_is_reset_and_its_template_is_not(db, before):
    db.disconnect()
    db.outside(f"CREATE DATABASE {db.name}_copy TEMPLATE {db.name}")
    try:
        before.check(take_over(db.server, db, *before.subs, dbname=f"{db.name}_copy"))
        db.reconnect()
        insert(db, 5)
        db.call("sync")
        assert {describe([event]) for event in db.peek("c")} == {"add 4", "add 5"}
    finally:
        db.outside(f"DROP DATABASE {db.name}_copy WITH (FORCE)")


def test_a_renamed_database_keeps_its_place(db, before):
    db.disconnect()
    db.outside(f"ALTER DATABASE {db.name} RENAME TO renamed")
    db.outside(f"ALTER DATABASE renamed RENAME TO {db.name}")
    reconnect(db)
    insert(db, 5)
    assert [sub.news() for sub in before.subs] == ["add 4, add 5"] * 3


def test_a_base_backup(db, before, launch):
    """It has the same system identifier and timeline, but no slot."""
    before.check(take_over(launch(Backup(db.server)), db, *before.subs))


@pytest.mark.parametrize("resume", ["watch", "restart"])
def test_drop_slot(db, before, resume):
    db.call("drop_slot")
    assert db.slots() == []
    assert db.peek("c", after=before.read[0].seq) == before.unread
    db.call("watch", "orders") if resume == "watch" else crash(db)
    before.check(db)


def test_a_crash_between_a_new_slot_and_its_reset_does_not_lose_the_reset(db, before):
    db.call("drop_slot")
    db.configure(faults="pause_stored")
    db.call("watch", "orders")
    until(lambda: db.sql("""SELECT FROM pg_stat_activity
                            WHERE backend_type LIKE 'pushidx%' AND wait_event = 'PgSleep'"""))
    db.sql("CHECKPOINT")
    crash(db)
    before.check(db)


def test_max_lag(db, before):
    with db.paused_decoder():
        db.sql("SELECT pg_logical_emit_message(true, 'ballast', repeat('x', 40000000))")
        written = lsn(db.value("SELECT pg_current_wal_lsn()"))
        db.configure(max_lag="16MB")
    until(lambda: [slot for slot in db.slots() if lsn(slot.restart_lsn or "0/0") >= written])
    before.check(db)


def test_a_slot_that_the_server_invalidates(db, before):
    db.tolerated.append("already exists")   # the checkpointer may hold the old slot a moment longer
    db.changed.add("max_slot_wal_keep_size")
    db.server.configure({"max_slot_wal_keep_size": "1MB"})
    start = db.server.log_size()
    with db.paused_decoder():
        while "invalidating" not in db.server.log(start):
            db.sql("SELECT pg_current_xact_id(), pg_switch_wal()")
            db.sql("CHECKPOINT")
        db.server.configure({"max_slot_wal_keep_size": None})
    before.check(db)


def test_a_slot_dropped_while_no_worker_ran(db, before):
    restart(db, max_worker_processes=0)
    db.sql("SELECT pg_drop_replication_slot(%s)", f"pushidx_{db.oid}")
    restart(db, max_worker_processes=None)
    before.check(db)


def test_an_after_issued_since_the_dump_does_not_skip_the_reset(db, before):
    archive = dump(db, "-Fc")
    insert(db, 10, 5000)
    db.call("sync")
    seen = db.peek("c", max_events=10_000)[-1].seq
    recreate(db)
    run(db.server, "pg_restore", "-d", db.name, archive)
    reconnect(db)
    db.call("sync")
    insert(db, 10, 10_000)
    db.call("sync")
    with suppress(psycopg.errors.InvalidParameterValue):
        assert "reset" in [event.op for event in db.peek("c", after=seen)]


class TestOnAServerOfItsOwn:
    @pytest.fixture
    def db(self, private_db):
        return private_db

    @pytest.mark.slow
    @pytest.mark.parametrize("private_db", [{}], indirect=True)
    def test_pg_upgrade(self, db, before, launch):
        db.call("drop_slot")
        db.server.stop()
        try:
            upgraded = launch(Upgraded(db.server))
        finally:
            db.server.start()
        before.check(take_over(upgraded, db, *before.subs))
