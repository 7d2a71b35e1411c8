"""The soak's schema, and the clients that work on it, each on one connection for the whole run.

Every table keeps its number of rows, and every client its number of subscriptions, while keys,
filters, channels and tables keep coming and going.  So whatever grows is a leak.
"""

import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from cluster import Cluster, value

ORDERS, MESSAGES, DOCS, POSTS = 2000, 500, 600, 300
TENANTS, ROOMS, USERS = 50, 20, 10

SCHEMA = f"""
CREATE EXTENSION pushidx;
CREATE ROLE member LOGIN;
CREATE FUNCTION random_vector() RETURNS real[]
    RETURN ARRAY(SELECT random() - 0.5 FROM generate_series(1, 16));
CREATE FUNCTION fee(amount int) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN amount / 10; END';
CREATE TABLE orders (id serial PRIMARY KEY, tenant int DEFAULT random() * {TENANTS},
    amount int DEFAULT random() * 1000, note text DEFAULT md5(random()::text));
CREATE TABLE members (who int, room int, PRIMARY KEY (who, room));
CREATE TABLE messages (id serial PRIMARY KEY, room int DEFAULT random() * {ROOMS},
    amount int DEFAULT random() * 1000);
CREATE TABLE docs (id serial PRIMARY KEY, embedding real[] DEFAULT random_vector());
CREATE TABLE posts (id serial PRIMARY KEY, amount int DEFAULT random() * 1000);
INSERT INTO orders SELECT FROM generate_series(1, {ORDERS});
INSERT INTO messages SELECT FROM generate_series(1, {MESSAGES});
INSERT INTO docs SELECT FROM generate_series(1, {DOCS});
INSERT INTO posts SELECT FROM generate_series(1, {POSTS});
INSERT INTO members SELECT who, room FROM generate_series(0, {USERS}) who,
    generate_series(0, {ROOMS}) room WHERE random() < 0.5;
CREATE TABLE clips (LIKE docs INCLUDING ALL);
INSERT INTO clips SELECT FROM generate_series(1, {DOCS});
CREATE INDEX ON orders (amount);
CREATE INDEX ON posts (amount);
CREATE INDEX docs_hnsw ON docs USING pushidx (embedding) WITH (method = 'hnsw');
CREATE INDEX clips_ivf ON clips USING pushidx (embedding) WITH (method = 'ivf');
CREATE INDEX clips_hnsw ON clips USING pushidx (embedding real_l2_ops) WITH (drift_threshold = -1);
ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rooms ON messages USING (room IN (
    SELECT room FROM members WHERE who = current_setting('app.who')::int));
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
    "indexes that are not sound": """
        SELECT 3 - count(pushidx.check_index(name)::text)
        FROM unnest('{docs_hnsw,clips_ivf,clips_hnsw}'::text[]::regclass[]) name""",
}


class Actor:
    """It takes `rate` steps a second."""

    def __init__(self, cluster: Cluster, name: str, rate: float, user: str = "postgres") -> None:
        self.cluster, self.name, self.rate = cluster, name, rate
        self.conn = cluster.connect(user=user)
        self.random = random.Random(name)
        self.steps = 0

    def step(self) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Check what it holds, now that nothing changes."""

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
        with self.conn.transaction(force_rollback=self.random.random() < 0.02):
            self.conn.execute(f"UPDATE {table} SET amount = DEFAULT"
                              f" WHERE id = (SELECT min(id) FROM {table}) + %s",
                              [self.random.randrange(rows)])


class Doorkeeper(Actor):
    """Changes the result of the policy's subquery."""

    def step(self) -> None:
        key = [self.random.randrange(USERS), self.random.randrange(ROOMS)]
        if not self.conn.execute("DELETE FROM members WHERE (who, room) = (%s, %s)", key).rowcount:
            self.conn.execute("INSERT INTO members VALUES (%s, %s)", key)


class Librarian(Actor):
    """Replaces vectors and searches them.  Their drift brings refits, but for clips_hnsw."""

    def step(self) -> None:
        table = self.random.choice(["docs", "clips", "clips"])
        self.replace_oldest(table)
        query = [self.random.random() - 0.5 for _ in range(16)]
        operator = "<=>" if table == "docs" else self.random.choice(["<=>", "<->"])
        with self.conn.transaction():
            self.conn.execute("SET LOCAL enable_seqscan = off")
            found = self.conn.execute(f"SELECT id FROM {table} ORDER BY embedding {operator}"
                                      " %s::real[] LIMIT 10", [query]).fetchall()
        if len(set(found)) != 10:
            raise RuntimeError(f"a search of {table} found {found}")
        if self.steps % 100 == 0:
            self.conn.execute("VACUUM docs, clips")
        if self.steps % 1000 == 0:
            self.conn.execute("CALL pushidx.refit('clips_ivf')")


class Migrator(Actor):
    STATEMENTS = (
        "CREATE TABLE passing (id int PRIMARY KEY); SELECT pushidx.watch('passing')",
        "SELECT pushidx.subscribe('passing'); INSERT INTO passing VALUES (1)",
        "ALTER TABLE orders RENAME note TO remark",
        "CREATE INDEX passing_index ON orders (tenant)",
        "TRUNCATE passing",
        "ALTER FUNCTION fee COST 50",
        "ALTER TABLE orders RENAME remark TO note",
        "DROP INDEX passing_index",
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
    table: str
    filter: str
    who: int
    bound: Counter[int] | None = None
    ready: bool = False
    rows: dict[int, Any] = field(default_factory=dict)

    def apply(self, op: str, key: Any, old: Any, new: Any) -> None:
        if op in ("add", "edit", "remove"):
            if self.rows.pop(key["id"], None) != old:
                raise RuntimeError(f"{op} of {key} does not fit what {self.filter} holds")
            if new is not None:
                self.rows[key["id"]] = new
        elif op == "reset":
            self.rows, self.ready = {}, False
        elif op == "ready":
            self.ready = True
        else:
            raise RuntimeError(f"the subscription to {self.filter} has ended")


class Reader(Actor):
    """Folds its channel's events, and now and then replaces, binds or resends a subscription."""

    SUBSCRIPTIONS = 20

    def __init__(self, cluster: Cluster, name: str, rate: float, user: str = "postgres",
                 channel: str | None = None) -> None:
        """`channel` holds the further arguments of create_channel, unless it is to use its own."""
        super().__init__(cluster, name, rate, user)
        self.channel = None if channel is None else name
        self.table = "orders" if user == "postgres" else "messages"
        self.folds: dict[int, Fold] = {}
        self.serials = itertools.count(1000)
        self.events = 0
        if channel is not None:
            self.conn.execute(f"SELECT pushidx.create_channel(%s, {channel})", [name])
        for _ in range(self.SUBSCRIPTIONS):
            self.subscribe()

    def make_filter(self) -> str:
        """No text comes twice, and some are of a shape that is new too."""
        low, serial = self.random.randrange(950), next(self.serials)
        common = [f"amount BETWEEN {low} AND {low + 30}", f"amount % {serial} < 20"]
        return f"amount <> {serial} AND " + self.random.choice(common + (
            [f"tenant = {low % TENANTS}", f"fee(amount) = {low // 10}", f"id % 100 = {low % 100}"]
            if self.table == "orders" else ["true"]))

    def become(self, who: int) -> None:
        self.conn.execute("SELECT set_config('app.who', %s::text, false)", [who])

    def subscribe(self) -> None:
        fold = Fold(self.table, self.make_filter(), self.random.randrange(USERS))
        if self.table == "orders" and self.random.random() < 0.3:
            fold.bound = Counter()
        self.become(fold.who)
        bind_on = None if fold.bound is None else "tenant"
        made = value(self.conn, "SELECT pushidx.subscribe(%s, %s, channel => %s, bind_on => %s,"
                     " expires_at => now() + '1 day')",
                     [fold.table, fold.filter, self.channel, bind_on])
        self.folds[made] = fold

    def churn(self) -> None:
        chosen, fold = self.random.choice(list(self.folds.items()))
        if fold.bound is not None and self.random.random() < 0.9:
            tenant = self.random.randrange(TENANTS)
            call = "unbind" if fold.bound[tenant] else "bind"
            self.conn.execute(f"SELECT pushidx.{call}(%s, %s)", [chosen, tenant])
            fold.bound[tenant] ^= 1
        elif self.random.random() < 0.1:
            self.conn.execute("SELECT pushidx.resend(%s)", [chosen])
        else:
            self.conn.execute("SELECT pushidx.unsubscribe(%s)", [chosen])
            del self.folds[chosen]
            self.subscribe()

    def read(self, limit: int = 10000) -> int:
        events = self.conn.execute(
            "SELECT subscriptions, op, key, old, new FROM pushidx.receive(%s, %s)",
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

    def finish(self) -> None:
        while self.conn.execute("SELECT pushidx.sync()") and self.read():
            pass
        for fold in self.folds.values():
            self.become(fold.who)
            where = fold.filter
            if fold.bound is not None:
                where += f" AND tenant = ANY ('{{{json.dumps(list(+fold.bound))[1:-1]}}}')"
            rows = self.conn.execute(f"SELECT id, to_json(t) FROM {fold.table} t WHERE {where}")
            if not fold.ready or fold.rows != dict(rows.fetchall()):
                raise RuntimeError(f"the fold of {self.name} differs from its query: {where}")


class StalledReader(Reader):
    """Reads too little to keep up, so that it always holds a spool or a backlog, and overflows."""

    SUBSCRIPTIONS = 2

    def make_filter(self) -> str:
        return "true"

    def step(self) -> None:
        self.read(100)


def make_actors(cluster: Cluster) -> list[Actor]:
    return [
        Writer(cluster, "writer", 60),
        Doorkeeper(cluster, "doorkeeper", 1),
        Librarian(cluster, "librarian", 10),
        Migrator(cluster, "migrator", 0.3),
        Visitor(cluster, "visitor", 1),
        Reader(cluster, "own reader", 5),
        Reader(cluster, "named reader", 5, channel="notify => true"),
        Reader(cluster, "durable reader", 5, channel="durable => true, notify => true"),
        Reader(cluster, "restricted reader", 5, "member"),
        Reader(cluster, "restricted durable reader", 3, "member", "durable => true"),
        StalledReader(cluster, "stalled reader", 0.1),
        StalledReader(cluster, "stalled durable reader", 0.1, channel="durable => true"),
    ]
