"""A subscriber's code sees nothing of the reader's session, nor of another subscriber's code."""

import psycopg
import pytest

from client import CANCELED, Session, fails, until
from outages import since_reset

pytestmark = pytest.mark.usefixtures("orders")

ROWS = "add 1, add 2, add 3, ready"

# peek() is true unless it finds something of the gateway's session.
PEEK = """
    CREATE FUNCTION peek(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('gateway.token', true) IS NOT NULL OR pg_my_temp_schema() <> 0
           OR EXISTS (SELECT FROM pg_cursor() WHERE name = 'secret')
           OR EXISTS (SELECT FROM pg_prepared_statement() WHERE name = 'secret') THEN
            RAISE 'it saw the session';
        END IF;
        RETURN true;
    END $$"""


@pytest.fixture
def gateway(db):
    """A session with something of each kind to hide, which reads the channel c."""
    db.sql(f"{PEEK}; SELECT pushidx.create_channel('c')")
    reader = db.connect()
    reader.sql("""SET gateway.token = 'secret'; CREATE TEMP TABLE secret ();
        PREPARE secret AS SELECT; DECLARE secret CURSOR WITH HOLD FOR SELECT""")
    reader.subscriptions = db.subscriptions
    with pytest.raises(psycopg.Error, match="saw the session"):
        reader.sql("SELECT peek(1)")
    return reader


def load(gateway, sub):
    gateway.drain("c")
    return sub.news()


def sandbox_workers(db):
    return db.oracle.column("""SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'pushidx sandbox worker'""")


@pytest.mark.parametrize("setup, filter", [
    ("SELECT", "peek(id)"),
    ("CREATE DOMAIN checked AS int CHECK (peek(VALUE))", "id::checked > 0"),
    ("""CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE orders ADD mood mood DEFAULT 'ok';
        CREATE FUNCTION say(mood) RETURNS json RETURN to_json(peek(1 + 0 * length($1::text)));
        CREATE CAST (mood AS json) WITH FUNCTION say""", None),
    ("CREATE INDEX ON orders ((CASE WHEN peek(1) THEN id END))", "id > 0"),
    ("CREATE STATISTICS s ON (CASE WHEN peek(1) THEN id END) FROM orders", "id > 0"),
    ("""CREATE FUNCTION gap(int, int) RETURNS float8 IMMUTABLE RETURN $1 - $2 + peek($1)::int - 1;
        CREATE TYPE span AS RANGE (subtype = int, subtype_diff = gap);
        ALTER TABLE orders ADD span span; UPDATE orders SET span = span(id, id * 10);
        ANALYZE orders""", "span @> '[3,4)'::span"),
    ("""CREATE FUNCTION setting(text, bool) RETURNS text IMMUTABLE LANGUAGE internal
        AS 'show_config_by_name_missing_ok'""",
     "setting('gateway.token', id > 0) IS NULL"),
], ids=["function", "domain", "cast", "index", "statistics", "range", "compiled"])
def test_code_in_a_load_sees_nothing_of_the_reader(db, gateway, setup, filter):
    db.sql(setup)
    sub = db.subscribe("orders", filter, channel="c")
    gateway.drain("c")
    assert sub.state == "ready", sub.unread[-1].detail
    where = f"WHERE {filter or 'true'}"
    assert sorted(sub.rows.values(), key=lambda row: row["id"]) == db.column(
        f"SELECT to_json(o) FROM orders o {where} ORDER BY id") != []


def test_a_harmless_load_needs_no_worker(db, gateway):
    sub = db.subscribe("orders", "lower(status) <> '' AND pushidx.within(amount, 20, 10)",
                       channel="c")
    db.configure(faults="pause_sandbox")
    assert load(gateway, sub) == ROWS


def test_code_in_a_probe_sees_nothing_of_the_caller(db, gateway):
    db.sql("CREATE FUNCTION hidden(int) RETURNS int IMMUTABLE RETURN $1 * peek($1)::int")
    filters = "hidden(id) = 1", "peek(id) AND id % 3 > 0", "id = 3"
    guarded, scanned, plain = (db.subscribe("orders", filter, channel="c").id for filter in filters)
    db.call("sync")
    assert gateway.column("SELECT pushidx.matches(o) FROM orders o ORDER BY id") == [
        [guarded, scanned], [scanned], [plain]]
    offered = gateway.column("SELECT pushidx.candidates(o) FROM orders o ORDER BY id")
    assert [guarded in ids for ids in offered] == [True, False, False]


@pytest.mark.parametrize("start", [False, True], ids=["set", "at the start"])
def test_the_readers_settings_change_no_load(db, start):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, tags int[], at timestamp);
        INSERT INTO t SELECT n, ARRAY[n % 20], '2020-01-01' FROM generate_series(1, 10000) n;
        CREATE INDEX ON t USING gin (tags); ANALYZE t;
        SELECT pushidx.watch('t'), pushidx.create_channel('c')""")
    settings = {"gin_fuzzy_search_limit": 10, "timezone_abbreviations": "India",
                "enable_seqscan": "off"}
    options = " ".join(f"-c {name}={value}" for name, value in settings.items())
    reader = Session(db.server.connect(db.name, options=options if start else ""))
    db.sessions.append(reader)
    reader.sql("".join(f"SET {name} = '{value}';" for name, value in settings.items()))
    reader.subscriptions = db.subscriptions
    sub = db.subscribe("t", "tags @> '{1}' AND timezone('IST', at) = '2019-12-31 22:00Z'",
                       channel="c")
    load(reader, sub)
    assert len(sub.rows) == 500


def test_the_worker_reads_as_of_the_cut(db, gateway):
    sub = db.subscribe("orders", "peek(id)", bind_on="tenant", channel="c")
    sub.bind(1, 2)
    with db.paused_load(gateway, "c"):
        db.sql("DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (4, 1)")
        db.sql("VACUUM (FREEZE, TRUNCATE off) orders")
    assert load(gateway, sub) == f"{ROWS}, remove 1, add 4"
    sub.unbind(2)
    assert load(gateway, sub) == "remove 3, ready"


def test_the_worker_passes_ddl_that_waits_for_its_reader(db, gateway):
    sub, migration = db.subscribe("orders", "peek(id)", channel="c"), db.connect()
    db.call("sync")
    with gateway.conn.transaction():
        gateway.sql("SELECT FROM orders")
        ddl = db.spawn(migration.sql, "ALTER TABLE orders ALTER amount SET DEFAULT 0")
        db.await_wait(migration, "Lock")
        assert [event.op for event in gateway.receive("c")] == ["add"] * 3 + ["ready"]
        assert gateway.value("SELECT pushidx.matches(o) FROM orders o WHERE id = 1") == [sub.id]
    ddl.result()


@pytest.mark.parametrize("victim", ["reader", "worker"])
def test_a_load_in_a_worker_that_is_interrupted_is_made_again(db, gateway, victim):
    sub = db.subscribe("orders", "peek(id)", channel="c")
    db.call("sync")
    db.configure(faults="pause_sandbox")
    reading = db.spawn(gateway.receive, "c")
    worker, = until(lambda: sandbox_workers(db))
    until(lambda: db.column("""SELECT 1 FROM pg_stat_activity
                               WHERE pid = %s AND wait_event ~ 'MessageQueue'""", gateway.pid))
    if victim == "reader":
        gateway.conn.cancel()
        with fails(CANCELED):
            reading.result()
    else:
        db.terminate(worker)
        assert [event.op for event in reading.result()] == ["reset"]
    until(lambda: worker not in sandbox_workers(db))
    db.configure(faults=None)
    gateway.drain("c")
    assert since_reset(sub) == ROWS


def test_a_load_in_a_worker_that_overflows_ends_alone(db, gateway):
    db.sql("INSERT INTO orders SELECT n, 9, repeat('x', 1000) FROM generate_series(10, 999) n")
    db.configure(max_spool="64kB")
    large, small = (db.subscribe("orders", "peek(id) AND tenant = $1", [tenant], channel="c")
                    for tenant in (9, 2))
    assert (load(gateway, large), small.news()) == ("end overflow", "add 3, ready")


@pytest.mark.parametrize("leave, find", [
    ("OPEN c FOR SELECT $1", "EXISTS (SELECT FROM pg_cursor() WHERE name = 'left')"),
    ("PERFORM pg_advisory_lock(7)",
     "EXISTS (SELECT FROM pg_lock_status() WHERE locktype = 'advisory' AND objid = 7)"),
    ("PERFORM setseed(0.5)", "random() = {seeded}"),
], ids=["cursor", "advisory lock", "seed"])
@pytest.mark.parametrize("durable", [False, True], ids=["memory", "durable"])
def test_one_filter_leaves_nothing_for_the_next(db, leave, find, durable):
    db.sql("SELECT setseed(0.5)")
    find = find.format(seeded=f"{db.value('SELECT random()')!r}::float8")
    db.sql(f"""CREATE FUNCTION f(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$
        DECLARE c refcursor = 'left';
        BEGIN
            IF $1 % 10 = 3 THEN
                IF {find} THEN RAISE 'found it'; END IF;
                {leave};
            END IF;
            RETURN true;
        END $$""")
    db.call("create_channel", "c", durable=durable)
    subs = [db.subscribe("orders", "f(id) AND id <> $1", [-n], channel="c") for n in (1, 2, 3)]
    db.drain("c")
    db.sql("INSERT INTO orders VALUES (13)")
    db.drain("c")
    assert [(sub.state, len(sub.rows)) for sub in subs] == [("ready", 4)] * 3
