"""compile.py FILE... compiles OpenCL programs for NVIDIA and AMD, and inspects the assembly.

No kernel may spill or keep an array in memory, and loops must move four elements at a time.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from assembly import Amd, Ptx, kernels_of, widths_in_loops

Q8_BASE = 2  # bytes, one for each 16 codes
# AMD's compiler parks scalars in the lanes of a vector register, which touches no memory. This
# allows two such registers, but for q8, whose vectors of 16 take many more.
PARKED_SCALARS = 128

# These walk no tensor in a step or an iteration, or a vanishing part of one.
NOT_STREAMING = {
    *("clear", "decide", "gather", "sort_entries", "tally", "finish_factors"),
    *("finish", "scatter", "shift_diagonal", "sum_columns"),
    *("factor_block", "solve_panel", "solve_block"),
}
# A caller's buffer or a row can begin and end anywhere, so these have narrow paths beside the wide.
RAGGED = {"bound", "bound-bf16", "adafactor"}
# And these look up each row as well.
BY_ROWS = {"masked", "sparse", "sharded"}

CLANG = "clang-15 -x cl -cl-std=CL1.2 -cl-denorms-are-zero -D__OPENCL_VERSION__=120 -O3 -w -S"
NVIDIA = (
    "-target nvptx64-unknown-nvidiacl -march=sm_80 "
    "-Xclang -mlink-builtin-bitcode -Xclang /usr/lib/clc/nvptx64--nvidiacl.bc"
)
AMD = "-target amdgcn-amd-amdhsa --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"
TARGETS = {"sm_80": NVIDIA, "gfx90a": f"{AMD} -mcpu=gfx90a", "gfx1030": f"{AMD} -mcpu=gfx1030"}


def run(command, *paths):
    done = subprocess.run([*command.split(), *paths], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed on {paths[-1]}:\n{done.stderr}")
    return done.stderr


def nvidia_spills(path):
    if not shutil.which("ptxas"):
        kernels = Ptx.kernel.findall(path.read_text())
        return [f"{name}: uses local memory" for name, body in kernels if ".local" in body]
    report = run("ptxas -v -arch=sm_90 -o", os.devnull, path)
    frames = re.findall(r"properties for (\w+)\s+([1-9]\d*) bytes stack frame", report)
    return [f"{name}: {size} bytes of stack" for name, size in frames]


def amd_spills(path):
    limits = {"private_segment_fixed_size": 0, "vgpr_spill_count": 0}
    if "q8" not in path.name:
        limits["sgpr_spill_count"] = PARKED_SCALARS
    faults = []
    for key, value in re.findall(r"^    \.(\w+): +(\w+)$", path.read_text(), re.MULTILINE):
        if key == "name":
            name = value
        elif key in limits and int(value) > limits[key]:
            faults.append(f"{name}: {key} is {value}")
    return faults


def access_fault(blocks, variant):
    wide = 8 if "f16" in variant else 16  # bytes

    def is_narrow(width):
        return width < wide and not (width == Q8_BASE and "q8" in variant)

    if variant in RAGGED:
        blocks = [block for block in blocks if not any(map(is_narrow, block.widths))]
    widths = widths_in_loops(blocks)
    if variant not in BY_ROWS and any(map(is_narrow, widths)):
        return f"its loop has accesses of {sorted(set(widths))} bytes"
    return None if max(widths, default=0) >= wide else "it has no loop of wide accesses"


def inspect(source, target):
    output = source.with_suffix(f".{target}.s")
    run(f"{CLANG} {TARGETS[target]} -o", output, source)
    syntax, spills = (Ptx, nvidia_spills) if target == "sm_80" else (Amd, amd_spills)
    kernels = kernels_of(output.read_text(), syntax)
    faults = spills(output) if kernels else ["no kernel was found"]
    for name in kernels.keys() - NOT_STREAMING:
        if fault := access_fault(kernels[name], source.stem.partition("-")[2]):
            faults.append(f"{name}: {fault}")
    return [f"{output}: {fault}" for fault in faults]


def main():
    jobs = [(Path(source), target) for source in sys.argv[1:] for target in TARGETS]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = [fault for found in pool.map(lambda job: inspect(*job), jobs) for fault in found]
    print(*faults, f"{len(jobs)} compilations, {len(faults)} faults", sep="\n")
    return bool(faults) or not jobs


if __name__ == "__main__":
    sys.exit(main())
