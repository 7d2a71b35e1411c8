"""Fixtures: one server for each pytest process, and a new database for each test."""

import gc
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import psycopg
import pytest

from cluster import Twin

pytest_plugins = ["vectors"]
pytest.register_assert_rewrite("client", "outages", "queries")
from client import Session, until  # noqa: E402

SETTINGS = {
    "autovacuum": "off",
    "log_line_prefix": "%m [%p] <%b> %e ",
    "logical_decoding_work_mem": "1MB",
    # These count real time, so on a busy machine the defaults could end or pace any subscription.
    "pushidx.filter_timeout": "1min",
    "pushidx.query_timeout": "1min",
    "timezone": "UTC",
    "wal_init_zero": "off",
    # A session that turns synchronous_commit on now waits between its commit record and
    # becoming visible, until it is cancelled.
    "synchronous_standby_names": "nobody",
    "synchronous_commit": "local",
}
# Copying a database that has the extension costs a quarter of creating it in each.
READY_MADE = "TEMPLATE ready_made STRATEGY file_copy"
CATALOGS = """SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'pg_catalog'::regnamespace"""
ROLES = "alice", "bob", "staff"
# A worker may be stopped, and may give way to a lock that a test holds while the machine stalls.
TROUBLE = re.compile(r"""
    terminated\ by\ signal | TRAP: | PANIC: | \ XX00\d\ (ERROR|FATAL):
    | WARNING:.*(leak|not\ closed|still\ |non-empty|in\ alloc|past\ chunk|own\ a\ lock)
    | <pushidx[^>]*>\ (?!57P01|55P03)\w+\ (ERROR|FATAL):
""", re.VERBOSE)
numbers = itertools.count()
outside_sessions = {}   # by server

# By default the collector walks the tests' syntax trees and the clients' events again and again.
gc.set_threshold(50000)


class Database(Session):
    """A superuser's session in a new database, and the means to disturb the server around it."""

    def __init__(self, server, options, outside):
        self.server, self.name = server, f"test_{next(numbers)}"
        self.sessions, self.changed, self.tolerated = [], set(), []
        self.threads = ThreadPoolExecutor(16)
        outside.sql(f"CREATE DATABASE {self.name} {options}")
        self.reconnect()
        if options != READY_MADE:
            self.sql("CREATE EXTENSION pushidx")
        self.oid = self.value("SELECT oid FROM pg_database WHERE datname = current_database()")

    def open(self, user="postgres", dbname=None):
        return self.server.connect(dbname or self.name, user, client_encoding="utf8")

    def reconnect(self):
        super().__init__(self.open(), Session(self.open()))

    def connect(self, user="postgres", dbname=None):
        self.sessions.append(Session(self.open(user, dbname), None if dbname else self.oracle))
        return self.sessions[-1]

    def disconnect(self):
        for session in (self, self.oracle, *self.sessions):
            session.conn.close()

    def outside(self, query, *args):
        """Run a statement from another database."""
        with closing(self.open(dbname="postgres")) as conn:
            return Session(conn).sql(query, *args)

    def spawn(self, function, *args, **named):
        return self.threads.submit(function, *args, **named)

    def configure(self, **settings):
        """Change pushidx's reloadable settings until the test ends."""
        self.configure_server(**{f"pushidx.{name}": value for name, value in settings.items()})

    def configure_server(self, **settings):
        self.changed |= settings.keys()
        self.server.configure(settings)

    def await_wait(self, session, event):
        until(lambda: self.oracle.value("""SELECT %s IN (wait_event, wait_event_type)
            FROM pg_stat_activity WHERE pid = %s""", event, session.pid))

    def decoder(self, state="running"):
        """Wait for the decoder to be in a state, and return its row of pushidx.workers."""
        return until(lambda: self.oracle.sql(
            "SELECT * FROM pushidx.workers WHERE kind = 'decoder' AND state = %s", state))[0]

    def terminate(self, pid):
        assert self.oracle.value("SELECT pg_terminate_backend(%s, 30000)", pid)

    def slots(self):
        return self.outside("SELECT * FROM pg_replication_slots WHERE slot_name = %s",
                            f"pushidx_{self.oid}")

    def memory(self):
        return self.oracle.rows_from("memory_usage")[0]

    def stats(self, tbl):
        return self.oracle.sql("SELECT * FROM pushidx.guard_stats WHERE tbl = %s::regclass", tbl)[0]

    def subscribed(self):
        return self.oracle.column("SELECT id FROM pushidx.subscriptions ORDER BY id")

    @contextmanager
    def paused_decoder(self):
        self.call("sync")
        self.configure(faults="pause_decoder")
        yield self.decoder("paused")
        self.configure(faults=None)

    @contextmanager
    def paused_load(self, reader, channel=None):
        """Hold the reader's next receive() between its cut and its rows; yield its future."""
        self.call("sync")
        self.configure(faults="pause_load")
        future = self.spawn(reader.receive, channel)
        self.await_wait(reader, "PgSleep")
        yield future
        self.configure(faults=None)
        future.exception()

    @contextmanager
    def held_commit(self, statement):
        """Keep a transaction invisible although its commit record is flushed."""
        writer = self.connect()
        writer.sql("SET synchronous_commit = on")
        future = self.spawn(writer.sql, statement)
        self.await_wait(writer, "SyncRep")
        yield
        writer.conn.cancel()
        future.result()

    def drop(self, outside):
        if self.changed:
            self.server.configure(dict.fromkeys(self.changed))
        others = """FROM pg_stat_activity
            WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        outside.sql(f"SELECT pg_terminate_backend(pid) {others}")
        self.threads.shutdown()
        self.disconnect()
        for gid in outside.column("SELECT gid FROM pg_prepared_xacts"):
            with closing(self.open()) as inside:
                inside.execute(f"ROLLBACK PREPARED '{gid}'")
        until(lambda: not outside.sql(f"SELECT {others}"))
        outside.sql(f"DROP DATABASE IF EXISTS {self.name}")


def outside_session(server):
    """A session in the database postgres, once a server that has crashed is back.

    Connections are most of a small test's cost, so one serves for as long as it lasts.
    """
    def connect():
        with suppress(psycopg.OperationalError):
            return server.connect()

    with suppress(KeyError, psycopg.OperationalError):
        outside_sessions[server].sql("SELECT")
        return outside_sessions[server]
    outside_sessions[server] = Session(until(connect))
    return outside_sessions[server]


def assert_no_trouble(log, tolerated=()):
    trouble = [line for line in log.splitlines()
               if TROUBLE.search(line) and not any(text in line for text in tolerated)]
    assert not trouble, "\n".join(trouble)


@contextmanager
def database(server, options="", before=lambda outside: None, after=lambda outside: None):
    """A database whose test fails if the server logs trouble meanwhile."""
    start = server.log_size()
    outside = outside_session(server)
    before(outside)
    db = Database(server, options, outside)
    try:
        yield db
    finally:
        try:
            outside = outside_session(server)
            db.drop(outside)
            after(outside)
        finally:
            assert_no_trouble(server.log(start), db.tolerated)


@pytest.fixture(scope="session")
def server():
    with Twin(SETTINGS) as cluster:
        with cluster.connect() as conn:
            conn.execute("CREATE EXTENSION pushidx")
            # This leaves fewer files to copy, and no hint bits for each copy to set.
            conn.execute("VACUUM FULL " + Session(conn).value(CATALOGS))
        # A new session writes the file from which later ones fill their relation caches.
        with cluster.connect() as conn:
            conn.execute("CREATE DATABASE ready_made TEMPLATE postgres STRATEGY file_copy "
                         "ALLOW_CONNECTIONS false")
        yield cluster


@pytest.fixture
def db(server, request):
    """Whatever the test does, dropping its database must give back all memory, spools and slots.

    Parametrise it indirectly to give options to CREATE DATABASE.
    """
    held = "SELECT *, ARRAY(SELECT slot_name FROM pg_replication_slots) FROM pushidx.memory_usage()"
    at_first = []

    def before(outside):
        outside.sql("".join(f"DROP ROLE IF EXISTS {r}; CREATE ROLE {r} LOGIN;" for r in ROLES))
        at_first.extend(outside.sql(held))

    def after(outside):
        try:
            until(lambda: outside.sql(held) == at_first, timeout=10)
        except TimeoutError:
            assert outside.sql(held) == at_first

    with database(server, getattr(request, "param", READY_MADE), before, after) as db:
        yield db


@pytest.fixture
def private_db(request):
    """A database on a server of its own; the parameter holds the arguments of Cluster."""
    arguments = dict(request.param)
    with Twin({**SETTINGS, **arguments.pop("settings", {})}, **arguments) as cluster:
        with database(cluster) as db:
            yield db


@pytest.fixture
def launch():
    """Starts a further server, which lasts until the test ends and must log no trouble either."""
    with ExitStack() as stack:
        def enter(cluster):
            stack.enter_context(cluster)
            stack.callback(lambda: assert_no_trouble(cluster.log()))
            return cluster

        yield enter


@pytest.fixture
def orders(db):
    """A watched table of three rows, with its decoder running."""
    db.sql("""
        CREATE TABLE orders (id int PRIMARY KEY, tenant int, status text, amount int);
        INSERT INTO orders VALUES (1, 1, 'open', 10), (2, 1, 'closed', 20), (3, 2, 'open', 30);
        SELECT pushidx.watch('orders')""")
    db.call("sync")


@pytest.fixture
def durable(db, orders):
    """The durable channel c."""
    db.call("create_channel", "c", durable=True)
