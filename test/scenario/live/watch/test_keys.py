"""Tables whose key is a unique index."""

from client import UNSUPPORTED, fails
from outages import after_reset, dump_and_restore
from queries import LiveQuery

LIKES = """CREATE TABLE likes (token int, who int NOT NULL, post int NOT NULL, n int NOT NULL);
           CREATE UNIQUE INDEX pair ON likes (post, who) INCLUDE (n);
           INSERT INTO likes VALUES (7, 1, 2, 3); SELECT pushidx.watch('likes')"""


def key_of(db, table):
    sub = db.live(table)
    sub.unsubscribe()
    return list(sub.events[0].key)


def test_which_index_is_the_key(db):
    db.sql("CREATE TABLE t (a int, b int NOT NULL, c int NOT NULL, d int NOT NULL)")
    db.sql("INSERT INTO t VALUES (1, 1, 1, 1), (2, 2, 2, 1)")
    with fails("23505"):
        db.sql("CREATE UNIQUE INDEX CONCURRENTLY ON t (d)")
    db.sql("""DELETE FROM t WHERE a = 2; CREATE INDEX ON t (b); CREATE UNIQUE INDEX ON t (a, b);
              CREATE UNIQUE INDEX ON t (b) WHERE b > 0; CREATE UNIQUE INDEX ON t (abs(b));
              ALTER TABLE t ADD UNIQUE (b) DEFERRABLE""")
    with fails(UNSUPPORTED, "unique index on NOT NULL columns"):
        db.call("watch", "t")

    db.sql("""CREATE UNIQUE INDEX ON t (b, c, d); CREATE UNIQUE INDEX cd ON t (c, d);
              CREATE UNIQUE INDEX bd ON t (d, b); SELECT pushidx.watch('t')""")
    assert key_of(db, "t") == ["b", "d"]
    db.sql("DROP INDEX bd")
    assert key_of(db, "t") == ["c", "d"]
    db.sql("SELECT pushidx.watch('t'); CREATE UNIQUE INDEX ON t (c)")
    assert key_of(db, "t") == ["c", "d"]


def test_the_key_lasts_until_its_index_goes_or_a_primary_key_comes(db):
    db.sql(LIKES)
    sub, query = db.live("likes"), LiveQuery(db, "SELECT who, post FROM likes")
    assert query.news() == "add 1 2, ready"
    db.sql("""INSERT INTO likes VALUES (8, 2, 2, 0); UPDATE likes SET n = who + 10;
              UPDATE likes SET post = 3 WHERE who = 1""")
    assert sub.news() == "add 2 2, remove 1 2, add 1 3"

    for ddl, news in [
        ("CREATE UNIQUE INDEX narrow ON likes (n)", ""),
        ("ALTER TABLE likes RENAME post TO item", "reset schema, add 1 3, add 2 2, ready"),
        ("ALTER TABLE likes ALTER item DROP NOT NULL", "reset schema, add 11, add 12, ready"),
        ("ALTER TABLE likes ADD PRIMARY KEY (token)", "reset schema, add 7, add 8, ready"),
        ("DROP INDEX narrow", ""),
        ("ALTER TABLE likes DROP CONSTRAINT likes_pkey", "end schema"),
    ]:
        db.sql(ddl)
        assert sub.news() == news, ddl


def test_a_partition_with_another_key_than_its_parent(db):
    """Two rows swap one key, so the net effects by the other key would remove a row."""
    db.sql("""CREATE TABLE whole (code int NOT NULL UNIQUE, id int) PARTITION BY RANGE (code);
              CREATE TABLE part PARTITION OF whole (PRIMARY KEY (id)) DEFAULT;
              INSERT INTO whole VALUES (1, 1), (2, 2);
              SELECT pushidx.watch('whole'), pushidx.watch('part')""")
    subs = db.live("whole"), db.live("part")
    db.sql("INSERT INTO whole VALUES (3, 30)")
    assert [sub.news() for sub in subs] == ["add 3", "add 30"]
    db.sql("""UPDATE whole SET code = 9 WHERE id = 1; UPDATE whole SET code = 1 WHERE id = 2;
              UPDATE whole SET code = 2 WHERE id = 1""")
    assert all(sub.news() for sub in subs)


def test_a_dump_keeps_the_key_of_a_subscription_and_of_a_rule(db):
    db.sql(f"{LIKES}; CREATE UNIQUE INDEX ON likes (n)")
    db.call("create_channel", "c", durable=True)
    sub = db.live("likes", channel="c")
    db.call("create_rule", "r", "likes", "likes", "src.token = dst.token")
    db.call("sync")
    dump_and_restore(db)
    assert after_reset(sub) == "add 1 2, ready"
    db.sql("INSERT INTO likes VALUES (7, 5, 6, 0)")
    assert sub.news() == "add 5 6"
    assert db.sql("SELECT src_who, src_post, dst_who, dst_post FROM r ORDER BY 1, 3") == [
        (1, 2, 5, 6), (5, 6, 1, 2)]
