"""Live queries, rules and vector indexes on logical replicas, which docs/scaling.md sets up."""

import random
from contextlib import ExitStack

import numpy as np
import pytest
from psycopg.sql import quote

from client import canonical, until
from cluster import Cluster
from conftest import SETTINGS, database
from outages import crash, restart
from scaling import blocks
from vectors import distances, literal, ordinary

REPLICA = SETTINGS | {
    "jit": "off",
    "max_logical_replication_workers": "12",
    "max_sync_workers_per_subscription": "8",
    "max_worker_processes": "32",
    "synchronous_standby_names": "",
    "wal_retrieve_retry_interval": "10ms",
}
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, amount int)"


class Replicas:
    """Databases on other servers, and their subscriptions to the publisher's."""

    def __init__(self, publisher, servers, stack):
        self.publisher, self.servers, self.stack = publisher, servers, stack
        # The least that makes a transaction large enough to be streamed.
        self.dsn = publisher.server.dsn(publisher.name) + (
            " options='-c logical_decoding_work_mem=64kB'")
        publisher.sql("CREATE TABLE beat (n int PRIMARY KEY); INSERT INTO beat VALUES (0)")

    def add(self):
        replica = self.stack.enter_context(database(next(self.servers)))
        self.stack.callback(self.unsubscribe, replica)
        replica.sql("CREATE TABLE beat (n int PRIMARY KEY)")
        return replica

    def follow(self, replica, what, options="copy_data"):
        self.publisher.sql(f"CREATE PUBLICATION p FOR {what}")
        replica.sql(f"""CREATE SUBSCRIPTION s CONNECTION {quote(self.dsn)} PUBLICATION p
                        WITH ({options})""")

    def catch_up(self, *replicas):
        """Wait until they have copied every table, and applied every commit so far."""
        def beat():
            return self.publisher.oracle.value("UPDATE beat SET n = n + 1 RETURNING n")

        for replica in replicas:
            # Each beat wakes the apply worker, which otherwise looks at its tables once a second.
            until(lambda: beat() and replica.value(
                "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
            last = beat()
            until(lambda: replica.sql("SELECT FROM beat WHERE n = %s", last))

    def unsubscribe(self, replica):
        for name in replica.column("SELECT subname FROM pg_subscription"):
            replica.sql(f"DROP SUBSCRIPTION {name}")


@pytest.fixture(scope="session")
def replica_server():
    with Cluster(REPLICA) as cluster:
        cluster.connect().execute("CREATE ROLE alice LOGIN").connection.close()
        yield cluster


@pytest.fixture
def replicas(db, replica_server, launch):
    """The first is on a server that tests share."""
    def servers():
        yield replica_server
        yield launch(Cluster(REPLICA))

    with ExitStack() as stack:
        yield Replicas(db, servers(), stack)


@pytest.mark.slow
def test_subscriptions_split_over_two_replicas(db, replicas):
    publish, subscribe = blocks("Subscriptions on logical replicas")
    db.sql("DROP EXTENSION pushidx")
    for statement in publish:
        db.sql(statement)
    db.sql("INSERT INTO orders SELECT n % 6, n, n, 'first' FROM generate_series(1, 300) n")

    pair, subs = [replicas.add(), replicas.add()], []
    for parity, (name, replica) in enumerate(zip(("even", "odd"), pair)):
        db.sql(f"ALTER PUBLICATION {name} ADD TABLE beat")
        replica.sql(publish[0])
        replica.sql(subscribe[0])
        subs += [replica.live("orders", "tenant_id = $1 AND amount > $2", [tenant, 100])
                 for tenant in range(parity, 6, 2)]
        replica.sql(subscribe[1].replace("even", name).replace(
            "'host=publisher dbname=shop'", quote(replicas.dsn)))

    def news():
        """Each fold equals the query on its replica, and on the publisher."""
        replicas.catch_up(*pair)
        for sub in subs:
            sub.news()
            held = canonical(sub.rows.values())
            assert held == canonical(row for row, in db.oracle.prepared(
                f"SELECT to_json(orders) FROM orders WHERE {sub.filter}", sub.params))
        return [event for sub in subs for event in sub.events]

    def kinds():
        return sorted((event.op, event.cause) for event in news())

    assert kinds() == [("add", "insert")] * 200
    assert [replica.value("SELECT count(*) FROM orders") for replica in pair] == [150, 150]
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 'orders'") == "d"

    db.sql("UPDATE orders SET tenant_id = 1 WHERE id = 300")
    assert kinds() == [("add", "insert"), ("remove", "delete")]

    # The publisher does not send a TOASTed value that an update leaves alone.
    rng = random.Random(1)
    wide = rng.randbytes(20000).hex()
    db.sql("UPDATE orders SET note = %s WHERE id = 200", wide)
    db.sql("UPDATE orders SET amount = 201 WHERE id = 200")
    assert [(e.old["note"], e.new["note"]) for e in news()] == [("first", wide), (wide, wide)]

    with db.conn.transaction():
        db.sql("INSERT INTO orders SELECT n % 6, n, n FROM generate_series(1001, 2500) n")
        with db.conn.transaction(force_rollback=True):
            db.sql("UPDATE orders SET amount = 0")
        assert news() == []
    events = news()
    assert len(events) == 1500 and sum(event.last_in_xact for event in events) == 2
    until(lambda: db.value("""SELECT count(*) = 2 FROM pg_stat_replication_slots
                              WHERE slot_name IN ('even', 'odd') AND stream_txns > 0"""))

    db.sql("TRUNCATE orders; INSERT INTO orders VALUES (3, 1, 500)")
    assert kinds() == [("add", "load")] + [("ready", None)] * 6 + [("reset", "truncate")] * 6

    for _ in range(3):
        for _ in range(40):
            db.sql(rng.choice([
                """INSERT INTO orders SELECT {0}, {1}, {2}
                    WHERE NOT EXISTS (SELECT FROM orders WHERE id = {1})""",
                "UPDATE orders SET amount = {2} WHERE id = {1}",
                "UPDATE orders SET tenant_id = {0} WHERE id = {1}",
                "DELETE FROM orders WHERE id = {1} AND amount < {2}",
            ]).format(rng.randrange(6), rng.randrange(12), rng.randrange(300)))
        assert news()


def test_a_durable_channel_on_a_replica_has_each_change_once(db, replicas):
    replica = replicas.add()
    db.sql(ORDERS)
    replica.sql(f"{ORDERS}; SELECT pushidx.watch('orders')")
    replica.call("create_channel", "c", durable=True)
    sub = replica.live("orders", channel="c")
    replicas.follow(replica, "TABLE orders, beat")
    replicas.catch_up(replica)

    # Replication commits asynchronously, so a crash can make it apply a transaction again.
    for first, mode, start in (1, "fast", restart), (4, "immediate", crash):
        db.sql("INSERT INTO orders VALUES (%s)", first)
        replicas.catch_up(replica)
        db.sql("INSERT INTO orders VALUES (%s)", first + 1)
        replica.server.stop(mode)
        db.sql("INSERT INTO orders VALUES (%s)", first + 2)
        start(replica)
        replicas.catch_up(replica)
        assert sub.news() == f"add {first}, add {first + 1}, add {first + 2}"


def test_a_prepared_transaction_is_told_of_when_it_commits(db, replicas):
    replica = replicas.add()
    db.sql(ORDERS)
    replica.sql(f"{ORDERS}; SELECT pushidx.watch('orders'); INSERT INTO beat VALUES (0)")
    sub = replica.live("orders")
    replicas.follow(replica, "TABLE orders, beat", "two_phase, copy_data = false")
    until(lambda: replica.value("SELECT subtwophasestate = 'e' FROM pg_subscription"))

    for id in 1, 2:
        db.sql(f"BEGIN; INSERT INTO orders VALUES ({id}); PREPARE TRANSACTION 'p{id}'")
    replicas.catch_up(replica)
    assert (replica.value("SELECT count(*) FROM pg_prepared_xacts"), sub.news()) == (2, "")
    db.sql("ROLLBACK PREPARED 'p1'")
    db.sql("COMMIT PREPARED 'p2'")
    assert [event.key for event in replica.receive(timeout="30s")] == [{"id": 2}]
    assert sub.news() == "add 2"


def test_a_replicas_policy_follows_a_replicated_membership(db, replicas):
    replica = replicas.add()
    for session in db, replica:
        session.sql("""CREATE TABLE notes (id int PRIMARY KEY, room int);
                       CREATE TABLE members (name text, room int, PRIMARY KEY (name, room))""")
    db.sql("INSERT INTO notes VALUES (1, 1), (2, 2); INSERT INTO members VALUES ('alice', 1)")
    replica.sql("""
        SELECT pushidx.watch('notes'); SELECT pushidx.watch('members');
        GRANT SELECT ON notes, members TO alice;
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes
            USING (room IN (SELECT room FROM members WHERE name = current_user))""")
    replicas.follow(replica, "TABLE notes, members, beat")
    replicas.catch_up(replica)
    sub = replica.connect("alice").subscribe("notes")
    sub.oracle = replica.connect("alice")
    assert sub.news() == "add 1, ready"

    db.sql("INSERT INTO notes VALUES (3, 1), (4, 2)")
    replicas.catch_up(replica)
    assert sub.news() == "add 3"
    db.sql("UPDATE members SET room = 2; INSERT INTO notes VALUES (5, 1)")
    replicas.catch_up(replica)
    assert sorted(sub.news().split(", ")) == ["add 2", "add 4", "remove 1", "remove 3"]


def test_a_rule_and_a_vector_index_follow_replicated_rows(db, replicas):
    replica, base = replicas.add(), ordinary(400, 8)
    for session in db, replica:
        session.sql("""CREATE TABLE t (id int PRIMARY KEY, v real[]);
                       CREATE INDEX t_v ON t USING pushidx (v real_l2_ops) WITH (method = ivf)""")
    replica.call("watch", "t")
    replica.call("create_rule", "twins", "t", "t", distance="dst.v <-> src.v", top_k=2)

    def insert(ids):
        db.sql("INSERT INTO t VALUES " + ", ".join(f"({id}, {literal(base[id])})" for id in ids))

    def check(count):
        replicas.catch_up(replica)
        replica.call("sync")
        assert replica.sql("SELECT src_id, dst_id FROM twins ORDER BY src_id, distance") == [
            (id, twin) for id in range(count)
            for twin in np.argsort(distances("l2", base[:count], base[id]))[1:3]]
        replica.call("check_index", "t_v")

    def info():
        return replica.rows_from("index_info", "t_v")[0]

    insert(range(100))
    replicas.follow(replica, "TABLE t, beat")
    check(100)
    assert (info().lists, info().drift) == (0, 100)

    files = """SELECT array_agg(pg_relation_filenode(indexrelid)) FROM pg_index
               WHERE indrelid = 't'::regclass"""
    old = [(session, set(session.value(files))) for session in (db, replica)]
    insert(range(100, 400))
    for session, before in old:
        until(lambda: len(before ^ set(session.value(files))) == 2)
    assert (info().lists, info().drift, info().vectors) == (20, 0, 400)
    assert replica.call("fingerprint", "t_v") == db.call("fingerprint", "t_v")

    # No statement makes these updates there, and they still do not count as drift.
    replica.sql("CREATE INDEX t_graph ON t USING pushidx (v real_l2_ops)")
    db.sql("UPDATE t SET id = id + 1000 WHERE id >= 395")
    replicas.catch_up(replica)
    assert info().drift == replica.rows_from("index_info", "t_graph")[0].drift == 0

    base[7] = -base[7]
    db.sql(f"DELETE FROM t WHERE id >= 390; UPDATE t SET v = {literal(base[7])} WHERE id = 7")
    check(390)


def test_a_replica_keeps_its_own_state_when_all_tables_are_published(db, replicas):
    """Both servers give their first channel and subscription the same ids."""
    replica, subs = replicas.add(), []
    for session, filter in (db, "amount > 0"), (replica, "amount < 0"):
        session.sql(f"{ORDERS}; CREATE TABLE t (id int PRIMARY KEY, v real[])")
        session.call("watch", "orders")
        session.call("create_channel", "c", durable=True)
        subs.append(session.live("orders", filter, channel="c"))
    db.sql("""SELECT pushidx.watch('t'); INSERT INTO t VALUES (1, '{1}');
              CREATE INDEX t_v ON t USING pushidx (v); SELECT pushidx.export_state('t_v', 's');
              INSERT INTO orders VALUES (1, 1), (2, -1)""")
    db.call("sync")

    replicas.follow(replica, "ALL TABLES")
    replicas.catch_up(replica)
    (item, advice), = db.sql("SELECT item, advice FROM pushidx.check_setup() WHERE NOT ok")
    assert item == "publications" and advice.endswith(": p")
    assert [sub.news() for sub in subs] == ["add 1", "add 2"]

    db.sql("UPDATE orders SET amount = -amount")
    assert subs[0].news() == "remove 1, add 2"
    db.sql("SELECT pushidx.drop_channel('c'); SELECT pushidx.unwatch('orders')")
    db.call("create_channel", "d", durable=True)
    db.call("sync")
    replicas.catch_up(replica)
    assert subs[1].news() == "add 1, remove 2"
    assert replica.column("SELECT tbl::text FROM pushidx.watched") == ["orders"]
    assert replica.column("SELECT name FROM pushidx.durable_channels") == ["c"]
    assert replica.sql("TABLE pushidx.index_states") == []
    assert all(replica.column("SELECT ok FROM pushidx.check_setup()"))

    assert replica.column("""
        SELECT relname FROM pg_class WHERE relnamespace = 'pushidx'::regnamespace AND relkind = 'r'
           AND oid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = 'ignore_replicated')
        """) == []

    # What a trigger asks for while replication applies a row is the replica's own.
    replica.sql("""
        CREATE FUNCTION watch_t() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pushidx.watch('public.t'); RETURN NULL; END $$;
        CREATE TRIGGER watch_t AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION watch_t();
        ALTER TABLE orders ENABLE REPLICA TRIGGER watch_t""")
    db.sql("INSERT INTO orders VALUES (3, 0)")
    replicas.catch_up(replica)
    assert replica.column("SELECT tbl::text FROM pushidx.watched ORDER BY 1") == ["orders", "t"]

    # What check_setup() warns of.
    db.connect("bob").call("create_channel", "e", durable=True)
    until(lambda: 'role "bob" does not exist' in replica.server.log())


def test_a_session_that_acts_as_a_replica_loses_nothing(db):
    """CDC tools take that role and an origin.  The workers get the role from the database."""
    db.sql(f"""{ORDERS}; ALTER DATABASE {db.name} SET session_replication_role = replica;
               SELECT pg_replication_origin_create('{db.name}')""")
    tool = db.connect()
    tool.sql("SELECT pg_replication_origin_session_setup(%s)", db.name)
    tool.call("watch", "orders")
    tool.call("create_rule", "clash", "orders", "orders", "src.amount = dst.amount")
    tool.call("create_channel", "c", durable=True)
    sub = tool.live("orders", channel="c")
    tool.sql("INSERT INTO orders VALUES (1, 1), (2, 1)")
    assert sub.news() == "add 1, add 2"
    assert db.sql("SELECT src_id, dst_id FROM clash ORDER BY 1") == [(1, 2), (2, 1)]

    tool.sql("DROP TABLE clash; SELECT pushidx.drop_channel('c'), pushidx.unwatch('orders')")
    for table in "watched", "rules", "durable_channels":
        assert db.sql(f"TABLE pushidx.{table}") == []
    tool.sql("SELECT pg_replication_origin_session_reset()")
    tool.sql("SELECT pg_replication_origin_drop(%s)", db.name)


def test_a_rules_table_replicates_to_a_table_but_not_to_a_rule(db, replicas):
    replica = replicas.add()
    for session in db, replica:
        session.sql(f"{ORDERS}; SELECT pushidx.watch('orders')")
        session.call("create_rule", "clash", "orders", "orders", "src.amount = dst.amount")
    db.call("create_rule", "below", "orders", "orders", "src.amount < dst.amount",
            "dst.amount - src.amount")
    replica.sql("""CREATE TABLE below (src_id int, dst_id int, distance float8,
                                       PRIMARY KEY (src_id, dst_id));
                   SELECT pushidx.watch('below'); INSERT INTO beat VALUES (0)""")
    sub = replica.live("below")
    replicas.follow(replica, "TABLE orders, clash, below, beat", "copy_data = false")
    # Its worker must know before a row comes, or both would write the same pair.
    replica.sql("INSERT INTO orders VALUES (8, 0), (9, 0)")
    replica.call("sync")
    assert replica.sql("TABLE clash") == []

    for statement, news in (("INSERT INTO orders VALUES (1, 1), (2, 2)", "add 1 2"),
                            ("UPDATE orders SET amount = 3 WHERE id = 2", "edit 1 2"),
                            ("UPDATE orders SET amount = 3 WHERE id = 1", "remove 1 2")):
        db.sql(statement)
        db.call("sync")
        replicas.catch_up(replica)
        assert sub.news() == news
    assert replica.sql("SELECT state, last_error FROM pushidx.rules") == [
        ("failed", "its table is subscribed to a publication")]
    assert replica.sql("SELECT src_id, dst_id FROM clash ORDER BY 1") == [(1, 2), (2, 1)]


def test_watch_warns_if_replication_may_not_send_the_key(db, replicas):
    replica = replicas.add()
    for session in db, replica:
        session.sql("""
            CREATE TABLE apart (id int PRIMARY KEY, code int NOT NULL UNIQUE, n int);
            ALTER TABLE apart REPLICA IDENTITY USING INDEX apart_code_key;
            CREATE TABLE wider (id int PRIMARY KEY, code int NOT NULL, UNIQUE (code, id));
            ALTER TABLE wider REPLICA IDENTITY USING INDEX wider_code_id_key;
            INSERT INTO apart VALUES (1, 1, 1); INSERT INTO wider VALUES (1, 1)""")
    replica.sql("INSERT INTO beat VALUES (0)")
    replicas.follow(replica, "TABLE apart, wider, beat", "copy_data = false")
    for session in db, replica:
        session.sql("SELECT pushidx.watch('apart'); SELECT pushidx.watch('wider')")
    db.sql("SELECT pushidx.unwatch('wider')")
    assert not [notice for notice in db.notices if "primary key" in notice]
    warning, = [notice for notice in replica.notices if "primary key" in notice]
    assert "apart" in warning

    subs = replica.live("apart"), replica.live("wider")
    db.sql("UPDATE apart SET n = 2; UPDATE wider SET code = 2")
    replicas.catch_up(replica)
    assert [sub.news() for sub in subs] == ["edit 1"] * 2

    # What it warns of.
    start = replica.server.log_size()
    db.sql("SELECT pushidx.unwatch('apart')")
    db.sql("UPDATE apart SET n = 3")
    until(lambda: "did not send replica identity column" in replica.server.log(start))
