"""Checks the structure of src/: includes point down only, none forms a cycle, folders are small.

A module is a .c file and the header of the same name.  src/README says what each folder is for.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SRC = Path(__file__).resolve().parent.parent / "src"
MAX_MODULES = 20

COMMON = ["base", "shmem"]
VECTOR_VALUES = ["vector/math", "vector/type"]
VECTOR_INDEX = ["vector/page", "vector/index", "vector/hnsw", "vector/ivf", "vector/search",
                "vector/am", "vector/plan", "vector/inspect", "vector/refit"]
LIVE = ["live/catalog", "live/sandbox", "live/lookup", "live/filter", "live/index", "live/guard",
        "live/channel", "live/store", "live/subscription", "live/watch", "live/resolve",
        "live/load", "live/narrow", "live/query", "live/catchup", "live/durable", "live/decoder",
        "live/route", "live/ddl", "live/api"]

# A folder may include itself and those before it.  "." is src/pushidx.c.
ORDER = [*COMMON, *VECTOR_VALUES, *VECTOR_INDEX, "predicate", *LIVE, "rule", "worker", "."]

# Some folders and modules are narrower still: only these folders may include them from outside.
ONLY_FOR = {
    **{name: [*VECTOR_INDEX, "worker", "."] for name in VECTOR_INDEX},
    **{name: [*VECTOR_VALUES, *VECTOR_INDEX, "predicate", "live/index", "live/guard",
              "live/narrow", "."]
       for name in [*VECTOR_VALUES, "predicate"]},
    "live/decoder": ["live/route", "worker"],
    "live/route": ["worker"],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)


def read_modules() -> dict[Path, set[Path]]:
    """Each module, by its path under src/ without a suffix, and the others that it includes."""
    modules: dict[Path, set[Path]] = {}
    for file in sorted(SRC.rglob("*.[ch]")):
        module = file.relative_to(SRC).with_suffix("")
        headers = (place / name for name in INCLUDE.findall(file.read_text())
                   for place in (file.parent, SRC))
        modules.setdefault(module, set()).update(
            {header.resolve().relative_to(SRC).with_suffix("")
             for header in headers if header.exists()} - {module})
    return modules


def may_include(folder: str, header: Path) -> bool:
    below = str(header.parent)
    limits = [ONLY_FOR[name] for name in (below, str(header)) if name in ONLY_FOR]
    return below == folder or (below in ORDER[:ORDER.index(folder)]
                               and all(folder in limit for limit in limits))


def violations(modules: dict[Path, set[Path]]) -> Iterator[str]:
    for folder, count in Counter(str(module.parent) for module in modules).items():
        if folder not in ORDER:
            yield f"src/{folder} has no place in the order of .ci/layers.py"
        if count > MAX_MODULES:
            yield f"src/{folder} has {count} modules, and may have {MAX_MODULES}"
    for module, headers in modules.items():
        for header in sorted(headers):
            if str(module.parent) in ORDER and not may_include(str(module.parent), header):
                yield f"src/{module} may not include {header}.h"
    for folder in ORDER:
        # Any cycle through two folders has an upward include, which has been reported.
        inside = {module: headers for module, headers in modules.items()
                  if str(module.parent) == folder}
        try:
            TopologicalSorter(inside).prepare()
        except CycleError as error:
            yield "an include cycle: " + " -> ".join(map(str, reversed(error.args[1])))


if __name__ == "__main__":
    sys.exit("\n".join(violations(read_modules())) or None)
