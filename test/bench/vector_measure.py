"""Measures indexes in turns, each on a table of its own, so that a slow spell hits them all."""

import math
import statistics
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from bench.libpq import Client
from bench.vector_data import Array, DataSet, K, nearest
from cluster import Cluster

OPERATORS = {"l2": "<->", "cosine": "<=>"}
EF_SEARCH = (10, 15, 22, 33, 50, 75, 110, 160, 240, 360, 540, 800)
PROBES = (1, 2, 3, 4, 6, 9, 13, 20, 30, 45, 68, 100, 150, 225, 340)
ENOUGH_RECALL = 0.992  # ends a sweep
POINT_SECONDS = 0.4  # a point's queries are repeated for at least this long
FILTERED_QUERIES = 100
EXACT_QUERIES = 40
PEER_VACUUM_SECONDS = 6  # it is stopped then, and credited with that time

# The names of the figures.
BUILD, SIZE, INSERTS = "build, s", "size, MB", "single-row inserts/s"
LONE_BUILD = "build in one process, s"
VACUUM, VACUUM_HALF = "VACUUM after deleting 1%, s", "VACUUM after deleting half, s"
DEFAULT_RECALL, DEFAULT_RATE = "recall at default settings", "queries/s at default settings"


class Point(NamedTuple):
    setting: int
    recall: float
    rate: float


@dataclass(frozen=True)
class Contender:
    name: str
    using: str
    options: str
    setting: str
    sweep: tuple[int, ...]
    filtering: str = ""  # what makes it go on past rows that fail a filter
    queries: int | None = None


HNSW = Contender("pushidx hnsw", "pushidx", "method = 'hnsw'", "pushidx.ef_search", EF_SEARCH)
IVF = Contender("pushidx ivf", "pushidx", "method = 'ivf'", "pushidx.probes", PROBES)
PEER_HNSW = Contender(
    "pgvector hnsw", "hnsw", "m = 16, ef_construction = 64", "hnsw.ef_search", EF_SEARCH,
    "SET hnsw.iterative_scan = relaxed_order; SET hnsw.max_scan_tuples = 1000000")
PEER_IVF = Contender(
    "pgvector ivfflat", "ivfflat", "lists = {lists}", "ivfflat.probes", PROBES,
    "SET ivfflat.iterative_scan = relaxed_order", queries=200)


@dataclass
class Result:
    figures: dict[str, float] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    filtered: list[Point] = field(default_factory=list)


def rate_at(curve: list[Point], recall: float) -> float | None:
    """Queries/s at a recall, if reached; log(rate) is taken to be linear in log(1 - recall)."""
    def misses(of: float) -> float:
        return math.log(max(1 - of, 1e-4))

    rates = [point.rate for point in curve if point.recall >= recall]
    for low, high in zip(curve, curve[1:]):
        if low.recall < recall <= high.recall:
            part = (misses(low.recall) - misses(recall)) / (misses(low.recall)
                                                            - misses(high.recall))
            rates.append(low.rate * (high.rate / low.rate) ** part)
    return max(rates, default=None)


def encode(vectors: Array) -> list[bytes]:
    return [struct.pack(">hh", len(vector), 0) + vector.astype(">f4").tobytes()
            for vector in vectors]


def load_table(cluster: Cluster, data: DataSet, storage: str = "EXTERNAL",
               schema: str = "public") -> None:
    """Make items(id, tag, embedding); each tag is on 1% of the rows."""
    count, dims = data.base.shape
    rows = np.zeros(count, [("columns", ">i2"), ("numbers", ">i4", 5), ("dims", ">i2", 2),
                            ("vector", ">f4", dims)])
    rows["columns"], rows["dims"], rows["vector"] = 3, (dims, 0), data.base
    rows["numbers"] = [(4, row, 4, row % 100, 4 + 4 * dims) for row in range(count)]
    with cluster.connect() as conn:
        conn.execute(f"""SET search_path = {schema}, public; DROP TABLE IF EXISTS {schema}.items;
            CREATE TABLE items (id int, tag int, embedding vector({dims}) STORAGE {storage})
                WITH (parallel_workers = 32)""")
        with conn.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
            copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
            for start in range(0, count, 1000):
                copy.write(rows[start:start + 1000].tobytes())
            copy.write(b"\xff\xff")
        conn.execute("VACUUM (FREEZE, ANALYZE) items")
        conn.execute("CHECKPOINT")


def touch_buffers(cluster: Cluster, scale: float) -> None:
    """Memory is slow the first time it is used, which must not count against the first index."""
    with cluster.connect() as conn:
        conn.execute(f"""CREATE UNLOGGED TABLE filler (page text) WITH (fillfactor = 10);
            INSERT INTO filler SELECT repeat('x', 900) FROM generate_series(1, {200_000 * scale});
            DROP TABLE filler""")


def timed(client: Client, statement: str) -> float:
    start = time.perf_counter()
    client.execute(statement)
    return time.perf_counter() - start


def search(client: Client, data: DataSet, truth: Array, where: str = "",
           plan_has: str = "items_index") -> tuple[float, float]:
    """Recall and queries/s under the present settings, for as many queries as `truth` answers."""
    queries = encode(data.queries[:len(truth)])
    client.execute(f"""DEALLOCATE ALL; PREPARE search (vector) AS SELECT id FROM items {where}
                       ORDER BY embedding {OPERATORS[data.metric]} $1 LIMIT {K}""")
    client.repeat("search", queries[:6])  # until the plan is settled
    plan = b"\n".join(client.execute(f"EXPLAIN EXECUTE search ('{data.queries[0].tolist()}')"))
    if plan_has.encode() not in plan:
        raise RuntimeError(f"the plan lacks {plan_has}:\n{plan.decode()[:1000]}")

    rates: list[float] = []
    while sum(len(queries) / rate for rate in rates) < POINT_SECONDS * len(data.queries) / 1000:
        rate, answers = client.repeat("search", queries)
        rates.append(rate)
    found = sum(len(set(map(int, answer)) & set(rows)) for answer, rows in zip(answers, truth))
    return found / truth.size, statistics.median(rates)


def sweep(client: Client, contender: Contender, data: DataSet, truth: Array,
          where: str = "") -> Iterator[Point]:
    for setting in contender.sweep:
        client.execute(f"SET {contender.setting} = {setting}")
        point = Point(setting, *search(client, data, truth, where))
        yield point
        if point.recall >= ENOUGH_RECALL:
            break


def take_turns(sweeps: Sequence[Iterator[Point]]) -> list[list[Point]]:
    return [[point for point in curve if point] for curve in zip(*zip_longest(*sweeps))]


def build(client: Client, data: DataSet, using: str, options: str) -> dict[str, float]:
    seconds = timed(client, f"""CREATE INDEX items_index ON items
        USING {using} (embedding vector_{data.metric}_ops) WITH ({options})""")
    size, = client.execute("SELECT pg_relation_size('items_index')")
    client.execute("SELECT pg_prewarm('items'), pg_prewarm('items_index')")
    return {BUILD: seconds, SIZE: int(size) / 1e6}


def measure_writes(client: Client, data: DataSet, contender: Contender) -> dict[str, float]:
    client.execute("PREPARE put (vector) AS INSERT INTO items VALUES (-1, -1, $1)")
    figures = {INSERTS: client.repeat("put", encode(data.queries))[0]}

    client.execute("DELETE FROM items WHERE tag = 1")
    if contender.using != "pushidx":
        client.execute(f"SET statement_timeout = '{PEER_VACUUM_SECONDS}s'")
    try:
        # Left to itself, VACUUM may skip the indexes when so few rows are dead.
        figures[VACUUM] = timed(client, "VACUUM (INDEX_CLEANUP ON) items")
    except RuntimeError as error:
        if "statement timeout" not in str(error):
            raise
        figures[VACUUM] = PEER_VACUUM_SECONDS
    if contender.using == "pushidx":
        client.execute("DELETE FROM items WHERE tag >= 50")
        figures[VACUUM_HALF] = timed(client, "VACUUM (PROCESS_TOAST false) items")
    return figures


def build_all(trials: Sequence[tuple[Contender, Client, Result]],
              data: DataSet) -> list[dict[str, float]]:
    """Build each contender's index afresh, in one process and then in all: their figures."""
    figures: list[dict[str, float]] = [{} for _ in trials]
    for (contender, client, _), own in zip(trials, figures):
        client.execute("DROP INDEX IF EXISTS items_index")
        if contender != PEER_IVF:
            client.execute("BEGIN; SET LOCAL max_parallel_maintenance_workers = 0")
            own[LONE_BUILD] = build(client, data, contender.using, contender.options)[BUILD]
            client.execute("ROLLBACK")
    for (contender, client, _), own in reversed(list(zip(trials, figures))):
        client.execute("CHECKPOINT")
        options = contender.options.format(lists=round(math.sqrt(len(data.base))))
        own |= build(client, data, contender.using, options)
    return figures


def measure(cluster: Cluster, data: DataSet, contenders: Sequence[Contender],
            builds: int) -> list[Result]:
    with ExitStack() as stack, cluster.connect() as conn:
        trials = []
        for number, contender in enumerate(contenders):
            conn.execute(f"CREATE SCHEMA trial{number}")
            load_table(cluster, data, schema=f"trial{number}")
            client = stack.enter_context(closing(Client(cluster.dsn())))
            client.execute(f"SET search_path = trial{number}, public; SET enable_seqscan = off;"
                           " SET client_min_messages = warning")
            trials.append((contender, client, Result()))

        rounds = [build_all(trials, data) for _ in range(builds)]
        for (_, _, result), figures in zip(trials, zip(*rounds)):
            result.figures |= {name: statistics.median(one[name] for one in figures)
                               for name in figures[0]}

        for contender, client, result in trials:
            truth = data.truth[:contender.queries]
            search(client, data, truth)  # maps the shared buffers into this backend
            result.figures |= zip((DEFAULT_RECALL, DEFAULT_RATE), search(client, data, truth))
        curves = take_turns([sweep(client, contender, data, data.truth[:contender.queries])
                             for contender, client, _ in trials])

        for contender, client, _ in trials:
            client.execute(contender.filtering)
        truth = 100 * nearest(data.base[::100], data.queries[:FILTERED_QUERIES], data.metric)
        filtered = take_turns([sweep(client, contender, data, truth, "WHERE tag = 0")
                               for contender, client, _ in trials])

        for number, (contender, client, result) in enumerate(trials):
            result.curve, result.filtered = curves[number], filtered[number]
            result.figures |= measure_writes(client, data, contender)
            conn.execute(f"DROP SCHEMA trial{number} CASCADE")
    return [result for _, _, result in trials]


def measure_exact(cluster: Cluster, data: DataSet) -> tuple[Result, Result]:
    """The exact method, and a sequential scan of the same table of PLAIN vectors."""
    load_table(cluster, data, "PLAIN")
    with closing(Client(cluster.dsn())) as client:
        def rate(plan_has: str) -> dict[str, float]:
            figures = search(client, data, data.truth[:EXACT_QUERIES], plan_has=plan_has)
            return dict(zip((DEFAULT_RECALL, DEFAULT_RATE), figures))

        client.execute("SELECT pg_prewarm('items')")
        sequential = rate("Seq Scan")
        exact = build(client, data, "pushidx", "method = 'exact'")
        client.execute("SET enable_seqscan = off")
        exact |= rate("items_index")
        client.execute("DROP TABLE items")
        return Result(exact), Result(sequential)


def measure_floor(cluster: Cluster, data: DataSet) -> float:
    """Queries/s of a statement that only receives the vector."""
    with closing(Client(cluster.dsn())) as client:
        client.execute("PREPARE nothing (vector) AS SELECT $1 IS NULL")
        return statistics.median(client.repeat("nothing", encode(data.queries))[0]
                                 for _ in range(3))
