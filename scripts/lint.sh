#!/usr/bin/env bash
# Format, shell scripts, Python, the compiler's warnings and static analysis, the quickest first.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

folders=(include host kernels examples bench tests)

say "clang-format"
find "${folders[@]}" \( -name '*.[ch]' -o -name '*.cl' -o -name '*.[ch]pp' \) \
    -exec clang-format --dry-run --Werror {} +

say "shellcheck"
find scripts "${folders[@]}" -name '*.sh' -exec shellcheck --external-sources run .ci/run {} +

say "ruff"
build/venv/bin/python -m ruff format --check --quiet
build/venv/bin/python -m ruff check --quiet

say "mypy"
build/venv/bin/python -m mypy --no-error-summary

say "the manual"
scripts/docs.sh

say "warnings as errors"
configure build/lint -DCMAKE_C_FLAGS=-Werror
build build/lint

say "layers"
build/venv/bin/python scripts/layers.py build/lint

# The library builds its kernels with warnings off. Wide vectors never cross an ABI in them.
say "warnings in kernels"
# Each file alone, as clangd sees it. A rule takes its options from its row, so it needs a program.
(cd kernels && find . \( -name '*.cl' -o -name '*.h' \) ! -path './rules/*' \
    -exec clang @compile_flags.txt -fsyntax-only -Werror {} +)
for profile in cpu gpu; do
    save_programs build/lint "$profile"
done
find build/lint/programs -name '*.cl' -print0 |
    xargs -0 -n 8 -P "$(nproc)" clang -fsyntax-only -O2 -cl-std=CL1.2 -D__OPENCL_VERSION__=120 \
        -Wundef -Werror -Wno-psabi

# One compilation to a process: given several, the analyser takes every va_list for uninitialised.
say "clang-tidy"
mkdir -p build/lint/tidy
jq 'unique_by(.file)' build/lint/compile_commands.json >build/lint/tidy/compile_commands.json
# ./run check windows has the headers for that system's files.
find "${folders[@]}" \( -name '*.c' -o -path 'tests/headers/*.cpp' \) ! -path '*/windows/*' -print0 |
    xargs -0 -n 1 -P "$(nproc)" clang-tidy -p build/lint/tidy --quiet \
        --extra-arg=-fno-caret-diagnostics
