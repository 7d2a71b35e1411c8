"""The server's STABLE functions of the row keep the meaning that they have for the subscriber."""

import pytest

from client import UNSUPPORTED, fails
from outages import adopt, crash

SETTINGS = """SET timezone = 'America/New_York'; SET datestyle = 'German, DMY';
    SET intervalstyle = iso_8601; SET extra_float_digits = -12; SET bytea_output = escape;
    SET default_text_search_config = 'public.words'"""

# The moments lie around the two at which New York changed its clocks in 2020.
ROWS = """INSERT INTO t
    SELECT {0} + n, at, at AT TIME ZONE 'UTC' - '5 h'::interval, (at AT TIME ZONE 'UTC')::date,
           (ARRAY['won', 'new', NULL])[n % 3 + 1]::stage, (ARRAY['cats', 'the'])[n % 2 + 1],
           n * interval '1 day', n / 3::float8
    FROM unnest(ARRAY['2020-03-08 07:00Z', '2020-11-01 06:00Z']::timestamptz[])
             WITH ORDINALITY AS shift (moment, i),
         unnest(ARRAY[-1500, -200, -70, -30, 0, 10, 30, 50, 70, 1300]) WITH ORDINALITY m (off, j),
         LATERAL (SELECT moment + off * interval '1 min', (i * 10 + j)::int) r (at, n)"""

FILTERS = [
    "at::date = '2020-03-07'", "date_trunc('day', at) = '2020-11-01'", "extract(hour FROM at) = 1",
    "at + interval '1 day' < '2020-03-09 06:00Z'", "to_char(at, 'DD HH24') = '07 22'",
    "at::text LIKE '01.11.2020 % EDT'", "span::text = 'P12D'", "at::date IN ('2020-03-07', NULL)",
    "at >= date '2020-03-08'", "timestamp '2020-11-01 01:30' > at", "at <> day::timestamp + '3 h'",
    "local < timestamptz '2020-03-08 07:20Z'", "local < timestamptz '2020-11-01 05:40Z'",
    "local >= timestamptz '2020-11-01 08:00Z'", "day < timestamptz '2020-03-08 04:00Z'",
    "local = ANY ('{2020-03-08 07:10Z}'::timestamptz[])", "local IS DISTINCT FROM at",
    "(local, id) < (timestamptz '2020-03-08 07:10Z', 0)", "ARRAY[at]::date[] @> '{2020-10-31}'",
    "stage::text = 'new'", "stage::varchar IS NULL", "stage || '!' = 'won!'",
    "ARRAY[stage]::text[] @> '{won}'", "concat(a, '!', stage) = 'cats!won'",
    "concat(x, '\\001'::bytea) = '3.67\\001'", "format('%s', day) = '08.03.2020'",
    "to_jsonb(at) #>> '{}' LIKE '%-04:00'", "to_char(id % 100, 'FM000') = '012'",
    "to_tsvector(a) @@ to_tsquery('cat')", "a @@ 'cat'::text", "a @@ 'cat'::tsquery",
    "today_is(at, '2020-03-07')",
]


@pytest.fixture
def table(db):
    db.sql(f"""CREATE TYPE stage AS ENUM ('won', 'new');
        CREATE TEXT SEARCH CONFIGURATION words (COPY = english);
        CREATE FUNCTION today_is(timestamptz, date) RETURNS bool STABLE RETURN $1::date = $2;
        CREATE TABLE t (id int PRIMARY KEY, at timestamptz, local timestamp, day date, stage stage,
                        a text, span interval, x float8);
        {ROWS.format(0)}; SELECT pushidx.watch('t')""")


def subscribe(session, oracle, filters, **options):
    """Subscribe under SETTINGS, and then drop them.  The oracle keeps them."""
    session.sql(SETTINGS)
    oracle.sql(SETTINGS)
    subs = {filter: session.subscribe("t", filter, columns=["id"], **options) for filter in filters}
    session.sql("RESET ALL")
    for sub in subs.values():
        sub.oracle = oracle
    return subs


def test_loads_changes_and_definitions(db, table):
    subs = subscribe(db, db.connect(), FILTERS)
    db.sql(SETTINGS)
    printed = db.subscribe("t", "at::date = '2020-03-07' AND id % 100 = 12", columns=["at", "span"])
    db.sql("RESET ALL")
    db.drain()
    db.sql(ROWS.format(100))
    for filter, sub in subs.items():
        assert "reset" not in sub.news()
        assert 0 < len(sub.rows) < 40, filter
    assert list(printed.rows.values()) == [
        {"id": id, "at": "2020-03-08T03:40:00+00:00", "span": "12 days"} for id in (12, 112)]

    def guard(filter):
        return db.value("SELECT guard FROM pushidx.subscriptions WHERE id = %s", subs[filter].id)

    assert guard("at::date = '2020-03-07'").startswith("(at)::date = ")
    assert guard("at >= date '2020-03-08'").startswith("at >= ")
    assert guard("local >= timestamptz '2020-11-01 08:00Z'").startswith("local >= ")

    db.sql("ALTER TYPE stage RENAME VALUE 'new' TO 'old'; ALTER TYPE stage ADD VALUE 'new'")
    db.sql("INSERT INTO t (id, stage) VALUES (1, 'new'), (2, 'old')")
    subs["stage::text = 'new'"].news()
    assert list(subs["stage::text = 'new'"].rows) == [(1,)]
    db.sql("ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH simple")
    for filter in "to_tsvector(a) @@ to_tsquery('cat')", "a @@ 'cat'::tsquery":
        subs[filter].news()
        assert subs[filter].state == "ready" and not subs[filter].rows

    with fails(UNSUPPORTED, "own use"):
        db.sql("""SELECT pushidx_internal.call_with_settings(ev_action, 1, 1) FROM pg_rewrite""")


@pytest.mark.slow
def test_a_policy_on_a_durable_channel_recovers_with_its_settings(db, table):
    db.sql("""GRANT SELECT ON t TO alice; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
              CREATE POLICY p ON t USING (at::date <> '2020-03-07')""")
    alice = db.connect("alice")
    alice.call("create_channel", "c", durable=True)
    subs = subscribe(alice, db.connect("alice"), ["day::text LIKE '08.%'", "a @@ 'cat'::tsquery"],
                     channel="c")
    for sub in subs.values():
        sub.news()
    crash(db)
    adopt(db.connect("alice"), subs.values())
    oracle = db.connect("alice")
    oracle.sql(SETTINGS)
    db.sql(ROWS.format(100))
    for sub in subs.values():
        sub.oracle = oracle
        news = sub.news()
        assert "add" in news and "reset" not in news
