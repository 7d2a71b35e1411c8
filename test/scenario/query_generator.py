"""Random queries, writes and DDL for the model test of live SELECT.

The tables are small and their values few, so that ties, NULLs and rows without a partner are
common.  A query's result is unique except for ties at its outermost LIMIT or OFFSET.
"""

import itertools
import re
from dataclasses import dataclass, field

# Columns of one domain can be joined.  Each domain has the integers below its size.
SIZES = {"item": 24, "room": 6, "small": 8}
WORDS = "'red'", "'Red'", "'green'", "'blue'"
# No two are equal, so that a minimum has one spelling, but their sums have many scales.
PRICES = "1", "2.5", "3.25", "-0.125", "40"
USERS = "ann", "ben"
TABLES = "rooms", "items", "tags", "notes", "members"

SCHEMA = """
CREATE TABLE rooms (id int PRIMARY KEY, floor int, name text);
CREATE TABLE items (id int PRIMARY KEY, room int, amount int, size int, kind text, price numeric,
                    due timestamptz, spot real[]);
CREATE TABLE tags (item int, n int, weight int, label text, PRIMARY KEY (item, n))
    PARTITION BY RANGE (item);
CREATE TABLE tags_low PARTITION OF tags FOR VALUES FROM (0) TO (10);
CREATE TABLE tags_high PARTITION OF tags DEFAULT;
CREATE TABLE notes (id int PRIMARY KEY, room int, level int, who text);
CREATE TABLE members (id int PRIMARY KEY, room int, who text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON notes USING (who = current_setting('app.who'));
CREATE VIEW large AS SELECT id, room, amount, kind FROM items WHERE amount > 2;
CREATE VIEW placed WITH (security_barrier) AS
    SELECT i.id, i.room, r.floor, r.name FROM items i LEFT JOIN rooms r ON r.id = i.room;
CREATE FUNCTION items_in(int) RETURNS TABLE (id int, amount int, kind text) STABLE LANGUAGE sql
    AS 'SELECT id, amount, kind FROM items WHERE room = $1';
CREATE FUNCTION floor_of(int) RETURNS int STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN (SELECT floor FROM rooms WHERE id = $1); END';
CREATE FUNCTION tag_count(int) RETURNS int VOLATILE LANGUAGE plpgsql
    AS 'BEGIN RETURN (SELECT count(*) FROM tags WHERE item = $1); END';
GRANT SELECT ON rooms, items, tags, notes, members, large, placed TO alice;
"""

# What a FROM can name: the columns of a unique key, and each column's domain.
SOURCES = {
    "rooms": ("id", {"id": "room", "floor": "small", "name": "text"}),
    "items": ("id", {"id": "item", "room": "room", "amount": "small", "size": "small",
                     "kind": "text", "price": "price", "due": "time", "spot": "vector"}),
    "tags": ("item n", {"item": "item", "n": "small", "weight": "small", "label": "text"}),
    "notes": ("id", {"id": "item", "room": "room", "level": "small"}),
    "large": ("id", {"id": "item", "room": "room", "amount": "small", "kind": "text"}),
    "placed": ("id", {"id": "item", "room": "room", "floor": "small", "name": "text"}),
}
SOURCE_WEIGHTS = 4, 8, 3, 2, 1, 1
INDEXES = ("items (room, amount)", "items (amount DESC, id)", "items (kind)", "items (size)",
           "items (room) WHERE amount > 2", "tags (weight)", "notes (room)", "rooms (floor)")
SWITCHES = ("seqscan", "hashjoin", "mergejoin", "nestloop", "sort", "hashagg", "material",
            "memoize", "bitmapscan", "indexscan", "incremental_sort")
DIRECTIONS = "", "", "DESC", "DESC", "NULLS FIRST", "DESC NULLS LAST"


def random_value(rng, domain):
    if domain in SIZES:
        return str(rng.randrange(SIZES[domain]))
    if domain == "vector":
        return f"'{{{rng.randrange(5)},{rng.randrange(5)}}}'::real[]"
    return rng.choice({"text": WORDS, "price": PRICES, "who": [f"'{user}'" for user in USERS],
                       "time": ["'1990-01-01'", "'1995-01-01'", "'2990-01-01'"]}[domain])


def random_write(rng, table=None):
    """A statement that mostly changes one row. If a table is given, it adds a row to that."""
    kind = "insert" if table else rng.choice(["insert"] * 4 + ["update"] * 6 + ["delete"] * 2)
    table = table or rng.choices(TABLES, [3, 8, 3, 2, 1])[0]
    key, columns = SOURCES.get(table, ("id", {"id": "room", "room": "room"}))
    key, columns = key.split(), columns | ({"who": "who"} if table in ("notes", "members") else {})
    values = {name: "NULL" if name not in key and rng.random() < 0.15 else
              str(rng.randrange(2)) if name == "n" else random_value(rng, domain)
              for name, domain in columns.items()}
    if kind == "insert":
        return f"""INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join(values.values())})
            ON CONFLICT ({', '.join(key)}) DO UPDATE
            SET {', '.join(f'{name} = excluded.{name}' for name in values)}"""
    where = f"{key[0]} = {random_value(rng, columns[key[0]])}"
    if kind == "delete":
        return f"DELETE FROM {table} WHERE {where}"
    name = rng.choice(list(values))
    if name in key:
        where += f" AND NOT EXISTS (SELECT FROM {table} WHERE {name} = {values[name]})"
        where += f" AND n = {rng.randrange(2)}" if table == "tags" else ""
    elif rng.random() < 0.1:
        where = where.replace("=", ">=")
    return f"UPDATE {table} SET {name} = {values[name]} WHERE {where}"


def random_index(rng):
    n = rng.randrange(len(INDEXES))
    return rng.choice([f"DROP INDEX IF EXISTS index_{n}",
                       *[f"CREATE INDEX IF NOT EXISTS index_{n} ON {INDEXES[n]}"] * 2])


def random_ddl(rng):
    """DDL that leaves every query valid, though it may change the query's result."""
    n, me = rng.randrange(5), "current_setting('app.who')"
    return rng.choice([
        f"ALTER POLICY p ON notes USING (who = {me} OR level > {n})",
        f"ALTER POLICY p ON notes USING (room IN (SELECT room FROM members WHERE who = {me}))",
        f"ALTER POLICY p ON notes USING (floor_of(room) > {n})",
        f"ALTER TABLE notes {rng.choice(['ENABLE', 'ENABLE', 'DISABLE'])} ROW LEVEL SECURITY",
        f"""CREATE OR REPLACE VIEW large AS SELECT id, room, amount, kind FROM items
            WHERE {rng.choice(['amount', 'size', 'floor_of(room)'])} > {n}""",
        f"""CREATE OR REPLACE FUNCTION floor_of(int) RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT floor + {n} FROM rooms WHERE id = $1); END'""",
        f"""CREATE OR REPLACE FUNCTION items_in(int) RETURNS TABLE (id int, amount int, kind text)
            STABLE LANGUAGE sql
            AS 'SELECT id, amount, kind FROM items WHERE {rng.choice(['room', 'size'])} = $1'""",
        f"ALTER TABLE items ALTER price TYPE numeric USING {rng.choice(['-price', 'price + 0'])}",
        "ALTER TABLE rooms ADD spare int DEFAULT 1; ALTER TABLE rooms DROP spare",
        f"TRUNCATE {rng.choice(['tags', 'tags_low', 'members', 'notes'])}",
        random_index(rng),
    ])


@dataclass
class Query:
    """A SELECT in parts, so that the oracle can leave out its window and rank its rows."""

    outputs: list               # expressions; their columns are named c0, c1 and so on
    rest: str                   # from FROM on
    head: str = "SELECT"
    sortable: list = field(default_factory=list)    # what ORDER BY can name beyond the outputs
    order: list = field(default_factory=list)       # of (expression or output's name, direction)
    limit: str | None = None
    offset: int = 0
    with_ties: bool = False
    params: list = field(default_factory=list)
    settings: str = ""

    def body(self, hidden=()):
        columns = [f"{output} AS c{n}" for n, output in enumerate([*self.outputs, *hidden])]
        return f"{self.head} {', '.join(columns)} {self.rest}"

    def text(self):
        order = ", ".join(" ".join(item) for item in self.order)
        limit = f"FETCH FIRST {self.limit} ROWS WITH TIES" if self.with_ties else \
            f"LIMIT {self.limit}"
        return " ".join([self.body(), *[f"ORDER BY {order}"] * bool(order),
                         *[f"OFFSET {self.offset}"] * bool(self.offset),
                         *[limit] * bool(self.limit)])

    def bound(self, text):
        return re.sub(r"\$(\d+)", lambda found: str(self.params[int(found[1]) - 1]), text)

    def oracle(self):
        """A query for one JSON array: all rows in order, each with the number of its ties."""
        hidden = [item for item, _ in self.order if item in self.sortable]
        names = {item: f"c{len(self.outputs) + n}" for n, item in enumerate(hidden)}
        order = ", ".join(f"{names.get(item, item)} {way}" for item, way in self.order)
        shown = ", ".join(f"c{n}" for n in range(len(self.outputs)))
        return self.bound(f"""SELECT coalesce(json_agg(json_build_array(place, shown)
                ORDER BY place), '[]')::text
            FROM (SELECT dense_rank() OVER ({order and 'ORDER BY ' + order}) AS place,
                         ROW({shown}) AS shown FROM ({self.body(hidden)}) r) ranked""")


class Generator:
    """Makes one query. A scope is a list of (expression, domain) for the columns in reach."""

    def __init__(self, rng):
        self.rng, self.params = rng, []
        self.aliases = (f"t{n}" for n in itertools.count())

    def maybe(self, odds):
        return self.rng.random() < odds

    def pick(self, scope, *domains):
        return self.rng.choice([column for column in scope if column[1] in domains])

    def number(self, scope):
        return self.pick(scope, *SIZES)[0]

    def plain(self, scope, most):
        """Some columns that can be compared and grouped."""
        columns = [name for name, domain in scope if domain != "vector"]
        return self.rng.sample(columns, self.rng.randint(1, min(most, len(columns))))

    def parameter(self, value):
        self.params.append(int(value))
        return f"${len(self.params)}"

    def table(self):
        """Return an entry of FROM, its scope, and the columns of its key."""
        name, = self.rng.choices(list(SOURCES), SOURCE_WEIGHTS)
        alias, (key, columns) = next(self.aliases), SOURCES[name]
        return (f"{name} {alias}", [(f"{alias}.{c}", domain) for c, domain in columns.items()],
                [f"{alias}.{c}" for c in key.split()])

    def condition(self, scope):
        rng = self.rng
        column, domain = self.pick(scope, *SIZES, "text", "price", "time")
        value = random_value(rng, domain)
        if domain == "time":
            return rng.choice([f"{column} <= now()", f"{column} > now() - interval '1 day'"])
        if domain in SIZES and self.maybe(0.3):
            value = self.parameter(value)
        if self.maybe(0.1):
            return f"({column} = {value} OR {self.condition(scope)})"
        if self.maybe(0.1):
            return f"coalesce({column}, {value}) >= {random_value(rng, domain)}"
        return column + rng.choice([
            f" = {value}", f" <> {value}", f" < {value}", f" >= {value}", f" > {value}",
            f" IN ({value}, {random_value(rng, domain)})", f" IS DISTINCT FROM {value}",
            f" <= {value} IS NOT FALSE"])

    def link(self, left, right):
        """A condition that joins two scopes, mostly by an equality."""
        pairs = [(a, b) for a, one in left for b, other in right if one == other and one in SIZES]
        keyed = [pair for pair in pairs if pair[0].endswith(".id") or pair[1].endswith(".id")]
        a, b = self.rng.choice(keyed if keyed and self.maybe(0.8) else pairs)
        return self.rng.choices([f"{a} = {b}", f"{b} = {a} + 1", f"{a}::bigint = {b}",
                                 f"{a} IS NOT DISTINCT FROM {b}", f"{a} BETWEEN {b} AND {b} + 1"],
                                [16, 1, 1, 1, 1])[0]

    def correlated(self, outer):
        """Return the FROM and WHERE of a subquery, its scope, and its key."""
        entry, scope, key = self.table()
        more = f" AND {self.condition(scope)}" if self.maybe(0.4) else ""
        return f"FROM {entry} WHERE {self.link(outer, scope)}{more}", scope, key

    def first_rows(self, scope, key, most):
        """An ORDER BY that leaves no ties, and a LIMIT."""
        return (f"ORDER BY {self.number(scope)} {self.rng.choice(DIRECTIONS)}, {', '.join(key)} "
                f"LIMIT {self.rng.randint(1, most)}")

    def subquery(self, outer):
        """Return a subquery or function for FROM, and its scope. It may refer to `outer`."""
        alias, kind = next(self.aliases), self.rng.randrange(4)
        if kind == 0 and outer:
            return (f"items_in({self.number(outer)}) {alias}",
                    [(f"{alias}.id", "item"), (f"{alias}.amount", "small")])
        if outer:
            rest, scope, key = self.correlated(outer)
        else:
            entry, scope, key = self.table()
            rest = f"FROM {entry} WHERE {self.condition(scope)}"
        (a, domain), (b, _) = self.pick(scope, "item", "room"), self.pick(scope, "small")
        select = [f"{a}, {b} {rest}", f"{a}, count(*)::int {rest} GROUP BY 1",
                  *[f"{a}, {b} {rest} {self.first_rows(scope, key, 2 if outer else 6)}"] * 2][kind]
        return (f"{'LATERAL ' * bool(outer)}(SELECT {select}) {alias} (a, b)",
                [(f"{alias}.a", domain), (f"{alias}.b", "small")])

    def joined(self, left):
        """Return one more join, and the scope that it adds."""
        kind = self.rng.choice(["JOIN"] * 4 + ["LEFT JOIN"] * 4 + ["RIGHT JOIN", "FULL JOIN"])
        if self.maybe(0.15):
            entry, scope = self.subquery(left)
            return f"{self.rng.choice(['JOIN', 'LEFT JOIN'])} {entry} ON true", scope
        entry, scope = self.subquery(None) if self.maybe(0.15) else self.table()[:2]
        on = self.link(left, scope)
        while kind == "FULL JOIN" and " = " not in on:
            on = self.link(left, scope)
        if self.maybe(0.25):
            on += f" AND {self.condition(self.rng.choice([left, scope, scope]))}"
        return f"{kind} {entry} ON {on}", scope

    def test(self, scope):
        """A condition with a subquery or a function that reads a table."""
        column, kind = self.number(scope), self.rng.randrange(6)
        if kind < 3:
            return f"{'NOT ' * self.maybe(0.5)}EXISTS (SELECT {self.correlated(scope)[0]})"
        if kind == 3:
            return f"{self.scalar(scope)} >= {self.rng.randrange(3)}"
        entry, inner, _ = self.table()
        return (f"{column} {self.rng.choice(['IN', 'IN', 'NOT IN', '>= ALL'])} "
                f"(SELECT {self.number(inner)} FROM {entry} WHERE {self.condition(inner)})")

    def scalar(self, outer):
        """A number that takes a subquery or a function that reads a table."""
        if self.maybe(0.2):
            return f"{self.rng.choice(['floor_of', 'tag_count'])}({self.number(outer)})"
        rest, scope, key = self.correlated(outer)
        return self.rng.choice([
            f"(SELECT count(*) {rest})", f"(SELECT max({self.number(scope)}) {rest})",
            f"(SELECT {self.number(scope)} {rest} {self.first_rows(scope, key, 1)})"])

    def rows(self, *join_odds):
        """Return a FROM with its WHERE, and its scope. The odds are of no join, one, and so on."""
        text, scope = self.subquery(None) if self.maybe(0.07) else self.table()[:2]
        joins, = self.rng.choices(range(len(join_odds)), join_odds)
        for _ in range(joins):
            join, more = self.joined(scope)
            text, scope = f"{text} {join}", scope + more
        where = [self.condition(scope) for _ in range(self.rng.choice([0, 1, 1, 2]))]
        if len(join_odds) > 1 and self.maybe(0.2):
            where.append(self.test(scope))
        return f"FROM {text}" + f" WHERE {' AND '.join(where)}" * bool(where), scope

    def listing(self):
        rest, scope = self.rows(3, 5, 2)
        outputs = [scope[0][0]] * self.maybe(0.8) + self.plain(scope, 3)
        if self.maybe(0.2):
            outputs.append(self.scalar(scope))
        sortable = self.plain(scope, 3) + self.plain(scope[:3], 2) + [f"-{self.number(scope)}"]
        sortable += [f"{column} <-> {random_value(self.rng, domain)}"
                     for column, domain in scope if domain == "vector"]
        return Query(outputs, rest, sortable=sortable)

    def aggregate(self, scope):
        column = self.pick(scope, *SIZES, "price")[0]
        function = self.rng.choices(
            ["count(*)", "count({})", "sum({})", "avg({})", "min({})", "max({})",
             "count(DISTINCT {})", "array_agg({0} ORDER BY {0})::text"], [4, 2, 4, 2, 2, 2, 1, 1])
        if self.maybe(0.1) and "::" not in function[0]:
            return f"{function[0].format(column)} FILTER (WHERE {self.condition(scope)})"
        return function[0].format(column)

    def totals(self):
        rest, scope = self.rows(1) if self.maybe(0.6) else self.rows(1, 3, 1)
        groups = self.plain(scope, 2) if self.maybe(0.7) else []
        if groups:
            clause = self.rng.choices([" GROUP BY {}", " GROUP BY ROLLUP ({})"], [9, 1])[0]
            if "ROLLUP" in clause:
                # PostgreSQL 15 does not sort by a column that WHERE equates to a constant, though
                # ROLLUP makes it NULL in some rows. The plain query would differ from the oracle.
                groups = [f"coalesce({group})" if f"{group} = " in rest or f" = {group}" in rest
                          else group for group in groups]
            rest += clause.format(", ".join(groups))
        if self.maybe(0.15):
            rest += f" HAVING count(*) > {self.rng.randrange(3)}"
        outputs = [self.aggregate(scope) for _ in range(self.rng.randint(1, 3))]
        return Query(groups[self.maybe(0.1):] + outputs, rest, sortable=["count(*)"])

    def distinct(self):
        rest, scope = self.rows(2, 1)
        if self.maybe(0.6):
            return Query(self.plain(scope, 2), rest, "SELECT DISTINCT")
        a, b = self.number(scope), self.number(scope)
        return Query(["a", "b"], f"""FROM (SELECT DISTINCT ON (1) {a} AS a, {b} + 0 AS b {rest}
                                           ORDER BY 1, 2 DESC) firsts""")

    def set_operation(self):
        (left, one), (right, other) = self.rows(3, 1), self.rows(3, 1)
        operator = self.rng.choice(["UNION", "UNION", "INTERSECT", "EXCEPT"])
        width = self.rng.randint(1, 2)
        return Query([self.number(one) for _ in range(width)],
                     f"{left} {operator}{' ALL' * self.maybe(0.5)} SELECT "
                     f"{', '.join(self.number(other) for _ in range(width))} {right}")

    def common_table(self):
        rest, scope = self.rows(3, 1)
        (a, domain), (b, _) = self.pick(scope, "item", "room"), self.pick(scope, "small")
        outer = [("w.a", domain), ("w.b", "small")]
        if self.maybe(0.3):
            return Query(["w.a"], "FROM w", f"""WITH RECURSIVE w (a) AS (SELECT {a} {rest} UNION
                SELECT amount + size FROM items JOIN w ON id = w.a) SELECT""")
        join, more = self.joined(outer) if self.maybe(0.6) else ("JOIN w v ON v.b = w.a", [])
        how = self.rng.choice(["", "MATERIALIZED"])
        return Query(self.plain(outer + more, 3), f"FROM w {join}",
                     f"WITH w (a, b) AS {how} (SELECT {a}, {b} {rest}) SELECT", ["w.b"])

    def window_function(self):
        rest, scope = self.rows(3, 1)
        function = self.rng.choice(["rank()", "count(*)", f"sum({self.number(scope)})"])
        over = self.rng.choice(["", f"PARTITION BY {self.number(scope)}"])
        over += f" ORDER BY {self.number(scope)}" * self.maybe(0.7)
        outputs = [scope[0][0], f"{function} OVER ({over})"]
        if self.maybe(0.3):
            return Query(["a", "b"], f"FROM (SELECT {', '.join(outputs)} {rest}) w (a, b) "
                                     f"WHERE b <= {self.rng.randint(1, 4)}")
        return Query(outputs, rest, sortable=self.plain(scope, 2))

    def query(self):
        rng = self.rng
        query = rng.choices([self.listing, self.totals, self.distinct, self.set_operation,
                             self.common_table, self.window_function], [11, 5, 1, 1, 1, 1])[0]()
        if self.maybe(0.7 if len(query.sortable) > 1 else 0.4):
            items = sorted({*query.sortable, *(f"c{n}" for n in range(len(query.outputs)))})
            query.order = [(item, "" if "<->" in item and self.maybe(0.8) else
                            rng.choice(DIRECTIONS))
                           for item in rng.sample(items, min(rng.randint(1, 2), len(items)))]
        if self.maybe(0.85 if query.order else 0.05):
            limit = rng.choice([1, 2, 3, 3, 5, 8])
            query.with_ties = bool(query.order) and self.maybe(0.1)
            query.limit = self.parameter(limit) if self.maybe(0.3) else str(limit)
            query.offset = rng.choice([0, 0, 0, 1, 3])
        query.params = self.params
        query.settings = "".join(f"SET LOCAL enable_{name} = off;"
                                 for name in rng.sample(SWITCHES, rng.choice([0, 0, 1, 2, 4])))
        return query


def random_query(rng):
    return Generator(rng).query()
