"""A partitioned table is one table to its subscribers."""

import pytest

from client import UNSUPPORTED, fails


@pytest.fixture(autouse=True)
def parts(db):
    """One partition has its columns in another order; the other has partitions of its own."""
    db.sql("""
        CREATE TABLE parts (id int PRIMARY KEY, tenant int, note text) PARTITION BY RANGE (id);
        CREATE TABLE parts_low (note text, junk int, tenant int, id int NOT NULL);
        ALTER TABLE parts_low DROP junk;
        ALTER TABLE parts ATTACH PARTITION parts_low FOR VALUES FROM (0) TO (10);
        CREATE TABLE parts_high PARTITION OF parts FOR VALUES FROM (10) TO (40)
            PARTITION BY RANGE (id);
        CREATE TABLE parts_high_a PARTITION OF parts_high FOR VALUES FROM (10) TO (20);
        CREATE TABLE parts_high_b PARTITION OF parts_high FOR VALUES FROM (20) TO (30);
        INSERT INTO parts VALUES (1, 1, 'a'), (2, 2, 'b'), (11, 1, 'c'), (21, 1, 'd');
        SELECT pushidx.watch('parts')""")


@pytest.fixture
def sub(db):
    return db.live("parts", "tenant = $1", [1])


def identities(db):
    return dict(db.sql("""SELECT relname, relreplident FROM pg_class
                          WHERE relname LIKE 'parts%' AND relkind = 'r'"""))


def test_changes_in_any_partition_come_from_the_parent(db, sub):
    db.sql("UPDATE parts SET note = 'x'")
    db.sql("INSERT INTO parts_low VALUES ('e', 1, 3); DELETE FROM parts_high_b")
    assert sub.news() == "edit 1, edit 11, edit 21, add 3, remove 21"
    assert {(e.tbl, *(e.new or e.old)) for e in sub.events} == {("parts", "id", "tenant", "note")}


def test_an_update_moves_a_row_between_partitions(db, sub):
    db.sql("UPDATE parts SET id = 25 WHERE id = 1; UPDATE parts SET id = 5 WHERE id = 11")
    assert sub.news() == "remove 1, add 25, remove 11, add 5"


@pytest.mark.parametrize("ddl", [
    "CREATE TABLE parts_new PARTITION OF parts DEFAULT",
    "CREATE TABLE parts_new PARTITION OF parts_high FOR VALUES FROM (30) TO (40)",
    """CREATE TABLE parts_mid PARTITION OF parts_high DEFAULT PARTITION BY HASH (id);
       CREATE TABLE parts_new PARTITION OF parts_mid FOR VALUES WITH (MODULUS 1, REMAINDER 0)""",
], ids=["partition", "sub-partition", "new level"])
def test_future_partitions_are_watched_from_their_first_row(db, sub, ddl):
    key = 50 if "parts DEFAULT" in ddl else 35
    db.sql(f"{ddl}; INSERT INTO parts VALUES ({key}, 1); UPDATE parts_new SET note = 'x'")
    assert f"add {key}" in sub.news()
    db.sql("UPDATE parts_new SET tenant = 2")
    assert (sub.news(), identities(db)["parts_new"]) == (f"remove {key}", "f")


def test_an_attached_partition_brings_its_rows(db, sub):
    db.sql("""CREATE TABLE parts_new (tenant int, note text, id int NOT NULL);
              INSERT INTO parts_new VALUES (1, 'e', 31), (2, 'f', 32)""")
    db.sql("ALTER TABLE parts_high ATTACH PARTITION parts_new DEFAULT")
    assert sub.news() == "reset schema, add 1, add 11, add 21, add 31, ready"
    db.sql("UPDATE parts_new SET tenant = 3 - tenant")
    assert sub.news() == "remove 31, add 32"


def test_a_writer_open_across_an_attach(db, sub):
    writer = db.connect()
    db.sql("CREATE TABLE parts_new (LIKE parts)")
    writer.sql("BEGIN; INSERT INTO parts VALUES (3, 1)")
    db.sql("ALTER TABLE parts ATTACH PARTITION parts_new FOR VALUES FROM (40) TO (50)")
    assert sub.news() == ""
    writer.sql("INSERT INTO parts_new VALUES (41, 1); COMMIT")
    assert sub.news() == "add 3, add 41"


@pytest.mark.parametrize("ddl, expected", [
    ("ALTER TABLE parts DETACH PARTITION parts_low", "reset schema, add 11, add 21"),
    ("ALTER TABLE parts DETACH PARTITION parts_low CONCURRENTLY", "reset schema, add 11, add 21"),
    ("ALTER TABLE parts DETACH PARTITION parts_high", "reset schema, add 1"),
    ("ALTER TABLE parts_high DETACH PARTITION parts_high_a", "reset schema, add 1, add 21"),
    ("DROP TABLE parts_high_b", "reset schema, add 1, add 11"),
    ("TRUNCATE parts_high_a", "reset truncate, add 1, add 21"),
    ("TRUNCATE parts", "reset truncate"),
])
def test_rows_that_leave_with_a_partition(db, sub, ddl, expected):
    db.sql(ddl)
    assert sub.news() == f"{expected}, ready"
    for table in identities(db):
        db.sql(f"UPDATE {table} SET note = 'x'")
    sub.news()
    assert sorted(event.key["id"] for event in sub.events) == [id for id, in sorted(sub.rows)]


def test_a_rewrite_of_the_partitions_resets(db, sub):
    db.sql("ALTER TABLE parts ALTER note TYPE text USING upper(note)")
    assert sub.news() == "reset schema, add 1, add 11, add 21, ready"


def test_a_partition_that_loses_its_identity_ends_the_subscriptions(db, sub):
    db.sql("ALTER TABLE parts_high_a REPLICA IDENTITY DEFAULT")
    assert sub.news() == "end schema"


def test_identities_are_put_back_on_detach_and_unwatch(db, sub):
    db.sql("""CREATE TABLE parts_new (LIKE parts); ALTER TABLE parts_new REPLICA IDENTITY NOTHING;
              ALTER TABLE parts ATTACH PARTITION parts_new DEFAULT""")
    assert set(identities(db).values()) == {"f"}
    db.sql("ALTER TABLE parts DETACH PARTITION parts_high")
    assert identities(db) == dict(parts_low="f", parts_new="f", parts_high_a="d", parts_high_b="d")
    db.call("unwatch", "parts")
    assert identities(db) == dict(parts_low="d", parts_new="n", parts_high_a="d", parts_high_b="d")
    assert sub.news().endswith("end unwatch")


def test_a_partition_and_its_parent_are_watched_independently(db, sub):
    db.call("watch", "parts_low")
    low = db.live("parts_low", "tenant = 1")
    db.sql("UPDATE parts SET note = 'x' WHERE id < 20")
    assert (low.news(), sub.news()[-15:]) == ("edit 1", "edit 1, edit 11")
    db.call("unwatch", "parts")
    db.sql("DELETE FROM parts")
    assert (low.news(), sub.news()) == ("remove 1", "end unwatch")


def test_an_unlogged_partition_is_never_passed_over_in_silence(db, sub):
    unlogged = "CREATE UNLOGGED TABLE parts_new PARTITION OF parts DEFAULT"
    with db.conn.transaction(force_rollback=True), fails(UNSUPPORTED, "parts_new"):
        db.call("unwatch", "parts")
        db.sql(unlogged)
        db.call("watch", "parts")
    db.sql(f"{unlogged}; INSERT INTO parts VALUES (50, 1)")
    assert sub.news() == "end schema"


def test_a_partition_made_while_event_triggers_are_off_is_not_missed(db, sub):
    db.sql("""SET session_replication_role = replica;
              CREATE TABLE parts_new PARTITION OF parts DEFAULT;
              INSERT INTO parts VALUES (50, 1)""")
    assert "add 50" in sub.news()
    db.sql("UPDATE parts_new SET tenant = 2")
    assert sub.news() == "remove 50"


def test_a_partition_is_gone_as_soon_as_its_detach_is_pending(db, sub):
    old_reader, detacher = db.connect(), db.connect()
    old_reader.sql("BEGIN; SELECT FROM parts")
    detach = db.spawn(detacher.sql, "ALTER TABLE parts DETACH PARTITION parts_low CONCURRENTLY")
    db.await_wait(detacher, "Lock")
    assert sub.news() == "reset schema, add 11, add 21, ready"
    db.sql("UPDATE parts_low SET note = 'x'; UPDATE parts_high_a SET note = 'x'")
    assert sub.news() == "edit 11"
    old_reader.sql("COMMIT")
    detach.result()
    assert sub.news() in ("", "reset schema, add 11, add 21, ready")


def test_privileges_are_those_on_the_parent(db):
    db.sql("""GRANT SELECT (id, tenant) ON parts TO alice;
              ALTER TABLE parts_low ENABLE ROW LEVEL SECURITY""")
    sub = db.connect("alice").live("parts", columns=["tenant"])
    db.sql("UPDATE parts SET tenant = 3 WHERE id = 1")
    assert sub.news() == "edit 1"
