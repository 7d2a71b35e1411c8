"""The machinery of the model tests, which hold every fold to its query at every commit.

Writers and subscribers run at random and the events are only recorded. Afterwards they are
replayed against a history that owes nothing to pushidx: a trigger kept every row version, a
test_decoding slot gives the order and LSN of the commits, and plain SQL evaluates the filters.
The seed fixes what each thread does; the scheduler still decides how they interleave.
"""

import bisect
import itertools
import random
import threading
from collections import Counter, defaultdict
from contextlib import suppress

from psycopg import errors

from client import ROW_OPS, Fold, Mismatch, lsn, require

KEYS, ROOMS = 120, 6
# How many commits the writers may get ahead of a client.  Loads wait behind a backlog, so on a
# slow machine a run would otherwise fall ever further short of its quota of them.
LEAD = 40
KINDS = "red", "Red", "green", "blue"

SCHEMA = """
CREATE TABLE items (id int PRIMARY KEY, room int, kind text, amount int, note text);
CREATE INDEX ON items (room);
CREATE TABLE versions (n bigserial, xid xid8 DEFAULT pg_current_xact_id(), op text, old_id int,
                       payload json, id int, room int, kind text, amount int, note text);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO versions (op, old_id, payload, id, room, kind, amount, note)
    VALUES (TG_OP, OLD.id, to_json(NEW), NEW.id, NEW.room, NEW.kind, NEW.amount, NEW.note);
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON items
    FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER audit_truncate AFTER TRUNCATE ON items EXECUTE FUNCTION audit();

-- Overflows the 64 subtransactions that a snapshot can list for one backend.
CREATE PROCEDURE many_subtransactions(first int) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..80 LOOP
        BEGIN
            IF i % 10 = 0 OR i > 75 THEN
                INSERT INTO items VALUES (first + i / 25, i % 6, 'red', i)
                ON CONFLICT (id) DO UPDATE SET amount = (items.amount + i) % 100;
            ELSE
                INSERT INTO ballast VALUES (i);
            END IF;
            ASSERT i % 7 <> 0;
        EXCEPTION WHEN assert_failure THEN
        END;
    END LOOP;
END $$;
CREATE TABLE ballast (i int);
SELECT pushidx.watch('items');
"""


def start_history(db):
    """Begin to record commits, with one that fills the table."""
    db.sql("SELECT pg_create_logical_replication_slot('oracle', 'test_decoding', true)")
    db.sql(f"INSERT INTO items SELECT i, i % {ROOMS}, 'red', i FROM generate_series(1, 90) i")
    db.call("sync")


def random_write(rng):
    key, other = rng.randrange(KEYS), rng.randrange(KEYS)
    room, amount = rng.choice([*range(ROOMS), "NULL"]), rng.randrange(100)
    upsert = f"""INSERT INTO items VALUES ({key}, {room}, '{rng.choice(KINDS)}', {amount})
        ON CONFLICT (id) DO UPDATE SET kind = excluded.kind, amount = excluded.amount"""
    return rng.choice([
        upsert, upsert, upsert,
        f"UPDATE items SET room = {room} WHERE id = {key}",
        f"UPDATE items SET amount = (amount + 37) % 100 WHERE id BETWEEN {key} AND {key + 3}",
        f"UPDATE items SET note = '{other}' WHERE id = {key}",
        f"UPDATE items SET amount = amount WHERE id = {key}",
        f"""UPDATE items SET id = {other} WHERE id = {key}
            AND NOT EXISTS (SELECT FROM items WHERE id = {other})""",
        f"DELETE FROM items WHERE id = {key}",
    ])


def random_step(rng):
    return rng.choices([
        random_write(rng),
        f"SAVEPOINT s; {random_write(rng)}; RELEASE s",
        f"SAVEPOINT s; {random_write(rng)}; ROLLBACK TO s",
        f"CALL many_subtransactions({rng.randrange(KEYS)})",
    ], [10, 2, 2, 1])[0]


def random_filter(rng):
    room, amount, kind = rng.randrange(ROOMS), rng.randrange(100), rng.choice(KINDS)
    return rng.choice([
        (None, None),
        ("room = $1", [room]),
        ("room = $1 AND kind = $2", [room, kind]),
        ("room IN ($1, 0) AND amount > $2", [room, amount]),
        ("room IS NULL", None),
        ("lower(kind) = $1", [kind.lower()]),
        ("amount < $1", [amount]),
        ("room = $1 OR kind = $2", [room, kind]),
        ("id = ANY ($1)", [set(rng.sample(range(KEYS), 20))]),
    ])


def random_options(rng):
    choices = {"columns": ["room", "amount"], "split_on": ["kind"], "bind_on": "room",
               "initial": False}
    return {name: value for name, value in choices.items() if rng.random() < 0.3}


class Run:
    """The threads of one run. They go on until each thing worth testing has happened often."""

    def __init__(self, db, seed, quota):
        self.db, self.seed, self.quota = db, seed, Counter(quota)
        self.tally = Counter()
        self.done, self.writers_done = threading.Event(), threading.Event()

    def perform(self, clients, disturbances):
        """Run to the end, and leave the clients with all their events."""
        db = self.db
        self.caught_up_at = dict.fromkeys(clients, 0)
        releaser = self.start("releaser", self.release, db.connect())
        threads = [self.start(f"writer {n}", self.write, db.connect(), mode)
                   for n, mode in enumerate(["local", "local", "off", "on"])]
        threads += [self.start(f"client {c.channel}", self.follow, c) for c in clients]
        threads += [self.start("disturber", self.disturb, db.connect(), disturbances)]
        try:
            for thread in threads:
                thread.result()
        finally:
            self.writers_done.set()
        releaser.result()

        db.sql("INSERT INTO ballast VALUES (0)")    # flushes asynchronous commits, for the oracle
        db.call("sync")
        for client in clients:
            while client.read():
                pass

    def start(self, name, function, *args):
        future = self.db.spawn(function, random.Random(f"{self.seed} {name}"), *args)
        future.add_done_callback(lambda _: self.done.set())
        return future

    def going(self):
        return not self.done.is_set() and any(self.tally[k] < n for k, n in self.quota.items())

    def next_steps(self, rng):
        return [random_step(rng) for _ in range(rng.randint(1, 4))]

    def write(self, rng, session, synchronous_commit):
        session.sql(f"SET synchronous_commit = {synchronous_commit}; SET lock_timeout = '20ms'")
        while self.going():
            if self.tally["commits"] > min(self.caught_up_at.values()) + LEAD:
                self.done.wait(0.005)
                continue
            steps = self.next_steps(rng)
            ending = rng.choices(["COMMIT", "ROLLBACK"], [6, 1])[0]
            prepare = rng.random() < 0.2
            try:
                for step in ["BEGIN", *steps]:
                    session.sql(step)
            except (errors.LockNotAvailable, errors.UniqueViolation, errors.DeadlockDetected,
                    errors.QueryCanceled, errors.SerializationFailure):
                session.sql("ROLLBACK")
                continue
            if prepare:
                session.sql(f"PREPARE TRANSACTION '{session.pid}'")
                ending += f" PREPARED '{session.pid}'"
            session.sql(ending)
            if ending.startswith("COMMIT"):
                self.tally.update(commits=1, prepared=prepare, held=synchronous_commit == "on",
                                  nested=any("CALL" in step for step in steps))

    def release(self, rng, session):
        """Let each held commit become visible after a random while."""
        released = set()
        while not self.writers_done.wait(rng.uniform(0, 0.05)):
            for wait in set(session.sql("""SELECT pid, query_start FROM pg_stat_activity
                                           WHERE wait_event = 'SyncRep'""")) - released:
                session.sql("SELECT pg_cancel_backend(%s)", wait.pid)
                released.add(wait)

    def disturb(self, rng, session, disturbances):
        """Take turns among the disturbances, with some loads between any two."""
        for statement in itertools.cycle(disturbances):
            due = self.tally["loads"] + rng.randint(4, 12)
            while self.tally["loads"] < due:
                if self.done.wait(0.01):
                    return
            session.sql(statement)

    def follow(self, rng, client):
        while self.going():
            for _ in range(rng.randint(0, 3)):
                client.act(rng)
            # Few cancels land in a load, so try more often while the run is short of them.
            odds = 0.9 if self.tally["error"] < self.quota["error"] else 0.3
            if client.channel and "error" in self.quota and rng.random() < odds:
                client.read_in_vain(rng.uniform(0, 0.02))
            commits, most = self.tally["commits"], rng.choice([7, 1000, 1000, 1000])
            events = client.read(max_events=most, timeout="20ms")
            if len(events) < most:
                self.caught_up_at[client] = commits
            self.tally["loads"] += len({e.lsn for e in events if e.op == "ready"})
            self.tally.update({e.cause for e in events if e.op == "reset"})
            self.tally.update(changes=sum(e.op in ROW_OPS and e.cause != "load" for e in events))
            self.tally.update(refreshes=len({e.lsn for e in events if e.cause == "refresh"}))


class Client:
    """Changes its subscriptions at random, and records what its channel delivers."""

    def __init__(self, session, channel):
        self.session, self.channel = session, channel
        self.active, self.events = [], []
        self.bindings = defaultdict(lambda: [(None, set())])   # id: [(XID of the call, values)]
        if channel:
            session.call("create_channel", channel)

    def position(self):
        return lsn(self.session.value("SELECT pg_current_wal_insert_lsn()"))

    def subscribe(self, rng):
        return self.session.subscribe("items", *random_filter(rng), channel=self.channel,
                                      **random_options(rng))

    def unsubscribe(self, sub):
        assert sub.unsubscribe()

    def act(self, rng):
        action = rng.choice(["start", "start", "stop", "resend", "undo", "bind", "bind", "bind"])
        bindable = [sub for sub in self.active if sub.bind_on]
        if len(self.active) < 4 or action == "start" and len(self.active) < 12:
            self.active.append(self.subscribe(rng))
        elif action == "stop":
            self.unsubscribe(self.active.pop(rng.randrange(len(self.active))))
        elif action == "resend":
            rng.choice(self.active).resend()
        elif action == "undo":
            with self.session.conn.transaction(force_rollback=True):
                for sub in bindable[:1]:
                    self.session.sql("SELECT pushidx.bind(%s, 0, 1, 2)", sub.id)
                rng.choice(self.active).unsubscribe()
        elif bindable:
            sub = rng.choice(bindable)
            with self.session.conn.transaction():
                rng.choice([sub.bind, sub.unbind])(*rng.sample(range(ROOMS), rng.randint(1, 2)))
                # The message puts this commit in the history: a cut may come just before it.
                xid = self.session.value("""SELECT pg_current_xact_id()::text
                                            FROM pg_logical_emit_message(true, 'bind', '')""")
            self.bindings[sub.id].append((xid, set(sub.bound)))

    def read(self, **options):
        events = self.session.peek(self.channel, after=self.after(), **options)
        self.events += events
        return events

    def after(self):
        """A named channel is read with acknowledgements, the connection's own without."""
        return self.channel and (self.events[-1].seq if self.events else 0)

    def read_in_vain(self, seconds):
        """Either the call is cancelled, perhaps in mid-load, or its reply is lost."""
        cancel = threading.Timer(seconds, self.session.conn.cancel)
        cancel.start()
        with suppress(errors.QueryCanceled):
            self.session.peek(self.channel, after=self.after())
        cancel.cancel()
        cancel.join()


class History:
    """The table after each commit, as {id: row version}, and what that commit recorded."""

    def __init__(self, db):
        versions = defaultdict(list)
        for version in db.sql("""SELECT n, xid::text, op, old_id, id, payload
                                 FROM versions ORDER BY n"""):
            versions[version.xid].append(version)
        self.lsns, self.tables, self.records, self.xids = [0], [{}], [[]], {}
        self.times = [0]
        for end, xid, time in db.sql("""
                SELECT lsn, xid::text, substring(data FROM 'at (.*).')::timestamptz
                FROM pg_logical_slot_get_changes('oracle', NULL, NULL, 'include-timestamp', 'on')
                WHERE data LIKE 'COMMIT%'"""):
            self.times.append(time.timestamp())
            table = dict(self.tables[-1])
            self.records.append(versions.pop(xid, []))
            for version in self.records[-1]:
                table.pop(version.old_id, None)
                if version.op == "TRUNCATE":
                    table.clear()
                elif version.op in ("INSERT", "UPDATE"):
                    table[version.id] = version
            self.lsns.append(lsn(end))
            self.tables.append(table)
            self.xids[lsn(end)] = xid
        self.commits = {None: 0} | {xid: end for end, xid in self.xids.items()}
        assert not versions and self.lsns == sorted(self.lsns)
        assert [v.payload for _, v in sorted(self.tables[-1].items())] == db.column(
            "SELECT to_json(items) FROM items ORDER BY id")

    def index(self, position):
        """That of the last commit at or before an LSN."""
        return bisect.bisect_right(self.lsns, position) - 1


class Replay(Fold):
    """One subscription's fold, compared with the history at each commit that it passes.

    accepted(index) numbers the row versions that its query accepts as of a commit.
    """

    def __init__(self, history, sub, bindings, accepted):
        super().__init__()
        self.history, self.sub, self.bindings, self.accepted = history, sub, bindings, accepted
        self.bound = self.at = None
        self.open = None        # the LSN of the transaction or load whose events are arriving
        self.comparisons = 0

    def expected(self, index):
        columns = self.sub.columns and ["id", *self.sub.columns]
        accepted = self.accepted(index)
        return {(id,): {name: v.payload[name] for name in columns} if columns else v.payload
                for id, v in self.history.tables[index].items() if v.n in accepted
                and (not self.sub.bind_on or v.payload["room"] in self.bound)}

    def compare(self, first, last):
        for index in range(first, last + 1):
            expected = self.expected(index)
            if self.rows != expected:
                wrong = {key: pair for key in {*self.rows, *expected}
                         if (pair := (self.rows.get(key), expected.get(key)))[0] != pair[1]}
                raise Mismatch("(held, expected) differ", wrong, self.sub.id, self.sub.filter,
                               self.sub.params, self.bound,
                               f"commit at {self.history.lsns[index]:X}")
            self.comparisons += 1
        self.at = last

    def pass_silent_commits(self, position):
        """Commits that brought no event must have left the result as it was."""
        if self.state == "ready" and not self.open:
            require(self.history.index(position) >= self.at, "went back in time", self.sub.id)
            self.compare(self.at + 1, self.history.index(position))

    def check_end(self, event):
        raise Mismatch("no reason for this", event)

    def apply(self, event):
        if event.op == "end":
            self.check_end(event)
        require(event.op in ("reset", "end") or self.open in (None, event.lsn),
                "no boundary", event)
        if event.op in ROW_OPS and event.cause != "load":
            require(self.history.xids.get(lsn(event.lsn)) == event.xid, "no such commit", event)
            self.pass_silent_commits(lsn(event.lsn) - 1)
        elif event.op in ROW_OPS:
            require(self.sub.strict, "a load in spite of initial => false", event)
            self.pass_silent_commits(lsn(event.lsn))
        super().apply(event)
        self.open = event.lsn if event.op in ROW_OPS else None
        if event.op == "ready":
            self.bound = [values for xid, values in self.bindings
                          if self.history.commits[xid] <= lsn(event.lsn)][-1]
            index = self.history.index(lsn(event.lsn))
            if not self.sub.strict:
                self.rows = self.expected(index)
            self.compare(index, index)

    def end_transaction(self, position):
        if position and self.open == position:
            self.open = None
            self.compare(*[self.history.index(lsn(position))] * 2)


def check_succession(previous, event):
    require(event.seq > previous.seq, "seq does not rise", previous, event)
    if previous.op in ROW_OPS and event.op in ROW_OPS:
        same = (previous.lsn, previous.xid) == (event.lsn, event.xid)
        require(previous.last_in_xact != same, "last_in_xact is wrong", previous, event)


def verify(history, client, replays, resets):
    """Replay a client's events; return how many times a fold was compared with its query."""
    for n, event in enumerate(client.events):
        try:
            require(event.op != "reset" or event.cause in resets, "no reason for this", event)
            if n > 0:
                check_succession(client.events[n - 1], event)
            for id in event.subscriptions:
                replays[id].apply(event)
            # An overflow can discard the end of a transaction that the client has half read. Those
            # whom it does not reset have all their rows of it, and the next boundary is theirs too.
            if event.last_in_xact and event.op not in ROW_OPS and "overflow" in resets:
                for replay in replays.values():
                    replay.end_transaction(replay.open)
            elif event.last_in_xact and event.xid:
                for replay in replays.values():
                    replay.end_transaction(event.lsn)
        except Mismatch:
            for e in client.events[max(0, n - 30):n + 10]:
                print(">" if e is event else " ", *e[:4], e.key, e.lsn, e.xid, e.last_in_xact)
            raise
    for sub in client.active:
        replay = replays[sub.id]
        require((replay.state, replay.open, replay.bound) == ("ready", None, set(sub.bound)),
                "not up to date at the end", sub.id, replay.state, replay.open, replay.bound)
        replay.pass_silent_commits(history.lsns[-1])
    return sum(replay.comparisons for replay in replays.values())
