"""Runs every benchmark in rounds, and prints the medians and the targets as Markdown."""

import argparse
import os
import platform
import statistics
import sys
from collections import defaultdict

from bench import durable, footprint, latency, orders, policies, throughput
from bench.orders import Figures
from cluster import Cluster, run_program
from staging import pg_config

# At scale 1.
SUBSCRIPTIONS = 100_000
CHANGES = 200_000
PACED_COMMITS = 5_000
IDLE_SECONDS = 10

SETTINGS = {
    "shared_buffers": "512MB",
    # No background work during a measurement.
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
    # Each contender's output stays in memory.
    "work_mem": "512MB",
    "pushidx.channel_buffer": "512MB",
}

RATES = "Throughput, changes/s"
LATENCY = f"Commit to client at {latency.RATE} commits/s, ms"
MEMORY = "Bytes a subscription"
SUBSCRIBING = "Subscriptions/s"
IDLE = "Idle CPU, % of a core"

SIZES = ("1-row transactions", "100-row transactions")
MANY = "pushidx, a subscription a tenant"
ONE = "pushidx, one subscription"


def make_backlogs(scale: float) -> tuple[int, list[throughput.Backlog]]:
    tenants = max(100, int(SUBSCRIPTIONS * scale))
    return tenants, [throughput.Backlog(tenants, max(1, int(CHANGES * scale) // rows), rows)
                     for rows in (1, 100)]


def measure_policies(scale: float) -> dict[str, Figures]:
    tenants, backlogs = make_backlogs(scale)
    with Cluster(SETTINGS) as cluster, cluster.connect() as conn:
        conn.execute("CREATE EXTENSION pushidx")
        orders.create_table(conn, tenants)
        conn.execute("SELECT pushidx.watch('orders')")
        rates, subscribing = policies.measure(cluster, conn, tenants, backlogs)
    return {RATES: rates, SUBSCRIBING: subscribing}


def measure_routing(scale: float) -> dict[str, Figures]:
    tenants, backlogs = make_backlogs(scale)
    commits = max(100, int(PACED_COMMITS * scale))
    figures: dict[str, Figures] = {RATES: {}}

    with Cluster(SETTINGS) as cluster, cluster.connect() as conn:
        conn.execute("CREATE EXTENSION pushidx")
        orders.create_table(conn, tenants)
        figures[LATENCY] = latency.measure_notify(cluster, tenants, commits)

        # A first subscription starts the decoder, which is no cost of those that follow.
        conn.execute("SELECT pushidx.watch('orders')")
        orders.subscribe_to_everything(conn)
        orders.unsubscribe_all(conn)

        before = footprint.memory(conn)
        figures[SUBSCRIBING] = {"subscribe()": tenants / orders.subscribe_tenants(conn, tenants)}
        figures[MEMORY] = {name: (after - before[name]) / tenants
                           for name, after in footprint.memory(conn).items()}
        figures[IDLE] = footprint.idle_cpu(conn, max(1, IDLE_SECONDS * scale))
        figures[LATENCY] |= latency.measure_pushidx(cluster, conn, tenants, commits)

        peers = throughput.prepare_peers(conn)
        for backlog in backlogs:
            figures[RATES] |= throughput.measure(cluster, conn, backlog, MANY, peers)
        orders.unsubscribe_all(conn)
        orders.subscribe_to_everything(conn)
        for backlog in backlogs:
            figures[RATES] |= throughput.measure(cluster, conn, backlog, ONE, {})
    return figures


def number(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def print_figures(rounds: list[dict[str, Figures]]) -> dict[str, Figures]:
    """Print a table for each topic, and return the medians."""
    medians: dict[str, Figures] = defaultdict(dict)
    for topic, names in rounds[0].items():
        print(f"\n| {topic} | median | range |\n|---|--:|--:|")
        for name in names:
            samples = [figures[topic][name] for figures in rounds]
            medians[topic][name] = statistics.median(samples)
            print(f"| {name} | {number(medians[topic][name])} "
                  f"| {number(min(samples))} to {number(max(samples))} |")
    return medians


def target(what: str, figure: float, bound: str, limit: float) -> None:
    met = figure >= limit if bound == "at least" else figure <= limit
    print(f"| {what} | {bound} {limit} | {number(figure)} | {'met' if met else 'MISSED'} |")


def judge_policies(medians: dict[str, Figures]) -> None:
    rates = medians[RATES]
    for name in policies.POLICIES:
        for size in SIZES:
            target(f"rate with {name} / with filters, {size}",
                   rates[f"{name}, {size}"] / rates[f"{policies.FILTERS}, {size}"], "at least", 0.8)


def judge_durable(medians: dict[str, Figures]) -> None:
    for row in durable.targets(medians):
        target(*row)


def judge_routing(medians: dict[str, Figures]) -> None:
    rates = medians[RATES]
    for size in SIZES:
        ours = rates[f"{MANY}, {size}"]
        wal2json = [rate for name, rate in rates.items()
                    if name.startswith("wal2json") and name.endswith(f", {size}")]
        if wal2json:
            target(f"rate / wal2json's better format, {size}", ours / max(wal2json), "at least", 1)
        else:
            print(f"| rate / wal2json's, {size} | at least 1 | | wal2json is not installed |")
        target(f"rate / rate with one subscription, {size}", ours / rates[f"{ONE}, {size}"],
               "at least", 0.7)
    target("p50 / trigger + NOTIFY's",
           medians[LATENCY]["pushidx, p50"] / medians[LATENCY]["trigger + NOTIFY, p50"],
           "at most", 2)
    for account in ("guard_stats.bytes", "shared memory touched"):
        target(f"bytes a subscription, {account}", medians[MEMORY][account], "at most", 400)
    target("idle decoder, % of a core", medians[IDLE]["decoder"], "at most", 0.1)


# How to measure each once, on a new server, and how to judge the medians.
PARTS = {
    "routing": (measure_routing, judge_routing),
    "policies": (measure_policies, judge_policies),
    "durable": (lambda scale: durable.measure(SETTINGS, scale), judge_durable),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--rounds", type=int, default=5, help="how often to repeat (default 5)")
    parser.add_argument("--scale", type=float, default=1,
                        help=f"multiplies every size; 1 is {SUBSCRIPTIONS:,} subscriptions")
    parser.add_argument("--only", choices=PARTS, action="append", help="run just this part")
    args = parser.parse_args()
    if args.rounds < 1 or args.scale <= 0:
        parser.error("--rounds and --scale must be positive")

    print(f"{pg_config('--version')}; {platform.machine()}, {os.cpu_count()} cores; "
          f"scale {args.scale:g}; {args.rounds} rounds")
    for part in args.only or PARTS:
        measure, judge = PARTS[part]
        rounds = []
        for count in range(1, args.rounds + 1):
            print(f"{part}: round {count} of {args.rounds}", file=sys.stderr)
            rounds.append(measure(args.scale))
        medians = print_figures(rounds)
        print("\n| Target | goal | measured | |\n|---|---|--:|---|")
        judge(medians)
    return 0


run_program(main)
