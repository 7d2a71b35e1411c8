"""pg_upgrade to 18 keeps vector indexes, durable channels and rules.

The build for 17 is also the test of building from a clone, which spares a compilation.
"""

import re
from functools import cache

import pytest

from client import Session, describe, until
from cluster import Cluster
from installing import INLINABLE, QUICKLY, check_main_job, commit_working_tree, run
from outages import Upgraded, adopt, after_reset, insert, live
from staging import pg_config_of, stage

pytestmark = pytest.mark.timeout(600)   # the first test of each version builds for it

METHODS = "hnsw", "ivf", "exact"
MIDDLE = "array_fill(0.5::real, '{8}')"
SCHEMA = """
    CREATE EXTENSION pushidx;
    CREATE TABLE orders (id int PRIMARY KEY, tenant int, status text, amount int);
    INSERT INTO orders VALUES (1, 1, 'open', 10), (2, 1, 'closed', 20), (3, 2, 'open', 30);
    CREATE TABLE items (id int PRIMARY KEY, v real[]);
    SELECT setseed(0.5);
    INSERT INTO items SELECT n, ARRAY(SELECT random() FROM generate_series(n, n + 7))
        FROM generate_series(1, 300) n;
    SELECT pushidx.watch('orders'), pushidx.watch('items')"""
MATCHES = """
    SELECT o.id src_id, i.id dst_id FROM orders o,
        LATERAL (SELECT id FROM items WHERE id % 3 = o.tenant
                 ORDER BY abs(id - o.amount), id LIMIT 2) i ORDER BY 1, 2"""


@cache
def mirror(version):
    return stage(pg_config_of(str(version)))


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """A directory to build in, with a clone in its folder "tree"."""
    path = tmp_path_factory.mktemp("build")
    repository = commit_working_tree(tmp_path_factory.mktemp("repository"))
    run("git", "clone", repository.as_uri(), path / "tree")
    return path


@pytest.fixture(scope="module")
def seventeen(build):
    return stage(pg_config_of("17"), lambda mirror: mirror.make(
        "-f", "tree/Makefile", "VPATH=tree/", "install", QUICKLY, cwd=build))


class Application:
    """A database with an index of each method, a rule, and a channel that has an unread event."""

    def __init__(self, server):
        self.db = db = Session(server.connect())
        db.sql(SCHEMA)
        for method in METHODS:
            db.sql(f"""CREATE TABLE {method} AS TABLE items;
                CREATE INDEX {method}_idx ON {method} USING pushidx (v real_l2_ops)
                    WITH (method = {method});
                INSERT INTO {method} SELECT -id, v[2:] || v[1] FROM items WHERE id <= 20""")
        db.call("create_rule", "fits", "orders", "items", predicate="dst.id % 3 = src.tenant",
                distance="abs(dst.id - src.amount)", top_k=2)
        db.call("create_channel", "c", durable=True)
        self.sub = live(db, "tenant = $1", [1])
        insert(db, 4)
        db.call("sync")
        with db.conn.transaction(force_rollback=True):
            self.unread = db.peek("c")
        assert describe(self.unread) == "add 4"
        self.indexes = self.inspect_indexes()
        # 15.20 gives columns an option that 18.6 does not know, so that no such table upgrades.
        db.sql("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ 'pg_attver'")

    def inspect_indexes(self):
        self.db.sql("SET enable_seqscan = off")
        found = []
        for method in METHODS:
            self.db.call("check_index", f"{method}_idx")
            search = f"SELECT id FROM {method} ORDER BY v <-> {MIDDLE} LIMIT 9"
            assert f"{method}_idx" in str(self.db.column(f"EXPLAIN {search}"))
            found.append((self.db.call("fingerprint", f"{method}_idx"), self.db.column(search)))
        self.db.sql("RESET enable_seqscan")
        return found

    def connect(self, server):
        self.db.conn.close()
        self.db = adopt(Session(server.connect()), [self.sub])
        return self.db

    def check_rule(self):
        self.db.call("sync")
        assert self.db.sql("SELECT src_id, dst_id FROM fits ORDER BY 1, 2") == self.db.sql(MATCHES)
        assert self.db.column("SELECT state FROM pushidx.rules") == ["current"]

    def check(self, server):
        """All is there on the new server, and goes on from there, through a crash too."""
        db = self.connect(server)
        assert db.conn.info.server_version // 10000 == 18
        assert self.inspect_indexes() == self.indexes
        with db.conn.transaction(force_rollback=True):
            assert db.peek("c")[:1] == self.unread
        assert after_reset(self.sub) == "add 1, add 2, add 4, ready"
        assert describe(self.sub.events).startswith("add 4, reset")
        self.check_rule()

        for method in METHODS:
            db.sql(f"INSERT INTO {method} VALUES (1000, {MIDDLE})")
            db.sql(f"DELETE FROM {method} WHERE id BETWEEN 1 AND 50")
            db.sql(f"VACUUM {method}")
        assert [ids[0] for _, ids in self.inspect_indexes()] == [1000] * 3
        insert(db, 5)
        db.sql("DELETE FROM items WHERE id = 10")
        server.stop("immediate")
        server.start()
        db = self.connect(server)
        assert self.sub.news() == "add 5"
        self.check_rule()
        assert all(db.column("SELECT ok FROM pushidx.check_setup()"))
        assert db.value("SELECT count(*) FROM pg_replication_slots") == 1


def test_a_clone_builds_in_another_directory(build, seventeen, launch):
    assert run("git", "status", "--porcelain", "--ignored", cwd=build / "tree") == ""
    check_main_job(launch(Cluster(mirror=seventeen)))


def test_what_inlined_code_may_call_is_exported(build, seventeen):
    """From 16 on a library hides its symbols, and the JIT cannot link to one that is hidden."""
    def symbols(*arguments):
        return set(run("nm", "--format=just-symbols", *arguments, cwd=build).split())

    needed = symbols("--extern-only", *(f"{module}.o" for module in INLINABLE))
    hidden = symbols("--defined-only", "pushidx.so") - symbols("--dynamic", "pushidx.so")
    assert "support_call" in needed and "distance_l2" in hidden
    assert needed & hidden <= {"_GLOBAL_OFFSET_TABLE_"}


def test_nothing_else_is_exported():
    """15 hides no symbol by itself, so this is the work of src/exports.map."""
    library = mirror(15).directory("pkglibdir") / "pushidx.so"

    def symbols(*options):
        return set(run("nm", "--format=just-symbols", "--defined-only", *options, library).split())

    entry_point = re.compile(r"(Pg_magic_func|_PG_\w+|(pg_finfo_)?pushidx_\w+)$")
    exported = symbols("--dynamic")
    assert {"Pg_magic_func", "_PG_init", "_PG_output_plugin_init", "support_call"} <= exported
    assert {name.removeprefix("pg_finfo_") for name in symbols()
            if name.startswith("pg_finfo_")} <= exported
    assert {name.split("_")[0] for name in exported if not entry_point.match(name)} == {
        "support", *(module.split("/")[-1] for module in INLINABLE)}


@pytest.mark.parametrize("version, options", [(15, []), (17, ["--link"])], ids=["15", "17"])
def test_the_documented_steps(launch, seventeen, version, options):
    old = launch(Cluster(mirror=seventeen if version == 17 else mirror(version)))
    application = Application(old)
    application.db.call("drop_slot")
    old.stop()
    application.check(launch(Upgraded(old, mirror(18), options)))


def test_a_forgotten_slot_stays_behind_on_15(launch):
    old = launch(Cluster(mirror=mirror(15)))
    application = Application(old)
    old.stop()
    application.check(launch(Upgraded(old, mirror(18))))


def test_a_forgotten_slot_that_is_behind_stops_the_check_on_17(launch, seventeen):
    old = launch(Cluster(mirror=seventeen))
    application = Application(old)
    old.configure({"pushidx.faults": "pause_decoder"})
    until(lambda: application.db.sql("SELECT FROM pushidx.workers WHERE state = 'paused'"))
    application.db.sql("CREATE TABLE later AS SELECT 1")
    old.stop()
    with pytest.raises(RuntimeError, match="logical replication slots that cannot be upgraded"):
        launch(Upgraded(old, mirror(18), ["--link"]))

    old.start()
    old.configure({"pushidx.faults": None})
    application.connect(old).call("drop_slot")
    old.stop()
    application.check(launch(Upgraded(old, mirror(18))))


def test_a_forgotten_slot_that_has_caught_up_is_migrated_from_17(launch, seventeen):
    old = launch(Cluster({"autovacuum": "off"}, mirror=seventeen))
    application = Application(old)
    # Whether the decoder gets to the end before a shutdown is up to chance, so do it by hand.
    old.configure({"max_worker_processes": "0"})
    old.restart()
    application.connect(old).sql("""SELECT pg_replication_slot_advance(slot_name,
        pg_logical_emit_message(false, 'test', '', flush => true)) FROM pg_replication_slots""")
    old.stop()
    allowed = {"output_plugin_libraries": "pushidx"}
    application.check(launch(Upgraded(old, mirror(18), settings=allowed)))
