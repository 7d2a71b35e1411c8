"""One of everything that the last release can store.

To cover something more, add a Sample to SAMPLES.  Each has tables and a channel of its own, named
after it, so that one that fails leaves the others alone.
"""

import pytest

from client import NOT_ALLOWED, NOT_SET_UP, describe, fails, until
from outages import adopt

MIDDLE = "array_fill(0.5::real, '{8}')"


def has_pgvector(db):
    return bool(db.sql("SELECT FROM pg_available_extensions WHERE name = 'vector'"))


def add_vectors(db, table, first, last):
    db.sql(f"""INSERT INTO {table} (id, v)
        SELECT n, ARRAY(SELECT abs(sin(n * n + n * i * i + i)) FROM generate_series(1, 8) i)::real[]
          FROM generate_series({first}, {last}) n""")


class Sample:
    """The methods are the stages of an upgrade.  Each is called on all samples before the next."""

    caught_up = False       # had the decoder stored every change when the dump was taken?

    def __init__(self, name):
        self.name = name

    def create(self, db):
        """Under the release: make tables and functions."""

    def store(self, db):
        """Under the release: have pushidx store something."""

    def interrupt(self, db):
        """Under the release, just before it stops: what is done here is not decoded."""

    def work(self, db):
        """The application's work between the restart and the update, or after a restore."""

    def check(self, db, restored):
        """Under the working tree: all is there, and goes on.  `restored` means from a dump."""
        raise NotImplementedError


class Index(Sample):
    """An index that has had inserts and a VACUUM since its build, and has a saved state."""

    def __init__(self, name, method, type="real"):
        super().__init__(name)
        self.method, self.class_ = method, f"{type}_l2_ops"
        self.type = "real[]" if type == "real" else f"{type}(8)"
        self.index = f"{self.name}_idx"

    def create(self, db):
        self.possible = self.type == "real[]" or has_pgvector(db)
        if not self.possible:
            return
        db.sql(f"CREATE TABLE {self.name} (id int PRIMARY KEY, v {self.type})")
        add_vectors(db, self.name, 1, 300)
        db.sql(f"""CREATE INDEX {self.index} ON {self.name} USING pushidx (v {self.class_})
                   WITH (method = {self.method}, drift_threshold = -1)""")
        add_vectors(db, self.name, 301, 340)
        db.sql(f"DELETE FROM {self.name} WHERE id <= 20")
        db.sql(f"VACUUM {self.name}")
        db.call("export_state", self.index, self.name)
        db.sql(f"ALTER INDEX {self.index} SET (state = '{self.name}')")
        self.fingerprint = db.call("fingerprint", self.index)

    def search(self, db):
        query = f"SELECT id FROM {self.name} ORDER BY v <-> {MIDDLE}::{self.type} LIMIT 5"
        with db.conn.transaction():
            db.sql("SET LOCAL enable_seqscan = off; SET LOCAL pushidx.ef_search = 1000;"
                   "SET LOCAL pushidx.probes = 1000")
            assert self.index in str(db.column(f"EXPLAIN {query}"))
            found = db.column(query)
            within = f"SELECT FROM {self.name} WHERE v <-> {MIDDLE}::{self.type} < 0.1"
            assert "Index Cond" in str(db.column(f"EXPLAIN {within}"))
        assert found == db.column(f"""SELECT id FROM {self.name}
            ORDER BY (SELECT sum((x - 0.5) ^ 2) FROM unnest(v::real[]) x) LIMIT 5""")
        db.call("check_index", self.index)
        return found

    def work(self, db):
        if self.possible:
            self.search(db)

    def check(self, db, restored):
        if not self.possible:
            pytest.skip("pgvector is not installed")
        assert db.call("fingerprint", self.index) == self.fingerprint
        if not restored:
            self.search(db)
            db.sql(f"REINDEX INDEX {self.index}")
        assert db.rows_from("index_info", self.index)[0].adopted
        assert db.call("fingerprint", self.index) == self.fingerprint
        db.sql(f"INSERT INTO {self.name} VALUES (0, {MIDDLE})")
        db.sql(f"DELETE FROM {self.name} WHERE id BETWEEN 21 AND 50")
        db.sql(f"VACUUM {self.name}")
        assert self.search(db)[0] == 0


class WrittenIndex(Index):
    """An index that the application writes to all along."""

    def create(self, db):
        super().create(db)
        db.sql(f"ALTER INDEX {self.index} RESET (state)")

    def work(self, db):
        db.sql(f"INSERT INTO {self.name} VALUES (0, {MIDDLE})")
        db.sql(f"DELETE FROM {self.name} WHERE id BETWEEN 21 AND 50")
        db.sql(f"VACUUM {self.name}")
        assert self.search(db)[0] == 0

    def check(self, db, restored):
        assert self.search(db)[0] == 0


class LongVectors(Sample):
    """A graph that would have sketches if it were built now, and must do without them."""

    def add(self, db, first, last):
        db.sql(f"""INSERT INTO {self.name}
            SELECT n, ARRAY(SELECT sin(n * n + n * i * i) FROM generate_series(1, 128) i)
              FROM generate_series({first}, {last}) n""")

    def create(self, db):
        db.sql(f"CREATE TABLE {self.name} (id int, v real[])")
        self.add(db, 1, 100)
        db.sql(f"""CREATE INDEX {self.name}_idx ON {self.name} USING pushidx (v real_l2_ops)
                   WITH (drift_threshold = -1)""")

    def check(self, db, restored):
        self.add(db, 101, 110)
        db.call("check_index", f"{self.name}_idx")
        query = f"""SELECT id FROM {self.name}
                    ORDER BY v <-> (SELECT v FROM {self.name} WHERE id = 105) LIMIT 1"""
        with db.conn.transaction():
            db.sql("SET LOCAL enable_seqscan = off")
            assert db.column(query) == [105]
            assert ("Sketches" in str(db.column(f"EXPLAIN ANALYZE {query}"))) == restored


class Predicates(Sample):
    """Searches for which the planner calls internal functions, which the update moves."""

    def create(self, db):
        db.sql("""CREATE TABLE spots AS
                SELECT n AS id, point(n, 0) AS place, ARRAY[n] AS tags, ARRAY[n, 1]::real[] AS v
                  FROM generate_series(1, 9) n;
            CREATE INDEX ON spots (id); CREATE INDEX ON spots USING gist (place);
            CREATE INDEX ON spots USING gin (tags);
            CREATE INDEX ON spots USING pushidx (v real_l2_ops)""")

    def work(self, db):
        for condition in ("pushidx.within(id, 3, 0)", "pushidx.near(place, '3,0', 1)",
                          "pushidx.overlap(tags, ARRAY[3], 1)", "v <-> '{3,1}' < 0.5"):
            query = f"SELECT id FROM spots WHERE {condition}"
            with db.conn.transaction():
                db.sql("SET LOCAL enable_seqscan = off")
                assert "Index Cond" in str(db.column(f"EXPLAIN {query}"))
                assert db.column(query) == [3]

    def check(self, db, restored):
        self.work(db)


class Watches(Sample):
    """Watched tables of each former replica identity, which unwatch() puts back."""

    FORMER = {"by_default": "DEFAULT", "by_nothing": "NOTHING", "by_full": "FULL",
              "by_index": "USING INDEX by_index_code_key"}

    def identities(self, db):
        return dict(db.sql("""SELECT relname, relreplident::text || ARRAY(
                SELECT indexrelid::regclass FROM pg_index WHERE indrelid = c.oid AND indisreplident
            )::text FROM pg_class c WHERE relname ~ '^(by_|tree)' AND relkind IN ('r', 'p')"""))

    def create(self, db):
        for table, identity in self.FORMER.items():
            db.sql(f"""CREATE TABLE {table} (id int PRIMARY KEY, code int NOT NULL UNIQUE);
                       ALTER TABLE {table} REPLICA IDENTITY {identity}""")
        db.sql("""CREATE TABLE tree (id int PRIMARY KEY, code int) PARTITION BY RANGE (id);
            CREATE TABLE tree_1 PARTITION OF tree FOR VALUES FROM (0) TO (10);
            ALTER TABLE tree_1 REPLICA IDENTITY NOTHING;
            CREATE TABLE tree_2 PARTITION OF tree FOR VALUES FROM (10) TO (20)
                PARTITION BY RANGE (id);
            CREATE TABLE tree_2a PARTITION OF tree_2 DEFAULT;
            CREATE TABLE doomed (id int PRIMARY KEY); CREATE TABLE bystander (id int PRIMARY KEY)
            """)
        self.before = self.identities(db)
        for table in (*self.FORMER, "tree", "doomed"):
            db.call("watch", table)

    def work(self, db):
        db.sql("CREATE TABLE tree_3 PARTITION OF tree FOR VALUES FROM (20) TO (30)")
        db.sql("INSERT INTO tree VALUES (1, 1), (11, 1), (21, 1)")
        db.sql("DROP TABLE doomed")
        db.sql("CREATE VIEW onlooker AS TABLE bystander; DROP VIEW onlooker")
        db.sql("ALTER TABLE bystander RENAME id TO key")

    def check(self, db, restored):
        db.sql("CREATE TABLE tree_4 PARTITION OF tree FOR VALUES FROM (30) TO (40)")
        assert set(self.identities(db).values()) == {"f{}"}
        sub = db.live("tree")
        db.sql("INSERT INTO tree VALUES (31, 1); UPDATE tree SET code = 2 WHERE id < 30")
        assert sub.news() == "add 31, edit 1, edit 11, edit 21"
        with fails(NOT_SET_UP):
            db.subscribe("bystander")
        for table in self.FORMER:
            db.live(table)
        for table in (*self.FORMER, "tree"):
            db.call("unwatch", table)
        assert sub.news().startswith("end")
        assert self.identities(db) == self.before | {"tree_3": "d{}", "tree_4": "d{}"}


class Durable(Sample):
    """A durable channel with one subscription, which in its own way selects the rows of tenant 1.

    Row 1 has been read, row 2 is stored and unread, row 3 has not been decoded, and row 4 is
    written while live queries are paused.  Each has a twin of another tenant.
    """

    moment = "2000-01-01"

    def __init__(self, name, filter=None, params=None, given=None, **options):
        super().__init__(name)
        self.filter, self.params, self.given, self.options = filter, params, given, options

    def insert(self, db, key):
        db.sql(f"""INSERT INTO {self.name} VALUES
            ({key}, 1, timestamptz '{self.moment}' + '1 us'), (-{key}, 2, '{self.moment}')""")

    def create(self, db):
        db.sql(f"CREATE TABLE {self.name} (id int PRIMARY KEY, tenant int, at timestamptz)")
        db.call("watch", self.name)
        if self.given:
            db.sql(self.given)
        db.call("create_channel", self.name, durable=True, notify=True)

    def subscribe(self, db):
        return db.subscribe(self.name, self.filter, self.params, channel=self.name, **self.options)

    def store(self, db):
        self.sub = self.subscribe(db)
        self.sub.filter, self.sub.params = "id > 0", None
        self.sub.news()
        self.insert(db, 1)
        assert self.sub.news() == "add 1"
        self.insert(db, 2)
        db.call("sync")
        self.unread = self.peek(db)
        assert describe(self.unread) == "add 2"

    def peek(self, db):
        with db.conn.transaction(force_rollback=True):
            return db.peek(self.name)

    def interrupt(self, db):
        self.insert(db, 3)

    def work(self, db):
        self.insert(db, 4)

    def check(self, db, restored):
        adopt(db, [self.sub])
        db.call("sync")
        assert self.peek(db)[:1] == [(*event, None) for event in self.unread]   # with no rank
        news = self.sub.news()
        if restored:
            dumped = "add 2, add 3, add 4" if self.caught_up else "add 2"
            assert news.startswith(f"{dumped}, reset restart, ")
        else:
            assert news == "add 2, add 3, add 4"
        sequence = [event.seq for event in self.sub.events]
        assert sequence == sorted(set(sequence))
        self.insert(db, 5)
        assert self.sub.news() == "add 5"
        assert db.subscribe(self.name).id > self.sub.id


class Bound(Durable):
    """Tenant 1 is bound twice, and tenant 2 is not bound any more."""

    def subscribe(self, db):
        sub = db.subscribe(self.name, channel=self.name, bind_on="tenant")
        sub.bind(1, 2)
        sub.bind(1)
        sub.unbind(2)
        return sub

    def check(self, db, restored):
        super().check(db, restored)
        self.sub.unbind(1)
        assert "remove" not in self.sub.news()
        self.sub.unbind(1)
        assert "remove 5" in self.sub.news()


class FrozenClock(Durable):
    def subscribe(self, db):
        with db.conn.transaction():
            self.moment = db.value("SELECT now()::text")
            return db.subscribe(self.name, "at > now()", channel=self.name)


class Expiring(Durable):
    """A second subscription expires while the server is down, or soon after."""

    def interrupt(self, db):
        super().interrupt(db)
        self.expiry = db.value("SELECT now() + '2 s'")
        self.brief = db.subscribe(self.name, "false", channel=self.name, expires_at=self.expiry)

    def check(self, db, restored):
        adopt(db, [self.brief])
        until(lambda: db.value("SELECT now() > %s", self.expiry))
        super().check(db, restored)
        assert self.brief.news().endswith("end expired")


class Renamed(Durable):
    """Two columns have exchanged their names since the filter was written."""

    def subscribe(self, db):
        sub = super().subscribe(db)
        sub.news()
        db.sql(f"""ALTER TABLE {self.name} RENAME tenant TO client;
                   ALTER TABLE {self.name} RENAME at TO tenant""")
        return sub


class RenamedMeanwhile(Durable):
    def work(self, db):
        super().work(db)
        db.sql(f"ALTER TABLE {self.name} RENAME tenant TO client")


class UnderPolicy(Durable):
    def create(self, db):
        super().create(db)
        db.sql(f"""GRANT SELECT ON {self.name} TO alice;
                   ALTER TABLE {self.name} ENABLE ROW LEVEL SECURITY;
                   CREATE POLICY own ON {self.name} USING ({self.filter})""")

    def subscribe(self, db):
        with db.conn.transaction():
            db.sql("SET LOCAL ROLE alice; SET LOCAL app.tenant = 1")
            return db.subscribe(self.name, channel=self.name)


class WithSubquery(Durable):
    def check(self, db, restored):
        super().check(db, restored)
        db.sql("INSERT INTO memberships VALUES (2)")
        self.sub.filter = None
        assert "add -5" in self.sub.news()


class Steps(Durable):
    """Calls that committed, and that the release did not get to decode."""

    crashed_in_load = False     # may the server have crashed while the late one was loading?

    def store(self, db):
        self.bound = db.live(self.name, channel=self.name, initial=False, bind_on="tenant")
        self.gone = db.live(self.name, "tenant = 1", channel=self.name, initial=False)

    def interrupt(self, db):
        self.insert(db, 1)
        self.bound.bind(1)
        self.late = db.subscribe(self.name, "tenant = 1", channel=self.name)
        self.insert(db, 2)
        self.gone.unsubscribe()
        self.insert(db, 3)

    def check(self, db, restored):
        adopt(db, [self.bound, self.gone, self.late])
        bound, late = self.bound.news(), self.late.news()
        if self.crashed_in_load:
            late = late.removeprefix("reset restart, ")
        news = bound, late, describe(self.gone.unread)
        if not restored:
            assert news == ("ready, add 2, add 3, add 4", "add 1, add 2, add 3, add 4, ready",
                            "add 1, add 2")
        self.insert(db, 5)
        assert (self.bound.news(), self.late.news()) == ("add 5", "add 5")
        assert self.gone.id not in db.column("SELECT id FROM pushidx.subscriptions")


class Rule(Sample):
    """An exact rule, with changes that it has yet to hear of."""

    DISTANCE = "dst.v <-> src.v"

    def __init__(self, name, predicate="true", given=None, **options):
        super().__init__(name)
        self.predicate, self.given, self.options = predicate, given, options
        self.rows = f"{name}_rows"

    def create(self, db):
        db.sql(f"CREATE TABLE {self.rows} (id int PRIMARY KEY, v real[])")
        add_vectors(db, self.rows, 1, 30)
        db.call("watch", self.rows)
        if self.given:
            db.sql(self.given)

    def store(self, db):
        db.call("create_rule", self.name, self.rows, self.rows, predicate=self.predicate,
                distance=self.DISTANCE, **self.options)
        self.compare(db)

    def interrupt(self, db):
        add_vectors(db, self.rows, 31, 32)

    def work(self, db):
        db.sql(f"DELETE FROM {self.rows} WHERE id IN (1, 31)")
        add_vectors(db, self.rows, 33, 34)
        assert db.sql(f"TABLE {self.name}")

    def state(self, db):
        db.call("sync")
        return db.sql("SELECT state, last_error FROM pushidx.rules WHERE name = %s", self.name)[0]

    def compare(self, db):
        assert self.state(db) == ("current", None)
        assert db.sql(f"TABLE {self.name} ORDER BY 1, 2") == db.sql(f"""
            SELECT src.id src_id, found.* FROM {self.rows} src, LATERAL (
                SELECT dst.id, ({self.DISTANCE}) + 0 FROM {self.rows} dst
                 WHERE dst.id <> src.id AND {self.predicate}
                 ORDER BY 2, 1 LIMIT {self.options.get("top_k", "ALL")}) found ORDER BY 1, 2""")

    def check(self, db, restored):
        self.compare(db)
        db.sql(f"UPDATE {self.rows} SET v = {MIDDLE} WHERE id = 2")
        self.compare(db)
        with pytest.raises(Exception, match="rule"):
            db.sql(f"DELETE FROM {self.name}")
        db.call("drop_rule", self.name)
        assert db.value("SELECT to_regclass(%s)", f"{self.name}_definition") is None


class StaleRule(Rule):
    """What it uses has changed in a way that the release does not notice."""

    def store(self, db):
        """Any later, and the change would be replayed, and reset those that call functions."""
        super().store(db)
        db.sql("ALTER TEXT SEARCH DICTIONARY words (stopwords = english)")


class FailedRule(Rule):
    def store(self, db):
        super().store(db)
        db.sql(f"INSERT INTO {self.rows} VALUES (0, {MIDDLE})")
        assert self.state(db) == ("failed", "division by zero")
        self.pairs = db.sql(f"TABLE {self.name} ORDER BY 1, 2")

    def check(self, db, restored):
        assert self.state(db) == ("failed", "division by zero")
        assert db.sql(f"TABLE {self.name} ORDER BY 1, 2") == self.pairs
        db.sql(f"DELETE FROM {self.rows} WHERE id = 0")
        db.call("rebuild_rule", self.name)
        super().check(db, restored)


class Grants(Sample):
    """A DBA has given to alice alone what everybody had."""

    def create(self, db):
        db.sql("""CREATE TABLE granted (id int PRIMARY KEY); SELECT pushidx.watch('granted');
            GRANT SELECT ON granted TO PUBLIC;
            REVOKE EXECUTE ON FUNCTION pushidx.subscribe, pushidx.sync FROM PUBLIC;
            GRANT EXECUTE ON FUNCTION pushidx.subscribe, pushidx.sync TO alice;
            REVOKE EXECUTE ON FUNCTION pushidx.near_box FROM PUBLIC;
            GRANT EXECUTE ON FUNCTION pushidx.near_box TO alice;
            REVOKE SELECT ON pushidx.workers, pushidx.guard_stats FROM PUBLIC;
            GRANT SELECT ON pushidx.workers, pushidx.guard_stats TO alice""")

    def check(self, db, restored):
        for query in ("SELECT pushidx.subscribe('granted')", "SELECT pushidx.sync()",
                      "SELECT pushidx.sync('30s')", "TABLE pushidx.workers",
                      "TABLE pushidx.guard_stats", "SELECT pushidx_internal.near_box('0,0', 1)"):
            with db.conn.transaction(force_rollback=True):
                db.sql(f"SET LOCAL ROLE alice; {query}")
            with fails(NOT_ALLOWED), db.conn.transaction():
                db.sql(f"SET LOCAL ROLE bob; {query}")
        # A new way to subscribe or to sync must not be open to those whom the old one refused.
        assert db.column("""SELECT oid::regprocedure::text FROM pg_proc
            WHERE pronamespace = 'pushidx'::regnamespace
              AND proname ~ '^(subscribe|sync|alter_subscription|explain_subscription|mark$)'
              AND (has_function_privilege('bob', oid, 'EXECUTE')
                   OR NOT has_function_privilege('alice', oid, 'EXECUTE'))""") == []


class Queries(Sample):
    """What a user has built on events and the list of subscriptions goes on, and takes queries."""

    def create(self, db):
        db.sql("""CREATE TABLE ranked (id int PRIMARY KEY); INSERT INTO ranked VALUES (1), (2);
            SELECT pushidx.watch('ranked');
            CREATE VIEW listed AS TABLE pushidx.subscriptions;
            CREATE VIEW received AS SELECT * FROM pushidx.receive('queries');
            CREATE TABLE kept_events (event pushidx.event)""")

    def store(self, db):
        db.call("create_channel", self.name, durable=True)

    def check(self, db, restored):
        text = "SELECT id FROM ranked ORDER BY id DESC"
        id = db.call("subscribe_query", text, channel=self.name)
        db.call("sync")
        assert db.column("SELECT channel FROM listed WHERE id = %s", id) == [self.name]
        assert db.column("SELECT query FROM pushidx.subscriptions WHERE id = %s", id) == [text]
        db.sql("INSERT INTO kept_events SELECT e FROM pushidx.receive(%s) e", self.name)
        assert db.sql("""SELECT (event).new ->> 'id', (event).tbl FROM kept_events
            WHERE (event).op = 'add' ORDER BY (event).rank""") == [("2", None), ("1", None)]
        db.sql("DELETE FROM ranked WHERE id = 1")
        db.call("sync")
        assert db.column("SELECT op FROM received") == ["remove"]


SAMPLES = [
    Queries("queries"),
    Grants("grants"),
    Watches("watches"),
    Predicates("predicates"),
    *(Index(method, method) for method in ("hnsw", "ivf", "exact")),
    Index("on_vector", "hnsw", "vector"),
    Index("on_halfvec", "ivf", "halfvec"),
    *(WrittenIndex(f"written_{method}", method) for method in ("hnsw", "ivf", "exact")),
    LongVectors("long_vectors"),
    Durable("plain", "tenant = $1", [1]),
    Durable("feed", "tenant = 1", initial=False),
    Durable("narrow", "tenant IN (1, 3)", columns=["tenant"], split_on=["at"]),
    Durable("json_path", "tenant::text::jsonb @@ $1", ["$ == 1"]),
    Durable("predicate", "pushidx.within(tenant, 1, 0)"),
    UnderPolicy("policy_predicate", "pushidx.within(tenant, 1, 0)"),
    Bound("bound"),
    FrozenClock("frozen_clock"),
    Expiring("expiring", "tenant = 1", expires_at="2999-01-01"),
    Renamed("renamed", "tenant = 1"),
    RenamedMeanwhile("renamed_meanwhile", "tenant = 1", columns=[]),
    UnderPolicy("policy", "tenant = current_setting('app.tenant')::int"),
    WithSubquery("subquery", "tenant IN (SELECT tenant FROM memberships)", given="""
        CREATE TABLE memberships (tenant int PRIMARY KEY); INSERT INTO memberships VALUES (1);
        SELECT pushidx.watch('memberships')"""),
    Durable("sql_function", "is_first(tenant)", given="""
        CREATE FUNCTION is_first(n int) RETURNS boolean IMMUTABLE RETURN n = 1"""),
    Durable("procedural_function", "is_odd(tenant)", given="""
        CREATE FUNCTION is_odd(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN n & 1 = 1; END'"""),
    UnderPolicy("policy_function", "tenant = my_tenant()", given="""
        CREATE FUNCTION my_tenant() RETURNS int STABLE LANGUAGE plpgsql
            AS $$BEGIN RETURN current_setting('app.tenant'); END$$"""),
    Steps("steps"),
    Rule("all_pairs", "public.same_parity(src.id, dst.id)", given="""
        CREATE FUNCTION same_parity(a int, b int) RETURNS boolean IMMUTABLE
            RETURN a & 1 = b & 1"""),
    Rule("nearest", top_k=3),
    Rule("close", "pushidx.within(src.id, dst.id, 2)"),
    # So few rows are all within the search's reach, which makes the result exact.
    Rule("approximate", top_k=3, approximate=True,
         given="CREATE INDEX ON approximate_rows USING pushidx (v real_l2_ops)"),
    StaleRule("stale", "src.id - cardinality(ts_lexize('public.words', 'the')) > dst.id",
              given="CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple)"),
    FailedRule("failed", "100 / src.id > dst.id"),
]
