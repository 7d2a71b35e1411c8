"""From the archive, the Debian package or a clone, pushidx installs and does its main job."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy
import pytest

from client import Session
from cluster import Cluster
from staging import SOURCE, pg_config_of, stage

pytestmark = pytest.mark.timeout(600)   # most of them compile pushidx

DEBIAN = "/usr/bin/pg_config"
# The package is built as it ships. For the others, what the compiler makes is not the point.
QUICKLY = "COPT=-O0 -g0"


def run(*command, cwd=None, fails=False):
    """Run a command with none of the settings that the suite was started with."""
    env = {name: value for name, value in os.environ.items()
           if not name.startswith(("GIT_", "MAKE", "PG_CONFIG", "DEB"))}
    done = subprocess.run(command, cwd=cwd, env=env | {"GIT_CONFIG_GLOBAL": os.devnull}, text=True,
                          stdin=subprocess.DEVNULL, capture_output=True)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, in a repository of its own."""
    path = tmp_path_factory.mktemp("repository") / "pushidx"
    shutil.copytree(SOURCE, path, ignore=shutil.ignore_patterns(".git"))
    run("git", "init", cwd=path)
    run("git", "add", ".", cwd=path)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test", cwd=path)
    return path


@pytest.fixture(scope="module")
def unpack(repository, tmp_path_factory):
    """Unpacks the archive in a new place, and returns its only folder."""
    archive = repository / run("make", "-s", "dist", cwd=repository).strip()
    assert run("git", "status", "--porcelain", cwd=repository) == ""

    def unpack():
        place = tmp_path_factory.mktemp("archive")
        run("unzip", archive, cwd=place)
        folder, = place.iterdir()
        assert folder.name == archive.stem
        return folder

    return unpack


@pytest.fixture(scope="module")
def package(unpack):
    tree = unpack()
    before = files(tree)
    run("make", "deb", cwd=tree)
    made, = files(tree) - before
    return tree / made


@pytest.fixture(scope="module")
def packaged(package):
    return stage(DEBIAN, lambda mirror: run("dpkg-deb", "-x", package, mirror.root))


def check_main_job(server):
    db = Session(server.connect())
    db.sql("CREATE EXTENSION pushidx; CREATE TABLE items (id int PRIMARY KEY, v real[])")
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


def test_the_archive_describes_itself(unpack):
    tree = unpack()
    meta = json.loads((tree / "META.json").read_text())
    assert meta.keys() >= {"abstract", "maintainer", "license", "provides", "meta-spec"}
    assert tree.name == f"{meta['name']}-{meta['version']}"
    controls = {path.stem: re.search("default_version = '(.*)'", path.read_text())[1]
                for path in tree.rglob("*.control")}
    assert {name: part["version"] for name, part in meta["provides"].items()} == controls
    for part in meta["provides"].values():
        assert (tree / part["file"]).is_file() and (tree / part["docfile"]).is_file()
    assert "needs a git checkout" in run("make", "dist", cwd=tree, fails=True)


def test_the_archive_builds_in_place_without_clang(unpack, launch):
    tree = unpack()
    sources = files(tree)

    def install(mirror):
        def make(*targets):
            mirror.make(*targets, QUICKLY, "CLANG=/nonexistent/clang", cwd=tree)

        make("install")
        assert {path.suffix for path in files(mirror.root)} == {".so", ".control", ".sql"}
        make("uninstall")
        assert not files(mirror.root)
        make("install")
        make("clean")
        assert files(tree) == sources

    check_main_job(launch(Cluster(mirror=stage(DEBIAN, install))))


def test_a_clone_builds_in_another_directory(repository, tmp_path, launch):
    clone, build = tmp_path / "clone", tmp_path / "build"
    run("git", "clone", repository.as_uri(), clone)
    build.mkdir()
    mirror = stage(pg_config_of("18"), lambda mirror: mirror.make(
        "-f", clone / "Makefile", f"VPATH={clone}", "install", QUICKLY, cwd=build))
    assert run("git", "status", "--porcelain", "--ignored", cwd=clone) == ""
    check_main_job(launch(Cluster(mirror=mirror)))


def test_the_package_installs(package, packaged, launch, tmp_path):
    name, server = f"postgresql-{packaged.version}-pushidx", f"postgresql-{packaged.version}"
    assert run("dpkg-deb", "-f", package, "Package") == f"{name}\n"
    depends = run("dpkg-deb", "-f", package, "Depends")
    assert re.fullmatch(rf"{server}, libc6 \(>= [\d.]+\)\n", depends)
    for line in run("dpkg-deb", "-c", package).splitlines():
        assert re.match(r"(drwxr-xr-x|-rw-r--r--|-rwxr-xr-x) root/root ", line)

    run("dpkg-deb", "-R", package, tmp_path / "raw")
    sums = dict(line.split()[::-1] for line in (tmp_path / "raw/DEBIAN/md5sums").open())
    usr = tmp_path / "raw/usr"
    assert sums == {f"usr/{path}": hashlib.md5((usr / path).read_bytes()).hexdigest()
                    for path in files(usr)}
    assert files(usr / "share/doc" / name) >= {
        *map(Path, ("copyright", "changelog.Debian.gz", "README.md", "docs/install.md"))}
    check_main_job(launch(Cluster(mirror=packaged)))


def test_no_package_is_made_for_a_server_that_is_not_debians(unpack):
    assert "is not Debian's" in run("make", "deb", f"PG_CONFIG={pg_config_of('18')}",
                                    cwd=unpack(), fails=True)


def test_the_jit_imports_the_bitcode_and_gives_the_same_results(packaged, launch):
    server = launch(Cluster({"jit": "off"}, mirror=packaged))
    db = Session(server.connect())
    db.sql("""CREATE EXTENSION pushidx; SELECT setseed(0.5);
        CREATE TABLE pairs AS SELECT
            ARRAY(SELECT random() - 0.5 FROM generate_series(n, n + 36))::real[] a,
            ARRAY(SELECT random() - 0.5 FROM generate_series(n, n + 36))::real[] b,
            point(random() * 180, random() * 90) p, point(random() * -180, random() * -90) q,
            ARRAY[n % 3, n % 5] s, ARRAY[n % 2, n % 7] t, random() x, random() y
        FROM generate_series(1, 500) n""")
    query = """SELECT a <-> b, a <=> b, a <#> b, pushidx.similar(a, b, 0.1),
        pushidx.distance_km(p, q), pushidx.near(p, q, 12000), pushidx.jaccard(s, t),
        pushidx.overlap(s, t, 0.3), pushidx.within(x, y, 0.3) FROM pairs"""
    interpreted = db.conn.execute(query).fetchall()

    db.sql("""SET jit = on; SET jit_above_cost = 0; SET jit_inline_above_cost = 0;
              SET jit_optimize_above_cost = 0; SET jit_dump_bitcode = on""")
    assert db.conn.execute(query).fetchall() == interpreted

    # The plan says only that inlining was tried. The dump shows what the JIT took from the bitcode.
    library = packaged.directory("pkglibdir")
    llvm = re.search("^LLVM_BINPATH = (.*)", (library / "pgxs/src/Makefile.global").read_text(),
                     re.MULTILINE)[1]

    def disassemble(module):
        return run(f"{llvm}/llvm-dis", module, "-o", "-")

    dump, = server.datadir.glob("*[0-9].bc")
    imported = re.findall(r"^define .* @(pushidx_\w+)\(", disassemble(dump), re.MULTILINE)
    assert {"pushidx_l2_distance", "pushidx_distance_km"} <= set(imported)
    # A fused multiply-add gives other results only on some processors, so look for the cause.
    for module in ("metric/distance.bc", "predicate/near.bc"):
        code = disassemble(library / "bitcode/pushidx/src" / module)
        assert " fmul " in code and "llvm.fmuladd" not in code
