"""Live SELECT beside polling, a trigger, plain filters and the prepared query.

The parts share their servers.  Each ends by comparing what its clients hold with the plain query.
"""

import contextlib
import random
import sys

from bench import growth_meter, latency, orders, query_counts, tasks, throughput, writers
from bench.orders import Figures
from bench.readers import PUSHIDX, Reader
from bench.samples import Report, Samples, Target, turns
from bench.tasks import Live, Servers
from bench.throughput import ROUTED, SIZES, Backlog
from cluster import Cluster, Connection, value, wait_until
from pgbench import pgbench

RATE = 1_000  # writes a second

# Of one turn at scale 1.
WRITES = 1_000
POLLS = 2_000

POLLING = "polling"
RERUN = "trigger + NOTIFY + query"


def measure_memory(servers: Servers, rounds: int) -> Report:
    live = servers.live
    live.check_lists()
    memory = Samples().add(live.bytes_each)
    return Report({"Bytes a query": memory,
                   "Queries/s": Samples().add({"subscribed and loaded": live.subscribing})},
                  [Target("bytes a query, shared memory in use", memory["shared memory in use"],
                          "at most", 4500)])


def measure_cpu(servers: Servers, rounds: int) -> Report:
    """No machine of this size can poll them all each second, so a sample's CPU is scaled up."""
    live, peer, rng = servers.live, servers.peer, random.Random(1)
    writes, polls = (max(100, int(count * servers.scale)) for count in (WRITES, POLLS))
    cores, details = Samples(), Samples()
    _follow_writes(live, servers.projects, 100)  # an idle refresher has exited; this starts another
    print("  " + "; ".join(f"{kind} is process {pid}" for pid, kind in live.workers().items()),
          file=sys.stderr)
    for name in turns([POLLING, PUSHIDX], rounds):
        if name == PUSHIDX:
            cpu, figures = _follow_writes(live, servers.projects, writes)
            cores.add({PUSHIDX: RATE * cpu})
            details.add(figures)
            continue
        before = _settled_cpu(peer.cluster, peer.conn)
        with pgbench(peer.cluster, tasks.SCRIPT, f"--rate={RATE}", f"--transactions={writes}",
                     f"--define=rows={servers.projects}") as run:
            run.transactions()
        write = (_settled_cpu(peer.cluster, peer.conn) - before) / writes
        poll, _ = peer.poll(rng.sample(range(1, servers.projects + 1), polls))
        cores.add({f"{POLLING}, scaled up": RATE * write + servers.projects * poll})
        details.add({f"{POLLING}: a write, µs": 1e6 * write, f"{POLLING}: a poll, µs": 1e6 * poll})
    live.check_lists()
    return Report({f"Server CPU for {servers.projects:,} queries and {RATE:,} writes/s, cores":
                   cores, "Of which": details},
                  [Target(f"server CPU / that of {POLLING} each second",
                          cores.over(PUSHIDX, f"{POLLING}, scaled up"), "at most", 0.1)])


def _follow_writes(live: Live, projects: int, writes: int) -> tuple[float, Figures]:
    """The whole server's seconds of CPU for a write that reaches the client, and their parts."""
    runs, seconds = live.runs()
    workers = {pid: growth_meter.cpu_seconds([pid]) for pid in live.workers()}
    before = _settled_cpu(live.cluster, live.conn)
    latency.latencies(Reader(live.cluster, live.read), tasks.SCRIPT, RATE, projects, writes)
    live.catch_up()
    cpu = _settled_cpu(live.cluster, live.conn) - before

    figures = {f"{PUSHIDX}: a write in all, µs": 1e6 * cpu / writes}
    for pid, kind in live.workers().items():
        name = f"{PUSHIDX}: a write in the {kind.removeprefix('pushidx ')}, µs"
        spent = growth_meter.cpu_seconds([pid]) - workers.get(pid, 0)
        figures[name] = figures.get(name, 0) + 1e6 * spent / writes
    runs_now, seconds_now = live.runs()
    return cpu / writes, figures | {
        f"{PUSHIDX}: runs a write": (runs_now - runs) / writes,
        f"{PUSHIDX}: a run, µs": 1e6 * (seconds_now - seconds) / (runs_now - runs)}


def _settled_cpu(cluster: Cluster, conn: Connection) -> float:
    await_no_writers(conn)
    return growth_meter.server_cpu_seconds(cluster)


def await_no_writers(conn: Connection) -> None:
    wait_until(lambda: not value(conn, "SELECT count(*) FROM pg_stat_activity"
                                       " WHERE application_name = 'pgbench'"), "the writers to go")


def measure_run(servers: Servers, rounds: int) -> Report:
    """One commit adds a task to many projects, and then their queries run back to back."""
    live, peer, rng = servers.live, servers.peer, random.Random(2)
    ours, theirs = "refresh_time / refreshes", "prepared query, server CPU"
    times = Samples()
    for name in turns([theirs, ours], rounds):
        projects = rng.sample(range(1, servers.projects + 1), max(100, int(POLLS * servers.scale)))
        if name == theirs:
            tasks.add_tasks(peer.conn, projects)
            cpu, waited = peer.poll(projects)
            times.add({theirs: 1e6 * cpu, "prepared query, round trip": 1e6 * waited})
            continue
        runs, seconds = live.runs()
        tasks.add_tasks(live.conn, projects)
        live.catch_up()
        runs_now, seconds_now = live.runs()
        times.add({ours: 1e6 * (seconds_now - seconds) / (runs_now - runs)})
    live.check_lists()
    return Report({"One run, µs": times},
                  [Target("a run and its comparison / the prepared query's CPU",
                          times.over(ours, theirs), "at most", 1.5)])


def _readers(servers: Servers) -> dict[str, Reader]:
    live, peer = servers.live, servers.peer
    return {RERUN: Reader(peer.cluster, peer.read, peer.catch_up),
            PUSHIDX: Reader(live.cluster, live.read, live.catch_up)}


def measure_latency(servers: Servers, rounds: int) -> Report:
    with servers.peer.notifying():
        samples = latency.compare(_readers(servers), tasks.SCRIPT, RATE, servers.projects,
                                  max(100, int(WRITES * servers.scale)), rounds)
    servers.live.check_lists()
    return Report({f"Commit to client at {RATE:,} commits/s, ms": samples},
                  [Target(f"p50 / that of {RERUN}",
                          samples.over(f"p50, {PUSHIDX}", f"p50, {RERUN}"), "at most", 2)])


def measure_writers(servers: Servers, rounds: int) -> Report:
    written, delivered, targets = Samples(), Samples(), []
    with servers.peer.notifying():
        with contextlib.ExitStack() as stack:
            contenders = {
                name: stack.enter_context(writers.writing(reader.cluster, reader, servers.projects,
                                                          "tasks", tasks.SCRIPT))
                for name, reader in _readers(servers).items()}
            for contender in contenders.values():
                contender.take_turn()  # to warm up, and to deliver what came before the first hold
            # This order leaves fsync off for the parts that follow.
            for fsync in ("off",) if servers.brief else ("on", "off"):
                mode = f"fsync {fsync}"
                for contender in contenders.values():
                    contender.cluster.configure({"fsync": fsync})
                for name in turns(list(contenders), rounds * max(1, round(2 * servers.scale))):
                    turn = contenders[name].take_turn()
                    written.add({f"{mode}: {name}": turn.written})
                    delivered.add({f"{mode}: {name}": turn.delivered})
                targets += [Target(f"commits/s {what} / that of {RERUN}, {mode}",
                                   rates.over(f"{mode}: {PUSHIDX}", f"{mode}: {RERUN}"),
                                   "at least", 2)
                            for what, rates in (("written", written), ("delivered", delivered))]
        # Each writer was waiting with one more task, which it now commits.  A statement on the
        # peer's own connection would swallow the notifications.
        for contender in contenders.values():
            with contender.cluster.connect() as conn:
                await_no_writers(conn)
    servers.live.check_lists()
    return Report({f"{writers.WRITERS} writers, commits/s written": written,
                   f"{writers.WRITERS} writers, commits/s delivered": delivered}, targets)


def measure_routing(servers: Servers, rounds: int) -> Report:
    """The updates change a column that the queries show.  Each filter's table is a twin."""
    live, conn, projects = servers.live, servers.live.conn, servers.projects
    conn.execute("INSERT INTO tasks (id, project, owner, note) SELECT -id, -project, owner, note"
                 " FROM tasks WHERE id <= %s ORDER BY id DESC", [projects])
    cases = {"other projects": (range(-projects, 0), "project = $1::int"),
             "below the window": (range(1, projects + 1), "project = $1::int AND at >= "
                                  f"timestamptz '2020-01-01' + interval '{projects + 1}s'")}
    contenders: dict[str, tuple[str, range]] = {}
    for number, (case, (ids, condition)) in enumerate(cases.items()):
        twin = f"twin{number}"
        conn.execute(f"CREATE TABLE {twin} (LIKE tasks INCLUDING INDEXES) WITH (fillfactor = 90);"
                     f" INSERT INTO {twin} SELECT * FROM tasks"
                     f" WHERE id BETWEEN {ids[0]} AND {ids[-1]}; ANALYZE {twin}")
        orders.watch(conn, twin)
        conn.execute("SELECT count(pushidx.subscribe(%s, %s, ARRAY[n], initial => false))"
                     " FROM generate_series(1, %s::int) n", [twin, condition, projects])
        live.load(projects, [])
        contenders |= {f"{case}: queries": ("tasks", ids), f"{case}: filters": (twin, ids)}

    rates = {rows: Samples() for rows in ([1] if servers.brief else SIZES)}
    for rows in rates:
        backlogs = {name: Backlog(table, ids, rows, SIZES[rows] * servers.scale / 2)
                    for name, (table, ids) in contenders.items()}
        for name in turns(list(backlogs), rounds):
            rates[rows].add(
                {name: throughput.route(live.cluster, conn, backlogs[name], [])[ROUTED]})
    live.catch_up()
    if any(op != b"ready" for op, _ in live.fold()):
        raise RuntimeError("a write that concerns nobody brought a row")
    live.check_lists()
    return Report({f"Changes/s that concern nobody, {rows}-row transactions": rates[rows]
                   for rows in rates},
                  [Target(f"rate / that with filters, {case}, {rows}-row transactions",
                          rates[rows].over(f"{case}: queries", f"{case}: filters"), "at least", 0.7)
                   for rows in rates for case in cases])


# They run in this order: those without the load of tasks first, and those that swell it last.
PARTS = {
    "query-votes": query_counts.measure_votes,
    "query-leaderboard": query_counts.measure_leaderboard,
    "query-memory": measure_memory,
    "query-cpu": measure_cpu,
    "query-run": measure_run,
    "query-latency": measure_latency,
    "query-writers": measure_writers,
    "query-routing": measure_routing,
}
