"""Builds and inserts beside the last release's, and searches while another client inserts."""

import dataclasses
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle

import numpy as np

from bench.libpq import Client
from bench.vector_data import Array, DataSet, unit
from bench.vector_field import DEFAULTS, OURS, Field
from bench.vector_measure import Run, race
from bench.vector_peers import PGVECTOR, RELEASED
from bench.vector_report import at_least, attempt, number, print_table
from bench.vector_server import PLAIN, Index

INSERT = "INSERT INTO items VALUES (-1, -1, $1)"
INSERT_ROUNDS, INSERTS = 5, 200  # in a round
CROWD_SECONDS, SAMPLE_SECONDS = 1, 0.004
BATCH = 10  # the statements that a client of a crowd sends between looks at the clock


def print_builds(field: Field) -> None:
    def seconds(index: Index, processes: int) -> float:
        build = index.server.build(dataclasses.replace(index.kind, relation="again"),
                                   processes=processes)
        index.server.client.execute("DROP INDEX again")
        return build.seconds

    indexes, rows = field.indexes([*DEFAULTS, *RELEASED]), {}
    for ours, released in zip(DEFAULTS, RELEASED):
        if ours in indexes:
            with attempt(ours):
                one, two = seconds(indexes[ours], 1), seconds(indexes[ours], 2)
                rows[ours] = {"one process, s": number(one), "two, s": number(two),
                              "times as fast (≥ 1.7)": at_least(one / two, 1.7)}
                if released in indexes:
                    theirs = seconds(indexes[released], 2)
                    rows[ours] |= {"the release in two, s": number(theirs),
                                   "times as fast as that (≥ 1)": at_least(theirs / two, 1)}
    print_table("Build", rows)


def print_inserts(field: Field) -> None:
    indexes = field.indexes([*OURS, *RELEASED, PGVECTOR])
    entrants = {name: partial(index.start, statement=INSERT) for name, index in indexes.items()}
    rounds = [race(entrants, _new_vectors(field.data, INSERTS, seed), None, 0.2, rounds=1)
              for seed in range(INSERT_ROUNDS)]
    rates = {name: [points[name].rate for points in rounds]
             for name in indexes if all(name in points for points in rounds)}
    rows = {name: {"a second": number(float(np.median(rates[name])))} for name in rates}
    for ours, released in zip(DEFAULTS, RELEASED):
        if {ours, released} <= rates.keys():
            rows[ours]["over the release (≥ 1)"] = at_least(
                float(np.median(np.divide(rates[ours], rates[released]))), 1)
    print_table("Single-row inserts", rows)


def print_crowds(field: Field) -> None:
    """A wait event does not tell who holds the lock, so the searches first run with no writer."""
    rows: dict[str, dict[str, str]] = {}
    for name, index in field.indexes(OURS).items():
        with attempt(name):
            searches = [(PLAIN, half) for half in np.array_split(field.data.queries, 2)]
            alone, waits_alone = _crowd(index, searches)
            rates, waits = _crowd(index, [*searches, (INSERT, _new_vectors(field.data, 20_000))])
            rows[name] = {"queries/s": number(sum(alone)), "their waits": waits_alone,
                          "queries/s while one inserts": number(sum(rates[:2])),
                          "inserts/s": number(rates[2]), "the searches' waits": waits}
    print_table("Two clients search", rows)


def _new_vectors(data: DataSet, count: int, seed: int = INSERT_ROUNDS) -> Array:
    """Each is halfway between two random rows."""
    pairs = np.random.default_rng(seed).integers(len(data.base), size=(2, count))
    vectors: Array = data.base[pairs].mean(axis=0)
    return unit(vectors) if data.metric == "cosine" else vectors


def _crowd(index: Index, clients: list[tuple[str, Array]]) -> tuple[list[float], str]:
    """Run each statement on its vectors in a client of its own: the rates, and searches' waits."""
    def work(run: Run, vectors: Array) -> float:
        done, batches = 0, cycle(np.array_split(vectors, len(vectors) // BATCH))
        while (now := time.monotonic()) < start + CROWD_SECONDS:
            done += len(run(next(batches))[1])
        return done / (now - start)

    index.start()
    waits: Counter[bytes] = Counter()
    with ExitStack() as stack:
        runs = []
        for statement, vectors in clients:
            client = stack.enter_context(closing(Client(index.server.cluster.dsn(), pinned=False)))
            client.execute(index.settings(0))
            if statement == PLAIN:
                client.execute("SET application_name = search")
            runs.append(index.server.prepare(client, statement))
            runs[-1](vectors[-10 * BATCH:])
        start = time.monotonic()
        with ThreadPoolExecutor(len(runs)) as pool:
            rates = [pool.submit(work, run, vectors) for run, (_, vectors) in zip(runs, clients)]
            while not all(rate.done() for rate in rates):
                waits.update(index.server.client.execute("""
                    SELECT wait_event_type || ': ' || wait_event FROM pg_stat_activity
                    WHERE application_name = 'search'"""))
                time.sleep(SAMPLE_SECONDS)
    seen = ", ".join(f"{count} {event.decode()}" for event, count in waits.most_common()
                     if event and not event.startswith(b"Client"))
    return [rate.result() for rate in rates], f"{seen or 'none'} in {waits.total():,} samples"
