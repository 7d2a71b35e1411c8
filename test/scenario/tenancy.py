"""What the tests of policies and subqueries share: users, their claims, and who belongs where."""

from contextlib import contextmanager

import psycopg

from client import describe
from outages import await_pause, paused

ME = "current_setting('app.who', true)"
MINE = f"SELECT tenant FROM members WHERE who = {ME}"
MEMBERSHIP = f"tenant IN ({MINE})"
CLAIMED = "tenant = current_setting('app.tenant', true)::int"

JOIN = "INSERT INTO members VALUES ('ann', 2)"
LEAVE = "DELETE FROM members WHERE who = 'ann' AND tenant = 1"


def create_members(db):
    """To go with the orders fixture. Ann and Ben are end users, known only by a claim."""
    db.sql(f"""
        CREATE TABLE members (who text, tenant int, level text DEFAULT 'open', note text,
                              id serial PRIMARY KEY);
        INSERT INTO members VALUES ('ann', 1), ('ben', 2);
        SELECT pushidx.watch('members');
        GRANT SELECT ON orders, members TO alice, bob;
        CREATE SCHEMA auth;
        GRANT USAGE ON SCHEMA auth TO PUBLIC;
        CREATE FUNCTION auth.uid() RETURNS text STABLE LANGUAGE sql AS $$ SELECT {ME} $$""")


def protect(db, using, tbl="orders", name="p", options=""):
    db.sql(f"""ALTER TABLE {tbl} ENABLE ROW LEVEL SECURITY;
               CREATE POLICY {name} ON {tbl} {options} USING ({using})""")


def claim(session, local=False, **claims):
    for name, value in claims.items():
        session.sql("SELECT set_config(%s, %s, %s)", f"app.{name}", str(value), local)


def user(db, role="alice", **claims):
    """A session whose subscriptions are checked against its own queries."""
    session = db.connect(role)
    session.oracle = session
    claim(session, **claims)
    return session


@contextmanager
def acting_as(session, role, **claims):
    """One transaction on an end user's behalf, as a gateway runs it."""
    with session.conn.transaction():
        session.sql(f"SET LOCAL ROLE {role}")
        claim(session, local=True, **claims)
        yield


def guard(db, sub):
    return db.oracle.value("SELECT guard FROM pushidx.subscriptions WHERE id = %s", sub.id)


def ticks(db, session, using):
    """Put a condition in policy p of orders. Does pushidx then see a clock that it cannot time?

    If so, a subscription depends on its own table, besides having a guard there.
    """
    db.sql(f"ALTER POLICY p ON orders USING (({using}) OR id > 0)")
    sub = session.live("orders")
    tables = [row.tbl for row in session.rows_from("explain_subscription", sub.id)]
    sub.unsubscribe()
    return tables.count("orders") > 1


def refusal(session, tbl, filter=None):
    """The SQLSTATE with which subscribing fails, or None."""
    try:
        session.subscribe(tbl, filter).unsubscribe()
    except psycopg.Error as error:
        return error.sqlstate


def reloaded(cause, *ids):
    """What news() says of a reset that brought these rows."""
    return ", ".join([f"reset {cause}", *(f"add {id}" for id in ids), "ready"])


def refreshed(sub):
    """News that must all have the cause "refresh".  They have no order, so they are sorted."""
    sub.news()
    assert {event.cause for event in sub.events} <= {"refresh"}, sub.events
    return describe(sorted(sub.events, key=lambda e: (e.op != "remove", *(e.key or {}).values())))


def ending(sub):
    """The end event of a subscription that must be over, with no row since last time."""
    sub.news()
    assert sub.state == "end" and {event.op for event in sub.events} <= {"reset", "end"}, sub.events
    return sub.events[-1]


@contextmanager
def paused_refresh(db, statement):
    """Hold the worker that a statement calls for, between its cut and its run; yield its PID."""
    with paused(db, "refresh"):
        db.sql(statement)
        yield await_pause(db)
