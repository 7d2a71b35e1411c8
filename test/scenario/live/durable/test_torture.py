"""kill -9 under load, again and again: a durable channel still delivers each event exactly once.

A trigger records every change in its own transaction, and that history is the oracle.
"""

import os
import random
import signal
import threading
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import groupby

import psycopg
import pytest

from client import ROW_OPS, Fold, Session, canonical, until
from outages import TORTURE, reconnect, signal_postmaster, write_setting

VICTIMS = ["client backend", "pushidx decoder", "pushidx applier", "postmaster"]
POINTS = ["decoder", "published", "slot", "applier", "stored", "applied", "load", "restore",
          "consume"]
STOP_DECODER = "SIGTERM for the decoder"
SEEDS = range(10 if TORTURE else 1)
ROUNDS = 20 if TORTURE else len(VICTIMS + POINTS)
WRITERS = 2

SCHEMA = """
    CREATE SEQUENCE versions;
    CREATE TABLE t (id int PRIMARY KEY, tenant int, version bigint DEFAULT nextval('versions'));
    CREATE TABLE history (xid text, old json, new json, n serial);
    CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO history VALUES (pg_current_xact_id(), to_json(old), to_json(new));
        RETURN NULL;
    END $$;
    CREATE TRIGGER remember AFTER INSERT OR UPDATE OR DELETE ON t
        FOR EACH ROW EXECUTE FUNCTION remember();
    CREATE TABLE inbox (LIKE pushidx.event, arrival serial);
    CREATE TABLE bound (tenant int PRIMARY KEY);
    CREATE TABLE guests (id bigint PRIMARY KEY, tenant int);
    SELECT pushidx.watch('t');
    SELECT pushidx.create_channel(name, durable => true) FROM unnest('{c,cursor}'::text[]) name"""
CONSUME = "INSERT INTO inbox SELECT * FROM pushidx.receive('c', %s, %s)"


class Clients:
    """Threads that go on writing, asking and reading, whatever becomes of their connections."""

    def __init__(self, db, seed, bound):
        self.db, self.bound, self.stopped = db, bound, threading.Event()
        self.followed, self.consumed = [], 0
        steps = [self.consume, self.consume, self.follow, self.ask,
                 *(lambda *args, lane=lane: self.write(*args, lane) for lane in range(WRITERS))]
        self.threads = [db.spawn(self.repeat, step, random.Random(f"{seed}.{n}"))
                        for n, step in enumerate(steps)]

    def repeat(self, step, rng):
        while not self.stopped.wait(0.02):
            with suppress(ConnectionError), closing(self.connect()) as conn:
                session = Session(conn)
                try:
                    while not self.stopped.wait(rng.uniform(0, 0.01)):
                        step(session, rng)
                except psycopg.Error:
                    if not conn.closed:
                        raise

    def connect(self):
        try:
            return self.db.open()
        except psycopg.OperationalError as error:
            raise ConnectionError from error

    def check(self):
        for thread in self.threads:
            if thread.done():
                thread.result()
        return True

    def stop(self):
        self.stopped.set()
        for thread in self.threads:
            thread.result(timeout=60)

    def write(self, session, rng, lane):
        """Each writer has keys of its own, so none waits for another."""
        session.sql("BEGIN")
        for _ in range(rng.randint(1, 3)):
            first = 1000 * lane + rng.randrange(100)
            last = first + rng.choice([0] * 20 + [3, 3, 200])
            session.sql(rng.choice([
                f"""INSERT INTO t SELECT n, {rng.randrange(4)} FROM generate_series(%s, %s) n
                    ON CONFLICT (id) DO UPDATE SET tenant = excluded.tenant, version = DEFAULT""",
                "UPDATE t SET version = DEFAULT WHERE id BETWEEN %s AND %s",
                "DELETE FROM t WHERE id BETWEEN %s AND %s"]), first, last)
        session.sql("COMMIT" if rng.random() < 0.9 else "ROLLBACK")

    def consume(self, session, rng):
        session.sql("BEGIN")
        recorded = session.sql(f"{CONSUME} RETURNING seq", rng.choice([3, 100, 1000]), "20ms")
        session.sql("COMMIT" if rng.random() < 0.9 else "ROLLBACK")
        self.consumed += len(recorded)

    def follow(self, session, rng):
        """Keep the events outside the database, and lose a reply now and then."""
        events = self.fetch(session, "20ms")
        if rng.random() < 0.9:
            self.followed += events

    def fetch(self, session, timeout="0"):
        return session.peek("cursor", timeout=timeout,
                            after=self.followed[-1].seq if self.followed else 0)

    def ask(self, session, rng):
        """Make a request, and note it in the same transaction."""
        self.stopped.wait(rng.uniform(0, 0.1))
        tenant, choice = rng.randrange(4), rng.randrange(8)
        with session.conn.transaction():
            guests = session.column("SELECT id FROM guests ORDER BY id")
            if choice == 0:
                session.sql("CHECKPOINT")
            elif choice < 4 and session.sql("DELETE FROM bound WHERE tenant = %s RETURNING 1",
                                            tenant):
                session.sql("SELECT pushidx.unbind(%s, %s)", self.bound, tenant)
            elif choice < 4:
                session.sql("INSERT INTO bound VALUES (%s)", tenant)
                session.sql("SELECT pushidx.bind(%s, %s)", self.bound, tenant)
            elif len(guests) < 3:
                session.sql("""INSERT INTO guests SELECT pushidx.subscribe('t', 'tenant = $1',
                               ARRAY[%s], channel => 'c'), %s""", tenant, tenant)
            elif choice == 4:
                session.call("resend", guests[-1])
            else:
                session.sql("DELETE FROM guests WHERE id = %s", guests[0])
                assert session.call("unsubscribe", guests[0])


class Killer:
    def __init__(self, db, rng, clients):
        self.db, self.server, self.rng, self.clients = db, db.server, rng, clients

    def until(self, condition):
        return until(lambda: self.clients.check() and condition(), timeout=60)

    def ask(self, query, *args):
        """The first column, or nothing if the server is down."""
        with suppress(psycopg.OperationalError):
            return [row[0] for row in self.db.outside(query, *args)]

    def crashes(self):
        return self.server.log().count("terminated by signal 9")

    def set_faults(self, words):
        write_setting(self.server, "pushidx.faults", words)
        signal_postmaster(self.server)

    def kill(self, victim):
        if victim == "postmaster":
            signal_postmaster(self.server, signal.SIGKILL)
            return self.until(self.start)
        before = self.crashes()

        def strike():
            pids = self.ask("""SELECT pid FROM pg_stat_activity
                               WHERE backend_type = %s AND datname = %s""", victim, self.db.name)
            if pids and self.crashes() == before:
                with suppress(ProcessLookupError):
                    os.kill(self.rng.choice(pids), signal.SIGKILL)
            return self.crashes() > before

        self.until(strike)

    def stop_decoder(self):
        """Have the decoder exit while it routes.  Too many exits in a row make the next give up."""
        self.kill("client backend")
        self.until(lambda: self.ask("SHOW pushidx.faults"))
        with closing(self.db.open()) as conn:
            session = Session(conn)
            session.call("sync", "120s")
            self.clients.stopped.wait(self.rng.uniform(0, 0.2))
            assert session.value("""SELECT pg_terminate_backend(pid, 60000) FROM pushidx.workers
                                    WHERE kind = 'decoder'""")

    def start(self):
        """This fails until the last of the old server's processes has noticed."""
        with suppress(RuntimeError):
            self.server.start()
            return True

    def crash_at(self, point):
        nth = 1 if point in ("restore", "slot", "load") else self.rng.randint(1, 5)
        before = self.crashes()
        self.set_faults(f"crash_{point}:{nth}")
        if point == "restore":
            self.kill("client backend")
            before += 1

        def crashed():
            with suppress(TimeoutError):
                return until(lambda: self.crashes() > before, timeout=2)
            signal_postmaster(self.server)      # a worker that is just starting can miss a reload

        self.until(crashed)
        self.set_faults(None)

    def round(self, target):
        # Mostly let events flow again first; otherwise strike while it is catching up.
        if self.rng.random() < 0.7:
            consumed = self.clients.consumed
            self.until(lambda: self.clients.consumed > consumed)
        self.clients.stopped.wait(self.rng.uniform(0, 0.2))
        if target == STOP_DECODER:
            self.stop_decoder()
        elif target in VICTIMS:
            self.kill(target)
        else:
            self.crash_at(target)
        self.until(lambda: self.ask("SHOW pushidx.faults") == [""])


def kill_and_catch_up(db, rng, clients, targets):
    """Kill each target in turn, then restart the server and consume the rest into the inbox."""
    try:
        killer = Killer(db, rng, clients)
        for target in targets:
            print(target)
            killer.round(target)
    finally:
        write_setting(db.server, "pushidx.faults", None)
        clients.stop()

    db.server.restart()
    reconnect(db)
    db.call("sync", "60s")
    while db.sql(f"{CONSUME} RETURNING seq", 10_000, "0"):
        pass


def net_effect(history):
    """For each transaction and key, the first version and the last."""
    net = {}
    for xid, old, new in history:
        net.setdefault((xid, (old or new)["id"]), [xid, old, None])[2] = new
    return list(net.values())


def assert_exactly_once(events, history, accepts):
    """For a subscription made on the empty table: a ready, and then just the history."""
    due = [(xid, *(row if row and accepts(row) else None for row in (old, new)))
           for xid, old, new in history]
    assert events[0].op == "ready" and [e for e in events[1:] if e.op not in ROW_OPS] == []
    expected = Counter(canonical(change for change in due if change[1] or change[2]))
    delivered = Counter(canonical((e.xid, e.old, e.new) for e in events[1:]))
    assert (expected - delivered, delivered - expected) == ({}, {})


def assert_well_formed(events):
    assert all(a.seq < b.seq for a, b in zip(events, events[1:]))
    changes = [event for event in events if event.op in ROW_OPS and event.cause != "load"]
    runs = [xid for xid, _ in groupby(event.xid for event in changes)]
    assert len(runs) == len(set(runs)), "transactions are interleaved"
    assert all(a.last_in_xact != (a.xid == b.xid) for a, b in zip(events, events[1:]) if a.xid)


def assert_folds_to(db, events, where):
    fold = Fold()
    for event in events:
        fold.apply(event)
    assert fold.state == "ready"
    assert canonical(fold.rows.values()) == canonical(
        db.column(f"SELECT to_json(t) FROM t WHERE {where}"))


@pytest.mark.torture
@pytest.mark.parametrize("private_db", [{"settings": {"pushidx.channel_buffer": "64kB"}}],
                         indirect=True, ids=["seed"])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_event_arrives_exactly_once(private_db, seed):
    db, rng = private_db, random.Random(seed)
    db.tolerated.append("terminated by signal 9")
    db.sql(SCHEMA)
    changes, some, loaded, bound, followed = (db.subscribe("t", **query).id for query in [
        dict(channel="c", initial=False), dict(channel="c", initial=False, filter="tenant = 1"),
        dict(channel="c"), dict(channel="c", bind_on="tenant"),
        dict(channel="cursor", initial=False)])
    db.call("sync")
    db.disconnect()

    targets = VICTIMS + POINTS
    targets += rng.choices(VICTIMS, k=ROUNDS - len(targets))
    rng.shuffle(targets)
    clients = Clients(db, seed, bound)
    kill_and_catch_up(db, rng, clients, targets)
    while events := clients.fetch(db):
        clients.followed += events

    inbox = db.sql("SELECT * FROM inbox ORDER BY arrival")
    history = db.sql("SELECT xid, old, new FROM history ORDER BY n")
    assert len(history) > 10 * ROUNDS
    assert_well_formed(inbox), assert_well_formed(clients.followed)
    events = defaultdict(list)
    for event in inbox + clients.followed:
        for id in event.subscriptions:
            events[id].append(event)
    for id in (changes, followed):
        assert_exactly_once(events[id], history, lambda row: True)
    assert_exactly_once(events[loaded], net_effect(history), lambda row: True)
    assert_exactly_once(events[some], history, lambda row: row["tenant"] == 1)
    results = {changes: "true", some: "tenant = 1", loaded: "true", followed: "true",
               bound: "tenant IN (TABLE bound)",
               **{id: f"tenant = {tenant}" for id, tenant in db.sql("TABLE guests")}}
    assert db.subscribed() == sorted(results)
    for id, where in results.items():
        assert_folds_to(db, events[id], where)
