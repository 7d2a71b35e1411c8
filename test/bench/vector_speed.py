"""The rate of plain searches at one recall, beside the peers': in memory, and with few buffers."""

from functools import partial

from bench.vector_field import DEFAULTS, METHODS, OURS, Field, named
from bench.vector_measure import RECALL, Point, Start, point_at, race, take_turn
from bench.vector_peers import FAISS, PEER_OF, PGVECTOR, RABITQ, RELEASED, RELEASED_HNSW, SYMPHONY
from bench.vector_report import at_least, at_most, attempt, number, print_table, recall_of
from bench.vector_server import Index

TURN_SECONDS = 0.2
AVX2 = " with AVX2"

# What each profile must reach: its rate over a peer's, and its size over pgvector's.
RATE_GOALS = [("fast", SYMPHONY, 0.5), ("fast", FAISS, 1), ("fast", RABITQ, 1),
              ("balanced", "", 1.5), ("small", PGVECTOR, 3)]  # "" is the release, by that method
SIZE_GOALS = {"fast": 1.5, "balanced": 0.6, "small": 0.2}


def print_speed(field: Field) -> None:
    points = {name: point_at(curve, RECALL)
              for name, curve in field.sweep([*OURS, *PEER_OF]).items()}
    contenders = field.contenders(points)
    entrants: dict[str, Start] = {name: partial(contenders[name].start, point.effort)
                                  for name, point in points.items()}
    for name, index in field.indexes(points).items():
        if name != PGVECTOR and _has_avx2(index):
            entrants[name + AVX2] = partial(index.start, points[name].effort,
                                            settings="SET pushidx.kernel = avx2")
    rates = {name: point.rate for name, point in
             race(entrants, field.queries, None, TURN_SECONDS, rounds=5).items()}

    rows: dict[str, dict[str, str]] = {}
    for name, contender in contenders.items():
        with attempt(name):
            default = take_turn(contender.start, field.queries, field.truth, 5 * TURN_SECONDS)
            rows[name] = {
                f"queries/s at recall {RECALL}": _rate(rates[name], points[name]),
                AVX2.strip(): number(rates[name + AVX2]) if name + AVX2 in rates else "",
                "effort": f"{points[name].effort:,}",
                "default queries/s": number(default.rate),
                "default recall": (recall_of(default.recall) if name in OURS
                                   else f"{default.recall:.3f}"),
                "size, MB": number(contender.build.megabytes),
                "build, s of CPU": number(contender.build.cpu_seconds)}
    print_table("", rows)
    _print_targets(field, rates, points)
    field.dismiss_libraries()


def print_cold(field: Field) -> None:
    """Pages that miss shared buffers come from the kernel's cache."""
    released = field.indexes(RELEASED)
    if RELEASED_HNSW not in released:
        print("\nThe part `cold` is left out, since it needs the last release.")
        return
    megabytes = released[RELEASED_HNSW].build.megabytes / 4
    points = {name: point_at(curve, RECALL)
              for name, curve in field.sweep([*OURS, *RELEASED]).items()}
    indexes = field.indexes(points)
    for server in {index.server for index in indexes.values()}:
        server.resize_buffers(megabytes)
    for index in indexes.values():
        index.server.prewarm("items", index.kind.relation, mode="read")

    # Half of the queries replace the last turn's pages, and the others are timed.
    queries = field.data.queries
    rates = race({name: partial(index.start, points[name].effort)
                  for name, index in indexes.items()},
                 queries, None, 2 * TURN_SECONDS, warming=len(queries) // 2)
    best = max(rates.keys() & OURS, key=lambda name: (points[name].recall >= RECALL,
                                                      rates[name].rate))
    rows = {name: {f"queries/s at recall {RECALL}": _rate(point.rate, points[name])}
            for name, point in rates.items()}
    for name in rates.keys() & OURS:
        for peer in RELEASED:
            ratio = rates[name].rate / rates[peer].rate
            rows[name][f"over {peer} (the best: ≥ 5)"] = (at_least(ratio, 5) if name == best
                                                          else number(ratio))
    print_table(f"{number(megabytes)} MB of `shared_buffers`", rows)


def _has_avx2(index: Index) -> bool:
    try:
        index.start(settings="LOAD 'pushidx'; SET pushidx.kernel = avx2")
        return True
    except RuntimeError:
        return False


def _rate(rate: float, point: Point) -> str:
    """A contender that never reaches the recall is timed at its best."""
    return number(rate) + ("" if point.recall >= RECALL else f" (at {point.recall:.3f})")


def _print_targets(field: Field, rates: dict[str, float], points: dict[str, Point]) -> None:
    builds = {name: contender.build for name, contender in field.contenders(points).items()}
    rows: dict[str, dict[str, str]] = {}

    def enter(what: str, method: str, cell: str) -> None:
        rows.setdefault(what, {})[f"`{method}`"] = cell

    for profile, peer, goal in RATE_GOALS:
        for kernel in ("", AVX2):
            for method, released in zip(METHODS, RELEASED):
                ours, theirs = named(method, profile), peer or released + kernel
                if {ours + kernel, theirs} <= rates.keys():
                    enter(f"{profile}{kernel}: queries/s over {peer or 'the release'} (≥ {goal})",
                          method, at_least(rates[ours + kernel] / rates[theirs], goal)
                          if points[ours].recall >= RECALL else "MISSED the recall")
    for profile, goal in SIZE_GOALS.items():
        for method in METHODS:
            if {ours := named(method, profile), PGVECTOR} <= builds.keys():
                enter(f"{profile}: size over {PGVECTOR} (≤ {goal})", method,
                      at_most(builds[ours].megabytes / builds[PGVECTOR].megabytes, goal))
    for method, ours, released in zip(METHODS, DEFAULTS, RELEASED):
        if {ours, released} <= builds.keys():
            enter("balanced: CPU of a build in two processes over the release's in one", method,
                  number(builds[ours].cpu_seconds / builds[released].cpu_seconds))
    print_table("Ratio (target)", rows)
