"""Durable channels and vector search, and a real streaming standby."""

import numpy as np
import psycopg
import pytest

from client import NOT_SET_UP, describe, fails, until
from cluster import Standby
from outages import after_reset, insert, live, subscribe, take_over
from vectors import METHODS, distances, literal, ordinary

pytestmark = pytest.mark.usefixtures("durable")


@pytest.fixture
def standby(db, durable, launch):
    """It has the name that synchronous_standby_names waits for."""
    cluster = launch(Standby(db.server, {"cluster_name": "nobody"}))
    until(lambda: db.sql("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"))
    return cluster


def test_a_promoted_standby_has_the_unread_events_and_resets(db, standby):
    every, changes = live(db), live(db, initial=False)
    insert(db, 4)
    assert every.news() == "add 4" == changes.news()
    insert(db, 5)
    with db.paused_decoder():
        insert(db, 6)
        late = subscribe(db, "id = 6")
        standby.catch_up()
        heir = take_over(standby, db, every, changes, late)
        with pytest.raises(psycopg.Error) as refusal:
            heir.peek("c")
        assert refusal.value.sqlstate in (NOT_SET_UP, "25006")
        assert heir.value("SELECT pg_promote()")
    assert after_reset(every) == "add 1, add 2, add 3, add 4, add 5, add 6, ready"
    assert changes.news() == "add 5, reset restart, ready"
    assert late.news().endswith("add 6, ready")
    insert(heir, 7)
    assert (every.news(), changes.news()) == ("add 7", "add 7")
    assert live(heir).id > late.id


def test_no_event_comes_before_a_stalled_standby_lets_its_commit_be_seen(db, standby):
    subs = live(db), db.live("orders")
    decoder, replica = db.decoder(), take_over(standby, db)
    db.changed.add("synchronous_commit")
    db.server.configure({"synchronous_commit": "remote_apply"})
    try:
        replica.sql("SELECT pg_wal_replay_pause()")
        until(lambda: replica.value("SELECT pg_get_wal_replay_pause_state()") == "paused")
        writer = db.connect()
        committed = db.spawn(insert, writer, 4)
        db.await_wait(writer, "SyncRep")
        db.await_wait(decoder, "Lock")
        assert db.receive("c", timeout="50ms") == db.receive() == []
        assert db.sql("SELECT FROM orders WHERE id = 4") == []
        replica.sql("SELECT pg_wal_replay_resume()")
        committed.result(timeout=30)
        assert describe(db.receive("c", timeout="30s")) == "add 4"
        assert [sub.news() for sub in subs] == ["add 4"] * 2
    finally:
        replica.sql("SELECT pg_wal_replay_resume()")
        db.server.configure({"synchronous_commit": None})


def test_a_standby_searches_as_its_primary_does_and_refuses_live_queries(db, standby):
    base, query = ordinary(240), ordinary(1, seed=1)[0]
    rows = ", ".join(f"({id}, {literal(vector)}::real[])" for id, vector in enumerate(base))
    for t in METHODS:
        db.sql(f"""CREATE TABLE {t} (id int, v real[]);
                   CREATE INDEX {t}_v ON {t} USING pushidx (v) WITH (method = {t});
                   INSERT INTO {t} VALUES {rows}""")
    db.call("create_rule", "peers", "orders", "orders", "src.tenant = dst.tenant")
    db.call("sync")
    standby.catch_up()
    replica = take_over(standby, db)
    replica.sql("SET enable_seqscan = off; SET jit = off")
    truth = distances("cosine", base, query)

    for t in METHODS:
        db.sql(f"CALL pushidx.refit('{t}_v')")
    standby.catch_up()
    for t in METHODS:
        search = f"SELECT id FROM {t} ORDER BY v <=> {literal(query)} LIMIT 10"
        assert "PushidxNearest" in "".join(replica.column(f"EXPLAIN {search}"))
        assert replica.column(search) == np.argsort(truth)[:10].tolist()
        assert replica.column(f"""SELECT id FROM {t} WHERE pushidx.similar(v, {literal(query)}, 0.5)
                                  ORDER BY id""") == np.flatnonzero(truth <= 0.5).tolist()
        for function in "index_info", "fingerprint", "recall", "check_index":
            assert replica.rows_from(function, f"{t}_v") == db.rows_from(function, f"{t}_v")
    assert replica.sql("SELECT src_id, dst_id FROM peers ORDER BY 1") == [(1, 2), (2, 1)]
    assert replica.column("SELECT name FROM pushidx.rules") == ["peers"]

    for statement in "CALL pushidx.refit('ivf_v')", "SELECT pushidx.export_state('ivf_v', 's')":
        with fails("25006"):
            replica.sql(statement)
    for call in ("watch('orders')", "subscribe('orders')", "receive()", "receive('c')", "sync()",
                 "create_channel('d')", "create_rule('r', 'orders', 'orders')"):
        with fails(NOT_SET_UP, "cannot run on a standby"):
            replica.sql(f"SELECT pushidx.{call}")
    assert "primary" in replica.column("SELECT item FROM pushidx.check_setup() WHERE NOT ok")
