"""make test: the regression, isolation and scenario suites, each on clusters of its own.

make test-all and make test-assert run them on other servers than PG_CONFIG's.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from cluster import Cluster, run_program
from memcheck import Memchecked
from staging import SOURCE, Mirror, default_mirror, pg_config_of, stage

SUITES = ("regress", "isolation", "scenario")
# Folders of test/scenario that need more than a server, and run only when they are named.
EXTRA_SUITES = ("examples", "packages", "upgrade")
# The first two again under Valgrind, which a server that is built for it runs unasked.
VALGRIND_SUITES = ("valgrind-regress", "valgrind-isolation")
INSTALLCHECK_SECONDS = 240
VALGRIND_SECONDS = 3600

# How pg_regress reports a pass: up to PostgreSQL 15, and since.
PASSED = re.compile(r"^test \S+ +\.\.\. ok|^ok \d+ ", re.MULTILINE)
# Valgrind starts each line of a report with ==PID==.
CRASHED = re.compile(r"^.*(?:TRAP:|PANIC:|was terminated by signal|detected write past chunk end|"
                     r"problem in alloc set|==\d+==).*$", re.MULTILINE)


def installcheck(suite: str, mirror: Mirror, output: Path) -> Counter[str]:
    """Run one half of "make installcheck"."""
    pattern, without = (("sql/*.sql", "ISOLATION") if suite.endswith("regress")
                        else ("test/isolation/specs/*.spec", "REGRESS"))
    kind, seconds = ((Memchecked, VALGRIND_SECONDS) if suite in VALGRIND_SUITES
                     else (Cluster, INSTALLCHECK_SECONDS))
    output.mkdir()
    (output / "tree").symlink_to(SOURCE)
    with kind(mirror=mirror) as cluster, open(output / "report", "w") as report:
        done = subprocess.run(
            ["timeout", "--foreground", str(seconds), "make", "-s",
             "-f", "tree/Makefile", "installcheck", f"PG_CONFIG={mirror.program}", f"{without}="],
            cwd=output, env=dict(cluster.environment(), MAKEFLAGS=""), stdin=subprocess.DEVNULL,
            stdout=report, stderr=subprocess.STDOUT)
        cluster.stop()
        log = cluster.log()
    text = (output / "report").read_text()
    (output / "server.log").write_text(log)

    print(text, end="")
    for diffs in output.glob("**/regression.diffs"):
        print(diffs.read_text(errors="replace"))
    crashes = CRASHED.findall(log)
    for line in crashes:
        print(line)

    passed = len(PASSED.findall(text))
    missing = len(list(SOURCE.glob(pattern))) - passed
    return Counter(passed=passed, failed=max(missing, int(done.returncode != 0 or bool(crashes))))


def scenarios(suite: str, mirror: Mirror, options: list[str], report: Path) -> Counter[str]:
    folder = Path("test/scenario", suite if suite in EXTRA_SUITES else "")
    # More workers than a small machine has cores, since scenarios spend much time waiting.
    # The tests in each file of "packages" share their builds, and those of "upgrade" their servers.
    workers = {"packages": ["-n2", "--dist=loadfile"], "upgrade": ["-n0"]}.get(suite, ["-n4"])
    done = subprocess.run(
        [sys.executable, "-m", "pytest", folder, "-q", *workers, f"--junitxml={report}", *options],
        cwd=SOURCE, stdin=subprocess.DEVNULL,
        env=dict(os.environ, PG_CONFIG=mirror.program, PUSHIDX_STAGE=str(mirror.root),
                 PYTHONDONTWRITEBYTECODE="1"))

    tally: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            tally["failed"] += 1
        elif "skipped" not in outcomes:
            tally["passed"] += 1
    tally["failed"] = max(tally["failed"], int(done.returncode != 0))
    return tally


def run_suites(mirror: Mirror, suites: list[str] | None, pytest_options: list[str]) -> Counter[str]:
    """Every suite and every pytest worker runs the build that is in the mirror."""
    usual = SUITES + (VALGRIND_SUITES if "USE_VALGRIND" in mirror.config("--cppflags") else ())
    output = mirror.root / "output"
    output.mkdir()
    tally: Counter[str] = Counter()
    for suite in suites or usual:
        print(f"\n== {suite}, on {mirror.config('--version')}")
        if suite.endswith(("regress", "isolation")):
            tally += installcheck(suite, mirror, output / suite)
        else:
            tally += scenarios(suite, mirror, pytest_options, output / f"{suite}.xml")

    if tally["failed"]:
        kept = tempfile.mkdtemp(prefix="pushidx-results-")
        shutil.copytree(output, kept, symlinks=True, dirs_exist_ok=True)
        print(f"\nThe suites' output is kept in {kept}")
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test ARGS=", allow_abbrev=False,
                                     epilog="Other options go to pytest.")
    parser.add_argument("--only", choices=SUITES + EXTRA_SUITES + VALGRIND_SUITES, action="append",
                        help="run just this suite")
    parser.add_argument("--server", choices=("15", "16", "17", "18", "assert"), action="append",
                        help="run on this server of test/server.sh, instead of PG_CONFIG's")
    parser.add_argument("--slow", action="store_true", help="include the scenarios marked slow")
    args, pytest_options = parser.parse_known_args()
    if not args.slow:
        pytest_options = ["-m", "not slow", *pytest_options]

    # All are built first, so that they run the same code even if the tree changes meanwhile.
    mirrors = [stage(pg_config_of(name)) for name in args.server or ()] or [default_mirror()]
    tallies = [run_suites(mirror, args.only, pytest_options) for mirror in mirrors]

    print()
    if len(mirrors) > 1:
        for mirror, tally in zip(mirrors, tallies):
            print(f"{mirror.config('--version')}: {tally['failed']} of {tally.total()} failed")
    total = sum(tallies, Counter[str]())
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    run_program(main)
