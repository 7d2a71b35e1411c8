"""Two servers that bring each updated order to a client: by pushidx, and by a trigger and NOTIFY.

Both clients call libpq directly and parse nothing, so that Python weighs little and alike on both.
"""

import contextlib
import select
from collections.abc import Callable, Iterator
from typing import NamedTuple

from psycopg import pq

from bench import orders
from cluster import Cluster

NOTIFY = "trigger + NOTIFY"
PUSHIDX = "pushidx"

TENANTS = 100_000  # at scale 1

TRIGGER = """
CREATE FUNCTION notify_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('orders', to_json(NEW)::text);
    RETURN NULL;
END $$;
CREATE TRIGGER notify_row AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION notify_row();
"""


class Reader(NamedTuple):
    cluster: Cluster
    read: Callable[[], list[bytes]]  # waits up to 0.1 s for rows, and returns each as JSON
    # Where commits may be merged, rows cannot be counted.  This reads until the client is current.
    catch_up: Callable[[], None] | None = None


@contextlib.contextmanager
def by_notify(tenants: int) -> Iterator[Reader]:
    """Its server has no pushidx, and the default wal_level and replica identity."""
    def read() -> list[bytes]:
        select.select([conn.pgconn.socket], [], [], 0.1)
        conn.pgconn.consume_input()
        return [notify.extra for notify in iter(conn.pgconn.notifies, None)]

    with orders.server(pushidx=False) as (cluster, conn):
        orders.create_table(conn, tenants)
        conn.execute(TRIGGER)
        conn.execute("LISTEN orders")
        yield Reader(cluster, read)


@contextlib.contextmanager
def by_pushidx(tenants: int) -> Iterator[Reader]:
    def read() -> list[bytes]:
        result = conn.pgconn.exec_prepared(b"receive", None)
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise RuntimeError(result.error_message.decode())
        return [result.get_value(row, 0) or b"" for row in range(result.ntuples)]

    with orders.server() as (cluster, conn):
        orders.create_table(conn, tenants)
        orders.watch(conn)
        orders.subscribe_tenants(conn, tenants)
        conn.execute("PREPARE receive AS"
                     " SELECT new, op, subscriptions FROM pushidx.receive(timeout => '0.1s')")
        yield Reader(cluster, read)
