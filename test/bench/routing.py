"""Routing among a million subscriptions, beside the server's own plugins, and their footprint."""

from bench import footprint, orders, throughput
from bench.samples import Report, Samples, Target, turns
from bench.throughput import DECODING, DRAINED, ROUTED, SIZES, Backlog

# At scale 1.
TENANTS = 1_000_000
STRANGERS = 200_000  # further tenants, who do not subscribe
IDLE_SECONDS = 5

MANY = "each change matches its tenant"
NONE = "no change matches"
ONE = "one subscription matches all"


def measure(scale: float, rounds: int) -> Report:
    tenants, strangers = (max(100, int(count * scale)) for count in (TENANTS, STRANGERS))
    with orders.server() as (cluster, conn):
        orders.create_table(conn, tenants)
        orders.add_tenants(conn, tenants, strangers)
        orders.create_table(conn, tenants, "twin")
        orders.watch(conn)
        orders.watch(conn, "twin")

        # The first subscription starts the decoder, which is no cost of those that follow.
        orders.subscribe_to_everything(conn, "twin")
        before = footprint.memory(conn)
        subscribing = tenants / orders.subscribe_tenants(conn, tenants)
        memory = Samples().add({name: (after - before[name]) / tenants
                                for name, after in footprint.memory(conn).items()})
        idle = footprint.idle_cpu(conn, max(1, IDLE_SECONDS * scale))

        installed = throughput.prepare_peers(conn)
        peers = {MANY: [peer for peer in installed if peer != DECODING], NONE: [DECODING]}
        cases = {MANY: ("orders", range(1, tenants + 1)), ONE: ("twin", range(1, tenants + 1)),
                 NONE: ("orders", range(tenants + 1, tenants + strangers + 1))}
        rates = {rows: Samples() for rows in SIZES}
        for rows, changes in SIZES.items():
            backlogs = {case: Backlog(table, ids, rows, changes * scale)
                        for case, (table, ids) in cases.items()}
            for case in turns(list(cases), rounds):
                figures = throughput.route(cluster, conn, backlogs[case], peers.get(case, []))
                drained = throughput.drain(conn, 0 if case == NONE else backlogs[case].changes)
                if case == MANY:
                    figures[DRAINED] = drained
                rates[rows].add({f"{case}: {who}": rate for who, rate in figures.items()})

    return Report(
        {**{f"Changes/s, {rows}-row transactions": rates[rows] for rows in SIZES},
         "Subscriptions/s": Samples().add({"subscribe()": subscribing}),
         "Bytes a subscription": memory},
        [*(target for rows in SIZES for target in _targets(rates[rows], rows)),
         *(Target(f"bytes a subscription, {account}", memory[account], "at most", limit)
           for account, limit in (("guard_stats.bytes", 300), ("shared memory touched", 400))),
         Target("idle decoder, % of a core", [idle], "at most", 0.1)])


def _targets(rates: Samples, rows: int) -> list[Target]:
    ours = f"{MANY}: {ROUTED}"
    ratios = [("rate / pgoutput's", rates.over(ours, f"{MANY}: pgoutput"),
               1.0 if rows == 1 else 1.1),
              ("rate / rate with one subscription", rates.over(ours, f"{ONE}: {ROUTED}"), 0.8),
              ("rate with no match / decoding alone",
               rates.over(f"{NONE}: {ROUTED}", f"{NONE}: {DECODING}"), 0.85)]
    if formats := [rates.over(ours, name) for name in rates if "wal2json" in name]:
        ratios.append(("rate / wal2json's better format", list(map(min, *formats)), 1))
    return [Target(f"{what}, {rows}-row transactions", figures, "at least", limit)
            for what, figures, limit in ratios]
