"""make demo: follows a live top 3, then 100,000 filters under pgbench, and checks the results."""

import gc
import json
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

from cluster import Cluster, Connection, run_program, value
from demo.rules import follow_a_rule
from demo.top import follow_a_top_three
from demo.vectors import search_vectors
from pgbench import pgbench
from staging import pg_config

SUBSCRIPTIONS = 100_000
PACED_RATE = 500
SECONDS = 5

RECEIVE = "SELECT op, cause, new, old FROM pushidx.receive(timeout => '5s')"

# Most updates edit a row in place; some take it out of its tenant's result, or bring it back.
WORKLOAD = rf"""
\set id random(1, {SUBSCRIPTIONS})
\set dice random(1, 10)
UPDATE orders SET amount = amount + 1, status = CASE WHEN :dice > 2 THEN 'open' ELSE 'paid' END
    WHERE id = :id;
"""

Row = dict[str, Any]


def bold(text: str) -> str:
    return f"\033[1m{text}\033[0m" if sys.stdout.isatty() else text


def show(who: str, conn: Connection, statement: str) -> list[Any]:
    """Print a statement as that session's, and run it."""
    print(f"{who}> " + bold(statement.replace("\n", "\n" + " " * 12) + ";"))
    cursor = conn.execute(statement)
    return cursor.fetchall() if cursor.description else []


def show_events(client: Connection) -> None:
    for op, cause, new, old in show("client", client, RECEIVE):
        versions = " -> ".join(json.dumps(row) for row in (old, new) if row)
        print(f"        {op:<7}{cause or '':<7}{versions}".rstrip())


def follow_one_filter(writer: Connection, client: Connection) -> None:
    print(bold("\n2. A filter on one table\n"))
    show("writer", writer, "CREATE TABLE orders (id int PRIMARY KEY, tenant_id int, status text, "
                           "amount int)")
    show("writer", writer, "INSERT INTO orders VALUES (1, 42, 'open', 250), (2, 42, 'open', 30), "
                           "(3, 7, 'open', 900)")
    show("writer", writer, "SELECT pushidx.watch('orders')")

    print("\n-- A subscription starts with the rows that match now.")
    show("client", client, "SELECT pushidx.subscribe('orders', 'tenant_id = $1 AND amount > $2', "
                           "ARRAY[42, 100],\ncolumns => ARRAY['amount'])")
    show_events(client)

    for story, *statements in (
        ("A row enters the result.", "UPDATE orders SET amount = 120 WHERE id = 2"),
        ("A row changes in it.", "UPDATE orders SET amount = 300 WHERE id = 1"),
        ("A row leaves it.  Another tenant's change is not sent.",
         "UPDATE orders SET amount = 950 WHERE id = 3",
         "UPDATE orders SET amount = 50 WHERE id = 1"),
    ):
        print(f"\n-- {story}")
        for statement in statements:
            show("writer", writer, statement)
        show_events(client)


class Folds:
    """What a client keeps: each subscription's rows, built from its events alone."""

    def __init__(self, conn: Connection) -> None:
        self.conn = conn
        self.rows: dict[int, dict[int, Row]] = defaultdict(dict)
        self.ready: set[int] = set()
        self.latencies: list[float] = []  # from commit to here, for each change received

    def receive(self, timeout: str) -> int:
        events = self.conn.execute(
            "SELECT subscriptions, op, (key->>'id')::int, new, date_part('epoch', committed_at),"
            " detail FROM pushidx.receive(max_events => 10000, timeout => %s)",
            [timeout]).fetchall()
        now = time.time()
        for subscriptions, op, key, new, committed_at, detail in events:
            for subscription in subscriptions:
                if op in ("add", "edit"):
                    self.rows[subscription][key] = new
                elif op == "remove":
                    del self.rows[subscription][key]
                elif op == "ready":
                    self.ready.add(subscription)
                else:
                    raise SystemExit(f"subscription {subscription} got {op}: {detail}")
            if committed_at is not None:
                self.latencies.append(now - committed_at)
        return len(events)


def subscribe_tenants(writer: Connection, folds: Folds) -> dict[int, int]:
    """Give each tenant a subscription, and return the subscriptions by tenant."""
    show("writer", writer, "TRUNCATE orders")
    show("writer", writer, "INSERT INTO orders SELECT n, n, 'open', 100 "
                           f"FROM generate_series(1, {SUBSCRIPTIONS}) n")
    show("writer", writer, "CREATE INDEX ON orders (tenant_id)")
    writer.execute("ANALYZE orders")

    start = time.monotonic()
    tenants = dict(show(
        "client", folds.conn,
        "SELECT n, pushidx.subscribe('orders', 'tenant_id = $1 AND status = ''open''', ARRAY[n])\n"
        f"FROM generate_series(1, {SUBSCRIPTIONS}) n"))
    subscribed = time.monotonic()
    size = value(writer, "SELECT bytes / subscriptions FROM pushidx.guard_stats "
                         "WHERE tbl = 'orders'::regclass")
    print(f"\nSubscribed in {subscribed - start:.1f} s; each takes {size} bytes of shared memory.")

    while len(folds.ready) < SUBSCRIPTIONS:
        if not folds.receive("30s"):
            raise SystemExit(f"only {len(folds.ready):,} subscriptions became ready")
    print(f"Loaded their first rows in {time.monotonic() - subscribed:.1f} s.")
    return tenants


def follow_pgbench(cluster: Cluster, folds: Folds, *options: str) -> tuple[int, float]:
    """Fold all the events of a pgbench run; return its commits, and the seconds to the last."""
    folds.latencies.clear()
    start = time.monotonic()
    with pgbench(cluster, WORKLOAD, f"--time={SECONDS}", *options) as run:
        while run.running():
            folds.receive("50ms")
        commits = run.transactions()
    folds.conn.execute("SELECT pushidx.sync()")
    while folds.receive("0"):
        pass
    return commits, time.monotonic() - start


def count_wrong_folds(conn: Connection, folds: Folds, tenants: dict[int, int]) -> int:
    expected: dict[int, dict[int, Row]] = defaultdict(dict)
    for (row,) in conn.execute("SELECT to_json(orders) FROM orders WHERE status = 'open'"):
        expected[tenants[row["tenant_id"]]][row["id"]] = row
    return sum(folds.rows[subscription] != expected[subscription]
               for subscription in tenants.values())


def follow_many_filters(cluster: Cluster, writer: Connection, client: Connection) -> bool:
    print(bold(f"\n3. {SUBSCRIPTIONS:,} filters\n"))
    gc.disable()  # its pauses over so many rows would pass for latency
    folds = Folds(client)
    tenants = subscribe_tenants(writer, folds)

    print(f"\npgbench now updates random orders, one a transaction, for {SECONDS} s at each pace.")
    follow_pgbench(cluster, folds, f"--rate={PACED_RATE}")
    percentiles = statistics.quantiles(folds.latencies, n=100)
    print(f"  At {PACED_RATE} commits/s, from commit to client: "
          + bold(f"p50 {percentiles[49] * 1000:.2f} ms, p99 {percentiles[98] * 1000:.2f} ms"))
    commits, seconds = follow_pgbench(cluster, folds, "--client=2")
    print("  Flat out, until the last event was folded: " + bold(
        f"{commits / seconds:,.0f} commits/s, {len(folds.latencies) / seconds:,.0f} events/s"))
    print("The writers, the server and this Python client share the machine, and fsync is off.\n"
          "\"make bench\" measures pushidx's own limits, beside its peers'.")

    wrong = count_wrong_folds(writer, folds, tenants)
    print("\nEach subscription's events, folded, against a fresh query of the table: "
          + bold(f"{len(tenants) - wrong:,} equal, {wrong:,} differ."))
    return wrong == 0


def main() -> int:
    print(f"Building pushidx and starting a temporary cluster of {pg_config('--version')}.")
    with Cluster() as cluster, cluster.connect() as writer:
        writer.execute("CREATE EXTENSION pushidx")
        print(bold("\n1. A live top 3, with a join\n"))
        with cluster.connect() as client:
            correct = follow_a_top_three(writer, client, show)
        with cluster.connect() as client:
            follow_one_filter(writer, client)
        with cluster.connect() as client:
            correct &= follow_many_filters(cluster, writer, client)
        print(bold("\n4. Vector search\n"))
        correct &= search_vectors(writer, lambda statement: show("writer", writer, statement))
        print(bold("\n5. A rule\n"))
        with cluster.connect() as client:
            correct &= follow_a_rule(writer, client, show, show_events)
    print("\nThe cluster is gone.  \"make shell\" gives you psql on a new one.")
    return 0 if correct else 1


if __name__ == "__main__":
    run_program(main)
