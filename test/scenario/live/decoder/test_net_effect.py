"""A transaction sends what it changed in all, and a feed gets its rows whatever DDL it ran."""

import random

import pytest

from client import ROW_OPS


@pytest.fixture
def docs(db):
    """The partitions' columns are in different orders, and long values are not compressed."""
    db.sql("""
        CREATE TABLE docs (id int PRIMARY KEY, room int, kind text, body text)
            PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF docs FOR VALUES FROM (0) TO (6);
        CREATE TABLE high (body text, kind text, room int, id int NOT NULL);
        ALTER TABLE docs ATTACH PARTITION high FOR VALUES FROM (6) TO (1000000);
        ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
        INSERT INTO docs VALUES (1, 1, 'a', 'one'), (2, 2, 'a', 'two');
        ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
        CREATE POLICY open ON docs USING (kind <> 'secret');
        GRANT SELECT ON docs TO alice;
        SELECT pushidx.watch('docs'), pushidx.watch('high')""")


@pytest.fixture
def alice(db, docs):
    session = db.connect("alice")
    session.oracle = db.connect("alice")
    return session


def causes(sub):
    sub.news()
    return [(e.op, e.cause) for e in sub.events]


def test_the_op_and_the_cause_are_those_of_the_whole(db, docs):
    sub = db.live("docs", "room = 1", split_on=["kind"])
    for transaction, expected in [
        ("INSERT INTO docs VALUES (3, 2); UPDATE docs SET room = 1 WHERE id = 3",
         [("add", "insert")]),
        ("UPDATE docs SET room = 2 WHERE id = 3; DELETE FROM docs WHERE id = 3",
         [("remove", "delete")]),
        ("INSERT INTO docs VALUES (3, 1); DELETE FROM docs WHERE id = 3", []),
        ("INSERT INTO docs VALUES (3, 1); UPDATE docs SET id = 7 WHERE id = 3",
         [("add", "insert")]),
        ("UPDATE docs SET id = 8 WHERE id = 7; DELETE FROM docs WHERE id = 8",
         [("remove", "delete")]),
        ("DELETE FROM docs WHERE id = 1; INSERT INTO docs VALUES (1, 1, 'a', 'one')", []),
        ("DELETE FROM docs WHERE id = 1; INSERT INTO docs VALUES (1, 1, 'a', 'new')",
         [("edit", "update")]),
        ("UPDATE docs SET kind = 'b'; UPDATE docs SET kind = 'a', body = 'x'",
         [("edit", "update")]),
        ("UPDATE docs SET body = 'y'; UPDATE docs SET kind = 'b'",
         [("remove", "update"), ("add", "update")]),
        ("DELETE FROM docs WHERE id = 1; INSERT INTO docs VALUES (1, 2)", [("remove", "update")]),
    ]:
        db.sql(transaction)
        assert causes(sub) == expected, transaction


def test_a_feed_gets_each_change_only_without_a_policy(db, alice):
    plain, secured = db.live("docs", initial=False), alice.live("docs", initial=False)
    db.sql("""INSERT INTO docs VALUES (3, 1, 'draft', 'hush');
              UPDATE docs SET kind = 'secret' WHERE id = 3;
              UPDATE docs SET body = 'hush' WHERE id = 1;
              UPDATE docs SET body = 'x' WHERE id = 1""")
    assert plain.news() == "add 3, edit 3, edit 1, edit 1"
    assert secured.news() == "edit 1"
    assert (secured.events[0].old["body"], secured.events[0].new["body"]) == ("one", "x")


def test_no_filter_runs_on_a_version_that_did_not_survive(db, docs):
    db.sql("UPDATE docs SET body = '1'")
    sub, feed = db.live("docs", "body::int > 0"), db.live("docs", "room = 1", initial=False)
    db.sql("UPDATE docs SET body = 'hush' WHERE id = 1; UPDATE docs SET body = '2' WHERE id = 1")
    assert (sub.news(), feed.news()) == ("edit 1", "edit 1, edit 1")


def test_a_membership_that_comes_and_goes_sends_nothing(db, docs):
    db.sql("CREATE TABLE rooms (id int PRIMARY KEY); SELECT pushidx.watch('rooms')")
    sub = db.live("docs", "room IN (SELECT id FROM rooms)")
    db.sql("INSERT INTO rooms VALUES (1); DELETE FROM rooms")
    assert sub.news() == ""


def random_statement(chance):
    key, other, room = chance.randrange(12), chance.randrange(12), chance.randrange(3)
    kind = chance.choice(["a", "b", "secret"])
    body = f"repeat('{chance.choice('xy')}', {chance.choice([1, 1, 9000])})"
    return chance.choice([
        f"INSERT INTO docs VALUES ({key}, {room}, '{kind}', {body}) ON CONFLICT DO NOTHING",
        f"""INSERT INTO docs VALUES ({key}, {room}, '{kind}', {body})
            ON CONFLICT (id) DO UPDATE SET body = excluded.body""",
        f"UPDATE docs SET room = {room} WHERE id BETWEEN {key} AND {key + 2}",
        f"UPDATE docs SET kind = '{kind}' WHERE id = {key}",
        f"""UPDATE docs SET id = {other} WHERE id = {key}
            AND NOT EXISTS (SELECT FROM docs WHERE id = {other})""",
        f"DELETE FROM docs WHERE id = {key}",
        "SAVEPOINT s; DELETE FROM docs; ROLLBACK TO s",
        "CREATE TEMP TABLE scratch (); DROP TABLE scratch",
    ])


def difference(before, after, split_on):
    """The events that lead from one result to the other, as (key, op, old, new)."""
    events = []
    for key in sorted({*before, *after}):
        old, new = before.get(key), after.get(key)
        if old and new and all(old[name] == new[name] for name in split_on):
            events += [(key, "edit", old, new)] * (old != new)
        else:
            events += [(key, "remove", old, None)] * bool(old)
            events += [(key, "add", None, new)] * bool(new)
    return events


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3, 4))])
def test_random_transactions_send_the_difference_of_their_results(db, alice, seed):
    def result(sub):
        return {row["id"]: row for row in sub.query()}

    chance = random.Random(seed)
    subs = {db.live("docs"): [], db.live("high", "room = 1", columns=["room"]): [],
            alice.live("docs", "room > 0", split_on=["kind"]): ["kind"],
            alice.live("docs", initial=False): []}
    db.live("docs", "room = 2", initial=False)
    before = {sub: result(sub) for sub in subs}
    for _ in range(60):
        statements = [random_statement(chance) for _ in range(chance.randint(2, 14))]
        db.sql(f"BEGIN; {'; '.join(statements)}; COMMIT")
        for sub, split_on in subs.items():
            sub.news()
            events = sorted(((e.key["id"], e.op, e.old, e.new) for e in sub.events),
                            key=lambda event: event[0])
            assert events == difference(before[sub], after := result(sub), split_on), statements
            before[sub] = after


def test_a_transaction_that_outgrows_the_decoders_memory(db, docs):
    """It spills the journal, and has more keys than can be sorted in an array."""
    db.configure_server(maintenance_work_mem="1MB", temp_file_limit="1MB")
    sub = db.live("docs", "room = 7")
    feed = db.live("docs", "room = 7", columns=["kind"], initial=False)
    db.sql("""INSERT INTO docs SELECT n, n % 1000, 'a', repeat('x', 9000 * (n = 1007)::int)
                FROM generate_series(10, 39999) n;
              UPDATE docs SET kind = 'b' WHERE id >= 10;
              DELETE FROM docs WHERE id = 2007""")
    keys = range(1007, 40000, 1000)
    assert causes(sub) == [("add", "insert")] * (len(keys) - 1)
    assert feed.news() == ", ".join(
        [f"{op} {key}" for op in ("add", "edit") for key in keys] + ["remove 2007"])
    assert not list(db.server.datadir.glob("pg_replslot/*/xid*"))


def test_a_key_that_is_stored_out_of_line(db):
    db.sql("""CREATE TABLE t (k text PRIMARY KEY, n int);
              ALTER TABLE t ALTER k SET STORAGE EXTERNAL; SELECT pushidx.watch('t')""")
    sub = db.live("t")
    db.sql("INSERT INTO t VALUES (repeat('k', 2500), 1); UPDATE t SET n = 2; UPDATE t SET n = 3")
    assert causes(sub) == [("add", "insert")]


INSERT = "INSERT INTO docs (id, kind) VALUES ({}, 'a')".format
NEW_PARTITION = "CREATE TABLE more PARTITION OF docs FOR VALUES FROM (1000000) TO (2000000)"

# What a feed gets without a policy and under one.  A reset follows the rows.
MIGRATIONS = {
    "new column": ([INSERT(3), "ALTER TABLE docs ADD extra int DEFAULT 5", INSERT(4)],
                   "add 3, add 4, reset schema, ready", None),
    "dropped column": ([INSERT(3), "ALTER TABLE docs DROP room", "DELETE FROM docs WHERE id = 1"],
                       "add 3, remove 1, reset schema, ready", None),
    "renamed column": ([INSERT(3), "ALTER TABLE docs RENAME body TO text", INSERT(7)],
                       "add 3, add 7, reset schema, ready", None),
    "new partition": ([INSERT(3), NEW_PARTITION, INSERT(1000000)], "add 3, add 1000000", None),
    "new index": ([INSERT(3), "CREATE INDEX ON docs (room)", INSERT(4)], "add 3, add 4", None),
    "truncate": ([INSERT(3), INSERT(7), "TRUNCATE low", INSERT(4), "TRUNCATE low", INSERT(5)],
                 "add 3, add 7, add 4, add 5, reset truncate, ready",
                 "add 7, add 5, reset truncate, ready"),
    "rewrite": ([INSERT(3), "ALTER TABLE docs ALTER body TYPE text USING 'x'", INSERT(4)],
                "add 3, add 4, reset schema, ready", "add 4, reset schema, ready"),
    "new type": ([INSERT(3), "ALTER TABLE docs ALTER room TYPE bigint", INSERT(4)],
                 "add 4, reset schema, ready", None),
    "detached partition": ([INSERT(3), INSERT(7), "ALTER TABLE docs DETACH PARTITION low"],
                           "add 3, add 7, reset schema, ready", "add 7, reset schema, ready"),
    "dropped partition": ([INSERT(3), INSERT(7), "DROP TABLE low"],
                          "add 3, add 7, reset schema, ready", "add 7, reset schema, ready"),
    "attached partition": (["CREATE TABLE more (LIKE docs)",
                            "INSERT INTO more VALUES (1000000, 1, 'a', 'hush')",
                            "ALTER TABLE docs ATTACH PARTITION more DEFAULT",
                            "UPDATE docs SET body = 'x' WHERE id = 1000000"],
                           "edit 1000000, reset schema, ready", "reset schema, ready"),
    "rewrite between two versions": (
        [INSERT(3), "CLUSTER low USING low_pkey", "UPDATE docs SET kind = 'secret' WHERE id = 3"],
        "add 3, edit 3, reset schema, ready", "reset schema, ready"),
    "rename and rewrite": ([INSERT(3), "ALTER TABLE docs RENAME body TO text", INSERT(4),
                            "CLUSTER low USING low_pkey"],
                           "add 3, add 4, reset schema, ready", "reset schema, ready"),
    "write after a detach": ([INSERT(7), "ALTER TABLE docs DETACH PARTITION low",
                              "INSERT INTO low VALUES (3, 1, 'a', 'hush')"],
                             "add 7, reset schema, ready", None),
    "write while detached": ([INSERT(3), "ALTER TABLE docs DETACH PARTITION low",
                              "UPDATE low SET body = 'hush' WHERE id = 3",
                              "ALTER TABLE docs ATTACH PARTITION low FOR VALUES FROM (0) TO (6)",
                              "UPDATE docs SET kind = 'secret' WHERE id = 3", INSERT(4)],
                             "add 3, edit 3, add 4, reset schema, ready",
                             "add 4, reset schema, ready"),
    "partition that comes and goes": ([NEW_PARTITION, INSERT(1000000), "DROP TABLE more"],
                                      "add 1000000, reset schema, ready", "reset schema, ready"),
    "identity": ([INSERT(3), "ALTER TABLE low REPLICA IDENTITY DEFAULT",
                  "UPDATE docs SET kind = 'secret' WHERE id = 3",
                  "ALTER TABLE low REPLICA IDENTITY FULL"],
                 "add 3, reset schema, ready", "reset schema, ready"),
}


@pytest.mark.parametrize("name", MIGRATIONS)
def test_a_feed_gets_the_rows_of_a_transaction_that_ran_ddl(db, alice, name):
    statements, expected, expected_under_policy = MIGRATIONS[name]
    plain, secured = db.live("docs", initial=False), alice.live("docs", initial=False)
    fold = db.live("docs")
    db.sql(f"BEGIN; {'; '.join(statements)}; COMMIT")
    assert plain.news() == expected
    assert secured.news() == (expected_under_policy or expected)
    fold.news()
    rows = {row["id"]: row for row in secured.query()}
    assert all(e.new == rows.get(e.key["id"]) for e in secured.events if e.op in ROW_OPS)


def test_a_column_that_is_not_sent_can_be_added_between_writes(db, docs):
    sub = db.live("docs", columns=["room"])
    db.sql(f"{INSERT(3)}; ALTER TABLE docs ADD extra int; UPDATE docs SET room = 5 WHERE id > 1")
    assert sub.news() == "edit 2, add 3"


def test_a_column_that_is_not_sent_can_be_retyped_after_a_write(db, docs):
    narrow = db.live("docs", columns=["kind"], initial=False)
    filtered = db.live("docs", "body IS NULL", columns=["kind"], initial=False)
    db.sql("""INSERT INTO docs VALUES (3, 1, 'a', 'text');
              ALTER TABLE docs ALTER body TYPE bytea USING body::bytea""")
    assert narrow.news() == "add 3, reset schema, ready"
    assert "add" not in filtered.news()


def test_a_watched_table_that_is_attached_between_writes(db, docs):
    db.sql("CREATE TABLE more (LIKE docs INCLUDING ALL); SELECT pushidx.watch('more')")
    feed, fold = db.live("docs", initial=False), db.live("more")
    db.sql(f"""INSERT INTO more VALUES (1000000); ALTER TABLE docs ATTACH PARTITION more DEFAULT;
               {INSERT(1000001)}""")
    assert feed.news() == "add 1000001, reset schema, ready"
    assert fold.news() == "reset schema, add 1000000, add 1000001, ready"


def test_a_forbidden_column_does_not_take_the_name_of_a_granted_one(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, a text, b text);
              GRANT SELECT (id, a) ON t TO alice; SELECT pushidx.watch('t')""")
    feed = db.connect("alice").live("t", columns=["a"], initial=False)
    db.sql("""INSERT INTO t VALUES (1, 'public', 'hush'); ALTER TABLE t DROP b;
              ALTER TABLE t RENAME a TO b; CLUSTER t USING t_pkey""")
    assert feed.news() == "add 1, reset schema, ready"
    assert feed.events[0].new == {"id": 1, "b": "public"}


def test_a_hidden_row_is_not_judged_by_a_new_expression(db):
    if db.server.version < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, open bool GENERATED ALWAYS AS (id > 5));
              INSERT INTO t VALUES (1); GRANT SELECT ON t TO alice;
              ALTER TABLE t ENABLE ROW LEVEL SECURITY;
              CREATE POLICY p ON t USING (open); SELECT pushidx.watch('t')""")
    feed = db.connect("alice").live("t", initial=False)
    db.sql("DELETE FROM t; ALTER TABLE t ALTER open SET EXPRESSION AS (true)")
    assert feed.news() == "reset schema, ready"


def test_a_value_is_not_read_by_fields_that_its_type_got_later(db):
    db.sql("""CREATE TYPE pair AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, p pair);
              SELECT pushidx.watch('t')""")
    feed = db.live("t", initial=False)
    db.sql("INSERT INTO t VALUES (1, (1, 2)); TRUNCATE t")
    assert feed.news() == "add 1, reset truncate, ready"
    db.sql("""INSERT INTO t VALUES (1, (200000000, 2));
              ALTER TABLE t ALTER p TYPE text; ALTER TYPE pair ALTER ATTRIBUTE a TYPE text;
              ALTER TABLE t ALTER p TYPE pair USING p::pair""")
    assert feed.news() == "reset schema, ready"


def test_a_truncate_that_a_new_decoder_reads_again_leaves_no_trace(db, docs):
    db.call("create_channel", "c", durable=True)
    sub = db.live("docs")
    db.sql("TRUNCATE low")
    sub.news()
    db.terminate(db.decoder().pid)
    sub.news()
    db.sql(f"CREATE TEMP TABLE scratch (); {INSERT(3)}")
    assert sub.news() == "add 3"
