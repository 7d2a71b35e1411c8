"""Tables and values that could leave a fold wrong with no write: they are followed, or refused."""

from pathlib import Path

import pytest

from client import UNSUPPORTED, fails

# A type, the DDL that makes an object, a value that names it, and DDL that changes that text.
NAMED = [
    ("regclass", "CREATE TABLE x ()", "x", "ALTER TABLE x RENAME TO y"),
    ("regclass[]", "CREATE TABLE x ()", "{x}", "DROP TABLE x"),
    ("regclass", "CREATE SCHEMA s; CREATE TABLE s.x ()", "s.x", "ALTER SCHEMA s RENAME TO z"),
    ("regclass", "CREATE TABLE x ()", "x", "CREATE SCHEMA postgres CREATE TABLE x ()"),
    ("regprocedure", "CREATE DOMAIN d int; CREATE FUNCTION f(d) RETURNS int RETURN 1", "f(d)",
     "ALTER DOMAIN d RENAME TO e"),
    ("regconfig", "CREATE TEXT SEARCH CONFIGURATION x (COPY = simple)", "x",
     "ALTER TEXT SEARCH CONFIGURATION x RENAME TO y"),
    ("regrole", "DROP ROLE staff; CREATE ROLE crew", "crew", "ALTER ROLE crew RENAME TO staff"),
]


def test_a_value_that_names_an_object_follows_its_name(db):
    for type, make, value, change in NAMED:
        db.sql(f"""{make}; CREATE TABLE t (id int PRIMARY KEY, v {type});
                   INSERT INTO t VALUES (1, '{value}'); SELECT pushidx.watch('t')""")
        sub, other = db.live("t"), db.live("t", "v IS NOT NULL", columns=[])
        before = dict(sub.rows)
        db.sql("CREATE TEMP TABLE scratch (); ANALYZE t; DROP TABLE scratch")
        assert sub.news() == ""
        db.sql(change)
        assert (sub.news(), other.news()) == ("reset schema, add 1, ready", ""), change
        assert sub.rows != before
        db.sql("DROP SCHEMA IF EXISTS postgres CASCADE; DROP TABLE IF EXISTS t, x, y")


def test_a_key_that_names_a_table_follows_its_name(db):
    db.sql("""CREATE TABLE x (); CREATE TABLE t (rel regclass PRIMARY KEY);
              INSERT INTO t VALUES ('x'); SELECT pushidx.watch('t')""")
    sub = db.live("t")
    db.sql("ALTER TABLE x RENAME TO y; DELETE FROM t")
    assert sub.news() == "reset schema, ready"


def need_virtual_columns(db):
    if db.server.version < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")


def test_a_virtual_column_on_tableoid(db):
    need_virtual_columns(db)
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, home oid GENERATED ALWAYS AS (tableoid))
                  PARTITION BY LIST (id);
              CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (1);
              SELECT pushidx.watch('t')""")
    sub = db.live("t", "home = $1", [db.value("SELECT 'p'::regclass::oid")])
    db.sql("INSERT INTO t VALUES (2); DELETE FROM t WHERE id = 1")
    assert sub.news() == "add 2, remove 1"


def test_a_virtual_column_that_only_a_policy_reads(db):
    need_virtual_columns(db)
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, open boolean GENERATED ALWAYS AS (id > 0));
              INSERT INTO t VALUES (1), (2); GRANT SELECT ON t TO alice;
              ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (open);
              SELECT pushidx.watch('t')""")
    alice = db.connect("alice")
    alice.oracle = db.connect("alice")
    sub = alice.live("t", columns=[])
    db.sql("ALTER TABLE t ALTER open SET EXPRESSION AS (id > 1)")
    assert sub.news() == "reset schema, add 2, ready"


def test_a_table_of_another_access_method_is_refused(db, orders):
    db.sql("""CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
              CREATE TABLE t (id int PRIMARY KEY) USING other""")
    with fails(UNSUPPORTED, "access method"):
        db.call("watch", "t")
    sub = db.live("orders")
    db.sql("ALTER TABLE orders SET ACCESS METHOD other")
    assert sub.news() == "end schema"


def test_a_partition_with_a_deferrable_key_is_refused(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
              CREATE TABLE middle PARTITION OF t DEFAULT PARTITION BY RANGE (id);
              CREATE TABLE p (id int PRIMARY KEY DEFERRABLE); SELECT pushidx.watch('t')""")
    sub = db.live("t")
    db.sql("ALTER TABLE middle ATTACH PARTITION p DEFAULT")
    assert sub.news() == "end schema"
    with fails(UNSUPPORTED, 'table "p" is deferrable'):
        db.call("watch", "t")


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


@pytest.mark.parametrize("value, size", [
    ("repeat(repeat('x', 1000), 270000)", 270e6),
    pytest.param(r"repeat(repeat(E'\001', 1000), 50000)", 50e6, marks=pytest.mark.slow),
])
def test_a_row_past_the_limit_is_refused_before_it_is_written_out(db, value, size):
    fastest = db.value("""SELECT CASE WHEN 'lz4' = ANY (enumvals) THEN 'lz4' ELSE 'pglz' END
        FROM pg_settings WHERE name = 'default_toast_compression'""")
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, body text COMPRESSION {fastest});
              SELECT pushidx.watch('t')""")
    sub, narrow = db.live("t"), db.live("t", columns=[])
    db.connect().sql(f"INSERT INTO t VALUES (1, {value})")
    late = db.subscribe("t")
    assert (sub.news(), late.news(), narrow.news()) == ("end error", "end error", "add 1")
    assert "256 MB" in sub.events[0].detail and "256 MB" in late.events[0].detail

    # The server's own decoding allocates the size of the value.
    assert peak_memory(db.decoder().pid) < size + 100e6 and peak_memory(db.pid) < 150e6
