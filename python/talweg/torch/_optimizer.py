"""The base of the drop-in optimizers."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from .._device import DeviceLike, as_device
from .._engine import Stats
from .._rules import Rule, Value, rules
from . import _entries as entries
from . import _tensors as tensors
from ._entries import Entry
from ._options import Translator, arguments_of, keywords_of
from ._runner import Runner

# The key beside "state" and "param_groups" for what PyTorch's state has no place for.
PROGRESS = "talweg"


class State(MutableMapping[torch.Tensor, Entry]):
    """`optimizer.state`. An entry is fetched from the device when asked for, and the next step
    takes it back with whatever was changed in it."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def __getitem__(self, param: torch.Tensor) -> Entry:
        return self._runner.fetch(param)

    def __setitem__(self, param: torch.Tensor, entry: Entry) -> None:
        self._runner.replace(param, entry)

    def __delitem__(self, param: torch.Tensor) -> None:
        if param not in self:
            raise KeyError(param)
        self._runner.replace(param, None)

    def __contains__(self, param: object) -> bool:
        return param in self._runner.entries

    def get(self, param: torch.Tensor, default: Any = None) -> Any:
        return self._runner.fetch(param) if param in self else default

    def setdefault(self, param: torch.Tensor, default: Any = None) -> Any:
        if param not in self:
            self[param] = default
        return self[param]

    def pop(self, param: torch.Tensor, *default: Any) -> Any:
        return default[0] if default and param not in self else super().pop(param)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(list(self._runner.entries))

    def __len__(self) -> int:
        return len(self._runner.entries)


@dataclasses.dataclass
class Uncast:
    """Hides an entry from PyTorch's load, which would round it to its parameter's dtype."""

    entry: Entry


class Optimizer(torch.optim.Optimizer):
    """A torch.optim.Optimizer whose step is one of Talweg's rules.

    A subclass takes the arguments of its namesake in torch.optim, and as keywords every option of
    its rule. `device` chooses the OpenCL device, and `in_place` overrides whether that works on the
    tensors' own memory or on copies.
    """

    rule: ClassVar[Rule]
    presets: ClassVar[Mapping[str, Value]] = {}
    __signature__: ClassVar[inspect.Signature]
    _always_in_groups: ClassVar[list[str]]

    def __init_subclass__(cls, rule: str | None = None, **presets: Value) -> None:
        super().__init_subclass__()
        if rule is None:
            return
        cls.rule, cls.presets = rules()[rule], presets
        arguments = arguments_of(cls.rule, getattr(torch.optim, cls.__name__, None))
        cls._always_in_groups = [argument.name for argument in arguments]
        further = {**keywords_of(cls.rule), "device": None, "in_place": None}
        cls.__signature__ = inspect.Signature(
            [
                inspect.Parameter("params", inspect.Parameter.POSITIONAL_OR_KEYWORD),
                *arguments,
                *(
                    inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default)
                    for key, default in further.items()
                    if key not in cls._always_in_groups and key not in presets
                ),
            ]
        )
        helps = (f"{option.name}: {option.help}." for option in cls.rule.options.values())
        cls.__doc__ = "\n".join([cls.__doc__ or f"{cls.rule.help}.", "", *helps])

    def __init__(
        self,
        params: ParamsT,
        *args: Any,
        device: DeviceLike = None,
        in_place: bool | None = None,
        **kwargs: Any,
    ) -> None:
        given = self.__signature__.bind(params, *args, **kwargs).arguments
        del given["params"]
        usual = {key: self.__signature__.parameters[key].default for key in self._always_in_groups}
        self._runner = Runner(Translator(self.rule, self.presets), as_device(device), in_place)
        super().__init__(params, {**usual, **given, **self.presets})

    @property
    def state(self) -> State:
        return State(self._runner)

    @state.setter
    def state(self, state: Mapping[torch.Tensor, Entry]) -> None:
        replacement = dict(state)
        for param in self.state:
            del self.state[param]
        self.state.update(replacement)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            for param in param_group["params"]:
                if param.requires_grad or not param.is_cpu:
                    tensors.check(param, "a parameter")
            self._runner.configure(self.param_groups)
        except BaseException:
            self.param_groups.pop()
            raise

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient, and returns what `closure` does."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            self._runner.step(self.param_groups)
        return loss

    def stats(self, group: int = 0) -> Stats:
        """The counts, the group's scheduled rate, the gradient norm and the loss scale."""
        live = self._runner.configure(self.param_groups)
        return live.engine.stats(live.name(range(len(self.param_groups))[group]))

    def eval(self) -> None:
        """Puts the average of `ema`, `mean` or a schedule-free rule in the parameters' place.

        Without one it does nothing, since training loops call it on any optimizer that has it.
        """
        with torch.no_grad():
            self._runner.show_average(self.param_groups)

    def train(self) -> None:
        """Undoes `eval`, bit for bit."""
        with torch.no_grad():
            self._runner.hide_average()

    def close(self) -> None:
        """Frees the state on the device now, and not when the optimizer is collected."""
        self._runner.close()

    def state_dict(self) -> dict[str, Any]:
        saved: dict[str, Any] = super().state_dict()
        stats = self.stats()
        oldest = max(map(entries.steps_of, self._runner.entries.values()), default=0)
        scales = any(group.get("loss_scale") == "dynamic" for group in self.param_groups)
        if scales or stats.skipped or stats.held_back or stats.step != oldest:
            saved[PROGRESS] = dataclasses.asdict(stats)
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def protect(_: object, loaded: dict[str, Any]) -> dict[str, Any]:
            state = {key: Uncast(entry) for key, entry in loaded["state"].items()}
            return {**loaded, "state": {**state, PROGRESS: loaded.get(PROGRESS)}}

        with self.register_load_state_dict_pre_hook(protect):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[Any, Any] = {param: Uncast(entry) for param, entry in self.state.items()}
        return {
            **super().__getstate__(),
            "state": {**state, PROGRESS: dataclasses.asdict(self.stats())},
            "placement": (self._runner.device, self._runner.in_place),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Serves both unpickling and load_state_dict. A refused state changes nothing."""
        state = dict(state)
        loaded, groups = dict(state.pop("state")), state["param_groups"]
        if "placement" in state:
            placement = state.pop("placement")
        else:
            self._runner.configure(self.param_groups)
            placement = self._runner.device, self._runner.in_place
            for group, before in zip(groups, self.param_groups, strict=True):
                group.update({key: value for key, value in before.items() if key not in group})
        runner = Runner(Translator(self.rule, self.presets), *placement)
        progress = loaded.pop(PROGRESS)
        runner.kept_stats = progress and Stats(**progress)
        runner.entries = {
            param: dict(wrapped.entry)
            for param, wrapped in loaded.items()
            if isinstance(param, torch.Tensor)
        }
        runner.prepare(groups)
        runner.entries = {param: copy.deepcopy(rest) for param, rest in runner.entries.items()}
        self._runner = runner
        super().__setstate__(state)
