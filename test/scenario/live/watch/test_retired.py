"""A GRANT that names a function of an earlier version, as its dumps do."""

import pytest

from client import NOT_ALLOWED, fails

NO_SUCH_FUNCTION = "42883"
CLOSE = "REVOKE ALL ON FUNCTION pushidx.sync(timeout interval) FROM PUBLIC"


def may_sync(db):
    return db.value("SELECT has_function_privilege('alice', 'pushidx.sync'::regproc, 'EXECUTE')")


def test_it_takes_the_privileges_that_any_grant_does(db):
    db.sql(CLOSE)
    with fails(NOT_ALLOWED), db.conn.transaction():
        db.sql("SET LOCAL ROLE alice; GRANT ALL ON FUNCTION pushidx.sync(interval) TO alice")
    assert not may_sync(db)
    db.sql("GRANT ALL ON FUNCTION pushidx.sync(interval) TO alice")
    assert may_sync(db)


def test_it_follows_a_function_that_has_moved(db):
    db.sql("REVOKE ALL ON FUNCTION pushidx.near_box(centre point, km float8) FROM PUBLIC")
    with fails(NOT_ALLOWED):
        db.connect("alice").sql("SELECT pushidx_internal.near_box('0,0', 1)")


@pytest.mark.parametrize("function", ["sync()", "sync(text)", "members(int)", "near_box(int)"])
def test_a_signature_that_never_existed_is_an_error(db, function):
    with fails(NO_SUCH_FUNCTION):
        db.sql(f"GRANT ALL ON FUNCTION pushidx.{function} TO alice")


def test_an_old_dumps_grant_on_subscribe_covers_queries(db):
    arguments = db.value("SELECT pg_get_function_identity_arguments('pushidx.subscribe'::regproc)")
    revoke = f"REVOKE ALL ON FUNCTION pushidx.subscribe({arguments}) FROM PUBLIC"
    may = "SELECT has_function_privilege('bob', 'pushidx.subscribe_query'::regproc, 'EXECUTE')"
    db.sql(f"SELECT set_config('search_path', '', false); {revoke}")
    assert db.value(may)
    db.sql(f"INSERT INTO pushidx.durable_updates VALUES (0); {revoke}; RESET search_path")
    assert not db.value(may)
