"""DDL that commits in the middle of a rule's pass, or after a caller's snapshot was taken."""

from contextlib import contextmanager

import pytest

from client import fails, until

RETRY = "40001"
TABLES = """
    CREATE TABLE {0}.a (id int PRIMARY KEY, n int); CREATE TABLE {0}.b (LIKE {0}.a INCLUDING ALL)"""
WATCH = "SELECT pushidx.watch('app.a'); SELECT pushidx.watch('app.b')"


@pytest.fixture(autouse=True)
def tables(db):
    db.sql(f"""CREATE SCHEMA app; {TABLES.format("app")}; {WATCH};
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
    ("SET quote_all_identifiers = on; GRANT USAGE ON SCHEMA app TO bob", "current"),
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


@pytest.mark.parametrize("function", ["rebuild_rule", "drop_rule"])
def test_a_rule_newer_than_the_snapshot_is_left_whole(db, function):
    create = "SELECT pushidx.create_rule('r', 'app.a', 'app.b', 'src.n = dst.n')"
    with fails(RETRY), old_snapshot(db, create) as late:
        late.call(function, "r")
    assert pairs(db) == [(1, 1), (2, 2)]
    assert len(db.sql("TABLE pushidx.channels")) == 1


def test_a_watch_misses_no_partition_newer_than_the_snapshot(db):
    db.sql("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)")
    with fails(RETRY), old_snapshot(db, "CREATE TABLE p1 PARTITION OF p DEFAULT") as late:
        late.call("watch", "p")
    with old_snapshot(db, "SELECT") as late:
        late.call("watch", "p")
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 'p1'") == "f"


def test_unwatch_misses_no_watch_newer_than_the_snapshot(db):
    db.call("unwatch", "app.a")
    with fails(RETRY), old_snapshot(db, WATCH) as late:
        late.call("unwatch", "app.a")
    with old_snapshot(db, "SELECT") as late:
        late.call("unwatch", "app.a")
    assert db.column("SELECT tbl::text FROM pushidx.watched") == ["app.b"]
