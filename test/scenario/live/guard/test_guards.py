"""The guard index: it misses nothing, counts as documented, and gives back what it took."""

import random
import re

import pytest

from client import until

NUMBERS = ["0", "1", "2", "-1", "32767"]
FRACTIONS = NUMBERS + ["-0", "1.0", "1.00", "0.1", "0.5", "NaN", "Infinity", "16777217"]
WORDS = ["a", "A", "a ", "b", "", "ß", "ss", "é", "e\u0301"]
MOMENTS = ["2024-01-01", "2024-01-01 00:00+00", "2024-01-01 09:00+09", "2024-01-02", "infinity"]

# Values by type, and the types that each column's type can be compared with.
VALUES = {
    "int2": NUMBERS, "int4": NUMBERS + ["16777217"],
    "int8": NUMBERS + ["4294967297", "-4294967295"],
    "float4": FRACTIONS, "float8": FRACTIONS, "numeric": FRACTIONS,
    "text": WORDS, "varchar": WORDS, "bpchar": WORDS, "name": WORDS, "citext": WORDS,
    "loose": WORDS, "date": MOMENTS, "timestamp": MOMENTS, "timestamptz": MOMENTS,
    "interval": ["1 day", "24 hours", "30 days", "1 month", "0"], "boolean": ["t", "f"],
    "mood": ["calm", "cross"], "bytea": ["", "\\x00", "\\x0000"], "money": ["1", "1.00", "2"],
    "varbit": ["1", "10", ""], "inet": ["10.0.0.1", "10.0.0.1/32", "10.0.0.1/8"],
    "jsonb": ['{"k": "a", "n": 1}', '{"n": 1.0, "k": "a"}', '{"k": null}', "1", "1.0"],
    "numrange": ["[1,2)", "[1.0,2.00)", "empty", "(1,1)"],
    "ints": ["{}", "{1}", "{1,2}", "{2,1}", "{1,NULL}", "[2:2]={1}"],
}
FAMILIES = [["int2", "int4", "int8", "float4", "float8", "numeric"],
            ["text", "varchar", "bpchar", "name"], ["citext", "text"], ["date", "timestamp"]]
EXPRESSIONS = [
    ("lower(c_text)", "text"), ("c_citext::text", "text"), ("c_text::citext", "citext"),
    ("c_text COLLATE loose", "text"), ('c_loose COLLATE "C"', "text"), ("c_jsonb ->> 'k'", "text"),
    ("c_jsonb -> 'n'", "jsonb"), ("c_int4 % 2", "int8"), ("-c_float8", "float4"),
    ("c_ints[1]", "int2"), ("coalesce(c_int2, c_int8)", "numeric"), ("c_int4 > 0", "boolean"),
]


def create_zoo(db):
    """A column of each type. The collation ignores case, if the server was built with ICU."""
    loose = "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
    db.sql("CREATE COLLATION loose " + (loose if db.has_icu() else 'FROM "C"'))
    db.sql(f"""CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm', 'cross');
        CREATE DOMAIN loose AS text COLLATE loose; CREATE DOMAIN ints AS int[];
        CREATE TABLE zoo (id int PRIMARY KEY, {', '.join(f'c_{t} {t}' for t in VALUES)});
        SELECT pushidx.watch('zoo')""")


class Filters:
    def __init__(self, db, rng):
        self.db, self.rng = db, rng

    def value(self, type):
        return None if self.rng.random() < 0.1 else self.rng.choice(VALUES[type])

    def constant(self, type):
        if self.rng.random() < 0.5:
            return f"{self.db.literals([self.value(type)])}::{type}"
        self.params.append(self.value(type))
        return f"${len(self.params)}::{type}"

    def atom(self):
        rng = self.rng
        if rng.random() < 0.2:
            left, type = rng.choice(EXPRESSIONS)
        else:
            type = rng.choice(list(VALUES) + FAMILIES[0])
            left = f"c_{type}"
            type = rng.choice(next((family for family in FAMILIES if type in family), [type]))
        shape = rng.choice([
            "{x} = {c}", "{x} = {c}", "{x} = {c}", "{c} = {x}", "{x} IN ({c}, {c}, {c})",
            "{x} = ANY (ARRAY[{c}, {c}])", "{x} = ALL (ARRAY[{c}, {c}])", "{x} IS NULL",
            "{x} IS NOT DISTINCT FROM {c}", "{x} <> {c}", "{x} NOT IN ({c}, {c})", "{x} < {c}",
            "({c} IS NULL OR {x} = {c})", "({x} = {c}) IS NOT TRUE", "c_boolean", "NOT c_boolean"])
        return re.sub("{c}", lambda _: self.constant(type), shape).replace("{x}", f"({left})")

    def expression(self, depth):
        shape = self.rng.choice(["atom"] * 3 + ["AND", "AND", "OR", "NOT"]) if depth else "atom"
        if shape == "atom":
            return self.atom()
        if shape == "NOT":
            return f"NOT ({self.expression(depth - 1)})"
        return f"({self.expression(depth - 1)} {shape} {self.expression(depth - 1)})"

    def next(self):
        self.params = []
        return self.expression(2), self.params or None


def insert_random_rows(db, filters, ids):
    db.sql("INSERT INTO zoo VALUES " + ", ".join(
        f"({id}, {db.literals(map(filters.value, VALUES))})" for id in ids))


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
def test_candidates_cover_and_matches_equal_plain_sql(db, seed):
    create_zoo(db)
    filters = Filters(db, random.Random(seed))
    insert_random_rows(db, filters, range(100))
    accepted = {id: set() for id in range(100)}
    for _ in range(400):
        sub = db.subscribe("zoo", *filters.next(), initial=False)
        for id, in db.prepared(f"SELECT id FROM zoo WHERE {sub.filter}", sub.params):
            accepted[id].add(sub.id)

    def spell(ids):
        return [(db.subscriptions[id].filter, db.subscriptions[id].params) for id in ids]

    probed = 0
    for versions in ["a", "NULL::zoo, a", "a, b"]:
        for a, b, candidates, matches in db.sql(f"""
                SELECT a.id a, b.id b, pushidx.candidates({versions}), pushidx.matches({versions})
                FROM zoo a JOIN zoo b ON b.id = (a.id + 1) % 100"""):
            expected = accepted[a] | (accepted[b] if "b" in versions else set())
            assert not spell(expected - set(candidates)), f"row {a}"
            assert not spell(expected ^ set(matches)), f"row {a}"
            assert (candidates, matches) == (sorted(set(candidates)), sorted(expected))
            probed += len(candidates)
    assert probed < 0.8 * 400 * 300, "the index excludes next to nothing"


def test_the_decoder_and_loads_agree_with_plain_sql_across_types(db):
    create_zoo(db)
    filters = Filters(db, random.Random(4))
    insert_random_rows(db, filters, range(20))
    subs = [db.subscribe("zoo", *filters.next(), columns=["c_int2"]) for _ in range(200)]
    for type in VALUES:
        subs.append(db.subscribe("zoo", bind_on=f"c_{type}", columns=[]))
        subs[-1].bind(*filters.rng.sample(VALUES[type], 2))
    db.drain()
    insert_random_rows(db, filters, range(20, 60))
    columns = ", ".join(f"c_{type}" for type in VALUES)
    db.sql(f"""UPDATE zoo SET ({columns}) = (SELECT {columns} FROM zoo o WHERE o.id = zoo.id + 7)
               WHERE id % 2 = 0; DELETE FROM zoo WHERE id % 5 = 0""")
    assert not [sub.filter for sub in subs if "reset" in sub.news() or sub.state != "ready"]


def test_equal_values_of_another_spelling_stack(db):
    db.sql("""CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, name citext);
              INSERT INTO t VALUES (1, 'Ann'); SELECT pushidx.watch('t')""")
    sub = db.live("t", bind_on="name")
    sub.bind("ann"), sub.bind("ANN")
    assert sub.news() == "add 1, ready"
    db.sql("SELECT pushidx.unbind(%s, 'aNn'::text)", sub.id)
    assert sub.news() == ""


@pytest.mark.parametrize("filter, size, scan, hit", [
    ("tenant = 1", 1, 0, [1, 2]),
    ("tenant = 1::bigint", 1, 0, [1, 2]),
    ("tenant IN (2, 3, 4)", 3, 0, [3]),
    ("tenant = ANY ('{2, 2, NULL}')", 1, 0, [3]),
    ("tenant = 1 AND status = 'open'", 1, 0, [1]),
    ("tenant = 2 AND amount % 7 <> 2", 1, 0, [3]),
    ("tenant = 1 AND amount > 10", 1, 0, [2]),
    ("tenant IN (1, 2) AND amount BETWEEN 20 AND 30", 2, 0, [2, 3]),
    ("amount < 20 OR status LIKE 'clo%'", 2, 0, [1, 2]),
    ("amount > 20 AND amount < 21", 0, 0, []),
    ("upper(status) = 'OPEN'", 1, 0, [1, 3]),
    ("status IS NULL", 1, 0, []),
    ("tenant = NULL", 0, 0, []),
    ("tenant = ANY ('{}')", 0, 0, []),
    ("false", 0, 0, []),
    ("tenant <> 1", 1, 1, [1, 2, 3]),
    (None, 1, 1, [1, 2, 3]),
])
def test_a_subscription_is_indexed_in_exactly_one_place(db, orders, filter, size, scan, hit):
    sub = db.subscribe("orders", filter)
    stats = db.stats("orders")
    assert (stats.subscriptions, stats.size, stats.scan) == (1, size, scan)
    assert db.column("SELECT id FROM orders o WHERE %s = ANY (pushidx.candidates(o)) ORDER BY id",
                     sub.id) == hit


def test_each_bound_value_counts_twice(db, orders):
    sub = db.live("orders", bind_on="tenant")
    for request, values, size, candidate in [
        (sub.bind, [], 0, False), (sub.bind, [1, 2], 4, True), (sub.bind, [1], 6, True),
        (sub.unbind, [9], 6, True), (sub.unbind, [1], 4, True), (sub.unbind, [1], 2, False),
    ]:
        if values:
            request(*values)
        sub.news()
        db.call("sync")
        assert db.stats("orders").size == size
        assert db.value("SELECT pushidx.candidates(o) FROM orders o WHERE id = 1") == (
            [sub.id] if candidate else [])
    sub.unsubscribe()
    db.call("sync")
    assert db.stats("orders").size == 0


def test_split_keys_are_a_refcounted_union(db, orders):
    subs = [db.subscribe("orders", split_on=columns)
            for columns in (["status", "amount"], ["status"], ["tenant"])]
    for sub, union in zip([None, *subs], [{"status", "amount", "tenant"}, {"status", "tenant"},
                                          {"tenant"}, set()]):
        if sub:
            sub.unsubscribe()
        db.call("sync")
        stats = db.stats("orders")
        assert (stats.split_keys, sorted(stats.split_columns)) == (len(union), sorted(union))


def test_a_change_meets_only_its_own_subscriptions(db, orders):
    db.sql("""SELECT count(pushidx.subscribe('orders', 'tenant = $1', ARRAY[n], initial => false))
              FROM generate_series(1, 5000) n""")
    db.call("sync")
    before = db.decoder()
    db.sql("INSERT INTO orders SELECT n, n FROM generate_series(101, 200) n")
    db.call("sync")
    after = db.decoder()
    assert (after.changes - before.changes, after.candidates - before.candidates) == (100, 100)


def test_churn_gives_everything_back(db):
    create_zoo(db)
    rng = random.Random(5)
    filters = Filters(db, rng)
    insert_random_rows(db, filters, range(10))
    db.live("zoo", "c_int4 = 99", split_on=["c_text"])
    before = db.stats("zoo"), db.memory()

    for ending in ["unsubscribe", "rollback", "drop_channel", "disconnect", "expire"]:
        session, channel = db.connect(), None if ending == "disconnect" else ending
        if channel:
            session.call("create_channel", channel)
        with session.conn.transaction(force_rollback=ending == "rollback"):
            expiry = db.value("SELECT now() + '1 s'") if ending == "expire" else None
            subs = [session.subscribe("zoo", *filters.next(), channel=channel, expires_at=expiry,
                                      split_on=[f"c_{rng.choice(list(VALUES))}"], columns=["id"],
                                      bind_on=rng.choice([None, "c_text"])) for _ in range(60)]
            for sub in subs:
                if sub.bind_on and not expiry:
                    sub.bind(*rng.choices(WORDS, k=4)), sub.unbind(*rng.choices(WORDS, k=2))
            assert db.memory().subscription_bytes > before[1].subscription_bytes
        session.drain(channel)
        db.sql("UPDATE zoo SET id = id + 10")
        if ending == "unsubscribe":
            assert all(sub.unsubscribe() for sub in rng.sample(subs, len(subs)))
        if ending in ("unsubscribe", "rollback", "expire"):
            until(lambda: db.stats("zoo").subscriptions == 1)
        if channel:
            session.call("drop_channel", channel)
        session.conn.close()
        until(lambda: db.stats("zoo").subscriptions == 1)
        db.drain()
        assert (db.stats("zoo"), db.memory()) == before, ending
