"""One owner's use of memory or disk costs the other owners no event and no subscription."""

import pytest

from client import LIMIT, fails, until
from conftest import READY_MADE, database
from outages import adds, crash, insert
from tenancy import refreshed

KB, MB = 1 << 10, 1 << 20


@pytest.fixture
def alice(db, orders):
    db.sql("GRANT SELECT ON orders TO PUBLIC")
    return db.connect("alice")


@pytest.fixture
def bob(db, orders):
    return db.connect("bob")


def fill_with_subscriptions(session, **options):
    with fails(LIMIT, "max_memory"):
        for n in range(10_000):
            session.subscribe("orders", "status = $1", [f"{n:2000}"], initial=False, **options)


def test_an_owner_who_fills_the_memory_leaves_room_for_others(db, alice, bob):
    db.configure(max_memory="1MB")
    db.sql("""CREATE TABLE wanted (id int PRIMARY KEY); INSERT INTO wanted VALUES (1);
              GRANT SELECT ON wanted TO PUBLIC; SELECT pushidx.watch('wanted')""")
    listed = bob.live("orders", "id IN (SELECT id FROM wanted)")
    bound = bob.live("orders", bind_on="id")
    own = alice.live("orders", "id = (SELECT min(id) FROM wanted)")
    fill_with_subscriptions(alice)

    assert bob.subscribe("orders", "id = 2").news() == "add 2, ready"
    fill_with_subscriptions(db.connect("staff"))
    db.sql("INSERT INTO wanted SELECT generate_series(3, 300)")
    bound.bind(*range(3, 100))
    assert listed.news() == "add 3" and bound.news() == "add 3, ready"
    assert (own.news(), own.state) == ("", "ready")
    assert db.memory().subscription_bytes <= MB * 7 / 8


def test_a_subquery_that_outgrows_the_memory_ends_alone(db, alice, bob):
    db.configure(max_memory="1MB")
    db.sql("""CREATE TABLE wanted (word text PRIMARY KEY); GRANT SELECT ON wanted TO PUBLIC;
              SELECT pushidx.watch('wanted')""")
    greedy = alice.live("orders", "status IN (SELECT word FROM wanted)")
    modest = bob.live("orders", "id <= (SELECT count(*) FROM wanted)")
    db.sql("INSERT INTO wanted SELECT lpad(n::text, 1000) FROM generate_series(1, 1000) n")
    assert greedy.news() == "end overflow" and refreshed(modest) == "add 1, add 2, add 3"


@pytest.mark.slow
def test_a_restore_needs_no_room(db, alice, bob):
    db.configure(max_memory="2MB")
    for session, name in (alice, "a"), (bob, "b"):
        session.call("create_channel", name, durable=True)
    alice.sql("""SELECT pushidx.subscribe('orders', 'status = $1', ARRAY[lpad(n::text, 20000)],
                     channel => 'a', initial => false) FROM generate_series(1, 25) n""")
    sub = bob.live("orders", bind_on="id", channel="b")
    sub.bind(1)
    assert sub.news() == "add 1, ready"
    db.configure(max_memory="1MB")
    crash(db)
    db.sql("DELETE FROM orders WHERE id = 1")
    db.call("sync")
    assert [e.op for e in db.peek("b")] == ["remove"] and len(db.subscribed()) == 26


def test_the_heaviest_owner_is_reset_and_not_the_largest_channel(db, alice, bob):
    db.configure(max_memory="2MB")
    many = []
    for n in range(12):
        alice.call("create_channel", f"c{n}")
        many.append(alice.live("orders", "id >= 1000", channel=f"c{n}", initial=False))
    single = bob.live("orders", "id < 1000", initial=False)
    insert(db, 100, 400, width=1000)
    for first in range(1000, 1200, 20):
        insert(db, first, 20, width=1000)
    assert single.news() == adds(100, 400)
    assert "reset overflow, ready" in " ".join(sub.news() for sub in many)


def test_a_wide_row_costs_a_lighter_owner_nothing(db, alice, bob):
    db.configure(max_memory="2MB")
    wide, narrow = alice.live("orders", "id = 99"), bob.live("orders", "id >= 100")
    insert(db, 100, 500, width=1000)
    insert(db, 99, width=1700 * KB)
    assert narrow.news() == adds(100, 500) and wide.news().endswith("add 99, ready")


def test_channels_that_have_been_read_give_their_memory_back(db, alice, bob):
    db.configure(max_memory="1MB")
    alice.sql("""SELECT pushidx.create_channel('c' || n),
                        pushidx.subscribe('orders', 'id < 1000', channel => 'c' || n,
                                          initial => false) FROM generate_series(1, 100) n""")
    sub = bob.live("orders", "id >= 1000", initial=False)
    insert(db, 100, width=7000)
    db.call("sync")
    alice.sql("SELECT count(*) FROM generate_series(1, 100) n, pushidx.receive('c' || n)")
    insert(db, 1000, 400, width=1000)
    assert sub.news() == adds(1000, 400)
    insert(db, 101)
    db.call("sync")
    assert [e.key for e in alice.peek("c1")] == [{"id": 101}]


def test_the_heaviest_owner_loses_its_load_and_not_the_stalest(db, alice, bob):
    insert(db, 100, 200, width=1000)
    db.configure(max_spool="512kB")
    small = bob.subscribe("orders", "id <= 3")
    assert len(bob.receive(max_events=1)) == 1
    large = []
    for name in "abc":
        alice.call("create_channel", name)
        large.append(alice.subscribe("orders", channel=name))
        assert len(alice.receive(name, max_events=1)) == 1
    until(lambda: db.memory().spool_bytes <= 512 * KB)
    assert small.news() == "add 1, add 2, add 3, ready" and "reset overflow" in large[0].news()


@pytest.fixture
def elsewhere(db, bob):
    """A session of bob's in another database, which has the same table."""
    with database(db.server, READY_MADE) as other:
        other.sql("""CREATE TABLE orders (id int PRIMARY KEY, tenant int, status text, amount int);
                     GRANT ALL ON orders TO PUBLIC; SELECT pushidx.watch('orders')""")
        yield other.connect("bob")


def test_the_heaviest_backlog_goes_though_it_is_in_another_database(db, alice, elsewhere):
    db.configure(max_memory="2MB")
    heavy, light = alice.live("orders", initial=False), elsewhere.live("orders", initial=False)
    insert(db, 100, 1400, width=1000)
    db.call("sync")
    for first in range(100, 700, 100):
        insert(elsewhere, first, 100, width=1000)
        elsewhere.call("sync")
        until(lambda: db.memory().queue_bytes + db.memory().subscription_bytes <= 2 * MB)
    assert (heavy.news(), light.news()) == ("reset overflow, ready", adds(100, 600))


def test_the_heaviest_load_goes_though_it_is_in_another_database(db, alice, elsewhere):
    insert(db, 100, 400, width=1000)
    insert(elsewhere, 100, 150, width=1000)
    db.configure(max_spool="512kB")
    heavy, light = alice.subscribe("orders"), elsewhere.subscribe("orders")
    assert len(alice.receive(max_events=1)) == len(elsewhere.receive(max_events=1)) == 1
    until(lambda: db.memory().spool_bytes <= 512 * KB)
    assert light.news() == adds(100, 150) + ", ready" and "reset overflow" in heavy.news()


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{}], indirect=True)
def test_a_heap_that_cannot_grow_counts_as_full(private_db):
    db = private_db
    db.sql("""CREATE TABLE orders (id int PRIMARY KEY, tenant int, status text, amount int);
              SELECT pushidx.watch('orders')""")
    hog, modest = db.connect().live("orders", initial=False), db.live("orders", "id < 100")
    decoder = db.decoder().pid
    db.configure(faults="full_shm")
    insert(db, 1)
    insert(db, 100, 2500, width=4000)
    assert (hog.news(), modest.news()) == ("reset overflow, ready", "add 1")
    with fails(LIMIT, "/dev/shm"):
        for n in range(100):
            db.subscribe("orders", "status = $1", [f"{n:200000}"])
    assert db.decoder().pid == decoder


def test_a_failed_write_costs_only_the_channel_that_wrote(db, alice, bob):
    db.configure(channel_buffer="64kB", max_memory="2MB")
    for session, name in (alice, "a"), (bob, "b"):
        session.call("create_channel", name, durable=True)
    large, small = alice.live("orders", "id >= 100", channel="a", initial=False), bob.live(
        "orders", "id < 100", channel="b")
    decoder = db.decoder().pid
    db.configure(faults="fail_spool")

    # What the disk refuses stays in memory, for as long as there is room.
    insert(db, 100, 500, width=1000)
    assert large.news() == adds(100, 500)
    with db.conn.transaction():
        insert(db, 98)
        insert(db, 1000, 3000, width=1000)
        insert(db, 99)
    assert (large.news(), small.news()) == ("reset overflow, ready", "add 98, add 99")
    assert bob.subscribe("orders").news() == "end overflow"
    assert db.decoder().pid == decoder and db.memory().spool_bytes == 0
    assert not db.sql("SELECT FROM pg_ls_tmpdir()")
