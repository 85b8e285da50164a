# shellcheck shell=bash
# What the checks of other systems share. They start in the root of the checkout.
source scripts/common.sh
source scripts/unpack.sh

# cross_configure SOURCE FOLDER SYSTEM COMPILER [CMAKE_ARGS] sees only the other system's libraries.
cross_configure() {
    cmake -S "$1" -B "$2" -G Ninja --log-level=WARNING --no-warn-unused-cli -Wno-deprecated \
        -DCMAKE_SYSTEM_NAME="$3" -DCMAKE_C_COMPILER="$4" -DCMAKE_C_FLAGS=-Werror -DTALWEG_MPI=OFF \
        -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY,PACKAGE}=ONLY \
        -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER "${@:5}" >/dev/null
}

# prints PATTERN COMMAND... fails unless the command succeeds, and a whole line of its output matches.
prints() {
    local output
    if ! output=$("${@:2}" | tr -d '\r') || ! grep -Ex -- "$1" <<<"$output"; then
        say "${*:2} should succeed and print \"$1\", but printed: $output"
        return 1
    fi
}

# The points lie on y = 3 x - 2.
fits_the_line() {
    prints 'a = 3\.000, b = -2\.000' "$@"
}
