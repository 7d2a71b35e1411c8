"""Subqueries stay live, in filters and in policies alike."""

import random
from contextlib import suppress

import psycopg
import pytest

from client import NOT_ALLOWED, NOT_SET_UP, UNSUPPORTED, canonical, fails, until
from outages import await_pause, paused
from tenancy import (JOIN, LEAVE, ME, MEMBERSHIP, MINE, create_members, ending, guard,
                     paused_refresh, protect, refreshed, refusal, user)

TOUCH = "UPDATE orders SET amount = amount + 1"
SECRET = "INSERT INTO orders VALUES (4, 1, 'secret')"

HELPERS = f"""
CREATE VIEW mine AS {MINE};
CREATE VIEW nested WITH (security_barrier) AS TABLE mine;
CREATE VIEW invoked WITH (security_invoker) AS {MINE};
GRANT SELECT ON mine, nested, invoked TO PUBLIC;
CREATE FUNCTION as_set() RETURNS SETOF int STABLE LANGUAGE sql AS $$ {MINE} $$;
CREATE FUNCTION as_array() RETURNS int[] STABLE RETURN ARRAY({MINE});
CREATE FUNCTION procedural() RETURNS int[] STABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN ARRAY({MINE}); END $$;
CREATE FUNCTION dynamic() RETURNS SETOF int STABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN QUERY EXECUTE $q$ {MINE} $q$; END $$;
CREATE FUNCTION definer(name text) RETURNS SETOF int STABLE SECURITY DEFINER
    SET search_path = public LANGUAGE sql AS 'SELECT tenant FROM members WHERE who = name';
"""


@pytest.fixture(autouse=True)
def members(db, orders):
    create_members(db)


@pytest.fixture
def ann(db):
    """Her subscription to the orders of her tenants, which a policy confines her to."""
    protect(db, MEMBERSHIP)
    return user(db, who="ann").live("orders")


@pytest.mark.parametrize("condition", [
    MEMBERSHIP,
    "tenant IN (SELECT tenant FROM members WHERE who = (SELECT auth.uid()))",
    f"tenant NOT IN ({MINE})",
    f"tenant <> ALL ({MINE})",
    f"tenant >= ALL ({MINE})",
    f"tenant = ANY (ARRAY({MINE}))",
    f"tenant::bigint IN ({MINE} UNION SELECT 7) OR id = 9",
    f"(tenant IN ({MINE})) IS NOT FALSE",
    f"(tenant, status) IN (SELECT tenant, level FROM members WHERE who = {ME})",
    f"(tenant, status) NOT IN (SELECT tenant, level FROM members WHERE who = {ME})",
    f"EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant AND who = {ME})",
    f"NOT EXISTS (SELECT 1 FROM members m WHERE orders.tenant = m.tenant AND who = {ME})",
    f"EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant AND level = status"
    f" AND who = {ME})",
    f"NOT EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant AND level = status"
    f" AND who = {ME})",
    f"EXISTS ({MINE} AND tenant = 2) OR id = 1",
    f"tenant = (SELECT max(tenant) FROM members WHERE who = {ME})",
    f"tenant = ({MINE} ORDER BY id DESC LIMIT 1)",
    f"tenant <= (SELECT count(*) FROM members WHERE who = {ME})",
    f"tenant IN (WITH m AS MATERIALIZED (TABLE members) SELECT tenant FROM m WHERE who = {ME})",
    f"tenant IN (SELECT b.tenant FROM members a JOIN members b USING (tenant) WHERE a.who = {ME})",
    "tenant IN (TABLE mine)", "tenant IN (TABLE nested)", "tenant IN (TABLE invoked)",
    "tenant IN (SELECT as_set())", "tenant IN (SELECT * FROM as_set())",
    "tenant = ANY (as_array())", "tenant = ANY (procedural())", "tenant IN (SELECT dynamic())",
    "tenant IN (SELECT definer(auth.uid()))",
])
def test_a_condition_follows_the_table_it_reads(db, condition):
    """Alice has it as a policy, Bob as a filter under a policy, and the superuser as a filter."""
    db.sql(HELPERS + "INSERT INTO orders VALUES (4, NULL, 'open', 0), (5, 3, NULL, 0)")
    protect(db, condition, options="TO alice")
    protect(db, "true", name="q", options="TO bob")
    subs = [user(db, role, who="ann").live("orders", filter)
            for role, filter in [("alice", None), ("bob", condition), ("postgres", condition)]]
    results = {frozenset(subs[0].rows)}
    for change in [JOIN, "UPDATE members SET level = NULL WHERE tenant = 1",
                   "INSERT INTO members VALUES ('ann', NULL)",
                   "UPDATE members SET who = 'cat' WHERE who = 'ann'"]:
        db.sql(change)
        for sub in subs:
            refreshed(sub)
        db.sql(TOUCH)
        for sub in subs:
            sub.news()
            assert [event.op for event in sub.events] == ["edit"] * len(sub.rows)
            assert sub.state == "ready" and sub.rows == subs[0].rows
        results.add(frozenset(subs[0].rows))
    assert len(results) > 1


def test_a_subquerys_result_is_a_guard(db, ann):
    exists = user(db, "postgres").live(
        "orders", "EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant AND who = $1)",
        ["ann"])
    both = [ann.id, exists.id]
    for change, text, offered in [
        ("", "tenant = 1", [both, both, []]),
        (JOIN, "tenant IN (1, 2)", [both] * 3),
        (LEAVE, "tenant = 2", [[], [], both]),
        ("DELETE FROM members", "never", [[]] * 3),
    ]:
        db.sql(change)
        ann.news(), exists.news()
        assert guard(db, ann) == guard(db, exists) == text
        assert db.column("SELECT pushidx.candidates(o) FROM orders o ORDER BY id") == offered
        assert not any(db.column("SELECT pushidx.candidates(m) FROM members m"))
    assert db.subscribed() == both


def test_a_result_may_be_large(db, ann):
    db.configure(filter_timeout="1min")    # a server with assertions is slow to build long lists
    db.sql("INSERT INTO members SELECT 'ann', n FROM generate_series(3, 20000) n")
    assert ann.news() == ""
    db.sql("INSERT INTO orders VALUES (4, 20000), (5, 20001)")
    assert ann.news() == "add 4"


@pytest.mark.parametrize("filter", [
    "tenant IN (SELECT dear(tenant) FROM members)", "dear(tenant) < 3", "asks_dear(tenant) < 3"])
def test_no_time_goes_on_the_jit(db, filter):
    """Compiling a plan that is thought costly can take all of filter_timeout."""
    if not db.value("SELECT pg_jit_available()"):
        pytest.skip("this server has no JIT")
    db.sql("""CREATE FUNCTION dear(n int) RETURNS int IMMUTABLE COST 1e9 LANGUAGE plpgsql
                  AS 'BEGIN RETURN n; END';
              CREATE FUNCTION asks_dear(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN (SELECT dear(i) FROM generate_series(n, n) i); END'""")
    db.oracle.sql("SET jit = off")
    db.configure_server(jit_dump_bitcode="on")
    dumped = set(db.server.datadir.glob("*.bc"))

    db.sql("SET jit = off")
    sub = db.subscribe("orders", filter)
    db.sql("RESET jit")
    assert sub.news() == "add 1, add 2, add 3, ready"
    db.sql("UPDATE members SET tenant = 3 - tenant; INSERT INTO orders VALUES (4, 1)")
    assert "add 4" in sub.news()
    assert db.value("SELECT pushidx.matches(o) FROM orders o WHERE id = 4") == [sub.id]
    assert set(db.server.datadir.glob("*.bc")) == dumped

    db.sql("SELECT dear(tenant) FROM members")
    assert set(db.server.datadir.glob("*.bc")) > dumped


def test_values_are_compared_as_the_query_compares_them(db):
    db.sql("""CREATE TABLE prices (id int PRIMARY KEY, price numeric, label varchar(9), tags int[]);
              INSERT INTO prices VALUES (1, 10.00, 'closed', '{2}');
              SELECT pushidx.watch('prices')""")
    subs = [db.live("orders", filter) for filter in (
        "amount IN (SELECT price FROM prices)", "status IN (SELECT label FROM prices)",
        "ARRAY[tenant] IN (SELECT tags FROM prices)")]
    assert [list(sub.rows) for sub in subs] == [[(1,)], [(2,)], [(3,)]]
    db.sql(TOUCH)
    assert [sub.news() for sub in subs] == ["remove 1", "edit 2", "edit 3"]


@pytest.mark.parametrize("condition", [
    MEMBERSHIP, "tenant IN (TABLE nested)", "tenant = ANY (procedural())",
    "tenant IN (SELECT tenant FROM members WHERE who = (SELECT auth.uid()))",
    "tenant IN (SELECT definer(auth.uid()))",
    "EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant AND who = auth.uid())",
])
def test_what_a_subquery_could_not_have_read_causes_no_run(db, condition):
    db.sql(HELPERS)
    protect(db, condition)
    sub = user(db, who="ann").live("orders")
    for change in ["INSERT INTO members VALUES ('cat', 1)", "DELETE FROM members WHERE who = 'ben'",
                   "UPDATE members SET note = 'x'", "UPDATE members SET tenant = tenant",
                   f"BEGIN; {LEAVE}; ROLLBACK", f"BEGIN; SAVEPOINT s; {JOIN}; ROLLBACK TO s; END"]:
        db.sql(change)
        db.sql(TOUCH)
        assert sub.news() == "edit 1, edit 2", change
        assert db.value("SELECT refreshes FROM pushidx.subscriptions") == 0, change


@pytest.mark.parametrize("script", [f"{LEAVE}; {SECRET}", f"{SECRET}; {LEAVE}"],
                         ids=["then a write", "after a write"])
def test_a_membership_ends_at_its_commit(db, ann, script):
    with db.paused_decoder():
        db.sql(TOUCH)
        db.sql(script)
        db.sql(TOUCH)
    assert ann.news().startswith("edit 1, edit 2, ")
    assert sorted((e.op, e.cause, e.key["id"]) for e in ann.events[2:]) == [
        ("remove", "refresh", 1), ("remove", "refresh", 2)]


def test_nothing_is_shown_from_between_leaving_and_coming_back(db, ann):
    with db.paused_decoder():
        for statement in (LEAVE, SECRET, "DELETE FROM orders WHERE id = 4",
                          "INSERT INTO members VALUES ('ann', 1)"):
            db.sql(statement)
    assert refreshed(ann) in ("", "remove 1, remove 2, add 1, add 2")


def test_a_writer_that_began_before_the_membership_ended(db, ann):
    writer = db.connect()
    writer.sql(f"BEGIN; {SECRET}")
    db.sql(LEAVE)
    writer.sql("COMMIT")
    assert refreshed(ann) == "remove 1, remove 2"


def test_a_prepared_membership_counts_once_it_is_committed(db, ann):
    db.sql(f"BEGIN; {JOIN}; PREPARE TRANSACTION 'join'")
    assert ann.news() == ""
    db.sql("COMMIT PREPARED 'join'")
    assert refreshed(ann) == "add 3"


def test_receive_waits_for_the_new_rows(db, ann):
    db.sql(JOIN)
    until(lambda: ann.session.receive(timeout="10s") and (3,) in ann.rows)
    assert refreshed(ann) == "add 3"


@pytest.mark.parametrize("moment", ["after the snapshot", "before commit", "before the load"])
@pytest.mark.parametrize("initial", [True, False])
def test_a_membership_that_ends_while_subscribing(db, moment, initial):
    protect(db, MEMBERSHIP)
    alice = user(db, who="ann")

    def reach(now):
        if now == moment:
            db.sql(f"{LEAVE}; {JOIN}")
            db.call("sync")

    alice.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    reach("after the snapshot")
    sub = alice.subscribe("orders", initial=initial)
    reach("before commit")
    alice.sql("COMMIT")
    reach("before the load")
    db.sql(SECRET)
    news = sub.news()

    # A worker loads the rows, and may have done so while the membership still held.
    if not (moment == "before the load" and news == "add 1, add 2, ready, remove 1, remove 2, add 3"
            and "secret" not in str(sub.events)):
        assert news.endswith("ready") and all(e.key in (None, {"id": 3}) for e in sub.events)
    db.sql(TOUCH)
    assert sub.news() == "edit 3"


def test_the_subscribing_transactions_own_changes(db):
    session = user(db, "postgres", who="ann")
    with session.conn.transaction():
        session.sql(JOIN)
        sub = session.subscribe("orders", MEMBERSHIP)
        session.sql(LEAVE)
    assert sub.news() == "add 3, ready"


def test_a_membership_that_ends_during_a_load(db):
    protect(db, MEMBERSHIP)
    with paused(db, "refresh"):
        sub = user(db, who="ann").subscribe("orders")
        await_pause(db)
        db.sql(f"{LEAVE}; {SECRET}")
    assert "reset" not in sub.news() and not sub.rows
    assert {"id": 4} not in [event.key for event in sub.events]


def test_a_membership_that_is_logged_but_not_yet_visible(db):
    protect(db, MEMBERSHIP)
    alice = user(db, who="ann")
    with db.held_commit(f"{LEAVE}; {SECRET}"):
        sub = alice.subscribe("orders")
    assert sub.news() == "ready"


@pytest.mark.parametrize("meanwhile, ids", [
    (f"DELETE FROM members WHERE tenant = 2; {TOUCH}", [1, 2]),
    ("REVOKE SELECT ON members FROM alice", None),
    ("ALTER ROLE alice BYPASSRLS; INSERT INTO orders VALUES (4, 9)", [1, 2, 3, 4]),
], ids=["membership", "privilege", "role"])
def test_a_result_that_is_stale_before_it_is_used(db, ann, meanwhile, ids):
    with paused_refresh(db, JOIN):
        db.sql(meanwhile)
    if ids is None:
        assert ending(ann).cause == "access"
    else:
        assert "reset" not in ann.news() and sorted(id for id, in ann.rows) == ids


def test_others_events_flow_while_a_subquery_is_evaluated(db, ann):
    other = db.live("orders")
    with paused_refresh(db, JOIN):
        db.sql(TOUCH)
        assert len(db.receive(timeout="30s")) == 3
        with pytest.raises(psycopg.Error, match="time"):
            db.call("sync", "50ms")
    assert (ann.news(), other.news()) == ("add 3, edit 1, edit 2, edit 3", "edit 1, edit 2, edit 3")


def test_a_worker_that_is_stopped_is_replaced(db, ann):
    with paused_refresh(db, JOIN) as pid:
        db.terminate(pid)
    assert refreshed(ann) == "add 3"


def test_a_decoder_that_stops_while_it_installs_a_successor(db, ann):
    with paused(db, "judged"):
        db.sql(JOIN)
        db.terminate(await_pause(db))
    ann.news()
    assert (ann.state, len(ann.rows)) == ("ready", 3)
    db.sql(LEAVE)
    assert refreshed(ann) == "remove 1, remove 2"
    ann.unsubscribe()
    db.call("sync")
    assert db.value("SELECT count(*) FROM pushidx.guard_stats WHERE size > 0") == 0


def test_a_locked_table_holds_up_only_those_that_read_it(db, ann):
    db.sql("CREATE TABLE picks (id int PRIMARY KEY); SELECT pushidx.watch('picks')")
    other, locker = db.live("orders", "id IN (TABLE picks)"), db.connect()
    with db.paused_decoder():
        db.sql(JOIN)
        db.sql("INSERT INTO picks VALUES (3)")
        locker.sql("BEGIN; LOCK members")
    until(lambda: db.receive(timeout="1s") and other.rows and other.state == "ready", timeout=10)
    locker.sql("COMMIT")
    assert ann.news() in ("add 3", "ready, add 3, ready") and refreshed(other) == "add 3"


def test_a_membership_that_ends_while_there_is_no_decoder(db, ann):
    db.call("drop_slot")
    db.sql(f"{LEAVE}; {JOIN}; {SECRET}")
    db.call("watch", "orders")
    assert ann.news().split(", ")[-2:] == ["add 3", "ready"]
    assert [event.key for event in ann.events if event.key] == [{"id": 3}]
    db.sql("DELETE FROM members")
    assert refreshed(ann) == "remove 3"


def test_a_subquery_on_the_subscribed_table(db):
    sub = db.live("orders", "amount = (SELECT max(amount) FROM orders)")
    db.sql("UPDATE orders SET status = 'x'")
    assert sub.news() == "edit 3"
    db.sql("UPDATE orders SET amount = 99 WHERE id = 1")
    assert sorted(sub.news().split(", ")) == ["add 1", "remove 3"]


def test_the_tables_that_are_read_may_differ_from_one_time_to_the_next(db):
    db.sql(f"""CREATE TABLE guests (tenant int PRIMARY KEY); INSERT INTO guests VALUES (2);
        SELECT pushidx.watch('guests');
        CREATE FUNCTION tenants() RETURNS int[] STABLE LANGUAGE plpgsql AS $$ BEGIN
            IF EXISTS ({MINE}) THEN RETURN ARRAY({MINE}); END IF;
            RETURN ARRAY(TABLE guests);
        END $$""")
    sub = user(db, "postgres", who="ann").live("orders", "tenant = ANY (tenants())")
    for change, news in [(LEAVE, "remove 1, remove 2, add 3"),
                         ("UPDATE guests SET tenant = 1", "remove 3, add 1, add 2"),
                         (JOIN, "remove 1, remove 2, add 3")]:
        db.sql(change)
        assert refreshed(sub) == news


@pytest.mark.parametrize("subquery", [
    f"SELECT t.tenant FROM members m JOIN teams t ON t.parent = m.tenant WHERE who = {ME}",
    f"SELECT tenant FROM teams WHERE parent IN ({MINE})",
    f"SELECT (SELECT max(t.tenant) FROM teams t WHERE parent = m.tenant) FROM ({MINE}) m",
    f"""WITH RECURSIVE r AS ({MINE} UNION SELECT t.tenant FROM teams t JOIN r ON parent = r.tenant)
        SELECT tenant FROM r WHERE tenant <> 1""",
], ids=["join", "nested", "correlated within", "recursive"])
@pytest.mark.parametrize("plan", ["", "SET enable_seqscan = off; SET enable_hashjoin = off"],
                         ids=["scans", "indexes"])
def test_a_subquery_of_two_tables(db, subquery, plan):
    db.sql("""CREATE TABLE teams (parent int, tenant int, PRIMARY KEY (parent, tenant));
              CREATE INDEX ON members (who); SELECT pushidx.watch('teams')""")
    session = user(db, "postgres", who="ann")
    session.sql(plan)
    sub = session.live("orders", f"tenant IN ({subquery})")
    for change, ids in [("INSERT INTO teams VALUES (1, 2)", [3]), (LEAVE, []),
                        ("INSERT INTO members VALUES ('ann', 5)", []),
                        ("UPDATE teams SET parent = 5", [3])]:
        db.sql(change)
        refreshed(sub)
        assert (sub.state, list(sub.rows)) == ("ready", [(id,) for id in ids])


PLANS = {
    "sequential": "enable_indexscan enable_bitmapscan", "index": "enable_seqscan enable_bitmapscan",
    "bitmap": "enable_seqscan enable_indexscan", "merge": "enable_hashjoin enable_nestloop",
}


@pytest.mark.parametrize("plan", PLANS)
def test_no_plan_hides_what_a_subquery_depends_on(db, plan):
    """Random changes, under subqueries that reach their rows in as many ways as there are."""
    db.sql("".join(f"ALTER DATABASE {db.name} SET {name} = off;" for name in PLANS[plan].split()))
    db.sql(f"""ALTER DATABASE {db.name} SET plan_cache_mode = force_generic_plan;
        ALTER DATABASE {db.name} SET jit = off;
        CREATE INDEX ON members (who, tenant); CREATE INDEX ON members (tenant DESC);
        CREATE INDEX ON members (lower(level)); CREATE INDEX ON members (id) WHERE level = 'Open';
        INSERT INTO orders SELECT n + 10, n FROM generate_series(0, 9) n;
        CREATE FUNCTION each_of(VARIADIC names text[]) RETURNS SETOF int STABLE LANGUAGE plpgsql
        AS $$ DECLARE name text; BEGIN FOREACH name IN ARRAY names LOOP
            RETURN QUERY SELECT tenant FROM members WHERE who = name;
        END LOOP; END $$;
        CREATE FUNCTION top(name text) RETURNS int STABLE LANGUAGE sql
            AS 'SELECT max(tenant) FROM members WHERE who = name';
        CREATE FUNCTION first() RETURNS int STABLE LANGUAGE plpgsql AS $$ DECLARE m members; BEGIN
            FOR m IN SELECT * FROM members ORDER BY id LOOP
                IF m.level = 'open' THEN RETURN m.tenant; END IF;
            END LOOP; RETURN NULL;
        END $$""")
    session = user(db, "postgres")
    subs = [session.live("orders", f"tenant IN (SELECT {subquery})") for subquery in [
        "count(*) FROM members", "min(tenant) FROM members", "count(note) FROM members",
        "tenant FROM members WHERE who IN ('ann', 'cat') OR tenant = 3",
        "tenant FROM members WHERE (who, tenant) > ('ben', 2)",
        "tenant FROM members WHERE who LIKE 'a%' AND tenant IS NOT NULL",
        "tenant FROM members WHERE lower(level) = 'open'",
        "id % 10 FROM members WHERE level = 'Open'",
        "tenant FROM members m WHERE to_jsonb(m) ->> 'note' = 'x'",
        "tenant FROM members ORDER BY note, id LIMIT 2",
        "count(*) FILTER (WHERE note = 'x') FROM members GROUP BY who",
        "rank() OVER (PARTITION BY who ORDER BY level) FROM members",
        "tenant FROM members EXCEPT SELECT tenant FROM members WHERE who = 'ann'",
        "a.tenant FROM members a LEFT JOIN members b ON b.tenant = a.tenant AND b.who = 'cat'"
        " WHERE b.id IS NULL",
        "b.tenant FROM members a JOIN members b USING (level) WHERE a.who = 'ann' AND a.id < b.id",
        "tenant FROM members WHERE who = (SELECT max(who) FROM members WHERE note = 'x')",
        "tenant FROM members WHERE EXISTS (SELECT FROM members WHERE who = 'cat')",
        "(SELECT max(tenant) FROM members WHERE who = n) FROM unnest('{ann,cat}'::text[]) n",
        "top(n) FROM unnest('{ann,cat}'::text[]) n", "top(who) FROM members WHERE note = 'x'",
        "each_of('ann', 'cat')", "first()",
    ]]
    rng = random.Random(plan)
    for _ in range(25):
        values = {"who": rng.choice(["ann", "ben", "cat"]), "tenant": rng.randrange(6),
                  "level": rng.choice(["open", "Open", "shut"]), "note": rng.choice(["x", None])}
        column = rng.choice(list(values))
        one = f"id = (SELECT id FROM members ORDER BY md5(id || '{rng.random()}') LIMIT 1)"
        update = f"UPDATE members SET {column} = {db.literals([values[column]])} WHERE {one}"
        db.sql(rng.choice([f"INSERT INTO members VALUES ({db.literals(values.values())})",
                           update, update, f"DELETE FROM members WHERE {one} AND id > 2"]))
        session.drain()
        for sub in subs:
            assert sub.state == "ready", sub.unread[-1]
            assert canonical(sub.rows.values()) == canonical(sub.query()), sub.filter


def test_the_policies_of_the_table_that_is_read_apply(db):
    db.sql(f"{HELPERS}; {JOIN}; UPDATE members SET level = 'hidden' WHERE tenant = 2")
    protect(db, "level = 'open'", "members")
    alice = user(db, who="ann")
    confined = [alice.live("orders", f"tenant IN ({subquery})")
                for subquery in (MINE, "TABLE invoked", "SELECT dynamic()")]
    exempt = [alice.live("orders", f"tenant IN ({subquery})")
              for subquery in ("TABLE mine", "SELECT definer('ann')")]
    for change, ids in [
        ("", [1, 2]), ("UPDATE members SET level = 'open'", [1, 2, 3]),
        ("ALTER POLICY p ON members USING (tenant = 2)", [3]),
        ("ALTER TABLE members DISABLE ROW LEVEL SECURITY", [1, 2, 3]),
        ("ALTER TABLE members ENABLE ROW LEVEL SECURITY", [3]),
    ]:
        db.sql(change)
        for sub in confined + exempt:
            refreshed(sub)
        assert [sorted(id for id, in sub.rows) for sub in confined + exempt] == (
            [ids] * 3 + [[1, 2, 3]] * 2)


def test_a_subquery_needs_the_privileges_that_its_query_needs(db):
    db.sql(f"""{HELPERS}; REVOKE ALL ON members FROM alice; GRANT SELECT ON members TO staff;
               GRANT SELECT (tenant) ON members TO alice;
               ALTER VIEW mine OWNER TO staff; ALTER FUNCTION definer OWNER TO staff""")
    alice = user(db, who="ann")
    for subquery in (MINE, "TABLE invoked", "SELECT dynamic()"):
        with fails(NOT_ALLOWED, "members"):
            alice.subscribe("orders", f"tenant IN ({subquery})")
    own, *lent = (alice.live("orders", f"tenant IN ({subquery})") for subquery in (
        "SELECT tenant FROM members", "TABLE mine", "SELECT definer('ann')"))
    db.sql(f"REVOKE SELECT (tenant) ON members FROM alice; {JOIN}")
    assert ending(own).cause == "access"
    assert [refreshed(sub) for sub in lent] == ["add 3"] * 2
    db.sql(f"REVOKE SELECT ON members FROM staff; {TOUCH}")
    assert [ending(sub).cause for sub in lent] == ["access"] * 2


@pytest.mark.parametrize("change, ids", [
    ("TRUNCATE members", []),
    ("ALTER TABLE members ALTER tenant TYPE int USING 3 - tenant", [3]),
    ("ALTER TABLE members DROP tenant, ADD tenant int DEFAULT 2", [3]),
    ("""ALTER TABLE members RENAME who TO x; ALTER TABLE members RENAME level TO who""", []),
    ("""ALTER TABLE members RENAME TO former; CREATE TABLE members (LIKE former INCLUDING ALL);
        SELECT pushidx.watch('members'); INSERT INTO members VALUES ('ann', 2)""", [3]),
    ("""CREATE OR REPLACE FUNCTION procedural() RETURNS int[] STABLE RETURN '{2}'::int[]""", [3]),
], ids=["truncate", "rewrite", "new column", "renamed column", "swapped table", "function"])
def test_ddl_that_changes_a_helpers_result(db, change, ids):
    db.sql(HELPERS + "DROP VIEW mine, nested, invoked; DROP FUNCTION as_array")
    protect(db, "tenant = ANY (procedural())")
    sub = user(db, who="ann").live("orders")
    db.sql(f"{change}; GRANT SELECT ON members TO alice; {SECRET}")
    assert refreshed(sub) == "remove 1, remove 2" + "".join(f", add {id}" for id in ids)


def test_a_replaced_view(db):
    db.sql(HELPERS)
    sub = user(db, who="ann").live("orders", "tenant IN (TABLE nested)")
    db.sql(f"CREATE OR REPLACE VIEW mine AS SELECT tenant FROM members WHERE who = 'ben'; {SECRET}")
    assert refreshed(sub) == "remove 1, remove 2, add 3"
    db.sql("DELETE FROM members WHERE who = 'ben'")
    assert refreshed(sub) == "remove 3"


@pytest.mark.parametrize("change", [
    "SELECT pushidx.unwatch('members')", "DROP TABLE members", "ALTER TABLE members DROP who",
    "ALTER TABLE members REPLICA IDENTITY DEFAULT", "ALTER TABLE members SET UNLOGGED",
    "CREATE TABLE heir () INHERITS (members)", JOIN,
])
def test_a_subquery_that_can_no_longer_be_evaluated(db, change):
    sub, other = user(db, who="ann").live("orders", f"tenant = ({MINE})"), db.live("orders")
    db.sql(f"{change}; {SECRET}")
    assert ending(sub).detail
    assert (other.news(), db.subscribed()) == ("add 4", [other.id])


def test_names_and_literals_keep_their_meaning_when_evaluated_again(db):
    db.sql("""CREATE SCHEMA app; GRANT USAGE ON SCHEMA app TO alice;
        CREATE TABLE app.members (tenant int PRIMARY KEY, since timestamptz);
        GRANT SELECT ON app.members TO alice; SELECT pushidx.watch('app.members')""")
    alice = user(db)
    alice.sql("SET search_path = app, public; SET timezone = 'Asia/Tokyo'; SET datestyle = DMY")
    subs = [alice.live("orders", f"tenant IN (SELECT tenant FROM members WHERE {test})", params)
            for test, params in [("since = '01/02/2024'", None), ("since = $1", ["01/02/2024"]),
                                 ("since::date = '2024-02-01'", None)]]
    db.sql("INSERT INTO app.members VALUES (2, '2024-02-01 00:00+09')")
    assert [refreshed(sub) for sub in subs] == ["add 3"] * 3


def test_a_partitioned_table_behind_a_subquery(db):
    db.sql("""DROP TABLE members;
        CREATE TABLE members (who text, tenant int, PRIMARY KEY (who, tenant))
            PARTITION BY LIST (tenant);
        CREATE TABLE ones PARTITION OF members FOR VALUES IN (1);
        CREATE TABLE twos (tenant int NOT NULL, who text NOT NULL);
        INSERT INTO twos VALUES (2, 'ann');
        GRANT SELECT ON members TO alice; SELECT pushidx.watch('members')""")
    alice = user(db, who="ann")
    sub = alice.live("orders", MEMBERSHIP)
    pruned = alice.live("orders", f"tenant IN ({MINE} AND tenant = 2)")
    for change, ids in [
        ("INSERT INTO ones VALUES ('ann', 1)", [1, 2]),
        ("ALTER TABLE members ATTACH PARTITION twos FOR VALUES IN (2)", [1, 2, 3]),
        ("DELETE FROM twos", [1, 2]), ("UPDATE members SET tenant = 2", [3]),
        ("TRUNCATE twos", []), ("INSERT INTO members VALUES ('ann', 1), ('ann', 2)", [1, 2, 3]),
        ("ALTER TABLE members DETACH PARTITION twos", [1, 2]), ("DROP TABLE ones", []),
    ]:
        db.sql(change)
        refreshed(sub), refreshed(pruned)
        assert (sub.state, pruned.state) == ("ready", "ready"), change
        assert sorted(id for id, in sub.rows) == ids


def test_subqueries_that_cannot_be_kept_true_are_refused(db):
    db.sql("""CREATE TABLE unwatched (tenant int PRIMARY KEY);
        CREATE TEMP TABLE fleeting (tenant int PRIMARY KEY);
        CREATE MATERIALIZED VIEW stored AS SELECT tenant FROM members;
        CREATE SEQUENCE counter;
        CREATE VIEW behind AS TABLE unwatched;
        CREATE FUNCTION hidden() RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT min(tenant) FROM unwatched); END'""")
    unwatched = ["tenant IN (TABLE unwatched)", "tenant IN (TABLE behind)", "tenant = hidden()",
                 "EXISTS (SELECT FROM members, unwatched)"]
    unwatchable = ["tenant IN (TABLE fleeting)", "tenant IN (TABLE stored)",
                   "tenant = (SELECT last_value FROM counter)",
                   "status IN (SELECT rolname FROM pg_roles)",
                   "tenant IN (SELECT pid FROM pg_stat_activity)"]
    unsupported = [
        f"tenant IN ({MINE} AND random() < 2)", f"tenant IN ({MINE} FOR UPDATE)",
        "EXISTS (SELECT FROM members m WHERE m.tenant < orders.tenant * random())",
        "tenant IN (SELECT tenant FROM members TABLESAMPLE bernoulli (50))",
    ]
    for filter in unwatched:
        with fails(NOT_SET_UP, "unwatched"):
            db.subscribe("orders", filter)
    assert [filter for filter in unwatchable
            if refusal(db, "orders", filter) not in (NOT_SET_UP, UNSUPPORTED)] == []
    assert [filter for filter in unsupported if refusal(db, "orders", filter) != UNSUPPORTED] == []


@pytest.mark.parametrize("how", ["unsubscribe", "rollback", "drop_channel", "disconnect", "end",
                                 "while behind", "before loading"])
def test_nothing_is_left_behind(db, how):
    def footprint():
        return db.stats("orders"), db.stats("members"), db.memory().subscription_bytes

    protect(db, MEMBERSHIP)
    db.live("orders").unsubscribe()
    db.live("members").unsubscribe()
    db.call("sync")
    before = footprint()

    alice = user(db, who="ann", padding="x" * 5000)
    channel = None if how == "disconnect" else "c"
    alice.call("create_channel", "c")
    alice.sql("BEGIN")
    subs = [alice.subscribe("orders", filter, channel=channel)
            for filter in (None, None, "id IN (SELECT id FROM members)")]
    alice.sql("ROLLBACK" if how == "rollback" else "COMMIT")
    if how not in ("rollback", "before loading"):
        for change in ("", JOIN, "DELETE FROM members WHERE who = 'ann' AND tenant = 2"):
            db.sql(change)
            assert subs[0].news() and subs[0].state == "ready"
    if how == "end":
        db.sql("REVOKE SELECT ON members FROM alice")
        assert ending(subs[0])
        db.sql("GRANT SELECT ON members TO alice")
    elif how == "while behind":
        with paused_refresh(db, "UPDATE members SET tenant = tenant + 10"):
            assert all(sub.unsubscribe() for sub in subs)
    elif how in ("unsubscribe", "before loading"):
        assert all(sub.unsubscribe() for sub in subs)
    if how in ("drop_channel", "disconnect"):
        alice.conn.close()
    else:
        until(lambda: db.subscribed() == [])
    db.call("drop_channel", "c")
    until(lambda: db.subscribed() == [])
    db.call("sync")

    with suppress(TimeoutError):
        until(lambda: footprint() == before, timeout=5)
    assert footprint() == before
