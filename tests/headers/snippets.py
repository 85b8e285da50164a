"""snippets.py FLAGS compiles the C and C++ blocks of the Markdown pages, with $CC and $CXX.

A block with a main() is a program. A page's other blocks are statements of one function, each in a
scope inside the last, so that it sees their names and may reuse them. Includes, statics and
functions move above that, and context.h declares the names that no block does. A block of a
kernel's code is marked `opencl`, not `c`.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
COMPILERS = {"c": [os.environ["CC"], "-std=c11"], "cpp": [os.environ["CXX"], "-std=c++11"]}
WARNINGS = ["-Wall", "-Wpedantic", "-Werror", "-Wno-unused"]
OUTSIDE_A_FUNCTION = re.compile(
    r"""^\#include [^\n]*
      | ^static [^(;]* = .*? ;$
      | ^\w [^;=]*? \) \n \{$ .*? ^\}$""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


def sources(page: Path, language: str) -> Iterator[str]:
    text = page.read_text()
    above, inside = [], []

    def located(start: int, code: str) -> str:
        line = text.count("\n", 0, start) + 1
        return f'#line {line} "{page.relative_to(ROOT)}"\n{code}\n'

    for block in re.finditer(rf"(?ms)^ *```{language}\n(.*?)^ *```", text):
        start, code = block.start(1), block[1]
        if "int main(" in code:
            yield located(start, code)
            continue
        above += [located(start + x.start(), x[0]) for x in OUTSIDE_A_FUNCTION.finditer(code)]
        statements = OUTSIDE_A_FUNCTION.sub(lambda x: "\n" * x[0].count("\n"), code)
        inside.append("{\n" + located(start, statements))
    if inside:
        context = f'#define PAGE_{page.stem.replace("-", "_")}\n#include "context.h"\n'
        yield "".join([context, *above, "void page(void)\n", *inside, "}" * len(inside), "\n"])


def compiles(language: str, folder: Path) -> bool:
    files = []
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]):
        for index, source in enumerate(sources(page, language)):
            files.append(folder / f"{page.stem}-{index}.{language}")
            files[-1].write_text(source)
    command = [*COMPILERS[language], *WARNINGS, "-fsyntax-only", "-I", str(HERE), *sys.argv[1:]]
    return subprocess.call([*command, *files], cwd=ROOT) == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = [compiles(language, Path(scratch)) for language in COMPILERS]
    if not all(results):
        sys.exit(f"Mend the page, or declare a name that it takes as given in {HERE}/context.h")
