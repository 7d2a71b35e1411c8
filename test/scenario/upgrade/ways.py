"""The release's server with all the samples in it, and the ways from there to the working tree.

To try another way, add a function to WAYS.  Each gets a new copy of what the release stored.
"""

import copy
import subprocess
from contextlib import ExitStack, contextmanager

from catalog import privileges
from client import Session, until
from cluster import Cluster
from commits import LAST_RELEASE, LAST_VERSION, stage_commit
from conftest import ROLES, SETTINGS, assert_no_trouble
from outages import run, write_setting
from samples import SAMPLES, add_vectors, has_pgvector

UPDATE = "ALTER EXTENSION pushidx UPDATE"


def create_roles(db):
    db.sql("".join(f"CREATE ROLE {role} LOGIN;" for role in ROLES))


def create_extensions(db):
    db.sql("CREATE EXTENSION pushidx")
    if has_pgvector(db):
        db.sql("CREATE EXTENSION pushidx_pgvector CASCADE")


class Release(Cluster):
    """A server that ran the release and has stopped, with its dumps.

    The database postgres has the samples.  The databases bare and closed have only the extensions,
    and in the second a DBA has taken all their objects from PUBLIC and given them to alice.
    """

    def __init__(self):
        # What it stores does not depend on the optimizer, which would take most of the time.
        super().__init__(SETTINGS, mirror=stage_commit(LAST_RELEASE, "-O0 -g0"))
        self.samples = {sample.name: sample for sample in copy.deepcopy(SAMPLES)}

    def copy_empty_database(self, db):
        for name in "bare", "closed":
            db.sql(f"CREATE DATABASE {name} TEMPLATE postgres")
        with self.connect("closed") as conn:
            for kind in "ROUTINES", "TABLES", "SEQUENCES":
                conn.execute(f"""REVOKE ALL ON ALL {kind} IN SCHEMA pushidx FROM PUBLIC;
                                 GRANT ALL ON ALL {kind} IN SCHEMA pushidx TO alice""")
            self.closed_privileges = privileges(Session(conn), internal=False)
        run(self, "pg_dump", "--no-sync", "-f", self.directory / "closed", "closed")

    def fill(self):
        self.db = db = Session(self.connect())
        create_roles(db)
        create_extensions(db)
        self.copy_empty_database(db)
        assert LAST_VERSION == db.value(
            "SELECT extversion FROM pg_extension WHERE extname = 'pushidx'")
        for sample in self.samples.values():
            sample.create(db)
        for sample in self.samples.values():
            sample.store(db)

        db.call("sync")
        self.configure({"pushidx.faults": "pause_decoder"})
        until(lambda: db.sql("SELECT FROM pushidx.workers WHERE state = 'paused'"))
        for sample in self.samples.values():
            sample.interrupt(db)
        for format in "plain", "custom":
            run(self, "pg_dump", "--no-sync", f"--format={format}", "-f", self.directory / format)
        run(self, "pg_dump", "--no-sync", "--inserts", "-f", self.directory / "inserts")
        db.conn.close()
        self.stop()
        write_setting(self, "pushidx.faults", None)


class Successor(Cluster):
    """A server that runs the working tree, on a copy of the release's data or on none."""

    def __init__(self, release, in_place, settings=None):
        super().__init__(SETTINGS | (settings or {}))
        self.release, self.in_place = release, in_place
        self.restored = False
        self.complaints = ""    # of the programs that restored it
        # The samples' subscriptions will be given sessions of this server.
        self.samples = copy.deepcopy(release.samples, {id(release.db): None})

    def _fill_datadir(self):
        if self.in_place:
            subprocess.run(["cp", "-a", self.release.datadir, self.datadir], check=True)
        else:
            super()._fill_datadir()

    @contextmanager
    def session(self, dbname="postgres"):
        with self.connect(dbname) as conn:
            yield Session(conn)

    def work(self):
        with self.session() as db:
            for sample in self.samples.values():
                sample.work(db)

    def update(self):
        with self.session() as db:
            db.sql(f"SET lock_timeout = '30s'; {UPDATE}")
            assert db.notices == []

    def restore(self, program, *arguments):
        """An error is noted and passed over, so that the samples show what it has cost."""
        self.restored = True
        self.complaints += subprocess.run(
            [self.bin(program), "--dbname=postgres", *arguments], env=self.environment(),
            stdin=subprocess.DEVNULL, capture_output=True, text=True).stderr


@contextmanager
def successor(release, in_place=True, **settings):
    with Successor(release, in_place, settings) as server:
        if not in_place:
            with server.session() as db:
                create_roles(db)
        yield server
        assert_no_trouble(server.log())


def in_place(start):
    server = start()
    server.work()
    server.update()
    return server


def in_place_with_mishaps(start):
    """An update is rolled back, a refit comes due, and the server crashes before and after."""
    server = start()
    with server.session() as db:
        with db.conn.transaction(force_rollback=True):
            db.sql(UPDATE)
        db.sql("""CREATE TABLE drifting (id int, v real[]);
                  CREATE INDEX drifting_idx ON drifting USING pushidx (v) WITH (method = ivf)""")
        add_vectors(db, "drifting", 1, 400)
        until(lambda: db.value("SELECT max(lists) FROM pushidx.index_info('drifting_idx')"))
    server.work()
    server.stop("immediate")
    server.start()
    server.update()
    server.samples["steps"].crashed_in_load = True
    server.stop("immediate")
    server.start()
    return server


def in_place_without_preloading(start):
    """The update is run in the replica's role, too."""
    server = start(shared_preload_libraries="")
    server.work()
    with server.session() as db:
        db.sql(f"SET session_replication_role = replica; {UPDATE}")
    server.stop()
    write_setting(server, "shared_preload_libraries", "pushidx")
    server.start()
    return server


def in_place_and_then_dumped(start):
    """The dump waits for the decoder, so that it is certain which events it has."""
    origin = in_place(start)
    with origin.session() as db:
        db.call("sync")
    for sample in origin.samples.values():
        sample.caught_up = True
    run(origin, "pg_dump", "--no-sync", "-f", origin.directory / "dump")
    server = start(in_place=False)
    server.samples = origin.samples
    server.restore("psql", "-Xq", "-f", origin.directory / "dump")
    return server


def plain_dump(start):
    server = start(in_place=False)
    server.restore("psql", "-Xq", "-f", server.release.directory / "plain")
    server.work()
    return server


def inserts_in_the_replicas_role(start):
    server = start(in_place=False)
    server.restore("psql", "-Xq", "-c", "SET session_replication_role = replica",
                   "-f", server.release.directory / "inserts")
    server.work()
    return server


def parallel_restore(start):
    """In two runs, as the manual advises for saved states."""
    server = start(in_place=False)
    archive = server.release.directory / "custom"
    server.restore("pg_restore", "-j3", "--section=pre-data", "--section=data", archive)
    server.restore("pg_restore", "-j3", "--section=post-data", archive)
    server.work()
    return server


WAYS = [in_place, in_place_with_mishaps, in_place_without_preloading, in_place_and_then_dumped,
        plain_dump, inserts_in_the_replicas_role, parallel_restore]


@contextmanager
def upgraded(release, way):
    with ExitStack() as servers:
        yield way(lambda **options: servers.enter_context(successor(release, **options)))
