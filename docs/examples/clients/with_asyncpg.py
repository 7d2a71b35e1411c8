"""pushidx from asyncpg.  It connects as PGHOST and its kin say.

    python3 with_asyncpg.py follow TENANT STATUS    prints the orders whenever they change
    python3 with_asyncpg.py nearest LANG K          prints K ids for each vector on standard input
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from datetime import timedelta
from operator import itemgetter
from typing import Any

from asyncpg import Connection, connect  # type: ignore

ORDERS = """SELECT id, status, amount FROM orders WHERE tenant_id = $1 AND status = $2
            ORDER BY amount DESC, id"""


async def follow(conn: Connection, tenant: int, status: str) -> AsyncIterator[list[Any]]:
    """Yield the orders, largest first, at each boundary."""
    await conn.set_type_codec("json", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
    await conn.execute("SELECT pushidx.subscribe_query($1, $2)", ORDERS, [str(tenant), status])
    rows, ready = {}, False
    while True:
        events = await conn.fetch("""SELECT op, cause, key, rank, new, last_in_xact
                                     FROM pushidx.receive(timeout => $1)""", timedelta(seconds=30))
        for event in events:
            if event["op"] in ("add", "edit"):
                rows[event["key"]["id"]] = event["rank"], event["new"]
            elif event["op"] == "remove":
                del rows[event["key"]["id"]]
            elif event["op"] == "ready" and event["cause"] is None:
                ready = True
            elif event["op"] == "reset":
                rows, ready = {}, False
            elif event["op"] == "end":
                return
            if ready and event["last_in_xact"]:
                yield [row for _, row in sorted(rows.values(), key=itemgetter(0))]


async def nearest(conn: Connection, lang: str, vector: list[float], k: int) -> list[int]:
    rows = await conn.fetch(
        "SELECT id FROM docs WHERE lang = $1 ORDER BY embedding <=> $2 LIMIT $3", lang, vector, k)
    return [row["id"] for row in rows]


async def main(command: str, first: str, second: str) -> None:
    conn = await connect()
    try:
        if command == "follow":
            async for orders in follow(conn, int(first), second):
                print(json.dumps(orders), flush=True)
        else:
            for line in sys.stdin:
                print(*await nearest(conn, first, [float(x) for x in line.split()], int(second)))
    finally:
        await conn.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
