"""What the tests of each way to install have in common."""

import os
import shutil
import subprocess

import numpy

from client import Session
from staging import SOURCE

# The package is built as it ships. For the others, what the compiler makes is not the point.
QUICKLY = "COPT=-O0 -g0"
INLINABLE = [f"src/predicate/{name}" for name in ("near", "overlap", "within")]


def run(*command, cwd=None, fails=False):
    """Run a command with none of the settings that the suite was started with."""
    env = {name: value for name, value in os.environ.items()
           if not name.startswith(("GIT_", "MAKE", "PG_CONFIG", "DEB"))}
    done = subprocess.run(command, cwd=cwd, env=env | {"GIT_CONFIG_GLOBAL": os.devnull}, text=True,
                          stdin=subprocess.DEVNULL, capture_output=True)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def commit_working_tree(directory):
    """Returns a repository of its own, with that one commit."""
    path = directory / "pushidx"
    shutil.copytree(SOURCE, path, ignore=shutil.ignore_patterns(".git"))
    run("git", "init", cwd=path)
    run("git", "add", ".", cwd=path)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test", cwd=path)
    return path


def check_main_job(server):
    db = Session(server.connect())
    db.sql("CREATE EXTENSION pushidx; CREATE TABLE items (id int PRIMARY KEY, v real[])")
    assert db.sql("""SELECT FROM pg_extension_update_paths('pushidx') JOIN pg_extension
        ON (extname, extversion) = ('pushidx', target) WHERE source = '0.1.0' AND path > ''""")
    vectors = numpy.random.default_rng(1).normal(size=(200, 16)).astype("f4")
    db.conn.cursor().executemany("INSERT INTO items VALUES (%s, %s)", enumerate(vectors.tolist()))

    db.sql("CREATE INDEX ON items USING pushidx (v real_l2_ops); SET enable_seqscan = off")
    search = "SELECT id FROM items ORDER BY v <-> %s::real[] LIMIT 5"
    assert "items_v_idx" in str(db.column(f"EXPLAIN {search}", vectors[7].tolist()))
    nearest = numpy.linalg.norm(vectors - vectors[7], axis=1).argsort()[:5]
    assert db.column(search, vectors[7].tolist()) == nearest.tolist()

    db.call("watch", "items")
    sub = db.live("items", "id < $1", [3], columns=["id"])
    db.sql("DELETE FROM items WHERE id IN (1, 100); INSERT INTO items VALUES (-1)")
    assert sub.news() == "remove 1, add -1"
    assert all(db.column("SELECT ok FROM pushidx.check_setup()"))
