"""pgbench in the background, as the writer for the demo and the benchmarks."""

import contextlib
import re
import subprocess
from collections.abc import Iterator

from cluster import Cluster


class Pgbench:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def running(self) -> bool:
        return self._process.poll() is None

    def transactions(self) -> int:
        """Wait for the run to end, and return how many transactions it committed."""
        report, _ = self._process.communicate()
        processed = re.search(r"actually processed: (\d+)", report)
        if self._process.returncode != 0 or processed is None:
            raise RuntimeError(f"pgbench failed:\n{report}")
        return int(processed[1])


@contextlib.contextmanager
def pgbench(cluster: Cluster, script: str, *options: str) -> Iterator[Pgbench]:
    file = cluster.directory / "pgbench.sql"
    file.write_text(script)
    with subprocess.Popen(
            [cluster.bin("pgbench"), "--no-vacuum", "--protocol=prepared", "-f", file, *options],
            env=dict(cluster.environment(), LC_ALL="C"), text=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield Pgbench(process)
        finally:
            process.kill()
