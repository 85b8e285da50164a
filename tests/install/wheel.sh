#!/usr/bin/env bash
# wheel.sh WHEEL tries it in a new, minimal root of this Debian release, with PoCL and Python alone.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# This fetches NumPy too, so that pip needs no network in the root.
../../build/wheel-venv/bin/pip --quiet --disable-pip-version-check download --dest "$work" "$1"
cp example.sh in_root.sh ../../README.md "$work"
chmod -R a+rX "$work"

# shellcheck disable=SC2016
mmdebstrap --mode=unshare --variant=essential --include=pocl-opencl-icd,python3-venv \
    --customize-hook="sync-in $work /root" \
    --customize-hook='chroot "$1" env -i --chdir=/root HOME=/root PATH=/usr/bin ./in_root.sh' \
    "$(. /etc/os-release && echo "$VERSION_CODENAME")" /dev/null
