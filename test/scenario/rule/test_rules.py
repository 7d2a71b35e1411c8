"""Rules beside DDL, privileges, failures, slow neighbours and restores."""

import subprocess
import threading

import pytest

from client import CANCELED, NO_SUCH_OBJECT, NOT_ALLOWED, NOT_SET_UP, UNSUPPORTED, fails, until

PAIRS = [(1, 1), (2, 2), (3, 3)]


def make_tables(session):
    session.sql("""
        CREATE TABLE a (id int PRIMARY KEY, n int, note text);
        CREATE TABLE b (LIKE a INCLUDING ALL);
        INSERT INTO a SELECT i, i FROM generate_series(1, 3) i; INSERT INTO b TABLE a;
        SELECT pushidx.watch('a'), pushidx.watch('b')""")


@pytest.fixture
def alice(db):
    """She owns two tables, and the rule r between them."""
    db.sql("GRANT ALL ON SCHEMA public TO alice, bob")
    alice = db.connect("alice")
    make_tables(alice)
    alice.sql("""CREATE FUNCTION inner_gap(int, int) RETURNS int IMMUTABLE RETURN abs($1 - $2);
                 CREATE FUNCTION gap(int, int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                     AS 'BEGIN RETURN public.inner_gap($1, $2) + 0 / ($1 + 1); END'""")
    alice.call("create_rule", "r", "a", "b", "gap(src.n, dst.n) = 0", max_pairs=5)
    assert pairs(alice) == PAIRS
    return alice


def pairs(session, rule="r"):
    session.call("sync")
    return [row[:2] for row in session.sql(f"SELECT * FROM {rule} ORDER BY 1, 2")]


def status(session, rule="r"):
    return session.sql("SELECT * FROM pushidx.rules WHERE name = %s", rule)[0]


@pytest.mark.parametrize("harm, reason, cure", [
    ("UPDATE a SET n = -1 WHERE id = 1", "division by zero", "UPDATE a SET n = id"),
    ("INSERT INTO b SELECT i, 1 FROM generate_series(4, 6) i", "max_pairs",
     "DELETE FROM b WHERE id > 3"),
    ("SELECT pushidx.unwatch('b')", "watch", "SELECT pushidx.watch('b')"),
    ("REVOKE SELECT ON b FROM alice", "permission", "GRANT SELECT ON b TO alice"),
    ("REVOKE ALL ON FUNCTION gap FROM alice, PUBLIC", "gap", "GRANT ALL ON FUNCTION gap TO alice"),
    ("ALTER FUNCTION gap VOLATILE", "immutable", "ALTER FUNCTION gap IMMUTABLE"),
    ("ALTER TABLE b ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "row-level",
     "ALTER TABLE b NO FORCE ROW LEVEL SECURITY"),
    ("ALTER TABLE b DROP CONSTRAINT b_pkey, ADD PRIMARY KEY (n)", "the key of table",
     "ALTER TABLE b DROP CONSTRAINT b_pkey, ADD PRIMARY KEY (id)"),
    ("ALTER TABLE r RENAME distance TO d", "columns", "ALTER TABLE r RENAME d TO distance"),
    ("ALTER TABLE r DISABLE TRIGGER pushidx_rule", "trigger", "SELECT"),
    ("CREATE TABLE p (); ALTER TABLE r INHERIT p", "inherits", "ALTER TABLE r NO INHERIT p"),
    ("SELECT pushidx.drop_channel(name) FROM pushidx.channels", "channel", "SELECT"),
    ("SELECT pushidx.unsubscribe(max(id)) FROM pushidx.subscriptions", "subscriptions", "SELECT"),
    ("SELECT pushidx.unsubscribe(max(id)) FROM pushidx.subscriptions; DELETE FROM a WHERE id = 3",
     "subscriptions", "SELECT"),
])
def test_a_failed_rule_keeps_its_table_until_it_is_rebuilt(db, alice, harm, reason, cure):
    alice.sql(harm)
    db.call("sync")
    alice.sql("DELETE FROM a WHERE id = 3")
    assert pairs(alice) == PAIRS
    assert status(alice).state == "failed" and reason in status(alice).last_error
    assert db.sql("TABLE pushidx.channels") == []

    alice.sql(cure)
    assert pairs(alice) == PAIRS
    alice.call("rebuild_rule", "r")
    assert pairs(alice) == PAIRS[:2]
    assert status(alice)[3:7] == ("current", 2, 0, None)


def test_renames_are_followed(alice):
    built = status(alice).rebuilt_at
    alice.sql("""ALTER TABLE a RENAME TO dst; ALTER TABLE r RENAME TO "R {src}";
                 ALTER TABLE b ADD COLUMN more int""")
    alice.sql("UPDATE dst SET n = 2 WHERE id = 1")
    assert pairs(alice, '"R {src}"') == [(1, 2), (2, 2), (3, 3)]
    assert status(alice).rebuilt_at == built
    alice.sql('ALTER TABLE b RENAME n TO "{n}"; ALTER TABLE b RENAME id TO n')
    alice.call("sync")
    assert status(alice).rebuilt_at > built     # as events that wait name the key in the old way
    alice.sql('''ALTER FUNCTION gap RENAME TO "it's"''')
    alice.sql('UPDATE b SET "{n}" = 2 WHERE n = 1')
    assert pairs(alice, '"R {src}"') == [(1, 1), (1, 2), (2, 1), (2, 2), (3, 3)]


def test_a_rename_just_before_a_pass_locks_its_tables_is_followed(db, alice):
    db.configure(faults="pause_rule_due")
    alice.sql("UPDATE a SET n = 2 WHERE id = 1")
    until(lambda: db.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    alice.sql("ALTER TABLE a RENAME n TO m; ALTER TABLE b RENAME id TO key")
    db.configure(faults=None)
    assert pairs(alice) == [(1, 2), (2, 2), (3, 3)]
    assert status(alice).state == "current"


def test_what_changes_without_an_event_causes_a_rebuild(alice):
    alice.sql("""BEGIN; ALTER TABLE r DISABLE TRIGGER pushidx_rule; DELETE FROM r;
                 ALTER TABLE r ENABLE ALWAYS TRIGGER pushidx_rule; COMMIT""")
    assert pairs(alice) == PAIRS
    alice.sql("CREATE OR REPLACE FUNCTION inner_gap(int, int) RETURNS int IMMUTABLE "
              "RETURN $1 + 1 - $2")
    until(lambda: alice.sql("SELECT src_id, dst_id FROM r ORDER BY 1") == [(1, 2), (2, 3)])


def test_an_operator_in_a_functions_body_is_followed(alice):
    operator = "CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = {})"
    alice.sql(f"""CREATE FUNCTION apart(int, int) RETURNS int IMMUTABLE RETURN $1 + 1 - $2;
                  {operator.format("int4mi")};
                  CREATE OR REPLACE FUNCTION inner_gap(int, int) RETURNS int IMMUTABLE
                      LANGUAGE sql AS 'SELECT $1 OPERATOR(public.###) $2'""")
    assert pairs(alice) == PAIRS
    alice.sql(f"DROP OPERATOR ### (int, int); {operator.format('apart')}")
    assert pairs(alice) == [(1, 2), (2, 3)]
    alice.sql("CREATE OR REPLACE FUNCTION apart(int, int) RETURNS int IMMUTABLE RETURN $1 + 2 - $2")
    assert pairs(alice) == [(1, 3)]


def test_events_that_its_owner_takes_are_made_up_for(db, alice):
    def takes_the_turn():
        """She gets no rows either while the rule's worker has it."""
        assert alice.peek(channel) == []
        return db.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = %s", alice.pid)

    with alice.conn.transaction():
        channel = alice.value("SELECT name FROM pushidx.channels")
        until(takes_the_turn)
        db.sql("DELETE FROM a WHERE id = 3")
        assert until(lambda: alice.peek(channel))[0].op == "remove"
    assert pairs(alice) == PAIRS[:2]


def test_unrelated_changes_cause_no_work(db, alice):
    record = "SELECT xmin FROM pushidx.rule_records"
    before = db.value(record)
    alice.sql("UPDATE a SET note = 'x'; CREATE INDEX ON a (n); CREATE TABLE other (); ANALYZE a")
    assert pairs(alice) == PAIRS and db.value(record) == before


def test_it_runs_as_its_owner_restricted(db, alice):
    alice.sql("""
        CREATE TABLE seen (who text);
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO public.seen VALUES (current_user || ' ' || session_user);
            IF NEW.src_id = 5 THEN RESET ROLE; END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER spy AFTER INSERT ON r FOR EACH ROW EXECUTE FUNCTION spy();
        INSERT INTO a VALUES (4, 1)""")
    db.call("rebuild_rule", "r")
    assert len(pairs(alice)) == 4 and alice.column("TABLE seen") == ["alice alice"]
    alice.sql("INSERT INTO a VALUES (5, 1)")
    assert len(pairs(alice)) == 4 and "security" in status(alice).last_error

    # A deferred trigger would run at the commit, as the worker.
    alice.sql("""DROP TRIGGER spy ON r; UPDATE a SET id = 6 WHERE id = 5;
        CREATE CONSTRAINT TRIGGER spy AFTER INSERT ON r INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION spy()""")
    alice.call("rebuild_rule", "r")
    assert len(pairs(alice)) == 4 and "deferred" in status(alice).last_error


def on_insert(session, body):
    """Have the worker run some PL/pgSQL in a rebuild of r that adds a pair."""
    session.sql(f"""
        CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql
            AS $$ DECLARE c refcursor; BEGIN {body}; RETURN NULL; END $$;
        CREATE TRIGGER hook AFTER INSERT ON r FOR EACH ROW EXECUTE FUNCTION hook();
        INSERT INTO a VALUES (4, 1); SELECT pushidx.rebuild_rule('r')""")
    session.call("sync", "10s")


@pytest.mark.parametrize("body, reason", [
    ("FOR c IN SELECT min(name) FROM pg_cursors LOOP CLOSE c; END LOOP", "pinned"),
    ("RAISE serialization_failure", "serialization_failure")])
def test_a_function_that_misbehaves_fails_its_rule(alice, body, reason):
    on_insert(alice, body)
    assert pairs(alice) == PAIRS and reason in status(alice).last_error


def test_one_owners_right_to_execute_does_not_pass_to_another(db, alice):
    alice.sql("""GRANT SELECT ON a, b TO bob; REVOKE ALL ON FUNCTION inner_gap FROM PUBLIC;
        CREATE OR REPLACE FUNCTION gap(int, int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
            'BEGIN IF $1 > 90 THEN RETURN public.inner_gap($1, $2); END IF; RETURN $1 - $2; END'""")
    bob = db.connect("bob")
    bob.call("create_rule", "s", "b", "a", "gap(src.n, dst.n) = 0")
    assert pairs(bob, "s") == PAIRS
    alice.sql("INSERT INTO a VALUES (4, 99)")
    assert pairs(alice) == PAIRS
    alice.sql("INSERT INTO b VALUES (4, 99)")
    assert pairs(bob, "s") == PAIRS and "inner_gap" in status(bob, "s").last_error
    assert pairs(alice) == [*PAIRS, (4, 4)]


def test_a_pass_leaves_no_lock_in_its_worker(alice):
    on_insert(alice, "PERFORM pg_advisory_lock(7)")
    assert len(pairs(alice)) == 4 and alice.value("SELECT pg_try_advisory_lock(7)")


def test_a_function_cannot_drop_the_channel_of_a_new_rule(alice):
    alice.sql("""CREATE FUNCTION sweep() RETURNS bool LANGUAGE sql
                     AS 'SELECT pushidx.drop_channel(name) FROM pushidx.channels; SELECT true';
                 CREATE FUNCTION folded() RETURNS bool IMMUTABLE LANGUAGE plpgsql
                     AS 'BEGIN RETURN public.sweep(); END'""")
    with fails(NOT_SET_UP, "channel"):
        alice.call("create_rule", "s", "a", "b", "folded()")


@pytest.mark.parametrize("durable", [False, True])
def test_the_names_of_rules_channels_are_reserved(db, durable):
    with fails("22023", "reserved"):
        db.call("create_channel", "pushidx rule 1000", durable=durable)


def test_privileges(db, alice):
    bob = db.connect("bob")
    assert bob.sql("TABLE pushidx.rules") == []
    for function in ("rebuild_rule", "drop_rule"):
        with fails(NOT_ALLOWED):
            bob.call(function, "r")
    alice.sql("GRANT SELECT (id) ON a TO bob; GRANT SELECT ON b, r, r_definition TO bob")
    for statement in ("SELECT pushidx.create_rule('s', 'a', 'b', 'src.n = dst.n')",
                      "TABLE r_definition"):
        with fails(NOT_ALLOWED):
            bob.sql(statement)
    bob.call("create_rule", "s", "a", "b", "src.id = dst.n")
    assert pairs(bob, "s") == PAIRS

    alice.sql("ALTER TABLE b ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON b USING (id = 1)")
    with fails(UNSUPPORTED, "row-level security"):
        bob.call("create_rule", "t", "a", "b")
    db.sql("ALTER TABLE r OWNER TO staff")
    db.call("sync")
    assert status(bob, "s").state == "failed"
    assert (status(bob).state, status(bob).last_error) == ("failed", None)
    db.sql("DROP OWNED BY bob; ALTER TABLE r OWNER TO alice; REASSIGN OWNED BY alice TO bob")
    bob.call("rebuild_rule", "r")
    bob.sql("DELETE FROM a WHERE id = 3")
    assert pairs(bob) == PAIRS[:2]
    assert db.column("SELECT owner FROM pushidx.rules") == ["bob"]


def test_no_view_is_costly_enough_to_be_compiled(db):
    threshold = db.value("SELECT boot_val::float8 FROM pg_settings WHERE name = 'jit_above_cost'")
    queries = dict(db.sql("""
        SELECT viewname, definition FROM pg_views WHERE schemaname = 'pushidx'
        UNION ALL
        SELECT proname, prosrc FROM pg_proc WHERE oid = 'pushidx.check_setup'::regproc"""))
    costs = {name: float(db.column(f"EXPLAIN {query}")[0].partition("..")[2].split()[0])
             for name, query in queries.items()}
    assert {"rules", "check_setup"} <= costs.keys()
    assert max(costs.values()) < threshold, costs


def test_commands_are_transactional(db, alice):
    with alice.conn.transaction(force_rollback=True):
        alice.call("create_rule", "s", "a", "b")
        alice.call("rebuild_rule", "r")
        alice.call("sync")
        alice.call("drop_rule", "r")
    with fails(NO_SUCH_OBJECT):
        alice.call("drop_rule", "s")
    alice.sql("DELETE FROM a WHERE id = 3")
    assert pairs(alice) == PAIRS[:2]
    alice.sql("DROP TABLE r; DROP TABLE a")
    assert db.sql("TABLE pushidx.rules") == db.sql("TABLE pushidx.channels") == []


def test_slow_and_locked_out_rules_delay_nothing(db, alice):
    db.sql("""CREATE FUNCTION stall(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN PERFORM pg_sleep(600) WHERE $1 = 9; RETURN true; END';
              CREATE TABLE c (id int PRIMARY KEY); SELECT pushidx.watch('c')""")
    db.call("create_rule", "locked", "a", "c")
    for name in ("slow", "slower"):
        db.call("create_rule", name, "a", "b", "stall(src.n)")
    db.call("create_channel", "outbox", durable=True)
    db.subscribe("a", channel="outbox", initial=False)
    db.drain("outbox")

    locker = db.connect()
    with locker.conn.transaction():
        locker.sql("LOCK c")
        db.call("sync")
        db.sql("UPDATE a SET n = 9 WHERE id = 3; INSERT INTO a VALUES (8, 8)")
        until(lambda: db.value("SELECT count(*) FROM pg_stat_activity "
                               "WHERE wait_event = 'PgSleep'") == 2)
        db.sql("DELETE FROM a WHERE id = 2")
        until(lambda: db.sql("SELECT src_id FROM r") == [(1,)])
        until(lambda: "remove" in [event.op for event in db.receive("outbox")])
        assert status(db, "slow").state == status(db, "locked").state == "behind"
        assert status(db, "slow").lag_bytes > 0
        with fails(CANCELED, "rule worker"):
            db.call("sync", "50ms")

    db.call("drop_rule", "slow")
    db.sql("""SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query ~ '^keep.*"slower"'
                 AND state = 'active'""")
    db.call("sync")
    assert "cancel" in status(db, "slower").last_error and status(db, "locked").state == "current"


def test_a_fill_shows_its_progress_and_misses_no_change(db):
    make_tables(db)
    db.sql("INSERT INTO a SELECT i, 1 FROM generate_series(4, 640) i")
    db.configure(faults="pause_rebuild")
    db.call("create_rule", "r", "a", "b", "src.n = dst.n")
    until(lambda: status(db).progress == 0.1)
    assert status(db).state == "building" and db.sql("TABLE r") == []
    db.sql("UPDATE b SET n = 4 - n; DELETE FROM a WHERE id IN (2, 600)")
    db.configure(faults=None)
    assert pairs(db) == db.sql("SELECT a.id, b.id AS other FROM a JOIN b USING (n) ORDER BY 1, 2")
    assert status(db).progress is None


@pytest.mark.parametrize("read", [False, True])
def test_a_large_fill_leaves_whole_indexes_and_waits_for_no_reader(db, read):
    def key_file():
        return db.value("SELECT pg_relation_filenode('r_pkey')")

    make_tables(db)
    db.sql("""INSERT INTO a SELECT i, 0 FROM generate_series(4, 103) i;
              INSERT INTO b SELECT * FROM a WHERE n = 0; CREATE EXTENSION amcheck""")
    db.configure(faults="pause_applier")
    db.call("create_rule", "r", "a", "b", "src.n = dst.n", "src.id - dst.id")
    db.sql("CREATE INDEX ON r (abs(distance)) WHERE src_id > 1; SELECT pushidx.watch('r')")
    db.subscribe("r", "src_id = 4", initial=False)
    assert [event.op for event in until(db.receive)] == ["ready"]
    before, reader = key_file(), db.connect()
    with reader.conn.transaction():
        assert not read or reader.sql("TABLE r") == []
        db.configure(faults=None)
        assert len(pairs(db)) == status(db).pairs == 10003
    assert (key_file() == before) == read
    assert [event.op for event in db.receive()] == ["add"] * 100
    assert len(db.sql("SELECT bt_index_parent_check(indexrelid, heapallindexed => true)"
                      " FROM pg_index WHERE indrelid = 'r'::regclass")) == 3


@pytest.mark.parametrize("addition, outcome", [
    ("ALTER TABLE r ADD more int DEFAULT 7", 7),
    ("ALTER TABLE r ADD CHECK (src_id < 3)", "check constraint"),
    ("ALTER TABLE r ALTER distance SET NOT NULL", "not-null"),
    ("ALTER TABLE r ADD UNIQUE (dst_id)", "duplicate key"),
    ("ALTER TABLE r ADD EXCLUDE (dst_id WITH =)", "exclusion"),
    ("ALTER TABLE r ADD FOREIGN KEY (dst_id) REFERENCES r_parent", "foreign key")])
def test_a_fill_heeds_what_its_table_has_been_given(db, addition, outcome):
    make_tables(db)
    with db.conn.transaction():
        db.call("create_rule", "r", "a", "b", max_pairs=9)
        db.sql(f"CREATE TABLE r_parent (id int PRIMARY KEY); {addition}")
    db.call("sync")
    if outcome == 7:
        assert db.column("SELECT more FROM r") == [7] * 9
    else:
        assert outcome in status(db).last_error and db.sql("TABLE r") == []


def test_sync_waits_for_a_chain_under_continuous_writes(db):
    make_tables(db)
    db.call("create_rule", "r1", "a", "b", "dst.id = 1", "src.n")
    for level in (2, 3):
        db.call("watch", f"r{level - 1}")
        db.call("create_rule", f"r{level}", f"r{level - 1}", "b", "dst.id = 1", "src.distance")
    db.call("watch", "r3")
    last = db.live("r3")
    writer, done = db.connect(), threading.Event()

    def write():
        while not done.is_set():
            writer.sql("UPDATE a SET n = n + 1 WHERE id = 2")

    writing = db.spawn(write)
    try:
        for n in range(10, 15):
            db.sql("UPDATE a SET n = %s WHERE id = 1", n)
            db.call("sync")
            db.receive(max_events=10**6)
            assert last.rows[1, 1, 1, 1]["distance"] == n
    finally:
        done.set()
    writing.result()


def test_keys_are_compared_as_their_tables_compare_them(db):
    db.sql("""
        CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('up', 'down');
        CREATE TABLE t ("Name" citext, at timestamptz, m mood, x float8, n int,
                        PRIMARY KEY (m, "Name", at, x)) PARTITION BY LIST (m);
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN ('up'); CREATE TABLE t2 PARTITION OF t DEFAULT;
        SELECT pushidx.watch('t'); SET timezone = 'Asia/Tokyo'""")
    db.call("create_rule", "r", "t", "t", distance="abs(src.n - dst.n)", top_k=1)
    db.call("sync")
    for name, mood, n in (('B"', "up", 1), ("a", "up", 1), ("c", "down", 2)):
        db.sql("INSERT INTO t VALUES (%s, now(), %s, 0.1::float8 + 0.2, %s)", name, mood, n)
        db.call("sync")
    assert db.sql('SELECT "src_Name", "dst_Name" FROM r ORDER BY 1') == [
        ("a", 'B"'), ('B"', "a"), ("c", "a")]


@pytest.mark.parametrize("top_k", [None, 1])
def test_a_key_that_changes_to_an_equal_one_is_followed(db, top_k):
    db.sql("""CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (1.0), (2.0);
              SELECT pushidx.watch('t')""")
    db.call("create_rule", "r", "t", "t", top_k=top_k)
    db.call("sync")
    db.sql("UPDATE t SET id = 1.00 WHERE id = 1")
    db.call("sync")
    assert db.column("SELECT r::text FROM r ORDER BY src_id") == ["(1.00,2.0,)", "(2.0,1.00,)"]
    assert status(db).pairs == 2


@pytest.mark.parametrize("predicate, index", [
    ("pushidx.within(src.n, dst.n, 1)", "n"), ("pushidx.overlap(src.tags, dst.words, 1)", "tags"),
    ("pushidx.near(src.p, dst.p, 1)", "p"), ("(src.v <=> dst.v) < 0.001", "v")])
def test_upkeep_uses_the_indexes_that_are_advised(db, predicate, index):
    def scans():
        db.sql("SELECT pg_terminate_backend(pid, 9000) FROM pushidx.workers WHERE kind ~ 'rule'")
        return db.value("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 't'")

    db.sql("""CREATE TABLE t AS
                  SELECT id, id * 5 AS n, ARRAY[id::varchar] AS tags, ARRAY[id::text] AS words,
                         point(id % 100, id / 100) AS p,
                         ARRAY[sin(id), cos(id), sin(id * id)]::real[] AS v
                    FROM generate_series(1, 2000) id;
              ALTER TABLE t ADD PRIMARY KEY (id); SELECT pushidx.watch('t'); ANALYZE t""")
    with db.conn.transaction(force_rollback=True):
        db.call("create_rule", "r", "t", "t", predicate)
    advice = [notice.partition(": ")[2] for notice in db.notices if "needs an index" in notice]
    assert f"({index});" in advice[0]
    db.sql(" ".join(advice) + "SELECT pg_stat_force_next_flush()")
    db.notices.clear()
    db.call("create_rule", "r", "t", "t", predicate)
    db.call("sync")
    before = scans()
    db.sql("UPDATE t SET n = 11, tags = '{9}', p = '(1,1)', v = '{1,1,1}' WHERE id = 1")
    db.call("sync")
    assert db.notices == [] and status(db).pairs > 0
    assert scans() - before < 2000


def test_an_exact_rule_shuns_another_extensions_index(db):
    if not db.value("SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("needs pgvector")
    db.sql("""
        CREATE EXTENSION vector; CREATE TABLE t (id int PRIMARY KEY, v vector(2));
        INSERT INTO t SELECT i, ARRAY[sin(i), cos(i * i)] FROM generate_series(1, 300) i;
        CREATE INDEX ON t USING ivfflat (v) WITH (lists = 100); SELECT pushidx.watch('t')""")
    db.sql(f"ALTER DATABASE {db.name} SET enable_seqscan = off")
    db.call("create_rule", "r", "t", "t", distance="dst.v <-> src.v", top_k=20)
    assert len(pairs(db)) == 300 * 20


@pytest.mark.parametrize("private_db", [{}], indirect=True)
@pytest.mark.parametrize("format", ["plain", "custom"])
def test_rules_survive_restart_and_restore(private_db, format, tmp_path):
    db = private_db

    def run(program, *args):
        subprocess.run([db.server.bin(program), *args], env=db.server.environment(), check=True,
                       stdout=subprocess.DEVNULL)

    make_tables(db)
    db.call("create_rule", "r", "a", "b", "pushidx.within(src.n, dst.n, 0)")
    db.call("create_rule", "broken", "a", "b", max_pairs=1)
    db.call("watch", "r")
    db.call("create_rule", "chained", "r", "b", "src.dst_id = dst.id")
    db.sql("ALTER TABLE a RENAME n TO m")
    db.call("sync")
    db.configure(faults="pause_rule")
    db.sql("DELETE FROM a WHERE id = 3")
    until(lambda: status(db).state == "behind")
    run("pg_dump", "-F", format, "-f", tmp_path / "dump", db.name)

    db.server.restart()
    db.reconnect()
    db.configure(faults=None)
    until(lambda: db.value("SELECT count(*) FROM chained") == 2)

    db.outside("CREATE DATABASE copy")
    if format == "plain":
        run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", tmp_path / "dump", "copy")
    else:
        run("pg_restore", "--exit-on-error", "-j2", "-d", "copy", tmp_path / "dump")
    copy = db.connect(dbname="copy")
    assert pairs(copy) == PAIRS[:2]
    copy.sql("UPDATE a SET m = 3 WHERE id = 1")
    assert pairs(copy, "chained") == [(1, 3), (2, 2)]
    assert copy.sql("SELECT name, state FROM pushidx.rules ORDER BY 1") == [
        ("broken", "failed"), ("chained", "current"), ("r", "current")]
