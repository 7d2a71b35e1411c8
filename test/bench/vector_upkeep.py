"""What keeps an index itself: saved states, refits, checks, and the cost of following drift."""

import statistics
import time
from collections import Counter
from contextlib import closing

from bench.libpq import Client
from bench.vector_data import DataSet
from bench.vector_field import METHODS, Field
from bench.vector_server import SETTINGS, load_table, settings_for, timed
from cluster import Cluster, value, wait_until
from pgbench import pgbench

RUNS = 3
WRITERS, WRITING_SECONDS, SAMPLE_SECONDS = 8, 8, 0.005
FEW_DIMS = 16  # makes all else about an insert cheap, so that a queue would show


def measure_states(cluster: Cluster, data: DataSet, method: str) -> dict[str, float]:
    def create(options: str) -> float:
        client.execute("DROP INDEX IF EXISTS items_index")
        client.execute("CHECKPOINT")
        return timed(client, f"""CREATE INDEX items_index ON items USING pushidx
            (embedding vector_{data.metric}_ops) WITH (method = {method} {options})""")

    fingerprint = "SELECT pushidx.fingerprint('items_index')"
    with closing(Client(cluster.dsn())) as client:
        client.execute("SET client_min_messages = warning")
        builds, exports, adoptions = [], [], []
        for _ in range(RUNS):
            builds.append(create(""))
            built = client.execute(fingerprint)
            exports.append(timed(client, "SELECT pushidx.export_state('items_index', 'items')"))
            adoptions.append(create(", state = 'items'"))
            if client.execute(f"{fingerprint} FROM pushidx.index_info('items_index') "
                              "WHERE adopted") != built:
                raise RuntimeError("the index did not adopt its state")
        size, = client.execute("SELECT sum(length(data)) FROM pushidx.index_states")
        build, adoption = statistics.median(builds), statistics.median(adoptions)
        return {"build, s": build, "adopting its state, s": adoption,
                "times as fast": build / adoption, "export_state, s": statistics.median(exports),
                "state, MB": int(size) / 1e6, "fingerprint, s": timed(client, fingerprint),
                "check_index, s": timed(client, "SELECT pushidx.check_index('items_index')"),
                "CALL refit, s": timed(client, "CALL pushidx.refit('items_index')")}


def print_states(data: DataSet) -> None:
    with Cluster(settings_for(data), preload=False) as cluster:
        load_table(cluster, data)
        results = [measure_states(cluster, data, method) for method in METHODS]
    print(f"\n| {data.name} | {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}")
    for name in results[0]:
        print(f"| {name} | {' | '.join(f'{result[name]:.3g}' for result in results)} |")


def sample_waits(cluster: Cluster) -> tuple[float, Counter[str]]:
    """Inserts/s into an ivf index whose drift is followed but not yet due, and the waits seen."""
    vector = f"ARRAY[{', '.join(['random()'] * FEW_DIMS)}]::real[]"
    waits: Counter[str] = Counter()
    with cluster.connect() as conn:
        conn.execute(f"""CREATE TABLE busy AS SELECT {vector} AS v FROM generate_series(1, 100000);
            CREATE INDEX busy_v ON busy USING pushidx (v) WITH (method = ivf);
            ALTER INDEX busy_v SET (drift_threshold = 0, drift_scale_factor = 0)""")
        # That has made a worker count the index, and so give it a gauge.
        wait_until(lambda: not value(conn, "SELECT count(*) FROM pushidx.workers"), "the count")
        conn.execute("ALTER INDEX busy_v SET (drift_scale_factor = 100)")
        with pgbench(cluster, f"INSERT INTO busy SELECT {vector} FROM generate_series(1, 20)",
                     f"--client={WRITERS}", f"--time={WRITING_SECONDS}") as writers:
            while writers.running():
                waits.update(row[0] for row in conn.execute("""
                    SELECT coalesce(wait_event_type || ': ' || wait_event, 'none')
                    FROM pg_stat_activity WHERE application_name = 'pgbench'"""))
                time.sleep(SAMPLE_SECONDS)
            rate = 20 * writers.transactions() / WRITING_SECONDS
        conn.execute("DROP TABLE busy")
    return rate, waits


def print_waits() -> None:
    results = []
    for libraries in ("pushidx", ""):
        with Cluster(SETTINGS | {"shared_preload_libraries": libraries}, preload=False) as cluster:
            with cluster.connect() as conn:
                conn.execute("CREATE EXTENSION pushidx")
            results.append(sample_waits(cluster))

    print(f"\n| {WRITERS} writers | drift followed | not preloaded |\n|---|--:|--:|")
    print(f"| inserts/s | {' | '.join(f'{rate:,.0f}' for rate, _ in results)} |")
    print(f"| samples | {' | '.join(f'{waits.total():,}' for _, waits in results)} |")
    seen = sum((waits for _, waits in results), Counter({"LWLock: PushidxRefit": 1}))
    for event, _ in seen.most_common():
        print(f"| {event} | {' | '.join(f'{waits[event]:,}' for _, waits in results)} |")


def print_upkeep(field: Field) -> None:
    print_states(field.data)
    print_waits()
