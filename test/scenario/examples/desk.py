"""The help desk of docs/examples/web in a test's database, and a client for its gateway."""

import http.client
import json
import os
import socket
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from client import lsn, require
from demo import web

sys.path.append(str(web.EXAMPLE))
import auth  # noqa: E402

SECRET = "not a secret: it signs the tests' sessions"
FIRST_ID = 2 ** 53 + 1
LIMITS = 3, 5, 999  # the lengths at which the tests cut lists


def install(db):
    db.sql("DROP ROLE IF EXISTS web_gateway, web_user")
    web.install(db.conn)
    db.sql("INSERT INTO people VALUES ('test', 'A Test')")


@contextmanager
def running(db, *options):
    """A gateway that must stop cleanly, and log no exception."""
    with tempfile.TemporaryFile("w+") as log:
        try:
            with web.gateway(db.server.dsn(db.name, "web_gateway"), *options, stderr=log,
                             env=dict(os.environ, GATEWAY_SECRET=SECRET)) as (process, url):
                yield Desk(db, url)
        finally:
            log.seek(0)
            print(logged := log.read())
    assert process.returncode == 0 and "Traceback" not in logged


def cookie(person, seconds=600, secret=SECRET):
    return f"{auth.COOKIE}={auth.issue(person, secret.encode(), seconds)}"


class Desk:
    def __init__(self, db, url):
        self.db, self.url, self.port = db, url, urlsplit(url).port

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def request(self, method, path, cookie="", body=None, **headers):
        headers = {"Origin": self.url, "Cookie": cookie} | headers
        with closing(self.connect()) as conn:
            conn.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body),
                         {name: value for name, value in headers.items() if value})
            response = conn.getresponse()
            response.body = response.read()
            return response

    def add(self, team, title, id=None):
        return str(self.db.value("""INSERT INTO tickets (id, team, title, author)
            VALUES (coalesce(%s, nextval('tickets_id_seq')), %s, %s, 'test') RETURNING id""",
                                 id, team, title))

    def expected(self, person, status="", team="", q="", limit=999):
        """What the person's list and counts should hold, from a plain query of all tickets."""
        with self.db.conn.transaction():
            self.db.sql("SET LOCAL ROLE web_user; SET LOCAL app.person = %s", person)
            rows = self.db.column("""SELECT to_json(t) FROM (
                SELECT id::text, team, title, substr(body, 1, 120) AS body, status, opened_at,
                       (SELECT name FROM people WHERE login = author) AS author
                FROM tickets ORDER BY opened_at DESC, tickets.id DESC) t""")
        rows = [row for row in rows
                if team in ("", row["team"]) and q.lower() in row["title"].lower()]
        return ([row for row in rows if status in ("", row["status"])][:limit],
                Counter(row["status"] for row in rows))


def screen(status="", team="", q="", limit=999):
    """The queries of a list and its counts."""
    return {"list": [status, team, q, str(limit)], "counts": [status, team, q]}


class Reader:
    """Reads server-sent events as a browser does, and folds them strictly."""

    def __init__(self, desk, cookie):
        self.desk, self.cookie = desk, cookie
        self.folds, self.ready, self.name, self.last_id, self.lsn = {}, set(), None, None, 0
        self.teams = set()  # of all the rows that it was ever sent
        self.open()

    def want(self, queries):
        """Ask for these queries, on a new stream if there is none; return the status."""
        if self.name is None:
            self.until("open")
        return self.desk.request("PUT", f"/api/stream?stream={self.name}", self.cookie,
                                 queries).status

    def load(self, queries):
        """Ask for other queries or parameters, and return the events that this brings."""
        require(self.want(queries) == 204, "refused", queries)
        events = self.until("ready")
        while not self.ready >= set(queries):
            events += self.message()
        return events

    def rows(self, query):
        events = self.folds.get(query, {}).values()
        return [event["new"] for event in sorted(events, key=lambda event: event.get("rank", 0))]

    @property
    def shown(self):
        """As Desk.expected() has it."""
        return self.rows("list"), Counter(
            {row["status"]: int(row["count"]) for row in self.rows("counts")})

    def open(self):
        self.conn = self.desk.connect()
        self.conn.sock = socket.socket()
        self.conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        self.conn.sock.settimeout(30)
        self.conn.sock.connect(("127.0.0.1", self.desk.port))
        resume = {"Last-Event-ID": self.last_id} if self.last_id else {}
        self.conn.request("GET", "/api/stream", headers={"Cookie": self.cookie, **resume})
        self.response = self.conn.getresponse()
        return self

    def close(self):
        self.response.close()
        self.conn.close()

    def message(self):
        """Fold the next message that has events, and return them.  EOFError if there is none."""
        require(self.response.status == 200, "refused", self.response.status)
        fields = {}
        while True:
            try:
                line = self.response.readline().decode()
            except (ConnectionError, http.client.IncompleteRead):
                line = ""
            if not line.endswith("\n"):
                self.close()
                raise EOFError
            name, _, value = line[:-1].partition(": ")
            fields[name] = value
            if line == "\n":
                self.last_id = fields["id"]
                message = json.loads(fields["data"])
                if message["lsn"]:
                    require(lsn(message["lsn"]) >= self.lsn, "back in time", message["lsn"])
                    self.lsn = lsn(message["lsn"])
                for event in message["events"]:
                    require(message["lsn"] or "key" not in event, "a row with no lsn", event)
                    self.apply(event)
                if message["events"]:
                    self.check_agreement()
                    return message["events"]

    def apply(self, event):
        op, query = event["op"], event.get("query")
        if op in ("add", "edit", "remove"):
            fold, key = self.folds.setdefault(query, {}), json.dumps(event["key"])
            require((key in fold) == (op != "add"), "gap or duplicate", event)
            if op == "remove":
                del fold[key]
            else:
                fold[key] = event
                self.teams |= {event["new"].get("team")} - {None}
        elif op == "ready":
            self.ready.add(query)
        elif op == "reset":
            self.folds.pop(query, None)
            self.ready.discard(query)
        elif op == "open":
            self.folds, self.ready, self.name = {}, set(), event["stream"]

    def check_agreement(self):
        """A list holds no more of a status than is counted, and all unless a limit cuts it."""
        if {"list", "counts"} <= self.ready:
            listed = Counter(row["status"] for row in self.rows("list"))
            counted = Counter({row["status"]: int(row["count"])
                               for row in self.rows("counts") if row["listed"]})
            require(listed <= counted and listed.total() in (counted.total(), *LIMITS),
                    "the list and its counts disagree", listed, counted)

    def until(self, op):
        """Read up to the message that has such an event; return all events that were read."""
        events = []
        while op not in ops(events):
            events += self.message()
        return events

    def drain(self):
        """Read until the gateway hangs up."""
        try:
            while True:
                self.message()
        except EOFError:
            return self


def ops(events):
    return [event["op"] for event in events]
