"""make shell: psql on a temporary cluster that has pushidx."""

import shlex
import signal
import subprocess
import sys

from cluster import Cluster, run_program


def main() -> int:
    print("Building pushidx and starting a temporary cluster, which goes when you quit psql.")
    with Cluster() as cluster:
        with cluster.connect() as conn:
            conn.execute("CREATE EXTENSION pushidx")
        print(f"For a second session: {cluster.bin('psql')} {shlex.quote(cluster.dsn())}\n")

        # From here on Ctrl-C is psql's, to cancel a query with.
        signal.signal(signal.SIGINT, lambda *_: None)
        psql = [str(cluster.bin("psql")), *sys.argv[1:]]
        return subprocess.run(psql, env=cluster.environment()).returncode


if __name__ == "__main__":
    run_program(main)
