"""The server and the table that every benchmark uses, and subscriptions to it."""

import contextlib
import time
from collections.abc import Iterator

from cluster import Cluster, Connection
from staging import Mirror

# A measure's name and its value in one round.
Figures = dict[str, float]

SETTINGS = {
    "shared_buffers": "512MB",
    # No background work during a measurement.
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
    # Each contender's output stays in memory.
    "work_mem": "512MB",
    "pushidx.channel_buffer": "512MB",
}


@contextlib.contextmanager
def server(settings: dict[str, str] | None = None, *, pushidx: bool = True,
           mirror: Mirror | None = None) -> Iterator[tuple[Cluster, Connection]]:
    with Cluster(SETTINGS | (settings or {}), preload=pushidx, mirror=mirror) as cluster:
        with cluster.connect() as conn:
            if pushidx:
                conn.execute("CREATE EXTENSION pushidx")
            yield cluster, conn


def create_table(conn: Connection, tenants: int, table: str = "orders") -> None:
    """One order for each tenant, shuffled so that neighbouring rows share no cache line."""
    conn.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY, tenant_id int NOT NULL,"
                 " status text NOT NULL, amount int NOT NULL, note text) WITH (fillfactor = 70)")
    add_tenants(conn, 0, tenants, table)


def add_tenants(conn: Connection, present: int, more: int, table: str = "orders") -> None:
    conn.execute(f"INSERT INTO {table} SELECT {present} + row_number() OVER (ORDER BY hashint4(n)),"
                 f" n, 'open', 100, md5(n::text)"
                 f" FROM generate_series({present + 1}, {present + more}) n")
    conn.execute(f"VACUUM ANALYZE {table}")


def watch(conn: Connection, table: str = "orders") -> None:
    conn.execute("SELECT pushidx.watch(%s)", [table])


def subscribe_tenants(conn: Connection, tenants: int, table: str = "orders") -> float:
    """Subscribe once for each tenant, and return the seconds until all were active."""
    start = time.perf_counter()
    conn.execute("SELECT count(pushidx.subscribe(%s, 'tenant_id = $1', ARRAY[n],"
                 " initial => false)) FROM generate_series(1, %s::int) n", [table, tenants])
    conn.execute("SELECT pushidx.sync('10min')")
    seconds = time.perf_counter() - start
    await_ready(conn, tenants)
    return seconds


def subscribe_to_everything(conn: Connection, table: str = "orders") -> None:
    conn.execute("SELECT pushidx.subscribe(%s, initial => false)", [table])
    await_ready(conn, 1)


def await_ready(conn: Connection, subscriptions: int) -> None:
    while subscriptions > 0:
        events = conn.execute("SELECT op, cardinality(subscriptions)"
                              " FROM pushidx.receive(timeout => '30s')").fetchall()
        if not events:
            raise RuntimeError(f"{subscriptions} subscriptions never became ready")
        subscriptions -= sum(count for op, count in events if op == "ready")
