"""What row-level security costs: the same tenants told apart by filters, and by one policy."""

import time

from bench import orders, throughput
from bench.samples import Report, Samples, Target, turns
from cluster import Connection

TENANTS = 100_000  # at scale 1

FILTERS = "a filter a tenant"
POLICIES = {
    "a policy on a claim": "tenant_id = current_setting('app.user')::int",
    "a policy on a membership table": "tenant_id IN (SELECT tenant_id FROM members"
                                      " WHERE user_id = current_setting('app.user')::int)",
}


def measure(scale: float, rounds: int) -> Report:
    tenants = max(100, int(TENANTS * scale))
    tables = {name: f"orders_{number}" for number, name in enumerate((FILTERS, *POLICIES))}
    subscribing = Samples()
    rates = {rows: Samples() for rows in throughput.SIZES}
    with orders.server() as (cluster, conn):
        _create_members(conn, tenants)
        for name, table in tables.items():
            orders.create_table(conn, tenants, table)
            orders.watch(conn, table)
            seconds = (orders.subscribe_tenants(conn, tenants, table) if name == FILTERS
                       else _subscribe_users(conn, tenants, table, POLICIES[name]))
            subscribing.add({name: tenants / seconds})

        for rows, changes in throughput.SIZES.items():
            backlogs = {name: throughput.Backlog(table, range(1, tenants + 1), rows,
                                                 changes * scale / 2)
                        for name, table in tables.items()}
            for name in turns(list(tables), rounds):
                rate = throughput.route(cluster, conn, backlogs[name], [])[throughput.ROUTED]
                throughput.drain(conn, backlogs[name].changes)
                rates[rows].add({name: rate})

    return Report({**{f"Changes/s, {rows}-row transactions": rates[rows] for rows in rates},
                   "Subscriptions/s": subscribing},
                  [Target(f"rate with {name} / with filters, {rows}-row transactions",
                          rates[rows].over(name, FILTERS), "at least", 0.8)
                   for name in POLICIES for rows in rates])


def _create_members(conn: Connection, users: int) -> None:
    conn.execute("CREATE ROLE customer")
    conn.execute("CREATE TABLE members (user_id int, tenant_id int,"
                 " PRIMARY KEY (user_id, tenant_id))")
    conn.execute("INSERT INTO members SELECT n, n FROM generate_series(1, %s) n", [users])
    conn.execute("VACUUM ANALYZE members")
    conn.execute("GRANT SELECT ON members TO customer")
    orders.watch(conn, "members")
    conn.execute("SELECT pushidx.sync()")


def _subscribe_users(conn: Connection, users: int, table: str, policy: str) -> float:
    """Subscribe with no filter under each user's claim; return the seconds until all were ready."""
    conn.execute(f"GRANT SELECT ON {table} TO customer")
    conn.execute(f"CREATE POLICY tenancy ON {table} USING ({policy})")
    conn.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
    start = time.perf_counter()
    conn.execute(f"""
        DO $$
        BEGIN
            SET LOCAL ROLE customer;
            FOR n IN 1 .. {users} LOOP
                PERFORM set_config('app.user', n::text, true);
                PERFORM pushidx.subscribe('{table}', initial => false);
            END LOOP;
        END $$""")
    conn.execute("SELECT pushidx.sync('10min')")
    orders.await_ready(conn, users)
    return time.perf_counter() - start
