"""Which of a model's tensors Muon takes, and as what."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from .._errors import InvalidError
from .._rules import rules
from ._options import CLAIMS, RULE, Group, keys_of, rule_named

LINEAR_MODULES = (
    *(nn.Linear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase),
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


def _ends(model: nn.Module) -> set[torch.Tensor]:
    """The parameters of the embeddings and of the output layer."""
    modules = list(model.modules())
    tables = [module for module in modules if isinstance(module, nn.Embedding | nn.EmbeddingBag)]
    head = getattr(model, "get_output_embeddings", lambda: None)()
    heads = [module for module in modules if isinstance(module, nn.Linear)][-1:]
    ends = [*tables, *(heads if head is None else [head])]
    return {param for module in ends for param in module.parameters()}


def _linear_maps(model: nn.Module) -> set[torch.Tensor]:
    """The weights of the modules that are known to multiply by them."""
    return {
        param
        for module in model.modules()
        # GPT-2 in transformers has a linear module of its own.
        if isinstance(module, LINEAR_MODULES) or type(module).__name__ == "Conv1D"
        for name, param in module.named_parameters()
        if "weight" in name
    }


def _matching(named: Mapping[str, torch.Tensor], patterns: Iterable[str]) -> set[torch.Tensor]:
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [param for name, param in named.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise InvalidError(
                f'"{pattern}" matches no parameter; give a name from named_parameters(), with * '
                "for any part"
            )
        found.update(matches)
    return found


def muon_groups(
    model: nn.Module,
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    rule: str = "muon",
    **options: Any,
) -> list[Group]:
    """Splits a model into two parameter groups: hidden matrices for Muon, and the rest.

    The hidden matrices are the weights of linear, convolution, attention and recurrent modules,
    except for the output layer. That is what the model's `get_output_embeddings()` returns, or else
    its last `Linear`. Tensors of rank 3 count only if the option `matrices` says how to read them.

    Args:
        model: The model.
        include: Patterns for the names of more matrices, such as `"*.experts.*"`.
        exclude: Patterns for matrices to leave out, such as `"*.router.*"`.
        rule: The rule for the hidden matrices, such as "normuon".
        **options: Their options, such as `lr=0.02`.

    Returns:
        Groups for any optimizer of this module. The second runs that optimizer's own rule.

    Raises:
        talweg.InvalidError: A pattern matches nothing, or the model has no hidden matrix.
        TypeError: The rule has no such option.
    """
    if unknown := sorted(options.keys() - keys_of(rule_named(rule, rules()))):
        raise TypeError(f"{rule} has no option {unknown[0]!r}")
    named = dict(model.named_parameters())
    chosen = _linear_maps(model) - _ends(model) | _matching(named, include)
    chosen -= _matching(named, exclude)

    def is_hidden(param: torch.Tensor) -> bool:
        return param.ndim > 1 and (param.ndim != 3 or "matrices" in options) and param in chosen

    hidden = [pair for pair in named.items() if is_hidden(pair[1])]
    rest = [pair for pair in named.items() if not is_hidden(pair[1])]
    if not hidden:
        raise InvalidError(
            f"the model has no hidden matrix for {rule} in a known module; name them in include="
        )
    return [{"params": hidden, RULE: rule, **options}, *([{"params": rest}] if rest else [])]


def say_how_matrices_were_read(group: Group, state: Mapping[Any, Any]) -> None:
    """A loaded group that has stepped a tensor of rank 3 without that option has flattened it."""
    stepped = any(param.ndim == 3 and state.get(param) for param in group["params"])
    if stepped and "matrices" not in group:
        group["matrices"] = "flatten"
        if CLAIMS in group:
            group[CLAIMS] = [*group[CLAIMS], "matrices"]
