"""Reads the SASS, NVIDIA's machine code, in what compilers.py writes for an NVIDIA target."""

import re
from dataclasses import dataclass

KERNEL = re.compile(r"^\.text\.(\w+):$(.*?)(?=^//-|\Z)", re.MULTILINE | re.DOTALL)
LABEL = re.compile(r"(\S+):$")
INSTRUCTION = re.compile(r"/\*\w+\*/\s+(?:@(\S+)\s+)?(\S+)\s*(.*?)\s*;")


@dataclass
class Instruction:
    guard: str | None  # a predicate, such as "!P0"
    opcode: str  # with its modifiers, such as "LDG.E.128"
    operands: str
    targets: list[int]  # the indices of the instructions that it branches to

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]


def instructions_of(body: str) -> list[Instruction]:
    instructions: list[Instruction] = []
    labelled = {}
    for line in map(str.strip, body.splitlines()):
        if found := LABEL.match(line):
            labelled[found[1]] = len(instructions)
        elif found := INSTRUCTION.match(line):
            instructions.append(Instruction(found[1], found[2], found[3], []))
    for branch in instructions:
        if branch.name in ("BRA", "BRX"):
            branch.targets = [labelled[x] for x in re.findall(r"\.L_\w+", branch.operands)]
    return instructions


def kernels_of(text: str) -> dict[str, list[Instruction]]:
    return {name: instructions_of(body) for name, body in KERNEL.findall(text)}


def loops_of(kernel: list[Instruction]) -> list[range]:
    """The indices from the target of each backward branch to that branch."""
    return [
        range(x, end + 1) for end, branch in enumerate(kernel) for x in branch.targets if x < end
    ]
