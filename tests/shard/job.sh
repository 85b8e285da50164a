#!/usr/bin/env bash
# job.sh RANKS PROGRAM runs a test program under mpirun, with a folder for its files.
set -euo pipefail

TEST_FOLDER=$(mktemp -d)
export TEST_FOLDER
trap 'rm -rf "$TEST_FOLDER"' EXIT
"$(dirname "$0")/../../scripts/mpirun.sh" "$@"
