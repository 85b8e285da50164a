#!/usr/bin/env bash
# install.sh SOURCE BUILD LIBDIR installs to a temporary prefix, and uses it as a stranger would.
set -euo pipefail
source=$1 build=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
libdir=$work/prefix/$3

fail() {
    echo "$*" >&2
    exit 1
}

# The points lie on y = 3 x - 2.
learns() {
    local output
    output=$("$@")
    [[ $output == "a = 3.000, b = -2.000" ]] || fail "$* printed: $output"
}

exports_only_talweg_symbols() {
    local symbols
    symbols=$(nm --defined-only "$@" | awk 'NF == 3 { print $3 }')
    grep -qx talweg_step <<<"$symbols" || fail "nm $*: no talweg_step"
    if grep -v '^talweg_' <<<"$symbols"; then
        fail "nm $*: the symbols above must not be exported"
    fi
}

cmake --install "$build" --prefix prefix
exports_only_talweg_symbols --dynamic "$libdir/libtalweg.so"
exports_only_talweg_symbols --extern-only "$libdir/libtalweg.a"

cp "$source/tests/install/consumer"/* "$source/examples/quickstart.c" .
cmake -B . -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build .
learns ./cmake-shared

export PKG_CONFIG_PATH=$libdir/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
read -ra shared < <(pkg-config --cflags --libs talweg)
read -ra static < <(pkg-config --cflags --libs --static talweg)
"$CC" quickstart.c -o pkg-config-shared "${shared[@]}" -Wl,-rpath,"$libdir"
learns ./pkg-config-shared

# The tutorial's own commands: its last block of shell, and the output that it shows.
block() {
    awk -v fence="\`\`\`$1" '$0 == fence { text = ""; inside = 1; next }
        /^```/ { inside = 0 } inside { text = text $0 "\n" } END { printf "%s", text }' \
        "$source/docs/tutorials/c.md"
}
ln -s "$source/examples" .
block sh | LD_LIBRARY_PATH=$libdir bash -e | diff -u <(block text) -

if ldd "$libdir/libtalweg.so" | grep -i mpi; then
    fail "the core must not link MPI"
fi
if [[ -e $build/lib/libtalweg_mpi.so ]]; then
    read -ra mpi < <(pkg-config --cflags --libs talweg-mpi)
    "$CC" sharded.c -o pkg-config-mpi "${mpi[@]}" -Wl,-rpath,"$libdir"
    ./pkg-config-mpi | grep "call MPI_Init first"
    ./cmake-mpi | grep "call MPI_Init first"
    mkdir cpp
    printf '%s\n' 'cmake_minimum_required(VERSION 3.20)' 'project(OnlyCpp CXX)' \
        'find_package(Talweg REQUIRED COMPONENTS mpi)' >cpp/CMakeLists.txt
    cmake -S cpp -B cpp -DCMAKE_PREFIX_PATH="$work/prefix"
fi

rm "$libdir"/libtalweg.so*
"$CC" quickstart.c -o pkg-config-static "${static[@]}"
learns ./pkg-config-static
learns ./cmake-static
