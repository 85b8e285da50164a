#!/usr/bin/env bash
# fuzz.sh [SECONDS [TARGET...]] runs libFuzzer on the parsers of specs and formulas, and the
# checkpoint reader.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

seconds=${1:-600}
shift || true
targets=("$@")
((${#targets[@]})) || targets=(spec formula checkpoint)
for target in "${targets[@]}"; do
    if [[ ! $seconds =~ ^[1-9][0-9]*$ || ! -f tests/fuzz/$target.c || ! -d tests/fuzz/${target}s ]]; then
        say "usage: ./run fuzz [SECONDS [spec|formula|checkpoint]]"
        exit 2
    fi
done

configure build/fuzz -DTALWEG_FUZZ=ON -DTALWEG_REQUIRE_ALL=OFF -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_COMPILER=clang \
    -DCMAKE_C_FLAGS="-O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
export LSAN_OPTIONS="suppressions='$PWD/scripts/lsan.supp':print_suppressions=0:intercept_tls_get_addr=0"
for target in "${targets[@]}"; do
    build build/fuzz --target "fuzz-$target"
    # What it learns stays in the first folder for the next run, and a failing input beside that.
    mkdir -p "build/fuzz/corpus/$target"
    "build/fuzz/bin/fuzz-$target" -max_total_time="$seconds" -artifact_prefix=build/fuzz/corpus/ \
        "build/fuzz/corpus/$target" "tests/fuzz/${target}s"
done
