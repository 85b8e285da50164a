#!/usr/bin/env bash
# Builds the manual as a site in build/site/. A broken link or an undocumented public name fails it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

need doxygen python3-venv
# Sphinx only reads the Python sources, so it needs neither the library nor PyTorch.
need_venv "$PWD/build/docs-venv" docs/requirements.txt
rm -rf build/doxygen build/site
doxygen docs/Doxyfile
build/docs-venv/bin/python -m sphinx --quiet --fail-on-warning --conf-dir docs . build/site
cp build/site/README.html build/site/index.html
say "open $PWD/build/site/index.html"
