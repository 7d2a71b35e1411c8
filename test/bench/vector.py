"""make bench-vector: the vector index beside its peers, printed as Markdown."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import (vector_data, vector_peers, vector_queries, vector_recall, vector_report,
                   vector_speed, vector_upkeep, vector_writes)
from bench.vector_field import Field
from bench.vector_plot import Curves, plot
from cluster import run_program
from staging import SOURCE, pg_config

# The parts that run on a data set, in their order: the later ones add rows, or shrink the buffers.
PARTS: dict[str, Callable[[Field], None]] = {
    "speed": vector_speed.print_speed,
    "shapes": vector_queries.print_shapes,
    "filters": vector_queries.print_filters,
    "tenants": vector_queries.print_tenants,
    "builds": vector_writes.print_builds,
    "inserts": vector_writes.print_inserts,
    "crowds": vector_writes.print_crowds,
    "cold": vector_speed.print_cold,
    "upkeep": vector_upkeep.print_upkeep,
}
FILTERING = {"filters", "tenants"}

# What a full run measures, before the part "recall", which has its own data.
FULL_RUN = {
    "e5": ["speed", "builds", "inserts", "crowds", "cold"],
    "wordnet": ["speed", "builds", "inserts", "cold"],
    "million": ["speed", "shapes", "filters", "tenants", "inserts", "cold"],
    "wide": ["speed", "inserts", "cold"],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-vector ARGS=")
    parser.add_argument("--data", choices=vector_data.TITLES, action="append",
                        help="just this data set")
    parser.add_argument("--only", choices=[*PARTS, "recall"], action="append",
                        help="just this part: on the sets of --data, or else where it usually runs")
    parser.add_argument("--peer", choices=[*vector_peers.PEERS, "none"], action="append",
                        help="just this peer")
    parser.add_argument("--skip", action="append", default=[], metavar="WORD",
                        help="leave out contenders with this in their names, such as small")
    parser.add_argument("--prepare", action="store_true",
                        help="only build the peers' indexes that are not in the cache yet")
    parser.add_argument("--prepared", action="store_true",
                        help="leave out those peers, rather than build them")
    parser.add_argument("--scale", type=float, default=1, help="the share of the rows to use")
    parser.add_argument("--plot", type=Path,
                        help="where to draw the curves (default: docs/recall.svg, in a full run)")
    args = parser.parse_args()
    if not 0.02 <= args.scale <= 1:
        parser.error("--scale must be from 0.02 to 1")
    if not (args.plot or args.data or args.only or args.peer or args.skip or args.scale < 1):
        args.plot = SOURCE / "docs/recall.svg"
    args.peer = [peer for peer in args.peer or vector_peers.PEERS if peer != "none"]
    return args


def choose_parts(args: argparse.Namespace, name: str) -> list[str]:
    usual = FULL_RUN.get(name, ["speed"])
    return [part for part in PARTS
            if part in (args.only or usual) and (args.data or part in usual)]


@contextmanager
def step(what: str) -> Iterator[None]:
    start = time.monotonic()
    with vector_report.attempt(what):
        yield
    print(f"{what}: {time.monotonic() - start:.0f} s", file=sys.stderr)


def prepare(args: argparse.Namespace) -> None:
    for name in args.data or FULL_RUN:
        data = vector_data.load(name, args.scale)
        for peer in args.peer:
            with step(f"{name}, {peer}"):
                vector_peers.prepare(peer, data)


def measure(args: argparse.Namespace, name: str, panels: dict[str, Curves]) -> None:
    parts, data = choose_parts(args, name), vector_data.load(name, args.scale)
    peers = [peer for peer in args.peer
             if not args.prepared or vector_peers.is_prepared(peer, data)]
    print(f"\n### {data.title}")
    if missing := [peer for peer in args.peer if peer not in peers]:
        print(f"\nNot prepared, and left out: {', '.join(missing)}.")
    columns = vector_queries.COLUMNS if FILTERING.intersection(parts) else ()
    with Field(data, peers, args.skip, columns) as field:
        for part in parts:
            with step(f"{name}, {part}"):
                PARTS[part](field)
                if part == "speed" and args.plot:
                    panels[data.title] = field.curves
                    args.plot.write_text(plot(panels), encoding="utf-8")


def main() -> int:
    args = parse_arguments()
    if not Path(pg_config("--sharedir"), "extension/vector.control").exists():
        raise SystemExit("The server that PG_CONFIG names lacks pgvector.  Unset it to get one.")
    print(f"{pg_config('--version')}; {platform.machine()}, {os.cpu_count()} cores")
    if args.prepare:
        prepare(args)
    else:
        panels: dict[str, Curves] = {}
        for name in args.data or FULL_RUN:
            if choose_parts(args, name):
                with step(name):
                    measure(args, name, panels)
        if "recall" in args.only if args.only else not args.data:
            with step("recall"):
                vector_recall.print_recall(args.scale)
    return 1 if vector_report.failures else 0


if __name__ == "__main__":
    run_program(main)
