"""Saved searches: what a new row costs with guards, scanned, and from a trigger on a table."""

import argparse
import itertools
import os
import platform
import statistics
import time
from typing import NamedTuple

import numpy as np

from bench import documents, footprint, listings, vector_data
from bench.vector_data import Array
from cluster import Cluster, Connection, run_program, value, wait_until
from staging import pg_config

# At scale 1.
SEARCHES = 1_000_000
EMBEDDINGS = 100_000
RANGES = 50_000
CHANGES = 5000

VECTOR_CHANGES = 200
DOCUMENT_CHANGES = 500
SCANNED_CHANGES = 10
SCANNED_SHARE = 10  # a scan is timed on one subscription in so many, and scaled up
ROUNDS = 3
SIMILARITY = 0.8
ORDERS = {"sorted": "n, n + 5", "nested": "n, 9000000 - n", "identical": "1, 2"}

SETTINGS = {
    "shared_buffers": "2GB",
    "maintenance_work_mem": "1GB",
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
    "jit": "off",
    "pushidx.max_memory": "4GB",
    "pushidx.channel_buffer": "512MB",
    "pushidx.max_scan_subscriptions": str(SEARCHES),
    "pushidx.filter_timeout": "1min",
}


class Routing(NamedTuple):
    """Each figure is for one change."""
    microseconds: float
    candidates: float
    matches: float
    cpu_microseconds: float  # of the decoder, which other work on the machine hardly changes


def subscribe(conn: Connection, table: str, searches: dict[str, str], scanned: bool) -> float:
    """Subscribe to each filter with its query's parameters.  Returns the seconds it took."""
    start = time.perf_counter()
    for text, params in searches.items():
        # No guard looks inside coalesce().
        conn.execute(f"SELECT count(pushidx.subscribe(%s, %s, params, columns => '{{}}',"
                     f" initial => false)) FROM ({params}) p (params)",
                     [table, f"coalesce({text}, false)" if scanned else text])
    conn.execute("SELECT pushidx.sync('10min')")
    seconds = time.perf_counter() - start
    drain(conn)
    if not value(conn, "SELECT scan = subscriptions * %s::int FROM pushidx.guard_stats"
                       " WHERE tbl = %s::regclass", [scanned, table]):
        raise RuntimeError("the wrong subscriptions are in the scan set")
    return seconds


def drain(conn: Connection) -> int:
    """Read all events, and count the rows that subscriptions have gained."""
    matches = 0
    while events := conn.execute("SELECT op, cardinality(subscriptions)"
                                 " FROM pushidx.receive(max_events => 10000)").fetchall():
        if any(op not in ("add", "ready") for op, _ in events):
            raise RuntimeError(f"unexpected events: {events[:5]}")
        matches += sum(count for op, count in events if op == "add")
    return matches


def route(cluster: Cluster, conn: Connection, table: str, changes: int) -> Routing:
    """Time the decoder over a backlog of inserts, from the table's "new_" twin."""
    decoder = "SELECT {} FROM pushidx.workers WHERE kind = 'decoder'"
    rounds = []
    for _ in range(ROUNDS):
        cluster.configure({"pushidx.faults": "pause_decoder"})
        wait_until(lambda: value(conn, decoder.format("state = 'paused'")), "the decoder to pause")
        before = value(conn, decoder.format("candidates"))
        listings.insert(conn, table, changes)
        conn.execute("ALTER SYSTEM RESET pushidx.faults")
        pid = value(conn, decoder.format("pid"))
        cpu_start = footprint.cpu_seconds(pid)
        start = time.perf_counter()
        conn.execute("SELECT pg_reload_conf()")
        conn.execute("SELECT pushidx.sync('10min')")
        seconds = time.perf_counter() - start
        cpu = footprint.cpu_seconds(pid) - cpu_start
        candidates = value(conn, decoder.format("candidates")) - before
        rounds.append(Routing(seconds * 1e6 / changes, candidates / changes, drain(conn) / changes,
                              cpu * 1e6 / changes))
    return statistics.median_low(rounds)


def show(what: str, figure: float, bound: str = "", limit: float = 0) -> None:
    met = figure >= limit if bound == "at least" else figure <= limit
    verdict = f"{bound} {limit:,.0f}: {'met' if met else 'MISSED'}" if bound else ""
    print(f"| {what} | {figure:,.{0 if figure >= 100 else 1}f} | {verdict} |")


def require_equal(what: str, ours: float, expected: float) -> None:
    if abs(ours - expected) > 1e-9:
        raise RuntimeError(f"{ours} matches a change, but {what} has {expected}")


def compare_searches(count: int, changes: int, analyze: bool) -> None:
    print(f"\n| {count:,} saved searches | measured | goal |\n|---|--:|---|")
    with Cluster(SETTINGS) as cluster:
        with cluster.connect() as conn:
            listings.create(conn, count, changes, analyze)
            before = footprint.memory(conn)
            subscribing = subscribe(conn, "listings", listings.SEARCHES, False)
            memory = {name: (after - before[name]) / count
                      for name, after in footprint.memory(conn).items()}
            ours = route(cluster, conn, "listings", changes)
            conn.execute("SELECT pushidx.unwatch('listings')")
            conn.execute("SELECT pushidx.sync('10min')")
            peer = listings.measure_trigger(conn, changes, ROUNDS)
            require_equal("the trigger", ours.matches, peer.matches)
        with cluster.connect() as conn:
            conn.execute("SELECT pushidx.watch('listings')")
            subscribe(conn, "listings", {text: f"{params} AND id <= {count // SCANNED_SHARE}"
                                         for text, params in listings.SEARCHES.items()}, True)
            scanned = SCANNED_SHARE * route(cluster, conn, "listings", SCANNED_CHANGES).microseconds

    show("matches a change", ours.matches)
    show("candidates a change", ours.candidates, "at most", 3 * ours.matches + 20)
    show("µs a change, guards", ours.microseconds)
    show("µs a change, scanned", scanned)
    for name, microseconds in peer.microseconds.items():
        show(f"µs a change, trigger with {name}", microseconds)
    show("scanned / guards", scanned / ours.microseconds, "at least", 1000)
    show("the better trigger / guards", min(peer.microseconds.values()) / ours.microseconds,
         "at least", 10)
    for account in ("guard_stats.bytes", "shared memory touched"):
        show(f"bytes a search, {account}", memory[account], "at most", 500)
    show("subscriptions/s", count / subscribing, "at least", 50_000)
    show("rows/s into the trigger's tables", count / peer.insert_seconds)
    show("or else, time to subscribe / to insert", subscribing / peer.insert_seconds, "at most", 5)


def compare_documents(workload: documents.Workload, count: int, analyze: bool) -> None:
    print(f"\n| {count:,} {workload.title} | measured | goal |\n|---|--:|---|")
    table = workload.table
    routings = []
    with Cluster(SETTINGS) as cluster:
        with cluster.connect() as conn:
            documents.create(conn, workload, count, DOCUMENT_CHANGES, analyze)
        for scanned, used, changes in ((False, count, DOCUMENT_CHANGES),
                                       (True, count // SCANNED_SHARE, SCANNED_CHANGES)):
            with cluster.connect() as conn:
                conn.execute("SELECT pushidx.watch(%s)", [table])
                params = f"SELECT ARRAY[search::text] FROM wanted WHERE n <= {used}"
                subscribe(conn, table, {workload.filter: params}, scanned)
                size = value(conn, "SELECT bytes / subscriptions FROM pushidx.guard_stats")
                routings.append((route(cluster, conn, table, changes), size))
                checked = routings[-1][0] if scanned else route(cluster, conn, table,
                                                                SCANNED_CHANGES)
                require_equal("plain SQL", checked.matches, value(conn, f"""
                    SELECT count(*) FROM new_{table} d, wanted w
                     WHERE d.n <= {SCANNED_CHANGES} AND w.n <= {used}
                       AND {workload.filter.replace('$1', 'search')}""") / SCANNED_CHANGES)
                conn.execute("SELECT pushidx.unwatch(%s)", [table])
                conn.execute("SELECT pushidx.sync('10min')")

    (ours, size), (scan, _) = routings
    show("matches a change", ours.matches)
    show("candidates a change", ours.candidates, "at most", 3 * ours.matches)
    show("µs of CPU a change, guards", ours.cpu_microseconds)
    show("µs of CPU a change, scanned", SCANNED_SHARE * scan.cpu_microseconds)
    show("scanned / guards", SCANNED_SHARE * scan.cpu_microseconds / ours.cpu_microseconds,
         "at least", 1000)
    show("bytes a subscription", size)


def random_embeddings(count: int) -> tuple[Array, Array]:
    """Clusters of about ten, for a run that must not download a model."""
    rng = np.random.default_rng(1)
    centres = rng.normal(size=(count // 10 + 1, 384))
    vectors = centres[rng.integers(len(centres), size=count + VECTOR_CHANGES)]
    vectors = (vectors + rng.normal(scale=0.5, size=vectors.shape)).astype(np.float32)
    return vectors[:count], vectors[count:]


def store_vectors(conn: Connection, table: str, vectors: Array) -> None:
    conn.execute(f"CREATE UNLOGGED TABLE {table} (n int PRIMARY KEY, embedding real[])")
    with conn.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
        header = np.array([1, 0, 700, vectors.shape[1], 1], ">i4").tobytes()
        elements = np.full((vectors.shape[1], 2), 4, ">i4")
        copy.set_types(["int4", "bytea"])
        for number, vector in enumerate(vectors, 1):
            elements[:, 1] = vector.view(np.int32)
            copy.write_row((number, header + elements.tobytes()))


def compare_vectors(count: int, data: str) -> None:
    if data == "random":
        wanted, new = random_embeddings(count)
    else:
        loaded = vector_data.load(data)
        wanted, new = loaded.base[:count], loaded.queries[:VECTOR_CHANGES]
    print(f"\n| {len(wanted):,} `similar` at {SIMILARITY}, {data} | measured | goal |")
    print("|---|--:|---|")

    unit, new_unit = (v / np.linalg.norm(v.astype(np.float64), axis=1, keepdims=True)
                      for v in (wanted, new))
    similar = new_unit @ unit.T >= SIMILARITY
    text = f"pushidx.similar(embedding, $1::real[], {SIMILARITY})"
    routings = []
    with Cluster(SETTINGS) as cluster:
        with cluster.connect() as conn:
            store_vectors(conn, "wanted", wanted)
            store_vectors(conn, "new_posts", new)
            conn.execute("""CREATE EXTENSION pushidx;
                CREATE TABLE posts (n int, embedding real[], id serial PRIMARY KEY)""")
        for scanned, used, changes in ((False, len(wanted), VECTOR_CHANGES),
                                       (True, len(wanted) // SCANNED_SHARE, SCANNED_CHANGES)):
            with cluster.connect() as conn:
                conn.execute("SELECT pushidx.watch('posts')")
                params = f"SELECT ARRAY[embedding::text] FROM wanted WHERE n <= {used}"
                subscribe(conn, "posts", {text: params}, scanned)
                size = value(conn, "SELECT bytes / subscriptions FROM pushidx.guard_stats")
                routings.append((route(cluster, conn, "posts", changes), size))
                require_equal("numpy", routings[-1][0].matches,
                              similar[:changes, :used].sum() / changes)
                conn.execute("SELECT pushidx.unwatch('posts')")
                conn.execute("SELECT pushidx.sync('10min')")

    (ours, size), (scan, scan_size) = routings
    show("matches in 100 changes", 100 * ours.matches)
    show("candidates in 100 changes", 100 * ours.candidates)
    show("µs a change, guards", ours.microseconds)
    show("µs a change, scanned", SCANNED_SHARE * scan.microseconds)
    show("scanned / guards", SCANNED_SHARE * scan.microseconds / ours.microseconds, "at least", 10)
    show("bytes a subscription, guards", size)
    show("bytes a subscription, scanned", scan_size)


def compare_orders(count: int) -> None:
    """A logarithmic index costs much the same for each of ten times as many."""
    counts = count // 10, count
    print(f"\n| µs to subscribe / unsubscribe a range | among {counts[0]:,} | among {count:,} |"
          "\n|---|--:|--:|")
    with Cluster(SETTINGS) as cluster, cluster.connect() as conn:
        conn.execute("""CREATE EXTENSION pushidx; CREATE TABLE t (id int PRIMARY KEY, word text);
                        SELECT pushidx.watch('t')""")
        conn.execute("SELECT pushidx.sync()")
        for column, (order, ends) in itertools.product(("id", "word"), ORDERS.items()):
            cells = []
            for size in counts:
                params = f"SELECT ARRAY[{ends}] FROM generate_series(1000001, {1000000 + size}) n"
                adding = subscribe(conn, "t", {f"{column} BETWEEN $1 AND $2": params}, False)
                start = time.perf_counter()
                conn.execute("SELECT count(pushidx.unsubscribe(id)) FROM pushidx.subscriptions")
                conn.execute("SELECT pushidx.sync('10min')")
                cells.append(f"{adding * 1e6 / size:.0f} / "
                             f"{(time.perf_counter() - start) * 1e6 / size:.1f}")
            print(f"| {'integers' if column == 'id' else 'text'}, {order} | {' | '.join(cells)} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-guards ARGS=")
    parser.add_argument("--scale", type=float, default=1,
                        help=f"multiplies the subscriptions; 1 is {SEARCHES:,} searches")
    parser.add_argument("--only", choices=["searches", *documents.WORKLOADS, "vectors", "ranges"])
    parser.add_argument("--data", choices=["wordnet", "random"], default="wordnet",
                        help="the vectors; wordnet downloads a model the first time")
    parser.add_argument("--no-statistics", action="store_true",
                        help="subscribe while the table is empty")
    args = parser.parse_args()
    if not 0.001 <= args.scale <= 1:
        parser.error("--scale must be from 0.001 to 1")

    print(f"{pg_config('--version')}; {platform.machine()}, {os.cpu_count()} cores; "
          f"scale {args.scale:g}")
    if args.only in (None, "searches"):
        compare_searches(int(SEARCHES * args.scale), max(int(CHANGES * args.scale), 500),
                         not args.no_statistics)
    for name, workload in documents.WORKLOADS.items():
        if args.only in (None, name):
            compare_documents(workload, int(SEARCHES * args.scale), not args.no_statistics)
    if args.only in (None, "vectors"):
        compare_vectors(int(EMBEDDINGS * args.scale), args.data)
    if args.only in (None, "ranges"):
        compare_orders(int(RANGES * args.scale))
    return 0


if __name__ == "__main__":
    run_program(main)
