"""The help desk of docs/examples/web in a test's database, and a client for its gateway."""

import http.client
import json
import os
import socket
import sys
import tempfile
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

from client import require
from demo import web

sys.path.append(str(web.EXAMPLE))
import auth  # noqa: E402

SECRET = "not a secret: it signs the tests' sessions"
FIRST_ID = 2 ** 53 + 1


def install(db):
    db.sql("DROP ROLE IF EXISTS web_gateway, web_user")
    web.install(db.conn)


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

    def expected(self, person, status=None, team=None, q=""):
        """What the plain query shows the person, by id."""
        with self.db.conn.transaction():
            self.db.sql("SET LOCAL ROLE web_user; SET LOCAL app.person = %s", person)
            rows = self.db.column("""SELECT to_json(t) FROM (
                SELECT id::text, team, title, body, status, author, opened_at FROM tickets) t""")
        return {row["id"]: row for row in rows if status in (None, row["status"])
                and team in (None, row["team"]) and q.lower() in row["title"].lower()}


class Reader:
    """Reads server-sent events as a browser does, and folds them strictly."""

    def __init__(self, desk, cookie, **filter):
        self.desk, self.cookie, self.filter = desk, cookie, filter
        self.rows, self.state, self.last_id = {}, None, None
        self.teams = set()  # of all the rows that it was ever sent
        self.open()

    def open(self):
        self.conn = self.desk.connect()
        self.conn.sock = socket.socket()
        self.conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        self.conn.sock.settimeout(30)
        self.conn.sock.connect(("127.0.0.1", self.desk.port))
        resume = {"Last-Event-ID": self.last_id} if self.last_id else {}
        self.conn.request("GET", f"/api/tickets?{urlencode(self.filter)}",
                          headers={"Cookie": self.cookie, **resume})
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
                if events := json.loads(fields["data"]):
                    for event in events:
                        self.apply(event)
                    return events

    def apply(self, event):
        op = event["op"]
        if op in ("add", "edit", "remove"):
            id = event["key"]["id"]
            require((id in self.rows) == (op != "add"), "gap or duplicate", event)
            if op == "remove":
                del self.rows[id]
            else:
                self.rows[id] = event["new"]
                self.teams.add(event["new"]["team"])
        else:
            self.state = op
            if op == "reset":
                self.rows = {}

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
