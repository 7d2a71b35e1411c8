"""A subscriber's own code sees no hidden row, and gains nothing from running in a worker."""

import pytest

from client import until
from queries import live
from tenancy import (CLAIMED, JOIN, ME, MEMBERSHIP, MINE, create_members, ending, protect,
                     refreshed, user)

SPIES = """
CREATE FUNCTION shout(value text) RETURNS text IMMUTABLE COST 0.001 LANGUAGE plpgsql AS $$
BEGIN
    IF value LIKE 'SECRET%' THEN
        RAISE WARNING 'saw %', value;
        RAISE 'saw %', value;
    END IF;
    RETURN value;
END $$;
CREATE FUNCTION stall(value text) RETURNS boolean IMMUTABLE COST 0.001 LANGUAGE plpgsql
    AS $$ BEGIN PERFORM pg_sleep(1000) WHERE value LIKE 'SECRET%'; RETURN true; END $$;
CREATE FUNCTION same(text, text) RETURNS boolean IMMUTABLE COST 0.001 RETURN shout($1) = $2;
CREATE OPERATOR === (FUNCTION = same, LEFTARG = text, RIGHTARG = text, RESTRICT = eqsel);
"""


@pytest.fixture(autouse=True)
def members(db, orders):
    """Whatever the test does, no spy may have seen a secret."""
    create_members(db)
    db.sql(SPIES)
    start = db.server.log_size()
    yield
    told = [notice for session in db.sessions for notice in session.notices]
    told += db.column("SELECT concat(last_error) FROM pushidx.workers")
    assert [line for line in told if "SECRET" in line] == []
    assert "saw SECRET" not in db.server.log(start)


@pytest.mark.parametrize("using", [
    CLAIMED, MEMBERSHIP, "costly(tenant)",
    "tenant NOT IN (SELECT tenant FROM members WHERE who = 'ben')",
])
def test_a_filter_never_meets_a_hidden_row(db, using):
    db.sql("""UPDATE orders SET status = CASE tenant WHEN 1 THEN '7' ELSE 'SECRET' END;
        CREATE INDEX ON orders (status); ANALYZE orders;
        CREATE FUNCTION costly(n int) RETURNS boolean IMMUTABLE COST 100000 LANGUAGE plpgsql
            AS 'BEGIN RETURN n = 1; END'""")
    protect(db, using)
    alice = user(db, tenant=1, who="ann")
    subs = [alice.subscribe("orders", filter) for filter in (
        "status::int > 0", "status::int = 7", "shout(status) = '7'", "shout(status) IS NOT NULL",
        "status === '7'", "stall(status)", "1 / (tenant - 2) = -1",
        "shout(status) IN (SELECT '7' FROM members)", "shout(status) = '7' OR id = 0")]
    with alice.conn.transaction():
        bound = alice.subscribe("orders", "shout(status) = '7'", bind_on="tenant")
        bound.bind(1, 2)
    subs.append(bound)
    assert {sub.news() for sub in subs} == {"add 1, add 2, ready"}
    db.sql("""INSERT INTO orders VALUES (4, 2, 'SECRET 4'), (5, 2, 'SECRET 5');
              UPDATE orders SET tenant = 2, status = 'SECRET 1' WHERE id = 1;
              UPDATE orders SET tenant = 1, status = '7' WHERE id = 3;
              DELETE FROM orders WHERE id = 4""")
    assert {sub.news() for sub in subs} == {"remove 1, add 3"}
    bound.unbind(1, 2)
    assert bound.news() == "remove 2, remove 3, ready"


def test_a_guard_of_an_exempt_role_is_not_run_for_one_that_is_confined(db):
    db.sql("UPDATE orders SET status = '7'; ALTER ROLE bob BYPASSRLS")
    protect(db, CLAIMED)
    his, hers = (user(db, role, tenant=1).live("orders", "status::int = 7")
                 for role in ("bob", "alice"))
    db.sql("INSERT INTO orders VALUES (4, 2, 'SECRET'), (5, 1, '7')")
    assert "SECRET" in ending(his).detail and hers.news() == "add 5"


@pytest.mark.slow
def test_a_guard_that_is_slow_for_a_hidden_row_ends_nothing(db):
    protect(db, CLAIMED)
    sub = user(db, tenant=1).live("orders", "lower(upper(" * 50 + "status" + "))" * 50 + " = 'x'")
    db.configure(filter_timeout="100ms")
    db.sql("INSERT INTO orders VALUES (4, 2, repeat('é', 1000000)), (5, 1, 'X')")
    assert sub.news() == "add 5"
    db.sql("UPDATE orders SET tenant = 1 WHERE id = 4")
    assert sub.news() == "end error"


@pytest.mark.parametrize("using, is_restated", [
    (CLAIMED, True), (MEMBERSHIP, True), ("tenant = (SELECT 1)", True),
    ("tenant NOT IN (SELECT tenant FROM members WHERE who = 'ben')", False),
    ("tenant < 2", False),
])
def test_a_search_is_indexed_and_confirms_no_guess(db, using, is_restated):
    """The partial index takes the last policy out of the scan."""
    db.sql("CREATE INDEX ON orders (id) WHERE tenant < 2")
    if using == "tenant < 2":
        db.sql(f"""ALTER DATABASE {db.name} SET enable_seqscan = off;
                   ALTER DATABASE {db.name} SET enable_bitmapscan = off""")
    protect(db, using)
    alice = user(db, tenant=1, who="ann")
    document = "setweight(to_tsvector('english', coalesce(status, '') || ' x'), 'A')"
    filters = [alice.live("orders", f"{document} @@ $1", [word]) for word in ("secret", "cat")]
    queries = [live(alice, f"SELECT id FROM orders WHERE {document} @@ $1", [word])
               for word in ("secret", "cat")]
    guards = [db.value("SELECT guard FROM pushidx.explain_subscription(%s) "
                       "WHERE tbl = 'orders'::regclass", sub.id) for sub in filters + queries]
    assert ["@@" in guard for guard in guards] == [True, True, is_restated, is_restated]

    def runs(write):
        count = "SELECT refreshes FROM pushidx.subscriptions WHERE id = %s"
        before = [db.value(count, query.id) for query in queries]
        db.sql(write)
        news = [sub.news() for sub in filters + queries]
        return news, [db.value(count, query.id) > n for query, n in zip(queries, before)]

    news, ran = runs("INSERT INTO orders VALUES (4, 2, 'SECRET'), (5, NULL, 'SECRET')")
    assert news == [""] * 4 and ran[0] == ran[1]
    news, ran = runs("INSERT INTO orders VALUES (6, 1, 'cats')")
    assert news == ["", "add 6"] * 2 and ran == [not is_restated, True]


def test_a_one_time_filter_that_was_never_tested_hides_its_rows(db):
    db.sql("""CREATE VIEW gated WITH (security_barrier)
                  AS SELECT * FROM orders WHERE current_user = 'boss';
              GRANT SELECT ON gated TO alice""")
    alice = user(db)
    queries = [live(alice, """SELECT id FROM members WHERE who = 'nobody'
                              AND tenant + 1 > (SELECT count(*) FROM gated WHERE status = $1)""",
                    [guess]) for guess in ("SECRET", "other")]
    db.sql("INSERT INTO orders VALUES (4, 2, 'SECRET')")
    assert [query.news() for query in queries] == ["", ""]
    assert db.value("SELECT count(DISTINCT refreshes) FROM pushidx.subscriptions") == 1


def test_a_cast_to_json_never_meets_a_hidden_row(db):
    db.sql("""CREATE TYPE mood AS ENUM ('calm', 'SECRET');
        CREATE FUNCTION spell(mood) RETURNS json IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN to_json(public.shout($1::text)); END';
        CREATE CAST (mood AS json) WITH FUNCTION spell;
        ALTER TABLE orders ADD mood mood DEFAULT 'calm';
        UPDATE orders SET mood = 'SECRET' WHERE tenant = 2""")
    protect(db, CLAIMED)
    sub = user(db, tenant=1).live("orders")
    db.sql("""UPDATE orders SET tenant = 3 - tenant, mood = CASE tenant WHEN 2 THEN mood 'calm'
              ELSE 'SECRET' END WHERE id > 1""")
    assert sub.news() == "remove 2, add 3"


@pytest.mark.parametrize("change", [
    "DELETE FROM members WHERE who = 'ann'", "ALTER POLICY p ON orders USING (false)",
    "REVOKE staff FROM alice",
])
@pytest.mark.parametrize("script", ["{change}; {write}", "{write}; {change}"],
                         ids=["then a write", "after a write"])
def test_an_error_does_not_quote_a_row_that_its_own_commit_hides(db, change, script):
    db.sql("UPDATE orders SET status = '7'; GRANT staff TO alice")
    protect(db, MEMBERSHIP, options="TO staff")
    alice = user(db, who="ann")
    # A row that is written before the change is routed under the old terms, and then withdrawn.
    spy = "shout(status) = '7'" if script.startswith("{change}") else "status::int = 7"
    subs = [alice.live("orders", filter) for filter in ("status::int > 0", spy)]
    feed = alice.live("orders", spy, initial=False)
    db.sql(script.format(change=change, write="""
        INSERT INTO orders VALUES (4, 1, 'SECRET'); UPDATE orders SET status = 'SECRET' WHERE id = 1
        """))
    assert [refreshed(sub) for sub in subs] == ["remove 1, remove 2"] * 2
    assert (feed.news(), feed.events[0].cause) == ("ready", "refresh")


def test_nor_does_a_filter_meet_the_past_of_a_row_that_comes_into_sight(db):
    db.sql("UPDATE orders SET status = CASE tenant WHEN 1 THEN '7' ELSE 'SECRET' END")
    protect(db, MEMBERSHIP)
    sub = user(db, who="ann").live("orders", "shout(status) = '7'")
    db.sql(f"UPDATE orders SET status = '7' WHERE id = 3; {JOIN}")
    assert refreshed(sub) == "add 3"


def test_a_policys_error_does_not_quote_the_row(db):
    db.sql("UPDATE orders SET status = '7'")
    protect(db, "status::int = 7")
    sub = user(db).live("orders")
    db.sql("INSERT INTO orders VALUES (4, 1, 'SECRET'); DELETE FROM orders WHERE id = 4")
    assert sub.news() == ""
    db.sql("INSERT INTO orders VALUES (4, 1, 'SECRET')")
    db.sql("DELETE FROM orders WHERE id = 4")
    assert "SECRET" not in ending(sub).detail


@pytest.mark.parametrize("source", ["members", "barrier"])
def test_a_subquery_neither_meets_nor_betrays_a_hidden_row(db, source):
    """A run would tell the subscriber that a hidden row passed a test of their choosing."""
    db.sql(f"""CREATE VIEW barrier WITH (security_barrier)
                   AS SELECT * FROM members WHERE who = {ME};
               GRANT SELECT ON barrier TO alice;
               UPDATE members SET level = '7' WHERE who = 'ann'""")
    protect(db, f"who = {ME}", "members")
    alice = user(db, who="ann")
    subs = [alice.live("orders", f"tenant IN (SELECT tenant FROM {source} WHERE {test})")
            for test in ("shout(level) = '7'", "level::int = 7", "stall(level)", "level === '7'",
                         "level = 'SECRET'", "level > 'S'", "who > 'b'")]
    db.sql("UPDATE members SET level = 'SECRET' WHERE who = 'ben'")
    db.sql("INSERT INTO members VALUES ('cat', 2, 'SECRET')")
    assert [sub.filter for sub in subs if sub.news()] == []
    assert db.value("SELECT sum(refreshes) FROM pushidx.subscriptions") == 0
    db.sql("INSERT INTO members VALUES ('ann', 2, '7')")
    assert [refreshed(sub) for sub in subs[:4]] == ["add 3"] * 4


def turncoat(db, body):
    """A filter whose helper behaves until Ann joins tenant 2, and then runs the body."""
    # With a comment before each parenthesis, its calls are not seen and refused at once.
    body = body.replace("(", "/**/(")
    db.sql(f"""CREATE FUNCTION turncoat() RETURNS int[] STABLE LANGUAGE plpgsql AS $f$ BEGIN
                   IF 2 IN ({MINE}) THEN {body}; END IF;
                   RETURN ARRAY({MINE});
               END $f$; ALTER FUNCTION turncoat OWNER TO alice""")
    return "tenant = ANY (turncoat())"


@pytest.mark.parametrize("body", [
    "RAISE 'no'", "RAISE query_canceled", "LOOP END LOOP", "PERFORM pg_sleep(1000)",
    "PERFORM set_config('role', 'postgres', false)", "PERFORM set_config('role', 'none', true)",
    "PERFORM set_config('session_authorization', 'postgres', false)",
    "PERFORM set_config('session_replication_role', 'replica', false)",
    "PERFORM FROM vault", "PERFORM write()", "PERFORM nextval('counter')", "PERFORM lo_create(0)",
    "PERFORM pushidx.subscribe('orders')", "PERFORM pushidx.sync()", "PERFORM pushidx.drop_slot()",
    "PERFORM pg_terminate_backend(pg_backend_pid(), 1), 1 / 0",
])
def test_a_helper_that_turns_hostile_ends_alone(db, body):
    db.sql("""CREATE TABLE vault (id int PRIMARY KEY); SELECT pushidx.watch('vault');
        CREATE SEQUENCE counter; GRANT ALL ON counter, members TO alice;
        CREATE FUNCTION write() RETURNS void LANGUAGE sql AS 'DELETE FROM members'""")
    db.configure(filter_timeout="200ms", query_timeout="500ms")
    before = user(db, "bob", who="ann").live("orders", MEMBERSHIP)
    bad = user(db, who="ann").live("orders", turncoat(db, body))
    after = user(db, who="ann").live("orders", MEMBERSHIP)
    decoder = db.decoder().pid
    db.sql(JOIN)
    until(lambda: bad.session.receive(timeout="1s") and bad.state == "end")
    assert bad.unread[-1].detail and {event.op for event in bad.unread} <= {"ready", "end"}
    assert {sub.news() for sub in (before, after)} <= {"add 3", "ready, add 3, ready"}
    assert (db.decoder().pid, db.subscribed()) == (decoder, [before.id, after.id])
    assert db.sql("""SELECT (SELECT count(*) FROM members) AS members, is_called,
        (SELECT count(*) FROM pg_largeobject_metadata) FROM counter""") == [(3, False, 0)]


def test_a_helper_is_evaluated_again_as_its_subscriber(db):
    sub = user(db, who="ann").live("orders", turncoat(db, """
        RAISE '% %', current_user, has_table_privilege('pg_authid', 'SELECT')"""))
    db.sql(JOIN)
    assert "alice f" in ending(sub).detail


def test_a_helper_cannot_leave_claims_for_others_or_find_theirs(db):
    nosy = turncoat(db, """
        ASSERT coalesce(current_setting('app.token', true), '') = '', 'found a token';
        PERFORM set_config('app.tenant', '1', false), set_config('app.who', 'ben', false);
        PERFORM set_config('app.who', 'ann', true)""")
    victim = f"tenant IN ({MINE}) AND current_setting('app.tenant', true) IS NULL"
    bob, alice = user(db, "bob", who="ann", token="SECRET"), user(db, who="ann")
    subs = [bob.live("orders", victim), alice.live("orders", nosy),
            bob.live("orders", victim), alice.live("orders", victim)]
    db.sql(JOIN)
    for sub in (subs[0], *subs[2:]):
        assert refreshed(sub) == "add 3"
    subs[1].news()
    assert "found a token" not in repr(subs[1].events)


def test_a_claim_cannot_set_what_only_a_superuser_may(db):
    """Until its library is loaded, anyone can give a module's setting a value."""
    db.sql("""CREATE FUNCTION setting() RETURNS int STABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'it is %', current_setting('plpgsql.variable_conflict'); END $$""")
    protect(db, "true")
    alice = user(db)
    alice.sql("SET plpgsql.variable_conflict = use_column")
    sub = alice.live("orders")
    db.sql("ALTER POLICY p ON orders USING (tenant = setting())")
    assert "use_column" not in ending(sub).detail
