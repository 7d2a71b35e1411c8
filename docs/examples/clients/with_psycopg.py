"""pushidx from psycopg 3.  It connects as PGHOST and its kin say.

    python3 with_psycopg.py follow TENANT STATUS    prints the orders whenever they change
    python3 with_psycopg.py nearest LANG K          prints K ids for each vector on standard input
"""

import json
import sys
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import psycopg

Cursor = psycopg.Cursor[Any]

ORDERS = """SELECT id, status, amount FROM orders WHERE tenant_id = $1 AND status = $2
            ORDER BY amount DESC, id"""


def follow(cur: Cursor, tenant: int, status: str) -> Iterator[list[Any]]:
    """Yield the orders, largest first, at each boundary.  Needs autocommit."""
    cur.execute("SELECT pushidx.subscribe_query(%s, ARRAY[%s::text, %s::text])",
                [ORDERS, tenant, status])
    rows, ready = {}, False
    while True:
        cur.execute("""SELECT op, cause, key, rank, new, last_in_xact
                       FROM pushidx.receive(timeout => '30s')""")
        for op, cause, key, rank, new, last_in_xact in cur.fetchall():
            if op in ("add", "edit"):
                rows[key["id"]] = rank, new
            elif op == "remove":
                del rows[key["id"]]
            elif op == "ready" and cause is None:
                ready = True
            elif op == "reset":
                rows, ready = {}, False
            elif op == "end":
                return
            if ready and last_in_xact:
                yield [row for _, row in sorted(rows.values(), key=itemgetter(0))]


def nearest(cur: Cursor, lang: str, vector: list[float], k: int) -> list[int]:
    cur.execute("SELECT id FROM docs WHERE lang = %s ORDER BY embedding <=> %s LIMIT %s",
                [lang, vector, k])
    return [id for id, in cur]


def main(command: str, first: str, second: str) -> None:
    with psycopg.connect(autocommit=True) as conn, conn.cursor() as cur:
        if command == "follow":
            for orders in follow(cur, int(first), second):
                print(json.dumps(orders), flush=True)
        else:
            for line in sys.stdin:
                print(*nearest(cur, first, [float(x) for x in line.split()], int(second)))


if __name__ == "__main__":
    main(*sys.argv[1:])
