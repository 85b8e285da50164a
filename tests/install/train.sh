#!/usr/bin/env bash
# In new_root.sh's root: ./run train installs enough to train, and nothing that only others need.
set -euo pipefail
./run train --epochs 1 2>train.log || {
    cat train.log
    exit 1
}
installed=$(dpkg-query --show --showformat '${Package}\n')
if grep -E 'openmpi|mpich|lbfgs|^check$|^g\+\+$' <<<"$installed"; then
    echo "training needs none of those" >&2
    exit 1
fi
