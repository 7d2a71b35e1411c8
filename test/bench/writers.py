"""Eight writers at full speed, while a client reads: their commits a second, and the CPU of each.

Each server's pgbench stays connected throughout, and between its turns a lock holds it up.
"""

import contextlib
import time
from collections.abc import Iterator

from bench import footprint, orders, readers
from bench.readers import NOTIFY, PUSHIDX, Reader
from bench.samples import Report, Samples, Target, turns
from cluster import Cluster, Connection, value, wait_until
from pgbench import pgbench

WRITERS = 8
SECONDS = 0.15  # of one turn
TURNS = 4  # in one round at scale 1
PLAIN = "wal_level = logical alone"

SCRIPT = r"""
\set id random(1, :rows)
UPDATE orders SET amount = amount + 1 WHERE id = :id;
"""


class Contender:
    def __init__(self, cluster: Cluster, control: Connection, reader: Reader | None) -> None:
        self.cluster, self._control, self._reader = cluster, control, reader
        self._pids: list[int] = []
        self._next_xid = self._read_next_xid()

    def await_writers(self) -> None:
        def all_write() -> bool:
            self._pids = [pid for pid, in self._control.execute(
                "SELECT pid FROM pg_stat_activity WHERE query ^@ 'UPDATE orders'")]
            return len(self._pids) == WRITERS

        wait_until(all_write, "the writers to start")
        self._hold_writers()

    def take_turn(self) -> tuple[float, float]:
        """Commits a second, until the last has reached the client; and microseconds for each."""
        cpu = sum(map(footprint.cpu_seconds, self._pids))
        first_xid, rows = self._next_xid, 0
        start = time.perf_counter()
        self._control.execute("COMMIT")
        if self._reader is None:
            time.sleep(SECONDS)
        while self._reader and time.perf_counter() < start + SECONDS:
            rows += len(self._reader.read())
        self._hold_writers()
        self._next_xid = self._read_next_xid()

        commits = self._next_xid - first_xid
        while self._reader and rows < commits and time.perf_counter() < start + 30:
            rows += len(self._reader.read())
        seconds = time.perf_counter() - start
        if self._reader and rows != commits:
            raise RuntimeError(f"{commits} commits brought {rows} rows")
        cpu = sum(map(footprint.cpu_seconds, self._pids)) - cpu
        return commits / seconds, 1e6 * cpu / commits

    def _hold_writers(self) -> None:
        self._control.execute("BEGIN; LOCK orders IN SHARE MODE")

    def _read_next_xid(self) -> int:
        """Only the writers take any."""
        return int(value(self._control, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))


@contextlib.contextmanager
def _writing(cluster: Cluster, reader: Reader | None, tenants: int) -> Iterator[Contender]:
    with cluster.connect() as control:
        contender = Contender(cluster, control, reader)
        with pgbench(cluster, SCRIPT, f"--client={WRITERS}", "--time=86400",
                     f"--define=rows={tenants}"):
            contender.await_writers()
            yield contender


def measure(scale: float, rounds: int) -> Report:
    tenants = max(100, int(readers.TENANTS * scale))
    rates, costs, targets = Samples(), Samples(), []
    with contextlib.ExitStack() as stack:
        plain, conn = stack.enter_context(orders.server({"wal_level": "logical"}, pushidx=False))
        orders.create_table(conn, tenants)
        contenders = {PLAIN: stack.enter_context(_writing(plain, None, tenants))}
        for name, server in ((NOTIFY, readers.by_notify), (PUSHIDX, readers.by_pushidx)):
            reader = stack.enter_context(server(tenants))
            contenders[name] = stack.enter_context(_writing(reader.cluster, reader, tenants))

        for fsync in ("off", "on"):
            for contender in contenders.values():
                contender.cluster.configure({"fsync": fsync})
                contender.take_turn()  # to warm up
            mode = f"fsync {fsync}"
            for name in turns(list(contenders), rounds * max(1, round(TURNS * scale))):
                rate, cost = contenders[name].take_turn()
                rates.add({f"{mode}: {name}": rate})
                costs.add({f"{mode}: {name}": cost})
            targets += [
                Target(f"commits/s / {NOTIFY}'s, {mode}",
                       rates.over(f"{mode}: {PUSHIDX}", f"{mode}: {NOTIFY}"), "at least", 1.5),
                Target(f"a writer's CPU / that without pushidx, {mode}",
                       costs.over(f"{mode}: {PUSHIDX}", f"{mode}: {PLAIN}"), "at most", 1.05)]
    return Report({f"{WRITERS} writers, commits/s": rates, "A writer's CPU a commit, µs": costs},
                  targets)
