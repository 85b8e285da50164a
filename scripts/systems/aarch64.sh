#!/usr/bin/env bash
# Cross-builds for 64-bit Arm, without CLBlast, and runs under qemu on Debian's PoCL for Arm.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/systems/cross.sh

need gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
unpack_into build/aarch64
fetch root debian_arm64 pocl-opencl-icd ocl-icd-opencl-dev libjansson-dev libxxhash-dev
root=$unpacked/root
libraries=$root/usr/lib/aarch64-linux-gnu
build=$unpacked/build

# These links are absolute, and would lead out of the root.
find "$root" -lname '/*' -printf '%l\0%p\0' | while read -rd '' target && read -rd '' link; do
    ln -sfnr "$root$target" "$link"
done

PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$libraries/pkgconfig cross_configure . "$build" \
    Linux aarch64-linux-gnu-gcc -DCMAKE_SYSROOT="$root" -DTALWEG_CLBLAST=OFF
build "$build" --target talweg-quickstart

# PoCL links each kernel with the first ld that it finds.
cat >"$work/ld" <<END
#!/bin/sh
exec env -u LD_LIBRARY_PATH aarch64-linux-gnu-ld --sysroot='$root' \\
    -L'$(echo "$root"/usr/lib/gcc/aarch64-linux-gnu/*)' -L'$libraries' -L=/lib/aarch64-linux-gnu "\$@"
END
chmod +x "$work/ld"
unset TALWEG_DEVICE
PATH=$work:$PATH OCL_ICD_VENDORS=$libraries/libpocl.so.2 fits_the_line \
    qemu-aarch64 -L "$root" -cpu cortex-a72 -E LD_LIBRARY_PATH="$libraries" "$build/bin/talweg-quickstart"
