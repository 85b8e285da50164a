"""Sphinx's settings for ./run docs.

The source folder is the repository's root, so that a relative link works both in the site and in
the repository. The C reference comes from Doxygen through Breathe, and Python's from AutoAPI.
"""

import re
from pathlib import Path
from xml.etree import ElementTree

from docutils import nodes
from pygments.lexers import CLexer
from sphinx.addnodes import desc, desc_signature, literal_strong, pending_xref
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

ROOT = Path(__file__).resolve().parent.parent
DOXYGEN = ROOT / "build/doxygen/xml"

project = html_title = "Talweg"
extensions = ["myst_parser", "breathe", "autoapi.extension", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = ["build*", ".*"]
default_role = "literal"
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 100
smartquotes_action = "D"  # dashes only, so that a quoted spec can be copied
python_use_unqualified_type_names = True
myst_heading_anchors = 4

html_theme = "furo"
html_copy_source = html_show_copyright = False

breathe_projects = {"talweg": str(DOXYGEN)}
breathe_default_project = "talweg"
breathe_domain_by_extension = {"h": "c"}
breathe_default_members = ("members",)
breathe_show_define_initializer = True

autoapi_dirs = [str(ROOT / "python/talweg")]
autoapi_file_patterns = ["*.pyi", "*.py"]
autoapi_generate_api_docs = False
autodoc_member_order = "bysource"
napoleon_use_ivar = True
suppress_warnings = ["autoapi.python_import_resolution"]  # PyTorch is not installed


def add_navigation(_: Sphinx, page: str, source: list[str]) -> None:
    """Makes a group of the sidebar from each row of the table that ends the README."""
    if page != root_doc:
        return
    manual = source[0].partition("\n## Manual\n")[2]
    for caption, links in re.findall(r"(?m)^\| (.*?) \| (\[.*) \|$", manual):
        entries = [f"{title} <{path}>" for title, path in re.findall(r"\[(.*?)\]\((.*?)\)", links)]
        source[0] += "\n".join(
            ["\n```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"]
        )


def link_names(_: Sphinx, tree: nodes.document) -> None:
    """Links a public name in backticks to its reference. One that does not exist is a warning."""
    for code in list(tree.findall(nodes.literal)):
        name = code.astext()
        if isinstance(code.parent, nodes.reference | pending_xref | desc_signature):
            continue
        if re.fullmatch(r"talweg_\w+|TALWEG_\w+", name):
            link = pending_xref(refdomain="c", reftype="any", refwarn=name.islower())
        elif re.fullmatch(r"talweg(\.\w+)+", name) and not name.endswith((".h", ".hpp")):
            link = pending_xref(refdomain="py", reftype="obj", refwarn=True)
        else:
            continue
        link["reftarget"], link.source, link.line = name, code.source, code.line
        code.replace_self(link)
        link += code


def require_docstrings(_: Sphinx, tree: nodes.document) -> None:
    """Warns of a Python name that has no description. Doxygen does that for the headers."""
    for entry in tree.findall(desc):
        signature, content = entry[0], entry[-1]
        if entry["domain"] != "py" or any(isinstance(x, nodes.paragraph) for x in content):
            continue
        name = signature["fullname"]
        listed = (field.astext() for field in entry.parent.findall(literal_strong))
        if entry["objtype"] != "attribute" or name.rpartition(".")[2] not in listed:
            getLogger(__name__).warning("%s.%s has no docstring", signature["module"], name)


def keep_header_order(_: Sphinx) -> None:
    """Doxygen sorts a header's sections, and the names in each, by their kind. This undoes that."""

    def line(element: ElementTree.Element) -> int:
        return min((int(place.get("line", 0)) for place in element.iter("location")), default=0)

    for path in DOXYGEN.glob("*_8h.xml"):
        tree = ElementTree.parse(path)
        for parent, tag in (("compounddef", "sectiondef"), ("sectiondef", "memberdef")):
            for element in list(tree.iter(parent)):
                children = element.findall(tag)
                element[:] = [x for x in element if x.tag != tag] + sorted(children, key=line)
        tree.write(path)


def setup(app: Sphinx) -> None:
    app.add_lexer("opencl", CLexer)
    app.connect("builder-inited", keep_header_order)
    app.connect("source-read", add_navigation)
    app.connect("doctree-read", link_names)
    app.connect("doctree-read", require_docstrings)
