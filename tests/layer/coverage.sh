#!/usr/bin/env bash
# coverage.sh LIBRARY fails if the library calls an OpenCL function that the layer does not see.
set -euo pipefail

called=$(nm --dynamic --undefined-only "$1" | grep -Eo '\bcl[A-Z]\w+' | sort -u)
seen=$(grep -Eo '\bcl[A-Z]\w+' "$(dirname "$0")/layer.c" | sort -u)
unseen=$(comm -23 <(echo "$called") <(echo "$seen"))
if [[ $unseen ]]; then
    printf 'add these to tests/layer/layer.c:\n%s\n' "$unseen"
    exit 1
fi
