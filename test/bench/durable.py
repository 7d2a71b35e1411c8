"""Durable channels: storing events, and bringing subscriptions back after a start.

Each is measured beside what the server needs for the same rows without pushidx.
"""

import time

from bench import orders, throughput
from bench.orders import Figures
from bench.samples import Report, Samples, Target
from cluster import Cluster, Connection, value, wait_until

# At scale 1.
EVENTS = 200_000
SUBSCRIPTIONS = 500_000

DELIVERY = "Durable delivery, events/s"
START = "Durable subscriptions at start, s"
BULK = "INSERT of the same rows"
RESTORING = "back in shared memory"
COPYING = "COPY of their table"
SIZES = (1, 100)


def measure(scale: float, rounds: int) -> Report:
    """Every measure once, as each is long, on a server that really flushes its WAL."""
    with orders.server({"fsync": "on"}) as (cluster, conn):
        orders.create_table(conn, 0)
        orders.watch(conn)
        rates = Samples().add(_delivery(cluster, conn, max(1000, int(EVENTS * scale)) // 100 * 100))
        conn.close()
        seconds = Samples().add(_start(cluster, max(100, int(SUBSCRIPTIONS * scale))))

    floor = min(50_000, rates[BULK][0] / 2)
    return Report(
        {DELIVERY: rates, START: seconds},
        [*(Target(f"durable events/s, {rows}-row transactions",
                  rates[f"stored, {rows}-row transactions"], "at least", floor) for rows in SIZES),
         Target("restoring subscriptions / COPY", seconds.over(RESTORING, COPYING), "at most", 5)])


def _delivery(cluster: Cluster, conn: Connection, events: int) -> Figures:
    conn.execute("SELECT pushidx.create_channel('c', durable => true)")
    conn.execute("SELECT pushidx.subscribe('orders', channel => 'c', initial => false)")
    conn.execute("SELECT pushidx.sync()")
    conn.execute("SELECT FROM pushidx.receive('c')")
    figures = {}
    for number, rows in enumerate(SIZES):
        throughput.pause_decoder(cluster, conn)
        _write(conn, number * events, events, rows)
        figures[f"stored, {rows}-row transactions"] = events / throughput.time_decoder(conn)
        if BULK not in figures:
            figures[BULK] = events / _time_bulk_insert(conn, events)
        figures[f"read and consumed, {rows}-row transactions"] = events / _time_drain(conn, events)
    conn.execute("SELECT pushidx.drop_channel('c')")
    return figures


def _timed(conn: Connection, *statements: str) -> float:
    start = time.perf_counter()
    for statement in statements:
        conn.execute(statement)
    return time.perf_counter() - start


def _write(conn: Connection, first: int, events: int, rows: int) -> None:
    conn.execute("SET synchronous_commit = off")
    conn.execute(f"""
        DO $$ BEGIN
            FOR low IN {first} .. {first + events - 1} BY {rows} LOOP
                INSERT INTO orders SELECT n, n, 'open', 100, md5(n::text)
                  FROM generate_series(low, low + {rows} - 1) n;
                COMMIT;
            END LOOP;
        END $$""")
    conn.execute("RESET synchronous_commit")
    conn.execute("CHECKPOINT")


def _time_bulk_insert(conn: Connection, events: int) -> float:
    """Put the waiting events into a table keyed by seq, in one statement."""
    rows = "SELECT * FROM pushidx.receive('c', %s)"
    conn.execute("CREATE TEMP TABLE source (LIKE pushidx.event)")
    conn.execute("CREATE TABLE bulk (LIKE pushidx.event, PRIMARY KEY (seq))")
    with conn.transaction(force_rollback=True):
        conn.execute(f"INSERT INTO source {rows}", [events])
        start = time.perf_counter()
        inserted = conn.execute("INSERT INTO bulk TABLE source").rowcount
        seconds = time.perf_counter() - start
    if inserted != events:
        raise RuntimeError(f"{events} changes brought {inserted} events")
    conn.execute("DROP TABLE source, bulk")
    return seconds


def _time_drain(conn: Connection, events: int) -> float:
    adds = 0
    start = time.perf_counter()
    while batch := conn.execute("SELECT * FROM pushidx.receive('c', 10000)"
                                " WHERE op = 'add'").rowcount:
        adds += batch
    seconds = time.perf_counter() - start
    if adds != events:
        raise RuntimeError(f"{events} changes brought {adds} adds")
    return seconds


def _start(cluster: Cluster, subscriptions: int) -> Figures:
    with cluster.connect() as conn:
        conn.execute("SELECT pushidx.create_channel('c', durable => true)")
        subscribing = _timed(conn, f"""
            SELECT count(pushidx.subscribe('orders', 'tenant_id = $1', ARRAY[-n], channel => 'c',
                                           initial => false))
              FROM generate_series(1, {subscriptions}) n""", "SELECT pushidx.sync('10min')")
        while conn.execute("SELECT FROM pushidx.receive('c', 10000)").rowcount:
            pass
        _release_wal(conn)

    # Both contenders start with the table in the kernel's cache, but not in shared buffers.
    cluster.restart()
    with cluster.connect() as conn:
        conn.execute("SELECT pushidx.sync('10min')")
        restoring = value(conn, "SELECT extract(epoch FROM clock_timestamp()"
                                " - pg_postmaster_start_time())::float8")
        _check_routing(conn, subscriptions)
    cluster.configure({"max_worker_processes": "0"})
    cluster.restart()
    with cluster.connect() as conn:
        copying = _timed(conn, f"COPY pushidx.durable_subscriptions TO '{cluster.directory}/copy'")
    return {"subscribing": subscribing, RESTORING: restoring, COPYING: copying}


def _release_wal(conn: Connection) -> None:
    """Let the slot pass the subscribing, so that the start has no WAL to read again."""
    written = value(conn, "SELECT pg_current_wal_lsn()")

    def released() -> object:
        for statement in ("SELECT pg_current_xact_id()", "CHECKPOINT", "SELECT pushidx.sync()"):
            conn.execute(statement)
        return value(conn, "SELECT restart_lsn >= %s::pg_lsn FROM pg_replication_slots", [written])

    wait_until(released, "the slot to advance")


def _check_routing(conn: Connection, subscriptions: int) -> None:
    conn.execute("INSERT INTO orders VALUES (-1, %s, 'open', 0)", [-subscriptions])
    ops = [op for op, in conn.execute("SELECT op FROM pushidx.receive('c', timeout => '30s')")]
    restored = value(conn, "SELECT subscriptions FROM pushidx.guard_stats")
    if (ops, restored) != (["add"], subscriptions):
        raise RuntimeError(f"{restored} subscriptions came back, and a change brought {ops}")
