"""alter_subscription() for filters."""

import random

import pytest

from client import BAD_ARGUMENT, LIMIT, NOT_ALLOWED, NOT_SET_UP, fails, texts
from outages import crash, dump_and_restore, insert, pause


def alter(sub, params=None, session=None, **options):
    named = "".join(f", {name} => %s" for name in options)
    (session or sub.session).sql(f"SELECT pushidx.alter_subscription(%s, %s::text[]{named})",
                                 sub.id, params and texts(params), *options.values())
    sub.params = params or sub.params


def live(session, *args, **options):
    """Like Session.live(), for a filter that is checked under its own session's settings."""
    sub = session.subscribe("orders", *args, **options)
    sub.oracle = session
    assert sub.news().endswith("ready")
    return sub


def listed(db, sub):
    return db.sql("SELECT params, guard, refreshes FROM pushidx.subscriptions WHERE id = %s",
                  sub.id)[0]


def unchecked(sub):
    """The news of a subscription whose settings are no longer its session's."""
    sub.strict = False
    return sub.news()


def test_a_plain_filter_gets_the_differences_and_stays_plain(db, orders):
    sub = live(db, "amount < $1", [15])
    alter(sub, [25])
    assert sub.news() == "add 2, ready" and sub.events[0].cause == "refresh"
    alter(sub, [5])
    assert sorted(sub.news().split(", ")) == ["ready", "remove 1", "remove 2"]
    assert listed(db, sub) == listed(db, live(db, "amount < $1", [5]))
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 1), (5, 1, 'open', 7)")
    assert sub.news() == "add 4"

    for options in {"params": ["05"]}, {"claims": True}, {"expires_at": "infinity"}, {}:
        alter(sub, **options)
        assert sub.news() == "ready"
    assert listed(db, sub).params == ["05"]

    with db.conn.transaction(force_rollback=True):
        db.sql("SELECT pushidx.alter_subscription(%s, ARRAY[100])", sub.id)
    with db.conn.transaction():
        new = db.subscribe("orders", "id = $1", [1])
        alter(new, [2])
    assert (sub.news(), new.news()) == ("", "add 2, ready")

    db.sql("ALTER TABLE orders RENAME amount TO total")
    sub.filter = "total < $1"
    alter(sub, [8])
    assert sub.news().endswith("add 5, ready")
    alter(sub, expires_at="2000-01-01")
    assert sub.news() == "end expired"


def test_mistakes_are_reported_at_the_call(db, orders):
    db.sql("CREATE TABLE unwatched (id int PRIMARY KEY)")
    db.configure(max_scan_subscriptions=1)
    whole = db.live("orders")
    sub = live(db, "id = 10 / $1 OR $2 AND id IN (SELECT id FROM unwatched) OR $3",
               [5, False, False])
    for sqlstate, params in [("22P02", ["x", False, False]), ("22012", [0, False, False]),
                             (BAD_ARGUMENT, [1]), (NOT_SET_UP, [5, True, False]),
                             (LIMIT, [5, False, True])]:
        with fails(sqlstate):
            alter(sub, params)
    with fails(BAD_ARGUMENT):
        alter(whole, [1])
    db.sql("SET ROLE alice")
    with fails(NOT_ALLOWED):
        alter(sub, [10, False, False])
    db.sql("RESET ROLE")
    alter(whole, claims=True)
    assert (sub.news(), whole.news()) == ("", "ready")

    db.call("watch", "unwatched")
    alter(sub, [5, True, False])
    db.sql("INSERT INTO unwatched VALUES (3)")
    assert "add 3" in sub.news()


def test_settings_keep_their_values_until_the_claims_are_taken(db, orders):
    db.sql("""ALTER TABLE orders ADD at timestamptz DEFAULT '2024-01-01 12:00+00';
              SET app.tenant = 1; SET app.base = 10""")
    apart = live(db, "tenant = current_setting('app.tenant')::int AND amount > $1", [15])
    mixed = live(db, "amount = current_setting('app.base')::int + $1", [0])
    unreached = live(db, "$1 OR tenant = current_setting('app.tenant')::int", [True])
    unset = live(db, "current_setting('app.late', true) IS NULL AND id = $1", [1])
    lacking = live(db, "id = coalesce(current_setting('app.late', true)::int, $1)", [1])
    db.sql("SET TimeZone = 'Asia/Tokyo'")
    zoned = live(db, "at = '2024-01-01 21:00' AND id = $1", [1], columns=["id"])

    db.sql("SET app.tenant = 2; SET app.base = 0; SET app.late = 3; SET TimeZone = 'UTC'")
    for sub, params, news in [(apart, [5], "add 1"), (mixed, [10], "remove 1, add 2"),
                              (unreached, [False], "remove 3"), (unset, [2], "remove 1, add 2"),
                              (zoned, [2], "remove 1, add 2")]:
        alter(sub, params)
        assert unchecked(sub) == news + ", ready"
    with fails(NOT_SET_UP, "claims => true"):
        alter(lacking, [2])
    assert db.value("SELECT current_setting('app.tenant') || current_setting('TimeZone')") == "2UTC"

    for sub in apart, mixed, unreached, unset, lacking:
        sub.strict = True
        alter(sub, claims=True)
        assert sub.news().endswith("ready") and "reset" not in [e.op for e in sub.events]


def test_an_alteration_starts_from_the_one_before_it(db, orders):
    db.call("create_channel", "c")
    other = db.connect()
    db.sql("SET app.tenant = 1")
    sub = live(db, "tenant = current_setting('app.tenant')::int AND amount > $1", [50],
               channel="c")
    db.sql("SET app.tenant = 2")
    with db.paused_decoder():
        with db.conn.transaction():
            alter(sub, claims=True)
            waiting = db.spawn(alter, sub, [5], session=other)
            db.await_wait(other, "transactionid")
        waiting.result()
    assert sub.news() == "add 3, ready"


def test_bound_values_follow_a_new_guard(db, orders):
    sub = live(db, "tenant = $1", [1], bind_on="id")
    sub.bind(1, 3, 4, 5)
    sub.news()
    with db.conn.transaction():
        alter(sub, [2])
        sub.bind(6)
    assert sub.news().startswith("remove 1, add 3, ready")
    sub.unbind(5)
    sub.bind(7)
    sub.news()
    insert(db, 4, 5, tenant=2)
    assert sub.news() == "add 4, add 6, add 7"
    assert "tenant = 2" in listed(db, sub).guard


def test_a_feed_gets_each_change_under_the_terms_of_its_commit(db, orders):
    feed = live(db, "tenant = $1", [1], initial=False)
    with db.paused_decoder():
        with db.conn.transaction():
            insert(db, 4)
            alter(feed, [2])
        db.sql("DELETE FROM orders WHERE id IN (1, 3)")
        db.sql("INSERT INTO orders VALUES (5, 2), (6, 1);"
               "UPDATE orders SET amount = 1 WHERE id = 5")
    assert feed.news() == "add 4, remove 3, add 5, edit 5, ready"
    assert (feed.events[-1].cause, feed.events[-1].detail) == ("refresh", None)

    with db.conn.transaction():
        new = db.subscribe("orders", "tenant = $1", [1], initial=False)
        alter(new, [2])
    insert(db, 7, tenant=2)
    assert "add 7" in new.news() and (new.events[0].op, new.events[0].cause) == ("ready", None)


@pytest.mark.parametrize("channel", [None, "c"])
def test_alterations_among_writes(db, durable, channel):
    rng = random.Random(17)
    db.sql("""GRANT SELECT ON orders TO alice; CREATE POLICY own ON orders TO alice
                  USING (tenant = current_setting('app.tenant')::int);
              ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
              INSERT INTO orders SELECT n, n % 3, 'open', n FROM generate_series(4, 40) n""")
    alice = db.connect("alice")
    alice.sql("SET app.tenant = 0")
    if channel:
        alice.call("create_channel", "a", durable=True)
    plain = live(db, "amount < $1", [20], channel=channel)
    secured = live(alice, "amount < $1", [20], channel=channel and "a")
    for _ in range(12):
        for _ in range(rng.randint(1, 4)):
            alice.sql(f"SET app.tenant = {rng.randrange(3)}")
            alter(secured, [rng.randrange(40)], claims=True)
            alter(plain, [rng.randrange(40)])
            db.sql("UPDATE orders SET amount = %s WHERE id %% 7 = %s",
                   rng.randrange(40), rng.randrange(7))
        for sub in plain, secured:
            assert "reset" not in sub.news() and "ready" in [e.op for e in sub.events]


@pytest.mark.slow
@pytest.mark.parametrize("is_decoded", [False, True])
def test_an_alteration_survives_a_crash(db, durable, is_decoded):
    db.sql("SET app.tenant = 1")
    plain = live(db, "amount < $1", [15], channel="c")
    frozen = live(db, "tenant = current_setting('app.tenant')::int AND amount < $1", [15],
                  channel="c")
    grown = live(db, "$1 AND id IN (SELECT max(id) FROM orders)", [False], channel="c")
    db.sql("SET app.tenant = 2")
    if not is_decoded:
        pause(db, "published")
        insert(db, 0, tenant=5)
    alter(plain, [25])
    alter(frozen, claims=True)
    alter(frozen, [35])
    alter(grown, [True])
    if is_decoded:
        db.call("sync")
    crash(db)

    db.sql("SET app.tenant = 2")
    for sub in plain, frozen, grown:
        assert sub.news().endswith("ready") and "reset" not in [e.op for e in sub.events]
    db.sql("SET app.tenant = 1")
    alter(plain, [35])
    alter(frozen, [5])
    assert (plain.news(), unchecked(frozen)) == ("add 3, ready", "remove 3, ready")

    alter(frozen, [35])
    dump_and_restore(db)
    db.sql("SET app.tenant = 2")
    assert frozen.news().endswith("add 3, ready") and list(frozen.rows) == [(3,)]


@pytest.mark.slow
def test_an_altered_feed_goes_on_after_a_crash(db, durable):
    feed = live(db, "tenant = $1", [1], channel="c", initial=False)
    alter(feed, [2])
    assert feed.news() == "ready"
    crash(db)
    insert(db, 4)
    insert(db, 5, tenant=2)
    assert feed.news() == "add 5"
