"""make bench-vector: the vector index beside pgvector's, printed as Markdown."""

import argparse
import os
import platform
import sys
import time
from pathlib import Path

from bench import vector_data, vector_upkeep
from bench.vector_measure import (BUILD, DEFAULT_RATE, DEFAULT_RECALL, HNSW, INSERTS, IVF,
                                  PEER_HNSW, PEER_IVF, SIZE, VACUUM, VACUUM_HALF, Result, measure,
                                  measure_exact, measure_floor, rate_at, touch_buffers)
from bench.vector_plot import plot
from cluster import Cluster, run_program, value
from staging import SOURCE, pg_config

SETTINGS = {
    "shared_buffers": "1GB",
    # Holds pgvector's graph.  More would only slow its build, which allocates all of it first.
    "maintenance_work_mem": "400MB",
    "work_mem": "256MB",
    # One core a query, and no background work during a measurement.
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
}
TITLES = {"fashion": "Fashion-MNIST", "wordnet": "WordNet glosses"}
CONTENDERS = {"hnsw": HNSW, "ivf": IVF, "pgvector-hnsw": PEER_HNSW, "pgvector-ivfflat": PEER_IVF}
EXACT, SEQUENTIAL = "pushidx exact", "sequential scan"
RECALLS = (0.95, 0.99)
RATES = [f"queries/s at recall {recall}" for recall in RECALLS]
FILTERED = [f"1% filter, queries/s at recall {recall}" for recall in RECALLS]

Results = dict[str, Result]


def number(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def interpolate(result: Result) -> None:
    for names, curve in ((RATES, result.curve), (FILTERED, result.filtered)):
        for name, recall in zip(names, RECALLS):
            if rate := rate_at(curve, recall):
                result.figures[name] = rate


def print_figures(results: Results) -> None:
    print(f"\n| | {' | '.join(results)} |\n|---|{'--:|' * len(results)}")
    for name in (*RATES, DEFAULT_RECALL, DEFAULT_RATE, *FILTERED, BUILD, SIZE, INSERTS, VACUUM,
                 VACUUM_HALF):
        print(f"| {name} | {' | '.join(number(r.figures.get(name)) for r in results.values())} |")

    print("\n| Sweep | setting: recall, queries/s |\n|---|---|")
    for name, result in results.items():
        for label, curve in ((name, result.curve), (f"{name}, 1% filter", result.filtered)):
            if curve:
                points = (f"{p.setting}: {p.recall:.3f}, {number(p.rate)}" for p in curve)
                print(f"| {label} | {'; '.join(points)} |")


def print_targets(data: str, results: Results) -> None:
    def show(what: str, figure: float | None, goal: float, at_most: bool = False) -> None:
        met = figure is not None and (figure <= goal if at_most else figure >= goal)
        print(f"| {what} | at {'most' if at_most else 'least'} {goal:g} "
              f"| {number(figure) or 'recall not reached'} | {'met' if met else 'MISSED'} |")

    def peer_figure(peer: str, name: str) -> float:
        """A peer that never reaches a recall is credited with its rate at the best it does."""
        result = results[peer]
        curve = result.filtered if name in FILTERED else result.curve
        return result.figures.get(name) or max(curve, key=lambda point: point.recall).rate

    def target(ours: str, name: str, goal: float, *peers: str) -> None:
        if not results.keys() >= {ours, *peers}:
            return
        peer = max(peers, key=lambda peer: peer_figure(peer, name))
        figure = results[ours].figures.get(name)
        ratio = figure and figure / peer_figure(peer, name)
        if ratio and name in (BUILD, VACUUM):
            show(f"{ours}: {name.removesuffix(', s')}, times as fast as {peer}", 1 / ratio, goal)
        else:
            show(f"{ours}: {name} / {peer}'s", ratio, goal, at_most=name == SIZE)

    print("\n| Target | goal | measured | |\n|---|---|--:|---|")
    hnsw, ivfflat = PEER_HNSW.name, PEER_IVF.name
    for ours in (HNSW.name, IVF.name):
        if ours not in results:
            continue
        graph, figures = ours == HNSW.name, results[ours].figures
        for name in RATES:
            if graph or data == "fashion":
                target(ours, name, 3, hnsw)
            if not graph:
                target(ours, name, 10, ivfflat)
        for name in FILTERED:
            target(ours, name, 3, hnsw, ivfflat)
        target(ours, BUILD, 4 if graph else 10, hnsw)
        target(ours, SIZE, 0.6, hnsw)
        target(ours, INSERTS, 3 if graph else 1, hnsw if graph else ivfflat)
        target(ours, VACUUM, 5, hnsw)
        show(f"{ours}: VACUUM after deleting half / its build",
             figures[VACUUM_HALF] / figures[BUILD], 1, at_most=True)
        show(f"{ours}: {DEFAULT_RECALL}", figures[DEFAULT_RECALL], 0.95)
    target(EXACT, DEFAULT_RATE, 4, SEQUENTIAL)


def run_data_set(cluster: Cluster, data: vector_data.DataSet, chosen: list[str]) -> Results:
    results = {}
    for key in chosen:
        start = time.monotonic()
        if key == "exact":
            results[EXACT], results[SEQUENTIAL] = measure_exact(cluster, data)
        else:
            results[CONTENDERS[key].name] = result = measure(cluster, data, CONTENDERS[key])
            interpolate(result)
        print(f"{data.name}, {key}: measured in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-vector ARGS=")
    parser.add_argument("--data", choices=TITLES, action="append", help="just this data set")
    parser.add_argument("--only", choices=[*CONTENDERS, "exact"], action="append",
                        help="just this index")
    parser.add_argument("--ours", dest="only", action="store_const", const=["hnsw", "ivf", "exact"],
                        help="leave out pgvector's indexes")
    parser.add_argument("--upkeep", action="store_true",
                        help="just saved states, refits, checks and waits on drift")
    parser.add_argument("--scale", type=float, default=1, help="the share of the rows to use")
    parser.add_argument("--workers", type=int, default=(os.cpu_count() or 1) - 1,
                        help="parallel workers of a build (default: one for each further core)")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE",
                        help="a server setting, such as pushidx.kernel=avx2")
    parser.add_argument("--plot", type=Path,
                        help="where to draw the curves (default: docs/recall.svg, in a full run)")
    args = parser.parse_args()
    if not 0.02 <= args.scale <= 1:
        parser.error("--scale must be from 0.02 to 1")
    if not (args.plot or args.upkeep or args.data or args.only or args.set or args.scale < 1):
        args.plot = SOURCE / "docs/recall.svg"
    return args


def main() -> int:
    args = parse_arguments()
    if not Path(pg_config("--sharedir"), "extension/vector.control").exists():
        raise SystemExit("The server that PG_CONFIG names lacks pgvector.  Unset it to get one.")
    data_sets = [vector_data.load(name, args.scale) for name in args.data or TITLES]
    settings = SETTINGS | {"max_parallel_maintenance_workers": str(args.workers)}
    settings |= {name: to for name, _, to in (setting.partition("=") for setting in args.set)}

    panels = {}
    with Cluster(settings, preload=False) as cluster, cluster.connect() as conn:
        conn.execute("CREATE EXTENSION pushidx_pgvector CASCADE; CREATE EXTENSION pg_prewarm")
        peer = value(conn, "SELECT extversion FROM pg_extension WHERE extname = 'vector'")
        print(f"{pg_config('--version')}, pgvector {peer}; {platform.machine()}, "
              f"{os.cpu_count()} cores; processes a build: {args.workers + 1}")
        touch_buffers(cluster, args.scale)
        for data in [] if args.upkeep else data_sets:
            results = run_data_set(cluster, data, args.only or [*CONTENDERS, "exact"])
            rows, dims = data.base.shape
            title = f"{TITLES[data.name]}, {rows:,} × {dims}, {data.metric.replace('l2', 'L2')}"
            print(f"\n### {title}\n\nA statement that only receives the vector runs "
                  f"{number(measure_floor(cluster, data))} times a second.")
            print_figures(results)
            print_targets(data.name, results)
            panels[title] = {name: result.curve for name, result in results.items() if result.curve}
        for data in [] if args.only else data_sets:
            vector_upkeep.print_states(cluster, data)
    if not args.only:
        vector_upkeep.print_waits(settings)

    if args.plot and panels and all(panels.values()):
        args.plot.write_text(plot(panels), encoding="utf-8")
        print(f"\nThe plot is in {args.plot}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    run_program(main)
