"""All of one page's subscriptions on their way to its browser, as server-sent events.

A message holds the page's events up to a boundary of the channel, and that boundary's lsn.
Browsers drop a message that is cut short, so a page's queries always agree with each other.  The
latest messages are kept in a log, which is both the queue for a slow browser and what a returning
one is sent again.
"""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from auth import Session

REPLAY_BYTES = 1 << 20  # of messages that have been sent, and may have been lost on the way
HEARTBEAT_SECONDS = 15


@dataclass
class Subscription:
    id: int
    params: list[str | None]


@dataclass
class Browser:
    transport: asyncio.Transport
    position: int  # how many of the stream's messages it has been sent
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Stream:
    def __init__(self, session: Session, limit: int) -> None:
        """The limit is on the bytes of one message, and on those that the browser has not read."""
        self.name = secrets.token_hex(12)
        self.session, self._limit = session, limit
        self.subscriptions: dict[str, Subscription] = {}  # by the name of the query
        self.changing = asyncio.Lock()  # held while they are made or altered
        self.loading: set[str] = set()  # the queries whose first rows are on their way
        self.ended = False
        self.used_at = time.monotonic()
        self._ended_at = 0.0
        self._browser: Browser | None = None
        self._pending: list[str] = []
        self._pending_bytes = 0
        self._log: deque[bytes] = deque()
        self._log_bytes = 0
        self._forgotten = 0  # how many messages came before the log's first
        self._sent = 0  # how many have been written to a browser

        # The browser may still hold the rows of a stream that it could not resume.
        self.tell(op="open", stream=self.name)

    @property
    def in_use(self) -> bool:
        if self._browser is None or self._browser.transport.is_closing():
            return False
        # A browser gets a while to read the end, but one that has stalled keeps nothing.
        return not self.ended or time.monotonic() - self._ended_at < HEARTBEAT_SECONDS

    def add(self, event: str) -> None:
        """Hold an event back until the next boundary."""
        if self.ended:
            return
        self._pending.append(event)
        self._pending_bytes += len(event) + 1
        if self._pending_bytes > self._limit:
            # After one outsize commit, a new stream will do.  An outsize result would recur.
            self.end("too_large" if self.loading else "overflow")

    def tell(self, **event: str) -> None:
        """Send an event of the gateway's own, but not ahead of those that await a boundary."""
        waiting = bool(self._pending)
        self.add(json.dumps(event))
        if not waiting:
            self.commit()

    def end(self, cause: str) -> None:
        if not self.ended:
            self.ended, self._ended_at = True, time.monotonic()
            self._pending = [json.dumps({"op": "end", "cause": cause})]
            self.commit()

    def commit(self, lsn: str | None = None) -> None:
        if not self._pending:
            return
        self._log.append(self._message(self._count + 1, self._pending, lsn))
        self._log_bytes += len(self._log[-1])
        self._pending, self._pending_bytes = [], 0
        while len(self._log) > 1 and self._log_bytes > (
                min(REPLAY_BYTES, self._limit) if self._forgotten < self._sent else self._limit):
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
        self._sent = position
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
                self._sent = browser.position = browser.position + 1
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

    def _message(self, number: int, events: list[str], lsn: str | None = None) -> bytes:
        data = f'{{"lsn":{json.dumps(lsn)},"events":[{",".join(events)}]}}'
        return f"id: {self.name}.{number}\ndata: {data}\n\n".encode()
