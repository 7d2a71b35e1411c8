"""Many filters that are behind by many changes find theirs through an index of the history."""

import random

from queries import live
from tenancy import claim, paused_refresh, protect, user

USERS = range(1, 13)
ROOMS = "(SELECT room FROM seats WHERE who = current_setting('app.who')::int)"


def busy_transaction(rng, first_id):
    """It changes each user's rooms.  Rows come, move, change keys and go, often repeatedly."""
    statements = [f"UPDATE seats SET room = (room + {rng.randint(1, 39)}) % 40 WHERE place = 0"]
    for id in range(first_id, first_id + 30):
        statements.append(f"INSERT INTO posts VALUES ({id}, {rng.randrange(40)}, 'a', 0)")
        for target in rng.choices([id, id, rng.randrange(300), rng.randrange(300)], k=4):
            change = rng.choice([f"room = {rng.randrange(40)}", "room = NULL", "n = n + 1",
                                 f"topic = '{rng.choice('abc')}'", "id = -1 - id", None])
            statements.append((f"UPDATE posts SET {change}" if change else "DELETE FROM posts")
                              + f" WHERE id = {target}")
    return "; ".join(statements)


def test_the_events_are_those_of_reading_all_changes(db):
    db.sql(f"""
        CREATE TABLE seats (who int, place int, room int, PRIMARY KEY (who, place));
        INSERT INTO seats SELECT who, place, who * 3 + place
        FROM generate_series(1, {len(USERS)}) who, generate_series(0, 2) place;
        CREATE TABLE posts (id int PRIMARY KEY, room int, topic varchar(5), n int);
        INSERT INTO posts SELECT id, id % 40, chr(97 + id % 3), 0 FROM generate_series(0, 299) id;
        CREATE TABLE gate (n int PRIMARY KEY);
        INSERT INTO gate VALUES (0);
        SELECT pushidx.watch('seats'), pushidx.watch('posts'), pushidx.watch('gate');
        GRANT SELECT ON seats, posts TO alice, bob""")
    # No index serves Bob's conditions, which mean the same as Alice's.
    protect(db, f"room IN {ROOMS} OR topic = 'c' AND n = 1", "posts", "a", "TO alice")
    protect(db, f"room + 0 IN {ROOMS} OR topic || '' = 'c' AND n + 0 = 1", "posts", "b", "TO bob")
    alice, bob = user(db, "alice"), user(db, "bob")
    live(db.connect(), "SELECT max(n) FROM gate")
    pairs = {}
    for who in USERS:
        claim(alice, who=who), claim(bob, who=who)
        pairs[who] = [session.live("posts", filter if who % 3 == 0 else None, initial=who % 4 > 0)
                      for session, filter in ((alice, "topic = 'a'"), (bob, "topic || '' = 'a'"))]

    rng, causes = random.Random(1), set()
    for round in range(1, 4):
        # A feed reads each transaction by itself, and the others read both at once.
        with paused_refresh(db, "UPDATE gate SET n = n + 1"):
            db.sql(busy_transaction(rng, 1000 * round))
            db.sql(busy_transaction(rng, 1000 * round + 500))
        for who, subs in pairs.items():
            claim(alice, who=who), claim(bob, who=who)
            told = []
            for sub in subs:
                sub.news()
                told.append(sorted(repr((event.op, event.cause, event.key, event.old, event.new))
                                   for event in sub.events))
                causes |= {(event.op, event.cause) for event in sub.events}
            assert told[0] == told[1], who
    assert causes >= {("add", "insert"), ("add", "update"), ("add", "refresh"), ("edit", "update"),
                      ("remove", "delete"), ("remove", "update"), ("remove", "refresh")}
    assert "reset" not in {op for op, _ in causes}
