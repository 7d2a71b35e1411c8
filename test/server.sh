#!/bin/sh
# Usage: server.sh 15|16|17|18|assert
#
# Makes sure of a PostgreSQL to test on, and prints the path of its pg_config.  15 is Debian's if
# that is installed; the rest come from conda-forge, 18 with pgvector.  "assert" is built from
# Debian's source package, with assertions and with Valgrind's view of memory contexts.
set -eu

name=${1:-}
# The server's unprivileged user must be able to read this, which rules out root's home.
cache=${PUSHIDX_CACHE:-/var/tmp}
umask 022

give_up() {
    echo "$1" >&2
    exit 1
}

from_conda() {
    extra=$([ "$name" != 18 ] || echo pgvector)
    # micromamba writes the history last.
    grep -qs "${extra:-postgresql}" "$prefix/conda-meta/history" && return
    command -v micromamba >/dev/null ||
        give_up "Please install micromamba: PostgreSQL $name comes from conda-forge."
    echo "Installing PostgreSQL $name in $prefix."
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge \
        "postgresql=$name" ${extra:+"$extra"} gcc_linux-64 sysroot_linux-64=2.17
}

# apt, on a private list of those of the machine's own sources that offer the package.
fetch_source() {
    mkdir -p apt/sources apt/lists/partial apt/cache
    apt-cache madison "$1" | awk '{ print $5 }' >apt/offers
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
        grep -qsFf apt/offers "$file" || continue
        sed -e '/^deb-src /d' -e 's/^deb /deb-src /' -e 's/^Types:.*/Types: deb-src/' \
            "$file" >"apt/sources/${file##*/}"
    done
    cat >apt/config <<END
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$PWD/apt/sources";
Dir::State::Lists "$PWD/apt/lists";
Dir::Cache "$PWD/apt/cache";
END
    apt-get -c apt/config -qq update
    # A mirror may list a security update whose source it does not carry.
    for version in $(apt-cache -c apt/config madison "$1" | awk '/Sources$/ { print $3 }'); do
        apt-get -c apt/config -qq --download-only source "$1=$version" && return
        rm -f "$1"_*
    done
    give_up "None of apt's sources has the source package $1."
}

from_source() (
    [ -f "$prefix/valgrind.supp" ] && return
    echo "Building PostgreSQL with assertions in $prefix, which takes some minutes."
    work=$(mktemp -d -p "$cache" pushidx-source-XXXXXX)
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    cd "$work"
    chmod 755 .
    fetch_source "$(apt-cache depends postgresql | sed -n 's/.*Depends: \(postgresql-[0-9]*\)$/\1/p')"

    # Upstream's tarball alone.  With Debian's patches, "make install" ignores the prefix and
    # overwrites the modules of the system's server.
    mkdir tree
    tar -xf postgresql-*.orig.tar.bz2 -C tree --strip-components=1
    cd tree
    # PostgreSQL's makefiles generate their headers only at the top level of make.
    unset MAKEFLAGS MAKELEVEL COPT
    ./configure -q --prefix="$prefix" --enable-cassert --with-icu --with-lz4 --without-readline \
        CFLAGS="-Og -g1" CPPFLAGS=-DUSE_VALGRIND
    make -s -j"$(nproc)" world-bin
    make -s install-world-bin DESTDIR="$work/root"
    cp src/tools/valgrind.supp "$work/root$prefix"
    rm -rf "$prefix"
    mv "$work/root$prefix" "$prefix"
)

case $name in
15 | 16 | 17 | 18)
    prefix=/usr/lib/postgresql/$name
    if [ "$name" != 15 ] || [ ! -x "$prefix/bin/initdb" ]; then
        prefix=$cache/pushidx-pg$name
        from_conda >&2
    fi
    ;;
assert)
    prefix=$cache/pushidx-assert
    from_source >&2
    ;;
*)
    give_up "Usage: $0 15|16|17|18|assert"
    ;;
esac
echo "$prefix/bin/pg_config"
