"""What row-level security costs: the same tenants told apart by filters, and by one policy."""

import time

from psycopg import sql

from bench import orders, throughput
from bench.orders import Figures
from cluster import Cluster, Connection

FILTERS = "a filter a tenant"
POLICIES = {
    "a policy on a claim": "tenant_id = current_setting('app.user')::int",
    "a policy on a membership table": "tenant_id IN (SELECT tenant_id FROM members"
                                      " WHERE user_id = current_setting('app.user')::int)",
}


def measure(cluster: Cluster, conn: Connection, tenants: int,
            backlogs: list[throughput.Backlog]) -> tuple[Figures, Figures]:
    """Changes a second, and subscriptions a second.  The orders must have no subscriptions."""
    conn.execute("CREATE ROLE customer")
    conn.execute("CREATE TABLE members (user_id int, tenant_id int,"
                 " PRIMARY KEY (user_id, tenant_id))")
    conn.execute("INSERT INTO members SELECT n, n FROM generate_series(1, %s) n", [tenants])
    conn.execute("VACUUM ANALYZE members")
    conn.execute("SELECT pushidx.watch('members')")
    conn.execute("GRANT SELECT ON orders, members TO customer")
    conn.execute("CREATE POLICY tenancy ON orders USING (false)")
    conn.execute("ALTER TABLE orders ENABLE ROW LEVEL SECURITY")

    rates: Figures = {}
    subscribing: Figures = {}
    for name in (FILTERS, *POLICIES):
        seconds = (orders.subscribe_tenants(conn, tenants) if name == FILTERS
                   else _subscribe_users(conn, tenants, POLICIES[name]))
        subscribing[name] = tenants / seconds
        for backlog in backlogs:
            rates |= throughput.measure(cluster, conn, backlog, name, {})
        orders.unsubscribe_all(conn)

    conn.execute("ALTER TABLE orders DISABLE ROW LEVEL SECURITY")
    conn.execute("DROP TABLE members CASCADE")
    conn.execute("DROP OWNED BY customer")
    conn.execute("DROP ROLE customer")
    return rates, subscribing


def _subscribe_users(conn: Connection, users: int, policy: str) -> float:
    """Subscribe with no filter under each user's claim; return the seconds until all were ready."""
    conn.execute(sql.SQL("ALTER POLICY tenancy ON orders USING ({})").format(sql.SQL(policy)))
    start = time.perf_counter()
    conn.execute(sql.SQL("""
        DO $$
        BEGIN
            SET LOCAL ROLE customer;
            FOR n IN 1 .. {} LOOP
                PERFORM set_config('app.user', n::text, true);
                PERFORM pushidx.subscribe('orders', initial => false);
            END LOOP;
        END $$""").format(users))
    conn.execute("SELECT pushidx.sync('10min')")
    orders.await_ready(conn, users)
    return time.perf_counter() - start
