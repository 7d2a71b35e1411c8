"""Checks that the folders of src/ depend on each other in one direction only."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SRC = Path(__file__).resolve().parent.parent / "src"

# What each folder may include, besides itself and base.  src/pushidx.c may include anything.
ALLOWED: dict[str, set[str]] = {
    "base": set(),
    "metric": set(),
    "vector": set(),
    "side": {"vector", "metric"},
    "am": {"side", "vector", "metric"},
    "predicate": {"vector", "metric"},
    "filter": set(),
    "guard": {"filter", "predicate", "vector", "metric"},
    "channel": set(),
    "live": {"guard", "filter", "channel"},
    "rule": {"live", "channel", "filter"},
}
ALLOWED["worker"] = set(ALLOWED)

INCLUDE = re.compile(r'\s*#\s*include\s*["<](([^/">]+)/[^">]+)')


def violations(file: Path) -> Iterator[str]:
    name = file.relative_to(SRC.parent)
    folder = name.parts[1]
    if folder not in ALLOWED:
        yield f"{name}: .ci/layers.py does not say what {folder}/ may include"
        return
    forbidden = set(ALLOWED) - ALLOWED[folder] - {folder, "base"} | {".."}
    for number, line in enumerate(file.read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and include[2] in forbidden:
            yield f"{name}:{number}: {folder}/ may not include {include[1]}"


if __name__ == "__main__":
    found = [text for file in sorted(SRC.glob("*/**/*.[ch]")) for text in violations(file)]
    sys.exit("\n".join(found) or None)
