"""The kinds of guard beyond equality: they miss nothing, and offer little else."""

import os
import random
import re
import threading

import numpy as np
import pytest

from client import BAD_ARGUMENT, fails
from queries import live
from vectors import literal, ordinary

INTEGERS = ["0", "1", "2", "-1", "32767", "-32768"]
FRACTIONS = INTEGERS + ["-0", "0.1", "1.5", "1e-30", "NaN", "Infinity", "-Infinity"]
WORDS = ["", "a", "A", "a ", "ab", "aB", "a%", "a_b", "a\\", "b", "é", "e\u0301", "z", "a" * 200,
         "a" * 200 + "b", "b" * 1500]
MOMENTS = ["2024-01-01", "2024-01-01 01:00", "2024-01-02", "1999-12-31", "infinity", "-infinity"]
SETS = ["{}", "{1}", "{2}", "{1,2}", "{2,1,1}", "{1,NULL}", "{NULL}", "{1,2,3}", "{{3,4},{5,6}}",
        "{1,2,3,4,5,6,7,8}", "{2,3,4,5,6,7,8,9,10}"]
ORDERED = {
    "int2": INTEGERS, "int4": INTEGERS + ["16777217"],
    "int8": INTEGERS + ["9007199254740993", "9223372036854775807", "-9223372036854775808"],
    "float4": FRACTIONS + ["16777216"], "float8": FRACTIONS + ["9007199254740992"],
    "numeric": FRACTIONS + ["0.10000000000000000001", "9007199254740992.5"],
    "date": MOMENTS + ["300000-01-01", "300001-01-01"], "timestamp": MOMENTS + ["294276-12-31"],
    "timestamptz": MOMENTS, "time": ["00:00", "12:00", "24:00"], "money": ["-1", "0", "1.01"],
    "text": WORDS, "varchar": WORDS, "bpchar": WORDS, "name": WORDS, "citext": WORDS,
    "loose": WORDS, "english": WORDS, "interval": ["1 day", "24 hours", "1 month", "-1 s"],
    "mood": ["calm", "cross", "bored"], "boolean": ["t", "f"], "varbit": ["", "1", "10", "01"],
    "bytea": ["", "\\x00", "\\x0000", "\\xff"], "inet": ["10.0.0.1", "10.0.0.1/8", "::1"],
    "jsonb": ["1", "1.0", '"a"', "[]", "null", '{"k": 1}'], "numrange": ["empty", "[1,2)", "(,2]"],
    "oid": ["0", "1", "4294967295"], "_int4": SETS, "_text": SETS, "_varchar": SETS,
    "_int8": SETS + ["{1,4294967296}", "{1,2,4294967296}"], "_numeric": SETS + ["{1.0,2.00}"],
    "_citext": ["{}", "{a}", "{A,b}", "{B}"],
}
LEXEMES = ["a", "ab", "abc", "b", "B", "é", "éa", "c", "abcdefghijklmn", "abcdefghijklmo"]
KEYS = ['"a"', '"b"', '""']
SCALARS = ["1", "1.0", "1e0", "0", "-0.0", "100", "1e2", "-1", '"a"', '"1"', '""', "true", "null"]


def random_tsvector(rng):
    """Some lexemes have no position, as in a stripped vector."""
    return " ".join(word + rng.choice(["", f":{n}", f":{n}", f":{n}A", f":{n}B,9"])
                    for n, word in enumerate(rng.sample(LEXEMES, rng.randrange(9)), 1))


def random_tsquery(rng, depth=3):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(LEXEMES) + rng.choice(["", "", "", "", ":*", ":A", ":*BD"])
    shape = rng.choice(["({} & {})", "({} & {})", "({} | {})", "({} | {})", "({} <-> {})",
                        "({} <0> {})", "({} <2> !{})", "!{}"])
    return shape.format(random_tsquery(rng, depth - 1), random_tsquery(rng, depth - 1))


def random_json(rng, depth):
    shape = rng.choice(["scalar", "array", "object", "object"]) if depth else "scalar"
    if shape == "scalar":
        return rng.choice(SCALARS)
    keys = rng.sample(KEYS, rng.randrange(depth + 1))
    if shape == "array":
        return "[" + ", ".join(random_json(rng, depth - 1) for _ in keys) + "]"
    return "{" + ", ".join(f"{key}: {random_json(rng, depth - 1)}" for key in keys) + "}"


def random_accessors(rng, start, depth, variables):
    steps = [".a", ".b", '.""'] * 3 + ["[*]", "[*]", "[0]", "[last]", ".*", ".**", ".size()"]
    return start + "".join(
        f" ? ({random_predicate(rng, '@', depth - 1, variables)})" if depth and rng.random() < 0.3
        else rng.choice(steps) for _ in range(rng.randrange(3)))


def random_predicate(rng, start, depth, variables):
    if depth and rng.random() < 0.5:
        return rng.choice(["({} && {})", "({} || {})", "({} || {})", "!({})", "({}) is unknown"]
                          ).format(*(random_predicate(rng, start, depth - 1, variables)
                                     for _ in range(2)))
    shape = rng.choice(["{0} == {1}"] * 4 + ["{1} == {0}", "{0} != {1}", "exists({0})"])
    return shape.format(random_accessors(rng, rng.choice([start, start, "$"]), depth, variables),
                        rng.choice(SCALARS + variables + ['"a".size()', "$.b"]))


def random_jsonpath(rng, is_match, variables):
    predicate = random_predicate(rng, "$" if is_match else "@", 1, variables)
    if rng.random() < 0.1:
        path = rng.choice(["{}", "({}) ? (@ == false)", "({}).type() == \"boolean\""]).format(
            random_predicate(rng, "$", 0, variables))
    else:
        path = predicate if is_match else (
            f"{random_accessors(rng, '$', 1, variables)} ? ({predicate})")
    return rng.choice(["", "strict "]) + path


VALUES = ORDERED | {
    "tsvector": [random_tsvector(random.Random(n)) for n in range(100)],
    "document": [random_json(random.Random(n), 3) for n in range(100)],
    "point": ["(0,0)", "(0.1,0)", "(180,0)", "(-180,0)", "(179.9,0.05)", "(0,90)", "(120,89.95)",
              "(-60,-90)", "(10,60)", "(NaN,0)", "(0,Infinity)"],
    "_float4": ["{1,0,0}", "{2,0,0}", "{1,1,0}", "{0,0,0}", "{-1,0,0}", "{1,0.1,0}", "{1e30,0,1}",
                "{1e-30,0,0}"],
}
THRESHOLDS = {"float8": ["-1", "0", "0.25", "0.5", "0.7071067811865475", "1", "2", "12", "25000",
                         "NaN", "Infinity"], "span": ["0", "1 hour", "1 day", "-1 s"],
              "pattern": ["a%", "a", "a_", "%", "_b", "a\\%%", "a\\_%", "a\\\\", "é%", "",
                          "a" * 200 + "%", "a %"]}
NUMBERS = ["int2", "int4", "int8", "float4", "float8", "numeric"]
FAMILIES = [NUMBERS, ["text", "varchar", "name"], ["date", "timestamp"]]
SET_FAMILIES = [["_int4", "_int8", "_numeric"], ["_text", "_varchar"], ["_citext"]]
EXPRESSIONS = [("lower(c_text)", "text"), ('c_loose COLLATE "C"', "text"), ("-c_float8", "float4"),
               ("c_int4 % 2", "numeric"), ("c_int8::float8", "float8"), ("c_int4::float4", "int4"),
               ("c_numeric::float8", "float8"), ("c_oid::int4", "int4"), ("c__int4[1]", "int8")]


def create_zoo(db):
    icu = db.has_icu()
    loose = "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
    db.sql("CREATE COLLATION loose " + (loose if icu else 'FROM "C"'))
    db.sql(f"""CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm', 'cross');
        CREATE DOMAIN loose AS text COLLATE loose;
        CREATE DOMAIN english AS text COLLATE "{'en-x-icu' if icu else 'POSIX'}";
        CREATE DOMAIN document AS jsonb;
        CREATE TABLE zoo (id int PRIMARY KEY, {', '.join(f'c_{t} {t}' for t in VALUES)});
        SELECT pushidx.watch('zoo')""")
    db.sql("ALTER TYPE mood ADD VALUE 'bored' BEFORE 'cross'")


class Filters:
    def __init__(self, db, seed):
        self.db, self.rng = db, random.Random(seed)

    def value(self, values):
        return None if self.rng.random() < 0.05 else self.rng.choice(values)

    def fill(self, shape, **slots):
        """A slot is SQL, or a type and the values to choose a constant from."""
        def one(match):
            if isinstance(slots[match[1]], str):
                return slots[match[1]]
            type, values = slots[match[1]]
            if self.rng.random() < 0.5:
                return f"{self.db.literals([self.value(values)])}::{type}"
            self.params.append(self.value(values))
            return f"${len(self.params)}::{type}"
        return re.sub(r"{(\w)}", one, self.rng.choice(shape))

    def pair(self, type, families):
        other = self.rng.choice(next((family for family in families if type in family), [type]))
        return {"x": f"c_{type}", "c": (other, VALUES[other])}

    def comparison(self):
        slots = self.pair(self.rng.choice(list(ORDERED) + NUMBERS), FAMILIES)
        if self.rng.random() < 0.15:
            expression, type = self.rng.choice(EXPRESSIONS)
            slots = {"x": f"({expression})", "c": (type, VALUES[type])}
        return self.fill([
            "{x} < {c}", "{x} <= {c}", "{c} < {x}", "{x} >= {c}", "{x} BETWEEN {c} AND {c}",
            "({x} > {c} AND {x} < {c} AND {x} >= {c})", "{x} NOT BETWEEN {c} AND {c}", "{x} = {c}",
            "{x} = {c}" if slots["c"][0][0] == "_" else "{x} = ANY (ARRAY[{c}, {c}])",
            "{x} IS NULL"], **slots)

    def within(self):
        type = self.rng.choice(NUMBERS + ["date", "timestamp", "timestamptz"])
        unit = self.rng.choice(NUMBERS)
        tolerance = (unit, VALUES[unit]) if type in NUMBERS else ("interval", THRESHOLDS["span"])
        return self.fill(["pushidx.within({x}, {c}, {t})", "pushidx.within({c}, {x}, {t})"],
                         t=tolerance, **self.pair(type, [NUMBERS]))

    def element(self):
        type = self.rng.choice(sum(SET_FAMILIES, []))
        if self.rng.random() < 0.4:
            return self.fill([
                "pushidx.overlap({x}, {c}, {t})", "pushidx.overlap({c}, {x}, {t})",
                "pushidx.jaccard({x}, {c}) > {t}", "{t} <= pushidx.jaccard({x}, {c})"],
                t=("float8", THRESHOLDS["float8"][:7]), **self.pair(type, SET_FAMILIES))
        one = (self.pair(type, SET_FAMILIES)["c"][0][1:], ["a", "B"] if "cit" in type else INTEGERS)
        return self.fill(["{x} @> {c}", "{c} <@ {x}", "{x} <@ {c}", "{x} && {c}", "{c} && {x}",
                          "{e} = ANY ({x})", "{e} = ALL ({x})", "{e} < ANY ({x})"],
                         e=one, **self.pair(type, []))

    def prefix(self):
        column = self.rng.choice(["text", "varchar", "bpchar", "name", "english", "citext"])
        return self.fill(["{x} LIKE {p}", "{x} ILIKE {p}", "{x} NOT LIKE {p}", "{x} ^@ {w}",
                          "starts_with({x}, {w})", "starts_with({w}, {x})"],
                         x=f"c_{column}", p=("text", THRESHOLDS["pattern"]), w=("text", WORDS))

    def proximity(self):
        return self.fill([
            "pushidx.near(c_point, {p}, {t})", "pushidx.near({p}, c_point, {t})",
            "pushidx.distance_km(c_point, {p}) <= {t}", "pushidx.distance_km(c_point, {p}) > {t}",
            "pushidx.similar(c__float4, {v}, {t})", "c__float4 <=> {v} < {t}",
            "{t} >= {v} <-> c__float4", "c__float4 <#> {v} <= -{t}"],
            p=("point", VALUES["point"]), v=("real[]", VALUES["_float4"]),
            t=("float8", THRESHOLDS["float8"]))

    def search(self):
        return self.fill(["c_tsvector @@ {q}", "{q} @@ c_tsvector", "strip(c_tsvector) @@ {q}",
                          "c_tsvector @@ {q}", "to_tsvector('simple', c_text) @@ {q}",
                          "c_text @@ {q}"], q=("tsquery", [random_tsquery(self.rng)]))

    def json(self):
        def path(is_match, variables):
            return "jsonpath", [random_jsonpath(self.rng, is_match, variables)]

        keys, variables = ["a", "b", "", "1", "true"], ["$v"] * 9
        return self.fill(
            ["{x} @> {j}", "{x} @> {j}", "{j} <@ {x}", "{x} <@ {j}", "{x} ? {k}", "{x} ?| {l}",
             "{x} ?& {l}", "{x} @? {e}", "{x} @? {e}", "{x} @@ {m}", "{x} @@ {m}",
             "jsonb_path_exists({x}, {E}, {v}, true)", "jsonb_path_match({x}, {M}, {v}, true)"],
            x=self.rng.choice(["c_document"] * 3 + ["(c_document -> 'a')"]),
            j=("jsonb", [random_json(self.rng, self.rng.randrange(4))]), k=("text", keys),
            l=("text[]", ["{}", "{NULL}", "{a,NULL}", "{a,b}", '{"",1}', "{{a},{a}}"]),
            v=("jsonb", ['{"v": 1.00}', '{"v": "a"}', '{"v": [1, "a"]}', '{"v": null}']),
            e=path(False, []), m=path(True, []), E=path(False, variables), M=path(True, variables))

    def rows(self):
        types = self.rng.choices([t for t in ORDERED if t[0] != "_"], k=self.rng.choice([2, 2, 3]))
        pairs = [self.pair(type, FAMILIES) for type in types]
        sides = [[pair["x"] for pair in pairs], [self.fill(["{c}"], **pair) for pair in pairs]]
        if self.rng.random() < 0.2:
            sides[0][1], sides[1][1] = sides[1][1], sides[0][1]
        self.rng.shuffle(sides)
        return f" {self.rng.choice(['<', '<=', '>', '>='])} ".join(
            f"({', '.join(side)})" for side in sides)

    def expression(self, depth):
        shapes = ["atom"] * 4 + ["AND"] * 3 + ["OR"] * 2 + ["NOT"]
        shape = self.rng.choice(shapes) if depth else "atom"
        if shape == "atom":
            return self.rng.choice([self.comparison] * 4 + [self.element] * 2 + [
                self.within, self.prefix, self.proximity, self.proximity,
                self.search, self.json, self.rows])()
        if shape == "NOT":
            return f"NOT ({self.expression(depth - 1)})"
        return "(" + f" {shape} ".join(
            self.expression(depth - 1) for _ in range(self.rng.choice([2, 2, 3]))) + ")"

    def next(self, make=None):
        self.params = []
        return make() if make else self.expression(2), self.params or None

    def insert(self, ids):
        self.db.sql("INSERT INTO zoo VALUES " + ", ".join(
            f"({id}, {self.db.literals(map(self.value, VALUES.values()))})" for id in ids))


def check_against_sql(db, table, subs):
    """Returns how many candidates and matches all the table's rows have."""
    accepted = {id: set() for id in db.column(f"SELECT id FROM {table}")}
    for sub in subs:
        for id, in db.prepared(f"SELECT id FROM {table} WHERE {sub.filter}", sub.params):
            accepted[id].add(sub.id)
    offered = 0
    for id, candidates, matches in db.sql(
            f"SELECT id, pushidx.candidates(t), pushidx.matches(t) FROM {table} t"):
        wrong = (accepted[id] - set(candidates)) | (accepted[id] ^ set(matches))
        assert not [(db.subscriptions[n].filter, db.subscriptions[n].params) for n in wrong], id
        offered += len(candidates)
    return offered, sum(map(len, accepted.values()))


@pytest.mark.torture
@pytest.mark.parametrize("seed", [
    pytest.param(n, marks=[pytest.mark.slow] if n > 0 else [])
    for n in range(60 if os.environ.get("PUSHIDX_TORTURE") else 2)])
def test_random_trees_against_plain_sql(db, seed):
    create_zoo(db)
    filters = Filters(db, seed)
    filters.insert(range(60))
    subs = [db.subscribe("zoo", *filters.next(), initial=False) for _ in range(250)]
    db.sql("ANALYZE zoo")
    subs += [db.subscribe("zoo", *filters.next(), initial=False) for _ in range(250)]
    for sub in subs[::5]:
        sub.unsubscribe()
    del subs[::5]
    offered, accepted = check_against_sql(db, "zoo", subs)
    scans = db.stats("zoo").scan
    assert scans < len(subs) / 3 and offered < 1.5 * accepted + 60 * scans


@pytest.mark.torture
@pytest.mark.parametrize("seed", range(20 if os.environ.get("PUSHIDX_TORTURE") else 1))
def test_random_documents_and_row_comparisons_against_plain_sql(db, seed):
    create_zoo(db)
    filters = Filters(db, seed)
    filters.insert(range(60))
    kinds = [filters.search, filters.json, filters.json, filters.rows,
             lambda: f"{filters.search()} AND {filters.search()}"]
    subs = [db.subscribe("zoo", *filters.next(kind), initial=False) for kind in kinds * 30]
    db.sql("ANALYZE zoo")
    subs += [db.subscribe("zoo", *filters.next(kind), initial=False) for kind in kinds * 30]
    offered, accepted = check_against_sql(db, "zoo", subs)
    scans = db.stats("zoo").scan
    assert scans < len(subs) / 3 and offered < 1.5 * accepted + 60 * scans


def test_the_decoder_agrees_with_plain_sql_and_gives_everything_back(db):
    create_zoo(db)
    filters = Filters(db, 100)
    filters.insert(range(10))
    db.live("zoo", "c_int4 > 99 AND c_english > 'x'", columns=[])
    before = db.stats("zoo"), db.memory().subscription_bytes
    subs = [db.subscribe("zoo", *filters.next(), columns=["c_int2"]) for _ in range(250)]
    db.drain()
    filters.insert(range(10, 50))
    columns = ", ".join(f"c_{type}" for type in VALUES)
    db.sql(f"""UPDATE zoo SET ({columns}) = (SELECT {columns} FROM zoo o WHERE o.id = zoo.id + 7)
               WHERE id % 2 = 0; UPDATE zoo SET c_int2 = 1; DELETE FROM zoo WHERE id % 5 = 0""")
    assert not [sub.filter for sub in subs if "reset" in sub.news() or sub.state != "ready"]
    assert all(sub.unsubscribe() for sub in subs)
    db.drain()
    assert (db.stats("zoo"), db.memory().subscription_bytes) == before


# The nth interval's ends, for n from 1 to 1500.
INTERVALS = {
    "ascending": "3 * n, 3 * n + 1", "descending": "5000 - 3 * n, 5004 - 3 * n",
    "shrinking": "n, 5000 - n", "growing": "2500 - n, 2500 + n", "identical": "1000, 2000",
    "scattered": "n * 2003 % 4999, n * 2003 % 4999 + n % 40",
}


@pytest.mark.parametrize("spelling", ["({})::int", "'item ' || to_char({}, 'FM0000')"],
                         ids=["ordinal", "order map"])
def test_intervals_in_any_order_are_found_exactly_and_leave_nothing(db, spelling):
    collation = 'COLLATE "en-x-icu"' if "item" in spelling and db.has_icu() else ""
    db.sql(f"""CREATE TABLE t AS SELECT id, {spelling.format('id')} {collation} AS v
                 FROM generate_series(1, 5100, 97) id;
               ALTER TABLE t ADD PRIMARY KEY (id); SELECT pushidx.watch('t')""")
    db.live("t", "v = NULL")
    before = db.stats("t"), db.memory().subscription_bytes
    for name, ends in INTERVALS.items():
        params = f"ARRAY[{spelling.format('low')}, {spelling.format('high + 1')}]"
        db.sql(f"""CREATE TABLE s AS SELECT n, low, high,
                       pushidx.subscribe('t', 'v >= $1 AND v < $2', {params}, initial => false) id
                   FROM generate_series(1, 1500) n, LATERAL (SELECT {ends}) e (low, high)""")
        for leaving in ("hashint4(n) % 3 = 0", "n BETWEEN 100 AND 1400", "true"):
            assert db.column("""SELECT id FROM t WHERE pushidx.candidates(t) <> ARRAY(
                SELECT s.id FROM s WHERE t.id BETWEEN low AND high ORDER BY 1)""") == [], name
            db.sql(f"DELETE FROM s WHERE {leaving} RETURNING pushidx.unsubscribe(id)")
            db.call("sync")
        db.sql("DROP TABLE s")
        assert (db.stats("t"), db.memory().subscription_bytes) == before


def test_order_map_entries_come_and_go_while_rows_are_routed(db):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, v text); SELECT pushidx.watch('t')")
    db.call("sync")
    stop = threading.Event()

    def word(rng):
        return "".join(rng.choices("abcd", k=4))

    def churn(seed):
        session, rng = db.connect(), random.Random(seed)
        while not stop.is_set():
            with session.conn.transaction(force_rollback=True):
                session.sql("""SELECT pushidx.subscribe('t', 'v > $1', ARRAY[w])
                               FROM unnest(%s::text[]) w""", [word(rng) for _ in range(30)])

    churners = [db.spawn(churn, seed) for seed in (1, 2)]
    rng, subs = random.Random(3), []
    try:
        for _ in range(15):
            subs += [db.subscribe("t", rng.choice(["v BETWEEN $1 AND $2", "v > $1 AND v < $2"]),
                                  sorted([word(rng), word(rng)])) for _ in range(4)]
            db.drain()
            db.sql("INSERT INTO t (v) SELECT unnest(%s::text[])", [word(rng) for _ in range(20)])
    finally:
        stop.set()
    assert [churner.result() for churner in churners] == [None, None]
    assert not [sub.params for sub in subs if "reset" in sub.news()]


def test_areas_hold_at_the_poles_and_the_date_line(db):
    rng = random.Random(4)
    points = [str((rng.choice([-180, 180, 179.9, -179.9, rng.uniform(-180, 180)]),
                   rng.choice([-90, 90, 89.9, -88, 0, 70, rng.uniform(-90, 90)])))
              for _ in range(80)]
    db.sql("""CREATE TABLE t (id serial PRIMARY KEY, p point); SELECT pushidx.watch('t');
              INSERT INTO t (p) SELECT unnest(%s::point[])""", points)
    subs = []
    for centre in points:
        # Each radius reaches exactly as far as one of the rows.
        reaches = db.column("SELECT pushidx.distance_km(p, %s) FROM t ORDER BY 1", centre)
        subs += [db.subscribe("t", "pushidx.near(p, $1, $2)", [centre, reaches[rank]])
                 for rank in (0, rng.randrange(1, 12), rng.randrange(30))]
    offered, accepted = check_against_sql(db, "t", subs)
    assert offered < 1.5 * accepted


@pytest.mark.parametrize("type, dims", [("real[]", 2), ("real[]", 100), ("real[]", 1536),
                                        ("vector", 384), ("halfvec", 65)])
def test_vector_guards_at_their_boundaries(db, type, dims):
    def spell(vector):
        text = literal(vector).strip("'")
        return text if type == "real[]" else f"[{text[1:-1]}]"

    if type != "real[]":
        if not db.value("SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"):
            pytest.skip("pgvector is not installed")
        db.sql("CREATE EXTENSION pushidx_pgvector CASCADE")
    vectors = ordinary(70, dims)
    vectors[:10, :dims // 2] = 0    # all their length is past the first checkpoint
    vectors[10] = 0
    vectors[11:13] *= np.float32([[1e-3], [1e3]] if type == "halfvec" else [[1e-20], [1e15]])
    db.sql(f"""CREATE TABLE t (id serial PRIMARY KEY, v {type}); SELECT pushidx.watch('t');
               INSERT INTO t (v) SELECT unnest(%s::text[])::{type}""", [*map(spell, vectors), None])
    subs = []
    for query in map(spell, [*vectors[5:10], *ordinary(7, dims, seed=1)]):
        for operator in ("<=>", "<->", "<#>"):
            radius = db.value(f"SELECT v {operator} %s FROM t ORDER BY 1 OFFSET 5 LIMIT 1", query)
            subs.append(db.subscribe("t", f"v {operator} $1 <= $2", [query, radius], initial=False))
        subs.append(db.subscribe("t", "pushidx.similar(v, $1, 0.8)", [query], initial=False))
    assert db.stats("t").scan == 0
    offered, accepted = check_against_sql(db, "t", subs)
    assert offered < 2 * accepted + 3 * len(subs)


def test_a_bad_value_is_refused_or_ends_only_those_who_meet_it(db):
    db.sql("""CREATE TABLE t (id serial PRIMARY KEY, kind int, v real[], p point);
              SELECT pushidx.watch('t')""")
    with fails(BAD_ARGUMENT, "not on the globe"):
        db.subscribe("t", "pushidx.near(p, '(37.8,-122.4)', 5)")
    with fails("22000", "NaN"):
        db.subscribe("t", "pushidx.similar(v, '{1,NaN}', 0.5)")
    place = db.live("t", "pushidx.near(p, '(0,0)', 5)")
    one, two = (db.live("t", f"kind = {kind} AND pushidx.similar(v, ARRAY[1, 0], 0.5)")
                for kind in (1, 2))
    db.sql("INSERT INTO t (kind, v, p) VALUES (1, '{1,0,0}', '(0,91)')")
    db.sql("DELETE FROM t")
    db.sql("INSERT INTO t (kind, v, p) VALUES (2, '{1,0}', '(0,0)')")
    assert (one.news(), two.news(), place.news()) == ("end error", "add 2", "add 2")


def guard_of(db, filter):
    sub = db.subscribe("t", filter)
    size = db.stats("t").size
    guard = db.value("SELECT guard FROM pushidx.subscriptions WHERE id = %s", sub.id)
    sub.unsubscribe()
    db.call("sync")
    return guard, size


@pytest.mark.parametrize("partitioned", [False, True])
def test_and_goes_by_the_statistics(db, partitioned):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, status text, a int, b numeric, tags text[])" + (
        " PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT"
        if partitioned else ""))
    db.sql("""SELECT pushidx.watch('t');
        INSERT INTO t SELECT n, CASE n % 500 WHEN 0 THEN 'held' ELSE 'open' END, n, n % 100,
            ARRAY['all', 'tag' || n % 50] FROM generate_series(1, 5000) n""")
    assert guard_of(db, "b > 1 AND a > 4900") == ("b > 1 AND a > 4900", 1)
    db.sql("ANALYZE t")
    assert guard_of(db, "b > 1 AND a > 4900") == ("a > 4900 AND b > 1", 1)
    assert guard_of(db, "a > 10 AND b > 97") == ("b > 97 AND a > 10", 1)

    # Under a common value each tag gets a key; under a rare one they are merely tested.
    assert guard_of(db, "status = 'open' AND tags && '{tag1,tag2}'")[1] == 2
    assert guard_of(db, "status = 'held' AND tags && '{tag1,tag2}'")[1] == 1

    # Of two lists that are too long to multiply, the more selective is indexed, not the shorter.
    assert guard_of(db, f"b IN {tuple(range(10))} AND a IN {tuple(range(20))}")[1] == 20

    db.sql("""SELECT pushidx.subscribe('t', 'status = ''open'' AND a BETWEEN $1 AND $2',
                                       ARRAY[n, n + 1], initial => false)
              FROM generate_series(1, 500) n""")
    assert db.value("SELECT cardinality(pushidx.candidates(t)) FROM t WHERE id = 77") == 2


def test_guards_on_documents_and_keyset_pages_serve_filters_and_queries(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int, body text, words tsvector, doc jsonb);
              CREATE INDEX ON t USING gin (words); CREATE INDEX ON t (n, id);
              SET default_text_search_config = simple; SELECT pushidx.watch('t')""")
    guards = {
        "words @@ 'w7 & w9:*'": "words @@ '''w7'' & ''w9'':*'",
        "body @@ 'w7'::text": "to_tsvector('simple'::regconfig, body) @@ '''w7'''",
        """doc @> '{"w7": [7.0]}'""": """doc @> '{"w7": [7.0]}'""",
        "doc ?& '{w7,w9}'": "doc ?& '{w7,w9}'",
        "doc @? '$.w7 ? (@ == 7)'": """doc @? '$."w7"?(@ == 7)'""",
        "(n, id) > (5, 0)": "n > 5 OR n = 5 AND id > 0",
    }
    db.oracle = db
    subs = []
    for filter, guard in guards.items():
        for sub in db.live("t", filter), live(db, f"SELECT id, n FROM t WHERE {filter}"):
            assert db.value("SELECT guard FROM pushidx.explain_subscription(%s)", sub.id) == guard
            subs.append(sub)
    for filter in ["words @@ '!a'", "words @@ 'a | !b'", "doc @> '{}'", "doc @@ '$.a > 1'"]:
        assert guard_of(db, filter)[0] == "scan", filter
    assert guard_of(db, "words @@ plainto_tsquery('english', 'the')")[0] == "never"

    # The values are toasted, and the update leaves them so.
    db.sql("""INSERT INTO t SELECT 1, 5, string_agg(w, ' '), to_tsvector(string_agg(w, ' ')),
                  jsonb_object_agg(w, ARRAY[n])
              FROM generate_series(1, 2000) n, unnest(ARRAY['w' || n, md5(n::text)]) w""")
    assert {sub.news() for sub in subs} == {"add 1"}
    db.sql("UPDATE t SET n = 6")
    assert {sub.news() for sub in subs} == {"edit 1"}
    db.sql("UPDATE t SET n = 5, id = 0, body = 'w9', words = 'w7 w8', doc = '{\"w7\": 9}'")
    assert {sub.news() for sub in subs} == {"remove 1"}
    assert db.value("SELECT pushidx.candidates(t) FROM t") == []


def test_paths_share_a_template(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, doc jsonb); SELECT pushidx.watch('t')")
    subs = [db.live("t", "doc @? $1", [f"$.a ? (@ == {n})"]) for n in range(3)]
    db.sql("""INSERT INTO t VALUES (1, '{"a": [0, 2.0]}')""")
    assert [sub.news() for sub in subs] == ["add 1", "", "add 1"]

    # Distinct paths take no more memory than as many equal ones.
    sizes = [db.stats("t").bytes]
    for step in 0, 1:
        db.sql("""SELECT pushidx.subscribe('t', 'doc @? $1 AND id = 0', initial => false,
                      params => ARRAY[format('$.a ? (@ > %%s)', 100 + n * %s)])
                  FROM generate_series(1, 100) n""", step)
        sizes.append(db.stats("t").bytes)
    assert sizes[2] - sizes[1] < 1.5 * (sizes[1] - sizes[0])


def test_a_document_with_too_many_values_is_left_to_the_filters(db):
    db.configure(filter_timeout="1min")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, doc jsonb); SELECT pushidx.watch('t')")
    last, absent = (db.live("t", "doc ? $1", [key], columns=["id"]) for key in ("z", "y"))
    db.sql("""INSERT INTO t SELECT 1, jsonb_build_object('a', jsonb_agg(nulls), 'z', 1)
              FROM to_jsonb(array_fill(NULL::int, '{2050}')) nulls, generate_series(1, 2050)""")
    assert (last.news(), absent.news()) == ("add 1", "")


def test_statistics_of_expressions_are_used_and_those_of_hidden_documents_are_not(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, body text, doc jsonb); SELECT pushidx.watch('t');
        INSERT INTO t SELECT n, 'cat w' || n, jsonb_build_object('pay', 7, 'n', n)
        FROM generate_series(1, 100) n;
        CREATE INDEX ON t (id, lower(body), to_tsvector('simple', body)); ANALYZE t;
        GRANT SELECT ON t TO alice""")
    alice = db.connect("alice")

    def goes_by_rarity(clause, common, rare):
        sub = alice.subscribe("t", f"{clause.format(common)} AND {clause.format(rare)}")
        guard = db.value("SELECT guard FROM pushidx.subscriptions WHERE id = %s", sub.id)
        return guard.index(rare) < guard.index(common)

    words = "to_tsvector('simple', body) @@ '{}'", "cat", "dog"
    pay = """doc @> '{{"pay": {}}}'""", "7", "8"
    assert goes_by_rarity(*words) and goes_by_rarity(*pay)
    db.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id < 0)")
    assert goes_by_rarity(*words) and not goes_by_rarity(*pay)


def test_a_guard_follows_the_default_configuration(db):
    db.sql("""CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
              SET default_text_search_config = 'public.words';
              CREATE TABLE t (id int PRIMARY KEY, body text); SELECT pushidx.watch('t');
              INSERT INTO t VALUES (1, 'cat')""")
    db.oracle = db
    subs = live(db, "SELECT id FROM t WHERE body @@ 'cats'::text"), db.live("t", "body @@ 'cats'")
    db.sql("ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH english_stem")
    assert all("add 1" in sub.news() for sub in subs)
    db.sql("INSERT INTO t VALUES (2, 'a cat')")
    assert {sub.news() for sub in subs} == {"add 2"}


def test_an_operator_class_of_procedural_functions_gives_no_guard(db):
    db.sql("""
        CREATE FUNCTION cmp(point, point) RETURNS int IMMUTABLE STRICT RETURN sign($1[0] - $2[0]);
        CREATE FUNCTION lt(point, point) RETURNS bool IMMUTABLE STRICT RETURN cmp($1, $2) < 0;
        CREATE FUNCTION eq(point, point) RETURNS bool IMMUTABLE STRICT RETURN cmp($1, $2) = 0;
        CREATE FUNCTION h(point) RETURNS int IMMUTABLE STRICT RETURN hashfloat8($1[0]);
        CREATE FUNCTION h(point, int8) RETURNS int8 IMMUTABLE STRICT
            RETURN hashfloat8extended($1[0], $2);
        CREATE OPERATOR < (LEFTARG = point, RIGHTARG = point, FUNCTION = lt);
        CREATE OPERATOR = (LEFTARG = point, RIGHTARG = point, FUNCTION = eq);
        CREATE OPERATOR CLASS ordered DEFAULT FOR TYPE point USING btree AS
            OPERATOR 1 <, OPERATOR 3 =, FUNCTION 1 cmp;
        CREATE OPERATOR CLASS hashed DEFAULT FOR TYPE point USING hash AS
            OPERATOR 1 =, FUNCTION 1 h(point), FUNCTION 2 h(point, int8);
        CREATE TABLE t (id int PRIMARY KEY, p point, ps point[]); SELECT pushidx.watch('t')""")
    for filter in ["p < '(1,1)'", "p = '(1,1)'", "ps = ARRAY[point(1, 1)]",
                   "point(1, 1) = ANY (ps)", "ps < ARRAY[point(1, 1)]", "ps && ARRAY[point(1, 1)]"]:
        assert guard_of(db, filter) == ("scan", 1), filter


def test_guards_nest_under_a_policy(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, owner name, word text, tags int[]);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO alice;
        CREATE POLICY own ON t USING (owner = current_user); SELECT pushidx.watch('t')""")
    alice = db.connect("alice")
    alice.oracle = alice
    sub = alice.live("t", "word > 'm' AND tags @> '{1}'")
    assert alice.column("SELECT guard FROM pushidx.subscriptions") == [
        "owner = 'alice' AND tags @> '{1}' AND word > 'm'"]
    db.sql("""INSERT INTO t VALUES (1, 'alice', 'n', '{1,2}'), (2, 'bob', 'n', '{1}'),
                                   (3, 'alice', 'm', '{1}'), (4, 'alice', 'z', '{2}')""")
    assert sub.news() == "add 1"


def test_distances_and_cast_arrays_have_guards_under_a_policy(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v real[], p point, tags varchar[]);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO alice;
        CREATE POLICY odd ON t USING (id % 2 <> 0); SELECT pushidx.watch('t')""")
    alice = db.connect("alice")
    alice.oracle = alice
    subs = [alice.live("t", filter, columns=[]) for filter in (
        "v <=> '{1,0}' < 0.1", "v <-> '{1,0}' < 0.1", "-0.9 > v <#> '{1,0}'",
        "pushidx.distance_km(p, '(0,0)') < 5", "pushidx.jaccard(tags, '{a}') >= 0.5",
        "'a' = ANY (tags)")]
    assert db.stats("t").scan == 0
    db.sql("""INSERT INTO t VALUES (1, '{1,0}', '(0,0)', '{a}'), (2, '{1,0,0}', '(0,91)', '{a}'),
                                   (3, '{0,1}', '(1,1)', '{b}'), (4, '{NULL,1}', NULL, NULL)""")
    assert [sub.news() for sub in subs] == ["add 1"] * 6
    assert db.value("SELECT pushidx.candidates(t) FROM t WHERE id = 3") == []


def test_an_order_map_survives_a_new_enum_label_and_a_new_column_type(db):
    db.sql("""CREATE TYPE size AS ENUM ('s', 'l'); CREATE TABLE t (id int PRIMARY KEY, v size);
              SELECT pushidx.watch('t')""")
    sub = db.live("t", "v > 's' AND v < 'l'")
    db.sql("ALTER TYPE size ADD VALUE 'm' AFTER 's'")
    assert sub.news() == ""
    db.sql("INSERT INTO t VALUES (1, 's'), (2, 'm'), (3, 'l')")
    assert sub.news() == "add 2"
    db.sql("ALTER TABLE t ALTER v TYPE text; DROP TYPE size")
    later = db.live("t", "v > 'l'")
    db.sql("INSERT INTO t VALUES (4, 'x')")
    assert (sub.news(), later.news()) == ("end schema", "add 4")
