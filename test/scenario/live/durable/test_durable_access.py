"""Policies, subqueries and privileges of durable subscriptions, through crashes and restores."""

import pytest

from client import NOT_ALLOWED, fails, until
from outages import (TORTURE, after_reset, await_pause, crash, dump_and_restore, insert, live,
                     pause, since_reset, subscribe)

pytestmark = pytest.mark.usefixtures("durable")

MINE = "tenant IN (SELECT tenant FROM members WHERE who = {})"
CLAIM = "current_setting('app.who', true)"
SECRET = "INSERT INTO orders VALUES (9, {}, 'secret'); DELETE FROM orders WHERE id = 9"
MOVED = "add 3, remove 1, remove 2"
points = pytest.mark.parametrize("point", ["decoder", "applier"])


@pytest.fixture(autouse=True)
def policy(db, orders):
    db.sql(f"""CREATE TABLE members (who text, tenant int, PRIMARY KEY (who, tenant));
               INSERT INTO members VALUES ('ann', 1), ('ben', 2); SELECT pushidx.watch('members');
               GRANT SELECT ON orders, members TO staff; GRANT staff TO alice;
               ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
               CREATE POLICY p ON orders USING ({MINE.format(CLAIM)})""")


def on_behalf_of(db, who, **options):
    """Subscribe as a gateway does, and have the fold checked against what the policy means."""
    with db.conn.transaction():
        db.sql("SET LOCAL ROLE alice; SELECT set_config('app.who', %s, true)", who)
        sub = subscribe(db, **options)
    sub.filter = MINE.format(f"'{who}'")
    assert sub.news().endswith("ready")
    return sub


def difference(sub):
    """The news, in an order that does not depend on a plan."""
    return ", ".join(sorted(sub.news().split(", ")))


def assert_no_secret(sub):
    assert "secret" not in str(sub.events)


@pytest.mark.parametrize("point", [None, "decoder", "applier"])
def test_a_crash_brings_no_reset_if_the_terms_are_the_same(db, point):
    ann, ben = on_behalf_of(db, "ann"), on_behalf_of(db, "ben", initial=False)
    filtered = live(db, MINE.format("'ann'"))
    if point:
        pause(db, point)
    insert(db, 4), insert(db, 5, tenant=2)
    db.sql("INSERT INTO members VALUES ('cy', 1)")
    crash(db)
    insert(db, 6), insert(db, 7, tenant=2)
    assert [s.news() for s in (ann, ben, filtered)] == [
        "add 4, add 6", "add 5, add 7", "add 4, add 6"]
    db.sql("UPDATE members SET tenant = 2 WHERE who = 'ann'")
    assert difference(ann) == difference(filtered) == (
        "add 3, add 5, add 7, remove 1, remove 2, remove 4, remove 6")
    assert ben.news() == ""


def test_renewed_terms_are_the_ones_restored(db):
    ann = on_behalf_of(db, "ann")
    db.sql("UPDATE members SET tenant = 2 WHERE who = 'ann'")
    assert difference(ann) == MOVED
    crash(db)
    insert(db, 4), insert(db, 5, tenant=2)
    assert ann.news() == "add 5"


LOSSES = {
    "membership": ("DELETE FROM members WHERE who = 'ann'",
                   "INSERT INTO members VALUES ('ann', 1)"),
    "policy": ("CREATE POLICY no ON orders AS RESTRICTIVE USING (false)",
               "DROP POLICY no ON orders"),
    "grant": ("REVOKE SELECT ON orders FROM staff", "GRANT SELECT ON orders TO staff"),
    "role": ("REVOKE staff FROM alice", "GRANT staff TO alice"),
}


@pytest.mark.torture
@pytest.mark.parametrize("point", ["decoder", "applier"] if TORTURE else ["decoder"])
@pytest.mark.parametrize("regained", [False, True], ids=["lost", "lost and regained"])
@pytest.mark.parametrize("loss", LOSSES)
def test_replay_shows_nothing_written_while_access_was_lost(db, point, loss, regained):
    ann = on_behalf_of(db, "ann", initial=False)
    pause(db, point)
    insert(db, 4)
    await_pause(db)
    db.sql(LOSSES[loss][0])
    db.sql(SECRET.format(1))
    if regained:
        db.sql(LOSSES[loss][1])
    crash(db)
    news = ann.news()
    assert news.endswith(("ready", "end access"))
    assert loss != "membership" or news == "add 4, ready"
    assert_no_secret(ann)
    insert(db, 5)
    assert ann.news() == "add 5" * (regained and ann.state == "ready")


@points
@pytest.mark.parametrize("gain", ["INSERT INTO members VALUES ('ann', 2)",
                                  "ALTER TABLE orders DISABLE ROW LEVEL SECURITY"])
def test_replay_shows_nothing_written_before_access_was_gained(db, point, gain):
    ann = on_behalf_of(db, "ann")
    pause(db, point)
    db.sql(SECRET.format(2))
    db.sql(gain)
    crash(db)
    ann.filter = None
    if "members" in gain:
        assert ann.news() == "add 3"
    else:
        assert after_reset(ann) == "add 1, add 2, add 3, ready"
    assert_no_secret(ann)


def test_a_crash_in_mid_catch_up_leaves_no_old_terms_in_force(db):
    ann = on_behalf_of(db, "ann")
    pause(db, "refresh")
    db.sql("UPDATE members SET tenant = 2 WHERE who = 'ann'")
    await_pause(db)
    db.sql("CHECKPOINT")
    crash(db)
    db.sql(SECRET.format(1))
    assert difference(ann) == MOVED
    assert_no_secret(ann)


def test_a_filter_that_reads_the_clock_is_recovered_without_a_reset(db):
    db.sql("CREATE TABLE tasks (id int PRIMARY KEY, due timestamptz)")
    db.call("watch", "tasks")
    db.sql("INSERT INTO tasks VALUES (1, '2000-01-01'), (2, '3000-01-01')")
    due = db.live("tasks", "due <= now()", channel="c")
    pause(db, "decoder")
    db.sql("INSERT INTO tasks VALUES (3, now())")
    crash(db)
    assert due.news() == "add 3"


def test_terms_that_changed_while_there_was_no_slot_apply(db):
    ann = on_behalf_of(db, "ann")
    db.call("drop_slot")
    db.sql("UPDATE members SET tenant = 2 WHERE who = 'ann'")
    crash(db)
    db.sql(SECRET.format(1))
    assert after_reset(ann) == "add 3, ready"
    assert_no_secret(ann)


@pytest.mark.parametrize("outage", [crash, dump_and_restore])
def test_owners_subscribers_and_claims_are_kept(db, outage):
    ann, ben = on_behalf_of(db, "ann"), on_behalf_of(db, "ben")
    db.connect("bob").call("create_channel", "his", durable=True)
    db.sql("ALTER ROLE alice RENAME TO carol; CREATE ROLE alice SUPERUSER")
    try:
        outage(db)
        ann.news(), ben.news()
        db.sql("UPDATE members SET tenant = 3 - tenant")
        assert (difference(ann), difference(ben)) == (MOVED, "add 1, add 2, remove 3")
        assert db.column("SELECT subscriber::text FROM pushidx.subscriptions") == ["carol"] * 2
    finally:
        db.outside("DROP ROLE alice; ALTER ROLE carol RENAME TO alice")
    bob = db.connect("bob")
    assert bob.peek("his") == []
    with fails(NOT_ALLOWED):
        bob.peek("c")


@pytest.mark.parametrize("outage", [crash, dump_and_restore])
def test_a_new_role_does_not_inherit_from_a_dropped_one_of_its_name(db, outage):
    ann = on_behalf_of(db, "ann")
    db.call("drop_slot")
    db.sql("DROP ROLE alice; CREATE ROLE alice LOGIN IN ROLE staff")
    outage(db)
    assert since_reset(ann) == "end access"
    assert ann.id not in db.subscribed()


def test_a_feed_is_told_when_its_earlier_access_cannot_be_worked_out(db):
    """The history does not say which memberships a TRUNCATE has removed."""
    feed, rows = on_behalf_of(db, "ann", initial=False), on_behalf_of(db, "ann")
    with db.paused_decoder():
        db.sql("INSERT INTO members VALUES ('ann', 3)")
        db.sql(SECRET.format(2)), insert(db, 4, tenant=2)
        db.sql("TRUNCATE members; INSERT INTO members VALUES ('ann', 2)")
    assert feed.news() == "add 4, ready" and "net effect" in feed.events[-1].detail
    assert difference(rows) == "add 3, add 4, remove 1, remove 2"
    assert_no_secret(feed)

    pause(db, "decoder")
    db.sql("TRUNCATE members; INSERT INTO members VALUES ('ann', 1)")
    crash(db)
    assert (feed.news(), rows.news()) == (
        "reset restart, ready", "reset restart, add 1, add 2, ready")


def test_a_late_channel_gets_what_its_paced_feed_was_behind_by(db):
    """The lock outlasts the server, so the channel is recovered only after its release."""
    ann = on_behalf_of(db, "ann", initial=False)
    pause(db, "decoder")
    db.sql("INSERT INTO members VALUES ('ann', 2)"), insert(db, 4, tenant=2)
    db.sql("DELETE FROM members WHERE tenant = 2"), insert(db, 5, tenant=2), insert(db, 6)
    db.sql("BEGIN; LOCK members; PREPARE TRANSACTION 'locker'")
    db.configure(faults=None, filter_timeout="50ms")
    until(lambda: [event for event in db.receive("c") if event.cause == "paced"])
    db.configure(filter_timeout=None)
    crash(db)
    db.decoder()
    db.sql("COMMIT PREPARED 'locker'")
    assert ann.news() == "ready, add 4, add 6, ready, ready"
    assert [event.cause for event in ann.events if event.op == "ready"] == [
        "paced", "refresh", None]
