"""Builds the working tree and stages it in a private mirror of a PostgreSQL installation.

The server finds extensions relative to its own executable.  So the mirror holds a copy of that
executable, pushidx's files, and links to everything else; the installation is never written to.
"""

import atexit
import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

# Not TMPDIR: the server's user must be able to reach it, and a socket's path must be short.
TMP = Path("/tmp")
SHM = Path("/dev/shm")


@functools.cache
def pg_config_program() -> str:
    """PG_CONFIG if it is set, else Debian's, else the one on PATH."""
    name = os.environ.get("PG_CONFIG") or shutil.which("/usr/bin/pg_config") or "pg_config"
    found = shutil.which(name)
    if found is None:
        raise SystemExit(f"{name} not found: set PG_CONFIG to the pg_config of PostgreSQL 15 to 18")
    return os.path.abspath(found)


def pg_config_of(server: str) -> str:
    """The pg_config of one of server.sh's servers, which is fetched if need be."""
    return subprocess.check_output([SOURCE / "test/server.sh", server], text=True).strip()


@functools.cache
def _ask(program: str, *options: str) -> str:
    return subprocess.check_output([program, *options], text=True).strip()


def pg_config(*options: str) -> str:
    return _ask(pg_config_program(), *options)


@dataclass(frozen=True)
class Mirror:
    """The installation of the pg_config `program`, as it is mirrored under `root`."""

    program: str
    root: Path

    def config(self, *options: str) -> str:
        return _ask(self.program, *options)

    @property
    def version(self) -> int:
        return int(re.findall(r"\d+", self.config("--version"))[0])

    def directory(self, name: str) -> Path:
        """Its copy of a directory that pg_config knows, such as "bindir"."""
        return self.root / self.config(f"--{name}").lstrip("/")

    def make(self, *args: str | Path, cwd: Path) -> None:
        """Run make for this installation, with the mirror as DESTDIR."""
        # A conda environment keeps its compiler beside the server.
        path = f"{os.environ['PATH']}:{self.config('--bindir')}"
        made = subprocess.run(
            ["make", "-s", f"-j{os.cpu_count() or 1}", f"PG_CONFIG={self.program}",
             f"DESTDIR={self.root}", *args], cwd=cwd, env=dict(os.environ, MAKEFLAGS="", PATH=path))
        if made.returncode != 0:
            raise RuntimeError("could not build pushidx")


def install_working_tree(mirror: Mirror) -> None:
    build = build_directory(SOURCE, mirror.config(), os.environ.get("COPT"))
    with open(build / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # By way of a link, because make cannot cope with spaces in the tree's path.
        if not (build / "tree").is_symlink():
            (build / "tree").symlink_to(SOURCE)
        mirror.make("-f", "tree/Makefile", "install", "with_llvm=no", cwd=build)


def stage(program: str, install: Callable[[Mirror], object] = install_working_tree) -> Mirror:
    """A new mirror, which lasts as long as this process.  `install` puts pushidx's files in it."""
    mirror = Mirror(program, Path(tempfile.mkdtemp(prefix="pushidx-", dir=TMP)))
    atexit.register(_remove, mirror.root)
    install(mirror)
    _link_installation(mirror)
    subprocess.run(["chmod", "-R", "a+rX", mirror.root], check=True)
    return mirror


def default_mirror() -> Mirror:
    """The working tree on PG_CONFIG's server.  It serves this process and all that it starts."""
    if "PUSHIDX_STAGE" not in os.environ:
        os.environ["PUSHIDX_STAGE"] = str(stage(pg_config_program()).root)
    return Mirror(pg_config_program(), Path(os.environ["PUSHIDX_STAGE"]))


def stage_directory() -> Path:
    return default_mirror().root


def _remove(root: Path) -> None:
    """Remove the mirror, and any cluster that a killed test process left running in it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for pidfile in root.glob("*/data/postmaster.pid"):
        with contextlib.suppress(OSError, IndexError):
            # A single-user server, as initdb runs, writes its PID negated.
            os.kill(abs(int(pidfile.read_text().split()[0])), signal.SIGQUIT)
            deadline = time.monotonic() + 10
            while pidfile.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
    for directory in (root, *SHM.glob(f"{root.name}-*")):
        shutil.rmtree(directory, ignore_errors=True)


def build_directory(*identity: object) -> Path:
    """A lasting directory of this user's, for what is built from those sources and settings."""
    parent = TMP / f"pushidx-build-{os.geteuid()}"
    parent.mkdir(mode=0o700, exist_ok=True)
    if parent.lstat().st_uid != os.geteuid():
        raise SystemExit(f"{parent} belongs to another user")
    build = parent / hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    build.mkdir(exist_ok=True)
    return build


def _link_installation(mirror: Mirror) -> None:
    def staged(directory: Path) -> Path:
        return mirror.root / directory.relative_to("/")

    bindir, libdir, pkglibdir, sharedir = (
        Path(mirror.config(f"--{name}")) for name in ("bindir", "libdir", "pkglibdir", "sharedir"))
    directories = [bindir, libdir, pkglibdir, sharedir, sharedir / "extension",
                   *pkglibdir.glob("bitcode")]
    for directory in directories:
        staged(directory).mkdir(parents=True, exist_ok=True)

    # A link would be resolved, and lead these two back to the installation.
    for program in ("postgres", "pg_ctl"):
        shutil.copy(bindir / program, staged(bindir))
    if (bindir.parent / "conda-meta").is_dir():
        for directory in (pkglibdir, sharedir):
            _repoint(staged(bindir) / "postgres", directory, staged(directory))

    for directory in directories:
        for entry in directory.iterdir():
            if not entry.name.startswith("pushidx") and not os.path.lexists(staged(entry)):
                staged(entry).symlink_to(entry)


def _repoint(executable: Path, old: Path, new: Path) -> None:
    """Move a compiled-in directory of a conda build, the way conda did when it installed it.

    Such a build cannot find its files relative to itself, but has room after each path.
    """
    padded = bytes(old).ljust(len(bytes(new)) + 1, b"\0")
    executable.write_bytes(executable.read_bytes().replace(padded, bytes(new) + b"\0"))
