"""A client of live SELECTs, which can tell whether the rows that it holds are right.

It calls libpq directly and keeps what comes, to fold it later, when nothing is being timed.
"""

import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

from psycopg import pq
from psycopg.pq.abc import PGresult

from cluster import Connection, wait_until

COLUMNS = "op, new, subscriptions, key, rank, detail"
PATIENCE = 120  # seconds


def checked(result: PGresult) -> PGresult:
    if result.status != pq.ExecStatus.TUPLES_OK:
        raise RuntimeError(result.error_message.decode())
    return result


def cell(result: PGresult, row: int, column: int) -> bytes:
    return result.get_value(row, column) or b""


class Follower:
    """Reads a connection's own channel."""

    def __init__(self, conn: Connection) -> None:
        self.conn = conn
        conn.prepare_threshold = None  # or psycopg deallocates all statements after any DROP
        self._unfolded: list[PGresult] = []
        # For each subscription that is followed, the rank and the row of each key.
        self._held: dict[int, dict[bytes, tuple[float, bytes]]] = {}
        conn.execute(f"PREPARE receive AS SELECT {COLUMNS} FROM pushidx.receive(timeout => $1)")

    def subscribe(self, query: str, copies: int = 1) -> list[int]:
        return [id for id, in self.conn.execute(
            "SELECT pushidx.subscribe_query(%s) FROM generate_series(1, %s)", [query, copies])]

    def load(self, subscriptions: int, followed: Iterable[int]) -> None:
        """Read until so many are ready.  Only the rows of those to be followed leave the server."""
        held: dict[int, dict[bytes, tuple[float, bytes]]] = {id: {} for id in followed}
        self._held |= held
        statement = (f"SELECT {COLUMNS} FROM pushidx.receive(NULL, 100000, '1s') WHERE op <> 'add'"
                     f" OR subscriptions[1] = ANY ('{{{','.join(map(str, held))}}}')").encode()

        def all_ready() -> bool:
            nonlocal subscriptions
            self._unfolded.append(checked(self.conn.pgconn.exec_(statement)))
            subscriptions -= sum(len(ids) for op, ids in self.fold() if op == b"ready")
            return subscriptions <= 0

        wait_until(all_ready, "the queries to be loaded", PATIENCE)

    def read(self, op: bytes = b"add") -> list[bytes]:
        """Wait up to 0.1 s for events, and return the rows of those with this op."""
        result = self._receive(b"0.1s")
        return [cell(result, row, 1) for row in range(result.ntuples) if cell(result, row, 0) == op]

    def time_change(self, statement: str, writer: Connection, op: bytes) -> float:
        """The seconds from the start of a write until an event with this op is here."""
        start = time.perf_counter()
        writer.execute(statement)
        while not self.read(op):
            if time.perf_counter() > start + PATIENCE:
                self.fold()
                raise RuntimeError(f"no {op.decode()} followed {statement}")
        return time.perf_counter() - start

    def catch_up(self) -> None:
        checked(self.conn.pgconn.exec_(b"SELECT pushidx.sync('10min')"))
        while self._receive(b"0").ntuples:
            pass

    def fold(self) -> list[tuple[bytes, list[int]]]:
        """Apply the events that have come, and return the op and the subscriptions of each."""
        events = []
        for result in self._unfolded:
            for row in range(result.ntuples):
                op, ids = cell(result, row, 0), json.loads(b"[%s]" % cell(result, row, 2)[1:-1])
                if op not in (b"add", b"edit", b"remove", b"ready"):
                    raise RuntimeError(f"there came {op!r}: {cell(result, row, 5).decode()}")
                events.append((op, ids))
                for held in (self._held[id] for id in ids if id in self._held and op != b"ready"):
                    key = cell(result, row, 3)
                    if (held.pop(key, None) is None) != (op == b"add"):
                        raise RuntimeError(f"{op!r} of {key!r} does not fit the rows held")
                    if op != b"remove":
                        held[key] = float(cell(result, row, 4) or 0), cell(result, row, 1)
        self._unfolded.clear()
        return events

    def check(self, due: dict[int, Sequence[tuple[Any, ...]]]) -> None:
        """Fail unless these subscriptions hold these rows, in this order."""
        def all_right() -> bool:
            self.catch_up()
            self.fold()
            return all(rows == [tuple(json.loads(row).values())
                                for _, row in sorted(self._held[id].values())]
                       for id, rows in due.items())

        # A slow query may have been paced, and sync() does not wait for those.
        wait_until(all_right, "the rows held to equal those of the plain query")

    def runs(self) -> tuple[int, float]:
        """The refreshes of all subscriptions so far, and their seconds."""
        (runs, seconds), = self.conn.execute(
            "SELECT sum(refreshes), extract(epoch FROM sum(refresh_time))"
            " FROM pushidx.subscriptions")
        return int(runs), float(seconds)

    def _receive(self, timeout: bytes) -> PGresult:
        result = checked(self.conn.pgconn.exec_prepared(b"receive", [timeout]))
        self._unfolded.append(result)
        return result
