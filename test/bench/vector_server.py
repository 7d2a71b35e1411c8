"""A server with one table of vectors and several indexes on it, of which a turn sees just one."""

import os
import struct
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench.libpq import Client
from bench.vector_data import Array, DataSet, K, principal_axes
from bench.vector_measure import EF_SEARCH, PROBES, Build, Run
from cluster import Cluster, wait_until

SETTINGS = {
    "shared_buffers": "1GB",
    "maintenance_work_mem": "400MB",
    "work_mem": "256MB",
    # One core a query, and no background work during a measurement.
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
}
OPERATORS = {"l2": "<->", "cosine": "<=>", "ip": "<#>"}
PLAIN = f"SELECT id FROM items ORDER BY {{d}} LIMIT {K}"  # {d} is the distance to the query
GRADES = 10_000  # the values of a filter column


@dataclass(frozen=True)
class Kind:
    """How an index is made, and how its effort is set."""

    relation: str
    using: str
    options: str
    setting: str
    efforts: Sequence[int]


def pushidx(method: str, profile: str = "") -> Kind:
    return Kind(f"items_{method}_{profile or 'default'}", "pushidx",
                f"method = {method}" + (profile and f", profile = {profile}"),
                *(("pushidx.probes", PROBES) if method == "ivf" else
                  ("pushidx.ef_search", EF_SEARCH)))


PGVECTOR_HNSW = Kind("items_pgvector", "hnsw", "m = 16, ef_construction = 64", "hnsw.ef_search",
                     [effort for effort in EF_SEARCH if effort <= 1000])


def settings_for(data: DataSet) -> dict[str, str]:
    """Room for the table and all its indexes, and for any one of them to be built in memory."""
    megabytes = data.base.nbytes >> 20
    return SETTINGS | {"shared_buffers": f"{256 + 7 * megabytes}MB",
                       "maintenance_work_mem": f"{64 + 5 * megabytes // 2}MB"}


def encode(vectors: Array) -> list[bytes]:
    return [struct.pack(">hh", len(vector), 0) + vector.astype(">f4").tobytes()
            for vector in vectors]


def slant(data: DataSet, vectors: Array) -> Array:
    """How far each vector lies along the first principal axis of the rows."""
    along: Array = vectors @ principal_axes(data.base)[1][0]
    return along


def filter_columns(data: DataSet) -> dict[str, Array]:
    """Each tag is on 1% of the rows.  `lot` is random, and `side` follows the rows' slant."""
    count = len(data.base)
    return {"tag": np.arange(count) % 100,
            "lot": np.random.default_rng(1).permutation(count) * GRADES // count,
            "side": slant(data, data.base).argsort().argsort() * GRADES // count}


def load_table(cluster: Cluster, data: DataSet) -> None:
    """Make the table items, where a row's id is its place in the data."""
    count, dims = data.base.shape
    numbers = np.full((count, 9), 4)  # each field comes after its length
    numbers[:, 1:8:2] = np.column_stack([np.arange(count), *filter_columns(data).values()])
    numbers[:, 8] = 4 + 4 * dims
    with cluster.connect() as conn:
        conn.execute(f"""CREATE EXTENSION IF NOT EXISTS pushidx_pgvector CASCADE;
            CREATE EXTENSION IF NOT EXISTS pg_prewarm; DROP TABLE IF EXISTS items;
            CREATE TABLE items (id int, tag int, embedding vector({dims}), lot int, side int)
                WITH (parallel_workers = 32)""")
        with conn.cursor().copy(
                "COPY items (id, tag, lot, side, embedding) FROM STDIN (FORMAT binary)") as copy:
            copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
            for start in range(0, count, 1000):
                vectors = data.base[start:start + 1000]
                rows = np.zeros(len(vectors), [("fields", ">i2"), ("numbers", ">i4", 9),
                                               ("dims", ">i2", 2), ("vector", ">f4", dims)])
                rows["fields"], rows["numbers"] = 5, numbers[start:start + 1000]
                rows["dims"], rows["vector"] = (dims, 0), vectors
                copy.write(rows.tobytes())
            copy.write(b"\xff\xff")
        conn.execute("VACUUM (FREEZE, ANALYZE) items")
        conn.execute("CHECKPOINT")


def timed(client: Client, statement: str) -> float:
    start = time.perf_counter()
    client.execute(statement)
    return time.perf_counter() - start


def run_prepared(client: Client, vectors: Array) -> tuple[float, list[list[int]]]:
    """The Run of the client's prepared statement "turn"."""
    rate, answers = client.repeat("turn", encode(vectors))
    return len(vectors) / rate, [list(map(int, answer)) for answer in answers]


class Server:
    """All turns share one connection, whose backend has then mapped the shared buffers."""

    def __init__(self, cluster: Cluster, data: DataSet) -> None:
        self.cluster, self.data, self.operator = cluster, data, OPERATORS[data.metric]
        self.client = self.connect()

    def connect(self) -> Client:
        return Client(self.cluster.dsn())

    def close(self) -> None:
        self.client.close()

    def backend(self) -> int:
        return int(self.client.execute("SELECT pg_backend_pid()")[0])

    def build(self, kind: Kind, columns: Sequence[str] = (), processes: int = 2) -> Build:
        keys = ", ".join([f"embedding vector_{self.data.metric}_ops", *columns])
        self.choose([])
        self.client.execute(f"""SET max_parallel_maintenance_workers = {processes - 1};
                                SET client_min_messages = warning""")
        backend = self.backend()
        cpu = _cpu_seconds(backend)
        with ThreadPoolExecutor(1) as pool:  # so that this thread can take a signal meanwhile
            try:
                seconds = pool.submit(timed, self.client, f"""CREATE INDEX {kind.relation} ON items
                    USING {kind.using} ({keys}) WITH ({kind.options})""").result()
            except KeyboardInterrupt:
                self.cluster.stop("immediate")
                raise
        size, = self.client.execute(f"CHECKPOINT; SELECT pg_relation_size('{kind.relation}')")
        return Build(_cpu_seconds(backend) - cpu, int(size) / 1e6, seconds)

    def choose(self, indexes: Sequence[str]) -> None:
        """Start afresh, with all other indexes hidden from the planner and from inserts."""
        wait_until(self._reset, "the server to accept a connection")
        chosen = f"(indexrelid = ANY ('{{{','.join(indexes)}}}'::regclass[]))"
        self.client.execute(f"""UPDATE pg_index SET indisvalid = {chosen}, indisready = {chosen}
            WHERE indrelid = 'items'::regclass AND indisvalid <> {chosen}""")

    def distance(self, to: str) -> str:
        return f"(embedding {self.operator} {to})"

    def prepare(self, client: Client, statement: str) -> Run:
        client.execute(f"PREPARE turn (vector) AS {statement.format(d=self.distance('$1'))}")
        return partial(run_prepared, client)

    def start(self, statement: str, indexes: Sequence[str], settings: str = "") -> Run:
        self.choose(indexes)
        self.client.execute(settings)
        return self.prepare(self.client, statement)

    def prewarm(self, *relations: str, mode: str = "buffer") -> None:
        for relation in relations:
            self.client.execute(f"SELECT pg_prewarm('{relation}', '{mode}')")

    def resize_buffers(self, megabytes: float) -> None:
        with self.cluster.connect() as conn:
            conn.execute(f"ALTER SYSTEM SET shared_buffers = '{max(megabytes * 1e6, 1e6):.0f}B'")
        self.cluster.restart()
        self._reset()

    def _reset(self) -> bool:
        try:
            self.client.execute("RESET ROLE; RESET ALL; DEALLOCATE ALL")
            return True
        except RuntimeError:
            self.client.close()
            self.client = self.connect()
            return False


class Index:
    """An index as a Contender."""

    def __init__(self, server: Server, kind: Kind, build: Build) -> None:
        self.server, self.kind, self.build, self.efforts = server, kind, build, kind.efforts

    def settings(self, effort: int) -> str:
        return "SET enable_seqscan = off;" + (f"SET {self.kind.setting} = {effort};"
                                              if effort else "")

    def start(self, effort: int = 0, statement: str = PLAIN, settings: str = "") -> Run:
        return self.server.start(statement, [self.kind.relation], self.settings(effort) + settings)


def _cpu_seconds(backend: int) -> float:
    """The CPU time of a backend, and of all its server's processes that have ended."""
    def status(pid: int) -> list[str]:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

    own = status(backend)
    return sum(map(int, own[11:13] + status(int(own[1]))[13:15])) / os.sysconf("SC_CLK_TCK")
