"""The contenders on one data set.  Each is built or started when a part first asks for it."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property

from bench import vector_peers
from bench.vector_data import Array, DataSet
from bench.vector_measure import Contender, Point, sweep
from bench.vector_report import attempt
from bench.vector_server import Index, Server, load_table, pushidx, settings_for
from cluster import Cluster

METHODS = ("hnsw", "ivf")
PROFILES = ("balanced", "fast", "small")
SWEPT = 400  # the queries whose recall is measured


def named(method: str, profile: str = "balanced") -> str:
    return f"`{method}` {profile}"


DEFAULTS = [named(method) for method in METHODS]
OURS = {named(method, profile): pushidx(method, "" if profile == "balanced" else profile)
        for profile in PROFILES for method in METHODS}


class Field(ExitStack):
    def __init__(self, data: DataSet, peers: Sequence[str], skipped: Sequence[str],
                 columns: Sequence[str]) -> None:
        """The default indexes get `columns` as filter columns."""
        super().__init__()
        self.data, self.queries = data, data.queries[:SWEPT]
        self._peers, self._skipped, self._columns = list(peers), skipped, columns
        self._ours = dict(OURS)  # like _peers, those not yet tried
        self._ready: dict[str, Contender] = {}
        self._libraries = self.enter_context(ExitStack())
        self.curves: dict[str, list[Point]] = {}

    @cached_property
    def server(self) -> Server:
        cluster = self.enter_context(Cluster(settings_for(self.data), preload=False))
        load_table(cluster, self.data)
        return self.enter_context(closing(Server(cluster, self.data)))

    @cached_property
    def truth(self) -> Array:
        return self.data.nearest(self.queries)

    def contenders(self, names: Iterable[str]) -> dict[str, Contender]:
        """Those of them that take part, and have not failed to start."""
        wanted = [name for name in names if not any(word in name for word in self._skipped)]
        for name in wanted:
            with attempt(name):
                self._start(name)
        return {name: self._ready[name] for name in wanted if name in self._ready}

    def indexes(self, names: Iterable[str]) -> dict[str, Index]:
        return {name: contender for name, contender in self.contenders(names).items()
                if isinstance(contender, Index)}

    def sweep(self, names: Iterable[str]) -> dict[str, list[Point]]:
        contenders = self.contenders(names)
        self.curves |= sweep({name: contender for name, contender in contenders.items()
                              if name not in self.curves}, self.queries, self.truth)
        return {name: self.curves[name] for name in contenders if name in self.curves}

    def dismiss_libraries(self) -> None:
        """Free their memory."""
        self._libraries.close()
        for name in vector_peers.LIBRARIES.values():
            self._ready.pop(name, None)

    def _start(self, name: str) -> None:
        if kind := self._ours.pop(name, None):
            build = self.server.build(kind, self._columns if name in DEFAULTS else ())
            self.server.prewarm(kind.relation)
            self._ready[name] = Index(self.server, kind, build)
        elif (peer := vector_peers.PEER_OF.get(name)) in self._peers:
            self._peers.remove(peer)
            vector_peers.prepare(peer, self.data)
            self._ready |= vector_peers.start(
                peer, self.data, self._libraries if peer in vector_peers.LIBRARIES else self)
