"""Measures taken in turns, and the medians and ratios that are printed of them.

A machine's speed can swing within seconds.  So contenders take short turns, round after round, and
a ratio is the median of each round's own.
"""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from bench.orders import Figures

Contender = TypeVar("Contender")


class Samples(dict[str, list[float]]):
    """Each measure's value in each round."""

    def add(self, figures: Figures) -> "Samples":
        for name, figure in figures.items():
            self.setdefault(name, []).append(figure)
        return self

    def over(self, name: str, other: str) -> list[float]:
        return [a / b for a, b in zip(self[name], self[other], strict=True)]


class Target(NamedTuple):
    what: str
    figures: list[float]  # one for each round
    bound: str  # "at least" or "at most"
    limit: float


class Report(NamedTuple):
    tables: dict[str, Samples]
    targets: list[Target]


def turns(contenders: Sequence[Contender], rounds: int) -> Iterator[Contender]:
    """Each contender once in each round, and each round begins with the next one."""
    for first in range(rounds):
        for step in range(len(contenders)):
            yield contenders[(first + step) % len(contenders)]


def print_report(report: Report) -> None:
    for topic, samples in report.tables.items():
        print(f"\n| {topic} | median | range |\n|---|--:|--:|")
        for name in sorted(samples):
            print(f"| {name} | {_summary(samples[name])} |")
    print("\n| Target | goal | median | range | |\n|---|---|--:|--:|---|")
    for what, figures, bound, limit in report.targets:
        median = statistics.median(figures)
        met = median >= limit if bound == "at least" else median <= limit
        print(f"| {what} | {bound} {_number(limit)} | {_summary(figures)} "
              f"| {'met' if met else 'MISSED'} |")


def _summary(figures: list[float]) -> str:
    spread = f"{_number(min(figures))} to {_number(max(figures))}" if len(figures) > 1 else ""
    return f"{_number(statistics.median(figures))} | {spread}"


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"
