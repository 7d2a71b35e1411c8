"""Changes a second: pushidx and each peer work through the very same backlog of WAL."""

import time
from pathlib import Path
from typing import NamedTuple

from psycopg import sql

from bench.orders import Figures
from cluster import Cluster, Connection, value, wait_until
from staging import pg_config


class Peer(NamedTuple):
    plugin: str
    options: list[str]
    unit: str | None  # what it sends at least one message for


# With nothing published, pgoutput is handed every change and sends none.
PEERS = {
    "decoding alone": Peer("pgoutput", ["proto_version", "1", "publication_names", "empty"], None),
    "pgoutput": Peer("pgoutput", ["proto_version", "1", "publication_names", "orders"], "change"),
    "wal2json format 1": Peer("wal2json", ["format-version", "1"], "transaction"),
    "wal2json format 2": Peer("wal2json", ["format-version", "2"], "change"),
}


class Backlog(NamedTuple):
    table_rows: int
    transactions: int
    rows_each: int

    @property
    def changes(self) -> int:
        return self.transactions * self.rows_each


def prepare_peers(conn: Connection) -> dict[str, Peer]:
    """Set the server up for the peers, and return those that it has."""
    conn.execute("CREATE PUBLICATION empty")
    conn.execute("CREATE PUBLICATION orders FOR TABLE orders")
    conn.execute("SELECT set_config(name, 'pgoutput, wal2json', false) FROM pg_settings"
                 " WHERE name = 'output_plugin_libraries'")
    return {name: peer for name, peer in PEERS.items()
            if Path(pg_config("--pkglibdir"), f"{peer.plugin}.so").exists()}


def measure(cluster: Cluster, conn: Connection, backlog: Backlog, name: str,
            peers: dict[str, Peer]) -> Figures:
    """The rate of each peer, of pushidx (as `name`), and of receive() in draining its events."""
    cluster.configure({"pushidx.faults": "pause_decoder"})
    wait_until(lambda: value(conn, "SELECT state = 'paused' FROM pushidx.workers"
                                   " WHERE kind = 'decoder'"), "the decoder to pause")
    slots = {peer: f"peer_{number}" for number, peer in enumerate(peers)}
    for peer, slot in slots.items():
        conn.execute("SELECT pg_create_logical_replication_slot(%s, %s)",
                     [slot, peers[peer].plugin])
    _write(conn, backlog)

    seconds = {peer: _time_peer(conn, slot, peers[peer], backlog) for peer, slot in slots.items()}
    seconds[name] = _time_decoder(conn)
    seconds[f"{name}, drained by receive()"] = _time_drain(conn, backlog)
    return {f"{who}, {backlog.rows_each}-row transactions": backlog.changes / taken
            for who, taken in seconds.items()}


def _write(conn: Connection, backlog: Backlog) -> None:
    conn.execute(sql.SQL("""
        DO $$
        DECLARE
            first bigint;
        BEGIN
            FOR n IN 1 .. {transactions} LOOP
                first := n * {rows} % ({table_rows} - {rows} + 1) + 1;
                UPDATE orders SET amount = amount + 1 WHERE id BETWEEN first AND first + {rows} - 1;
                COMMIT;
            END LOOP;
        END $$""").format(transactions=backlog.transactions, rows=backlog.rows_each,
                          table_rows=backlog.table_rows))


def _time_peer(conn: Connection, slot: str, peer: Peer, backlog: Backlog) -> float:
    start = time.perf_counter()
    messages = value(conn, "SELECT count(*) FROM pg_logical_slot_get_binary_changes(%s, NULL, NULL,"
                           " VARIADIC %s::text[])", [slot, peer.options])
    seconds = time.perf_counter() - start
    conn.execute("SELECT pg_drop_replication_slot(%s)", [slot])
    due = {None: 0, "transaction": backlog.transactions, "change": backlog.changes}[peer.unit]
    if messages < due:
        raise RuntimeError(f"{peer.plugin} sent {messages} messages, not {due}")
    return seconds


def _time_decoder(conn: Connection) -> float:
    conn.execute("ALTER SYSTEM RESET pushidx.faults")
    start = time.perf_counter()
    conn.execute("SELECT pg_reload_conf()")
    conn.execute("SELECT pushidx.sync('10min')")
    return time.perf_counter() - start


def _time_drain(conn: Connection, backlog: Backlog) -> float:
    """Bring every column of every event to the client, which only counts them."""
    edits = 0
    start = time.perf_counter()
    while batch := conn.execute("SELECT * FROM pushidx.receive(max_events => 10000)"
                                " WHERE op = 'edit'").rowcount:
        edits += batch
    seconds = time.perf_counter() - start
    resets = value(conn, "SELECT sum(resets) FROM pushidx.channels")
    if edits != backlog.changes or resets:
        raise RuntimeError(f"{backlog.changes} changes brought {edits} edits and {resets} resets")
    return seconds
