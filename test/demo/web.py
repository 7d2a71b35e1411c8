"""make web: the help desk of docs/examples/web on a temporary cluster, with colleagues at work."""

import itertools
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cluster import Cluster, Connection, run_program, value
from staging import SOURCE

EXAMPLE = SOURCE / "docs/examples/web"

ARRIVALS = [
    ("Billing", "Card declined, but the payment was charged", "The customer wants a refund."),
    ("Mobile", "Photo upload fails in the background", "The app is suspended during the upload."),
    ("Platform", "Webhook endpoint gets each delivery twice", "It happens after a timeout."),
    ("Billing", "Invoice shows VAT for an exempt charity", "The tax total should be zero."),
    ("Platform", "Password reset email has a broken link", "The link is cut at the line's end."),
    ("Mobile", "Offline sync drains the battery", "The app tries to sync its edits every second."),
    ("Platform", "Search ranks archived projects first", "The query should prefer live projects."),
    ("Billing", "Trial ends a day early on the yearly plan", "The subscription starts too soon."),
    ("Mobile", "Push notifications make no sound", "The phone shows them, but stays silent."),
]


def install(conn: Connection) -> None:
    for script in "schema.sql", "seed.sql":
        conn.execute((EXAMPLE / script).read_bytes())


@contextmanager
def gateway(dsn: str, *options: str, **popen: Any) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Run the gateway on a free port, and yield its process and its URL."""
    command = [sys.executable, "-B", str(EXAMPLE / "gateway.py"), "--dsn", dsn, "--port", "0"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True,
                          **popen) as process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith("Listening on "):
                raise SystemExit(f"{line}The gateway did not start.")
            yield process, line.split()[-1]
        finally:
            process.terminate()
            try:
                process.wait(15)
            finally:
                process.kill()


def colleagues(conn: Connection, rng: random.Random) -> Iterator[None]:
    """Make one change at each step, to any ticket but those that a visitor has opened."""
    conn.execute("SELECT setseed(%s)", [rng.random()])
    last_sample = value(conn, "SELECT max(id) FROM tickets")
    for team, title, body in itertools.cycle(ARRIVALS):
        with conn.transaction():
            conn.execute("DELETE FROM tickets WHERE title = %s AND author = 'support'", [title])
            conn.execute("""INSERT INTO tickets (team, title, body, author)
                            VALUES (%s, %s, %s, 'support')""", [team, title, body])
        yield
        for _ in range(2):
            conn.execute("""UPDATE tickets SET status = %(status)s WHERE id = (
                                SELECT id FROM tickets WHERE status <> %(status)s
                                AND (id <= %(last)s OR author = 'support')
                                ORDER BY random() LIMIT 1)""",
                         {"status": rng.choice(["open", "active", "done"]), "last": last_sample})
            yield


def main() -> int:
    print("Building pushidx and starting a temporary cluster, which goes when you press Ctrl-C.")
    with Cluster() as cluster, cluster.connect() as conn:
        install(conn)
        with gateway(cluster.dsn(user="web_gateway"), "--demo", *sys.argv[1:]) as (process, url):
            print(f"\n    {url}\n\nTo be a second person, open it in a private window too.\n"
                  f"To write by hand: {cluster.bin('psql')} '{cluster.dsn()}'")
            for _ in colleagues(conn, random.Random()):
                time.sleep(2)
                if process.poll() is not None:
                    break
    return process.returncode


if __name__ == "__main__":
    run_program(main)
