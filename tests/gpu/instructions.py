"""Counts the instructions that a kernel issues along its usual path, in SASS.

The usual path is the shortest one that does the kernel's work, which certain opcodes mark. It
leaves out what is rare or optional: a schedule, clipping, bounds, the guard's slow path and ragged
ends. A predicated instruction counts, since it is issued whether it acts or not.
"""

import re
from collections import deque

from sass import Instruction, loops_of

WARP = 32  # work-items that share each instruction
BLOCK_SIZE = 16

# AdamW's two bias corrections, and the root of the second.
PLAN = ["MUFU.EX2", "MUFU.EX2", "MUFU.SQRT"]
# Every other warp is charged for the table of random multipliers, which only some of them fill.
WAIT_FOR_PLAN = ["STS", "BAR.SYNC"]
ELEMENT = ["MUFU.SQRT"]
# The stores of the bases of the two moments' blocks.
BLOCK = ["STG.E.U16", "STG.E.U16"]
# A work-item's share of the next slab of each operand.
STAGING = ["LDG.E.128", "LDG.E.128"]


def successors_of(kernel: list[Instruction], index: int) -> list[int]:
    instruction = kernel[index]
    leaves = instruction.name in ("BRA", "BRX", "EXIT", "RET")
    is_conditional = instruction.guard or re.match(r"!?U?P\d|UR", instruction.operands)
    return instruction.targets + [index + 1] * bool(not leaves or is_conditional)


def path_length(kernel: list[Instruction], start: int, marks: list[str], ends: set[int]) -> int:
    """Of the shortest path from `start` to one of `ends`, through opcodes that begin as `marks`."""
    pending, seen = deque([(start, 0, 1)]), set()
    while pending:
        index, passed, length = pending.popleft()
        passed += passed < len(marks) and kernel[index].opcode.startswith(marks[passed])
        if passed == len(marks) and index in ends:
            return length
        for successor in successors_of(kernel, index):
            if (successor, passed) not in seen:
                seen.add((successor, passed))
                pending.append((successor, passed, length + 1))
    raise ValueError(f"no path through the kernel passes {', '.join(dict.fromkeys(marks))}")


def macro_in(source: str, name: str) -> int:
    return int(re.findall(rf"#define {name} (\d+)", source)[0])


def instructions_per_element(kernel: list[Instruction], source: str, has_blocks: bool) -> float:
    """Of AdamW's update, as the mean over a work-group, of whose warps one works the plan out."""
    group = macro_in(source, "GROUP_SIZE")
    elements, warps = macro_in(source, "TILE_SIZE") // group, group // WARP
    work = ELEMENT * elements + BLOCK * (elements // BLOCK_SIZE * has_blocks)
    exits = {index for index, instruction in enumerate(kernel) if instruction.name == "EXIT"}
    planner, follower = (path_length(kernel, 0, x + work, exits) for x in (PLAN, WAIT_FOR_PLAN))
    return (planner + (warps - 1) * follower) / warps / elements


def share_of_multiply_adds(kernel: list[Instruction], source: str) -> float:
    """In one turn of the product's outer loop, which loads a slab before it multiplies another."""
    count = macro_in(source, "SLAB_DEPTH") * 8 * 8
    loop = max(loops_of(kernel), key=len)
    return count / path_length(kernel, loop[0], STAGING + ["FFMA"] * count, {loop[-1]})
