"""Articles with saved text searches, and JSON events with saved filters."""

from typing import NamedTuple

from cluster import Connection


class Workload(NamedTuple):
    title: str
    table: str
    filter: str
    data: str  # defines new_document() and new_search(n), which gives the filter's parameter


# A rank from "low" up to "high", whose chance falls as 1 / rank, as Zipf's law has it.
_ZIPF = """
    CREATE FUNCTION zipf(low float8, high float8) RETURNS int LANGUAGE sql
        RETURN floor(low * (high / low) ^ random());
"""

# The language has 200,000 words.  The commonest 50 are stop words, and nobody searches for the
# next 100.  A word's spelling does not show how common it is.
_ARTICLES = """
    CREATE TABLE articles (n int, doc tsvector, id serial PRIMARY KEY);
    CREATE FUNCTION word(commonest int DEFAULT 150) RETURNS text LANGUAGE sql
        RETURN translate(left(md5(zipf(commonest, 200000)::text), 8), '0123456789', 'ghijklmnop');
    CREATE FUNCTION new_document() RETURNS tsvector LANGUAGE sql
        RETURN (SELECT to_tsvector('simple', string_agg(word(50), ' '))
                  FROM generate_series(1, 100));
    CREATE FUNCTION new_search(n int) RETURNS tsquery LANGUAGE sql RETURN (CASE
        WHEN n % 1000 = 0 THEN word()
        WHEN n % 100 < 40 THEN word() || ' & ' || word()
        WHEN n % 100 < 70 THEN word() || ' & ' || word() || ' & ' || word()
        WHEN n % 100 < 80 THEN word() || ' <-> ' || word()
        WHEN n % 100 < 90 THEN '(' || word() || ' | ' || word() || ') & ' || word()
        WHEN n % 100 < 95 THEN word() || ' & ' || word() || ' & !' || word()
        ELSE word() || ' & ' || left(word(), 5) || ':*' END)::tsquery;
"""

_EVENTS = """
    CREATE TABLE events (n int, doc jsonb, id serial PRIMARY KEY);
    CREATE FUNCTION field(name text, low int, high int) RETURNS text LANGUAGE sql
        RETURN '"' || name || '": "' || name || zipf(low, high) || '"';
    CREATE FUNCTION tag() RETURNS text LANGUAGE sql RETURN '"tag' || zipf(20, 50000) || '"';
    CREATE FUNCTION new_document() RETURNS jsonb LANGUAGE sql RETURN format(
        '{"site": "main", %s, "user": {"id": %s, %s}, "item": {%s, %s, "price": %s},'
        ' "tags": [%s, %s, %s, %s, %s]}',
        field('type', 1, 9), zipf(100, 1000000), field('country', 1, 200),
        field('category', 10, 2000), field('brand', 2, 5000), zipf(1, 10000),
        tag(), tag(), tag(), tag(), tag())::jsonb;
    CREATE FUNCTION new_search(n int) RETURNS jsonb LANGUAGE sql RETURN (CASE
        WHEN n % 10 < 3 THEN format('{%s, "user": {"id": %s.0}}',
                                    field('type', 1, 9), zipf(100, 1000000))
        WHEN n % 10 < 5 THEN format('{"site": "main", "item": {%s, %s}}',
                                    field('category', 10, 2000), field('brand', 2, 5000))
        WHEN n % 10 < 7 THEN format('{"user": {%s}, "tags": [%s]}', field('country', 1, 200), tag())
        WHEN n % 10 < 9 THEN format('{"tags": [%s, %s]}', tag(), tag())
        ELSE format('{"site": "main", %s, "item": {%s}}',
                    field('type', 1, 9), field('category', 10, 2000)) END)::jsonb;
"""

WORKLOADS = {
    "text": Workload("text searches", "articles", "doc @@ $1", _ARTICLES),
    "jsonb": Workload("jsonb filters", "events", "doc @> $1", _EVENTS),
}


def create(conn: Connection, workload: Workload, searches: int, changes: int,
           analyze: bool) -> None:
    """Make the workload's table, its "new_" twin, and the table "wanted" of the searches."""
    table = workload.table
    conn.execute(f"""CREATE EXTENSION pushidx; SELECT setseed(0.5); {_ZIPF} {workload.data}
        CREATE UNLOGGED TABLE new_{table} AS
            SELECT n, new_document() doc FROM generate_series(1, {changes}) n;
        CREATE INDEX ON new_{table} (n);
        CREATE UNLOGGED TABLE wanted AS
            SELECT n, new_search(n) search FROM generate_series(1, {searches}) n""")
    if analyze:
        conn.execute(f"INSERT INTO {table} SELECT n, new_document()"
                     f" FROM generate_series(1, 2000) n; ANALYZE {table}")
