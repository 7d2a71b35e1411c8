"""make bench-growth: costs at the usual size and at ten times that, printed as Markdown."""

import argparse
import os
import platform
import sys
import time
from pathlib import Path

from bench import growth_live, growth_query, growth_vector
from cluster import run_program
from staging import pg_config

# Rows and dimensions, usual and large.
VECTORS = {"vectors": ((100_000, 128), (1_000_000, 128)),
           "dimensions": ((20_000, 154), (20_000, 1536))}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-growth ARGS=")
    parser.add_argument("--only", action="append",
                        choices=["live", *growth_live.CASES, *growth_query.CASES, *VECTORS],
                        help="just this; live is all but the last two")
    parser.add_argument("--scale", type=float, default=1, help="the share of each size to use")
    args = parser.parse_args()
    if not 0.05 <= args.scale <= 1:
        parser.error("--scale must be from 0.05 to 1")
    chosen = set(args.only or ["live", *VECTORS])
    if chosen & set(VECTORS) and not Path(pg_config("--sharedir"),
                                          "extension/vector.control").exists():
        raise SystemExit("The server that PG_CONFIG names lacks pgvector.  Unset it to get one.")

    print(f"{pg_config('--version')}; {platform.machine()}, {os.cpu_count()} cores")
    start = time.monotonic()
    if cases := [case for name, case in growth_live.CASES.items() if chosen & {name, "live"}]:
        growth_live.compare(cases, args.scale)
    for name, query_case in growth_query.CASES.items():
        if chosen & {name, "live"}:
            growth_query.compare(query_case, args.scale)
    for name, sizes in VECTORS.items():
        if name in chosen:
            growth_vector.compare(*((round(rows * args.scale), dims) for rows, dims in sizes))
    print(f"\nMeasured in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return 0


if __name__ == "__main__":
    run_program(main)
