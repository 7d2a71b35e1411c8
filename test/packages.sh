#!/bin/sh
# Usage: packages.sh TARGET...
#
# Makes sure that the machine has what these make targets need.  On Debian and its derivatives it
# says what is missing and installs it; elsewhere it only says.
set -eu

python=${PYTHON3:-/usr/bin/python3}
missing=

# need PACKAGE COMMAND...: the package is missing if the command fails.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

give_up() {
    echo "$1" >&2
    exit 1
}

# The same choice as staging.py makes.
pg_config=${PG_CONFIG:-$(command -v /usr/bin/pg_config || echo pg_config)}
pg_path() {
    "$pg_config" "--$1" 2>/dev/null || echo /nonexistent
}

need gcc command -v cc
need libc6-dev sh -c 'echo "#include <stdio.h>" | cc -E -'
need make command -v make
[ "$*" = deb ] || need python3-psycopg "$python" -c 'import psycopg'
# A server that PG_CONFIG names is the caller's to provide.  NN stands for the major version.
if [ -z "${PG_CONFIG:-}" ]; then
    need postgresql-NN test -x "$(pg_path bindir)/initdb"
    need postgresql-server-dev-NN test -f "$(pg_path includedir-server)/postgres.h"
fi

for target; do
    case $target in
    test* | torture)
        need pgbouncer env PATH="$PATH:/usr/sbin" pgbouncer --version
        need python3-numpy "$python" -c 'import numpy'
        need python3-pytest "$python" -c 'import pytest'
        need python3-pytest-timeout "$python" -c 'import pytest_timeout'
        need python3-pytest-xdist "$python" -c 'import xdist'
        ;;
    esac
    case $target in
    web | test-examples | lint)
        need python3-aiohttp "$python" -c 'import aiohttp'
        ;;
    esac
    case $target in
    deb | test-packages)
        need dpkg-dev command -v dpkg-shlibdeps
        ;;
    esac
    case $target in
    test-packages | test-upgrade)
        need git command -v git
        ;;
    esac
    case $target in
    test-packages)
        need unzip command -v unzip
        ;;
    test-assert)
        need valgrind test -f /usr/include/valgrind/memcheck.h
        need bison command -v bison
        need flex command -v flex
        need bzip2 command -v bzip2
        need perl perl -MFindBin -e 1
        need pkg-config command -v pkg-config
        need libicu-dev pkg-config icu-uc
        need liblz4-dev pkg-config liblz4
        need zlib1g-dev pkg-config zlib
        ;;
    test-examples)
        need chromium command -v chromium
        need chromium-driver command -v chromedriver
        need python3-selenium "$python" -c 'import selenium'
        need python3-asyncpg "$python" -c 'import asyncpg'
        need python3-venv "$python" -c 'import ensurepip'
        need nodejs command -v node
        need default-jdk-headless command -v javac
        need libpostgresql-jdbc-java test -f /usr/share/java/postgresql.jar
        ;;
    bench)
        [ -n "${PG_CONFIG:-}" ] ||
            need postgresql-NN-wal2json test -f "$(pg_path pkglibdir)/wal2json.so"
        ;;
    bench-vector | bench-rules)
        need python3-numpy "$python" -c 'import numpy'
        need libopenblas0-serial sh -c '/sbin/ldconfig -p | grep libopenblas'
        need python3-venv "$python" -c 'import ensurepip'
        need dataset-fashion-mnist test -d /usr/share/datasets/fashion-mnist
        need wordnet-base test -f /usr/share/wordnet/data.noun
        ;;
    bench-guards | bench-frameworks)
        need python3-numpy "$python" -c 'import numpy'
        need python3-venv "$python" -c 'import ensurepip'
        need wordnet-base test -f /usr/share/wordnet/data.noun
        ;;
    bench-growth)
        need python3-numpy "$python" -c 'import numpy'
        ;;
    arm)
        need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
        need libc6-dev-arm64-cross test -f /usr/aarch64-linux-gnu/lib/libc.a
        need qemu-user command -v qemu-aarch64
        ;;
    lint)
        need python3-numpy "$python" -c 'import numpy'
        need clang-format-14 command -v clang-format-14
        need clang-tidy-14 command -v clang-tidy-14
        need flake8 "$python" -c 'import flake8'
        need mypy "$python" -c 'import mypy'
        need shellcheck command -v shellcheck
        ;;
    esac
done

[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null || [ ! -f /etc/debian_version ]; then
    give_up "Please install your system's equivalents of these Debian packages:$missing
NN is a PostgreSQL version from 15 to 18; set PG_CONFIG if its pg_config is not on PATH."
fi

# The newest PostgreSQL installed, which is the one Debian's pg_config picks; else apt's default.
major_version() {
    for program in /usr/lib/postgresql/*/bin/pg_config; do
        [ -x "$program" ] && echo "$program" | cut -d/ -f5
    done | sort -n | tail -n 1 | grep . ||
        apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p'
}

if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
    give_up "There is no sudo here.  Please have root install these packages:$missing
NN is a PostgreSQL version from 15 to 18."
fi

echo "Some Debian packages are missing.  Updating apt's lists."
as_root apt-get update -qq || echo "Going on with the lists at hand." >&2
missing=$(echo "$missing" | sed "s/NN/$(major_version)/g")
echo "Installing with apt-get, which may take a few minutes:$missing"
# shellcheck disable=SC2086  # one argument for each package
report=$(as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -q --no-install-recommends $missing 2>&1) || give_up "$report"
