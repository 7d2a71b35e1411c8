"""Nobody receives a row, or touches a channel, without the privilege to."""

import re
from pathlib import Path

import pytest

from client import NOT_ALLOWED, fails
from outages import worker
from tenancy import acting_as

pytestmark = pytest.mark.usefixtures("orders")

POLICY = """CREATE POLICY p ON orders USING (tenant = 2);
            ALTER TABLE orders ENABLE ROW LEVEL SECURITY"""
SECRET = "INSERT INTO orders VALUES (4, 1, 'secret')"


@pytest.fixture
def alice(db):
    return db.connect("alice")


@pytest.fixture
def bob(db):
    return db.connect("bob")


def assert_lost_access(sub):
    assert sub.news() == "end access"


def test_only_the_owner_watches_and_unwatches(db, alice):
    db.sql("GRANT ALL ON orders TO alice; CREATE TABLE hers (id int PRIMARY KEY); "
           "ALTER TABLE hers OWNER TO alice")
    for function in ("watch", "unwatch"):
        with fails(NOT_ALLOWED):
            alice.call(function, "orders")
    alice.call("watch", "hers")
    sub = alice.live("hers")
    alice.call("unwatch", "hers")
    assert sub.news() == "end unwatch"


def test_every_column_used_needs_select(db, alice):
    with fails(NOT_ALLOWED):
        alice.subscribe("orders")
    db.sql("GRANT SELECT (tenant) ON orders TO alice")
    with fails(NOT_ALLOWED):
        alice.subscribe("orders", columns=["tenant"])   # the key is sent too
    db.sql("GRANT SELECT (id) ON orders TO alice")
    for query in [{"columns": None}, {"columns": ["amount"]}, {"filter": "amount > 0"},
                  {"split_on": ["amount"]}, {"bind_on": "amount"}]:
        with fails(NOT_ALLOWED):
            alice.subscribe("orders", **{"columns": ["tenant"], **query})
    sub = alice.live("orders", "tenant = 1", columns=["tenant"])
    db.sql(SECRET)
    assert sub.news() == "add 4"


def test_a_function_needs_execute(db, alice):
    db.sql("""GRANT SELECT ON orders TO alice;
              CREATE FUNCTION f(n int) RETURNS boolean IMMUTABLE RETURN n = 1""")
    sub = alice.live("orders", "f(tenant)")
    db.sql(f"REVOKE EXECUTE ON FUNCTION f FROM PUBLIC; {SECRET}")
    assert sub.news().split(", ")[-1] in ("end access", "end error") and (4,) not in sub.rows
    with fails(NOT_ALLOWED):
        alice.subscribe("orders", "f(tenant)")


@pytest.mark.parametrize("call, privilege", [
    ("private.called($1)", "EXECUTE ON FUNCTION private.called"),
    ("private.called(1)", "EXECUTE ON FUNCTION private.called"),
    ("private.inlined($1)", "EXECUTE ON FUNCTION private.inlined"),
    ("private.called($1)", "USAGE ON SCHEMA private"),
], ids=["called", "folded", "inlined", "schema"])
def test_a_check_that_plpgsql_made_for_one_role_does_not_serve_another(db, bob, call, privilege):
    db.sql(f"""GRANT SELECT ON orders TO alice, bob;
        CREATE SCHEMA private; GRANT USAGE ON SCHEMA private TO PUBLIC;
        CREATE FUNCTION private.inlined(int) RETURNS bool IMMUTABLE RETURN $1 = 1;
        CREATE FUNCTION private.called(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 = 1; END';
        CREATE FUNCTION wrapper(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN {call}; END';
        GRANT {privilege} TO alice""")
    first, his, last = [role.live("orders", "wrapper(tenant)", initial=False)
                        for role in (db.connect("alice"), bob, db.connect("alice"))]
    db.sql(f"REVOKE {privilege} FROM PUBLIC")
    db.sql(SECRET)
    with fails(NOT_ALLOWED):
        bob.sql("SELECT FROM orders WHERE wrapper(tenant)")
    assert his.news() == "ready, end access"
    assert first.news().endswith("add 4") and last.news().endswith("add 4")


def test_roles_that_cannot_share_plans_do_not_fill_the_decoders_memory(db):
    db.sql("""GRANT SELECT ON orders TO alice, bob;
        CREATE FUNCTION rare(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 % 10000 = 0; END';
        CREATE FUNCTION wrapper(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN rare($1); END';
        CREATE FUNCTION common(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 % 10000 = 5000; END';
        REVOKE EXECUTE ON FUNCTION rare FROM PUBLIC; GRANT EXECUTE ON FUNCTION rare TO alice""")
    gateway, subs = db.connect(), []
    for role, function in ("alice", "wrapper"), ("bob", "common"):
        with acting_as(gateway, role):
            subs.append(gateway.subscribe("orders", f"{function}(id) OR {function}(tenant)"))
    gateway.drain()
    status = Path(f"/proc/{worker(db, 'decoder')}/status")

    def peak_kb():
        return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1])

    before = peak_kb()
    db.sql("INSERT INTO orders (id, tenant) SELECT generate_series(100, 20000), 1")
    gateway.drain()
    assert [sorted(sub.rows) for sub in subs] == [[(10000,), (20000,)], [(5000,), (15000,)]]
    assert peak_kb() - before < 40_000     # planning anew for each row would take twice that


@pytest.mark.parametrize("grant, revoke", [
    ("", "REVOKE EXECUTE ON FUNCTION int4ge FROM PUBLIC"),
    ("REVOKE EXECUTE ON FUNCTION int4ge FROM PUBLIC; GRANT EXECUTE ON FUNCTION int4ge TO staff",
     "REVOKE staff FROM alice"),
    ("", "ANALYZE orders; REVOKE EXECUTE ON FUNCTION int4ge FROM PUBLIC; ANALYZE orders"),
], ids=["revoked", "membership", "among changes to the table"])
def test_so_does_a_built_in_operator(db, alice, grant, revoke):
    db.sql(f"GRANT SELECT ON orders TO alice; GRANT staff TO alice; {grant}")
    hers, spared = alice.live("orders", "tenant >= 1"), alice.live("orders", "tenant = 1")
    other = db.live("orders", "tenant >= 1")
    db.sql(f"{revoke}; {SECRET}")
    with fails(NOT_ALLOWED):
        alice.sql("SELECT FROM orders WHERE tenant >= 1")
    assert_lost_access(hers)
    assert spared.news() == other.news() == "add 4"


def test_functions_and_casts_run_as_the_subscriber(db, alice):
    db.sql("""GRANT SELECT ON orders TO alice; GRANT CREATE ON SCHEMA public TO alice;
        CREATE FUNCTION is_alice(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN current_user = 'alice'; END $$;
        CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE orders ADD mood mood DEFAULT 'calm';
        CREATE FUNCTION who(mood) RETURNS json IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN to_json(current_user); END';
        CREATE CAST (mood AS json) WITH FUNCTION who""")
    db.sql("SET ROLE alice")
    hers = db.subscribe("orders", "is_alice(id)")
    db.sql("RESET ROLE")
    his, unfiltered = db.subscribe("orders", "is_alice(id)"), db.subscribe("orders")
    db.drain()
    db.sql(SECRET)
    db.drain()
    assert [[row["mood"] for row in sub.rows.values()] for sub in (hers, his, unfiltered)] == [
        ["alice"] * 4, [], ["postgres"] * 4]


LOSSES = {
    "table": ("GRANT SELECT ON orders TO alice", "REVOKE SELECT ON orders FROM alice"),
    "public": ("GRANT SELECT ON orders TO PUBLIC", "REVOKE SELECT ON orders FROM PUBLIC"),
    "column": ("GRANT SELECT (id, tenant, status, amount) ON orders TO alice",
               "REVOKE SELECT (status) ON orders FROM alice"),
    "membership": ("GRANT SELECT ON orders TO staff; GRANT staff TO alice",
                   "REVOKE staff FROM alice"),
    "predefined role": ("GRANT pg_read_all_data TO alice", "REVOKE pg_read_all_data FROM alice"),
    "schema": ("GRANT SELECT ON orders TO alice", "REVOKE USAGE ON SCHEMA public FROM PUBLIC"),
    "superuser": ("ALTER ROLE alice SUPERUSER", "ALTER ROLE alice NOSUPERUSER"),
    "ownership": ("ALTER TABLE orders OWNER TO alice", "ALTER TABLE orders OWNER TO bob"),
    "superuser under a policy": (
        f"GRANT SELECT ON orders TO alice; ALTER ROLE alice SUPERUSER; {POLICY}",
        "ALTER ROLE alice NOSUPERUSER"),
}


@pytest.mark.parametrize("script", ["{revoke}", "{revoke}; {write}", "{write}; {revoke}"],
                         ids=["alone", "then a write", "after a write"])
@pytest.mark.parametrize("loss", LOSSES)
def test_lost_access_ends_a_subscription(db, alice, loss, script):
    grant, revoke = LOSSES[loss]
    db.sql(grant)
    hers, other = alice.live("orders"), db.live("orders")
    db.sql(script.format(revoke=revoke, write=SECRET))
    assert_lost_access(hers)
    other.news()
    assert db.subscribed() == [other.id]


@pytest.mark.parametrize("open_writer", [False, True], ids=["later writer", "open writer"])
@pytest.mark.parametrize("loss", ["membership", "superuser", "table", "column"])
def test_no_later_commit_is_delivered_under_the_old_terms(db, alice, loss, open_writer):
    """Roles are changed from another database, whose transactions this decoder skips."""
    grant, revoke = LOSSES[loss]
    db.sql(grant)
    sub, writer = alice.live("orders"), db.connect()
    if open_writer:
        writer.sql(f"BEGIN; {SECRET}")
    (db.sql if "orders" in revoke else db.outside)(revoke)
    writer.sql("COMMIT" if open_writer else SECRET)
    assert_lost_access(sub)


@pytest.mark.parametrize("request_", ["subscribe", "resend", "bind"])
def test_rows_are_not_loaded_once_access_is_lost(db, alice, request_):
    db.sql("GRANT SELECT ON orders TO staff; GRANT staff TO alice")
    sub = alice.subscribe("orders", bind_on="tenant")
    if request_ != "subscribe":
        assert sub.news() == "ready"
    sub.bind(1)
    if request_ == "resend":
        sub.resend()
    db.outside("REVOKE staff FROM alice")
    assert sub.news().endswith("end access") and not any(event.new for event in sub.events)


def test_a_new_column_is_not_sent_without_the_right_to_read_it(db, alice):
    db.sql(LOSSES["column"][0])
    wide, narrow = alice.live("orders"), alice.live("orders", columns=["status"])
    db.sql(f"ALTER TABLE orders ADD pin int DEFAULT 1234; {SECRET}")
    assert wide.news().removeprefix("reset schema, ") == "end access"
    assert "add 4" in narrow.news()


def test_other_grants_end_nothing(db, alice):
    db.sql("GRANT SELECT ON orders TO alice, bob, staff; GRANT staff TO alice")
    sub = alice.live("orders", "tenant = 1")
    db.sql(f"REVOKE SELECT ON orders FROM alice, bob; ALTER ROLE bob NOLOGIN; {SECRET}")
    assert "add 4" in sub.news() and sub.state == "ready"


def test_a_dropped_subscriber_gets_nothing_more(db):
    db.sql("GRANT SELECT ON orders TO PUBLIC; SET ROLE bob")
    sub = db.subscribe("orders")
    db.sql("RESET ROLE")
    assert sub.news().endswith("ready")
    db.outside("DROP ROLE bob")
    db.sql(SECRET)
    assert_lost_access(sub)


def test_a_channel_and_its_subscriptions_belong_to_their_owner(db, alice, bob):
    db.sql("GRANT SELECT ON orders TO alice, bob")
    alice.call("create_channel", "c")
    sub = alice.subscribe("orders", "status = 'open'", bind_on="tenant", channel="c")
    sub.bind(1)
    own = alice.subscribe("orders")
    for call in ["receive('c')", "drop_channel('c')", "subscribe('orders', channel => 'c')",
                 f"bind({sub.id}, 2)", f"unbind({sub.id}, 1)", f"resend({sub.id})",
                 f"unsubscribe({sub.id})", f"unsubscribe({own.id})", "drop_slot()"]:
        with fails(NOT_ALLOWED):
            bob.sql(f"SELECT pushidx.{call}")

    def seen_by(session):
        return (session.column("SELECT id FROM pushidx.subscriptions ORDER BY id"), *session.sql(
            "SELECT pushidx.candidates(o), pushidx.matches(o) FROM orders o WHERE id = 1")[0])

    assert (sub.news(), seen_by(bob)) == ("add 1, ready", ([],) * 3)
    assert bob.sql("SELECT FROM pushidx.channels WHERE name = 'c'") == []
    db.sql("GRANT alice TO bob")
    assert seen_by(alice) == seen_by(bob) == ([sub.id, own.id],) * 3
    db.sql(SECRET.replace("secret", "open"))
    db.call("sync")
    assert [event.key for event in bob.peek("c")] == [{"id": 4}]


def test_a_gateway_subscribes_for_its_users_into_its_own_channel(db, alice):
    db.sql("ALTER ROLE alice NOINHERIT; GRANT bob TO alice; GRANT SELECT ON orders TO bob")
    alice.call("create_channel", "c")
    alice.sql("SET ROLE bob")
    sub = alice.subscribe("orders", "tenant = 1", channel="c")
    with fails(NOT_ALLOWED):
        alice.receive("c")
    alice.sql("RESET ROLE")
    assert sub.news() == "add 1, add 2, ready"
    assert db.value("SELECT subscriber::text FROM pushidx.subscriptions") == "bob"
    db.sql(f"REVOKE SELECT ON orders FROM bob; {SECRET}")
    assert_lost_access(sub)


def test_a_lesser_role_cannot_read_the_connections_own_channel(db):
    db.sql("GRANT SELECT ON orders TO alice; SET ROLE alice")
    assert db.subscribe("orders", "id = 1").news() == "add 1, ready"
    db.sql("RESET ROLE")
    sub = db.subscribe("orders", "id = 2")
    db.sql("SET ROLE alice")
    with fails(NOT_ALLOWED):
        db.receive()
    db.sql("RESET ROLE")
    assert sub.news() == "add 2, ready"


def test_ordinary_roles_cannot_write_pushidxs_tables_or_raise_their_limits(db, alice):
    # A role may delete its own saved states, which a policy keeps it to.  What it restores goes
    # into tables that stay empty, whose triggers check each row.
    assert db.column("""SELECT oid::regclass::text FROM pg_class
        WHERE relnamespace = 'pushidx'::regnamespace AND relkind = 'r'
        AND (has_table_privilege('alice', oid, 'UPDATE, TRUNCATE')
             OR has_table_privilege('alice', oid, 'INSERT')
                AND relname NOT IN ('dumped_states', 'dumped_channels')
             OR has_table_privilege('alice', oid, 'DELETE') AND NOT relrowsecurity)""") == []
    for name in ("max_subscriptions", "max_scan_subscriptions"):
        with fails(NOT_ALLOWED):
            alice.sql(f"SET pushidx.{name} = 1000000")
