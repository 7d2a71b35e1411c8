"""An owner whose filters use up its share of the decoder's time has them put off to a worker.

No test measures time.  The slow function sleeps, and logs the process that calls it.  A sleep has a
least length, so the budget puts a limit on the number of the decoder's calls.  A fault keeps a
machine that stalls from ending a filter for its timeout.
"""

import pytest

from client import until
from outages import adds, crash, insert, pause

NAP = 0.05
MOST_CALLS = 2 / NAP    # in twice pushidx.filter_timeout


@pytest.fixture
def alice(db, orders, monkeypatch):
    """Her nap(n) is slow for n from 100 to 999: in the decoder, or everywhere if she says so."""
    db.sql(f"""GRANT SELECT ON orders TO PUBLIC;
        CREATE FUNCTION nap(n int, everywhere boolean = false) RETURNS int
            IMMUTABLE LANGUAGE plpgsql AS $$
        DECLARE
            in_decoder boolean := pg_backend_pid() = {db.decoder().pid};
        BEGIN
            IF n BETWEEN 100 AND 999 AND (in_decoder OR everywhere) THEN
                RAISE LOG 'nap in {db.name}, decoder: %', in_decoder;
                PERFORM pg_sleep({NAP});
            END IF;
            RETURN n;
        END $$""")
    configure = db.configure
    monkeypatch.setattr(db, "configure", lambda faults=None, **settings: configure(
        faults=f"long_timeout {faults or ''}", **settings))
    db.configure(filter_timeout="1s")
    return db.connect("alice")


@pytest.fixture
def bob(db, alice):
    """A subscription of another owner's, which is what makes the budget apply."""
    return db.connect("bob").live("orders", "id >= 100")


def decoder_calls(db):
    return db.server.log().count(f"nap in {db.name}, decoder: t")


def has_member(db, sub):
    return db.value("SELECT refreshes IS NOT NULL FROM pushidx.subscriptions WHERE id = %s", sub.id)


def changes(sub, last):
    """The row events up to the one that adds this key, without those that tell of pacing."""
    events = []

    def has_come():
        sub.session.drain(sub.channel)
        events.extend(sub.unread)
        sub.unread.clear()
        assert sub.state == "ready", events
        return (last,) in sub.rows
    until(has_come)
    assert "reset" not in [e.op for e in events]
    return ", ".join(f"{e.op} {e.key['id']}" for e in events if e.op != "ready")


def test_slow_filters_are_put_off_and_come_back(db, alice, bob):
    scan = "nap(amount) % 2 = id % 2"
    rows, feed = alice.live("orders", scan), alice.live("orders", scan, initial=False)
    guarded = alice.live("orders", "nap(amount) > $1", [50])
    with db.conn.transaction():
        insert(db, 100, 100)
        db.sql("UPDATE orders SET status = 'late' WHERE id = 100")
        insert(db, 1000)

    assert bob.news() == adds(101, 99) + ", add 100, add 1000"
    assert 0 < decoder_calls(db) <= MOST_CALLS
    assert changes(feed, 1000) == adds(100, 100) + ", edit 100, add 1000"
    for sub in rows, guarded:
        assert sorted(changes(sub, 1000).split(", ")) == sorted(
            f"add {n}" for n in (*range(100, 200), 1000))

    until(lambda: not any(has_member(db, sub) for sub in (rows, feed, guarded)))
    insert(db, 1002)
    assert [changes(sub, 1002) for sub in (rows, feed, guarded)] == ["add 1002"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("filter", ["nap(amount, true) % 2 = id % 2", "nap(amount, true) > 50"],
                         ids=["scan", "guard"])
@pytest.mark.parametrize("initial", [False, True], ids=["feed", "rows"])
def test_a_filter_that_is_slow_everywhere_is_paced_until_it_has_caught_up(db, alice, bob, filter,
                                                                          initial):
    sub = alice.live("orders", filter, initial=initial)
    insert(db, 100, 45)
    until(lambda: [e for e in alice.drain() if e.cause == "paced"])
    assert decoder_calls(db) <= MOST_CALLS

    for key in range(145, 150):
        insert(db, key)
    insert(db, 1000)
    assert bob.news() == adds(100, 50) + ", add 1000"
    assert changes(sub, 1000) == adds(100, 50) + ", add 1000"
    until(lambda: not has_member(db, sub))
    insert(db, 1002)
    assert changes(sub, 1002) == "add 1002"


@pytest.mark.slow
def test_a_long_history_is_sent_in_several_tasks(db, alice, bob):
    feed = alice.live("orders", "nap(amount, true) % 2 = id % 2", initial=False)
    insert(db, 100, 60)
    insert(db, 1000)

    def has_caught_up():
        alice.drain()
        return (1000,) in feed.rows
    until(has_caught_up)

    # A task of half a second has time for at most 11 of the 60 rows.
    assert [e.key["id"] for e in feed.unread if e.op == "add"] == [*range(100, 160), 1000]
    assert sum(e.op == "add" and e.last_in_xact for e in feed.unread) >= 5


@pytest.mark.slow
def test_a_durable_filter_that_is_put_off_loses_nothing_in_a_crash(db, alice, bob):
    alice.call("create_channel", "a", durable=True)
    feed = alice.live("orders", "nap(amount, true) % 2 = id % 2", initial=False, channel="a")
    with db.paused_decoder():
        for key in (*range(100, 160), 1000):
            insert(db, key)
    until(lambda: db.value("SELECT count(*) > 25 FROM pushidx.durable_events"))
    crash(db)
    assert changes(feed, 1000) == adds(100, 60) + ", add 1000"
    until(lambda: not has_member(db, feed))


@pytest.mark.slow
def test_a_filter_that_cannot_keep_up_is_reset(db, alice, bob):
    db.configure(max_spool="1MB")
    feed = alice.live("orders", "nap(amount, true) % 2 = id % 2", initial=False)
    db.sql("""INSERT INTO orders SELECT n, 1, repeat('x', 1000), n
              FROM generate_series(100, 799) n""")
    insert(db, 800)
    assert bob.news() == adds(100, 701)
    until(lambda: [e for e in alice.drain() if (e.op, e.cause) == ("reset", "overflow")])
    until(lambda: not has_member(db, feed))


@pytest.mark.slow
def test_the_budget_spans_transactions(db, alice, bob):
    sub = alice.live("orders", "nap(amount) % 2 = id % 2")
    with db.paused_decoder():
        for key in (*range(100, 200), 1000):
            insert(db, key)
    assert bob.news() == adds(100, 100) + ", add 1000"
    assert decoder_calls(db) <= MOST_CALLS
    assert changes(sub, 1000) == adds(100, 100) + ", add 1000"


@pytest.mark.slow
def test_a_slow_cast_to_json_is_put_off(db, alice, bob):
    db.sql("""CREATE TYPE mood AS ENUM ('calm');
        CREATE FUNCTION spell(mood) RETURNS json IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN to_json(public.nap(100 + length($1::text))); END';
        CREATE CAST (mood AS json) WITH FUNCTION spell;
        CREATE TABLE moods (id int PRIMARY KEY, mood mood DEFAULT 'calm');
        GRANT SELECT ON moods TO alice; SELECT pushidx.watch('moods')""")
    sub = alice.live("moods")
    db.sql("INSERT INTO moods SELECT generate_series(1, 100)")
    assert changes(sub, 100) == adds(1, 100) and 0 < decoder_calls(db) <= MOST_CALLS


@pytest.mark.slow
def test_a_slow_condition_of_a_dependency_is_dropped(db, alice, bob):
    db.sql("""CREATE TABLE wanted (id int PRIMARY KEY, n int); GRANT SELECT ON wanted TO alice;
              SELECT pushidx.watch('wanted')""")
    sub = alice.live("orders", "id IN (SELECT id FROM wanted WHERE md5(repeat('x', n)) = md5('x'))")

    def guard():
        return alice.value("SELECT guard FROM pushidx.explain_subscription(%s) "
                           "WHERE tbl = 'wanted'::regclass", sub.id)
    assert "md5" in guard()

    # Only the decoder sees the slow rows, which are gone by the time of the next cut.
    with db.paused_decoder():
        db.sql("INSERT INTO wanted SELECT n, 10000000 FROM generate_series(100, 5000) n")
        db.sql("DELETE FROM wanted; INSERT INTO wanted VALUES (2, 1)")
    assert changes(sub, 2) == "add 2" and guard() == "scan"


@pytest.mark.slow
def test_an_owner_who_is_alone_is_put_off_only_for_a_slow_row(db, alice):
    one = alice.live("orders", "nap(amount) % 2 = id % 2", initial=False)
    insert(db, 100, 45)
    assert one.news() == adds(100, 45) and decoder_calls(db) == 45

    many = [alice.live("orders", "nap(amount) % 2 = id % 2", initial=False) for _ in range(60)]
    insert(db, 200)
    assert {changes(sub, 200) for sub in many} == {"add 200"}
    assert decoder_calls(db) <= 45 + MOST_CALLS


@pytest.mark.slow
def test_many_cheap_filters_are_put_off_too(db, alice, bob):
    """No machine does 400,000 evaluations in the 5 ms that are free or in the budget."""
    ids = alice.column("""
        SELECT pushidx.subscribe('orders', 'amount = $1 OR amount < tenant', ARRAY[n])
        FROM generate_series(100, 2099) n""")
    alice.call("sync")
    assert {e.op for e in alice.peek()} == {"ready"}
    db.configure(filter_timeout="1ms")
    pause(db, "refresh")
    insert(db, 100, 200)
    until(lambda: db.value("SELECT count(refreshes) > 1500 FROM pushidx.subscriptions"))

    # Any of those that are put off gets its one row, and the rest would only take long.
    kept = db.column("""SELECT id FROM pushidx.subscriptions WHERE refreshes IS NOT NULL
                        AND id <= %s ORDER BY id DESC LIMIT 20""", ids[199])
    alice.sql("SELECT pushidx.unsubscribe(id) FROM unnest(%s::bigint[]) id", [*{*ids} - {*kept}])
    db.configure(faults=None, filter_timeout="1min")
    until(lambda: bob.session.receive() and (299,) in bob.rows)
    got = []
    until(lambda: got.extend((id, e.op, e.key) for e in alice.peek() for id in e.subscriptions
                             if id in kept and e.op != "ready") or len(got) >= len(kept))
    assert sorted(got) == [(id, "add", {"id": 100 + ids.index(id)}) for id in sorted(kept)]


@pytest.mark.slow
def test_equal_filters_are_charged_for_the_rows_that_they_reject(db, alice, bob):
    """With a timeout of 1 ms, any machine needs more than the budget for three million checks."""
    alice.sql("""SELECT pushidx.subscribe('orders', 'amount < tenant', initial => false)
                 FROM generate_series(1, 10000)""")
    db.configure(filter_timeout="1ms")
    pause(db, "refresh")
    insert(db, 100, 300)
    until(lambda: db.value("SELECT count(refreshes) > 0 FROM pushidx.subscriptions"))
