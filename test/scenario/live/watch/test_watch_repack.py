"""pg_repack gives a watched table new files, behind the back of DDL, while the table is written."""

import itertools

import pytest

from outages import run


@pytest.mark.slow
def test_a_watch_and_its_folds_outlast_pg_repack(db, orders):
    if not db.server.bin("pg_repack").exists():
        pytest.skip("pg_repack is not installed for this server")
    db.sql("""CREATE EXTENSION pg_repack;
              INSERT INTO orders SELECT n, n % 3, 'open', n FROM generate_series(4, 500) n""")
    sub = db.live("orders", "amount % 2 = 0")
    for options in [], ["--only-indexes"]:
        repacked = db.spawn(run, db.server, "pg_repack", "--elevel=warning", "--no-kill-backend",
                            "-d", db.name, "-t", "orders", *options)
        for n in itertools.count():
            db.sql("UPDATE orders SET amount = amount + 1 WHERE id = %s", n % 500)
            if repacked.done():
                break
        repacked.result()
        assert ("reset schema" in sub.news()) == (not options)
    db.sql("INSERT INTO orders VALUES (501, 1, 'open', 2)")
    assert sub.news() == "add 501"
    db.call("unwatch", "orders")
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 'orders'") == "d"
