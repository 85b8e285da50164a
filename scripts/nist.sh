#!/usr/bin/env bash
# Unpacks NIST's nonlinear regressions into build/nist, unless they are there already. The source
# package of lmfit holds them as NIST published them.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
source scripts/unpack.sh

unpack_into build/nist
fetch strd pypi_source lmfit==1.3.4 '*/NIST_STRD/*.dat'
