"""Routing beside the last release: two servers take turns with the same changes."""

import contextlib
from pathlib import Path

from bench import orders, throughput
from bench.routing import MANY, NONE, STRANGERS, TENANTS
from bench.samples import Report, Samples, Target, turns
from bench.throughput import SIZES, Backlog
from cluster import Cluster, Connection, value
from commits import LAST_RELEASE, stage_commit

OURS = "this tree"
RELEASED = "the last release"


def measure(scale: float, rounds: int) -> Report:
    tenants, strangers = (max(100, int(count * scale)) for count in (TENANTS, STRANGERS))
    cases = {MANY: range(1, tenants + 1), NONE: range(tenants + 1, tenants + strangers + 1)}
    rates = {rows: Samples() for rows in SIZES}
    with contextlib.ExitStack() as stack:
        servers = {who: stack.enter_context(orders.server(mirror=mirror))
                   for who, mirror in ((OURS, None), (RELEASED, stage_commit(LAST_RELEASE)))}
        for _, conn in servers.values():
            orders.create_table(conn, tenants)
            orders.add_tenants(conn, tenants, strangers)
            orders.watch(conn)
            orders.subscribe_tenants(conn, tenants)

        for rows, changes in SIZES.items():
            for case, ids in cases.items():
                backlogs = {who: Backlog("orders", ids, rows, changes * scale) for who in servers}
                for who in turns(list(servers), rounds):
                    cluster, conn = servers[who]
                    rates[rows].add({f"{case}: {who}": _rate(cluster, conn, backlogs[who])})
                    throughput.drain(conn, 0 if case == NONE else backlogs[who].changes)

    return Report(
        {f"Changes in a second of the decoder's CPU, {rows}-row transactions": rates[rows]
         for rows in SIZES},
        [Target(f"rate / the last release's, {case}, {rows}-row transactions",
                rates[rows].over(f"{case}: {OURS}", f"{case}: {RELEASED}"), "at least", 0.95)
         for rows in SIZES for case in cases])


def _rate(cluster: Cluster, conn: Connection, backlog: Backlog) -> float:
    def cpu() -> float:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

    throughput.pause_decoder(cluster, conn)
    pid = value(conn, "SELECT pid FROM pushidx.workers WHERE kind = 'decoder'")
    backlog.write(conn)
    before = cpu()
    throughput.time_decoder(conn)
    return backlog.changes / (cpu() - before)
