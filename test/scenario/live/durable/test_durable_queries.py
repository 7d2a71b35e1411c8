"""Queries and marks on durable channels, through restarts, dumps and restores."""

import pytest

from client import NOT_ALLOWED, fails, until
from outages import crash, dump, insert, pause, reconnect, recreate, run
from queries import LiveQuery, live

pytestmark = pytest.mark.usefixtures("durable")

TOP = "SELECT id, amount FROM orders ORDER BY amount DESC, id LIMIT $1"
MINE = "SELECT id FROM orders WHERE tenant = current_setting('app.tenant')::int"


def stored(db):
    """How many baselines are stored, and how many rows they have."""
    return db.sql("""SELECT (SELECT count(*) FROM pushidx.durable_baselines) AS baselines,
                            (SELECT count(*) FROM pushidx.durable_held_rows) AS held""")[0]


def changes(query):
    return sorted(word for word in query.news().split(", ") if word)


def use_new_oracle(db):
    """After a restart, have the queries compared in a session of the new server."""
    for sub in db.subscriptions.values():
        sub.oracle = db.oracle


def test_a_restart_sends_only_differences(db):
    db.sql("""SET app.tenant = 1; CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a
        INCLUDING ALL); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2);
        SELECT pushidx.watch('a'), pushidx.watch('b')""")
    db.oracle.sql("SET app.tenant = 1")
    with db.conn.transaction():
        tops = [LiveQuery(db, TOP, [2], channel="c") for _ in range(20)]
    assert {top.news() for top in tops} == {"add 2, add 3, ready"}
    assert stored(db) == (1, 2)
    mine, named, reshaped = (live(db, text, channel="c") for text in (MINE, "TABLE a", "TABLE b"))
    expiring = live(db, "SELECT 1 AS one", channel="c", expires_at="2999-01-01")

    # A name passes to another table, which is then renamed.
    db.sql("ALTER TABLE a RENAME TO former; ALTER TABLE b RENAME TO a")
    assert changes(named) == ["add 2", "remove 1"]
    db.sql("ALTER TABLE a RENAME TO latter")
    named.text = reshaped.text = "TABLE latter"
    tops[0].alter([1])
    assert changes(tops[0]) == ["ready", "remove 2"]

    # None of this is decoded before the crash.
    pause(db, "decoder")
    insert(db, 40)
    tops[1].alter([3])
    tops[2].alter([0]), tops[2].alter([2])
    db.sql("SET app.tenant = 2")
    mine.alter(claims=True)
    expiring.alter(expires_at="2000-01-01")
    db.call("unsubscribe", tops.pop().id)
    late = LiveQuery(db, TOP, [1], channel="c")
    number = db.call("mark", "c")
    with db.conn.transaction(force_rollback=True):
        tops[3].alter([0]), db.call("mark", "c")
    tops[3].params = [2]
    crash(db)
    use_new_oracle(db)
    db.oracle.sql("SET app.tenant = 2")
    assert [e.detail for e in db.drain("c") if e.cause == "mark"] == [str(number)]
    assert changes(tops[0]) == ["add 40", "remove 3"]
    assert changes(tops[1]) == ["add 40", "ready"]
    assert changes(tops[2])[0] == "add 40" and tops[2].state == "ready"
    assert all(changes(top) == ["add 40", "remove 2"] for top in tops[3:])
    assert "add 3" in changes(mine) and "reset" not in [event.op for event in mine.events]
    assert (late.news(), named.news(), reshaped.news()) == ("add 40, ready", "", "")
    assert expiring.ending().cause == "expired"

    # The stored commands have taken effect for good, and the shape of the rows was stored.
    pause(db, "decoder")
    db.sql("ALTER TABLE latter ADD note text")
    crash(db)
    use_new_oracle(db)
    db.oracle.sql("SET app.tenant = 2")
    assert [event for event in db.drain("c") if event.cause == "mark"] == []
    assert {query.news() for query in [*tops, mine, late]} == {""}
    assert reshaped.news() == "reset schema, add 2, ready"

    for query in [*tops, mine, named, reshaped]:
        db.call("unsubscribe", query.id)
    db.call("sync")
    assert stored(db) == (1, 1)
    db.call("drop_channel", "c")
    until(lambda: stored(db) == (0, 0))


def test_queries_and_marks_outlast_a_rewind_for_a_late_channel(db):
    db.sql("CREATE TABLE stuck (id int PRIMARY KEY); SELECT pushidx.watch('stuck')")
    db.call("create_channel", "d", durable=True)
    db.live("stuck", channel="d")
    prompt, late = (live(db, TOP, [1], channel=channel) for channel in "cd")
    pause(db, "decoder")
    late.alter([2])
    number = db.call("mark", "d")
    db.sql("BEGIN; LOCK stuck; PREPARE TRANSACTION 'locker'")
    crash(db)
    use_new_oracle(db)
    for id, before in (40, 3), (50, 40):
        insert(db, id)
        assert changes(prompt) == [f"add {id}", f"remove {before}"]

    db.sql("COMMIT PREPARED 'locker'")
    insert(db, 60)
    assert [event.detail for event in db.drain("d") if event.cause == "mark"] == [str(number)]
    assert "reset" not in late.news()
    assert changes(prompt) == ["add 60", "remove 50"]


def test_a_user_restores_only_the_queries_that_she_could_make(db):
    db.sql("GRANT SELECT ON orders TO alice")
    alice = db.connect("alice")
    alice.call("create_channel", "hers", durable=True)
    query = live(alice, TOP, [2], channel="hers")
    alice.sql("CREATE TEMP TABLE dumped AS SELECT * FROM pushidx_internal.dump_rows()")
    alice.call("drop_channel", "hers")
    db.call("sync")
    restore = "INSERT INTO pushidx.dumped_channels TABLE dumped"
    db.sql("REVOKE EXECUTE ON FUNCTION pushidx.subscribe_query FROM PUBLIC")
    with fails(NOT_ALLOWED, "subscribe_query"):
        alice.sql(restore)
    db.sql("GRANT EXECUTE ON FUNCTION pushidx.subscribe_query TO alice")
    alice.sql(restore)
    assert query.news() == "reset restart, add 2, add 3, ready"


def test_an_overflow_resets_a_query_once_its_reader_is_back(db):
    query = live(db, "SELECT id, status FROM orders", channel="c")
    db.configure(durable_backlog="64kB")
    insert(db, 10, 100, width=1000)
    assert query.news().startswith("reset overflow, add 1, add 2")
    assert stored(db) == (1, 103)


def test_a_restored_query_waits_for_all_that_it_can_read(db):
    db.sql("""ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
        CREATE POLICY first ON orders USING (tenant = 1);
        CREATE TABLE open (id int PRIMARY KEY); CREATE TABLE lost (id int PRIMARY KEY);
        SELECT pushidx.watch('open'), pushidx.watch('lost');
        CREATE VIEW seen WITH (security_invoker) AS SELECT id FROM orders;
        CREATE VIEW grouped AS SELECT id, amount FROM orders GROUP BY id;
        CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT count(*) FROM orders); END';
        GRANT SELECT ON orders, seen, open, lost TO alice""")
    texts = ["TABLE seen", "SELECT id, total() FROM open", "TABLE lost"]
    with db.conn.transaction():
        db.sql("SET LOCAL ROLE alice")
        through_view, through_function, lost = (LiveQuery(db, text, channel="c") for text in texts)
    top, grouped = LiveQuery(db, TOP, [2], channel="c"), LiveQuery(db, "TABLE grouped", channel="c")
    db.drain("c")
    insert(db, 40)
    db.call("sync")
    with db.conn.transaction(force_rollback=True):
        unread = db.peek("c")
    assert [event for event in unread if event.rank is not None]
    with db.paused_decoder():
        top.alter([3])
        number = db.call("mark", "c")
        archive = dump(db, "-Fc", "-T", "lost")

    entries = run(db.server, "pg_restore", "-l", archive).splitlines()
    listing = db.server.directory / "listing"

    def restore(wanted):
        """Restore some more entries, and return the subscriptions that are then dormant."""
        listing.write_text("\n".join(filter(wanted, entries)))
        entries[:] = [entry for entry in entries if not wanted(entry)]
        run(db.server, "pg_restore", "-d", db.name, "-L", listing, archive)
        reconnect(db)
        db.call("sync")
        return db.column("SELECT id FROM pushidx.dormant_subscriptions ORDER BY id")

    recreate(db)
    hers = [through_view.id, through_function.id]
    late = "POLICY", "ROW SECURITY", " RULE "
    assert restore(lambda e: not any(word in e for word in late)) == [*hers, top.id, grouped.id]
    assert restore(lambda entry: "ROW SECURITY" in entry) == [*hers, top.id, grouped.id]
    assert restore(lambda entry: "POLICY" in entry) == [through_function.id, grouped.id]
    assert restore(lambda entry: True) == []

    events = db.drain("c")
    assert events[:len(unread)] == unread
    assert [event.detail for event in events if event.cause == "mark"] == [str(number)]
    assert lost.state == "end" and '"lost" does not exist' in lost.unread[-1].detail
    alice = db.connect("alice")
    db.sql("INSERT INTO open VALUES (1)")
    for query in through_view, through_function, top, grouped:
        query.oracle = alice if query.id in hers else db.oracle
        assert "reset restart" in query.news() and query.state == "ready"
    assert (len(top.rows), len(through_view.rows)) == (3, 3)
