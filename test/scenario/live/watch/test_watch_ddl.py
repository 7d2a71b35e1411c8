"""DDL is followed however a session or server is set, and never leaves a table's writes failing."""

import subprocess

import psycopg
import pytest

from client import UNSUPPORTED, fails, until
from outages import live, reconnect, restart

PARTS = """CREATE TABLE p (id int PRIMARY KEY, a text) PARTITION BY LIST (id);
           CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
           ALTER TABLE p1 REPLICA IDENTITY USING INDEX p1_pkey;
           SELECT pushidx.watch('p')"""
STILL_IN_USE = "2BP01"
SLUG = "slug text GENERATED ALWAYS AS (lower(a)) STORED"


def identities(db):
    return "".join(db.column("""SELECT relreplident FROM pg_class
                                WHERE relname ~ '^p[0-9]$' ORDER BY relname"""))


@pytest.fixture
def unheard(db):
    """No event trigger fires in this session."""
    for name in db.column("SELECT evtname FROM pg_event_trigger"):
        db.sql(f"ALTER EVENT TRIGGER {name} DISABLE")
    db.sql("SET session_replication_role = replica")
    if db.conn.info.server_version >= 170000:
        db.sql("SET event_triggers = off")


def test_partitions_are_followed_without_event_triggers(db, unheard):
    db.sql(PARTS)
    sub = db.live("p")
    db.sql("""CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
              CREATE TABLE p3 (LIKE p); ALTER TABLE p3 REPLICA IDENTITY NOTHING;
              ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3);
              INSERT INTO p VALUES (2), (3)""")
    sub.news()
    db.sql("UPDATE p SET a = 'x'")
    assert (sub.news(), identities(db)) == ("edit 2, edit 3", "fff")
    db.sql("ALTER TABLE p DETACH PARTITION p1")
    db.sql("ALTER TABLE p DETACH PARTITION p3 CONCURRENTLY")
    assert identities(db) == "ifn"
    db.sql("BEGIN; DROP TABLE p; PREPARE TRANSACTION 'drop'")
    db.sql("COMMIT PREPARED 'drop'")
    assert sub.news().endswith("end schema")
    until(lambda: not db.slots())


def test_rules_are_followed_without_event_triggers(db, orders, unheard):
    for name in "r", "s":
        db.call("create_rule", name, "orders", "orders", "src.tenant = dst.tenant")
    with fails(UNSUPPORTED, "defines rule"):
        db.sql("""CREATE OR REPLACE VIEW r_definition AS
                  SELECT 1 AS src_id, 1 AS dst_id, 0::float8 AS distance""")
    db.sql("DROP TABLE r; DROP VIEW s_definition")
    assert db.sql("SELECT name, state FROM pushidx.rules") == [("s", "failed")]
    assert db.sql("SELECT to_regclass('r_definition'), count(*) FROM pushidx.durable_channels") == [
        (None, 0)]


def test_durable_channels_are_protected_without_event_triggers(db, unheard):
    db.connect("alice").call("create_channel", "hers", durable=True)
    with fails(STILL_IN_USE, "hers"):
        db.sql("DROP OWNED BY alice")
    with fails(UNSUPPORTED):
        db.sql("ALTER TABLE pushidx.durable_events SET UNLOGGED")

    firing = "SELECT oid, tgenabled FROM pg_trigger WHERE NOT tgisinternal ORDER BY oid"
    before = db.sql(firing)
    for table in db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'pushidx'"):
        for switch in "DISABLE", "ENABLE":
            db.sql(f"ALTER TABLE pushidx.{table} {switch} TRIGGER ALL")
            assert db.sql(firing) == before, table


def test_renames_are_followed_without_event_triggers(db, durable, unheard):
    db.sql("""CREATE TYPE shape AS (id int, n int); CREATE TABLE typed OF shape (PRIMARY KEY (id));
              SELECT pushidx.watch('typed')""")
    subs = live(db, "amount > 15"), db.live("typed", "n > 15", channel="c")
    db.sql("ALTER TABLE orders RENAME amount TO total")
    db.sql("ALTER TYPE shape RENAME ATTRIBUTE n TO total CASCADE")
    for sub in subs:
        sub.filter = "total > 15"
        sub.news()
    restart(db)
    db.sql("INSERT INTO orders VALUES (4, 1, '', 40); INSERT INTO typed VALUES (4, 40)")
    assert [sub.news()[-5:] for sub in subs] == ["add 4"] * 2


@pytest.mark.parametrize("drop", [
    "DROP EXTENSION pushidx", "DROP SCHEMA home CASCADE", "DROP OWNED BY staff CASCADE"])
def test_identities_are_put_back_however_the_extension_goes(db, drop):
    db.sql(f"""DROP EXTENSION pushidx; ALTER ROLE staff SUPERUSER; SET ROLE staff;
               CREATE SCHEMA home; CREATE EXTENSION pushidx SCHEMA home; RESET ROLE;
               {PARTS}; CREATE TABLE p2 PARTITION OF p DEFAULT;
               ALTER EVENT TRIGGER pushidx_load_hooks DISABLE""")
    db.call("sync")
    db.sql(drop)
    assert identities(db) == "id"
    until(lambda: not db.slots())


def test_a_role_that_may_not_use_pushidx_can_still_change_its_tables(db):
    db.sql(f"""{PARTS}; ALTER TABLE p OWNER TO alice; GRANT CREATE ON SCHEMA public TO alice;
               REVOKE USAGE ON SCHEMA pushidx FROM PUBLIC""")
    alice = db.connect("alice")
    alice.sql("""CREATE TABLE p2 PARTITION OF p DEFAULT; ALTER TABLE p DETACH PARTITION p1;
                 CREATE VIEW v AS TABLE p; DROP VIEW v""")
    assert identities(db) == "if"


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{}], indirect=True)
def test_ddl_is_followed_without_preloading_and_in_single_user_mode(private_db):
    db = private_db
    db.sql(f"{PARTS}; CREATE ROLE keeper LOGIN")
    db.connect("keeper").call("create_channel", "kept", durable=True)
    db.server.stop()
    subprocess.run([db.server.bin("postgres"), "--single", "-D", db.server.datadir, db.name],
                   input="CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2)\n", text=True,
                   user=db.server.datadir.owner(), capture_output=True, check=True)
    db.server.start()
    reconnect(db)
    db.call("drop_slot")
    restart(db, shared_preload_libraries="plpgsql")
    db.connect().sql("CREATE TABLE p3 PARTITION OF p DEFAULT")
    assert identities(db) == "fff"
    with fails(STILL_IN_USE, "kept"):
        db.connect().sql("DROP OWNED BY keeper")
    db.sql("CREATE TABLE p4 (LIKE p); ALTER TABLE p4 REPLICA IDENTITY FULL")
    db.connect().sql("""ALTER TABLE p ATTACH PARTITION p4 FOR VALUES IN (4);
                        ALTER TABLE p DETACH PARTITION p4""")
    db.connect().sql("DROP EXTENSION pushidx")
    assert identities(db) == "iddf"


@pytest.mark.parametrize("before, ddl", [
    ("SELECT", "CREATE PUBLICATION b FOR TABLE p1 (id)"),
    ("CREATE PUBLICATION b", "ALTER PUBLICATION b ADD TABLE p1 (id, a)"),
    ("CREATE PUBLICATION b FOR TABLE p1", "ALTER PUBLICATION b SET TABLE p1 (id)"),
    ("CREATE PUBLICATION b FOR TABLE p1 (id) WITH (publish = insert)",
     "ALTER PUBLICATION b SET (publish = 'insert, delete')"),
    ("CREATE TABLE p2 (LIKE p INCLUDING ALL); CREATE PUBLICATION b FOR TABLE p2 (id)",
     "ALTER TABLE p ATTACH PARTITION p2 DEFAULT"),
    ("""CREATE TABLE p0 (LIKE p INCLUDING ALL) PARTITION BY LIST (id);
        CREATE PUBLICATION b FOR TABLE p0 (id) WITH (publish_via_partition_root)""",
     "ALTER TABLE p0 ATTACH PARTITION p DEFAULT"),
    ("CREATE PUBLICATION b FOR ALL TABLES", f"ALTER TABLE p ADD {SLUG}"),
    (f"ALTER TABLE p ADD {SLUG}", "CREATE PUBLICATION b FOR ALL TABLES"),
    (f"ALTER TABLE p ADD {SLUG}; CREATE PUBLICATION b",
     "ALTER PUBLICATION b ADD TABLES IN SCHEMA public"),
    (f"ALTER TABLE p ADD {SLUG}; CREATE SCHEMA s; CREATE PUBLICATION b FOR TABLES IN SCHEMA s",
     "ALTER TABLE p SET SCHEMA s"),
])
def test_ddl_is_refused_if_and_only_if_it_would_make_writes_fail(db, before, ddl):
    """The oracle is the same table with REPLICA IDENTITY FULL and no watch."""
    def outcome(*statements):
        try:
            with db.conn.transaction(force_rollback=True):
                for statement in statements:
                    db.sql(statement)
                for table in db.column("""SELECT oid::regclass::text FROM pg_class
                                          WHERE relname IN ('p1', 'p2')"""):
                    db.sql(f"ALTER TABLE {table} REPLICA IDENTITY FULL; DELETE FROM {table}")
        except psycopg.Error as error:
            return error.sqlstate

    db.sql(f"{PARTS}; {before}")
    breaks = outcome("SELECT pushidx.unwatch('p')", ddl)
    assert breaks == "42P10" or SLUG in before + ddl
    assert outcome(ddl) == (breaks and UNSUPPORTED)


@pytest.mark.parametrize("end", ["COMMIT", "PREPARE TRANSACTION 'first'"])
@pytest.mark.parametrize("order", [1, -1], ids=["watch first", "publication first"])
def test_a_watch_and_a_publication_made_at_once_see_each_other(db, order, end):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, a text);
              CREATE PUBLICATION b FOR TABLE t (id) WITH (publish = insert)""")
    watcher, publisher = db.connect(), db.connect()
    watcher.sql("BEGIN; SELECT pushidx.watch('t')")
    publisher.sql("BEGIN; ALTER PUBLICATION b SET (publish = 'update')")
    first, second = (watcher, publisher)[::order]
    first.sql(end)
    committed = db.spawn(second.sql, "COMMIT")
    if end != "COMMIT":
        db.await_wait(second, "Lock")
        db.sql("COMMIT PREPARED 'first'")
    with fails(UNSUPPORTED):
        committed.result()
    db.sql("UPDATE t SET a = 'x'")


def test_migrations_that_each_watch_and_publish_a_table_do_not_deadlock(db):
    sessions = {name: db.connect() for name in ("s", "t")}
    for name, session in sessions.items():
        session.sql(f"""BEGIN; SET LOCAL lock_timeout = '10s';
            CREATE TABLE {name} (id int PRIMARY KEY); SELECT pushidx.watch('{name}')""")
    for name, session in sessions.items():
        session.sql(f"CREATE PUBLICATION {name} FOR TABLE {name}")
    for committed in [db.spawn(session.sql, "COMMIT") for session in sessions.values()]:
        committed.result()


def test_a_publication_that_waits_for_a_migration_does_not_deadlock_with_it(db, orders):
    migration, publisher = db.connect(), db.connect()
    migration.sql("BEGIN; ALTER TABLE orders ALTER amount SET DEFAULT 0")
    created = db.spawn(publisher.sql, "CREATE PUBLICATION b FOR ALL TABLES")
    db.await_wait(publisher, "Lock")
    migration.sql("ALTER TABLE orders ADD note text; COMMIT")
    created.result()


@pytest.mark.parametrize("rename", [
    "ALTER INDEX p1_pkey RENAME TO other", "ALTER TABLE p1 RENAME CONSTRAINT p1_pkey TO other"])
def test_the_identity_that_is_put_back_follows_its_index_through_a_rename(db, rename):
    db.sql(f"{PARTS}; {rename}; CREATE UNIQUE INDEX p1_pkey ON p1 (id)")
    db.sql("REINDEX INDEX CONCURRENTLY other")
    db.call("unwatch", "p")
    assert db.column("SELECT indexrelid::regclass::text FROM pg_index WHERE indisreplident") == [
        "other"]


@pytest.mark.parametrize("setup", [
    "SELECT pushidx.watch('p')", "DROP EXTENSION pushidx",
    """DROP EXTENSION pushidx; CREATE SCHEMA pushidx; CREATE TABLE pushidx.durable_channels (a int);
       ALTER TABLE pushidx.durable_channels SET UNLOGGED""",
], ids=["watched", "no extension", "only its name"])
def test_commands_that_commit_on_their_way_are_not_disturbed(db, setup):
    db.sql(f"{PARTS}; {setup}")
    for statement in (
        "CREATE INDEX CONCURRENTLY i ON p1 (a)", "REINDEX TABLE CONCURRENTLY p",
        "DROP INDEX CONCURRENTLY i", "VACUUM FULL p, pg_class, pg_trigger, pg_extension",
        "CLUSTER p USING p_pkey", "DROP OWNED BY bob",
        """DO $$ BEGIN
            CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); COMMIT;
            ALTER TABLE p DETACH PARTITION p2; ROLLBACK;
            BEGIN ALTER TABLE p DETACH PARTITION p2; RAISE 'undo'; EXCEPTION WHEN OTHERS THEN END;
            CREATE TABLE p3 (LIKE p INCLUDING ALL);
           END $$""", "ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY",
    ):
        db.sql(statement)
    assert identities(db) == ("ifd" if "watch" in setup else "idd")


@pytest.mark.parametrize("identity, published", [
    ("DEFAULT", "t WHERE (a <> '')"), ("NOTHING", "t")])
def test_unwatch_keeps_the_identity_that_a_publication_has_come_to_need(db, identity, published):
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, a text);
               ALTER TABLE t REPLICA IDENTITY {identity};
               SELECT pushidx.watch('t'); CREATE PUBLICATION b FOR TABLE {published}""")
    db.call("unwatch", "t")
    db.sql("UPDATE t SET a = 'x'")
    assert "keeps REPLICA IDENTITY FULL" in db.notices[-1]


def test_a_session_forgets_the_tables_that_have_been_dropped(db):
    for _ in range(30):
        db.sql("CREATE TABLE passing (id int PRIMARY KEY); SELECT pushidx.watch('passing')")
        db.subscribe("passing")
        db.sql("DROP TABLE passing")
    described = "SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'pushidx table'"
    assert 0 < db.value(described) < 10
