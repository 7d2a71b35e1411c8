"""Which events a change brings, and what they hold."""

import pytest

from client import BAD_ARGUMENT, CANCELED, NO_SUCH_OBJECT, fails, lsn, until

pytestmark = pytest.mark.usefixtures("orders")


def test_a_row_enters_changes_in_and_leaves_a_filter(db):
    sub = db.subscribe("orders", "status = 'open'")
    assert sub.news() == "add 1, add 3, ready"
    for statement, op, cause in [
        ("INSERT INTO orders VALUES (4, 1, 'open', 40)", "add", "insert"),
        ("UPDATE orders SET amount = 41 WHERE id = 4", "edit", "update"),
        ("UPDATE orders SET status = 'closed' WHERE id = 4", "remove", "update"),
        ("UPDATE orders SET status = 'open' WHERE id = 4", "add", "update"),
        ("DELETE FROM orders WHERE id = 4", "remove", "delete"),
    ]:
        db.sql(statement)
        assert (sub.news(), sub.events[0].cause) == (f"{op} 4", cause)


@pytest.mark.parametrize("statement", [
    "DELETE FROM orders WHERE tenant = 2",
    "INSERT INTO orders VALUES (4, NULL, 'open', 40)",
    "UPDATE orders SET amount = amount",
    "BEGIN; DELETE FROM orders; ROLLBACK",
    "BEGIN; SAVEPOINT s; DELETE FROM orders; ROLLBACK TO s; COMMIT",
    "BEGIN; SAVEPOINT s; TRUNCATE orders; ROLLBACK TO s; COMMIT",
    "INSERT INTO orders VALUES (1, 1) ON CONFLICT DO NOTHING",
    "SELECT FROM orders FOR UPDATE",
])
def test_what_leaves_the_result_alone_sends_nothing(db, statement):
    sub = db.live("orders", "tenant = $1", [1])
    db.sql(statement)
    assert sub.news() == ""


def test_a_row_that_came_and_went_unread_is_added_then_removed(db):
    sub = db.live("orders")
    db.sql("INSERT INTO orders VALUES (4)")
    db.sql("DELETE FROM orders WHERE id = 4")
    assert sub.news() == "add 4, remove 4"


def test_copy_upsert_merge_and_cascades_are_all_seen(db):
    db.sql("""CREATE TABLE tenants AS SELECT generate_series(1, 2) id;
              ALTER TABLE tenants ADD PRIMARY KEY (id);
              ALTER TABLE orders ADD FOREIGN KEY (tenant) REFERENCES tenants ON DELETE CASCADE""")
    sub = db.live("orders", "amount >= 30")
    with db.conn.cursor().copy("COPY orders FROM STDIN") as copy:
        copy.write("4\t1\topen\t40\n5\t1\topen\t5\n6\t1\topen\t60\n")
    db.sql("""INSERT INTO orders VALUES (4, 1, 'x', 41), (7, 1, 'x', 70)
                  ON CONFLICT (id) DO UPDATE SET amount = excluded.amount;
              MERGE INTO orders USING (SELECT 6 id) s ON s.id = orders.id WHEN MATCHED THEN DELETE;
              DELETE FROM tenants WHERE id = 2""")
    assert sub.news() == "add 4, add 6, edit 4, add 7, remove 6, remove 3"


def test_events_carry_their_commit(db):
    sub = db.live("orders", "tenant = 1")
    assert [(e.tbl, e.cause, e.xid, e.committed_at, e.last_in_xact) for e in sub.events[:-1]] == [
        ("orders", "load", None, None, False)] * 2
    assert sub.events[-1].last_in_xact and len({e.lsn for e in sub.events}) == 1

    now = "SELECT clock_timestamp(), pg_current_wal_insert_lsn()"
    with db.conn.transaction():
        with db.conn.transaction():
            db.sql("UPDATE orders SET amount = 0")
        xid = db.value("SELECT pg_current_xact_id()::text")
        (time_before, lsn_before), = db.sql(now)
    (time_after, lsn_after), = db.sql(now)
    assert sub.news() == "edit 1, edit 2"
    assert [e.last_in_xact for e in sub.events] == [False, True]
    for event in sub.events:
        assert (event.tbl, event.xid) == ("orders", xid)
        assert time_before <= event.committed_at <= time_after
        assert lsn(lsn_before) < lsn(event.lsn) <= lsn(lsn_after)


def test_a_transaction_over_two_tables_has_one_boundary(db):
    db.sql("CREATE TABLE notes (id int PRIMARY KEY); SELECT pushidx.watch('notes')")
    db.live("orders"), db.live("notes")
    db.sql("INSERT INTO orders VALUES (4); INSERT INTO notes VALUES (1); DELETE FROM orders "
           "WHERE id = 3")
    assert [(e.tbl, e.op, e.last_in_xact) for e in db.drain()] == [
        ("orders", "add", False), ("notes", "add", False), ("orders", "remove", True)]


def test_one_update_means_something_else_to_each_subscription(db):
    subs = [db.live("orders", *query) for query in [
        ("tenant = $1", [1]), ("tenant = $1", [2]), ("tenant = $1", [3]), ("status = 'open'",)]]
    db.sql("UPDATE orders SET tenant = 2 WHERE id = 1")
    assert [sub.news() for sub in subs] == ["remove 1", "add 1", "", "edit 1"]


def test_columns_limit_the_payload_and_the_edits(db):
    sub = db.live("orders", "tenant = 1", columns=["amount"])
    assert sub.rows[1, ] == {"id": 1, "amount": 10}
    db.sql("UPDATE orders SET status = 'late'")
    assert sub.news() == ""
    db.sql("UPDATE orders SET amount = 11 WHERE id = 1; UPDATE orders SET tenant = 2 WHERE id = 2")
    assert sub.news() == "edit 1, remove 2"


def test_a_key_change_always_splits(db):
    sub = db.live("orders")
    db.sql("UPDATE orders SET id = 9 WHERE id = 1")
    assert sub.news() == "remove 1, add 9"


def test_split_on_splits_for_its_own_subscription_alone(db):
    split, plain = db.live("orders", split_on=["status"]), db.live("orders")
    for change, expected in [("status = NULL", "remove 1, add 1"),
                             ("status = NULL, amount = 0", "edit 1"),
                             ("status = 'open'", "remove 1, add 1")]:
        db.sql(f"UPDATE orders SET {change} WHERE id = 1")
        assert (split.news(), plain.news()) == (expected, "edit 1")


def test_changed_means_by_binary_image(db):
    db.sql("ALTER TABLE orders ADD price numeric DEFAULT 1.0")
    split, plain = db.live("orders", split_on=["price"]), db.live("orders")
    db.sql("UPDATE orders SET price = 1.00 WHERE id = 1")
    assert (split.news(), plain.news()) == ("remove 1, add 1", "edit 1")


def test_without_initial_rows_are_never_loaded(db):
    with db.conn.transaction():
        sub = db.subscribe("orders", "tenant = 1", initial=False)
    db.sql("UPDATE orders SET amount = 0 WHERE id = 1; DELETE FROM orders WHERE id = 2")
    assert sub.news() == "ready, edit 1, remove 2"
    sub.resend()
    assert sub.news() == "reset resend, ready"
    db.sql("TRUNCATE orders")
    assert sub.news() == "reset truncate, ready"


def test_resend_repeats_the_rows_for_one_subscription(db):
    lost, other = db.live("orders", "tenant = 1"), db.live("orders", "tenant = 1")
    lost.resend()
    assert (lost.news(), other.news()) == ("reset resend, add 1, add 2, ready", "")


def test_nothing_is_sent_before_the_first_load(db):
    sub = db.subscribe("orders")
    db.sql("UPDATE orders SET amount = 0; TRUNCATE orders; INSERT INTO orders VALUES (4)")
    assert sub.news() == "add 4, ready"


def test_unsubscribe_stops_the_events(db):
    gone, other = db.live("orders"), db.live("orders")
    assert (gone.unsubscribe(), gone.unsubscribe()) == (True, False)
    db.sql("DELETE FROM orders WHERE id = 1")
    assert (other.news(), gone.unread, db.subscribed()) == ("remove 1", [], [other.id])
    with fails(NO_SUCH_OBJECT):
        gone.resend()


@pytest.mark.parametrize("begin, undo", [
    ("BEGIN", "ROLLBACK"), ("BEGIN; SAVEPOINT s", "ROLLBACK TO s; COMMIT"),
    ("BEGIN; SAVEPOINT s; SAVEPOINT t", "RELEASE t; ROLLBACK TO s; COMMIT")])
def test_a_rollback_undoes_every_kind_of_request(db, begin, undo):
    kept, bound = db.live("orders"), db.live("orders", bind_on="tenant")
    bound.bind(1)
    assert bound.news() == "add 1, add 2, ready"
    before = db.stats("orders")
    db.sql(begin)
    undone = db.subscribe("orders", "tenant = 2")
    kept.resend(), kept.unsubscribe()
    db.sql(f"SELECT pushidx.bind({bound.id}, 2), pushidx.unbind({bound.id}, 1)")
    db.sql(undo)
    db.sql("UPDATE orders SET amount = 0")
    assert (kept.news(), bound.news()) == ("edit 1, edit 2, edit 3", "edit 1, edit 2")
    assert (undone.unread, db.subscribed()) == ([], [kept.id, bound.id])
    assert db.stats("orders").size == before.size
    assert db.subscribe("orders").id > undone.id


def test_subscribing_and_unsubscribing_in_one_transaction_leaves_nothing(db):
    with db.conn.transaction():
        assert db.subscribe("orders", "tenant = 1").unsubscribe()
    assert (db.drain(), db.subscribed(), db.stats("orders").size) == ([], [], 0)


def test_one_transaction_may_create_watch_write_and_subscribe(db):
    with db.conn.transaction():
        db.sql("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)")
        db.call("watch", "notes")
        sub = db.subscribe("notes", "id < 10")
        db.sql("INSERT INTO notes VALUES (2), (20)")
    assert sub.news() == "add 1, add 2, ready"
    db.sql("DELETE FROM notes WHERE id = 1")
    assert sub.news() == "remove 1"


def test_bound_values_bring_and_take_their_rows_and_stack(db):
    sub = db.subscribe("orders", "amount < 100", bind_on="tenant")
    assert sub.news() == "ready"
    for request, values, expected in [
        (sub.bind, [1], "add 1, add 2, ready"), (sub.bind, [1], ""), (sub.unbind, [1], ""),
        (sub.unbind, [7], ""), (sub.bind, [7], "ready"), (sub.bind, [2, 2], "add 3, ready"),
        (sub.unbind, [1, 2], "remove 1, remove 2, ready"), (sub.unbind, [2], "remove 3, ready"),
    ]:
        request(*values)
        assert sub.news() == expected
    with fails(BAD_ARGUMENT):
        sub.bind(None)


def test_the_old_set_holds_until_ready(db):
    sub = db.subscribe("orders", bind_on="tenant")
    sub.bind(1)
    assert sub.news() == "add 1, add 2, ready"
    sub.bind(2), sub.unbind(1)
    db.sql("UPDATE orders SET amount = 0")
    assert sub.news() == "edit 1, edit 2, add 3, remove 1, remove 2, ready"


def test_the_bound_column_always_splits(db):
    sub = db.subscribe("orders", bind_on="tenant")
    sub.bind(1, 2)
    assert sub.news() == "add 1, add 2, add 3, ready"
    db.sql("UPDATE orders SET tenant = 2 WHERE id = 1; UPDATE orders SET tenant = 3 WHERE id = 2")
    assert sub.news() == "remove 1, add 1, remove 2"


def test_bound_values_outlive_a_reset(db):
    sub = db.live("orders", bind_on="tenant")
    sub.bind(2)
    assert sub.news() == "add 3, ready"
    db.sql("TRUNCATE orders; INSERT INTO orders VALUES (4, 1), (5, 2)")
    assert sub.news() == "reset truncate, add 5, ready"


def test_without_initial_a_bind_brings_only_ready(db):
    sub = db.live("orders", bind_on="tenant", initial=False)
    sub.bind(2)
    assert sub.news() == "ready"
    db.sql("UPDATE orders SET amount = 0")
    assert sub.news() == "edit 3"


def expiring(db, **options):
    deadline = db.value("SELECT clock_timestamp() + '1.5 s'")
    return db.subscribe("orders", expires_at=deadline, **options), deadline


def test_expiry_ends_a_subscription_on_an_idle_server(db):
    sub, deadline = expiring(db)
    assert sub.news() == "add 1, add 2, add 3, ready"
    assert [(e.op, e.cause) for e in db.receive(timeout="30s")] == [("end", "expired")]
    assert db.value("SELECT clock_timestamp()") >= deadline
    until(lambda: not db.subscribed())


def test_nothing_committed_or_loaded_after_expiry_is_delivered(db):
    live, _ = expiring(db)
    assert live.news().endswith("ready")
    unloaded, deadline = expiring(db)
    with db.paused_decoder():
        until(lambda: db.value("SELECT clock_timestamp() > %s", deadline))
        db.sql("UPDATE orders SET amount = 0")
    assert (live.news(), unloaded.news()) == ("end expired", "end expired")


@pytest.mark.parametrize("statements", [
    ["DELETE FROM orders WHERE id = 1"],
    ["SET synchronous_commit = off", "DELETE FROM orders WHERE id = 1"],
    ["BEGIN; DELETE FROM orders WHERE id = 1; PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'"],
], ids=["plain", "asynchronous", "prepared"])
def test_a_commit_wakes_a_sleeping_reader(db, statements):
    reader = db.connect()
    reader.live("orders")
    events = db.spawn(reader.receive, timeout="60s")
    db.await_wait(reader, "Extension")
    for statement in statements:
        db.sql(statement)
    assert [(e.op, e.key) for e in events.result(timeout=30)] == [("remove", {"id": 1})]


def test_a_sleeping_reader_can_be_cancelled(db):
    reader = db.connect()
    sub = reader.live("orders")
    events = db.spawn(reader.receive, timeout="60s")
    db.await_wait(reader, "Extension")
    reader.conn.cancel()
    with fails(CANCELED):
        events.result(timeout=30)
    db.sql("DELETE FROM orders WHERE id = 1")
    assert sub.news() == "remove 1"
