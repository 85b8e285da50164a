#!/usr/bin/env bash
# Builds with current compilers, and tests on other versions of PoCL and on another OpenCL loader.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
source scripts/unpack.sh

unpack_into build/versions
fetch gcc conda_forge gcc_impl_linux-64=16.2 gxx_impl_linux-64=16.2
rm -rf "$unpacked/gcc/x86_64-conda-linux-gnu/sysroot" # an old C library, which hides the system's
fetch clang conda_forge clang-23=23.1
fetch pocl-5 conda_forge pocl-cpu=5.0 # Ubuntu 24.04's
fetch pocl-7 conda_forge pocl-cpu=7.1
fetch cuda conda_forge cuda-opencl=13.2
cuda=$unpacked/cuda/targets/x86_64-linux/lib

# What depends on the driver: its devices and limits, its handling of memory and queues, and a few
# kernels of each kind for its compiler. train-data depends on zlib, and gcc brings a new one.
tests='^(api|bench|calls|cards|clblast|cpp|device|discrete|peaks|pinning|quickstart|train-data'
tests+='|solve-api|shard\.(card|devices)|(formats-q4|interop)\..pu'
tests+='|(formats-conversions|host|host-slabs|product|step-extremes)\.cpu)$'

# build_with NAME C_COMPILER C++_COMPILER FLAGS POCL builds everything into $folder, against the
# system's libraries and with warnings as errors. Tests then run on that PoCL.
build_with() {
    say "$1, and $5"
    local bin=$unpacked/$1/bin pocl=$unpacked/$5
    folder=$unpacked/build-$1
    configure "$folder" -DCMAKE_C_COMPILER="$bin/$2" -DCMAKE_CXX_COMPILER="$bin/$3" \
        -DCMAKE_C_FLAGS="-Werror $4" -DCMAKE_CXX_FLAGS="$4" -UOpenCL_LIBRARY \
        -DTALWEG_POCL_ICD="$pocl/etc/OpenCL/vendors/pocl.icd"
    build "$folder"
    export OCL_ICD_VENDORS=$folder/tests/vendors/pocl/
    # That PoCL needs a newer C++ library than the system's, which CLBlast would load first.
    export LD_LIBRARY_PATH=$work/$5
    mkdir "$LD_LIBRARY_PATH"
    ln -s "$pocl"/lib/{libstdc++.so.6,libgcc_s.so.1} "$LD_LIBRARY_PATH"
}

test_platform() {
    run_tests "$folder" --tests-regex "$tests"
    TALWEG_LIBRARY=$folder/lib/libtalweg.so build/venv/bin/python -m pytest --quiet \
        tests/python/test_{devices,memory}.py
}

unset TALWEG_DEVICE
triple=x86_64-linux-gnu
build_with gcc x86_64-conda-linux-gnu-{gcc,g++} \
    "--sysroot=/ -B/usr/lib/$triple -idirafter /usr/include/$triple" pocl-7
test_platform
build_with clang clang{,++}-23 "--target=$triple" pocl-5
test_platform

say "the CUDA toolkit's loader, ahead of the one that was linked"
LD_LIBRARY_PATH=$cuda:$LD_LIBRARY_PATH run_tests "$folder" --tests-regex '^(discrete|peaks|shard\.card)$'

say "linked with the CUDA toolkit's loader"
# CMake warns for each program that this loader hides the system's, which is the purpose here.
configure "$folder" -DOpenCL_LIBRARY="$cuda/libOpenCL.so.1" 2>"$work/warnings" ||
    { cat "$work/warnings" >&2 && exit 1; }
build "$folder"
run_tests "$folder" --tests-regex "$tests"
