"""pushidx from psycopg 3.  It connects as PGHOST and its kin say.

    python3 with_psycopg.py follow TENANT STATUS    prints the orders whenever they change
    python3 with_psycopg.py nearest LANG K          prints K ids for each vector on standard input
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import psycopg

Cursor = psycopg.Cursor[Any]


def follow(cur: Cursor, tenant: int, status: str) -> Iterator[list[Any]]:
    """Yield the matching orders after each commit that changes them.  Needs autocommit."""
    cur.execute("SELECT pushidx.subscribe('orders', %s, ARRAY[%s::text, %s::text])",
                ["tenant_id = $1 AND status = $2", tenant, status])
    rows, ready = {}, False
    while True:
        cur.execute("SELECT op, key, new, last_in_xact FROM pushidx.receive(timeout => '30s')")
        for op, key, new, last_in_xact in cur.fetchall():
            if op in ("add", "edit"):
                rows[key["id"]] = new
            elif op == "remove":
                del rows[key["id"]]
            elif op == "ready":
                ready = True
            elif op == "reset":
                rows, ready = {}, False
            elif op == "end":
                return
            if ready and last_in_xact:
                yield list(rows.values())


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
