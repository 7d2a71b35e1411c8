"""The demo's live SELECT: a leaderboard, and the differences that keep a client's copy right."""

import json
from typing import Any

from cluster import Connection
from demo.rules import Show

QUERY = """SELECT s.id, p.name, s.points FROM scores s JOIN players p ON p.id = s.player
ORDER BY s.points DESC LIMIT 3"""
RECEIVE = "SELECT op, key, rank, new, last_in_xact FROM pushidx.receive(timeout => '30s')"

STORIES = (
    ("A score enters the top 3 and pushes one out.  One that is too low sends nothing.",
     "INSERT INTO scores VALUES (5, 1, 10), (6, 4, 85)"),
    ("A row of the other table changes.", "UPDATE players SET name = 'Grace' WHERE id = 2"),
    ("The leader goes, and the next best moves up.", "DELETE FROM scores WHERE id = 1"),
)


def catch_up(client: Connection, held: dict[int, tuple[float, Any]]) -> bool:
    """Print and apply the events up to a boundary.  True if the rows then equal the query's."""
    last_in_xact = False
    while not last_in_xact:
        if not (events := client.execute(RECEIVE).fetchall()):
            raise SystemExit("the top 3 got no events")
        for op, key, rank, new, last_in_xact in events:
            print(f"        {op:<7}{json.dumps(new or key) if key else ''}".rstrip())
            if op in ("add", "edit"):
                held[key["id"]] = rank, new
            elif op == "remove":
                del held[key["id"]]
    rows = [tuple(row.values()) for _, row in sorted(held.values(), key=lambda pair: pair[0])]
    equal = rows == client.execute(QUERY).fetchall()
    print("        By rank: " + ", ".join(f"{name} {points}" for _, name, points in rows)
          + f", which {'equals' if equal else 'DIFFERS FROM'} the query run afresh.")
    return equal


def follow_a_top_three(writer: Connection, client: Connection, show: Show) -> bool:
    """`show` prints a statement and runs it.  True if the client's rows were always right."""
    for statement in (
        "CREATE TABLE players (id int PRIMARY KEY, name text)",
        "CREATE TABLE scores (id int PRIMARY KEY, player int, points int)",
        "INSERT INTO players VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Cy'), (4, 'Di')",
        "INSERT INTO scores VALUES (1, 1, 90), (2, 2, 80), (3, 3, 70), (4, 4, 60)",
        "SELECT pushidx.watch('players'), pushidx.watch('scores')",
    ):
        show("writer", writer, statement)

    print(f"\n-- After each step, the client calls\n-- {RECEIVE}")
    show("client", client, f"SELECT pushidx.subscribe_query($$\n{QUERY} $$)")
    held: dict[int, tuple[float, Any]] = {}
    correct = catch_up(client, held)
    for story, statement in STORIES:
        print(f"\n-- {story}")
        show("writer", writer, statement)
        correct &= catch_up(client, held)
    return correct
