"""The policies that applications write are accepted, and live through everyday migrations."""

import json

import pytest

from tenancy import JOIN, create_members, ending, protect, refreshed, refusal, ticks, user

ANN = "a0000000-0000-0000-0000-000000000001"
TOKEN = {"sub": ANN, "role": "authenticated", "name": "ann", "email": "now@example.com",
         "since": "2020-01-01", "meta": {"tenants": [1], "company": "Tomorrow Labs"}}


def helper(name, declarations, statements):
    return f"""CREATE FUNCTION {name} RETURNS int STABLE SECURITY DEFINER SET search_path = public
        LANGUAGE plpgsql AS $f$ DECLARE {declarations} BEGIN {statements} END $f$;"""


@pytest.fixture(autouse=True)
def application(db, orders):
    create_members(db)
    db.sql(f"""
        ALTER TABLE members ADD login uuid, ADD today bool DEFAULT true, ADD joined timestamptz;
        UPDATE members SET login = '{ANN}', note = 'today' WHERE who = 'ann';
        CREATE FUNCTION auth.jwt() RETURNS jsonb STABLE LANGUAGE sql AS $$
            SELECT nullif(current_setting('app.jwt', true), '')::jsonb $$;
        CREATE FUNCTION auth.role() RETURNS text STABLE LANGUAGE sql AS $$
            SELECT coalesce(nullif(current_setting('app.role', true), ''),
                            auth.jwt() ->> 'role') $$;
        CREATE FUNCTION auth.login() RETURNS uuid STABLE LANGUAGE sql AS $$
            SELECT (auth.jwt() ->> 'sub')::uuid $$;
        CREATE FUNCTION noted() RETURNS SETOF int STABLE SECURITY DEFINER LANGUAGE sql AS $$
            SELECT tenant FROM members WHERE note = 'today' AND today $$;
        {helper("by_row()", "m members%rowtype;",
                "SELECT * INTO m FROM members WHERE login = auth.login(); RETURN m.tenant;")}
        {helper("by_type()", "w members.who%type;", '''
                SELECT who INTO w FROM members WHERE login = auth.login();
                IF w = 'now' THEN RAISE 'not today'; END IF; RETURN length(w) - 2;''')}
        {helper("due(t timestamptz)", "", "RETURN (t < 'today')::int;")}
        {helper("joined()", "", "RETURN count(*) FROM members WHERE joined < 'today';")}""")


def signed_in(db, **more):
    return user(db, jwt=json.dumps(TOKEN | more), who="ann")


def check_accepted(db, policies):
    """Each is applied by a worker, and by subscribe()."""
    protect(db, "tenant = 1")
    session = signed_in(db)
    sub = session.live("orders")
    for using in policies:
        db.sql(f"ALTER POLICY p ON orders USING ({using})")
        assert refusal(session, "orders") is None, using
        assert (sub.news(), len(sub.rows)) == ("", 2), using


def test_tokens_and_helpers(db):
    check_accepted(db, [
        "tenant IN (SELECT tenant FROM members WHERE login = (SELECT auth.login()))",
        "auth.role() = 'authenticated' AND auth.jwt() -> 'meta' -> 'tenants' @> to_jsonb(1) "
        "AND tenant IN (SELECT jsonb_array_elements_text(auth.jwt() #> '{meta,tenants}')::int)",
        "tenant = 1 AND (auth.jwt() ->> 'since')::date > '2001-01-01'",
        "tenant = 1 AND ((SELECT auth.jwt()) ->> 'since')::date > '2001-01-01'",
        "tenant IN (SELECT noted())", "tenant = by_row()", "tenant = by_type()",
    ])


def test_a_word_for_the_clock_counts_where_it_can_be_read_as_one(db):
    protect(db, "true")
    for since, using in [
        ("today", "((SELECT auth.jwt()) ->> 'since')::date > '2001-01-01'"),
        ("10:00 Tomorrow Europe/Paris", "(auth.jwt() ->> 'since')::timestamptz IS NOT NULL"),
        ("today CEST", "(auth.jwt() ->> 'since')::date IS NOT NULL"),
        ("", "(SELECT note FROM members WHERE tenant = 1)::date > '2001-01-01'"),
        ("", "due('2001-01-01') = 1"), ("", "joined() = 0"),
    ]:
        assert ticks(db, signed_in(db, since=since), using), using


def test_extensions(db):
    policies = {
        "pg_trgm": "who % auth.uid() AND similarity(who, 'ann') > 0.5",
        "unaccent": "unaccent(who) = unaccent(auth.uid())",
        "uuid-ossp": "uuid_generate_v5(uuid_nil(), who) = uuid_generate_v5(uuid_nil(), auth.uid())",
        "pgcrypto": "hmac(who, 'k', 'sha256') = hmac(auth.uid(), 'k', 'sha256')",
        "intarray": "ARRAY[tenant] @@ '1'::query_int",
        "vector": "ARRAY[tenant]::vector <-> '[1]' < 0.5",
    }
    names = db.column("SELECT name FROM pg_available_extensions WHERE name = ANY (%s)", [*policies])
    for name in names:
        db.sql(f'CREATE EXTENSION "{name}"')
    check_accepted(db, [f"tenant IN (SELECT tenant FROM members WHERE {policies[name]})"
                        for name in names])


def test_migrations_end_nothing(db):
    protect(db, "tenant = by_row()")
    subs = [signed_in(db).live("orders"), db.live("orders", "tenant IN (SELECT noted())"),
            db.live("orders", "lower(status) = 'open'")]
    db.sql("""ANALYZE; CREATE TABLE other (id serial PRIMARY KEY, tenant int);
              CREATE INDEX ON members (login); COMMENT ON TABLE orders IS 'sales'""")
    assert [sub.news() for sub in subs] == [""] * 3
    db.sql("""CREATE TYPE mood AS ENUM ('calm'); CREATE FUNCTION lower(mood) RETURNS int RETURN 1;
        CREATE OR REPLACE FUNCTION auth.login() RETURNS uuid STABLE
            RETURN (auth.jwt() ->> 'sub')::uuid;
        ALTER TABLE members ADD extra int""")
    assert [sub.news() for sub in subs] == [""] * 3


@pytest.mark.parametrize("owner", ["ROLE postgres IN DATABASE", "DATABASE"])
def test_a_setting_that_only_workers_have_is_not_taken_for_the_subscribers(db, owner):
    protect(db, """tenant IN (SELECT tenant FROM members WHERE who = auth.uid())
                   OR current_setting('app.staff', true) IS NOT NULL""")
    lacking, having = user(db, who="ann"), user(db, who="ann", staff="")
    subs = lacking.live("orders"), having.live("orders")
    db.sql(f"ALTER {owner} {db.name} SET app.staff = 'yes'")
    db.sql("""SELECT pg_terminate_backend(pid, 30000) FROM pushidx.workers
              WHERE kind = 'refresher'""")
    db.sql(JOIN)
    assert "app.staff" in ending(subs[0]).detail
    assert refreshed(subs[1]) == ""
