"""The gateway of a live help desk: its routes, its writes, and the checks on each request."""

import argparse
import asyncio
import ipaddress
import logging
import os
import re
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
from aiohttp import web

import auth
from database import Database
from feed import Feed, log
from named_queries import ID, QUERIES, TEXT

STATIC = Path(__file__).parent / "static"
HEADERS = {
    "Content-Security-Policy":
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Gateway:
    def __init__(self, options: argparse.Namespace, origins: list[str]) -> None:
        self.database = Database(options.dsn)
        self.feed = Feed(self.database, options.linger, options.backlog << 20)
        self.secret, self.demo = options.secret, options.demo
        self.origins = {urlsplit(origin).netloc: origin for origin in origins}

    def application(self) -> web.Application:
        @web.middleware
        async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
            self.check_origin(request)
            return await answer(request, handler)

        async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(HEADERS)

        async def page(_: web.Request) -> web.FileResponse:
            return web.FileResponse(STATIC / "index.html")

        app = web.Application(middlewares=[middleware], client_max_size=4096)
        app.on_response_prepare.append(add_headers)
        app.add_routes([
            web.get("/", page),
            web.static("/static", STATIC),
            web.get("/api/session", self.show_session),
            web.post("/api/session", self.sign_in),
            web.delete("/api/session", self.sign_out),
            web.get("/api/stream", self.open_stream, allow_head=False),
            web.put("/api/stream", self.choose_queries),
            web.post("/api/tickets", self.add_ticket),
            web.patch("/api/tickets/{id}", self.move_ticket),
            web.delete("/api/tickets/{id}", self.delete_ticket),
        ])
        return app

    def check_origin(self, request: web.Request) -> None:
        """Host keeps out DNS rebinding, and Origin the requests that other sites' pages make."""
        expected = self.origins.get(request.headers.get("Host", ""))
        if expected is None:
            raise web.HTTPMisdirectedRequest(text="No --origin has this host name.")
        reading = request.method in ("GET", "HEAD")
        foreign = request.headers.get("Sec-Fetch-Site") in ("same-site", "cross-site")
        if (request.headers.get("Origin", expected if reading else None) != expected
                or foreign and request.path.startswith("/api/")):
            raise web.HTTPForbidden(text="Requests must come from the gateway's own page.")

    def session(self, request: web.Request) -> auth.Session:
        session = auth.identify(request, self.secret)
        if session is None:
            raise web.HTTPUnauthorized(text="Please sign in.")
        return session

    async def write(self, request: web.Request, statement: str, *params: Any) -> dict[str, Any]:
        """Change one row.  A page that names its stream and an edit is told when it holds that."""
        session = self.session(request)
        edit = text(request.query.get("edit", ""), "edit")
        async with self.database.transaction(session) as conn:
            row = await (await conn.execute(statement, params)).fetchone()
            stream = self.feed.find(session, request.query.get("stream", ""))
            if row and stream and edit:
                await self.feed.mark(conn, stream, edit)
        if row is None:  # a ticket that is hidden looks the same as one that does not exist
            raise web.HTTPNotFound(text="There is no such ticket.")
        return row

    async def show_session(self, request: web.Request) -> web.Response:
        session = auth.identify(request, self.secret)
        if session is None:
            return web.json_response({"demo": auth.DEMO_PEOPLE if self.demo else []})
        return web.json_response({"person": session.person})

    async def sign_in(self, request: web.Request) -> web.Response:
        if not self.demo:
            raise web.HTTPForbidden(text="Signing in without proof needs --demo.")
        person, = await fields(request, "person")
        response = auth.demo_sign_in(person, self.secret)
        await self.sign_out(request)  # the browser's other tabs are about to lose their cookie
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        if session := auth.identify(request, self.secret):
            self.feed.sign_out(session)
        response = web.Response(status=204)
        response.del_cookie(auth.COOKIE)
        return response

    async def open_stream(self, request: web.Request) -> web.StreamResponse:
        session = self.session(request)
        # A browser does not retry after an error status, so see a short outage out.
        await asyncio.wait_for(self.feed.connected.wait(), 10)
        if request.transport is None:
            raise web.HTTPRequestTimeout()

        resumed = self.feed.resume(session, request.headers.get("Last-Event-ID", ""))
        stream, position = resumed or (self.feed.admit(session), 0)
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        with stream.attach(request.transport, position) as browser, suppress(ConnectionError):
            await response.prepare(request)
            await stream.send(browser, response)
        return response

    async def choose_queries(self, request: web.Request) -> web.Response:
        """The body has the name and the parameters of each query that the page now wants."""
        session = self.session(request)
        wanted = {name: parameters(name, values) for name, values in (await body(request)).items()}
        stream = self.feed.find(session, request.query.get("stream", ""))
        if stream is None or stream.ended:
            raise web.HTTPNotFound(text="There is no such stream.")
        await self.feed.follow(stream, wanted)
        return web.Response(status=204)

    async def add_ticket(self, request: web.Request) -> web.Response:
        return web.json_response(await self.write(
            request, "INSERT INTO tickets (team, title) VALUES (%s, %s) RETURNING id::text",
            *await fields(request, "team", "title")), status=201)

    async def move_ticket(self, request: web.Request) -> web.Response:
        return web.json_response(await self.write(
            request, "UPDATE tickets SET status = %s WHERE id = %s RETURNING id::text",
            *await fields(request, "status"), key(request)))

    async def delete_ticket(self, request: web.Request) -> web.Response:
        return web.json_response(await self.write(
            request, "DELETE FROM tickets WHERE id = %s RETURNING id::text", key(request)))


async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turn the database's errors into statuses, and keep its messages from the browser."""
    try:
        return await handler(request)
    except psycopg.errors.InsufficientPrivilege:
        raise web.HTTPForbidden(text="You may not do that.")
    except (psycopg.DataError, psycopg.IntegrityError):
        raise web.HTTPBadRequest(text="That value is not allowed.")
    except (psycopg.Error, asyncio.TimeoutError) as error:
        log.warning("%s %r: %r", request.method, request.path, error)
        raise web.HTTPServiceUnavailable(text="The database is not available.")


def text(value: object, name: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(TEXT, value):
        raise web.HTTPBadRequest(text=f"{name} must be text of at most 200 characters.")
    return value


async def body(request: web.Request) -> dict[str, Any]:
    with suppress(ValueError, LookupError, RecursionError):
        if isinstance(value := await request.json(), dict):
            return value
    raise web.HTTPBadRequest(text="The body must be a JSON object.")


async def fields(request: web.Request, *names: str) -> list[str]:
    values = await body(request)
    return [text(values.get(name), name) for name in names]


def parameters(name: str, values: object) -> list[str | None]:
    if name not in QUERIES:
        raise web.HTTPBadRequest(text="There is no such query.")
    patterns = QUERIES[name].params
    if not (isinstance(values, list) and len(values) == len(patterns) and all(
            isinstance(value, str) and re.fullmatch(pattern, value)
            for pattern, value in zip(patterns, values))):
        raise web.HTTPBadRequest(text=f"These are not the parameters of {name}.")
    return [value or None for value in values]


def key(request: web.Request) -> int:
    if not re.fullmatch(ID, request.match_info["id"]):
        raise web.HTTPBadRequest(text="A ticket's id is a 64-bit integer.")
    return int(request.match_info["id"])


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def local_origins(host: str, port: int) -> list[str]:
    """As a browser writes them, which is without the default port."""
    hosts = ["localhost", "127.0.0.1", *filter(is_loopback, [host])]
    return [f"http://{name}:{port}".removesuffix(":80") for name in hosts]


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(epilog="GATEWAY_SECRET holds the key that signs sessions.")
    parser.add_argument("--dsn", default="user=web_gateway", help="a libpq connection string")
    parser.add_argument("--host", default="127.0.0.1", help="the IPv4 address to listen on")
    parser.add_argument("--port", type=int, default=8080, help="0 picks a free one")
    parser.add_argument("--origin", action="append", default=[],
                        help="where browsers find the page, if not on loopback; may be repeated")
    parser.add_argument("--linger", type=float, default=30, metavar="SECONDS",
                        help="how long a stream waits for its browser to come back")
    parser.add_argument("--backlog", type=int, default=8, metavar="MB",
                        help="the limit on one message, and on what a browser has yet to read")
    parser.add_argument("--demo", action="store_true", help="let anyone sign in as a sample user")
    options = parser.parse_args(arguments)

    if not all(re.fullmatch("https?://[^/]+", origin) for origin in options.origin):
        parser.error("an --origin looks like https://desk.example.com, with no path")
    hosts = [options.host, *(urlsplit(origin).hostname for origin in options.origin)]
    if options.demo and not all(map(is_loopback, hosts)):
        parser.error("--demo lets anyone sign in, so --host and --origin must be loopback")
    fallback = secrets.token_hex() if options.demo else ""
    options.secret = os.environ.get("GATEWAY_SECRET", fallback).encode()
    if len(options.secret) < 32:
        parser.error("set GATEWAY_SECRET to 32 or more random characters, or try --demo")
    return options


async def serve(options: argparse.Namespace) -> None:
    listener = socket.create_server((options.host, options.port))
    port = listener.getsockname()[1]
    gateway = Gateway(options, options.origin or local_origins(options.host, port))
    runner = web.AppRunner(gateway.application(), access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()

    stop = asyncio.Event()
    for signum in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    print(f"Listening on http://{options.host}:{port}", flush=True)
    tasks = [asyncio.ensure_future(job)
             for job in (gateway.feed.read(), gateway.feed.tidy(), stop.wait())]
    # Should either of the feed's tasks fail, stop too, rather than serve pages that never change.
    done, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    await asyncio.wait(tasks)
    await gateway.feed.close()
    await runner.cleanup()
    await gateway.database.close()
    for task in done:
        task.result()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    asyncio.run(serve(parse_options()))
