"""make test: the regression, isolation and scenario suites, each on clusters of its own."""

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
from staging import SOURCE, pg_config, pg_config_program, stage_directory

SUITES = ("regress", "isolation", "scenario")
# Folders of test/scenario that need more than a server, and run only when they are named.
EXTRA_SUITES = ("examples", "packages")
INSTALLCHECK_SECONDS = 240

# How pg_regress reports a pass: up to PostgreSQL 15, and since.
PASSED = re.compile(r"^test \S+ +\.\.\. ok|^ok \d+ ", re.MULTILINE)
CRASHED = re.compile(r"^.*(?:TRAP:|PANIC:|was terminated by signal).*$", re.MULTILINE)


def installcheck(tests: list[Path], without: str, output: Path) -> Counter[str]:
    """Run one half of "make installcheck", leaving out the suite in the variable `without`."""
    output.mkdir()
    (output / "tree").symlink_to(SOURCE)
    with Cluster() as cluster, open(output / "report", "w") as report:
        done = subprocess.run(
            ["timeout", "--foreground", str(INSTALLCHECK_SECONDS), "make", "-s",
             "-f", "tree/Makefile", "installcheck", f"PG_CONFIG={pg_config_program()}",
             f"{without}="],
            cwd=output, env=dict(cluster.environment(), MAKEFLAGS=""), stdin=subprocess.DEVNULL,
            stdout=report, stderr=subprocess.STDOUT)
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
    return Counter(passed=passed,
                   failed=max(len(tests) - passed, int(done.returncode != 0 or bool(crashes))))


def scenarios(folder: Path, options: list[str], output: Path) -> Counter[str]:
    report = output / f"{folder.name}.xml"
    # More workers than a small machine has cores, since scenarios spend much time waiting.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", folder, "-q", "-n4", f"--junitxml={report}", *options],
        cwd=SOURCE, stdin=subprocess.DEVNULL,
        env=dict(os.environ, PG_CONFIG=pg_config_program(), PYTHONDONTWRITEBYTECODE="1"))

    tally: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            tally["failed"] += 1
        elif "skipped" not in outcomes:
            tally["passed"] += 1
    tally["failed"] = max(tally["failed"], int(done.returncode != 0))
    return tally


def run_suite(suite: str, pytest_options: list[str], output: Path) -> Counter[str]:
    print(f"\n== {suite}, on {pg_config('--version')}")
    if suite == "regress":
        return installcheck(list(SOURCE.glob("sql/*.sql")), "ISOLATION", output / suite)
    if suite == "isolation":
        specs = list(SOURCE.glob("test/isolation/specs/*.spec"))
        return installcheck(specs, "REGRESS", output / suite)
    folder = Path("test/scenario", suite if suite in EXTRA_SUITES else "")
    return scenarios(folder, pytest_options, output)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test ARGS=", allow_abbrev=False,
                                     epilog="Other options go to pytest.")
    parser.add_argument("--only", choices=SUITES + EXTRA_SUITES, action="append",
                        help="run just this suite")
    args, pytest_options = parser.parse_known_args()

    # Stage now, so that every suite and every pytest worker runs the same build.
    output = stage_directory() / "output"
    output.mkdir()
    tally: Counter[str] = Counter()
    for suite in args.only or SUITES:
        tally += run_suite(suite, pytest_options, output)

    if tally["failed"]:
        kept = tempfile.mkdtemp(prefix="pushidx-results-")
        shutil.copytree(output, kept, symlinks=True, dirs_exist_ok=True)
        print(f"\nThe suites' output is kept in {kept}")
    print(f"\n{tally['passed']} passed, {tally['failed']} failed")
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    run_program(main)
