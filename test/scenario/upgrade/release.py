"""The last release, built from its commit."""

import fcntl
import shutil
import subprocess

from staging import SOURCE, Mirror, build_directory, pg_config_program, stage

VERSION = "0.1.0"
COMMIT = "e1925bc1c9f12c3eda68825c36cedbfe70990cd6"


def build(directory):
    archive = subprocess.run(["git", "-C", SOURCE, "archive", COMMIT], capture_output=True)
    if archive.returncode != 0:
        raise RuntimeError(f"The upgrade test builds commit {COMMIT}, so it needs a clone with its "
                           f"history: try git fetch --unshallow.\n{archive.stderr.decode()}")
    tree = directory / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    # What it stores does not depend on the optimizer, which would take most of the time.
    Mirror(pg_config_program(), tree / "installed").make(
        "install", "with_llvm=no", "COPT=-O0 -g0", cwd=tree)
    (tree / "installed").rename(directory / "installed")
    shutil.rmtree(tree)


def install(mirror):
    """The build is made once for each server, and kept."""
    directory = build_directory(COMMIT, mirror.config())
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "installed").exists():
            build(directory)
    shutil.copytree(directory / "installed", mirror.root, dirs_exist_ok=True)


def stage_release():
    return stage(pg_config_program(), install)
