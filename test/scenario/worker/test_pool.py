"""With PostgreSQL's default number of worker processes, every job gets its turn."""

import pytest

from client import Session, canonical, until


def with_processes(count):
    settings = {"settings": {"max_worker_processes": str(count)}}
    return pytest.mark.parametrize("private_db", [settings], indirect=True, ids=[count])


APPLICATION = """
    CREATE TABLE members (room int PRIMARY KEY); INSERT INTO members VALUES (1);
    CREATE TABLE posts (id int PRIMARY KEY, room int); INSERT INTO posts VALUES (1, 1), (2, 2);
    ALTER TABLE posts ENABLE ROW LEVEL SECURITY;
    CREATE POLICY p ON posts USING (room IN (TABLE members));
    GRANT SELECT ON members, posts TO carol;
    CREATE FUNCTION positive(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN $1 > 0; END';
    SELECT pushidx.watch('members'), pushidx.watch('posts')"""

DRIFT = """CREATE TABLE v (v real[]); CREATE INDEX ON v USING pushidx (v);
    INSERT INTO v SELECT ARRAY[random(), random()] FROM generate_series(1, 1500)"""


class Application:
    """A policy, a filter in PL/pgSQL, and channels of each kind, in one database."""

    def __init__(self, db, dbname, rules=1):
        self.admin = Session(db.open(dbname=dbname))
        self.carol = Session(db.open("carol", dbname))
        db.sessions += [self.admin, self.carol]
        self.admin.sql(f"CREATE EXTENSION IF NOT EXISTS pushidx; {APPLICATION}")
        self.carol.call("create_channel", "kept", durable=True)
        self.carol.call("create_channel", "notifying", notify=True)
        self.carol.sql("LISTEN notifying")
        self.subs = [self.carol.subscribe("posts", "positive(id)", channel=channel)
                     for channel in (None, "kept", "notifying")]
        for n in range(rules):
            self.admin.call("create_rule", f"r{n}", "members", "members", "src.room < dst.room")

    def check(self, rules):
        """Every fold must come to equal its query."""
        self.admin.call("sync", "60s", rules=rules)
        until(lambda: all(map(self.agrees, self.subs)))

    def agrees(self, sub):
        self.carol.receive(sub.channel)
        return sub.state == "ready" and canonical(sub.rows.values()) == canonical(sub.query())

    def write(self, n):
        self.admin.sql(f"INSERT INTO members VALUES ({n}); INSERT INTO posts VALUES ({n} + 1, 1)")


def count(db, kind):
    return db.value("SELECT count(*) FROM pg_stat_activity WHERE backend_type = %s", kind)


def hog_workers(db):
    """Start a parallel query that takes every free process, until the test ends."""
    hog = db.connect()
    hog.sql("CREATE TABLE big WITH (parallel_workers = 8) AS SELECT generate_series(1, 10000) n")
    hog.sql("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
               SET max_parallel_workers_per_gather = 8""")
    db.spawn(hog.sql, "SELECT count(pg_sleep(600)) FROM big")
    db.await_wait(hog, "PgSleep")


@pytest.mark.slow
@with_processes(8)
def test_three_databases_use_everything_at_once(private_db):
    db = private_db
    db.sql("CREATE ROLE carol LOGIN")
    db.outside("CREATE DATABASE second"), db.outside("CREATE DATABASE third")
    apps = [Application(db, name) for name in (db.name, "second", "third")]

    def work(app):
        app.admin.sql(DRIFT)
        for n in (2, 3):
            app.write(n)
            app.check(rules=True)
            assert app.admin.value("SELECT count(*) FROM r0") == n * (n - 1) // 2

    for future in [db.spawn(work, app) for app in apps]:
        future.result()
    until(lambda: db.server.log().count("pushidx refitted index") >= 3)


@pytest.mark.slow
@with_processes(8)
def test_more_readers_than_processes_all_get_their_rows(private_db):
    db = private_db
    db.sql("CREATE ROLE carol LOGIN")
    app = Application(db, db.name)

    def read(session):
        session.oracle = session
        for _ in range(10):
            sub = session.subscribe("posts", "positive(id)")
            until(lambda: (session.receive(timeout="1s"), sub.state == "ready")[1])
            assert canonical(sub.rows.values()) == canonical(sub.query())

    for future in [db.spawn(read, db.connect("carol")) for _ in range(16)]:
        future.result()
    app.check(rules=True)


@pytest.mark.slow
@with_processes(8)
def test_slow_rules_and_parallel_queries_leave_a_process_for_the_rest(private_db):
    db = private_db
    db.sql("CREATE ROLE carol LOGIN")
    app = Application(db, db.name, rules=5)
    app.check(rules=True)
    db.configure(faults="pause_rule")
    app.write(2)
    until(lambda: count(db, "pushidx rule worker") == 3)
    app.check(rules=False)

    hog_workers(db)
    app.write(3)
    app.check(rules=False)

    db.configure(faults=None)
    app.check(rules=True)
    assert app.admin.value("SELECT count(*) FROM r4") == 3


@with_processes(8)
def test_a_process_is_held_back_from_parallel_queries(private_db):
    db = private_db
    db.sql(f"CREATE ROLE carol LOGIN; {APPLICATION}")
    until(lambda: count(db, "pushidx reserve"))
    hog_workers(db)
    until(lambda: count(db, "parallel worker") == 4)

    carol = db.connect("carol")
    sub = carol.subscribe("posts", "positive(id)")
    sub.oracle = carol
    assert sub.news().endswith("add 1, ready")


@pytest.mark.slow
@with_processes(5)
def test_a_refit_that_waits_for_a_session_gives_its_process_to_that_sessions_rule(private_db):
    db = private_db
    db.sql("CREATE ROLE carol LOGIN")
    app = Application(db, db.name)
    app.check(rules=True)
    with app.admin.conn.transaction():
        app.admin.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        db.sql(DRIFT)
        until(lambda: db.sql("""SELECT FROM pg_stat_activity
            WHERE backend_type = 'pushidx refit' AND wait_event_type = 'Lock'"""))
        db.sql("INSERT INTO members VALUES (2)")
        app.admin.call("sync")
    assert db.value("SELECT count(*) FROM r0") == 1
    until(lambda: "pushidx refitted index" in db.server.log())
