"""Reads Oclgrind's instruction counts of gpu-variants, and holds each step to its least bytes."""

import re
import sys

SLACK = 1.02
STEP = re.compile(r"^begin (\S+) (\d+) (\S+) (\S+)$(.*?)^end$", re.MULTILINE | re.DOTALL)
ACCESS = re.compile(r"- (?:load|store) global \((\d+) bytes\)")


def main():
    steps = STEP.findall(sys.stdin.read())
    failed = not steps
    for name, elements, least, excess, counts in steps:
        moved = sum(map(int, ACCESS.findall(counts))) / int(elements)
        if float(least) > 0:
            fits = float(least) <= moved <= SLACK * (float(least) + float(excess))
            failed |= not fits
            print(f"{name:20} {moved:6.2f} bytes an element, of at least {least}", end="")
            print("" if fits else ": FAILED")
    return failed


if __name__ == "__main__":
    sys.exit(main())
