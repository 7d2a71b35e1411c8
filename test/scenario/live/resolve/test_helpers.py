"""Filters and policies may hold what a SELECT may: helpers, and any correlated subquery."""

import random

import psycopg
import pytest

from client import LIMIT, NOT_ALLOWED, NOT_SET_UP, UNSUPPORTED, canonical, fails
from tenancy import JOIN, ME, MINE, create_members, ending, guard, protect, refusal, user

MEMBER = "members WHERE tenant = t AND who = auth.uid()"
DEFINER = "SECURITY DEFINER SET search_path = public"

HELPERS = f"""
CREATE TABLE tenants (id int PRIMARY KEY, plan text, open bool);
INSERT INTO tenants VALUES (1, 'free', true), (2, 'paid', false), (3, NULL, NULL);
GRANT SELECT ON tenants TO PUBLIC; SELECT pushidx.watch('tenants');
CREATE FUNCTION by_exists(t int) RETURNS bool LANGUAGE sql {DEFINER}
    AS 'SELECT EXISTS (SELECT FROM {MEMBER})';
CREATE FUNCTION by_count(t int, wanted text DEFAULT NULL) RETURNS bool LANGUAGE sql {DEFINER}
    AS 'SELECT count(*) > 0 FROM {MEMBER} AND (wanted IS NULL OR level = wanted)';
CREATE FUNCTION by_in(t int) RETURNS bool STABLE STRICT RETURN t IN ({MINE});
CREATE FUNCTION by_absence(t int) RETURNS bool STRICT {DEFINER}
    BEGIN ATOMIC SELECT count(level) = 0 FROM {MEMBER}; END;
CREATE FUNCTION by_key(t int) RETURNS bool LANGUAGE sql
    AS $$ SELECT plan = 'paid' FROM tenants WHERE id = t $$;
CREATE FUNCTION nested(t int) RETURNS bool LANGUAGE sql {DEFINER}
    AS $$ SELECT by_count(t, 'open') AND NOT by_absence(t) OR t = 3 AND by_exists(2) $$;
CREATE FUNCTION for_ben(t int) RETURNS bool LANGUAGE sql SET app.who = 'ben'
    AS 'SELECT EXISTS (SELECT FROM {MEMBER})';
CREATE FUNCTION mislabelled(t int) RETURNS bool IMMUTABLE LANGUAGE sql {DEFINER}
    AS 'SELECT EXISTS (SELECT FROM {MEMBER})';
CREATE FUNCTION of_row(o orders) RETURNS bool LANGUAGE sql {DEFINER}
    AS 'SELECT o.tenant IN (SELECT tenant FROM members WHERE who = auth.uid())';
CREATE FUNCTION lowest() RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN (SELECT min(tenant) FROM public.members WHERE who = {ME}); END $$;
CREATE FUNCTION fickle() RETURNS SETOF int LANGUAGE sql AS $$ {MINE} $$;

CREATE FUNCTION procedural(t int) RETURNS bool LANGUAGE plpgsql {DEFINER}
    AS 'BEGIN PERFORM FROM {MEMBER}; RETURN FOUND; END';
CREATE FUNCTION belied(t int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN EXISTS (SELECT FROM {MEMBER}); END';
CREATE FUNCTION has_level(t int, s text) RETURNS bool STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN EXISTS (SELECT FROM {MEMBER} AND level IS NOT DISTINCT FROM s); END';
CREATE FUNCTION level_in(t int) RETURNS text LANGUAGE sql AS 'SELECT max(level) FROM {MEMBER}';
CREATE FUNCTION has_scale(n numeric) RETURNS bool STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN scale(n) IN (SELECT tenant FROM members); END';
CREATE FUNCTION climbs(t int) RETURNS bool LANGUAGE sql
    AS 'SELECT CASE WHEN t < 3 THEN climbs(t + 1) ELSE by_exists(t) END';
"""

INLINED = [
    "by_exists(tenant)", "by_exists(tenant) = true", "by_exists(tenant + 1) IS TRUE",
    "by_count(tenant)", "by_count(wanted => 'open', t => tenant)",
    "by_in(tenant)", "NOT by_in(tenant)", "by_absence(tenant)", "by_absence(tenant) IS NULL",
    "by_key(tenant)", "nested(tenant)", "for_ben(tenant)", "mislabelled(tenant)", "of_row(orders)",
    "tenant = lowest()", "tenant IN (SELECT fickle())",
    "auth.uid() IN (SELECT who FROM members m WHERE m.tenant = orders.tenant)",
    "NOT (auth.uid() IN (SELECT who FROM members m WHERE m.tenant = orders.tenant))",
    "(SELECT plan FROM tenants WHERE id = tenant) = 'paid'",
    "coalesce((SELECT open FROM tenants WHERE id = tenant), false)",
    "(SELECT count(*) FROM members m WHERE m.tenant = orders.tenant) = 0",
    "(SELECT by_count(tenant))", "(SELECT plan FROM tenants WHERE id = tenant) IN ('paid', 'open')",
]
CACHED = [
    "procedural(tenant)", "NOT procedural(tenant)", "belied(tenant)", "has_level(tenant, status)",
    "by_count(tenant, status)",
    "level_in(tenant) = status", "has_scale(amount)", "climbs(tenant)", "NOT by_key(tenant)",
    "id < 3 OR status = 'open' AND procedural(tenant) OR has_level(id, 'open')",
    "procedural(tenant) AND 1 / procedural(tenant)::int = 1 AND has_level(tenant, 'open')",
    "EXISTS (SELECT FROM members m WHERE m.tenant < orders.tenant)",
    "EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant OFFSET 1)",
    "EXISTS (WITH m AS (TABLE members) SELECT FROM members WHERE amount IN (SELECT id FROM m))",
    "tenant > (SELECT count(*) FROM members m WHERE m.tenant = orders.tenant)",
    "(SELECT plan FROM tenants WHERE id = tenant) IS DISTINCT FROM 'paid'",
    "orders IS NOT NULL", "to_jsonb(orders) ->> 'status' IN (SELECT level FROM members)",
]


@pytest.fixture(autouse=True)
def helpers(db, orders):
    create_members(db)
    db.sql(HELPERS)


def random_write(rng):
    tenant, text = rng.choice(["NULL", 0, 1, 2, 3]), rng.choice(["NULL", "'open'", "'paid'"])
    who, id = rng.choice(["'ann'", "'ann'", "'ben'", "NULL"]), rng.randrange(1, 7)
    amount = rng.choice(["NULL", "1", "1.0", "1.00"])
    return rng.choice([
        f"INSERT INTO members VALUES ({who}, {tenant}, {text})",
        f"INSERT INTO members VALUES ('ann', {rng.randrange(4)})",
        f"DELETE FROM members WHERE tenant IS NULL OR tenant = {tenant}",
        f"UPDATE tenants SET plan = {text}, open = NOT open WHERE id = {rng.randrange(1, 4)}",
        f"DELETE FROM orders WHERE id = {id}; "
        f"INSERT INTO orders VALUES ({id}, {tenant}, {text}, {amount})",
        f"UPDATE orders SET tenant = {tenant}, amount = {amount} WHERE id = {id}"])


def follow(db, subs, rounds, seed):
    """Check subscriptions against their queries under random writes.  Each must change."""
    rng, results = random.Random(seed), {sub: set() for sub in subs}
    for _ in range(rounds):
        db.sql("; ".join(random_write(rng) for _ in range(3)))
        for session in {sub.session for sub in subs}:
            session.drain()
        for sub in subs:
            assert sub.state == "ready", (sub.filter, sub.unread[-1])
            assert canonical(sub.rows.values()) == canonical(sub.query()), sub.filter
            results[sub].add(frozenset(sub.rows))
    assert not any(event.op == "reset" for sub in subs for event in sub.unread)
    assert [sub.filter for sub in subs if len(results[sub]) < 2] == []


def test_filters_follow_all_that_they_read(db):
    db.sql("ALTER TABLE orders ALTER amount TYPE numeric")
    alice = user(db, who="ann")
    subs = [alice.subscribe("orders", filter) for filter in INLINED + CACHED]
    follow(db, subs, 12, 3)
    for sub in subs:
        alice.notices.clear()
        alice.rows_from("explain_subscription", sub.id)
        assert len(alice.notices) == (sub.filter in CACHED), sub.filter


@pytest.mark.slow
@pytest.mark.parametrize("condition", INLINED + CACHED)
def test_a_policy_follows_all_that_it_reads(db, condition):
    db.sql("ALTER TABLE orders ALTER amount TYPE numeric")
    protect(db, condition)
    alice = user(db, who="ann")
    others = [alice.subscribe("orders", filter) for filter in ("id > 2", "level_in(id) IS NULL")]
    follow(db, [alice.subscribe("orders")], 12, 3)
    for sub in others:
        sub.news()
        assert sub.state == "ready"


def test_a_cached_function_tells_all_values_apart(db):
    wide = ", ".join(f"c{n} int" for n in range(110))
    db.sql(f"""CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE DOMAIN word AS varchar(9) NOT NULL;
        CREATE TABLE t (id int PRIMARY KEY, gone int, mood mood, word word, body text, doc json,
                        ratio float8, {wide}) PARTITION BY LIST (id);
        CREATE TABLE rest PARTITION OF t DEFAULT; ALTER TABLE t DROP gone;
        SELECT pushidx.watch('t');
        CREATE FUNCTION has(value anyelement, part text) RETURNS bool STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN coalesce(strpos(value::text, part) > 0, true); END'""")
    subs = [db.live("t", filter) for filter in (
        "has(mood, 'glad')", "has(word, 'a')", "has(body, 'x')", "has(doc, ' ')", "has(ratio, '-')",
        "has(t, ',77)')")]
    long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)"
    for change in [
        "INSERT INTO t VALUES (1, 'glad', 'a', 'x', '[ ]', '-0'), (2, 'sad', 'b', 'y', '[]', 0)",
        f"""INSERT INTO t (id, word, body, c109)
            VALUES (3, 'b', {long} || 'x', 77), (4, 'a', {long}, 7)""",
        "UPDATE t SET id = id + 10", "ALTER TYPE mood RENAME VALUE 'sad' TO 'not glad'",
    ]:
        db.sql(change)
        for sub in subs:
            sub.news()
    assert [sorted(id - 10 for id, in sub.rows) for sub in subs] == [
        [1, 2, 3, 4], [1, 4], [1, 3], [1, 3, 4], [1, 3, 4], [3]]


def test_a_feed_is_told_of_the_last_row_with_a_cached_value(db):
    """The function is evaluated again for the new value, and no longer for the old one."""
    db.sql("INSERT INTO members (who, tenant) VALUES ('ann', 7); UPDATE orders SET tenant = 7"
           " WHERE id = 1")
    protect(db, "procedural(tenant)")
    feed = user(db, who="ann").subscribe("orders", initial=False)
    assert feed.news() == "ready"
    db.sql("UPDATE orders SET tenant = 8 WHERE id = 1")
    assert feed.news().startswith("remove 1")


def test_a_helper_shows_no_more_than_calling_it_would(db):
    db.sql(f"""REVOKE ALL ON members FROM alice; INSERT INTO members VALUES ('ann', 4711, 'hush');
        CREATE FUNCTION fails_elsewhere(t int) RETURNS bool LANGUAGE sql {DEFINER} AS $$
            SELECT EXISTS (SELECT FROM {MEMBER} AND (tenant = 1 OR (level || tenant)::int > 0)) $$;
        CREATE FUNCTION me(t int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_user <> 'alice' THEN RAISE 'run as %', current_user; END IF; RETURN t; END $$
        """)
    alice = user(db, who="ann")
    subs = [alice.live("orders", filter) for filter in (
        "by_exists(tenant)", "by_exists(me(tenant))", "by_count(tenant, me(1)::text) OR id = 1",
        "tenant = 1 AND fails_elsewhere(tenant)")]
    assert guard(db, subs[0]) == "tenant IN (?)"
    assert "4711" not in str([alice.rows_from("explain_subscription", sub.id) for sub in subs])

    with fails(NOT_ALLOWED, "members"):
        alice.subscribe("orders", "by_in(tenant)")
    db.sql("REVOKE EXECUTE ON FUNCTION by_exists FROM PUBLIC")
    with fails(NOT_ALLOWED, "by_exists"):
        alice.subscribe("orders", "by_exists(tenant)")
    assert ending(subs[0]).cause == "access"


def test_a_guard_shows_nothing_that_only_a_policy_can_reach(db):
    db.sql("""CREATE SCHEMA private; CREATE TABLE private.keys (word text PRIMARY KEY);
        INSERT INTO private.keys VALUES ('hush'); SELECT pushidx.watch('private.keys');
        CREATE VIEW private.words AS TABLE private.keys;
        GRANT SELECT ON private.keys, private.words TO alice;
        CREATE FUNCTION private.word() RETURNS text SECURITY DEFINER RETURN (TABLE private.keys)""")
    protect(db, "true")
    alice = user(db, who="ann")
    for source in ("SELECT private.word()", "TABLE private.keys", "TABLE private.words"):
        db.sql(f"ALTER POLICY p ON orders USING (status = ({source}))")
        sub = alice.live("orders")
        assert guard(db, sub) == "status = ?"
        assert "hush" not in str(alice.rows_from("explain_subscription", sub.id))


def test_a_cached_function_sees_only_what_a_select_would_show_it(db):
    db.sql("""CREATE FUNCTION spy(s text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
                  IF s = 'secret' THEN RAISE 'saw %', s; END IF; RETURN true; END $$;
              INSERT INTO orders VALUES (4, 2, 'secret');
              REVOKE SELECT ON orders FROM bob; GRANT SELECT (id, amount) ON orders TO bob""")
    protect(db, "procedural(tenant)")
    alice, bob = user(db, who="ann"), user(db, "bob", who="ben")
    sub = alice.live("orders", "spy(status)")
    db.sql("INSERT INTO orders VALUES (5, 2, 'secret'), (6, 1, 'new'), (7, 9, 'secret')")
    assert sub.news() == "add 6" and guard(db, sub).count("?") == 2

    narrow = bob.subscribe("orders", columns=["amount"])
    bob.drain()
    assert sorted(narrow.rows) == [(3,), (4,), (5,)]
    with fails(NOT_ALLOWED, "orders"):
        bob.subscribe("orders", "spy(status)", columns=["amount"])

    db.sql("ALTER POLICY p ON orders USING (spy(status))")
    assert "secret" not in ending(sub).detail
    with pytest.raises(psycopg.DataError) as caught:
        alice.subscribe("orders")
    assert "secret" not in str(caught.value)


def test_an_immutable_function_that_catches_errors(db):
    db.sql("""CREATE FUNCTION try_int(s text) RETURNS int IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN s::int; EXCEPTION WHEN others THEN RETURN NULL; END'""")
    protect(db, "try_int(status) < 9")
    subs = db.live("orders", "try_int(status) = 7"), user(db).live("orders")
    db.sql("INSERT INTO orders VALUES (4, 1, '7'), (5, 1, 'seven')")
    assert [sub.news() for sub in subs] == ["add 4"] * 2


def test_a_helper_that_is_replaced(db):
    alice = user(db, who="ann")
    subs = [alice.live("orders", f"{name}(tenant)") for name in ("by_exists", "procedural")]
    db.sql("""CREATE OR REPLACE FUNCTION by_exists(t int) RETURNS bool LANGUAGE plpgsql
                  AS 'BEGIN RETURN t NOT IN (SELECT min(tenant) FROM members); END';
              CREATE OR REPLACE FUNCTION procedural(t int) RETURNS bool
                  RETURN t IN (SELECT max(tenant) FROM members)""")
    for sub in subs:
        sub.news()
        assert list(sub.rows) == [(3,)]


def test_a_plan_is_shared_only_where_it_means_the_same(db):
    db.sql(f"""CREATE SCHEMA other; GRANT USAGE ON SCHEMA other TO PUBLIC;
        CREATE FUNCTION other.shift() RETURNS int STABLE RETURN 1;
        CREATE FUNCTION shift() RETURNS int STABLE RETURN 0;
        CREATE FUNCTION shifted(t int) RETURNS int STABLE LANGUAGE sql AS 'SELECT t + shift()';
        CREATE FUNCTION frozen() RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT {ME} $$""")
    for path in ("public", "other"):
        db.sql(f"""CREATE FUNCTION in_{path}(t int) RETURNS bool SET search_path = {path}, public
                   RETURN t IN (SELECT shifted(tenant) FROM members WHERE who = auth.uid())""")
    sessions = [user(db, who=who) for who in ("ann", "ben", "ann")]
    sessions[2].sql("SET search_path = other, public")
    subs = [session.subscribe("orders", filter) for session in sessions for filter in (
        "in_public(tenant)", "in_other(tenant)", "tenant IN (SELECT shifted(tenant) FROM members)",
        "tenant IN (SELECT tenant FROM members WHERE who = frozen())")]
    for change in ["", "UPDATE members SET tenant = tenant - 1", "UPDATE members SET tenant = 1",
                   "CREATE OR REPLACE FUNCTION shift() RETURNS int STABLE RETURN 7"]:
        db.sql(change)
        for sub in subs:
            sub.news()


def test_what_really_writes_or_is_random(db):
    db.sql("CREATE TABLE log (t int)")
    for name, action in [("writes", "INSERT INTO log VALUES (1)"),
                         ("rolls", "SELECT ran' || 'dom' || '()"),
                         ("strays", "TABLE log")]:
        db.sql(f"""CREATE FUNCTION {name}(t int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
                       IF t > 5 THEN EXECUTE '{action}'; END IF; RETURN true; END $$""")
    db.sql("""CREATE TABLE keyed (t int PRIMARY KEY);
              CREATE FUNCTION unwatched(n int) RETURNS bool RETURN n IN (TABLE keyed)""")
    assert [refusal(db, "orders", filter) for filter in (
        "writes(9)", "writes(id + 5)", "rolls(9)", "rolls(id + 5)",
        "procedural(id * random()::int)", "id::oid IN (SELECT oid FROM pg_roles)", "unwatched(id)")
    ] == [UNSUPPORTED] * 6 + [NOT_SET_UP]
    subs = [db.live("orders", f"{name}(id)") for name in ("writes", "rolls", "strays")]
    db.sql("INSERT INTO orders VALUES (6)")
    assert all(ending(sub).detail for sub in subs)
    assert db.value("SELECT count(*) FROM log") == 0


def test_long_sets(db):
    """Each array is long enough to be searched, and the last is not in the order for that."""
    db.configure(filter_timeout="1min")
    db.sql("""CREATE TABLE picks AS SELECT n, n::text AS s, lpad(n::text, 5) AS padded,
                  md5(n::text)::uuid AS u FROM generate_series(-1200, 1200, 2) n;
              CREATE TABLE items (LIKE picks, PRIMARY KEY (n)); ALTER TABLE items ADD big bigint;
              ALTER TABLE picks ADD PRIMARY KEY (n);
              SELECT pushidx.watch('picks'), pushidx.watch('items')""")
    subs = [db.subscribe("items", filter) for filter in (
        "n IN (SELECT n FROM picks)", "big NOT IN (SELECT n FROM picks)",
        "s NOT IN (SELECT s FROM picks)", "padded NOT IN (SELECT padded FROM picks)",
        "(u IN (SELECT u FROM picks)) IS NOT FALSE", "(n, s) IN (SELECT n, s FROM picks)",
        "n <> ALL (ARRAY(SELECT n FROM picks ORDER BY u))")]
    db.drain()
    db.sql("""INSERT INTO items SELECT n, n, lpad(n::text, 5), md5(n::text)::uuid, n
                  FROM unnest('{-1201,-1200,-3,-2,-1,0,1,2,599,600,1200,1201}'::int[]) n;
              INSERT INTO items VALUES (4)""")
    for sub in subs:
        sub.news()
        assert 0 < len(sub.rows) < 13, sub.filter

    db.configure(max_spool="64kB")
    with fails(LIMIT, "too many values"):
        db.subscribe("items", "n IN (SELECT generate_series(1, 9000))")


def test_a_function_of_many_values_depends_on_what_its_calls_share(db):
    """Only the values count towards max_spool, and not the work of calling the function."""
    db.configure(filter_timeout="1min", max_spool="256kB")
    db.sql("INSERT INTO orders SELECT n, n FROM generate_series(10, 1100) n")
    protect(db, "procedural(tenant)")
    alice = user(db, who="ann")
    sub = alice.live("orders")
    assert [row.guard for row in alice.rows_from("explain_subscription", sub.id)
            if row.tbl == "members"] == ["who = ?"]
    db.sql(f"{JOIN}; INSERT INTO members VALUES ('ann', 1100)")
    assert sorted(sub.news().split(", ")) == ["add 1100", "add 3"]
    assert "procedural(integer)" in alice.notices[-1]
