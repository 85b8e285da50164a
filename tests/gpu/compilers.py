"""The GPU vendors' own OpenCL compilers, as scripts/vendors.sh unpacks them. None needs a card.

compilers.py TARGET SOURCE OUTPUT writes the assembly, with the compiler's account of each kernel.
For NVIDIA that is the PTX, and then the SASS for sm_90, which is an H100's machine code.
Two compilers are libraries, and a process for each program keeps their crashes and chatter apart.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from assembly import Amd, Ptx

VENDORS = Path(__file__).resolve().parents[2] / "build/vendors"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
OPTIONS = "-cl-std=CL1.2 -cl-denorms-are-zero -w"  # as in host/device/kernel.c


@dataclass
class Usage:
    """What a kernel takes of a GPU."""

    kernel: str
    registers: int
    spilled: int  # bytes of memory for each work-item, or on Intel for each thread
    simd: int


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout + done.stderr


def number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    if not found:
        raise ValueError(f"the compiler's output lacks {pattern}")
    return int(found[1])


@dataclass
class Nvidia:
    library: str
    syntax = Ptx
    has_fp64 = True

    def compile(self, source: Path, folder: Path) -> str:
        text = source.read_bytes()
        log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
        failed = ctypes.CDLL(str(next(VENDORS.glob(self.library)))).NvCliCompileProgram(
            (ctypes.c_char_p * 1)(text),
            1,
            (ctypes.c_size_t * 1)(len(text)),
            f"-cl-nv-arch sm_80 -nv-m64 -cl-nv-cstd=CL1.2 {OPTIONS}".encode(),
            ctypes.byref(log),
            ctypes.byref(ptx),
        )
        if failed or not ptx.value:
            sys.exit((log.value or b"").decode(errors="replace"))
        path, binary, tools = (
            folder / "program.ptx",
            folder / "program.cubin",
            VENDORS / "ptxas/bin",
        )
        path.write_bytes(ptx.value)
        report = run(tools / "ptxas", "-v", "-arch=sm_90", "-o", binary, path)
        return ptx.value.decode() + run(tools / "nvdisasm", "--print-code", binary) + report

    def usages(self, output: str) -> Iterator[Usage]:
        for part in output.split("Compiling entry function '")[1:]:
            registers = number(r"Used (\d+) registers", part)
            yield Usage(part.partition("'")[0], registers, number(r"(\d+) bytes stack", part), 32)


@dataclass
class Intel:
    device: str
    syntax = None
    has_fp64 = False

    def compile(self, source: Path, folder: Path) -> str:
        run(
            *(VENDORS / "intel/usr/bin/ocloc", "compile", "-device", self.device, "-file", source),
            *("-options", OPTIONS, "--format", "zebin"),
            *("-out_dir", folder, "-output", "program", "-output_no_suffix"),
            LD_LIBRARY_PATH=str(VENDORS / "intel" / LIBRARIES),
        )
        info = folder / "info"
        run(
            *("objcopy", "--input-target=elf64-little", f"--dump-section=.ze_info={info}"),
            *(folder / "program", os.devnull),
        )
        return info.read_text()

    def usages(self, output: str) -> Iterator[Usage]:
        for part in re.split(r"\n  - name: +", output.partition("kernels_misc_info")[0])[1:]:
            if part.startswith("Intel_Symbol_Table"):  # listed like a kernel
                continue
            sizes = re.findall(r"usage: +\w+_space\s+size: +(\d+)", part)
            registers, simd = number(r"grf_count: +(\d+)", part), number(r"simd_size: +(\d+)", part)
            yield Usage(part.split()[0], registers, sum(map(int, sizes)), simd)


class Comgr:
    """AMD's compiler library. The numbers are those of amd_comgr.h in its version 2."""

    SOURCE, LOG = 1, 5
    OPENCL_1_2 = 1
    TO_BITCODE, TO_ASSEMBLY = 15, 7

    def __init__(self, processor: str) -> None:
        self.library = ctypes.CDLL(str(VENDORS / "amd/lib/libamd_comgr.so.2"))
        self.action = self.create("action_info")
        self.call(
            "action_info_set_isa_name", self.action, b"amdgcn-amd-amdhsa--" + processor.encode()
        )
        self.call("action_info_set_language", self.action, self.OPENCL_1_2)
        self.call("action_info_set_logging", self.action, True)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, f"amd_comgr_{name}")(*arguments):
            sys.exit(f"amd_comgr_{name} failed with status {status}")

    def create(self, kind: str, *arguments: object) -> ctypes.c_uint64:
        handle = ctypes.c_uint64()
        self.call(f"create_{kind}", *arguments, ctypes.byref(handle))
        return handle

    def set_of(self, source: bytes) -> ctypes.c_uint64:
        data, data_set = self.create("data", self.SOURCE), self.create("data_set")
        self.call("set_data", data, ctypes.c_size_t(len(source)), source)
        self.call("set_data_name", data, b"program.cl")
        self.call("data_set_add", data_set, data)
        return data_set

    def text_of(self, data_set: ctypes.c_uint64, kind: int) -> str:
        data, size = ctypes.c_uint64(), ctypes.c_size_t()
        self.call("action_data_get_data", data_set, kind, ctypes.c_size_t(0), ctypes.byref(data))
        self.call("get_data", data, ctypes.byref(size), None)
        text = ctypes.create_string_buffer(size.value)
        self.call("get_data", data, ctypes.byref(size), text)
        return text.raw.decode(errors="replace")

    def act(self, kind: int, inputs: ctypes.c_uint64, options: list[str]) -> ctypes.c_uint64:
        array = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        self.call("action_info_set_option_list", self.action, array, ctypes.c_size_t(len(options)))
        outputs = self.create("data_set")
        if self.library.amd_comgr_do_action(kind, self.action, inputs, outputs):
            sys.exit(self.text_of(outputs, self.LOG))
        return outputs


@dataclass
class Radeon:
    processor: str
    syntax = Amd
    has_fp64 = True

    def compile(self, source: Path, folder: Path) -> str:
        # The package lacks opencl-c-base.h, which any clang has.
        headers = run("clang", "-print-resource-dir").strip() + "/include"
        options = f"-O3 -D__OPENCL_VERSION__=200 {OPTIONS} -I{headers}"
        options += " -Xclang -finclude-default-header -Xclang -fdeclare-opencl-builtins"
        comgr = Comgr(self.processor)
        bitcode = comgr.act(comgr.TO_BITCODE, comgr.set_of(source.read_bytes()), options.split())
        assembly = comgr.act(
            comgr.TO_ASSEMBLY, bitcode, ["-O3", "-mllvm", "-amdgpu-internalize-symbols"]
        )
        return comgr.text_of(assembly, comgr.SOURCE)

    def usages(self, output: str) -> Iterator[Usage]:
        for part in output.split("\n    .name:")[1:]:
            keys = ("vgpr_count", "private_segment_fixed_size", "wavefront_size")
            yield Usage(part.split()[0], *(number(rf"\.{key}: +(\d+)", part) for key in keys))


TARGETS: dict[str, Nvidia | Intel | Radeon] = {
    "nvidia-470": Nvidia(f"nvidia-470/{LIBRARIES}/libnvidia-compiler.so.*"),
    "nvidia-535": Nvidia(f"nvidia-535/{LIBRARIES}/nvidia/current/libnvidia-nvvm.so.4"),
    "intel-tgllp": Intel("tgllp"),
    "intel-dg2": Intel("dg2-g10"),
    "amd-gfx1100": Radeon("gfx1100"),
    "amd-gfx942": Radeon("gfx942"),
}

if __name__ == "__main__":
    target, source, output = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        Path(output).write_text(TARGETS[target].compile(Path(source), Path(scratch)))
