"""From the archive or the Debian package, pushidx installs and does its main job."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from client import Session
from cluster import Cluster
from installing import INLINABLE, QUICKLY, check_main_job, commit_working_tree, run
from staging import pg_config_of, stage

pytestmark = pytest.mark.timeout(600)   # most of them compile pushidx

DEBIAN = "/usr/bin/pg_config"


def files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    """Unpacks the archive in a new place, and returns its only folder."""
    repository = commit_working_tree(tmp_path_factory.mktemp("repository"))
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
    assert (tree / "CHANGELOG.md").is_file()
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
        *map(Path, ("copyright", "changelog.gz", "changelog.Debian.gz", "CHANGELOG.md", "README.md",
                    "docs/install.md"))}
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
    assert "pushidx_distance_km" in imported
    bitcode = library / "bitcode/pushidx"
    assert files(bitcode) == {Path(f"{module}.bc") for module in INLINABLE}
    # A fused multiply-add gives other results only on some processors, so look for the cause.
    code = disassemble(bitcode / "src/predicate/near.bc")
    assert " fmul " in code and "llvm.fmuladd" not in code
