"""The contract under concurrency: at every commit, every fold equals its query."""

import pytest

from client import Mismatch
from model import SCHEMA, Client, History, Replay, Run, start_history, verify
from outages import TORTURE


def replay(db, history, sub, bindings):
    accepted = {n for n, in db.prepared(
        f"SELECT n FROM versions WHERE {sub.filter or 'true'}", sub.params)}
    return Replay(history, sub, bindings, lambda index: accepted)


def run_model(db, seed, faults=None, disturbances=("VACUUM (TRUNCATE off) items",), **resets):
    """The keywords name the causes of reset to allow, and how many of each to wait for.

    Allowing "error" also makes one client cancel some of its reads.
    """
    db.sql(SCHEMA)
    start_history(db)
    db.configure(faults=faults)

    quota = {"commits": 600, "loads": 80, "held": 15, "prepared": 30, "nested": 30, **resets}
    clients = [Client(db.connect(), None), Client(db.connect(), "gateway")]
    Run(db, seed, quota).perform(clients, disturbances)
    return verify_clients(db, clients, resets)


def verify_clients(db, clients, resets):
    history, comparisons = History(db), 0
    for client in clients:
        replays = {id: replay(db, history, sub, client.bindings[id])
                   for id, sub in client.session.subscriptions.items()}
        comparisons += verify(history, client, replays, {"resend", *resets})
    return comparisons


@pytest.mark.torture
@pytest.mark.parametrize("seed, faults", [
    (seed, "slow_cut" if seed % 2 == 0 else None) for seed in range(1, 21 if TORTURE else 3)])
def test_folds_equal_their_queries_at_every_commit(db, seed, faults):
    assert run_model(db, seed, faults) > 1000


@pytest.mark.slow
def test_folds_stay_right_through_truncates_and_decoder_restarts(db):
    terminate = "SELECT pg_terminate_backend(pid) FROM pushidx.workers WHERE kind = 'decoder'"
    assert run_model(db, 5, None, ["TRUNCATE items", "TRUNCATE items", terminate],
                     truncate=4, restart=4, error=0) > 500


def test_folds_stay_right_through_overflows_rewrites_and_cancelled_loads(db):
    db.configure(channel_buffer="64kB")
    flood = "UPDATE items SET note = repeat('x', 500); UPDATE items SET note = NULL"
    rewrite = "ALTER TABLE items ALTER note TYPE text USING note || ''"
    assert run_model(db, 6, "slow_cut", [flood, rewrite], overflow=4, schema=4, error=4) > 500


def test_an_overflow_in_a_half_read_transaction_spares_whoever_has_all_its_rows(db):
    db.configure(channel_buffer="64kB")
    db.sql(SCHEMA)
    start_history(db)
    client = Client(db.connect(), None)
    spared = client.session.subscribe("items", "id = 1", columns=["amount"])
    client.active = [spared, client.session.subscribe("items", "id > 1")]

    def catch_up():
        db.call("sync")
        while client.read():
            db.call("sync")

    catch_up()
    db.sql("UPDATE items SET amount = 0 WHERE id = 1; UPDATE items SET amount = 0 WHERE id = 2")
    db.call("sync")
    assert not client.read(max_events=1)[0].last_in_xact
    for letter in "xy":
        db.sql("UPDATE items SET note = repeat(%s, 1000)", letter)
    db.sql("UPDATE items SET amount = 1 WHERE id = 1")
    catch_up()
    assert [e.op for e in client.events if spared.id in e.subscriptions] == [
        "add", "ready", "edit", "edit"]
    assert "overflow" in {e.cause for e in client.events}
    assert verify_clients(db, [client], ["overflow"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("faults", ["skip_gate", "skip_cut,slow_cut"])
def test_the_model_notices_a_broken_gate_or_cut(db, faults):
    with pytest.raises(Mismatch, match="differ|not what was held"):
        run_model(db, 7, faults)
