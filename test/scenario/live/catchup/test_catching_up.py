"""A filter whose terms change falls behind, and must catch up whatever happens meanwhile."""

import threading
from contextlib import contextmanager

import pytest

from client import until
from outages import await_pause, paused, worker
from queries import live
from tenancy import (JOIN, LEAVE, ME, MEMBERSHIP, MINE, create_members, paused_refresh, protect,
                     refreshed, user)

TOUCH = "UPDATE orders SET amount = amount + 1"
START = """DELETE FROM orders; DELETE FROM members;
    INSERT INTO orders VALUES (1, 1, 'open', 10), (2, 1, 'closed', 20), (3, 2, 'open', 30);
    INSERT INTO members VALUES ('ann', 1), ('ben', 2)"""
MB = 1 << 20


class Lane:
    """Holds the common lane's worker, so that a test can choose what a filter's cut follows."""

    def __init__(self, db):
        db.sql("""CREATE TABLE gate (id serial PRIMARY KEY);
                  CREATE TABLE beat (id serial PRIMARY KEY);
                  SELECT pushidx.watch('gate'), pushidx.watch('beat')""")
        self.db, self.listener = db, db.connect()
        live(db.connect(), "SELECT max(id) FROM gate")
        self.beats = self.listener.live("beat")

    def await_routing(self):
        """sync() would wait for the worker too."""
        id = self.db.value("INSERT INTO beat DEFAULT VALUES RETURNING id")
        until(lambda: self.listener.receive(timeout="1s") and (id,) in self.beats.rows)

    @contextmanager
    def before_the_cut(self, statement="SELECT"):
        """All that is committed in the block comes before the next cut."""
        with paused_refresh(self.db, "INSERT INTO gate DEFAULT VALUES"):
            self.db.sql(statement)
            yield
            self.await_routing()

    @contextmanager
    def after_the_cut(self, statement):
        """All that is committed in the block comes between a statement's cut and its delivery."""
        with paused_refresh(self.db, statement):
            yield
            self.await_routing()


@pytest.fixture
def lane(db, orders):
    create_members(db)
    protect(db, MEMBERSHIP)
    return Lane(db)


@pytest.fixture
def ann(db, lane):
    return user(db, who="ann")


def told(sub):
    """Catch up, and spell each event with its cause."""
    sub.news()
    return [" ".join(map(str, filter(None, (e.op, e.key and e.key["id"], e.cause))))
            for e in sub.events]


def commit(db, *statements):
    """Commit each statement by itself, and return the transactions' ids."""
    xids = []
    for statement in statements:
        with db.conn.transaction():
            db.sql(statement)
            xids.append(db.value("SELECT pg_current_xact_id()::text"))
    return xids


def history_files(db):
    return list(db.server.datadir.glob(f"base/pgsql_tmp/*.pushidx.history.{db.oid}.*"))


def footprint(db):
    db.call("sync")
    memory = db.memory()
    return (db.stats("orders").size, db.stats("members").size, memory.subscription_bytes,
            memory.spool_bytes, history_files(db))


def await_footprint(db, level):
    try:
        until(lambda: footprint(db) == level)
    except TimeoutError:
        assert footprint(db) == level


def test_changes_around_a_membership(db, lane, ann):
    rows, feed = ann.live("orders"), ann.live("orders", initial=False)

    # In its own transaction.  Nothing tells what has become of the rows that leave.
    db.sql(f"""UPDATE orders SET amount = 0 WHERE id IN (1, 3); INSERT INTO orders VALUES (4, 1);
               {LEAVE}; {JOIN};
               DELETE FROM orders WHERE id = 2; INSERT INTO orders VALUES (5, 1), (6, 2)""")
    assert sorted(told(rows)) == [
        "add 3 refresh", "add 6 insert", "remove 1 refresh", "remove 2 refresh"]
    assert told(feed) == ["add 3 update", "add 6 insert", "ready refresh"]
    assert rows.events[-1].last_in_xact or feed.events[-1].last_in_xact

    # Before the cut.  A feed gets each commit, and a holder their net effect.
    with lane.before_the_cut("INSERT INTO members VALUES ('ann', 1)"):
        xids = commit(db, "INSERT INTO orders VALUES (7, 1)", "DELETE FROM orders WHERE id = 7",
                      "UPDATE orders SET amount = 1 WHERE id = 3",
                      "UPDATE orders SET amount = 2 WHERE id = 3",
                      "UPDATE orders SET id = 8 WHERE id = 6",
                      "UPDATE orders SET tenant = 9 WHERE id = 4")
    assert sorted(told(rows)) == [
        "add 1 refresh", "add 5 refresh", "add 8 update", "edit 3 update", "remove 6 update"]
    assert told(feed) == ["add 7 insert", "remove 7 delete", "edit 3 update", "edit 3 update",
                          "remove 6 update", "add 8 update", "remove 4 update", "ready refresh"]
    assert [e.xid for e in feed.events[:-1]] == [*xids[:5], *xids[4:]]
    assert feed.events[-1].detail is None

    # Between the cut and the delivery.  Row 1 is hidden again before it changes.
    db.sql(LEAVE)
    assert (refreshed(rows), told(feed)) == ("remove 1, remove 5", ["ready refresh"])
    with lane.after_the_cut("INSERT INTO members VALUES ('ann', 1), ('ann', 9)"):
        commit(db, "UPDATE orders SET amount = 4 WHERE id = 4", LEAVE,
               "UPDATE orders SET status = 'secret' WHERE id = 1")
    assert sorted(told(rows)[:3]) == ["add 1 refresh", "add 4 refresh", "add 5 refresh"]
    assert sorted(e.op for e in rows.events[3:]) == ["edit", "remove", "remove"]
    assert told(feed) == ["ready refresh", "edit 4 update", "ready refresh"]
    assert "secret" not in repr(rows.events)

    # Two changes of terms before one cut.
    with lane.before_the_cut("DELETE FROM members WHERE tenant = 9"):
        commit(db, "UPDATE orders SET status = 'secret' WHERE id = 4",
               "UPDATE orders SET status = 'known' WHERE id = 4",
               "INSERT INTO members VALUES ('ann', 9)", "UPDATE orders SET amount = 5 WHERE id = 3")
    assert told(rows) == ["edit 4 update", "edit 3 update"]
    assert "edit 3 update" in told(feed) and "secret" not in repr(rows.events + feed.events)

    # A feed's event has its own commit, also for a row that this has changed twice.
    with lane.before_the_cut("INSERT INTO members VALUES ('ann', 7)"):
        xids = commit(db, f"{TOUCH}; DELETE FROM orders WHERE id = 3")
    assert "remove 3 delete" in told(feed) and {e.xid for e in feed.events[:-1]} == set(xids)


def test_a_feed_that_is_behind_is_judged_by_the_clock_of_each_commit(db, lane, ann):
    db.sql(f"""ALTER TABLE members ADD since timestamptz DEFAULT '2000-01-01',
                                   ADD until timestamptz DEFAULT 'infinity';
               ALTER POLICY p ON orders USING (tenant IN ({MINE} AND since <= now()))""")
    feed = ann.live("orders", initial=False)

    def await_clock(moment):
        until(lambda: db.value(f"SELECT now() > ({moment})"))

    # On a slow machine, the row may come late enough to be seen.
    with lane.before_the_cut():
        since = db.value("""INSERT INTO members (who, tenant, since)
                            VALUES ('ann', 2, now() + '100 ms') RETURNING since""")
        db.sql("INSERT INTO orders VALUES (4, 2)")
        await_clock("SELECT max(since) FROM members")
    told(feed)
    assert all(e.committed_at >= since for e in feed.events if e.key)

    # Within half a second of a timer, each write would be judged by itself.
    db.sql(f"ALTER POLICY p ON orders USING (tenant IN ({MINE} AND until > now()))")
    told(feed)
    with lane.after_the_cut("UPDATE members SET until = now() + '600 ms' WHERE tenant = 1"):
        db.sql(f"{TOUCH} WHERE id = 3")
        await_clock("SELECT min(until) FROM members")
        db.sql("INSERT INTO orders VALUES (6, 1), (7, 2)")
    assert [e for e in told(feed) if e != "ready refresh"] == ["edit 3 update", "add 7 insert"]


@pytest.mark.parametrize("condition", ["'{}' <= now()", "'{}' > now()"])
def test_a_new_policy_whose_time_has_passed_is_judged_by_each_commit(db, lane, ann, condition):
    feed = ann.live("orders", initial=False)
    with lane.before_the_cut():
        moment = db.value("SELECT now() + '300 ms'")
        db.sql(f"""{TOUCH};
            ALTER POLICY p ON orders USING (tenant IN ({MINE}) OR {condition.format(moment)})""")
        until(lambda: db.value("SELECT now() > %s", moment))
        db.sql(f"{TOUCH} WHERE id = 3")
    told(feed)

    # On a slow machine, the first commit comes after the moment too.
    opens, is_late = "<=" in condition, feed.events[0].committed_at >= moment
    shown = [e.new["amount"] for e in feed.events if e.new and e.new["id"] == 3]
    assert shown == [31] * (opens == is_late) + [32] * opens


def test_a_cached_policy_is_undone_with_columns_that_the_filter_lacks(db, lane, ann):
    db.sql(f"""CREATE FUNCTION may_read(t int) RETURNS bool STABLE LANGUAGE plpgsql
                   AS $$ BEGIN RETURN t IN ({MINE}); END $$;
               ALTER POLICY p ON orders USING (may_read(tenant))""")
    feed = ann.live("orders", "amount > 0", initial=False)
    with lane.before_the_cut("INSERT INTO orders VALUES (4, 7, 'open', 1)"):
        commit(db, f"{TOUCH} WHERE id = 1", "INSERT INTO orders VALUES (5, 8, 'open', 1)")
    assert [e for e in told(feed) if e != "ready refresh"] == ["edit 1 update"]


def test_values_that_are_bound_while_a_filter_is_behind(db, lane, ann):
    rows = ann.live("orders", bind_on="status")
    feed = ann.live("orders", bind_on="status", initial=False)
    subs = rows, feed

    def rebind(bound, unbound):
        with ann.conn.transaction():
            for sub in subs:
                sub.bind(bound)
                sub.unbind(unbound)

    for sub in subs:
        sub.bind("open")
        assert sub.news().endswith("ready")
    with lane.before_the_cut(JOIN):
        db.sql(f"{TOUCH} WHERE id < 3")
        rebind("closed", "open")
        db.sql(f"{TOUCH} WHERE id < 3")
    assert sorted(told(rows)) == [
        "add 2 load", "add 3 refresh", "edit 1 update", "ready", "remove 1 load", "remove 3 load"]
    assert told(feed) == ["edit 1 update", "edit 2 update", "ready refresh", "ready"]
    assert [e.new["amount"] for e in feed.events[:2]] == [11, 22]
    with lane.after_the_cut(LEAVE):
        rebind("open", "closed")
        db.sql("""INSERT INTO orders
                  VALUES (4, 2, 'closed', 0), (5, 2, 'open', 0), (6, 1, 'open', 0)""")
    assert "reset" not in rows.news() and sorted(rows.rows) == [(3,), (5,)]
    assert [e for e in told(feed) if not e.startswith("ready")] == ["add 5 insert"]
    db.sql(TOUCH)
    assert rows.news() == feed.news() == "edit 3, edit 5"


def test_only_a_change_that_concerns_it_runs_a_filter(db, lane, ann):
    db.sql("""CREATE TABLE rooms (id int PRIMARY KEY, tenant int); GRANT SELECT ON rooms TO alice;
              INSERT INTO rooms VALUES (10, 1), (30, 2); SELECT pushidx.watch('rooms');
              INSERT INTO members SELECT 'ann', n FROM generate_series(1001, 2500) n;
              INSERT INTO rooms SELECT n, n FROM generate_series(100, 5000) n;
              CREATE INDEX ON rooms (tenant); CREATE INDEX ON members (who, level); ANALYZE;
              UPDATE members SET level = 'own' WHERE tenant = 1; ANALYZE members""")
    subs = ann.live("orders"), ann.live("orders", f"""amount IN (
        SELECT r.id FROM rooms r JOIN members USING (tenant) WHERE who = {ME}
        AND level = 'own')""")

    def runs():
        return [db.value("SELECT refreshes FROM pushidx.subscriptions WHERE id = %s", sub.id)
                for sub in subs]

    for change in ["INSERT INTO members VALUES ('ben', 1)", "INSERT INTO rooms VALUES (20, 2)",
                   "UPDATE members SET note = 'x'", "DELETE FROM rooms WHERE id = 30"]:
        db.sql(change)
        assert ([sub.news() for sub in subs], runs()) == (["", ""], [0, 0]), change
    db.sql("UPDATE rooms SET tenant = 1 WHERE id = 20")
    assert ([refreshed(sub) for sub in subs], runs()) == (["", "add 2"], [0, 1])
    db.sql("INSERT INTO orders VALUES (4, 2500), (5, 2501), (6, 1001)")
    assert subs[0].news() == "add 4, add 6"
    db.sql("UPDATE members SET tenant = 2501 WHERE tenant = 1001")
    assert (refreshed(subs[0]), runs()[0]) == ("remove 6, add 5", 1)


def run(statement):
    return lambda db, sub: db.sql(statement)


def stop(kind):
    return lambda db, sub: db.terminate(worker(db, kind))


# What happens, and the reset or end that it may bring.
INTERRUPTIONS = {
    "truncate": (run("TRUNCATE orders; INSERT INTO orders VALUES (9, 2)"), "reset truncate"),
    "new column": (run("ALTER TABLE orders ADD extra int DEFAULT 7"), "reset schema"),
    "resend": (lambda db, sub: sub.resend(), "reset resend"),
    "unsubscribe": (lambda db, sub: sub.unsubscribe(), None),
    "new policy": (run(f"ALTER POLICY p ON orders USING ({MEMBERSHIP} AND id > 1)"), None),
    "no memberships": (run("TRUNCATE members"), None),
    "decoder": (stop("decoder"), "reset restart"),
    "worker": (stop("refresher"), None),
    "index": (run("CREATE INDEX ON orders (tenant)"), None),
    "dropped column": (run("ALTER TABLE orders DROP status"), "reset schema"),
    "rewrite": (run("ALTER TABLE orders ALTER amount TYPE text USING amount + 1"), "reset schema"),
    "expiry": (lambda db, sub: sub.session.call("alter_subscription", sub.id,
                                                expires_at="2000-01-01"), "end expired"),
    "revoke": (run("REVOKE SELECT ON orders FROM alice"), "end access"),
    "unwatch": (run("SELECT pushidx.unwatch('orders')"), "end unwatch"),
}
MOMENTS = "before_the_cut", "after_the_cut"


def interrupt(db, lane, ann, name, moment):
    """Interrupt a filter that is behind, a feed that is, and a filter that has no rows yet."""
    act, allowed = INTERRUPTIONS[name]
    subs = [ann.live("orders"), ann.live("orders", initial=False)]
    with paused(db, "refresh"):
        if moment == "before_the_cut":
            db.sql("INSERT INTO gate DEFAULT VALUES")
            await_pause(db)
        with ann.conn.transaction():
            ann.sql(f"{JOIN}; {TOUCH}")
            subs.append(ann.subscribe("orders"))
        await_pause(db)
        db.sql("INSERT INTO orders VALUES (4, 2), (5, 9)")
        lane.await_routing()
        for sub in subs if name in ("resend", "unsubscribe", "expiry") else subs[:1]:
            act(db, sub)
        db.sql("INSERT INTO orders VALUES (6, 2), (7, 9)")
        lane.await_routing()

    if name == "unsubscribe":
        ann.drain()
        return
    for sub in subs:
        events = told(sub)
        assert {e for e in events if e.startswith(("reset", "end"))} <= {allowed}, (name, events)
        assert not {5, 7} & {e.key["id"] for e in sub.events if e.key}, (name, events)
        assert sub is subs[2] or allowed is None or allowed in events, (name, events)
        assert (sub.state == "end") == str(allowed).startswith("end"), (name, events)
    if subs[0].state == "ready":
        db.sql("INSERT INTO members VALUES ('ann', 8)")
        ann.drain()
        db.sql("INSERT INTO orders VALUES (8, 8)")
        assert [sub.news().removeprefix("ready, ") for sub in subs] == ["add 8"] * 3, name
    for sub in subs:
        sub.unsubscribe()


@pytest.fixture
def writing_ann(db, ann):
    db.sql("GRANT ALL ON orders, members, members_id_seq TO alice")
    return ann


def test_interruptions_leave_nothing_behind(db, lane, writing_ann):
    interrupt(db, lane, writing_ann, "new column", "before_the_cut")
    db.sql(START)
    level = footprint(db)
    for name, moment in zip(["truncate", "resend", "unsubscribe", "decoder"], MOMENTS * 2):
        interrupt(db, lane, writing_ann, name, moment)
        db.sql(START)
    await_footprint(db, level)


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_each_interruption_at_each_moment(db, lane, writing_ann, name, moment):
    interrupt(db, lane, writing_ann, name, moment)
    db.call("sync")
    until(lambda: not history_files(db))


@pytest.mark.slow
@pytest.mark.parametrize("point", ["judged", "delivered"])
@pytest.mark.parametrize("stops", [False, True])
def test_a_decoder_that_is_held_around_the_delivery(db, lane, ann, point, stops):
    sub = ann.live("orders")
    with paused(db, point):
        db.sql(f"{JOIN}; {TOUCH}")
        decoder = await_pause(db)
        commit(db, LEAVE, "INSERT INTO orders VALUES (4, 1, 'secret'), (5, 2, 'known')")
        if stops:
            db.terminate(decoder)
    assert "reset" not in sub.news() or stops
    assert sorted(sub.rows) == [(3,), (5,)] and "secret" not in repr(sub.events)


def test_a_locked_subquery_releases_the_boundary(db, lane, ann):
    sub, plain, locker = ann.live("orders"), ann.live("members"), db.connect()
    db.configure(filter_timeout="50ms")
    with db.paused_decoder():
        db.sql(JOIN)
        locker.sql("BEGIN; LOCK members")
    until(lambda: any(event.last_in_xact for event in ann.receive(timeout="1s")))
    assert [(e.op, e.cause) for e in sub.unread] == [("ready", "paced")] and len(plain.rows) == 3
    db.configure(filter_timeout="1min")
    db.sql("UPDATE orders SET amount = 0 WHERE id = 1")
    locker.sql("COMMIT")
    until(lambda: ann.receive(timeout="1s") and sub.unread[-1][2:4] == ("ready", None))
    assert told(sub) == ["ready paced", "edit 1 update", "add 3 refresh", "ready"]


def widen(db, megabytes):
    """Fill the history with changes that nobody may see."""
    for _ in range(megabytes // 2):
        db.sql("UPDATE orders SET amount = amount + 1 WHERE id = 100")


@pytest.fixture
def wide(db, lane):
    db.sql("ALTER TABLE orders ALTER status SET STORAGE EXTERNAL")
    db.sql("INSERT INTO orders VALUES (100, 100, repeat('x', %s), 0)", MB)


@pytest.mark.slow
def test_a_history_that_fills_several_files(db, lane, ann, wide):
    rows, feed = ann.live("orders"), ann.live("orders", initial=False)
    with lane.before_the_cut(f"{JOIN}; {LEAVE}"):
        for _ in range(4):
            widen(db, 10)
            db.sql("UPDATE orders SET amount = amount + 1, status = repeat('y', %s) WHERE id = 3",
                   MB)
        lane.await_routing()
        assert len(history_files(db)) > 2
    assert refreshed(rows) == "remove 1, remove 2, add 3"
    assert told(feed) == ["edit 3 update"] * 4 + ["ready refresh"]
    until(lambda: footprint(db)[-2:] == (0, []))


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_history_past_the_limit_resets_only_those_that_are_behind(db, lane, ann, wide, moment):
    db.configure(max_spool="8MB")
    rows, feed = ann.live("orders"), ann.live("orders", initial=False)
    bystander = user(db, who="ben").live("orders")
    with getattr(lane, moment)(f"{JOIN}; {LEAVE}"):
        widen(db, 40)
        db.sql("INSERT INTO orders VALUES (4, 2)")
        lane.await_routing()
        assert sum(file.stat().st_blocks for file in history_files(db)) * 512 <= (16 + 12) * MB
    assert rows.news() == "reset overflow, add 3, add 4, ready"
    assert feed.news().startswith("reset overflow") and bystander.news() == "add 4"
    until(lambda: footprint(db)[-2:] == (0, []))


@pytest.mark.slow
def test_a_transaction_with_very_many_keys(db, lane, ann):
    rows, feed = ann.live("orders"), ann.live("orders", initial=False)
    db.sql(f"""{JOIN}; {TOUCH} WHERE id = 1;
               INSERT INTO orders SELECT generate_series(10, 110000), 9;
               UPDATE orders SET tenant = 2 WHERE id IN (10, 109000, 109001);
               UPDATE orders SET tenant = 9 WHERE id IN (1, 2, 109001)""")
    db.call("sync", "2min")
    assert "reset" not in rows.news() and sorted(rows.rows) == [(3,), (10,), (109000,)]
    assert feed.news() == "remove 1, add 10, add 109000, remove 2, ready"


@pytest.mark.slow
def test_a_load_stops_when_its_subscription_ends(db, lane, ann):
    db.sql("""CREATE FUNCTION noisy(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
                  AS $$ BEGIN RAISE LOG 'noisy has run'; RETURN true; END $$;
              INSERT INTO orders SELECT generate_series(10, 50), 1""")
    start = db.server.log_size()
    with paused(db, "refresh"):
        sub = ann.subscribe("orders", "noisy(id)")
        await_pause(db)
        sub.unsubscribe()
        lane.await_routing()
    ann.live("orders")
    assert db.server.log(start).count("noisy has run") == 1


@pytest.mark.slow
def test_changes_that_could_only_be_undone_reset_nobody(db, lane, ann):
    db.configure(max_spool="1MB")
    rows, feed = ann.live("orders"), ann.live("orders", initial=False)
    with lane.before_the_cut(JOIN):
        commit(db, "INSERT INTO members SELECT 'ben', generate_series(1, 10000)", TOUCH)
    assert "reset" not in rows.news() and "edit 1" in feed.news()


@pytest.mark.slow
def test_a_filter_that_lags_does_not_wait_for_its_reader(db, lane, ann):
    db.configure(filter_timeout="50ms", channel_buffer="64kB")
    sub, locker = ann.live("orders"), db.connect()
    db.sql("INSERT INTO orders VALUES (4, 1, repeat('x', 30000))")
    with db.paused_decoder():
        db.sql(f"{JOIN}; {TOUCH} WHERE id = 1")
        locker.sql("BEGIN; LOCK members")
    until(lambda: db.sql("SELECT name FROM pushidx.channels WHERE backlog > 1"))
    locker.sql("COMMIT")
    until(lambda: db.value("SELECT refreshes FROM pushidx.subscriptions WHERE id = %s", sub.id))
    db.configure(filter_timeout="1min")
    assert "reset" not in sub.news()


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_channel_that_overflows_meanwhile(db, lane, ann, moment):
    db.sql("""CREATE TABLE noise (id int PRIMARY KEY, body text); GRANT SELECT ON noise TO alice;
              SELECT pushidx.watch('noise')""")
    db.configure(channel_buffer="64kB")
    rows, noise = ann.live("orders"), ann.live("noise", initial=False)
    with getattr(lane, moment)(f"{JOIN}; {LEAVE}; {TOUCH}"):
        db.sql("INSERT INTO noise SELECT n, repeat('x', 1000) FROM generate_series(1, 3000) n")
        db.sql("INSERT INTO orders VALUES (4, 2), (5, 1)")
    assert "reset overflow" in noise.news() and "reset" not in rows.news()
    assert sorted(rows.rows) == [(3,), (4,)]


@pytest.mark.slow
def test_rows_may_take_longer_in_all_than_the_timeout(db, lane, ann):
    """That goes for the first load, and for the rows that a membership brings."""
    db.sql("""INSERT INTO orders SELECT n, n % 2 + 1, 'open', n FROM generate_series(10, 3000) n;
        CREATE FUNCTION dawdle(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN FOR i IN 1..20000 LOOP n := n + 0; END LOOP; RETURN true; END'""")
    db.configure(filter_timeout="500ms")
    sub = ann.subscribe("orders", "dawdle(id)")
    until(lambda: ann.receive(timeout="1s") and sub.state != "loading", timeout=120)
    assert len(sub.rows) == 1498
    db.sql(f"{JOIN}; INSERT INTO orders VALUES (4, 1)")
    until(lambda: ann.receive(timeout="1s") and (len(sub.rows) == 2995 or sub.state == "end")
          and sub.unread[-1][2:4] == ("ready", None), timeout=120)
    assert not {"reset", "end"} & {event.op for event in sub.unread}
    db.configure(filter_timeout="1min")
    sub.filter = None
    sub.news()


@contextmanager
def churn(db, *statements):
    """Commit some statements in turn, as fast as can be, until the block ends."""
    done, writer = threading.Event(), db.connect()

    def write():
        while not done.is_set():
            for statement in statements:
                writer.sql(statement)

    future = db.spawn(write)
    try:
        yield
    finally:
        done.set()
        future.result()


def test_a_busy_subquery_starves_nobody(db, lane, ann):
    with churn(db, "INSERT INTO members VALUES ('ann', 7)", "DELETE FROM members WHERE tenant = 7"):
        with ann.conn.transaction():
            subs = [ann.subscribe("orders", "id <> $1", [100 + n]) for n in range(100)]
            bound = ann.subscribe("orders", bind_on="id")
        until(lambda: ann.receive(timeout="1s") and all(s.state == "ready" for s in [*subs, bound]))
        db.sql("INSERT INTO orders VALUES (4, 1)")
        until(lambda: ann.receive(timeout="1s") and all((4,) in sub.rows for sub in subs))
        bound.bind(1, 3)
        until(lambda: ann.receive(timeout="1s") and bound.rows)
    assert bound.news() == "ready, add 1, ready"
    assert {sub.news() for sub in subs[::33]} == {"add 1, add 2, ready, add 4"}
