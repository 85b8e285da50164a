"""Writes python/talweg/torch/_classes.pyi, from the rule table and the installed torch.optim.

Run it after a change to the table, from the repository's root and with the library built:

    export PYTHONPATH=python TALWEG_LIBRARY=$PWD/build/lib/libtalweg.so
    build/venv/bin/python scripts/torch_stub.py
"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from inspect import Parameter
from math import inf
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import torch

from talweg.torch import Optimizer, _classes
from talweg.torch._options import BORROWED_KEYWORDS, SETUP, annotation_of, keywords_of, own_keywords

STUB = Path(__file__).parents[1] / "python/talweg/torch/_classes.pyi"
HEADING = """# Written by scripts/torch_stub.py.

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias, TypedDict

import torch
from torch.optim.optimizer import ParamsT
from typing_extensions import Unpack

from .._custom import CustomRule
from .._device import DeviceLike
from ._optimizer import Optimizer

_Number: TypeAlias = float | torch.Tensor
"""
# Options of every rule that some class has among its own arguments.
NAMED = ("lr", "weight_decay", "decoupled_weight_decay", "maximize")


def spelled(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return f"Literal{list(parts)}"
    if origin is Sequence:
        return f"Sequence[{spelled(parts[0])}]"
    if origin is tuple:
        return f"tuple[{', '.join(spelled(part | None) for part in parts)}]"
    if origin:
        return " | ".join(map(spelled, parts))
    return {float: "_Number", NoneType: "None"}.get(annotation, annotation.__name__)


def common_options() -> Iterator[str]:
    rule = _classes.SGD.rule
    yield "class _Options(TypedDict, total=False):"
    for key in keywords_of(rule):
        if key not in (*NAMED, *own_keywords(rule)):
            yield f"    {key}: {spelled(annotation_of(rule, key))}"
    named = {"device": "DeviceLike", "rules": "CustomRule | Iterable[CustomRule]"}
    for keyword in SETUP:
        yield f"    {keyword.name}: {named.get(keyword.name) or spelled(keyword.annotation)}"


def declaration(kind: type[Optimizer], argument: Parameter) -> str:
    is_option = argument.name in keywords_of(kind.rule)
    annotation = annotation_of(kind.rule, argument.name) if is_option else argument.annotation
    default = "..." if argument.default in (inf, -inf) else repr(argument.default)
    return f"{argument.name}: {spelled(annotation)} = {default}"


def stub_of(name: str) -> Iterator[str]:
    kind = getattr(_classes, name)
    named = {*kind._usual, *NAMED, *own_keywords(kind.rule)}
    named |= BORROWED_KEYWORDS.get(kind.rule.name, {}).keys()
    arguments = [each for each in kind._signature.parameters.values() if each.name in named]
    first = [declaration(kind, each) for each in arguments if each.kind != each.KEYWORD_ONLY]
    rest = [declaration(kind, each) for each in arguments if each.kind == each.KEYWORD_ONLY]
    listed = ["self", "params: ParamsT", *first, "*", *rest, "**options: Unpack[_Options]"]
    yield f"class {name}(Optimizer{f', torch.optim.{name}' * hasattr(torch.optim, name)}):"
    yield f'    """{kind.__doc__.splitlines()[0]}"""'
    yield f"    def __init__({', '.join(listed)}) -> None: ..."


def text() -> str:
    classes = (line for name in _classes.__all__ for line in stub_of(name))
    exported = f"__all__ = [  # noqa: RUF022\n{', '.join(map(repr, _classes.__all__))}]"
    return "\n".join([HEADING, exported, *common_options(), *classes, ""])


if __name__ == "__main__":
    STUB.write_text(text())
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", STUB], check=True)
