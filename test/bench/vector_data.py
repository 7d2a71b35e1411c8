"""The vector benchmark's data sets, and their true nearest rows.

fashion: Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT
    licence), from Debian's dataset-fashion-mnist.  The queries are its first 1,000 test images.
wordnet: glosses of WordNet 3.0 (Princeton University, WordNet licence), from Debian's wordnet-base,
    embedded with sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0).  The queries are 1,000
    glosses that are not in the table.
e5: the same glosses, embedded with intfloat/e5-small-v2 (MIT licence).  They lie in a narrow cone.
million, wide: derived from those two, by _multiply() and _widen().  No model made these vectors.

The first three are made once, and kept under ~/.cache/pushidx.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vectors = tuple[Array, Array]  # the rows and the queries

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pushidx"
FASHION = Path("/usr/share/datasets/fashion-mnist")
WORDNET = Path("/usr/share/wordnet")
MODELS = {"wordnet": ("sentence-transformers/all-MiniLM-L6-v2", ""),
          "e5": ("intfloat/e5-small-v2", "query: ")}  # each with the prefix of its texts
TITLES = {"e5": "e5-small-v2", "wordnet": "all-MiniLM-L6-v2", "million": "Derived from MiniLM",
          "wide": "Derived from both models", "fashion": "Fashion-MNIST"}
GLOSSES = 100_000
QUERIES = 1000
K = 10
COPIES = 10
SHARED_VARIANCE = 0.6  # what the copies of a vector have in common


@dataclass
class DataSet:
    name: str
    metric: str  # "l2", "cosine" or "ip"
    base: Array
    queries: Array

    @property
    def title(self) -> str:
        rows, dims = self.base.shape
        return f"{TITLES.get(self.name, self.name)}, {rows:,} × {dims:,}"

    def nearest(self, queries: Array, k: int = K, among: Array | None = None) -> Array:
        """The rows of each query's k nearest, in order, of those that the mask `among` passes.

        Single precision picks candidates from all the rows, and double precision ranks them.
        """
        rows = np.arange(len(self.base)) if among is None else np.flatnonzero(among)
        picked = []
        for start in range(0, len(rows), 50_000):
            some = rows[start:start + 50_000]
            scores = self._scores(self.base[some], queries)
            spare = min(2 * k, len(some))
            picked.append(some[np.argpartition(scores, spare - 1)[:, :spare]])
        return np.array([
            some[np.argsort(self._scores(self.base[some].astype(np.float64), query))[:k]]
            for query, some in zip(queries, np.hstack(picked))])

    def _scores(self, vectors: Array, queries: Array) -> Array:
        """For each query, numbers that are in the order of its distances to the vectors."""
        scores: Array = -queries @ vectors.T
        squares = np.einsum("ij,ij->i", vectors, vectors)
        if self.metric == "l2":
            scores += squares / 2
        elif self.metric == "cosine":
            scores /= np.sqrt(squares)
        return scores


def load(name: str, scale: float = 1) -> DataSet:
    """A data set, or at a scale below 1 that share of its rows."""
    def source(of: str) -> Vectors:
        base, queries = _cached(of, _fashion if of == "fashion" else lambda: _glosses(*MODELS[of]))
        return base[:int(len(base) * scale)], queries

    if name == "million":
        return DataSet(name, "cosine", *_multiply(*source("wordnet")))
    if name == "wide":
        return DataSet(name, "cosine", *_widen(source("wordnet"), source("e5")))
    return DataSet(name, "l2" if name == "fashion" else "cosine", *source(name))


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


def principal_axes(vectors: Array) -> tuple[Array, Array]:
    """The variances of a sample along its principal axes, largest first, and the axes as rows."""
    variances, axes = np.linalg.eigh(np.cov(vectors[:20_000].T))
    axes *= np.sign(axes[0])  # which would otherwise be the library's choice
    return variances[::-1], axes.T[::-1].astype(np.float32)


def python_with(*packages: str) -> Path:
    """The interpreter of a virtual environment in the cache, which has those packages from PyPI."""
    venv = CACHE / "venv"
    if not (venv / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", *packages], check=True)
    return venv / "bin/python"


@contextmanager
def making(path: Path) -> Iterator[Path]:
    """Where to write a file or directory, which becomes `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).rename(path)


def _cached(name: str, make: Callable[[], Vectors]) -> Vectors:
    path = CACHE / f"{name}-vectors.npz"
    if not path.exists():
        with making(path) as partial:
            np.savez(partial, *make())
    with np.load(path) as cached:
        base, queries = cached.values()
    return base, queries


def _fashion() -> Vectors:
    def images(part: str) -> Array:
        raw = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return images("train"), images("t10k")[:QUERIES]


def _glosses(model: str, prefix: str) -> Vectors:
    glosses = sorted({line.partition(" | ")[2].strip()
                      for part in ("noun", "verb", "adj", "adv")
                      for line in (WORDNET / f"data.{part}").read_text().splitlines()} - {""})
    chosen = np.random.RandomState(1).permutation(len(glosses))[:GLOSSES + QUERIES]

    print(f"Embedding {len(chosen):,} glosses with {model}.  This takes some minutes, once.",
          file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        texts, output = Path(scratch) / "texts", Path(scratch) / "vectors.npy"
        texts.write_text("\n".join(prefix + glosses[row] for row in chosen))
        subprocess.run([python_with("sentence-transformers"), "-I",
                        Path(__file__).with_name("embed.py"), model, texts, output], check=True)
        vectors = np.load(output)
    return vectors[:GLOSSES], vectors[GLOSSES:]


def _multiply(base: Array, queries: Array) -> Vectors:
    """Mirror images of the whole set, shuffled together.

    Each copy is reflected in a random half of the lesser principal axes.  That keeps the distances
    within it, and its mean and covariance.  The copies of a vector share only the leading axes, as
    different texts on one subject would, and so are no nearer to each other than real neighbours.
    """
    random = np.random.default_rng(1)
    middle = unit(base.mean(axis=0))
    variances, axes = principal_axes(base[:20_000] - np.outer(base[:20_000] @ middle, middle))
    # The last axis is the mean's own direction, whose variance was taken out.
    lesser = axes[np.searchsorted(variances.cumsum(), SHARED_VARIANCE * variances.sum()):-1]

    places = random.permutation(COPIES * len(base)).reshape(COPIES, -1)
    rows, queries = np.empty((places.size, base.shape[1]), np.float32), queries.copy()
    for copy in range(COPIES):
        flipped = lesser[random.random(len(lesser)) < 0.5]
        mirror = np.eye(base.shape[1], dtype=np.float32) - 2 * flipped.T @ flipped
        rows[places[copy]] = base @ mirror
        queries[copy::COPIES] = queries[copy::COPIES] @ mirror
    return rows, queries


def _widen(first: Vectors, second: Vectors) -> Vectors:
    """Both models' vectors of each text side by side, and as many elements again.

    The further elements are the absolute values of a random rotation.  They follow from the text,
    but not linearly, so the set fills all its dimensions.  A last rotation mixes all of them.
    """
    def rotation(dims: int) -> Array:
        return np.array(np.linalg.qr(random.standard_normal((dims, dims)))[0], np.float32)

    random = np.random.default_rng(1)
    both = np.hstack([vectors / np.sqrt(vectors.var(axis=0).sum())
                      for vectors in map(np.vstack, (first, second))])
    folded = np.abs((both - both.mean(axis=0)) @ rotation(both.shape[1]))
    wide = unit(np.hstack([both, folded - folded.mean(axis=0)]) @ rotation(2 * both.shape[1]))
    return wide[:len(first[0])], wide[len(first[0]):]
