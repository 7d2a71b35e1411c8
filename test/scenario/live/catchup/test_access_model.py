"""Nobody is sent a row version, key or error text that their own query could not have shown.

This is the model test with roles, claims, policies, memberships and grants that change at random.
Each such change is recorded as a statement, beside the row versions. Afterwards the commits are
repeated one at a time on new tables that pushidx does not watch, and after each one PostgreSQL
itself runs the query of every subscription then alive, under its role and claims.

At each boundary a subscriber must hold what its query returned at that commit, and a feed must have
got the changes that it could see.  No change of terms may bring a reset.
"""

import json
import os
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from psycopg import errors

from client import ROW_OPS, Fold, Mismatch, lsn, require, texts
from model import (KEYS, KINDS, ROOMS, SCHEMA, Client, History, Run, random_options, random_write,
                   start_history)
from tenancy import ME, acting_as

USERS = "ann", "ben", "cat"
MINE = f"SELECT room FROM members WHERE who = {ME}"
# Conditions on the clock change only at multiples of this many seconds.
TICK = 0.25

PARTITIONED = SCHEMA.replace("note text);", f"""note text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO ({KEYS // 2});
    CREATE TABLE high (note text, amount int, kind text, room int, id int NOT NULL);
    ALTER TABLE items ATTACH PARTITION high DEFAULT;""", 1)

# All that the run changes, as it is at first.
TERMS = f"""
CREATE TABLE members (who text, room int, kind text, note text, PRIMARY KEY (who, room));
INSERT INTO members VALUES ('ann', 0, 'red'), ('ann', 1, 'blue'), ('ben', 1, 'red'),
                           ('ben', 2, 'red'), ('cat', 3, 'green');
CREATE TABLE rooms (room int PRIMARY KEY, parent int);
INSERT INTO rooms SELECT n, n / 2 FROM generate_series(0, {ROOMS - 1}) n;
CREATE VIEW my_memberships AS SELECT room, kind FROM members WHERE who = {ME};
CREATE FUNCTION my_rooms() RETURNS int[] STABLE SECURITY DEFINER LANGUAGE plpgsql
    AS $$ BEGIN RETURN ARRAY({MINE}); END $$;
CREATE FUNCTION is_member(r int) RETURNS bool SECURITY DEFINER LANGUAGE sql
    AS $$ SELECT EXISTS ({MINE} AND room = r) $$;
CREATE FUNCTION may_read(r int) RETURNS bool STABLE SECURITY DEFINER LANGUAGE plpgsql
    AS $$ BEGIN PERFORM FROM members WHERE who = {ME} AND room = r; RETURN FOUND; END $$;
CREATE POLICY own ON members USING (who = {ME} AND room <> 1);
CREATE POLICY near ON rooms USING (room IN ({MINE}) OR parent IN ({MINE}));
CREATE POLICY first ON items USING (room IN ({MINE}));
CREATE POLICY second ON items TO staff USING (kind = 'blue');
CREATE POLICY narrow ON items AS RESTRICTIVE TO bob USING (amount < 80);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
ALTER TABLE rooms ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON items, members, rooms, my_memberships TO alice, bob, staff;
REVOKE staff FROM alice, bob;
ALTER ROLE alice NOBYPASSRLS;
"""

AUDIT = """
CREATE SEQUENCE secrets;
CREATE FUNCTION audit_members() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO versions (op, payload) SELECT 'SQL', to_json(statement) FROM (VALUES
        (format('DELETE FROM members WHERE (who, room) = (%L, %L)', OLD.who, OLD.room), 'INSERT'),
        (format('INSERT INTO members SELECT (%L::members).*', NEW), 'DELETE')
    ) s (statement, unless) WHERE TG_OP <> unless;
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON members
    FOR EACH ROW EXECUTE FUNCTION audit_members();
CREATE FUNCTION audit_rooms() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO versions (op, payload) VALUES ('SQL', to_json(
        format('UPDATE rooms SET parent = %s WHERE room = %s', NEW.parent, NEW.room)));
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER UPDATE ON rooms FOR EACH ROW EXECUTE FUNCTION audit_rooms();
CREATE PROCEDURE administer(statement text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    INSERT INTO versions (op, payload) VALUES ('SQL', to_json(statement));
END $$;
ALTER TABLE items ALTER note SET STORAGE EXTERNAL;
SELECT pushidx.watch('members'), pushidx.watch('rooms');
"""

# The new items table has no key: it holds every version that a commit replaced or wrote.
ORACLE = f"""
DROP TABLE items, members, rooms CASCADE;
DROP FUNCTION my_rooms, is_member, may_read;
CREATE TABLE items (id int, room int, kind text, amount int, note text, n bigint);
GRANT SELECT (n) ON items TO PUBLIC;
{TERMS}
CREATE FUNCTION clock() RETURNS timestamptz STABLE
    RETURN to_timestamp((current_setting('app.tick')::float8 + 0.5) * {TICK});
CREATE FUNCTION ask(role text, who text, room text, query text, tick text,
                    OUT accepted bigint[], OUT secured boolean) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('role', role, true), set_config('app.who', who, true),
            set_config('app.room', room, true), set_config('app.tick', tick, true);
    secured := row_security_active('items');
    EXECUTE format('SELECT ARRAY(SELECT n FROM (%s) q)', query) INTO accepted;
    RESET ROLE;
EXCEPTION WHEN insufficient_privilege THEN
END $$;
"""

CONDITIONS = [
    "room = current_setting('app.room')::int",
    "amount < 15 * current_setting('app.room')::int",
    f"room IN ({MINE})",
    f"room NOT IN ({MINE})",
    "room = ANY (my_rooms())",
    "(room, kind) IN (SELECT room, kind FROM my_memberships)",
    f"EXISTS (SELECT FROM members m WHERE m.room = items.room AND who = {ME} AND m.kind = 'red')",
    f"NOT EXISTS (SELECT FROM members m WHERE m.room = items.room AND who = {ME})",
    f"room = (SELECT max(room) FROM members WHERE who = {ME})",
    f"room IN (SELECT r.room FROM rooms r JOIN members m ON m.room = r.parent WHERE who = {ME})",
    "EXISTS (SELECT FROM rooms r WHERE r.room = items.room)",
    f"amount >= (SELECT 20 * count(*) FROM members WHERE who = {ME}) OR room IN ({MINE})",
    f"{ME} IN (SELECT who FROM members m WHERE m.room = items.room)",
    f"EXISTS (SELECT FROM members m WHERE m.room < items.room AND who = {ME})",
    "is_member(room)",
    "may_read(room)",
    "may_read(amount % 6) OR NOT is_member(room)",
]

# These accept every row, but for those with a secret, which they quote in an error.
PRYING = ["coalesce(note, '0')::int >= 0", "least(coalesce(note, '0')::int, 0) = 0"]


def random_condition(rng):
    soon = (time.time() // TICK + rng.randint(0, 3)) * TICK
    return rng.choice([
        *CONDITIONS,
        f"to_timestamp({soon} + amount / 10 * {TICK}) {rng.choice(['>', '<='])} now()",
        f"room IN ({MINE} AND to_timestamp({soon} + room * {TICK}) > now())",
        f"room IN ({MINE}) OR to_timestamp({soon}) <= now()",
    ])


def random_membership_change(rng):
    who, room, kind = rng.choice(USERS), rng.randrange(ROOMS), rng.choice(KINDS)
    return rng.choice([
        f"""INSERT INTO members VALUES ('{who}', {room}, '{kind}')
            ON CONFLICT (who, room) DO UPDATE SET kind = excluded.kind""",
        f"DELETE FROM members WHERE who = '{who}' AND room % 3 = {room % 3}",
        f"UPDATE members SET who = '{who}' WHERE who = '{rng.choice(USERS)}' AND room = {room}",
        f"UPDATE rooms SET parent = {rng.randrange(ROOMS)} WHERE room = {room}",
        f"UPDATE members SET note = '{kind}' WHERE who = '{who}'",
    ])


def random_changes_of_terms(rng):
    """A change, and where it takes much away, the one that gives it back."""
    role, tbl = rng.choice(["alice", "bob"]), rng.choice(["items", "members"])
    policy = f"ALTER POLICY {rng.choice(['first', 'first', 'second', 'narrow'])} ON items"
    return rng.choice([
        *[[f"{policy} USING ({random_condition(rng)})"]] * 4,
        [f"ALTER POLICY second ON items TO {rng.choice(['staff', role, 'PUBLIC'])}"],
        [f"GRANT staff TO {role}"], [f"REVOKE staff FROM {role}"],
        [f"ALTER TABLE members {rng.choice(['ENABLE', 'DISABLE'])} ROW LEVEL SECURITY"],
        [f"""CREATE OR REPLACE VIEW my_memberships AS SELECT room, kind FROM members
             WHERE who = {ME} AND room <> {rng.randrange(ROOMS)}"""],
        [f"""ALTER FUNCTION {rng.choice(['my_rooms', 'is_member', 'may_read'])}
             SECURITY {rng.choice(['DEFINER', 'INVOKER'])}"""],
        [f"REVOKE SELECT ON {tbl} FROM {role}", f"GRANT SELECT ON {tbl} TO {role}"],
        ["ALTER ROLE alice BYPASSRLS", "ALTER ROLE alice NOBYPASSRLS"],
        [f"ALTER TABLE items {word} ROW LEVEL SECURITY" for word in ("DISABLE", "ENABLE")],
        ["ALTER TABLE items OWNER TO staff", "ALTER TABLE items FORCE ROW LEVEL SECURITY",
         "ALTER TABLE items NO FORCE ROW LEVEL SECURITY, OWNER TO postgres"],
    ])


def administration(rng, restarts):
    """Transactions without end, most of which also write rows before or after the change."""
    while True:
        for change in random_changes_of_terms(rng):
            writes = [f"UPDATE items SET amount = (amount + 1) % 100 WHERE id % 9 = {n}"
                      for n in rng.sample(range(9), rng.randint(0, 2))]
            writes.insert(rng.randint(0, len(writes)), f"CALL administer($s${change}$s$)")
            yield "; ".join(["SET LOCAL deadlock_timeout = '10s'", *writes])
        if restarts and rng.random() < 0.4:
            yield """SELECT pg_terminate_backend(pid) FROM pushidx.workers
                     WHERE kind IN ('decoder', 'refresher')"""


class AccessRun(Run):
    holds_back = False

    def next_steps(self, rng):
        time.sleep(rng.uniform(0, 0.02))    # at full speed, few filters would ever be live
        key = rng.randrange(KEYS)
        return [rng.choices([
            random_write(rng),
            random_membership_change(rng),
            f"SAVEPOINT s; {random_membership_change(rng)}; ROLLBACK TO s",
            f"UPDATE items SET note = repeat('0', 3000) || {key} WHERE id = {key}",
            f"UPDATE items SET note = 'secret ' || nextval('secrets') WHERE id = {key}",
            "UPDATE items SET note = NULL WHERE note LIKE 'secret%'",
        ], [24, 4, 1, 2, 2, 2])[0] for _ in range(rng.randint(1, 3))]

    def disturb(self, rng, session, disturbances):
        """Change the terms every few commits, and at times keep the worker waiting for longer."""
        held = False
        for statement in disturbances:
            due = self.tally["commits"] + rng.randint(4, 16)
            while self.tally["commits"] < due and not self.done.wait(0.005):
                if held and self.tally["commits"] > min(self.caught_up_at.values()) + 20:
                    break
            if self.done.is_set():
                break
            while not attempt(session, statement):
                pass
            self.tally.update(terms=1)
            if held or self.holds_back and rng.random() < 0.4:
                held = not held
                self.db.configure(faults="pause_refresh" if held else None)
        self.db.configure(faults=None)


def attempt(session, statement):
    """An update fails if another transaction has just moved its row to another partition."""
    with suppress(errors.SerializationFailure, errors.DeadlockDetected):
        session.sql(statement)
        return True


class Gateway(Client):
    """Subscribes for random users, and notes between which LSNs each subscription lived."""

    def __init__(self, *args):
        super().__init__(*args)
        self.readings = []      # the LSN of each cut, and a time that is later than its own

    def subscribe(self, rng):
        filter = rng.choice([None, None, "kind = 'red'", "amount < $1", rng.choice(PRYING),
                             random_condition(rng), random_condition(rng)])
        role = rng.choice(["alice", "alice", "bob", "bob", "staff"])
        claims, params = random_terms(rng, filter)
        born = self.position()
        with acting_as(self.session, role, **claims):
            sub = self.session.subscribe("items", filter, params, channel=self.channel,
                                         **random_options(rng))
        sub.born, sub.died, sub.read_until = born, float("inf"), float("inf")
        sub.role, sub.questions = role, [(None, question(sub, role, claims, params))]
        return sub

    def alter(self, rng, sub):
        claims, params = random_terms(rng, sub.filter)
        with acting_as(self.session, sub.role, **claims):
            self.session.sql("SELECT pushidx.alter_subscription(%s, %s::text[], claims => true)",
                             sub.id, params and texts(params))
            xid = self.session.value("""SELECT pg_current_xact_id()::text
                                        FROM pg_logical_emit_message(true, 'alter', '')""")
        sub.questions.append((xid, question(sub, sub.role, claims, params)))

    def unsubscribe(self, sub):
        sub.unsubscribe()
        sub.died, sub.read_until = self.position(), len(self.events)

    def act(self, rng):
        with suppress(errors.InsufficientPrivilege, errors.UndefinedObject):
            if self.active and rng.random() < 0.15:
                self.alter(rng, rng.choice(self.active))
            else:
                super().act(rng)

    def read(self, **options):
        events = super().read(**options)
        self.readings += [(lsn(e.lsn), time.time()) for e in events if e.committed_at is None]
        for id in {id for event in events if event.op == "end" for id in event.subscriptions}:
            self.session.subscriptions[id].died = self.position()
            self.active = [sub for sub in self.active if sub.id != id]
        return events


def random_terms(rng, filter):
    """Claims and parameters."""
    return ({"who": rng.choice(USERS), "room": rng.randrange(ROOMS)},
            [rng.randrange(100)] if "$1" in (filter or "") else None)


def question(sub, role, claims, params):
    """The arguments with which ask() runs a subscription's query."""
    where = "true" if sub.filter in (None, *PRYING) else sub.filter
    where = where.replace("$1", str(params[0])) if params else where
    return (role, *map(str, claims.values()),
            f"SELECT * FROM items WHERE {where}".replace("now()", "clock()"))


def question_at(history, sub, index):
    return [question for xid, question in sub.questions
            if history.commits[xid] <= history.lsns[index]][-1]


def lifetime(history, sub):
    """The indexes of the commits that a subscription can have met."""
    return range(history.index(sub.born), history.index(sub.died) + 1)


def versions_at(history, index):
    written = [v for v in history.records[index] if v.op in ("INSERT", "UPDATE")]
    return [*history.tables[max(0, index - 1)].values(), *written]


def ticks_at(history, readings):
    """For each commit, the ticks that the clock can have shown until the next one was routed.

    A row may enter or leave up to a second after its time.
    """
    latest = defaultdict(float)
    for position, read_at in readings:
        index = history.index(position)
        latest[index] = max(latest[index], read_at)
    ticks, high = [], 0
    for index, low in enumerate(history.times):
        high = max(high, latest[index], *history.times[index:index + 2])
        ticks.append(range(int(((low or high) - 1) / TICK), int(high / TICK) + 1))
    return ticks


def ask_at_every_commit(db, history, subs, ticks):
    """Return {(question, index of a commit): what PostgreSQL answers at each of its ticks}."""
    db.sql(ORACLE)
    answers, held, clocked = defaultdict(list), set(), False
    for index, records in enumerate(history.records):
        for record in records:
            if record.op == "SQL":
                db.sql(record.payload.replace("now()", "clock()"))
                if "POLICY" in record.payload:
                    clocked = db.value("SELECT bool_or(qual ~ 'clock') FROM pg_policies")
        due = {version.n for version in versions_at(history, index)}
        db.sql("""DELETE FROM items WHERE n = ANY (%s::bigint[]);
                  INSERT INTO items SELECT id, room, kind, amount, note, n FROM versions
                  WHERE n = ANY (%s::bigint[])""", list(held - due), list(due - held))
        held = due
        questions = {question_at(history, sub, index) for sub in subs
                     if index in lifetime(history, sub)}
        calls = [(*question, tick) for question in questions
                 for tick in ticks[index][:None if clocked or "clock()" in question[-1] else 1]]
        rows = db.sql("""SELECT a.* FROM json_array_elements(%s) q,
                         ask(q->>0, q->>1, q->>2, q->>3, q->>4) a""", json.dumps(calls))
        for call, row in zip(calls, rows, strict=True):
            answers[call[:-1], index].append(row)
    return answers


class Subscriber(Fold):
    """One subscription's events, each of which is checked alone, and its rows at boundaries."""

    def __init__(self, history, sub, bindings, answers, restarts):
        super().__init__(strict=sub.strict)
        self.history, self.sub, self.bindings, self.restarts = history, sub, bindings, restarts
        self.answers = {index: answers[question_at(history, sub, index), index]
                        for index in lifetime(history, sub)}
        self.bound = self.at = None
        self.tally = Counter()

    def require(self, condition, message, *details):
        if not condition:
            print("bound on", self.sub.bind_on, self.bindings)
            for index, records in enumerate(self.history.records[:(self.at or 0) + 1]):
                for v in records:
                    if v.op == "SQL" and not v.payload.startswith(("INSERT", "DELETE", "UPDATE")):
                        print(f"{self.history.lsns[index]:X}", v.xid, v.payload)
            for index in [at for at in self.answers if at > (self.at or 0)][:60]:
                print(f"{self.history.lsns[index]:X}", *(
                    f"{v.xid} {v.payload if v.op == 'SQL' else v.id or v.old_id}"
                    for v in self.history.records[index]))
            raise Mismatch(message, *details, self.sub.id, self.sub.questions, self.bound)

    def accepted(self, index):
        """The numbers of the versions that its query accepts at a commit, a set for each tick."""
        return [set(answer.accepted or ()) for answer in self.answers.get(index, ())] or [set()]

    def visible(self, index):
        accepted = set.union(*self.accepted(index))
        return [v for v in versions_at(self.history, index) if v.n in accepted]

    def shown(self, version):
        columns = ["id", *self.sub.columns] if self.sub.columns else version.payload
        return {name: version.payload[name] for name in columns}

    def is_bound(self, version):
        return not self.sub.bind_on or version.payload["room"] in self.bound

    def apply(self, event):
        index = self.history.index(lsn(event.lsn))
        for secret in re.findall(r"secret \d+", event.detail or ""):
            self.require(any(v.payload["note"] == secret for at in self.answers
                             for v in self.visible(at)), "a hidden value", event)
        if event.op in ROW_OPS:
            self.check_row(event, index)
        elif event.op != "ready":
            self.require(self.has_reason(event), "no reason for this", event)
        elif event.cause is None:
            self.bound = [values for xid, values in self.bindings
                          if self.history.commits[xid] <= lsn(event.lsn)][-1]
        self.tally[event.op, event.cause] += 1
        super().apply(event)

    def check_row(self, event, index):
        """The fold sees to it that an old version or a key is one that the client has held."""
        self.require(event.new is None or event.new in map(self.shown, self.visible(index)),
                     "a hidden row", event)

    def has_reason(self, event):
        """May this reset or end come?"""
        answers = [answer for each in self.answers.values() for answer in each]
        secured = [answer.secured for answer in answers]
        lost = (any(answer.accepted is None for answer in answers)
                or False in secured and True in secured[secured.index(False):])
        prying = self.sub.filter in PRYING
        return {("reset", "resend"): True,
                ("reset", "restart"): self.restarts,
                ("reset", "error"): self.restarts,
                # An error in comparing two terms is left for a load to raise.
                ("reset", "schema"): prying and any(
                    "secret" in str(v.payload["note"]) for at in self.answers
                    for v in self.visible(at)),
                ("end", "access"): lost,
                ("end", "error"): prying and "secret" in (event.detail or ""),
                ("end", "restart"): self.restarts and (lost or prying),
                }.get((event.op, event.cause))

    def reach(self, index):
        """Check the subscription at a boundary."""
        self.require(all(answer.accepted is not None for answer in self.answers[index]),
                     "alive without the privilege", index)
        self.compare(index)
        self.at = index
        self.tally["comparisons"] += 1

    def compare(self, index):
        results = [{(id,): self.shown(v) for id, v in self.history.tables[index].items()
                    if v.n in accepted and self.is_bound(v)} for accepted in self.accepted(index)]
        if self.rows not in results:
            self.require(False, "(held, expected) differ", {
                key: pair for key in {*self.rows, *results[0]}
                if (pair := (self.rows.get(key), results[0].get(key)))[0] != pair[1]})


class Feed(Subscriber):
    """A subscription that holds no rows, and must be told of each change that it could see."""

    def __init__(self, *args):
        super().__init__(*args)
        self.got = []           # the row events since the last boundary
        self.merged = False     # has it been told meanwhile that it got a net effect?

    def apply(self, event):
        if event.op == "ready" and event.cause is None and self.state == "ready":
            self.compare(self.history.index(lsn(event.lsn)))
        super().apply(event)
        self.merged |= (event.op, event.cause) == ("ready", "refresh") and bool(event.detail)
        if event.op == "ready" and event.cause is None:
            self.at, self.got, self.merged = self.history.index(lsn(event.lsn)), [], False

    def check_row(self, event, index):
        self.require(event.cause != "load", "a load in spite of initial => false", event)
        self.got.append(event)

    def compare(self, index):
        commits = range(self.at + 1, index + 1)
        for event in self.got:
            # A remove by key names no transaction, and only its key must have been in sight.
            self.check_visible(event, [at for at in commits if self.merged
                                       or (event.op, event.cause) == ("remove", "refresh")
                                       or self.history.xids[self.history.lsns[at]] == event.xid])
        for at in commits:
            for id in {id for v in self.history.records[at] for id in (v.id, v.old_id)} - {None}:
                self.check_told(id, at, index)
        self.got, self.merged = [], False

    def check_visible(self, event, commits):
        """A new version was visible at the event's commit, and an old one then or just before."""
        def seen(row, commits):
            return any(row.items() <= v.payload.items() for at in commits for v in self.visible(at))

        self.require(event.new is None or seen(event.new, commits), "a hidden row", event)
        self.require(event.op == "add" or seen(event.old or event.key, [
            at for commit in commits for at in (commit, commit - 1)]), "a hidden old row", event)

    def check_told(self, id, at, boundary):
        """Check that what a commit did to a row has been sent, if it was in plain sight."""
        def in_sight(version, commits):
            return version and (not self.sub.bind_on or version.payload["room"] in bound) and all(
                version.n in accepted for index in commits for accepted in self.accepted(index))

        bound = [values for xid, values in self.bindings
                 if self.history.commits[xid] < self.history.lsns[at] or xid is None][-1]
        tables, xid = self.history.tables, self.history.xids[self.history.lsns[at]]
        old, new = tables[at - 1].get(id), tables[at].get(id)
        events = [e for e in self.got if e.key["id"] == id and (
            self.merged or e.xid == xid or e.cause == "refresh" and new not in self.visible(at))]
        if self.merged:
            earlier = [self.shown(t[id]) for t in tables[self.at:at] if id in t]
            if (in_sight(new, range(at, boundary + 1)) and tables[boundary].get(id) is new
                    and self.shown(new) not in earlier):
                self.require(events and events[-1].new == self.shown(new), "no net effect", new)
                self.tally["merged"] += 1
        elif in_sight(new, [at]) and (old is None or self.shown(old) != self.shown(new)):
            self.require(events and events[-1].new == self.shown(new), "a missed change", xid, new)
            self.tally["changes"] += 1
        elif in_sight(old, [at - 1, at]) and new not in self.visible(at):
            self.require(events and events[-1].op == "remove", "a missed removal", xid, old)
        elif in_sight(old, [at - 1, at]) and self.shown(old) != self.shown(new):
            self.require(events, "a missed change of the bound column", xid, old)


def verify(history, client, subscribers):
    """Replay a client's events, and return a count of what has been sent and checked."""
    def reach(index, n):
        for subscriber in subscribers.values():
            if subscriber.state == "ready" and n < subscriber.sub.read_until:
                subscriber.reach(index)

    for n, event in enumerate(client.events):
        try:
            require(n == 0 or event.seq > client.events[n - 1].seq, "seq does not rise", event)
            for id in event.subscriptions:
                subscribers[id].apply(event)
            if event.last_in_xact:
                reach(history.index(lsn(event.lsn)), n)
        except Mismatch:
            for e in client.events[max(0, n - 60):n + 10]:
                print(">" if e is event else " ", *e[:4], e.key, e.lsn, e.xid, e.last_in_xact,
                      e.detail)
            raise
    require(client.events[-1].last_in_xact, "no boundary at the end", client.events[-1])
    reach(len(history.lsns) - 1, len(client.events))
    for sub in client.active:
        subscriber = subscribers[sub.id]
        subscriber.require((subscriber.state, subscriber.bound) == ("ready", set(sub.bound)),
                           "not up to date at the end", subscriber.state)
    return sum((subscriber.tally for subscriber in subscribers.values()), Counter())


def run_model(db, seed, schema=SCHEMA, holds_back=False, restarts=0, commits=200):
    db.sql(schema + TERMS + AUDIT)
    start_history(db)

    quota = {"commits": commits, "changes": 300, "refreshes": 20, "terms": 12, "restart": restarts}
    clients = [Gateway(db.connect(), None), Gateway(db.connect(), "gateway")]
    run = AccessRun(db, seed, quota)
    run.holds_back = holds_back
    run.perform(clients, administration(random.Random(seed), restarts))

    history, tally = History(db), Counter()
    for client in clients:
        client.session.conn.close()
    db.call("drop_channel", "gateway")
    answers = ask_at_every_commit(
        db, history, [sub for client in clients for sub in client.session.subscriptions.values()],
        ticks_at(history, [reading for client in clients for reading in client.readings]))
    for client in clients:
        tally += verify(history, client, {
            id: (Subscriber if sub.strict else Feed)(history, sub, client.bindings[id], answers,
                                                     restarts)
            for id, sub in client.session.subscriptions.items()})
    print(tally)
    return tally["comparisons"]


VARIANTS = {
    "plain": {},
    "held back": {"holds_back": True, "schema": PARTITIONED},
    "restarts": {"restarts": 3},
}


@pytest.mark.parametrize("variant", ["held back", "restarts"])
def test_subscribers_get_what_their_own_queries_return(db, variant):
    assert run_model(db, variant, **VARIANTS[variant]) > 50


@pytest.mark.slow
@pytest.mark.torture
@pytest.mark.parametrize("seed", range(30 if os.environ.get("PUSHIDX_TORTURE") else 2))
@pytest.mark.parametrize("variant", VARIANTS)
def test_they_do_so_in_longer_runs(db, seed, variant):
    assert run_model(db, f"{seed} {variant}", commits=600, **VARIANTS[variant]) > 50


@pytest.mark.slow
def test_the_model_notices_a_subscriber_who_gets_another_users_rows(db, monkeypatch):
    def as_ann(session, role, **claims):
        return honest(session, role, **{**claims, "who": "ann"})

    honest = acting_as
    monkeypatch.setitem(globals(), "acting_as", as_ann)
    with pytest.raises(Mismatch, match="hidden|differ"):
        run_model(db, 1)
