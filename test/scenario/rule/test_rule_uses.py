"""A rule follows whatever its expressions use, and is bound to the objects that were meant."""

import pytest

from client import fails, until

RETRY = "40001"
SEARCH = """CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple);
    CREATE TEXT SEARCH CONFIGURATION prose (COPY = simple);
    ALTER TEXT SEARCH CONFIGURATION prose ALTER MAPPING FOR asciiword WITH words"""
STEM = "ALTER TEXT SEARCH CONFIGURATION prose ALTER MAPPING FOR asciiword WITH english_stem"
SWAP_LABELS = """ALTER TYPE size RENAME VALUE 'small' TO 'x';
    ALTER TYPE size RENAME VALUE 'large' TO 'small'; ALTER TYPE size RENAME VALUE 'x' TO 'large'"""
SWAP_SCHEMAS = "ALTER SCHEMA one RENAME TO x; ALTER SCHEMA two RENAME TO one; " \
               "ALTER SCHEMA x RENAME TO two"
SCHEMAS = """CREATE SCHEMA one; CREATE FUNCTION one.limit() RETURNS int IMMUTABLE RETURN 1;
             CREATE SCHEMA two; CREATE FUNCTION two.limit() RETURNS int IMMUTABLE RETURN 2"""
CAST = """CREATE TYPE size AS ENUM ('small', 'large');
    CREATE FUNCTION one(size) RETURNS int IMMUTABLE RETURN 1;
    CREATE FUNCTION two(size) RETURNS int IMMUTABLE RETURN 2;
    CREATE CAST (size AS int) WITH FUNCTION one"""


def function(body, options=""):
    return f"""CREATE FUNCTION f(n int, note text) RETURNS bool IMMUTABLE LANGUAGE plpgsql {options}
                   AS $$DECLARE m int; BEGIN {body}; END$$"""


@pytest.fixture(autouse=True)
def tables(db):
    db.sql("""CREATE TABLE a (id int PRIMARY KEY, note text); CREATE TABLE b (id int PRIMARY KEY);
        INSERT INTO a VALUES (1, 'the'), (2, 'cats'), (3, 'cat'); INSERT INTO b VALUES (0);
        SELECT pushidx.watch('a'); SELECT pushidx.watch('b')""")


def matched(db):
    return db.column("SELECT src_id FROM r ORDER BY 1")


def rule(db):
    db.call("sync")
    return db.sql("SELECT state, last_error, rebuilt_at FROM pushidx.rules")[0]


CALL = "f(src.id, src.note)"
IS_CODE = function("m := n::public.code; RETURN true; EXCEPTION WHEN OTHERS THEN RETURN false")
SWAP_DOMAINS = "ALTER DOMAIN code RENAME TO old; CREATE DOMAIN code AS numeric(3, -1)"
CHANGES = {
    "configuration": (SEARCH, "to_tsvector('prose', src.note) @@ 'cat'", STEM),
    "dictionary": (SEARCH, "length(to_tsvector('prose', src.note)) > 0",
                   "ALTER TEXT SEARCH DICTIONARY words (stopwords = english)"),
    "configuration in a body": (
        f"""{SEARCH}; {function("RETURN to_tsvector('public.prose', 'cats') @@ note::tsquery")}""",
        CALL, STEM),
    "configuration in a standard body": (
        f"""{SEARCH}; CREATE FUNCTION f(n int, note text) RETURNS bool IMMUTABLE
                RETURN to_tsvector('prose', note) @@ 'cat'""", CALL, STEM),
    "label": (
        f"""CREATE TYPE size AS ENUM ('small', 'large');
            {function("RETURN n = 1 OR 'small'::public.size < 'large'")}""", CALL, SWAP_LABELS),
    "label of an argument": (
        """CREATE TYPE size AS ENUM ('small', 'large');
           CREATE FUNCTION label(anyenum) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1::text'
        """, "src.id = 1 OR label('small'::size) = 'small'", SWAP_LABELS),
    "cast": (f"""{CAST}; {function("RETURN n = 'small'::public.size::int")}""", CALL,
             "DROP CAST (size AS int); CREATE CAST (size AS int) WITH FUNCTION two"),
    "function of a cast": (
        f"""{CAST}; {function("RETURN n = 'small'::public.size::int")}""", CALL,
        "CREATE OR REPLACE FUNCTION one(size) RETURNS int IMMUTABLE RETURN 3"),
    "cast between built-in types": (
        f"""CREATE FUNCTION three(text) RETURNS int IMMUTABLE RETURN 3;
            {function("RETURN n = '1'::text::int")}""", CALL,
        "CREATE CAST (text AS int) WITH FUNCTION three"),
    "dynamic SQL": (
        f"""{SCHEMAS}; {function("EXECUTE 'SELECT one.lim' || 'it()' INTO m; RETURN n = m")}""",
        CALL, "CREATE OR REPLACE FUNCTION one.limit() RETURNS int IMMUTABLE RETURN 3"),
    "schemas behind a body": (f"""{SCHEMAS}; {function("RETURN n = one.limit()")}""", CALL,
                              SWAP_SCHEMAS),
    "closer overload": (
        f"""CREATE FUNCTION g(bigint) RETURNS bool IMMUTABLE RETURN $1 = 1;
            {function("RETURN public.g(n)")}""", CALL,
        "CREATE FUNCTION g(int) RETURNS bool IMMUTABLE RETURN $1 = 2"),
    "constraint of a domain": (f"CREATE DOMAIN code AS int; {IS_CODE}", CALL,
                               "ALTER DOMAIN code ADD CHECK (VALUE > 1)"),
    "function of a constraint": (
        f"""{SCHEMAS}; CREATE DOMAIN code AS int CHECK (VALUE > one.limit()); {IS_CODE}""", CALL,
        "CREATE OR REPLACE FUNCTION one.limit() RETURNS int IMMUTABLE RETURN 2"),
    "domain over an array": (
        f"""CREATE TYPE size AS ENUM ('small', 'large'); CREATE DOMAIN sizes AS size[];
            {function("RETURN n = 1 OR '{small}'::public.sizes < '{large}'")}""", CALL,
        SWAP_LABELS),
    "cast of an array": (
        f"""CREATE TYPE size AS ENUM ('small'); CREATE FUNCTION two(size[]) RETURNS text RETURN 2;
            {function("RETURN n = length('{}'::public.size[]::text)")}""", CALL,
        "CREATE CAST (size[] AS text) WITH FUNCTION two"),
    "operator behind a key word": (
        f"""CREATE FUNCTION alike(int, int) RETURNS bool IMMUTABLE RETURN $1 = $2;
            CREATE OPERATOR ~~ (LEFTARG = int, RIGHTARG = int, FUNCTION = alike);
            {function("RETURN n LIKE 1", "SET search_path = public")}""", CALL,
        "CREATE OR REPLACE FUNCTION alike(int, int) RETURNS bool IMMUTABLE RETURN $1 > $2"),
    "configuration in a default": (
        f"""{SEARCH}; CREATE FUNCTION has(note text, words tsvector = to_tsvector('prose', 'cats'))
                RETURNS bool IMMUTABLE RETURN words @@ note::tsquery""", "has(src.note)", STEM),
    "precision of a field": (
        f"""CREATE TYPE box_of AS (x numeric(3, 0));
            {function("RETURN n > (ROW(1.6)::public.box_of).x")}""", CALL,
        "ALTER TYPE box_of ALTER ATTRIBUTE x TYPE numeric(3, 1)"),
    "type of a cast": (
        f"""CREATE DOMAIN code AS numeric; {function("RETURN n > 2::public.code")}""", CALL,
        SWAP_DOMAINS),
    "type of a variable": (
        f"""CREATE DOMAIN code AS numeric;
            {function("DECLARE c public.code := 2; BEGIN RETURN n > c; END")}""", CALL,
        SWAP_DOMAINS),
}


@pytest.mark.parametrize("given, predicate, change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_what_it_uses_is_followed(db, given, predicate, change):
    """The worker is still there at the change, with its plans.  A new session has none."""
    db.sql(given)
    db.call("create_rule", "r", "a", "b", predicate)
    db.call("sync")
    before = matched(db)
    db.sql(change)
    expected = db.connect().column("SELECT src_id FROM r_definition ORDER BY 1")
    assert expected != before
    until(lambda: matched(db) == expected)
    assert rule(db)[:2] == ("current", None)


def test_a_new_rule_does_not_inherit_what_was_compiled_for_another(db):
    given, predicate, change = CHANGES["type of a variable"]
    db.sql(given)
    db.call("create_rule", "r", "a", "b", predicate)
    db.call("sync")
    db.sql(f"DROP TABLE r; {change}")
    db.call("create_rule", "r", "a", "b", predicate)
    assert rule(db).state == "current" and matched(db) == [1, 2, 3]


def test_a_collation_that_is_refreshed_causes_a_rebuild(db):
    if not db.has_icu():
        pytest.skip("needs ICU")
    db.sql("CREATE COLLATION old (provider = icu, locale = 'en', version = '1')")
    db.call("create_rule", "r", "a", "b", "src.note < 'd' COLLATE old")
    built = rule(db).rebuilt_at
    db.sql("ALTER COLLATION old REFRESH VERSION")
    assert rule(db).rebuilt_at > built


def test_the_default_collation_counts_without_a_column_of_text(db):
    db.call("create_rule", "r", "a", "b", "src.id::text < dst.id::text")
    assert rule(db).state == "current"
    with db.conn.transaction(force_rollback=True):
        db.sql("UPDATE pg_database SET datcollversion = 'next' WHERE datname = current_database()")
        assert db.value("SELECT state FROM pushidx.rules") == "building"


def test_a_change_to_what_it_does_not_use_causes_no_rebuild(db):
    db.sql(f"{CAST}; {SEARCH}; {function('RETURN n > 1 AND note IS NOT NULL')}")
    db.call("create_rule", "r", "a", "b", CALL)
    before = rule(db)
    db.sql(f"""{STEM}; {SWAP_LABELS}; DROP CAST (size AS int); CREATE TABLE note ();
               CREATE FUNCTION ot() RETURNS int RETURN 1;
               CREATE FUNCTION pg_temp.n() RETURNS int RETURN 1""")
    assert rule(db) == before


def swap_schemas_before(db, tag):
    """The swap comes after pushidx has written that statement, and before its names are read."""
    db.sql(f"""CREATE FUNCTION swap() RETURNS event_trigger LANGUAGE plpgsql
                   AS 'BEGIN {SWAP_SCHEMAS}; END';
               CREATE EVENT TRIGGER swap ON ddl_command_start WHEN TAG IN ('{tag}')
                   EXECUTE FUNCTION swap()""")


def test_create_rule_notices_that_a_function_has_taken_anothers_name(db):
    db.sql(SCHEMAS)
    swap_schemas_before(db, "CREATE VIEW")
    with fails(RETRY):
        db.call("create_rule", "r", "a", "b", "src.id = one.limit()")


def test_drop_rule_notices_that_a_table_has_taken_its_name(db):
    db.sql(f"{SCHEMAS}; CREATE TABLE two.r (); SET search_path = one, public")
    db.call("create_rule", "r", "a", "b")
    swap_schemas_before(db, "DROP TABLE")
    with fails(RETRY):
        db.call("drop_rule", "r")
    assert db.sql("TABLE two.r") == [] and rule(db).state == "current"
