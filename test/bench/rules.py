"""make bench-rules: rules beside materialized views of the same joins, printed as Markdown."""

import argparse
import os
import platform
import random
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench import vector_data
from bench.vector_report import number
from bench.vector_server import SETTINGS, load_table
from cluster import Cluster, Connection, run_program, value
from staging import pg_config

ROWS = 100_000
CHANGES = 40
RECALL_SAMPLES = 1000
PEER_SHARE = 20  # pgvector's join is timed on one row in so many, and scaled up

# The density is the same at every size, so a row has as many matches in a small table.
TABLE = """
    CREATE TABLE {name} AS
    SELECT id, (random() * {rows})::int AS n,
           point(random() * sqrt({rows}) / 10, random() * sqrt({rows}) / 10 - 15) AS p,
           ARRAY(SELECT (random() * {rows})::int FROM generate_series(id, id + 3)) AS tags
      FROM generate_series(1, {rows}) id;
    ALTER TABLE {name} ADD PRIMARY KEY (id);
    CREATE INDEX ON {name} (n);
    CREATE INDEX ON {name} USING gist (p);
    CREATE INDEX ON {name} USING gin (tags) WITH (fastupdate = off);
    SELECT pushidx.watch('{name}')"""


class Case(NamedTuple):
    name: str
    column: str
    predicate: str | None
    distance: str
    top_k: int | None = None

    def join(self) -> str:
        select, where = f"dst.id AS dst_id, {self.distance} AS distance", self.predicate or "true"
        if self.top_k is None:
            return f"SELECT src.id AS src_id, {select} FROM a src JOIN b dst ON {where}"
        return f"""SELECT src.id AS src_id, found.* FROM a src, LATERAL (
            SELECT {select} FROM b dst WHERE {where} ORDER BY 2, 1 LIMIT {self.top_k}) found"""


CASES = [
    Case("within", "n", "pushidx.within(src.n, dst.n, 2)", "abs(src.n - dst.n)::float8"),
    Case("near", "p", "pushidx.near(src.p, dst.p, 14)", "pushidx.distance_km(src.p, dst.p)"),
    Case("overlap, top 5", "tags", "pushidx.overlap(src.tags, dst.tags, 0.1)",
         "1 - pushidx.jaccard(src.tags, dst.tags)", 5),
]


def timed(conn: Connection, *statements: str) -> float:
    start = time.perf_counter()
    for statement in statements:
        conn.execute(statement)
    return time.perf_counter() - start


def fill(conn: Connection, *arguments: object) -> float:
    """Seconds from create_rule() until its table is full."""
    conn.execute("SELECT pushidx.sync('1h')")
    start = time.perf_counter()
    conn.execute("SELECT pushidx.create_rule('r', %s, %s, %s, %s, %s::int, %s)", arguments)
    while (state := value(conn, "SELECT state FROM pushidx.rules")) == "building":
        time.sleep(0.02)
    if state == "failed":
        raise RuntimeError(value(conn, "SELECT last_error FROM pushidx.rules"))
    return time.perf_counter() - start


def reflect(conn: Connection, change: Callable[[], str]) -> float:
    """Median seconds from sending a change until a subscriber to the rule's table has it."""
    conn.execute("SELECT pushidx.sync('1h')")
    samples = []
    for _ in range(CHANGES):
        conn.execute("SELECT FROM pushidx.receive(max_events => 1000000)")
        statement = change()
        start = time.perf_counter()
        conn.execute(statement)
        if value(conn, "SELECT count(*) FROM pushidx.receive(timeout => '500ms')"):
            samples.append(time.perf_counter() - start)
        conn.execute("SELECT pushidx.sync()")
    return statistics.median(samples)


def follow_rule(conn: Connection) -> None:
    conn.execute("VACUUM ANALYZE r")
    conn.execute("SELECT pushidx.watch('r')")
    conn.execute("SELECT pushidx.subscribe('r', initial => false)")


def target(what: str, figure: float, bound: str, limit: float) -> str:
    met = figure >= limit if bound == "at least" else figure <= limit
    return f"| {what} | {bound} {limit:,} | {number(figure)} | {'met' if met else 'MISSED'} |"


def measure_exact(conn: Connection, case: Case, rows: int) -> dict[str, float]:
    def move(tbl: str) -> str:
        """Give a row the value of one on the other side, so that its matches change."""
        other = "b" if tbl == "a" else "a"
        return f"""UPDATE {tbl} SET {case.column} = (
            SELECT {case.column} FROM {other} WHERE id = {random.randint(1, rows)})
            WHERE id = {random.randint(1, rows)}"""

    figures = {"CREATE TABLE AS, s": timed(conn, f"CREATE TABLE peer AS {case.join()}")}
    figures["and its two indexes, s"] = timed(
        conn, "ALTER TABLE peer ADD PRIMARY KEY (src_id, dst_id)", "CREATE INDEX ON peer (dst_id)")
    conn.execute(f"DROP TABLE peer; CREATE MATERIALIZED VIEW peer AS {case.join()} WITH NO DATA")
    figures["REFRESH, s"] = timed(conn, "REFRESH MATERIALIZED VIEW peer")
    figures["first fill, s"] = fill(conn, "a", "b", *case[2:], False)
    if value(conn, "(TABLE r EXCEPT TABLE peer) UNION ALL (TABLE peer EXCEPT TABLE r)") is not None:
        raise RuntimeError("the rule's table differs from the join")
    figures["pairs"] = value(conn, "SELECT pairs FROM pushidx.rules")

    follow_rule(conn)
    figures["a src change, ms"] = 1000 * reflect(conn, lambda: move("a"))
    figures["a dst change, ms"] = 1000 * reflect(conn, lambda: move("b"))
    conn.execute(f"""UPDATE b SET {case.column} = a.{case.column} FROM a
                      WHERE a.id = b.id AND b.id % {rows // 100} = 0""")
    figures["100 dst rows and sync(), ms"] = 1000 * timed(conn, "SELECT pushidx.sync('1h')")
    conn.execute("SELECT pushidx.drop_rule('r'); DROP MATERIALIZED VIEW peer")
    return figures


def run_exact(conn: Connection, rows: int) -> list[str]:
    results = {}
    for size in (rows // 10, rows):
        conn.execute("SELECT setseed(0); DROP TABLE IF EXISTS a, b")
        for name in "ab":
            conn.execute(TABLE.format(name=name, rows=size))
        conn.execute("VACUUM ANALYZE")
        results[size] = [measure_exact(conn, case, size) for case in CASES]
        print(f"\n| {size:,} rows a side | {' | '.join(case.name for case in CASES)} |"
              f"\n|---|{'--:|' * len(CASES)}")
        for name in results[size][0]:
            print(f"| {name} | {' | '.join(number(r[name]) for r in results[size])} |")

    targets = []
    for case, figures in zip(CASES, results[rows]):
        slower = max(figures["a src change, ms"], figures["a dst change, ms"])
        targets += [
            target(f"{case.name}: REFRESH / a change to the slower side",
                   1000 * figures["REFRESH, s"] / slower, "at least", 1000),
            target(f"{case.name}: first fill / CREATE TABLE AS",
                   figures["first fill, s"] / figures["CREATE TABLE AS, s"], "at most", 1.5)]
    return targets


def run_approximate(cluster: Cluster, conn: Connection, scale: float) -> list[str]:
    data = vector_data.load("wordnet", scale)
    rows = len(data.base)
    checked = np.arange(0, rows, PEER_SHARE * max(1, rows // RECALL_SAMPLES // PEER_SHARE))
    unit = data.base / np.linalg.norm(data.base, axis=1, keepdims=True)
    truth = {(int(id), int(other)) for id in checked
             for other in np.argpartition(-(unit @ unit[id]), 10)[:11] if other != id}

    def recall(tbl: str) -> float:
        return len(truth & set(conn.execute(f"SELECT src_id, dst_id FROM {tbl}"))) / len(truth)

    conn.execute("DROP TABLE IF EXISTS a, b")
    load_table(cluster, data)
    conn.execute("ALTER TABLE items ADD PRIMARY KEY (id); SELECT pushidx.watch('items')")
    conn.execute("CREATE INDEX peer_index ON items USING hnsw (embedding vector_cosine_ops)")
    figures = {"LATERAL join on pgvector, s": PEER_SHARE * timed(conn, f"""
        CREATE TABLE peer AS SELECT src.id AS src_id, found.* FROM items src, LATERAL (
            SELECT dst.id AS dst_id, dst.embedding <=> src.embedding AS distance FROM items dst
             WHERE dst.id <> src.id ORDER BY 2 LIMIT 10) found WHERE src.id % {PEER_SHARE} = 0""")}
    figures["its recall"] = recall("peer")

    conn.execute("""DROP INDEX peer_index;
                    CREATE INDEX ON items USING pushidx (embedding vector_cosine_ops)""")
    figures["first fill, s"] = fill(conn, "items", "items", None,
                                    "dst.embedding <=> src.embedding", 10, True)
    figures["the rule's recall"] = recall("r")
    follow_rule(conn)
    queries = enumerate(data.queries.tolist(), rows)
    figures["an insert, ms"] = 1000 * reflect(
        conn, lambda: "INSERT INTO items VALUES ({}, 0, '{}')".format(*next(queries)))

    print(f"\n| Approximate top 10 of {rows:,} glosses | |\n|---|--:|")
    for name, figure in figures.items():
        print(f"| {name} | {number(figure)} |")
    return [target("approximate: LATERAL join on pgvector / first fill",
                   figures["LATERAL join on pgvector, s"] / figures["first fill, s"],
                   "at least", 3),
            target("approximate: first fill / an insert",
                   1000 * figures["first fill, s"] / figures["an insert, ms"], "at least", 1000)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-rules ARGS=")
    parser.add_argument("--scale", type=float, default=1, help=f"1 is {ROWS:,} rows a side")
    parser.add_argument("--only", choices=("exact", "approximate"),
                        help="approximate needs pgvector and the vector benchmark's data")
    args = parser.parse_args()
    if not 0.01 <= args.scale <= 1:
        parser.error("--scale must be between 0.01 and 1")

    random.seed(0)
    print(f"{pg_config('--version')}; {platform.machine()}, {os.cpu_count()} cores")
    targets = []
    with Cluster(SETTINGS) as cluster, cluster.connect() as conn:
        conn.execute("CREATE EXTENSION pushidx")
        if args.only != "approximate":
            targets += run_exact(conn, int(ROWS * args.scale))
        if args.only != "exact":
            targets += run_approximate(cluster, conn, args.scale)
    print("\n| Target | goal | measured | |\n|---|---|--:|---|", *targets, sep="\n")
    return 0


if __name__ == "__main__":
    run_program(main)
