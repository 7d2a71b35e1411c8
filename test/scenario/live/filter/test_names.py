"""When a name comes to mean another object, a subscription follows the name or ends."""

import pytest

from outages import crash
from tenancy import create_members, ending, protect, refreshed, user

COPY = "CREATE TABLE {0} (LIKE {1} INCLUDING ALL); SELECT pushidx.watch('{0}')"


@pytest.fixture(autouse=True)
def schemas(db, orders):
    """The schema app comes before public in everybody's search path, and is empty."""
    create_members(db)
    db.sql(f"""CREATE SCHEMA app; CREATE SCHEMA spare; GRANT USAGE ON SCHEMA app, spare TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO alice;
        ALTER DATABASE {db.name} SET search_path = app, public""")


def ends_for(sub, name):
    event = ending(sub)
    return event.cause == "schema" and name in event.detail


@pytest.mark.parametrize("steps", [
    ["ALTER TABLE orders RENAME TO old; ALTER TABLE copy RENAME TO orders"],
    ["ALTER TABLE orders RENAME TO old", "ALTER TABLE copy RENAME TO orders"],
    ["ALTER TABLE orders RENAME TO sales", "ALTER TABLE sales RENAME TO old",
     "ALTER TABLE copy RENAME TO sales"],
    ["ALTER TABLE orders SET SCHEMA spare", "CREATE VIEW public.orders AS TABLE copy"],
    ["CREATE TABLE app.orders ()"],
    ["CREATE TABLE spare.orders ()", "DROP SCHEMA app; ALTER SCHEMA spare RENAME TO app"],
], ids=["swap", "in two steps", "after a rename", "set schema", "shadow", "schema rename"])
def test_a_table_whose_name_is_taken_ends_its_subscriptions(db, steps):
    db.sql(COPY.format("copy", "orders"))
    protect(db, "tenant = 1")
    subs = user(db, "postgres").live("orders"), user(db).live("orders")
    bystander = user(db).live("members")
    for step in steps[:-1]:
        db.sql(step)
        assert not any(sub.session.drain() for sub in subs)
    db.sql(steps[-1])
    assert all(ends_for(sub, "another table") for sub in subs)
    assert bystander.news() == ""


def test_a_table_that_is_named_with_its_schema_minds_only_that_name(db):
    db.sql(COPY.format("spare.orders", "orders"))
    sub = user(db, "postgres").live("spare.orders")
    db.sql("CREATE TABLE app.orders (); INSERT INTO spare.orders VALUES (1)")
    assert sub.news() == "add 1"
    db.sql("ALTER SCHEMA spare RENAME TO old; ALTER SCHEMA app RENAME TO spare")
    assert ends_for(sub, "spare.orders")


def test_a_name_that_is_taken_ends_only_those_who_used_it(db):
    session = user(db, "postgres")
    users = [session.live("orders", "tenant = 1"), session.live("orders", columns=["tenant"]),
             session.live("orders", split_on=["amount"]), session.live("orders", bind_on="amount")]
    other = session.live("orders", "id > 0", columns=["status"])
    db.sql("ALTER TABLE orders RENAME tenant TO t; ALTER TABLE orders RENAME amount TO a")
    db.sql("ALTER TABLE orders RENAME t TO amount; ALTER TABLE orders RENAME a TO tenant")
    session.drain()
    assert [sub.state for sub in users] == ["end"] * 4 and other.news() == ""


OBJECTS = """
    CREATE FUNCTION big(numeric) RETURNS bool IMMUTABLE RETURN $1 > 15;
    CREATE FUNCTION small(int, int) RETURNS bool IMMUTABLE RETURN $1 < $2;
    CREATE OPERATOR <<< (FUNCTION = small, LEFTARG = int, RIGHTARG = int);
    CREATE DOMAIN code AS text NOT NULL; CREATE COLLATION plain FROM "C";
    CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE TYPE size AS (w int, h int);
    CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
    ALTER TABLE orders ADD mood mood DEFAULT 'calm', ADD size size DEFAULT '(1,2)'"""
RIVALS = {
    "big(amount)": "CREATE FUNCTION public.big(int) RETURNS bool IMMUTABLE RETURN false",
    "small(amount, 15)": "CREATE FUNCTION app.small(int, int) RETURNS bool IMMUTABLE RETURN false",
    "amount <<< 15": "CREATE OPERATOR app.<<< (FUNCTION = int4gt, LEFTARG = int, RIGHTARG = int)",
    "upper(status::varchar) = 'OPEN'":
        "CREATE FUNCTION public.upper(varchar) RETURNS text IMMUTABLE RETURN ''",
    "status::code = 'open'": "CREATE DOMAIN app.code AS varchar(2)",
    "status < 'p' COLLATE plain": 'CREATE COLLATION app.plain FROM "POSIX"',
    "mood = 'calm'":
        """ALTER TYPE mood RENAME VALUE 'calm' TO 'x';
           ALTER TYPE mood RENAME VALUE 'cross' TO 'calm'""",
    "(size).w = 1":
        "ALTER TYPE size RENAME ATTRIBUTE w TO x; ALTER TYPE size RENAME ATTRIBUTE h TO w",
    "to_tsvector('words', status) @@ 'open'":
        "CREATE TEXT SEARCH CONFIGURATION app.words (COPY = english)",
    "amount::text = '10'": """CREATE FUNCTION spell(int) RETURNS text IMMUTABLE RETURN 'ten';
                              CREATE CAST (int AS text) WITH FUNCTION spell""",
}


def test_each_name_in_a_filter_is_watched(db):
    db.sql(OBJECTS)
    session = user(db, "postgres")
    subs = [session.subscribe("orders", filter, columns=[]) for filter in RIVALS]
    qualified = session.live("orders", "public.small(amount, 15)", columns=[])
    for done, ddl in enumerate(RIVALS.values(), 1):
        db.sql(ddl)
        session.drain()
        assert [sub.state == "end" for sub in subs] == [i < done for i in range(len(subs))], ddl
    assert qualified.news().endswith("ready")


def test_plain_renames_are_followed_by_workers(db):
    db.sql(OBJECTS)
    text = "{}(amount) AND tenant IN (SELECT members.tenant FROM {} WHERE who::{} = 'ann')"
    sub = user(db, "postgres").live("orders", text.format("big", "members", "code"))
    db.sql("""ALTER FUNCTION big RENAME TO large; ALTER DOMAIN code SET SCHEMA spare;
              ALTER TABLE members RENAME TO people""")
    db.sql("INSERT INTO people VALUES ('ann', 2)")
    sub.filter = text.format("large", "people members", "spare.code")
    assert refreshed(sub) == "add 3"
    db.sql(COPY.format("members", "people"))
    sub.filter = text.format("large", "members", "spare.code")
    assert refreshed(sub) == "remove 2, remove 3"


def test_a_subquerys_table_that_gains_an_outer_columns_name(db):
    sub = user(db).live(
        "orders", "EXISTS (SELECT FROM members m WHERE m.tenant = orders.tenant AND amount = 10)")
    db.sql("ALTER TABLE members ADD amount int DEFAULT 10")
    assert refreshed(sub) == "add 2, add 3"


@pytest.mark.parametrize("rival", [
    COPY.format("app.members", "members") + "; INSERT INTO app.members VALUES ('ann', 2)",
    "CREATE VIEW app.members AS SELECT 2 AS tenant, 'ann' AS who",
    "CREATE FUNCTION app.me() RETURNS text STABLE RETURN 'ben'",
    "CREATE OPERATOR app.=== (FUNCTION = textne, LEFTARG = text, RIGHTARG = text)",
    "CREATE DOMAIN app.code AS varchar(1); UPDATE members SET who = 'a' WHERE who = 'ben'",
], ids=["table", "view", "function", "operator", "type"])
def test_a_name_behind_a_policy_is_followed(db, rival):
    db.sql("""CREATE FUNCTION me() RETURNS text STABLE RETURN 'ann'; CREATE DOMAIN code AS text;
        CREATE OPERATOR === (FUNCTION = texteq, LEFTARG = text, RIGHTARG = text);
        CREATE FUNCTION mine() RETURNS int[] STABLE LANGUAGE plpgsql SET search_path = app, public
        AS 'BEGIN RETURN ARRAY(SELECT tenant FROM members WHERE who === me()::code); END'""")
    protect(db, "tenant = ANY (mine())")
    sub = user(db).live("orders")
    db.sql(f"{rival}; UPDATE orders SET amount = 0")
    sub.oracle = user(db)   # the subscriber's own session has the function's plan cached
    assert refreshed(sub) == "remove 1, remove 2, add 3"


def test_a_durable_subscription_remembers_its_names(db):
    db.call("create_channel", "c", durable=True)
    db.sql("SET search_path = app, public")
    subs = [db.live("orders", channel="c"), db.live("members", columns=["note"], channel="c")]
    db.sql("ALTER TABLE orders RENAME TO sales; ALTER TABLE members RENAME note TO remark")
    db.drain("c")
    crash(db)
    db.drain("c")
    assert [sub.state for sub in subs] == ["ready"] * 2
    db.sql("CREATE TABLE app.orders (); ALTER TABLE members ADD note text")
    db.drain("c")
    assert [sub.state for sub in subs] == ["end"] * 2


@pytest.mark.parametrize("text", [
    "tenant IN (SELECT {tenant} FROM members WHERE {who} = 'ann')",
    "EXISTS (SELECT FROM members m WHERE m.{tenant} = orders.tenant AND m.{who} = 'ann')",
    "tenant IN (SELECT j.{tenant} FROM (members m(name) CROSS JOIN abs(1)) j WHERE name = 'ann')",
    "tenant IN (SELECT {tenant} FROM members JOIN lower('ANN') v({who}) USING ({who}) GROUP BY 1)",
], ids=["bare", "qualified", "aliased", "joined"])
def test_a_subquerys_columns_are_followed(db, text):
    sub = user(db).live("orders", text.format(tenant="tenant", who="who"))
    db.sql("ALTER TABLE members DROP level; ALTER TABLE members RENAME tenant TO t")
    db.call("sync")
    db.sql("ALTER TABLE members RENAME t TO org; ALTER TABLE members RENAME who TO person")
    sub.filter = text.format(tenant="org", who="person")
    assert sub.news() == ""
    db.sql("ALTER TABLE members ADD tenant int DEFAULT 2")
    sub.filter = text.format(tenant="tenant", who="person")
    assert refreshed(sub) == "remove 1, remove 2, add 3"


def test_plain_renames_are_followed_through_a_restart(db, durable):
    db.sql(OBJECTS + ";" + COPY.format("guests", "members"))
    texts = ["{big}(amount) AND status::{code} < 'p' COLLATE {plain}",
             "tenant IN (SELECT tenant FROM {members} WHERE {who} = 'ann' AND {big}(id * 20))"]
    first = {name: name for name in ("big", "code", "plain", "members", "who")}
    subs = [db.live("orders", text.format(**first), columns=[], channel="c") for text in texts]
    moved_on = db.live("orders", "tenant IN (SELECT tenant FROM guests)", columns=[], channel="c")
    for ddl in ["""ALTER FUNCTION big RENAME TO "Large"; ALTER DOMAIN code SET SCHEMA spare;
                   ALTER COLLATION plain RENAME TO raw; ALTER TABLE members RENAME who TO person;
                   ALTER TABLE members RENAME TO people""",
                "ALTER TABLE guests RENAME TO old;" + COPY.format("guests", "old"),
                "ALTER TABLE guests RENAME TO visitors"]:
        db.sql(ddl)
        db.drain("c")
    crash(db)
    db.sql("INSERT INTO orders VALUES (4, 1, 'new', 40)")
    for sub, text in zip(subs, texts):
        sub.filter = text.format(big='"Large"', code="spare.code", plain="raw", members="people",
                                 who="person")
        assert "restart" not in sub.news() and (4,) in sub.rows
    db.sql("INSERT INTO old VALUES ('ann', 1); INSERT INTO visitors VALUES ('ann', 2)")
    moved_on.filter = "tenant IN (SELECT tenant FROM visitors)"
    assert "end" not in moved_on.news()
