"""make soak: everything at once at a fixed rate, failing unless what it uses levels off."""

import argparse
import os
import re
import statistics
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from bench.growth_meter import MB, number, private_bytes, reserved_shared_bytes, server_cpu_seconds
from bench.soak_actors import CHECKS, SCHEMA, Actor, Reader, make_actors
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
    WHERE relname IN ('docs_hnsw', 'clips_ivf', 'clips_hnsw')
"""
WORKERS = """SELECT backend_type, pid FROM pg_stat_activity WHERE backend_type ~ '^pushidx'
             AND backend_type !~ 'refit|scout|restorer|vacuumer'"""
TROUBLE = re.compile(r"terminated by signal|TRAP:|PANIC:|WARNING:|pushidx [a-z ]+: (ERROR|FATAL):"
                     r"(?!  (terminating|canceling))")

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


def act(actor: Actor, stop: threading.Event) -> None:
    """One that has fallen behind catches up by a second at most."""
    due = time.monotonic()
    while not stop.wait(due - time.monotonic()):
        actor.step()
        actor.steps += 1
        due = max(due + 1 / actor.rate, time.monotonic() - 1)


def soak(cluster: Cluster, conn: Connection, actors: list[Actor], seconds: float) -> Samples:
    samples: Samples = defaultdict(list)
    stop, start = threading.Event(), time.monotonic()
    with ThreadPoolExecutor(len(actors)) as threads:
        running = [threads.submit(act, actor, stop) for actor in actors]
        try:
            while (not wait(running, SAMPLE_SECONDS, FIRST_EXCEPTION).done
                   and (gone := (time.monotonic() - start) / seconds) < 1):
                for name, size in sample(cluster, conn, actors).items():
                    samples[name].append((gone, size))
        finally:
            stop.set()
    for future in running:
        future.result()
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
    parser.add_argument("--minutes", type=float, default=20,
                        help="how long (default: 20); a few are too few for all to level off")
    seconds = 60 * parser.parse_args().minutes
    if not seconds >= 6 * SAMPLE_SECONDS:
        parser.error("--minutes must be at least 0.2")

    with Cluster(SETTINGS) as cluster, cluster.connect() as conn:
        conn.execute(SCHEMA)
        conn.execute("SELECT pushidx.sync('5min')")
        actors = make_actors(cluster)
        print(f"{pg_config('--version')}; soaking for {seconds / 60:g} minutes.")
        try:
            failures = judge(soak(cluster, conn, actors, seconds))
            for actor in actors:
                actor.finish()
        except Exception:
            print(cluster.log()[-4000:], file=sys.stderr)
            raise
        conn.execute("SELECT pushidx.sync('5min')")
        failures += [f"{count} {what}" for what, query in CHECKS.items()
                     if (count := value(conn, query))]
        failures += filter(TROUBLE.search, cluster.log().splitlines())

        readers = [actor for actor in actors if isinstance(actor, Reader)]
        print("\nSteps: " + ", ".join(f"{actor.name} {actor.steps:,}" for actor in actors))
        print(f"{sum(len(reader.folds) for reader in readers)} folds equal their queries, after "
              f"{sum(reader.events for reader in readers):,} events.  The server used "
              f"{server_cpu_seconds(cluster) / seconds:.2f} of a core, and the clients "
              f"{time.process_time() / seconds:.2f}.")
    print("\n".join(f"FAILED: {failure}" for failure in failures) or "Passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    run_program(main)
