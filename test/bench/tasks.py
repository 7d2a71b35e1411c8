"""The load for live SELECT: the 20 newest tasks of each project, with their owners' names.

One server keeps each project's list current with pushidx.  Its peer has the same rows, no pushidx,
and the default wal_level and replica identity.
"""

import contextlib
import functools
import json
import select
import time
from collections.abc import Iterator, Sequence
from typing import Any

from psycopg.pq.abc import PGresult

from bench import growth_meter, orders
from bench.follower import Follower, cell, checked
from bench.libpq import Client
from bench.orders import Figures
from cluster import Cluster, Connection, value

PROJECTS = 100_000  # at scale 1; there are as many people
WINDOW = 20
ROWS = WINDOW + 1  # of each project at the start
CHECKED = 2_000  # lists that are compared with the plain query, evenly spread
BATCH = 5_000  # queries subscribed to in one transaction

SETTINGS = {"shared_buffers": "1GB", "maintenance_work_mem": "256MB", "random_page_cost": "1.1",
            "jit": "off"}

QUERY = ("SELECT t.id, t.note, t.amount, p.name FROM tasks t JOIN people p ON p.id = t.owner"
         f" WHERE t.project = $1 ORDER BY t.at DESC, t.id DESC LIMIT {WINDOW}")
MANY_QUERIES = f"SELECT q.* FROM unnest($1::int[]) n, LATERAL ({QUERY.replace('$1', 'n')}) q"
PREPARE = ("SET plan_cache_mode = force_generic_plan;"
           f" PREPARE one AS {QUERY}; PREPARE many AS {MANY_QUERIES}")

# A new task enters its list at the top.  So each write moves a window and changes its join values.
INSERT = "INSERT INTO tasks (project, owner, note)"
SCRIPT = rf"""
\set project random(1, :rows)
\set owner random(1, :rows)
{INSERT} VALUES (:project, :owner, extract(epoch FROM clock_timestamp()));
"""

# The payload has the note only so that the latency can be told.
TRIGGER = """
CREATE OR REPLACE FUNCTION notify_task() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('tasks', '{"project":' || NEW.project || ',"note":' || NEW.note || '}');
    RETURN NULL;
END $$;
CREATE TRIGGER notify_task AFTER INSERT ON tasks FOR EACH ROW EXECUTE FUNCTION notify_task();
"""

Rows = list[tuple[Any, ...]]


def create_tables(conn: Connection, projects: int) -> None:
    """A project's tasks lie far apart, as if made over time.  The oldest have the first ids."""
    conn.execute(f"""
        CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL);
        INSERT INTO people SELECT n, 'person ' || n FROM generate_series(1, {projects}) n;
        CREATE TABLE tasks (id bigserial, project int NOT NULL, owner int NOT NULL,
            at timestamptz NOT NULL DEFAULT clock_timestamp(), amount int NOT NULL DEFAULT 100,
            note text) WITH (fillfactor = 90);
        INSERT INTO tasks
        SELECT n, 1 + n * 1000003 % {projects}, 1 + abs(hashint8(n) % {projects}),
               timestamptz '2020-01-01' + n * interval '1s', 100, 'task ' || n
        FROM generate_series(1::bigint, {ROWS * projects}) n;
        SELECT setval('tasks_id_seq', {ROWS * projects});
        ALTER TABLE tasks ADD PRIMARY KEY (id);
        CREATE INDEX ON tasks (project, at, id)""")
    conn.execute("VACUUM ANALYZE people, tasks")


def add_tasks(conn: Connection, projects: Sequence[int]) -> None:
    conn.execute(f"{INSERT} SELECT n, n, 'new' FROM unnest(%s::int[]) n", [list(projects)])


def plain_lists(conn: Connection, projects: Sequence[int]) -> dict[int, Rows]:
    """What the lists should be."""
    lists: dict[int, Rows] = {project: [] for project in projects}
    for project, *row in conn.execute(
            "SELECT t.project, t.id, t.note, t.amount, p.name FROM tasks t, people p"
            " WHERE p.id = t.owner AND t.project IN (SELECT unnest(%s::int[]))"
            " ORDER BY t.at DESC, t.id DESC", [list(lists)]):
        lists[project].append(tuple(row))
    return {project: rows[:WINDOW] for project, rows in lists.items()}


def _sample(projects: int) -> range:
    return range(1, projects + 1, max(10, projects // CHECKED))


class Live(Follower):
    """One connection, with a live query for each project."""

    def __init__(self, cluster: Cluster, conn: Connection, projects: int) -> None:
        super().__init__(conn)
        self.cluster = cluster
        self._subscriptions: dict[int, int] = {}  # of the projects that are checked
        create_tables(conn, projects)
        orders.watch(conn, "people")
        orders.watch(conn, "tasks")

        # The first query starts the workers, which is no cost of those that follow.
        self._subscribe(range(1, 2), _sample(projects))
        before, start = self._memory(), time.perf_counter()
        for first in range(2, projects + 1, BATCH):
            self._subscribe(range(first, min(first + BATCH, projects + 1)), _sample(projects))
        self.catch_up()
        self.subscribing = (projects - 1) / (time.perf_counter() - start)
        self.bytes_each = {name: (after - before[name]) / (projects - 1)
                           for name, after in self._memory().items()}

    def check_lists(self) -> None:
        self.check({self._subscriptions[project]: rows for project, rows
                    in plain_lists(self.conn, list(self._subscriptions)).items()})

    def workers(self) -> dict[int, str]:
        return dict(self.conn.execute("SELECT pid, backend_type FROM pg_stat_activity"
                                      " WHERE backend_type ~ '^pushidx' AND datname IS NOT NULL"
                                      " ORDER BY 2").fetchall())

    def _subscribe(self, projects: range, sample: range) -> None:
        made = {project: id for project, id in self.conn.execute(
            "SELECT n, pushidx.subscribe_query(%s, ARRAY[n])"
            " FROM generate_series(%s::int, %s::int) n", [QUERY, projects[0], projects[-1]])
            if project in sample}
        self._subscriptions |= made
        self.load(len(projects), made.values())

    def _memory(self) -> Figures:
        workers = self.workers()
        return {"shared memory in use": float(value(
                    self.conn, "SELECT subscription_bytes FROM pushidx.memory_usage()")),
                "shared memory reserved": growth_meter.reserved_shared_bytes(workers),
                "workers' private memory": sum(map(growth_meter.private_bytes, workers))}


class Peer:
    """A client that polls, or that runs a project's query again when a trigger names it."""

    def __init__(self, cluster: Cluster, conn: Connection, poller: Client, projects: int) -> None:
        self.cluster, self.conn, self._poller = cluster, conn, poller
        self._sample = _sample(projects)
        self._held: dict[int, tuple[PGresult, int]] = {}  # a result, and the list's first row in it
        conn.prepare_threshold = None  # or psycopg deallocates all statements after any DROP
        create_tables(conn, projects)
        conn.execute(PREPARE)
        poller.execute(PREPARE)
        # This brings every page into the buffers and into the poller's address space.
        poller.execute(f"SELECT count(*) FROM generate_series(1, {projects}) n,"
                       f" LATERAL ({QUERY.replace('$1', 'n')}) q")

    def poll(self, projects: Sequence[int]) -> tuple[float, float]:
        """Run their queries back to back: the seconds of server CPU for each, and of waiting."""
        backend = [int(self._poller.execute("SELECT pg_backend_pid()")[0])]
        before = growth_meter.cpu_seconds(backend)
        rate, answers = self._poller.repeat("one", [n.to_bytes(4, "big") for n in projects])
        cpu = growth_meter.cpu_seconds(backend) - before
        due = plain_lists(self.conn, projects[:100])
        if any(len(ids) != WINDOW for ids in answers) or any(
                list(map(int, ids)) != [row[0] for row in due[project]]
                for project, ids in zip(projects[:100], answers)):
            raise RuntimeError("a poll brought the wrong rows")
        return cpu / len(projects), 1 / rate

    @contextlib.contextmanager
    def notifying(self) -> Iterator[None]:
        self.conn.execute(f"{TRIGGER} LISTEN tasks")
        yield
        self.check_lists()
        self.conn.execute("DROP TRIGGER notify_task ON tasks; UNLISTEN tasks")
        self._held.clear()

    def read(self, timeout: float = 0.1) -> list[bytes]:
        """Wait for notifications, fetch all their lists in one statement, and return them."""
        pgconn = self.conn.pgconn
        payloads = [notify.extra for notify in iter(pgconn.notifies, None)]
        if not payloads:
            select.select([pgconn.socket], [], [], timeout)
            pgconn.consume_input()
            payloads = [notify.extra for notify in iter(pgconn.notifies, None)]
        if projects := list({json.loads(payload)["project"] for payload in payloads}):
            text = ",".join(map(str, projects)).encode()
            result = checked(pgconn.exec_prepared(b"one", [text]) if len(projects) == 1 else
                             pgconn.exec_prepared(b"many", [b"{%s}" % text]))
            self._held |= {project: (result, place * WINDOW)
                           for place, project in enumerate(projects) if project in self._sample}
        return payloads

    def catch_up(self) -> None:
        """The server sends the notifications that are due before it ends its answer."""
        checked(self.conn.pgconn.exec_(b"SELECT"))
        while self.read(0):
            pass

    def check_lists(self) -> None:
        self.catch_up()
        for project, rows in plain_lists(self.conn, list(self._held)).items():
            result, first = self._held[project]
            if any(cell(result, first + place, column) != str(due).encode()
                   for place, row in enumerate(rows) for column, due in enumerate(row)):
                raise RuntimeError(f"the trigger's client has the wrong list for project {project}")


class Servers(contextlib.ExitStack):
    """What the parts share.  Each thing is set up when a part first asks for it."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale, self.projects = scale, max(200, int(PROJECTS * scale))
        self.brief = scale < 0.1  # such a run only tries the code, and leaves out variants

    @functools.cached_property
    def ours(self) -> tuple[Cluster, Connection]:
        # A stall of the machine must not upset a brief run by pacing its queries.
        lenient = {"pushidx.filter_timeout": "1min", "pushidx.query_timeout": "1min"}
        return self.enter_context(orders.server(
            SETTINGS | {"pushidx.max_memory": "2GB"} | (lenient if self.brief else {})))

    @functools.cached_property
    def live(self) -> Live:
        return Live(*self.ours, self.projects)

    @functools.cached_property
    def peer(self) -> Peer:
        cluster, conn = self.enter_context(orders.server(SETTINGS, pushidx=False))
        poller = self.enter_context(contextlib.closing(Client(cluster.dsn())))
        return Peer(cluster, conn, poller, self.projects)
