"""A watch is part of its table's definition, and so of any dump that has the table."""

import subprocess

import pytest

from client import NOT_ALLOWED, NOT_SET_UP, UNSUPPORTED, fails, until
from outages import Upgraded, dump, reconnect, recreate, run, take_over

SCHEMA = """
    CREATE TABLE plain (id int PRIMARY KEY);
    CREATE TABLE coded (id int PRIMARY KEY, code int NOT NULL CONSTRAINT "Code" UNIQUE);
    ALTER TABLE coded REPLICA IDENTITY USING INDEX "Code";
    CREATE SCHEMA app;
    CREATE TABLE app.parts (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE app.whole PARTITION OF app.parts FOR VALUES IN (1);
    CREATE TABLE app.silent PARTITION OF app.parts FOR VALUES IN (2);
    CREATE TABLE app.rest PARTITION OF app.parts DEFAULT;
    ALTER TABLE app.whole REPLICA IDENTITY FULL;
    ALTER TABLE app.silent REPLICA IDENTITY NOTHING"""
TABLES = ["app.parts", "coded", "plain"]
MARK = "CREATE TRIGGER mine BEFORE TRUNCATE ON plain EXECUTE FUNCTION pushidx.mark_watch()"


def identities(db):
    return dict(db.sql("""SELECT oid::regclass::text, relreplident FROM pg_class
        WHERE relkind IN ('r', 'p') AND relnamespace::regnamespace::text IN ('public', 'app')"""))


def watched(db):
    return db.column("SELECT tbl::text FROM pushidx.watched ORDER BY 1")


@pytest.fixture
def original(db):
    """Alice watches her tables.  The value is the identities that they had before."""
    db.sql(f"ALTER DATABASE {db.name} OWNER TO alice")
    alice = db.connect("alice")
    alice.sql(SCHEMA)
    before = identities(db)
    for table in TABLES:
        alice.call("watch", table)
    return before


def start_afresh(db, setup="CREATE EXTENSION pushidx"):
    recreate(db)
    db.outside(f"ALTER DATABASE {db.name} OWNER TO alice")
    reconnect(db)
    db.sql(setup)


def check(db, original, tables):
    """These tables are watched, their changes flow, and unwatch() knows what they had before."""
    assert watched(db) == tables
    for table in tables:
        sub = db.live(table)
        db.sql(f"INSERT INTO {table} VALUES ({'1, 1' if table == 'coded' else 1})")
        db.sql(f"DELETE FROM {table}")
        assert sub.news() == "add 1, remove 1"
        db.call("unwatch", table)
    assert identities(db).items() <= original.items()
    assert db.sql("SELECT FROM pg_trigger WHERE tgname LIKE 'pushidx_watch%'") == []


@pytest.mark.parametrize("dumping, restoring, tables", [
    ("--schema-only", "", TABLES),
    ("--schema-only -U alice", "-U alice --no-comments", TABLES),
    ("-n app", "", ["app.parts"]),
    ("-t coded", "-1", ["coded"]),
    ("-T coded", "-j3", ["app.parts", "plain"]),
    ("", "-t plain -t coded", []),
], ids=["schema", "by the owner", "-n", "-t", "-T in parallel", "without triggers"])
def test_a_dump_carries_the_watches_of_its_tables(db, original, dumping, restoring, tables):
    archive = dump(db, "-Fc", *dumping.split())
    start_afresh(db)
    run(db.server, "pg_restore", "-d", db.name, *restoring.split(), archive)
    if tables:
        check(db, original, tables)
    assert watched(db) == []


def test_a_restore_that_loses_a_table_loses_only_its_watch(db, original):
    script = dump(db, "--schema-only")
    script.write_text(script.read_text().replace("code integer", "code missing_type"))
    start_afresh(db, "SELECT")
    subprocess.run([db.server.bin("psql"), "-X", "-f", script, db.name], capture_output=True,
                   env=db.server.environment(), check=True)
    check(db, original, ["app.parts", "plain"])


def test_a_restore_may_clean_up_first_and_disable_triggers(db, original):
    archive = dump(db, "-Fc", "-t", "coded")
    run(db.server, "pg_restore", "-d", db.name, "--clean", "-1", archive)
    run(db.server, "pg_restore", "-d", db.name, "--data-only", "--disable-triggers", archive)
    db.sql("ALTER TABLE plain DISABLE TRIGGER ALL")
    db.sql("ALTER TRIGGER pushidx_watch ON coded RENAME TO x")
    check(db, original, TABLES)


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{}], indirect=True)
def test_pg_upgrade_carries_them(private_db, launch):
    db = private_db
    db.sql(SCHEMA)
    original = identities(db)
    for table in TABLES:
        db.call("watch", table)
    db.call("drop_slot")
    db.server.stop()
    new = take_over(launch(Upgraded(db.server)), db)
    db.server.start()
    assert watched(new) == TABLES
    new.sql("DROP EXTENSION pushidx")
    assert identities(new) == original


def copy(session, table, *rows):
    with session.conn.cursor().copy(f"COPY pushidx.{table} FROM STDIN") as stream:
        for row in rows:
            stream.write_row(row)


def insert(session, table, *rows):
    """Write what pg_dump does with --inserts and --disable-triggers."""
    name = table.split()[0]
    session.sql(f"ALTER TABLE pushidx.{name} DISABLE TRIGGER ALL")
    for row in rows:
        session.sql(f"INSERT INTO pushidx.{name} VALUES ({session.literals(row)})")
    session.sql(f"ALTER TABLE pushidx.{name} ENABLE TRIGGER ALL")


@pytest.mark.parametrize("role, write", [("origin", copy), ("replica", copy), ("replica", insert)])
def test_the_rows_that_version_0_1_0_dumped_become_watches(db, role, write):
    db.sql(SCHEMA)
    original = identities(db)
    for table in original:
        db.sql(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
    db.sql(f"ALTER TABLE plain DROP CONSTRAINT plain_pkey; SET session_replication_role = {role}")
    write(db, "saved_identities (rel, identity, index_name)",
          *((table, kind, "Code" if kind == "i" else None) for table, kind in original.items()))
    write(db, "watched (tbl)", *([table] for table in TABLES), ["4000000000"])
    copy(db, "watched (tbl)", ["no.such"], ["plain"])
    assert db.notices == ["table no.such does not exist, so its watch is not restored"]
    assert db.value("SHOW session_replication_role") == role
    db.sql("ALTER TABLE plain ADD PRIMARY KEY (id)")
    assert db.sql("SELECT index_name FROM pushidx.saved_identities WHERE identity = 'i'") == [
        ("Code",)]
    check(db, original, TABLES)


def test_those_rows_deadlock_with_no_foreign_key_and_wait_for_no_writer(db):
    db.sql(SCHEMA)
    keys, restorer, writer = db.connect(), db.connect(), db.connect()
    writer.sql("BEGIN; INSERT INTO app.parts VALUES (1)")
    keys.sql("BEGIN; LOCK coded IN SHARE ROW EXCLUSIVE MODE")
    copied = db.spawn(copy, restorer, "watched (tbl)", ["plain"], ["coded"], ["app.parts"])
    db.await_wait(restorer, "Lock")
    keys.sql("ALTER TABLE coded ADD FOREIGN KEY (code) REFERENCES plain; COMMIT")
    copied.result()
    assert watched(db) == TABLES


def test_only_who_may_watch_a_table_may_make_its_trigger(db):
    db.sql(f"""{SCHEMA}; ALTER TABLE plain OWNER TO alice; GRANT ALL ON plain TO bob;
               CREATE FUNCTION other() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'""")
    alice, bob = db.connect("alice"), db.connect("bob")
    with fails(NOT_ALLOWED, "owner"):
        bob.sql(MARK)
    with fails(UNSUPPORTED):
        alice.sql(MARK.replace("TRUNCATE", "INSERT"))
    db.sql("REVOKE EXECUTE ON FUNCTION pushidx.watch FROM PUBLIC")
    with fails(NOT_ALLOWED, "pushidx.watch"):
        alice.sql(MARK)
    assert watched(db) == []

    db.sql(MARK)
    with fails(NOT_SET_UP, "REPLICA IDENTITY"):
        db.subscribe("plain")
    with fails(UNSUPPORTED):
        bob.sql("CREATE OR REPLACE TRIGGER mine BEFORE TRUNCATE ON plain EXECUTE FUNCTION other()")
    assert watched(db) == ["plain"]
    db.sql("DROP EXTENSION pushidx")


def test_dropping_the_trigger_is_an_unwatch(db, original):
    subs = [db.live(table) for table in TABLES]
    db.sql("BEGIN; SAVEPOINT s; DROP TRIGGER pushidx_watch ON coded; ROLLBACK TO s; COMMIT")
    assert subs[1].news() == ""
    for table in TABLES:
        db.sql(f"DROP TRIGGER pushidx_watch ON {table}")
    assert [sub.news() for sub in subs] == ["end unwatch"] * 3
    assert identities(db) == original
    until(lambda: not db.slots())
