"""What drivers do unasked: they type parameters in their own ways, and open transactions."""

from itertools import product

import pytest

from vectors import OPERATORS, literal, ordinary

ARRAYS = "real[]", "float8[]", "numeric[]", "smallint[]", "integer[]", "bigint[]"
BASE = (ordinary(300, 8) * 10).round()
Q = literal(BASE[0] + 1)


def add_pgvector(db, extension="pushidx_pgvector"):
    if not db.sql("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("pgvector is not installed")
    db.sql(f"CREATE EXTENSION {extension} CASCADE")


def test_an_untyped_query_is_a_real_array(vdb):
    """asyncpg encodes a parameter as the type that the server gives it."""
    vdb.table(BASE)
    for call in "v <=> $1 < $2", "pushidx.similar(v, $1, $2)", "pushidx.similar($1, v, $2)":
        vdb.sql(f"DEALLOCATE ALL; PREPARE p AS SELECT FROM t WHERE {call}")
        assert vdb.value("SELECT parameter_types[1]::text FROM pg_prepared_statements") == "real[]"


@pytest.mark.parametrize("pgvector", [False, True])
def test_similar_takes_any_two_kinds_of_array(vdb, pgvector):
    if pgvector:
        add_pgvector(vdb)
    casts = ["", "::text", *(f"::{type}" for type in ARRAYS)]
    for a in casts:
        for b in casts:
            call = f"pushidx.similar('{{3,4}}'{a}, '{{4,3}}'{b}, %s)"    # the cosine is 0.96
            assert vdb.sql(f"SELECT {call} AS a, {call} AS b", 0.95, 0.97) == [(True, False)]


@pytest.mark.parametrize("type", ["real[]", "vector", "halfvec"])
def test_an_array_of_any_type_reaches_the_index(vdb, type):
    vdb.table(BASE)
    if type != "real[]":
        add_pgvector(vdb)
        vdb.sql(f"ALTER TABLE t ALTER v TYPE {type}")
    for metric, operator in OPERATORS.items():
        vdb.sql(f"""DROP INDEX IF EXISTS t_v; CREATE INDEX t_v ON t
                    USING pushidx (v {type.rstrip('[]')}_{metric}_ops) WITH (method = exact)""")
        nearest = "SELECT {0} AS d FROM t ORDER BY d LIMIT 5"
        similar = "SELECT id FROM t WHERE pushidx.similar(v, {}, 0.7) ORDER BY id"
        plain = f"{Q}::real[]::{type}"
        expected = vdb.scanned(nearest.format(f"v {operator} {plain}"))
        alike = vdb.scanned(similar.format(plain))
        assert 1 < len(alike) < len(BASE)
        for query in (f"{Q}::{array}" for array in ARRAYS):
            distances = [f"v {operator} {query}", f"{query} {operator} v"]
            if type == "vector" and query.endswith("real[]"):
                del distances[1]    # it is taken for the column
            for distance in distances:
                assert vdb.indexed(nearest.format(distance), "PushidxNearest") == expected
            if metric == "cosine":
                assert vdb.indexed(similar.format(query)) == alike


def test_pushidx_pgvector_changes_no_plan_that_there_was(db):
    def plans():
        return [db.column(f"EXPLAIN (VERBOSE, COSTS off) SELECT {call} FROM t") for call in calls]

    add_pgvector(db, "vector")
    db.sql("CREATE TABLE t (r real[], v vector, h halfvec, s sparsevec)")
    pairs = [*product("vhs", ["v", "h", "s", "NULL"]), ("r", "v"), ("r", "NULL"), ("NULL", "v")]
    calls = [f"{a} {operator} {b}" for a, b in pairs for operator in OPERATORS.values()]
    calls += [f"pushidx.similar(r, {b}, 0.5)" for b in ("r", "v", "'{1}'", "'{1}'::float8[]")]
    before = plans()
    add_pgvector(db)
    assert plans() == before
    for a, b in set(product(["::vector", "::halfvec", ""], repeat=2)) - {("", "")}:
        assert db.value(f"SELECT pushidx.similar('[3,4]'{a}, '[4,3]'{b}, 0.95)")


def test_rules_and_dumps_keep_a_call_with_other_types(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v real[], q float8[]); SELECT pushidx.watch('t');
              CREATE VIEW alike AS SELECT a.id, b.id AS other FROM t a, t b
                  WHERE pushidx.similar(b.v, a.q, 0.9) AND a.id <> b.id""")
    db.call("create_rule", "pairs", "t", "t", "pushidx.similar(dst.v, src.q, 0.9)")
    db.sql("INSERT INTO t VALUES (1, '{3,4}', '{-3,4}'), (2, '{-4,3}', '{1,0}')")
    db.call("sync")
    assert db.sql("SELECT src_id, dst_id FROM pairs") == [(1, 2)]
    db.sql("SET search_path = ''")
    db.sql("CREATE OR REPLACE VIEW public.alike AS "
           + db.value("SELECT pg_get_viewdef('public.alike')"))
    assert db.sql("TABLE public.alike") == [(1, 2)]


def test_an_array_of_any_type_gives_a_guard(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v real[]); SELECT pushidx.watch('t')")
    subs = [db.live("t", f"pushidx.similar(v, $1{cast}, 0.9)", ["{3,4}"])
            for cast in ("", "::text", "::float8[]", "::integer[]")]
    assert db.stats("t").scan == 0
    db.sql("INSERT INTO t VALUES (1, '{4,3}'), (2, '{-4,3}')")
    assert [sub.news() for sub in subs] == ["add 1"] * len(subs)


def test_waiting_before_the_commit_gets_a_warning(db, orders):
    db.notices.clear()
    db.sql("BEGIN")
    sub = db.subscribe("orders", "tenant = 2")
    assert db.receive() == [] and db.notices == []
    assert db.receive(timeout="300ms") == []
    warning, = db.notices
    assert "autocommit" in warning
    db.sql("COMMIT")
    assert sub.news() == "add 3, ready"
    assert db.receive(timeout="10ms") == [] and db.notices == [warning]
