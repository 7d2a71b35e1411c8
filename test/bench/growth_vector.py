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
from bench.vector_data import Array, DataSet
from bench.vector_measure import RECALL, Build, point_at, sweep, take_turn
from bench.vector_server import SETTINGS, Index, Kind, Server, encode, load_table, pushidx
from cluster import Cluster

QUERIES = 200
CLUSTERS = 1000
INTRINSIC_DIMS = 24
BUFFERS = 2000  # MB, which hold the largest table and its index
DEFAULT_RATE = "queries/s at default settings"


class MeteredClient(Client):
    """Its rates are for each second of the backend's processor time."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.dsn())
        self.pid = int(self.execute("SELECT pg_backend_pid()")[0])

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
    return DataSet("synthetic", "l2", base, queries)


class MeteredServer(Server):
    client: MeteredClient

    def connect(self) -> MeteredClient:
        return MeteredClient(self.cluster)


def measure_build(server: MeteredServer, kind: Kind) -> tuple[Build, float]:
    """The build, and its peak memory in MB."""
    def watch_memory() -> None:
        while not built.wait(0.05):
            memory.append(private_bytes(server.client.pid))

    built, memory = threading.Event(), [private_bytes(server.client.pid)]
    threading.Thread(target=watch_memory, daemon=True).start()
    build = server.build(kind, processes=1)
    built.set()
    return build, max(memory) / MB


def measure_writes(client: MeteredClient, data: DataSet) -> Figures:
    client.execute("PREPARE put (vector) AS INSERT INTO items VALUES (-1, -1, $1)")
    inserts, _ = client.repeat("put", encode(data.queries))
    client.execute("DELETE FROM items WHERE tag IN (-1, 1)")
    start = cpu_seconds([client.pid])
    client.execute("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items")
    return {"single-row inserts/s": inserts,
            "VACUUM after deleting 1%, s": cpu_seconds([client.pid]) - start}


def measure(server: MeteredServer, kind: Kind) -> Figures:
    data, truth = server.data, server.data.nearest(server.data.queries)
    server.resize_buffers(BUFFERS)
    load_table(server.cluster, data)
    build, memory = measure_build(server, kind)
    index = Index(server, kind, build)
    server.prewarm("items", kind.relation)
    default = take_turn(index.start, data.queries, truth, warming=QUERIES)
    figures = {"build, s": build.cpu_seconds, "build's peak memory, MB": memory,
               "size, MB": build.megabytes, "recall at default settings": default.recall,
               DEFAULT_RATE: default.rate}
    point = point_at(sweep({kind.options: index}, data.queries, truth)[kind.options], RECALL)
    if point.recall >= RECALL:
        figures |= {f"queries/s at recall {RECALL}": point.rate,
                    f"`{kind.setting}` that reaches it": point.effort}

    server.resize_buffers(build.megabytes / 4)
    figures[f"{DEFAULT_RATE}, buffers a quarter of the index"] = take_turn(
        index.start, data.queries, truth, warming=QUERIES).rate

    server.resize_buffers(BUFFERS)
    server.prewarm("items", kind.relation)
    return figures | measure_writes(server.client, data)


def compare(usual: tuple[int, int], large: tuple[int, int]) -> None:
    """Each is a number of rows and of dimensions."""
    sets = {f"{rows:,} × {dims:,}": make_data(rows, dims) for rows, dims in (usual, large)}
    with Cluster(SETTINGS | {"maintenance_work_mem": "1GB"}, preload=False) as cluster:
        for method in ("ivf", "hnsw"):
            figures = {}
            for size, data in sets.items():
                with closing(MeteredServer(cluster, data)) as server:
                    figures[size] = measure(server, pushidx(method))
            print_growth(f"`{method}`", figures)
