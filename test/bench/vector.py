"""make bench-vector: the vector index beside pgvector's, printed as Markdown."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench import vector_data, vector_upkeep
from bench.vector_measure import (BUILD, DEFAULT_RATE, DEFAULT_RECALL, HNSW, INSERTS, IVF,
                                  LONE_BUILD, PEER_HNSW, PEER_IVF, SIZE, VACUUM, VACUUM_HALF,
                                  Result, measure, measure_exact, measure_floor, rate_at,
                                  touch_buffers)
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
CONTENDERS = {"hnsw": HNSW, "pgvector-hnsw": PEER_HNSW, "ivf": IVF, "pgvector-ivfflat": PEER_IVF}
EXACT, SEQUENTIAL = "pushidx exact", "sequential scan"
RECALLS = (0.95, 0.99)
RATES = [f"queries/s at recall {recall}" for recall in RECALLS]
FILTERED = [f"1% filter, queries/s at recall {recall}" for recall in RECALLS]

Results = dict[str, Result]


class Target(NamedTuple):
    what: str
    ours: str
    figure: float
    goal: float
    at_most: bool = False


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
    for name in (*RATES, DEFAULT_RECALL, DEFAULT_RATE, *FILTERED, BUILD, LONE_BUILD, SIZE, INSERTS,
                 VACUUM, VACUUM_HALF):
        print(f"| {name} | {' | '.join(number(r.figures.get(name)) for r in results.values())} |")


def print_sweeps(results: Results) -> None:
    print("\n| Sweep | setting: recall, queries/s |\n|---|---|")
    for name, result in results.items():
        for label, curve in ((name, result.curve), (f"{name}, 1% filter", result.filtered)):
            if curve:
                points = (f"{p.setting}: {p.recall:.3f}, {number(p.rate)}" for p in curve)
                print(f"| {label} | {'; '.join(points)} |")


def peer_figure(peer: Result, name: str) -> float:
    """A peer that never reaches a recall is credited with its rate at the best it does."""
    curve = peer.filtered if name in FILTERED else peer.curve
    return peer.figures.get(name) or max(curve, key=lambda point: point.recall).rate


def list_targets(data: str, results: Results) -> Iterator[Target]:
    def against(ours: str, name: str, goal: float, *peers: str) -> Iterator[Target]:
        if results.keys() >= {ours, *peers}:
            figure = results[ours].figures.get(name)
            ratio = (figure or 0) / max(peer_figure(results[peer], name) for peer in peers)
            what = name.removesuffix(", s").removesuffix(", MB")
            whom = peers[0] if len(peers) == 1 else "the faster of pgvector's"
            if name in (BUILD, LONE_BUILD, VACUUM):
                yield Target(f"{what}, times as fast as {whom}", ours, 1 / ratio, goal)
            else:
                yield Target(f"{what}, over {whom}", ours, ratio, goal, at_most=name == SIZE)

    hnsw, ivf, graph, ivfflat = HNSW.name, IVF.name, PEER_HNSW.name, PEER_IVF.name
    for name, goal in zip(RATES, (3, 4)):
        yield from against(hnsw, name, goal, graph)
        if data == "fashion":
            yield from against(ivf, name, 3, graph)
        yield from against(ivf, name, 10, ivfflat)
    if data == "fashion" and results.keys() >= {hnsw, ivf}:
        best = max(hnsw, ivf, key=lambda ours: results[ours].figures.get(RATES[-1], 0))
        for target in against(best, RATES[-1], 5, graph):
            yield target._replace(what=f"the best method's {target.what}")
    for ours in (hnsw, ivf):
        for name in FILTERED:
            yield from against(ours, name, 3, graph, ivfflat)
        for name in (BUILD, LONE_BUILD):
            yield from against(ours, name, 5 if ours == hnsw else 10, graph)
        if ours not in results:
            continue
        figures = results[ours].figures
        if ours == hnsw:
            yield Target("build, times as fast as in one process", ours,
                         figures[LONE_BUILD] / figures[BUILD], 1.6)
        yield from against(ours, SIZE, 0.6, graph)
        yield from against(ours, INSERTS, *((3, graph) if ours == hnsw else (1, ivfflat)))
        yield from against(ours, VACUUM, 5, graph)
        yield Target("VACUUM after deleting half, over its build", ours,
                     figures[VACUUM_HALF] / figures[BUILD], 1, at_most=True)
        yield Target(DEFAULT_RECALL, ours, figures[DEFAULT_RECALL], 0.95)
    yield from against(EXACT, DEFAULT_RATE, 4, SEQUENTIAL)


def print_targets(data: str, results: Results) -> None:
    methods = (HNSW.name, IVF.name, EXACT)
    rows: dict[str, dict[str, str]] = {}
    for what, ours, figure, goal, at_most in list_targets(data, results):
        met = figure <= goal if at_most else figure >= goal
        rows.setdefault(what, {})[ours] = (f"{number(figure)} ({'≤' if at_most else '≥'} {goal:g})"
                                           + ("" if met else " MISSED"))
    print(f"\n| Measured (target) | {' | '.join(methods)} |\n|---|{'--:|' * len(methods)}")
    for what, cells in rows.items():
        print(f"| {what} | {' | '.join(cells.get(method, '') for method in methods)} |")


def run_data_set(cluster: Cluster, data: vector_data.DataSet, chosen: list[str],
                 builds: int) -> Results:
    start = time.monotonic()
    contenders = [contender for key, contender in CONTENDERS.items() if key in chosen]
    results = {}
    for contender, result in zip(contenders, measure(cluster, data, contenders, builds)):
        interpolate(result)
        results[contender.name] = result
    if "exact" in chosen:
        results[EXACT], results[SEQUENTIAL] = measure_exact(cluster, data)
    print(f"{data.name}: measured in {time.monotonic() - start:.0f} s", file=sys.stderr)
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
    parser.add_argument("--sweeps", action="store_true", help="print every point of the curves")
    parser.add_argument("--builds", type=int, choices=range(1, 10), default=1, metavar="N",
                        help="time each build this often, and take the median")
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
    settings = SETTINGS | {"shared_buffers": "2GB",  # for four tables and their indexes
                           "max_parallel_maintenance_workers": str(args.workers)}
    settings |= {name: to for name, _, to in (setting.partition("=") for setting in args.set)}

    panels = {}
    with Cluster(settings, preload=False) as cluster, cluster.connect() as conn:
        conn.execute("CREATE EXTENSION pushidx_pgvector CASCADE; CREATE EXTENSION pg_prewarm")
        peer = value(conn, "SELECT extversion FROM pg_extension WHERE extname = 'vector'")
        print(f"{pg_config('--version')}, pgvector {peer}; {platform.machine()}, "
              f"{os.cpu_count()} cores; processes a build: {args.workers + 1}")
        touch_buffers(cluster, args.scale)
        for data in [] if args.upkeep else data_sets:
            results = run_data_set(cluster, data, args.only or [*CONTENDERS, "exact"], args.builds)
            rows, dims = data.base.shape
            title = f"{TITLES[data.name]}, {rows:,} × {dims}, {data.metric.replace('l2', 'L2')}"
            print(f"\n### {title}\n\nA statement that only receives the vector runs "
                  f"{number(measure_floor(cluster, data))} times a second.")
            print_figures(results)
            print_targets(data.name, results)
            if args.sweeps:
                print_sweeps(results)
            panels[title] = {name: result.curve for name, result in results.items() if result.curve}
        for data in data_sets if args.upkeep else []:
            vector_upkeep.print_states(cluster, data)
    if args.upkeep:
        vector_upkeep.print_waits(settings)

    if args.plot and panels and all(panels.values()):
        args.plot.write_text(plot(panels), encoding="utf-8")
        print(f"\nThe plot is in {args.plot}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    run_program(main)
