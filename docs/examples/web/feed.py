"""All of a gateway's streams, fed from one named channel by one connection."""

import asyncio
import json
import logging
import secrets
import time
from contextlib import suppress
from typing import Any

import psycopg
from aiohttp import web

from auth import Session
from database import Connection, Database
from named_queries import QUERIES
from stream import Stream, Subscription

MAX_STREAMS = 1000
MAX_STREAMS_PER_PERSON = 20
MARK_SECONDS = 60

CREATE = "SELECT pushidx.create_channel(%s, idle_timeout => '2 min', if_not_exists => true)"
SUBSCRIBE = """SELECT pushidx.subscribe_query(%s, %s::text[], key => %s::text[], channel => %s,
                                              expires_at => to_timestamp(%s)) AS id"""
ALTER = "SELECT pushidx.alter_subscription(%s, %s::text[])"
MARK = "SELECT pushidx.mark(%s)::text AS number"
RECEIVE = """SELECT seq, subscriptions, op, cause, key::text, rank, new::text, detail,
                    last_in_xact, lsn::text
             FROM pushidx.receive(%s, timeout => %s::interval, after => %s)"""
UNSUBSCRIBE = "SELECT pushidx.unsubscribe(id) FROM unnest(%s::bigint[]) id"

log = logging.getLogger("gateway")


class Feed:
    def __init__(self, database: Database, linger: float, backlog: int) -> None:
        self.connected = asyncio.Event()
        self._database, self._linger, self._backlog = database, linger, backlog
        self._streams: dict[str, Stream] = {}
        self._subscribed: dict[int, tuple[Stream, str]] = {}  # with the query's name
        self._marks: dict[str, tuple[Stream, str, float]] = {}  # with the edit and its deadline
        self._unwanted: set[int] = set()  # subscriptions to be dropped
        self._touched: set[Stream] = set()  # since the last boundary
        self._start_afresh()

    def find(self, session: Session, name: str) -> Stream | None:
        """A stream's name is of no use to another session."""
        stream = self._streams.get(name)
        return stream if stream and stream.session == session else None

    def resume(self, session: Session, last_id: str) -> tuple[Stream, int] | None:
        """The stream and position that an event's id names, if all that follows it is at hand."""
        name, _, number = last_id.partition(".")
        if (stream := self.find(session, name)) is None:
            return None
        with suppress(ValueError):
            if stream.continues_from(int(number)):
                return stream, int(number)
        self._discard(stream)
        return None

    def admit(self, session: Session) -> Stream:
        """A new stream.  At a limit, one whose browser has gone makes room for it."""
        own = [s for s in self._streams.values() if s.session.person == session.person]
        for streams, limit in (own, MAX_STREAMS_PER_PERSON), (self._streams.values(), MAX_STREAMS):
            if len(streams) >= limit:
                unused = next((s for s in streams if not s.in_use), None)
                if unused is None:
                    raise web.HTTPTooManyRequests(text="Too many pages are open.")
                self._discard(unused)
        stream = Stream(session, self._backlog)
        self._streams[stream.name] = stream
        return stream

    async def follow(self, stream: Stream, wanted: dict[str, list[str | None]]) -> None:
        """Give a stream these queries, with these parameters, and no others.

        One transaction makes all the changes, so that altered queries change at one boundary.
        """
        async with stream.changing:
            for name in stream.subscriptions.keys() - wanted.keys():
                self._release(stream, name)
                stream.tell(query=name, op="reset")
            try:
                async with self._database.transaction(stream.session) as conn:
                    for name, params in wanted.items():
                        if (held := stream.subscriptions.get(name)) is None:
                            await self._subscribe(conn, stream, name, params)
                        elif held.params != params:
                            await conn.execute(ALTER, [held.id, params])
                            held.params = params
            except BaseException:
                stream.end("error")  # for it may be unknown whether the changes committed
                raise

    async def mark(self, conn: Connection, stream: Stream, edit: str) -> None:
        """Have the page told of its edit once its rows include this transaction."""
        async for row in await conn.execute(MARK, [self._channel]):
            self._marks[row["number"]] = stream, edit, time.monotonic() + MARK_SECONDS

    def sign_out(self, session: Session) -> None:
        for stream in self._streams.values():
            if stream.session == session:
                stream.end("signed_out")

    async def read(self) -> None:
        """Pass the channel's events on to their streams, through any outage, until cancelled."""
        while True:
            try:
                conn = await self._database.connect()
                try:
                    await self._read_from(conn)
                finally:
                    await conn.close()
            except psycopg.Error as error:
                log.warning("reading the channel: %s", error)
                self.connected.clear()
                for stream in self._streams.values():
                    stream.hang_up()  # so that no page claims to be live
                # The channel outlives a connection, but not the server or its idle_timeout.
                if isinstance(error, (psycopg.errors.UndefinedObject,
                                      psycopg.errors.InvalidParameterValue)):
                    self._start_afresh()
                await asyncio.sleep(0.5)

    async def tidy(self) -> None:
        """Drop the streams that no browser came back for, and their subscriptions."""
        while True:
            await asyncio.sleep(0.5)
            now = time.monotonic()
            # A mark is lost if its commit fails or the channel overflows.  Its page starts afresh.
            for number, (stream, _, deadline) in list(self._marks.items()):
                if now > deadline:
                    del self._marks[number]
                    stream.end("error")
            for stream in list(self._streams.values()):
                if stream.ended:
                    self._release(stream, *stream.subscriptions)
                if stream.in_use:
                    stream.used_at = now
                elif now - stream.used_at > self._linger:
                    self._discard(stream)
            if self._unwanted and self.connected.is_set():
                batch = list(self._unwanted)
                try:
                    async with self._database.transaction() as conn:
                        await conn.execute(UNSUBSCRIBE, [batch])
                    self._unwanted.difference_update(batch)
                except psycopg.Error as error:
                    log.warning("unsubscribing: %s", error)

    async def close(self) -> None:
        channel = self._channel
        self._start_afresh()
        with suppress(psycopg.Error):  # its idle_timeout will see to it
            async with self._database.transaction() as conn:
                await conn.execute("SELECT pushidx.drop_channel(%s)", [channel])

    def _start_afresh(self) -> None:
        for stream in list(self._streams.values()):
            self._discard(stream)
        self._unwanted.clear()
        self._channel = f"web-{secrets.token_hex(8)}"
        self._seq: int | None = None  # of the last event passed on; None until the channel is made

    async def _subscribe(self, conn: Connection, stream: Stream, name: str,
                         params: list[str | None]) -> None:
        query = QUERIES[name]
        async for row in await conn.execute(SUBSCRIBE, [
                query.sql, params, query.key, self._channel, stream.session.expires]):
            # Before the commit, since events can overtake the reply to it.
            if stream.name in self._streams:
                stream.subscriptions[name] = Subscription(row["id"], params)
                stream.loading.add(name)
                self._subscribed[row["id"]] = stream, name

    async def _read_from(self, conn: Connection) -> None:
        if self._seq is None:
            await conn.execute(CREATE, [self._channel])
            self._seq = 0
        timeout = "0"  # at first, to learn at once whether the channel is still there
        while True:
            # With "after", a reply that was lost with its connection is given again.
            async for event in await conn.execute(RECEIVE, [self._channel, timeout, self._seq]):
                self._dispatch(event)
                self._seq = event["seq"]
            self.connected.set()
            timeout = "20s"

    def _dispatch(self, event: dict[str, Any]) -> None:
        op, cause = event["op"], event["cause"]
        if op == "end" and cause != "expired":
            log.warning("subscriptions ended: %s", event["detail"])  # not for browsers to read
        if cause == "mark" and event["detail"] in self._marks:
            stream, edit, _ = self._marks.pop(event["detail"])
            stream.add(json.dumps({"op": "mark", "edit": edit}))
            self._touched.add(stream)

        encoded = encode(event)
        for subscription in event["subscriptions"]:
            if subscription not in self._subscribed:
                self._unwanted.add(subscription)
                continue
            stream, name = self._subscribed[subscription]
            if op == "end":
                stream.end(cause)  # a page with one query frozen would not agree with itself
                continue
            stream.add(f'{{"query":"{name}",{encoded[1:]}')
            self._touched.add(stream)
            if op == "reset":
                stream.loading.add(name)
            elif op == "ready":
                stream.loading.discard(name)

        # The event that carries a boundary may be another page's, or nobody's.
        if event["last_in_xact"]:
            while self._touched:
                self._touched.pop().commit(event["lsn"])

    def _discard(self, stream: Stream) -> None:
        stream.hang_up()
        self._release(stream, *stream.subscriptions)
        del self._streams[stream.name]

    def _release(self, stream: Stream, *names: str) -> None:
        for name in names:
            subscription = stream.subscriptions.pop(name)
            stream.loading.discard(name)
            del self._subscribed[subscription.id]
            self._unwanted.add(subscription.id)


def encode(event: dict[str, Any]) -> str:
    """What browsers may read of an event, as a JSON object in ASCII, on one line."""
    message = {part: event[part] for part in ("op", "cause", "rank") if event[part] is not None}
    for part in "key", "new":
        if event[part]:
            # Numbers travel as strings, for JavaScript would round a bigint or a numeric.
            message[part] = json.loads(event[part], parse_int=str, parse_float=str)
    return json.dumps(message, separators=(",", ":"))
