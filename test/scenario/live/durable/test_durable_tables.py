"""What a DBA may do to the tables of durable channels and rules."""

import pytest

from client import UNSUPPORTED, fails, until
from outages import adds, crash, insert, live
from queries import LiveQuery

pytestmark = pytest.mark.usefixtures("durable")

TABLES = [f"durable_{name}" for name in
          "channels cursors tails events subscriptions bindings steps baselines held_rows".split()]
TABLES += ["rule_records"]


def use_everything(db):
    """Have users and workers insert, update and delete in each table. Returns a subscription."""
    db.sql("GRANT SELECT ON orders TO alice")
    alice = db.connect("alice")
    alice.call("create_channel", "hers", durable=True)
    bound = live(alice, channel="hers", bind_on="tenant")
    bound.bind(1, 2), bound.unbind(2)
    db.call("create_rule", "r", "orders", "orders", "src.amount = dst.amount")
    LiveQuery(alice, "SELECT count(*) FROM orders", channel="hers").news()
    insert(db, 4, 3)
    assert bound.news()
    live(db).unsubscribe()
    db.call("drop_channel", "c")
    return bound


def test_a_copy_that_triggers_keep_misses_no_write(db):
    """That is how pg_repack follows a table while it rewrites it."""
    db.sql("""CREATE SCHEMA copies;
        CREATE FUNCTION copies.follow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('DELETE FROM copies.%I WHERE line = $1', TG_TABLE_NAME) USING OLD::text;
            EXECUTE format('INSERT INTO copies.%I SELECT $1 WHERE $1 IS NOT NULL', TG_TABLE_NAME)
              USING NEW::text;
            RETURN NULL; END $$;
        SET search_path = pg_catalog""")
    for table in TABLES:
        db.sql(f"""LOCK pushidx.{table};
            CREATE TABLE copies.{table} AS SELECT t::text AS line FROM pushidx.{table} t;
            CREATE TRIGGER follow AFTER INSERT OR UPDATE OR DELETE ON pushidx.{table}
                FOR EACH ROW EXECUTE FUNCTION copies.follow()""")
    db.sql("RESET search_path")
    use_everything(db)
    until(lambda: not db.sql("SELECT FROM pushidx.durable_steps"))
    db.sql("SET search_path = pg_catalog")
    for table in TABLES:
        assert db.value(f"""SELECT ARRAY(SELECT t::text FROM pushidx.{table} t ORDER BY 1)
                                 = ARRAY(SELECT line FROM copies.{table} ORDER BY 1)"""), table


def test_indexes_of_any_kind_are_maintained(db):
    db.sql("""CREATE EXTENSION amcheck;
        CREATE INDEX by_id ON pushidx.durable_events ((key ->> 'id')) WHERE op = 'add'""")
    db.sql("CREATE INDEX by_rest ON pushidx.durable_cursors ((seq % 7))")
    use_everything(db)
    for index in "by_id", "by_rest":
        db.sql("SELECT bt_index_check(%s, heapallindexed => true)", f"pushidx.{index}")


def test_rewriting_them_loses_nothing(db):
    sub = live(db, initial=False)
    commands = ["VACUUM FULL pushidx.{}", "CLUSTER pushidx.{0} USING {0}_pkey",
                "REINDEX TABLE CONCURRENTLY pushidx.{}"]
    statements = [command.format(table) for command in commands for table in TABLES[1:4]]
    for n, statement in enumerate(statements):
        insert(db, 10 + 20 * n, 20)
        db.sql(statement)
    crash(db)
    assert sub.news() == adds(10, 20 * len(statements))


def test_they_cannot_be_made_unlogged(db):
    with fails(UNSUPPORTED):
        db.sql("ALTER TABLE pushidx.durable_events SET UNLOGGED")
