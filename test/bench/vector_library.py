"""Usage: vector_library.py build|search faiss|symphony|rabitq FILE

Builds or searches a library's index on one core, by Euclidean distance.  vector_peers.py runs this
in a virtual environment that has the packages, and exchanges pickles with it.

build reads the vectors, saves their index in FILE, and answers with the CPU seconds that it took.
search answers each (effort, queries) with the seconds taken and the rows found.
"""

import math
import os
import pickle
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

K = 10


def build(name: str, file: str, base: Any) -> float:
    rows, dims = base.shape
    if name == "faiss":
        faiss = import_module("faiss")
        index = faiss.IndexHNSWFlat(dims, 32)
        index.hnsw.efConstruction = 64  # its default is 40
    elif name == "symphony":
        index = import_module("rabitqlib").SymqgIndex(dims, seed=1)
    else:
        index = import_module("rabitqlib").IvfIndex(dims, 4 * math.isqrt(rows), nbits=8, seed=1)
    start = time.process_time()
    index.add(base)
    seconds = time.process_time() - start
    if name == "faiss":
        faiss.write_index(index, file)
    else:
        index.save(file)
    return seconds


def load(name: str, file: str) -> Callable[[int], Callable[[Any], Any]]:
    """A function from an effort, or 0 for the default, to one that searches for a query."""
    if name == "faiss":
        index = import_module("faiss").read_index(file)
        default = index.hnsw.efSearch

        def at(effort: int) -> Callable[[Any], Any]:
            index.hnsw.efSearch = effort or default
            return lambda query: index.search(query, K)[1]

        return at
    rabitqlib = import_module("rabitqlib")
    index = (rabitqlib.SymqgIndex if name == "symphony" else rabitqlib.IvfIndex).load(file)
    return lambda effort: lambda query: index.search(query, K, effort or None)[0]


def main(action: str, name: str, file: str) -> None:
    def answer(message: object) -> None:
        pickle.dump(message, answers)
        answers.flush()

    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for whatever a library prints
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if action == "build":
        answer(build(name, file, pickle.load(requests)))
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    searcher = load(name, file)
    while requests.peek():
        effort, queries = pickle.load(requests)
        search, each = searcher(effort), list(queries[:, None])
        start = time.perf_counter()
        found = [search(query) for query in each]
        answer((time.perf_counter() - start, [rows[0].tolist() for rows in found]))


if __name__ == "__main__":
    main(*sys.argv[1:])
