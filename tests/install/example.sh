#!/usr/bin/env bash
# example.sh PYTHON README runs the README's Python example, with the talweg that PYTHON has.
set -euo pipefail
awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$2" | "$1" -I - |
    diff -u - <(printf '%s a = 3.000, b = -2.000\n' 'Adam:  ' 'L-BFGS:')
