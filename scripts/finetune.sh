#!/usr/bin/env bash
# Runs examples/finetune in a Python environment of its own, apart from the tools in build/venv.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck source=scripts/common.sh
source "$root/scripts/common.sh"

example=$root/examples/finetune
venv=$root/build/finetune-venv

need_venv "$venv" "$example/requirements.txt"
build_only "$root/build" talweg

# PoCL would print a count of warnings for many of tinygrad's kernels.
export POCL_EXTRA_BUILD_FLAGS=${POCL_EXTRA_BUILD_FLAGS:--w}
PYTHONPATH=$root/python TALWEG_LIBRARY=$root/build/lib/libtalweg.so \
    exec "$venv/bin/python" "$example/finetune.py" "$@"
