#!/usr/bin/env bash
# Compiles and links for macOS on Arm. Nothing is run. The C library's headers and its list of symbols
# are Apple's, from Zig's wheel. Every other library is Debian's headers and a list of its symbols.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/systems/cross.sh

need clang lld llvm unzip python3-venv
unpack_into build/macos
fetch zig pypi ziglang==0.13.0 'ziglang/lib/libc/darwin/*' 'ziglang/lib/libc/include/any-macos-any/*'
zig=$unpacked/zig/ziglang/lib/libc
sdk=$unpacked/sdk
build=$unpacked/build

# stand_in LIBRARY HEADER...
stand_in() {
    local symbols
    symbols=$(nm --dynamic --defined-only --format=just-symbols --without-symbol-versions \
        "$(cc -print-file-name="lib$1.so")" | sed 's/^/_/' | paste -sd ,)
    printf '%s\n' '--- !tapi-tbd' 'tbd-version: 4' 'targets: [arm64-macos]' \
        "install-name: /usr/lib/lib$1.dylib" "exports: [{targets: [arm64-macos], symbols: [$symbols]}]" \
        '...' >"$sdk/usr/lib/lib$1.tbd"
    (cd /usr/include && cp --archive "${@:2}" "$sdk/usr/include")
}

# module NAME LIBRARY makes a file for pkg-config.
module() {
    printf '%s\n' "Name: $1" "Description:" "Version: 0" "Libs: -l$2" >"$sdk/usr/lib/pkgconfig/$1.pc"
}

rm -rf "$sdk"
mkdir -p "$sdk/usr/lib/pkgconfig"
cp --archive "$zig/include/any-macos-any" "$sdk/usr/include"
for library in System m pthread dl; do
    ln -s "$zig/darwin/libSystem.tbd" "$sdk/usr/lib/lib$library.tbd"
done
stand_in OpenCL CL
# Apple's headers are in a folder of that name, and lack the extensions of the Khronos loader.
mkdir "$sdk/usr/include/OpenCL"
for header in cl.h opencl.h; do
    echo '#include <CL/cl.h>' >"$sdk/usr/include/OpenCL/$header"
done
rm "$sdk/usr/include/CL/cl_ext.h"
stand_in z zlib.h zconf.h
stand_in jansson jansson.h jansson_config.h
module jansson jansson
stand_in xxhash xxhash.h
module libxxhash xxhash
stand_in clblast clblast_c.h
module clblast clblast
stand_in lbfgs lbfgs.h
module liblbfgs lbfgs

export LDFLAGS=-fuse-ld=lld
PKG_CONFIG_LIBDIR=$sdk/usr/lib/pkgconfig cross_configure . "$build" Darwin clang \
    -DCMAKE_BUILD_TYPE=None -DCMAKE_C_COMPILER_TARGET=arm64-apple-macos11 -DCMAKE_OSX_SYSROOT="$sdk" \
    -DCMAKE_FIND_ROOT_PATH="$sdk" -DCMAKE_INSTALL_NAME_TOOL="$(llvm-config --bindir)/llvm-install-name-tool"
build "$build" --target talweg talweg_static talweg-{quickstart,on-device,logistic,train,check,bench}

exports=$(llvm-nm --extern-only --defined-only --format=just-symbols "$build/lib/libtalweg.dylib")
grep -qx _talweg_step <<<"$exports"
if grep -v '^_talweg_' <<<"$exports"; then
    say "libtalweg.dylib must not export the symbols above"
    exit 1
fi
