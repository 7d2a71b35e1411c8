"""kill -9 under load, with queries and filters on one durable channel.

The filters' events are checked against the history that a trigger records.  Their folds are then
the tables as of each boundary, from which the queries' answers are worked out here.
"""

import random
from collections import defaultdict

import pytest

from client import ROW_OPS, Fold, canonical
from outages import TORTURE
from queries import LiveQuery, QueryFold
from test_torture import (SCHEMA, VICTIMS, Clients, assert_exactly_once, kill_and_catch_up,
                          net_effect)

POINTS = ["refresh", "delivered", "stored", "judged", "published", "applied", "restore"]

TENANTS = """
    CREATE TABLE tenants (id int PRIMARY KEY, name text, top int);
    INSERT INTO tenants SELECT n, 'new', 5 FROM generate_series(0, 3) n;
    CREATE TABLE marks (number bigint);
    SELECT pushidx.watch('tenants')"""
TOP = """SELECT t.id, version, name FROM t JOIN tenants ON tenants.id = tenant
         ORDER BY version DESC LIMIT $1"""
TOTALS = "SELECT tenant, count(*), max(version) FROM t GROUP BY tenant"
UNKEYED = "SELECT tenant FROM t WHERE id < 30"


class QueryClients(Clients):
    """The limit of the subscription `bound` is always the `top` of tenant 0."""

    def follow(self, session, rng):
        self.stopped.wait()

    def ask(self, session, rng):
        self.stopped.wait(rng.uniform(0, 0.1))
        with session.conn.transaction():
            session.sql("UPDATE tenants SET name = %s WHERE id = %s", str(rng.random()),
                        rng.randrange(4))
            session.sql("INSERT INTO marks SELECT pushidx.mark('c')")
            if rng.random() < 0.3:
                top = rng.choice([0, 3, 5, 8])
                session.sql("UPDATE tenants SET top = %s WHERE id = 0", top)
                session.sql("SELECT pushidx.alter_subscription(%s, ARRAY[%s])", self.bound, top)
            if rng.random() < 0.5:
                self.change_guests(session, rng)

    def change_guests(self, session, rng):
        """A guest has the query TOP, and in `tenant` its limit, or else is a filter on tenants."""
        guests = session.column("SELECT id FROM guests JOIN pushidx.subscriptions USING (id)")
        if len(guests) > 3:
            session.call("unsubscribe", rng.choice(guests))
        elif rng.random() < 0.7:
            session.sql("""INSERT INTO guests
                SELECT pushidx.subscribe_query(%s, ARRAY[5], channel => 'c'), 5""", TOP)
        else:
            session.sql("INSERT INTO guests SELECT pushidx.subscribe('tenants', channel => 'c')")


def assert_answers(rows, tenants, top, altered, totals, unkeyed):
    latest = [dict(id=row["id"], version=row["version"], name=tenants[row["tenant"],]["name"])
              for row in sorted(rows, key=lambda row: -row["version"])[:8]]
    assert top.listed(True) == latest[:5]
    assert altered.listed(True) == latest[:tenants[0,]["top"]]
    versions = defaultdict(list)
    for row in rows:
        versions[row["tenant"]].append(row["version"])
    assert canonical(totals.listed(False)) == canonical(
        dict(tenant=tenant, count=len(found), max=max(found)) for tenant, found in versions.items())
    assert canonical(unkeyed.listed(False)) == canonical(
        dict(tenant=row["tenant"]) for row in rows if row["id"] < 30)


@pytest.mark.torture
@pytest.mark.parametrize("private_db", [{}], indirect=True, ids=["seed"])
@pytest.mark.parametrize("seed", range(10 if TORTURE else 1))
def test_queries_are_right_at_every_boundary(private_db, seed):
    db, rng = private_db, random.Random(seed)
    db.tolerated.append("terminated by signal 9")
    db.sql(f"{SCHEMA}; {TENANTS}")
    rows, tenants = (db.live(table, channel="c") for table in ("t", "tenants"))
    queries = [LiveQuery(db, text, params, channel="c")
               for text, params in [(TOP, [5]), (TOP, [5]), (TOTALS, None), (UNKEYED, None)]]
    for query in queries:
        query.news()
    db.disconnect()

    targets = POINTS + VICTIMS + rng.choices(VICTIMS, k=9) if TORTURE else POINTS[:3]
    rng.shuffle(targets)
    clients = QueryClients(db, seed, queries[1].id)
    kill_and_catch_up(db, rng, clients, targets)
    inbox = db.sql("SELECT * FROM inbox ORDER BY arrival")
    assert all(a.seq < b.seq for a, b in zip(inbox, inbox[1:])) and inbox[-1].last_in_xact
    guests = {id: QueryFold() if top else Fold() for id, top in db.sql("TABLE guests")}
    staying = guests.keys() & set(db.subscribed())
    db.subscriptions |= guests
    for event in inbox:
        # A filter that had not been loaded before a crash begins with a reset.
        assert event.op in (*ROW_OPS, "ready") or all(
            type(guests.get(id)) is Fold and guests[id].state == "loading"
            for id in event.subscriptions)
        db.fold([event])
        if not event.last_in_xact:
            continue
        assert_answers(rows.rows.values(), tenants.rows, *queries)
        for guest in (guests[id] for id in staying if guests[id].state == "ready"):
            assert guest.rows == (tenants if type(guest) is Fold else queries[0]).rows

    assert_exactly_once([*rows.events, *rows.unread],
                        net_effect(db.sql("SELECT xid, old, new FROM history ORDER BY n")),
                        lambda row: True)
    assert sorted(int(event.detail) for event in inbox if event.cause == "mark") == db.column(
        "SELECT number FROM marks ORDER BY 1")
    queries[1].params = [tenants.rows[0,]["top"]]
    assert {guests[id].state for id in staying} <= {"ready"}
    for query in queries:
        query.oracle = db.oracle
        query.check()
