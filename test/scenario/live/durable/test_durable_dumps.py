"""Who may dump and restore durable channels and rules, and restores that lack something."""

import json
import subprocess

import pytest

from client import BAD_ARGUMENT, NOT_ALLOWED, NOT_SET_UP, describe, fails, until
from outages import ROWS, after_reset, crash, dump, insert, live, reconnect, recreate, run

pytestmark = pytest.mark.usefixtures("durable")

PAIRS = "SELECT a.id a, b.id b FROM orders a JOIN orders b USING (tenant) WHERE a.id <> b.id"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def attempt(db, program, *args):
    """Run a client program that may complain, and return the complaints."""
    return subprocess.run([db.server.bin(program), "-d", db.name, *args], text=True,
                          env=db.server.environment(), capture_output=True).stderr


def restore(db, archive, *options, without=()):
    """Restore into an empty database, leaving out the entries whose names have these words."""
    listing = db.server.directory / "listing"
    entries = run(db.server, "pg_restore", "-l", archive).splitlines()
    listing.write_text("\n".join(e for e in entries if not any(word in e for word in without)))
    recreate(db)
    complaints = attempt(db, "pg_restore", "-L", listing, *options, archive)
    reconnect(db)
    return complaints


def dormant(db):
    db.call("sync")
    ids = db.column("SELECT id FROM pushidx.dormant_subscriptions ORDER BY id")
    advice = db.column("SELECT advice FROM pushidx.check_setup() WHERE advice ~ 'dormant'")
    assert bool(ids) == bool(advice) and all(f"{id} on " in advice[0] for id in ids)
    return ids


def as_alice(db, *args, **options):
    """A subscription of alice's in the superuser's channel, and her policy's meaning."""
    with db.conn.transaction():
        db.sql("SET LOCAL ROLE alice")
        sub = db.subscribe("orders", *args, channel="c", **options)
    sub.filter = "tenant = 1"
    sub.news()
    return sub


def make_rule(db):
    db.call("create_rule", "r", "orders", "orders", "src.tenant = dst.tenant")
    db.call("sync")


def rule_state(db):
    db.call("sync")
    state = db.value("SELECT state FROM pushidx.rules")
    if state == "current":
        assert sorted(db.sql("SELECT src_id, dst_id FROM r")) == sorted(db.sql(PAIRS))
    return state


@pytest.fixture
def secured(db, durable):
    """alice sees tenant 1, by way of a table that has a policy of its own."""
    db.sql("""CREATE TABLE members (who name, tenant int, PRIMARY KEY (who, tenant));
        INSERT INTO members VALUES ('alice', 1), ('bob', 2); SELECT pushidx.watch('members');
        GRANT SELECT ON orders, members TO alice;
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY; ALTER TABLE members ENABLE ROW LEVEL SECURITY;
        CREATE POLICY p ON orders USING (tenant IN (SELECT tenant FROM members));
        CREATE POLICY p ON members USING (who = current_user)""")


def test_a_user_dumps_and_restores_what_is_hers(db):
    db.sql("GRANT CREATE ON SCHEMA public TO alice; ALTER TABLE orders OWNER TO alice")
    live(db, "status <> 'not for alice'")
    alice = db.connect("alice")
    alice.call("create_channel", "hers", durable=True)
    sub = live(alice, "amount > 0", channel="hers", bind_on="tenant")
    sub.bind(1)
    sub.news()
    make_rule(alice)
    alice.sql("ALTER TABLE orders RENAME amount TO total; ALTER TABLE orders ADD note json")
    sub.filter = "total > 0"
    sub.news()
    alice.sql(r"""INSERT INTO orders VALUES (4, 1, 'open', 1, '"\u0000"')""")
    db.call("sync")

    script = db.server.directory / "hers.sql"
    assert "leaves out 1 " in attempt(db, "pg_dump", "-vU", "alice", "--no-comments", "-f", script)
    assert "not for alice" not in script.read_text()
    recreate(db)
    run(db.server, "psql", "-Xqc", "CREATE EXTENSION pushidx; GRANT ALL ON SCHEMA public TO alice",
        db.name)
    assert "ERROR" not in attempt(db, "psql", "-Xq", "-U", "alice", "-f", script)
    reconnect(db)
    assert after_reset(sub) == "add 1, add 2, add 4, ready"
    assert describe(sub.events).startswith("add 4, reset restart")
    assert db.sql("SELECT name, owner::text FROM pushidx.channels WHERE name !~ 'rule'") == [
        ("hers", "alice")]
    insert(db, 5)
    assert rule_state(db) == "current"


@pytest.mark.parametrize("dumper", ["alice", slow("postgres")])
def test_a_plain_filter_is_restored_without_the_claims_of_another_login(db, dumper):
    db.sql("GRANT SELECT ON orders TO alice; CREATE SCHEMA s; GRANT USAGE ON SCHEMA s TO alice;"
           "CREATE FUNCTION s.big(int) RETURNS bool IMMUTABLE RETURN $1 > 2")
    alice = db.connect("alice")
    alice.call("create_channel", "hers", durable=True)
    with db.conn.transaction():
        db.sql("SET LOCAL ROLE alice; SET LOCAL app.token = 'hush'; SET LOCAL search_path = s")
        id = db.value("SELECT pushidx.subscribe('public.orders', 'big(id)', channel => 'hers')")
    rows = db.connect(dumper).sql(
        "SELECT kind, attributes::text FROM pushidx_internal.dump_rows() WHERE kind <> 'event'")
    assert ("hush" in str(rows)) == (dumper == "postgres")

    alice.call("drop_channel", "hers")
    db.call("sync")
    for kind, attributes in rows[next(n for n, row in enumerate(rows) if "hers" in row[1]):]:
        alice.sql("INSERT INTO pushidx.dumped_channels VALUES (%s, %s)", kind, attributes)
        if kind == "end":
            break
    assert dormant(db) == [] and db.subscribed() == [id]
    assert [e.key for e in alice.peek("hers") if e.op == "add"] == [{"id": 3}]
    assert "hush" not in str(db.sql("SELECT claims FROM pushidx.durable_subscriptions"))


class Forger:
    """Rows as a dump has them, from a user who alters them."""

    def __init__(self, db, tbl="orders"):
        db.sql(f"GRANT SELECT ON {tbl} TO alice")
        self.session = db.connect("alice")
        self.session.call("create_channel", "hers", durable=True)
        self.id = self.session.live(tbl, channel="hers").id
        self.rows = {kind: json.loads(text) for kind, text in self.session.sql(
            "SELECT kind, attributes::text FROM pushidx_internal.dump_rows()")}
        self.session.call("drop_channel", "hers")
        db.call("sync")

    def send(self, kind, /, **changes):
        self.session.sql("INSERT INTO pushidx.dumped_channels VALUES (%s, %s)", kind,
                         json.dumps({**self.rows.get(kind, {}), **changes}))


def test_nobody_restores_a_subscription_as_another(db):
    victim, forger = live(db), Forger(db)
    forger.send("channel", owner="postgres")
    forger.send("subscription", id=5000, subscriber="postgres")
    forger.send("subscription", id=5001, renewable=True,
                claims=["Session_Authorization", "postgres"])
    forger.send("subscription", id=victim.id, claims=["exit_on_error", "on"])
    forger.send("end")
    forger.send("channel", name="c")
    forger.send("subscription", id=5002)
    forger.send("end")
    forger.send("rename", id=5003, tbl="public.orders", old_name="tenant", new_name="amount")
    db.call("sync")
    events = forger.session.peek("hers")
    assert {event.op for event in events} == {"reset", "end"}
    assert sorted(e.subscriptions[0] for e in events if e.op == "end") == [victim.id, 5000, 5001]
    assert db.subscribed() == [victim.id] and db.sql("TABLE pushidx.durable_renames") == []
    insert(db, 4)
    assert victim.news() == "add 4" and live(db).id > 5003


def test_a_restore_takes_no_name_from_a_channel_that_was_made_meanwhile(db):
    forger = Forger(db)
    with forger.session.conn.transaction():
        forger.send("channel", name="gateway")
        forger.send("end")
        db.call("create_channel", "gateway")
    db.call("sync")
    assert live(db, channel="gateway")
    with fails(NOT_ALLOWED):
        forger.session.peek("gateway")
    assert "gateway" in db.value("SELECT advice FROM pushidx.check_setup() WHERE NOT ok")


def test_a_restore_keeps_no_lock_for_each_channel(db):
    forger = Forger(db)
    with forger.session.conn.transaction():
        for name in "abde":
            forger.send("channel", name=name)
            forger.send("end")
        assert db.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = %s",
                      forger.session.pid) == []


def test_rows_that_no_dump_has_are_refused(db):
    forger = Forger(db)
    tail = forger.rows["channel"]["tail"]
    for changes in ({"name": "pushidx rule 9"}, {"name": "x" * 64}, {"format": 2},
                    {"tail": {**tail, "seq": 2**63 - 1}}, {"tail": {**tail, "bytes": -1}}):
        with fails(BAD_ARGUMENT):
            forger.send("channel", **changes)
    forger.send("channel")
    for kind, changes in [("subscription", {"claims": ["a.b", None]}), ("other", {}),
                          ("subscription", {"claims": ["a.b"]}), ("subscription", {"id": 2**62}),
                          ("step", {"kind": "b"}), ("step", {"kind": "d"}),
                          ("event", {"seq": tail["seq"] + 1})]:
        with fails(BAD_ARGUMENT):
            forger.send(kind, **changes)
    db.sql("REVOKE EXECUTE ON FUNCTION pushidx.create_channel FROM PUBLIC")
    with fails(NOT_ALLOWED):
        forger.send("channel", name="another")
    with fails(NOT_ALLOWED):
        forger.session.sql("SELECT pushidx_internal.dump_rows_for(10)")


def test_what_cannot_be_restored_ends_alone(db):
    db.sql("""CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY);
        CREATE FUNCTION other.big(int) RETURNS bool IMMUTABLE RETURN $1 > 10;
        SELECT pushidx.watch('other.t'); GRANT SELECT ON orders TO alice""")
    db.call("create_rule", "lost", "orders", "other.t", "src.id = dst.id")
    db.connect("alice").call("create_channel", "hers", durable=True)
    kept, others = live(db), [db.live("other.t", channel="c"), live(db, "other.big(amount)"),
                              as_alice(db, "tenant = 1")]
    db.sql("INSERT INTO other.t VALUES (1)")
    db.call("sync")
    archive = dump(db, "-Fc", "-N", "other")
    recreate(db)
    db.outside("DROP ROLE alice")
    assert 'channel "hers" is restored as that of role postgres' in restore(db, archive, "-v")

    assert after_reset(kept) == ROWS
    assert [after_reset(sub) for sub in others] == ["end schema", "end schema", "end access"]
    assert describe(others[0].events).startswith("add 1, ")
    assert [sub.events[-1].detail for sub in others] == [
        "table other.t was not restored", 'schema "other" does not exist',
        "role alice was not restored"]
    assert db.sql("SELECT state, last_error ~ 'not restored' FROM pushidx.rules") == [
        ("failed", True)]
    assert dormant(db) == [] and db.peek("hers") == []


@pytest.mark.parametrize("missing, rest", [
    ("ROW SECURITY public orders", "ALTER TABLE orders ENABLE ROW LEVEL SECURITY"),
    ("ROW SECURITY public members", "ALTER TABLE members ENABLE ROW LEVEL SECURITY"),
    ("ACL public TABLE members", "GRANT SELECT ON members TO alice"),
    ("TRIGGER public members", "SELECT pushidx.watch('members')"),
    slow("POLICY public members", "CREATE POLICY p ON members USING (who = current_user)"),
    slow("ACL public TABLE orders", "GRANT SELECT ON orders TO alice"),
], ids=["security", "security of a subquery", "grant of a subquery", "watch", "policy", "grant"])
def test_a_subscription_waits_for_the_rest_of_its_restore(db, secured, missing, rest):
    hers, sibling = as_alice(db), live(db)
    restore(db, dump(db, "-Fc"), without=[missing])
    assert after_reset(sibling) == ROWS and hers.news() == "" and dormant(db) == [hers.id]
    db.sql(rest)
    assert after_reset(hers) == "add 1, add 2, ready" and dormant(db) == []


def test_its_owner_can_wake_or_remove_a_dormant_subscription(db, secured):
    woken, removed, refused = as_alice(db), as_alice(db, bind_on="tenant"), as_alice(db)
    restore(db, dump(db, "-Fc"), "--no-acl")
    crash(db)
    assert dormant(db) == [woken.id, removed.id, refused.id]
    bob = db.connect("bob")
    assert bob.sql("TABLE pushidx.dormant_subscriptions") == []
    with fails(NOT_ALLOWED):
        bob.call("resend", woken.id)
    with fails(NOT_SET_UP, "dormant"):
        removed.bind(1)
    assert removed.unsubscribe() and not removed.unsubscribe()
    refused.resend()
    assert after_reset(refused) == "end access"

    db.sql("GRANT SELECT (id, tenant, status, amount) ON orders TO alice; "
           "GRANT SELECT ON members TO alice; CREATE POLICY more ON orders USING (false)")
    assert dormant(db) == [woken.id]
    woken.resend()
    assert after_reset(woken) == "add 1, add 2, ready" and db.subscribed() == [woken.id]


@pytest.mark.slow
def test_it_wakes_with_nobody_asking(db, secured):
    sub = as_alice(db)
    restore(db, dump(db, "-Fc"), without=["ACL public TABLE orders"])
    assert dormant(db) == [sub.id]
    db.sql("GRANT SELECT ON orders TO alice")
    until(lambda: db.sql("SELECT FROM pushidx.durable_events WHERE op = 'ready'"))


def test_a_rule_is_not_current_until_it_is_followed(db):
    make_rule(db)
    with db.paused_decoder():
        insert(db, 4)
        archive = dump(db, "-Fc")
    restore(db, archive, without=["TRIGGER public orders"])
    assert rule_state(db) == "waiting"
    db.call("watch", "orders")
    assert rule_state(db) == "current"


@pytest.mark.parametrize("steps", [
    slow([["-j3"]]), [["--schema-only"], ["--data-only", "--disable-triggers"]],
    [["--section=pre-data"], ["--section=data", "-j2"], ["--section=post-data", "-j3"]],
], ids=["parallel", "data alone", "sections"])
def test_any_order_of_restoring(db, secured, steps):
    sub = as_alice(db)
    make_rule(db)
    archive = dump(db, "-Fc")
    assert restore(db, archive, *steps[0]) == ""
    for options in steps[1:]:
        db.call("sync")
        run(db.server, "pg_restore", "-d", db.name, *options, archive)
    assert after_reset(sub) == "add 1, add 2, ready"
    assert 3 not in [event.key["id"] for event in sub.events if event.key]
    insert(db, 4)
    assert rule_state(db) == "current"
