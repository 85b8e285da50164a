"""Finds the loops in a GPU kernel's assembly, and the global accesses in them."""

import re
from dataclasses import dataclass, field


@dataclass(eq=False)
class Block:
    """A run of instructions with one way in."""

    widths: list[int] = field(default_factory=list)  # of its global accesses, in bytes
    successors: list["Block"] = field(default_factory=list)


class Ptx:
    kernel = re.compile(r"\.entry (\w+)\((.*?)^}", re.MULTILINE | re.DOTALL)
    label = re.compile(r"(\$?\w+):")
    branch = re.compile(r"(?P<conditional>@\S+\s+)?bra(?:\.uni)?\s+(?P<target>\S+);")
    end = re.compile(r"ret;")
    # No pointer of ours is `restrict`, so a load marked .nc reads the compiler's own tables.
    access = re.compile(r"(?:ld|st)\.global(?!\.nc)\S*?(?:\.v(\d))?\.[a-z](\d+)\s")

    @staticmethod
    def width(lanes, bits):
        return int(lanes or 1) * int(bits) // 8


class Amd:
    kernel = re.compile(
        r"^(\w+): +; @((?:(?!\.Lfunc_end).)*?)\.amdhsa_kernel", re.MULTILINE | re.DOTALL
    )
    label = re.compile(r"(\.LBB\w+):")
    branch = re.compile(r"s_(?:(?P<conditional>cbranch_\w+)|branch)\s+(?P<target>\S+)")
    end = re.compile(r"s_endpgm")
    access = re.compile(
        r"(?:global|flat)_(?:load|store)_(?:d16_)?(?:hi_)?"
        r"(?:[us]?(byte|short|dword)(?:x(\d))?|[biu](\d+))"
    )

    @staticmethod
    def width(unit, count, bits):
        if bits:  # since gfx11
            return int(bits) // 8
        return {"byte": 1, "short": 2, "dword": 4}[unit] * int(count or 1)


def blocks_of(body, syntax):
    blocks, labelled, jumps = [Block()], {}, []

    def begin_block(falls_through):
        blocks.append(Block())
        if falls_through:
            blocks[-2].successors.append(blocks[-1])

    for line in map(str.strip, body.splitlines()):
        if found := syntax.label.match(line):
            begin_block(True)
            labelled[found[1]] = blocks[-1]
        elif found := syntax.branch.match(line):
            jumps.append((blocks[-1], found["target"]))
            begin_block(found["conditional"])
        elif syntax.end.match(line):
            begin_block(False)
        elif found := syntax.access.match(line):
            blocks[-1].widths.append(syntax.width(*found.groups()))
    for block, target in jumps:
        block.successors.append(labelled[target])
    return blocks


def kernels_of(text, syntax):
    return {name: blocks_of(body, syntax) for name, body in syntax.kernel.findall(text)}


def widths_in_loops(blocks):
    """Those of the accesses that lie on a cycle through `blocks` alone."""
    allowed = set(blocks)

    def is_on_cycle(start):
        seen, pending = set(), [start]
        while pending:
            reached = allowed.intersection(pending.pop().successors) - seen
            seen |= reached
            pending += reached
        return start in seen

    return [w for block in blocks if block.widths and is_on_cycle(block) for w in block.widths]
