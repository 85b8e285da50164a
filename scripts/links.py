"""Check that each relative link in the Markdown pages leads to a file, and to its heading."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prose(page: Path) -> str:
    """The page with its code blocks blanked, so that line numbers stay."""
    return re.sub(r"(?ms)^```.*?^```", lambda block: "\n" * block[0].count("\n"), page.read_text())


def anchors(page: Path) -> Iterator[str]:
    """The anchors that GitHub gives the page's headings. A repeated one gets -1, -2 and so on."""
    seen: Counter[str] = Counter()
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page: Path) -> Iterator[str]:
    for number, line in enumerate(prose(page).splitlines(), 1):
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", line):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            where = f"{page.relative_to(ROOT)}:{number}: {link}"
            if not target.exists():
                yield f"{where}: no such file"
            elif anchor and target.suffix == ".md" and anchor not in anchors(target):
                yield f"{where}: no such heading (headings: {', '.join(anchors(target))})"


if __name__ == "__main__":
    pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    sys.exit("\n".join(problem for page in pages for problem in broken_links(page)) or None)
