"""Prints the vector benchmark's figures as Markdown, and keeps count of what failed."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

failures: list[str] = []


@contextmanager
def attempt(what: str) -> Iterator[None]:
    """Report an error and go on, so that one failure does not lose the other figures."""
    try:
        yield
    except Exception as error:
        failures.append(what)
        print(f"FAILED: {what}: {type(error).__name__}: {str(error).strip()}", file=sys.stderr)


def number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def at_least(figure: float, goal: float) -> str:
    return number(figure) + ("" if figure >= goal else " MISSED")


def at_most(figure: float, goal: float) -> str:
    return number(figure) + ("" if figure <= goal else " MISSED")


def recall_of(figure: float) -> str:
    return f"{figure:.3f}" + ("" if figure >= 0.95 else " MISSED")


def print_table(corner: str, rows: Mapping[str, Mapping[str, str]]) -> None:
    """Each row maps its columns' headings to its cells."""
    headings = list(dict.fromkeys(heading for row in rows.values() for heading in row))
    if headings:
        print(f"\n| {corner} | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
        for name, row in rows.items():
            print(f"| {name} | {' | '.join(row.get(heading, '') for heading in headings)} |")
        sys.stdout.flush()
