"""Commit to client.  Each update writes the time into its row, and the client notes its arrival."""

import json
import statistics
import time

from bench import readers
from bench.orders import Figures
from bench.readers import NOTIFY, PUSHIDX, Reader
from bench.samples import Report, Samples, Target, turns
from pgbench import pgbench

RATE = 500
COMMITS = 500  # of one turn at scale 1
WARM_UP = 10  # further commits, in which a new writer fills its caches

SCRIPT = r"""
\set id random(1, :rows)
UPDATE orders SET amount = amount + 1, note = extract(epoch FROM clock_timestamp()) WHERE id = :id;
"""


def measure(scale: float, rounds: int) -> Report:
    tenants, commits = (max(100, int(count * scale)) for count in (readers.TENANTS, COMMITS))
    with readers.by_notify(tenants) as notify, readers.by_pushidx(tenants) as pushidx:
        samples = compare({NOTIFY: notify, PUSHIDX: pushidx}, SCRIPT, RATE, tenants, commits,
                          rounds)
    return Report({f"Commit to client at {RATE} commits/s, ms": samples},
                  [Target(f"p{nth} / {NOTIFY}'s",
                          samples.over(f"p{nth}, {PUSHIDX}", f"p{nth}, {NOTIFY}"), "at most", limit)
                   for nth, limit in ((50, 1.1), (99, 2))])


def compare(contenders: dict[str, Reader], script: str, rate: int, rows: int, commits: int,
            rounds: int) -> Samples:
    """The median and the 99th percentile of each, in milliseconds."""
    samples = Samples()
    for name in turns(list(contenders), rounds):
        samples.add(percentiles(name, contenders[name], script, rate, rows, commits))
    return samples


def percentiles(name: str, reader: Reader, script: str, rate: int, rows: int,
                commits: int) -> Figures:
    taken = latencies(reader, script, rate, rows, WARM_UP + commits)[WARM_UP:]
    cuts = statistics.quantiles(taken, n=100)
    return {f"p{nth}, {name}": cuts[nth - 1] for nth in (50, 99)}


def latencies(reader: Reader, script: str, rate: int, rows: int, commits: int) -> list[float]:
    arrivals: list[tuple[float, bytes]] = []
    with pgbench(reader.cluster, script, f"--rate={rate}", f"--transactions={commits}",
                 f"--define=rows={rows}") as run:
        while len(arrivals) < commits and ((batch := reader.read()) or run.running()):
            now = time.time()
            arrivals += [(now, row) for row in batch]
        run.transactions()
    deadline = time.monotonic() + 60
    while len(arrivals) < commits and time.monotonic() < deadline:
        arrivals += [(time.time(), row) for row in reader.read()]
    if len(arrivals) != commits:
        raise RuntimeError(f"{commits} commits brought {len(arrivals)} rows")
    return [1000 * (came - float(json.loads(row)["note"])) for came, row in arrivals]
