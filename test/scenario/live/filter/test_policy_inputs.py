"""All that a policy or filter depends on besides rows is either kept true or refused."""

import pytest

from client import UNSUPPORTED
from tenancy import (JOIN, MEMBERSHIP, create_members, ending, protect, refreshed, refusal, ticks,
                     user)

TOUCH = "UPDATE orders SET amount = amount + 1"


@pytest.fixture(autouse=True)
def members(db, orders):
    create_members(db)


def function(name, returns, body, labels="STABLE"):
    return f"""CREATE OR REPLACE FUNCTION {name} RETURNS {returns} {labels} LANGUAGE plpgsql
               AS $f$ {body} $f$;"""


def install(db, *extensions):
    for name in extensions:
        if not db.sql("SELECT 1 FROM pg_available_extensions WHERE name = %s", name):
            pytest.skip(f"this server was built without {name}")
        db.sql(f"CREATE EXTENSION {name}")


def test_a_leakproof_function_may_still_raise(db):
    db.sql("""ALTER FUNCTION textlike(text, text) LEAKPROOF;
              ALTER TABLE orders ADD area circle DEFAULT '<(0,0),1>'""")
    subs = [db.live("orders", r"status LIKE '%x\'"), db.live("orders", "area > '<(0,0),2>'")]
    bystander, decoder = db.live("orders"), db.decoder().pid
    db.sql("INSERT INTO orders VALUES (4, 1, 'xy', 0, '<(0,0),1e300>')")
    assert [ending(sub).cause for sub in subs] == ["error"] * 2
    assert (bystander.news(), db.decoder().pid) == ("add 4", decoder)


@pytest.mark.parametrize("policies", [
    ["USING (status::int < 3)", f"AS RESTRICTIVE USING ({MEMBERSHIP})"],
    ["USING (status::int < 3)", "AS RESTRICTIVE USING (lower(upper(lower(status))) ~ '^[0-9]')"],
    ["USING (true)", "AS RESTRICTIVE USING (abs(abs(abs(abs(tenant)))) < 50)",
     "AS RESTRICTIVE USING (status::int < 3)"],
    ["USING (status::int < 3 AND status ~ '^[0-9]')"],
    ["USING (status::int < 3 AND abs(tenant) IN (SELECT tenant FROM members))"],
], ids=["subquery", "costly barrier", "by name", "by cost", "by a subquery's cost"])
def test_policies_shield_each_other_as_in_a_select(db, policies):
    db.sql("""INSERT INTO members SELECT 'ann', generate_series(3, 8); ANALYZE members;
              UPDATE orders SET status = id; INSERT INTO orders VALUES (4, 99, 'secret');
              ALTER TABLE orders ENABLE ROW LEVEL SECURITY""")
    for number, policy in enumerate(policies):
        db.sql(f"CREATE POLICY p{number} ON orders {policy}")
    sub = user(db, who="ann").subscribe("orders")
    assert sub.news() == "add 1, add 2, ready"
    db.sql("INSERT INTO orders VALUES (5, 99, 'secret'), (6, 1, '0')")
    assert sub.news() == "add 6"


@pytest.mark.parametrize("using, first, second", [
    ("true", "ALTER POLICY p ON orders USING (id > 0)", "ALTER POLICY p ON orders USING (id = 3)"),
    ("tenant = mine()", function("mine()", "int", "BEGIN RETURN 1; END"),
     function("mine()", "int", "BEGIN RETURN 2; END")),
    ("tenant IN (TABLE ours)", "CREATE OR REPLACE VIEW ours AS SELECT 1 AS n",
     "CREATE OR REPLACE VIEW ours AS SELECT 2 AS n"),
    ("tenant = CASE current_setting('app.mood')::mood WHEN 'calm' THEN 1 ELSE 2 END",
     "ALTER TYPE mood RENAME VALUE 'calm' TO 'a'; ALTER TYPE mood RENAME VALUE 'cross' TO 'b'",
     "ALTER TYPE mood RENAME VALUE 'a' TO 'c'; ALTER TYPE mood RENAME VALUE 'b' TO 'a'"),
], ids=["policy", "function", "view", "enum"])
def test_terms_that_change_twice_in_the_subscribing_transaction(db, using, first, second):
    db.sql(f"""CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE VIEW ours AS SELECT 0 AS n;
               GRANT SELECT ON ours TO alice; {function("mine()", "int", "BEGIN RETURN 0; END")}""")
    protect(db, using)
    session = user(db, "postgres", mood="a")
    with session.conn.transaction():
        session.sql(f"{first}; SET ROLE alice")
        sub = session.subscribe("orders")
        session.sql(f"RESET ROLE; {second}")
    sub.oracle = user(db, mood="a")
    assert sub.news() == "add 3, ready"


def test_what_describes_the_client_is_refused_and_crashes_nothing(db):
    install(db, "sslinfo")
    db.sql(f"""
        CREATE FUNCTION plain() RETURNS bool STABLE RETURN ssl_is_used();
        {function("constant()", "bool", "BEGIN RETURN ssl_is_used(); END", "IMMUTABLE")}
        {function("of_row(int)", "bool", '''BEGIN
            IF $1 < 4 THEN RETURN true; END IF; RETURN ssl_is_used(); END''', "IMMUTABLE")}
        {function("hidden()", "bool", f'''DECLARE b bool := false; BEGIN
            IF (SELECT count(*) FROM members) > 2 THEN
                EXECUTE 'SELECT ssl_is' || '_used' || '()' INTO b;
            END IF; RETURN b; END''')}""")
    of_row, frozen = user(db).live("orders", "of_row(id)"), user(db).live("orders", "NOT plain()")
    db.sql("INSERT INTO orders VALUES (4)")
    assert "ssl_is_used" in ending(of_row).detail and frozen.news() == "add 4"

    protect(db, "NOT hidden()")
    later = user(db).live("orders")
    db.sql(JOIN)
    assert "ssl_is_used" in ending(later).detail

    for using in ["plain()", "constant()", "of_row(id)", "to_regclass('x') IS NULL"]:
        db.sql(f"ALTER POLICY p ON orders USING ({using})")
        assert refusal(user(db), "orders") == UNSUPPORTED, using


def test_ordinary_extensions_work_in_workers(db):
    install(db, "citext", "hstore", "ltree", "pgcrypto")
    protect(db, """status::citext = 'OPEN' AND text2ltree(status) <@ 'open' AND tenant IN (
        SELECT tenant FROM members WHERE digest(who, 'sha1') =
            digest(current_setting('app.user')::hstore -> 'name', 'sha1'))""")
    sub = user(db, user="name=>ann").live("orders")
    db.sql(JOIN)
    assert refreshed(sub) == "add 3"
    db.sql(TOUCH)
    assert sub.news() == "edit 1, edit 3"


def test_a_policy_that_hides_a_claim_in_a_function_of_the_row(db):
    db.sql(function("mine(int)", "bool", "BEGIN RETURN $1::text = auth.uid(); END", "IMMUTABLE"))
    protect(db, "mine(tenant)")
    subs = [user(db, who=who).live("orders") for who in (1, 7)]
    db.sql("INSERT INTO orders VALUES (4, 1), (5, 7)")
    assert [sub.news() for sub in subs] == ["add 4", "add 5"]

    # A filter's function is believed to be IMMUTABLE, so its subscriber is told.
    assert subs[0].session.notices == []
    db.subscribe("orders", "mine(tenant)")
    assert "mine(integer) is marked IMMUTABLE" in db.notices[-1]


CONFIGURED = "tenant = current_setting('site.tenant')::int"


def reload(db, name, value):
    """ALTER SYSTEM takes only a name that its session knows."""
    db.sql("SELECT set_config(%s, '', false)", name)
    db.sql(f"ALTER SYSTEM SET {name} = '{value}'")
    db.configure_server(work_mem=None)
    db.changed.add(name)


@pytest.mark.parametrize("using", [CONFIGURED, "tenant = configured()"], ids=["plain", "body"])
def test_the_servers_value_of_a_setting_is_followed_and_the_subscribers_is_kept(db, using):
    db.sql(function("configured()", "int", "BEGIN RETURN current_setting('site.tenant'); END"))
    protect(db, using)
    inheriting, claiming = user(db), user(db)
    claiming.sql("SET site.tenant = 1")
    reload(db, "site.tenant", "1")
    follows, keeps = inheriting.live("orders"), claiming.live("orders")
    reload(db, "site.unrelated", "1")
    assert (follows.news(), keeps.news()) == ("", "")

    reload(db, "site.tenant", "2")
    assert inheriting.receive(timeout="30s")[0].cause == "refresh"
    assert (refreshed(follows), keeps.news()) == ("remove 1, remove 2, add 3", "")
    db.sql(f"ALTER POLICY p ON orders USING ({using} AND id > 0)")
    assert (follows.news(), keeps.news()) == ("", "")


def test_a_time_zone_from_the_server_is_followed(db):
    protect(db, "tenant = extract(hour FROM to_timestamp(3600))")
    session = user(db)
    sub = session.live("orders")
    db.configure_server(timezone="Etc/GMT-1")
    assert refreshed(sub) == "remove 1, remove 2, add 3"


def test_a_worker_has_the_subscribers_settings(db):
    protect(db, "id = 1")
    session = user(db)
    session.sql("SET work_mem = '2MB'; SET bytea_output = escape; SET exit_on_error = on")
    sub = session.live("orders")
    db.sql("""ALTER POLICY p ON orders USING (id = left(current_setting('work_mem'), 1)::int
                                              AND concat('a'::bytea) = 'a')""")
    assert refreshed(sub) == "remove 1, add 2"
    db.sql("ALTER POLICY p ON orders USING (current_setting('lock_timeout') = '0')")
    assert "lock_timeout" in ending(sub).detail


def test_a_setting_that_the_database_hides_from_workers_brings_no_endless_runs(db):
    protect(db, CONFIGURED)
    session = user(db)
    reload(db, "site.tenant", "1")
    db.sql(f"ALTER DATABASE {db.name} SET site.tenant = 2")
    sub = session.live("orders")
    db.sql(f"ALTER POLICY p ON orders USING (id > 1 AND {CONFIGURED})")
    assert refreshed(sub) == "remove 1"


PAST = "'2001-01-01'::timestamptz"
CLOCKS = [
    f"'now'::text::timestamptz > {PAST}",
    f"current_setting('app.when')::date > {PAST}",
    f"EXISTS (SELECT FROM members WHERE note::timestamptz > {PAST})",
    f"(SELECT age({PAST}) > '1 day')",
    *(f"{name}()" for name in ("literal", "aged", "claimed", "looked_up", "inlined", "constant")),
    "of_row(id)",
]


def test_clocks_are_found_wherever_they_hide(db):
    db.sql(f"""UPDATE members SET note = 'today';
        {function("literal()", "bool", f"BEGIN RETURN {PAST} < 'now'; END")}
        {function("aged()", "bool", f"BEGIN RETURN age(coalesce({PAST}, NULL)) > '1 day'; END")}
        {function("claimed()", "bool", f'''DECLARE t timestamptz := current_setting('app.when');
                                           BEGIN RETURN t > {PAST}; END''')}
        {function("looked_up()", "bool", f'''DECLARE d date;
            BEGIN SELECT note INTO d FROM members; RETURN d IS NOT NULL; END''')}
        CREATE FUNCTION inlined() RETURNS bool STABLE LANGUAGE sql AS $$ SELECT {PAST} < 'now' $$;
        CREATE FUNCTION constant() RETURNS bool IMMUTABLE RETURN now() > {PAST};
        {function("of_row(int)", "bool", f"BEGIN RETURN now() > {PAST}; END", "IMMUTABLE")}
        {function("steady()", "bool", f'''BEGIN -- not now(), nor 'today'
            RETURN age(current_setting('app.since')::timestamptz, {PAST}) > '1 day'; END''')}""")
    protect(db, "true")
    session = user(db, when="Tomorrow", since="2020-01-01")
    assert not ticks(db, session, "steady() AND current_setting('app.since')::date > '2001-01-01'")
    assert [using for using in CLOCKS if not ticks(db, session, using)] == []


@pytest.mark.parametrize("change", [
    "ALTER TEXT SEARCH CONFIGURATION mine ALTER MAPPING FOR asciiword WITH english_stem",
    "ALTER TEXT SEARCH DICTIONARY words (stopwords = english)",
], ids=["configuration", "dictionary"])
def test_text_search_that_is_altered(db, change):
    db.sql(f"""CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple);
        CREATE TEXT SEARCH CONFIGURATION mine (COPY = simple);
        ALTER TEXT SEARCH CONFIGURATION mine ALTER MAPPING FOR asciiword WITH words;
        UPDATE orders SET status = (ARRAY['the cats', 'cats', 'a dog'])[id];
        {function("has(text)", "bool", "BEGIN RETURN to_tsvector('public.mine', $1) @@ 'the'; END",
                  "IMMUTABLE")}""")
    filters = ["to_tsvector('mine', status) @@ 'the'", "has(status)",
               "to_tsvector('mine', status) @@ plainto_tsquery('mine', 'the cats')"]
    protect(db, filters[2])
    subs = [*(db.live("orders", filter) for filter in filters), user(db).live("orders")]
    bystander = db.live("orders", "to_tsvector('english', status) @@ to_tsquery('english', 'cat')")
    db.sql(change)
    assert all(sub.news().startswith("reset") and sub.state == "ready" for sub in subs)
    assert bystander.news() == ""


def test_a_domain_that_is_altered(db):
    db.sql("CREATE DOMAIN small AS int;" + function("fits(int)", "bool", """
        BEGIN RETURN $1::public.small > 0; END""", "IMMUTABLE"))
    subs = db.live("orders", "fits(amount)"), db.live("orders", "amount::small > 0")
    db.sql("CREATE TEMP TABLE scratch (id int PRIMARY KEY); CREATE TABLE other (id int)")
    assert [sub.news() for sub in subs] == [""] * 2
    db.sql("ALTER DOMAIN small ADD CHECK (VALUE < 25)")
    assert [ending(sub).cause for sub in subs] == ["error"] * 2


def test_a_worker_finds_no_plan_that_another_subscriber_left(db):
    db.sql(f"""CREATE FUNCTION me() RETURNS text IMMUTABLE RETURN current_setting('app.who');
        {function("mine()", "int",
                  "BEGIN RETURN (SELECT tenant FROM members WHERE who = me()); END")}""")
    protect(db, "tenant = mine()")
    subs = [user(db, who=who).live("orders") for who in ("ann", "ben")]
    db.sql("UPDATE members SET tenant = 3 - tenant")
    assert [refreshed(sub) for sub in subs] == [
        "remove 1, remove 2, add 3", "remove 3, add 1, add 2"]


def test_a_worker_finds_no_cursor_or_statement_that_another_subscriber_left(db):
    db.sql(function("litter()", "bool", """DECLARE c refcursor := 'left'; BEGIN
        IF session_user <> 'postgres' AND (SELECT count(*) FROM members) > 2 THEN
            OPEN c FOR SELECT 1; EXECUTE 'PREPARE left_over AS SELECT 1';
        END IF; RETURN true; END""", "VOLATILE"))
    db.sql("CREATE FUNCTION tidy() RETURNS bool STABLE RETURN litter()")
    subs = [user(db, role).live("orders", "tidy()") for role in ("alice", "bob")]
    db.sql(JOIN)
    for sub in subs:
        sub.session.drain()
    assert "already" not in repr([sub.unread for sub in subs])
