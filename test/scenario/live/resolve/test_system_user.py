"""A policy's system_user is that of the subscriber's login, wherever it is evaluated."""

import json

import pytest

from client import Session
from outages import adopt, crash
from tenancy import protect

BY_LOGIN = "id = CASE {} WHEN 'password:alice' THEN 1 WHEN 'password:bob' THEN 2 ELSE 3 END"


@pytest.fixture(autouse=True)
def passwords(db, orders):
    """Alice and Bob log in with a password.  Others are trusted, and so have no system user."""
    if db.server.version < 16:
        pytest.skip("system_user came with PostgreSQL 16")
    db.sql("""ALTER ROLE alice PASSWORD 'x'; ALTER ROLE bob PASSWORD 'x';
        GRANT SELECT ON orders TO PUBLIC;
        CREATE FUNCTION login() RETURNS text STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN SYSTEM_USER; END'""")
    file = db.server.datadir / "pg_hba.conf"
    before = file.read_text()
    file.write_text("local all alice,bob password\n" + before)
    db.server.configure({})
    yield
    file.write_text(before)
    db.server.configure({})


def log_in(db, role):
    db.sessions.append(Session(db.server.connect(db.name, role, password="x")))
    return db.sessions[-1]


def test_new_policies_and_restarts(db):
    protect(db, BY_LOGIN.format("system_user"))
    roles = {"alice": 1, "staff": 3, "bob": 2}
    subs = []
    for role in roles:
        session = log_in(db, role)
        session.call("create_channel", role, durable=True)
        subs.append(session.live("orders", channel=role))
    for asked in "login()", "(SELECT system_user)":
        db.sql(f"ALTER POLICY p ON orders USING ({BY_LOGIN.format(asked)})")
        assert [(sub.news(), *sub.rows) for sub in subs] == [("", (id,)) for id in roles.values()]

    crash(db)
    db.sql("UPDATE orders SET amount = 0")
    for role, sub in zip(roles, subs):
        adopt(log_in(db, role), [sub])
        assert sub.news() == f"edit {roles[role]}"


def test_a_function_of_the_row_may_ask(db):
    db.sql("""CREATE FUNCTION mine(text) RETURNS bool IMMUTABLE LANGUAGE plpgsql
              AS 'BEGIN RETURN $1 = system_user; END'""")
    protect(db, "mine(status)")
    sub = log_in(db, "alice").live("orders")
    db.sql("INSERT INTO orders VALUES (4, 1, 'password:alice'), (5, 1, 'password:bob')")
    assert sub.news() == "add 4"


def test_a_restored_subscription_has_its_restorers(db):
    protect(db, BY_LOGIN.format("system_user"))
    alice = log_in(db, "alice")
    alice.call("create_channel", "c", durable=True)
    alice.live("orders", channel="c")
    rows = alice.sql("SELECT kind, attributes::text FROM pushidx_internal.dump_rows()")
    alice.call("drop_channel", "c")
    db.call("sync")
    assert "password:alice" in json.dumps(rows)
    for kind, attributes in rows:
        alice.sql("INSERT INTO pushidx.dumped_channels VALUES (%s, %s)", kind,
                  attributes.replace("password:alice", "password:bob"))
    alice.call("sync")
    assert [event.key for event in alice.peek("c") if event.op == "add"] == [{"id": 1}]
