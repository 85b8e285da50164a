#!/usr/bin/env bash
# The slower checks: all of them, or those named as arguments.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

check_sanitizers() {
    local flags="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
    configure build/sanitize -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS="-O1 $flags"
    build build/sanitize
    # Tests labelled "outside" load the library into programs that have no sanitizer runtime.
    LSAN_OPTIONS="suppressions='$PWD/scripts/lsan.supp':print_suppressions=0" \
        UBSAN_OPTIONS=print_stacktrace=1 \
        run_tests build/sanitize --label-exclude '^(check|outside)$'
}

check_oclgrind() {
    configure build
    build build
    local program profile
    for program in build/tests/bin/test-*; do
        printf '%s\0' "$program" cpu "$program" gpu
    done | xargs -0 -n 2 -P "$(nproc)" scripts/oclgrind.sh
    for profile in cpu gpu; do
        scripts/mpirun.sh 2 scripts/oclgrind.sh build/tests/bin/mpi-test-shard "$profile"
    done
}

check_faults() {
    configure build
    build build
    run_tests build --label-regex '^check$'
}

parts=(sanitizers oclgrind faults)
for part in "${@:-${parts[@]}}"; do
    if [[ $(type -t "check_$part") != function ]]; then
        say "there is no check \"$part\" (checks: ${parts[*]})"
        exit 2
    fi
    say "$part"
    "check_$part"
done
