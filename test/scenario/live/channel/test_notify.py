"""With notify, NOTIFY rings when events wait."""

import pytest

from client import describe, quote, until
from outages import ROWS, crash, insert, live, subscribe

pytestmark = pytest.mark.usefixtures("orders")
kinds = pytest.mark.parametrize("durable", [False, True], ids=["named", "durable"])


class Listener:
    def __init__(self, db, *names):
        self.session, self.notes = db.connect(), []
        self.session.conn.add_notify_handler(self.notes.append)
        for name in names:
            self.session.sql(f"LISTEN {quote(name)}")

    def poll(self):
        """The names notified since last time."""
        self.session.sql("SELECT")
        assert not [note for note in self.notes if note.payload], "anyone can listen"
        names = {note.channel for note in self.notes}
        self.notes.clear()
        return names

    def follow(self, db, sub, news):
        """Read only when notified, until there have been these news."""
        def read():
            while self.poll():
                while db.receive(sub.channel):
                    pass
            return describe(sub.unread) == news

        until(read)
        sub.unread.clear()


@kinds
def test_a_reader_that_reads_only_when_notified_misses_nothing(db, durable):
    name = 'Odd "name"; é'
    db.call("create_channel", name, durable=durable, notify=True)
    listener = Listener(db, name)
    sub = subscribe(db, channel=name)
    listener.follow(db, sub, ROWS)
    for key in range(10, 30):
        insert(db, key)
        listener.follow(db, sub, f"add {key}")
    sub.resend()
    listener.follow(db, sub, "reset resend, " + ", ".join(
        f"add {key}" for key in (1, 2, 3, *range(10, 30))) + ", ready")
    db.sql("TRUNCATE orders")
    listener.follow(db, sub, "reset truncate, ready")
    db.call("unwatch", "orders")
    listener.follow(db, sub, "end unwatch")


@kinds
def test_only_channels_that_asked_and_have_events_are_notified(db, durable):
    for name, notify, filter in [("c", True, None), ("mute", False, None), ("idle", True, "false")]:
        db.call("create_channel", name, durable=durable, notify=notify)
        live(db, filter, channel=name)
    db.call("sync")
    listener = Listener(db, "c", "mute", "idle")
    insert(db, 4)
    db.call("sync")
    assert until(listener.poll) == {"c"}
    assert describe(db.receive("c")) == "add 4"


@kinds
def test_nothing_rings_or_arrives_before_its_commit_is_visible(db, durable):
    db.call("create_channel", "c", durable=durable, notify=True)
    sub = live(db)
    db.call("sync")
    listener, decoder = Listener(db, "c"), db.decoder()
    with db.held_commit("INSERT INTO orders VALUES (4)"):
        db.await_wait(decoder, "Lock")
        assert (db.receive("c"), listener.poll()) == ([], set())
    listener.follow(db, sub, "add 4")


def test_a_durable_channel_still_rings_after_a_crash(db):
    db.call("create_channel", "c", durable=True, notify=True)
    sub = live(db)
    crash(db)
    listener = Listener(db, "c")
    insert(db, 4)
    listener.follow(db, sub, "add 4")
