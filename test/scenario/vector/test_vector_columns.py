"""Filter columns, against a sequential scan."""

import re

import numpy as np
import pytest

from client import fails
from vectors import (OPERATORS, PROFILE_DIMS, approximate_methods, distances, every_method, literal,
                     ordinary)

BASE = ordinary(3000, 8)
DISTANCE = f"v <-> {literal(BASE[0] + 0.5)}"
INDEX = "CREATE INDEX t_v ON t USING pushidx"

INTEGERS = ["-32768", "-1", "0", "1", "32767"]
FLOATS = ["-Infinity", "-1e30", "-0", "0", "1e-40", "0.1", "Infinity", "NaN"]
TEXTS = ["", "a", "A", "ab", "tenant-0001", "tenant-0002", "tenant-0", "é", "z"]
TIMES = ["-infinity", "4713-01-01 BC", "2024-03-10", "2024-03-10 02:30", "2024-03-10 03:00",
         "2024-11-03 01:30", "2024-11-04", "294276-12-30", "infinity"]
VALUES = {
    "boolean": ["false", "true"],
    "smallint": INTEGERS,
    "integer": [*INTEGERS, "2147483647"],
    "bigint": [*INTEGERS, *(str(n) for n in (-2**63, 1 - 2**63, 2**63 - 2, 2**63 - 1))],
    "real": FLOATS,
    "float8": [*FLOATS, "1e300"],
    "numeric": [*FLOATS, "0.10", "0.10000000000000000000001", "1e400", "2e400", "1e-400"],
    "text": TEXTS,
    "varchar": TEXTS,
    "uuid": [f"{n:032x}" for n in (0, 1, 2, 2**64, 2**127, 2**128 - 1)],
    "date": [*TIMES, "294277-01-01", "5874897-12-31"],
    "timestamp": TIMES,
    "timestamptz": TIMES,
    "mood": ["low", "fair", "high"],
}
FAMILIES = [["boolean"], ["smallint", "integer", "bigint"], ["real", "float8"], ["numeric"],
            ["text", "varchar"], ["uuid"], ["date", "timestamp", "timestamptz"], ["mood"]]


def work(db, query):
    """The counts that EXPLAIN ANALYZE gives for a search."""
    plan = db.plan(query, "ANALYZE, COSTS off")
    assert "Filter Columns" in plan, plan
    rows = int(re.search(r"actual .*?rows=(\d+)", plan)[1])
    return {"rows": rows, "Rows Removed by Filter": 0} | {
        name: int(count) for name, count in re.findall(r"(\w[\w ]+): (\d+)$", plan, re.MULTILINE)}


def compared(db, query):
    """The codes that all the searches of a query compare."""
    return sum(map(int, re.findall(r"Codes Compared: (\d+)", db.plan(query, "ANALYZE"))))


def tenants(db, method, rows=600, options=""):
    db.sql("""CREATE TABLE t (id int, v real[], tenant int GENERATED ALWAYS AS (id % 20) STORED,
                              meta jsonb DEFAULT '{"lang": "en"}')""")
    db.insert(BASE[:rows])
    db.sql(f"""ALTER TABLE t ALTER meta TYPE jsonb USING CASE id % 2
                   WHEN 0 THEN jsonb_build_object('lang', nullif(id % 3, 0)) ELSE meta END;
               {INDEX} (v real_l2_ops, tenant, (meta->>'lang')) WITH (method = {method} {options});
               ANALYZE t""")


def assert_selects(db):
    for where in "tenant = 7", "tenant IN (2, 4) AND meta->>'lang' IS NULL", "meta->>'lang' = 'x'":
        db.nearest(f"t WHERE {where}", DISTANCE, recall=1)
    db.nearest("t WHERE tenant > 2", DISTANCE)
    db.nearest("t WHERE tenant <= 3 AND meta->>'lang' = 'en'", DISTANCE, None, recall=1)
    db.verify()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[0])
def test_every_comparison_of_every_type(vdb, family):
    vdb.sql("""CREATE TYPE mood AS ENUM ('low', 'high'); SET timezone = 'America/New_York';
               ALTER TYPE mood ADD VALUE 'fair' BEFORE 'high'""")
    for column in family:
        vdb.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id serial, v real[], c {column})")
        vdb.sql(f"{INDEX} (v real_l2_ops, c)")
        vdb.sql(f"""INSERT INTO t (v, c) SELECT ARRAY[n], c::{column}
                    FROM unnest(%s::text[]) WITH ORDINALITY AS u (c, n)""", [*VALUES[column], None])
        for other in family + ["name"] * (column == "text"):
            collate = ' COLLATE "C"' * (column == "varchar")
            tests = [f"c {operator} x{collate}" for operator in ("<", "<=", "=", ">=", ">")]
            tests += ["x > c", "c = ANY (ARRAY[x, NULL, y])", "c IS NULL", "c IS NOT NULL"]
            if other == "boolean":
                tests += ["c", "NOT c", "c IS TRUE", "c IS FALSE", "c IS NOT TRUE"]
            values = ", ".join(f"'{value}'" for value in VALUES.get(other, TEXTS))
            for order in "LIMIT 99", "":
                answers = ", ".join(f"""ARRAY(SELECT id FROM t WHERE {test}
                                              ORDER BY v <-> '{{0}}' {order}) AS a{n}"""
                                    for n, test in enumerate(tests))
                query = f"""SELECT {answers}
                            FROM (SELECT x, lag(x) OVER () AS y
                                  FROM unnest(ARRAY[{values}, NULL]::{other}[]) x) s"""
                assert vdb.indexed(query) == vdb.scanned(query), (column, other)
        vdb.verify()


def test_keys_that_differ_in_any_byte_on_several_pages(vdb):
    """A page skips the bytes that its own keys agree in, so each 500 rows vary in others."""
    rng = np.random.default_rng(0)
    masks = np.repeat([0xFF, 0x1FF, 0, 0, 0xFF00FF << 16, 3 << 55, -1, 0x101], 500)
    keys = rng.integers(-2**63, 2**63 - 1, len(masks)) & masks
    vdb.sql(f"""CREATE UNLOGGED TABLE t (id int, v real[], c bigint);
                {INDEX} (v, c) WITH (method = exact);
                SET enable_seqscan = off; SET enable_sort = off""")
    vdb.sql("""INSERT INTO t SELECT n - 1, '{1}', c
               FROM unnest(%s::bigint[]) WITH ORDINALITY AS u (c, n)""", keys.tolist())
    for _ in range(20):
        some = rng.choice(keys, 12)
        low, high = sorted(some[:2])
        for where, passes in ((f"c > {low} AND c <= {high}", (keys > low) & (keys <= high)),
                              *((f"c IN ({', '.join(map(str, part))})", np.isin(keys, part))
                                for part in (some[:1], some[:3], some))):
            counts = work(vdb, f"SELECT id FROM t WHERE {where} ORDER BY v <=> '{{1}}' LIMIT 9999")
            assert (counts["rows"], counts["Rows Removed by Filter"]) == (passes.sum(), 0), where
    vdb.verify()


def test_a_collation_that_ignores_case(vdb):
    if not vdb.has_icu():
        pytest.skip("needs ICU")
    vdb.sql(f"""CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2',
                                        deterministic = false);
                CREATE TABLE t (id serial, v real[], a text COLLATE loose, b text);
                INSERT INTO t (v, a, b) SELECT ARRAY[ascii(s)], s, s
                FROM unnest('{{a,A,b,B}}'::text[]) s;
                {INDEX} (v real_l2_ops, a, b)""")
    for where in "a = 'A'", "a < 'B'", "a = 'A' COLLATE \"C\"", "b = 'A' COLLATE loose":
        for count in 10, None:
            assert vdb.nearest(f"t WHERE {where}", "v <-> '{0}'", count, recall=1)


@every_method
def test_columns_through_an_indexs_life(vdb, method):
    tenants(vdb, method, 300)
    assert_selects(vdb)
    vdb.sql("""DELETE FROM t WHERE id % 3 = 0; UPDATE t SET id = id + 1001 WHERE id % 5 = 0;
               INSERT INTO t (id, v) VALUES (2007, NULL), (2008, NULL)""")
    vdb.sql("VACUUM t")
    vdb.insert(BASE[:200], range(3003, 3203))
    assert_selects(vdb)
    vdb.sql("CALL pushidx.refit('t_v')")
    assert_selects(vdb)
    vdb.sql("""SELECT pushidx.export_state('t_v', 'columns');
               ALTER INDEX t_v SET (state = 'columns');
               UPDATE t SET id = -id - 1, v = v[2:] || 1::real WHERE id < 20;
               UPDATE t SET meta = '{"lang": "x"}' WHERE id < 100""")
    vdb.sql("REINDEX INDEX t_v")
    assert vdb.info().adopted
    assert_selects(vdb)
    assert vdb.call("recall", "t_v", 10, 5) > 0.8

    vdb.sql("DELETE FROM t WHERE v IS NOT NULL")
    vdb.sql("VACUUM t")
    vdb.sql("INSERT INTO t (id, v) SELECT n, ARRAY[n] FROM generate_series(1, 99) n")
    assert vdb.nearest("t WHERE tenant = 7", "v <-> '{0}'") == [7, 27, 47, 67, 87, 2007]


def test_a_parallel_build_keeps_the_columns_and_the_fingerprint(vdb):
    vdb.sql("SET min_parallel_table_scan_size = 0")
    tenants(vdb, "hnsw", options=", seed = 'x'")
    assert_selects(vdb)
    vdb.sql("CREATE INDEX plain ON t USING pushidx (v real_l2_ops) WITH (seed = 'x')")
    assert vdb.fingerprint() == vdb.fingerprint("plain")


def test_conditions_from_a_query_a_policy_and_a_join(vdb):
    tenants(vdb, "hnsw")
    vdb.sql("SET random_page_cost = 0.01")  # or so small a table would be read whole
    search = f"SELECT id FROM t WHERE %s ORDER BY {DISTANCE} LIMIT 5"
    lateral = f"SELECT id FROM generate_series(1, 3) n, LATERAL ({search % 'tenant = n'}) s"
    assert vdb.indexed(lateral) == vdb.scanned(lateral)
    for query, selected in (search % "tenant = 7", 30), (lateral, 90):
        counts = work(vdb, query)
        assert (counts["Codes Compared"], counts["Rows Removed by Filter"]) == (selected, 0)

    join = f"SELECT id FROM t JOIN generate_series(6, 7) n ON tenant = n ORDER BY {DISTANCE}"
    with vdb.settings({f"enable_{node}": "off" for node in ("hashjoin", "mergejoin", "seqscan")}):
        assert "Index Cond: (tenant = n.n)" in vdb.plan(join.partition("ORDER")[0])
        assert vdb.indexed(join) == vdb.scanned(join)
    for page in "LIMIT 5", "LIMIT 5 OFFSET 5", "LIMIT 99 OFFSET 50":
        assert vdb.indexed(f"{join} {page}") == vdb.scanned(f"{join} {page}")
    assert work(vdb, f"{join} LIMIT 5")["Codes Compared"] == 60
    vdb.sql("CREATE TABLE members AS SELECT unnest('{6,7,7,NULL}'::int8[]) AS n; ANALYZE members")
    member = "tenant IN (SELECT n FROM members)"
    assert vdb.sql(search % member) == vdb.scanned(search % member)
    assert work(vdb, search % member)["Codes Compared"] == 60
    within = f"SELECT id FROM t WHERE {DISTANCE} < 6 AND tenant = 7 ORDER BY id"
    assert vdb.indexed(within) == vdb.scanned(within) != []

    vdb.sql("""ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO alice;
               CREATE POLICY own ON t USING (tenant = current_setting('my.tenant')::int);
               SET my.tenant = 4; SET ROLE alice""")
    assert len(vdb.nearest("t WHERE meta->>'lang' = '1'", DISTANCE, 20, recall=1)) == 10
    assert work(vdb, search % "meta->>'lang' = '1'")["Codes Compared"] == 10

    for policy in member, "EXISTS (SELECT FROM members WHERE n = tenant)":
        vdb.sql(f"""RESET ROLE; GRANT SELECT ON members TO alice;
                    ALTER POLICY own ON t USING ({policy}); SET ROLE alice""")
        assert len(vdb.nearest("t", DISTANCE, 99, recall=1)) == 60
        assert work(vdb, search % "true")["Codes Compared"] == 60

    # This subquery's values change from one search to the next, and at first there are none.
    hashed = search % "(tenant IN (SELECT n + k FROM members WHERE k > 0)) = true"
    lateral = f"SELECT id FROM generate_series(0, 2) k, LATERAL ({hashed}) s"
    vdb.sql("RESET ROLE")
    assert vdb.sql(lateral) == vdb.scanned(lateral)
    assert work(vdb, lateral)["Codes Compared"] == 120


def test_a_join_reaches_each_partition(vdb):
    vdb.sql("""CREATE TABLE t (id int, v real[], tenant int) PARTITION BY RANGE (id);
               CREATE TABLE a (tenant int, v real[], id int);
               ALTER TABLE t ATTACH PARTITION a FOR VALUES FROM (0) TO (300);
               CREATE TABLE b PARTITION OF t DEFAULT PARTITION BY LIST (tenant);
               CREATE TABLE b7 PARTITION OF b FOR VALUES IN (7);
               CREATE TABLE b0 PARTITION OF b DEFAULT;
               CREATE TABLE members AS SELECT unnest('{6,7,7,NULL}'::int[]) AS n""")
    vdb.insert(BASE[:900])
    vdb.sql(f"""UPDATE t SET tenant = id % 60; {INDEX} (v real_l2_ops, tenant);
                SET random_page_cost = 0.01; ANALYZE members; ANALYZE t (id, tenant)""")
    vdb.sql("VACUUM t")
    for source, selected in (("t JOIN members ON n = tenant", 45),
                             ("t WHERE tenant IN (SELECT n FROM members)", 30),
                             ("t JOIN members ON n = tenant AND id BETWEEN 0 AND 299", 15)):
        for page in "LIMIT 7", "LIMIT 7 OFFSET 7":
            query = f"SELECT id FROM {source} ORDER BY {DISTANCE} {page}"
            assert vdb.sql(query) == vdb.scanned(query), query
        assert compared(vdb, query) == selected, source


def test_alternatives_containment_and_outer_joins(vdb):
    tenants(vdb, "hnsw")
    vdb.sql("""SET random_page_cost = 0.01; UPDATE t SET meta = '{"lang": "x"}' WHERE id < 8;
               UPDATE t SET meta = '{"lang": ["x"]}' WHERE id = 8;
               CREATE TABLE names AS SELECT n, n::text AS name FROM generate_series(5, 9) n;
               ALTER TABLE names ADD PRIMARY KEY (n); ANALYZE names""")
    vdb.sql("VACUUM t")
    left = "t LEFT JOIN names ON n = tenant WHERE"
    for source, selected in (("t WHERE tenant = 7 OR tenant = (SELECT 8) OR tenant = 7", 60),
                             ("""t WHERE meta @> '{"lang": "x"}'""", 8),
                             ("""t WHERE meta @> (SELECT '{"lang": "x"}'::jsonb)""", 8),
                             (f"{left} tenant = 7 AND (name IS NULL OR name > '')", 30)):
        vdb.nearest(source, DISTANCE, recall=1)
        query = f"SELECT id FROM {source} ORDER BY {DISTANCE} LIMIT 5"
        assert compared(vdb, query) == selected, source
    for source in ("t WHERE tenant = 7 OR tenant = 8::int8", "t WHERE tenant = 7 OR id = 8",
                   "t WHERE tenant = 7 OR tenant > 18", "t WHERE tenant <> 7",
                   f"{left} name IS NULL", f"{left} name IS NULL AND tenant = 7",
                   "names LEFT JOIN t ON n = tenant AND id > 100 WHERE id IS NOT NULL",
                   *(f"t WHERE meta @> (SELECT '{value}'::jsonb)"
                     for value in ("{}", "[]", '"x"', '{"lang": 1.0}', '{"lang": null}',
                                   '{"lang": ["x"]}'))):
        query = f"SELECT id FROM {source} ORDER BY {DISTANCE} LIMIT 10"
        vdb.check(vdb.column(query), source, DISTANCE, 10)


@approximate_methods
def test_recall_when_many_pass_and_when_the_nearest_do_not(vdb, method):
    vdb.sql("CREATE TABLE t (id int, v real[])")
    vdb.insert(BASE)
    vdb.sql(f"{INDEX} (v real_l2_ops, (id % 2), (v[1])) WITH (method = {method}); ANALYZE t")
    queries = [query for query in ordinary(40, 8, seed=1) if query[0] < 0]
    filters = {"id % 2 = 0": np.arange(len(BASE)) % 2 == 0, "v[1] > 0": BASE[:, 0] > 0}
    for where, passes in filters.items():
        hits = 0
        for query in queries:
            search = f"SELECT id FROM t WHERE {where} ORDER BY v <-> {literal(query)} LIMIT 10"
            far = np.where(passes, np.linalg.norm(BASE - query, axis=1), np.inf)
            hits += len({*vdb.column(search)} & {*np.argsort(far)[:10]})
        assert hits >= 0.95 * 10 * len(queries)
        assert work(vdb, search)["Rows Removed by Filter"] == 0


@pytest.mark.parametrize("metric, size", [("l2", 1), ("ip", 1), ("cosine", 1), ("l2", 1e-43)])
def test_selected_nodes_are_sifted_by_their_sketches(vdb, metric, size):
    """The tiny vectors are too short for sketches, and must be found in some other way."""
    base, queries = np.split(size * ordinary(1510, PROFILE_DIMS), [1500])
    base *= np.random.RandomState(0).lognormal(0, 0.3, (len(base), 1)).astype("f4")
    vdb.table(base, "UNLOGGED")
    vdb.index("hnsw", metric, "m = 4, ef_construction = 8", columns=", (v[1] > 0)")
    vdb.sql("DELETE FROM t WHERE id < 100; SET enable_seqscan = off; SET enable_sort = off")
    vdb.sql("VACUUM t")
    passes = (base[:, 0] > 0) & (np.arange(len(base)) >= 100)
    hits = 0
    for query in queries:
        search = f"SELECT id FROM t WHERE v[1] > 0 ORDER BY v {OPERATORS[metric]} {literal(query)}"
        ids = [id for offset in (0, 10, 20)
               for id in vdb.column(f"{search} LIMIT 10 OFFSET {offset}")]
        assert len({*ids}) == 30
        hits += len({*ids} & {*np.argsort(np.where(passes, distances(metric, base, query),
                                                   np.inf))[:30]})
    assert hits >= 0.98 * 30 * len(queries)
    assert sorted(vdb.column(f"{search} LIMIT 9999")) == [*np.flatnonzero(passes)]
    counts = work(vdb, f"{search} LIMIT 10")
    assert size < 1 or counts["Codes Compared"] < passes.sum() / 2 < counts["Sketches Compared"]


def test_what_is_refused(vdb):
    vdb.sql("CREATE TABLE t (id int, v real[], secret int)")
    for columns, code in ("id, v", "42704"), ("v, id, v", "0A000"), ("v" + ", id" * 8, "54011"):
        with fails(code):
            vdb.sql(f"{INDEX} ({columns})")
    vdb.sql(f"{INDEX} (v, secret); GRANT SELECT (id, v) ON t TO alice; SET ROLE alice")
    with fails("42501"):
        vdb.verify()


def test_check_index_compares_the_columns(vdb):
    vdb.table(BASE[:10])
    function = "CREATE OR REPLACE FUNCTION f(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN"
    vdb.sql(f"{function} n; {INDEX} (v, f(id)); {function} -n")
    vdb.tolerated.append("is damaged")
    with fails("XX002", "is damaged"):
        vdb.verify()
