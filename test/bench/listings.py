"""A site of listings with saved searches, and the trigger that such a site would otherwise have."""

import statistics
import time
from typing import NamedTuple

from cluster import Connection, value

# Each form of search, and the query for its parameters.
SEARCHES = {
    "city = $1 AND price BETWEEN $2 AND $3":
        "SELECT ARRAY[city, low::text, high::text] FROM wanted WHERE form = 0",
    "city = $1 AND price <= $2 AND tags @> $3":
        "SELECT ARRAY[city, high::text, tags::text] FROM wanted WHERE form = 1",
    "pushidx.near(place, $1, $2) AND price BETWEEN $3 AND $4":
        "SELECT ARRAY[centre::text, km::text, low::text, high::text] FROM wanted WHERE form = 2",
    "city = $1 AND price BETWEEN $2 AND $3 AND tags && $4 AND pushidx.near(place, $5, $6)":
        "SELECT ARRAY[city, low::text, high::text, tags::text, centre::text, km::text]"
        " FROM wanted WHERE form = 3",
}

# Cities and tags are skewed alike for listings and for searches.  A city is 30 km across.
_DATA = """
    SELECT setseed(0.5);
    CREATE UNLOGGED TABLE cities AS
        SELECT c, 'city ' || c AS city, -10 + 40 * random() AS x, 36 + 24 * random() AS y
          FROM generate_series(0, 1999) c;
    CREATE FUNCTION some_tags(count int) RETURNS text[] LANGUAGE sql
        RETURN ARRAY(SELECT DISTINCT 'tag' || floor(100 * random() ^ 2)
                       FROM generate_series(1, count));
    CREATE FUNCTION draw(count int) RETURNS TABLE (n int, city text, price int, place point)
        LANGUAGE sql BEGIN ATOMIC
        SELECT n, city, (50000 * 40 ^ random())::int / 1000 * 1000,
               point(round((x + 0.4 * (random() - 0.5))::numeric, 4),
                     round((y + 0.27 * (random() - 0.5))::numeric, 4))
          FROM (SELECT n, floor(2000 * random() ^ 2) c FROM generate_series(1, count) n) d
          JOIN cities USING (c) ORDER BY n;
    END;

    CREATE UNLOGGED TABLE new_listings AS
        SELECT n, city, price, some_tags(3 + n % 5) tags, place FROM draw({changes});
    CREATE INDEX ON new_listings (n);
    CREATE UNLOGGED TABLE wanted AS
        SELECT n AS id, n % 4 form, city, price low,
               (price * (1.1 + 0.5 * random()))::int / 1000 * 1000 high,
               some_tags(CASE n % 4 WHEN 1 THEN 2 WHEN 3 THEN 3 ELSE 0 END) tags,
               place centre, 1 + floor(10 * random()) km
          FROM draw({searches});

    CREATE TABLE listings (LIKE new_listings, id serial PRIMARY KEY);
"""

# A table for each form, so that each has just the index that it needs.
_TABLES = """
    CREATE EXTENSION btree_gist;
    CREATE EXTENSION btree_gin;
    CREATE TABLE s0 (id int PRIMARY KEY, city text COLLATE "C", low int, high int);
    CREATE TABLE s1 (id int PRIMARY KEY, city text COLLATE "C", high int, tags text[]);
    CREATE TABLE s2 (id int PRIMARY KEY, low int, high int, centre point, km float8, area box);
    CREATE TABLE s3 (LIKE s2 INCLUDING ALL, city text COLLATE "C", tags text[]);
    CREATE UNLOGGED TABLE alerts (listing int, searches int[]);
"""
_FILL = """
    INSERT INTO s0 SELECT id, city, low, high FROM wanted WHERE form = 0;
    INSERT INTO s1 SELECT id, city, high, tags FROM wanted WHERE form = 1;
    INSERT INTO s2 SELECT id, low, high, centre, km, pushidx_internal.near_box(centre, km)
      FROM wanted WHERE form = 2;
    INSERT INTO s3 SELECT id, low, high, centre, km, pushidx_internal.near_box(centre, km),
                          city, tags
      FROM wanted WHERE form = 3;
"""

# Each plan is its indexes, and the condition on the price that they serve.
_PLANS = {
    "B-trees": ("""
        CREATE INDEX i0 ON s0 (city, low, high) INCLUDE (id);
        CREATE INDEX i1 ON s1 (city, high) INCLUDE (tags, id);
        CREATE INDEX i2 ON s2 USING gist (area, int4range(low, high, '[]'));
        CREATE INDEX i3 ON s3 (city, low, high) INCLUDE (tags, centre, km, id)
    """, "NEW.price BETWEEN low AND high", "true", "true"),
    "GiST and GIN": ("""
        CREATE INDEX i0 ON s0 USING gist (city, int4range(low, high, '[]'));
        CREATE INDEX i1 ON s1 USING gin (city, tags) WITH (fastupdate = off);
        CREATE INDEX i2 ON s2 USING gist (area, int4range(low, high, '[]'));
        CREATE INDEX i3 ON s3 USING gist (area, int4range(low, high, '[]'))
    """, "int4range(low, high, '[]') @> NEW.price", "tags && NEW.tags", "area @> box(NEW.place)"),
}
_TRIGGER = """
    CREATE OR REPLACE FUNCTION alert() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO alerts VALUES (NEW.id, ARRAY(
            SELECT id FROM s0 WHERE city = NEW.city COLLATE "C" AND {0}
            UNION ALL
            SELECT id FROM s1 WHERE city = NEW.city COLLATE "C" AND high >= NEW.price
                AND tags <@ NEW.tags AND {1}
            UNION ALL
            SELECT id FROM s2 WHERE area @> box(NEW.place)
                AND int4range(low, high, '[]') @> NEW.price AND pushidx.near(NEW.place, centre, km)
            UNION ALL
            SELECT id FROM s3 WHERE city = NEW.city COLLATE "C" AND {0} AND {2}
                AND tags && NEW.tags AND pushidx.near(NEW.place, centre, km)));
        RETURN NULL;
    END $$;
    CREATE TRIGGER alert AFTER INSERT ON listings FOR EACH ROW EXECUTE FUNCTION alert();
"""


class Trigger(NamedTuple):
    microseconds: dict[str, float]  # that it adds to an insert, by plan
    matches: float
    insert_seconds: float  # to fill its tables, with the B-trees in place


def create(conn: Connection, searches: int, changes: int, analyze: bool) -> None:
    conn.execute("CREATE EXTENSION pushidx")
    conn.execute(_DATA.format(searches=searches, changes=changes))
    if analyze:
        conn.execute("INSERT INTO listings SELECT n, city, price, some_tags(3 + n % 5), place"
                     " FROM draw(30000); ANALYZE listings")

    # A first subscription starts the decoder, which is no cost of those that follow.
    conn.execute("SELECT pushidx.watch('listings')")
    conn.execute("SELECT pushidx.unsubscribe(pushidx.subscribe('listings', initial => false))")
    conn.execute("SELECT pushidx.sync()")


def insert(conn: Connection, table: str, changes: int) -> float:
    """Copy rows from the table's "new_" twin, a transaction each.  Returns the seconds it took."""
    start = time.perf_counter()
    conn.execute(f"""DO $$ BEGIN FOR i IN 1 .. {changes} LOOP
        INSERT INTO {table} SELECT * FROM new_{table} WHERE n = i; COMMIT; END LOOP; END $$""")
    return time.perf_counter() - start


def measure_trigger(conn: Connection, changes: int, rounds: int) -> Trigger:
    def median_insert() -> float:
        return statistics.median(insert(conn, "listings", changes) for _ in range(rounds))

    conn.execute(_TABLES)
    conn.execute("SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off")
    microseconds = {}
    matches = set()
    insert_seconds = 0.0
    for name, (indexes, *conditions) in _PLANS.items():
        conn.execute(indexes)
        if not insert_seconds:
            start = time.perf_counter()
            conn.execute(_FILL)
            insert_seconds = time.perf_counter() - start
        conn.execute("VACUUM ANALYZE s0, s1, s2, s3")
        bare = median_insert()
        conn.execute(_TRIGGER.format(*conditions))
        microseconds[name] = (median_insert() - bare) * 1e6 / changes
        matches.add(value(conn, "SELECT avg(cardinality(searches))::float8 FROM alerts"))
        conn.execute("DROP TRIGGER alert ON listings; DROP INDEX i0, i1, i2, i3; TRUNCATE alerts")
    if len(matches) != 1:
        raise RuntimeError(f"the triggers disagree: {matches}")
    return Trigger(microseconds, matches.pop(), insert_seconds)
