#!/usr/bin/env bash
# excerpts.sh PAGE PROGRAM checks that each C block of a page is a passage of the program, which
# other tests run. Indentation may differ.
set -euo pipefail
awk '{ sub(/^ +/, "") }
    NR == FNR { program = program $0 "\n"; next }
    /^```c$/ { inside = 1; block = ""; next }
    inside && /^```$/ {
        inside = 0
        blocks++
        if (!index(program, block)) {
            print FILENAME ":" FNR ": this block is not in " ARGV[1]
            failed = 1
        }
    }
    inside { block = block $0 "\n" }
    END { exit failed || !blocks }' "$2" "$1"
