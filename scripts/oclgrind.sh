#!/usr/bin/env bash
# oclgrind.sh PROGRAM PROFILE runs a test program's "small" cases under Oclgrind.
set -euo pipefail
program=$1 profile=$2
# A quarter of a GPU's work-group meets the same barriers, in a quarter of the time.
[[ $profile != gpu ]] || profile="gpu group_size=64"

# Ahead of the runtime that Oclgrind preloads; tests/oclgrind/whole_writes.c says why.
# shellcheck disable=SC2016
preloaded='LD_PRELOAD=${0%/*}/../libwhole_writes.so:$LD_PRELOAD exec "$0"'

# Oclgrind exits 0 whatever it finds, so its log decides. The log is taken from stderr, since each
# test's process would overwrite a --log file, and --check-api never writes to one.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
if report=$(CK_INCLUDE_TAGS=small TALWEG_PROFILE=$profile env -u TALWEG_DEVICE \
    oclgrind --check-api --data-races --uninitialized --max-errors 5 \
    sh -c "$preloaded" "$program" 2>>"$log") &&
    [[ ! -s $log ]]; then
    [[ $report == *"Checks: 0,"* ]] || echo "${program##*/} $profile: ${report##*$'\n'} (${SECONDS} s)"
else
    printf '%s %s FAILED under Oclgrind\n%s\n' "${program##*/}" "$profile" "$report"
    head -n 60 "$log"
    exit 1
fi
