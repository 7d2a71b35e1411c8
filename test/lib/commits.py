"""Earlier commits of pushidx, built from git and staged like the working tree."""

import fcntl
import shutil
import subprocess
from pathlib import Path

from staging import SOURCE, Mirror, build_directory, pg_config_program, stage

LAST_RELEASE = "e1925bc1c9f12c3eda68825c36cedbfe70990cd6"
LAST_VERSION = "0.1.0"


def stage_commit(commit: str, copt: str = "") -> Mirror:
    """A mirror with that commit installed.  Its build is made once for each server, and kept."""
    def install(mirror: Mirror) -> None:
        directory = build_directory(commit, mirror.config(), copt)
        with open(directory / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (directory / "installed").exists():
                _build(commit, copt, directory)
        shutil.copytree(directory / "installed", mirror.root, dirs_exist_ok=True)

    return stage(pg_config_program(), install)


def _build(commit: str, copt: str, directory: Path) -> None:
    archive = subprocess.run(["git", "-C", SOURCE, "archive", commit], capture_output=True)
    if archive.returncode != 0:
        raise RuntimeError(f"Building commit {commit} needs a clone with its history: "
                           f"try git fetch --unshallow.\n{archive.stderr.decode()}")
    tree = directory / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    Mirror(pg_config_program(), tree / "installed").make(
        "install", "with_llvm=no", f"COPT={copt}", cwd=tree)
    (tree / "installed").rename(directory / "installed")
    shutil.rmtree(tree)
