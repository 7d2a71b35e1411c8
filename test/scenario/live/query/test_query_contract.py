"""What a live SELECT sends and when: ranks, sharing, commands, DDL, limits and lost workers."""

import random
from collections import Counter

import pytest

from client import (BAD_ARGUMENT, NO_SUCH_OBJECT, NOT_ALLOWED, ROW_OPS, UNSUPPORTED, fails, lsn,
                    until)
from outages import await_pause, worker
from queries import LiveQuery, live
from tenancy import ME, claim, protect, user

TOP = "SELECT id, amount FROM orders ORDER BY amount DESC, id LIMIT 2"
STATUSES = "SELECT count(DISTINCT status) FROM orders"


@pytest.fixture
def page(db, orders):
    """The named channel "page", into which alice and bob may subscribe."""
    db.sql("GRANT SELECT ON orders TO alice, bob; GRANT staff TO alice, bob")
    db.sql("SET ROLE staff; SELECT pushidx.create_channel('page'); RESET ROLE")


def guest(db, text, role="alice", **claims):
    """A query of another session's on "page". That session is its oracle, and db reads."""
    query = LiveQuery(user(db, role, **claims), text, channel="page")
    query.subscriber, query.session = query.session, db
    db.subscriptions[query.id] = query
    return query


def ops(query):
    query.news()
    return Counter(event.op for event in query.events)


@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_ranks_cost_few_edits_wherever_rows_enter(db, count):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, mixed float8); SELECT pushidx.watch('t');
              INSERT INTO t VALUES (0, 0), (1000, 1)""")
    orders = {"after one place": "id", "before one place": "id DESC", "last": "id % 1000, id",
              "first": "id % 1000 DESC, id", "closing in": "id % 2, id * (1 - id % 2 * 2)",
              "anywhere": "mixed, id"}
    queries = {name: live(db, f"SELECT id FROM t ORDER BY {order}")
               for name, order in orders.items()}
    rng = random.Random(1)
    for n in range(1, count + 1):
        db.sql("INSERT INTO t VALUES (%s, %s)", n, rng.random())
        db.drain()
    for name, query in queries.items():
        sent = ops(query)
        assert sent["add"] == count and not sent["remove"], name
        assert sent["edit"] <= (0 if name in ("first", "last") else 3 * count), name

    for place in (2, -1, 0.5):
        db.sql("UPDATE t SET mixed = %s WHERE id = 7", place)
        assert queries["anywhere"].news() == "edit 7"

    # Where two neighbours change places, the one that has changed anyway gets the new rank.
    pair = live(db, "SELECT id, mixed FROM t WHERE id IN (0, 1000) ORDER BY mixed")
    for id, place in (0, 2), (0, 0), (1000, -1), (1000, 1):
        db.sql("UPDATE t SET mixed = %s WHERE id = %s", place, id)
        assert pair.news() == f"edit {id}"


def test_keys_tell_rows_apart(db, orders):
    opaque = live(db, "SELECT status FROM orders")
    named = live(db, "SELECT amount, status FROM orders", key=["amount"])
    single = live(db, "SELECT sum(amount) FROM orders")
    derived = live(db, TOP)

    db.sql("UPDATE orders SET status = 'open' WHERE id = 2")
    assert (ops(opaque), named.news(), single.news()) == ({"add": 1, "remove": 1}, "edit 20", "")
    db.sql("DELETE FROM orders WHERE id = 1")
    assert (ops(opaque), named.news(), single.news()) == ({"remove": 1}, "remove 10", "edit")
    assert single.events[0].key == {} and derived.news() == ""

    db.sql("UPDATE orders SET amount = 30 WHERE id = 2")
    end = named.ending()
    assert end.cause == "error" and "not unique" in end.detail and '"key"' in end.detail
    assert set(ops(derived)) == {"edit"} and single.news() == "edit"


def test_the_loss_of_a_mark_resets_subscriptions_that_lost_no_rows(db, page):
    top = live(db, TOP, channel="page")
    filter = db.live("orders", "tenant = 1", channel="page")
    db.configure(channel_buffer="64kB")
    db.sql("SELECT count(pushidx.mark('page')) FROM generate_series(1, 3000)")
    events = db.drain("page")
    assert sum(event.cause == "mark" for event in events) < 3000
    assert {id for event in events if (event.op, event.cause) == ("reset", "overflow")
            for id in event.subscriptions} == {top.id, filter.id}
    assert top.news().endswith("ready") and filter.news().endswith("ready")


def test_a_boundary_is_common_to_filters_loads_and_marks(db, page):
    filter = db.live("orders", "tenant = 1", channel="page")
    top = live(db, TOP, channel="page")

    # The filter's events cannot be a boundary before the query has run.
    db.configure(faults="pause_refresh")
    db.sql("UPDATE orders SET amount = CASE id WHEN 1 THEN 12 ELSE amount + 1 END")
    await_pause(db)
    with db.conn.transaction():
        db.sql("UPDATE orders SET amount = 99 WHERE id = 1")
        number = db.call("mark", "page")
    late = db.subscribe("orders", "tenant = 2", channel="page")
    early = db.receive("page")
    assert [(event.op, event.last_in_xact) for event in early] == [("edit", False)] * 2
    db.configure(faults=None)

    events = db.drain("page")
    mark, = [event for event in events if event.cause == "mark"]
    assert (mark.op, mark.subscriptions, mark.detail) == ("ready", [], str(number))
    first = next(event for event in events if event.last_in_xact)
    assert first.subscriptions == [top.id] and lsn(first.lsn) < lsn(mark.lsn)
    assert events[-1].last_in_xact and late.news() == "add 3, ready"
    filter.news(), top.news()

    # Where no row carries the boundary, a ready does.
    statuses = live(db, STATUSES, channel="page")
    db.sql("UPDATE orders SET status = 'shut' WHERE id = 2")
    assert [(e.op, e.cause, e.last_in_xact) for e in db.drain("page")] == [
        ("edit", "update", False), ("ready", "boundary", True)]
    db.sql("UPDATE orders SET status = 'gone' WHERE id = 2; SELECT pushidx.unsubscribe(%s)",
           filter.id)
    db.drain("page")
    db.sql("UPDATE orders SET status = 'lost' WHERE id = 2")
    assert db.drain("page") == [] and statuses.news() == ""

    with db.conn.transaction(force_rollback=True):
        db.call("mark", "page")
    assert db.drain("page") == []
    db.sql("REVOKE staff FROM bob")
    with fails(NOT_ALLOWED):
        user(db, "bob").call("mark", "page")


def test_a_notify_channel_rings_for_a_refresh(db, orders):
    db.call("create_channel", "bell", notify=True)
    top = live(db, TOP, channel="bell")
    listener, rung = db.connect(), []
    listener.conn.add_notify_handler(rung.append)
    listener.sql("LISTEN bell")
    db.sql("UPDATE orders SET amount = 50 WHERE id = 1")
    until(lambda: listener.sql("SELECT 1") and rung)
    assert top.news() == "remove 2, add 1"


def test_a_paced_query_waits_and_holds_nobody_up(db, orders):
    hourly, brisk = live(db, STATUSES, pace="1h"), live(db, STATUSES, pace="50ms")
    top = live(db, TOP)
    db.sql("INSERT INTO orders VALUES (4, 1, 'new', 40)")
    assert top.news() == "remove 2, add 4"
    assert brisk.await_event(lambda event: event.op == "edit").new == {"count": 3}
    db.drain()
    assert not hourly.unread and hourly.view().refreshes == 0
    assert str(hourly.view().pace) == "1:00:00" and top.view().pace is None


def test_the_clock_moves_rows_with_no_write(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, due timestamptz); SELECT pushidx.watch('t')")
    due = LiveQuery(db, "SELECT id FROM t WHERE due <= now()")
    ticking = LiveQuery(db, "SELECT now()")
    ticking.await_event(lambda event: event.op == "ready")
    db.sql("INSERT INTO t VALUES (1, now() + '0.3 s'), (2, now() + '1 day')")
    assert due.await_event(lambda event: event.op == "add").key == {"id": 1}
    ticking.await_event(lambda event: event.op == "edit")
    due.news()


def test_a_parameter_that_is_taken_from_the_clock_may_be_an_interval_or_a_time(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, at timestamptz, age interval);
              INSERT INTO t VALUES (1, now(), '1 day'), (2, now() - interval '2 h', '1000 years');
              SELECT pushidx.watch('t')""")
    for text, param in ("at > now() - $1", "1 h"), ("age < now() - $1", "2000-01-01"):
        db.call("subscribe_query", f"SELECT id FROM t WHERE {text}", [param])
        db.call("sync")
        assert [event.key for event in db.peek() if event.op == "add"] == [{"id": 1}]


@pytest.mark.parametrize("partner, runs", [(2, 2), (3, 1)])
def test_a_commit_during_a_run_is_held_against_the_new_dependencies(db, orders, partner, runs):
    db.sql("""CREATE TABLE tenants (id int PRIMARY KEY, name text);
              INSERT INTO tenants VALUES (1, 'a'), (2, 'b'), (3, 'c');
              UPDATE orders SET tenant = 1; SELECT pushidx.watch('tenants')""")
    last = live(db, """SELECT o.id, name FROM orders o LEFT JOIN tenants t ON t.id = tenant
                       ORDER BY o.id DESC LIMIT 1""")
    before = last.view().refreshes
    db.configure(faults="pause_refresh")
    db.sql("INSERT INTO orders VALUES (4, 2, 'open', 40)")
    await_pause(db)
    db.sql("UPDATE tenants SET name = 'new' WHERE id = %s", partner)
    db.configure(faults=None)
    last.news()
    assert last.view().refreshes - before == runs


def test_slow_and_locked_queries_leave_the_boundary(db, orders):
    db.sql("""CREATE TABLE naps (id int PRIMARY KEY, steps int); INSERT INTO naps VALUES (1, 0);
        CREATE TABLE held (id int PRIMARY KEY); SELECT pushidx.watch('naps'), pushidx.watch('held');
        CREATE FUNCTION nap(int) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN WHILE $1 > 0 LOOP END LOOP; RETURN $1; END $$""")
    top, slow = live(db, TOP), live(db, "SELECT nap(steps) FROM naps")
    locked = live(db, "SELECT id FROM orders WHERE id NOT IN (TABLE held)")
    db.configure(filter_timeout="200ms")

    locker = db.connect()
    locker.sql("BEGIN; LOCK held")
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
    told = locked.await_event(lambda event: event.cause == "paced")
    assert told.op == "ready" and told.detail
    top.await_event(lambda event: event.op == "add")
    assert len(locked.rows) == 3
    locker.sql("COMMIT")
    locked.await_event(lambda event: event.op == "add")
    until(lambda: db.drain() is not None and not locked.lags or locked.view().pace)
    locked.check()

    # This run never ends by itself, so it is first paced and then ended.
    db.configure(query_timeout="600ms")
    db.sql("UPDATE naps SET steps = 1")
    slow.await_event(lambda event: event.cause == "paced" and "from now on" in event.detail)
    end = slow.await_event(lambda event: event.op == "end")
    assert end.cause == "error" and "pushidx.query_timeout" in end.detail


def test_a_failing_query_ends_alone_and_says_why(db, orders):
    db.sql("""CREATE TABLE side (id int PRIMARY KEY); CREATE TABLE far (id int PRIMARY KEY);
        SELECT pushidx.watch('side');
        CREATE FUNCTION probe(int) RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN
            IF $1 = 40 THEN RETURN (SELECT count(*) FROM far); END IF; RETURN 0; END $$""")
    db.configure(max_query_rows=3)
    top = live(db, TOP)
    doomed = {text: live(db, text) for text in (
        "SELECT id FROM orders", "SELECT min(100 / (amount - 40)) FROM orders",
        "SELECT max(probe(amount)) FROM orders", "TABLE side", "SELECT count(*) FROM side")}
    large, raising, probing, rows, counted = doomed.values()
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
    db.call("unwatch", "side")
    for query, cause, reason in [
            (large, "overflow", "pushidx.max_query_rows"), (raising, "error", "division by zero"),
            (probing, "unwatch", "pushidx.watch('far')"), (rows, "unwatch", "side"),
            (counted, "unwatch", "side")]:
        end = query.ending()
        assert end.cause == cause and reason in end.detail, query.text
    assert top.news() == "remove 2, add 4" and db.subscribed() == [top.id]


def test_subscribers_share_a_run_unless_it_reads_their_claims(db, page):
    ann, ben, nobody = (guest(db, TOP, who="open"), guest(db, TOP, who="closed"), guest(db, TOP))
    other_role = guest(db, TOP, "bob", who="open")
    for query in (ann, ben, nobody, other_role):
        query.news()
    db.sql("UPDATE orders SET amount = 31 WHERE id = 3")
    assert sorted(event.subscriptions for event in db.drain("page")) == [
        [ann.id, ben.id, nobody.id], [other_role.id]]

    # A policy comes to read the claim, and one subscriber lacks it.
    protect(db, f"status = coalesce({ME}, 'none') OR {ME} IS NULL AND id = 1")
    for query in (ann, ben, nobody, other_role):
        query.news()
        assert "reset" not in [event.op for event in query.events]
    assert [len(query.rows) for query in (ann, ben, nobody)] == [2, 1, 1]
    twin = guest(db, TOP, who="open", unread="x")
    twin.news()
    db.sql("UPDATE orders SET amount = 32 WHERE id = 3")
    assert sorted(event.subscriptions for event in db.drain("page")) == [
        [ann.id, twin.id], [other_role.id]]


def test_claims_do_not_pass_between_subscribers_through_functions(db, page):
    db.sql(f"""CREATE FUNCTION labelled() RETURNS text IMMUTABLE LANGUAGE plpgsql
                   AS $$ BEGIN RETURN {ME}; END $$;
               CREATE FUNCTION nested() RETURNS text STABLE LANGUAGE plpgsql
                   AS $$ BEGIN RETURN (SELECT labelled() FROM orders LIMIT 1); END $$;
               CREATE FUNCTION late(int) RETURNS text STABLE LANGUAGE plpgsql
                   AS $$ BEGIN IF $1 > 35 THEN RETURN current_setting('app.' || 'who', true);
                         END IF; RETURN NULL; END $$""")
    texts = [f"SELECT id, amount, {call} AS who, current_user FROM orders"
             for call in ("labelled()", "nested()", "late(amount)")]
    queries = [guest(db, text, **claims)
               for claims in ({"who": "ann"}, {"who": "ben"}, {}) for text in texts]
    for _ in range(8):      # The server turns to a generic plan after five runs.
        db.sql("UPDATE orders SET amount = amount + 1")
        for query in queries:
            query.news()
            assert query.state == "ready"
    assert {row["who"] for row in queries[5].rows.values()} == {"ben", None}


def test_altering_resending_and_ending(db, page):
    protect(db, f"status = {ME} OR amount > 90")
    query = live(user(db, who="open"), TOP.replace("2", "$1"), [1])
    session = query.session
    query.alter([2])
    assert query.news() == "add 1, ready"
    with session.conn.transaction(force_rollback=True):
        session.sql("SELECT pushidx.alter_subscription(%s, ARRAY[1])", query.id)
    assert query.news() == ""
    with fails(BAD_ARGUMENT, "wrong number of parameters"):
        query.alter([1, 2])
    with fails("22P02"):
        query.alter(["many"])

    # The claims stay those of subscribe time until they are asked for.
    claim(session, who="closed")
    query.alter(expires_at="2990-01-01")
    session.drain()
    assert [event.op for event in query.unread] == ["ready"] and len(query.rows) == 2
    query.alter(claims=True)
    assert ops(query) == {"remove": 2, "add": 1, "ready": 2}
    session.call("resend", query.id)
    assert query.news() == "reset resend, add 2, ready"

    with session.conn.transaction():
        query.alter(expires_at="1990-01-01")
        query.alter(expires_at="infinity")
    assert query.news().startswith("ready") and query.state == "ready"
    query.alter(expires_at="1990-01-01")
    assert query.ending().cause == "expired"
    assert LiveQuery(session, TOP, expires_at="1990-01-01").await_event(
        lambda event: event.op == "end").cause == "expired"
    with fails(NO_SUCH_OBJECT):
        query.alter([1])

    shared = guest(db, TOP, who="open")
    shared.news()
    for stranger in (user(db, "bob"), db):
        with fails(NOT_ALLOWED):
            stranger.call("alter_subscription", shared.id, claims=True)
    assert db.call("unsubscribe", shared.id)
    db.sql("UPDATE orders SET amount = 99")
    assert db.drain("page") == [] and db.subscribed() == []


def test_ddl_changes_the_rows_as_it_does_the_select(db, orders):
    db.sql("CREATE SCHEMA first; SET search_path = first, public")
    star, top = live(db, "TABLE orders"), live(db, TOP)
    total = live(db, "SELECT sum(amount) FROM orders")
    db.sql("ALTER TABLE orders ADD note text")
    assert star.news() == "reset schema, add 1, add 2, add 3, ready"
    assert top.news() == total.news() == ""

    db.sql("ALTER TABLE orders RENAME TO sales")
    for query in (star, top, total):
        query.text = query.text.replace("orders", "sales")
    db.sql("UPDATE sales SET amount = 50 WHERE id = 1")
    assert (star.news(), top.news(), total.news()) == ("edit 1", "remove 2, add 1", "edit")

    db.sql("ALTER TABLE sales RENAME TO orders")
    db.sql("""CREATE TABLE first.orders (LIKE public.orders INCLUDING ALL);
        INSERT INTO first.orders SELECT * FROM public.orders WHERE id > 1;
        SELECT pushidx.watch('first.orders')""")
    for query in (star, top, total):
        query.text = query.text.replace("sales", "first.orders")
    assert (star.news(), top.news(), total.news()) == ("remove 1", "remove 1, add 2", "edit")

    db.sql("TRUNCATE first.orders")
    assert (ops(star), ops(top), total.news()) == ({"remove": 2}, {"remove": 2}, "edit")
    db.sql("ALTER TABLE first.orders DROP amount")
    assert top.ending().cause == total.ending().cause == "schema"
    db.sql("DROP TABLE first.orders, public.orders")
    assert star.ending().cause == "schema"


@pytest.mark.parametrize("hide", [
    "REVOKE SELECT ON orders FROM alice", "ALTER POLICY p ON orders USING (amount < 50)"])
def test_no_row_follows_the_commit_that_hid_it(db, page, hide):
    protect(db, "true")
    queries = [guest(db, text) for text in (TOP, "SELECT max(amount) AS amount FROM orders")]
    for query in queries:
        query.news()

    # A run is under way, at a cut before the commit that both hides the row and changes it.
    db.configure(faults="pause_refresh")
    db.sql("UPDATE orders SET amount = 31 WHERE id = 3")
    await_pause(db)
    db.sql(f"{hide}; UPDATE orders SET amount = 77 WHERE id = 3")
    db.configure(faults=None)
    for query in queries:
        if "REVOKE" in hide:
            assert query.await_event(lambda event: event.op == "end").cause == "access"
        query.news()
        assert 77 not in [event.new["amount"] for event in query.events if event.new]


def test_large_results_pass_through_spools_and_overflows(db, orders):
    db.configure(channel_buffer="64kB")
    db.sql("INSERT INTO orders SELECT n, 3, repeat('x', 200), n FROM generate_series(10, 1009) n")
    large, top = live(db, "SELECT id, status FROM orders ORDER BY amount, id"), live(db, TOP)
    assert len(large.rows) == 1003 and "reset" not in [event.op for event in large.events]
    db.sql("UPDATE orders SET status = 'y' || status WHERE id BETWEEN 10 AND 59")
    assert ops(large) == {"edit": 50}

    db.sql("UPDATE orders SET status = 'z' || status, amount = -amount")
    assert ops(large) == {"edit": 1003}

    # A filter fills the buffer, and the query's unread difference goes with the filter's events.
    db.live("orders", "tenant = 3")
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    db.sql("UPDATE orders SET status = 'w' || status")
    assert large.news().startswith("reset overflow") and len(large.rows) == 1002
    top.news()


@pytest.mark.slow
def test_rows_whose_text_is_not_kept_are_printed_again(db, orders):
    db.sql("INSERT INTO orders SELECT n, 3, repeat('x', 9000), n FROM generate_series(10, 609) n")
    large = live(db, "SELECT id, status FROM orders ORDER BY amount, id")
    db.sql("""UPDATE orders SET status = 'y' WHERE id IN (10, 600);
              INSERT INTO orders VALUES (605000, 1, 'last', 9999)""")
    assert large.news() == "edit 10, edit 600, add 605000"


@pytest.mark.parametrize("kind", ["refresher", "decoder"])
def test_a_worker_that_stops_during_a_run_loses_nothing(db, orders, kind):
    top, paced = live(db, TOP), live(db, STATUSES, pace="1ms")
    db.configure(faults="pause_refresh")
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 40)")
    await_pause(db)
    db.terminate(worker(db, kind))
    db.sql("INSERT INTO orders VALUES (5, 1, 'new', 50)")
    db.configure(faults=None)
    top.news()
    paced.await_event(lambda event: event.op in ROW_OPS and event.new == {"count": 3})
    assert kind == "decoder" or "reset" not in [event.op for event in top.events]
    db.sql("DELETE FROM orders WHERE id = 5")
    assert top.news() == "remove 5, add 3"


def test_a_foreign_table_is_refused(db, orders):
    if not db.sql("SELECT FROM pg_available_extensions WHERE name = 'file_fdw'"):
        pytest.skip("needs file_fdw")
    db.sql("""CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
              CREATE FOREIGN TABLE lines (line text) SERVER files OPTIONS (filename 'none')""")
    with fails(UNSUPPORTED):
        LiveQuery(db, "TABLE lines")


def test_memory_returns_to_what_it_was(db, orders):
    def cycle():
        queries = [live(db, f"{TOP} OFFSET {n}") for n in (0, 0, 1)] + [live(db, STATUSES)]
        db.sql("UPDATE orders SET amount = -amount")
        for query in queries:
            query.news()
            assert db.call("unsubscribe", query.id)
        with db.conn.transaction(force_rollback=True):
            LiveQuery(db, TOP)
        db.drain()

    cycle()
    db.call("sync")
    before = db.memory().subscription_bytes
    cycle()
    until(lambda: db.memory().subscription_bytes <= before)


def test_a_query_keeps_the_settings_of_its_subscriber(db, page):
    db.sql("""CREATE SCHEMA own; GRANT USAGE ON SCHEMA own TO alice;
              CREATE VIEW own.orders AS SELECT id, amount FROM public.orders WHERE id > 1;
              GRANT SELECT ON own.orders TO alice""")
    text = """SELECT id, (timestamptz '2020-01-01 0:00+0' + amount * interval '1h')::text AS at,
                     current_setting('timezone') AS zone, current_schema FROM orders"""
    queries = []
    for settings in ("SELECT", "SET timezone = 'Asia/Tokyo'; SET datestyle = German",
                     "SET search_path = own"):
        session = user(db)
        session.sql(settings)
        queries.append(LiveQuery(session, text, channel="page"))
        queries[-1].session, db.subscriptions[queries[-1].id] = db, queries[-1]
    for amount in (1, 2):
        db.sql("UPDATE orders SET amount = %s", amount)
        for query in queries:
            query.news()
    assert [len(query.rows) for query in queries] == [3, 3, 2]


def test_partitions_and_privileges_on_columns(db, page):
    db.sql("""CREATE TABLE parts (id int PRIMARY KEY, secret int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (id int PRIMARY KEY, secret int); INSERT INTO high VALUES (15, 0);
        INSERT INTO parts VALUES (1, 0); SELECT pushidx.watch('parts');
        GRANT SELECT (id) ON parts TO alice""")
    with fails(NOT_ALLOWED):
        guest(db, "SELECT id FROM parts ORDER BY secret")
    queries = [guest(db, text) for text in (
        "SELECT id FROM parts ORDER BY id DESC LIMIT 1", "SELECT count(*) FROM parts",
        "SELECT id FROM parts WHERE id > 10")]
    for statement in ("SELECT", "ALTER TABLE parts ATTACH PARTITION high DEFAULT",
                      "INSERT INTO high VALUES (20, 0)", "UPDATE parts SET id = 2 WHERE id = 15",
                      "ALTER TABLE parts DETACH PARTITION high", "DROP TABLE low"):
        db.sql(statement)
        for query in queries:
            query.news()
            assert query.state == "ready", statement
    db.sql("REVOKE SELECT (id) ON parts FROM alice")
    assert {query.ending().cause for query in queries} == {"access"}


def test_a_change_that_sql_cannot_see_is_still_sent(db):
    db.sql("""CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t (id int PRIMARY KEY, n numeric, x float8, m mood, doc json, long text);
        ALTER TABLE t ALTER long SET STORAGE external; SELECT pushidx.watch('t');
        INSERT INTO t VALUES (1, 1.0, 0, 'sad', '{"a":1}', repeat('x', 5000))""")
    queries = [live(db, text) for text in (
        "TABLE t", "SELECT t AS whole FROM t", "SELECT n, x, m, count(*) FROM t GROUP BY n, x, m",
        "SELECT id, n, x, m, long FROM t ORDER BY n, id LIMIT 1")]
    for statement in ("UPDATE t SET n = 1.00", "UPDATE t SET x = '-0'",
                      "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"):
        db.sql(statement)
        assert all([query.news() for query in queries]), statement
