"""What one role reads from a dump's rows, or makes up, must cost other roles nothing."""

import json

import pytest

from client import BAD_ARGUMENT, fails
from outages import ROWS, after_reset, crash, dump, insert, live
from test_durable_dumps import Forger, dormant, restore

pytestmark = pytest.mark.usefixtures("durable")


def dumped(session):
    return session.value("SELECT json_agg(attributes)::text FROM pushidx_internal.dump_rows()")


def secure(db, policy="true"):
    db.sql(f"""GRANT SELECT ON orders TO PUBLIC; ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
               CREATE POLICY p ON orders USING ({policy})""")


def test_claims_are_dumped_only_for_the_role_that_logged_in(db):
    secure(db)
    db.sql("GRANT staff TO alice, bob")
    alice, bob = db.connect("alice"), db.connect("bob")
    bob.sql("SET ROLE staff; SET app.token = 'only for bob'")
    bob.call("create_channel", "shared", durable=True)
    live(bob, channel="shared")
    assert "only for bob" in dumped(bob) and "only for bob" in dumped(db)
    assert "only for bob" not in dumped(alice)
    alice.sql("SET ROLE staff")
    assert "only for bob" not in dumped(alice)


def test_a_dump_shows_no_setting_that_show_would_refuse(db):
    secure(db)
    db.sql("ALTER ROLE alice SET dynamic_library_path = '$libdir:/hidden'")
    alice = db.connect("alice")
    alice.call("create_channel", "hers", durable=True)
    live(alice, channel="hers")
    assert "subscriber" in dumped(alice) and "hidden" not in dumped(alice)


def test_a_restore_sheds_no_setting_that_set_could_not(db):
    db.sql("ALTER ROLE alice SET track_functions = 'pl'")
    forger = Forger(db)
    secure(db, "current_setting('track_functions') = 'none'")
    assert forger.session.sql("TABLE orders") == []
    forger.send("channel")
    forger.send("subscription", id=5000, renewable=True)
    forger.send("end")
    forger.session.call("resend", 5000)
    db.call("sync")
    assert [event.op for event in forger.session.peek("hers")] == ["reset", "end"]


def test_nobody_takes_the_id_of_a_dormant_subscription(db):
    victim = live(db)
    restore(db, dump(db, "-Fc"), without=["CONSTRAINT public orders"])
    db.sql("CREATE TABLE mine (id int PRIMARY KEY)")
    db.call("watch", "mine")
    forger = Forger(db, "mine")
    forger.send("channel")
    forger.send("subscription", id=victim.id)
    forger.send("end")
    db.call("sync")
    assert [event.op for event in forger.session.peek("hers")] == ["reset", "end"]
    db.sql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    assert after_reset(victim) == ROWS


def test_a_subscription_that_was_being_removed_leaves_nothing_behind(db):
    forger = Forger(db)
    forger.send("channel")
    forger.send("subscription")
    forger.send("step", kind="x", subscription=forger.id)
    forger.send("end")
    assert dormant(db) == [] and db.sql("TABLE pushidx.durable_dormant") == []


def test_an_event_cannot_move_the_cursor_past_the_tail(db):
    """The channel would then have no limit on its backlog, and fail the next dump's restore."""
    forger = Forger(db)
    tail = forger.rows["channel"]["tail"]
    forger.send("channel")
    with fails(BAD_ARGUMENT):
        forger.send("event", seq=tail["seq"], subscriptions=[1], op="ready", lsn="0/1", events=1,
                    last_in_xact=True, stored_at="2000-01-01", bytes=2**60)


def test_made_up_rows_do_not_spoil_the_next_dump(db):
    victim, forger = live(db), Forger(db)
    db.sql("GRANT CREATE ON SCHEMA public TO alice")

    # A restore makes this view a stub at first, since it needs the primary key.
    forger.session.sql("""CREATE TABLE r ();
                          CREATE VIEW v AS SELECT id, tenant FROM orders GROUP BY id""")
    forger.send("rule", format=1, name="r", tbl="public.r", definition="public.v",
                src="public.orders", dst="public.orders", approximate=False, max_pairs=1, depth=1,
                subscriptions=[], pairs=0, last_error="none")
    with fails(BAD_ARGUMENT):
        forger.send("channel", tail={**forger.rows["channel"]["tail"], "seq": 2**62 - 1024})
    assert "ERROR" not in restore(db, dump(db, "-Fc"))
    assert after_reset(victim) == ROWS


@pytest.mark.slow
def test_restored_channels_leave_room_for_others(db):
    db.configure(max_memory="2MB")
    forger = Forger(db)
    forger.session.sql("""INSERT INTO pushidx.dumped_channels
        SELECT kind, %s::jsonb || jsonb_build_object('name', 'hers ' || n)
          FROM generate_series(1, 6000) n, unnest('{channel, end}'::text[]) kind
         ORDER BY n, kind""", json.dumps(forger.rows["channel"]))
    db.call("sync")
    assert db.sql("SELECT FROM pushidx.check_setup() WHERE NOT ok")
    sub = live(db)
    insert(db, 4)
    assert sub.news() == "add 4"


@pytest.mark.slow
@pytest.mark.parametrize("code", ["lock_not_available", "out_of_memory"])
def test_a_function_cannot_keep_the_wal_by_feigning_trouble(db, code):
    define = """CREATE OR REPLACE FUNCTION one() RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS $$ BEGIN IF pg_postmaster_start_time() > '{}' THEN RAISE {}; END IF;
                RETURN 1; END $$"""
    db.sql(define.format(db.value("SELECT now()"), code))
    sub = live(db, "tenant = one()")
    sub.filter = "tenant = 1"
    crash(db)
    assert after_reset(sub).startswith("end")
    assert db.sql("SELECT FROM pushidx.check_setup() WHERE NOT ok") == []
