"""Recall at default settings on data of five kinds, built at once and grown by inserts."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from bench import vector_data
from bench.vector_data import DataSet, unit
from bench.vector_field import METHODS
from bench.vector_measure import Point, take_turn
from bench.vector_report import attempt, number, print_table, recall_of
from bench.vector_server import SETTINGS, Index, Server, load_table, pushidx
from cluster import Cluster

ROWS, QUERIES = 30_000, 200
TOPICS = 100
NOISE_DIMS = 64


def print_recall(scale: float) -> None:
    """The server does not preload pushidx, so no refit comes to the help of a grown index."""
    count = int(ROWS * scale)
    rows: dict[str, dict[str, str]] = {}
    with Cluster(SETTINGS, preload=False) as cluster:
        for data in _data_sets(count):
            with closing(Server(cluster, data)) as server:
                for method in METHODS:
                    for way, first in (("built", count), ("grown", count // 10)):
                        with attempt(f"{data.name}, {method}, {way}"):
                            point = _measure(server, method, first)
                            rows.setdefault(data.title, {})[f"`{method}`, {way}"] = (
                                f"{recall_of(point.recall)} ({number(point.rate)})")
    print_table("Default recall@10, ≥ 0.95 (queries/s)", rows)


def _measure(server: Server, method: str, first: int) -> Point:
    """Build on the first rows, and insert the others in order."""
    kind, data = pushidx(method), server.data
    load_table(server.cluster, data)
    server.choose([])
    server.client.execute(f"""CREATE TEMP TABLE later AS SELECT * FROM items WHERE id >= {first};
                              DELETE FROM items WHERE id >= {first}""")
    server.client.execute("VACUUM items")
    index = Index(server, kind, server.build(kind))
    server.client.execute("""INSERT INTO items SELECT * FROM later ORDER BY id; DROP TABLE later;
                             ANALYZE items""")
    return take_turn(index.start, data.queries, data.nearest(data.queries))


def _data_sets(count: int) -> Iterator[DataSet]:
    random = np.random.default_rng(1)
    sets = [vector_data.load(name) for name in ("e5", "wordnet", "fashion")]
    noise = random.standard_normal((count + QUERIES, NOISE_DIMS), np.float32)
    lengths = random.lognormal(0, 1, (count, 1)).astype(np.float32)
    sets += [DataSet("Gaussian noise", "l2", noise[:count], noise[count:]),
             DataSet("MiniLM with log-normal norms, inner product", "ip",
                     sets[1].base[:count] * lengths, sets[1].queries)]
    for data in sets:
        # A row's topic is whichever of the first rows has the nearest direction from the mean.
        base = data.base[:count]
        directions = unit(unit(base) - unit(base).mean(axis=0))
        topics = (directions @ directions[:TOPICS].T).argmax(axis=1)
        yield replace(data, base=base[topics.argsort(kind="stable")],
                      queries=data.queries[:QUERIES])
