"""The vector index's peers.  Their builds are slow, so each is made once and kept in the cache."""

import functools
import json
import os
import pickle
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.vector_data import CACHE, Array, DataSet, making, python_with
from bench.vector_measure import EF_SEARCH, PROBES, Build, Contender, Run
from bench.vector_server import PGVECTOR_HNSW, Index, Server, load_table, pushidx, settings_for
from cluster import Cluster
from commits import LAST_RELEASE, LAST_VERSION, stage_commit
from staging import Mirror, pg_config

RELEASED_HNSW, RELEASED_IVF = f"{LAST_VERSION} `hnsw`", f"{LAST_VERSION} `ivf`"
RELEASED = [RELEASED_HNSW, RELEASED_IVF]
PGVECTOR, SYMPHONY, FAISS, RABITQ = "pgvector `hnsw`", "SymphonyQG", "faiss HNSW", "RaBitQ IVF"

# The indexes in each kept server, and the contender that each library is.
SERVERS = {"pgvector": {PGVECTOR: PGVECTOR_HNSW},
           "release": {RELEASED_HNSW: pushidx("hnsw"), RELEASED_IVF: pushidx("ivf")}}
LIBRARIES = {"symphony": SYMPHONY, "faiss": FAISS, "rabitq": RABITQ}
PEERS = [*SERVERS, *LIBRARIES]
PEER_OF = ({name: peer for peer, kinds in SERVERS.items() for name in kinds}
           | {name: peer for peer, name in LIBRARIES.items()})


class KeptCluster(Cluster):
    """A cluster that starts from a copy of a kept data directory, if that is there yet."""

    def __init__(self, kept: Path, data: DataSet) -> None:
        super().__init__(settings_for(data), preload=False, mirror=_released())
        self._kept = kept

    def keep(self) -> None:
        self.stop()
        self._run("pg_resetwal", "-D", self.datadir)  # drops the WAL, which is larger than the rest
        subprocess.run(["mv", self.datadir, self._kept], check=True)

    def _fill_datadir(self) -> None:
        if self._kept.exists():
            subprocess.run(["cp", "-a", "--reflink=auto", self._kept, self.datadir], check=True)
        else:
            super()._fill_datadir()


class Library:
    """A library's index as a Contender.  It times itself, in a process of its own."""

    def __init__(self, process: "subprocess.Popen[bytes]", efforts: Sequence[int],
                 build: Build) -> None:
        self._process, self.efforts, self.build = process, efforts, build

    def start(self, effort: int = 0) -> Run:
        def run(queries: Array) -> tuple[float, list[list[int]]]:
            seconds, answers = _ask(self._process, (effort, queries))
            return seconds, answers

        return run


def is_prepared(peer: str, data: DataSet) -> bool:
    return _directory(peer, data).exists()


def prepare(peer: str, data: DataSet) -> None:
    """Build a peer's indexes in one process, and keep them with their sizes and CPU times."""
    if is_prepared(peer, data):
        return
    print(f"building {peer} on {data.title}, once", file=sys.stderr)
    with making(_directory(peer, data)) as directory:
        directory.mkdir()
        kept = directory / "kept"
        if peer in LIBRARIES:
            with _library("build", peer, kept) as process:
                builds = {LIBRARIES[peer]: Build(_ask(process, data.base),
                                                 kept.stat().st_size / 1e6)}
        else:
            cluster = KeptCluster(kept, data)
            with cluster, closing(Server(cluster, data)) as server:
                load_table(cluster, data)
                _pass_on_niceness(server.backend())
                builds = {name: server.build(kind, processes=1)
                          for name, kind in SERVERS[peer].items()}
                cluster.keep()
        (directory / "builds.json").write_text(json.dumps(builds))
    for name, build in builds.items():
        print(f"{name} took {build.cpu_seconds:,.0f} s of CPU", file=sys.stderr)


def start(peer: str, data: DataSet, stack: ExitStack) -> dict[str, Contender]:
    """A prepared peer's contenders, which last as long as the stack."""
    directory = _directory(peer, data)
    builds = {name: Build(*figures)
              for name, figures in json.loads((directory / "builds.json").read_text()).items()}
    if peer in LIBRARIES:
        process = stack.enter_context(_library("search", peer, directory / "kept"))
        return {name: Library(process, PROBES if name == RABITQ else EF_SEARCH, build)
                for name, build in builds.items()}
    cluster = stack.enter_context(KeptCluster(directory / "kept", data))
    server = stack.enter_context(closing(Server(cluster, data)))
    for kind in SERVERS[peer].values():
        server.prewarm(kind.relation)
    return {name: Index(server, SERVERS[peer][name], build) for name, build in builds.items()}


def _directory(peer: str, data: DataSet) -> Path:
    """Other vectors, another PostgreSQL or another release need other builds."""
    identity = zlib.crc32(np.round(data.base[::1000, 0], 2).tobytes()
                          + f"{pg_config('--version')} {LAST_RELEASE}".encode())
    return CACHE / "peers" / f"{data.name}-{len(data.base)}-{identity:08x}-{peer}"


def _pass_on_niceness(backend: int) -> None:
    """A backend has its own session, which Linux may schedule without regard to `nice`."""
    group = Path(f"/proc/{backend}/autogroup")
    if os.nice(0) > 0 and group.exists():
        group.write_text(str(os.nice(0)))


@functools.cache
def _released() -> Mirror:
    return stage_commit(LAST_RELEASE)


@functools.cache
def _python() -> Path:
    return python_with("faiss-cpu", "rabitqlib>=0.9")


@contextmanager
def _library(action: str, peer: str, file: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([_python(), "-I", Path(__file__).with_name("vector_library.py"), action,
                           peer, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def _ask(process: "subprocess.Popen[bytes]", message: object) -> Any:
    assert process.stdin and process.stdout
    pickle.dump(message, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)
