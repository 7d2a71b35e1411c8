"""A small /dev/shm or a small disk is a limit like the others, and stops no process."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from client import LIMIT, fails, until
from cluster import Twin
from conftest import SETTINGS, database
from outages import adds, insert

MB = 1 << 20
SPOOLS = "base/pgsql_tmp"


class SmallCluster(Twin):
    """Runs in a mount namespace of its own, with Docker's /dev/shm and 8 MB for temporary files."""

    may_use_memory = False

    def start(self):
        spools = self.datadir / SPOOLS
        spools.mkdir(exist_ok=True)
        subprocess.run(
            ["unshare", "--mount", "--propagation", "private", "sh", "-ec", """
                mount -t tmpfs -o size=64m tmpfs /dev/shm
                mount -t tmpfs -o size=8m tmpfs "$1"
                shift; exec "$@" """, "sh", spools,
             "setpriv", f"--reuid={self._owner.pw_uid}", f"--regid={self._owner.pw_gid}",
             "--clear-groups", self.bin("pg_ctl"), "start", "-D", self.datadir, "-l",
             self._logfile], cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def inside(self, path):
        """A path as the server sees it."""
        pid = (self.datadir / "postmaster.pid").read_text().split()[0]
        return Path(f"/proc/{pid}/root") / (self.datadir / path).relative_to("/")

    def free(self, path):
        status = os.statvfs(self.inside(path))
        return status.f_bavail * status.f_frsize

    @contextmanager
    def filled(self, path):
        """Leave no room on one of the two file systems."""
        assert os.stat(self.inside(path)).st_dev != os.stat(self.datadir / path).st_dev
        with open(self.inside(path) / "ballast", "wb") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, self.free(path))
                yield
            finally:
                os.unlink(file.name)


@pytest.fixture(scope="module")
def small_server():
    probe = "unshare --mount --propagation private setpriv mount -t tmpfs tmpfs /dev/shm"
    if os.geteuid() != 0 or subprocess.run(probe, shell=True, capture_output=True).returncode != 0:
        pytest.skip("needs the right to make a mount namespace")
    settings = {"pushidx.max_memory": "1GB", "work_mem": "64MB"}
    with SmallCluster(SETTINGS | settings) as cluster:
        with cluster.connect() as conn:
            conn.execute("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
        yield cluster


@pytest.fixture
def db(small_server):
    """A database with an empty, watched table, whose decoder must last as long as the test."""
    with database(small_server) as db:
        db.sql("""CREATE TABLE orders (id int PRIMARY KEY, tenant int, status text, amount int);
                  GRANT SELECT ON orders TO PUBLIC; SELECT pushidx.watch('orders')""")
        db.call("sync")
        decoder = db.decoder().pid
        yield db
        assert db.decoder().pid == decoder


@pytest.fixture
def empty_heap(small_server):
    """Earlier tests may have left segments with room in them."""
    small_server.restart()


def advice(db):
    return db.column("SELECT advice FROM pushidx.check_setup() WHERE NOT ok")


def test_a_backlog_past_dev_shm_is_reset(db):
    hog = db.connect("alice").live("orders", "id >= 100", initial=False)
    modest = db.connect("bob").live("orders", "id < 100")
    least = 64 * MB
    for n in range(12):
        insert(db, 100 + n * 60, 60, width=100_000)
        insert(db, n)
        db.call("sync")
        least = min(least, db.server.free("/dev/shm"))
    assert least >= 16 * MB and modest.news() == adds(0, 12)
    assert db.value("SELECT resets FROM pushidx.channels WHERE owner = 'alice'::regrole") > 0
    assert hog.session.peek(max_events=1)[0].op == "reset"


def test_check_setup_names_dev_shm(db):
    text, = advice(db)
    assert "/dev/shm" in text and "pushidx.max_memory = '32MB'" in text
    db.configure(max_memory="32MB")
    assert not advice(db)


@pytest.mark.slow
def test_subscriptions_past_dev_shm_are_refused(db):
    alice = db.connect("alice")
    with fails(LIMIT, "/dev/shm"):
        for n in range(1000):
            alice.subscribe("orders", "status = $1", [f"{n:200000}"], initial=False)
    assert db.connect("bob").subscribe("orders").news() == "ready"


@pytest.mark.slow
def test_routing_goes_on_when_others_have_filled_dev_shm(empty_heap, db):
    alice, bob = db.connect("alice"), db.connect("bob")
    hog, modest = alice.live("orders", "id >= 100", initial=False), bob.live("orders", "id < 100")
    bob.call("create_channel", "c", durable=True)
    stored = bob.live("orders", "id = 99", channel="c")
    with db.server.filled("/dev/shm"):
        for n in range(6):
            insert(db, 100 + n * 500, 500, width=4000)
            insert(db, n)
        assert modest.news() == adds(0, 6) and "reset overflow" in hog.news()
        modest.unsubscribe()
        insert(db, 99, width=3 * MB)
        assert stored.news() == "add 99"
        assert "'32MB'" not in advice(db)[0]
    assert "'32MB'" in advice(db)[0]


def test_a_load_past_the_disk_ends_alone(db):
    insert(db, 100, 100, width=100_000)
    alice, bob = db.connect("alice"), db.connect("bob")
    waiting = bob.subscribe("orders", "id < 103")
    assert len(bob.receive(max_events=1)) == 1
    before, large = alice.subscribe("orders", "id = 100"), alice.subscribe("orders")
    assert large.news().endswith("end overflow") and before.news().endswith("add 100, ready")
    assert waiting.news() == adds(100, 3) + ", ready"
    assert db.server.free(SPOOLS) == 8 * MB


@pytest.mark.slow
def test_an_unread_load_gives_way_on_the_disk(db):
    insert(db, 100, 55, width=100_000)
    alice, bob = db.connect("alice"), db.connect("bob")
    away = alice.subscribe("orders")
    assert len(alice.receive(max_events=1)) == 1
    assert bob.subscribe("orders", "id < 130").news() == adds(100, 30) + ", ready"
    assert "reset overflow" in away.news()


@pytest.mark.slow
def test_a_spill_past_the_disk_costs_only_its_channel(db):
    alice, bob = db.connect("alice"), db.connect("bob")
    for session, name in (alice, "a"), (bob, "b"):
        session.call("create_channel", name, durable=True)
    hog = alice.live("orders", "id >= 100", channel="a", initial=False)
    stored, modest = bob.live("orders", "id < 100", channel="b"), bob.live("orders", "id < 100")
    with db.conn.transaction():
        insert(db, 1)
        insert(db, 100, 500, width=100_000)
        insert(db, 2)
    assert stored.news() == modest.news() == "add 1, add 2"
    assert hog.news() == "reset overflow, ready"
    until(lambda: db.server.free(SPOOLS) == 8 * MB)


def test_a_load_waits_while_others_have_filled_the_disk(db):
    flowing = db.live("orders")
    with db.server.filled(SPOOLS):
        waiting = db.subscribe("orders")
        insert(db, 1)
        assert flowing.news() == "add 1" and waiting.state == "loading"
    assert waiting.news() == "add 1, ready"
