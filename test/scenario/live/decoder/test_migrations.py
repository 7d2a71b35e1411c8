"""Transactions that take a table apart and put it back so that it looks as it did."""

import pytest

pytestmark = pytest.mark.usefixtures("orders")


@pytest.mark.parametrize("migration", [
    "ALTER TABLE orders DROP amount, ADD amount int DEFAULT 9",
    """ALTER TABLE orders ADD fresh int DEFAULT 9; ALTER TABLE orders DROP amount;
       ALTER TABLE orders RENAME fresh TO amount""",
    """ALTER TABLE orders DROP CONSTRAINT orders_pkey; UPDATE orders SET id = id + 1;
       ALTER TABLE orders ADD PRIMARY KEY (id)""",
], ids=["column", "column by renaming", "key"])
def test_a_replaced_part_brings_reset(db, migration):
    sub = db.live("orders")
    db.sql(migration)
    assert sub.news().startswith("reset schema")


def test_a_partition_that_was_away_brings_reset(db):
    db.sql("""CREATE TABLE whole (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
              CREATE TABLE part PARTITION OF whole DEFAULT;
              INSERT INTO whole VALUES (1, 1); SELECT pushidx.watch('whole')""")
    sub = db.live("whole")
    db.sql("""ALTER TABLE whole DETACH PARTITION part;
              ALTER TABLE part DROP n, ADD n int DEFAULT 9;
              ALTER TABLE whole ATTACH PARTITION part DEFAULT""")
    assert sub.news() == "reset schema, add 1, ready"


@pytest.mark.parametrize("revocation", [
    "REVOKE SELECT ON orders FROM alice", "ALTER TABLE orders ENABLE ROW LEVEL SECURITY"])
def test_an_error_does_not_quote_a_row_of_the_revoking_transaction(db, revocation):
    db.sql("TRUNCATE orders; GRANT SELECT ON orders TO alice")
    sub = db.connect("alice").live("orders", "status::int > 0")
    db.sql(f"{revocation}; INSERT INTO orders VALUES (9, 1, 'SECRET', 0)")
    assert sub.news() == "end access"
    assert "SECRET" not in sub.events[0].detail


def test_a_row_type_cannot_change_under_a_compiled_filter(db):
    db.sql("""CREATE TYPE box1 AS (f int);
              CREATE FUNCTION long(b box1) RETURNS boolean IMMUTABLE LANGUAGE sql
                  AS 'SELECT length(b.f::text) > 2';
              CREATE FUNCTION wrapped(n int) RETURNS boolean IMMUTABLE LANGUAGE sql
                  AS 'SELECT long(ROW(n)::box1)'""")
    sub = db.live("orders", "wrapped(amount)")
    db.sql("ALTER TYPE box1 ALTER ATTRIBUTE f TYPE text")
    db.sql("INSERT INTO orders VALUES (9, 1, 'open', 1073741820)")
    assert sub.news() == "add 9"
