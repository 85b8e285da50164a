#!/usr/bin/env bash
# readme.sh SOURCE compares the README's first C block with the file that the tests compile.
set -euo pipefail
awk '/^```c$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$1/README.md" |
    diff -u "$1/examples/quickstart.c" -
