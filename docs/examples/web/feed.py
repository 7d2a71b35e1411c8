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
from stream import Query, Stream

MAX_STREAMS = 1000
MAX_STREAMS_PER_PERSON = 20

CREATE = "SELECT pushidx.create_channel(%s, idle_timeout => '2 min', if_not_exists => true)"
SUBSCRIBE = """SELECT pushidx.subscribe(%s::regclass, %s, %s::text[], columns => %s::text[],
                                        channel => %s, expires_at => to_timestamp(%s)) AS id"""
RECEIVE = """SELECT seq, subscriptions, op, cause, key::text, new::text, last_in_xact, detail
             FROM pushidx.receive(%s, timeout => %s::interval, after => %s)"""
UNSUBSCRIBE = "SELECT pushidx.unsubscribe(id) FROM unnest(%s::bigint[]) id"

log = logging.getLogger("gateway")


class Feed:
    def __init__(self, database: Database, linger: float) -> None:
        self.connected = asyncio.Event()
        self._database, self._linger = database, linger
        self._streams: dict[str, Stream] = {}
        self._subscribed: dict[int, Stream] = {}
        self._unwanted: set[int] = set()  # subscriptions to be dropped
        self._touched: set[Stream] = set()  # by the transaction being read
        self._start_afresh()

    def resume(self, session: Session, query: Query, last_id: str) -> tuple[Stream, int] | None:
        """The stream and position that an event's id names, if all that follows it is at hand."""
        name, _, number = last_id.partition(".")
        stream = self._streams.get(name)
        if stream is None or (stream.session, stream.query) != (session, query):
            return None
        with suppress(ValueError):
            if stream.continues_from(int(number)):
                return stream, int(number)
        self._discard(stream)
        return None

    def admit(self, session: Session, query: Query) -> Stream:
        """A new stream.  At a limit, one whose browser has gone makes room for it."""
        own = [s for s in self._streams.values() if s.session.person == session.person]
        for streams, limit in (own, MAX_STREAMS_PER_PERSON), (self._streams.values(), MAX_STREAMS):
            if len(streams) >= limit:
                unused = next((s for s in streams if not s.in_use), None)
                if unused is None:
                    raise web.HTTPTooManyRequests(text="Too many pages are open.")
                self._discard(unused)
        stream = Stream(session, query)
        self._streams[stream.name] = stream
        return stream

    async def subscribe(self, stream: Stream) -> None:
        table, condition, params, columns = stream.query
        try:
            async with self._database.transaction(stream.session) as conn:
                async for row in await conn.execute(SUBSCRIBE, [
                        table, condition, list(params), list(columns), self._channel,
                        stream.session.expires]):
                    # Before the commit, since events can overtake the reply to it.
                    if stream.name in self._streams:
                        stream.subscription = row["id"]
                        self._subscribed[row["id"]] = stream
        except psycopg.Error:
            stream.end("error")
            raise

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
            for stream in list(self._streams.values()):
                if stream.ended:
                    self._release(stream)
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
        op = event["op"]
        if op == "end" and event["cause"] != "expired":
            log.warning("subscriptions ended: %s", event["detail"])  # not for browsers to read
        message = {"op": op, "cause": event["cause"]}
        for part in "key", "new":
            if event[part]:
                # Numbers travel as strings, for JavaScript would round a bigint or a numeric.
                message[part] = json.loads(event[part], parse_int=str, parse_float=str)
        encoded = json.dumps(message, separators=(",", ":"))  # in ASCII, on one line

        for subscription in event["subscriptions"]:
            if stream := self._subscribed.get(subscription):
                stream.add(op, encoded)
                self._touched.add(stream)
            else:
                self._unwanted.add(subscription)
        if event["last_in_xact"]:
            while self._touched:
                self._touched.pop().commit()

    def _discard(self, stream: Stream) -> None:
        stream.hang_up()
        self._release(stream)
        del self._streams[stream.name]

    def _release(self, stream: Stream) -> None:
        if stream.subscription is not None:
            del self._subscribed[stream.subscription]
            self._unwanted.add(stream.subscription)
            stream.subscription = None
