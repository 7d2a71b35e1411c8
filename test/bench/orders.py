"""The table that every benchmark uses, and subscriptions to it."""

import time

from cluster import Connection

# A measure's name and its value in one round.
Figures = dict[str, float]


def create_table(conn: Connection, tenants: int) -> None:
    """One order for each tenant, shuffled so that neighbouring rows share no cache line."""
    conn.execute("CREATE TABLE orders (id bigint PRIMARY KEY, tenant_id int NOT NULL,"
                 " status text NOT NULL, amount int NOT NULL, note text) WITH (fillfactor = 70)")
    conn.execute("INSERT INTO orders SELECT row_number() OVER (ORDER BY md5(n::text)), n, 'open',"
                 " 100, md5(n::text) FROM generate_series(1, %s) n", [tenants])
    conn.execute("VACUUM ANALYZE orders")


def subscribe_tenants(conn: Connection, tenants: int) -> float:
    """Subscribe once for each tenant, and return the seconds until all were active."""
    start = time.perf_counter()
    conn.execute("SELECT count(pushidx.subscribe('orders', 'tenant_id = $1', ARRAY[n],"
                 " initial => false)) FROM generate_series(1, %s::int) n", [tenants])
    conn.execute("SELECT pushidx.sync()")
    seconds = time.perf_counter() - start
    await_ready(conn, tenants)
    return seconds


def subscribe_to_everything(conn: Connection) -> None:
    conn.execute("SELECT pushidx.subscribe('orders', initial => false)")
    await_ready(conn, 1)


def unsubscribe_all(conn: Connection) -> None:
    conn.execute("SELECT count(pushidx.unsubscribe(id)) FROM pushidx.subscriptions")
    conn.execute("SELECT pushidx.sync()")
    while conn.execute("SELECT op FROM pushidx.receive(max_events => 10000)").rowcount:
        pass


def await_ready(conn: Connection, subscriptions: int) -> None:
    while subscriptions > 0:
        events = conn.execute("SELECT op, cardinality(subscriptions)"
                              " FROM pushidx.receive(timeout => '30s')").fetchall()
        if not events:
            raise RuntimeError(f"{subscriptions} subscriptions never became ready")
        subscriptions -= sum(count for op, count in events if op == "ready")
