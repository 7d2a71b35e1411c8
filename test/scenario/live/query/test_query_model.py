"""The contract of live SELECT under concurrency: at every boundary, every fold equals its query.

Many generated queries and a few filters share one channel. Writes come first one at a time, so that
a change which fails to wake a query cannot be made up for by the next. Then writers, DDL and the
client's commands run at once. Afterwards the events are replayed against an oracle that owes
nothing to pushidx: triggers have logged each change, a test_decoding slot gives the order of the
commits, and the log is applied to a second schema, where plain SQL answers each query.
"""

import json
import os
import random
from collections import Counter, defaultdict, deque
from dataclasses import replace

import pytest
from psycopg import ClientCursor, errors

from client import ROW_OPS, Fold, Mismatch, canonical, load_json, lsn, require, texts
from outages import TORTURE
from queries import QueryFold
from query_generator import (SCHEMA, TABLES, USERS, Query, random_ddl, random_index, random_query,
                             random_write)
from tenancy import acting_as

# "make torture" spreads this many queries over its seeds.
TORTURE_QUERIES = int(os.environ.get("PUSHIDX_QUERIES", 10000))
ROUND, ROUNDS_PER_SEED = 100, 5
FILTERS = ("items", "amount > 3"), ("rooms", "true"), ("tags", "weight < 4")
# The message makes the oracle's slot show the commit, even if that changes no row.
OWN_XID = "pg_current_xact_id()::text FROM pg_logical_emit_message(true, 'model', '')"

LOGGING = """
CREATE TABLE log (n bigserial, xid xid8 DEFAULT pg_current_xact_id(), statement text);
CREATE FUNCTION log_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO log (statement) VALUES (concat_ws(';',
        CASE WHEN TG_OP <> 'INSERT' THEN
            format('DELETE FROM %1$s r WHERE r = %2$L::%1$s', TG_ARGV[0], OLD) END,
        CASE WHEN TG_OP <> 'DELETE' THEN
            format('INSERT INTO %1$s SELECT (%2$L::%1$s).*', TG_ARGV[0], NEW) END));
    RETURN NULL;
END $$;

-- Returns the answers that differ from those last given, of which it has the digests.
CREATE FUNCTION answers(ids bigint[], users text[], digests text[])
    RETURNS TABLE (id bigint, answer text, digest text) LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL ROLE alice;
    FOR i IN 1..cardinality(ids) LOOP
        id := ids[i];
        digest := set_config('app.who', users[i], true);
        EXECUTE 'EXECUTE q' || id INTO answer;
        digest := md5(answer);
        IF digest <> digests[i] THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;
""" + "".join(f"""
CREATE TRIGGER log AFTER INSERT OR UPDATE OR DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION log_change('{table}');
SELECT pushidx.watch('{table}');""" for table in TABLES)


class Watched(QueryFold):
    """The fold of a generated query, and the oracle's last answer to that query."""

    def __init__(self, query, user, resets):
        super().__init__()
        self.query, self.user, self.resets = query, user, resets
        self.digest, self.answer = "", None
        self.changed = True         # has the fold or the answer, since they were compared?
        self.dropped_at = None      # how many events had been read when it was unsubscribed
        self.touched = {}           # for each key, the LSN of its last event

    def apply(self, event):
        require(event.op in (*ROW_OPS, "ready") and event.cause != "paced"
                or event.op == "reset" and event.cause in self.resets, "no reason for this", event)
        if event.op in ROW_OPS and event.new is not None and list(event.key) != ["row"]:
            require(event.key.items() <= event.new.items(), "bad key", event)
        if event.cause == "refresh" and not self.query.limit:
            require(self.touched.get(repr(event.key)) != event.lsn, "a key comes twice", event)
            self.touched[repr(event.key)] = event.lsn
        super().apply(event)
        self.changed = True

    def compare(self):
        """Each place in the window must hold one of the rows that tie for that place."""
        query, ties = self.query, defaultdict(list)
        for place, row in self.answer:
            ties[place].append(list(row.values()))
        places = [place for place, _ in self.answer][query.offset:]
        if query.limit:
            window = places[:int(query.bound(query.limit))]
            places = [place for place in places if place in window] if query.with_ties else window
        held = [list(row.values()) for row in self.listed(bool(query.order))]
        for place, row in zip(places, held):
            require(row in ties[place], "the fold differs from the query", row, held, self.answer)
            ties[place].remove(row)
        require(len(held) == len(places), "the fold differs from the query", held, self.answer)


class WatchedFilter(Fold):
    """The fold of a filter, which the oracle answers as it does a query."""

    def __init__(self, table, filter):
        super().__init__()
        self.query, self.user = Query(["r"], f"FROM {table} r WHERE {filter}"), USERS[0]
        self.digest, self.answer, self.changed, self.dropped_at = "", None, True, None

    def apply(self, event):
        require(event.op != "end", "no reason for this", event)
        super().apply(event)
        self.changed = True

    def compare(self):
        answer = [row["f1"] for _, row in self.answer]
        require(canonical(self.rows.values()) == canonical(answer),
                "the fold differs from the query", self.rows, answer)


class Oracle:
    """A copy of the schema that is taken through the logged commits, one after another."""

    def __init__(self, db):
        self.session, self.commits = db.connect(), deque()
        self.session.sql(f"""CREATE SCHEMA past; GRANT USAGE ON SCHEMA past TO alice;
                             SET search_path = past, public; SET jit = off; {SCHEMA}""")
        self.session.sql("SELECT pg_create_logical_replication_slot('o', 'test_decoding', true)")
        self.recent = deque(maxlen=8)

    def read_log(self):
        """Learn of the commits since last time, and return the LSN of each XID."""
        logged = defaultdict(list)
        for _, xid, statement in sorted(self.session.sql(
                "DELETE FROM log RETURNING n, xid::text, statement")):
            logged[xid].append(statement)
        ends = {xid: lsn(end) for end, xid in self.session.sql("""SELECT lsn, xid::text
            FROM pg_logical_slot_get_changes('o', NULL, NULL) WHERE data LIKE 'COMMIT%'""")}
        self.commits += sorted((ends[xid], ";".join(steps)) for xid, steps in logged.items())
        return ends

    def advance(self, position):
        """Apply the commits up to an LSN, and return whether there were any."""
        due = []
        while self.commits and self.commits[0][0] <= position:
            due.append(self.commits.popleft()[1])
        if due:
            self.session.sql(";".join(due))
            self.recent.append(due)
        return bool(due)

    def prepare(self, folds):
        self.session.sql(";".join(f"PREPARE q{id} AS {fold.query.oracle()}"
                                  for id, fold in folds.items()))

    def answer(self, folds):
        for id, answer, digest in self.session.sql(
                "SELECT * FROM answers(%s, %s, %s)", f"{{{str(list(folds))[1:-1]}}}",
                [fold.user for fold in folds.values()], [fold.digest for fold in folds.values()]):
            folds[id].answer, folds[id].digest, folds[id].changed = load_json(answer), digest, True


class Round:
    """One channel, from its first subscription to the check of its events."""

    def __init__(self, model, rng, durable):
        self.model, self.rng, self.client = model, rng, model.client
        self.folds, self.events = {}, []
        self.marks, self.alterations = {}, []       # {number: XID}, and [(XID, id, params)]
        self.client.call("create_channel", "page", durable=durable)
        for table, filter in FILTERS:
            id = self.client.call("subscribe", table, filter, channel="page")
            self.folds[id] = WatchedFilter(table, filter)

    def subscribe(self, query):
        user = self.rng.choice(USERS)
        cursor = ClientCursor(self.client.conn).execute(
            f"""SET LOCAL ROLE alice; SET LOCAL app.who = {user}; {query.settings}
                SELECT pushidx.subscribe_query(%s, %s::text[], channel => 'page')""",
            (query.text(), texts(query.params)))
        while cursor.nextset():
            pass
        self.folds[cursor.fetchone()[0]] = Watched(query, user, self.model.resets)

    def read(self, **options):
        events = self.client.peek("page", **options)
        self.events += events
        return events

    def drain(self):
        self.client.call("sync")
        while self.read():
            pass

    def commit(self, session, statements, marked):
        """Commit unless another writer is in the way. A mark forces a boundary."""
        mark = "pushidx.mark('page')" if marked else "NULL"
        try:
            with session.conn.transaction():
                session.sql(";".join(statements))
                (number, xid), = session.sql(f"SELECT {mark}, {OWN_XID}")
        except (errors.LockNotAvailable, errors.UniqueViolation, errors.SerializationFailure,
                errors.QueryCanceled):
            return
        if marked:
            self.marks[str(number)] = xid

    def change_schema(self, session, statement, marked):
        logged = f"INSERT INTO log (statement) VALUES ({session.literals([statement])})"
        self.commit(session, [statement, logged], marked)

    def write(self, session, rng, commits, ddl):
        for n in range(commits):
            if ddl and n % 5 == 2:
                self.change_schema(session, random_ddl(rng), rng.random() < 0.3)
            else:
                self.commit(session, [random_write(rng) for _ in range(rng.randint(1, 3))],
                            rng.random() < 0.3)

    def act(self):
        """Do one of the things that a client can do to its subscriptions."""
        rng, client = self.rng, self.client
        id, fold = rng.choice([(id, fold) for id, fold in self.folds.items()
                               if isinstance(fold, Watched) and fold.dropped_at is None])
        action = rng.choice(["twin", "resend", "unsubscribe", "alter", "alter"])
        if action == "alter" and fold.query.params:
            params = [rng.randint(1, 6) for _ in fold.query.params]
            with acting_as(client, "alice"):
                client.sql("SELECT pushidx.alter_subscription(%s, %s::text[])", id, texts(params))
                xid = client.value(f"SELECT {OWN_XID}")
            self.alterations.append((xid, id, params))
        elif action == "resend":
            client.call("resend", id)
        elif action == "unsubscribe":
            fold.dropped_at = len(self.events)
            assert client.call("unsubscribe", id)
        else:
            self.subscribe(fold.query)

    def perform(self, count, steps):
        rng, writers = self.rng, self.model.writers
        for table in TABLES:
            self.commit(writers[0], [random_write(rng, table) for _ in range(20)], False)
        self.change_schema(writers[0], f"{random_index(rng)}; {random_index(rng)}", False)
        self.model.db.sql(f"VACUUM {rng.choice(['ANALYZE', 'FULL', ''])} {rng.choice(TABLES)}")
        for _ in range(count):
            self.subscribe(random_query(rng))
        self.drain()

        for _ in range(steps):
            self.commit(writers[0], [random_write(rng)], True)
            self.drain()
        self.change_schema(writers[0], random_ddl(rng), True)
        self.drain()

        threads = [self.model.db.spawn(self.write, session, random.Random(rng.random()), steps // 2,
                                       session is writers[0]) for session in writers]
        for n in range(steps // 3):
            self.act()
            if n % 4 == 1:
                self.model.disturb()
            self.read(timeout="5ms")
        for thread in threads:
            thread.result()
        self.commit(writers[0], ["SELECT"], True)
        self.drain()
        while self.client.value("SELECT count(*) FROM pushidx.subscriptions WHERE state <> 'live'"):
            self.drain()
        self.drain()
        self.client.call("drop_channel", "page")

    def check_boundary(self, position, folds, alterations):
        oracle = self.model.oracle
        moved = oracle.advance(position)
        while alterations and alterations[0][0] <= position:
            _, id, params = alterations.popleft()
            self.folds[id].query = replace(self.folds[id].query, params=params)
            oracle.session.sql(f"DEALLOCATE q{id}")
            oracle.prepare({id: self.folds[id]})
            moved = True
        if moved or any(fold.answer is None for fold in folds.values()):
            oracle.answer(folds)
        for id, fold in folds.items():
            if fold.state == "ready" and fold.changed:
                try:
                    fold.compare()
                except Mismatch:
                    print(id, fold.user, fold.query.settings, fold.query.text(), fold.query.params,
                          "after", json.dumps(list(oracle.recent), indent=1), sep="\n")
                    raise
                fold.changed = False
                self.model.tally["comparisons"] += 1

    def verify(self):
        oracle, boundary, marked = self.model.oracle, 0, set()
        ends = oracle.read_log()
        alterations = deque((ends[xid], id, params) for xid, id, params in self.alterations)
        oracle.prepare(self.folds)
        for n, event in enumerate(self.events):
            for id in event.subscriptions:
                try:
                    self.folds[id].apply(event)
                except Mismatch:
                    print(self.folds[id].query.text(), self.folds[id].query.params)
                    raise
            if event.cause == "mark":
                require(ends[self.marks[event.detail]] > boundary, "a mark is late", event)
                marked.add(event.detail)
            if event.last_in_xact:
                require(lsn(event.lsn) >= boundary, "went back in time", event)
                boundary = lsn(event.lsn)
                require(all(ends[self.marks[number]] <= boundary for number in marked),
                        "a mark is early", event)
                folds = {id: fold for id, fold in self.folds.items()
                         if fold.dropped_at is None or n < fold.dropped_at}
                self.check_boundary(boundary, folds, alterations)
                self.model.tally["boundaries"] += 1
        require(self.events[-1].last_in_xact and not oracle.commits, "no last boundary")
        require(marked == set(self.marks), "a mark is missing")
        require(all(fold.state == "ready" for fold in folds.values()), "not ready at the end")
        oracle.session.sql("DEALLOCATE ALL")


class Model:
    """The sessions that all rounds share."""

    def __init__(self, db, disturbance=None, resets=()):
        """`resets` are the causes of reset for which the disturbance, a statement, may account."""
        self.disturbance, self.resets = disturbance, {"resend", *resets}
        # No query may leave the boundary, and writers give way before a deadlock is declared.
        db.configure_server(**{"pushidx.filter_timeout": "5min", "pushidx.query_timeout": "5min",
                               "deadlock_timeout": "5min", "jit": "off"})
        db.sql(SCHEMA + LOGGING)
        self.db, self.client, self.oracle = db, db.connect(), Oracle(db)
        self.writers = [db.connect(), db.connect()]
        for session in self.writers:
            session.sql("SET lock_timeout = '50ms'")
        self.tally = Counter()

    def disturb(self):
        if self.disturbance:
            self.db.sql(self.disturbance)

    def run(self, seed, rounds, count=ROUND, steps=24):
        for n in range(rounds):
            one = Round(self, random.Random(f"{seed} {n}"), durable=(seed + n) % 4 == 3)
            one.perform(count, steps)
            one.verify()
        print(self.tally)
        assert self.tally["boundaries"] > rounds * steps
        assert self.tally["comparisons"] > rounds * (count + steps)


@pytest.mark.torture
@pytest.mark.parametrize("seed", range(TORTURE_QUERIES // ROUND // ROUNDS_PER_SEED if TORTURE
                                       else 1))
def test_folds_equal_their_queries_at_every_boundary(db, seed):
    Model(db).run(seed, ROUNDS_PER_SEED if TORTURE else 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind, resets", [("refresher", []), ("decoder", ["restart"])])
def test_query_folds_stay_right_when_workers_stop(db, kind, resets):
    Model(db, f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                  WHERE backend_type = 'pushidx {kind}'""", resets).run(101, 4, count=40)


@pytest.mark.slow
def test_query_folds_stay_right_when_commits_follow_the_cut(db):
    model = Model(db)
    db.configure(faults="slow_cut")
    model.run(102, 2, count=40)


@pytest.mark.slow
def test_the_model_notices_a_run_that_sees_past_its_cut(db):
    model = Model(db)
    db.configure(faults="skip_cut")
    with pytest.raises(Mismatch, match="differ|not what was held"):
        model.run(1, 10, count=30)
