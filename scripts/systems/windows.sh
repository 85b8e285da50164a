#!/usr/bin/env bash
# Cross-builds for Windows with MinGW, and runs under Wine, which passes OpenCL on to PoCL.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/systems/cross.sh

need gcc-mingw-w64-x86-64-win32 libz-mingw-w64-dev wine wine64 clang clang-tidy
unpack_into build/windows
prefix=$unpacked/prefix
build=$unpacked/build
target=x86_64-w64-mingw32
opencl=/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/opencl.dll

# for_windows SOURCE FOLDER [CMAKE_ARGS]
for_windows() {
    cross_configure "$1" "$2" Windows $target-gcc-win32 -DCMAKE_RC_COMPILER=$target-windres \
        -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON \
        -DOpenCL_LIBRARY=$opencl -DOpenCL_INCLUDE_DIR="$prefix/include" \
        -DCMAKE_FIND_ROOT_PATH="$prefix;/usr/$target" -DCMAKE_INSTALL_PREFIX="$prefix" "${@:3}"
}

# from_source_for_windows FOLDER PACKAGE SUBFOLDER CMAKE_ARGS...
from_source_for_windows() {
    from_debian_source "$1" "$2"
    for_windows "$1/$3" "$1/build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-w "${@:4}"
    cmake --build "$1/build" --target install >/dev/null
}

# Talweg finds these through their CMake packages, as it would vcpkg's.
fetch jansson source_for_windows jansson . -DJANSSON_BUILD_DOCS=OFF -DJANSSON_WITHOUT_TESTS=ON \
    -DJANSSON_EXAMPLES=OFF
fetch xxhash source_for_windows xxhash cmake_unofficial -DXXHASH_BUILD_XXHSUM=OFF
fetch check source_for_windows check . -DBUILD_TESTING=OFF
ln -sfn /usr/include/{CL,clblast_c.h} "$prefix/include"
for_windows tests/windows/clblast "$unpacked/clblast"
cmake --build "$unpacked/clblast" --target install >/dev/null

for_windows . "$build" -DCMAKE_CROSSCOMPILING_EMULATOR=wine
build "$build"
configure build
build build --target test-checkpoint-relay

say "installing, and the exports"
cmake --install "$build" --prefix "$work/installed" >/dev/null
cp tests/install/consumer/* examples/quickstart.c "$work"
for_windows "$work" "$work/consumer" -DTalweg_DIR="$work/installed/lib/cmake/Talweg"
build "$work/consumer"
exports_of() {
    $target-objdump -p "$1" | awk '/^\t\[ *[0-9]+\] [A-Za-z_][A-Za-z_0-9]*$/ { print $NF }' | sort
}
diff <(exports_of "$work/installed/bin/libtalweg.dll") \
    <(nm --dynamic --defined-only --format=just-symbols build/lib/libtalweg.so | sort)
diff <(exports_of "$work/consumer/cmake-static.exe") /dev/null

export WINEPREFIX=$unpacked/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
export WINEPATH="$work/installed/bin;$prefix/bin;/usr/$target/lib" LC_ALL=C.UTF-8
unset DISPLAY
trap 'wineserver --kill || true; rm -rf "$work"' EXIT
mkdir -p "$WINEPREFIX"
wineserver --persistent
wine wineboot >/dev/null 2>&1

fits_the_line wine "$work/consumer/cmake-shared.exe"
fits_the_line wine "$work/consumer/cmake-static.exe"
CK_INCLUDE_TAGS=small run_tests "$build" --tests-regex '^rules\.cpu$'
run_tests "$build" --tests-regex '^(windows|checkpoint-(resume|options|format1|released|export|stored))$'

say "a checkpoint from Linux to Windows and back"
export RELAY=$work/étape-訓練.safetensors
prints 'leg 1' build/tests/bin/test-checkpoint-relay
prints 'leg 2' wine "$build/tests/bin/test-checkpoint-relay.exe"
prints 'leg 3' build/tests/bin/test-checkpoint-relay

say "the trainer"
train=(wine "$build/bin/talweg-train.exe" --hidden 8 --batch 500 --optimizer "adam lr=0.01" --json
    --checkpoint "$work/訓練.safetensors" --log "$work/訓練.csv")
"${train[@]}" --epochs 1 >/dev/null
prints '.*"test_accuracy": ?0\.[789].*' "${train[@]}" --epochs 2 --resume
diff <(cut -d , -f 1,2 "$work/訓練.csv") <(printf '%s\n' epoch,step 1,120 2,240)

say "what MSVC would refuse"
as_msvc() {
    xargs -0 -n 20 -P "$(nproc)" clang --target=x86_64-pc-windows-msvc -std=c11 -fsyntax-only -Werror \
        -pedantic-errors -Wvla -Wmicrosoft -nostdlibinc -idirafter /usr/share/mingw-w64/include \
        -isystem "$prefix/include" -include tests/windows/msvc.h -I{include,host,kernels} \
        -I"$build/host/embedded" -DCL_TARGET_OPENCL_VERSION=120 "$@"
}
find host -name '*.c' ! -path 'host/base/*/*' ! -path 'host/mpi/*' -print0 |
    as_msvc -DTALWEG_EXPORTS -DTW_WITH_CLBLAST
printf '%s\0' host/base/windows/*.c | as_msvc -DTALWEG_EXPORTS -DWITH_WINDOWS_H
printf '%s\0' examples/*.c | as_msvc
# These have no switch in clang.
if grep -rnE '__builtin_|\[static ' host include; then
    exit 1
fi

say "clang-tidy"
find host/base/windows tests/windows -name '*.c' -print0 | xargs -0 -I FILE -P "$(nproc)" \
    clang-tidy --quiet --checks=-cert-dcl16-c FILE -- --target=$target -std=c11 -fno-caret-diagnostics -I{include,host,tests} \
        -isystem "$prefix/include" -DCL_TARGET_OPENCL_VERSION=120
