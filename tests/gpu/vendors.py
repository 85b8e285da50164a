"""vendors.py FOLDER [PATTERN] compiles the programs in FOLDER with each GPU vendor's compiler, and
prints what their kernels take. PATTERN picks among names like "29-q8 nvidia-470".

Every program must compile, keep to LIMITS, and move four elements at a time in its loops. On
NVIDIA, AdamW must keep to INSTRUCTIONS, and the matrix product must spend a slab on arithmetic.
"""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import compilers
import sass
from assembly import Block, Ptx, kernels_of, widths_in_loops
from compilers import TARGETS, VENDORS, Usage
from instructions import instructions_per_element, share_of_multiply_adds


@dataclass
class Limit:
    name: str
    scope: str  # a pattern for "PROGRAM TARGET KERNEL"
    holds: Callable[[Usage], bool]


# The update of any rule that needs no whole tensor.
ELEMENTWISE = r"^\d+-(?!lamb|lars|adafactor|muon|normuon|soap)\S+ {}\S+ tw_update_bank$"
# AdamW in every format, and with bound buffers. It shares the program of plain Adam.
ADAMW = r"^\d+-(adam|(bound|bf16|f16|q8|q4)(-(?!random)\S+)?) nvidia\S+ tw_update_bank$"

LIMITS = [
    # The matrices of a fit with 16 unknowns are larger than a work-item's registers.
    Limit("no spills", r"^(?!\d+-fit-large)", lambda usage: usage.spilled == 0),
    Limit("96 registers", ELEMENTWISE.format("(nvidia|amd)"), lambda usage: usage.registers <= 96),
    # With more, a multiprocessor holds one work-group fewer.
    Limit("80 registers", ADAMW, lambda usage: usage.registers <= 80),
    Limit("128 registers", r"muon nvidia\S+ multiply$", lambda usage: usage.registers <= 128),
    Limit("SIMD16", ELEMENTWISE.format("intel"), lambda usage: usage.simd >= 16),
]

# For an element of AdamW's update, by program.
INSTRUCTIONS = {"adam": 56, "bf16": 72, "q8": 104, "q4": 104, "bf16-q8": 104, "bf16-q4": 104}
MULTIPLY_ADDS = 0.82  # of the instructions for a slab of Muon's product

# In bytes: a base for 16 codes, four codes, and in q4 all 16.
QUANTISED_WIDTHS = {"q8": {2, 4}, "q4": {2, 8}}
# These walk no tensor in a step or an iteration, or a vanishing part of one, or use local memory.
NOT_STREAMING = {
    *("clear", "tw_decide", "tw_gather", "tw_sort_entries"),
    *("tw_find_largest", "tw_add_terms", "tw_total_norms"),
    *("tw_reduce_tensor_norms", "tw_finish_factors"),
    *("tw_pool", "tw_conclude", "tw_normalise", "tw_balance"),
    *("finish", "scatter", "copy_pairs", "weigh_pairs"),
    *("look_ahead", "multiply_slabs", "add_slabs", "damp", "nudge", "set_column"),
    *("shift_diagonal", "sum_columns"),
    *("factor_block", "solve_panel", "solve_block", "multiply", "tw_step_blocks"),
    "tw_fit_rows",  # bound by arithmetic
    *("multiply_rows", "add_outer", "update_panel", "eliminate_block"),
}
# A caller's buffer or a row can begin and end anywhere, so these have narrow paths beside the wide.
RAGGED = {"bound", "bound-bf16", "adafactor", "muon"}
# And these look up each row as well.
BY_ROWS = {"masked", "sparse", "sparse-q8", "sparse-q4", "sharded"}


def access_fault(blocks: list[Block], variant: str) -> str | None:
    wide = 8 if "f16" in variant else 16  # bytes

    def is_narrow(width: int) -> bool:
        return width < wide and width not in QUANTISED_WIDTHS.get(variant[-2:], ())

    if variant in RAGGED:
        blocks = [block for block in blocks if not any(map(is_narrow, block.widths))]
    widths = widths_in_loops(blocks)
    if variant not in BY_ROWS and any(map(is_narrow, widths)):
        return f"its loop has accesses of {sorted(set(widths))} bytes"
    return None if max(widths, default=0) >= wide else "it has no loop of wide accesses"


@dataclass
class Job:
    source: Path
    target: str

    def __str__(self) -> str:
        return f"{self.source.stem} {self.target}"

    @property
    def variant(self) -> str:
        return self.source.stem.partition("-")[2]

    def output(self) -> Path:
        """Named after all that goes into it, so that no program is compiled twice."""
        inputs = [self.source, Path(compilers.__file__), *sorted(VENDORS.glob("*/stamp"))]
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs))).hexdigest()
        return self.source.parents[1] / "assembly" / f"{digest[:16]}.{self.target}.s"

    def compile(self) -> str | None:
        """Returns the compiler's complaint, if it has one."""
        output = self.output()
        if output.exists():
            return None
        output.parent.mkdir(exist_ok=True)
        command = [sys.executable, "-B", compilers.__file__, self.target, self.source, output]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        return f"status {done.returncode}\n{done.stderr}" if done.returncode else None

    def inspect(self) -> Iterator[str]:
        """Prints a line for each kernel, and yields the faults."""
        compiler, output = TARGETS[self.target], self.output().read_text()
        usages = list(compiler.usages(output))
        if not usages:
            yield "no kernel was found"
        for usage in usages:
            name = f"{self} {usage.kernel}"
            missed = [x for x in LIMITS if re.search(x.scope, name) and not x.holds(usage)]
            print(
                f"{self.source.stem:24} {self.target:12} {usage.kernel:18} {usage.registers:9}",
                f"{usage.spilled:7} {usage.simd:4}  {', '.join(x.name for x in missed)}".rstrip(),
            )
            yield from (f"{usage.kernel} misses: {x.name}" for x in missed)
        if compiler.syntax:
            blocks = kernels_of(output, compiler.syntax)
            for kernel in sorted({usage.kernel for usage in usages} - NOT_STREAMING):
                if fault := access_fault(blocks[kernel], self.variant):
                    yield f"{kernel}: {fault} in {self.output()}"
        if compiler.syntax is Ptx:
            yield from self.count_instructions(sass.kernels_of(output))

    def count_instructions(self, kernels: dict[str, list[sass.Instruction]]) -> Iterator[str]:
        source = self.source.read_text()
        if limit := INSTRUCTIONS.get(self.variant):
            has_blocks = self.variant[-2:] in QUANTISED_WIDTHS
            count = instructions_per_element(kernels["tw_update_bank"], source, has_blocks)
            print(f"{self}: {count:.1f} instructions an element")
            if count > limit:
                yield f"tw_update_bank misses: {limit} instructions an element"
        if "multiply" in kernels:
            share = share_of_multiply_adds(kernels["multiply"], source)
            print(f"{self}: multiply-adds are {share:.1%} of a slab")
            if share < MULTIPLY_ADDS:
                yield f"multiply misses: {MULTIPLY_ADDS:.0%} multiply-adds"


def main(folder: str, pattern: str = "") -> bool:
    jobs = [
        job
        for source in sorted(Path(folder).glob("*.cl"))
        for target, compiler in TARGETS.items()
        if re.search(pattern, str(job := Job(source, target)))
        and (compiler.has_fp64 or "fp64" not in source.stem)
    ]
    print(f"{'program':24} {'target':12} {'kernel':18} registers spilled SIMD  misses")
    faults = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for job, complaint in zip(jobs, pool.map(Job.compile, jobs), strict=True):
            found = [f"does not compile: {complaint}"] if complaint else job.inspect()
            faults += [f"{job}: {fault}" for fault in found]
    print(*faults, f"{len(jobs)} compilations, {len(faults)} faults", sep="\n")
    return bool(faults) or not jobs


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
