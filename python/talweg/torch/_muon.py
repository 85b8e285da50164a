"""Which of a model's tensors Muon takes, and as what."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from .._errors import InvalidError
from .._rules import rules
from ._options import CLAIMS, RULE, Group, keys_of, rule_named


def _ends(model: nn.Module) -> set[torch.Tensor]:
    """The parameters of the embeddings and of the output layer."""
    modules = list(model.modules())
    tables = [module for module in modules if isinstance(module, nn.Embedding | nn.EmbeddingBag)]
    head = getattr(model, "get_output_embeddings", lambda: None)()
    heads = [module for module in modules if isinstance(module, nn.Linear)][-1:]
    ends = [*tables, *(heads if head is None else [head])]
    return {param for module in ends for param in module.parameters()}


def muon_groups(
    model: nn.Module, *, exclude: Iterable[str] = (), rule: str = "muon", **options: Any
) -> list[Group]:
    """Two parameter groups: the hidden matrices under Muon, and the rest under the optimizer.

        opt = talweg.torch.AdamW(talweg.torch.muon_groups(model, lr=0.02), lr=3e-4)

    The rest are vectors, embeddings, the output layer, and the parameters whose names match a
    pattern in `exclude`, such as "*.router.*". The output layer is what the model's
    `get_output_embeddings()` returns, or else its last `Linear`. Tensors of rank 3 count as hidden
    only if `matrices` says how to read them. `options` are those of the first group.
    """
    if unknown := sorted(options.keys() - keys_of(rule_named(rule, rules()))):
        raise TypeError(f"{rule} has no option {unknown[0]!r}")
    named, ends = dict(model.named_parameters()), _ends(model)
    for pattern in [exclude] if isinstance(exclude, str) else exclude:
        matches = [param for name, param in named.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise InvalidError(
                f'"{pattern}" matches no parameter; give a name from named_parameters(), with * '
                "for any part"
            )
        ends.update(matches)

    def is_hidden(param: torch.Tensor) -> bool:
        return param.ndim > 1 and (param.ndim != 3 or "matrices" in options) and param not in ends

    hidden = [pair for pair in named.items() if is_hidden(pair[1])]
    rest = [pair for pair in named.items() if not is_hidden(pair[1])]
    if not hidden:
        raise InvalidError(f"the model has no hidden matrix for {rule}; give model.parameters()")
    return [{"params": hidden, RULE: rule, **options}, *([{"params": rest}] if rest else [])]


def say_how_matrices_were_read(group: Group, state: Mapping[Any, Any]) -> None:
    """A loaded group that has stepped a tensor of rank 3 without that option has flattened it."""
    stepped = any(param.ndim == 3 and state.get(param) for param in group["params"])
    if stepped and "matrices" not in group:
        group["matrices"] = "flatten"
        if CLAIMS in group:
            group[CLAIMS] = [*group[CLAIMS], "matrices"]
