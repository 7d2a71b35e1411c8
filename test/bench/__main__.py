"""Runs the benchmarks of live queries, and prints their figures and targets as Markdown."""

import argparse
import os
import platform
import sys

from bench import (durable, fanout, latency, memberships, policies, queries, release, routing,
                   writers)
from bench.samples import print_report
from bench.tasks import Servers
from cluster import run_program
from staging import pg_config

# Each takes the scale and the number of rounds, and starts the servers that it needs.
PARTS = {
    "routing": routing.measure,
    "fanout": fanout.measure,
    "latency": latency.measure,
    "writers": writers.measure,
    "policies": policies.measure,
    "memberships": memberships.measure,
    "plpgsql": memberships.measure_plpgsql,
    "durable": durable.measure,
}
# These run only when they are named, since they need more than the working tree.
EXTRA_PARTS = {"release": release.measure}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--rounds", type=int, default=9,
                        help="how many turns each contender takes (default 9)")
    parser.add_argument("--scale", type=float, default=1,
                        help=f"multiplies every size; 1 is {routing.TENANTS:,} subscriptions")
    parser.add_argument("--only", choices=[*PARTS, "queries", *queries.PARTS, *EXTRA_PARTS],
                        action="append", help="run just this part; queries is every query-*")
    args = parser.parse_args()
    if args.rounds < 1 or args.scale <= 0:
        parser.error("--rounds and --scale must be positive")

    print(f"{pg_config('--version')}; {platform.machine()}, {os.cpu_count()} cores; "
          f"scale {args.scale:g}; {args.rounds} rounds")
    chosen = set(args.only or [*PARTS, "queries"])
    for part, measure in (PARTS | EXTRA_PARTS).items():
        if part in chosen:
            print(f"measuring {part}", file=sys.stderr)
            print_report(measure(args.scale, args.rounds))
    with Servers(args.scale) as servers:
        for part, measure_shared in queries.PARTS.items():
            if chosen & {part, "queries"}:
                print(f"measuring {part}", file=sys.stderr)
                print_report(measure_shared(servers, args.rounds))
    return 0


run_program(main)
