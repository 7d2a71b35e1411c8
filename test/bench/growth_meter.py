"""What the kernel says that processes have used, and a table of it at two sizes.  Linux only."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bench.orders import Figures
from cluster import Cluster

MB = 1e6
FIXED_HEAP = 8 << 20    # FIRST_SEGMENT_SIZE in src/shmem/heap.c


def postmaster(cluster: Cluster) -> int:
    return int((cluster.datadir / "postmaster.pid").read_text().split()[0])


def children(cluster: Cluster) -> list[int]:
    """The server's processes, found without troubling it."""
    parent, found = postmaster(cluster), []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
    return found


def cpu_seconds(pids: Iterable[int]) -> float:
    """The processor time of those that are still there, which other work hardly changes."""
    total = 0
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
    return total / 1e9


def server_cpu_seconds(cluster: Cluster) -> float:
    """Since its start.  The postmaster inherits the time of those that have gone, in ticks."""
    fields = Path(f"/proc/{postmaster(cluster)}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK") + cpu_seconds(children(cluster))


def private_bytes(pid: int) -> int:
    """Zero if it has gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0


def reserved_shared_bytes(pids: Iterable[int]) -> int:
    """The heap's fixed segment, and the dynamic ones that any of them has mapped."""
    segments = {}
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for start, end, name in re.findall(r"^(\w+)-(\w+) .*(/dev/shm/PostgreSQL\.\d+)",
                                               Path(f"/proc/{pid}/maps").read_text(), re.M):
                segments[name] = int(end, 16) - int(start, 16)
    return FIXED_HEAP + sum(segments.values())


def number(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def print_growth(title: str, columns: dict[str, Figures]) -> None:
    """Two sizes side by side, and the ratio of the second to the first."""
    usual, large = columns.values()
    print(f"\n| {title} | {' | '.join(columns)} | ratio |\n|---|--:|--:|--:|")
    for name in usual | large:
        before, after = usual.get(name), large.get(name)
        ratio = f"{after / before:.2f}" if before and after else ""
        print(f"| {name} | {number(before)} | {number(after)} | {ratio} |")
