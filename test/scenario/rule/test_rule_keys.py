"""Rules and subscriptions on keys that a B-tree does not index, or whose text can change."""

import pytest

from client import UNSUPPORTED, fails, until
from outages import await_pause, pause

TEMPORAL = "PRIMARY KEY (id, valid WITHOUT OVERLAPS)"
top_ks = pytest.mark.parametrize("top_k", [None, 1])


class Matches:
    """The rule r of table t with itself, beside the query that says what it should hold."""

    def __init__(self, db, key, top_k):
        self.db, self.top_k = db, top_k
        self.src, self.dst = (", ".join(f"{side}.{column}" for column in key)
                              for side in ("src", "dst"))
        db.call("watch", "t")
        db.call("create_rule", "r", "t", "t", "src.n <= dst.n", "dst.n - src.n", top_k=top_k)
        db.call("sync")     # the first fill makes an index, which is news to a regclass key
        self.check()

    def check(self, *statements):
        for statement in statements or ["SELECT"]:
            self.db.sql(statement)
            self.db.call("sync")
            assert self.db.sql("SELECT state, last_error FROM pushidx.rules") == [("current", None)]
            assert self.db.column("SELECT r::text FROM r ORDER BY 1") == self.db.column(f"""
                SELECT ROW({self.src}, {self.dst}, dst.n - src.n)::text FROM t src, LATERAL (
                    SELECT * FROM t dst WHERE src.n <= dst.n AND src::text <> dst::text
                     ORDER BY n, {self.dst} LIMIT {self.top_k or "ALL"}) dst ORDER BY 1""")

    def rebuilt_at(self):
        return self.db.value("SELECT rebuilt_at FROM pushidx.rules")


@pytest.fixture
def periods(db):
    if db.server.version < 18:
        pytest.skip("WITHOUT OVERLAPS needs PostgreSQL 18")
    db.sql("""CREATE EXTENSION btree_gist; CREATE TABLE t (id int, valid int4range, n int);
              INSERT INTO t VALUES (1, '[1,10)', 1), (1, '[10,20)', 2), (2, '[1,10)', 4)""")


CHANGES = ("UPDATE t SET valid = '[1,5)' WHERE n = 1", "INSERT INTO t VALUES (1, '[5,10)', 3)",
           "UPDATE t SET n = 0 WHERE n = 2", "DELETE FROM t WHERE n = 3")


@top_ks
def test_a_rule_on_a_temporal_key(db, periods, top_k):
    db.sql(f"ALTER TABLE t ADD {TEMPORAL}")
    matches = Matches(db, ["id", "valid"], top_k)
    built = matches.rebuilt_at()
    matches.check(*CHANGES)
    assert matches.rebuilt_at() == built


def test_a_key_that_becomes_temporal(db, periods):
    db.sql("ALTER TABLE t ADD PRIMARY KEY (id, valid)")
    Matches(db, ["id", "valid"], None).check(
        f"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD {TEMPORAL}", *CHANGES)


def test_a_subscription_on_a_temporal_key(db, periods):
    db.sql(f"ALTER TABLE t ADD {TEMPORAL}; SELECT pushidx.watch('t')")
    sub = db.live("t", "id = 1")
    db.sql(CHANGES[0])
    assert sub.news() == "remove 1 [1,10), add 1 [1,5)"
    for change in CHANGES[1:]:
        db.sql(change)
        assert sub.news().split()[0] in ("add", "edit", "remove")


def test_a_key_with_an_equality_of_its_own_is_refused(db):
    """Its type has been given another default class since the key was made."""
    db.sql("""CREATE TABLE t (id varchar PRIMARY KEY); SELECT pushidx.watch('t');
        CREATE FUNCTION alike(varchar, varchar) RETURNS bool IMMUTABLE RETURN lower($1) = lower($2);
        CREATE FUNCTION compare(varchar, varchar) RETURNS int IMMUTABLE
            RETURN bttextcmp(lower($1), lower($2));
        CREATE OPERATOR === (LEFTARG = varchar, RIGHTARG = varchar, FUNCTION = alike);
        CREATE OPERATOR CLASS folding DEFAULT FOR TYPE varchar USING btree
            AS OPERATOR 3 ===, FUNCTION 1 compare(varchar, varchar)""")
    with fails(UNSUPPORTED, "its own equality"):
        db.call("create_rule", "r", "t", "t")


@pytest.fixture
def moods(db):
    db.sql("""CREATE TYPE mood AS ENUM ('up', 'down', 'flat');
              CREATE DOMAIN feeling AS mood; CREATE TYPE moods AS RANGE (subtype = mood)""")


@pytest.mark.parametrize("type, keys", [
    ("mood", "('up', 1), ('down', 2)"), ("feeling", "('up', 1), ('down', 2)"),
    ("moods", "('[up,up]', 1), ('[down,down]', 2)")], ids=["enum", "domain", "range"])
@pytest.mark.parametrize("point", ["rule_due", "applier"])
def test_a_label_is_renamed_while_events_wait(db, moods, type, keys, point):
    db.sql(f"CREATE TABLE t (id {type} PRIMARY KEY, n int); INSERT INTO t VALUES {keys}")
    matches = Matches(db, ["id"], 1)
    pause(db, point)
    db.sql("UPDATE t SET n = 3 - n")
    await_pause(db)
    # The event of the rename itself is held back, until the worker has met the change and left.
    db.configure(faults=f"pause_{point},pause_decoder")
    db.decoder("paused")
    db.sql("ALTER TYPE mood RENAME VALUE 'up' TO 'high'")
    db.configure(faults="pause_decoder")
    until(lambda: not db.sql("""SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'pushidx rule worker'"""))
    db.configure(faults=None)
    matches.check("SELECT", "UPDATE t SET n = 3 - n")


def test_a_users_cast_from_text_is_not_used_on_a_key(db, moods):
    db.sql("""CREATE FUNCTION guess(text) RETURNS mood IMMUTABLE RETURN 'flat'::mood;
        CREATE CAST (text AS mood) WITH FUNCTION guess;
        CREATE TABLE t (id mood PRIMARY KEY, n int); INSERT INTO t VALUES ('up', 1), ('down', 2)""")
    Matches(db, ["id"], None).check("UPDATE t SET n = 3 - n", "DELETE FROM t WHERE id = 'up'")


@top_ks
def test_a_key_that_its_domain_has_come_to_refuse(db, top_k):
    db.sql("""CREATE DOMAIN code AS char(3) NOT NULL; CREATE TABLE t (id code PRIMARY KEY, n int);
              INSERT INTO t VALUES ('a', 1), ('bad', 2), ('c', 3)""")
    Matches(db, ["id"], top_k).check(
        "ALTER DOMAIN code ADD CHECK (VALUE <> 'bad') NOT VALID", "UPDATE t SET n = 4 - n",
        "SELECT pushidx.rebuild_rule('r')", "DELETE FROM t WHERE id = 'bad'")


@top_ks
def test_a_key_that_names_a_table(db, top_k):
    db.sql("""CREATE TABLE x (); CREATE TABLE y (); CREATE TABLE t (id regclass PRIMARY KEY, n int);
              INSERT INTO t VALUES ('x', 1), ('y', 2), ('pg_class', 3)""")
    Matches(db, ["id"], top_k).check(
        "UPDATE t SET n = 4 - n", "UPDATE t SET n = 4 - n; ALTER TABLE x RENAME TO z",
        "DROP TABLE y", "DELETE FROM t WHERE n = 2")


def test_a_key_that_names_an_overloaded_function(db):
    db.sql("""CREATE TABLE t (id regproc PRIMARY KEY, n int);
              INSERT INTO t VALUES ('abs(int)'::regprocedure, 1), ('abs(real)'::regprocedure, 2)""")
    Matches(db, ["id"], 1).check("UPDATE t SET n = 3 - n")
