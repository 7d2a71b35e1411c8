"""Commit to client, through pushidx and through a trigger that calls NOTIFY.

Each update writes the time into its row, and the client notes when that row reaches it.  Both
clients call libpq directly and parse afterwards, so that Python weighs little and alike on both.
"""

import json
import select
import statistics
import time
from collections.abc import Callable

from psycopg import pq

from bench.orders import Figures
from cluster import Cluster, Connection
from pgbench import pgbench

RATE = 500

SCRIPT = r"""
\set id random(1, :rows)
UPDATE orders SET amount = amount + 1, note = extract(epoch FROM clock_timestamp()) WHERE id = :id;
"""

TRIGGER = """
CREATE FUNCTION notify_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('orders', to_json(NEW)::text);
    RETURN NULL;
END $$;
CREATE TRIGGER notify_row AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION notify_row();
"""

# Waits up to a second for rows, and returns each as JSON with the time at which it came.
Reader = Callable[[], list[tuple[float, bytes]]]


def measure_notify(cluster: Cluster, rows: int, commits: int) -> Figures:
    """Call this before the table is watched, so that the peer pays for no decoder."""
    def read() -> list[tuple[float, bytes]]:
        select.select([conn.pgconn.socket], [], [], 1)
        conn.pgconn.consume_input()
        now = time.time()
        return [(now, notify.extra) for notify in iter(conn.pgconn.notifies, None)]

    with cluster.connect() as conn:
        conn.execute(TRIGGER)
        conn.execute("LISTEN orders")
        figures = _measure(cluster, rows, commits, "trigger + NOTIFY", read)
        conn.execute("DROP FUNCTION notify_row CASCADE")
    return figures


def measure_pushidx(cluster: Cluster, conn: Connection, rows: int, commits: int) -> Figures:
    def read() -> list[tuple[float, bytes]]:
        result = conn.pgconn.exec_prepared(b"receive", None)
        now = time.time()
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise RuntimeError(result.error_message.decode())
        return [(now, result.get_value(row, 0) or b"") for row in range(result.ntuples)]

    conn.execute("PREPARE receive AS"
                 " SELECT new, op, subscriptions FROM pushidx.receive(timeout => '1s')")
    return _measure(cluster, rows, commits, "pushidx", read)


def _measure(cluster: Cluster, rows: int, commits: int, name: str, read: Reader) -> Figures:
    arrivals: list[tuple[float, bytes]] = []
    with pgbench(cluster, SCRIPT, f"--rate={RATE}", f"--transactions={commits}",
                 f"--define=rows={rows}") as run:
        while len(arrivals) < commits and ((batch := read()) or run.running()):
            arrivals += batch
        run.transactions()
    if len(arrivals) != commits:
        raise RuntimeError(f"{name} delivered {len(arrivals)} rows of {commits}")

    latencies = [1000 * (came - float(json.loads(row)["note"])) for came, row in arrivals]
    percentiles = statistics.quantiles(latencies, n=100)
    return {f"{name}, p50": percentiles[49], f"{name}, p99": percentiles[98]}
