"""Aggregates of one table follow from its row changes, and equal the plain query to the letter."""

import json
import random

import pytest

from client import canonical, until


class Watcher:
    """Folds the events of one session's queries, and compares them with plain SQL."""

    def __init__(self, session):
        self.session, self.queries, self.rows, self.controls = session, {}, {}, {}

    def subscribe(self, query, *params):
        id = self.session.value("SELECT pushidx.subscribe_query(%s, %s::text[])",
                                query, list(params))
        self.queries[id], self.rows[id], self.controls[id] = (query, params), {}, []
        return id

    def drain(self):
        self.session.call("sync")
        while events := self.session.peek():
            for event in events:
                for id in event.subscriptions:
                    self.fold(id, event)

    def fold(self, id, event):
        key = json.dumps(event.key)
        if event.op in ("add", "edit", "remove"):
            assert (self.rows[id].pop(key, None) is None) == (event.op == "add"), event
            if event.op != "remove":
                self.rows[id][key] = event
        else:
            self.controls[id].append(event.cause if event.cause == "paced" else event.op)
            if event.op == "reset":
                self.rows[id].clear()

    def agrees(self, id):
        query, params = self.queries[id]
        want = [row for row, in
                self.session.prepared(f"SELECT to_json(q.*) FROM ({query}) q", params)]
        held = list(self.rows[id].values())
        if "ORDER BY" in query:
            return [event.new for event in sorted(held, key=lambda e: e.rank)] == want
        return canonical(event.new for event in held) == canonical(want)

    def check(self, after=None):
        self.drain()
        for id, query in self.queries.items():
            assert "end" not in self.controls[id] and self.agrees(id), (query, after)

    def runs(self):
        """Count the runs of each subscription, once any that the last ones have caused are over."""
        self.drain()
        return dict(self.session.sql("SELECT id, refreshes FROM pushidx.subscriptions"))


SCHEMA = """
    CREATE TABLE t (id int PRIMARY KEY, gone int, k int, s text, i int, b bigint, n numeric,
                    span interval, cash money, f float8, odd numeric, long text)
        PARTITION BY RANGE (id);
    ALTER TABLE t DROP gone;
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (8);
    CREATE TABLE t2 PARTITION OF t DEFAULT;
    ALTER TABLE t ALTER long SET STORAGE EXTERNAL;
    CREATE VIEW v WITH (security_barrier) AS SELECT k + 1 AS k, i FROM t WHERE s <> 'b';
    SELECT pushidx.watch('t')"""

VALUES = {
    "k": ["0", "1", "2", "NULL"],
    "s": ["'a'", "'b'", "'B'", "NULL"],
    "i": ["0", "-3", "7", "2147483647", "NULL"],
    "b": ["1", "9223372036854775807", "-5", "NULL"],
    "n": ["1", "1.0", "2.500", "-0.01", "1e20", "NULL"],
    "span": ["'1 day'", "'24 h'", "'-1 mon 1 s'", "NULL"],
    "cash": ["'1.25'", "'-7'", "NULL"],
    "f": ["0.5", "2", "NULL"],
    "odd": ["'NaN'", "'Infinity'", "'-Infinity'", "1.5", "2", "3.25", "NULL"],
    "long": ["repeat('x', 9000)", "repeat('y', 9000)", "'z'", "NULL"],
}

NEVER_RUN = [
    "SELECT count(*) FROM t",
    "SELECT count(i) AS c, sum(i), avg(i), sum(b) AS sb, avg(b) AS ab FROM t WHERE k = 1",
    "SELECT k, sum(n), avg(n), sum(n * 2) FILTER (WHERE i > 0) AS some FROM t GROUP BY k",
    "SELECT sum(n), avg(n), sum(span) AS ss, avg(span) AS a, sum(cash) AS sc FROM t WHERE k = 2",
    "SELECT k % 2 AS odd, s, count(*) + 1 AS c FROM t GROUP BY 1, s HAVING sum(i) > 0",
    "SELECT s, count(*) FROM t GROUP BY s ORDER BY count(*) DESC, s DESC LIMIT 2",
    "SELECT k, round(count(*) / sum(count(*)) OVER (), 2) FROM t GROUP BY k ORDER BY k DESC",
    "SELECT k, sum(i) FROM v GROUP BY k",
    "SELECT long, sum(length(long)) FROM t GROUP BY long",
    "SELECT sum(1.0 / i) FILTER (WHERE i <> 0) FROM t",
    "SELECT s FROM t GROUP BY s",
]
SOMETIMES_RUN = [
    "SELECT k, min(i), max(s), max(odd) AS o, bool_and(i > 0) FROM t GROUP BY k",
    "SELECT k, sum(odd), avg(odd) FROM t GROUP BY k",
    "SELECT max(s COLLATE \"C\"), min(b) FROM t",
    "SELECT odd, count(*) FROM t GROUP BY odd",
    "SELECT k, sum(10 / k) FROM t GROUP BY k HAVING k <> 0",
]
ALWAYS_RUN = [
    "SELECT sum(f) FROM t",
    "SELECT count(DISTINCT k) FROM t",
    "SELECT id, s, count(*) FROM t GROUP BY id",
    "SELECT count(*) FROM t WHERE i = (SELECT max(i) FROM t)",
    "SELECT k, count(*) FROM t GROUP BY ROLLUP (k)",
]


def random_write(rng):
    id, column = rng.randrange(16), rng.choice(list(VALUES))
    row = ", ".join(rng.choice(values) for values in VALUES.values())
    return rng.choice([
        *[f"INSERT INTO t VALUES ({id}, {row}) ON CONFLICT DO NOTHING"] * 4,
        *[f"UPDATE t SET {column} = {rng.choice(VALUES[column])} WHERE id % 5 = {id % 5}"] * 2,
        f"UPDATE t SET id = 15 - id WHERE id = {id} AND 15 - id NOT IN (SELECT id FROM t)",
        f"DELETE FROM t WHERE id % 7 = {id % 7}"])


@pytest.mark.parametrize("seed, rounds", [(0, 20), pytest.param(1, 200, marks=pytest.mark.slow)])
def test_counters_equal_the_plain_query(db, seed, rounds):
    rng = random.Random(seed)
    db.sql(SCHEMA)
    watcher = Watcher(db)
    never, sometimes, always = ([watcher.subscribe(query) for query in queries]
                                for queries in (NEVER_RUN, SOMETIMES_RUN, ALWAYS_RUN))
    never.append(watcher.subscribe("SELECT sum(i % $2) FROM t WHERE s = $1", "a", "5"))
    watcher.check()
    before = watcher.runs()
    for _ in range(rounds):
        writes = ["; ".join(random_write(rng) for _ in range(rng.randint(1, 3))) for _ in range(2)]
        for write in writes:
            db.sql(write)
        watcher.check(writes)

    # A newcomer gets its rows from the tally.
    watcher.subscribe(NEVER_RUN[2])
    watcher.check()
    runs = {id: count - before.get(id, 0) for id, count in watcher.runs().items()}
    assert [watcher.queries[id] for id in never if runs[id] > 0] == []
    assert all(runs[id] > 0 for id in always)

    for gap in ("TRUNCATE t1", "ALTER TABLE t ALTER b TYPE numeric", "ALTER TABLE t ADD more int",
                "ALTER TABLE t DETACH PARTITION t1"):
        db.sql(f"UPDATE t SET i = 1 WHERE k = 1; {gap}; UPDATE t SET b = 2 WHERE k = 2")
        watcher.check(gap)
        db.sql("UPDATE t SET k = (k + 1) % 3")
        watcher.check(gap)


def test_what_makes_a_counter_read_its_table(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n numeric, long text);
              INSERT INTO t VALUES (1, 1.0), (2, 5), (3, 9); SELECT pushidx.watch('t')""")
    watcher = Watcher(db)
    extreme = watcher.subscribe("SELECT max(id), count(long) FROM t")
    spelled = watcher.subscribe("SELECT n, count(*) FROM t GROUP BY n")
    groups = watcher.subscribe("SELECT count(*) FROM t GROUP BY long ORDER BY 1 DESC LIMIT 1")
    watcher.check()

    def runs_again(id, write):
        before = watcher.runs()[id]
        db.sql(write)
        watcher.check(write)
        return watcher.runs()[id] > before

    assert not runs_again(extreme, "INSERT INTO t VALUES (4, 2); DELETE FROM t WHERE id = 2")
    assert runs_again(extreme, "DELETE FROM t WHERE id = 4")
    assert not runs_again(spelled, "UPDATE t SET n = 1.00 WHERE id = 1")
    assert runs_again(spelled, "INSERT INTO t VALUES (5, 1.0)")
    assert runs_again(spelled, "DELETE FROM t WHERE id = 1")

    # The log overflows, and then the tally is too large to keep.
    assert runs_again(extreme, "UPDATE t SET long = repeat(id::text, 3000000)")
    assert runs_again(groups, "INSERT INTO t VALUES (6, 0, 'x')")
    assert not runs_again(extreme, "INSERT INTO t VALUES (7, 0, 'x')")

    db.terminate(db.decoder().pid)
    db.sql("INSERT INTO t VALUES (8, 0, 'x')")
    watcher.check()


def test_a_counter_keeps_to_its_policy(db):
    db.sql("""
        CREATE TABLE t (id int PRIMARY KEY, who text, i int);
        INSERT INTO t VALUES (1, 'me', 1), (2, 'you', 0);
        CREATE FUNCTION me() RETURNS text STABLE LANGUAGE sql RETURN current_setting('app.who');
        CREATE POLICY own ON t USING (who = (SELECT me()) OR who ~ 'all');
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        GRANT SELECT ON t TO alice;
        SELECT pushidx.watch('t')""")
    alice = db.connect("alice")
    alice.sql("SET app.who = 'me'")
    watcher = Watcher(alice)
    id = watcher.subscribe("SELECT count(*), sum(10 / i) FROM t WHERE 10 / i > 0")
    watcher.check()
    before = watcher.runs()

    # The query would fail on the hidden rows.
    for write in ("INSERT INTO t VALUES (3, 'you', 0), (4, 'all', 2), (5, 'me', 5)",
                  "UPDATE t SET who = 'you', i = 0 WHERE id = 1",
                  "UPDATE t SET who = 'me', i = 3 WHERE id = 2"):
        db.sql(write)
        watcher.check(write)
    assert watcher.runs() == before

    db.sql("ALTER POLICY own ON t USING (who = me())")
    watcher.check()
    before = watcher.runs()
    db.sql("UPDATE t SET who = 'me' WHERE id = 4")
    watcher.check()
    assert watcher.runs() == before

    db.sql("INSERT INTO t VALUES (6, 'me', 0)")
    watcher.drain()
    assert watcher.controls[id][-1] == "end"


@pytest.mark.parametrize("source", ["t", "shown"])
def test_a_counters_own_clauses_meet_no_hidden_row(db, source):
    visible = "who = 'me' OR who = 'us' OR who = 'all'"
    db.sql(f"""
        CREATE TABLE t (id int PRIMARY KEY, who text, i int);
        CREATE POLICY own ON t USING ({visible});
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE VIEW shown WITH (security_barrier) AS SELECT * FROM t WHERE {visible};
        GRANT SELECT ON t, shown TO alice;
        SELECT pushidx.watch('t')""")
    watcher = Watcher(db.connect("alice"))
    # This clause is cheaper than the one that hides rows.  A run would tell that it had failed.
    watcher.subscribe(f"SELECT count(*) FROM {source} WHERE 10 / i > 0")
    watcher.check()
    before = watcher.runs()
    for write in "INSERT INTO t VALUES (1, 'you', 0)", "INSERT INTO t VALUES (2, 'me', 1)":
        db.sql(write)
        watcher.check(write)
    assert watcher.runs() == before


def test_a_counter_keeps_up_with_commits_that_pass_its_cuts(db):
    generated = "VIRTUAL" if db.conn.info.server_version >= 180000 else "STORED"
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, i int,
                               k int GENERATED ALWAYS AS (i % 3) {generated});
               SELECT pushidx.watch('t')""")
    watcher = Watcher(db)
    watcher.subscribe("SELECT k, count(*), sum(id) FROM t GROUP BY k")
    watcher.check()
    before = watcher.runs()
    db.sql("""DO $$ BEGIN FOR n IN 1..500 LOOP
                  INSERT INTO t VALUES (n % 37, n) ON CONFLICT (id) DO UPDATE SET i = n;
                  DELETE FROM t WHERE id = n * 7 % 41;
                  COMMIT;
              END LOOP; END $$""")
    watcher.check()
    assert watcher.runs() == before


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{"settings": {"pushidx.filter_timeout": "200ms"}}],
                         indirect=True)
def test_a_slow_seed_is_paced_only_while_it_lasts(private_db):
    db = private_db
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, k int);
              INSERT INTO t SELECT g, g % 3 FROM generate_series(1, 3000) g;
              SELECT pushidx.watch('t')""")
    watcher = Watcher(db)
    id = watcher.subscribe("SELECT k, max(id), sum(length(md5(repeat(id::text, 20000)))) "
                           "FROM t GROUP BY k")

    def is_back():
        watcher.drain()
        return watcher.controls[id][-2:] == ["paced", "ready"]

    for write in ("INSERT INTO t VALUES (4000, 1)", "INSERT INTO t VALUES (4001, 1)"):
        until(is_back, timeout=120)
        before = watcher.runs()
        db.sql(write)
        until(lambda: watcher.drain() or watcher.agrees(id), timeout=120)
        assert watcher.runs() == before
        watcher.controls[id].clear()
        db.sql("DELETE FROM t WHERE id > 3000")
    until(is_back, timeout=120)
    assert watcher.agrees(id)
