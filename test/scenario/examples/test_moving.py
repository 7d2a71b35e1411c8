"""What docs/migrating.md claims, checked on its own SQL."""

import json
import re
import subprocess

import pytest

from client import BAD_ARGUMENT, NO_SUCH_OBJECT, describe, fails, until
from staging import SOURCE


def blocks(heading):
    """The SQL blocks of the page's section with that heading, except those marked as not run."""
    sections = (SOURCE / "docs/migrating.md").read_text().split("\n## ")
    section, = (text for text in sections if text.startswith(heading + "\n"))
    return re.findall(r"(?<!-->\n)^```sql\n(.*?)^```$", section, re.M | re.S)


def psql(db, script):
    """Some of these statements cannot share a transaction."""
    return subprocess.check_output(
        [db.server.bin("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", db.server.dsn(db.name)],
        input=script, text=True)


def scanned(db, query):
    db.sql("SET enable_indexscan = off; SET enable_bitmapscan = off")
    assert "Seq Scan" in plan(db, query)
    rows = db.column(query)
    db.sql("RESET enable_indexscan; RESET enable_bitmapscan")
    return rows


def plan(db, query, options="COSTS off"):
    return "\n".join(db.column(f"EXPLAIN ({options}) {query}"))


@pytest.fixture
def pgvector(db):
    if not db.sql("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("pgvector is not installed")


def test_from_pgvector_and_back(db, pgvector):
    def search(where="true", limit=10):
        return f"SELECT id FROM items WHERE {where} ORDER BY embedding <=> '[1,2,3]' LIMIT {limit}"

    def check_pgvector():
        assert "items_hnsw" in plan(db, search("category < 5"))
        with db.conn.transaction():
            db.sql("SET LOCAL hnsw.ef_search = 1000")    # its graph differs from build to build
            assert db.column(search()) == scanned(db, search())
        assert len(db.column(search("category < 5"))) < 10
        assert len(db.column(search(limit=100))) == 40

    def contents():
        return db.sql("SELECT id, category, embedding::text, xmin::text FROM items ORDER BY id")

    def codes_compared(settings):
        db.sql(f"RESET ALL; {settings}")
        return int(re.search(r"Codes Compared: (\d+)", plan(db, search(), "ANALYZE"))[1])

    given, build, switch, back = blocks("From pgvector")
    psql(db, given)
    db.sql("INSERT INTO items VALUES (-1, 0, NULL), (-2, 0, '[0,0,0]'); ANALYZE items")
    before = contents()
    check_pgvector()

    assert float(psql(db, build)) >= 0.95
    assert "Custom Scan (PushidxNearest)" in psql(db, switch)
    for query in search(), search("category < 5"), search(limit=100):
        assert "items_pushidx" in plan(db, query)
        assert db.column(query) == scanned(db, query)
    db.sql("SET enable_seqscan = off")
    assert "items_pushidx" in plan(db, search("category = 0", 100))
    assert db.column(search("category = 0", 100))[40:] == [-2, -1]

    db.sql("RESET enable_seqscan")
    bounded = search("embedding <=> '[1,2,3]' < 0.01")
    assert "PushidxNearest" in plan(db, bounded)
    assert db.column(bounded) == scanned(db, bounded) != []

    narrow = codes_compared("SET hnsw.ef_search = 10")
    assert narrow < codes_compared("") < codes_compared("SET hnsw.ef_search = 200")
    assert codes_compared("SET hnsw.ef_search = 200; SET pushidx.ef_search = 10") == narrow
    db.sql("RESET ALL")

    psql(db, back)
    check_pgvector()
    assert contents() == before


def test_pgvectors_options_and_classes(db, pgvector):
    db.sql("""CREATE EXTENSION pushidx_pgvector CASCADE;
              CREATE TABLE t (v vector(16000));
              INSERT INTO t SELECT array_fill(i, '{16000}') FROM generate_series(1, 4) i;
              CREATE INDEX t_v ON t USING pushidx (v vector_l2_ops) WITH (lists = 2)""")
    info, = db.rows_from("index_info", "t_v")
    assert (info.method, info.dims, info.lists) == ("ivf", 16000, 2)
    for column in "v", "v vector_l1_ops":
        with fails(NO_SUCH_OBJECT, "operator class"):
            db.sql(f"CREATE INDEX ON t USING pushidx ({column})")


class Listener:
    def __init__(self, session):
        self.session, self.heard = session, []
        session.conn.add_notify_handler(lambda note: self.heard.append(note.payload))

    def hear(self):
        """The payloads so far.  They come in order of commit, so a fence marks their end."""
        self.session.sql(f"LISTEN fence_{self.session.pid}")
        self.session.sql(f"NOTIFY fence_{self.session.pid}, 'fence'")
        until(lambda: self.session.sql("SELECT 1") and "fence" in self.heard)
        end = self.heard.index("fence")
        heard, self.heard = self.heard[:end], self.heard[end + 1:]
        return heard

    def ops(self):
        return [json.loads(payload)["op"] for payload in self.hear()]


def test_from_notify_and_back(db):
    def news():
        db.call("sync")
        return describe(client.peek())

    given, watch, subscribe, drop, ring, back = blocks("From NOTIFY")
    db.sql(given + watch)
    old = Listener(db.connect("alice"))    # who may not read the table
    old.session.sql("LISTEN orders_42")
    client = db.connect()
    first, second = subscribe.splitlines()
    client.sql(first)
    assert describe(client.sql(second)) == "add 1, ready"

    for change, notified, received in (
        ("INSERT INTO orders VALUES (3, 42, 'open', 5)", ["INSERT"], "add 3"),
        ("UPDATE orders SET amount = 6 WHERE id = 3", ["UPDATE"], "edit 3"),
        ("UPDATE orders SET amount = 6 WHERE id = 3", ["UPDATE"], ""),
        ("UPDATE orders SET tenant_id = 42 WHERE id = 2", ["UPDATE"], "add 2"),
        ("UPDATE orders SET tenant_id = 7 WHERE id = 2", [], "remove 2"),
        ("DELETE FROM orders WHERE id = 3", ["DELETE"], "remove 3"),
        ("TRUNCATE orders", [], "reset truncate, ready"),
    ):
        db.sql(change)
        assert (old.ops(), news()) == (notified, received), change

    large = "INSERT INTO orders VALUES (4, 42, repeat('x', 8000), 1)"
    with fails(BAD_ARGUMENT, "payload string too long"):
        db.sql(large)
    db.sql(drop + large)
    assert (old.ops(), news()) == ([], "add 4")

    listener = Listener(db.connect())
    *_, loaded = map(listener.session.sql, ring.splitlines())
    assert [event.op for event in loaded] == ["add", "ready"]
    db.call("sync")
    listener.hear()
    db.sql("UPDATE orders SET status = 'open'")
    assert set(until(listener.hear)) == {""}
    assert describe(listener.session.peek("tenant_42")) == news() == "edit 4"

    db.sql(back)
    db.sql("DELETE FROM orders")
    assert (old.ops(), news()) == (["DELETE"], "end unwatch")
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 'orders'") == "d"
