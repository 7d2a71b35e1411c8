"""A filter is one expression over one row, and a bad one harms only itself."""

import psycopg
import pytest

from client import UNSUPPORTED, fails

pytestmark = pytest.mark.usefixtures("orders")


def define(db, body):
    """Create f(n), which is true, and runs the body first when n is 13."""
    db.sql(f"""CREATE FUNCTION f(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $f$
               BEGIN IF n = 13 THEN {body}; END IF; RETURN true; END $f$""")


def assert_ends_alone(db, filter, when):
    """Row 4 upsets the filter, either in the decoder or in the load."""
    upset = "INSERT INTO orders VALUES (4, 1, 'open', 13), (5, 1, 'open', 50)"
    others = [db.live("orders"), db.live("orders", "tenant = 1")]
    decoder = db.decoder().pid
    if when == "change":
        bad = db.live("orders", filter)
        db.sql(upset)
    else:
        db.sql(upset)
        bad = db.subscribe("orders", filter)
    others.append(db.subscribe("orders", "id = 5"))
    assert bad.news() == "end error"
    assert [sub.news() for sub in others] == ["add 4, add 5", "add 4, add 5", "add 5, ready"]
    assert (db.subscribed(), db.decoder().pid) == ([sub.id for sub in others], decoder)
    return bad.events[-1].detail


in_decoder_and_load = pytest.mark.parametrize("when", ["change", "load"])


@in_decoder_and_load
@pytest.mark.parametrize("filter", ["100 / (amount - 13) > 0", "100 / (amount - 13) = 5"],
                         ids=["filter", "guard"])
def test_an_operator_that_raises(db, filter, when):
    assert "division by zero" in assert_ends_alone(db, filter, when)


@in_decoder_and_load
@pytest.mark.parametrize("body", [
    "RAISE 'unlucky'", "RAISE query_canceled", "PERFORM public.f(n)",
    "PERFORM FROM (VALUES (1)) v, public.secrets", "EXECUTE 'SELECT FROM public.sec' || 'rets'",
    "PERFORM public.write()", "PERFORM nextval('public.counter')",
    "PERFORM pushidx.subscribe('public.orders')", "PERFORM pushidx.receive()",
    "PERFORM pushidx.sync()", "PERFORM set_config('role', 'alice', false)",
])
def test_a_function_that_raises_reads_or_writes(db, body, when):
    db.sql("""CREATE TABLE secrets (n int); CREATE SEQUENCE counter;
              CREATE FUNCTION write() RETURNS void LANGUAGE plpgsql
                  AS 'BEGIN INSERT INTO public.secrets VALUES (1); END'""")
    define(db, body)
    assert assert_ends_alone(db, "f(amount)", when)
    assert db.sql("SELECT (SELECT count(*) FROM secrets), is_called FROM counter") == [(0, False)]


@in_decoder_and_load
@pytest.mark.parametrize("body", [
    "LOOP END LOOP", "PERFORM pg_sleep(1000)",
    "LOOP BEGIN LOOP END LOOP; EXCEPTION WHEN query_canceled OR others THEN END; END LOOP",
], ids=["loops", "sleeps", "catches the timeout"])
def test_a_function_that_never_returns(db, body, when):
    db.configure(filter_timeout="200ms")
    define(db, body)
    assert assert_ends_alone(db, "f(amount)", when)


def test_a_filter_that_raises_for_one_parameter_spares_its_template(db):
    bad, good = (db.live("orders", "100 / (amount - $1) < 1000", [n]) for n in (13, 14))
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 13)")
    assert (bad.news(), good.news()) == ("end error", "add 4")


def test_an_error_in_a_rolled_back_write_ends_nothing(db):
    sub = db.live("orders", "100 / amount > 0")
    db.sql("BEGIN; SAVEPOINT s; UPDATE orders SET amount = 0; ROLLBACK TO s; "
           "DELETE FROM orders WHERE id = 1; COMMIT")
    assert sub.news() == "remove 1"


def test_a_guard_that_raises_on_a_row_which_the_filter_never_reaches(db):
    sub = db.live("orders", "tenant = 2 AND 60 / amount = 2")
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 0), (5, 2, 'open', 30)")
    assert sub.news() == "add 5"


def test_a_function_cannot_change_the_settings_of_other_subscriptions(db):
    db.sql("ALTER TABLE orders ADD at timestamptz DEFAULT '2024-01-02 03:04+00'")
    define(db, "PERFORM set_config('timezone', 'Asia/Tokyo', false)")
    db.live("orders", "f(amount)", columns=["id"])
    other = db.live("orders")
    db.sql("INSERT INTO orders VALUES (4, 1, 'open', 13), (5, 1, 'open', 50)")
    assert other.news() == "add 4, add 5"


def test_a_cast_to_json_that_raises_ends_only_those_that_send_the_column(db):
    db.sql("""CREATE TYPE mood AS ENUM ('calm', 'cross');
        CREATE FUNCTION spell(mood) RETURNS json IMMUTABLE LANGUAGE plpgsql AS
            $$ BEGIN ASSERT $1 = 'calm'; RETURN '{"mood": 1}'; END $$;
        CREATE CAST (mood AS json) WITH FUNCTION spell;
        ALTER TABLE orders ADD mood mood DEFAULT 'calm'""")
    bad, good = db.live("orders"), db.live("orders", columns=["amount"])
    db.sql("INSERT INTO orders VALUES (4)")
    assert (bad.news(), good.news()) == ("add 4", "add 4")
    db.sql("INSERT INTO orders (id, mood) VALUES (5, 'cross')")
    assert (bad.news(), good.news()) == ("end error", "add 5")


def test_what_cannot_be_kept_true_is_refused(db):
    db.sql("CREATE FUNCTION pg_temp.fleeting(n int) RETURNS boolean IMMUTABLE RETURN n > 0")
    for filter, name in [
        ("amount > random()", "random"), ("pg_temp.fleeting(tenant)", "fleeting"),
        ("xmin = '1'", ""),
    ]:
        with fails(UNSUPPORTED, name):
            db.subscribe("orders", filter)
    assert db.subscribed() == []


def test_a_filter_is_never_a_statement(db):
    for filter in [
        "true; DELETE FROM orders", "true); DELETE FROM orders; SELECT (true", "DELETE FROM orders",
        "true) OR (true", "true ORDER BY 1", "true LIMIT 1", "true FOR UPDATE", "true, true",
        "true UNION SELECT true", "true FROM pg_authid", "true WHERE false", "true INTO copied",
        "true GROUP BY 1", "DISTINCT true", "true AS x", "true /*", "*", "amount",
        "count(*) > 0", "row_number() OVER () = 1", "generate_series(1, id) = 1",
        "(WITH d AS (DELETE FROM orders RETURNING 1) SELECT true)",
    ]:
        with pytest.raises(psycopg.Error) as caught:
            db.subscribe("orders", filter)
            pytest.fail(f"accepted: {filter}")
        assert caught.value.sqlstate[:2] in ("42", "0A", "22"), filter
    assert (db.subscribed(), db.value("SELECT count(*) FROM orders")) == ([], 3)


def test_comments_and_parameters_are_only_what_they_are(db):
    text = "x'); DELETE FROM orders; --"
    sub = db.live("orders", "orders.status = $1 /* $2 */ OR status = '$3' -- the end", [text])
    db.sql("INSERT INTO orders VALUES (4, 1, %s), (5, 1, '$3'), (6, 1, 'x')", text)
    assert sub.news() == "add 4, add 5"


def test_what_does_not_depend_on_the_row_is_frozen_at_subscribe_time(db):
    db.sql("""CREATE FUNCTION my_tenant() RETURNS int STABLE LANGUAGE plpgsql
                  AS $$ BEGIN RETURN current_setting('app.tenant'); END $$; SET app.tenant = 2""")
    subs = [db.subscribe("orders", f"tenant = {value}")
            for value in ("my_tenant()", "current_setting('app.tenant')::int")]
    db.sql("SET app.tenant = 1")
    for sub in subs:
        sub.filter = "tenant = 2"
        assert sub.news() == "add 3, ready"
    db.sql("UPDATE orders SET amount = 0")
    for sub in subs:
        assert sub.news() == "edit 3"
        sub.resend()
        assert sub.news() == "reset resend, add 3, ready"
    db.sql("ALTER TABLE orders ADD extra int")
    assert [sub.news() for sub in subs] == ["reset schema, add 3, ready"] * 2


def test_names_and_literals_keep_the_meaning_they_had_for_the_subscriber(db):
    db.sql("""ALTER TABLE orders ADD due timestamptz DEFAULT '2024-02-01 00:00+09';
        CREATE SCHEMA mine; CREATE FUNCTION mine.ok(n int) RETURNS boolean IMMUTABLE RETURN n = 1;
        CREATE FUNCTION public.ok(n int) RETURNS boolean IMMUTABLE RETURN n = 2;
        SET search_path = mine, public; SET timezone = 'Asia/Tokyo'; SET datestyle = 'ISO, DMY'""")
    sub = db.subscribe("orders", "ok(id) AND due = $1 AND due = '01/02/2024'", ["01/02/2024"])
    sub.filter, sub.params = "id = 1", None
    db.sql("RESET ALL")
    assert sub.news() == "add 1, ready"
    db.sql("ALTER TABLE orders ADD extra int")
    assert sub.news() == "reset schema, add 1, ready"
    db.sql("UPDATE orders SET amount = 0")
    assert sub.news() == "edit 1"
