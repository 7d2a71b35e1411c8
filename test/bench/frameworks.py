"""make bench-frameworks: the recipes of docs/migrating.md, through the frameworks' own clients.

Each framework gets a database with pgvector's index, and a copy to which its recipe is applied.
The two are searched in turns.  A wrong answer or a recipe that does not work is an error.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import vector_data
from bench.framework_clients import CLIENTS, K, Client, Filter
from bench.samples import turns
from bench.vector_data import Array, DataSet
from cluster import Cluster, Connection, run_program, value, wait_until
from staging import SOURCE, pg_config

PACKAGES = ("langchain-postgres==0.0.19", "llama-index-vector-stores-postgres==0.9.0",
            "pgvector-haystack==8.1.2")
VENV = vector_data.CACHE / "frameworks-venv"
SETTINGS = {
    "shared_preload_libraries": "pg_stat_statements",
    "pg_stat_statements.track_planning": "on",
    "shared_buffers": "1GB",
    "maintenance_work_mem": "400MB",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    "autovacuum": "off",
    "max_wal_size": "8GB",
    # Without this, pgvector returns too few rows under a filter.
    "hnsw.iterative_scan": "relaxed_order",
}
ROWS = 50_000
QUERIES = 60
ROUNDS = 3
LEAST_RECALL = 0.95

# The recipes make a filter column of the tenant, and of no other field.
FILTERS: dict[str, Filter] = {"none": {}, "50%": {"lang": "en"}, "10%": {"year": 2003},
                              "1%, a filter column": {"tenant": "t7"}}
PEER, OURS = "before", "after"  # the databases


@dataclass
class Tally:
    seconds: float = 0
    server_ms: float = 0
    hits: int = 0


def enter_venv() -> None:
    """Install the clients, and run this program again where it can import them."""
    if Path(sys.prefix) == VENV:
        return
    if not (VENV / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
    subprocess.run([VENV / "bin/pip", "install", "-q", *PACKAGES], check=True)
    python = str(VENV / "bin/python")
    os.execv(python, [python, "-B", "-u", "-m", "bench.frameworks", *sys.argv[1:]])


def require(condition: object, failure: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {failure}")


def read_recipe(title: str, language: str) -> str:
    guide = (SOURCE / "docs/migrating.md").read_text()
    section = re.split(r"\n#{2,4} ", guide.split(f"\n#### {title}\n")[1])[0]
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", section, re.DOTALL | re.MULTILINE))


def metadata(row: int) -> Filter:
    return {"lang": ("en", "de")[row % 2], "year": 2000 + row // 2 % 10,
            "tenant": f"t{row // 20 % 100}", "source": f"file{row // 7}.pdf"}


def load_source(conn: Connection, base: Array) -> None:
    conn.execute("""CREATE EXTENSION vector;
                    CREATE TABLE source (id int, embedding vector, metadata jsonb)""")
    with conn.cursor().copy("COPY source FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int4", "bytea", "bytea"])  # the last two are in their types' binary forms
        for row, vector in enumerate(base.astype(">f4")):
            copy.write_row((row, np.array([len(vector), 0], ">i2").tobytes() + vector.tobytes(),
                            b"\1" + json.dumps(metadata(row)).encode()))


def disconnect(conn: Connection) -> None:
    """End the clients' sessions, which makes them report their statistics."""
    clients = f"""FROM pg_stat_activity WHERE datname IN ('{PEER}', '{OURS}')
                  AND backend_type = 'client backend'"""
    conn.execute(f"SELECT pg_terminate_backend(pid) {clients}")
    wait_until(lambda: not value(conn, f"SELECT count(*) {clients}"), "the clients to go")


def prepare(cluster: Cluster, conn: Connection, kind: type[Client]) -> dict[str, Client]:
    """Make the two databases, and return a client of each."""
    conn.execute(f"CREATE DATABASE {PEER} TEMPLATE loaded STRATEGY file_copy")
    kind(cluster.dsn(PEER), None)
    with cluster.connect(PEER) as peer:
        peer.execute(f"""DROP INDEX IF EXISTS {kind.old_index};
                         INSERT INTO {kind.table} {kind.fill} FROM source; DROP TABLE source""")
        peer.execute(f"""ALTER TABLE {kind.table} SET (parallel_workers = 8);
                         CREATE INDEX {kind.old_index} ON {kind.table}
                             USING hnsw (embedding vector_cosine_ops)""")
        peer.execute("VACUUM ANALYZE")
    disconnect(conn)
    conn.execute(f"CREATE DATABASE {OURS} TEMPLATE {PEER} STRATEGY file_copy")
    subprocess.run([cluster.bin("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", cluster.dsn(OURS)],
                   input=f"CREATE EXTENSION pushidx_pgvector CASCADE;\n"
                         f"{read_recipe(kind.title, 'sql')}",
                   env=dict(os.environ, PGOPTIONS="-c client_min_messages=warning"),
                   text=True, check=True)
    return {PEER: kind(cluster.dsn(PEER), ""),
            OURS: kind(cluster.dsn(OURS), read_recipe(kind.title, "python"))}


def measure(stats: Connection, clients: dict[str, Client], data: DataSet,
            where: Filter) -> dict[str, Tally]:
    """Search for each query once in each database, after a few searches to warm up."""
    passes = np.array([where.items() <= metadata(row).items() for row in range(len(data.base))])
    truth = data.nearest(data.queries, K, passes)
    tallies = {name: Tally() for name in clients}
    for turn, name in enumerate(turns(list(clients), ROUNDS + 1)):
        part = range(turn // len(clients) - 1, QUERIES, ROUNDS)
        vectors = [data.queries[n].tolist() for n in part]
        stats.execute("SELECT pg_stat_statements_reset()")
        start = time.perf_counter()
        answers = [clients[name].search(vector, where) for vector in vectors]
        if part.start < 0:
            continue
        tallies[name].seconds += time.perf_counter() - start
        tallies[name].server_ms += value(stats, """
            SELECT sum(total_plan_time + total_exec_time) FROM pg_stat_statements
            WHERE query ~ '<=>|match_documents' AND query !~ 'pg_stat_statements'""")
        for n, found in zip(part, answers):
            tallies[name].hits += len({*found} & {*truth[n]})
            if name == OURS:
                scores = vector_data.unit(data.base[found]) @ data.queries[n]
                require(len({*found}) == K and passes[found].all() and max(np.diff(scores)) < 1e-5,
                        f"{found} are not {K} rows that pass {where}, in order")
    return tallies


def check_indexes(cluster: Cluster, kind: type[Client], searches: int) -> None:
    with cluster.connect(OURS) as conn:
        found = conn.execute("""SELECT amname, idx_scan FROM pg_stat_user_indexes
                                JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
                                WHERE amname IN ('pushidx', 'hnsw', 'ivfflat')""").fetchall()
    require(len(found) == 1 and found[0][0] == "pushidx" and found[0][1] >= searches,
            f"after {searches} searches by {kind.title}, the indexes and their scans are {found}")


def run_framework(cluster: Cluster, stats: Connection, kind: type[Client], data: DataSet) -> None:
    clients = prepare(cluster, stats, kind)
    for label, where in FILTERS.items():
        tallies = measure(stats, clients, data, where)
        ours, peer = tallies[OURS], tallies[PEER]
        recall = ours.hits / QUERIES / K
        print(f"| {kind.title} | {label} "
              f"| {QUERIES / ours.seconds:,.0f} / {QUERIES / peer.seconds:,.0f} "
              f"| {ours.server_ms / QUERIES:.2f} / {peer.server_ms / QUERIES:.2f} "
              f"| {recall:.3f} / {peer.hits / QUERIES / K:.3f} "
              f"| {'met' if ours.server_ms < peer.server_ms else 'MISSED'} |")
        require(recall >= LEAST_RECALL, f"the recall is below {LEAST_RECALL}")
    disconnect(stats)
    check_indexes(cluster, kind, len(FILTERS) * (QUERIES + len(range(-1, QUERIES, ROUNDS))))
    for name in clients:
        stats.execute(f"DROP DATABASE {name}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-frameworks ARGS=")
    parser.add_argument("--only", choices=CLIENTS, action="append", help="just this framework")
    parser.add_argument("--scale", type=float, default=1, help=f"1 is {ROWS:,} rows")
    args = parser.parse_args()
    if not 0.1 <= args.scale <= 2:
        parser.error("--scale must be from 0.1 to 2")
    if not Path(pg_config("--sharedir"), "extension/vector.control").exists():
        raise SystemExit("The server that PG_CONFIG names lacks pgvector.  Unset it to get one.")
    enter_venv()
    data = vector_data.load("wordnet")
    data.base, data.queries = data.base[:int(ROWS * args.scale)], data.queries[:QUERIES]

    with Cluster(SETTINGS, preload=False) as cluster, cluster.connect() as stats:
        stats.execute("CREATE EXTENSION pg_stat_statements")
        stats.execute("CREATE DATABASE loaded")
        with cluster.connect("loaded") as conn:
            load_source(conn, data.base)
        print(f"{pg_config('--version')}; {len(data.base):,} WordNet glosses.  Each pair is "
              "pushidx / pgvector.\n")
        print("| framework | filter | searches/s | ms in the server | recall | faster there |\n"
              "|---|---|--:|--:|--:|---|")
        for name in args.only or CLIENTS:
            run_framework(cluster, stats, CLIENTS[name], data)
    return 0


if __name__ == "__main__":
    run_program(main)
