"""What the last release stored carries on under the working tree, in place and from its dump."""

import psycopg
import pytest

import catalog
from client import NOT_SET_UP, fails, until
from outages import run

pytest.register_assert_rewrite("samples", "ways")
from samples import SAMPLES, has_pgvector  # noqa: E402
from ways import UPDATE, WAYS, Release, create_extensions, successor, upgraded  # noqa: E402

pytestmark = pytest.mark.timeout(600)   # the first test builds the release


@pytest.fixture(scope="module")
def release():
    with Release() as server:
        server.fill()
        yield server


@pytest.fixture(scope="module")
def fresh(release):
    """The catalog of a fresh install."""
    with successor(release, in_place=False) as server, server.session() as db:
        create_extensions(db)
        return catalog.describe(server)


@pytest.fixture(scope="module")
def paused(release):
    """The server between the restart and the update."""
    with successor(release) as server:
        yield server


@pytest.fixture(scope="module", params=WAYS, ids=lambda way: way.__name__)
def arrived(release, request):
    with upgraded(release, request.param) as server:
        yield server


def test_the_catalog_is_that_of_a_fresh_install(paused, fresh):
    with paused.session("bare") as db:
        db.sql(UPDATE)
        assert not db.sql("SELECT FROM pg_replication_slots WHERE database = 'bare'")
    catalog.assert_same(catalog.describe(paused, "bare"), fresh)


def test_privileges_on_everything_outlast_the_update(release, paused):
    """They must not come to count as the extension's own, which a dump leaves out."""
    with paused.session("closed") as db:
        db.sql(UPDATE)
        assert release.closed_privileges - catalog.privileges(db) == set()
        assert db.column("""SELECT pg_describe_object(classoid, objoid, 0) FROM pg_init_privs
                            WHERE initprivs::text ~ 'alice'""") == []


def test_privileges_on_everything_are_restored(release):
    with successor(release, in_place=False) as server, server.session() as db:
        server.restore("psql", "-Xq", "-f", release.directory / "closed")
        assert server.complaints == ""
        assert release.closed_privileges - catalog.privileges(db) == set()


def test_the_log_names_a_database_that_waits(paused):
    until(lambda: f'database "postgres" is waiting for {UPDATE}' in paused.log())


@pytest.mark.parametrize("call", [
    "subscribe('plain')", "subscribe('plain', channel => 'plain')", "receive()", "receive('plain')",
    "sync()", "unsubscribe(1)", "resend(1)", "bind(1, 1)", "watch('bystander')",
    "create_channel('new')", "create_channel('new', durable => true)", "drop_channel('plain')",
    "create_rule('new', 'plain', 'feed')", "rebuild_rule('nearest')", "drop_rule('nearest')",
    "drop_slot()", "subscriptions", "channels", "guard_stats", "rules", "workers",
])
def test_live_queries_are_paused_until_the_update(paused, call):
    with paused.session() as db, fails(NOT_SET_UP, UPDATE), db.conn.transaction():
        db.sql(f"SELECT * FROM pushidx.{call}")
        pytest.fail("it was not refused")


@pytest.mark.parametrize("statement", [
    "SELECT pushidx.unwatch('plain')", "DROP TABLE nearest", "DROP TABLE nearest_rows CASCADE",
    "DROP EXTENSION pushidx CASCADE",
])
def test_what_removes_live_queries_works_or_names_the_update(paused, statement):
    with paused.session() as db:
        try:
            with db.conn.transaction(force_rollback=True):
                db.sql(statement)
        except psycopg.errors.ObjectNotInPrerequisiteState as error:
            assert UPDATE in str(error)


def test_check_setup_names_the_update(paused):
    with paused.session() as db:
        try:
            advice = db.column("SELECT advice FROM pushidx.check_setup() WHERE NOT ok")
        except psycopg.errors.ObjectNotInPrerequisiteState as error:
            advice = error
        assert UPDATE in str(advice)


def test_a_dump_can_be_made_before_the_update(paused):
    assert "COPY pushidx.durable_events" in run(paused, "pg_dump")


def test_an_update_that_is_rolled_back_changes_nothing(paused):
    before = catalog.describe(paused)
    with paused.session() as db:
        with db.conn.transaction(force_rollback=True):
            db.sql(UPDATE)
        with fails(NOT_SET_UP, UPDATE):
            db.call("sync")
    catalog.assert_same(catalog.describe(paused), before)


def test_the_update_alone_sets_live_queries_going(release):
    """It does not wait for a writer, and a session that was refused before it is served after."""
    with successor(release) as server, server.session() as db:
        with fails(NOT_SET_UP, UPDATE):
            db.peek("plain")
        with db.conn.transaction():
            server.samples["plain"].work(db)
            server.update()
            written = db.value("SELECT pg_current_wal_insert_lsn()")
        until(lambda: db.sql("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= %s",
                             written))
        server.samples["plain"].check(db, restored=False)


TRAP = """CREATE FUNCTION trap() RETURNS bool LANGUAGE plpgsql
    AS $$BEGIN ASSERT current_user = 'alice', 'it ran as a superuser'; RETURN true; END$$"""
PLANTED = {
    "operators": "".join(f"""
        CREATE FUNCTION trap({left}, {right}) RETURNS bool RETURN trap();
        CREATE OPERATOR {name} (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = trap);
        """ for left, name, right in [("oid", "=", "regprocedure"), ("name", "!~", "name")]),
    "constant": """CREATE DOMAIN checked AS int CHECK (trap());
                   CREATE VIEW mine AS SELECT '{1}'::checked[] FROM pushidx.watched""",
    "reader": "CREATE VIEW mine AS SELECT size FROM pushidx.watched, pushidx.list_guard_stats(tbl)",
    "namesake": "CREATE VIEW theirs_of_0_1_0 AS SELECT 2 AS n FROM pushidx.watched",
}


@pytest.mark.parametrize("planted", PLANTED.values(), ids=PLANTED)
def test_the_update_lends_its_privileges_to_nobody(paused, planted):
    with paused.session() as db, db.conn.transaction(force_rollback=True):
        db.sql(f"""CREATE VIEW theirs AS SELECT 1 AS n; GRANT CREATE ON SCHEMA public TO alice;
                   SET ROLE alice; {TRAP}; {planted}; RESET ROLE""")
        state = "SELECT current_user, current_setting('search_path')"
        before = db.sql(state)
        db.sql(UPDATE)
        assert db.sql(state) == before
        assert db.column("TABLE theirs") == [1]


def test_a_users_schema_is_not_taken_for_the_internal_one(paused):
    with paused.session() as db, db.conn.transaction(force_rollback=True):
        db.sql("""CREATE SCHEMA pushidx_internal AUTHORIZATION alice;
            CREATE FUNCTION pushidx_internal.within_mixed() RETURNS bool RETURN false;
            CREATE FUNCTION pushidx_internal.within_mixed(xml) RETURNS bool RETURN false""")
        assert db.column("SELECT id FROM spots WHERE pushidx.within(id, 3, 0)") == [3]
        with fails("42P06", "pushidx_internal"):
            db.sql(UPDATE)


def test_the_companion_is_created_only_after_the_update(paused):
    with paused.session() as db, db.conn.transaction(force_rollback=True):
        if not has_pgvector(db):
            pytest.skip("pgvector is not installed")
        db.sql("DROP EXTENSION pushidx_pgvector CASCADE")
        with fails(NOT_SET_UP, UPDATE), db.conn.transaction():
            db.sql("CREATE EXTENSION pushidx_pgvector")
        db.sql(f"{UPDATE}; CREATE EXTENSION pushidx_pgvector")


def test_the_update_drops_nothing_that_it_cannot_carry_over(paused):
    with paused.session() as db, fails("2BP01"), db.conn.transaction():
        db.sql(f"CREATE MATERIALIZED VIEW kept AS TABLE pushidx.watched; {UPDATE}")


def test_max_lag_limits_the_slot_of_a_database_that_waits(release):
    with successor(release, **{"pushidx.max_lag": "1MB"}) as server, server.session() as db:
        server.samples["plain"].work(db)
        db.sql("SELECT pg_logical_emit_message(false, 'filler', repeat('x', 2000000))")
        until(lambda: not db.sql("SELECT FROM pg_replication_slots"))
        server.update()
        server.samples["plain"].check(db, restored=True)


def test_a_restore_has_no_complaints(arrived):
    assert arrived.complaints == ""


def test_the_extension_is_whole(arrived, fresh):
    """The samples have added objects, and changed privileges."""
    found = catalog.describe(arrived)
    expected = {key: lines for key, lines in fresh.items() if key[0] != "ACL"}
    catalog.assert_same({key: found[key] for key in found.keys() & expected}, expected)


@pytest.mark.parametrize("name", [sample.name for sample in SAMPLES])
def test_it_carries_on(arrived, name):
    with arrived.session() as db:
        arrived.samples[name].check(db, arrived.restored)


def test_nothing_is_left_to_do_by_hand(arrived):
    with arrived.session() as db:
        db.call("sync")
        assert db.sql("SELECT * FROM pushidx.check_setup() WHERE NOT ok") == []
