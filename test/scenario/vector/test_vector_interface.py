"""Bad input, the inspection functions and their privileges, and pgvector's types."""

import numpy as np
import psycopg
import pytest

from client import fails
from vectors import OPERATORS, distances, every_method, every_metric, literal, ordinary

BASE = ordinary(500, 20)
Q = literal(BASE[0] + 0.5)
BAD_VECTORS = {
    "'{1,2}'": "dimension", "'{1,2,3,4}'": "dimension", "'{}'": "", "'{1,NaN,3}'": "nan",
    "'{1,Infinity,3}'": "infinit", "'{-Infinity,2,3}'": "infinit", "'{1,NULL,3}'": "null",
    "'{{1},{2},{3}}'": "dimension", "array_fill(1::real, '{16001}')": "dimension",
}
CALLS = ["index_info('t_v')", "centroids('t_v')", "vector_info('t_v', '(0,1)')",
         f"vector_candidates('t_v', {Q}::real[], 3)", "recall('t_v', 3, 3)",
         "fingerprint('t_v')", "check_index('t_v')"]


def refused(db, statement, naming="", codes=("22", "54000")):
    with pytest.raises(psycopg.Error) as caught:
        db.sql(statement)
    assert caught.value.sqlstate.startswith(codes), (statement, caught.value)
    assert naming in str(caught.value).lower(), (statement, caught.value)


@every_method
def test_bad_vectors(vdb, method):
    vdb.table(BASE[:100, :3])
    vdb.index(method, "cosine")
    vdb.sql("SET enable_seqscan = off")
    for bad, naming in BAD_VECTORS.items():
        for statement in (f"INSERT INTO t VALUES (-1, '{{3,2,1}}'), (-2, {bad})",
                          f"UPDATE t SET v = {bad} WHERE id = 1",
                          f"SELECT id FROM t ORDER BY v <=> {bad} LIMIT 1",
                          f"SELECT id FROM t ORDER BY v <=> {bad}",
                          f"SELECT id FROM t WHERE pushidx.similar(v, {bad}, 0.5)",
                          f"SELECT pushidx.vector_candidates('t_v', {bad}::real[], 1)",
                          f"SELECT '{{1,2,3}}'::real[] <-> {bad}",
                          f"""DROP INDEX t_v; INSERT INTO t VALUES (-1, {bad});
                              CREATE INDEX ON t USING pushidx (v) WITH (method = {method})"""):
            refused(vdb, statement, naming)
    refused(vdb, "SELECT id FROM t ORDER BY v <=> '{1,2,1e300}'::float8[] LIMIT 1")
    refused(vdb, "SELECT id FROM t ORDER BY v <=> '{1,2,3}' LIMIT -1", "negative")
    vdb.sql("INSERT INTO t VALUES (-1, '[5:7]={1,2,3}')")
    vdb.sql("VACUUM t")
    assert vdb.info().vectors == 101
    assert vdb.nearest("t", "v <=> '{1,2,3}'", None, recall=1)[0] == -1


@every_method
def test_the_first_good_vector_fixes_the_dimensions(vdb, method):
    vdb.table(BASE[:0])
    vdb.index(method)
    for bad in ("'{}'", "'{NaN}'", "array_fill(1::real, '{16001}')"):
        refused(vdb, f"INSERT INTO t VALUES (0, {bad})")
    vdb.sql("INSERT INTO t VALUES (1, NULL), (2, '{1,2}')")
    refused(vdb, "INSERT INTO t VALUES (3, '{1}')", "dimension")
    assert vdb.nearest("t", "v <-> '{0,0}'") == [2, 1]


def test_options(vdb):
    vdb.table(BASE)
    create = "CREATE INDEX t_v ON t USING pushidx"
    for options in ("method = 'tree'", "m = 0", "m = 100000", "m = 'x'", "ef_construction = 0",
                    "lists = -1", "lists = 2000000000", "colour = 1", "method = 'hnsw', lists = 5",
                    "method = 'exact', lists = 5", "method = 'exact', profile = 'small'",
                    "profile = 'tiny'", "drift_threshold = -2",
                    "drift_scale_factor = -0.1", "drift_scale_factor = 'NaN'"):
        refused(vdb, f"{create} (v) WITH ({options})", codes="22023")
    for statement in (f"{create} (v, v)", f"{create} (v) INCLUDE (id)", f"{create} (v DESC)",
                      "CREATE UNIQUE INDEX ON t USING pushidx (v)"):
        refused(vdb, statement, codes="0A000")
    refused(vdb, f"{create} (id)", codes="42704")
    for setting in ("ef_search = -5", "probes = -5", "exact = maybe", "kernel = abacus"):
        refused(vdb, f"SET pushidx.{setting}", codes="22023")

    for options, expected in (("", ("hnsw", 0, True)), ("WITH (lists = 7)", ("ivf", 7, False)),
                              ("WITH (lists = 900)", ("ivf", 500, False)),
                              ("WITH (method = exact)", ("exact", 0, False)),
                              ("WITH (m = 4, ef_construction = 20)", ("hnsw", 0, True))):
        vdb.sql(f"DROP INDEX IF EXISTS t_v; {create} (v) {options}")
        info = vdb.info()
        assert (info.method, info.lists, info.has_graph) == expected
        assert (info.dims, info.vectors, info.drift, info.adopted) == (20, 500, 0, False)
        vdb.nearest("t", f"v <=> {Q}")
    assert max(len(neighbors) for _, _, neighbors in vdb.structure()[1]) <= 8

    # The pages follow the options of their build, until the next.
    vdb.sql("ALTER INDEX t_v SET (m = 30)")
    vdb.insert(BASE + 1, range(500, 1000))
    vdb.nearest("t", f"v <=> {Q}")
    assert all(vdb.column("""SELECT amvalidate(c.oid) FROM pg_opclass c
                             JOIN pg_am a ON a.oid = opcmethod WHERE amname = 'pushidx'"""))


@pytest.mark.parametrize("seed", [None, "", "größe"])
def test_the_seed_is_fnv_1a(vdb, seed):
    vdb.table(BASE[:10])
    vdb.index("hnsw", options="" if seed is None else f"seed = '{seed}'")
    digest = 0xcbf29ce484222325
    for byte in ("t_v" if seed is None else seed).encode():
        digest = (digest ^ byte) * 0x100000001b3 % 2 ** 64
    assert vdb.info().seed % 2 ** 64 == digest


@every_method
@every_metric
def test_inspection(vdb, metric, method):
    vdb.table(BASE[:400])
    vdb.index(method, metric)
    vdb.insert(BASE[400:], range(400, 500))
    members = vdb.sql("SELECT i.* FROM t, pushidx.vector_info('t_v', ctid) i WHERE id % 5 = 0 "
                      "ORDER BY id")
    for member, vector in zip(members, BASE[::5], strict=True):
        assert member.dims == 20 and member.norm == pytest.approx(np.linalg.norm(vector), 1e-5)
        assert (member.cluster is not None) == (method == "ivf")
        assert bool(member.neighbors) == (method == "hnsw")
        if method == "exact":
            tails = [np.linalg.norm(vector[i * 20 // 8:]) for i in range(8)]
            assert member.checkpoints == pytest.approx(tails, 1e-5)
    assert vdb.rows_from("vector_info", "t_v", "(9999,1)") == [(None,) * 5]

    centroids = vdb.rows_from("centroids", "t_v")
    assert len(centroids) == vdb.info().lists
    if method == "ivf":
        clusters = [cluster for _, cluster, _ in vdb.structure()[1]]
        assert len(centroids) == 20 and sum(c.members for c in centroids) == 500
        assert all(c.members == clusters.count(c.cluster) for c in centroids)
        if metric != "ip":
            points = np.array([c.centroid for c in centroids])
            numbers = [c.cluster for c in centroids]
            for id in range(400, 500):
                gaps = distances(metric, points, BASE[id])
                assert gaps[numbers.index(clusters[id])] <= 1.05 * gaps.min()

    vdb.sql("DELETE FROM t WHERE id % 2 = 0")
    distance = f"v {OPERATORS[metric]} {Q}"
    for k in (10, 1000):
        rows = vdb.sql(f"""SELECT id, distance, {distance} AS truth
            FROM pushidx.vector_candidates('t_v', {Q}::real[], {k}) WITH ORDINALITY
            LEFT JOIN t ON ctid = tid ORDER BY ordinality""")
        vdb.check([row.id for row in rows], "t", distance, k)
        assert [row.distance for row in rows] == pytest.approx([row.truth for row in rows])
    assert vdb.call("recall", "t_v", 10, 20) >= (1 if method == "exact" else 0.85)

    vdb.sql("VACUUM t")
    assert vdb.info().vectors == 250
    assert vdb.rows_from("vector_info", "t_v", "(0,1)") == [(None,) * 5]


def test_a_zero_vector_has_no_cluster_under_cosine(vdb):
    vdb.table(np.vstack([BASE[:1] * 0, BASE]))
    vdb.index("ivf", "cosine")
    member, = vdb.rows_from("vector_info", "t_v", "(0,1)")
    assert (member.dims, member.norm, member.cluster) == (20, 0, None)


def test_inspection_refuses_bad_arguments(vdb):
    vdb.table(BASE)
    vdb.index("ivf")
    vdb.sql("""CREATE INDEX btree ON t (id); CREATE TABLE p (v real[]) PARTITION BY LIST (v);
               CREATE INDEX parted ON p USING pushidx (v)""")
    for call in CALLS:
        for wrong in ("'t'", "'btree'", "'parted'"):
            refused(vdb, "SELECT pushidx." + call.replace("'t_v'", wrong), codes=("42809", "22023"))
    for call in (f"vector_candidates('t_v', {Q}::real[], -1)", "recall('t_v', 0)",
                 "recall('t_v', 10, 0)"):
        refused(vdb, f"SELECT pushidx.{call}", codes="22023")


def test_inspection_needs_what_reading_the_column_needs(vdb):
    vdb.table(BASE)
    vdb.index("ivf")
    for change, allowed in (("GRANT SELECT (id) ON t TO alice", False),
                            ("GRANT SELECT (v) ON t TO alice", True),
                            ("REVOKE ALL ON t FROM alice; GRANT SELECT ON t TO alice", True),
                            ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", False),
                            ("ALTER TABLE t OWNER TO alice", True),
                            ("ALTER TABLE t FORCE ROW LEVEL SECURITY", False)):
        vdb.sql(change)
        with vdb.settings({"role": "alice"}):
            for call in CALLS:
                if allowed:
                    assert vdb.sql(f"SELECT * FROM pushidx.{call}")
                else:
                    with fails("42501"):
                        vdb.sql(f"SELECT * FROM pushidx.{call}")


@every_method
@pytest.mark.parametrize("type", ["vector", "halfvec"])
def test_pgvector(vdb, type, method):
    if not vdb.sql("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("pgvector is not installed")
    vdb.table(ordinary(1000, 20))
    vdb.sql(f"""CREATE EXTENSION pushidx_pgvector CASCADE;
                ALTER TABLE t ALTER v TYPE {type}(20); ANALYZE t""")
    q = Q.replace("{", "[").replace("}", "]")
    for metric, operator in OPERATORS.items():
        vdb.sql(f"""CREATE INDEX t_v ON t USING pushidx (v {type}_{metric}_ops)
                        WITH (method = {method});
            INSERT INTO t SELECT id + 1000, v + v FROM t WHERE id < 200;
            INSERT INTO t VALUES (-1, NULL), (-2, array_fill(0, '{{20}}')::{type})""")
        distance = f"v {operator} {q}"
        ids = vdb.nearest("t", distance, None, recall=1)
        vdb.nearest("t", distance, 30, recall=1 if method == "exact" else 0.8)
        vdb.nearest("t WHERE id % 50 = 0", distance)
        at = vdb.value(f"SELECT {distance} FROM t WHERE id = {ids[40]}")
        for comparison in ("<", "<="):
            query = f"SELECT id FROM t WHERE {distance} {comparison} {at!r} ORDER BY id"
            with vdb.settings({"enable_seqscan": "off"}):
                assert vdb.sql(query) == vdb.scanned(query)
        assert len(vdb.sql(f"SELECT pushidx.vector_candidates('t_v', {q}::{type}, 5)")) == 5
        refused(vdb, f"SELECT id FROM t ORDER BY v {operator} '[1,2]' LIMIT 1", "dimension")
        vdb.verify()
        vdb.sql("DROP INDEX t_v; DELETE FROM t WHERE id NOT BETWEEN 0 AND 999")
