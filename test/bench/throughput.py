"""Changes a second: pushidx and each peer work through the very same backlog of WAL."""

import time
from pathlib import Path
from typing import NamedTuple

from bench.orders import Figures
from cluster import Cluster, Connection, value, wait_until
from staging import pg_config

# The rows of a transaction, and the changes of one turn at scale 1.
SIZES = {1: 20_000, 100: 100_000}

ROUTED = "pushidx"
DRAINED = "receive()"
DECODING = "decoding alone"


class Peer(NamedTuple):
    plugin: str
    options: list[str]
    unit: str | None  # what it sends at least one message for


# With nothing published, pgoutput is handed every change and sends none.
PEERS = {
    DECODING: Peer("pgoutput", ["proto_version", "1", "publication_names", "empty"], None),
    "pgoutput": Peer("pgoutput", ["proto_version", "1", "publication_names", "orders"], "change"),
    "wal2json format 1": Peer("wal2json", ["format-version", "1"], "transaction"),
    "wal2json format 2": Peer("wal2json", ["format-version", "2"], "change"),
}


class Backlog:
    """Updates that go round a range of ids, each turn's from where the last turn's stopped."""

    def __init__(self, table: str, ids: range, rows_each: int, changes: float) -> None:
        self._table, self._ids, self._rows, self._done = table, ids, rows_each, 0
        self.transactions = max(1, int(changes) // rows_each)
        self.changes = self.transactions * rows_each

    def write(self, conn: Connection) -> None:
        conn.execute("SET plan_cache_mode = force_generic_plan")
        conn.execute(f"""
            DO $$
            DECLARE
                first bigint;
            BEGIN
                FOR n IN {self._done} .. {self._done + self.transactions - 1} LOOP
                    first := {self._ids.start} + n % {len(self._ids) // self._rows} * {self._rows};
                    UPDATE {self._table} SET amount = amount + 1
                     WHERE id BETWEEN first AND first + {self._rows - 1};
                    COMMIT;
                END LOOP;
            END $$""")
        conn.execute("RESET plan_cache_mode")
        self._done += self.transactions


def prepare_peers(conn: Connection) -> list[str]:
    """Set the server up for the peers, and return those that it has."""
    conn.execute("CREATE PUBLICATION empty")
    conn.execute("CREATE PUBLICATION orders FOR TABLE orders")
    conn.execute("SELECT set_config(name, 'pgoutput, wal2json', false) FROM pg_settings"
                 " WHERE name = 'output_plugin_libraries'")
    return [name for name, peer in PEERS.items()
            if Path(pg_config("--pkglibdir"), f"{peer.plugin}.so").exists()]


def route(cluster: Cluster, conn: Connection, backlog: Backlog, peers: list[str]) -> Figures:
    """The rate of pushidx, as ROUTED, and of each peer.  The events are left in their channels."""
    pause_decoder(cluster, conn)
    slots = {peer: f"peer_{number}" for number, peer in enumerate(peers)}
    for peer, slot in slots.items():
        conn.execute("SELECT pg_create_logical_replication_slot(%s, %s)",
                     [slot, PEERS[peer].plugin])
    backlog.write(conn)

    # Whoever reads the WAL first is slower for it, and that is never a peer.
    seconds = {ROUTED: time_decoder(conn)}
    for peer, slot in slots.items():
        seconds[peer] = _time_peer(conn, slot, PEERS[peer], backlog)
    return {who: backlog.changes / taken for who, taken in seconds.items()}


def pause_decoder(cluster: Cluster, conn: Connection) -> None:
    # After subscribing, the first look at this view waits for the decoder, for 5 s if it is paused.
    conn.execute("SELECT FROM pushidx.workers")
    cluster.configure({"pushidx.faults": "pause_decoder"})
    wait_until(lambda: value(conn, "SELECT state = 'paused' FROM pushidx.workers"
                                   " WHERE kind = 'decoder'"), "the decoder to pause")


def time_decoder(conn: Connection) -> float:
    """Release the paused decoder, and return the seconds until it has caught up."""
    conn.execute("ALTER SYSTEM RESET pushidx.faults")
    start = time.perf_counter()
    conn.execute("SELECT pg_reload_conf(), pushidx.sync('10min')")
    return time.perf_counter() - start


def drain(conn: Connection, due: int) -> float:
    """Bring every column of so many edits to the client, which only counts them: their rate."""
    edits = 0
    start = time.perf_counter()
    while batch := conn.execute("SELECT * FROM pushidx.receive(max_events => 10000)"
                                " WHERE op = 'edit'").rowcount:
        edits += batch
    seconds = time.perf_counter() - start
    resets = value(conn, "SELECT sum(resets) FROM pushidx.channels")
    if edits != due or resets:
        raise RuntimeError(f"{due} edits were due, but {edits} came, and {resets} resets")
    return edits / seconds


def _time_peer(conn: Connection, slot: str, peer: Peer, backlog: Backlog) -> float:
    start = time.perf_counter()
    messages = value(conn, "SELECT count(*) FROM pg_logical_slot_peek_binary_changes(%s, NULL,"
                           " NULL, VARIADIC %s::text[])", [slot, peer.options])
    seconds = time.perf_counter() - start
    conn.execute("SELECT pg_drop_replication_slot(%s)", [slot])
    due = {None: 0, "transaction": backlog.transactions, "change": backlog.changes}[peer.unit]
    if messages < due:
        raise RuntimeError(f"{peer.plugin} sent {messages} messages, not {due}")
    return seconds
