"""A private, temporary PostgreSQL cluster running the working tree's pushidx.

The demo, the tests and the benchmarks all get their servers here.  PG_CONFIG picks the PostgreSQL.
"""

import fcntl
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from staging import SHM, Mirror, default_mirror

Connection = psycopg.Connection[Any]

PORT = "5432"  # only names the socket, in a directory of the cluster's own
DEFAULTS = {
    "listen_addresses": "",
    "port": PORT,
    "fsync": "off",
    "max_prepared_transactions": "20",
    "max_replication_slots": "20",
    "max_worker_processes": "24",
    "log_line_prefix": "%m [%p] %b: ",
}
PRELOAD = {"shared_preload_libraries": "pushidx", "wal_level": "logical"}

# In a container /dev/shm is often too small for the default, which check_setup() would report.
if SHM.is_dir() and 0 < (_shm := shutil.disk_usage(SHM).total) < 3 << 29:
    PRELOAD["pushidx.max_memory"] = f"{_shm >> 21}MB"

# libpq's variables are meant for the user's own servers, and could lead a client to one of them.
for _name in [name for name in os.environ if re.match("PG[A-Z]", name)]:
    del os.environ[_name]


class Cluster:
    """Entering creates and starts the cluster; leaving stops and removes it."""

    def __init__(self, settings: dict[str, str] | None = None, *, preload: bool = True,
                 initdb_args: Sequence[str] = (), mirror: Mirror | None = None) -> None:
        self.mirror = mirror or default_mirror()
        self.version = self.mirror.version
        self._settings = DEFAULTS | (PRELOAD if preload else {}) | (settings or {})
        self._initdb_args = initdb_args
        self._stage = self.mirror.root
        self._owner = _server_user()

    def __enter__(self) -> "Cluster":
        self.directory = Path(tempfile.mkdtemp(prefix="cluster-", dir=self._stage))
        self.datadir = self.directory / "data"
        self._logfile = self.directory / "server.log"
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        # An impatient second Ctrl-C must not leave a server behind.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            self._run("pg_ctl", "stop", "-D", self.datadir, "-m", "immediate", check=False)
        finally:
            for directory in (self.datadir.resolve(), self.directory):
                shutil.rmtree(directory, ignore_errors=True)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start(self) -> None:
        self._run("pg_ctl", "start", "-D", self.datadir, "-l", self._logfile)

    def stop(self, mode: str = "fast") -> None:
        """Stop the server, if it is running."""
        if self._run("pg_ctl", "status", "-D", self.datadir, check=False):
            self._run("pg_ctl", "stop", "-D", self.datadir, "-m", mode)

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash(self, pid: int) -> None:
        """Kill one of the server's processes with SIGKILL, and wait for the recovery to end."""
        def starts() -> int:
            return self.log().count("database system is ready to accept")

        before = starts()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: starts() > before, "the server to recover")

    def dsn(self, dbname: str = "postgres", user: str = "postgres") -> str:
        return make_conninfo(host=str(self.directory), port=PORT, dbname=dbname, user=user)

    def environment(self) -> dict[str, str]:
        """The environment in which psql and its kin connect to this cluster."""
        return dict(os.environ, PGHOST=str(self.directory), PGPORT=PORT, PGUSER="postgres")

    def connect(self, dbname: str = "postgres", user: str = "postgres",
                **kwargs: Any) -> Connection:
        kwargs.setdefault("autocommit", True)
        return psycopg.connect(self.dsn(dbname, user), **kwargs)

    def configure(self, settings: dict[str, str | None]) -> None:
        """Set each setting, or reset it if None, and return once the server has reloaded."""
        def loaded_at(conn: Connection) -> Any:
            return value(conn, "SELECT pg_conf_load_time()")

        def has_reloaded() -> bool:
            with self.connect() as fresh:
                return bool(loaded_at(fresh) != before)

        with self.connect() as conn:
            before = loaded_at(conn)
            conn.execute("LOAD 'pushidx'")  # or its settings are unknown, if it is not preloaded
            for name, setting in settings.items():
                conn.execute(sql.SQL("ALTER SYSTEM SET {} TO {}").format(
                    sql.Identifier(name), sql.DEFAULT if setting is None else setting))
            conn.execute("SELECT pg_reload_conf()")
        # The postmaster signals all its children before it starts another.
        wait_until(has_reloaded, "the server to reload its settings")

    def log(self, start: int = 0) -> str:
        """The server's log, from a position that log_size() has returned."""
        if not self._logfile.exists():
            return ""
        with self._logfile.open("rb") as file:
            file.seek(start)
            return file.read().decode(errors="replace")

    def log_size(self) -> int:
        return self._logfile.stat().st_size

    def bin(self, name: str) -> Path:
        return self.mirror.directory("bindir") / name

    def _create(self) -> None:
        if self._owner:
            os.chown(self.directory, self._owner.pw_uid, self._owner.pw_gid)
        self._fill_datadir()
        settings = {"unix_socket_directories": str(self.directory)} | self._settings
        with open(self.datadir / "postgresql.conf", "a") as conf:
            for name, setting in settings.items():
                quoted = str(setting).replace("\\", "\\\\").replace("'", "''")
                conf.write(f"{name} = '{quoted}'\n")

    def _fill_datadir(self) -> None:
        self._run("initdb", "-D", self.datadir, "--username=postgres", "--auth=trust", "--no-sync",
                  "--no-locale", "--encoding=UTF8", *self._initdb_args)

    def _run(self, program: str, *args: str | Path, check: bool = True) -> bool:
        """Run one of the server's programs as its user, and say whether it succeeded."""
        identity: dict[str, Any] = {}
        if self._owner:
            identity = dict(user=self._owner.pw_uid, group=self._owner.pw_gid, extra_groups=[])
        done = subprocess.run([self.bin(program), *args], cwd=self.directory, text=True,
                              stdin=subprocess.DEVNULL, capture_output=True, **identity)
        if check and done.returncode != 0:
            raise RuntimeError(f"{program} failed:\n{done.stdout[-2000:]}{done.stderr}"
                               f"{self.log()[-4000:]}")
        return done.returncode == 0


class Twin(Cluster):
    """A cluster that copies its files from one run of initdb, which is several times quicker.

    All twins of a mirror have one system identifier, so pushidx takes them for the same server.

    The files are in memory if there is plenty.  Even without fsync, a process that replaces or
    removes a file on a disk can wait for seconds behind the writes of other clusters.
    """

    may_use_memory = True

    def _fill_datadir(self) -> None:
        assert not self._initdb_args
        original = self._stage / "initdb"
        with open(self._stage / "initdb.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not original.exists():
                super()._fill_datadir()
                self.datadir.rename(original)
        if self.may_use_memory and _has_plenty_of_memory():
            self.datadir.symlink_to(tempfile.mkdtemp(prefix=f"{self._stage.name}-", dir=SHM))
        subprocess.run(["cp", "-a", f"{original}/.", f"{self.datadir}/"], check=True)


class Standby(Cluster):
    """A hot standby that streams from a running cluster, and starts with its settings."""

    def __init__(self, primary: Cluster, settings: dict[str, str] | None = None) -> None:
        super().__init__(primary._settings | (settings or {}), preload=False, mirror=primary.mirror)
        self._primary = primary

    def catch_up(self) -> None:
        """Wait until it has replayed all that the primary has done so far."""
        with self._primary.connect() as primary:
            # Its commit flushes whatever came before it.
            end = value(primary, "SELECT pg_logical_emit_message(true, 'test', '')")

        def replayed() -> Any:
            try:
                with self.connect() as conn:
                    return value(conn, "SELECT pg_last_wal_replay_lsn() > %s", [end])
            except psycopg.OperationalError:
                # A conflict with the replay may end the connection without a word.  A crash would
                # too, but that shows in the log.
                return False

        wait_until(replayed, "the standby to catch up")

    def _fill_datadir(self) -> None:
        self._run("pg_basebackup", "-D", self.datadir, "-d", self._primary.dsn(), "--no-sync",
                  "--checkpoint=fast", "--write-recovery-conf", "--no-manifest")


def _has_plenty_of_memory() -> bool:
    """Are 8 GB free, both in /dev/shm and in the machine?  The former may promise too much."""
    try:
        available, = re.findall(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
        return min(shutil.disk_usage(SHM).free, int(available) << 10) >= 8 << 30
    except (OSError, ValueError):
        return False


def _server_user() -> pwd.struct_passwd | None:
    """Whom to run the server as, if not as ourselves: it refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def value(conn: Connection, query: str, params: Sequence[Any] | None = None) -> Any:
    """The first column of the query's first row, or None if there is no row."""
    row = conn.execute(query, params).fetchone()
    return None if row is None else row[0]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)


def run_program(main: Callable[[], int]) -> NoReturn:
    """Run a program that uses clusters, so that they go even if a signal ends it."""
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
