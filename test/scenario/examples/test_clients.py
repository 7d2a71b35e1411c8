"""The programs in docs/examples/clients, and what docs/clients.md says of their drivers."""

import asyncio
import hashlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import asyncpg
import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cluster import Cluster
from conftest import SETTINGS
from staging import SOURCE
from vectors import distances, literal, ordinary

PROGRAMS = SOURCE / "docs/examples/clients"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pushidx"
DRIVERS = "psycopg", "psycopg-text", "psycopg-binary", "asyncpg", "node", "jdbc"
PASSWORD = secrets.token_hex()

BASE = ordinary(900, 16)
QUERIES = ordinary(12, 16, seed=1)    # psycopg and JDBC prepare a statement after five uses
K = 7
BIG = 2 ** 53    # from here on, a double cannot tell neighbours apart
STATUS = 'o\'pen, "%s" \\ {$1?}'


class LoopbackCluster(Cluster):
    """JDBC has no Unix sockets, so this one listens on loopback too, and there asks a password."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        super().__init__(SETTINGS | {"listen_addresses": "127.0.0.1", "port": self.port},
                         initdb_args=["--auth-host=scram-sha-256"])

    def dsn(self, *args, **named):
        return make_conninfo(super().dsn(*args, **named), port=self.port)


@pytest.fixture(scope="module")
def server():
    with LoopbackCluster() as cluster:
        with cluster.connect() as conn:
            conn.execute(f"CREATE EXTENSION pushidx; CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
        with cluster.connect("template1") as conn:
            conn.execute("CREATE DATABASE ready_made TEMPLATE postgres ALLOW_CONNECTIONS false")
        yield cluster


@pytest.fixture
def env(db):
    """The examples' tables, and the environment in which a program connects as a plain user."""
    db.sql((PROGRAMS / "schema.sql").read_text())
    db.sql("GRANT SELECT ON orders, docs TO app; GRANT CREATE ON SCHEMA public TO app")
    return dict(os.environ, PGHOST="127.0.0.1", PGPORT=db.server.port, PGDATABASE=db.name,
                PGUSER="app", PGPASSWORD=PASSWORD)


def cached(name, fill):
    """A directory in the cache, which is there only once fill() has succeeded on it."""
    if not (CACHE / name).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fill(Path(scratch, name))
            with suppress(OSError):    # another process was quicker
                Path(scratch, name).rename(CACHE / name)
    return CACHE / name


def unpack_node_pg(root):
    """apt cannot install these beside a Node.js that is not Debian's, though they run on it."""
    subprocess.run(["apt-get", "download", "-qq", "node-pg", "node-split2"], cwd=root.parent,
                   check=True)
    for package in root.parent.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)


def make_venv(venv):
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/python", "-m", "pip", "install", "-q", "--no-compile",
                    "-r", REQUIREMENTS], check=True)


def node():
    root = Path("/")
    if not (root / "usr/share/nodejs/pg").exists():
        root = cached("node-pg", unpack_node_pg)
    return ["env", f"NODE_PATH={root / 'usr/share/nodejs'}", "node"]


@pytest.fixture(scope="module", params=DRIVERS)
def program(request, tmp_path_factory):
    """The command that starts a driver's example."""
    driver, _, format = request.param.partition("-")
    if driver == "node":
        return [*node(), PROGRAMS / "with_pg.js"]
    if driver == "jdbc":
        classes = tmp_path_factory.mktemp("classes")
        subprocess.run(["javac", "-Xlint", "-Werror", "-J-XX:TieredStopAtLevel=1", "-d", classes,
                        PROGRAMS / "WithJdbc.java"], check=True)
        return ["java", "-XX:TieredStopAtLevel=1", "-cp",
                f"/usr/share/java/postgresql.jar:{classes}", "WithJdbc"]
    if not format:
        return [sys.executable, PROGRAMS / f"with_{driver}.py"]
    # The same program, with every parameter and result in one format.
    source = (PROGRAMS / "with_psycopg.py").read_text()
    assert "%s" in source and "cursor()" in source
    return [sys.executable, "-c", source.replace("%s", f"%{format[0]}")
            .replace("cursor()", f"cursor(binary={format == 'binary'})")]


@contextmanager
def running(command, env):
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def feed(command, env, vectors):
    lines = "".join(" ".join(map(repr, vector)) + "\n" for vector in vectors.tolist())
    return subprocess.check_output(command, env=env, input=lines, text=True).splitlines()


def next_rows(process):
    return [dict(row, id=int(row["id"])) for row in json.loads(process.stdout.readline())]


def test_each_line_is_what_the_query_returns(db, env, program):
    def expected():
        return db.column("""SELECT to_jsonb(orders) - 'tenant_id' FROM orders
                            WHERE tenant_id = 42 AND status = %s ORDER BY amount DESC, id""",
                         STATUS)

    status = db.literals([STATUS])
    db.sql(f"""INSERT INTO orders VALUES ({BIG}, 42, {status}, 1), ({BIG + 1}, 42, {status}, 2),
                                         (1, 42, 'closed', 3), (2, 7, {status}, 4)""")
    with running([*program, "follow", "42", STATUS], env) as process:
        assert next_rows(process) == expected() and len(expected()) == 2
        for change in (
            f"UPDATE orders SET amount = 3 WHERE id = {BIG}",
            f"UPDATE orders SET amount = NULL WHERE id = {BIG + 1}",
            f"DELETE FROM orders WHERE id = {BIG}",
            f"UPDATE orders SET status = {status}, tenant_id = 42",
            "UPDATE orders SET id = -id",
            "UPDATE orders SET status = 'closed' WHERE id = -1",
            # More than one receive() returns.
            f"INSERT INTO orders SELECT i, 42, {status}, i FROM generate_series(10, 1200) i",
            f"TRUNCATE orders; INSERT INTO orders VALUES ({2 ** 63 - 1}, 42, {status}, 5)",
            "SELECT pushidx.resend(id) FROM pushidx.subscriptions",
            "DELETE FROM orders",
        ):
            db.sql(change)
            assert next_rows(process) == expected(), change
        db.call("unwatch", "orders")
        assert process.stdout.read() == "" and process.wait() == 0


def test_only_a_ready_without_a_cause_completes_the_rows(db, env, program):
    """A stand-in for receive() gives the events that a program's own channel seldom has."""
    db.sql("""
        CREATE TABLE script AS SELECT op, cause, json_build_object('id', id) AS key,
            CASE op WHEN 'add' THEN -id::float8 END AS rank,
            CASE op WHEN 'add' THEN json_build_object('id', id) END AS new, last_in_xact
        FROM (VALUES ('ready', 'mark', NULL, true), ('add', NULL, 1, false),
                     ('ready', 'boundary', NULL, true), ('ready', 'paced', NULL, true),
                     ('add', NULL, 2, false), ('ready', NULL, NULL, true),
                     ('remove', 'refresh', 1, false), ('add', 'refresh', 3, false),
                     ('ready', 'boundary', NULL, true), ('end', 'unwatch', NULL, true)
             ) events (op, cause, id, last_in_xact);
        ALTER FUNCTION pushidx.receive RENAME TO replaced;
        CREATE FUNCTION pushidx.receive(timeout interval) RETURNS SETOF script
            LANGUAGE sql SECURITY DEFINER AS 'TABLE script'""")
    with running([*program, "follow", "42", "open"], env) as process:
        assert next_rows(process) == [{"id": 2}, {"id": 1}]
        assert next_rows(process) == [{"id": 3}, {"id": 2}]
        assert process.stdout.read() == "" and process.wait() == 0


def check_searches(db, env, program, plans):
    """Row i + 1 holds BASE[i], and is English if i is even."""
    db.sql("ANALYZE" + "".join(
        f"; ALTER ROLE app IN DATABASE {db.name} SET {setting}" for setting in (
            "session_preload_libraries = auto_explain", "auto_explain.log_min_duration = 0",
            f"plan_cache_mode = {plans}")))
    start = db.server.log_size()
    lines = feed([*program, "nearest", "en", str(K)], env, QUERIES)
    log = db.server.log(start)

    assert len(lines) == log.count("Custom Scan (PushidxNearest)") == len(QUERIES)
    if plans == "force_generic_plan":
        assert len(re.findall(r"Filter: .*lang.* = \(*\$1", log)) == len(QUERIES)
    hits = 0
    for line, query in zip(lines, QUERIES):
        found = [int(id) - 1 for id in line.split()]
        truth = distances("cosine", BASE, query)
        truth[1::2] = np.inf
        assert len(set(found)) == K and found == sorted(found, key=truth.__getitem__)
        assert np.isfinite(truth[found]).all()
        hits += len(set(found) & set(np.argsort(truth)[:K]))
    assert hits >= 0.95 * K * len(QUERIES)


def test_prepared_searches_use_the_index(db, env, program):
    db.sql("ALTER INDEX docs_embedding_idx SET (drift_threshold = -1)")
    db.sql("INSERT INTO docs VALUES " + ", ".join(
        f"({i + 1}, '{('en', 'de')[i % 2]}', {literal(vector)})" for i, vector in enumerate(BASE)))
    for plans in "auto", "force_generic_plan":
        check_searches(db, env, program, plans)


def test_sqlalchemy_makes_an_index_and_uses_it(db, env):
    if not db.sql("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("pgvector is not installed")
    db.sql("CREATE EXTENSION pushidx_pgvector CASCADE")
    digest = hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    program = [cached(f"clients-{digest}", make_venv) / "bin/python", "-I",
               PROGRAMS / "with_sqlalchemy.py"]

    feed([*program, "add", "en"], env, BASE)
    assert db.value("SELECT pg_get_indexdef('articles_embedding'::regclass)").endswith(
        "USING pushidx (embedding vector_cosine_ops) WITH (m='16', ef_construction='64')")
    db.sql("UPDATE articles SET lang = 'de' WHERE id % 2 = 0")
    for plans in "auto", "force_generic_plan":
        check_searches(db, env, program, plans)


def test_the_page_shows_the_programs():
    page = (SOURCE / "docs/clients.md").read_text()
    shown = set()
    for section in page.split("\n## "):
        for block in re.findall(r"^```(?!sh\n)\w*\n(.*?)^```$", section, re.M | re.S):
            name = re.search(r"\(examples/clients/(\w+\.\w+)\)", section)[1]
            assert block in (PROGRAMS / name).read_text()
            shown.add(name)
    assert shown == {path.name for path in PROGRAMS.glob("*.*")}


@pytest.fixture
def order(db, env):
    db.sql(f"INSERT INTO orders VALUES ({BIG + 1}, 42, 'open', 1)")


@pytest.mark.parametrize("format", "stb")
def test_psycopg_passes_lists_as_the_page_says(db, order, format):
    def run(query, *args):
        return db.conn.execute(query.replace("%s", f"%{format}"), args, binary=format == "b")

    db.sql("INSERT INTO docs VALUES (1, 'en', '{4,3}'), (2, 'en', '{-4,3}')")
    db.call("watch", "docs")
    plain, listed, similar, bound = (run(f"SELECT pushidx.subscribe({text})", *args).fetchone()[0]
                                     for text, *args in (
        ("%s, %s, %s", "orders", "tenant_id = $1", [42]),
        ("'orders', 'tenant_id = ANY ($1)', ARRAY[%s::text]", [7, 42]),
        ("'docs', 'pushidx.similar(embedding, $1, 0.9)', ARRAY[%s::text]", [3.0, 4.0]),
        ("'orders', bind_on => %s", "tenant_id")))
    run("SELECT pushidx.bind(%s, VARIADIC %s)", bound, [7, 42])
    db.call("sync")
    added = []
    while events := run("SELECT op, subscriptions, key FROM pushidx.receive(timeout => %s)",
                        timedelta(0)).fetchall():
        added += [(id, key["id"]) for op, ids, key in events if op == "add" for id in ids]
    assert sorted(added) == [(plain, BIG + 1), (listed, BIG + 1), (similar, 1), (bound, BIG + 1)]
    with pytest.raises(psycopg.DataError, match="mixed types"):
        run("SELECT pushidx.subscribe('orders', 'id = $1 AND status = $2', %s)", [1, "open"])


def test_psycopg_without_autocommit(db, order):
    def ops():
        return [op for op, in conn.execute("SELECT op FROM pushidx.receive()")]

    with db.server.connect(db.name, autocommit=False) as conn:
        conn.execute("SELECT pushidx.subscribe('orders')")
        assert ops() == []
        conn.commit()
        db.call("sync")
        assert ops() == ["add", "ready"] and ops() == []
        conn.rollback()
        assert ops() == ["add", "ready"]
        conn.commit()
        assert ops() == []


def test_asyncpg_does_as_the_page_says(db, order):
    async def check():
        async with asyncpg.create_pool(host="127.0.0.1", port=db.server.port, database=db.name,
                                       user="app", password=PASSWORD, min_size=1,
                                       max_size=1) as pool:
            subscribe = "SELECT pushidx.subscribe('orders', 'tenant_id = $1', $1)"
            with pytest.raises(asyncpg.DataError, match="expected str"):
                await pool.execute(subscribe, [42])
            await pool.execute(subscribe, ["42"])
            db.call("sync")
            # The subscription has stayed with the connection, and fetchrow() loses its "ready".
            event = await pool.fetchrow("SELECT * FROM pushidx.receive()")
            assert (event["op"], event["tbl"], type(event["lsn"])) == ("add", "orders", int)
            assert json.loads(event["key"]) == {"id": BIG + 1}
            assert await pool.fetch("SELECT * FROM pushidx.receive()") == []
            similar = "SELECT id FROM docs WHERE pushidx.similar(embedding, $1, $2)"
            assert [id for id, in await pool.fetch(similar, [3.0, 4.0], 0.9)] == [1]

    db.sql("INSERT INTO docs VALUES (1, 'en', '{4,3}'), (2, 'en', '{-4,3}')")
    asyncio.run(check())


def test_node_rounds_keys_unless_they_are_taken_as_text(env, order):
    output = subprocess.check_output([*node(), "-e", """(async (client) => {
        await client.connect();
        await client.query("SELECT pushidx.subscribe('orders')");
        const { rows } = await client.query(
            "SELECT *, key->>'id' AS id FROM pushidx.receive(timeout => '30s')");
        console.log(JSON.stringify(rows[0]));
        await client.end();
    })(new (require('pg').Client)())"""], env=env)
    event = json.loads(output)
    assert (event["key"], event["id"]) == ({"id": BIG}, str(BIG + 1))
    assert {type(event["seq"]), type(event["subscriptions"][0]), type(event["lsn"])} == {str}
