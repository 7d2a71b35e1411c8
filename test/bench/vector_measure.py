"""Times searches and scores their recall.  Contenders take turns, so a slow spell hits them all."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from bench.samples import turns
from bench.vector_data import Array
from bench.vector_report import attempt

# Searches for each query, one at a time, and returns the seconds taken and the rows found.
Run = Callable[[Array], tuple[float, list[list[int]]]]
# Readies a contender for its turn.
Start = Callable[[], Run]

EF_SEARCH = (10, 16, 25, 40, 64, 100, 160, 250, 400, 640, 1000, 1600, 2500, 4000)
PROBES = (2, 4, 7, 12, 20, 32, 50, 80, 125, 200, 300, 450, 700, 1100, 1700)
RECALL = 0.99  # at which rates are compared
SLOWEST = 30  # queries/s, below which a sweep ends
WARMING_QUERIES = 8  # settle a prepared statement's plan


class Point(NamedTuple):
    recall: float
    rate: float
    effort: int = 0


class Build(NamedTuple):
    cpu_seconds: float
    megabytes: float
    seconds: float = 0


class Contender(Protocol):
    efforts: Sequence[int]
    build: Build

    def start(self, effort: int = 0) -> Run:
        """An effort of 0 is the default."""


def spend(run: Run, queries: Array, seconds: float) -> tuple[float, list[list[int]]]:
    """Run the queries until they or the seconds are used up: the rate, and the answers so far."""
    spent, answers = run(queries[:1])
    while (done := len(answers)) < len(queries) and spent < seconds:
        count = math.ceil(min(8 * done, (seconds - spent) * done / spent))
        more, found = run(queries[done:done + count])
        spent += more
        answers += found
    return len(answers) / spent, answers


def take_turn(start: Start, queries: Array, truth: Array | None, seconds: float = math.inf,
              warming: int = WARMING_QUERIES) -> Point:
    """Warm up on the last queries, and time the first.  Without a truth, the recall is NaN."""
    run = start()
    if warming:
        spend(run, queries[-warming:], seconds)
    rate, answers = spend(run, queries[:len(queries) - warming] if truth is None else queries,
                          seconds)
    if truth is None:
        return Point(math.nan, rate)
    found = sum(len(set(answer).intersection(rows)) for answer, rows in zip(answers, truth))
    return Point(found / truth[:len(answers)].size, rate)


def race(entrants: Mapping[str, Start], queries: Array, truth: Array | None, seconds: float,
         rounds: int = 3, warming: int = WARMING_QUERIES) -> dict[str, Point]:
    """Each entrant's mean recall and median rate.  Each round begins at another query."""
    points: dict[str, list[Point]] = {name: [] for name in entrants}
    for turn, name in enumerate(turns(list(entrants), rounds)):
        if name in points:
            order = np.roll(np.arange(len(queries)), turn // len(entrants) * len(queries) // rounds)
            earlier = points.pop(name)  # and so it drops out if it fails
            with attempt(name):
                points[name] = [*earlier, take_turn(entrants[name], queries[order],
                                                    None if truth is None else truth[order],
                                                    seconds, warming)]
    return {name: Point(statistics.fmean(point.recall for point in points[name]),
                        statistics.median(point.rate for point in points[name]))
            for name in entrants if name in points}


def sweep(contenders: Mapping[str, Contender], queries: Array,
          truth: Array) -> dict[str, list[Point]]:
    """Each contender's curve, at growing efforts until it is past RECALL."""
    def points(name: str, contender: Contender) -> Iterator[Point]:
        with attempt(name):
            take_turn(partial(contender.start, contender.efforts[0]), queries, truth)  # warms up
            for effort in contender.efforts:
                point = take_turn(partial(contender.start, effort), queries, truth)
                yield point._replace(effort=effort)
                if point.recall >= RECALL or point.rate < SLOWEST:
                    break

    curves: dict[str, list[Point]] = {}
    going = {name: points(name, contender) for name, contender in contenders.items()}
    while going:
        for name in list(going):
            if point := next(going[name], None):
                curves.setdefault(name, []).append(point)
            else:
                del going[name]
    return curves


def point_at(curve: Sequence[Point], recall: float) -> Point:
    """Where a curve first reaches a recall, or else its best point.

    Between two points, the logarithms of rate and effort are taken as linear in log(1 - recall).
    """
    def misses(of: float) -> float:
        return math.log(max(1 - of, 1e-4))

    if curve[0].recall >= recall:
        return curve[0]
    for low, high in zip(curve, curve[1:]):
        if high.recall >= recall:
            part = (misses(low.recall) - misses(recall)) / (misses(low.recall)
                                                            - misses(high.recall))
            return Point(recall, low.rate * (high.rate / low.rate) ** part,
                         math.ceil(low.effort * (high.effort / low.effort) ** part))
    return max(curve, key=lambda point: point.recall)
