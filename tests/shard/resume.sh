#!/usr/bin/env bash
# resume.sh PROGRAM saves a run with 3 ranks, kills ranks in later saves, and resumes with 2 and 1.
set -euo pipefail
program=$1

TEST_FOLDER=$(mktemp -d)
export TEST_FOLDER
trap 'rm -rf "$TEST_FOLDER"' EXIT
run=$TEST_FOLDER/run

stage() {
    CK_INCLUDE_TAGS=stage CK_RUN_CASE=$1 "$(dirname "$0")/../../scripts/mpirun.sh" "$2" \
        --mca odls_base_sigkill_timeout 0 "$program"
}

stage save 3
cp "$run" "$run.copy"
for victim in 0 2; do
    if VICTIM=$victim stage killed 3 >/dev/null 2>&1; then
        echo "rank $victim was not killed" >&2
        exit 1
    fi
    # The kill came in the middle of the file.
    test -s "$run.talweg-partial"
    rm "$run.talweg-partial"
    cmp "$run" "$run.copy"
done
stage resume 2
stage resume 1
