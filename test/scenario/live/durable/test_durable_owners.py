"""Retiring the role that owns a durable channel, or that has subscribed."""

import pytest

from client import fails
from outages import dump_and_restore, insert, live, subscribe

pytestmark = pytest.mark.usefixtures("durable")

STILL_IN_USE = "2BP01"


@pytest.mark.parametrize("outage", [None, dump_and_restore])
def test_an_owner_stays_until_its_last_channel_is_dropped(db, outage):
    alice = db.connect("alice")
    for name in "one", "two":
        alice.call("create_channel", name, durable=True)
    alice.conn.close()
    sub = live(db, channel="one")
    insert(db, 4)
    db.call("sync")
    if outage:
        outage(db)
        db.call("sync")

    db.sql("REASSIGN OWNED BY alice TO bob")
    with fails(STILL_IN_USE, 'channel "one"'):
        db.sql("DROP OWNED BY alice")
    assert sub.news().startswith("add 4")
    assert db.connect("bob").sql("SELECT FROM pushidx.channels") == []
    for name in "one", "two":
        with fails(STILL_IN_USE, db.name):
            db.outside("DROP ROLE alice")
        db.call("drop_channel", name)
    db.outside("DROP ROLE alice")


def test_two_of_a_roles_channels_can_be_dropped_at_once(db):
    sessions = {name: db.connect("alice") for name in ("one", "two")}
    for name, session in sessions.items():
        session.call("create_channel", name, durable=True)
    for name, session in sessions.items():
        session.sql("BEGIN; SELECT pushidx.drop_channel(%s)", name)
    for session in sessions.values():
        session.sql("COMMIT")
    db.outside("DROP ROLE alice")


def test_a_subscriber_that_is_dropped_gets_its_events_and_an_end(db):
    db.sql("GRANT SELECT ON orders TO PUBLIC")
    with db.conn.transaction():
        db.sql("SET LOCAL ROLE alice")
        sub = subscribe(db)
    sub.news()
    insert(db, 4)
    db.outside("DROP ROLE alice")
    insert(db, 5)
    assert sub.news() == "add 4, end access"
