"""How the vector index grows with its rows and its dimensions, and when it outgrows its buffers.

Times are the backend's processor time, and a build has no parallel workers.
"""

import threading
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from bench.growth_meter import MB, cpu_seconds, print_growth, private_bytes
from bench.libpq import Client
from bench.orders import Figures
from bench.vector import SETTINGS
from bench.vector_data import Array, DataSet, nearest
from bench.vector_measure import (BUILD, DEFAULT_RATE, DEFAULT_RECALL, HNSW, INSERTS, IVF, SIZE,
                                  VACUUM, Contender, build, encode, load_table, rate_at, search,
                                  sweep)
from cluster import Cluster

QUERIES = 200
CLUSTERS = 1000
INTRINSIC_DIMS = 24
BUFFERS = "2GB"  # hold the largest table and its index


class MeteredClient(Client):
    """Its rates are for each second of the backend's processor time."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.dsn())
        self.pid = int(self.execute("SELECT pg_backend_pid()")[0])
        self.execute("SET enable_seqscan = off")

    def repeat(self, prepared: str, values: Sequence[bytes]) -> tuple[float, list[list[bytes]]]:
        start = cpu_seconds([self.pid])
        _, answers = super().repeat(prepared, values)
        return len(values) / max(cpu_seconds([self.pid]) - start, 1e-6), answers


def make_data(rows: int, dims: int) -> DataSet:
    """Overlapping clusters in a few dimensions, turned into many, with a little noise in all."""
    random = np.random.default_rng(1)
    centres = random.standard_normal((CLUSTERS, INTRINSIC_DIMS), np.float32)
    turn = np.linalg.qr(random.standard_normal((dims, INTRINSIC_DIMS)))[0].T.astype(np.float32)

    def draw(count: int) -> Array:
        points = (centres[random.integers(CLUSTERS, size=count)]
                  + random.standard_normal((count, INTRINSIC_DIMS), np.float32))
        vectors: Array = points @ turn
        vectors += random.standard_normal((count, dims), np.float32) / dims ** 0.5
        return vectors

    queries, base = draw(QUERIES), draw(rows)
    return DataSet("synthetic", "l2", base, queries, nearest(base, queries, "l2"))


def measure_build(client: MeteredClient, data: DataSet, method: Contender) -> Figures:
    def watch_memory() -> None:
        while not built.wait(0.05):
            memory.append(private_bytes(client.pid))

    built, memory = threading.Event(), [private_bytes(client.pid)]
    threading.Thread(target=watch_memory, daemon=True).start()
    start = cpu_seconds([client.pid])
    size = build(client, data, method.using, method.options)[SIZE]
    built.set()
    return {BUILD: cpu_seconds([client.pid]) - start,
            "build's peak memory, MB": max(memory) / MB, SIZE: size}


def measure_defaults(client: MeteredClient, data: DataSet) -> tuple[float, float]:
    search(client, data, data.truth)  # maps the shared buffers into this backend
    return search(client, data, data.truth)


def measure_writes(client: MeteredClient, data: DataSet) -> Figures:
    client.execute("RESET ALL; PREPARE put (vector) AS INSERT INTO items VALUES (-1, -1, $1)")
    inserts, _ = client.repeat("put", encode(data.queries))
    client.execute("DELETE FROM items WHERE tag IN (-1, 1)")
    start = cpu_seconds([client.pid])
    client.execute("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items")
    return {INSERTS: inserts, VACUUM: cpu_seconds([client.pid]) - start}


def resize_buffers(cluster: Cluster, size: str) -> None:
    with cluster.connect() as conn:
        conn.execute(f"ALTER SYSTEM SET shared_buffers = '{size}'")
    cluster.restart()


def measure(cluster: Cluster, data: DataSet, method: Contender) -> Figures:
    resize_buffers(cluster, BUFFERS)
    load_table(cluster, data)
    with closing(MeteredClient(cluster)) as client:
        figures = measure_build(client, data, method)
        figures[DEFAULT_RECALL], figures[DEFAULT_RATE] = measure_defaults(client, data)
        curve = list(sweep(client, method, data, data.truth))
        if rate := rate_at(curve, 0.99):
            figures["queries/s at recall 0.99"] = rate
            figures[f"first `{method.setting}` tried that reaches it"] = min(
                point.setting for point in curve if point.recall >= 0.99)

    resize_buffers(cluster, f"{max(round(figures[SIZE] * MB / 4 / 1024), 1024)}kB")
    with closing(MeteredClient(cluster)) as client:
        _, figures[f"{DEFAULT_RATE}, buffers a quarter of the index"] = measure_defaults(
            client, data)

    resize_buffers(cluster, BUFFERS)
    with closing(MeteredClient(cluster)) as client:
        client.execute("SELECT pg_prewarm('items'), pg_prewarm('items_index')")
        return figures | measure_writes(client, data)


def compare(usual: tuple[int, int], large: tuple[int, int]) -> None:
    """Each is a number of rows and of dimensions."""
    sets = {f"{rows:,} × {dims:,}": make_data(rows, dims) for rows, dims in (usual, large)}
    settings = SETTINGS | {"maintenance_work_mem": "1GB", "max_parallel_maintenance_workers": "0"}
    with Cluster(settings, preload=False) as cluster:
        with cluster.connect() as conn:
            conn.execute("CREATE EXTENSION pushidx_pgvector CASCADE; CREATE EXTENSION pg_prewarm")
        for name, method in (("`ivf`", IVF), ("`hnsw`", HNSW)):
            print_growth(name, {size: measure(cluster, data, method)
                                for size, data in sets.items()})
