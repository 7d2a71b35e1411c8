"""What subscriptions cost at rest, by pushidx's account and by the kernel's.  Linux only."""

import re
import time
from pathlib import Path

from bench.orders import Figures
from cluster import Connection, value

_DSM_MAPPING = r"/dev/shm/PostgreSQL\.\d+\n(?:.*\n)*?{}: +(\d+) kB"


def memory(conn: Connection) -> Figures:
    """Bytes in use now.  Ask on the connection that subscribes, which touches all of them."""
    smaps = value(conn, "SELECT pg_read_file('/proc/self/smaps')")

    def dynamic_shared(field: str) -> int:
        return 1024 * sum(map(int, re.findall(_DSM_MAPPING.format(field), smaps)))

    private = re.findall(r"RssAnon:\s+(\d+) kB", _decoder_file(conn, "status").read_text())
    return {
        "guard_stats.bytes": float(value(conn, "SELECT sum(bytes) FROM pushidx.guard_stats")),
        "shared memory touched": dynamic_shared("Rss"),
        "shared memory reserved": dynamic_shared("Size"),
        "decoder's private memory": 1024 * int(private[0]),
    }


def idle_cpu(conn: Connection, seconds: float) -> Figures:
    schedstat = _decoder_file(conn, "schedstat")

    def cpu_seconds() -> float:
        return int(schedstat.read_text().split()[0]) / 1e9

    before = cpu_seconds()
    time.sleep(seconds)
    return {"decoder": 100 * (cpu_seconds() - before) / seconds}


def _decoder_file(conn: Connection, name: str) -> Path:
    pid = value(conn, "SELECT pid FROM pushidx.workers WHERE kind = 'decoder'")
    return Path(f"/proc/{pid}/{name}")
