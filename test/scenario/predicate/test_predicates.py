"""overlap, within and near: against plain SQL and Python, and with and without an index."""

import itertools
import math
import random

import pytest

from client import fails

INTEGERS = ["0", "1", "-1", "3", "32767", "-32768"]
FRACTIONS = INTEGERS + ["0.1", "0.3", "2.5", "-0", "1e-30", "1e30", "NaN", "Infinity", "-Infinity"]
NUMBERS = {
    "int2": INTEGERS, "int4": INTEGERS + ["2147483647", "-2147483648"],
    "int8": INTEGERS + ["9007199254740993", "9223372036854775807", "-9223372036854775808"],
    "numeric": FRACTIONS + ["9007199254740992.5", "0.30000000000000000001"],
    "float4": FRACTIONS, "float8": FRACTIONS + ["9007199254740992", "1e300"],
}
MOMENTS = ["2024-03-01", "2024-03-01 01:00", "2024-03-02", "2024-03-31", "4713-01-01 BC",
           "200000-01-01", "infinity", "-infinity"]
SPANS = ["0", "1 hour", "1 day", "1 day -1 us", "1 month", "-1 us", "170000000 years"]


def fill(db, name, type, values, method="btree"):
    db.sql(f"""CREATE TABLE {name} AS
               SELECT id, v::{type} FROM unnest(%s::text[]) WITH ORDINALITY u (v, id);
               CREATE INDEX {name}_index ON {name} USING {method} (v)""", [*values, None])


def indexed(db, query, index):
    """The query's rows, by a plan that has a condition on this index."""
    with db.conn.transaction():
        db.sql("SET LOCAL enable_seqscan = off; SET LOCAL jit = off")
        plan = "\n".join(db.column(f"EXPLAIN {query}"))
        assert index in plan and "Index Cond" in plan, plan
        return sorted(db.sql(query))


def join_every_way(db, a, b, call):
    """Join by a scan, and by the index of each table in turn; return the rows they agree on."""
    select = f"SELECT a.id a, b.id b, t.id t FROM {{}}, {{}}, t WHERE {call}"
    rows = sorted(db.sql(select.format(f"(TABLE {a} OFFSET 0) a", f"(TABLE {b} OFFSET 0) b")))
    assert indexed(db, select.format(f"{a} a", f"(TABLE {b} OFFSET 0) b"), f"{a}_index") == rows
    assert indexed(db, select.format(f"(TABLE {a} OFFSET 0) a", f"{b} b"), f"{b}_index") == rows
    assert rows
    return rows


def thresholds(db, type, values):
    db.sql(f"""DROP TABLE IF EXISTS t; CREATE TABLE t AS
               SELECT id, v::{type} FROM unnest(%s::text[]) WITH ORDINALITY u (v, id)""",
           [*map(str, values), None])


def test_within_is_the_absolute_difference_of_any_two_numbers(db):
    for type, values in NUMBERS.items():
        fill(db, f"n_{type}", type, values)
    for tolerance in ("int8", "numeric", "float8"):
        thresholds(db, tolerance, NUMBERS[tolerance])
        for a, b in itertools.combinations_with_replacement(NUMBERS, 2):
            exact = "float8" if "float" in a + b + tolerance else "numeric"
            rows = join_every_way(db, f"n_{a}", f"n_{b}", "pushidx.within(a.v, b.v, t.v)")
            assert rows == sorted(
                db.sql(f"""SELECT a.id a, b.id b, t.id t FROM n_{a} a, n_{b} b, t
                           WHERE abs(a.v::{exact} - b.v::{exact}) <= t.v
                             AND t.v::{exact} <> 'NaN'""")), (a, b, tolerance)


@pytest.mark.parametrize("type", ["date", "timestamp", "timestamptz"])
def test_within_on_moments(db, type):
    fill(db, "m", type, MOMENTS)
    thresholds(db, "interval", SPANS)
    assert join_every_way(db, "m", "m", "pushidx.within(a.v, b.v, t.v)") == sorted(db.sql("""
        SELECT a.id a, b.id b, t.id t FROM m a, m b, t
        WHERE CASE WHEN isfinite(a.v) AND isfinite(b.v)
              THEN greatest(a.v, b.v)::timestamp - least(a.v, b.v)::timestamp <= t.v END"""))


@pytest.mark.parametrize("left, right", [
    ("text", "text"), ("varchar(20)", "text"), ("text", "varchar"), ("int4", "int8"),
    ("int8", "int2"), ("int2", "int4"), ("numeric", "numeric")])
def test_overlap_is_jaccard_on_sets(db, left, right):
    rng = random.Random(1)
    sets = {}
    for name, type in (("l", left), ("r", right)):
        pool = ["NULL", "1", "2", "3", "4", "5", "-1"]
        pool += {"int4": ["65537"], "int8": ["65537", "4294967297"]}.get(type, [])
        arrays = [rng.choices(pool, k=rng.randrange(6)) for _ in range(40)]
        fill(db, name, f"{type}[]", ["{" + ",".join(array) + "}" for array in arrays], "gin")
        sets[name] = [set(array) - {"NULL"} for array in arrays]
    mins = [-1, 0, 0.2, 1 / 3, 0.5, 1, math.nan]
    thresholds(db, "float8", mins)
    assert join_every_way(db, "l", "r", "pushidx.overlap(a.v, b.v, t.v)") == [
        (i, j, k) for i, a in enumerate(sets["l"], 1) for j, b in enumerate(sets["r"], 1)
        for k, least in enumerate(mins, 1) if a & b and len(a & b) / len(a | b) >= least]


def test_overlap_follows_the_collation_and_not_an_index_under_another(db):
    if not db.has_icu():
        pytest.skip("the server has no ICU")
    db.sql("""CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1',
                                      deterministic = false); SET enable_seqscan = off""")
    fill(db, "words", "text[]", ["{a}", "{A,á}", "{b}"], "gin")
    query = "SELECT id FROM words WHERE pushidx.overlap(v, '{{a}}'::text[] {}, 1) ORDER BY id"
    assert db.column(query.format("COLLATE loose")) == [1, 2]
    assert indexed(db, query.format('COLLATE "und-x-icu"'), "words_index") == [(1,)]


def test_within_keeps_a_cast_that_rounds(db):
    db.sql("""CREATE FUNCTION same(x real) RETURNS real IMMUTABLE RETURN x;
        CREATE TABLE t (id int PRIMARY KEY); SELECT pushidx.watch('t')""")
    sub = db.live("t", "pushidx.within(same(id), 16777216, 0)")
    db.sql("INSERT INTO t VALUES (16777217), (16777218)")
    assert sub.news() == "add 16777217"


def test_casts_that_change_a_value_are_kept(db):
    db.sql("""CREATE TABLE t AS SELECT 1.4 x, '{abc}'::text[] words, '{70000}'::int[] codes;
              CREATE FUNCTION whole(numeric) RETURNS int8 IMMUTABLE LANGUAGE sql AS 'SELECT $1'""")
    assert db.sql("""SELECT pushidx.within(x::int8, 1::int8, 0::int8) AS written,
                            pushidx.within(whole(x), 1::int8, 0::int8) AS inlined,
                            pushidx.overlap(words::varchar(2)[], '{ab}', 1) FROM t""") == [
        (True, True, True)]
    with fails("22003"):
        db.sql("SELECT pushidx.overlap(codes::int2[], '{1}', 1) FROM t")


def chord_km(a, b):
    """By way of the straight line through the Earth, which the extension does not use."""
    def unit(lon, lat):
        lon, lat = math.radians(lon), math.radians(lat)
        return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)
    return 2 * 6371.0088 * math.asin(min(1, math.dist(unit(*a), unit(*b)) / 2))


@pytest.mark.parametrize("method", ["gist", "spgist"])
def test_near_at_the_poles_and_the_date_line(db, method):
    rng = random.Random(2)
    points = [(rng.choice([-180, 180, 179.9, -179.9, 0, rng.uniform(-180, 180)]),
               rng.choice([-90, 90, 89.9, -89, 0, 60, rng.uniform(-90, 90)])) for _ in range(50)]
    fill(db, "p", "point", map(str, points), method)
    for a, b, km in db.sql("""SELECT a.id a, b.id b, pushidx.distance_km(a.v, b.v) km
                              FROM p a, p b WHERE a.v IS NOT NULL AND b.v IS NOT NULL"""):
        assert km == pytest.approx(chord_km(points[a - 1], points[b - 1]), rel=1e-7, abs=1e-8)

    # Some radii are exactly the distance of two points.
    edges = db.column("""SELECT pushidx.distance_km(a.v, b.v) FROM p a JOIN p b ON b.id = a.id + 1
                         WHERE a.id <= 10""")
    thresholds(db, "float8", [-1, 0, 12, 30, 500, 9000, 30000, math.inf, *edges])
    assert join_every_way(db, "p", "p", "pushidx.near(a.v, b.v, t.v)") == sorted(db.sql("""
        SELECT a.id a, b.id b, t.id t FROM p a, p b, t
        WHERE pushidx.distance_km(a.v, b.v) <= t.v"""))


NOWHERE = ["(NaN,0)", "(0,NaN)", "(NaN,NaN)", "(Infinity,1)", "(1,-Infinity)"]


def grid(count):
    return [f"({n % 50 / 10},{n // 50 / 10})" for n in range(count)]


@pytest.mark.parametrize("index", ["gist (v)", "spgist (v kd_point_ops)"])
@pytest.mark.parametrize("built", ["before", "after"])
def test_points_that_are_nowhere_hide_no_others(db, built, index):
    points = grid(2000) + NOWHERE * 20
    random.Random(3).shuffle(points)
    steps = [f"CREATE INDEX p_index ON p USING {index}", f"""INSERT INTO p
             SELECT n, v::point FROM unnest(ARRAY{points}) WITH ORDINALITY u (v, n)"""]
    db.sql("CREATE TABLE p (id int, v point); SET enable_seqscan = off; SET jit = off")
    for step in steps if built == "before" else reversed(steps):
        db.sql(step)
    fill(db, "c", "point", grid(2000)[::197] + NOWHERE, "gist")
    thresholds(db, "float8", [0, 30, math.nan, -math.inf])
    select = """SELECT p.id p, c.id c, t.id t FROM {} p, (TABLE c OFFSET 0) c, t
                WHERE pushidx.near(p.v, c.v, t.v)"""
    rows = sorted(db.sql(select.format("(TABLE p OFFSET 0)")))
    assert sorted(db.sql(select.format("p"))) == rows != []
    if index == "gist (v)":
        assert indexed(db, select.format("p"), "p_index") == rows


PLANS = {
    "Index Scan": "enable_bitmapscan = off; SET enable_indexonlyscan = off",
    "Index Only Scan": "enable_bitmapscan = off",
    "Bitmap Index Scan": "enable_indexscan = off",
    "Gather": "{} = on",
}


@pytest.mark.parametrize("centre", ["'(1,1)'", "$1"])
@pytest.mark.parametrize("node", PLANS)
def test_a_cached_plan_meets_an_indexs_first_nan(db, node, centre):
    fill(db, "p", "point", grid(2000), "gist")
    parallel = "debug_parallel_query" if db.server.version >= 16 else "force_parallel_mode"
    db.sql(f"""SET enable_seqscan = off; SET jit = off; SET {PLANS[node].format(parallel)};
               SET plan_cache_mode = force_generic_plan; PREPARE q (point) AS
               SELECT count(*) FROM p WHERE pushidx.near(v, {centre}, 1000)""")
    assert node in "".join(db.column("EXPLAIN EXECUTE q ('(1,1)')"))
    db.connect().sql("""INSERT INTO p VALUES (0, '(NaN,0)'), (0, '(4,NaN)');
                        ALTER INDEX p_index SET (fillfactor = 80)""")    # for a new relcache entry
    assert db.value("EXECUTE q ('(1,1)')") == 2000


@pytest.mark.parametrize("method", ["gist", "spgist"])
def test_a_row_off_the_globe_is_near_nothing(db, method):
    fill(db, "p", "point", ["(0,89.9)", "(0,90.1)", "(179.9,0)", "(180.1,0)", "(NaN,0)"], method)
    thresholds(db, "float8", [100])
    assert join_every_way(db, "p", "p", "pushidx.near(a.v, b.v, t.v)") == [(1, 1, 1), (3, 3, 1)]
    db.sql("""SET plan_cache_mode = force_generic_plan;
              PREPARE q AS SELECT id FROM p WHERE id = 5 AND pushidx.near(v, $1, 100)""")
    for scan in ("on", "off"):
        db.sql(f"SET enable_seqscan = {scan}; DISCARD PLANS")
        with fails("22023", "not on the globe"):
            db.sql("EXECUTE q ('(0,90.1)')")


def test_a_row_off_the_globe_stops_no_subscription_or_rule(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, p point); CREATE INDEX ON t USING gist (p);
              SELECT pushidx.watch('t')""")
    guarded = db.live("t", "pushidx.near(p, '(0,90)', 50)")
    unguarded = db.live("t", "pushidx.near(p, '(0,90)', 50)::int = 1")
    db.sql("SELECT pushidx.create_rule('r', 't', 't', 'pushidx.near(src.p, dst.p, 50)')")
    db.call("sync")
    db.sql("INSERT INTO t VALUES (1, '(0,90.1)'), (2, '(0,89.9)'), (3, '(NaN,0)'), (4, '(9,90)')")
    assert guarded.news() == unguarded.news() == "add 2, add 4"
    db.call("sync")
    assert db.sql("SELECT src_id, dst_id FROM r WHERE src_id <> dst_id ORDER BY 1") == [
        (2, 4), (4, 2)]


def test_drivers_parameters_and_default_costs_lead_to_the_indexes(db):
    db.sql("""CREATE DOMAIN amount AS int;
        CREATE TABLE l AS SELECT n::amount, n / 4.0 price, ARRAY['t' || n]::varchar[] tags,
            ARRAY[n] codes, point(n / 100.0, 0) place,
            timestamptz '2024-01-01' + n * interval '1 h' AS at
        FROM generate_series(1, 10000) n;
        CREATE INDEX ON l (n); CREATE INDEX ON l (price); CREATE INDEX ON l (at);
        CREATE INDEX ON l USING gin (tags); CREATE INDEX ON l USING gin (codes);
        CREATE INDEX ON l USING gist (place); ANALYZE l""")
    for mode in ("force_custom_plan", "force_generic_plan"):
        db.sql(f"SET plan_cache_mode = {mode}")
        for types, call, values, found in [
            ("", "within(n, $1, $2)", "'7', '1.5'", [6, 7, 8]),
            ("(int2, int2)", "within($1, n, $2)", "7, 1", [6, 7, 8]),
            ("(float8, float8)", "within(price, $1, $2)", "2, 0.25", [7, 8, 9]),
            ("", "within(at, $1, $2)", "'2024-01-01 07:00', '30 min'", [7]),
            ("", "overlap(tags, $1, $2)", "'{t7,t9}', 0.5", [7, 9]),
            ("(text[])", "overlap($1, tags, 0.5)", "'{t7}'", [7]),
            ("(int8[])", "overlap(codes, $1, 0.5)", "'{7,4294967305}'", [7]),
            # As a restored view or a rule spells them.
            ("", "within(n::float8, $1, $2)", "7, 1", [6, 7, 8]),
            ("", "overlap(tags::text[], $1, 1)", "'{t7}'", [7]),
            ("", "overlap(codes::int8[], $1, 1)", "'{7}'", [7]),
            ("", "near($1, place, $2)", "'(0.07,0)', 1.2", [6, 7, 8]),
        ]:
            db.sql(f"PREPARE q {types} AS SELECT n FROM l WHERE pushidx.{call}")
            assert "Index Cond" in str(db.column(f"EXPLAIN EXECUTE q ({values})")), (mode, call)
            assert sorted(db.column(f"EXECUTE q ({values})")) == found
            db.sql("DEALLOCATE q")
