"""layers.py BUILD holds host/ to the layers of docs/architecture.md. It reads the includes, and the
symbols of the objects in BUILD."""

import graphlib
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

HOST = Path(__file__).parent.parent / "host"
MOST_FILES = 16

# Each folder may include itself and those listed.
BELOW = {
    "base": "",
    "device": "base",
    "store": "base device",
    "drivers": "base device store",
    "rules": "base device store drivers",
    "step": "base device store drivers rules",
    "optimizer": "base device store drivers rules step",
    "checkpoint": "base device store drivers rules step optimizer",
    "shard": "base device store drivers rules step optimizer",
    "solve": "base device",
    "fit": "base device",
    "mpi": "",
}
OPENCL = re.compile(r"cl[A-Z]|CLBlast")
SYSTEM = re.compile(
    r"#include <(unistd|fcntl|pthread|threads|locale|dirent|windows|io|sys/\w+)\.h>"
)
PORTS = ("base/os.h", "base/posix/", "base/windows/", "mpi/")


def check_includes() -> Iterator[str]:
    for path in sorted(HOST.rglob("*.[ch]")):
        name, text = path.relative_to(HOST), path.read_text()
        allowed = {name.parts[0], *BELOW[name.parts[0]].split()}
        for included in re.findall(r'#include "(.+/.+)"', text):
            if (HOST / included).exists() and included.partition("/")[0] not in allowed:
                yield f"{name} includes {included}, which is not below it"
        if SYSTEM.search(text) and not name.as_posix().startswith(PORTS):
            yield f"{name} includes a header of the operating system; go through base/os.h"


def check_sizes() -> Iterator[str]:
    for folder, count in Counter(path.parent for path in HOST.rglob("*.c")).items():
        if count > MOST_FILES:
            yield f"{folder} has {count} source files; the limit is {MOST_FILES}"


def symbols(path: Path, which: str) -> set[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", which, str(path)]
    return set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())


def check_calls(build: Path) -> Iterator[str]:
    folder = build / "host/CMakeFiles/talweg_objects.dir"
    sources = [path for path in HOST.rglob("*.c") if path.parent.name not in ("mpi", "windows")]
    names = [path.relative_to(HOST) for path in sources]
    home = {s: name for name in names for s in symbols(folder / f"{name}.o", "--defined-only")}
    calls = {}
    for name in names:
        used = symbols(folder / f"{name}.o", "--undefined-only")
        calls[name] = {home[symbol] for symbol in used if symbol in home}
        if name.parts[0] != "device":
            yield from (f"{name} calls {s}; go through device/" for s in used if OPENCL.match(s))
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as cycle:
        yield "a cycle of calls: " + " <- ".join(map(str, cycle.args[1]))


if __name__ == "__main__":
    faults = [*check_includes(), *check_sizes(), *check_calls(Path(sys.argv[1]))]
    sys.exit("\n".join(faults) or None)
