"""One subscription on its way to one browser, as server-sent events.

A message is a JSON array with all the events of one transaction or load.  Browsers drop a message
that is cut short, so they never see half a commit.  The latest messages are kept in a log, which is
both the queue for a slow browser and what a returning one is sent again.
"""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from aiohttp import web

from auth import Session

MESSAGE_BYTES = 1 << 20
LOG_BYTES = 2 * MESSAGE_BYTES
HEARTBEAT_SECONDS = 15


class Query(NamedTuple):
    """Only the params may come from a browser."""
    table: str
    filter: str
    params: tuple[str | None, ...]
    columns: tuple[str, ...]


@dataclass
class Browser:
    transport: asyncio.Transport
    position: int  # how many of the stream's messages it has been sent
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Stream:
    def __init__(self, session: Session, query: Query) -> None:
        self.name = secrets.token_hex(12)
        self.session, self.query = session, query
        self.subscription: int | None = None
        self.ended = False
        self.used_at = time.monotonic()
        self._ended_at = 0.0
        self._browser: Browser | None = None
        self._loading = True
        self._pending: list[str] = []
        self._pending_bytes = 0
        self._log: deque[bytes] = deque()
        self._log_bytes = 0
        self._forgotten = 0  # how many messages came before the log's first

        # The browser may still hold the rows of a stream that it could not resume.
        self.add("reset", json.dumps({"op": "reset", "cause": "subscribe"}))
        self.commit()

    @property
    def in_use(self) -> bool:
        if self._browser is None or self._browser.transport.is_closing():
            return False
        # A browser gets a while to read the end, but one that has stalled keeps nothing.
        return not self.ended or time.monotonic() - self._ended_at < HEARTBEAT_SECONDS

    def add(self, op: str, event: str) -> None:
        """Hold an event back until its transaction is complete."""
        if self.ended:
            return
        if op in ("reset", "end"):
            self._pending, self._pending_bytes = [], 0
        self._pending.append(event)
        self._pending_bytes += len(event) + 1
        if op == "end":
            self.ended, self._ended_at = True, time.monotonic()
            self.commit()
        elif self._pending_bytes > MESSAGE_BYTES:
            # After one outsize transaction, a new stream will do.  An outsize result would recur.
            self.end("too_large" if self._loading else "overflow")
        elif op in ("reset", "ready"):
            self._loading = op == "reset"

    def end(self, cause: str) -> None:
        self.add("end", json.dumps({"op": "end", "cause": cause}))

    def commit(self) -> None:
        if not self._pending:
            return
        self._log.append(self._message(self._count + 1, self._pending))
        self._log_bytes += len(self._log[-1])
        self._pending, self._pending_bytes = [], 0
        while self._log_bytes > LOG_BYTES:
            self._log_bytes -= len(self._log.popleft())
            self._forgotten += 1
        if self._browser:
            self._browser.wake.set()
            if self._browser.position < self._forgotten:
                self.hang_up()  # too slow; when it calls again it gets a new stream

    def continues_from(self, position: int) -> bool:
        return self._forgotten <= position <= (self._count - 1 if self.ended else self._count)

    @contextmanager
    def attach(self, transport: asyncio.Transport, position: int) -> Iterator[Browser]:
        self.hang_up()  # on a connection that the browser has given up
        self._browser = browser = Browser(transport, position)
        try:
            yield browser
        finally:
            if self._browser is browser:
                self._browser = None

    def hang_up(self) -> None:
        if self._browser:
            self._browser.transport.abort()  # close() would wait for a stalled browser to read
            self._browser.wake.set()
            self._browser = None

    async def send(self, browser: Browser, response: web.StreamResponse) -> None:
        """Write messages until the stream ends or the browser goes."""
        await response.write(b"retry: 1000\n")
        while self._browser is browser:
            if browser.position < self._count:
                browser.position += 1
                await response.write(self._log[browser.position - 1 - self._forgotten])
            else:
                # An empty message tells the page, and any proxy, that the line is alive.
                await response.write(self._message(browser.position, []))
            if self._browser is browser and browser.position == self._count:
                if self.ended:
                    break
                browser.wake.clear()
                alarm = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, browser.wake.set)
                await browser.wake.wait()
                alarm.cancel()

    @property
    def _count(self) -> int:
        return self._forgotten + len(self._log)

    def _message(self, number: int, events: list[str]) -> bytes:
        return f"id: {self.name}.{number}\ndata: [{','.join(events)}]\n\n".encode()
