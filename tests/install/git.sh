#!/usr/bin/env bash
# git.sh PYTHON SOURCE installs the last commit from its git URL, in a clean environment outside the
# checkout, and runs the README's Python example there.
set -euo pipefail
python=$1 source=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH TALWEG_LIBRARY

"$python" -m venv --without-pip venv
url=$("$python" -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$source")
"$python" -m pip --quiet --disable-pip-version-check --python venv/bin/python install --no-compile \
    "git+$url"
"$source/tests/install/example.sh" venv/bin/python "$source/README.md"
venv/bin/python -m talweg | grep -x 'Checks that failed: 0'
