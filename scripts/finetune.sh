#!/usr/bin/env bash
# Runs examples/finetune in a Python environment of its own, apart from the tools in build/venv.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck source=scripts/common.sh
source "$root/scripts/common.sh"

example=$root/examples/finetune
venv=$root/build/finetune-venv

stamp=$(echo "$venv" && cat "$example/requirements.txt")
if [[ ! -x $venv/bin/python || ! -f $venv/stamp || $(<"$venv/stamp") != "$stamp" ]]; then
    say "installing tinygrad and a tokenizer into $venv"
    "${TALWEG_PYTHON:-python3}" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --requirement "$example/requirements.txt" >&2
    echo "$stamp" >"$venv/stamp"
fi
configure "$root/build"
build "$root/build" --target talweg

# PoCL would print a count of warnings for many of tinygrad's kernels.
export POCL_EXTRA_BUILD_FLAGS=${POCL_EXTRA_BUILD_FLAGS:--w}
PYTHONPATH=$root/python TALWEG_LIBRARY=$root/build/lib/libtalweg.so \
    exec "$venv/bin/python" "$example/finetune.py" "$@"
