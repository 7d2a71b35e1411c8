"""The web example's gateway, over HTTP."""

import json
import random
import resource
import threading
from types import SimpleNamespace

import pytest

from client import NOT_ALLOWED, fails, until
from demo import web
from desk import FIRST_ID, SECRET, Reader, cookie, install, ops, running

import gateway  # desk has put these on the path
import stream

GATEWAY = "FROM pg_stat_activity WHERE usename = 'web_gateway'"


@pytest.fixture
def desk(db):
    install(db)
    with running(db, "--linger", "600") as desk:
        yield desk


def live(desk, person, **filter):
    reader = Reader(desk, cookie(person), **filter)
    reader.until("ready")
    assert reader.rows == desk.expected(person, **filter)
    return reader


def test_requests_are_checked(desk, db):
    alice, ticket = cookie("alice"), f"/api/tickets/{FIRST_ID}"

    def status(*args, **named):
        return desk.request(*args, **named).status

    page = desk.request("GET", "/")
    assert page.status == 200 and "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert status("GET", "/static/../auth.py") in (403, 404)
    assert status("GET", ticket, alice) == 200

    mixed = cookie("bob").split(".")[0] + "." + alice.split(".")[1]
    for bad in ("", "session=alice", "session=\xe9.\xe9", mixed, cookie("alice", seconds=-1),
                cookie("alice", secret=SECRET[::-1])):
        assert status("GET", ticket, bad) == status("GET", "/api/tickets", bad) == 401
    assert status("POST", "/api/session", body={"person": "alice"}) == 403  # no --demo

    assert status("GET", ticket, alice, Host=f"other.test:{desk.port}") == 421
    for origin in "http://other.test", "null", None:
        assert status("DELETE", ticket, alice, Origin=origin) == 403
    assert status("GET", ticket, alice, Origin=None, **{"Sec-Fetch-Site": "same-site"}) == 403

    for body in (b"{", b"\xff", b"[" * 4000, [], {}, {"team": "Billing", "title": 7},
                 *({"team": "Billing", "title": t} for t in ("", "a\0", "\ud800", "x" * 201))):
        assert status("POST", "/api/tickets", alice, body) == 400, body
    assert status("POST", "/api/tickets", alice, b" " * 5000) == 413
    assert status("PATCH", ticket, alice, {"status": "lost"}) == 400
    for path in "/api/tickets/1e3", "/api/tickets?q=%00", "/api/tickets?team=" + "x" * 201:
        assert status("GET", path, alice) == 400
    assert status("GET", "/api/tickets/" + "9" * 19, alice) == 404

    # The policies decide, and the gateway's own role has no say.
    bob = cookie("bob")
    assert status("GET", ticket, bob) == status("DELETE", ticket, bob) == 404
    assert status("PATCH", ticket, bob, {"status": "open"}) == 404
    assert status("POST", "/api/tickets", bob, {"team": "Billing", "title": "Mine"}) == 403
    assert db.value("SELECT count(*) FROM tickets") == 36
    with fails(NOT_ALLOWED):
        db.connect("web_gateway").sql("SELECT FROM tickets")
    for q in "' OR true --", "%", "$1":
        assert live(desk, "alice", q=q).rows == {}
    assert live(desk, "alice", team="Mobile").rows == {}
    assert live(desk, "nobody's friend").rows == {}


@pytest.mark.parametrize("arguments, complaint", [
    ("--demo --host 0.0.0.0", "must be loopback"),
    ("--demo --origin https://desk.test", "must be loopback"),
    ("--origin desk.test", "looks like"),
    ("", "GATEWAY_SECRET"),
])
def test_unsafe_options_are_refused(arguments, complaint, monkeypatch, capsys):
    monkeypatch.delenv("GATEWAY_SECRET", raising=False)
    assert gateway.parse_options(["--demo"]).host == "127.0.0.1"
    with pytest.raises(SystemExit):
        gateway.parse_options(arguments.split())
    assert complaint in capsys.readouterr().err.splitlines()[-1]


def test_the_address_that_is_printed_is_an_origin():
    assert "http://127.0.0.2:8080" in gateway.local_origins("127.0.0.2", 8080)
    assert gateway.local_origins("0.0.0.0", 80) == ["http://localhost", "http://127.0.0.1"]


def test_a_reset_or_an_end_takes_back_half_a_transaction():
    def sent(*events, size=1):
        fed = stream.Stream(None, None)
        for op in events:
            if op == "commit":
                fed.commit()
            else:
                fed.add(op, json.dumps({"op": op, "cause": "x" * size if op == "add" else None}))
        last = json.loads(fed._log[-1].split(b"data: ")[1])
        return [event["cause"] if event["op"] == "end" else event["op"] for event in last]

    assert sent("ready", "commit", "add") == ["ready"]
    assert sent("ready", "commit", "add", "reset", "commit") == ["reset"]
    assert sent("ready", "commit", "add", "end", "add", "commit") == [None]
    # Only "ready" takes this load over the limit, and asking again would be no use.
    assert sent("add", "ready", size=stream.MESSAGE_BYTES - 40) == ["too_large"]


def test_a_browser_gets_time_to_read_the_end(monkeypatch):
    fed = stream.Stream(None, None)
    with fed.attach(SimpleNamespace(is_closing=lambda: False), 0):
        fed.end("expired")
        assert fed.in_use
        monkeypatch.setattr(stream, "HEARTBEAT_SECONDS", 0)
        assert not fed.in_use


def test_similar_tickets(desk, db):
    def similar(person, title):
        id = db.value("SELECT id FROM tickets WHERE title = %s", title)
        reply = json.loads(desk.request("GET", f"/api/tickets/{id}", cookie(person)).body)
        return [row["title"] for row in reply["similar"]]

    twice, hidden = "Customer charged twice at checkout", "Card payment is charged twice in the app"
    assert similar("alice", twice)[0] == "Refund a duplicate card charge"
    assert hidden not in similar("alice", twice)
    assert all("assword" in title for title in similar("bob", "Login fails after a password reset"))
    db.sql("INSERT INTO members VALUES ('alice', 'Mobile')")
    assert hidden in similar("alice", twice)
    desk.add("Billing", "the")  # all stop words, so a zero vector
    assert similar("alice", "the") == []

    # The index is used, and a crowd of nearer tickets that are hidden changes nothing.
    db.sql("""INSERT INTO tickets (team, title, author)
              SELECT CASE n % 2 WHEN 0 THEN 'Billing' ELSE 'Legal' END,
                     concat(CASE n % 10 WHEN 1 THEN 'Customer charged twice for a payment ' END,
                            md5(n::text)), 'test' FROM generate_series(1, 400) n;
              ANALYZE tickets""")
    with db.conn.transaction():
        id = db.value("SELECT id FROM tickets WHERE title = %s", twice)
        db.sql("SET LOCAL ROLE web_user; SET LOCAL app.person = 'alice'")
        plan = db.conn.execute("EXPLAIN " + gateway.SIMILAR, {"id": id}).fetchall()
        exact = db.column("""SELECT title FROM tickets WHERE id <> %s ORDER BY
            (embedding <=> (SELECT embedding FROM tickets WHERE id = %s)) + 0 LIMIT 4""", id, id)
    assert "tickets_embedding_idx" in str(plan)
    assert similar("alice", twice) == exact


def test_streams_resume(desk, db):
    reader = live(desk, "alice")
    subscription, = db.subscribed()

    # What was missed is sent, one message for each transaction, and nothing else.
    reader.close()
    db.sql("""INSERT INTO tickets (team, title, author)  -- more than one receive() returns
              SELECT 'Platform', 'Ticket ' || n, 'test' FROM generate_series(1, 1100) n""")
    db.sql("DELETE FROM tickets WHERE author = 'test'")
    reader.open()
    assert ops(reader.message()) == ["add"] * 1100
    assert ops(reader.message()) == ["remove"] * 1100

    # Another person gains nothing by the id.
    other = Reader(desk, cookie("bob"))
    other.close()
    other.last_id = reader.last_id
    assert other.open().until("ready")[0]["op"] == "reset" and other.rows == desk.expected("bob")

    # The channel outlives the gateway's connections.
    db.sql(f"SELECT pg_terminate_backend(pid, 30000) {GATEWAY}")
    desk.add("Billing", "While the gateway was cut off")
    assert ops(reader.drain().open().message()) == ["add"]
    assert reader.rows == desk.expected("alice") and subscription in db.subscribed()
    assert desk.request("GET", f"/api/tickets/{FIRST_ID}", reader.cookie).status == 200

    # It does not outlive the server.
    db.server.restart()
    db.reconnect()
    desk.add("Billing", "After the restart")
    assert reader.drain().open().until("ready")[0]["op"] == "reset"
    desk.add("Billing", "Live again")
    assert ops(reader.message()) == ["add"] and reader.rows == desk.expected("alice")


def test_streams_end_and_leave_nothing(db):
    install(db)
    with running(db, "--linger", "0.2") as desk:
        staying, leaving, signing_out = (live(desk, "alice") for _ in range(3))
        expiring = Reader(desk, cookie("bob", seconds=3))
        leaving.close()
        desk.request("DELETE", "/api/session", signing_out.cookie)
        assert signing_out.until("end")[-1]["cause"] == "signed_out"
        assert expiring.until("end")[-1]["cause"] == "expired"
        assert expiring.drain().open().response.status == 401
        until(lambda: len(db.subscribed()) == 1)

        db.sql("DELETE FROM members WHERE person = 'alice' AND team = 'Billing'")
        staying.until("ready")
        assert {row["team"] for row in staying.rows.values()} == {"Platform"}
        db.sql("REVOKE SELECT ON tickets FROM web_user")
        assert staying.until("end")[-1] == {"op": "end", "cause": "access"}
        assert staying.drain().open().response.status == 403
    assert db.sql("SELECT FROM pushidx.channels") == []


def test_limits(desk, db):
    readers = [live(desk, "bob") for _ in range(20)]
    assert Reader(desk, cookie("bob")).response.status == 429
    readers.pop().close()
    until(lambda: Reader(desk, cookie("bob")).response.status == 200)

    # A browser that does not read is cut off, and holds up no other.
    db.sql("""INSERT INTO tickets (team, title, body, author)
              SELECT 'Billing', 'Long', repeat('. ', 1000), 'test' FROM generate_series(1, 300)""")
    slow, quick = live(desk, "alice"), live(desk, "alice")
    for n in range(16):  # 10 MB
        db.sql("UPDATE tickets SET author = %s WHERE title = 'Long'", str(n))
        assert ops(quick.message()) == ["edit"] * 300
    assert slow.drain().rows != quick.rows
    assert slow.open().until("ready")[0]["op"] == "reset"
    assert slow.rows == quick.rows == desk.expected("alice")

    db.sql("""INSERT INTO tickets (team, title, body, author)
              SELECT 'Billing', 'Long', repeat('. ', 1000), 'test' FROM generate_series(1, 600)""")
    assert quick.message() == [{"op": "end", "cause": "overflow"}]
    assert Reader(desk, cookie("alice")).until("end")[-1]["cause"] == "too_large"


def test_500_streams_under_writes(db):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))
    install(db)
    rng, teams, statuses = random.Random(1), ["Billing", "Mobile", "Platform"], ["open", "done"]
    people = [f"person {n}" for n in range(50)]
    for person in people:
        for team in rng.sample(teams, rng.randint(1, 2)):
            db.sql("INSERT INTO members VALUES (%s, %s)", person, team)

    def write(conn, rng):
        turns = web.colleagues(conn, rng)
        for _ in range(50):
            permits.acquire(timeout=30)
            next(turns)
            with conn.transaction():
                conn.execute("UPDATE tickets SET team = %s, status = %s WHERE id = %s", [
                    rng.choice(teams), rng.choice(statuses), FIRST_ID + rng.randrange(36)])
                if rng.random() < 0.2:
                    conn.execute("INSERT INTO members VALUES (%s, %s) ON CONFLICT DO NOTHING",
                                 [rng.choice(people), rng.choice(teams)])

    with running(db) as desk:
        # Half of the writes come while streams open, and half once all are open.
        permits = threading.Semaphore(0)
        writer = db.spawn(write, db.connect().conn, random.Random(2))
        readers = []
        for n in range(500):
            filter = rng.choice([{}, {"status": rng.choice(statuses)}, {"q": "E"},
                                 {"team": rng.choice(teams), "status": "open"}])
            readers.append((people[n % 50], Reader(desk, cookie(people[n % 50]), **filter)))
            if n % 20 == 0:
                permits.release()
        permits.release(50)
        writer.result()
        assert len(db.subscribed()) == 500
        assert db.value(f"SELECT count(*) {GATEWAY}") <= 5
        assert db.value("SELECT count(*) FROM pushidx.channels") == 1

        # Every stream that can show anything gets one of these, and so knows when it has all.
        db.sql("""INSERT INTO tickets (team, title, status, author)
                  SELECT team, 'The end', status, 'test'
                  FROM unnest(%s::text[]) team, unnest(%s::text[]) status""", teams, statuses)
        for person, reader in readers:
            expected = desk.expected(person, **reader.filter)
            while reader.state != "ready" or expected and not any(
                    row["title"] == "The end" for row in reader.rows.values()):
                reader.message()
            assert reader.rows == expected

        # Nothing else was on its way, and nothing of another team ever came.
        db.call("unwatch", "tickets")
        joined = set(db.sql("SELECT person, team FROM members"))
        for person, reader in readers:
            assert set(ops(reader.until("end"))) <= {"reset", "ready", "end"}
            assert {(person, team) for team in reader.teams} <= joined
            reader.close()
