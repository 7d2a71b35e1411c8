"""What a live SELECT costs with ten times the rows in its result, or the tables in its join.

The query is a top-N of items, joined to a row of each other table.  Each change adds an item at the
top.  Times are the processor time of all the server's processes, but for latency and runs.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from bench import orders
from bench.follower import Follower, checked
from bench.growth_meter import children, cpu_seconds, print_growth
from bench.orders import Figures
from bench.tasks import SETTINGS
from cluster import Connection, value

PARENTS = 10_000  # rows of each other table
CHANGES = 100


class Case(NamedTuple):
    title: str
    usual: Callable[[float], int]  # the smaller size, at a scale
    shape: Callable[[int], tuple[int, int]]  # the rows and the tables, at a size


CASES = {
    "result": Case("Rows in a live SELECT's result", lambda scale: round(1000 * scale),
                   lambda size: (size, 2)),
    "join": Case("Tables in a live SELECT's join", lambda scale: 2, lambda size: (20, size)),
}


def _create_tables(conn: Connection, rows: int, tables: int) -> str:
    """Returns the query."""
    parents = [f"p{n}" for n in range(1, tables)]
    conn.execute(f"""CREATE TABLE items (id serial PRIMARY KEY, parent int NOT NULL);
        INSERT INTO items (parent)
        SELECT 1 + n * 7 % {PARENTS} FROM generate_series(1, {10_000 + rows}) n""")
    for table in parents:
        conn.execute(f"""CREATE TABLE {table} (id int PRIMARY KEY, name text);
            INSERT INTO {table} SELECT n, 'name ' || n FROM generate_series(1, {PARENTS}) n""")
    conn.execute("VACUUM ANALYZE")
    for table in ("items", *parents):
        orders.watch(conn, table)
    return (f"SELECT i.id, {', '.join(f'{table}.name AS {table}' for table in parents)}"
            f" FROM items i {' '.join(f'JOIN {t} ON {t}.id = i.parent' for t in parents)}"
            f" ORDER BY i.id DESC LIMIT {rows}")


def measure(rows: int, tables: int, changes: int) -> Figures:
    figures: Figures = {}

    @contextmanager
    def metered(name: str, count: int = 1) -> Iterator[None]:
        before = {pid: cpu_seconds([pid]) for pid in children(cluster)}
        yield
        follower.catch_up()
        spent = sum(cpu_seconds([pid]) - before.get(pid, 0) for pid in children(cluster))
        figures[f"{name}, µs"] = 1e6 * spent / count

    def memory() -> int:
        return int(value(conn, "SELECT subscription_bytes FROM pushidx.memory_usage()"))

    with orders.server(SETTINGS) as (cluster, conn), cluster.connect() as reader:
        query, follower = _create_tables(conn, rows, tables), Follower(reader)
        # The first query starts the workers, which is no cost of the one that follows.
        follower.load(1, follower.subscribe("SELECT id FROM p1 WHERE id = 1"))
        before = memory()
        with metered("`subscribe_query` and the first load"):
            id, = follower.subscribe(query)
            follower.load(1, [id])
        figures["shared memory in use, kB"] = (memory() - before) / 1000

        runs, seconds = follower.runs()
        with metered("a commit and its `receive`", changes):
            taken = [follower.time_change(f"INSERT INTO items (parent) VALUES ({1 + n})", conn,
                                          b"add") for n in range(changes)]
        runs_now, seconds_now = follower.runs()
        figures["its median latency, µs"] = 1e6 * statistics.median(taken)
        figures["a run and its comparison, µs"] = 1e6 * (seconds_now - seconds) / (runs_now - runs)

        due = conn.execute(query).fetchall()
        conn.execute(f"PREPARE plain AS {query}")
        checked(conn.pgconn.exec_prepared(b"plain", None))  # which plans it
        start = time.perf_counter()
        for _ in range(changes):
            checked(conn.pgconn.exec_prepared(b"plain", None))
        figures["the prepared query, µs"] = 1e6 * (time.perf_counter() - start) / changes
        follower.check({id: due})
    return figures


def compare(case: Case, scale: float) -> None:
    usual = case.usual(scale)
    print_growth(case.title, {f"{size:,}": measure(*case.shape(size), round(CHANGES * scale))
                              for size in (usual, 10 * usual)})
