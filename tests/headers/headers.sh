#!/usr/bin/env bash
# headers.sh INCLUDE some|all [FLAGS] compiles the public headers as a user's strict build would:
# each alone, and beside OpenCL's headers in both orders, for the usual target versions or for all.
set -euo pipefail
include=$1 extent=$2
flags=(-I "$include" "${@:3}" -fsyntax-only -Wall -Wextra -Wpedantic -Wshadow -Wundef -Wconversion)

# compiles STANDARD LINE... OpenCL's headers complain with a #pragma message, so any output fails.
compiles() {
    local compiler=("$CC" -x c) said
    [[ $1 != c++* ]] || compiler=("$CXX" -x c++ -Wold-style-cast -Wzero-as-null-pointer-constant)
    if ! said=$(printf '%s\n' "${@:2}" | "${compiler[@]}" -std="$1" "${flags[@]}" - 2>&1) ||
        [[ $said ]]; then
        printf '%s\n' "As $1:" "${@:2}" "$said"
        exit 1
    fi
}

for header in "$include"/talweg/*.h; do
    [[ $header != */mpi.h ]] || continue
    for standard in c99 c++11; do
        compiles "$standard" "#include <talweg/${header##*/}>" "int main(void);"
    done
done

# With no target named, OpenCL 1.2's calls are not deprecated.
compiles c11 "#include <talweg/opencl.h>" "void f(void) { clCreateCommandQueue(0, 0, 0, 0); }"

versions=(300)
talweg="#include <talweg/solve.h>" bindings="#include <CL/opencl.hpp>"
if [[ $extent == all ]]; then
    versions=(100 110 120 200 210 220 300)
    talweg="#include <talweg/talweg.hpp>"
    compiles c++20 "$talweg"
fi
for version in "${versions[@]}"; do
    compiles c11 "#define CL_TARGET_OPENCL_VERSION $version" "#include <talweg/solve.h>"
    target="#define CL_HPP_TARGET_OPENCL_VERSION $version
#define CL_HPP_MINIMUM_OPENCL_VERSION $version"
    compiles c++11 "$talweg" "$target" "$bindings"
    [[ $extent == all ]] || continue
    compiles c++11 "$target" "$talweg" "$bindings"
    compiles c++11 "$target" "$bindings" "$talweg"
done
