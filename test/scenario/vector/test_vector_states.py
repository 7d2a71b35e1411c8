"""Saved states: export_state(), WITH (state = ...), dumps, privileges and damage."""

import random
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

from client import fails
from vectors import (PROFILE_DIMS, TORTURE, approximate_methods, every_metric, every_profile,
                     literal, meanwhile, ordinary)

BASE = ordinary(3000, PROFILE_DIMS)
QUERIES = ordinary(20, PROFILE_DIMS, seed=1)
DISTANCE = f"v <-> {literal(QUERIES[0])}"


@pytest.fixture(autouse=True)
def no_states(vdb):
    vdb.sql("DELETE FROM pushidx.index_states")


def export(db, name="saved"):
    db.call("export_state", "t_v", name)


def adopt(db, method, metric="l2", options=""):
    """Build t_v from the state, and return the warnings that this gave."""
    db.warnings.clear()
    db.index(method, metric, ", ".join(filter(None, ["state = 'saved'", options])))
    db.verify()
    assert db.info().adopted == (not db.warnings)
    return " ".join(db.warnings)


def shuffle(db):
    db.sql("""DROP INDEX t_v; CREATE TABLE u AS SELECT * FROM t ORDER BY md5(id::text);
              DROP TABLE t; ALTER TABLE u RENAME TO t""")


@every_profile
@every_metric
def test_an_index_comes_back_as_it_was(vdb, metric, method):
    vdb.table(np.vstack([BASE[:600], BASE[:50], BASE[:3] * 0]))
    vdb.index(method, metric, "seed = 'other'" + ", m = 5" * ("hnsw" in method))
    vdb.insert(BASE[500:900], range(1000, 1400))
    vdb.sql("INSERT INTO t VALUES (-1, NULL); DELETE FROM t WHERE id % 4 > 0")
    vdb.sql("VACUUM t")
    vdb.insert(BASE[900:1000], range(2000, 2100))
    vdb.sql("DELETE FROM t WHERE id = 2000")
    vdb.sql("VACUUM t")  # adopting, too, would remove a former entry that has lost its row
    before = vdb.info()._replace(adopted=True), vdb.fingerprint()
    export(vdb)
    shuffle(vdb)
    assert adopt(vdb, method, metric) == ""
    assert (vdb.info(), vdb.fingerprint()) == before


@every_profile
@pytest.mark.parametrize("kept", [0, 200, 1000, 1900])
def test_rows_added_are_inserted_and_rows_gone_are_skipped(vdb, kept, method):
    vdb.table(BASE[:2000])
    vdb.index(method)
    centroids = vdb.column("SELECT centroid FROM pushidx.centroids('t_v')")
    export(vdb)
    vdb.sql(f"DELETE FROM t WHERE id >= {kept}")
    vdb.insert(BASE[2000:2100], range(2000, 2100))
    shuffle(vdb)
    assert adopt(vdb, method) == ""
    assert vdb.info().drift == 2000 - kept + 100 * ("hnsw" not in method)
    assert vdb.column("SELECT centroid FROM pushidx.centroids('t_v')") == centroids
    ids = [*range(kept), *range(2000, 2100)]
    assert vdb.recall("l2", BASE[ids], QUERIES, ids) >= 0.95

    vdb.sql("CALL pushidx.refit('t_v')")
    refitted = vdb.fingerprint()
    assert (vdb.info().adopted, vdb.info().drift) == (False, 0)
    vdb.index(method)
    assert vdb.fingerprint() == refitted


@every_profile
def test_wide_vectors_an_unfitted_index_and_an_empty_table(vdb, method):
    vdb.table(BASE[:0])
    vdb.index(method)
    export(vdb)
    assert "no vectors" in adopt(vdb, method)
    vdb.insert(ordinary(20, 9000))
    before = vdb.fingerprint()
    export(vdb)
    assert adopt(vdb, method) == "" and vdb.fingerprint() == before
    vdb.sql("TRUNCATE t")
    vdb.insert(ordinary(12, 9000))
    vdb.verify()
    assert vdb.info().adopted and vdb.info().vectors == 12


@pytest.mark.skipif(sys.byteorder != "little", reason="digests follow the byte order")
def test_digests_do_not_change(vdb):
    """Saved states know rows by them.  If they must change, so must STATE_VERSION."""
    vdb.sql("""CREATE TABLE t (v real[]);
               INSERT INTO t VALUES ('{2,0}'), ('{3,4}'), ('{0,1}'), ('{-5,0}'), ('{0,0}');
               CREATE INDEX by_angle ON t USING pushidx (v); INSERT INTO t VALUES ('{0,-1}')""")
    assert vdb.fingerprint("by_angle") == "936dea3acd09a7fa"


def test_a_state_in_several_parts(vdb):
    vdb.sql("""CREATE UNLOGGED TABLE t AS
               SELECT id, ARRAY[id]::real[] AS v FROM generate_series(1, 270000) id""")
    vdb.index("exact")
    before = vdb.fingerprint()
    export(vdb)
    assert vdb.column("SELECT part FROM pushidx.index_states ORDER BY 1") == [0, 1]
    rebuild = "ALTER INDEX t_v SET (state = 'saved'); REINDEX INDEX t_v"
    vdb.sql(rebuild)
    assert vdb.info().adopted and vdb.fingerprint() == before
    vdb.sql("DELETE FROM t WHERE id > 10")
    with vdb.settings({"maintenance_work_mem": "2MB"}):
        vdb.sql(rebuild)
    vdb.sql(f"DELETE FROM pushidx.index_states WHERE part = 1; {rebuild}")
    memory, cut = vdb.warnings
    assert "maintenance_work_mem of 6 MB" in memory and "ends too soon" in cut


@approximate_methods
def test_an_export_beside_writers_and_vacuum(vdb, method):
    vdb.table(BASE[:500])
    vdb.index(method)
    writer, cleaner = vdb.connect(), vdb.connect()

    def write(turn):
        writer.insert(BASE[turn * 7 % 2990:][:10], range(500 + 10 * turn, 510 + 10 * turn))
        writer.sql("DELETE FROM t WHERE id < %s", 10 * turn)

    with meanwhile(vdb, write, lambda _: cleaner.sql("VACUUM (INDEX_CLEANUP ON, TRUNCATE off) t")):
        for number in range(100 if TORTURE else 10):
            export(vdb, f"state {number}")
    for name in vdb.column("SELECT name FROM pushidx.index_states"):
        vdb.index(method, options=f"state = '{name}'")
        assert vdb.info().adopted, vdb.warnings
        vdb.verify()
        vdb.nearest("t", DISTANCE)


def test_a_state_that_will_not_do_gives_a_warning_and_a_fresh_fit(vdb):
    vdb.table(BASE[:300])
    vdb.index("hnsw")
    fresh = vdb.fingerprint()
    assert "does not exist" in adopt(vdb, "hnsw") and vdb.fingerprint() == fresh
    export(vdb)
    assert 'method "hnsw"' in adopt(vdb, "ivf")
    assert "another distance" in adopt(vdb, "hnsw", "ip")
    for name, other in ("m", 8), ("ef_construction", 10), ("seed", "x"), ("profile", "small"):
        assert f'option "{name}"' in adopt(vdb, "hnsw", options=f"{name} = {other}")
    assert adopt(vdb, "hnsw", options="m = 24, seed = 't_v'") == ""

    vdb.index("ivf", options="lists = 400")
    export(vdb)
    assert 'option "lists"' in adopt(vdb, "ivf", options="lists = 9")
    assert adopt(vdb, "ivf", options="lists = 400") == ""
    vdb.sql("DROP INDEX t_v; UPDATE t SET v = v[1:5]")
    vdb.sql("VACUUM t")
    assert f"{PROFILE_DIMS} dimensions" in adopt(vdb, "ivf")
    for name in ("", "x" * 1001, None):
        with fails("22023"):
            export(vdb, name)


def test_a_state_is_its_owners_alone(vdb):
    count = "SELECT count(*) FROM pushidx.index_states"
    vdb.table(BASE[:100])
    vdb.index("ivf")
    export(vdb)
    vdb.sql("GRANT ALL ON t TO alice; GRANT CREATE ON SCHEMA public TO alice")
    with vdb.settings({"role": "alice"}):
        for statement in ("SELECT pushidx.export_state('t_v', 'mine')",
                          "INSERT INTO pushidx.index_states VALUES ('x', 'alice', 0, now(), '')",
                          "UPDATE pushidx.index_states SET owner = 'alice'"):
            with fails("42501"):
                vdb.sql(statement)
        assert vdb.value(count) == 0
        vdb.sql("DELETE FROM pushidx.index_states")
    assert vdb.value(count) == 1

    # Not even a superuser hands it to another's table; and the name is free for that other.
    vdb.sql("ALTER TABLE t OWNER TO alice")
    assert "does not exist" in adopt(vdb, "ivf")
    export(vdb)
    with vdb.settings({"role": "alice"}):
        assert vdb.value(count) == 1 and adopt(vdb, "ivf") == ""
        vdb.sql("DELETE FROM pushidx.index_states")
    assert vdb.column("SELECT owner::text FROM pushidx.index_states") == ["postgres"]


@pytest.mark.parametrize("runs", [
    [[]], [["-j2", "--section=pre-data", "--section=data"], ["-j2", "--section=post-data"]],
    [["--section=pre-data"], ["--data-only", "--disable-triggers"], ["--section=post-data"]]],
    ids=["serial", "parallel", "without_triggers"])
def test_dump_and_restore(vdb, runs, tmp_path):
    def run(program, *arguments):
        done = subprocess.run([vdb.server.bin(program), *arguments], capture_output=True,
                              env=vdb.server.environment())
        assert (done.returncode, done.stderr) == (0, b"")

    def describe(db):
        return [(db.fingerprint(name), *db.rows_from("index_info", name)[0]._replace(adopted=None))
                for name in names]

    names = "hnsw", "ivf", "exact"
    vdb.table(BASE[:300])
    for name in names:
        vdb.sql(f"CREATE INDEX {name} ON t USING pushidx (v) WITH (method = {name})")
    vdb.insert(BASE[300:400], range(300, 400))
    for name in names:
        vdb.sql(f"""SELECT pushidx.export_state('{name}', '{name}');
                    ALTER INDEX {name} SET (state = '{name}')""")
    run("pg_dump", "-Fc", "-f", tmp_path / "dump", "postgres")
    vdb.sql("CREATE DATABASE restored")
    for options in runs:
        run("pg_restore", "-d", "restored", *options, tmp_path / "dump")
    restored = vdb.connect(dbname="restored")
    assert describe(restored) == describe(vdb)
    assert all(restored.rows_from("index_info", name)[0].adopted for name in names)
    restored.conn.close()
    vdb.sql("DROP DATABASE restored")


def test_a_role_dumps_and_restores_its_own_states(vdb):
    def dump(role):
        done = subprocess.run([vdb.server.bin("pg_dump"), f"--role={role}", "--data-only",
                               "--exclude-table-data=pushidx.(durable|rule)_*", "-Tpublic.t",
                               "postgres"],
                              capture_output=True, text=True, env=vdb.server.environment())
        assert (done.returncode, done.stderr) == (0, "")
        return re.search(r"(?ms)^COPY pushidx.dumped_states .*?;\n(.*?)^\\\.$", done.stdout)[1]

    def restore(role, rows):
        vdb.warnings.clear()
        with vdb.settings({"role": role, "row_security": "off"}):
            with vdb.conn.cursor().copy("COPY pushidx.dumped_states FROM STDIN") as copy:
                copy.write(rows)
        assert vdb.sql("TABLE pushidx.dumped_states") == []
        return vdb.sql(states), " ".join(vdb.warnings)

    states = "SELECT * FROM pushidx.index_states ORDER BY name"
    vdb.table(BASE[:10])
    vdb.index("ivf")
    export(vdb, "not_hers")
    vdb.sql("ALTER TABLE t OWNER TO alice")
    export(vdb)
    both, hers, everyones = vdb.sql(states), dump("alice"), dump("postgres")
    assert "saved\talice" in hers and "not_hers" not in hers

    vdb.sql("DELETE FROM pushidx.index_states")
    assert restore("alice", hers) == (both[1:], "")
    restored, warning = restore("alice", everyones)
    assert restored == both[1:] and "lack the privileges" in warning
    restored, warning = restore("postgres", hers.replace("\talice", "\tnobody") + everyones)
    assert restored == both and '"nobody", does not exist' in warning
    assert adopt(vdb, "ivf") == ""

    for row, code in (("'', 'alice', 0, now(), ''", "22023"),
                      ("'x', 'alice', -1, now(), ''", "22023"),
                      ("'x', 'alice', 0, now(), repeat('x', 5000000)::bytea", "22023"),
                      ("'x', NULL, 0, now(), ''", "23502")):
        with fails(code):
            vdb.sql(f"INSERT INTO pushidx.dumped_states VALUES ({row})")
    with fails("39P01"), vdb.conn.transaction():
        vdb.sql("""CREATE TRIGGER misplaced BEFORE INSERT ON t FOR EACH ROW
                       EXECUTE FUNCTION pushidx_internal.restore_state();
                   INSERT INTO t VALUES (1)""")


def crc_table():
    table = np.arange(256, dtype="u4")
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * np.uint32(0x82F63B78)
    return table.tolist()


def sealed(body, table=crc_table()):
    """With its CRC-32C, so that only the reader's other checks stand in the way."""
    crc = 0xFFFFFFFF
    for byte in body:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    return bytes(body) + struct.pack("=I", crc ^ 0xFFFFFFFF)


def mutate(rng, state):
    data = bytearray(state)
    at = rng.randrange(rng.choice([64, len(data), len(data)]))
    match rng.randrange(5):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1 | 2:
            word = rng.choice([0, 1, 2, rng.randrange(70), 16000, 2 ** 31, 2 ** 32 - 1, 0x7FC00000])
            data[at - at % 4:at - at % 4 + 4] = struct.pack("=I", word)
        case 3:
            data[at:at + rng.choice([4, 12, 100, len(data)])] = b""
        case 4:
            data[at:at] = data[at:at + rng.choice([4, 12, 100])]
    return bytes(data)


@pytest.mark.torture
@every_profile
def test_fuzzed_states(vdb, method):
    rng = random.Random(method)
    dims = PROFILE_DIMS if "small" in method else 4
    vdb.table(np.vstack([BASE[:50, :dims], BASE[:10, :dims]]))
    vdb.index(method, options="m = 2" * ("hnsw" in method))
    export(vdb)
    state = vdb.value("SELECT data FROM pushidx.index_states")
    assert sealed(state[:-4]) == state
    vdb.sql("DELETE FROM t WHERE id % 7 = 0; ALTER INDEX t_v SET (state = 'saved')")
    vdb.sql("SET enable_seqscan = off")
    search = f"SELECT v FROM t ORDER BY v <-> {literal(QUERIES[0, :dims])} LIMIT 60"
    truth = vdb.scanned(search)
    outcomes = set()
    for turn in range(10_000 if TORTURE else 200):
        honest = turn % 4 == 0
        data = mutate(rng, state) if honest else sealed(mutate(rng, state[:-4]))
        vdb.warnings.clear()
        vdb.sql("UPDATE pushidx.index_states SET data = %s", data)
        vdb.sql("REINDEX INDEX t_v; SELECT pushidx.check_index('t_v')")
        assert vdb.sql(search) == truth
        assert vdb.info().adopted == (not vdb.warnings)
        assert not honest or data == state or "is damaged" in vdb.warnings[0]
        outcomes.add(tuple(vdb.warnings))
    assert len(outcomes) > 6 and () in outcomes
