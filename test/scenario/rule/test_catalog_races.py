"""DDL that commits in the middle of a rule's pass, or after a caller's snapshot was taken."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from client import fails, until

RETRY = "40001"
TABLES = """
    CREATE TABLE {0}.a (id int PRIMARY KEY, n int); CREATE TABLE {0}.b (LIKE {0}.a INCLUDING ALL)"""
RULE = "SELECT pushidx.create_rule('r', 'app.a', 'app.b', 'src.n = dst.n')"
WATCH_P = "SELECT pushidx.watch('p')"
UNWATCH_P = "SELECT pushidx.unwatch('p')"
PARTITION = "CREATE TABLE p2 PARTITION OF p DEFAULT"


@pytest.fixture(autouse=True)
def tables(db):
    db.sql(f"""CREATE SCHEMA app; {TABLES.format("app")};
               SELECT pushidx.watch('app.a'); SELECT pushidx.watch('app.b');
               INSERT INTO app.a VALUES (1, 1), (2, 2); INSERT INTO app.b TABLE app.a""")


def pairs(db):
    db.call("sync")
    assert db.sql("SELECT state, last_error FROM pushidx.rules") == [("current", None)]
    return [row[:2] for row in db.sql("SELECT * FROM r ORDER BY 1, 2")]


def wait_for_a_waiter(db):
    until(lambda: db.sql("""SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                             WHERE datname = current_database() AND NOT granted"""))


@contextmanager
def amid_a_pass(db, change):
    """Hold the worker in its first write.  Locking one more table then has it notice any DDL."""
    db.sql("""
        CREATE TABLE gate ();
        CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM FROM public.gate; RETURN NULL; END';
        CREATE TRIGGER gate AFTER INSERT ON r EXECUTE FUNCTION pass_gate()""")
    db.call("sync")
    keeper = db.connect()
    with keeper.conn.transaction():
        keeper.sql("LOCK gate")
        db.sql(change)
        wait_for_a_waiter(db)
        yield


@contextmanager
def old_snapshot(db, ddl, level="REPEATABLE READ"):
    late = db.connect()
    with late.conn.transaction():
        late.sql(f"SET TRANSACTION ISOLATION LEVEL {level}; SELECT 1")
        db.sql(ddl)
        yield late


@pytest.mark.parametrize("ddl", [
    "ALTER FUNCTION lib.same RENAME TO other",
    "ALTER SCHEMA app RENAME TO other",
    "ALTER TYPE lib.mode RENAME VALUE 'strict' TO 'other'",
    f"""ALTER SCHEMA app RENAME TO other; CREATE SCHEMA app; {TABLES.format("app")}""",
    """ALTER SCHEMA lib RENAME TO other; CREATE SCHEMA lib; CREATE TYPE lib.mode AS ENUM ('strict');
       CREATE FUNCTION lib.same(int, int, lib.mode) RETURNS bool IMMUTABLE RETURN false""",
], ids=["function", "schema", "label", "tables swapped", "functions swapped"])
def test_a_rename_amid_a_pass_is_followed(db, ddl):
    db.sql("""CREATE SCHEMA lib; CREATE TYPE lib.mode AS ENUM ('strict');
              CREATE FUNCTION lib.same(int, int, lib.mode) RETURNS bool IMMUTABLE RETURN $1 = $2""")
    db.call("create_rule", "r", "app.a", "app.b", "lib.same(src.n, dst.n, 'strict')")
    with amid_a_pass(db, "INSERT INTO app.a VALUES (3, 1); INSERT INTO app.b VALUES (3, 2)"):
        db.sql(ddl)
    assert pairs(db) == [(1, 1), (2, 2), (2, 3), (3, 1)]


@pytest.mark.parametrize("body, state", [
    ("SET quote_all_identifiers = on; CREATE SCHEMA other", "current"),
    ("ALTER SCHEMA app RENAME TO other", "failed"),
], ids=["setting", "rename"])
def test_its_own_trigger_cannot_have_a_pass_repeated_for_ever(db, body, state):
    db.call("create_rule", "r", "app.a", "app.b", "src.n = dst.n")
    db.call("sync")
    db.sql(f"""CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN {body}; RETURN NULL; END';
               CREATE TRIGGER meddle AFTER INSERT ON r EXECUTE FUNCTION meddle();
               INSERT INTO app.a VALUES (3, 1)""")
    db.call("sync")
    assert db.value("SELECT state FROM pushidx.rules") == state


def test_schemas_swapped_and_swapped_back_amid_a_pass_leave_no_trace(db):
    swap = """ALTER SCHEMA app RENAME TO t; ALTER SCHEMA next RENAME TO app;
              ALTER SCHEMA t RENAME TO next"""
    db.sql(f"CREATE SCHEMA next; {TABLES.format('next')}")
    db.sql(RULE)
    db.call("sync")
    db.configure(faults="pause_rule")
    with amid_a_pass(db, "INSERT INTO app.a VALUES (3, 1); INSERT INTO app.b VALUES (3, 2)"):
        db.sql(swap)
    until(lambda: db.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    db.sql(swap)
    db.configure(faults=None)
    assert pairs(db) == [(1, 1), (2, 2), (2, 3), (3, 1)]


def test_a_cancel_fails_a_rule_that_ddl_waits_for(db):
    db.sql(RULE)
    db.call("sync")
    waiters = "SELECT pid FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
    migration = db.connect()
    with ThreadPoolExecutor() as pool, migration.conn.transaction():
        with amid_a_pass(db, "INSERT INTO app.a VALUES (3, 1)"):
            locked = pool.submit(migration.sql, "LOCK app.a")
            until(lambda: db.sql(waiters, "app.a"))
            db.sql("SELECT pg_cancel_backend(%s)", db.value(waiters, "gate"))
            locked.result()
        until(lambda: db.value("SELECT state FROM pushidx.rules") == "failed")


def test_schemas_swapped_while_a_rule_is_made_are_noticed(db):
    db.sql(f"""CREATE SCHEMA next; {TABLES.format("next")};
        CREATE FUNCTION swap() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN ALTER SCHEMA app RENAME TO t; ALTER SCHEMA next RENAME TO app; END';
        CREATE EVENT TRIGGER swap ON ddl_command_start WHEN TAG IN ('CREATE VIEW')
            EXECUTE FUNCTION swap()""")
    with fails(RETRY):
        db.sql(RULE)


def test_another_extensions_index_made_amid_a_pass_is_shunned(db):
    if not db.value("SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("needs pgvector")
    db.sql(f"""CREATE EXTENSION vector; CREATE TABLE t (id int PRIMARY KEY, v vector(2));
               SELECT pushidx.watch('t'); ALTER DATABASE {db.name} SET enable_seqscan = off;
               ALTER DATABASE {db.name} SET enable_sort = off""")
    db.call("create_rule", "r", "t", "t", distance="dst.v <-> src.v", top_k=5)
    with amid_a_pass(db, "INSERT INTO t SELECT i, ARRAY[sin(i), cos(i * i)] "
                         "FROM generate_series(1, 100) i"):
        db.sql("CREATE INDEX ON t USING ivfflat (v) WITH (lists = 50)")
    assert len(pairs(db)) == 100 * 5


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_rule_follows_a_column_newer_than_its_makers_snapshot(db, level):
    with old_snapshot(db, "ALTER TABLE app.a ADD m int DEFAULT 1", level) as late:
        late.call("create_rule", "r", "app.a", "app.b", "src.m = dst.n")
    assert pairs(db) == [(1, 1), (2, 1)]
    db.sql("UPDATE app.a SET m = 2 WHERE id = 2")
    assert pairs(db) == [(1, 1), (2, 2)]


def test_a_rule_has_a_key_newer_than_its_makers_snapshot(db):
    with old_snapshot(db, """UPDATE app.a SET id = id + 10;
            ALTER TABLE app.a DROP CONSTRAINT a_pkey, ADD PRIMARY KEY (n)""") as late:
        late.call("create_rule", "r", "app.a", "app.b", "src.n = dst.n")
    assert pairs(db) == db.sql("SELECT src_n, dst_id FROM r ORDER BY 1") == [(1, 1), (2, 2)]


def test_advice_knows_of_an_index_newer_than_the_snapshot(db):
    with old_snapshot(db, "CREATE INDEX ON app.a (n); CREATE INDEX ON app.b (n)") as late:
        late.call("create_rule", "r", "app.a", "app.b", "src.n = dst.n")
    assert late.notices == []


@pytest.mark.parametrize("act", [
    "SELECT pushidx.rebuild_rule('r')", "SELECT pushidx.drop_rule('r')", "DROP TABLE r",
    "DROP VIEW r_definition"])
def test_what_would_miss_a_rule_newer_than_its_snapshot_is_to_be_retried(db, act):
    with fails(RETRY), old_snapshot(db, RULE) as late:
        db.call("sync")
        late.sql(act)
    with old_snapshot(db, "CREATE TABLE other (id int PRIMARY KEY)") as late:
        late.sql(act)


@pytest.mark.parametrize("before, newer, act, identities", [
    ("SELECT", PARTITION, WATCH_P, "ff"),
    ("SELECT", "ALTER TABLE p1 REPLICA IDENTITY USING INDEX p1_pkey",
     f"{WATCH_P}; {UNWATCH_P}", "i"),
    ("SELECT", WATCH_P, PARTITION, "ff"),
    ("SELECT", WATCH_P, UNWATCH_P, "d"),
    ("SELECT", WATCH_P, "DROP TABLE p", ""),
    ("SELECT", WATCH_P, "DROP EXTENSION pushidx", "d"),
    (WATCH_P, "SELECT pushidx.watch('p1')", UNWATCH_P, "f"),
    (WATCH_P, PARTITION, UNWATCH_P, "dd"),
])
def test_watches_follow_what_is_newer_than_the_snapshot(db, before, newer, act, identities):
    db.sql(f"""CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
               CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); {before}""")
    with old_snapshot(db, newer) as late:
        late.sql(act)
    assert identities == "".join(db.column(
        "SELECT relreplident FROM pg_class WHERE relname IN ('p1', 'p2') ORDER BY relname"))


def test_the_view_of_a_rule_newer_than_the_snapshot_cannot_be_replaced(db):
    with fails(RETRY), old_snapshot(db, RULE) as late:
        late.sql("""CREATE OR REPLACE VIEW r_definition AS
            SELECT src.id AS src_id, dst.id AS dst_id, 0::float8 AS distance
              FROM app.a src, app.b dst""")
    assert pairs(db) == [(1, 1), (2, 2)]


def test_ddl_that_concerns_no_watch_or_rule_need_not_be_retried(db):
    with old_snapshot(db, f"""CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
                              CREATE VIEW v AS SELECT 1; {RULE}""") as late:
        late.sql(f"{PARTITION}; CREATE OR REPLACE VIEW v AS SELECT 2; DROP VIEW v; DROP TABLE p")
    assert db.value("SELECT to_regclass('p')") is None


def test_a_transaction_sees_its_own_watches_and_rules(db):
    with old_snapshot(db, "SELECT", "SERIALIZABLE") as late:
        late.sql(f"""CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); {WATCH_P};
                     {PARTITION}; SELECT pushidx.unwatch('p'); {RULE};
                     SELECT pushidx.rebuild_rule('r'); SELECT pushidx.drop_rule('r'); {RULE}""")
    assert pairs(db) == [(1, 1), (2, 2)]
