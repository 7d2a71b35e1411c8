"""What the tests of durable channels share: ways to lose a process, a server or a database."""

import os
import signal
import subprocess
from contextlib import contextmanager

from client import Session, until
from cluster import Cluster, Standby

TORTURE = os.environ.get("PUSHIDX_TORTURE") == "1"
ROWS = "add 1, add 2, add 3, ready"


def subscribe(session, filter=None, params=None, **options):
    return session.subscribe("orders", filter, params, **{"channel": "c", **options})


def live(session, filter=None, params=None, **options):
    return session.live("orders", filter, params, **{"channel": "c", **options})


def insert(db, first, count=1, tenant=1, width=1):
    db.sql("INSERT INTO orders SELECT n, %s, repeat('x', %s), n FROM generate_series(%s, %s) n",
           tenant, width, first, first + count - 1)


def adds(first, count):
    return ", ".join(f"add {key}" for key in range(first, first + count))


def since_reset(sub):
    """The news that follow the last reset, or all of them if there was none."""
    words = sub.news().split(", ")
    resets = [n for n, word in enumerate(words) if word.startswith("reset")]
    return ", ".join(words[resets[-1] + 1:] if resets else words)


def after_reset(sub):
    """The news that follow a reset, which there must be."""
    news = since_reset(sub)
    assert "reset" in [event.op for event in sub.events], news
    return news


def stored_tables(db):
    tables = db.column("""SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p')
        AND relnamespace = 'pushidx'::regnamespace AND relname LIKE 'durable%'""")
    assert tables
    return tables


def worker(db, kind):
    """Wait for a worker, and return its process id."""
    return until(lambda: db.oracle.column("""SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = %s""", f"pushidx {kind}"))[0]


def await_pause(db):
    """Wait for a worker to be held at a fault point, and return its process id."""
    return until(lambda: db.oracle.column("""
        SELECT pid FROM pg_stat_activity LEFT JOIN pushidx.workers w USING (pid)
        WHERE datname = current_database() AND backend_type LIKE 'pushidx%'
          AND (wait_event = 'PgSleep' OR w.state = 'paused')"""))[0]


def pause(db, point):
    """Hold the next worker that gets to a fault point."""
    db.call("sync")
    db.configure(faults=f"pause_{point}")
    if point == "decoder":
        db.decoder("paused")


@contextmanager
def paused(db, point):
    pause(db, point)
    yield
    db.configure(faults=None)


def write_setting(server, name, value):
    """ALTER SYSTEM for a server that may be down. None resets."""
    file = server.datadir / "postgresql.auto.conf"
    lines = [line for line in file.read_text().splitlines() if not line.startswith(f"{name} ")]
    file.write_text("\n".join(lines + [f"{name} = '{value}'"] * (value is not None)) + "\n")


def signal_postmaster(server, signum=signal.SIGHUP):
    pid = int((server.datadir / "postmaster.pid").read_text().split()[0])
    os.kill(pid, signum)
    return pid


def reconnect(db):
    """The superuser's new session takes over the folds of all earlier ones."""
    folds = [sub for session in (db, *db.sessions) for sub in session.subscriptions.values()]
    db.disconnect()
    db.sessions.clear()
    db.reconnect()
    db.oid = db.value("SELECT oid FROM pg_database WHERE datname = current_database()")
    adopt(db, folds)


def adopt(session, subs):
    for sub in subs:
        session.subscriptions[sub.id], sub.session = sub, session
    return session


def restart(db, mode="fast", faults=None, **settings):
    db.server.stop(mode)
    for name, value in {"pushidx.faults": faults, **settings}.items():
        write_setting(db.server, name, value)
        db.changed.add(name)
    db.server.start()
    reconnect(db)


def crash(db, **options):
    restart(db, "immediate", **options)


def run(server, program, *args):
    """Run a client program, which must have nothing to complain of."""
    done = subprocess.run([server.bin(program), *args], env=server.environment(), text=True,
                          stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def recreate(db):
    """Put an empty database in this one's place."""
    db.disconnect()
    db.outside(f"DROP DATABASE {db.name} WITH (FORCE)")
    db.outside(f"CREATE DATABASE {db.name}")


def dump(db, *options):
    path = db.server.directory / f"{db.name}.dump"
    run(db.server, "pg_dump", "--no-sync", "-f", path, *options, db.name)
    return path


def dump_and_restore(db):
    archive = dump(db, "-Fc")
    recreate(db)
    run(db.server, "pg_restore", "-d", db.name, archive)
    reconnect(db)


def take_over(server, db, *subs, dbname=None):
    """A session on a copy of the database, which goes on with these folds."""
    db.sessions.append(Session(server.connect(dbname or db.name)))
    return adopt(db.sessions[-1], subs)


class Backup(Standby):
    """A primary started from a base backup."""

    def _fill_datadir(self):
        super()._fill_datadir()
        (self.datadir / "standby.signal").unlink()


class Upgraded(Cluster):
    """Made by pg_upgrade from a server that is stopped. `mirror` has the new version."""

    def __init__(self, origin, mirror=None, options=(), settings=None):
        mirror = mirror or origin.mirror
        # The two must agree on checksums, which are the default from 18 on.
        checksums = ["--no-data-checksums"] if origin.version < 18 <= mirror.version else []
        super().__init__(origin._settings | (settings or {}), initdb_args=checksums, mirror=mirror)
        self.origin, self.options = origin, options

    def _create(self):
        super()._create()
        self._run("pg_upgrade", "-b", self.origin.mirror.directory("bindir"),
                  "-B", self.mirror.directory("bindir"), "-d", self.origin.datadir,
                  "-D", self.datadir, "--socketdir", self.directory, "-U", "postgres", "--no-sync",
                  *self.options)

    def log(self):
        """If pg_upgrade has failed, it has left the log of the servers that it ran."""
        left = self.datadir.glob("pg_upgrade_output.d/*/log/pg_upgrade_server.log")
        return "".join(path.read_text() for path in left) + super().log()
