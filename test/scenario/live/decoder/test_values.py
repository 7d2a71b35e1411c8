"""Rows arrive as to_json writes them, whatever their types, sizes, names and encoding."""

import random

import pytest

from client import quote

SAMPLES = {
    "boolean": ["t", "f"], "smallint": ["-32768", "0"], "integer": ["2147483647", "-1"],
    "bigint": ["-9223372036854775808", "9007199254740993"], "oid": ["4294967295"],
    "real": ["0.1", "-0", "NaN", "-Infinity", "1e-40"],
    "float8": ["0.30000000000000004", "-0", "NaN", "Infinity", "1e300"],
    "numeric": ["1.500", "-0.0", "NaN", "Infinity", "1e50"], "money": ["1234.5"],
    "text": ["", 'a "b" \\ / \n\t\x01\x7f', "é 日本 😀 \u2028"], "varchar(5)": ["ab "],
    "char(5)": ["ab"], '"char"': ["x", ""], "name": ["a name"], "citext": ["MiXed"],
    "bytea": ["\\x00ff5c", ""], "bit(3)": ["101"], "varbit": ["1", ""],
    "date": ["2024-02-29", "infinity", "0044-03-15 BC"], "time": ["24:00", "01:02:03.456"],
    "timetz": ["01:02:03+05:30"], "timestamp": ["2024-01-02 03:04:05.678", "-infinity"],
    "timestamptz": ["2024-01-02 03:04:05+09", "infinity", "0001-01-01 00:00+00 BC"],
    "interval": ["1 year -2 days 03:04:05.6"], "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": ['{"a":  1.0, "b": [null]}', "null", '"s"'], "jsonb": ['{"b": 1e2, "a": "é"}', "1"],
    "jsonpath": ["$.a[*] ? (@ > 1)"], "inet": ["10.0.0.1/8", "::1"], "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"], "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0.1,2)"], "line": ["{1,2,3}"], "lseg": ["(0,0),(1,1)"], "box": ["(0,0),(1,1)"],
    "path": ["[(0,0),(1,1)]"], "polygon": ["(0,0),(1,1),(1,0)"], "circle": ["<(0,0),1>"],
    "tsvector": ["a:1 b:2"], "tsquery": ["a & !b"], "pg_lsn": ["1/A"], "tid": ["(1,2)"],
    "xid8": ["12"], "pg_snapshot": ["1:5:2"], "regtype": ["int4"], "regclass": ["pg_class"],
    "int4range": ["[1,5)", "empty"], "tstzrange": ["[2024-01-02 03:04+09,)"],
    "datemultirange": ["{[2024-01-02,2024-02-03)}"], "int[]": ["{{1,2},{3,NULL}}", "[5:5]={1}"],
    "text[]": ['{"a,b",NULL,"NULL"}', "{}"], "timestamptz[]": ['{"2024-01-02 03:04+09"}'],
    "mood": ["calm"], "mood[]": ["{cross,calm}"], "positive": ["3"], "positive[]": ["{3}"],
    "pair": ['(0.1,"2024-01-02 03:04+09")', "(,)"], "pair[]": ['{"(1,)",NULL}'],
    "hstore": ["a=>1, b=>NULL"],
}
ODD_SETTINGS = {
    "timezone": "Asia/Kolkata", "datestyle": "German, DMY", "intervalstyle": "sql_standard",
    "extra_float_digits": "-5", "bytea_output": "escape", "search_path": "pg_catalog",
}


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def test_every_type_under_odd_settings(db):
    columns = ", ".join(f"c{n} {type}" for n, type in enumerate(SAMPLES))
    db.sql(f"""CREATE EXTENSION citext; CREATE EXTENSION hstore;
        CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TYPE pair AS (x float8, at timestamptz);
        CREATE TABLE t (id int PRIMARY KEY, touched boolean, {columns})""")
    for name, value in ODD_SETTINGS.items():
        db.sql(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
    db.call("watch", "t")

    def insert(first):
        for n in range(6):
            values = [(samples + [None] * 6)[n] for samples in SAMPLES.values()]
            db.sql(f"INSERT INTO t VALUES ({first + n}, false, {db.literals(values)})")

    insert(0)
    reader = db.connect()
    reader.sql("SET datestyle = 'ISO, DMY'")    # psycopg reads no other style
    sub = reader.live("public.t")
    insert(10)
    assert sub.news().count("add") == 6
    db.sql("UPDATE t SET touched = true")
    assert sub.news().count("edit") == 12
    db.sql("DELETE FROM t")
    assert sub.news().count("remove") == 12


def test_a_key_of_several_columns_and_types(db):
    db.sql("""CREATE TABLE t (note text, day date, code text, n int,
                              PRIMARY KEY (code, day) INCLUDE (n));
              INSERT INTO t VALUES ('x', '2024-01-02', 'a', 1); SELECT pushidx.watch('t')""")
    sub = db.live("t")
    assert sub.events[0].key == {"code": "a", "day": "2024-01-02"}
    db.sql("UPDATE t SET n = 2")
    db.sql("UPDATE t SET day = day + 1")
    sub.news()
    assert [event.op for event in sub.events] == ["edit", "remove", "add"]


@pytest.mark.parametrize("storage, body", [
    ("EXTENDED", noise(100_000)), ("EXTENDED", noise(1000) * 500), ("MAIN", "ab" * 3000),
    ("EXTERNAL", "ab" * 3000),
], ids=["out of line", "compressed out of line", "compressed", "external"])
def test_toasted_values_arrive_whole(db, storage, body):
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, n int, body text);
               ALTER TABLE t ALTER body SET STORAGE {storage}; SELECT pushidx.watch('t')""")
    db.sql("INSERT INTO t VALUES (1, 0, %s)", body)
    subs = [db.live("t"), db.live("t", "body = $1 AND n > 0", [body]),
            db.live("t", "md5(body) <> ''", split_on=["body"]), db.live("t", columns=["body"])]
    with db.paused_decoder():
        db.sql("UPDATE t SET n = 1")
        db.sql("UPDATE t SET n = 2, body = body || ''")
        db.sql("UPDATE t SET id = 2")
        db.sql("UPDATE t SET body = body || 'x'")
        db.sql("INSERT INTO t SELECT 3, 1, left(body, -1) FROM t; DELETE FROM t WHERE id = 2")
        db.sql("VACUUM t")
    assert [sub.news() for sub in subs] == [
        "edit 1, edit 1, remove 1, add 2, edit 2, add 3, remove 2",
        "add 1, edit 1, remove 1, add 2, remove 2, add 3",
        "edit 1, edit 1, remove 1, add 2, remove 2, add 2, add 3, remove 2",
        "remove 1, add 2, edit 2, add 3, remove 2"]
    assert subs[0].events[0].new == {"id": 1, "n": 1, "body": body}


def test_a_toasted_value_is_carried_across_in_a_reordered_partition(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int, body text) PARTITION BY LIST (id);
              CREATE TABLE p (body text, n int, id int NOT NULL);
              ALTER TABLE t ATTACH PARTITION p DEFAULT; SELECT pushidx.watch('t')""")
    sub = db.live("t")
    db.sql("INSERT INTO t VALUES (1, 0, %s); UPDATE t SET n = 1", noise(100_000))
    db.sql("UPDATE t SET n = 2")
    assert sub.news() == "add 1, edit 1"


def test_rows_older_than_a_column_have_its_default(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1), (2);
              ALTER TABLE t ADD kind text DEFAULT 'old'; SELECT pushidx.watch('t')""")
    sub = db.live("t", "kind = 'old'")
    db.sql("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert sub.news() == "edit 1, remove 2"


def test_the_widest_table(db):
    columns = ", ".join(f"c{n} smallint DEFAULT {n}" for n in range(1599))
    db.sql(f"CREATE TABLE t ({columns}, id int PRIMARY KEY); SELECT pushidx.watch('t')")
    sub = db.live("t", "c1598 = 1598", split_on=["c1597"])
    db.sql("INSERT INTO t (id) VALUES (1)")
    db.sql("UPDATE t SET c1597 = 0")
    assert sub.news() == "add 1, remove 1, add 1"


@pytest.mark.parametrize("kind", ["STORED", "VIRTUAL"])
def test_generated_columns(db, kind):
    if kind == "VIRTUAL" and db.server.version < 18:
        pytest.skip("virtual generated columns came with PostgreSQL 18")
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, n int,
                               twice int GENERATED ALWAYS AS (n * 2) {kind});
               INSERT INTO t VALUES (1, 1), (2, 2); SELECT pushidx.watch('t')""")
    subs = [db.live("t"), db.live("t", "twice = 4"), db.live("t", columns=["twice"]),
            db.live("t", split_on=["twice"]), db.live("t", bind_on="twice")]
    subs[-1].bind(4)
    assert subs[-1].news() == "add 2, ready"
    db.sql("UPDATE t SET n = 2 WHERE id = 1")
    assert [sub.news() for sub in subs] == ["edit 1", "add 1", "edit 1", "remove 1, add 1", "add 1"]
    if db.server.version >= 17:
        db.sql("ALTER TABLE t ALTER twice SET EXPRESSION AS (n * 3)")
        assert [sub.news()[:12] for sub in subs] == ["reset schema"] * 5


@pytest.mark.parametrize("db", [
    f"TEMPLATE template0 ENCODING '{encoding}'" for encoding in ("UTF8", "LATIN1", "SQL_ASCII")
], indirect=True, ids=lambda options: options.split("'")[1])
def test_odd_names_and_text_in_any_encoding(db):
    key, name, other, channel = "Clé", 'größe "x" \\', "select", "canal d'été"
    tbl = quote("Mön Schéma") + "." + quote('ta.ble"; --')
    db.sql(f"""CREATE SCHEMA "Mön Schéma";
        CREATE TABLE {tbl} ({quote(key)} text PRIMARY KEY, {quote(name)} text, {quote(other)} text);
        INSERT INTO {tbl} VALUES ('é', 'groß', 'ñ'), ('e', 'gross', 'ñ')""")
    db.call("watch", tbl)
    db.call("create_channel", channel)
    sub = db.subscribe(tbl, f"{quote(name)} IN ($1, 'ÿ')", ["groß"], columns=[name],
                       split_on=[name], bind_on=other, channel=channel)
    sub.bind("ñ")
    assert sub.news() == "add é, ready"
    db.sql(f"UPDATE {tbl} SET {quote(name)} = 'ÿ' WHERE {quote(key)} = 'é'")
    assert sub.news() == "remove é, add é"
    assert sub.rows == {("é",): {key: "é", name: "ÿ"}}
    assert db.value("SELECT channel FROM pushidx.subscriptions") == channel


@pytest.mark.parametrize("db", ["TEMPLATE template0 ENCODING 'SQL_ASCII'"], indirect=True)
def test_bytes_that_are_no_characters_pass_through_sql_ascii(db):
    db.sql(r"""CREATE TABLE t (id int PRIMARY KEY, body text); SELECT pushidx.watch('t');
               INSERT INTO t VALUES (1, E'\xff\xfe')""")
    db.subscribe("t")
    db.call("sync")
    raw = "SELECT encode(textsend({}::text), 'hex') FROM {}"
    received = raw.format("new", "pushidx.receive() WHERE op = 'add'")
    db.sql("SET client_encoding = SQL_ASCII")
    rows = db.column(received)
    db.sql(r"INSERT INTO t VALUES (2, E'\xc3')")
    db.call("sync")
    assert rows + db.column(received) == db.column(raw.format("to_json(t)", "t ORDER BY id"))
