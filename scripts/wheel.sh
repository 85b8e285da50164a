#!/usr/bin/env bash
# Makes a manylinux wheel in dist/, with the libraries that Talweg links and their notices inside.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

TALWEG_PYTHON=/usr/bin/python3 need_venv "$PWD/build/wheel-venv" python/requirements-wheel.txt
PATH=$PWD/build/wheel-venv/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A system's own OpenCL loader knows best where its drivers are, and is the one that tinygrad and
# clinfo use. As an auxiliary filter it gets Talweg's calls if it exists, and the wheel's otherwise.
say "building the wheel"
CFLAGS="-include '$PWD/python/old_glibc.h'" pip --quiet --disable-pip-version-check wheel --no-deps \
    --config-settings cmake.define.CMAKE_SHARED_LINKER_FLAGS=-Wl,--auxiliary=libOpenCL.so.1 \
    --wheel-dir "$work/plain" . >&2

# The distribution's libraries, and not a loader that a vendor's toolkit has put before them.
libraries=/usr/lib/$(gcc -print-multiarch)
LD_LIBRARY_PATH=$libraries auditwheel repair --wheel-dir "$work/repaired" "$work"/plain/*.whl
wheel unpack --dest "$work" "$work"/repaired/*.whl >/dev/null

for bundled in "$work"/talweg-*/talweg.libs/*; do
    # auditwheel has put a hash into the name.
    name=${bundled##*/}
    package=$(dpkg-query --search "$libraries/${name%-*}.so${name#*.so}")
    cp "/usr/share/doc/${package%%:*}/copyright" "${bundled%-*}.NOTICE"
done

mkdir -p dist
wheel pack --dest-dir dist "$work"/talweg-* >/dev/null
echo "$PWD/dist/$(basename "$work"/repaired/*.whl)"
