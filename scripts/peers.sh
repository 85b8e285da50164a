#!/usr/bin/env bash
# Fetches the test suites of PyTorch and SciPy, or of the one named, and runs them on Talweg.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

folder=$PWD/build/peers

# count PEER TESTS
count() {
    say "running the tests of $1 twice; pytest's logs are in $folder"
    PYTHONPATH=$PWD/python TALWEG_LIBRARY=$PWD/build/lib/libtalweg.so \
        env --chdir "$folder" "$folder/venv/bin/python" "$PWD/tests/peers/count.py" "$@"
}

# Neither PyTorch's wheels nor conda-forge's newest builds hold its tests, but this build does.
peer_torch() {
    local version=2.6.0 build=cpu_mkl_py312_h6a7998d_104 packages=$folder/packages
    CONDA_PKGS_DIRS=$packages micromamba create --quiet --yes --prefix "$folder/unused" \
        --download-only --no-deps --channel conda-forge "pytorch=$version=$build" >&2
    count torch "$(find "$packages" -path "*/pytorch-$version-$build/info/test/test")"
}

# SciPy's wheel holds its tests.
peer_scipy() {
    count scipy "$folder"/venv/lib/python3*/site-packages/scipy/optimize/tests
}

(($#)) || set -- torch scipy
for peer; do
    if [[ $(type -t "peer_$peer") != function ]]; then
        say "there is no peer \"$peer\" (peers: torch scipy)"
        exit 2
    fi
done

use_torch "${newest_torch[@]}"
need_python peers/venv tests/peers/requirements.txt
build_only build talweg
for peer; do
    "peer_$peer"
done
