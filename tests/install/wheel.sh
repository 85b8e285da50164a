#!/usr/bin/env bash
# In new_root.sh's root: the wheel in dist/ needs only a driver, and says so if there is none.
set -euo pipefail

fail() {
    echo "$*" >&2
    exit 1
}

example() {
    tests/install/example.sh venv/bin/python README.md
}

# The file whose clGetPlatformIDs the library calls.
loader_in_use() {
    LD_DEBUG=bindings venv/bin/python -c 'import talweg; talweg.devices()' 2>&1 |
        sed -n 's/.*libtalweg.so .* to \([^ ]*\) .*`clGetPlatformIDs.*/\1/p'
}

[[ $(echo dist/talweg-*.whl) == *-manylinux_2_34_* ]] || fail "the wheel needs a glibc after 2.34"
python3 -m venv venv
venv/bin/pip --quiet install --no-compile --no-index --find-links dist talweg
bundled=$(echo "$PWD"/venv/lib/python3*/site-packages/talweg.libs)
# The root has Jansson and xxHash of its own, so running would not show if the wheel lacked them.
needed=$(readelf --dynamic "$bundled"/../talweg/{libtalweg.so,talweg-check} | grep NEEDED)
if grep -vE '\[(lib(c|m|talweg)\.so|ld-linux|lib\w+-[0-9a-f]{8}\.so)' <<<"$needed"; then
    fail "the wheel takes those from the system"
fi
for library in "$bundled"/*.so*; do
    grep -qi 'copyright' "${library%-*}.NOTICE" || fail "$library has no notice"
done
venv/bin/python -c 'import importlib.metadata as wheel, talweg
assert wheel.version("talweg") == talweg.__version__'

example
venv/bin/python -m talweg | grep -x 'Checks that failed: 0'
[[ $(loader_in_use) == */talweg.libs/libOpenCL-* ]] || fail "the loader is $(loader_in_use)"

# Any loader will do for the system's own.
cp "$bundled"/libOpenCL-* /usr/lib/libOpenCL.so.1
[[ $(loader_in_use) == */lib/libOpenCL.so.1 ]] || fail "the system's loader was passed over"
example
rm /usr/lib/libOpenCL.so.1

said=$(OCL_ICD_VENDORS=/nonexistent example 2>&1) && fail "it ran with no driver"
[[ $said == *NoDeviceError*"apt install pocl-opencl-icd"* ]] || fail "with no driver: $said"
