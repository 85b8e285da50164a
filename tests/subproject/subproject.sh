#!/usr/bin/env bash
# subproject.sh SOURCE builds parent/ outside the checkout, with Talweg in it and without CLBlast.
set -euo pipefail
source=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset CMAKE_BUILD_TYPE CMAKE_EXPORT_COMPILE_COMMANDS CFLAGS CXXFLAGS

# is WHAT EXPECTED ACTUAL
is() {
    [[ $2 == "$3" ]] || { echo "$1 should be \"$2\", not \"$3\"" >&2 && exit 1; }
}

cp -r "$source/tests/subproject/parent" .
cmake -S parent -B build -DCHECKOUT="$source" -DTALWEG_CLBLAST=OFF >configure.log
is "the status" "-- Talweg: without CLBlast, leaving out talweg_tune_clblast" "$(grep Talweg: configure.log)"
is "the settings" "CMAKE_BUILD_TYPE:STRING=" \
    "$(grep -E '^(CMAKE_BUILD_TYPE|CMAKE_INSTALL_LIBDIR|MPI_C_COMPILER):' build/CMakeCache.txt)"
is "the tests" "Total Tests: 1" "$(ctest --test-dir build --show-only | tail -1)"

cmake --build build --parallel "$(nproc)" >/dev/null
is "the products" "libtalweg parent" "$(find build -name CMakeFiles -prune -o -type f \
    \( -executable -o -name '*.a' -o -name compile_commands.json \) -printf '%f\n' |
    cut -d . -f 1 | sort | xargs)"
cmake --install build --prefix prefix >/dev/null
is "the installation" prefix/bin/parent "$(find prefix ! -type d)"

cmake --build build --target parent-static >/dev/null
for program in parent parent-static; do
    line=$("build/$program")
    is "the line of $program" "a = 3.000, b = -2.000" "$line"
done
