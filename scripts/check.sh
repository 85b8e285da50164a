#!/usr/bin/env bash
# The slower checks: those of CI, those named as arguments, or "vendors PATTERN".
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

# Mesa, which one of the checks installs, leaks as soon as the loader finds it.
export OCL_ICD_VENDORS=${OCL_ICD_VENDORS:-pocl.icd}

check_sanitizers() {
    local flags="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
    configure build/sanitize -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS="-O1 $flags"
    build build/sanitize
    # Tests labelled "outside" load the library into programs that have no sanitizer runtime.
    # The sanitizers do not see into kernels, which is all that the .gpu twins left out here add.
    LSAN_OPTIONS="suppressions='$PWD/scripts/lsan.supp':print_suppressions=0:intercept_tls_get_addr=0" \
        UBSAN_OPTIONS=print_stacktrace=1 \
        run_tests build/sanitize --label-exclude '^(check|outside)$' \
        --exclude-regex '^((rules|formats|step|memory|norms).*|checkpoint-rows|product|sparse)\.gpu$'
}

check_oclgrind() {
    configure build
    build build
    local program profile
    for program in build/tests/bin/test-*; do
        printf '%s\0' "$program" cpu "$program" gpu
    done | xargs -0 -n 2 -P "$(nproc)" scripts/oclgrind.sh
    for profile in cpu gpu; do
        scripts/mpirun.sh 2 scripts/oclgrind.sh build/tests/bin/mpi-test-shard "$profile"
    done
}

check_faults() {
    configure build
    build build
    run_tests build --label-regex '^check$' --exclude-regex '^scaling$'
}

check_scaling() {
    need g++ liboclgrind-dev
    configure build
    build build --target check-scaling
    run_tests build --tests-regex '^scaling$'
}

check_vendors() {
    # Intel's compiler links the first two.
    need libllvm14 libclang-cpp14 clang python3
    scripts/vendors.sh
    save_programs build gpu
    python3 -B tests/gpu/vendors.py build/programs/gpu "$pattern"
}

# Oclgrind counts the tables for each work-item, where a GPU reads them once for a work-group. So two
# work-items take a GPU's whole tile.
check_traffic() {
    need python3
    configure build
    build build --target gpu-variants
    TALWEG_PROFILE="gpu group_size=2 vectors=512" env -u TALWEG_DEVICE \
        oclgrind --inst-counts build/tests/gpu-variants | python3 tests/gpu/traffic.py
}

# The quick suite as a GPU runs it, without Python or the tests that force the CPU's profile.
run_as_gpu() {
    configure build
    build build
    TALWEG_PROFILE=gpu run_tests build --label-exclude '^check$' --exclude-regex '\.cpu$|^python' "$@"
}

check_limits() {
    POCL_MEMORY_LIMIT=1 POCL_MAX_WORK_GROUP_SIZE=256 run_as_gpu
}

# Mesa takes seconds over each kernel and caches none, so this is the "small" cases of some programs.
check_rusticl() {
    need mesa-opencl-icd
    unset TALWEG_DEVICE
    local -x CK_EXCLUDE_TAGS=slow_to_compile
    OCL_ICD_VENDORS=libRusticlOpenCL.so.1 RUSTICL_ENABLE=llvmpipe CK_INCLUDE_TAGS="small in_place" \
        run_as_gpu --tests-regex '^(rules|interop|host|step-.*|formats-.*|solve-(passes|squares)|shard\.3)\.gpu$'
}

# tests/discrete/card.h says what the layer does. A mistake that it catches may hang.
check_discrete() {
    configure build
    build build
    local -x OPENCL_LAYERS=$PWD/build/tests/libdiscrete_card.so
    local whole='^(api|checkpoint-resume|(host|interop|step-(health|interleaving|statistics))\.gpu'
    whole+='|shard\.2|solve-api|train-resume)$'
    CK_INCLUDE_TAGS=small run_tests build --timeout 600 --label-exclude '^(check|outside)$' \
        --exclude-regex "\.cpu$|^shard|$whole"
    run_tests build --timeout 600 --tests-regex "$whole"
    # PyOpenCL's wheel has a loader of its own, whose calls would pass the layer by.
    LD_PRELOAD=libOpenCL.so.1 run_tests build --timeout 600 --tests-regex '^python$'
}

# The quick tests of talweg.torch under the oldest PyTorch. The subshell keeps it from other checks.
check_pytorch() (
    use_torch "${oldest_torch[@]}"
    need_python oldest-torch-venv
    configure build
    build build --target talweg
    TALWEG_LIBRARY=$PWD/build/lib/libtalweg.so \
        build/oldest-torch-venv/bin/python -m pytest tests/python/test_torch_*.py
)

check_nist() {
    scripts/nist.sh
    configure build
    build build --target talweg
    TALWEG_LIBRARY=$PWD/build/lib/libtalweg.so build/venv/bin/python -m pytest tests/nist
}

check_install() {
    need mmdebstrap
    ((EUID == 0)) || need uidmap
    local wheel
    wheel=$(./run wheel)
    tests/install/new_root.sh "$wheel"
}

check_versions() {
    scripts/versions.sh
}

# Too long for CI, so this runs only when it is named.
check_large() {
    configure build
    build build
    run_tests build --build-config large --label-regex '^large$'
}

check_windows() {
    scripts/systems/windows.sh
}

check_macos() {
    scripts/systems/macos.sh
}

check_aarch64() {
    scripts/systems/aarch64.sh
}

# limits comes before sanitizers, under which PoCL would compile the same kernels more slowly.
parts=(limits sanitizers oclgrind faults vendors traffic scaling rusticl discrete nist pytorch install
    windows macos aarch64 versions)
pattern=
if [[ $# == 2 && $1 == vendors && $(type -t "check_$2") != function ]]; then
    pattern=$2
    set -- vendors
fi
for part in "${@:-${parts[@]}}"; do
    if [[ $(type -t "check_$part") != function ]]; then
        say "there is no check \"$part\" (checks: ${parts[*]} large)"
        exit 2
    fi
    say "$part"
    "check_$part"
done
