"""Which writes run a live query: windows, join values, clocks and hidden rows."""

import random

import pytest

from queries import LiveQuery, live

SCHEMA = """
    CREATE TABLE people (id int PRIMARY KEY, name varchar, team int);
    CREATE TABLE tasks (id int PRIMARY KEY, project int, owner int, at int NOT NULL, score int,
                        title text, v real[]);
    CREATE TABLE notes (id int PRIMARY KEY, task int, body text);
    CREATE TABLE logs (id int, at int, task int, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
    CREATE TABLE logs_1 PARTITION OF logs FOR VALUES FROM (MINVALUE) TO ({half});
    CREATE TABLE logs_2 (task int, at int NOT NULL, id int NOT NULL);
    ALTER TABLE logs ATTACH PARTITION logs_2 FOR VALUES FROM ({half}) TO (MAXVALUE);
    INSERT INTO people SELECT g, 'p' || g, g % 3 FROM generate_series(0, {size} / 4 - 1) g;
    INSERT INTO tasks SELECT g, g % 2, g / 4, g, g / 10, 't' || g, ARRAY[g, 0]
        FROM generate_series(0, {size} - 1) g;
    INSERT INTO notes SELECT g, g * 2, '' FROM generate_series(0, {half} - 1) g;
    INSERT INTO logs SELECT g, g, g FROM generate_series(0, {size} - 1) g;
    CREATE INDEX ON tasks (project, at); CREATE INDEX ON tasks (owner);
    CREATE INDEX ON tasks (score DESC NULLS LAST, id); CREATE INDEX ON notes (task);
    CREATE INDEX ON logs (at); CREATE INDEX ON people (name);
    CREATE INDEX ON tasks (id) WHERE score < 3;
    CREATE VIEW board AS SELECT t.*, p.name FROM tasks t LEFT JOIN people p ON p.id = t.owner;
    CREATE FUNCTION newest(int) RETURNS SETOF int LANGUAGE plpgsql STABLE AS $$ BEGIN
        RETURN QUERY SELECT id FROM tasks WHERE project = $1 ORDER BY at DESC, id LIMIT 5; END $$;
    ANALYZE;
    SELECT pushidx.watch(t) FROM unnest('{{people, tasks, notes, logs}}'::regclass[]) t"""

# The kinds of plan that each variant turns off.
PLANS = ["", "hashjoin mergejoin sort", "nestloop mergejoin indexscan", "nestloop hashjoin",
         "hashjoin mergejoin indexscan bitmapscan", "nestloop mergejoin seqscan sort hashagg"]
NEWEST = "WHERE t.project = 0 ORDER BY t.at DESC, t.id LIMIT 5"
NOTED = "SELECT FROM notes n WHERE n.task = t.id"

OLD_TASK = "UPDATE tasks SET at = -1, title = 'x', score = 20, v = '{900, 0}' WHERE id = 200"
NEW_TASK = "UPDATE tasks SET at = 1000 WHERE id = 200"
OTHER_PERSON = "UPDATE people SET name = 'x' WHERE id = 7"
SHOWN_PERSON = "UPDATE people SET name = 'x' WHERE id = 99"
OTHER_NOTE = "INSERT INTO notes VALUES (1000, 9)"
SHOWN_NOTE = "DELETE FROM notes WHERE task = 398"

# A query over 400 tasks, the writes that must not run it, and one that changes its result.
SAMPLES = [
    (f"SELECT t.id, p.name FROM tasks t JOIN people p ON p.id = t.owner {NEWEST}",
     [OLD_TASK, OTHER_PERSON], SHOWN_PERSON),
    (f"SELECT t.id, t.name FROM board t {NEWEST} OFFSET 3", [OLD_TASK, OTHER_PERSON], NEW_TASK),
    (f"SELECT t.id FROM tasks t WHERE EXISTS ({NOTED}) AND {NEWEST[6:]}",
     [OLD_TASK, OTHER_NOTE], SHOWN_NOTE),
    (f"SELECT t.id FROM tasks t WHERE NOT EXISTS ({NOTED}) ORDER BY t.at DESC, t.id LIMIT 5",
     [OLD_TASK, OTHER_NOTE], SHOWN_NOTE),
    (f"SELECT t.id, (SELECT count(*) FROM notes n WHERE n.task = t.id) FROM tasks t {NEWEST}",
     [OLD_TASK, OTHER_NOTE], SHOWN_NOTE),
    (f"""SELECT t.id, n.id AS note FROM tasks t LEFT JOIN LATERAL (SELECT id FROM notes
         WHERE task = t.id ORDER BY id LIMIT 1) n ON true {NEWEST}""",
     [OLD_TASK, OTHER_NOTE], SHOWN_NOTE),
    (f"SELECT t.id, EXISTS ({NOTED}) FROM tasks t WHERE id > 390", [OTHER_NOTE], SHOWN_NOTE),
    ("SELECT id FROM tasks ORDER BY score DESC, id LIMIT 3",
     [OLD_TASK, "DELETE FROM tasks WHERE id = 395"], "UPDATE tasks SET score = NULL WHERE id = 1"),
    ("SELECT id FROM tasks ORDER BY title, id LIMIT 3",
     [OLD_TASK], "DELETE FROM tasks WHERE id = 1"),
    ("SELECT id FROM logs ORDER BY at DESC LIMIT 3",
     ["DELETE FROM logs WHERE id IN (5, 300)"], "INSERT INTO logs VALUES (1, 1000)"),
    ("SELECT id FROM tasks WHERE score < 3 ORDER BY id DESC LIMIT 3",
     [OLD_TASK], "DELETE FROM tasks WHERE id = 29"),
    ("SELECT * FROM newest(0)", [OLD_TASK], NEW_TASK),
]

# Further queries for the random writes.
QUERIES = [text for text, _, _ in SAMPLES] + [
    "SELECT t.id, p.name FROM tasks t JOIN people p ON p.id = t.owner WHERE p.team = 1",
    """SELECT t.id, p.name FROM tasks t JOIN people p ON p.id = t.owner
       ORDER BY p.name NULLS FIRST, t.id DESC LIMIT 4""",
    """SELECT t.id, p.id AS who FROM tasks t RIGHT JOIN people p ON p.id = t.owner AND t.score > 1
       ORDER BY t.score DESC NULLS LAST, t.id, p.id LIMIT 6""",
    """SELECT t.id, n.id AS note FROM tasks t FULL JOIN notes n ON n.task = t.id
       ORDER BY t.at NULLS FIRST, t.id, n.id LIMIT 4""",
    """SELECT l.id, l.at, p.name FROM logs l JOIN tasks t ON t.id = l.task
       JOIN people p ON p.id = t.owner ORDER BY l.at, l.id LIMIT 4""",
    """SELECT t.id, c.n FROM tasks t LEFT JOIN (SELECT task, count(*) AS n FROM notes
       GROUP BY task) c ON c.task = t.id ORDER BY t.score NULLS FIRST, t.id LIMIT 4""",
    """SELECT id, rank() OVER (ORDER BY score) FROM tasks WHERE owner NOT IN
       (SELECT id FROM people WHERE team = 0) ORDER BY id LIMIT 4""",
    """SELECT id FROM tasks WHERE at < 3 OR owner IN (SELECT id FROM people WHERE team = 2)
       ORDER BY at + id, id LIMIT 4""",
    f"SELECT t.id FROM tasks t WHERE t.score = 1 OR NOT EXISTS ({NOTED})",
    "SELECT max(at), min(at) FROM tasks WHERE project = 1 AND at > (SELECT min(task) FROM notes)",
    """SELECT count(*) FROM (SELECT owner FROM tasks ORDER BY score DESC, id LIMIT 7) t
       JOIN people p ON p.id = t.owner WHERE p.team > 0""",
    "SELECT count(*) FROM (SELECT FROM tasks ORDER BY score FETCH FIRST 2 ROWS WITH TIES) t",
]


def under_plans(db, texts, plans=PLANS):
    """Subscribe to each query under each variant. The comment keeps them from sharing a run."""
    queries = []
    for plan in plans:
        db.sql("".join(f"SET enable_{kind} = off;" for kind in plan.split()) + "SET jit = off")
        queries += [LiveQuery(db, f"/* {plan} */ {text}") for text in texts]
        db.sql("RESET ALL")
    for query in queries:
        while query.state == "loading":
            db.receive(timeout="30s")
    return queries


def refreshes(session):
    session.drain()
    return dict(session.sql("SELECT id, refreshes FROM pushidx.subscriptions"))


def runs(db, session, write):
    """The ids of the session's queries that a write runs."""
    before = refreshes(session)
    db.sql(write)
    return {id for id, count in refreshes(session).items() if count != before[id]}


def guards(query):
    return dict(query.session.sql(
        "SELECT tbl::text, guard FROM pushidx.explain_subscription(%s)", query.id))


@pytest.fixture
def tracker(db):
    db.sql(SCHEMA.format(size=400, half=200))


def test_only_writes_that_can_matter_run_a_query(db, tracker):
    queries = under_plans(db, [text for text, _, _ in SAMPLES], PLANS[:4])
    samples = list(zip(queries, SAMPLES * 4))
    for write in dict.fromkeys(write for _, idle, _ in SAMPLES for write in idle):
        ran = runs(db, db, write)
        assert not [(q.text, guards(q)) for q, (_, idle, _) in samples
                    if write in idle and q.id in ran], write
    for write in dict.fromkeys(write for _, _, write in SAMPLES):
        ran = runs(db, db, write)
        for query, (_, _, relevant) in samples:
            if write == relevant:
                assert query.id in ran, query.text
                query.check()


def test_a_window_follows_its_columns_constraint(db, tracker):
    query = live(db, "SELECT id FROM tasks ORDER BY at DESC LIMIT 2")
    assert guards(query) == {"tasks": "at >= 398"}
    db.sql("ALTER TABLE tasks ALTER at DROP NOT NULL")
    assert query.news() == ""
    db.sql("INSERT INTO tasks (id) VALUES (1000)")
    assert sorted(query.news().split(", ")) == ["add 1000", "remove 398"]


@pytest.mark.parametrize("method", ["exact", "hnsw", None])
def test_nearest_neighbours_watch_a_ball(db, tracker, method):
    if method:
        db.sql(f"""CREATE INDEX ON tasks USING pushidx (v real_l2_ops)
            WITH (method = {method}, drift_threshold = -1); SET enable_seqscan = off""")
    near = "ORDER BY t.v <-> '{399, 1}'::real[]"
    queries = [live(db, text) for text in (
        f"SELECT id FROM tasks t {near} LIMIT 3",
        f"SELECT t.id, p.name FROM tasks t LEFT JOIN people p ON p.id = t.owner {near}, 1 LIMIT 3")]
    assert all("<->" in guards(query)["tasks"] for query in queries)
    assert not runs(db, db, f"{OLD_TASK}; {OTHER_PERSON}")
    db.sql("UPDATE tasks SET v = '{399, 1}' WHERE id = 5")
    assert all("add 5" in query.news() for query in queries)


def test_a_search_that_gives_way_watches_the_other_plans_rows(db, tracker):
    db.sql("""CREATE INDEX ON tasks USING pushidx (v real_l2_ops) WITH (drift_threshold = -1);
        DELETE FROM notes WHERE task BETWEEN 4 AND 396""")
    text = """SELECT t.id FROM tasks t WHERE t.id IN (SELECT task FROM notes)
              ORDER BY t.v <-> '{399, 1}'::real[] LIMIT 2"""
    plan = "\n".join(db.column(f"EXPLAIN ANALYZE {text}"))
    assert "PushidxFallback" in plan and "never executed" not in plan, plan
    query = live(db, text)
    db.sql("INSERT INTO notes VALUES (1000, 50)")
    assert sorted(query.news().split(", ")) == ["add 50", "remove 2"]
    db.sql("UPDATE tasks SET v = '{100, 0}' WHERE id = 0")
    assert sorted(query.news().split(", ")) == ["add 0", "remove 50"]


def test_a_similarity_watches_the_rows_that_sort_first(db, tracker):
    db.sql("""CREATE INDEX ON tasks USING pushidx (v real_l2_ops) WITH (drift_threshold = -1);
        SET enable_seqscan = off""")
    score = "1 - (v <-> '{399, 1}'::real[])"
    queries = [live(db, text) for text in (
        f"SELECT id FROM (SELECT id FROM tasks ORDER BY {score} DESC) s LIMIT 3",
        f"SELECT DISTINCT id, {score} AS s FROM tasks ORDER BY s DESC LIMIT 3")]
    assert not runs(db, db, "DELETE FROM tasks WHERE id = 7")
    for id, vector in (5, "'{399, 1}'"), (6, "NULL"):
        db.sql(f"UPDATE tasks SET v = {vector} WHERE id = {id}")
        assert all(f"add {id}" in query.news() for query in queries)


def random_write(rng, size):
    def number(limit=size):
        return "NULL" if rng.random() < 0.1 else rng.randrange(limit)

    id, few = rng.randrange(size), size // 4
    return rng.choice([
        f"DELETE FROM tasks WHERE id = {id}",
        f"DELETE FROM people WHERE id = {id % few}",
        f"DELETE FROM notes WHERE id = {id // 2}",
        f"DELETE FROM logs WHERE id = {id}",
        f"""INSERT INTO tasks VALUES ({id}, {id % 2}, {number(few)}, {rng.randrange(size)},
            {number(5)}, 't' || {number()}) ON CONFLICT DO NOTHING""",
        f"INSERT INTO people VALUES ({id % few}, 'p' || {number()}, 1) ON CONFLICT DO NOTHING",
        f"INSERT INTO notes VALUES ({id}, {number()}) ON CONFLICT DO NOTHING",
        f"UPDATE tasks SET at = {rng.randrange(size + 5)} WHERE id = {id}",
        f"UPDATE tasks SET owner = {number(few + 1)} WHERE id = {id}",
        f"UPDATE tasks SET score = {number(5)} WHERE id = {id}",
        f"UPDATE people SET name = 'p' || {number()}, team = {number(3)} WHERE id = {id % few}",
        f"UPDATE notes SET task = {number()} WHERE id = {id // 2}",
        f"UPDATE logs SET task = {number()} WHERE id = {id}"])


@pytest.mark.parametrize("seed, steps", [
    (0, 25), *(pytest.param(seed, 200, marks=pytest.mark.slow) for seed in (1, 2))])
def test_no_plan_misses_a_write(db, seed, steps):
    rng = random.Random(seed)
    db.sql(SCHEMA.format(size=24, half=12))
    queries = under_plans(db, QUERIES)
    for _ in range(steps):
        write = random_write(rng, 24)
        db.sql(write)
        db.drain()
        for index, first in enumerate(queries[:len(QUERIES)]):
            first.check()
            for other in queries[index::len(QUERIES)]:
                assert sorted(map(repr, other.rows.values())) == sorted(
                    map(repr, first.rows.values())), (write, other.text)


def test_a_clock_runs_a_query_only_when_a_comparison_turns(db):
    db.sql("""
        CREATE TABLE jobs (id int PRIMARY KEY, due timestamptz, day timestamp);
        INSERT INTO jobs VALUES (1, now() + '10 days', now() + '10 days');
        CREATE VIEW recent AS SELECT id FROM jobs WHERE due > now() - interval '1 hour';
        CREATE FUNCTION is_due(timestamptz) RETURNS boolean LANGUAGE plpgsql STABLE
            AS 'BEGIN RETURN $1 <= now(); END';
        ALTER TABLE jobs ENABLE ROW LEVEL SECURITY; GRANT SELECT ON jobs TO alice;
        CREATE POLICY released ON jobs USING (due IS NULL OR due <= now());
        SELECT pushidx.watch('jobs')""")
    db.sql("""SELECT set_config('TimeZone',
        (extract(hour FROM now() AT TIME ZONE 'UTC') - 12) * -1 || '', false)""")
    due = live(db, "SELECT id FROM jobs WHERE due <= now()")
    exact = [due, live(db, "TABLE recent"),
             live(db, "SELECT id, day < now() AS late FROM jobs"),
             live(db, "SELECT id FROM jobs WHERE due > now() - $1::interval", ["7 days"]),
             live(db, "SELECT id FROM jobs WHERE due >= current_date - 30")]
    alice = db.connect("alice")
    alice.oracle = db.connect("alice")
    released = live(alice, "SELECT id FROM jobs")
    ticking = live(db, "SELECT id FROM jobs WHERE is_due(due)")
    assert due.id not in runs(db, db, "INSERT INTO jobs VALUES (2, now() + '20 days')")
    alice.drain()

    # The query whose clock is hidden in a function shows that time has passed.
    before, wanted = refreshes(db) | refreshes(alice), ticking.view().refreshes + 2
    while ticking.view().refreshes < wanted:
        db.receive(timeout="50ms")
    after = refreshes(db) | refreshes(alice)
    assert all(after[query.id] == before[query.id] for query in [*exact, released])

    db.sql("""INSERT INTO jobs VALUES (3, now() + '0.6 s', now() + '0.6 s'),
        (4, now() - interval '1 hour' + '0.6 s', NULL)""")
    for query in due, released, ticking:
        query.await_event(lambda event: event.key == {"id": 3})
    exact[2].await_event(lambda event: event.new == {"id": 3, "late": True})
    while {"id": 4} in exact[1].rows.values():
        assert db.receive(timeout="30s")
    exact[1].check()


def test_hidden_rows_meet_only_clauses_that_cannot_leak(db, tracker):
    db.sql("""
        CREATE FUNCTION is_member(int) RETURNS boolean LANGUAGE plpgsql STABLE
            AS 'BEGIN RETURN $1 = 0; END';
        ALTER TABLE tasks ENABLE ROW LEVEL SECURITY;
        CREATE POLICY member ON tasks USING (is_member(project));
        CREATE TABLE secrets (id int PRIMARY KEY, tbl regclass);
        CREATE TABLE uses (id int PRIMARY KEY, tbl regclass);
        INSERT INTO secrets VALUES (1, 'people');
        SELECT pushidx.watch('secrets'), pushidx.watch('uses');
        CREATE VIEW used AS SELECT id FROM uses WHERE tbl = (SELECT tbl FROM secrets);
        GRANT SELECT ON tasks, used TO alice""")
    alice = db.connect("alice")
    alice.oracle = db.connect("alice")
    top = live(alice, f"SELECT id FROM tasks t {NEWEST}")
    assert guards(top) == {"tasks": "project = ? AND at >= ?"}
    assert "people" not in guards(live(alice, "TABLE used"))["uses"]

    # A right guess at a hidden title runs the query no more than a wrong one does.
    right, wrong = (live(alice, "SELECT id FROM tasks WHERE title ~ $1", [guess])
                    for guess in ("^sec", "^pub"))
    assert guards(right) == {"tasks": "scan"}
    assert runs(db, alice, "UPDATE tasks SET title = 'secret' WHERE id = 1") == {right.id, wrong.id}
    assert top.id not in runs(db, alice, OLD_TASK)
    db.sql(NEW_TASK)
    assert "add 200" in top.news()
