"""make soak: everything at once at a fixed rate, failing unless what it uses levels off.

Workers are killed and the server crashes only in the first third.  A process that starts afresh
has lost what it had leaked, so the two thirds that are compared need the same processes.
"""

import argparse
import contextlib
import os
import re
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import psycopg

from bench.growth_meter import MB, number, private_bytes, reserved_shared_bytes, server_cpu_seconds
from bench.soak_actors import CHECKS, SCHEMA, Actor, Killer, Reader, make_actors
from cluster import Cluster, Connection, run_program, value
from staging import pg_config

# Limits and intervals are short, so that each cycle comes round many times.
SETTINGS = {
    "autovacuum_naptime": "5s",
    "checkpoint_timeout": "30s",
    "jit": "off",
    "pushidx.channel_buffer": "512kB",
    "pushidx.durable_backlog": "1MB",
}
SAMPLE_SECONDS = 2
CHECK_SECONDS = 20

# As shares of the run.
CRASHES = (0.1, 0.2)
KILLS_UNTIL = 0.3

# By how much the last third's median may exceed the middle third's peak.
SLACK_SHARE, SLACK_BYTES = 0.02, 128 * 1024

SIZES = """
SELECT 'shared memory: subscriptions', subscription_bytes FROM pushidx.memory_usage()
UNION ALL SELECT 'shared memory: queues', queue_bytes FROM pushidx.memory_usage()
UNION ALL SELECT 'spools', spool_bytes FROM pushidx.memory_usage()
UNION ALL SELECT 'retained WAL', retained_wal_bytes FROM pushidx.workers WHERE kind = 'decoder'
UNION ALL SELECT 'tables and indexes: ' || CASE
        WHEN relname = 'durable_events' THEN 'durable events'
        WHEN relnamespace = 'pushidx'::regnamespace THEN 'the rest of pushidx''s'
        ELSE 'rules' END, sum(pg_total_relation_size(oid))
    FROM pg_class WHERE relkind = 'r'
        AND (relnamespace = 'pushidx'::regnamespace OR relname IN ('priced', 'related')) GROUP BY 1
UNION ALL SELECT 'index ' || relname, pg_relation_size(oid) FROM pg_class
    WHERE relam = (SELECT oid FROM pg_am WHERE amname = 'pushidx') AND relname !~ '^pushidx_refit_'
"""
WORKERS = """SELECT backend_type, pid FROM pg_stat_activity WHERE backend_type ~ '^pushidx'
             AND backend_type !~ 'refit|scout|restorer|vacuumer'"""
TROUBLE = re.compile(r"terminated by signal (?!9)|TRAP:|PANIC:|WARNING:|"
                     r"pushidx [a-z ]+: (ERROR|FATAL):(?!  (terminating|canceling))")

Samples = dict[str, list[tuple[float, float]]]  # by measure: the share of the run gone, and bytes


def sample(cluster: Cluster, conn: Connection, actors: list[Actor]) -> dict[str, float]:
    sizes = {name: float(size) for name, size in conn.execute(SIZES) if size is not None}
    processes = conn.execute(WORKERS).fetchall()
    processes += [(f"{actor.name}'s backend", actor.conn.info.backend_pid) for actor in actors]
    for kind, pid in sorted(processes):
        name = f"private memory: {kind.removeprefix('pushidx ')}"
        sizes[name] = max(sizes.get(name, 0), private_bytes(pid))
    sizes["shared memory: segments"] = reserved_shared_bytes(pid for _, pid in processes)
    sizes["temporary files"] = sum(file_size(os.path.join(directory, name))
                                   for top in ("base/pgsql_tmp", "pg_replslot")
                                   for directory, _, names in os.walk(cluster.datadir / top)
                                   for name in names)
    return sizes


def file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0


def act(actor: Actor, stop: threading.Event, crashing: threading.Event) -> None:
    """One that has fallen behind catches up by a second at most, and leaves others a moment."""
    due = time.monotonic()
    while not stop.wait(max(due - time.monotonic(), 0.001)):
        with actor.turn:
            try:
                actor.step()
            except psycopg.OperationalError:
                if not crashing.is_set():
                    raise
            actor.steps += 1
        due = max(due + 1 / actor.rate, time.monotonic() - 1)


@contextlib.contextmanager
def holding(actors: Iterable[Actor]) -> Iterator[None]:
    """Keep them between two steps."""
    with contextlib.ExitStack() as turns:
        for actor in actors:
            turns.enter_context(actor.turn)
        yield


def crash(cluster: Cluster, monitor: Actor, actors: list[Actor], crashing: threading.Event) -> None:
    with holding(actor for actor in actors if actor.KEEPS_TRACK):
        crashing.set()
        cluster.crash(monitor.conn.info.backend_pid)
        with holding(actor for actor in actors if not actor.KEEPS_TRACK):
            for actor in [monitor, *actors]:
                actor.conn.close()
                actor.connect()
            crashing.clear()


def soak(cluster: Cluster, monitor: Actor, actors: list[Actor], seconds: float) -> Samples:
    samples: Samples = defaultdict(list)
    killer, = (actor for actor in actors if isinstance(actor, Killer))
    stop, crashing, crashes = threading.Event(), threading.Event(), list(CRASHES)
    start = checked = time.monotonic()
    with ThreadPoolExecutor(len(actors)) as threads:
        running = [threads.submit(act, actor, stop, crashing) for actor in actors]
        try:
            while (not wait(running, SAMPLE_SECONDS, FIRST_EXCEPTION).done
                   and (gone := (time.monotonic() - start) / seconds) < 1):
                for name, size in sample(cluster, monitor.conn, actors).items():
                    samples[name].append((gone, size))
                killer.armed = gone < KILLS_UNTIL
                if crashes and gone > crashes[0]:
                    del crashes[0]
                    crash(cluster, monitor, actors, crashing)
                elif time.monotonic() > checked + CHECK_SECONDS:
                    with holding(actors):
                        for actor in actors:
                            actor.check()
                    checked = time.monotonic()
        finally:
            stop.set()
    for future in running:
        future.result()
    print(f"Workers were killed {killer.kills} times, and the server crashed "
          f"{len(CRASHES) - len(crashes)} times.")
    return samples


def judge(samples: Samples) -> list[str]:
    """Print each measure by thirds of the run, and return those that have not levelled off."""
    growing = []
    print("\n| MB: median (peak) | first third | middle third | last third | |"
          "\n|---|--:|--:|--:|---|")
    for name, series in sorted(samples.items()):
        thirds = [[size for gone, size in series if int(3 * gone) == third] or [0]
                  for third in range(3)]
        level = statistics.median(thirds[2]) <= max(thirds[1]) * (1 + SLACK_SHARE) + SLACK_BYTES
        cells = (f"{number(statistics.median(sizes) / MB)} ({number(max(sizes) / MB)})"
                 for sizes in thirds)
        print(f"| {name} | {' | '.join(cells)} | {'level' if level else 'GROWING'} |")
        if not level:
            growing.append(f"{name} has not levelled off")
    return growing


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak ARGS=")
    parser.add_argument("--minutes", type=float, default=30,
                        help="how long (default: 30); a few are too few for all to level off")
    seconds = 60 * parser.parse_args().minutes
    if not seconds >= 6 * SAMPLE_SECONDS:
        parser.error("--minutes must be at least 0.2")

    with Cluster(SETTINGS) as cluster:
        monitor, actors = Actor(cluster, "monitor", 1 / SAMPLE_SECONDS), make_actors(cluster)
        monitor.connect()
        monitor.conn.execute(SCHEMA)
        monitor.conn.execute("SELECT pushidx.sync('5min')")
        for actor in actors:
            actor.connect()
        print(f"{pg_config('--version')}; soaking for {seconds / 60:g} minutes.")
        try:
            failures = judge(soak(cluster, monitor, actors, seconds))
            for actor in actors:
                actor.finish()
        except Exception:
            print(cluster.log()[-4000:], file=sys.stderr)
            raise
        monitor.conn.execute("SELECT pushidx.sync('5min')")
        failures += [f"{count} {what}" for what, query in CHECKS.items()
                     if (count := value(monitor.conn, query))]
        failures += filter(TROUBLE.search, cluster.log().splitlines())

        readers = [actor for actor in actors if isinstance(actor, Reader)]
        print("\nSteps: " + ", ".join(f"{actor.name} {actor.steps:,}" for actor in actors))
        print(f"{sum(reader.checked for reader in readers):,} folds equalled their queries, over "
              f"{sum(reader.events for reader in readers):,} events.  The server used "
              f"{server_cpu_seconds(cluster) / seconds:.2f} of a core, and the clients "
              f"{time.process_time() / seconds:.2f}.")
    print("\n".join(f"FAILED: {failure}" for failure in failures) or "Passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    run_program(main)
