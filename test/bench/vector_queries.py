"""Searches as applications write them, at default settings: shapes, limits, filters and tenants."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.vector_data import Array, K
from bench.vector_field import DEFAULTS, Field
from bench.vector_measure import Point, Start, point_at, race, take_turn
from bench.vector_peers import PGVECTOR
from bench.vector_report import at_least, at_most, attempt, number, print_table, recall_of
from bench.vector_server import GRADES, PLAIN, Index, filter_columns, slant

QUERIES = 100
TURN_SECONDS = 0.2
COLUMNS = ("tag", "lot", "side")  # the indexes' filter columns

# {d} is the distance, {v} the same to a vector q.v, and {bound} one that at least K rows meet.
SHAPES = {
    "a bound": "SELECT id FROM items WHERE {d} < {bound} ORDER BY {d} LIMIT 10",
    **{f"`{rank}`": f"SELECT id, {rank}() OVER (ORDER BY {{d}}) FROM items ORDER BY {{d}} LIMIT 10"
       for rank in ("row_number", "rank", "dense_rank")},
    "`LIMIT` outside a subquery": "SELECT id FROM (SELECT id FROM items ORDER BY {d}) s LIMIT 10",
    "`ORDER BY 1 - d DESC`": "SELECT id FROM items ORDER BY 1 - {d} DESC LIMIT 10",
    "a vector from a CTE": """WITH q AS MATERIALIZED (SELECT $1 AS v)
                              SELECT id FROM items, q ORDER BY {v} LIMIT 10""",
    "a vector from a subquery": "SELECT id FROM items ORDER BY {subquery} LIMIT 10",
    "`FOR UPDATE`": "SELECT id FROM items ORDER BY {d} LIMIT 10 FOR UPDATE",
    "`DISTINCT`": "SELECT DISTINCT id, {d} FROM items ORDER BY {d} LIMIT 10",
}
LIMITS = (20, 100)
SHARES = (0.5, 0.1, 0.01, 0.001, 0.0001)
NOTHING = {"a filter column": "lot < 0", "another column": "id % 2 = 2"}

ITERATIVE = """SET hnsw.iterative_scan = relaxed_order; SET hnsw.max_scan_tuples = 10000000;
               SET hnsw.scan_mem_multiplier = 16; SET statement_timeout = '{}s'"""
PEER_EFFORTS = (40, 100, 250, 1000)
PEER_SECONDS, PEER_TIMEOUT = 1, 3  # for a point, and for one query

TENANT = 7
TENANTS = f"""
    CREATE TABLE members (who, tag) AS SELECT 'user' || n, n % 100 FROM generate_series(0, 999) n;
    ALTER TABLE members ADD PRIMARY KEY (who, tag); ANALYZE members;
    CREATE INDEX items_tag ON items (tag);
    CREATE ROLE user{TENANT}; GRANT SELECT ON items, members TO user{TENANT};
    ALTER TABLE items ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON items USING (tag IN (SELECT tag FROM members WHERE who = current_user))"""
ROUTES = {"a join": (f"""SELECT id FROM items JOIN members USING (tag) WHERE who = 'user{TENANT}'
                         ORDER BY {{d}} LIMIT {K}""", ""),
          "a policy": (PLAIN, f"SET ROLE user{TENANT};")}

Rows = dict[str, dict[str, str]]


def print_shapes(field: Field) -> None:
    queries, data = field.queries[:QUERIES], field.data
    truth = data.nearest(queries, max(LIMITS))
    distance = field.server.distance
    bound = max(float(field.server.client.execute(f"""SELECT '{query.tolist()}'::vector
                    {field.server.operator} '{data.base[row].tolist()}'""")[0])
                for query, row in zip(queries, truth[:, 2 * K]))
    cases = {name: (statement.format(d=distance("$1"), v=distance("q.v"), bound=bound,
                                     subquery=distance("(SELECT $1)")), K)
             for name, statement in SHAPES.items()}
    cases |= {f"`LIMIT {k}`": (f"SELECT id FROM items ORDER BY {{d}} LIMIT {k}", k) for k in LIMITS}

    rows: Rows = {}
    for name, index in field.indexes(DEFAULTS).items():
        for case, (statement, k) in cases.items():
            with attempt(f"{name}, {case}"):
                cost, point = _beside_plain(index, statement, queries, truth[:, :k])
                rows.setdefault(case, {}).update({
                    f"{name}: cost": at_most(cost, 2) if k == K else number(cost),
                    f"{name}: recall": recall_of(point.recall)})
    print_table("Over the plain search (≤ 2 for a shape)", rows)


def print_filters(field: Field) -> None:
    indexes = field.indexes([*DEFAULTS, PGVECTOR])
    for server in {index.server for index in indexes.values()}:
        server.prewarm("items")
    peer = indexes.pop(PGVECTOR, None)
    rows: Rows = {}
    for case, statement, queries, truth in _filters(field):
        points, row = {}, rows.setdefault(case, {})
        for name, index in indexes.items():
            with attempt(f"{name}, {case}"):
                cost, points[name] = _beside_plain(index, statement, queries, truth)
                row |= {f"{name}: queries/s": number(points[name].rate),
                        f"{name}: recall": recall_of(points[name].recall),
                        f"{name}: cost over no filter (≤ 3)": at_most(cost, 3)}
        if peer and points:
            with attempt(f"{PGVECTOR}, {case}"):
                curve = _iterate(peer, statement, queries, truth,
                                 max(point.recall for point in points.values()))
                for name, point in points.items():
                    theirs = point_at(curve, point.recall)
                    row[f"{name}: over pgvector (≥ 5)"] = (
                        ("" if theirs.recall >= point.recall else "over ")
                        + at_least(point.rate / theirs.rate, 5))
    for name in indexes:
        print_table(f"Rows that pass, {name}", {
            case: {heading.removeprefix(f"{name}: "): cell for heading, cell in row.items()
                   if heading.startswith(name)} for case, row in rows.items()})
    _print_nothing(field, indexes)


def print_tenants(field: Field) -> None:
    """The planner has the vector index and a B-tree.  A forced plan has one of them, or neither."""
    indexes, server, queries = field.indexes(DEFAULTS), field.server, field.queries[:QUERIES]
    truth = field.data.nearest(queries, among=filter_columns(field.data)["tag"] == TENANT)
    server.choose([])
    server.client.execute(TENANTS)
    server.prewarm("items")
    rows: Rows = {}
    for route, (statement, role) in ROUTES.items():
        for name, index in indexes.items():
            ours, forcing = index.kind.relation, "SET enable_seqscan = off;"
            plans = {"the planner's choice": ([ours, "items_tag"], ""),
                     "the vector index": ([ours], forcing + "SET enable_sort = off;"),
                     "the B-tree": (["items_tag"], forcing), "no index": ([], "")}
            with attempt(f"{name}, {route}"):
                points = race({plan: partial(server.start, statement, seen, role + settings)
                               for plan, (seen, settings) in plans.items()},
                              queries, truth, TURN_SECONDS)
                chosen = points["the planner's choice"]
                best = max(point.rate for point in points.values() if point is not chosen)
                rows[f"by {route}, {name}"] = {
                    **{plan: number(point.rate) for plan, point in points.items()},
                    "recall": recall_of(chosen.recall),
                    "cost over the best (≤ 2)": at_most(best / chosen.rate, 2)}
    print_table("Queries/s for a tenant with 1% of the rows", rows)


def _where(condition: str) -> str:
    return f"SELECT id FROM items WHERE {condition} ORDER BY {{d}} LIMIT {K}"


def _beside_plain(index: Index, statement: str, queries: Array,
                  truth: Array) -> tuple[float, Point]:
    """A statement's cost over the plain search's, and its own figures.  The planner is free."""
    def start(text: str) -> Start:
        return partial(index.server.start, text, [index.kind.relation])

    points = race({"the plain search": start(PLAIN), statement: start(statement)},
                  queries, truth, TURN_SECONDS)
    return points["the plain search"].rate / points[statement].rate, points[statement]


def _filters(field: Field) -> Iterator[tuple[str, str, Array, Array]]:
    """An opposed filter passes the rows at one end of the first principal axis, and is tried with
    the queries that lie furthest towards the other."""
    data, columns = field.data, filter_columns(field.data)
    opposite = data.queries[np.sort(np.argsort(-slant(data, data.queries))[:QUERIES])]
    for kind, column, queries in (("independent", "lot", data.queries[:QUERIES]),
                                  ("opposed", "side", opposite)):
        for share in SHARES:
            grades = round(share * GRADES)
            yield (f"{100 * share:g}%, {kind}", _where(f"{column} < {grades}"), queries,
                   data.nearest(queries, among=columns[column] < grades))


def _iterate(peer: Index, statement: str, queries: Array, truth: Array,
             recall: float) -> list[Point]:
    """pgvector's curve up to a recall.  If a query is stopped, all are credited with that time."""
    curve: list[Point] = []
    for effort in PEER_EFFORTS:
        start = partial(peer.start, effort, statement, ITERATIVE.format(PEER_TIMEOUT))
        try:
            point = take_turn(start, queries, truth, PEER_SECONDS, warming=0)
        except RuntimeError as error:
            if "statement timeout" not in str(error):
                raise
            return curve or [Point(0, 1 / PEER_TIMEOUT)]
        curve.append(point._replace(effort=effort))
        if point.recall >= recall or point.rate * PEER_SECONDS < 3:
            break
    return curve


def _print_nothing(field: Field, indexes: dict[str, Index]) -> None:
    seen = {name: [index.kind.relation] for name, index in indexes.items()}
    seen["no index"] = []
    rows: Rows = {}
    for case, condition in NOTHING.items():
        points = race({name: partial(field.server.start, _where(condition), relations)
                       for name, relations in seen.items()},
                      field.queries[:QUERIES], None, TURN_SECONDS)
        bare = points.pop("no index").rate
        rows[f"on {case}"] = {"without an index, ms": number(1000 / bare)} | {
            f"{name}: cost over that (≤ 1.5)": at_most(bare / point.rate, 1.5)
            for name, point in points.items()}
    print_table("A filter that nothing passes", rows)
