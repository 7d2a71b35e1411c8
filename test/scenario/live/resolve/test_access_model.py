"""Nobody is sent a row version, key or error text that their own query could not have shown.

This is the model test with roles, claims, policies, memberships and grants that change at random.
Each such change is recorded as a statement, beside the row versions. Afterwards the commits are
repeated one at a time on new tables that pushidx does not watch, and after each one PostgreSQL
itself runs the query of every subscription then alive, under its role and claims.
"""

import json
import os
import random
import re
import time
from contextlib import suppress

import pytest
from psycopg import errors

from client import ROW_OPS, Mismatch, lsn, require
from model import (KEYS, KINDS, ROOMS, SCHEMA, Client, History, Replay, Run, random_options,
                   random_write, start_history, verify)
from tenancy import ME, acting_as

USERS = "ann", "ben", "cat"
MINE = f"SELECT room FROM members WHERE who = {ME}"

# All that the run changes, as it is at first.
TERMS = f"""
CREATE TABLE members (who text, room int, kind text, note text, PRIMARY KEY (who, room));
INSERT INTO members VALUES ('ann', 0, 'red'), ('ann', 1, 'blue'), ('ben', 1, 'red'),
                           ('ben', 2, 'red'), ('cat', 3, 'green');
CREATE VIEW my_memberships AS SELECT room, kind FROM members WHERE who = {ME};
CREATE FUNCTION my_rooms() RETURNS int[] STABLE SECURITY DEFINER LANGUAGE plpgsql
    AS $$ BEGIN RETURN ARRAY({MINE}); END $$;
CREATE POLICY own ON members USING (who = {ME} AND room <> 1);
CREATE POLICY first ON items USING (room IN ({MINE}));
CREATE POLICY second ON items TO staff USING (kind = 'blue');
CREATE POLICY narrow ON items AS RESTRICTIVE TO bob USING (amount < 80);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON items, members, my_memberships TO alice, bob, staff;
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
CREATE PROCEDURE administer(statement text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    INSERT INTO versions (op, payload) VALUES ('SQL', to_json(statement));
END $$;
SELECT pushidx.watch('members');
"""

# The new items table has no key: it holds every version that a commit replaced or wrote.
ORACLE = f"""
DROP TABLE items, members CASCADE;
DROP FUNCTION my_rooms;
CREATE TABLE items (id int, room int, kind text, amount int, note text, n bigint);
GRANT SELECT (n) ON items TO PUBLIC;
{TERMS}
CREATE FUNCTION ask(role text, who text, room text, query text,
                    OUT accepted bigint[], OUT secured boolean) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('role', role, true), set_config('app.who', who, true),
            set_config('app.room', room, true);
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
]

# These accept every row, but for those with a secret, which they quote in an error.
PRYING = ["coalesce(note, '0')::int >= 0", "least(coalesce(note, '0')::int, 0) = 0"]


def random_membership_change(rng):
    who, room, kind = rng.choice(USERS), rng.randrange(ROOMS), rng.choice(KINDS)
    return rng.choice([
        f"""INSERT INTO members VALUES ('{who}', {room}, '{kind}')
            ON CONFLICT (who, room) DO UPDATE SET kind = excluded.kind""",
        f"DELETE FROM members WHERE who = '{who}' AND room % 3 = {room % 3}",
        f"UPDATE members SET who = '{who}' WHERE who = '{rng.choice(USERS)}' AND room = {room}",
        f"UPDATE members SET note = '{kind}' WHERE who = '{who}'",
    ])


def random_changes_of_terms(rng):
    """A change, and where it takes much away, the one that gives it back."""
    role, tbl = rng.choice(["alice", "bob"]), rng.choice(["items", "members"])
    policy = f"ALTER POLICY {rng.choice(['first', 'first', 'second', 'narrow'])} ON items"
    return rng.choice([
        *[[f"{policy} USING ({rng.choice(CONDITIONS)})"]] * 4,
        [f"ALTER POLICY second ON items TO {rng.choice(['staff', role, 'PUBLIC'])}"],
        [f"GRANT staff TO {role}"], [f"REVOKE staff FROM {role}"],
        [f"ALTER TABLE members {rng.choice(['ENABLE', 'DISABLE'])} ROW LEVEL SECURITY"],
        [f"""CREATE OR REPLACE VIEW my_memberships AS SELECT room, kind FROM members
             WHERE who = {ME} AND room <> {rng.randrange(ROOMS)}"""],
        [f"ALTER FUNCTION my_rooms SECURITY {rng.choice(['DEFINER', 'INVOKER'])}"],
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
                     WHERE kind IN ('decoder', 'renewer')"""


class AccessRun(Run):
    def next_steps(self, rng):
        time.sleep(rng.uniform(0, 0.03))    # at full speed, few subscriptions would ever be ready
        return [rng.choices([
            random_write(rng),
            random_membership_change(rng),
            f"SAVEPOINT s; {random_membership_change(rng)}; ROLLBACK TO s",
            f"""UPDATE items SET note = 'secret ' || nextval('secrets')
                WHERE id = {rng.randrange(KEYS)}""",
            "UPDATE items SET note = NULL WHERE note LIKE 'secret%'",
        ], [24, 3, 1, 2, 2])[0] for _ in range(rng.randint(1, 3))]


class Gateway(Client):
    """Subscribes for random users, and notes between which LSNs each subscription lived."""

    def subscribe(self, rng):
        filter = rng.choice([None, None, "kind = 'red'", rng.choice(PRYING),
                             rng.choice(CONDITIONS), rng.choice(CONDITIONS)])
        role = rng.choice(["alice", "alice", "bob", "bob", "staff"])
        claims = {"who": rng.choice(USERS), "room": rng.randrange(ROOMS)}
        born = self.position()
        with acting_as(self.session, role, **claims):
            sub = self.session.subscribe("items", filter, channel=self.channel,
                                         **random_options(rng))
        sub.born, sub.died = born, float("inf")
        sub.question = (role, *map(str, claims.values()), f"""
            SELECT * FROM items WHERE {'true' if filter in (None, *PRYING) else filter}""")
        return sub

    def unsubscribe(self, sub):
        sub.unsubscribe()
        sub.died = self.position()

    def act(self, rng):
        with suppress(errors.InsufficientPrivilege, errors.UndefinedObject):
            super().act(rng)

    def read(self, **options):
        events = super().read(**options)
        for id in {id for event in events if event.op == "end" for id in event.subscriptions}:
            self.session.subscriptions[id].died = self.position()
            self.active = [sub for sub in self.active if sub.id != id]
        return events


def lifetime(history, sub):
    """The indexes of the commits that a subscription can have met."""
    return range(history.index(sub.born), history.index(sub.died) + 1)


def versions_at(history, index):
    written = [v for v in history.records[index] if v.op in ("INSERT", "UPDATE")]
    return [*history.tables[max(0, index - 1)].values(), *written]


def ask_at_every_commit(db, history, subs):
    """Return {(question, index of a commit): what PostgreSQL answers}."""
    db.sql(ORACLE)
    answers, held = {}, set()
    for index, records in enumerate(history.records):
        for record in records:
            if record.op == "SQL":
                db.sql(record.payload)
        due = {version.n for version in versions_at(history, index)}
        db.sql("""DELETE FROM items WHERE n = ANY (%s::bigint[]);
                  INSERT INTO items SELECT id, room, kind, amount, note, n FROM versions
                  WHERE n = ANY (%s::bigint[])""", list(held - due), list(due - held))
        held = due
        questions = list({sub.question for sub in subs if index in lifetime(history, sub)})
        rows = db.sql("""SELECT a.* FROM json_array_elements(%s) q,
                         ask(q->>0, q->>1, q->>2, q->>3) a""", json.dumps(questions))
        answers |= {(question, index): row for question, row in zip(questions, rows, strict=True)}
    return answers


class AccessReplay(Replay):
    """Also checks each event alone, since a reset could take a leaked row out of the fold."""

    def __init__(self, history, sub, bindings, answers):
        super().__init__(history, sub, bindings, self.readable)
        self.answers = {index: answers[sub.question, index] for index in lifetime(history, sub)}

    def readable(self, index):
        accepted = self.answers[index].accepted
        require(accepted is not None, "alive without the privilege", self.sub.question, index)
        return set(accepted)

    def visible(self, index):
        accepted = set(self.answers[index].accepted or ())
        return [v.payload for v in versions_at(self.history, index) if v.n in accepted]

    def apply(self, event):
        if event.op in ROW_OPS:
            visible = self.visible(self.history.index(lsn(event.lsn)))
            for row in filter(None, (event.key, event.old, event.new)):
                require(any(row.items() <= version.items() for version in visible),
                        "a hidden row", row, self.sub.question, event)
        for secret in re.findall(r"secret \d+", event.detail or ""):
            require(any(row["note"] == secret for index in self.answers
                        for row in self.visible(index)), "a hidden value", self.sub.question, event)
        super().apply(event)

    def check_end(self, event):
        answers = self.answers.values()
        denied = any(answer.accepted is None for answer in answers)
        secured = [answer.secured for answer in answers]
        came_to_apply = False in secured and True in secured[secured.index(False):]
        require({"access": denied or came_to_apply,
                 "error": self.sub.filter in PRYING and "secret" in (event.detail or ""),
                 "restart": denied or came_to_apply or self.sub.filter in PRYING,
                 }.get(event.cause), "no reason for this", self.sub.question, event)


def run_model(db, seed, faults=None, restarts=0):
    db.sql(SCHEMA + TERMS + AUDIT)
    start_history(db)
    db.configure(faults=faults)

    quota = {"commits": 200, "changes": 300, "subquery": 20, "access": 12, "restart": restarts}
    clients = [Gateway(db.connect(), None), Gateway(db.connect(), "gateway")]
    AccessRun(db, seed, quota).perform(clients, administration(random.Random(seed), restarts))

    history, comparisons = History(db), 0
    for client in clients:
        client.session.conn.close()
    db.call("drop_channel", "gateway")
    answers = ask_at_every_commit(
        db, history, [sub for client in clients for sub in client.session.subscriptions.values()])
    resets = {"resend", "subquery", "access", "schema", *(["restart", "error"] if restarts else [])}
    for client in clients:
        replays = {id: AccessReplay(history, sub, client.bindings[id], answers)
                   for id, sub in client.session.subscriptions.items()}
        comparisons += verify(history, client, replays, resets)
    return comparisons


@pytest.mark.torture
@pytest.mark.parametrize("seed", range(30 if os.environ.get("PUSHIDX_TORTURE") else 1))
@pytest.mark.parametrize("faults, restarts", [
    pytest.param(None, 0, marks=pytest.mark.slow), ("slow_cut", 0), (None, 3)])
def test_subscribers_get_what_their_own_queries_return(db, seed, faults, restarts):
    assert run_model(db, f"{seed} {faults} {restarts}", faults, restarts) > 300


@pytest.mark.slow
def test_the_model_notices_a_subscriber_who_gets_another_users_rows(db, monkeypatch):
    def as_ann(session, role, **claims):
        return honest(session, role, **{**claims, "who": "ann"})

    honest = acting_as
    monkeypatch.setitem(globals(), "acting_as", as_ann)
    with pytest.raises(Mismatch, match="hidden|differ"):
        run_model(db, 1)
