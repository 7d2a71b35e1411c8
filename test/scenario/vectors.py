"""Fixtures, data and oracles for the vector index, on a server that does not preload pushidx."""

import math
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from client import Session, until
from cluster import Twin
from conftest import TROUBLE

METHODS = "hnsw", "ivf", "exact"
PROFILED = "hnsw_fast", "hnsw_small", "ivf_fast", "ivf_small"  # may stand where a method does
PROFILE_DIMS = 128  # enough for sketches, and for the profile "small" to keep four bits an element
OPERATORS = {"l2": "<->", "cosine": "<=>", "ip": "<#>"}
SETTINGS = {
    "autovacuum": "off",
    "jit": "off",
    "log_line_prefix": "%m [%p] <%b> %e ",
    "log_min_error_statement": "panic",
    "shared_buffers": "256MB",
}
TORTURE = bool(os.environ.get("PUSHIDX_TORTURE"))
every_method = pytest.mark.parametrize("method", METHODS)
every_metric = pytest.mark.parametrize("metric", OPERATORS)
approximate_methods = pytest.mark.parametrize("method", ["hnsw", "ivf"])
every_profile = pytest.mark.parametrize("method", [*METHODS, *(
    pytest.param(kind, marks=[] if kind == "hnsw_small" else [pytest.mark.slow])
    for kind in PROFILED)])


def method_options(method):
    """The options for one of METHODS or of PROFILED."""
    return "method = " + method.replace("_", ", profile = ")


def ordinary(count, dims=32, seed=0):
    """Like embeddings: a few hidden factors, the same for every seed, and a little noise."""
    factors, rng = np.random.RandomState(dims).randn(6, dims), np.random.RandomState(seed)
    noise = np.random.default_rng(seed).standard_normal((count, dims), np.float32)
    return rng.randn(count, 6).astype("f4") @ factors.astype("f4") + noise / 5


def literal(vector):
    """An untyped literal that reads back as the same real[]."""
    return "'{%s}'" % ",".join(f"{x:.9g}" for x in vector.tolist())


def distances(metric, base, query):
    base, query = base.astype("f8"), query.astype("f8")
    if metric == "l2":
        return np.linalg.norm(base - query, axis=1)
    if metric == "ip":
        return -(base @ query)
    # Half the squared chord keeps its precision where 1 - cos does not.
    chords = base / np.linalg.norm(base, axis=1)[:, None] - query / np.linalg.norm(query)
    return (chords * chords).sum(axis=1) / 2


def rank(distance):
    """Sorts as the server does: numbers, then NaN, then NULL."""
    return (2, 0) if distance is None else (1, 0) if math.isnan(distance) else (0, distance)


class Vectors(Session):
    """A superuser's session. Its usual table is t(id, v), and the usual index is t_v."""

    def __init__(self, server, dbname="postgres"):
        super().__init__(server.connect(dbname))
        self.warnings, self.tolerated = [], []  # the latter may be in the server's log
        self.conn.add_notice_handler(self.note)
        self.server, self.others, self.threads = server, [], ThreadPoolExecutor(8)
        self.assigned = {}  # by settings()

    def note(self, notice):
        if notice.severity == "WARNING":
            self.warnings.append(f"{notice.message_primary}. {notice.message_detail}")

    def connect(self, server=None, dbname="postgres"):
        self.others.append(Vectors(server or self.server, dbname))
        return self.others[-1]

    def close(self):
        for session in self.others:
            session.conn.close()
        self.threads.shutdown()
        self.conn.close()

    def table(self, vectors, kind=""):
        self.sql(f"CREATE {kind} TABLE t (id int, v real[])")
        self.insert(vectors)

    def insert(self, vectors, ids=None, table="t"):
        count, dims = vectors.shape
        rows = np.zeros(count, [("columns", ">i2"), ("head", ">i4", 8),
                                ("elements", [("size", ">i4"), ("x", ">f4")], (dims,))])
        rows["columns"], rows["head"] = 2, (4, 0, 20 + 8 * dims, 1, 0, 700, dims, 1)
        rows["head"][:, 1] = np.arange(count) if ids is None else ids
        rows["elements"]["size"], rows["elements"]["x"] = 4, vectors
        with self.conn.cursor().copy(f"COPY {table} (id, v) FROM STDIN (FORMAT binary)") as copy:
            copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
            for start in range(0, count, 100):
                copy.write(rows[start:start + 100].tobytes())
            copy.write(b"\xff\xff")

    def index(self, method, metric="l2", options="", how="", columns=""):
        self.sql("DROP INDEX IF EXISTS t_v; ANALYZE t (id)")
        self.sql(f"""CREATE INDEX {how} t_v ON t USING pushidx (v real_{metric}_ops {columns})
                     WITH ({method_options(method)} {options and ', ' + options})""")

    def info(self):
        return self.rows_from("index_info", "t_v")[0]

    def fingerprint(self, index="t_v"):
        return self.call("fingerprint", index)

    def verify(self, index="t_v"):
        self.call("check_index", index)

    def size(self):
        return self.value("SELECT pg_relation_size('t_v')")

    @contextmanager
    def settings(self, settings):
        def assign(pairs):
            self.sql("; ".join(f"SET {name} = '{to}'" if to else f"RESET {name}"
                               for name, to in pairs))

        outer = self.assigned
        self.assigned = outer | settings
        assign(settings.items())
        yield
        self.assigned = outer
        assign((name, outer.get(name)) for name in settings)

    def plan(self, query, options="COSTS off"):
        return "\n".join(self.column(f"EXPLAIN ({options}) {query}"))

    def scanned(self, query):
        """The oracle: a query's rows without any index."""
        with self.settings({"enable_indexscan": "off", "enable_bitmapscan": "off",
                            "enable_seqscan": "on"}):
            assert not re.search("t_v|Pushidx", self.plan(query))
            return self.sql(query)

    def indexed(self, query, index="t_v"):
        """A query's rows by way of the index."""
        with self.settings({"enable_seqscan": "off"}):
            assert index in self.plan(query)
            return self.sql(query)

    def check(self, ids, source, distance, count=None, offset=0, recall=0.8):
        """`ids` answer ORDER BY distance over `source`: sorted, never short, and mostly right."""
        truth = {id: rank(d) for id, d in self.scanned(f"SELECT id, {distance} FROM {source}")}
        best = sorted(truth.values())[offset:][:count]
        assert len(ids) == len(set(ids)) == len(best)
        found = [truth[id] for id in ids]
        assert found == sorted(found)
        if recall == 1:
            assert found == best
        elif found:
            assert sum(d <= best[-1] for d in found) >= recall * len(best)

    def nearest(self, source, distance, count=10, index="t_v", **options):
        """Search through the index, check the answer against a sequential scan, and return it."""
        limit = "" if count is None else f"LIMIT {count}"
        rows = self.indexed(f"SELECT id FROM {source} ORDER BY {distance} {limit}", index)
        self.check([row.id for row in rows], source, distance, count, **options)
        return [row.id for row in rows]

    def recall(self, metric, base, queries, ids=None, k=10):
        """Recall on t against numpy, where row ids[i] holds base[i]; a tie counts as found."""
        place = {id: i for i, id in enumerate(range(len(base)) if ids is None else ids)}
        hits = 0
        with self.settings({"enable_seqscan": "off"}):
            for n, query in enumerate(queries):
                search = f"SELECT id FROM t ORDER BY v {OPERATORS[metric]} {literal(query)} "
                assert n or "t_v" in self.plan(f"{search} LIMIT {k}")
                found = [place[id] for id in self.column(f"{search} LIMIT {k}")]
                assert len(set(found)) == len(found) == k
                truth = distances(metric, base, query)
                kth = np.partition(truth, k - 1)[k - 1]
                slack = 1e-6 * abs(kth) + 1e-14
                assert (np.diff(truth[found]) >= -slack).all()
                hits += (truth[found] <= kth + slack).sum()
        return hits / (k * len(queries))

    def structure(self):
        """Centroids, assignments and links, in terms of ids rather than heap addresses."""
        members = self.sql("""SELECT id, ctid::text AS tid, cluster, neighbors::text[]
                              FROM t, pushidx.vector_info('t_v', ctid) ORDER BY id""")
        ids = {member.tid: member.id for member in members}
        return (self.sql("""SELECT cluster, members, centroid::text
                            FROM pushidx.centroids('t_v') ORDER BY 1"""),
                [(m.id, m.cluster, [ids[tid] for tid in m.neighbors or ()]) for m in members])


@contextmanager
def vector_session(server):
    """A session in an empty public schema, whose test fails if the server logs trouble."""
    start = server.log_size()
    session = Vectors(server)
    try:
        session.sql("""DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public;
                       GRANT USAGE ON SCHEMA public TO PUBLIC""")
        yield session
    finally:
        session.close()
        trouble = [line for line in server.log(start).splitlines() if TROUBLE.search(line)
                   and not any(text in line for text in session.tolerated)]
        if trouble:
            server.restart()  # so that a crash fails one test only
        assert not trouble, "\n".join(trouble)


@contextmanager
def fault(server, word):
    server.configure({"pushidx.faults": word})
    try:
        yield
    finally:
        server.configure({"pushidx.faults": None})


def repeat_until(stop, step):
    turn = 0
    while not stop.is_set():
        step(turn)
        turn += 1
    return turn


@contextmanager
def meanwhile(db, *steps):
    """Repeat each step in a thread of its own.  Yields an until() that ends if a step fails."""
    stop = threading.Event()
    futures = [db.threads.submit(repeat_until, stop, step) for step in steps]
    try:
        yield lambda condition, **options: until(
            lambda: condition() or any(future.done() for future in futures), **options)
    finally:
        stop.set()
    assert all([future.result() for future in futures])


@contextmanager
def vector_cluster(settings):
    with Twin(SETTINGS | settings, preload=False) as cluster:
        with cluster.connect() as conn:
            conn.execute("""CREATE SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC;
                            CREATE EXTENSION pushidx SCHEMA ext; CREATE ROLE alice;
                            ALTER DATABASE postgres SET search_path = public, ext""")
        yield cluster


@pytest.fixture(scope="session")
def vector_server():
    with vector_cluster({}) as cluster:
        yield cluster


@pytest.fixture
def vdb(vector_server):
    with vector_session(vector_server) as session:
        yield session
