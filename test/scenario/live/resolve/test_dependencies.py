"""What a policy or subquery depends on is noticed, however it is reached; or else refused."""

import pytest

from client import UNSUPPORTED
from tenancy import JOIN, MINE, create_members, protect, refreshed, refusal, user


@pytest.fixture(autouse=True)
def members(db, orders):
    create_members(db)


def helper(db, name, body, declare="", options=""):
    db.sql(f"""CREATE FUNCTION {name}() RETURNS int STABLE {options} LANGUAGE plpgsql
               AS $$ DECLARE {declare} BEGIN {body} END $$""")


def test_a_cursor_does_not_outlive_a_run(db):
    helper(db, "first", "OPEN c; FETCH c INTO t; RETURN t;", f"c CURSOR FOR {MINE}; t int;")
    protect(db, "tenant = first()")
    sessions = [user(db, who=who) for who in ("ann", "ben")]
    for session in sessions:
        session.sql("SELECT pushidx.subscribe('orders')")
    db.call("sync")
    db.sql("UPDATE members SET tenant = 3 - tenant")
    db.call("sync")
    assert db.column("SELECT guard FROM pushidx.subscriptions ORDER BY id") == [
        "tenant = 2", "tenant = 1"]


def test_another_roles_memberships_count_if_they_are_asked_about(db):
    db.sql("GRANT staff TO bob")
    protect(db, "pg_has_role('bob', 'staff', 'member')")
    sub = user(db).live("orders")
    db.sql("REVOKE staff FROM bob; INSERT INTO orders VALUES (4, 1)")
    assert refreshed(sub) == "remove 1, remove 2, remove 3"


@pytest.mark.parametrize("source", ["members", "gated"])
def test_a_run_confirms_no_guess_at_a_hidden_row(db, source):
    """The partial index and the one-time filter each take the hiding condition out of the scan."""
    db.sql("""CREATE INDEX ON members (tenant) WHERE level = 'open';
              CREATE VIEW gated WITH (security_barrier)
                  AS SELECT * FROM members WHERE current_user = 'boss';
              GRANT SELECT ON gated TO alice""")
    db.sql(f"ALTER DATABASE {db.name} SET enable_seqscan = off")
    protect(db, "level = 'open'", "members")
    alice = user(db)
    wrong, right = (alice.live("orders", f"EXISTS (SELECT FROM {source} WHERE tenant = {guess})")
                    for guess in (5, 6))
    db.sql("INSERT INTO members VALUES ('cat', 6, 'hidden')")
    assert wrong.news() == right.news() == ""
    assert db.value("SELECT count(DISTINCT refreshes) FROM pushidx.subscriptions") == 1


def test_what_a_parallel_plan_reads_is_recorded(db):
    db.sql("""CREATE TABLE switch (lit bool PRIMARY KEY); INSERT INTO switch VALUES (true);
              SELECT pushidx.watch('switch');
              CREATE FUNCTION is_lit(int) RETURNS bool STABLE PARALLEL SAFE LANGUAGE sql
                  AS 'SELECT lit FROM switch';
              CREATE FUNCTION lit() RETURNS SETOF int STABLE LANGUAGE plpgsql
                  SET parallel_setup_cost = 0 SET parallel_tuple_cost = 0
                  SET min_parallel_table_scan_size = 0 SET parallel_leader_participation = off
                  AS 'BEGIN RETURN QUERY SELECT tenant FROM members WHERE is_lit(id); END'""")
    sub = db.live("orders", "tenant IN (SELECT lit())")
    db.sql("UPDATE switch SET lit = false")
    assert refreshed(sub) == "remove 1, remove 2, remove 3"


def test_a_function_that_is_cut_short_is_judged_by_its_own_settings(db):
    db.sql(f"""CREATE FUNCTION anns() RETURNS SETOF int STABLE SET app.who = 'ann' LANGUAGE sql
               AS $$ {MINE} $$""")
    sub = user(db, who="ben").live("orders", "tenant = (SELECT anns() LIMIT 1)")
    db.sql("UPDATE members SET tenant = 2 WHERE who = 'ann'")
    assert refreshed(sub) == "remove 1, remove 2, add 3"


def test_a_whole_row_includes_columns_that_are_added(db):
    sub = db.live("orders", """tenant IN (SELECT tenant FROM members m
                                          WHERE to_jsonb(m)->>'banned' IS NULL)""")
    db.sql("ALTER TABLE members ADD banned bool")
    sub.news()
    db.sql("UPDATE members SET banned = true WHERE who = 'ann'")
    assert refreshed(sub) == "remove 1, remove 2"


@pytest.mark.parametrize("filter", [
    "tenant IN (SELECT tenant FROM members WHERE id = pg_backend_pid())",
    "tenant IN (SELECT tenant FROM members WHERE inet_client_addr() IS NULL)",
    "tenant IN (SELECT tenant FROM members WHERE xmin::text <> '')",
])
def test_what_a_later_run_could_not_repeat_is_refused(db, filter):
    assert refusal(db, "orders", filter) == UNSUPPORTED


def test_a_domains_check_cannot_write(db):
    db.sql(f"""CREATE FUNCTION writes(int) RETURNS bool LANGUAGE sql AS $$ {JOIN}; SELECT true $$;
               CREATE DOMAIN sly AS int CHECK (writes(VALUE))""")
    with pytest.raises(Exception, match="read-only|reads table"):
        db.subscribe("orders", "tenant = $1::sly", [1])
