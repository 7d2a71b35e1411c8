"""A table or role that the last release's dump names, and the restore lacks, costs nothing else."""

import subprocess

import pytest

from client import Session, describe
from cluster import Cluster
from commits import LAST_RELEASE, stage_commit
from conftest import SETTINGS
from outages import run

pytestmark = pytest.mark.timeout(600)   # it may have to build the release


def test_what_is_missing_ends_alone(launch):
    old = launch(Cluster(SETTINGS, mirror=stage_commit(LAST_RELEASE, "-O0 -g0")))
    db = Session(old.connect())
    db.sql("""CREATE EXTENSION pushidx; CREATE ROLE alice LOGIN; CREATE SCHEMA other;
        CREATE TABLE t (id int PRIMARY KEY, note json); GRANT SELECT ON t TO alice;
        CREATE TABLE other.t (id int PRIMARY KEY); CREATE TABLE other.u (id int PRIMARY KEY);
        SELECT pushidx.watch('t'), pushidx.watch('other.t'), pushidx.watch('other.u')""")
    alice = Session(old.connect(user="alice"))
    for session, channel, tbl in (db, "kept", "t"), (db, "lost", "other.t"), (alice, "hers", "t"):
        session.call("create_channel", channel, durable=True)
        session.subscribe(tbl, channel=channel, initial=False)
    db.call("create_rule", "whole", "t", "t", "src.id < dst.id")
    db.call("create_rule", "half", "t", "other.t", "src.id = dst.id")
    db.sql("SET search_path = other, public")
    db.call("create_rule", "gone", "public.t", "public.t", "src.id < dst.id")
    db.sql("ALTER TABLE other.u RENAME id TO key; INSERT INTO other.t VALUES (1)")
    db.sql(r"""INSERT INTO public.t VALUES (1, '"\u0000\\ ,()"')""")
    db.call("sync")
    run(old, "pg_dump", "--no-sync", "-N", "other", "-x", "-f", old.directory / "dump")

    new = launch(Cluster(SETTINGS))
    complaints = subprocess.run([new.bin("psql"), "-Xq", "-f", old.directory / "dump"], text=True,
                                env=new.environment(), capture_output=True).stderr
    assert "COPY" not in complaints and 'rule "gone"' in complaints
    db = Session(new.connect())
    db.call("sync")
    events = {name: db.peek(name) for name in ("kept", "lost", "hers")}
    assert {name: describe(found) for name, found in events.items()} == {
        "kept": "ready, add 1, reset restart, ready",
        "lost": "ready, add 1, reset restart, end schema",
        "hers": "ready, add 1, reset restart, end access"}
    assert events["kept"][1].new["note"] == "\0\\ ,()"

    db.sql("INSERT INTO t VALUES (2)")
    db.call("sync")
    assert db.sql("SELECT src_id, dst_id FROM whole") == [(1, 2)]
    assert dict(db.sql("SELECT name, state FROM pushidx.rules")) == {"whole": "current",
                                                                     "half": "failed"}
    assert db.value("SELECT count(*) FROM pushidx.channels WHERE name ~ 'rule'") == 1
    db.call("drop_rule", "gone")
