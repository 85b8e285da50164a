#!/usr/bin/env bash
# install.sh PYTHON SOURCE wheel|git installs the package in a clean environment outside the
# checkout, and runs the README's Python example and `python -m talweg` there. A git URL gives the
# last commit.
set -euo pipefail
python=$1 source=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH TALWEG_LIBRARY

"$python" -m venv --without-pip venv
pip=("$python" -m pip --quiet --disable-pip-version-check)
if [[ $3 == wheel ]]; then
    "${pip[@]}" wheel --no-deps "$source"
    package=$(echo talweg-*.whl)
else
    package=git+$("$python" -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$source")
fi
"${pip[@]}" --python venv/bin/python install --no-compile "$package"

awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$source/README.md" >example.py
venv/bin/python example.py | diff -u - <(printf '%s a = 3.000, b = -2.000\n' 'Adam:  ' 'L-BFGS:')
venv/bin/python -m talweg | grep -x 'Checks that failed: 0'
