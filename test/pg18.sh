#!/bin/sh
# Makes sure of PostgreSQL 18 with pgvector, from conda-forge, and prints the path of its pg_config.
set -eu

# The server's unprivileged user must be able to read this, which rules out root's home.
prefix=${PUSHIDX_CACHE:-/var/tmp}/pushidx-pg18

# micromamba writes the history last.
if ! grep -qs pgvector "$prefix/conda-meta/history"; then
    if ! command -v micromamba >/dev/null; then
        echo "Please install micromamba: PostgreSQL 18 and pgvector come from conda-forge." >&2
        exit 1
    fi
    echo "Installing PostgreSQL 18 and pgvector in $prefix." >&2
    rm -rf "$prefix"
    umask 022
    micromamba create -q -y -p "$prefix" -c conda-forge \
        postgresql=18 pgvector gcc_linux-64 sysroot_linux-64=2.17 >&2
fi
echo "$prefix/bin/pg_config"
