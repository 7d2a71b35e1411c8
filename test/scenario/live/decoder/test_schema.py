"""What schema changes bring: reset, end, or nothing."""

import pytest

from client import NOT_SET_UP, UNSUPPORTED, fails

ALL, NARROW, SPLIT = {}, {"columns": ["note"]}, {"split_on": ["note"]}
BIG, MOODY = {"filter": "big(amount)"}, {"filter": "mood = 'calm'", "columns": ["note"]}
REPLACE_BIG = """CREATE OR REPLACE FUNCTION big(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
                 AS 'BEGIN RETURN n < 15; END'"""


@pytest.fixture(autouse=True)
def tables(db):
    db.sql("""
        CREATE TYPE mood AS ENUM ('calm', 'cross');
        CREATE TYPE size AS (w int, h int);
        CREATE FUNCTION big(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN n > 15; END';
        CREATE FUNCTION small(n int) RETURNS boolean IMMUTABLE RETURN n < 15;
        CREATE FUNCTION outer_big(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN public.big(n); END';
        CREATE TABLE t (id int PRIMARY KEY, amount int DEFAULT 20, note text DEFAULT 'n',
                        mood mood DEFAULT 'calm', sizes size[] DEFAULT '{"(1,2)"}');
        INSERT INTO t VALUES (1, 10), (2, 20);
        CREATE TABLE other (id int PRIMARY KEY);
        SELECT pushidx.watch('t'); SELECT pushidx.watch('other')""")
    db.call("sync")


def migrate(db, ddl, with_writes):
    """Rows 10 and 11 are written just before and just after the DDL, in its transaction."""
    after = "DO $$ BEGIN INSERT INTO t (id) VALUES (11); EXCEPTION WHEN undefined_table THEN END $$"
    db.sql(f"INSERT INTO t VALUES (10); {ddl}; {after}" if with_writes else ddl)


with_and_without_writes = pytest.mark.parametrize("with_writes", [False, True],
                                                  ids=["alone", "with writes"])


@with_and_without_writes
@pytest.mark.parametrize("query, ddl, cause", [
    (ALL, "TRUNCATE t", "truncate"),
    (NARROW, "CREATE TABLE x (); TRUNCATE x, t", "truncate"),
    (ALL, "ALTER TABLE t ALTER amount TYPE bigint", "schema"),
    (NARROW, "ALTER TABLE t ALTER note TYPE name", "schema"),
    (ALL, "ALTER TABLE t ALTER amount TYPE int USING amount + 1", "schema"),
    ({"filter": "amount > 15", **NARROW}, "ALTER TABLE t ALTER amount TYPE int USING 30 - amount",
     "schema"),
    (ALL, "ALTER TABLE t ADD extra int DEFAULT 7", "schema"),
    (ALL, "ALTER TABLE t ADD extra float8 DEFAULT random()", "schema"),
    (ALL, "ALTER TABLE t RENAME note TO remark", "schema"),
    (ALL, "ALTER TABLE t DROP note", "schema"),
    (ALL, "ALTER TYPE mood RENAME VALUE 'calm' TO 'serene'", "schema"),
    (ALL, "ALTER TYPE size RENAME ATTRIBUTE w TO width", "schema"),
    (ALL, "ALTER TYPE size ADD ATTRIBUTE d int", "schema"),
    (ALL, """CREATE FUNCTION spell(mood) RETURNS json IMMUTABLE RETURN '0'::json;
             CREATE CAST (mood AS json) WITH FUNCTION spell""", "schema"),
    (BIG, REPLACE_BIG, "schema"),
    ({"filter": "outer_big(amount)"}, REPLACE_BIG, "schema"),
    ({"filter": "small(amount)"},
     "CREATE OR REPLACE FUNCTION small(n int) RETURNS boolean IMMUTABLE RETURN n > 15", "schema"),
], ids=lambda value: value[:60] if isinstance(value, str) else "")
def test_reset(db, query, ddl, cause, with_writes):
    sub, bystander = db.live("t", **query), db.live("other")
    migrate(db, ddl, with_writes)
    assert sub.news().removeprefix("add 10, ").startswith(f"reset {cause}, ")
    assert all(event.detail for event in sub.events if event.op == "reset")
    db.sql("INSERT INTO t (id, amount) VALUES (20, 10), (21, 20); DELETE FROM t WHERE id < 3")
    assert "add 2" in sub.news() and "reset" not in [event.op for event in sub.events]
    assert bystander.news() == ""


@with_and_without_writes
@pytest.mark.parametrize("query, ddl, cause, spares_others", [
    (ALL, "DROP TABLE t", "schema", False),
    (ALL, "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); SELECT pushidx.watch('t')",
     "schema", False),
    (ALL, "SELECT pushidx.unwatch('t')", "unwatch", False),
    (ALL, "SELECT pushidx.unwatch('t'); DELETE FROM t; SELECT pushidx.watch('t')",
     "unwatch", False),
    (ALL, "ALTER TABLE t DROP CONSTRAINT t_pkey", "schema", False),
    (ALL, "ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET amount = 0", "schema", False),
    (ALL, "ALTER TABLE t SET UNLOGGED", "schema", False),
    (ALL, "CREATE TABLE heir () INHERITS (t)", "schema", False),
    (BIG, "ALTER TABLE t DROP amount", "schema", True),
    (BIG, "ALTER TABLE t DROP amount, ADD amount int DEFAULT 20", "schema", True),
    ({"filter": "amount = 20"}, "ALTER TABLE t ALTER amount TYPE text", "schema", True),
    (NARROW, "ALTER TABLE t DROP note", "schema", True),
    (SPLIT, "ALTER TABLE t DROP note", "schema", True),
    ({"bind_on": "note"}, "ALTER TABLE t DROP note", "schema", True),
    (MOODY, "DROP TYPE mood CASCADE", "schema", True),
    (BIG, "DROP FUNCTION big", "schema", True),
    (BIG, "ALTER FUNCTION big VOLATILE", "schema", True),
], ids=lambda value: value[:60] if isinstance(value, str) else "")
def test_end(db, query, ddl, cause, spares_others, with_writes):
    sub, bystander = db.live("t", **query), db.live("other")
    sibling = db.live("t", "id > 0", columns=["id"])
    migrate(db, ddl, with_writes)
    assert sub.news().removeprefix("add 10, ").removeprefix("reset schema, ") == f"end {cause}"
    assert sub.events[-1].detail
    sibling.news()
    assert (sibling.state, bystander.news()) == ("ready" if spares_others else "end", "")
    assert db.subscribed() == [bystander.id] + [sibling.id] * spares_others


@pytest.mark.parametrize("statements", [
    ["VACUUM (FREEZE, ANALYZE) t", "VACUUM FULL t", "CLUSTER t USING t_pkey"],
    ["CREATE INDEX ON t (amount)", "CREATE INDEX CONCURRENTLY ON t (note)", "REINDEX TABLE t",
     "REINDEX TABLE CONCURRENTLY t"],
    ["ALTER TABLE other ADD x int", "TRUNCATE other", "DROP TABLE other", "CREATE TEMP TABLE x ()"],
    ["COMMENT ON TABLE t IS 'x'", "ALTER TABLE t ADD CHECK (id > 0), SET (fillfactor = 50)",
     "SELECT pushidx.watch('t')", "ALTER TYPE mood ADD VALUE 'glad' BEFORE 'calm'"],
    ["BEGIN; DROP TABLE t; ROLLBACK", "BEGIN; SELECT pushidx.unwatch('t'); ROLLBACK",
     "BEGIN; SAVEPOINT s; ALTER TABLE t DROP amount; ROLLBACK TO s; COMMIT"],
    ["VACUUM FULL pg_class", "VACUUM FULL pg_attribute", "VACUUM FULL pg_proc"],
], ids=lambda statements: statements[0])
def test_harmless_ddl_sends_nothing(db, statements):
    sub = db.live("t", **BIG)
    for statement in statements:
        db.sql(statement)
        db.sql("UPDATE t SET amount = amount + 1 WHERE id = 2")
        assert sub.news() == "edit 2"


COMPILED = ("CREATE OR REPLACE FUNCTION exceeds(int, int) RETURNS boolean IMMUTABLE"
            " LANGUAGE internal AS 'int4gt'")
RECOMPILED = COMPILED.replace("int4gt", "int4lt")


@pytest.mark.parametrize("ddl, news", [
    ("DROP FUNCTION exceeds", "end schema"),
    ("ALTER FUNCTION exceeds VOLATILE", "end schema"),
    ("REVOKE EXECUTE ON FUNCTION exceeds FROM PUBLIC", "end access"),
    ("CREATE FUNCTION exceeds(int, bigint) RETURNS boolean RETURN false", ""),
    ("GRANT EXECUTE ON FUNCTION exceeds TO alice", ""),
    (RECOMPILED, "reset schema, add 1, ready"),
    *((f"ALTER FUNCTION exceeds {change}", "reset schema, add 2, ready")
      for change in ("STRICT", "SECURITY DEFINER", "SET timezone = 'Asia/Tokyo'")),
    ("CREATE OR REPLACE FUNCTION exceeds(int, int) RETURNS boolean IMMUTABLE RETURN big($1)",
     "end schema"),
])
def test_a_compiled_function_is_followed_by_its_oid(db, ddl, news):
    db.sql(f"{COMPILED}; GRANT SELECT ON t TO alice")
    sub, plain = db.connect("alice").live("t", "exceeds(amount, 15)"), db.live("t", "amount > 15")
    db.sql(ddl)
    assert (sub.news(), plain.news()) == (news, "")


def test_a_compiled_function_is_followed_into_bodies_and_policies(db):
    db.sql(f"""{COMPILED}; GRANT SELECT ON t TO alice;
               CREATE FUNCTION wrapped(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
                   AS 'BEGIN RETURN public.exceeds(n, 15); END';
               ALTER TABLE t ENABLE ROW LEVEL SECURITY;
               CREATE POLICY folded ON t USING (exceeds(2, 1))""")
    wrapped, hers = db.live("t", "wrapped(amount)"), db.connect("alice").live("t")
    hers.oracle = db.connect("alice")
    db.sql(f"{RECOMPILED}; INSERT INTO t VALUES (3, 20)")
    assert (wrapped.news(), hers.news()) == ("reset schema, add 1, ready", "remove 1, remove 2")


def test_a_function_that_no_filter_names_resets_just_those_that_may_reach_it(db):
    """The new overload is a better match for the call in the body."""
    db.sql("""CREATE FUNCTION fits(n bigint) RETURNS boolean IMMUTABLE RETURN n > 15;
              CREATE FUNCTION outer_fits(n int) RETURNS boolean IMMUTABLE LANGUAGE sql
                  AS 'SELECT public.fits(n)'""")
    subs = [db.live("t", filter) for filter in (
        "amount > 15", "outer_fits(amount)", "amount + 1 > 15", "id > 0 AND outer_fits(amount)")]
    db.sql("CREATE FUNCTION fits(n int) RETURNS boolean IMMUTABLE RETURN n < 15")
    assert [sub.news() for sub in subs] == ["", "reset schema, add 1, ready"] * 2
    db.sql("INSERT INTO t VALUES (3, 10), (4, 20)")
    assert [sub.news() for sub in subs] == ["add 4", "add 3"] * 2


def test_a_cast_to_json_is_followed_into_the_functions_that_it_calls(db):
    spelling = "CREATE OR REPLACE FUNCTION spelling() RETURNS json IMMUTABLE RETURN '{}'::json"
    db.sql(f"""{spelling.format(1)};
               CREATE FUNCTION spell(mood) RETURNS json IMMUTABLE LANGUAGE plpgsql
                   AS 'BEGIN RETURN public.spelling(); END';
               CREATE CAST (mood AS json) WITH FUNCTION spell""")
    sub, narrow = db.live("t", "id = 1"), db.live("t", "id = 1", **NARROW)
    db.sql(spelling.format(2))
    assert (sub.news(), narrow.news()) == ("reset schema, add 1, ready", "")


def test_a_function_changed_among_very_many_others_is_noticed(db):
    """So many invalidations overflow the server's queue, which resets the decoder's caches."""
    db.sql(COMPILED)
    named, reached = db.live("t", "exceeds(amount, 15)"), db.live("t", "outer_big(amount)")
    with db.paused_decoder():
        db.sql(f"""DO $$ BEGIN FOR n IN 1..2100 LOOP ALTER FUNCTION small COST 1; END LOOP; END $$;
                   ALTER FUNCTION exceeds VOLATILE; {REPLACE_BIG}""")
    assert (named.news(), reached.news()) == ("end schema", "reset schema, add 1, ready")


def test_a_column_outside_the_payload_may_come_and_go(db):
    sub = db.live("t", "note = 'n'", columns=["mood"])
    db.sql("ALTER TABLE t DROP amount, ADD extra int DEFAULT 1; UPDATE t SET mood = 'cross'")
    assert sub.news() == "edit 1, edit 2"


def test_a_subscription_follows_its_table_and_columns_through_renames(db):
    sub = db.live("t", "amount = 20", columns=["note"])
    db.sql("""CREATE SCHEMA s; ALTER TABLE t RENAME TO u; ALTER TABLE u SET SCHEMA s;
              ALTER TABLE s.u RENAME amount TO total; ALTER TABLE s.u RENAME note TO remark""")
    sub.tbl, sub.filter, sub.columns = "s.u", "total = 20", ["remark"]
    assert sub.news() == "reset schema, add 2, ready"
    db.sql("INSERT INTO s.u VALUES (4, 20), (5, 0)")
    assert sub.news() == "add 4"


def test_constants_and_bound_values_follow_their_enum_value_through_a_rename(db):
    filtered, bound = db.live("t", "mood = $1", ["calm"]), db.live("t", bind_on="mood")
    bound.bind("calm")
    assert bound.news() == "add 1, add 2, ready"
    db.sql("""ALTER TYPE mood RENAME VALUE 'calm' TO 'serene';
              ALTER TYPE mood RENAME VALUE 'cross' TO 'calm';
              INSERT INTO t VALUES (3, 0, '', 'calm')""")
    filtered.params, bound.bound = ["serene"], {"serene"}
    assert (filtered.news(), bound.news()) == ("reset schema, add 1, add 2, ready",) * 2


def test_another_primary_key_is_never_passed_over_in_silence(db):
    sub = db.live("t")
    db.sql("""ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, amount);
              INSERT INTO t VALUES (1, 11)""")
    assert sub.news() in ("end schema", "reset schema, add 1 10, add 1 11, add 2 20, ready")


def test_identity_lost_for_a_moment_is_noticed(db):
    sub = db.live("t", "amount = 10")
    db.sql("""ALTER TABLE t REPLICA IDENTITY NOTHING; UPDATE t SET amount = 30 - amount;
              ALTER TABLE t REPLICA IDENTITY FULL""")
    assert sub.news() in ("end schema", "reset schema, add 2, ready")


def test_a_lagging_decoder_reads_each_row_with_the_columns_of_its_time(db):
    sub = db.live("t", "amount = 20", initial=False)
    with db.paused_decoder():
        db.sql("INSERT INTO t VALUES (3)")
        before = db.value("SELECT to_json(t) FROM t WHERE id = 3")
        db.sql("ALTER TABLE t DROP note, ADD extra int")
        db.sql("INSERT INTO t (id) VALUES (4)")
        after = db.value("SELECT to_json(t) FROM t WHERE id = 4")
        db.sql("DROP TABLE t")
    assert sub.news() == "add 3, reset schema, ready, add 4, end schema"
    assert [event.new for event in sub.events if event.new] == [before, after]


@pytest.mark.parametrize("read_between", [False, True], ids=["unread", "reloaded"])
@pytest.mark.parametrize("write_after", [False, True], ids=["idle", "writes again"])
@pytest.mark.parametrize("query, ddl", [
    (BIG, REPLACE_BIG), (ALL, "ALTER TYPE mood RENAME VALUE 'calm' TO 'serene'"),
], ids=["function", "enum"])
def test_a_writer_that_was_open_across_the_ddl(db, query, ddl, write_after, read_between):
    """Its changes are decoded under the old catalog, yet commit under the new one."""
    sub, writer = db.live("t", **query), db.connect()
    writer.sql("BEGIN; INSERT INTO t VALUES (3, 10), (4, 20); UPDATE t SET note = 'x'")
    db.sql(ddl)
    if read_between:
        assert sub.news().startswith("reset schema")
    if write_after:
        writer.sql("INSERT INTO t VALUES (5, 10), (6, 20)")
    writer.sql("COMMIT")
    assert "add 3" in sub.news()
    db.sql("INSERT INTO t VALUES (7, 10)")
    assert sub.news() == "add 7"


def test_a_subscription_made_after_the_ddl_meets_an_older_writer(db):
    """The function did not exist in the catalog under which the writer's changes are decoded."""
    writer = db.connect()
    writer.sql("BEGIN; INSERT INTO t VALUES (3, 10), (4, 20)")
    db.sql(REPLACE_BIG.replace("big", "fresh"))
    sub = db.live("t", "fresh(amount)")
    writer.sql("COMMIT")
    assert sub.news() in ("add 3", "reset schema, add 1, add 3, ready")


def test_ddl_between_a_subscribe_and_its_commit_is_not_missed(db):
    subscriber = db.connect()
    with subscriber.conn.transaction():
        sub = subscriber.subscribe("t", "small(amount)")
        db.sql("CREATE OR REPLACE FUNCTION small(n int) RETURNS boolean IMMUTABLE RETURN n > 15")
    assert sub.news().endswith("add 2, ready")
    db.sql("INSERT INTO t VALUES (3, 10), (4, 20)")
    assert sub.news() == "add 4"


def test_prepared_ddl_counts_when_it_commits(db):
    sub = db.live("t", **BIG)
    db.sql(f"BEGIN; {REPLACE_BIG}; PREPARE TRANSACTION 'p'")
    assert sub.news() == ""
    db.sql("COMMIT PREPARED 'p'")
    assert sub.news() == "reset schema, add 1, ready"


@pytest.mark.parametrize("identity, code", [
    ("DEFAULT", "d"), ("NOTHING", "n"), ("FULL", "f"), ("USING INDEX x_code_key", "i")])
def test_unwatch_puts_the_identity_back(db, identity, code):
    db.sql(f"""CREATE TABLE x (id int PRIMARY KEY, code int NOT NULL UNIQUE);
               ALTER TABLE x REPLICA IDENTITY {identity}""")
    current = "SELECT relreplident FROM pg_class WHERE relname = 'x'"
    db.call("watch", "x"), db.call("watch", "x")
    assert db.value(current) == "f"
    db.call("unwatch", "x"), db.call("unwatch", "x")
    assert db.value(current) == code
    with fails(NOT_SET_UP):
        db.subscribe("x")


def test_tables_that_cannot_be_kept_true_are_refused(db):
    for ddl in [
        "CREATE TABLE x (id int)",
        "CREATE TABLE x (id int PRIMARY KEY DEFERRABLE)",
        "CREATE UNLOGGED TABLE x (id int PRIMARY KEY)",
        "CREATE TEMP TABLE x (id int PRIMARY KEY)",
        "CREATE TABLE x (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (x)",
        "CREATE TABLE x (id int PRIMARY KEY, y int); CREATE PUBLICATION p FOR TABLE x (id)",
    ]:
        with db.conn.transaction(force_rollback=True), fails(UNSUPPORTED):
            db.sql(ddl)
            db.call("watch", "x")
