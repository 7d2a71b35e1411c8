"""What one change costs when it goes to many subscriptions, which share a few channels."""

from bench import orders, throughput
from bench.samples import Report, Samples, Target, turns
from cluster import Connection

CHANNELS = 100
FEW, MANY = 100, 10_000
ALLOWANCE = 0.05  # microseconds for each of the many
CHANGES = 500  # of one turn at scale 1


def measure(scale: float, rounds: int) -> Report:
    costs = Samples()
    names = {count: f"{count:,} subscriptions" for count in (FEW, MANY)}
    with orders.server() as (cluster, conn):
        orders.create_table(conn, 2)
        orders.watch(conn)
        conn.execute("SELECT pushidx.create_channel('c' || n) FROM generate_series(1, %s) n",
                     [CHANNELS])
        backlogs = {}
        for row, count in enumerate(names, 1):
            conn.execute("SELECT count(pushidx.subscribe('orders', 'tenant_id = $1',"
                         " ARRAY[tenant_id], channel => 'c' || 1 + n %% %s, initial => false))"
                         " FROM orders, generate_series(1, %s) n WHERE id = %s",
                         [CHANNELS, count, row])
            conn.execute("SELECT pushidx.sync()")
            _drain(conn, "ready", count)
            backlogs[count] = throughput.Backlog("orders", range(row, row + 1), 1, CHANGES * scale)

        for count in turns(list(names), rounds):
            rate = throughput.route(cluster, conn, backlogs[count], [])[throughput.ROUTED]
            _drain(conn, "edit", count * backlogs[count].changes)
            costs.add({names[count]: 1e6 / rate})

    shares = [many / (2 * few + MANY * ALLOWANCE)
              for few, many in zip(costs[names[FEW]], costs[names[MANY]])]
    return Report({f"One change to {CHANNELS} channels, µs": costs},
                  [Target(f"cost of {MANY:,} / (twice that of {FEW}, and 50 ns for each)", shares,
                          "at most", 1)])


def _drain(conn: Connection, op: str, due: int) -> None:
    told = conn.execute("SELECT op, sum(cardinality(subscriptions)) FROM generate_series(1, %s) n,"
                        " pushidx.receive('c' || n, 1000000) GROUP BY op", [CHANNELS]).fetchall()
    if told != [(op, due)]:
        raise RuntimeError(f"{due} subscriptions were due {op}, but there came {told}")
