"""Row-level security applies to a subscription as it does to its subscriber's own query."""

import pytest

from client import NO_SUCH_OBJECT, NOT_ALLOWED, UNSUPPORTED, fails
from tenancy import (CLAIMED, JOIN, LEAVE, ME, MEMBERSHIP, acting_as, claim, create_members, ending,
                     guard, protect, refreshed, refusal, reloaded, user)

TOUCH = "UPDATE orders SET amount = amount + 1"


@pytest.fixture(autouse=True)
def members(db, orders):
    create_members(db)


def test_rows_enter_and_leave_a_policy_as_they_do_a_filter(db):
    protect(db, CLAIMED)
    one, two = (user(db, tenant=n).subscribe("orders") for n in (1, 2))
    assert (one.news(), two.news()) == ("add 1, add 2, ready", "add 3, ready")
    db.sql("""INSERT INTO orders VALUES (4, 2), (5, 3), (6, NULL);
              UPDATE orders SET tenant = 2 WHERE id = 1; DELETE FROM orders WHERE id IN (2, 5)""")
    assert (one.news(), two.news()) == ("remove 1, remove 2", "add 4, add 1")


def test_a_row_that_moves_to_another_tenant_leaves_its_past_behind(db):
    protect(db, CLAIMED)
    one, two = (user(db, tenant=n).live("orders") for n in (1, 2))
    db.sql("UPDATE orders SET status = 'private' WHERE id = 1")
    db.sql("UPDATE orders SET status = 'handed over', tenant = 2 WHERE id = 1")
    db.sql("UPDATE orders SET status = 'theirs' WHERE id = 1")
    assert (one.news(), two.news()) == ("edit 1, remove 1", "add 1, edit 1")
    assert [{row["status"] for event in sub.events for row in (event.old, event.new) if row}
            for sub in (one, two)] == [{"open", "private"}, {"handed over", "theirs"}]


POLICIES = {
    "permissive ones add up": (["USING (id = 1)", "USING (tenant = 2)"], [1, 3]),
    "restrictive ones take away": (
        ["USING (id = 1)", "USING (id > 1)", "AS RESTRICTIVE USING (status = 'open')",
         "AS RESTRICTIVE USING (tenant = 1)"], [1]),
    "restrictive alone": (["AS RESTRICTIVE USING (true)"], []),
    "none": ([], []),
    "null": (["USING (nullif(id, 1) > 0)", "AS RESTRICTIVE USING (nullif(id, 2) > 0)"], [3]),
    "other roles": (["TO bob USING (true)", "TO alice, bob USING (id = 2)",
                     "AS RESTRICTIVE TO bob USING (false)"], [2]),
    "an inherited role": (["TO staff USING (id = 3)"], [3]),
    "other commands": (["FOR SELECT USING (id = 2)", "FOR UPDATE USING (true)",
                        "FOR DELETE USING (true)", "FOR INSERT WITH CHECK (true)",
                        "AS RESTRICTIVE FOR UPDATE USING (false)"], [2]),
    "checks": (["USING (id = 1) WITH CHECK (id = 2)", "WITH CHECK (true)"], [1]),
    "unfit ones that do not apply": (
        ["USING (id = 1)", "TO bob USING (random() < 2)", "FOR UPDATE USING (now() IS NULL)"], [1]),
}


@pytest.mark.parametrize("case", POLICIES)
def test_policies_combine(db, case):
    policies, ids = POLICIES[case]
    db.sql("GRANT staff TO alice; ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
    for n, policy in enumerate(policies):
        db.sql(f"CREATE POLICY p{n} ON orders {policy}")
    alice = user(db)
    sub, wide = alice.live("orders"), alice.live("orders", "id = 0 OR true")
    db.sql(TOUCH)
    assert sub.news() == wide.news() == ", ".join(f"edit {id}" for id in ids)


def test_who_is_exempt(db):
    protect(db, "id = 1")
    db.sql("""ALTER TABLE orders OWNER TO staff; GRANT SELECT ON orders TO alice, bob;
              ALTER ROLE bob BYPASSRLS""")

    def rows():
        return [len(user(db, role).live("orders").rows)
                for role in ("alice", "staff", "bob", "postgres")]

    assert rows() == [1, 3, 3, 3]
    db.sql("GRANT staff TO alice")
    assert rows() == [3, 3, 3, 3]
    db.sql("ALTER TABLE orders FORCE ROW LEVEL SECURITY")
    assert rows() == [1, 1, 3, 3]


def test_what_fails_the_query_fails_the_subscription(db):
    protect(db, "tenant = current_setting('app.tenant')::int")
    with fails(NO_SUCH_OBJECT, "app.tenant"):
        user(db).subscribe("orders")
    alice = user(db, tenant=1)
    alice.sql("SET row_security = off")
    with fails(NOT_ALLOWED, "orders"):
        alice.subscribe("orders")
    db.sql(f"ALTER POLICY p ON orders USING ({MEMBERSHIP}); REVOKE ALL ON members FROM alice")
    with fails(NOT_ALLOWED, "members"):
        user(db, who="ann").subscribe("orders")
    assert db.subscribed() == []


def test_a_policy_may_use_columns_that_the_subscriber_may_not(db):
    protect(db, CLAIMED)
    db.sql("REVOKE ALL ON orders FROM alice; GRANT SELECT (id, amount) ON orders TO alice")
    sub = user(db, tenant=1).live("orders", columns=["amount"])
    db.sql("UPDATE orders SET tenant = 3 - tenant WHERE id > 1")
    assert sub.news() == "remove 2, add 3"
    db.sql("GRANT SELECT ON orders TO staff")
    db.sql("UPDATE orders SET status = 'x'; UPDATE orders SET amount = 0 WHERE id = 1")
    assert sub.news() == "edit 1"


HELPERS = """
CREATE FUNCTION auth.jwt() RETURNS jsonb STABLE LANGUAGE sql
    AS $$ SELECT nullif(current_setting('app.jwt', true), '')::jsonb $$;
CREATE FUNCTION auth.tenant() RETURNS int STABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN auth.jwt() ->> 'tenant'; END $$;
CREATE FUNCTION auth.careful() RETURNS int STABLE LANGUAGE plpgsql AS $$
    BEGIN RETURN current_setting('app.tenant'); EXCEPTION WHEN others THEN RETURN NULL; END $$;
CREATE FUNCTION auth.definer() RETURNS int STABLE SECURITY DEFINER SET search_path = ''
    RETURN auth.tenant();
CREATE FUNCTION auth.owns(t int) RETURNS boolean STABLE RETURN t = auth.tenant()
"""


@pytest.mark.parametrize("using", [
    CLAIMED, "tenant = (auth.jwt() ->> 'tenant')::int", "tenant = auth.tenant()",
    "tenant = (SELECT auth.tenant())", "tenant = auth.careful()", "tenant = auth.definer()",
    "auth.owns(tenant)", "tenant = 2 AND (SELECT auth.uid()) = 'ben' OR auth.uid() = 'root'",
    "tenant = CASE current_user WHEN 'alice' THEN 2 END AND session_user = 'alice'",
])
def test_claims_and_helpers_become_guards(db, using):
    db.sql(HELPERS)
    protect(db, using)
    sub = user(db, tenant=2, who="ben", jwt='{"tenant": 2}').subscribe("orders")
    assert (sub.news(), guard(db, sub)) == ("add 3, ready", "tenant = 2")
    db.sql(TOUCH)
    assert sub.news() == "edit 3"
    db.sql(f"ALTER POLICY p ON orders USING (({using}) AND id > 0)")
    assert (sub.news(), guard(db, sub).split(" AND ")[0]) == ("", "tenant = 2")


def test_a_policys_guard_joins_the_filters(db):
    protect(db, CLAIMED)
    one, two = user(db, tenant=1), user(db, tenant=2)
    subs = [one.live("orders"), one.live("orders", "status = 'open'"), two.live("orders"),
            two.live("orders", "tenant = 1"), user(db).live("orders")]
    assert [sorted(guard(db, sub).split(" AND ")) for sub in subs] == [
        ["tenant = 1"], ["status = 'open'", "tenant = 1"], ["tenant = 2"], ["never"], ["never"]]
    offered = [[subs[0].id, subs[1].id], [subs[0].id], [subs[2].id]]
    for function in ("candidates", "matches"):
        assert db.column(f"SELECT pushidx.{function}(o) FROM orders o ORDER BY id") == offered
    assert db.stats("orders").scan == 0


def test_claims_are_those_at_subscribe_time(db):
    protect(db, CLAIMED)
    alice = user(db, tenant=2)
    with alice.conn.transaction():
        alice.sql("SET LOCAL app.tenant = 1")
        local = alice.subscribe("orders")
    lasting = alice.subscribe("orders")
    alice.sql("SET app.tenant = 3")
    local.oracle, lasting.oracle = user(db, tenant=1), user(db, tenant=2)
    assert (local.news(), lasting.news()) == ("add 1, add 2, ready", "add 3, ready")
    local.resend()
    assert local.news() == reloaded("resend", 1, 2)
    db.sql(f"ALTER POLICY p ON orders USING ({CLAIMED} AND id <> 1)")
    assert (refreshed(local), refreshed(lasting)) == ("remove 1", "")


def test_a_new_policy_finds_claims_that_the_old_one_did_not_use(db):
    protect(db, "true")
    db.sql("ALTER ROLE bob SET app.tenant = 2")
    subs = [session.live("orders") for session in (user(db, tenant=1), user(db, "bob"))]
    db.sql(f"ALTER POLICY p ON orders USING ({CLAIMED})")
    assert [refreshed(sub) for sub in subs] == ["remove 3", "remove 1, remove 2"]


def test_an_unset_claim_stays_null_and_an_empty_one_empty(db):
    """Once a process has had a custom setting, it reads as '' there ever after."""
    using = f"id = CASE WHEN {ME} IS NULL THEN 1 WHEN {ME} = '' THEN 2 ELSE 3 END"
    protect(db, using)
    claims = [{"who": "ann"}, {}, {"who": ""}, {}, {"who": "it's \"é\", \\ =\n"}, {"other": 1}]
    subs = [user(db, **some).live("orders") for some in claims]
    for n in range(2):
        db.sql(f"ALTER POLICY p ON orders USING ({using} AND amount > {n})")
        assert [(sub.news(), *sub.rows) for sub in subs] == [
            ("", (id,)) for id in (3, 1, 2, 1, 3, 1)]


def test_a_subscription_does_not_take_on_the_databases_later_settings(db):
    protect(db, "id = 1")
    sub = user(db).live("orders")
    db.sql(f"ALTER DATABASE {db.name} SET app.tenant = 2")
    db.sql(f"ALTER POLICY p ON orders USING ({CLAIMED})")
    # No process can be without the setting any more, so it reads as empty, and the cast fails.
    assert sub.news() == "end error"


def test_a_gateway_keeps_its_users_apart(db):
    protect(db, MEMBERSHIP, options="TO alice")
    protect(db, CLAIMED, name="q", options="TO bob")
    db.sql("ALTER ROLE staff NOINHERIT; GRANT alice, bob TO staff")
    gateway = db.connect("staff")
    gateway.call("create_channel", "c")
    subs = []
    for role, claims in [("alice", {"who": "ann"}), ("alice", {"who": "ben"}),
                         ("bob", {"tenant": 2, "who": "ann"}), ("alice", {})]:
        with acting_as(gateway, role, **claims):
            subs.append(gateway.subscribe("orders", channel="c"))
        subs[-1].oracle = user(db, role, **claims)
    claim(gateway, who="ben", tenant=1)     # what the reader claims is nothing to its loads
    assert [sub.news() for sub in subs] == [
        "add 1, add 2, ready", "add 3, ready", "add 3, ready", "ready"]
    db.sql(TOUCH)
    assert [sub.news() for sub in subs] == ["edit 1, edit 2", "edit 3", "edit 3", ""]
    db.sql("UPDATE members SET tenant = 3 - tenant")
    assert [refreshed(sub) for sub in subs] == [
        "remove 1, remove 2, add 3", "remove 3, add 1, add 2", "", ""]


def test_a_subscription_outlives_the_session_that_made_its_claims(db):
    protect(db, MEMBERSHIP)
    maker, reader = user(db, who="ann"), db.connect("alice")
    maker.call("create_channel", "c")
    sub = maker.subscribe("orders", channel="c")
    maker.conn.close()
    sub.session, sub.oracle, reader.subscriptions = reader, user(db, who="ann"), {sub.id: sub}
    assert sub.news() == "add 1, add 2, ready"
    db.sql(JOIN)
    assert refreshed(sub) == "add 3"


# Beside a policy that shows tenant 1: (set-up, change, the orders that alice then sees).
CHANGES = {
    "alter": ("", "ALTER POLICY p ON orders USING (tenant = 2)", [3]),
    "drop": ("", "DROP POLICY p ON orders", []),
    "permit": ("", "CREATE POLICY q ON orders USING (id = 3)", [1, 2, 3]),
    "restrict": ("", "CREATE POLICY q ON orders AS RESTRICTIVE USING (id = 2)", [2]),
    "retarget": ("", "ALTER POLICY p ON orders TO bob", []),
    "disable": ("", "ALTER TABLE orders DISABLE ROW LEVEL SECURITY", [1, 2, 3]),
    "own": ("", "ALTER TABLE orders OWNER TO alice", [1, 2, 3]),
    "bypass": ("", "ALTER ROLE alice BYPASSRLS", [1, 2, 3]),
    "leave a role": ("GRANT staff TO alice; ALTER POLICY p ON orders TO staff",
                     "REVOKE staff FROM alice", []),
    "join a restricted role": ("CREATE POLICY q ON orders AS RESTRICTIVE TO staff USING (id = 2)",
                               "GRANT staff TO alice", [2]),
    "pg_has_role": ("""GRANT staff TO alice; CREATE POLICY q ON orders
                       USING (pg_has_role('staff', 'member'))""",
                    "REVOKE staff FROM alice", [1, 2]),
}


def assert_crossed(events, before, ids):
    """Just the rows that differ have entered or left, and only those of ids are shown."""
    assert sorted((e.key["id"], e.op, e.cause) for e in events if e.op != "edit") == [
        (id, "add" if id in ids else "remove", "refresh") for id in sorted(before ^ {*ids})]
    assert {e.key["id"] for e in events if e.op == "edit"} <= {*ids}


@pytest.mark.parametrize("case", CHANGES)
@pytest.mark.parametrize("script", ["{change}", "{write}; {change}; {write}"],
                         ids=["alone", "among writes"])
def test_new_terms_take_effect_at_their_commit(db, case, script):
    setup, change, ids = CHANGES[case]
    protect(db, "tenant = 1")
    db.sql(setup)
    sub = user(db).live("orders")
    before = {id for id, in sub.rows}
    with db.paused_decoder():
        db.sql("UPDATE orders SET amount = 0 WHERE id = 1")
        db.sql(script.format(change=change, write=TOUCH))
        db.sql(TOUCH)
    assert sub.news().startswith("edit 1") and sorted(id for id, in sub.rows) == ids
    assert_crossed(sub.events[1:], before, ids)
    db.sql(TOUCH)
    sub.news()
    assert sorted((e.op, e.key["id"]) for e in sub.events) == [("edit", id) for id in ids]


@pytest.mark.parametrize("case", ["leave a role", "join a restricted role", "pg_has_role"])
@pytest.mark.parametrize("then", ["COMMIT", "ROLLBACK"])
def test_roles_changed_from_another_database(db, case, then):
    setup, change, ids = CHANGES[case]
    protect(db, "tenant = 1")
    db.sql(setup)
    sub, writer = user(db).live("orders"), db.connect()
    before = {id for id, in sub.rows}
    writer.sql(f"BEGIN; {TOUCH}")
    db.outside(change)
    writer.sql(then)
    sub.news()
    assert sorted(id for id, in sub.rows) == ids
    assert_crossed(sub.events, before, ids)


def test_terms_that_are_changed_back_show_nothing_from_between(db):
    protect(db, "tenant = 1")
    sub = user(db).live("orders")
    with db.paused_decoder():
        db.sql("ALTER POLICY p ON orders USING (false)")
        db.sql("INSERT INTO orders VALUES (4, 1, 'secret')")
        db.sql("DELETE FROM orders WHERE id = 4")
        db.sql("ALTER POLICY p ON orders USING (tenant = 1)")
    assert refreshed(sub) in ("", "remove 1, remove 2, add 1, add 2")


def test_a_policy_changed_before_the_first_load(db):
    protect(db, "tenant = 1")
    alice = user(db)
    sub = alice.subscribe("orders")
    db.sql("ALTER POLICY p ON orders USING (tenant = 2)")
    assert "reset" not in sub.news() and list(sub.rows) == [(3,)]


def test_a_role_gained_during_a_load(db):
    protect(db, "tenant = 2", options="TO staff")
    alice = db.connect("alice")
    sub = alice.subscribe("orders")
    with db.paused_load(alice):
        db.sql("GRANT staff TO alice")
    alice.oracle = alice
    assert "reset" not in sub.news() and list(sub.rows) == [(3,)]


def test_a_role_lost_before_the_subscription_commits(db):
    protect(db, "tenant = 1", options="TO staff")
    db.sql("GRANT staff TO alice")
    alice = user(db)
    with alice.conn.transaction():
        subs = [alice.subscribe("orders", initial=initial) for initial in (True, False)]
        db.outside("REVOKE staff FROM alice")
    db.sql(TOUCH)
    assert [sub.news() for sub in subs] == ["ready", "ready, ready"]


def test_security_that_is_lifted_and_put_back_applies_again(db):
    protect(db, CLAIMED)
    sub = user(db, tenant=2).live("orders")
    for word, news in [("DISABLE", "add 1, add 2"), ("ENABLE", "remove 1, remove 2")]:
        db.sql(f"ALTER TABLE orders {word} ROW LEVEL SECURITY")
        assert refreshed(sub) == news


def test_changes_that_leave_the_terms_alone_bring_no_reset(db):
    protect(db, CLAIMED)
    sub = user(db, tenant=2).live("orders")
    db.sql("BEGIN; ALTER POLICY p ON orders USING (true); ROLLBACK")
    db.sql("CREATE TABLE other (id int); ALTER TABLE other ENABLE ROW LEVEL SECURITY")
    db.sql(f"CREATE POLICY p ON other USING (true); {JOIN}; ANALYZE orders; {TOUCH}")
    assert sub.news() == "edit 3"


def test_a_replaced_helper_is_evaluated_again(db):
    db.sql(HELPERS)
    protect(db, "tenant = auth.tenant()")
    sub = user(db, jwt='{"tenant": 1}').live("orders")
    db.sql(f"""CREATE OR REPLACE FUNCTION auth.jwt() RETURNS jsonb STABLE
               RETURN '{{"tenant": 2}}'::jsonb; {TOUCH}""")
    assert refreshed(sub) == "remove 1, remove 2, add 3"


@pytest.mark.parametrize("change", [
    "REVOKE SELECT ON orders FROM alice", "REVOKE SELECT ON members FROM alice",
    "REVOKE EXECUTE ON FUNCTION auth.uid FROM PUBLIC",
    "ALTER POLICY p ON orders USING (random() < 2)",
    "ALTER POLICY p ON orders USING (tenant = current_setting('app.unset')::int)",
    "CREATE TABLE unwatched (id int); ALTER POLICY p ON orders USING (EXISTS (TABLE unwatched))",
])
def test_terms_that_cannot_be_kept_end_only_those_concerned(db, change):
    db.sql("""CREATE OR REPLACE FUNCTION auth.uid() RETURNS text STABLE LANGUAGE plpgsql
              AS $$ BEGIN RETURN current_setting('app.who'); END $$""")
    protect(db, "tenant IN (SELECT tenant FROM members WHERE who = auth.uid())", options="TO alice")
    protect(db, "true", name="q", options="TO bob")
    hers, his = user(db, who="ann").live("orders"), user(db, "bob").live("orders")
    db.sql(f"{change}; {TOUCH}")
    event = ending(hers)
    assert event.detail and (event.cause == "access" or "REVOKE" not in change)
    his.news()
    assert db.subscribed() == [his.id]


def test_a_policy_may_read_the_clock_but_not_be_random(db):
    db.sql("""ALTER TABLE orders ADD due timestamptz;
        UPDATE orders SET due = now() + (id - 1.5) * interval '10 days';
        CREATE FUNCTION inlined() RETURNS timestamptz STABLE RETURN now();
        CREATE FUNCTION opaque() RETURNS timestamptz STABLE SECURITY DEFINER RETURN now();
        CREATE FUNCTION procedural() RETURNS timestamptz STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN now(); END';
        CREATE FUNCTION owns(t int) RETURNS boolean STABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN t = current_setting('app.tenant')::int; END $$""")
    protect(db, "true")
    alice = user(db, tenant=1)
    for using in [
        "due > now()", "due > current_timestamp", "due > current_date::timestamptz",
        "due > statement_timestamp()", "due > clock_timestamp()", "due > (SELECT now())",
        "localtime <= '24:00'", "age('2000-01-01'::timestamp) > '1 day'", "due > inlined()",
        "due > opaque()", "due > procedural()", "owns(tenant)", "orders IS NOT NULL",
    ]:
        db.sql(f"ALTER POLICY p ON orders USING ({using})")
        sub = alice.live("orders")
        assert len(sub.rows) >= 2, using
        sub.unsubscribe()
    db.sql("ALTER POLICY p ON orders USING (random() < 2)")
    assert refusal(alice, "orders") == UNSUPPORTED


def test_bound_values_are_held_to_the_policy(db):
    protect(db, MEMBERSHIP)
    sub = user(db, who="ann").live("orders", bind_on="tenant")
    sub.bind(1, 2, 2)
    assert sub.news() == "add 1, add 2, ready"
    db.sql(TOUCH)
    assert sub.news() == "edit 1, edit 2"
    db.sql(f"{JOIN}; {LEAVE}")
    assert refreshed(sub) == "remove 1, remove 2, add 3"
    sub.unbind(1, 2)
    assert sub.news() == "ready"
    sub.unbind(2)
    db.sql("ALTER POLICY p ON orders USING (true)")
    sub.bind(1)
    assert "reset" not in sub.news() and sub.events[-1].op == "ready"


def test_a_feed_is_told_of_new_terms_and_misses_nothing(db):
    protect(db, MEMBERSHIP)
    sub = user(db, who="ann").subscribe("orders", initial=False)
    assert sub.news() == "ready"
    db.sql(TOUCH)
    assert sub.news() == "edit 1, edit 2"
    db.sql(f"{TOUCH}; {JOIN}; {LEAVE}")
    assert sub.news() == "add 3, ready" and sub.events[-1].cause == "refresh"
    db.sql(TOUCH)
    assert sub.news() == "edit 3"


def test_without_a_subquery_ready_is_at_the_subscribing_commit(db):
    protect(db, CLAIMED)
    sub = user(db, tenant=2).subscribe("orders", initial=False)
    db.sql(TOUCH)
    assert sub.news() == "ready, edit 3"


def test_options_survive_new_terms(db):
    protect(db, MEMBERSHIP)
    sub = user(db, who="ann").live("orders", "amount > $1", [15], columns=["status"],
                                   split_on=["status"])
    db.sql(JOIN)
    assert refreshed(sub) == "add 3"
    db.sql(f"{TOUCH}; UPDATE orders SET status = 'x' WHERE id = 3")
    assert sub.news() == "remove 3, add 3"
    assert db.sql("SELECT id, filter, params FROM pushidx.subscriptions") == [
        (sub.id, "amount > $1", ["15"])]


def test_a_partitioned_table_goes_by_its_own_policies(db):
    db.sql("""CREATE TABLE parts (id int PRIMARY KEY, tenant int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (tenant int, id int NOT NULL);
        ALTER TABLE parts ATTACH PARTITION high DEFAULT;
        INSERT INTO parts VALUES (1, 1), (2, 2), (11, 1), (12, 2);
        GRANT SELECT ON parts TO alice; SELECT pushidx.watch('parts')""")
    protect(db, MEMBERSHIP, "parts")
    protect(db, "false", "low")
    sub = user(db, who="ann").subscribe("parts")
    assert sub.news() == "add 1, add 11, ready"
    db.sql("UPDATE parts SET id = id + 20 WHERE id < 10; UPDATE high SET tenant = 2 WHERE id = 11")
    assert sub.news() == "remove 1, add 21, remove 11"
    db.sql(JOIN)
    assert refreshed(sub) == "add 11, add 12, add 22"
