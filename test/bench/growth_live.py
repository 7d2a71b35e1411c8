"""What live queries cost with ten times the tables, channels or filters.

Subscription n matches the row whose id is n and no other, so the work that one commit calls for is
the same at any size.  Times are the processor time of all the server's processes, but for latency.
"""

import resource
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from bench.growth_meter import (MB, children, cpu_seconds, print_growth, private_bytes,
                                reserved_shared_bytes, server_cpu_seconds)
from bench.libpq import Client
from bench.orders import Figures
from cluster import Cluster

SETTINGS = {"autovacuum": "off", "jit": "off", "max_connections": "1100"}
DATABASE = "growth"
COMMITS = 400
BUSY_CHANGES = 3000
REPEATS = 10
IDLE_SECONDS = 1

# All are true of every row, and none can be a guard.
CONDITIONS = [f"amount {operator} {column}" for operator in (">", ">=", "<>", "IS DISTINCT FROM")
              for column in ("id", "tenant")] + ["id <= amount", "tenant <= amount"]


def by_constant(n: int) -> str:
    return f"tenant = {n}"


def by_form(n: int) -> str:
    return " AND ".join([f"tenant = {n}", *(CONDITIONS[int(digit)] for digit in f"{n:04}")])


def by_shape(n: int) -> str:
    return f"tenant # {n} = 0"


@dataclass(frozen=True)
class Case:
    title: str
    usual: int = 100
    many_tables: bool = False
    many_connections: bool = False
    channel: str | None = None  # create_channel's further arguments, if each has a named one
    filter: Callable[[int], str] = by_constant
    one_row: bool = False  # for filters that no index serves, each of which would read all rows


CASES = {
    "tables": Case("Watched tables", many_tables=True),
    "connections": Case("Connections' own channels", many_connections=True),
    "named": Case("Named channels with `notify`", channel="notify => true"),
    "durable": Case("Durable channels with `notify`", channel="durable => true, notify => true"),
    "constants": Case("Filters that differ in a constant", 1000),
    "forms": Case("Filters that differ in form", 1000, filter=by_form),
    "shapes": Case("Filters that differ in their guard's shape", 1000, filter=by_shape,
                   one_row=True),
}


class Trial:
    """One case at one size."""

    def __init__(self, cluster: Cluster, case: Case, size: int, stack: ExitStack) -> None:
        self.cluster, self.case, self.size, self.stack = cluster, case, size, stack
        self.figures: Figures = {}
        self.admin = self.connect()
        self.readers = [self.connect() for _ in range(size if case.many_connections else 1)]
        self.tables = [f"t{n}" for n in range(size if case.many_tables else 1)]
        self.ids: list[int] = []

    def connect(self) -> Client:
        client = self.stack.enter_context(closing(Client(self.cluster.dsn(DATABASE))))
        client.execute("SET client_min_messages = warning")
        return client

    def reader(self, n: int) -> Client:
        return self.readers[n % len(self.readers)]

    def table(self, n: int) -> str:
        return self.tables[n % len(self.tables)]

    def channel(self, n: int) -> str:
        return "NULL" if self.case.channel is None else f"'c{n}'"

    def workers(self) -> list[int]:
        return list(map(int, self.admin.execute(
            "SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^pushidx'")))

    def sync(self) -> None:
        self.admin.execute("SELECT pushidx.sync('10min')")

    @contextmanager
    def metered(self, name: str, count: int) -> Iterator[None]:
        """Record the microseconds for each of `count`, with all that it leaves to workers."""
        before = {pid: cpu_seconds([pid]) for pid in children(self.cluster)}
        yield
        self.sync()
        spent = sum(cpu_seconds([pid]) - before.get(pid, 0) for pid in children(self.cluster))
        self.figures[f"{name}, µs"] = 1e6 * spent / count

    def subscribe(self, n: int) -> int:
        return int(self.reader(n).execute(
            f"SELECT pushidx.subscribe('{self.table(n)}', '{self.case.filter(n)}',"
            f" channel => {self.channel(n)})")[0])

    def expect(self, n: int, op: str, count: int) -> None:
        """Read subscription n's channel until it has brought so many of these."""
        while count > 0:
            found = self.reader(n).execute(
                f"SELECT coalesce(sum(cardinality(subscriptions)) FILTER (WHERE op = '{op}'), 0)"
                f" FROM pushidx.receive({self.channel(n)}, 100000, '60s') HAVING count(*) > 0")
            if not found or (count := count - int(found[0])) < 0:
                raise RuntimeError(f"{self.case.title}: the wrong number of {op} events came")

    def expect_everywhere(self, op: str, each: int = 1) -> None:
        channels = self.size if self.case.channel else len(self.readers)
        for n in range(channels):
            self.expect(n, op, each * self.size // channels)

    def set_up(self) -> None:
        self.admin.execute("CREATE EXTENSION pushidx")
        last = 0 if self.case.one_row else self.size - 1
        for first, table in enumerate(self.tables):
            self.admin.execute(f"""CREATE TABLE {table} (id int PRIMARY KEY, tenant int, amount int)
                    WITH (fillfactor = 50);
                INSERT INTO {table} SELECT n, n, 1000000
                FROM generate_series({first}, {last}, {len(self.tables)}) n""")
        if not self.case.many_tables:
            self.admin.execute("CREATE INDEX ON t0 (tenant); ANALYZE t0")
        with self.metered("`watch`", len(self.tables)):
            for table in self.tables:
                self.admin.execute(f"SELECT pushidx.watch('{table}')")
        if not self.case.many_tables:
            self.figures.clear()
        if self.case.channel:
            with self.metered("`create_channel`", self.size):
                for n in range(self.size):
                    self.admin.execute(
                        f"SELECT pushidx.create_channel('c{n}', {self.case.channel})")
        with self.metered("`subscribe`", self.size):
            self.ids = [self.subscribe(n) for n in range(self.size)]
        with self.metered("first load", self.size):
            self.expect_everywhere("ready")

    def measure_commits(self) -> None:
        commits, latencies = COMMITS, []
        with self.metered("a commit for one, and its `receive`", commits):
            for _ in range(commits):
                start = time.perf_counter()
                self.admin.execute("UPDATE t0 SET amount = amount + 1 WHERE id = 0")
                self.expect(0, "edit", 1)
                latencies.append(time.perf_counter() - start)
        self.figures["its median latency, µs"] = 1e6 * statistics.median(latencies)

        if not self.case.one_row:
            rounds = max(BUSY_CHANGES // self.size, 1)
            with self.metered("a change, in commits for all", rounds * self.size):
                for _ in range(rounds):
                    self.admin.execute("".join(f"UPDATE {table} SET amount = amount + 1;"
                                               for table in self.tables))
                    self.expect_everywhere("edit")

    def measure_chores(self) -> None:
        with self.metered("`sync`", 10 * REPEATS):
            for _ in range(10 * REPEATS):
                self.sync()
        with self.metered("one more subscription, loaded and removed", 10 * REPEATS):
            for _ in range(10 * REPEATS):
                extra = self.subscribe(0)
                self.expect(0, "ready", 1)
                self.reader(0).execute(f"SELECT pushidx.unsubscribe({extra})")
        for name, statement in (
                ("an unrelated `CREATE TABLE`", "CREATE TABLE other{} (id int)"),
                ("an unrelated `CREATE FUNCTION`", "CREATE FUNCTION f{}() RETURNS int RETURN 1"),
                ("`ALTER TABLE` of a watched one", "ALTER TABLE t0 SET (fillfactor = 5{})")):
            with self.metered(name, REPEATS):
                for n in range(REPEATS):
                    self.admin.execute(statement.format(n))

    def measure_rest(self) -> None:
        workers = self.workers()
        before = cpu_seconds(workers)
        time.sleep(IDLE_SECONDS)
        self.figures["idle workers, % of a core"] = (
            100 * max(cpu_seconds(workers) - before, 0) / IDLE_SECONDS)
        used, = self.admin.execute("SELECT subscription_bytes + queue_bytes"
                                   " FROM pushidx.memory_usage()")
        decoder, = self.admin.execute("SELECT pid FROM pushidx.workers WHERE kind = 'decoder'")
        self.figures["shared memory in use, MB"] = int(used) / MB
        self.figures["shared memory reserved, MB"] = reserved_shared_bytes(workers) / MB
        self.figures["decoder's private memory, MB"] = private_bytes(int(decoder)) / MB

    def measure_restart(self) -> None:
        if "durable" in (self.case.channel or ""):
            self.cluster.stop()
            self.cluster.start()
            self.admin, self.readers = self.connect(), [self.connect()]
            self.sync()
            self.figures["a restart of the server, for each, µs"] = (
                1e6 * server_cpu_seconds(self.cluster) / self.size)
            return
        with self.metered("a restart of the decoder and the reload, for each", self.size):
            self.admin.execute("SELECT pg_terminate_backend(pid, 60000) FROM pushidx.workers"
                               " WHERE kind = 'decoder'")
            self.sync()
            self.expect_everywhere("ready")

    def tear_down(self) -> None:
        with self.metered("`unsubscribe`", self.size):
            for n, subscription in enumerate(self.ids):
                self.reader(n).execute(f"SELECT pushidx.unsubscribe({subscription})")
        if self.case.channel:
            with self.metered("`drop_channel`", self.size):
                for n in range(self.size):
                    self.admin.execute(f"SELECT pushidx.drop_channel('c{n}')")


def measure(cluster: Cluster, case: Case, size: int) -> Figures:
    """In a new database, on a server that has just started."""
    with ExitStack() as stack:
        with cluster.connect() as conn:
            conn.execute(f"CREATE DATABASE {DATABASE}")
        trial = Trial(cluster, case, size, stack)
        trial.set_up()
        trial.measure_commits()
        trial.measure_chores()
        trial.measure_rest()
        trial.measure_restart()
        trial.tear_down()
    with cluster.connect() as conn:
        conn.execute(f"DROP DATABASE {DATABASE} WITH (FORCE)")
    cluster.restart()
    return trial.figures


def compare(cases: list[Case], scale: float) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Cluster(SETTINGS) as cluster:
        for case in cases:
            usual = round(case.usual * scale)
            print_growth(case.title, {f"{size:,}": measure(cluster, case, size)
                                      for size in (usual, 10 * usual)})
