"""What subscriptions cost at rest, by pushidx's account and by the kernel's.  Linux only."""

import re
import time
from pathlib import Path

from bench.orders import Figures
from cluster import Connection, value

_DSM_MAPPING = r"/dev/shm/PostgreSQL\.\d+\n(?:.*\n)*?{}: +(\d+) kB"
_FIXED_HEAP = 7 << 20  # what fits in the heap's first segment, which is not a dynamic one


def memory(conn: Connection) -> Figures:
    """Bytes in use now.  Ask on the connection that subscribes, which touches all of them."""
    smaps = value(conn, "SELECT pg_read_file('/proc/self/smaps')")
    fixed = min(_FIXED_HEAP, int(value(
        conn, "SELECT subscription_bytes + queue_bytes FROM pushidx.memory_usage()")))

    def shared(field: str) -> int:
        return fixed + 1024 * sum(map(int, re.findall(_DSM_MAPPING.format(field), smaps)))

    status = Path(f"/proc/{_decoder_pid(conn)}/status").read_text()
    private = re.findall(r"RssAnon:\s+(\d+) kB", status)
    return {
        "guard_stats.bytes": float(value(conn, "SELECT sum(bytes) FROM pushidx.guard_stats")),
        "shared memory touched": shared("Rss"),
        "shared memory reserved": shared("Size"),
        "decoder's private memory": 1024 * int(private[0]),
    }


def idle_cpu(conn: Connection, seconds: float) -> float:
    """The decoder's, in percent of a core."""
    pid = _decoder_pid(conn)
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - before) / seconds


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def _decoder_pid(conn: Connection) -> int:
    return int(value(conn, "SELECT pid FROM pushidx.workers WHERE kind = 'decoder'"))
