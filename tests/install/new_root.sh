#!/usr/bin/env bash
# new_root.sh WHEEL makes a minimal root of this Debian release, with PoCL and Python alone, and runs
# wheel.sh and train.sh there, on the wheel and a copy of the checkout.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git ls-files -z --cached --others --exclude-standard |
    tar --create --null --ignore-failed-read --files-from - | tar --extract --directory "$work"
# This fetches NumPy too, so that pip needs no settings in the root.
build/wheel-venv/bin/pip --quiet --disable-pip-version-check download --dest "$work/dist" "$1"
chmod -R a+rX "$work"

# shellcheck disable=SC2016
inside='chroot "$1" env -i --chdir=/srv HOME=/root PATH=/usr/sbin:/usr/bin'
mmdebstrap --mode=unshare --variant=apt --include=pocl-opencl-icd,python3-venv \
    --customize-hook="sync-in $work /srv" \
    --customize-hook="$inside tests/install/wheel.sh" \
    --customize-hook="$inside tests/install/train.sh" \
    "$(. /etc/os-release && echo "$VERSION_CODENAME")" /dev/null
