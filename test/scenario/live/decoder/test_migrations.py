"""What migrations bring: the ordinary ones, and those that only look harmless."""

import itertools

import pytest

from client import ROW_OPS
from migration_steps import OUTCOMES, PARTITION_STEPS, PARTITIONED, PLAIN, STEPS, SUBSCRIBERS
from outages import await_pause, crash, paused
from queries import LiveQuery
from staging import SOURCE

QUERY = "SELECT m.id, m.{body} AS body, r.name FROM {table} m JOIN rooms r ON r.id = m.room"


def sign_in(db):
    alice = db.connect("alice")
    alice.oracle = db.connect("alice")
    for session in alice, alice.oracle:
        session.sql("SET app.uid = 1")
    return alice


class Audience:
    """The four subscribers of docs/schema-changes.md."""

    def __init__(self, db):
        self.db, self.ids = db, itertools.count(100)
        self.table = db.value("SELECT 'messages'::regclass::oid")
        alice = sign_in(db)
        self.subs = [alice.live("messages"),
                     alice.live("messages", "body <> ''", columns=["body", "kind"]),
                     db.live("messages", "body = $1", ["hello"], columns=["body"]),
                     LiveQuery(alice, QUERY.format(table="messages", body="body"))]
        self.subs[-1].news()

    def follow_renames(self):
        """Restate the plain queries with the present names, and return the table's."""
        (table, body), = self.db.sql("""SELECT attrelid::regclass::text, attname FROM pg_attribute
                                        WHERE attrelid = %s AND attnum = 3""", self.table)
        whole, some, plain, query = self.subs
        whole.tbl = some.tbl = plain.tbl = table
        some.filter, some.columns = f"{body} <> ''", [body, "kind"]
        plain.filter, plain.columns = f"{body} = $1", [body]
        query.text = QUERY.format(table=table, body=body)
        return table

    def runs(self):
        runs = dict(self.db.sql("SELECT id, refreshes FROM pushidx.subscriptions"))
        return [runs.get(sub.id) for sub in self.subs]

    def outcomes(self, transactions):
        """Run a step, check each subscriber against plain SQL, and return their letters."""
        before = self.runs()
        for transaction in transactions:
            self.db.sql(transaction)
        self.follow_renames()
        for sub in self.subs:
            sub.news()
        ops = [{event.op for event in sub.events} for sub in self.subs]
        return "".join("e" if "end" in seen else "r" if "reset" in seen
                       else "d" if seen & {*ROW_OPS} else "." if runs == earlier else "c"
                       for seen, runs, earlier in zip(ops, self.runs(), before))

    def check_routing(self):
        """Everyone gets a new row, since alice may read one of the two."""
        table = self.follow_renames()
        self.db.sql(f"INSERT INTO {table} VALUES (%s, 1, 'hello'), (%s, 2, 'hello')",
                    next(self.ids), next(self.ids))
        for sub in self.subs:
            assert sub.news().startswith("add") and {e.op for e in sub.events} <= {"add", "ready"}


@pytest.fixture
def tablespace(db):
    db.sql("SET allow_in_place_tablespaces = on")
    db.sql(f"CREATE TABLESPACE {db.name} LOCATION ''")
    yield db.name
    db.sql("DROP TABLE IF EXISTS messages CASCADE")
    db.sql(f"DROP TABLESPACE {db.name}")


@pytest.mark.parametrize("schema, steps", [(PLAIN, STEPS), (PARTITIONED, PARTITION_STEPS)],
                         ids=["plain", "partitioned"])
def test_what_each_step_brings(db, tablespace, schema, steps):
    db.sql(schema)
    audience, surprises = Audience(db), []
    for step in steps:
        outcomes = audience.outcomes(text.format(tablespace=tablespace)
                                     for text in step.transactions)
        if outcomes != step.outcomes:
            surprises.append(f"{step.words}: {outcomes}, not {step.outcomes}")
        if "e" not in outcomes and any("TABLE" in text for text in step.transactions):
            audience.check_routing()
    assert not surprises, "\n".join(surprises)


def test_the_manual_has_the_same_tables():
    lines = (SOURCE / "docs/schema-changes.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    expected = []
    for steps in STEPS, PARTITION_STEPS:
        expected += [["tool", "step", *SUBSCRIBERS], ["---"] * 6]
        expected += [[step.tool, step.words, *map(OUTCOMES.get, step.outcomes)] for step in steps]
    assert [row for row in rows if len(row) == 6] == expected


@pytest.mark.parametrize("migration", [
    "ALTER TABLE orders DROP amount, ADD amount int DEFAULT 9",
    """ALTER TABLE orders ADD fresh int DEFAULT 9; ALTER TABLE orders DROP amount;
       ALTER TABLE orders RENAME fresh TO amount""",
    """ALTER TABLE orders DROP CONSTRAINT orders_pkey; UPDATE orders SET id = id + 1;
       ALTER TABLE orders ADD PRIMARY KEY (id)""",
], ids=["column", "column by renaming", "key"])
def test_a_replaced_part_brings_reset(db, orders, migration):
    sub = db.live("orders")
    db.sql(migration)
    assert sub.news().startswith("reset schema")


def test_a_partition_that_was_away_brings_reset(db):
    db.sql("""CREATE TABLE whole (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
              CREATE TABLE part PARTITION OF whole DEFAULT;
              INSERT INTO whole VALUES (1, 1); SELECT pushidx.watch('whole')""")
    sub = db.live("whole")
    db.sql("""ALTER TABLE whole DETACH PARTITION part;
              ALTER TABLE part DROP n, ADD n int DEFAULT 9;
              ALTER TABLE whole ATTACH PARTITION part DEFAULT""")
    assert sub.news() == "reset schema, add 1, ready"


@pytest.mark.parametrize("revocation, news", [
    ("REVOKE SELECT ON orders FROM alice", "end access"),
    ("ALTER TABLE orders ENABLE ROW LEVEL SECURITY", "")])
def test_an_error_does_not_quote_a_row_of_the_revoking_transaction(db, orders, revocation, news):
    db.sql("TRUNCATE orders; GRANT SELECT ON orders TO alice")
    sub = sign_in(db).live("orders", "status::int > 0")
    db.sql(f"{revocation}; INSERT INTO orders VALUES (9, 1, 'SECRET', 0)")
    assert sub.news() == news
    assert "SECRET" not in str(sub.events)


@pytest.mark.parametrize("exempt, subject", [
    ("ALTER TABLE messages DISABLE ROW LEVEL SECURITY",
     "ALTER TABLE messages ENABLE ROW LEVEL SECURITY"),
    ("ALTER TABLE messages OWNER TO alice, NO FORCE ROW LEVEL SECURITY",
     "ALTER TABLE messages FORCE ROW LEVEL SECURITY"),
    ("ALTER ROLE alice BYPASSRLS", "ALTER ROLE alice NOBYPASSRLS"),
], ids=["enable", "force", "bypass"])
def test_a_plain_filter_gets_the_differences_when_a_policy_comes_to_apply(db, exempt, subject):
    db.sql(f"{PLAIN}; {exempt}")
    alice = sign_in(db)
    subs = [alice.live("messages"), alice.live("messages", "room < $1", [3]),
            alice.live("messages", "length(body) > length(1.5::money::text) - 9"),
            alice.live("messages", bind_on="room")]
    feed = alice.live("messages", initial=False)
    subs[-1].bind(1, 2)
    subs[-1].news()
    alice.sql("SET app.uid = 2")
    db.sql(f"{subject}; INSERT INTO messages VALUES (7, 1, 'hers'), (8, 2, 'secret')")
    for sub in subs:
        assert "reset" not in sub.news() and sorted(sub.rows) == [(3,), (6,), (7,)]
        assert "secret" not in str(sub.events)
    assert feed.news() == "add 7, ready"

    db.sql("UPDATE members SET room = 3 WHERE who = 1")
    assert all("remove 7" in sub.news() for sub in subs)
    db.sql(exempt)
    assert all("add 8" in sub.news() for sub in subs) and feed.news() == "ready, ready"
    with paused(db, "decoder"):
        for step in subject, "INSERT INTO messages VALUES (9, 2)", "DELETE FROM messages", exempt:
            db.sql(step)
    assert all("add" not in sub.news() for sub in (*subs, feed))


def test_each_plain_filter_of_one_statement_keeps_its_own_claims(db):
    db.sql(f"{PLAIN}; ALTER ROLE alice BYPASSRLS")
    alice = sign_in(db)
    ids = alice.column("""SELECT pushidx.subscribe('messages', initial => false) FROM
        generate_series(1, 2) n WHERE set_config('app.uid', n::text, true) IS NOT NULL""")
    db.sql("ALTER ROLE alice NOBYPASSRLS")
    db.sql("INSERT INTO messages VALUES (7, 1), (8, 2)")
    db.call("sync")
    added = {e.key["id"]: e.subscriptions for e in alice.peek() if e.op == "add"}
    assert added == {7: ids[:1], 8: ids[1:]}


def test_a_policy_that_comes_to_apply_before_a_plain_filter_is_committed(db):
    db.sql(f"{PLAIN}; ALTER ROLE alice BYPASSRLS")
    alice = sign_in(db)
    with alice.conn.transaction():
        subs = [alice.subscribe("messages", initial=initial) for initial in (True, False)]
        db.outside("ALTER ROLE alice NOBYPASSRLS")
    db.sql("INSERT INTO messages VALUES (7, 2, 'secret'), (8, 1, 'hers')")
    for sub in subs:
        assert "add 8" in sub.news() and "secret" not in str(sub.events)


def test_a_row_type_cannot_change_under_a_compiled_filter(db, orders):
    db.sql("""CREATE TYPE box1 AS (f int);
              CREATE FUNCTION long(b box1) RETURNS boolean IMMUTABLE LANGUAGE sql
                  AS 'SELECT length(b.f::text) > 2';
              CREATE FUNCTION wrapped(n int) RETURNS boolean IMMUTABLE LANGUAGE sql
                  AS 'SELECT long(ROW(n)::box1)'""")
    sub = db.live("orders", "wrapped(amount)")
    db.sql("ALTER TYPE box1 ALTER ATTRIBUTE f TYPE text")
    assert sub.news().startswith("reset schema")
    db.sql("INSERT INTO orders VALUES (9, 1, 'open', 1073741820)")
    assert sub.news() == "add 9"


def test_rows_that_change_unlogged_are_never_vouched_for(db):
    db.sql("""CREATE TABLE whole (id int PRIMARY KEY, n int, other int) PARTITION BY LIST (id);
              CREATE TABLE one PARTITION OF whole FOR VALUES IN (1);
              CREATE TABLE two (other int, n int, id int PRIMARY KEY);
              INSERT INTO whole VALUES (1, 1, 1); SELECT pushidx.watch('whole')""")
    sub = db.live("whole", "n > 0", columns=["n"])
    attach = "ALTER TABLE whole ATTACH PARTITION two FOR VALUES IN (2)"
    detach = "ALTER TABLE whole DETACH PARTITION two"
    fill = "INSERT INTO two VALUES (2, 2, 2)"
    for ddl in [
        "ALTER TABLE one SET UNLOGGED; UPDATE one SET n = 5; ALTER TABLE one SET LOGGED",
        f"BEGIN; SAVEPOINT s; {attach}; ROLLBACK TO s; {fill}; {attach}; COMMIT",
        "ALTER TABLE whole ALTER n TYPE int USING n + 1",
        f"{detach}; DELETE FROM two; {attach}",
        f"{detach}; {fill}; {attach}",
        f"ALTER TABLE two SET UNLOGGED; DELETE FROM two; ALTER TABLE two SET LOGGED; {detach}",
        f"ALTER TABLE two SET UNLOGGED; {attach}; {fill}; ALTER TABLE two SET LOGGED",
        f"{detach} CONCURRENTLY",
        f"{attach}; CLUSTER two USING two_pkey",
        f"""CREATE FUNCTION archive() RETURNS event_trigger LANGUAGE plpgsql
                AS 'BEGIN DELETE FROM two; END';
            CREATE EVENT TRIGGER archive ON ddl_command_end WHEN TAG IN ('ALTER TABLE')
                EXECUTE FUNCTION archive(); {detach}; DROP EVENT TRIGGER archive""",
    ]:
        db.sql(ddl)
        assert sub.news().startswith("reset schema"), ddl

    db.sql("""SET session_replication_role = replica;
              ALTER TABLE whole ALTER other TYPE bigint; UPDATE whole SET n = 0 WHERE false""")
    assert sub.news() == ""
    db.sql("CLUSTER one USING one_pkey; UPDATE whole SET n = 7")
    assert sub.news() == "edit 1"
    db.sql("BEGIN; ALTER TABLE whole ALTER n TYPE int USING 8; PREPARE TRANSACTION 'p'")
    db.sql("COMMIT PREPARED 'p'")
    assert sub.news() == "reset schema, add 1, ready"


def test_a_run_whose_cut_precedes_a_rewrite_is_done_again(db, orders):
    """The new file looks empty to the cut's snapshot."""
    db.sql("CREATE TABLE chosen (id int PRIMARY KEY); SELECT pushidx.watch('chosen')")
    subs = [db.live("orders", "id IN (SELECT id FROM chosen)", columns=["id"]),
            LiveQuery(db, "SELECT id FROM orders JOIN chosen USING (id)")]
    subs[1].news()
    for key, table in (1, "orders"), (2, "chosen"):
        with paused(db, "refresh"):
            db.sql("INSERT INTO chosen VALUES (%s)", key)
            db.receive()
            await_pause(db)
            db.sql(f"ALTER TABLE {table} ADD seat serial")
        assert [sub.news().removesuffix(", ready") for sub in subs] == [f"add {key}"] * 2


def test_a_filter_outlasts_a_new_type_or_says_why_not(db):
    db.sql("""CREATE TYPE stage AS ENUM ('won', 'lost');
              CREATE TABLE t (id int PRIMARY KEY, code varchar(3), n int,
                              stage stage DEFAULT 'won');
              INSERT INTO t VALUES (1, 'abc', 1); SELECT pushidx.watch('t')""")
    filters = ["lower(code) = 'abc'", "code::varchar(3) = 'abc'", "n IN (SELECT 1)", "n = 1",
               "stage < 'lost'", "stage::text = 'open'"]
    padded = db.live("t", "code = 'abc'::bpchar", columns=["id"])
    subs = [db.live("t", filter, columns=["id"]) for filter in filters]
    bound = db.live("t", bind_on="code", columns=["id"])
    db.sql("ALTER TABLE t ALTER code TYPE text; ALTER TYPE stage ADD VALUE 'open' AFTER 'won'")
    assert [sub.news() for sub in subs] == ["", "end schema", "", "", "", ""]
    assert padded.news() == "end schema"
    db.sql("INSERT INTO t VALUES (2, 'ABC', 2, 'open')")
    bound.bind("ABC")
    assert [sub.news() for sub in (*subs, bound)] == [
        "add 2", "", "", "", "add 2", "add 2", "add 2, ready"]
    db.sql("ALTER TABLE t ALTER n TYPE bigint")
    assert [sub.news() for sub in subs] == [
        "", "", "reset schema, add 1, ready", "end schema", "", ""]
    subs[0].resend()
    assert subs[0].news() == "reset resend, add 1, add 2, ready"


def test_code_depends_on_what_it_can_reach_and_on_nothing_else(db, orders):
    """Each filter calls a PL/pgSQL function, and each step concerns only the one with its name."""
    def function(name, body, arguments="n int"):
        return f"""CREATE OR REPLACE FUNCTION {name}({arguments}) RETURNS boolean IMMUTABLE
                   LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;"""

    bodies = {
        "nested": 'RETURN "Is Big"(n)', "shadowed": "RETURN middle(n)",
        "operator": "RETURN n ### 1", "cast": "RETURN n::level = 'high'",
        "domain": "RETURN n::small > 0",
        "labels": "RETURN n < cardinality(enum_range(NULL::size))",
        "field": "DECLARE r sample; BEGIN r.x := n / 2.0; RETURN r.x = 1; END",
        "dynamic": "IF n < 0 THEN EXECUTE 'SELECT'; END IF; RETURN true",
    }
    db.sql(f"""CREATE SCHEMA early; SET search_path = early, public; CREATE SCHEMA elsewhere;
        {function('public."Is Big"', 'RETURN n > 1')} {function('public.middle', 'RETURN n = 2')}
        {function('beats', 'RETURN a > b', 'a int, b int')}
        CREATE OPERATOR ### (FUNCTION = beats, LEFTARG = int, RIGHTARG = int);
        CREATE TYPE level AS ENUM ('low', 'high'); CREATE TYPE size AS ENUM ('s', 'm');
        CREATE FUNCTION rate(int) RETURNS level IMMUTABLE RETURN 'high'::level;
        CREATE CAST (int AS level) WITH FUNCTION rate;
        CREATE DOMAIN small AS int; CREATE TABLE sample (x int);
        {"".join(function(f"by_{name}", body) for name, body in bodies.items())}""")
    db.oracle.sql("SET search_path = early, public")
    subs = {name: db.live("orders", f"by_{name}(id::int)") for name in bodies}
    for name, ddl in [
        (None, function("elsewhere.middle", "RETURN false") + "ALTER TYPE level ADD VALUE 'top'"),
        ("nested", function('public."Is Big"', "RETURN n > 2")),
        ("shadowed", function("early.middle", "RETURN n = 3")),
        ("operator", function("beats", "RETURN a = b", "a int, b int")),
        ("cast", """CREATE OR REPLACE FUNCTION rate(int) RETURNS level IMMUTABLE
                    RETURN 'low'::level"""),
        ("domain", "ALTER DOMAIN small ADD CHECK (VALUE < 100)"),
        ("labels", "ALTER TYPE size ADD VALUE 'l'"),
        ("field", "ALTER TABLE sample ALTER x TYPE numeric"),
        ("field", "ALTER TABLE sample ALTER x TYPE numeric(6, 0)"),
    ]:
        db.sql(ddl)
        db.oracle.sql("DISCARD PLANS")
        reset = {name for name, sub in subs.items() if sub.news().startswith("reset schema")}
        assert reset - {"dynamic"} == {name} - {None}, ddl
        assert "dynamic" in reset or name == "field"


def test_a_policy_follows_the_names_in_a_function_that_is_inlined(db):
    """The second function has dynamic SQL, so the words of their bodies do not tell all."""
    db.sql(PLAIN)
    db.sql(r"""CREATE FUNCTION is_member(r int) RETURNS boolean STABLE LANGUAGE sql AS $$
            SELECT EXISTS (SELECT FROM U&"\006Dembers" WHERE room = r AND who = 1) $$;
        CREATE FUNCTION is_admin() RETURNS boolean STABLE LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE 'SELECT'; RETURN false; END $$;
        ALTER POLICY readers ON messages USING (is_member(room) OR is_admin());
        CREATE TABLE seats (LIKE members INCLUDING ALL); INSERT INTO seats VALUES (2, 1);
        GRANT SELECT ON seats TO alice; SELECT pushidx.watch('seats')""")
    sub = sign_in(db).live("messages")
    db.sql("ALTER TABLE members RENAME TO former; ALTER TABLE seats RENAME TO members")
    assert sub.news() == "remove 3, remove 6, add 1, add 4"


def test_a_text_that_lists_columns_follows_the_list(db):
    db.sql(PLAIN)
    db.sql("""CREATE FUNCTION width() RETURNS int STABLE LANGUAGE plpgsql AS $$ DECLARE r record;
              BEGIN SELECT * INTO r FROM rooms WHERE id = 1; RETURN length(r::text); END $$""")
    subs = [db.live("messages", filter, columns=["id"]) for filter in (
        "id IN (SELECT length(r::text) - 5 FROM (SELECT * FROM rooms) r)", "id = width() - 5")]
    subs += [LiveQuery(db, text) for text in (
        "SELECT count(*) FROM rooms NATURAL JOIN messages", "SELECT d FROM messages m(a, b, c, d)")]
    for ddl in ("SELECT", "ALTER TABLE rooms ADD score int DEFAULT 7",
                "ALTER TABLE messages DROP body"):
        db.sql(ddl)
        assert "reset" not in "".join(sub.news() for sub in subs)


@pytest.mark.parametrize("steps, news", [
    (["ALTER TABLE messages DROP price, ALTER note TYPE text", "VACUUM FULL messages"],
     "add 2, add 5, add 7"),
    (["ALTER TABLE messages ALTER score TYPE int USING 9",
      "ALTER POLICY readers ON messages USING (score = 0)"], "ready, reset schema"),
], ids=["kept", "computed anew"])
def test_a_filter_that_is_behind_uses_only_values_that_the_table_still_has(db, steps, news):
    db.sql(PLAIN)
    alice = sign_in(db)
    sub = alice.live("messages", columns=["body"])
    with paused(db, "refresh"):
        db.sql("INSERT INTO members VALUES (3, 1); INSERT INTO messages VALUES (7, 1)")
        alice.receive()
        await_pause(db)
        for step in steps:
            db.sql(step)
    assert set(sub.news().split(", ")) | {"ready"} == {*news.split(", "), "ready"}


def test_a_change_that_is_undone_leaves_no_trace_and_shows_no_hidden_row(db):
    change = "ALTER POLICY readers ON messages USING (room = {})"
    code = "CREATE OR REPLACE FUNCTION auth.uid() RETURNS int STABLE RETURN {}"
    db.sql(f"{PLAIN}; {change.format(1)}; {code.format(1)}")
    feed = sign_in(db).live("messages", initial=False)
    query = LiveQuery(db, "SELECT name FROM rooms WHERE id = auth.uid()")
    query.news()
    with paused(db, "decoder"):
        for step in (change.format(2), "INSERT INTO messages VALUES (7, 1, 'secret')",
                     "DELETE FROM messages WHERE id = 7", change.format(1),
                     "INSERT INTO messages VALUES (8, 1)", code.format(2), code.format(1)):
            db.sql(step)
    assert (feed.news().removesuffix(", ready"), query.news()) == ("add 8", "")


def test_a_feed_whose_function_is_replaced_sees_no_version_that_was_hidden(db):
    code = """CREATE OR REPLACE FUNCTION is_open(room int) RETURNS boolean IMMUTABLE
              LANGUAGE plpgsql AS 'BEGIN RETURN room <= {}; END'"""
    db.sql(f"{PLAIN}; {code.format(1)}; ALTER POLICY readers ON messages USING (is_open(room))")
    secured = sign_in(db).live("messages", initial=False)
    plain = db.live("messages", "is_open(room)", initial=False)
    db.sql(f"{code.format(2)}; UPDATE messages SET body = 'censored' WHERE id = 1")
    assert "hello" not in str(secured.news()) + str(secured.events)
    assert plain.news() == "edit 1, ready" and plain.events[-1].cause == "refresh"
    db.sql("INSERT INTO messages VALUES (7, 2)")
    assert secured.news() == plain.news() == "add 7"


def test_a_key_may_be_null_within_a_transaction(db):
    db.sql("""CREATE TABLE t (k text NOT NULL UNIQUE, n int); INSERT INTO t VALUES ('a', 1);
              CREATE TABLE chosen (n int PRIMARY KEY); INSERT INTO chosen VALUES (1);
              SELECT pushidx.watch('t'), pushidx.watch('chosen')""")
    sub = db.live("t", "n IN (SELECT n FROM chosen)")
    db.sql("""INSERT INTO chosen VALUES (2); ALTER TABLE t ALTER k DROP NOT NULL;
              UPDATE t SET k = NULL; INSERT INTO t VALUES (NULL, 2); UPDATE t SET k = 'k' || n;
              ALTER TABLE t ALTER k SET NOT NULL""")
    assert sub.news() == "remove a, add k1, add k2"


@pytest.mark.slow
def test_a_restart_after_harmless_steps_resets_no_durable_filter(db):
    db.sql(PLAIN)
    db.call("create_channel", "c", durable=True)
    with db.conn.transaction():
        db.sql("SET LOCAL ROLE alice; SET LOCAL app.uid = 1")
        sub = db.subscribe("messages", "body <> ''", channel="c")
        secured = db.subscribe("rooms", channel="c")
    feed = db.live("messages", "body <> ''", channel="c", initial=False)
    sub.filter, secured.filter = "room = 1", "id = 1"
    db.drain("c")
    db.sql("""ALTER TABLE rooms ENABLE ROW LEVEL SECURITY;
              CREATE POLICY own ON rooms USING (id = auth.uid())""")
    assert sub.news() == "add 3, add 6, ready" and secured.news().endswith("remove 2, remove 3")
    for ddl in ["CREATE FUNCTION report() RETURNS int RETURN 1", "VACUUM FULL messages",
                "CREATE POLICY authors ON messages FOR INSERT WITH CHECK (true)",
                "ALTER TABLE messages ALTER body TYPE text"]:
        db.sql(ddl)
        assert sub.news() == feed.news() == secured.news() == ""
    crash(db)
    db.sql("INSERT INTO messages VALUES (7, 1, 'hello'); UPDATE rooms SET name = 'new'")
    assert (sub.news(), feed.news(), secured.news()) == ("add 7", "add 7", "edit 1")
