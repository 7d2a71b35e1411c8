"""The load for policies: messages in rooms, which only a room's members may read.

A tenant has some rooms and some users, and each of its users is a member of all its rooms.  That is
recorded twice, as "members" of rooms and as "staff" of tenants, so all policies give the same rows.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench import orders
from bench.follower import PATIENCE, Follower, checked
from cluster import Cluster, Connection, value, wait_until

TEAM = 4  # the users of an ordinary tenant, and its rooms; each of those has one message
SPARE_ROOMS = 100  # which are there to be joined; each is a tenant's only room
JOINED = 10  # messages in a spare room
BATCH = 5_000  # users who subscribe in one transaction
CHECKED = 200  # users whose rows are compared with a plain query, evenly spread

SCHEMA = """
CREATE TYPE kind AS ENUM ('text');
CREATE TABLE rooms (id int PRIMARY KEY, tenant int NOT NULL);
CREATE TABLE members (who int, room int, PRIMARY KEY (who, room));
CREATE TABLE staff (who int, tenant int, PRIMARY KEY (who, tenant));
CREATE TABLE messages (id bigserial PRIMARY KEY, room int NOT NULL, kind kind DEFAULT 'text',
    amount int NOT NULL DEFAULT 100, note varchar(100) DEFAULT 'hello') WITH (fillfactor = 70);
CREATE INDEX ON rooms (tenant);
CREATE INDEX ON messages (room);
ALTER TABLE messages ENABLE ROW LEVEL SECURITY;

CREATE FUNCTION uid() RETURNS int STABLE LANGUAGE sql
    AS $$ SELECT nullif(current_setting('app.user', true), '')::int $$;
CREATE FUNCTION is_member(r int) RETURNS bool STABLE LANGUAGE sql
    SECURITY DEFINER SET search_path = public
    AS 'SELECT EXISTS (SELECT FROM members WHERE room = r AND who = uid())';
CREATE FUNCTION may_read(r int) RETURNS bool STABLE LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = public
    AS 'BEGIN PERFORM FROM members WHERE room = r AND who = uid(); RETURN FOUND; END';
"""


class Form(NamedTuple):
    """One way to tell the users' messages apart.  Each has a role, which owns its channels."""

    name: str
    role: str
    policy: str | None  # None for plain filters, whose table is a twin of "messages"
    grants: str = "members"  # the table that a user joins a room in
    column: str = "room"  # in which a spare room's number goes

    @property
    def table(self) -> str:
        return "messages" if self.policy else "twin"

    def join(self, who: int | str, room: int | str) -> str:
        return f"INSERT INTO {self.grants} VALUES ({who}, {room}) ON CONFLICT DO NOTHING"

    def leave(self, who: int, room: int) -> str:
        return f"DELETE FROM {self.grants} WHERE who = {who} AND {self.column} = {room}"


PLAIN = Form("plain filters", "plain", None)
SUBQUERY = Form("IN (SELECT)", "by_subquery",
                "room IN (SELECT room FROM members WHERE who = uid())")
HELPER = Form("SQL helper", "by_helper", "is_member(room)")
JOIN = Form("join", "by_join", "EXISTS (SELECT FROM rooms r JOIN staff s USING (tenant)"
            " WHERE r.id = messages.room AND s.who = uid())", "staff", "tenant")
PLPGSQL = Form("PL/pgSQL helper", "by_plpgsql", "may_read(room)")


class Chat:
    """The tables.  The ordinary users, their rooms and their messages are numbered alike from 1.

    A tenant has the number of its first room.
    """

    def __init__(self, cluster: Cluster, conn: Connection, users: int) -> None:
        self.cluster, self.conn = cluster, conn
        self.users = self._rooms = self._last_user = users // (2 * TEAM) * (2 * TEAM)
        conn.execute(f"""{SCHEMA}
            INSERT INTO rooms
            SELECT n, n - (n - 1) % {TEAM} FROM generate_series(1, {self.users}) n;
            INSERT INTO staff TABLE rooms;
            INSERT INTO members SELECT who, id FROM staff JOIN rooms USING (tenant) ORDER BY 1, 2;
            INSERT INTO messages (room) SELECT id FROM rooms ORDER BY id""")
        self.spare = [self.add_tenant(1, JOINED) for _ in range(SPARE_ROOMS)]
        conn.execute("CREATE TABLE twin (LIKE messages INCLUDING ALL) WITH (fillfactor = 70);"
                     " INSERT INTO twin TABLE messages")
        for form in (PLAIN, SUBQUERY, HELPER, JOIN, PLPGSQL):
            conn.execute(f"CREATE ROLE {form.role} LOGIN;"
                         f" GRANT SELECT ON ALL TABLES IN SCHEMA public TO {form.role}")
            if form.policy:
                conn.execute(f"CREATE POLICY {form.role} ON messages FOR SELECT TO {form.role}"
                             f" USING ({form.policy})")

    def add_tenant(self, rooms: int, messages_each: int) -> int:
        tenant, self._rooms = self._rooms + 1, self._rooms + rooms
        self.conn.execute(f"""
            INSERT INTO rooms SELECT n, {tenant} FROM generate_series({tenant}, {self._rooms}) n;
            INSERT INTO messages (room)
            SELECT {tenant} + n % {rooms} FROM generate_series(1, {rooms * messages_each}) n""")
        return tenant

    def add_user(self, tenant: int) -> int:
        who = self._last_user = self._last_user + 1
        self.conn.execute(f"INSERT INTO staff VALUES ({who}, {tenant}); INSERT INTO members"
                          f" SELECT {who}, id FROM rooms WHERE tenant = {tenant}")
        return who

    def watch(self) -> None:
        self.conn.execute("VACUUM ANALYZE rooms, members, staff, messages, twin")
        for table in ("rooms", "members", "staff", "messages", "twin"):
            orders.watch(self.conn, table)
        self.sync()

    def sync(self) -> None:
        self.conn.execute("SELECT pushidx.sync('10min')")

    def rows_of(self, form: Form, who: int) -> list[tuple[Any, ...]]:
        """What a user should hold, in the order of Follower.check(), found without any policy."""
        rooms = ("room FROM members" if form.grants == "members" else
                 "id FROM staff JOIN rooms USING (tenant)")
        return self.conn.execute(f"SELECT * FROM {form.table} WHERE room IN (SELECT {rooms}"
                                 f" WHERE who = {who}) ORDER BY id::text").fetchall()

    def subscription_bytes(self) -> int:
        return int(value(self.conn, "SELECT subscription_bytes FROM pushidx.memory_usage()"))

    @contextlib.contextmanager
    def client(self, form: Form) -> Iterator["Client"]:
        """A new connection, whose subscriptions are all gone when the context has been left."""
        with self.cluster.connect(user=form.role) as conn:
            pid = conn.info.backend_pid
            yield Client(self, form, conn)
        wait_until(lambda: not value(self.conn, "SELECT count(*) FROM pg_stat_activity"
                                                " WHERE pid = %s", [pid]), "the session to end")
        self.sync()


class Client(Follower):
    """One connection, which subscribes for any number of users."""

    def __init__(self, chat: Chat, form: Form, conn: Connection) -> None:
        super().__init__(conn)
        self.chat, self.form = chat, form
        self.ids: dict[int, int] = {}  # the last subscription of each user
        self._checked: dict[int, int] = {}  # the user of each subscription that is followed

    def subscribe_users(self, users: range) -> None:
        """Subscribe for each, and wait for their rows.  Plain filters take one for each room."""
        sample = users[::max(1, len(users) // CHECKED)] if self.form.policy else range(0)
        statement = ("SELECT who, CASE WHEN set_config('app.user', who::text, true) IS NOT NULL"
                     " THEN pushidx.subscribe('messages') END"
                     " FROM generate_series(%s::int, %s::int) who" if self.form.policy else
                     "SELECT who, pushidx.subscribe('twin', 'room = $1', ARRAY[room])"
                     " FROM members WHERE who BETWEEN %s AND %s")
        for first in users[::BATCH]:
            last = min(first + BATCH - 1, users[-1])
            made = self.conn.execute(statement, [first, last]).fetchall()
            followed = {id: who for who, id in made if who in sample}
            self._checked |= followed
            self.ids.update(made)
            self.load(len(made), followed)

    def check_rows(self) -> None:
        self.check({id: self.chat.rows_of(self.form, who) for id, who in self._checked.items()})

    def time_write(self, statement: str, op: bytes, rows: int) -> float:
        """The milliseconds from the start of a write until so many rows with this op are here.

        The client is waiting for them beforehand.  The pause in which it comes to wait also keeps
        the commits below the rate at which the decoder batches its work.
        """
        reader, writer, came = self.conn.pgconn, self.chat.conn.pgconn, 0
        reader.send_query_prepared(b"receive", [b"0.1s"])
        time.sleep(0.002)
        start = time.perf_counter()
        written = writer.exec_(statement.encode())
        while (result := reader.get_result()) is not None:
            self._unfolded.append(checked(result))
        while True:
            taken = time.perf_counter() - start
            came += sum(event == op for event, _ in self.fold())
            if came == rows:
                return 1000 * taken
            if came > rows or taken > PATIENCE or written.error_message:
                raise RuntimeError(f"{statement} brought {came} rows {written.error_message!r}")
            self.read()

    def count_events(self) -> Counter[str]:
        """Discard all events so far, and count each op once for each subscription that gets it."""
        counts: Counter[str] = Counter()
        self.chat.sync()
        while batch := self.conn.execute(
                "SELECT op, sum(cardinality(subscriptions)) FROM pushidx.receive(NULL, 100000)"
                " GROUP BY op").fetchall():
            counts += Counter(dict(batch))
        return counts

    def refreshes(self) -> dict[int, int]:
        """How often a query has run for each subscription that has had a run."""
        self.catch_up()
        return dict(self.conn.execute(
            "SELECT id, refreshes FROM pushidx.subscriptions WHERE refreshes > 0").fetchall())
