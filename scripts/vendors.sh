#!/usr/bin/env bash
# Unpacks the GPU vendors' compilers into build/vendors, unless they are there already. Installing
# them would add OpenCL platforms that have no device.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

vendors=$PWD/build/vendors

# NVIDIA's packages are in Debian's non-free, which the system's apt need not know. So this apt has
# lists of its own, from the mirror that the system uses.
private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" "$@"
}

read_debian_lists() {
    [[ ! -d $work/lists ]] || return 0
    mkdir -p "$work/lists/partial"
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) main non-free' \
        "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | sort -u >"$work/sources.list"
    private_apt update
}

# from_debian FOLDER PACKAGE...
from_debian() {
    local folder=$1 archive
    shift
    read_debian_lists
    (cd "$work" && private_apt download "$@")
    for archive in "$work"/*.deb; do
        dpkg-deb --extract "$archive" "$folder"
        rm "$archive"
    done
}

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
    if ! command -v micromamba >/dev/null; then
        say "install micromamba, which fetches ${*:2} from conda-forge"
        exit 1
    fi
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@" >&2
}

# fetch NAME SOURCE PACKAGE...
fetch() {
    local folder=$vendors/$1 source=$2
    shift 2
    [[ -f $folder/stamp && $(<"$folder/stamp") == "$*" ]] && return
    say "unpacking $* into $folder"
    rm -rf "$folder"
    "from_$source" "$folder" "$@"
    echo "$*" >"$folder/stamp"
}

mkdir -p "$vendors"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fetch nvidia-470 debian libnvidia-tesla-470-compiler
fetch nvidia-535 debian libnvidia-nvvm4
fetch intel debian intel-opencl-icd libigc1 libigdfcl1 libigdgmm12 libopencl-clang14 libllvmspirvlib14
fetch amd conda_forge rocm-comgr=6.3
fetch ptxas conda_forge cuda-nvcc-tools=13
