"""A few connections, lent out one transaction at a time, as the gateway or as a signed-in user."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from psycopg.rows import dict_row

from auth import Session

Connection = psycopg.AsyncConnection[dict[str, Any]]

POOL_SIZE = 4
BEGIN = "BEGIN; SET LOCAL statement_timeout = '10s'"
# Both last only until the transaction ends, so nothing passes on to the connection's next user.
BECOME = "SELECT set_config('role', 'web_user', true), set_config('app.person', %s, true)"


class Database:
    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._idle: list[Connection] = []
        self._turns = asyncio.Semaphore(POOL_SIZE)

    async def connect(self) -> Connection:
        # Keepalives notice a server that vanishes while receive() waits in silence.
        return await psycopg.AsyncConnection.connect(
            self._dsn, autocommit=True, row_factory=dict_row, client_encoding="utf8",
            connect_timeout=10, keepalives_idle=15, keepalives_interval=5, keepalives_count=3)

    @asynccontextmanager
    async def transaction(self, session: Session | None = None) -> AsyncIterator[Connection]:
        async with self._turns:
            conn = await self._begin()
            try:
                if session:
                    await conn.execute(BECOME, [session.person])
                yield conn
                await conn.commit()
            except BaseException:
                await conn.close()  # which rolls back, whatever state it was left in
                raise
            self._idle.append(conn)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def _begin(self) -> Connection:
        while True:
            reused = bool(self._idle)
            conn = self._idle.pop() if reused else await self.connect()
            try:
                await conn.execute(BEGIN)
                return conn
            except BaseException as error:
                await conn.close()
                # One that died while it was idle says nothing about the server.
                if not (reused and isinstance(error, psycopg.OperationalError)):
                    raise
