"""Live SELECTs whose cost should not grow: with their subscribers, or with the rows they count."""

import contextlib
import statistics
import time
from collections.abc import Iterator

from bench import orders
from bench.follower import Follower
from bench.samples import Report, Samples, Target, turns
from bench.tasks import Servers
from cluster import Connection, value

# At scale 1.
SUBSCRIBERS = 10_000
PLAYERS = 100_000
VOTES = (10_000, 10_000_000)
CHANGES = 200  # of one turn, unless that would take more than a second

LEADERBOARD = "SELECT id, score FROM players ORDER BY score DESC, id LIMIT 20"
TALLY = "SELECT choice, count(*) AS votes FROM {} GROUP BY choice"


@contextlib.contextmanager
def _database(servers: Servers) -> Iterator[tuple[Connection, Follower]]:
    """A writer and a reader in a new database, which leaves nothing for later parts to carry."""
    cluster, admin = servers.ours
    admin.execute("CREATE DATABASE counts")
    with cluster.connect("counts") as writer, cluster.connect("counts") as reader:
        writer.execute("CREATE EXTENSION pushidx")
        yield writer, Follower(reader)
    admin.execute("DROP DATABASE counts WITH (FORCE)")


def measure_votes(servers: Servers, rounds: int) -> Report:
    small, large = (max(1, round(rows * max(servers.scale, 0.01))) for rows in VOTES)
    tables = {f"{small:,} rows": "few_votes", f"{large:,} rows": "votes"}
    times = Samples()
    with _database(servers) as (writer, follower):
        for table, rows in zip(tables.values(), (small, large)):
            writer.execute(f"""CREATE TABLE {table} AS
                    SELECT n AS id, n % 10 AS choice FROM generate_series(1, {rows}) n;
                ALTER TABLE {table} ADD PRIMARY KEY (id),
                    ALTER id ADD GENERATED ALWAYS AS IDENTITY (START {rows + 1})""")
            writer.execute(f"VACUUM ANALYZE {table}")
        ids = {}
        for table in tables.values():
            orders.watch(writer, table)
            ids[table], = follower.subscribe(TALLY.format(table))
            follower.load(1, [ids[table]])

        for name in turns(list(tables), rounds):
            taken: list[float] = []
            while len(taken) < max(5, CHANGES * servers.scale) and sum(taken) < 1:
                taken.append(follower.time_change(
                    f"INSERT INTO {tables[name]} (choice) VALUES ({len(taken) % 10})", writer,
                    b"edit"))
            times.add({f"a vote, {name}": 1000 * statistics.median(taken)})
        for name, table in tables.items():
            start = time.perf_counter()
            due = writer.execute(TALLY.format(table)).fetchall()
            times.add({f"the plain query, {name}": 1000 * (time.perf_counter() - start)})
            follower.check({ids[table]: sorted(due)})

    few, many = (f"a vote, {name}" for name in tables)
    return Report({"A live count, write to client, ms": times},
                  [Target(f"a vote among {large:,} / one among {small:,}", times.over(many, few),
                          "at most", 2)])


def measure_leaderboard(servers: Servers, rounds: int) -> Report:
    subscribers, players = (max(100, int(n * servers.scale)) for n in (SUBSCRIBERS, PLAYERS))
    samples = Samples()
    with _database(servers) as (writer, follower):
        writer.execute(f"""CREATE TABLE players (id int PRIMARY KEY, score int NOT NULL);
            INSERT INTO players SELECT n, n FROM generate_series(1, {players}) n;
            CREATE INDEX ON players (score DESC, id); ANALYZE players""")
        orders.watch(writer, "players")
        ids = follower.subscribe(LEADERBOARD, subscribers)
        follower.load(subscribers, ids)
        follower.catch_up()

        for _ in range(rounds):
            before = _refreshes(writer)
            seconds = follower.time_change(
                "UPDATE players SET score = (SELECT max(score) + 1 FROM players)"
                " WHERE id = (SELECT id FROM players ORDER BY score LIMIT 1)", writer, b"add")
            follower.catch_up()
            # Each subscription counts a run that it shares.  Those that share one share its events.
            groups = [group for op, group in follower.fold() if op == b"add"]
            after = _refreshes(writer)
            start = time.perf_counter()
            value(writer, LEADERBOARD)
            samples.add({"the plain query for one subscriber, ms":
                         1000 * (time.perf_counter() - start),
                         "write to client, ms": 1000 * seconds,
                         "runs": sum(after[group[0]] - before[group[0]] for group in groups)})
        follower.check(dict.fromkeys(ids, writer.execute(LEADERBOARD).fetchall()))
    return Report({f"One change to a leaderboard with {subscribers:,} subscribers": samples},
                  [Target("runs for a change", samples["runs"], "at most", 1)])


def _refreshes(conn: Connection) -> dict[int, int]:
    return dict(conn.execute("SELECT id, refreshes FROM pushidx.subscriptions").fetchall())
