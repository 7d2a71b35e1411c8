"""What searches and VACUUM do to shared buffers, and what dead rows cost."""

import psycopg
import pytest

from vectors import every_method, fault, literal, ordinary

BASE = ordinary(600, 16)
DISTANCE = f"v <-> {literal(BASE[0] + 0.5)}"
SEARCH = f"SELECT id FROM t ORDER BY {DISTANCE} LIMIT 10"


def blocks_used(db, query):
    """The blocks of t and t_v that a query uses: both by EXPLAIN, then each by pg_statio."""
    counts = """SELECT pg_stat_get_xact_blocks_fetched('t'::regclass) AS heap,
                       pg_stat_get_xact_blocks_fetched('t_v'::regclass) AS index"""
    with db.settings({"enable_seqscan": "off", "enable_bitmapscan": "off"}), db.conn.transaction():
        before = db.sql(counts)[0]
        plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT json) {query}")[0]["Plan"]
        after = db.sql(counts)[0]
    return (plan["Shared Hit Blocks"] + plan["Shared Read Blocks"],
            after.heap - before.heap, after.index - before.index)


def test_statistics_count_every_block_of_a_search(vdb):
    vdb.table(BASE)
    vdb.index("hnsw")
    vdb.indexed(SEARCH)
    explained, heap, index = blocks_used(vdb, SEARCH)
    assert index > 100 and abs(heap + index - explained) <= 5


@every_method
def test_only_the_first_search_looks_for_dead_rows(vdb, method):
    vdb.table(BASE, "TEMP")  # so that no other session's snapshot keeps its rows alive
    vdb.index(method)
    within = f"SELECT id FROM t WHERE {DISTANCE} < 1e9"
    for query, gone in (SEARCH, "id >= 100"), (within, "id >= 10"):
        vdb.sql(f"DELETE FROM t WHERE {gone}")
        first, second = (blocks_used(vdb, query)[1] for _ in range(2))
        assert second < first
        vdb.nearest("t", DISTANCE)
        vdb.verify()

    with vdb.conn.transaction(force_rollback=True):
        vdb.sql("DELETE FROM t")
        assert vdb.indexed(SEARCH) == []
    vdb.nearest("t", DISTANCE, None, recall=1)
    vdb.sql("VACUUM t")
    assert vdb.info().vectors == 10
    vdb.insert(BASE[10:], range(10, 600))
    vdb.nearest("t", DISTANCE, None, recall=1)
    vdb.verify()


@every_method
def test_the_marks_that_one_page_sets_do_not_reorder_the_next(vdb, method):
    vdb.table(BASE[:10].repeat(30, axis=0), "TEMP")
    vdb.index(method)
    vdb.sql("DELETE FROM t WHERE id % 3 = 0")
    pages = [row.id for at in range(0, 100, 10) for row in vdb.indexed(f"{SEARCH} OFFSET {at}")]
    assert len(set(pages)) == 100


def test_a_row_that_takes_a_failed_inserts_slot_is_not_marked_dead(vdb):
    """The cursor meets the failed insert's node before the new row has replaced it."""
    vdb.tolerated.append("fault point")
    vdb.table(BASE[:50], "TEMP")
    vdb.index("ivf")
    far = BASE[:1] + 100
    with fault(vdb.server, "fail_insert_node"), pytest.raises(psycopg.Error, match="fault point"):
        vdb.insert(far, [50])

    everything = f"SELECT id FROM t ORDER BY {DISTANCE}"
    with vdb.settings({"enable_seqscan": "off"}), vdb.conn.transaction():
        vdb.sql(f"DECLARE c CURSOR FOR {everything}; FETCH 1 FROM c")
        vdb.insert(far, [50])
        assert len(vdb.sql("FETCH ALL FROM c")) == 49
    assert len(vdb.indexed(everything)) == 51
    vdb.verify()
