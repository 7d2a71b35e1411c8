"""The soak's schema, and the clients that work on it, each on one connection until a crash.

Every table keeps its number of rows, and every client its number of subscriptions, while keys,
filters, channels and tables keep coming and going.  So whatever grows is a leak.
"""

import functools
import itertools
import json
import random
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from cluster import Cluster, value, wait_until

ORDERS, MESSAGES, DOCS, POSTS = 2000, 500, 600, 300
TENANTS, ROOMS, USERS, WORDS = 50, 20, 10, 40

PROFILES = {"docs": "balanced", "clips": "fast", "tunes": "small"}  # by table
OPERATORS = {"hnsw": "<=>", "ivf": "<->"}  # by method
INDEXES = [f"{table}_{method}" for table in PROFILES for method in OPERATORS]
MIN_RECALL = 0.9

OWN_ROOMS = "room IN (SELECT room FROM members WHERE who = current_setting('app.who')::int)"

VECTORS = "".join(f"""
CREATE TABLE {table} (id serial PRIMARY KEY, embedding real[] DEFAULT random_vector());
INSERT INTO {table} SELECT FROM generate_series(1, {DOCS});
CREATE INDEX {table}_hnsw ON {table} USING pushidx (embedding)
    WITH (method = 'hnsw', profile = '{profile}');
CREATE INDEX {table}_ivf ON {table} USING pushidx (embedding real_l2_ops)
    WITH (method = 'ivf', profile = '{profile}');""" for table, profile in PROFILES.items())

SCHEMA = f"""
CREATE EXTENSION pushidx;
CREATE ROLE member LOGIN;
CREATE FUNCTION random_vector() RETURNS real[]
    RETURN ARRAY(SELECT (random() - 0.5) / n FROM generate_series(1, 64) n);
CREATE FUNCTION word() RETURNS text RETURN 'w' || floor(random() * {WORDS});
CREATE FUNCTION fee(amount int) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN amount / 10; END';
CREATE TABLE orders (id serial PRIMARY KEY, tenant int DEFAULT random() * {TENANTS},
    amount int DEFAULT random() * 1000, note text DEFAULT md5(random()::text),
    body text DEFAULT concat_ws(' ', word(), word(), word(), word()),
    attrs jsonb DEFAULT jsonb_build_object('kind', word(), 'tags', ARRAY[word(), word()],
                                           word(), 1));
CREATE TABLE members (who int, room int, PRIMARY KEY (who, room));
CREATE TABLE messages (id serial PRIMARY KEY, room int DEFAULT random() * {ROOMS},
    amount int DEFAULT random() * 1000);
CREATE TABLE posts (id serial PRIMARY KEY, amount int DEFAULT random() * 1000);
INSERT INTO orders SELECT FROM generate_series(1, {ORDERS});
INSERT INTO messages SELECT FROM generate_series(1, {MESSAGES});
INSERT INTO posts SELECT FROM generate_series(1, {POSTS});
INSERT INTO members SELECT who, room FROM generate_series(0, {USERS}) who,
    generate_series(0, {ROOMS}) room WHERE random() < 0.5;
CREATE INDEX ON orders (amount);
CREATE INDEX ON orders (tenant);
CREATE INDEX ON posts (amount);
{VECTORS}
CREATE INDEX never_refitted ON clips USING pushidx (embedding real_ip_ops)
    WITH (drift_threshold = -1);
ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rooms ON messages USING ({OWN_ROOMS});
GRANT SELECT ON messages, members TO member;
ANALYZE;
SELECT pushidx.watch(name) FROM unnest('{{orders,members,messages,docs,posts}}'::regclass[]) name;
SELECT pushidx.create_rule('priced', 'posts', 'orders', top_k => 3,
    predicate => 'pushidx.within(src.amount, dst.amount, 2)',
    distance => 'abs(src.amount - dst.amount)');
SELECT pushidx.create_rule('related', 'docs', 'docs', top_k => 3, approximate => true,
    distance => 'dst.embedding <=> src.embedding');
"""

# Each counts what is wrong.
CHECKS = {
    "rules that have failed": "SELECT count(*) FROM pushidx.rules WHERE state = 'failed'",
    "pairs in which the exact rule and its join differ": """
        SELECT count(*) FROM priced FULL JOIN (
            SELECT src.id AS src_id, dst.* FROM posts src, LATERAL (
                SELECT id AS dst_id, abs(src.amount - amount)::float8 AS distance FROM orders
                WHERE abs(src.amount - amount) <= 2 ORDER BY 2, 1 LIMIT 3) dst) afresh
            USING (src_id, dst_id, distance)
        WHERE priced IS NULL OR afresh IS NULL""",
    "rows without three true pairs in the approximate rule": f"""
        SELECT abs(3 * {DOCS} - count(*)) + count(*) FILTER (
            WHERE (abs(distance - (dst.embedding <=> src.embedding)) < 1e-6) IS NOT TRUE)
        FROM related LEFT JOIN docs src ON src.id = src_id LEFT JOIN docs dst ON dst.id = dst_id""",
    "indexes that are not sound": f"""
        SELECT {len(INDEXES) + 1} - count(pushidx.check_index(name::regclass)::text)
        FROM unnest(ARRAY{[*INDEXES, "never_refitted"]}) name""",
}


class Actor:
    """It takes `rate` steps a second, each while it holds `turn`."""

    # Must it know what became of each of its statements?  Then no crash comes during its steps.
    KEEPS_TRACK = False

    def __init__(self, cluster: Cluster, name: str, rate: float, user: str = "postgres") -> None:
        self.cluster, self.name, self.rate, self.user = cluster, name, rate, user
        self.random = random.Random(name)
        self.turn = threading.Lock()
        self.steps = 0

    def connect(self) -> None:
        """At the start, and after each crash."""
        self.conn = self.cluster.connect(user=self.user)

    def step(self) -> None:
        raise NotImplementedError

    def check(self) -> None:
        """Check what it holds, while nothing changes."""

    def finish(self) -> None:
        self.check()

    def replace_oldest(self, table: str) -> None:
        self.conn.execute(f"WITH gone AS (DELETE FROM {table}"
                          f" WHERE id = (SELECT min(id) FROM {table}))"
                          f" INSERT INTO {table} DEFAULT VALUES")


class Writer(Actor):
    def step(self) -> None:
        table, rows = self.random.choices(
            [("orders", ORDERS), ("messages", MESSAGES), ("posts", POSTS)], [16, 3, 1])[0]
        if self.random.random() < 0.3:
            self.replace_oldest(table)
            return
        column = self.random.choice(["amount", "body", "attrs"]) if table == "orders" else "amount"
        with self.conn.transaction(force_rollback=self.random.random() < 0.02):
            self.conn.execute(f"UPDATE {table} SET {column} = DEFAULT"
                              f" WHERE id = (SELECT min(id) FROM {table}) + %s",
                              [self.random.randrange(rows)])


class Doorkeeper(Actor):
    """Changes the result of the policy's subquery."""

    def step(self) -> None:
        key = [self.random.randrange(USERS), self.random.randrange(ROOMS)]
        if not self.conn.execute("DELETE FROM members WHERE (who, room) = (%s, %s)", key).rowcount:
            self.conn.execute("INSERT INTO members VALUES (%s, %s)", key)


class Librarian(Actor):
    """Replaces vectors, searches them, and refits their indexes, as their drift does too."""

    def __init__(self, cluster: Cluster, name: str, rate: float) -> None:
        super().__init__(cluster, name, rate)
        self.due: Counter[str] = Counter()  # true neighbours, by index
        self.found: Counter[str] = Counter()

    def step(self) -> None:
        index = self.random.choice(INDEXES)
        table, method = index.split("_")
        self.replace_oldest(table)
        query = [(self.random.random() - 0.5) / n for n in range(1, 65)]
        search = f"SELECT id FROM {table} ORDER BY (embedding {OPERATORS[method]} %s::real[])"
        with self.conn.transaction():
            exact = self.conn.execute(f"{search} + 0 LIMIT 10", [query]).fetchall()
            self.conn.execute("SET LOCAL enable_seqscan = off")
            found = self.conn.execute(f"{search} LIMIT 10", [query]).fetchall()
        if len(set(found)) != 10 or [row for row in found if row in exact] != [
                row for row in exact if row in found]:
            raise RuntimeError(f"a search of {index} found {found}, and not {exact}")
        self.due[index] += len(exact)
        self.found[index] += len(set(found) & set(exact))
        if self.steps % 100 == 0:
            self.conn.execute(f"VACUUM {', '.join(PROFILES)}")
        if self.steps % 200 == 0:
            self.conn.execute(f"CALL pushidx.refit('{index}')")

    def check(self) -> None:
        for index, due in self.due.items():
            if due >= 200 and self.found[index] < MIN_RECALL * due:
                raise RuntimeError(f"{index} has found {self.found[index]} of {due} neighbours")


class Killer(Actor):
    """Ends one of pushidx's workers, for as long as it is `armed`."""

    armed = True
    kills = 0

    def step(self) -> None:
        if self.armed:
            self.kills += self.conn.execute("""
                SELECT pg_terminate_backend(pid) FROM (
                    SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^pushidx'
                    ORDER BY random() LIMIT 1) chosen""").rowcount


class Migrator(Actor):
    KEEPS_TRACK = True
    STATEMENTS = (
        "CREATE TABLE passing (id int PRIMARY KEY); SELECT pushidx.watch('passing')",
        "SELECT pushidx.subscribe('passing'); INSERT INTO passing VALUES (1)",
        "ALTER TABLE orders RENAME note TO remark",
        "CREATE INDEX passing_index ON orders (tenant)",
        "TRUNCATE passing",
        "ALTER FUNCTION fee COST 50",
        "ALTER TABLE orders RENAME remark TO note",
        "DROP INDEX passing_index",
        "ALTER TABLE messages ADD COLUMN extra int DEFAULT 1",
        "VACUUM FULL members",
        f"ALTER POLICY own_rooms ON messages USING ({OWN_ROOMS} AND amount > 100)",
        "ALTER TABLE messages DROP COLUMN extra",
        f"ALTER POLICY own_rooms ON messages USING ({OWN_ROOMS})",
        "CREATE POLICY passing ON messages USING (amount < 10)",
        "DROP TABLE passing; ALTER FUNCTION fee COST 100",
        "DROP POLICY passing ON messages; SELECT pushidx.rebuild_rule('priced')",
    )

    def step(self) -> None:
        self.conn.execute(self.STATEMENTS[self.steps % len(self.STATEMENTS)])
        self.conn.execute("SELECT count(*) FROM pushidx.receive()")


class Visitor(Actor):
    """Leaves connections and channels behind, with loads that are half read."""

    def step(self) -> None:
        name = self.random.choice([None, f"visit {self.steps}"])
        with self.cluster.connect() as passing:
            conn = self.conn if name else passing
            durable = self.random.random() < 0.5
            if name:
                conn.execute("SELECT pushidx.create_channel(%s, %s, idle_timeout => '5s')",
                             [name, durable])
            conn.execute("SELECT pushidx.subscribe('orders', 'amount < 50', channel => %s)", [name])
            conn.execute("SELECT count(*) FROM pushidx.receive(%s, 10, '1s')", [name])
            if name and self.random.random() < 0.5:
                conn.execute("SELECT pushidx.drop_channel(%s)", [name])


@dataclass
class Fold:
    """A client's copy of the result of a SELECT, in which $1 stands for `param`."""

    select: str
    who: int
    param: int | None = None
    bound: Counter[int] | None = None
    ready: bool = False
    rows: dict[str, Any] = field(default_factory=dict)
    ranks: dict[str, Any] = field(default_factory=dict)

    def apply(self, op: str, cause: str, key: Any, old: Any, new: Any, rank: Any) -> None:
        if op in ("add", "edit", "remove"):
            name = json.dumps(key)
            held = self.rows.pop(name, None)
            self.ranks.pop(name, None)
            if (held is None) != (op == "add") or (cause != "refresh" and held != old):
                raise RuntimeError(f"{op} of {old} to {new} does not fit {held} of {self.select}")
            if new is not None:
                self.rows[name], self.ranks[name] = new, rank
        elif op == "reset":
            self.rows, self.ranks, self.ready = {}, {}, False
        elif op == "ready":
            self.ready = True
        else:
            raise RuntimeError(f"the subscription to {self.select} has ended")

    def query(self) -> str:
        text = self.select.replace("$1", str(self.param))
        if self.bound is not None:
            text += f" AND tenant = ANY ('{{{json.dumps(list(+self.bound))[1:-1]}}}')"
        return f"SELECT to_json(result) FROM ({text}) result"

    def equals(self, rows: list[Any]) -> bool:
        if "ORDER BY" in self.select:
            names = sorted(self.rows, key=self.ranks.__getitem__)
            return rows == [self.rows[name] for name in names]
        return Counter(map(json.dumps, rows)) == Counter(map(json.dumps, self.rows.values()))


class Reader(Actor):
    """Folds its channel's events, and now and then replaces, binds or resends a subscription."""

    KEEPS_TRACK = True
    SUBSCRIPTIONS = 20

    def __init__(self, cluster: Cluster, name: str, rate: float, user: str = "postgres",
                 channel: str | None = None) -> None:
        """`channel` holds the further arguments of create_channel, unless it is to use its own."""
        super().__init__(cluster, name, rate, user)
        self.channel, self.options = None if channel is None else name, channel or ""
        self.table = "orders" if user == "postgres" else "messages"
        self.folds: dict[int, Fold] = {}
        self.serials = itertools.count(1000)
        self.events = self.checked = 0

    def connect(self) -> None:
        """After a crash, a durable channel must go on where it was."""
        super().connect()
        if self.folds and "durable" in self.options:
            return
        if self.channel is not None:
            self.conn.execute(f"SELECT pushidx.create_channel(%s, {self.options})", [self.channel])
        self.folds = {}
        for _ in range(self.SUBSCRIPTIONS):
            self.subscribe()

    def make_filter(self) -> str:
        """No text comes twice, and some are of a shape that is new too."""
        low, serial = self.random.randrange(950), next(self.serials)
        a, b = (f"w{n}" for n in self.random.sample(range(WORDS), 2))
        words = self.random.choice([f"{a} & {b}", f"{a} <-> {b} | {b} <-> {a}", f"{a} & !w1:*"])
        common = [f"amount BETWEEN {low} AND {low + 30}", f"amount % {serial} < 20"]
        return f"amount <> {serial} AND " + self.random.choice(common + (
            [f"tenant = {low % TENANTS}", f"fee(amount) = {low // 10}", f"id % 100 = {low % 100}",
             f"to_tsvector('simple', body) @@ to_tsquery('simple', '{words}')",
             f"attrs @> '{json.dumps({'tags': [a]})}'", f"attrs ? '{a}'",
             f"attrs ->> 'kind' = '{a}'"]
            if self.table == "orders" else ["true"]))

    def become(self, who: int) -> None:
        self.conn.execute("SELECT set_config('app.who', %s::text, false)", [who])

    def subscribe(self) -> None:
        where = self.make_filter()
        fold = Fold(f"SELECT * FROM {self.table} WHERE {where}", self.random.randrange(USERS))
        if self.table == "orders" and self.random.random() < 0.3:
            fold.bound = Counter()
        self.become(fold.who)
        bind_on = None if fold.bound is None else "tenant"
        made = value(self.conn, "SELECT pushidx.subscribe(%s, %s, channel => %s, bind_on => %s,"
                     " expires_at => now() + '1 day')",
                     [self.table, where, self.channel, bind_on])
        self.folds[made] = fold

    def churn(self) -> None:
        chosen, fold = self.random.choice(list(self.folds.items()))
        if fold.bound is not None and self.random.random() < 0.9:
            tenant = self.random.randrange(TENANTS)
            call = "unbind" if fold.bound[tenant] else "bind"
            self.conn.execute(f"SELECT pushidx.{call}(%s, %s)", [chosen, tenant])
            fold.bound[tenant] ^= 1
        elif fold.param is not None and self.random.random() < 0.5:
            fold.param = self.random.randrange(ROOMS)
            self.conn.execute("SELECT pushidx.alter_subscription(%s, ARRAY[%s::int])",
                              [chosen, fold.param])
        elif self.random.random() < 0.1:
            self.conn.execute("SELECT pushidx.resend(%s)", [chosen])
        else:
            self.conn.execute("SELECT pushidx.unsubscribe(%s)", [chosen])
            del self.folds[chosen]
            self.subscribe()

    def read(self, limit: int = 10000) -> int:
        events = self.conn.execute(
            "SELECT subscriptions, op, cause, key, old, new, rank FROM pushidx.receive(%s, %s)",
            [self.channel, limit]).fetchall()
        for ids, *event in events:
            for fold in filter(None, map(self.folds.get, ids)):
                fold.apply(*event)
        self.events += len(events)
        return len(events)

    def step(self) -> None:
        self.read()
        if self.random.random() < 0.3:
            self.churn()

    def is_current(self, fold: Fold) -> bool:
        self.read()
        self.become(fold.who)
        # The driver would come to prepare a hundred of these, which would look like a leak.
        rows = self.conn.execute(fold.query(), prepare=False)
        return fold.ready and fold.equals([row for row, in rows])

    def check(self) -> None:
        """sync() does not wait long for a query that is paced, so a fold gets some more time."""
        while self.conn.execute("SELECT pushidx.sync('5min')") and self.read():
            pass
        for fold in self.folds.values():
            wait_until(functools.partial(self.is_current, fold),
                       f"the fold of {self.name} to equal {fold.query()}")
        self.checked += len(self.folds)


class QueryReader(Reader):
    """Its subscriptions are live SELECTs."""

    SUBSCRIPTIONS = 6
    QUERIES = {
        "orders": (
            "SELECT id, amount FROM orders WHERE tenant = $1 ORDER BY amount DESC, id LIMIT 5",
            "SELECT count(*), sum(amount) FROM orders WHERE tenant = $1",
            "SELECT attrs ->> 'kind' AS kind, count(*) FROM orders WHERE tenant = $1 GROUP BY 1",
            "SELECT p.id AS post, o.id FROM posts p JOIN orders o USING (amount) WHERE tenant = $1",
            "SELECT id, body FROM orders WHERE to_tsvector('simple', body)"
            " @@ to_tsquery('simple', 'w30 & w' || $1::int)",
            "SELECT id FROM orders WHERE attrs @> jsonb_build_object('kind', 'w' || $1::int)"),
        "messages": (
            "SELECT id, room FROM messages WHERE room <> $1 ORDER BY id DESC LIMIT 10",
            "SELECT room, count(*), max(amount) FROM messages WHERE room <= $1 GROUP BY room",
            "SELECT who, count(id) FROM members LEFT JOIN messages USING (room)"
            " WHERE room = $1 GROUP BY who"),
    }

    def subscribe(self) -> None:
        fold = Fold(self.random.choice(self.QUERIES[self.table]), self.random.randrange(USERS),
                    self.random.randrange(ROOMS))
        self.become(fold.who)
        made = value(self.conn, "SELECT pushidx.subscribe_query(%s, ARRAY[%s::int], channel => %s)",
                     [fold.select, fold.param, self.channel])
        self.folds[made] = fold


class StalledReader(Reader):
    """Reads too little to keep up, so that it always holds a spool or a backlog, and overflows."""

    SUBSCRIPTIONS = 2

    def make_filter(self) -> str:
        return "true"

    def step(self) -> None:
        self.read(100)

    def check(self) -> None:
        """That would end its stall."""

    def finish(self) -> None:
        super().check()


def make_actors(cluster: Cluster) -> list[Actor]:
    return [
        Writer(cluster, "writer", 40),
        Doorkeeper(cluster, "doorkeeper", 1),
        Librarian(cluster, "librarian", 6),
        Killer(cluster, "killer", 0.2),
        Migrator(cluster, "migrator", 0.3),
        Visitor(cluster, "visitor", 1),
        Reader(cluster, "own reader", 5),
        Reader(cluster, "named reader", 5, channel="notify => true"),
        Reader(cluster, "durable reader", 5, channel="durable => true, notify => true"),
        Reader(cluster, "restricted reader", 5, "member"),
        Reader(cluster, "restricted durable reader", 3, "member", "durable => true"),
        QueryReader(cluster, "query reader", 3),
        QueryReader(cluster, "durable query reader", 3, channel="durable => true"),
        QueryReader(cluster, "restricted query reader", 3, "member", "durable => true"),
        StalledReader(cluster, "stalled reader", 0.1),
        StalledReader(cluster, "stalled durable reader", 0.1, channel="durable => true"),
    ]
