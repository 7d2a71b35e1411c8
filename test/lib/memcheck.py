"""A cluster whose processes all run under Valgrind, which reports to the server's log."""

import shlex
from pathlib import Path

from cluster import Cluster
from staging import Mirror


class Memchecked(Cluster):
    """It needs the server of "server.sh assert", which tells Valgrind about palloc and buffers."""

    def __init__(self, *, mirror: Mirror) -> None:
        # A new process takes seconds to reach its first filter.
        super().__init__({"pushidx.filter_timeout": "5min"}, mirror=mirror)

    def start(self) -> None:
        suppressions = Path(self.mirror.config("--bindir")).parent / "valgrind.supp"
        if not suppressions.exists():
            raise SystemExit("This server is not built for Valgrind: use make test-assert.")
        # Processes leave their memory contexts to the system, so leaks at exit mean nothing.
        command = ["valgrind", "--quiet", "--vgdb=no", "--leak-check=no", "--num-callers=20",
                   f"--suppressions={suppressions}", str(self.bin("postgres"))]
        wrapper = self.directory / "postgres"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        wrapper.chmod(0o755)
        self._run("pg_ctl", "start", "-D", self.datadir, "-l", self._logfile, "-p", wrapper)
