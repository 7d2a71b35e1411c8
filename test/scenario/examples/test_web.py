"""The web example's gateway, over HTTP."""

import asyncio
import functools
import json
import random
import resource
import threading
from types import SimpleNamespace

import pytest

from client import NOT_ALLOWED, fails, lsn, until
from demo import web
from desk import FIRST_ID, SECRET, Reader, cookie, install, ops, running, screen

import feed  # desk has put these on the path
import gateway
import stream
from named_queries import QUERIES

GATEWAY = "FROM pg_stat_activity WHERE usename = 'web_gateway'"


@pytest.fixture
def desk(db):
    install(db)
    with running(db, "--linger", "600") as desk:
        yield desk


def changes(events, query="list"):
    return sorted(event["op"] for event in events if event.get("query") == query)


def live(desk, person, **filter):
    reader = Reader(desk, cookie(person))
    reader.load(screen(**filter))
    assert reader.shown == desk.expected(person, **filter)
    return reader


def test_requests_are_checked(desk, db):
    alice, ticket = cookie("alice"), f"/api/tickets/{FIRST_ID}"

    def status(*args, **named):
        return desk.request(*args, **named).status

    page = desk.request("GET", "/")
    assert page.status == 200 and "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert status("GET", "/static/../auth.py") in (403, 404)
    assert status("PATCH", ticket, alice, {"status": "done"}) == 200

    mixed = cookie("bob").split(".")[0] + "." + alice.split(".")[1]
    for bad in ("", "session=alice", "session=\xe9.\xe9", mixed, cookie("alice", seconds=-1),
                cookie("alice", secret=SECRET[::-1])):
        assert status("DELETE", ticket, bad) == status("GET", "/api/stream", bad) == 401
        assert status("PUT", "/api/stream", bad, {}) == 401
    assert status("POST", "/api/session", body={"person": "alice"}) == 403  # no --demo

    assert status("GET", "/api/session", alice, Host=f"other.test:{desk.port}") == 421
    for origin in "http://other.test", "null", None:
        assert status("DELETE", ticket, alice, Origin=origin) == 403
    assert status("GET", "/api/stream", alice, Origin=None,
                  **{"Sec-Fetch-Site": "same-site"}) == 403

    for body in (b"{", b"\xff", b"[" * 4000, [], {}, {"team": "Billing", "title": 7},
                 *({"team": "Billing", "title": t} for t in ("", "a\0", "\ud800", "x" * 201))):
        assert status("POST", "/api/tickets", alice, body) == 400, body
    assert status("POST", "/api/tickets", alice, b" " * 5000) == 413
    assert status("PATCH", ticket, alice, {"status": "lost"}) == 400
    assert status("DELETE", "/api/tickets/1e3", alice) == 400
    assert status("DELETE", "/api/tickets/" + "9" * 19, alice) == 404

    # A browser can only name a query, and give it parameters of the right shape.
    reader = Reader(desk, alice)
    for queries in ([], {"SELECT 1": []}, {"teams": ["x"]}, {"teams": ""}, {"ticket": [1]},
                    {"ticket": [""]}, screen(q="\0"), screen(team="x" * 201),
                    *(screen(limit=limit) for limit in ("", 0, -1, 1000, "ALL"))):
        assert reader.want(queries) == 400, queries
    for other in cookie("bob"), cookie("alice"):
        assert status("PUT", f"/api/stream?stream={reader.name}", other, screen()) == 404
    assert reader.want(screen() | {"ticket": ["9" * 19]}) == 400
    assert reader.message() == [{"op": "end", "cause": "error"}] and not db.subscribed()

    # The policies decide, and the gateway's own role has no say.
    bob = cookie("bob")
    assert status("DELETE", ticket, bob) == 404
    assert status("PATCH", ticket, bob, {"status": "open"}) == 404
    assert status("POST", "/api/tickets", bob, {"team": "Billing", "title": "Mine"}) == 403
    assert db.value("SELECT count(*) FROM tickets") == 36
    with fails(NOT_ALLOWED):
        db.connect("web_gateway").sql("SELECT FROM tickets")
    for q in "' OR true --", "%", "$1":
        assert live(desk, "alice", q=q).folds == {}
    assert live(desk, "alice", team="Mobile").folds == {}
    assert live(desk, "nobody's friend").folds == {}
    reader = Reader(desk, bob)
    reader.load({"ticket": [str(FIRST_ID)], "similar": [str(FIRST_ID)]})
    assert reader.folds == {}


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


def test_a_message_ends_at_a_boundary():
    def sent():
        return [ops(json.loads(message.split(b"data: ")[1])["events"]) for message in fed._log]

    fed = stream.Stream(None, 1000)
    fed.add('{"op": "add"}')
    fed.tell(op="reset")
    assert sent() == [["open"]]
    fed.commit("0/1")
    fed.add('{"op": "edit"}')
    fed.end("expired")
    fed.add('{"op": "remove"}')
    fed.commit("0/2")
    assert sent() == [["open"], ["add", "reset"], ["end"]]


def test_a_page_whose_mark_is_lost_starts_afresh():
    async def check():
        fed = feed.Feed(None, 600, 1000)
        lost, awaited = (fed.admit(SimpleNamespace(person="alice")) for _ in range(2))
        fed._marks = {"1": (lost, "1", 0), "2": (awaited, "1", float("inf"))}
        tidying = asyncio.create_task(fed.tidy())
        while not lost.ended and not tidying.done():
            await asyncio.sleep(0.01)
        assert lost.ended and not awaited.ended and list(fed._marks) == ["2"]

    asyncio.run(asyncio.wait_for(check(), 30))


def test_a_browser_gets_time_to_read_the_end(monkeypatch):
    fed = stream.Stream(None, 1000)
    with fed.attach(SimpleNamespace(is_closing=lambda: False), 0):
        fed.end("expired")
        assert fed.in_use
        monkeypatch.setattr(stream, "HEARTBEAT_SECONDS", 0)
        assert not fed.in_use


def test_a_page_follows_its_queries(desk, db):
    reader, other = live(desk, "alice", limit=3), live(desk, "alice", team="Billing")
    subscriptions = db.subscribed()

    # Loading more sends only the further rows, and a new filter changes list and counts together.
    assert ops(reader.load(screen(limit=5))) == ["add", "add", "ready"]
    assert reader.shown == desk.expected("alice", limit=5)
    filter = dict(status="open", team="Billing", limit=5)
    reader.load(screen(**filter))
    assert reader.shown == desk.expected("alice", **filter) and db.subscribed() == subscriptions

    last = reader.rows("list")[-1]["id"]
    for change in (f"UPDATE tickets SET opened_at = now() WHERE id = {last}",
                   "UPDATE people SET name = upper(name)",
                   f"UPDATE tickets SET status = 'active' WHERE id = {last}"):
        before = lsn(db.value("SELECT pg_current_wal_insert_lsn()::text"))
        db.sql(change)
        reader.message()
        other.message()
        assert reader.shown == desk.expected("alice", **filter) and reader.lsn > before

    # A mark comes with the write's rows, or alone if they stay as they are, and only to its page.
    for edit, sender in ("1", reader.cookie), ("2", other.cookie), ("3", reader.cookie):
        assert desk.request("PATCH", f"/api/tickets/{last}?stream={reader.name}&edit={edit}",
                            sender, {"status": "open"}).status == 200
        if sender == reader.cookie:
            marks = [event for event in reader.until("mark") if event["op"] == "mark"]
            assert marks == [{"op": "mark", "edit": edit}]
            assert reader.shown == desk.expected("alice", **filter)
    assert "mark" not in ops(other.message())

    # A row of over 1 MB arrives, as it loads and as it changes, and so does what follows it.
    db.sql("UPDATE tickets SET body = repeat('a. ', 400000) WHERE id = %s", last)
    reader.load(screen(**filter) | {"ticket": [last]})
    assert reader.rows("ticket")[0]["body"] == "a. " * 400000
    db.sql("UPDATE tickets SET body = repeat('é. ', 400000) WHERE id = %s", last)
    db.sql("UPDATE tickets SET title = 'Long' WHERE id = %s", last)
    while reader.rows("ticket")[0]["title"] != "Long":
        assert "end" not in ops(reader.message())
    assert reader.rows("ticket")[0]["body"] == "é. " * 400000

    assert reader.want(screen(**filter)) == 204
    assert reader.message() == [{"query": "ticket", "op": "reset"}]
    until(lambda: db.subscribed() == subscriptions)


def test_similar_tickets(desk, db):
    def similar(person, title):
        reader = Reader(desk, cookie(person))
        reader.load({"similar": [str(db.value("SELECT id FROM tickets WHERE title = %s", title))]})
        return reader

    def titles(reader):
        return [row["title"] for row in reader.rows("similar")]

    twice, hidden = "Customer charged twice at checkout", "Card payment is charged twice in the app"
    alice = similar("alice", twice)
    assert titles(alice)[0] == "Refund a duplicate card charge" and hidden not in titles(alice)
    passwords = titles(similar("bob", "Login fails after a password reset"))
    assert passwords and all("assword" in title for title in passwords)
    db.sql("INSERT INTO members VALUES ('alice', 'Mobile')")
    alice.message()
    assert hidden in titles(alice)
    desk.add("Billing", "the")  # all stop words, so a zero vector
    assert titles(similar("alice", "the")) == []

    # The index is used, and a crowd of nearer tickets that are hidden changes nothing.
    db.sql("""INSERT INTO tickets (team, title, author)
              SELECT CASE n % 2 WHEN 0 THEN 'Billing' ELSE 'Legal' END,
                     concat(CASE n % 10 WHEN 1 THEN 'Customer charged twice for a payment ' END,
                            md5(n::text)), 'test' FROM generate_series(1, 400) n;
              ANALYZE tickets""")
    with db.conn.transaction():
        id = db.value("SELECT id FROM tickets WHERE title = %s", twice)
        db.sql("SET LOCAL ROLE web_user; SET LOCAL app.person = 'alice'")
        plan = db.sql("EXPLAIN " + QUERIES["similar"].sql.replace("$1", str(id)))
        exact = db.column("""SELECT title FROM tickets WHERE id <> %s ORDER BY
            (embedding <=> (SELECT embedding FROM tickets WHERE id = %s)) + 0 LIMIT 4""", id, id)
    assert "tickets_embedding_idx" in str(plan)
    assert titles(similar("alice", twice)) == exact


def test_streams_resume(desk, db):
    reader = live(desk, "alice")
    subscriptions = db.subscribed()

    # What was missed is sent, one message for each boundary, and nothing else.
    reader.close()
    db.sql("""INSERT INTO tickets (team, title, author)  -- more than one receive() returns
              SELECT 'Platform', 'Ticket ' || n, 'test' FROM generate_series(1, 1100) n""")
    db.call("sync")
    db.sql("DELETE FROM tickets WHERE author = 'test'")
    reader.open()
    assert changes(reader.message()) == ["add"] * 999 + ["remove"] * 24
    assert changes(reader.message()) == ["add"] * 24 + ["remove"] * 999

    # Another person gains nothing by the id.
    other = Reader(desk, cookie("bob"))
    other.close()
    other.last_id = reader.last_id
    assert ops(other.open().message()) == ["open"] and other.name != reader.name

    # The channel outlives the gateway's connections.
    db.sql(f"SELECT pg_terminate_backend(pid, 30000) {GATEWAY}")
    desk.add("Billing", "While the gateway was cut off")
    assert changes(reader.drain().open().message()) == ["add"]
    assert reader.shown == desk.expected("alice") and subscriptions == db.subscribed()
    assert desk.request("PATCH", f"/api/tickets/{FIRST_ID}", reader.cookie,
                        {"status": "done"}).status == 200

    # It does not outlive the server.
    db.server.restart()
    db.reconnect()
    desk.add("Billing", "After the restart")
    assert ops(reader.drain().open().message()) == ["open"]
    reader.load(screen())
    desk.add("Billing", "Live again")
    assert changes(reader.message()) == ["add"] and reader.shown == desk.expected("alice")


def test_streams_end_and_leave_nothing(db):
    install(db)
    with running(db, "--linger", "0.2") as desk:
        staying, leaving, signing_out = (live(desk, "alice") for _ in range(3))
        # On a busy machine, a short session can expire before it has subscribed.
        for seconds in 3, 10, 25:
            expiring = Reader(desk, cookie("bob", seconds=seconds))
            if expiring.response.status == 200 and expiring.want(screen()) == 204:
                break
            expiring.close()
        leaving.close()
        desk.request("DELETE", "/api/session", signing_out.cookie)
        assert signing_out.until("end")[-1]["cause"] == "signed_out"
        assert expiring.until("end")[-1]["cause"] == "expired"
        assert expiring.drain().open().response.status == 401
        until(lambda: len(db.subscribed()) == len(screen()))

        db.sql("DELETE FROM members WHERE person = 'alice' AND team = 'Billing'")
        staying.message()
        assert {row["team"] for row in staying.rows("list")} == {"Platform"}
        db.sql("REVOKE SELECT ON tickets FROM web_user")
        assert staying.until("end")[-1] == {"op": "end", "cause": "access"}
        staying.drain().open().until("open")
        assert staying.want(screen()) == 403
    assert db.sql("SELECT FROM pushidx.channels") == []


def test_limits(db):
    install(db)
    with running(db, "--linger", "600", "--backlog", "1") as desk:
        readers = [Reader(desk, cookie("bob")) for _ in range(20)]
        assert Reader(desk, cookie("bob")).response.status == 429
        readers.pop().close()
        until(lambda: Reader(desk, cookie("bob")).response.status == 200)

        # A browser that does not read is cut off, and holds up no other.
        queries = {"ticket": [str(FIRST_ID)]}
        slow, quick = Reader(desk, cookie("alice")), Reader(desk, cookie("alice"))
        slow.load(queries)
        quick.load(queries)
        for n in range(16):  # 10 MB
            db.sql("UPDATE tickets SET body = repeat(%s, 200000) WHERE id = %s", f"{n:x}. ",
                   FIRST_ID)
            assert ops(quick.message()) == ["edit"]
        assert slow.drain().rows("ticket") != quick.rows("ticket")
        assert ops(slow.open().message()) == ["open"]
        slow.load(queries)
        assert slow.rows("ticket") == quick.rows("ticket")

        db.sql("UPDATE tickets SET body = body || body WHERE id = %s", FIRST_ID)
        assert quick.message() == [{"op": "end", "cause": "overflow"}]
        again = Reader(desk, cookie("alice"))
        assert again.want(queries) == 204
        assert again.message() == [{"op": "end", "cause": "too_large"}]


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
            filter = rng.choice([{}, {"status": rng.choice(statuses)}, {"q": "E", "limit": 5},
                                 {"team": rng.choice(teams), "status": "open"}])
            reader = Reader(desk, cookie(people[n % 50]))
            assert reader.want(screen(**filter)) == 204
            readers.append((people[n % 50], filter, reader))
            if n % 20 == 0:
                permits.release()
        permits.release(50)
        writer.result()
        assert len(db.subscribed()) == 500 * len(screen())
        assert db.value(f"SELECT count(*) {GATEWAY}") <= 5
        assert db.value("SELECT count(*) FROM pushidx.channels") == 1

        # Every stream that can show anything gets one of these, and so knows when it has all.
        db.sql("""INSERT INTO tickets (team, title, status, author)
                  SELECT team, 'The end', status, 'test'
                  FROM unnest(%s::text[]) team, unnest(%s::text[]) status""", teams, statuses)
        plain_query = functools.cache(desk.expected)
        for person, filter, reader in readers:
            expected = plain_query(person, **filter)
            while len(reader.ready) < 2 or expected[0] and not any(
                    row["title"] == "The end" for row in reader.rows("list")):
                reader.message()
            assert reader.shown == expected

        # Nothing else was on its way, and nothing of another team ever came.
        db.call("unwatch", "tickets")
        joined = set(db.sql("SELECT person, team FROM members"))
        for person, _, reader in readers:
            assert ops(reader.message()) == ["end"]
            assert {(person, team) for team in reader.teams} <= joined
            reader.close()
