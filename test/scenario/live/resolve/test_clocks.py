"""The clock advances in filters and policies, and runs them only when a verdict can turn.

No test says how soon anything happens.  Each waits for a moment to pass, or uses one that is days
away, or that lies between a write and its commit.
"""

import random

import pytest

from client import canonical, until
from tenancy import ME, protect, user

# A zone in which it is about noon, so that the date does not change during a test.
NOON = """SELECT set_config('TimeZone',
    (extract(hour FROM now() AT TIME ZONE 'UTC') - 12) * -1 || '', false)"""
MEMBER = f"SELECT room FROM members WHERE who = {ME} AND until > now()"


@pytest.fixture(autouse=True)
def posts(db):
    db.sql(f"""
        CREATE TABLE posts (id int PRIMARY KEY, room int, at timestamptz, local timestamp,
                            body text);
        CREATE TABLE members (who text, room int, until timestamptz, PRIMARY KEY (who, room));
        INSERT INTO posts VALUES (1, 1, now() + '10 days', now() + '10 days'),
                                 (2, 1, now() - interval '10 days', now() - interval '10 days');
        INSERT INTO members VALUES ('ann', 1, now() + '10 days');
        CREATE FUNCTION is_member(r int) RETURNS bool LANGUAGE sql SECURITY DEFINER
            AS $$ SELECT r IN ({MEMBER}) $$;
        CREATE FUNCTION is_due(timestamptz) RETURNS bool STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 <= now(); END';
        CREATE VIEW rooms WITH (security_invoker) AS {MEMBER};
        CREATE FUNCTION list_rooms() RETURNS int[] STABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN ARRAY({MEMBER}); END $$;
        GRANT SELECT ON posts, members, rooms TO alice, bob;
        SELECT pushidx.watch('posts'), pushidx.watch('members')""")


def subscriber(db, role="alice"):
    session = user(db, role, who="ann")
    session.sql(NOON)
    return session


def follow(session, filter=None, params=None):
    return session.subscribe("posts", filter, params, columns=["room", "body"])


def settle(*subs):
    """Wait until each subscription holds the rows of its query, and forget the events."""
    for sub in subs:
        until(lambda: (sub.session.drain(), sub.state == "ready"
                       and canonical(sub.rows.values()) == canonical(sub.query()))[1])
        assert "reset" not in [event.op for event in sub.unread], sub.filter
        sub.unread = []


def runs(db, *subs):
    counts = dict(db.sql("SELECT id, refreshes FROM pushidx.subscriptions"))
    return [counts[sub.id] for sub in subs]


def pass_moment(db, query):
    until(lambda: db.value(f"SELECT clock_timestamp() > ({query})"))


def shown(sub, id):
    return [event.op for event in sub.unread if event.new is not None and event.key == {"id": id}]


def test_filters(db):
    ann = subscriber(db)
    due, fresh = follow(ann, "at <= now()"), follow(ann, "at IS NULL OR at > current_timestamp")
    members = [follow(ann, filter) for filter in
               (f"room IN ({MEMBER})", "room IN (TABLE rooms)", "is_member(room)")]
    exact = [due, fresh, *members, follow(ann, "at > now() - $1", ["1 hour"]),
             follow(ann, "coalesce(local, 'infinity') < now() - interval '1 day'"),
             follow(ann, "at::date >= current_date"), follow(ann, "now() > '2001-1-1' AND id > 1")]
    exact[5].filter = "at > now() - $1::interval"
    ticking = [follow(ann, "is_due(at)"), follow(ann, "least(at, now()) = at")]
    members.append(follow(ann, "room = ANY (list_rooms())"))
    settle(*exact, *ticking, members[-1])
    assert ann.notices == []

    # Rows that turn later than the next one, or never, are routed with no run.
    before, tick = runs(db, *exact), runs(db, *ticking)[0]
    db.sql("""INSERT INTO posts VALUES (3, 1, now() + '20 days', now() + '20 days'),
        (4, 1, now() - interval '20 days', now() - interval '20 days'), (5, 1, 'infinity', NULL)""")
    until(lambda: runs(db, *ticking)[0] > tick + 1)
    settle(*exact)
    assert runs(db, *exact) == before

    # This row's time is later than any predicate's, and earlier than its commit.
    with db.conn.transaction():
        db.sql("INSERT INTO posts VALUES (6, 1, clock_timestamp())")
    ann.drain()
    assert [shown(sub, 6) for sub in (due, *ticking, fresh)] == [["add"]] * 3 + [[]]

    db.sql("""INSERT INTO posts VALUES (7, 1, now() + '0.1 s');
              UPDATE members SET until = now() + '0.1 s'""")
    ann.drain()
    pass_moment(db, "SELECT until FROM members")
    db.sql("INSERT INTO posts (id, room) VALUES (8, 1)")
    ann.drain()
    assert [shown(sub, 8) for sub in members] == [[]] * 4
    settle(*exact, *ticking, members[-1])
    assert (7,) in due.rows and (7,) not in fresh.rows and not members[0].rows


def test_a_clock_that_is_not_written_as_one(db):
    db.sql("CREATE FUNCTION mislabelled() RETURNS timestamptz IMMUTABLE RETURN now()")
    ann = subscriber(db)
    ann.sql("SET app.since = 'now'")
    exact = [follow(ann, filter) for filter in (
        "at < 'now'", "at < (SELECT now())", "id IN (SELECT id FROM posts WHERE at < 'now')",
        "at > 'yesterday' AND at < 'now' AND local < 'Tomorrow'")]
    exact.append(follow(ann, "at < $1", ["now"]))
    ticking = [follow(ann, filter) for filter in (
        "at <@ '(,now]'::tstzrange", "at < 'now'::text::timestamptz", "at < mislabelled()",
        "at < current_setting('app.since')::timestamptz")]
    words = [follow(ann, "body = 'now'"), follow(ann, "body = $1", ["today"])]
    settle(*exact, *ticking, *words)
    before = runs(db, *exact)
    db.sql("INSERT INTO posts VALUES (3, 1, now() + '20 days', NULL, 'now')")
    settle(*exact, *words)
    assert runs(db, *exact) == before

    db.sql("INSERT INTO posts VALUES (4, 1, now() + '0.1 s', '2001-1-1', 'today')")
    pass_moment(db, "SELECT at FROM posts WHERE id = 4")
    settle(*exact, *ticking, *words)
    assert all((4,) in sub.rows for sub in exact + ticking)
    assert runs(db, *words) == [None, None]


def test_a_policys_timer_tells_nothing_of_hidden_rows(db):
    protect(db, "room = 1 AND at > now()", "posts", "expiry", "TO alice")
    protect(db, "at <= now()", "posts", "embargo", "TO bob")
    ann, bob = subscriber(db), subscriber(db, "bob")
    expiring = [follow(ann), follow(ann, "local < now()")]
    guesses = [follow(bob, f"body = '{word}'") for word in ("right", "wrong")]
    settle(*expiring, *guesses)

    before = runs(db, *expiring)
    db.sql("INSERT INTO posts VALUES (3, 2, now() + '0.1 s', now() + '0.1 s', 'right')")
    pass_moment(db, "SELECT at FROM posts WHERE id = 3")
    settle(*expiring, *guesses)
    assert list(guesses[0].rows) == [(3,)] and runs(db, *expiring) == before

    # Whether a hidden row causes a run depends neither on a guess nor on the row's time.
    for id, wait in (4, "1 day"), (5, "100 days"):
        before = runs(db, *guesses)
        db.sql("INSERT INTO posts VALUES (%s, 2, now() + %s, NULL, 'right')", id, wait)
        settle(*guesses)
        assert all(now > then for now, then in zip(runs(db, *guesses), before))

    db.sql("""INSERT INTO posts VALUES (6, 1, clock_timestamp());
              UPDATE posts SET at = now() + '0.1 s' WHERE id = 1""")
    ann.drain()
    assert shown(expiring[0], 6) == []
    pass_moment(db, "SELECT at FROM posts WHERE id = 1")
    settle(*expiring)
    assert not expiring[0].rows


POLICIES = [
    "true", "at > now()", "at <= now()", f"room IN ({MEMBER}) OR at > now() - interval '0.3 s'",
    "is_member(room) AND at <= now() AND local > now()", "is_due(at) OR room = 2",
    "CASE WHEN room = 1 THEN at < now() ELSE local > localtimestamp END",
]
FILTERS = [
    None, "at <= now()", "room = 1 AND local > now()", "(at > now()) = (local > now())",
    "at + interval '0.2 s' > now() AND upper(body) <> 'A'", "is_member(room)", "NOT is_due(at)",
    "at > (SELECT now())", "(SELECT max(until) FROM members) > now() OR room = 2",
]


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
def test_random_times(db, policy):
    """Every time lies within a second of its write, so at last the results stand still."""
    rng = random.Random(policy)
    protect(db, policy, "posts")
    db.sql("TRUNCATE posts")
    ann = subscriber(db)
    db.sql(NOON)
    subs = [follow(ann, filter) for filter in FILTERS]
    settle(*subs)

    def soon():
        return f"now() + interval '{rng.randrange(-300, 900)} ms'"

    for _ in range(2):
        for _ in range(60):
            id, room = rng.randrange(15), rng.randrange(1, 4)
            db.sql(rng.choice([
                *[f"""INSERT INTO posts VALUES ({id}, {room}, {soon()}, {soon()}, 'b')
                      ON CONFLICT (id) DO UPDATE SET at = excluded.at, room = {room}"""] * 3,
                f"UPDATE posts SET body = '{rng.choice('ab')}' WHERE id = {id}",
                f"DELETE FROM posts WHERE id = {id}",
                f"""INSERT INTO members VALUES ('ann', {room}, {soon()})
                    ON CONFLICT (who, room) DO UPDATE SET until = excluded.until"""]))
            ann.receive(timeout="10ms")
        db.sql("INSERT INTO members VALUES ('ben', 0, now() + '1.3 s')")
        pass_moment(db, "SELECT until FROM members WHERE who = 'ben'")
        settle(*subs)
        db.sql("DELETE FROM members WHERE who = 'ben'")
