"""The vector benchmark's two data sets, made once and cached under ~/.cache/pushidx.

fashion: Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT
    licence), from Debian's dataset-fashion-mnist.  The queries are its first 1,000 test images.
wordnet: glosses of WordNet 3.0 (Princeton University, WordNet licence), from Debian's wordnet-base,
    embedded with sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0).  The queries are 1,000
    glosses that are not in the table.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pushidx"
FASHION = Path("/usr/share/datasets/fashion-mnist")
WORDNET = Path("/usr/share/wordnet")
METRICS = {"fashion": "l2", "wordnet": "cosine"}
GLOSSES = 100_000
QUERIES = 1000
K = 10


@dataclass
class DataSet:
    name: str
    metric: str
    base: Array
    queries: Array
    truth: Array  # for each query, the rows of its K nearest


def load(name: str, scale: float = 1) -> DataSet:
    """A data set, or at a scale below 1 its first rows and queries."""
    metric = METRICS[name]
    base, queries = _cached(f"{name}-vectors", _fashion if name == "fashion" else _wordnet)
    if scale < 1:
        base, queries = base[:int(len(base) * scale)], queries[:max(50, int(QUERIES * scale))]
        truth = nearest(base, queries, metric)
    else:
        truth, = _cached(f"{name}-truth", lambda: [nearest(base, queries, metric)])
    return DataSet(name, metric, base, queries, truth)


def _cached(name: str, make: Callable[[], Sequence[Array]]) -> list[Array]:
    path = CACHE / f"{name}.npz"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        arrays = make()
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch) / path.name
            np.savez(partial, *arrays)
            partial.rename(path)
    with np.load(path) as cached:
        return list(cached.values())


def nearest(base: Array, queries: Array, metric: str) -> Array:
    """The rows of each query's K nearest, by brute force in double precision."""
    base = base.astype(np.float64)
    if metric == "cosine":
        base /= np.linalg.norm(base, axis=1, keepdims=True)
    half_squares = (base * base).sum(axis=1) / 2
    found = []
    for start in range(0, len(queries), 100):
        for scores in half_squares - queries[start:start + 100].astype(np.float64) @ base.T:
            rows = np.argpartition(scores, K - 1)[:K]
            found.append(rows[np.argsort(scores[rows])])
    return np.array(found)


def _fashion() -> tuple[Array, Array]:
    def images(part: str) -> Array:
        raw = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return images("train"), images("t10k")[:QUERIES]


def _wordnet() -> tuple[Array, Array]:
    glosses = sorted({line.partition(" | ")[2].strip()
                      for part in ("noun", "verb", "adj", "adv")
                      for line in (WORDNET / f"data.{part}").read_text().splitlines()} - {""})
    chosen = np.random.RandomState(1).permutation(len(glosses))[:GLOSSES + QUERIES]

    print(f"Embedding {len(chosen):,} glosses into {CACHE}.  This takes some minutes, once.")
    venv = CACHE / "venv"
    if not (venv / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "huggingface_hub", "numpy", "onnxruntime",
                    "tokenizers<1"], check=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        texts, output = Path(scratch) / "texts", Path(scratch) / "vectors.npy"
        texts.write_text("\n".join(glosses[row] for row in chosen))
        subprocess.run([venv / "bin/python", "-I", Path(__file__).with_name("embed.py"), texts,
                        output], check=True)
        vectors = np.load(output)
    return vectors[:GLOSSES], vectors[GLOSSES:]


if __name__ == "__main__":
    for argument in sys.argv[1:] or METRICS:
        print(argument, load(argument).base.shape)
