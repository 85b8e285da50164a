"""Python functions as nodes of tinygrad's graph, which its scheduler orders and TinyJit replays."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad import Tensor
from tinygrad.engine import realize
from tinygrad.uop.ops import Ops, PatternMatcher, UOp, UPat

from .._errors import InvalidError

NAME = "talweg_step"

Launch = Callable[[Sequence[int], Sequence[UOp]], None]

# A node holds a key, since tinygrad's caches keep their nodes for ever.
_callees: weakref.WeakValueDictionary[int, "Callee"] = weakref.WeakValueDictionary()
_keys = itertools.count()


class Callee:
    """A method that can be put into the graph. It gets the tags and buffers of its call."""

    def __init__(self, method: Launch) -> None:
        self.method = weakref.WeakMethod(method)
        self._key = next(_keys)
        _callees[self._key] = self

    def schedule(self, tags: Sequence[int], writes: list[Tensor], reads: list[Tensor]) -> None:
        """Makes the call when any of `writes` is realized, as `Tensor.assign` does its store."""
        function = UOp(Ops.CUSTOM_FUNCTION, arg=" ".join(map(str, [NAME, self._key, *tags])))
        # The scheduler may hand a call a copy of a view, even of a reshape, but not of its base.
        call = function.call(*(tensor.uop.base for tensor in writes + reads))
        for tensor in writes:
            tensor.uop = tensor.uop.after(call)


def _is_ours(function: UOp) -> bool:
    return function.op is Ops.CUSTOM_FUNCTION and function.arg.startswith(NAME)


def _execute(ctx: realize.ExecContext, call: UOp, function: UOp) -> list[float] | None:
    if not _is_ours(function):
        return None
    key, *tags = map(int, function.arg.split()[1:])
    method = _callees[key].method() if key in _callees else None
    if method is None:
        raise InvalidError("the optimizer of this step is gone; keep it while the step is in use")
    method(tags, realize.resolve_params(call, ctx.input_uops))
    return []  # no timings


def _name(call: UOp, *rest: Any, others: Callable[..., str] = realize.get_call_name) -> str:
    """DEBUG=2 and PROFILE=1 fail at a call that has no name."""
    return NAME if _is_ours(call.src[0]) else others(call, *rest)


_function = UPat(Ops.CUSTOM_FUNCTION, name="function")
realize.pm_exec += PatternMatcher(
    [(UPat(Ops.CALL, src=(_function,), name="call", allow_any_len=True), _execute)]
)
realize.get_call_name = _name
