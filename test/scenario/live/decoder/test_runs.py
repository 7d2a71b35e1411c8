"""Transactions of many changes, most of which match nothing, and changes that many are due."""

import random

import pytest

ROWS = 150


@pytest.fixture
def items(db):
    """Each row has a shelf of its own.  The partitions' columns are in different orders."""
    db.sql(f"""
        CREATE TABLE items (id int PRIMARY KEY, body text, shelf int, code text)
            PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (100);
        CREATE TABLE high (code text, gone int, shelf int, body text, id int NOT NULL);
        ALTER TABLE high DROP gone;
        ALTER TABLE items ATTACH PARTITION high DEFAULT;
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
        INSERT INTO items SELECT n, '', n, 'c' || n FROM generate_series(1, {ROWS}) n;
        SELECT pushidx.watch('items'), pushidx.watch('high')""")


def each(statement):
    return f"DO $$ BEGIN FOR n IN 1 .. {ROWS} LOOP {statement} END LOOP; END $$"


TRANSACTIONS = {
    "edits": "UPDATE items SET body = 'x'",
    "moves": "UPDATE items SET shelf = shelf + 1, code = 'c' || id - 1",
    "nulls": "UPDATE items SET shelf = nullif(shelf, 33), code = NULL",
    "deletes": "DELETE FROM items",
    "inserts": "INSERT INTO items SELECT id + 1000, body, shelf, code FROM items",
    "upserts": "INSERT INTO items SELECT n * 2, 'x', n FROM generate_series(1, 200) n"
               " ON CONFLICT (id) DO UPDATE SET shelf = excluded.shelf",
    "toast": "UPDATE items SET body = repeat('x', CASE WHEN id % 3 = 0 THEN 5000 ELSE 1 END);"
             "UPDATE items SET shelf = shelf - 1",
    "spilled": "UPDATE items SET body = body || repeat('x', 60);" * 25,
    "savepoints": each("""
        UPDATE items SET shelf = shelf + 1 WHERE id = n;
        BEGIN
            UPDATE items SET shelf = shelf - 1 WHERE id BETWEEN n AND n + 2;
            PERFORM 1 / (n % 4);
        EXCEPTION WHEN division_by_zero THEN END;"""),
}


def test_no_change_of_a_long_transaction_is_missed(db, items):
    subs = [db.live("items", "shelf = $1", [shelf]) for shelf in (1, 32, 33, 64, 99, 100)]
    subs += [db.live("items", "code = $1", ["c65"]), db.live("high", "shelf = $1", [ROWS]),
             db.live("items", "shelf IS NULL"), db.live("items", bind_on="shelf")]
    subs[-1].bind(7, 120)
    for name, transaction in TRANSACTIONS.items():
        db.sql(f"""DELETE FROM items;
                   INSERT INTO items SELECT n, '', n, 'c' || n FROM generate_series(1, {ROWS}) n""")
        for sub in subs:
            sub.news()
        db.sql(transaction)
        news = " ".join(sub.news() for sub in subs)
        assert news.strip() and "reset" not in news, name


@pytest.mark.parametrize("unkeyed", ["shelf + id > 250", "shelf > 125", "code LIKE 'c12%'"])
def test_a_filter_without_a_plain_key_sees_all_of_a_long_transaction(db, items, unkeyed):
    keyed, other = db.live("items", "shelf = 1"), db.live("items", unkeyed)
    db.sql("UPDATE items SET body = 'x'")
    assert (keyed.news(), other.news().count("edit")) == ("edit 1", len(other.query()))


def test_changes_that_match_nothing_are_counted(db, items):
    sub = db.live("items", "shelf = 40")
    before = db.decoder()
    db.sql("UPDATE items SET body = 'x'")
    assert sub.news() == "edit 40"
    after = db.decoder()
    assert (after.changes - before.changes, after.candidates - before.candidates) == (ROWS, 1)


def test_a_table_altered_in_a_subtransaction_between_two_changes(db, items):
    sub = db.live("items", "code = 'c2'")
    db.sql("""BEGIN; UPDATE items SET body = 'x' WHERE id = 1;
              SAVEPOINT s; ALTER TABLE items ADD extra int DEFAULT 5; RELEASE s;
              UPDATE items SET body = 'y'; COMMIT""")
    assert sub.news() == "reset schema, add 2, ready"


def test_an_audience_of_mixed_filters_channels_and_payloads(db, orders):
    chance = random.Random(1)
    channels = [f"c{n}" for n in range(3)]
    for channel in channels:
        db.call("create_channel", channel)
    with db.conn.transaction():
        subs = [db.subscribe("orders", chance.choice(["tenant", "id"]) + " = 1 AND status <> $1",
                             [chance.choice(["open", "closed", "lost"])],
                             channel=chance.choice(channels), columns=chance.choice([None, []]))
                for _ in range(60)]
    for channel in channels:
        db.drain(channel)

    db.sql("UPDATE orders SET status = 'closed' WHERE id = 1")
    for channel in channels:
        shapes = [(e.op, len(e.new or e.old)) for e in db.drain(channel)]
        assert len(shapes) == len(set(shapes)) > 2
    for sub in subs:
        assert sub.news().endswith({"open": "ready, add 1", "closed": "ready, remove 1",
                                    "lost": "ready" if sub.columns == [] else "ready, edit 1"
                                    }[sub.params[0]])


def test_text_is_escaped_wherever_the_character_stands(db, orders):
    sub = db.live("orders")
    db.sql(r"""INSERT INTO orders
               SELECT 10 + row_number() OVER (), 1, repeat('x', n) || c || repeat('é', m)
                 FROM generate_series(0, 33) n, unnest(ARRAY['"', '\', E'\n', E'\x1f']) c,
                      unnest(ARRAY[0, 20]) m""")
    db.sql("UPDATE orders SET tenant = NULL, amount = 1000000 WHERE id >= 10")
    assert sub.news().count("edit") == 34 * 4 * 2


def test_a_backlog_keeps_its_order_whoever_replays_each_transaction(db):
    """The decoder replays plain transactions in one of its own, which the others interrupt."""
    db.sql("""CREATE TYPE mood AS ENUM ('calm');
              CREATE TABLE notes (id int PRIMARY KEY, mood mood DEFAULT 'calm', body text);
              ALTER TABLE notes ALTER body SET STORAGE EXTERNAL;
              SELECT pushidx.watch('notes')""")
    feed = db.live("notes", initial=False)
    interruptions = [
        "INSERT INTO notes VALUES (101, 'calm', repeat('x', 5000))",
        "INSERT INTO notes VALUES (102) ON CONFLICT DO NOTHING",
        "BEGIN; SAVEPOINT s; INSERT INTO notes VALUES (103); COMMIT",
        "BEGIN; INSERT INTO notes VALUES (0); ROLLBACK",
        "SELECT pg_logical_emit_message(false, 'test', '')",
        "CHECKPOINT",
        "ALTER TYPE mood ADD VALUE 'glad'"]
    with db.paused_decoder():
        for number, statement in enumerate(interruptions, 1):
            db.sql(f"INSERT INTO notes VALUES ({number})")
            db.sql(statement)
        db.sql("INSERT INTO notes VALUES (8, 'glad')")
    assert feed.news() == ", ".join(f"add {id}" for id in (1, 101, 2, 102, 3, 103, 4, 5, 6, 7, 8))
    assert feed.events[-1].new["mood"] == "glad"


def test_a_series_of_plain_transactions_outlasts_an_error_and_follows_the_catalog(db):
    """The writer that is open across the renaming has no DDL of its own, yet is not plain."""
    db.sql("""CREATE TYPE mood AS ENUM ('calm');
              CREATE TABLE notes (id int PRIMARY KEY, mood mood DEFAULT 'calm', body text);
              CREATE TABLE ballast (body text);
              ALTER TABLE notes ALTER body SET STORAGE EXTERNAL;
              INSERT INTO notes VALUES (0, 'calm', repeat('x', 5000));
              SELECT pushidx.watch('notes')""")
    feed = db.live("notes", initial=False, columns=["id"])
    failing = db.live("notes", "100 / (id - 2) > 0", columns=["id"])
    writer, spiller = db.connect(), db.connect()
    with db.paused_decoder():
        db.sql("DELETE FROM notes")
        spiller.sql("""BEGIN; INSERT INTO notes VALUES (9);
                       INSERT INTO ballast SELECT repeat('x', 1500) FROM generate_series(1, 800)""")
        for number in 1, 2, 3:
            db.sql("INSERT INTO notes VALUES (%s)", number)
        spiller.sql("COMMIT")
        moods = db.subscribe("notes", initial=False)
        writer.sql("BEGIN; INSERT INTO notes VALUES (5)")
        db.sql("INSERT INTO notes VALUES (4)")
        db.sql("ALTER TYPE mood RENAME VALUE 'calm' TO 'still'")
        writer.sql("COMMIT")
        db.sql("INSERT INTO notes VALUES (6)")
    assert feed.news() == "remove 0, " + ", ".join(f"add {id}" for id in (1, 2, 3, 9, 4, 5, 6))
    assert failing.news() == "end error"
    moods.news()
    assert [e.new["mood"] for e in moods.events if e.op == "add"] == ["calm", "still", "still"]
