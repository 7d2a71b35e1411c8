"""Subscribers under a membership policy, beside plain filters that deliver the same events.

One connection, the "crowd", has a subscription for each user.  The ways to write the policy take
the server one after another, and the plain filters stay throughout.
"""

import contextlib
import statistics
import sys
import time
from collections import defaultdict

from bench import latency, orders, throughput
from bench.chat import HELPER, JOIN, JOINED, PLAIN, PLPGSQL, SUBQUERY, TEAM, Chat, Client, Form
from bench.queries import await_no_writers
from bench.readers import Reader
from bench.samples import Report, Samples, Target, turns
from bench.throughput import ROUTED, SIZES, Backlog
from cluster import wait_until
from pgbench import pgbench

# At scale 1.
USERS = 100_000
HELD = 100_000  # rows
JOINS = 30  # of one turn
SLOW_USERS = 200  # who subscribe under the PL/pgSQL helper
SLOW_ROOMS = 1_000

BRIEF = 0.1  # below this scale, a run only tries the code, and leaves out variants
BRIEF_USERS = 400

FORMS = SUBQUERY, HELPER, JOIN
CHURN = 200  # memberships a second
CHANGE = "a plain change"

# None changes any result.  Each form fills in its own number, role and policy.
MIGRATIONS = {
    "no migration": "SELECT",
    "a new function": "CREATE FUNCTION report{n}() RETURNS int RETURN 1",
    "a new enum label": "ALTER TYPE kind ADD VALUE 'poll{n}'",
    "a policy for writes": "CREATE POLICY writes{n} ON messages FOR INSERT WITH CHECK (true)",
    "a new index": "CREATE INDEX ON messages (room, id) WHERE id < 0",
    "a wider varchar": "ALTER TABLE messages ALTER note TYPE varchar(20{n})",
    "VACUUM FULL": "VACUUM FULL messages",
    "a new column in the policy's table": "ALTER TABLE {form.grants} ADD extra{n} int",
    "the policy in other words": "ALTER POLICY {form.role} ON messages"
                                 " USING (({form.policy}) OR false)",
}

SUBSCRIBING = "Subscribed and ready, µs a user"
BYTES = "Shared memory in use, bytes a user"


class Run:
    """A server's tables, and the figures so far."""

    def __init__(self, stack: contextlib.ExitStack, scale: float, rounds: int, users: int) -> None:
        self.scale, self.rounds, self.brief = scale, rounds, scale < BRIEF
        self.tables: dict[str, Samples] = defaultdict(Samples)
        self.targets: list[Target] = []
        # A stall of the machine must not upset a brief run by pacing its filters.
        lenient = {"pushidx.filter_timeout": "1min", "pushidx.query_timeout": "1min"}
        self.chat = Chat(*stack.enter_context(orders.server(
            {"pushidx.max_memory": "2GB", "random_page_cost": "1.1", "jit": "off"}
            | (lenient if self.brief else {}))), users)

    def subscribe(self, crowd: Client, users: int) -> None:
        # The first user starts the workers, which is no cost of those that follow.
        crowd.subscribe_users(range(1, 2))
        before, start = self.chat.subscription_bytes(), time.perf_counter()
        crowd.subscribe_users(range(2, users + 1))
        seconds, size = time.perf_counter() - start, self.chat.subscription_bytes() - before
        self.tables[SUBSCRIBING].add({crowd.form.name: 1e6 * seconds / (users - 1)})
        self.tables[BYTES].add({crowd.form.name: size / (users - 1)})

    def guest(self, stack: contextlib.ExitStack, form: Form, who: int) -> Client:
        """A connection for one user.  Its rows are checked when the stack unwinds without error."""
        client = stack.enter_context(self.chat.client(form))
        client.subscribe_users(range(who, who + 1))
        stack.push(lambda error, *_: None if error else client.check_rows())
        return client


def measure(scale: float, rounds: int) -> Report:
    with contextlib.ExitStack() as stack:
        run = Run(stack, scale, rounds, BRIEF_USERS if scale < BRIEF else int(USERS * scale))
        chat, held = run.chat, max(1_000, int(HELD * scale))
        guests = {f"{rooms * each:,} rows in {rooms:,} rooms":
                  chat.add_user(chat.add_tenant(rooms, each))
                  for rooms, each in ((10, 10), (10, held // 10), (held // 100, 100))}
        watcher = chat.add_user(chat.spare[0])
        chat.watch()
        filters = stack.enter_context(chat.client(PLAIN))
        run.subscribe(filters, chat.users)

        for number, form in enumerate(FORMS):
            print(f"  {form.name}", file=sys.stderr)
            with chat.client(form) as crowd:
                run.subscribe(crowd, chat.users)
                _measure_joining(run, form, guests, watcher)
                _measure_churn(run, crowd)
                crowd.check_rows()
                _measure_routing(run, crowd, filters)
                if number == 0 or not run.brief:
                    _measure_migrations(run, crowd, filters, number)
            for table, column in (("members", "room"), ("staff", "tenant")):
                chat.conn.execute(f"DELETE FROM {table} WHERE who <= {chat.users}"
                                  f" AND {column} > {chat.users}")
    return Report(run.tables, run.targets)


def _change(client: Client, message: int) -> float:
    return client.time_write(f"UPDATE {client.form.table} SET amount = amount + 1"
                             f" WHERE id = {message}", b"edit", 1)


def _visit(client: Client, who: int, room: int) -> tuple[float, float]:
    """The milliseconds that joining a spare room takes, and leaving it."""
    return (client.time_write(client.form.join(who, room), b"add", JOINED),
            client.time_write(client.form.leave(who, room), b"remove", JOINED))


def _measure_joining(run: Run, form: Form, guests: dict[str, int], watcher: int) -> None:
    """Each guest joins spare rooms and leaves them again, while the crowd is subscribed."""
    chat, times = run.chat, run.tables[f"{form.name}: commit to client, ms"]
    rooms = chat.spare[1:][:max(3, int(JOINS * min(run.scale, 1)))]
    with contextlib.ExitStack() as stack:
        plain = run.guest(stack, PLAIN, watcher)
        clients = {name: run.guest(stack, form, who) for name, who in guests.items()}
        for name in turns([CHANGE, *guests], run.rounds):
            if name == CHANGE:
                times.add({CHANGE: statistics.median(_change(plain, chat.users + 1)
                                                     for _ in rooms)})
                continue
            joins, leaves = zip(*(_visit(clients[name], guests[name], room) for room in rooms))
            times.add({f"joining, with {name}": statistics.median(joins),
                       f"leaving, with {name}": statistics.median(leaves)})
    run.targets += [Target(f"{form.name}: joining with {name} / {CHANGE}",
                           times.over(f"joining, with {name}", CHANGE), "at most", 3)
                    for name in list(guests)[:2]]


def _measure_churn(run: Run, crowd: Client) -> None:
    """The first half of the crowd joins rooms, while the second half gets messages.

    All share one channel, in which a message waits for any catching up that is ahead of it.
    """
    chat, form, half = run.chat, crowd.form, run.chat.users // 2
    messages = rf"""
        \set id random({half + 1}, :rows)
        UPDATE messages SET note = extract(epoch FROM clock_timestamp()) WHERE id = :id;"""
    joins = rf"""
        \set who random(1, {half})
        \set room random({chat.spare[1]}, {chat.spare[-1]})
        {form.join(':who', ':room')};"""
    quiet, busy = "no membership changes", f"{CHURN} membership changes/s"
    times = run.tables[f"{form.name}: a message at {latency.RATE}/s, commit to client, ms"]
    commits = max(100, int(latency.COMMITS * run.scale))
    before = crowd.refreshes()

    for name in turns([quiet, busy], run.rounds):
        with contextlib.ExitStack() as stack:
            if name == busy:
                joining = stack.enter_context(
                    pgbench(chat.cluster, joins, f"--rate={CHURN}", "--time=3600"))
                # Its first rows show that it has read its script, which the next run overwrites.
                wait_until(lambda: crowd.read() or not joining.running(), "a user to join")
            times.add(latency.percentiles(name, Reader(chat.cluster, lambda: crowd.read(b"edit")),
                                          messages, latency.RATE, chat.users, commits))
            if name == busy and not joining.running():
                raise RuntimeError(f"the joining stopped after {joining.transactions()} commits")
        await_no_writers(chat.conn)
        crowd.catch_up()
    run.targets.append(Target(f"{form.name}: p99 with {busy} / with none",
                              times.over(f"p99, {busy}", f"p99, {quiet}"), "at most", 3))

    # A stranger joins a room of each tenant in the second half, and a new tenant is made.
    chat.conn.execute(f"INSERT INTO {form.grants}"
                      f" SELECT -1, n FROM generate_series({half + 1}, {chat.users}, {TEAM}) n")
    chat.conn.execute(f"DELETE FROM {form.grants} WHERE who = -1")
    chat.add_user(chat.add_tenant(1, 0))
    runs = {id: count - before.get(id, 0) for id, count in crowd.refreshes().items()}
    others = sum(count for id, count in runs.items() if id > crowd.ids[half])
    run.tables[f"{form.name}: queries run for those membership changes"].add(
        {"for the users who joined": sum(runs.values()) - others, "for the other users": others})
    run.targets.append(Target(f"{form.name}: queries run for others' membership changes", [others],
                              "at most", 0))


def _measure_routing(run: Run, crowd: Client, filters: Client) -> None:
    chat, clients = run.chat, {client.form.name: client for client in (filters, crowd)}
    for rows in [1] if run.brief else SIZES:
        rates = run.tables[f"{crowd.form.name}: changes/s, {rows}-row transactions"]
        backlogs = {name: Backlog(client.form.table, range(1, chat.users + 1), rows,
                                  SIZES[rows] * run.scale / 2) for name, client in clients.items()}
        for name in turns(list(clients), run.rounds):
            rates.add({name: throughput.route(chat.cluster, chat.conn, backlogs[name], [])[ROUTED]})
            if (events := clients[name].count_events()) != {"edit": TEAM * backlogs[name].changes}:
                raise RuntimeError(f"{backlogs[name].changes} changes brought {events}")
        run.targets.append(
            Target(f"{crowd.form.name}: rate / that with {PLAIN.name}, {rows}-row transactions",
                   rates.over(crowd.form.name, PLAIN.name), "at least", 0.8))


def _measure_migrations(run: Run, crowd: Client, filters: Client, number: int) -> None:
    """A pause lasts from the commit until all have caught up, and a later message is routed."""
    chat, form = run.chat, crowd.form
    pauses = run.tables[f"{form.name}: pause after a migration, ms"]
    others = 0
    for name, migration in MIGRATIONS.items():
        chat.conn.execute(migration.format(n=number, form=form))
        start = time.perf_counter()
        chat.conn.execute(f"UPDATE messages SET amount = amount + 1 WHERE id = {chat.users}")
        chat.sync()
        pauses.add({name: 1000 * (time.perf_counter() - start)})
        others += abs(crowd.count_events().total() - TEAM) + filters.count_events().total()
    run.targets.append(Target(f"{form.name}: events for all migrations", [others], "at most", 0))
    run.targets += [Target(f"{form.name}: pause after {name}, ms", pauses[name], "at most", 1000)
                    for name in list(MIGRATIONS)[1:]]


def measure_plpgsql(scale: float, rounds: int) -> Report:
    """The helper is called for each room, and again for every subscriber when a new one is used."""
    users = max(2 * TEAM, int(SLOW_USERS * scale))
    with contextlib.ExitStack() as stack:
        run = Run(stack, scale, min(rounds, 3), max(2 * users, int(SLOW_ROOMS * scale)))
        chat = run.chat
        guest, neighbour = (chat.add_user(chat.spare[0]) for _ in range(2))
        chat.watch()
        plain, other = run.guest(stack, PLAIN, neighbour), run.guest(stack, SUBQUERY, neighbour)
        times, delays = (run.tables[topic] for topic in (
            f"{users} subscribers, ms", "Another owner's commit to client, ms"))

        def time_others(when: str) -> None:
            delays.add({f"{when}: {CHANGE}": _change(plain, chat.users + 1),
                        f"{when}: joining": _visit(other, neighbour, chat.spare[2])[0]})

        for form in (HELPER, PLPGSQL):
            with contextlib.ExitStack() as inner:
                crowd = inner.enter_context(chat.client(form))
                run.subscribe(crowd, users)
                client = run.guest(inner, form, guest)
                for _ in range(run.rounds):
                    times.add({f"{form.name}: a message": _change(crowd, 1),
                               f"{form.name}: joining": _visit(client, guest, chat.spare[1])[0]})
                    time_others(f"{form.name}, at rest")
                    start = time.perf_counter()
                    chat.add_tenant(1, 1)
                    time_others(f"{form.name}, after a new room")
                    _reach_all(crowd, users)
                    times.add({f"{form.name}: a new room, until all have caught up":
                               1000 * (time.perf_counter() - start)})
                crowd.check_rows()
    return Report(run.tables, [Target(f"{what} for another owner after a new room, ms",
                                      delays[f"{PLPGSQL.name}, after a new room: {what}"],
                                      "at most", 2000) for what in (CHANGE, "joining")])


def _reach_all(crowd: Client, users: int) -> None:
    """Change all their messages, and wait for them.  sync() does not wait for those put off."""
    due = TEAM * users

    def all_came() -> bool:
        nonlocal due
        crowd.read()
        due -= sum(len(ids) for op, ids in crowd.fold() if op == b"edit")
        return due <= 0

    crowd.chat.conn.execute(f"UPDATE messages SET amount = amount + 1 WHERE id <= {users + TEAM}")
    wait_until(all_came, "all to catch up", 600)
