"""Feeds and filters on a durable channel miss nothing while memberships change and processes die.

Writers take turns.  Each logs its changes to the messages, and which rooms every subscriber can
select from just before it commits.  That serial log is the oracle.
"""

import random
import threading
from collections import defaultdict

import pytest

from client import ROW_OPS, canonical, until
from outages import TORTURE, await_pause, crash, pause
from test_torture import CONSUME, STOP_DECODER, Clients, kill_and_catch_up

pytestmark = pytest.mark.parametrize("private_db", [{}], indirect=True, ids=["private"])

ROOMS, MESSAGES = 6, 30
POLICIES = {
    "listed": "room IN (SELECT room FROM members WHERE who = 'ann')",
    "joined": """EXISTS (SELECT FROM rooms r JOIN players p USING (team)
                         WHERE r.id = room AND p.who = 'ann')""",
    "nested": "room IN (SELECT id FROM rooms)",
    "helped": "is_member(room)",
    "timed": "room IN (SELECT room FROM members WHERE who = 'ann') AND sent <= now()",
    "counted": "room NOT IN (SELECT room FROM members GROUP BY room HAVING count(*) > 1)",
    "procedural": "room IN (SELECT rooms_of('ann'))",
}

SCHEMA = f"""
    CREATE SEQUENCE versions;
    CREATE TYPE team AS ENUM ('red', 'green', 'blue');
    CREATE TABLE members (gone int, who text, room int, PRIMARY KEY (who, room))
        PARTITION BY LIST (who);
    ALTER TABLE members DROP gone;
    CREATE TABLE anns PARTITION OF members FOR VALUES IN ('ann');
    CREATE TABLE others PARTITION OF members DEFAULT;
    CREATE TABLE players (team team, who text, PRIMARY KEY (team, who));
    CREATE TABLE rooms (id int PRIMARY KEY, team team);
    CREATE TABLE messages (id int PRIMARY KEY, room int, version int DEFAULT nextval('versions'),
                           sent timestamptz DEFAULT '2000-01-01');
    INSERT INTO rooms SELECT n, (enum_range(NULL::team))[n % 3 + 1]
        FROM generate_series(0, {ROOMS - 1}) n;
    -- No writer changes these messages, so they show which rooms a role can see.
    INSERT INTO messages SELECT -1 - id, id FROM rooms;
    CREATE FUNCTION rooms_of(text) RETURNS SETOF int LANGUAGE plpgsql STABLE SECURITY DEFINER
        AS 'BEGIN RETURN QUERY SELECT room FROM public.members WHERE who = $1; END';
    CREATE FUNCTION is_member(int) RETURNS bool LANGUAGE sql STABLE SECURITY DEFINER
        AS $$ SELECT EXISTS (SELECT FROM public.members WHERE who = 'ann' AND room = $1) $$;
    GRANT SELECT ON members, players, rooms, messages TO PUBLIC;
    ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
    ALTER TABLE rooms ENABLE ROW LEVEL SECURITY;
    {"".join(f"CREATE ROLE {role}; CREATE POLICY {role} ON messages TO {role} USING ({policy});"
             for role, policy in POLICIES.items())}
    CREATE POLICY open ON rooms TO joined USING (true);
    CREATE POLICY own ON rooms TO nested
        USING (team IN (SELECT team FROM players WHERE who = 'ann'));

    CREATE TABLE log (n serial, xid xid8, sight jsonb, messages jsonb);
    CREATE FUNCTION remember() RETURNS void LANGUAGE plpgsql SET timezone = 'UTC' AS $$
    DECLARE
        sight jsonb := '{{}}';
        who text;
    BEGIN
        FOREACH who IN ARRAY ARRAY{list(POLICIES)} LOOP
            PERFORM set_config('role', who, true);
            sight := sight || jsonb_build_object(
                who, ARRAY(SELECT room FROM messages WHERE id < 0));
        END LOOP;
        RESET ROLE;
        INSERT INTO log (xid, sight, messages)
            SELECT pg_current_xact_id(), sight, jsonb_object_agg(id, m) FROM messages m;
    END $$;
    CREATE TABLE inbox (LIKE pushidx.event, arrival serial);
    SELECT pushidx.watch(t) FROM unnest('{{members,players,rooms,messages}}'::regclass[]) t;
    SELECT pushidx.create_channel('c', durable => true)"""


def toggle(table, columns, values):
    return f"""WITH gone AS (DELETE FROM {table} WHERE ({columns}) = ({values}) RETURNING 1)
               INSERT INTO {table} ({columns}) SELECT {values} WHERE NOT EXISTS (TABLE gone)"""


def write(session, rng):
    """Commit a few joins, leaves and changes to messages."""
    statements = []
    for _ in range(rng.choice([1, 1, 2, 4])):
        who, room = rng.choice(["ann", "ann", "ben"]), rng.randrange(ROOMS)
        team, id = rng.choice(["red", "green", "blue"]), rng.randrange(MESSAGES)
        statements += rng.choices([
            toggle("members", "who, room", f"'{who}', {room}"),
            toggle("players", "who, team", f"'{who}', '{team}'::team"),
            f"""UPDATE members SET room = {room} WHERE who = '{who}' AND room = {id % ROOMS}
                AND ('{who}', {room}) NOT IN (SELECT who, room FROM members)""",
            f"UPDATE rooms SET team = '{team}' WHERE id = {room}",
            f"""INSERT INTO messages VALUES ({id}, {room})
                ON CONFLICT (id) DO UPDATE SET room = {room}, version = DEFAULT""",
            f"UPDATE messages SET version = DEFAULT WHERE id = {id}",
            f"DELETE FROM messages WHERE id = {id}"], [3, 2, 1, 1, 8, 2, 2])
    session.sql(f"SELECT pg_advisory_xact_lock(1); {'; '.join(statements)}; SELECT remember()")


def subscribe_all(db):
    """Return the ids of a feed and of a filter with rows, by role.  The log begins with them."""
    subs = {}
    with db.conn.transaction():
        for role in POLICIES:
            db.sql(f"SET LOCAL ROLE {role}")
            subs[role] = [db.subscribe("messages", channel="c", initial=initial).id
                          for initial in (False, True)]
        db.sql("RESET ROLE; DELETE FROM log; SELECT remember()")
    return subs


def expected_of_feed(log, role):
    """Each change as the role could see it.  A row that a commit hides is not told of."""
    events = []
    for before, after in zip(log, log[1:]):
        for key in sorted(before.messages.keys() | after.messages.keys()):
            old, new = before.messages.get(key), after.messages.get(key)
            held = old is not None and old["room"] in before.sight[role]
            wanted = new is not None and new["room"] in after.sight[role]
            if old != new and (wanted or held and old["room"] in after.sight[role]):
                events.append((after.xid, key, old if held else None, new if wanted else None))
    return events


def check_feed(events, log, role):
    assert events[0].op == "ready"
    assert [e for e in events if e.op not in ROW_OPS and (e.op != "ready" or e.detail)] == []
    order = {entry.xid: n for n, entry in enumerate(log)}
    sent = [(e.xid, str(e.key["id"]), e.old, e.new) for e in events if e.op in ROW_OPS]
    assert [order[xid] for xid, *_ in sent] == sorted(order[xid] for xid, *_ in sent)
    assert sorted(sent, key=lambda e: (order[e[0]], e[1])) == expected_of_feed(log, role), role


def check_filter(inbox, id, log, role):
    """At each boundary the client holds what the role could select at some commit, in order."""
    results = iter([canonical(row for row in entry.messages.values()
                              if row["room"] in entry.sight[role]) for entry in log])
    rows, result, ready = {}, None, False
    for event in inbox:
        if id in event.subscriptions:
            assert event.op in (*ROW_OPS, "ready") and event.cause != "paced", event
            ready |= event.op == "ready"
            if event.op in ROW_OPS:
                held = rows.pop(event.key["id"], None)
                assert (held is None) == (event.op == "add") and event.old in (held, None), event
                rows.update({event.key["id"]: event.new} if event.new else {})
        while ready and event.last_in_xact and result != canonical(rows.values()):
            result = next(results)
    assert ready and [result, *results][-1] == canonical(rows.values())


def check(db, subs):
    db.call("sync", "120s")
    while db.sql(f"{CONSUME} RETURNING seq", 10_000, "0"):
        pass
    inbox = db.sql("SELECT * FROM inbox ORDER BY arrival")
    log = db.sql("SELECT * FROM log ORDER BY n")
    events = defaultdict(list)
    for event in inbox:
        for id in event.subscriptions:
            events[id].append(event)
    assert inbox[-1].last_in_xact
    for role, (feed, filter) in subs.items():
        check_feed(events[feed], log, role)
        check_filter(inbox, filter, log, role)
    return events


def test_nothing_is_missed_between_two_cuts_or_in_an_outage(private_db):
    db, rng = private_db, random.Random(1)
    db.tolerated.append("terminating background worker")
    db.sql(SCHEMA)

    def churn():
        for _ in range(25):
            write(db, rng)

    churn()
    pause(db, "decoder")
    subs = subscribe_all(db)
    churn()
    db.configure(faults=None)
    check(db, subs)

    pause(db, "decoder")
    churn()
    crash(db)
    check(db, subs)

    # A lock keeps the filters from catching up, while the channel is stored further and further.
    for outage in (crash, lambda db: db.terminate(db.decoder().pid)):
        pause(db, "decoder")
        churn()
        locker = db.connect()
        locker.sql("BEGIN; LOCK messages")
        db.call("mark", "c")
        db.configure(faults=None)
        until(lambda: db.value("""SELECT NOT EXISTS (TABLE pushidx.durable_steps)
            AND count(behind_lsn) = count(*) FROM pushidx.durable_subscriptions"""))
        outage(db)
        locker.conn.close()
        check(db, subs)

    # The decoder is stopped after it has swapped predicates, and before it has sent their rows.
    pause(db, "judged")
    churn()
    db.terminate(await_pause(db))
    db.configure(faults=None)
    events = check(db, subs)
    assert all(len(events[id]) > 10 for ids in subs.values() for id in ids)


class Members(Clients):
    """Two writers and a reader."""

    def __init__(self, db, seed):
        self.db, self.stopped, self.consumed = db, threading.Event(), 0
        self.threads = [db.spawn(self.repeat, step, random.Random(f"{seed}.{n}"))
                        for n, step in enumerate([self.consume, self.write, self.write])]

    def write(self, session, rng):
        self.stopped.wait(rng.uniform(0, 0.03))
        write(session, rng)


@pytest.mark.slow
@pytest.mark.torture
@pytest.mark.timeout(900)
def test_nothing_is_missed_under_kills(private_db):
    db, rng = private_db, random.Random(2)
    db.tolerated += ["terminated by signal 9", "terminating background worker"]
    db.sql(SCHEMA)
    subs = subscribe_all(db)
    db.call("sync")
    db.disconnect()

    targets = ["postmaster", "pushidx decoder", "pushidx applier", "published", "stored",
               "applied", "refresh", "judged", "delivered", STOP_DECODER] * (6 if TORTURE else 1)
    rng.shuffle(targets)
    kill_and_catch_up(db, rng, Members(db, 2), targets)
    events = check(db, subs)
    assert all(len(events[id]) > len(targets) for ids in subs.values() for id in ids)
