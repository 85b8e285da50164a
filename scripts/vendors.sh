#!/usr/bin/env bash
# Unpacks the GPU vendors' compilers into build/vendors, unless they are there already. Installing
# them would add OpenCL platforms that have no device.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
source scripts/unpack.sh

unpack_into build/vendors
fetch nvidia-470 debian libnvidia-tesla-470-compiler
fetch nvidia-535 debian libnvidia-nvvm4
fetch intel debian intel-opencl-icd libigc1 libigdfcl1 libigdgmm12 libopencl-clang14 libllvmspirvlib14
fetch amd conda_forge rocm-comgr=6.3
fetch ptxas conda_forge cuda-nvcc-tools=13 cuda-nvdisasm=13
