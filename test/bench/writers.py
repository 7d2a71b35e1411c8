"""Eight writers at full speed, while a client reads: their commits a second, and the CPU of each.

Each server's pgbench stays connected throughout, and between its turns a lock holds it up.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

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


class Turn(NamedTuple):
    delivered: float  # commits a second, until the last has reached the client
    written: float  # commits a second, until the writers were held up
    cpu: float  # the writers' microseconds for each


class Contender:
    def __init__(self, cluster: Cluster, control: Connection, reader: Reader | None,
                 table: str) -> None:
        self.cluster, self._control, self._reader, self._table = cluster, control, reader, table
        self._pids: list[int] = []
        self._next_xid = self._read_next_xid()

    def await_writers(self) -> None:
        def all_write() -> bool:
            self._pids = [pid for pid, in self._control.execute(
                "SELECT pid FROM pg_stat_activity"
                " WHERE application_name = 'pgbench' AND query ~ '^(UPDATE|INSERT)'")]
            return len(self._pids) == WRITERS

        wait_until(all_write, "the writers to start")
        self._hold_writers()

    def take_turn(self) -> Turn:
        cpu = sum(map(footprint.cpu_seconds, self._pids))
        first_xid, rows = self._next_xid, 0
        start = time.perf_counter()
        self._control.execute("COMMIT")
        if self._reader is None:
            time.sleep(SECONDS)
        while self._reader and time.perf_counter() < start + SECONDS:
            rows += len(self._reader.read())
        self._hold_writers()
        writing = time.perf_counter() - start
        self._next_xid = self._read_next_xid()

        commits = self._next_xid - first_xid
        self._await_rows(commits - rows)
        seconds = time.perf_counter() - start
        cpu = sum(map(footprint.cpu_seconds, self._pids)) - cpu
        return Turn(commits / seconds, commits / writing, 1e6 * cpu / commits)

    def _await_rows(self, due: int) -> None:
        if self._reader is None:
            return
        if self._reader.catch_up:
            self._reader.catch_up()
            return
        deadline = time.monotonic() + 30
        while due > 0 and time.monotonic() < deadline:
            due -= len(self._reader.read())
        if due != 0:
            raise RuntimeError(f"the commits outnumber the rows that came by {due}")

    def _hold_writers(self) -> None:
        self._control.execute(f"BEGIN; LOCK {self._table} IN SHARE MODE")

    def _read_next_xid(self) -> int:
        """Only the writers take any."""
        return int(value(self._control, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))


@contextlib.contextmanager
def writing(cluster: Cluster, reader: Reader | None, rows: int, table: str = "orders",
            script: str = SCRIPT) -> Iterator[Contender]:
    with cluster.connect() as control:
        contender = Contender(cluster, control, reader, table)
        with pgbench(cluster, script, f"--client={WRITERS}", "--time=86400",
                     f"--define=rows={rows}"):
            contender.await_writers()
            yield contender


def measure(scale: float, rounds: int) -> Report:
    tenants = max(100, int(readers.TENANTS * scale))
    rates, costs, targets = Samples(), Samples(), []
    with contextlib.ExitStack() as stack:
        plain, conn = stack.enter_context(orders.server({"wal_level": "logical"}, pushidx=False))
        orders.create_table(conn, tenants)
        contenders = {PLAIN: stack.enter_context(writing(plain, None, tenants))}
        for name, server in ((NOTIFY, readers.by_notify), (PUSHIDX, readers.by_pushidx)):
            reader = stack.enter_context(server(tenants))
            contenders[name] = stack.enter_context(writing(reader.cluster, reader, tenants))

        for fsync in ("off", "on"):
            for contender in contenders.values():
                contender.cluster.configure({"fsync": fsync})
                contender.take_turn()  # to warm up
            mode = f"fsync {fsync}"
            for name in turns(list(contenders), rounds * max(1, round(TURNS * scale))):
                rate, _, cost = contenders[name].take_turn()
                rates.add({f"{mode}: {name}": rate})
                costs.add({f"{mode}: {name}": cost})
            targets += [
                Target(f"commits/s / {NOTIFY}'s, {mode}",
                       rates.over(f"{mode}: {PUSHIDX}", f"{mode}: {NOTIFY}"), "at least", 1.5),
                Target(f"a writer's CPU / that without pushidx, {mode}",
                       costs.over(f"{mode}: {PUSHIDX}", f"{mode}: {PLAIN}"), "at most", 1.05)]
    return Report({f"{WRITERS} writers, commits/s": rates, "A writer's CPU a commit, µs": costs},
                  targets)
