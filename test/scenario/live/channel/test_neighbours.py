"""What one subscriber or reader does must not fall on another."""

import pytest

from client import until

pytestmark = pytest.mark.usefixtures("orders")


def test_large_rows_that_were_read_hold_no_memory(db):
    readers = [db.connect().live("orders", "id = 1") for _ in range(3)]
    db.sql("UPDATE orders SET status = repeat('x', 900000) WHERE id = 1")
    assert [reader.news() for reader in readers] == ["edit 1"] * 3
    assert db.memory().queue_bytes < 100_000


def test_an_unread_load_makes_room_for_another(db):
    db.sql("INSERT INTO orders SELECT n, 5, repeat('x', 1000) FROM generate_series(10, 180) n")
    db.configure(max_spool="256kB")
    away = db.connect()
    absent = away.subscribe("orders", "tenant = 5")
    assert len(away.receive(max_events=1)) == 1

    assert db.connect().subscribe("orders", "tenant = 5").news().endswith("ready")
    until(lambda: db.memory().spool_bytes <= 256 * 1024)
    assert absent.news().endswith("ready")


def test_a_locked_index_delays_only_its_load(db):
    db.sql("CREATE TABLE other (id int PRIMARY KEY); SELECT pushidx.watch('other')")
    flowing = db.live("other")
    waiting = db.subscribe("orders")
    blocker = db.connect()
    blocker.sql("BEGIN; REINDEX INDEX orders_pkey")
    db.sql("SET statement_timeout = '20s'; INSERT INTO other VALUES (1)")
    assert flowing.news() == "add 1"
    blocker.sql("COMMIT")
    assert waiting.news().endswith("add 1, add 2, add 3, ready")


def test_guard_expressions_are_rationed_for_each_role(db):
    db.sql("GRANT SELECT ON orders TO alice, bob")
    alice, bob = db.connect("alice"), db.connect("bob")
    alice.sql("""SELECT pushidx.subscribe('orders', 'amount + $1 = 0', ARRAY[n])
                 FROM generate_series(1, 101) n""")
    bob.subscribe("orders", "lower(status) = 'open'")
    assert alice.value("SELECT count(*) FROM pushidx.subscriptions WHERE guard = 'scan'") == 1
    assert bob.column("SELECT guard FROM pushidx.subscriptions") == ["lower(status) = 'open'"]


def test_shapes_on_columns_are_rationed_for_each_role(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, a int, word text, v real[]);
              GRANT SELECT ON t TO alice, bob; SELECT pushidx.watch('t')""")
    alice, bob = db.connect("alice"), db.connect("bob")

    def guard(session, filter, **options):
        sub = session.subscribe("t", filter, **options)
        return session.value("SELECT guard FROM pushidx.subscriptions WHERE id = %s", sub.id)

    ids = alice.column("""SELECT pushidx.subscribe('t', 'pushidx.similar(v, $1::real[], 0.5)',
        ARRAY[array_fill(1, ARRAY[n])::text], initial => false) FROM generate_series(1, 1001) n""")
    assert db.stats("t").scan == 1
    both = "word = 'x' AND a > 1 AND a < 5"
    assert guard(alice, both) == "word = 'x'"
    assert guard(alice, both.replace("word", 'word COLLATE "C"')) == "a > 1 AND a < 5"
    assert guard(alice, "a = 1", bind_on="word") == "word = ANY (bound)"
    assert guard(bob, both) == guard(alice, both) == both
    assert len(alice.value("SELECT pushidx.matches((1, 2, 'x', NULL)::t)")) == 3
    alice.call("unsubscribe", ids[0])
    db.call("sync")
    assert guard(alice, "word = 'x' AND id > 1") == "word = 'x' AND id > 1"


def test_a_hidden_cast_runs_as_the_subscriber(db):
    if db.server.version < 16:
        pytest.skip("JSON_ARRAY came in 16")
    db.sql("""GRANT SELECT ON orders TO alice; CREATE TYPE e AS ENUM ('a');
              CREATE FUNCTION whoami(e) RETURNS json IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN to_json(current_user); END';
              CREATE CAST (e AS json) WITH FUNCTION whoami""")
    sub = db.connect("alice").live(
        "orders", """json_array(CASE WHEN id > 5 THEN 'a'::e END)::text = '["alice"]'""",
        initial=False)
    db.sql("INSERT INTO orders VALUES (9)")
    assert sub.news() == "add 9"
