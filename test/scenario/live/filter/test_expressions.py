"""A filter means in the decoder what it means in a query, also where that is delicate."""

import pytest

from client import UNSUPPORTED, fails

pytestmark = pytest.mark.usefixtures("orders")


@pytest.mark.parametrize("filter", [
    "tenant <> 0 AND status::int > 5", "status::int > 5 AND tenant <> 0"])
def test_a_cheap_clause_shields_a_cast(db, filter):
    db.sql("TRUNCATE orders")
    sub = db.live("orders", filter)
    db.sql("INSERT INTO orders VALUES (1, NULL, 'abc'), (2, 0, 'abc'), (3, 1, '6')")
    assert sub.news() == "add 3"


@pytest.mark.parametrize("filter", [
    "CASE WHEN current_setting('app.t') = '' THEN true ELSE id = current_setting('app.t')::int END",
    "current_setting('app.t') = '' OR id = current_setting('app.t')::int"])
def test_a_branch_that_is_never_reached_is_not_evaluated(db, filter):
    db.sql("SET app.t = ''")
    db.subscribe("orders", filter)
    assert [event.op for event in db.drain()] == ["add", "add", "add", "ready"]


def test_a_name_under_a_nondeterministic_collation(db):
    if not db.has_icu():
        pytest.skip("this server has no ICU")
    db.sql("""CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2',
                                   deterministic = false);
              CREATE TABLE names (id int PRIMARY KEY, n name COLLATE ci);
              SELECT pushidx.watch('names')""")
    sub = db.live("names", "n = 'abc' COLLATE ci")
    db.sql("INSERT INTO names VALUES (1, 'ABC')")
    assert sub.news() == "add 1"


def test_sql_json(db):
    if db.server.version < 17:
        pytest.skip("JSON_EXISTS came in 17")
    db.sql("CREATE TABLE docs (id int PRIMARY KEY, j jsonb); SELECT pushidx.watch('docs')")
    sub = db.live("docs", "json_exists(j, '$.s') AND json_value(j, '$.n' RETURNING int) = 1")
    db.sql("""INSERT INTO docs VALUES (1, '{"s": 0, "n": 1}'), (2, '{"n": 1}')""")
    assert sub.news() == "add 1"
    sub = db.live("docs", "j -> 'n' <@ json_array(SELECT id FROM orders RETURNING jsonb)")
    db.sql("DELETE FROM orders WHERE id = 1")
    assert sub.news() == "remove 1, remove 2"


def test_a_row_of_a_type_that_no_column_has_is_refused(db):
    db.sql("CREATE TYPE pair AS (a int, b int)")
    with fails(UNSUPPORTED, "pair"):
        db.subscribe("orders", "ROW(id, id)::pair = ROW(amount, amount)::pair")
