"""The base of the drop-in optimizers."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from .._custom import CustomRule, custom_rules
from .._device import Device, DeviceLike, for_host
from .._engine import Stats, TensorStats
from .._errors import InvalidError
from .._handle import uninterrupted
from .._rules import Rule, Value
from ._backward import Backward
from ._distributed import DistributedRunner
from ._foreign import convert, leave_average, respell, resting_at_average
from ._groups import ParamGroups, at_rest
from ._layout import check_device
from ._mirror import Setup
from ._muon import say_how_matrices_were_read
from ._options import (
    RULE,
    Translator,
    arguments_of,
    check_keywords,
    choose_trust_ratios,
    help_of,
    rules_with,
    signature_of,
)
from ._placement import is_distributed, is_fsdp_shard
from ._private import SeesOverflows, is_inside_zero, untraced
from ._runner import Runner
from ._state import State, steps_of

# The key beside "state" and "param_groups" for what PyTorch's state has no place for.
PROGRESS = "talweg"


@dataclasses.dataclass
class Uncast:
    """Hides an entry from PyTorch's load, which would round it to its parameter's dtype."""

    entry: Any


def _gradients(groups: ParamGroups) -> list[torch.Tensor]:
    return [param.grad for group in groups for param in group["params"] if param.grad is not None]


def _open(choice: DeviceLike, offload: bool) -> Device:
    device = for_host(choice)
    if offload and choice is None and not device.shares_memory:
        raise InvalidError(
            f"offload=True would keep the state on {device.name}, and not in the host's memory; "
            'install an OpenCL driver for the CPU, such as PoCL, and give device="cpu", '
            "or choose that card with device="
        )
    return device


def _constructor(cls: type["Optimizer"]) -> Any:
    """An `__init__` that shows the class's own arguments to whoever inspects it."""

    def __init__(self: "Optimizer", *args: Any, **kwargs: Any) -> None:
        super(cls, self).__init__(*args, **kwargs)

    arguments = list(cls._signature.parameters.values())[1:]
    __init__.__qualname__ = f"{cls.__qualname__}.__init__"
    __init__.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    vars(__init__)["__signature__"] = cls._signature
    return __init__


class Optimizer(SeesOverflows, torch.optim.Optimizer):
    """The base of Talweg's optimizers for PyTorch.

    A subclass takes the arguments of the class of the same name in torch.optim, or else `lr` and
    its rule's options. Every other option is a keyword. A parameter group that has the key "rule"
    runs that rule instead. `class Mine(Optimizer, rule=CustomRule(...))` makes a class for a rule
    of your own.

    Args:
        params: Parameters or parameter groups, as in PyTorch.
        device: The OpenCL device. The default is "host", which prefers a CPU.
        in_place: Whether that device uses the tensors' own memory, or copies of them. By default it
            does so if it shares the host's memory.
        offload: Allows parameters on any of PyTorch's devices, such as CUDA. They are copied to the
            host for each step, and their state stays there.
        in_backward: Updates each parameter during the backward pass, as soon as its gradient is
            complete, and frees that gradient.
        rules: Rules of your own, which groups can then name.

    Attributes:
        rule: The class's rule.
        presets: The options that the class fixes.
        state: Each parameter's state, as in PyTorch. Its tensors are the memory that steps update.

    Raises:
        talweg.InvalidError: An option is out of range, or a parameter is on an unsupported device.
        TypeError: A keyword is unknown.
    """

    rule: ClassVar[Rule]
    presets: ClassVar[Mapping[str, Value]] = {}
    _signature: ClassVar[inspect.Signature]
    _usual: ClassVar[dict[str, Any]]  # the arguments that every group holds, with their defaults
    _own_rules: ClassVar[tuple[CustomRule, ...]] = ()
    _building = False
    _backward: Backward | None = None
    state: State

    def __init_subclass__(cls, rule: str | CustomRule | None = None, **presets: Value) -> None:
        super().__init_subclass__()
        if rule is None:
            return
        cls._own_rules = () if isinstance(rule, str) else custom_rules(rule)
        known = rules_with(cls._own_rules)
        cls.rule, cls.presets = known[rule if isinstance(rule, str) else rule.name], presets
        namesake = None if cls._own_rules else getattr(torch.optim, cls.__name__, None)
        arguments = arguments_of(cls.rule, namesake)
        cls._usual = {argument.name: argument.default for argument in arguments}
        cls._signature = signature_of(cls.rule, arguments, presets)
        cls.__doc__ = help_of(cls.rule, cls.__doc__ or f"{cls.rule.help}.")
        if "__init__" not in vars(cls):
            cls.__init__ = _constructor(cls)  # type: ignore[method-assign]

    def __init__(
        self,
        params: ParamsT,
        *args: Any,
        device: DeviceLike = None,
        in_place: bool | None = None,
        offload: bool = False,
        in_backward: bool = False,
        rules: CustomRule | Iterable[CustomRule] = (),
        **kwargs: Any,
    ) -> None:
        if not hasattr(self, "rule"):
            raise TypeError("Optimizer has no rule; take a class such as AdamW, or subclass it")
        check_keywords(kwargs, self._signature.parameters)
        given = self._signature.bind(self, params, *args, **kwargs).arguments
        del given["self"], given["params"]
        respell(self.rule, given, self._usual)
        defaults = {**self._usual, **given, **self.presets}
        if defaults.get("weight_decay", 0) is None and self._usual.get("weight_decay"):
            raise TypeError("weight_decay cannot be None; give 0 for no decay, or leave it out")
        own_rules = (*custom_rules(rules), *self._own_rules)
        setup = Setup(_open(device, offload), in_place, offload, in_backward, own_rules)
        self._runner = self._new_runner(defaults, setup)
        # As in PyTorch, a bad argument is refused before the parameters are looked at.
        self._runner.check_options({key: defaults[key] for key in self._usual})
        if device is None:  # one that the caller chose may have the caller's own queue
            self._runner.warm_up(defaults)
        self._runner.groups.sharded = is_inside_zero()
        self._building = True
        torch.optim.Optimizer.__init__(self, params, defaults)  # the namesake's state is not ours
        del self._building
        choose_trust_ratios(self.param_groups)
        lacks_momentum = all(group.get("momentum") == 0 for group in self.param_groups)
        if self.rule.name == "sgd" and defaults.get("nesterov") and lacks_momentum:
            raise InvalidError("nesterov=True needs a momentum above 0")
        self._runner.configure(self.param_groups)
        self._watch()
        self._report()

    def _watch(self) -> None:
        if self._runner.setup.in_backward:
            self._backward = self._backward or Backward(self)
            self._backward.watch()

    def _new_runner(self, defaults: Mapping[str, Any], setup: Setup) -> Runner:
        known = rules_with(setup.rules)
        kind = DistributedRunner if is_distributed(()) else Runner
        return kind(Translator(known[self.rule.name], self.presets, defaults, known), setup)

    @untraced
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a parameter group, as in PyTorch. A group that is refused changes nothing."""
        if isinstance(param_group, dict):
            self._runner.translate.complete(param_group, self.defaults)
            if not self._building and self.param_groups:
                self._runner.translate.inherit_shared(param_group, self.param_groups[0])
        super().add_param_group(param_group)
        try:
            for param in param_group["params"]:
                check_device(param, "a parameter", self._runner.setup.offload)
                self._runner.groups.sharded |= is_fsdp_shard(param)
            if not self._building:
                if param_group.get("trust_ratio", True) is None:
                    choose_trust_ratios(self.param_groups)
                self._runner.add_group(self.param_groups)
        except BaseException:
            self.param_groups.pop()
            raise
        if not self._building:
            self._watch()
            self._report()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient.

        Returns:
            The result of `closure`, which is called first, or None.

        Raises:
            RuntimeError: A parameter is float64, or is otherwise one that a step cannot take.
        """
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    def _report(self) -> None:
        self._runner.groups.report(self.param_groups, self.state)

    @untraced
    def _step(self) -> None:
        if not (self._backward and self._backward.finish()):
            self._step_unless_overflowed()
        self._report()

    def _step_unless_overflowed(self) -> None:
        """GradScaler sets these two attributes, if it leaves its work to the step."""
        if getattr(self, "found_inf", False):
            for grad in _gradients(self._clearing_groups()):
                grad.detach().zero_()
            return
        scale = getattr(self, "grad_scale", None)
        self._runner.scale_gradients(1 if scale is None else float(scale))
        self._runner.step(self.param_groups, self.state)

    @untraced
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Resets the gradients, as in PyTorch."""
        if self._backward:
            self._backward.discard()
        super().zero_grad(set_to_none)

    def _clearing_groups(self) -> list[dict[str, Any]]:
        translate = self._runner.translate
        return [
            group
            for group in self.param_groups
            if group.get("zero_grad") and translate.of(group)(group).get("zero_grad")
        ]

    def _wants_overflows(self) -> bool:
        """Only a step can clear the gradients after an overflow, or unscale float16 in float32."""
        dtypes = {grad.dtype for grad in _gradients(self.param_groups)}
        return torch.float16 in dtypes or bool(self._clearing_groups())

    @untraced
    def stats(self, group: int = 0) -> Stats:
        """Returns the statistics of the run, with the scheduled rate of group number `group`."""
        self._runner.configure(at_rest(self.param_groups))
        return self._runner.engine.stats(self._runner.groups.current[group].name)

    @untraced
    def tensor_stats(self) -> list[TensorStats]:
        """The norms of each parameter's gradient, weights and update in the last step.

        They are in the order of the groups and their parameters, and those of a DTensor are of the
        whole tensor. Raises InvalidError without monitor=True.
        """
        self._runner.configure(at_rest(self.param_groups))
        return self._runner.tensor_stats(self.param_groups)

    @untraced
    def eval(self) -> None:
        """Puts the average of `ema`, `mean` or a schedule-free rule into the parameters.

        Without an average it does nothing, since training loops call it on any optimizer that has
        the method. Under `in_backward=True`, backward passes take no step until `train`.
        """
        if not resting_at_average(self.param_groups, self.state):
            self._runner.show_average(self.param_groups, self.state)
        if self._backward:
            self._backward.is_evaluating = True

    @untraced
    def train(self) -> None:
        """Undoes `eval`, bit for bit.

        An element that you changed in between keeps its value, and its average restarts.
        """
        self._runner.hide_average(self.param_groups, self.state)
        leave_average(self.param_groups, self.state, self._runner.translate)
        if self._backward:
            self._backward.is_evaluating = False

    def close(self) -> None:
        """Frees the state now, instead of when the optimizer is garbage-collected."""
        if self._backward:
            self._backward.close()
        self.state = defaultdict(dict)
        self._runner.close()

    def _marked(self, groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self._runner.translate.of(group).claims.marked(group) for group in groups]

    @untraced
    def state_dict(self) -> dict[str, Any]:
        """Returns the state and the groups in PyTorch's format. Later steps do not change it."""

        def complete(_: object, saved: dict[str, Any]) -> None:
            entries = self._runner.saved(self.state)
            # PyTorch has numbered the parameters, and left their entries as they are.
            twins = {id(self.state[key]): entry for key, entry in entries.items()}
            saved["state"] = {key: twins[id(entry)] for key, entry in saved["state"].items()}
            saved["param_groups"] = self._marked(saved["param_groups"])
            stats = self._runner.engine.stats()
            counts = [steps_of(entry) for key, entry in entries.items() if torch.is_tensor(key)]
            scales = any(group.get("loss_scale") == "dynamic" for group in self.param_groups)
            if scales or stats.skipped or stats.held_back or stats.step > max(counts, default=0):
                saved[PROGRESS] = dataclasses.asdict(stats)

        self._runner.follow_rules(self.param_groups, self.state)
        with self._runner.engine.handle, self.register_state_dict_post_hook(complete, prepend=True):
            saved: dict[str, Any] = super().state_dict()
        return saved

    @untraced
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a state of Talweg, of torch.optim, or of another package that Talweg knows.

        Raises:
            talweg.InvalidError: It has a key or an option that this rule cannot follow. Nothing
                changes then.
        """

        def protect(_: object, loaded: dict[str, Any]) -> dict[str, Any]:
            state = {key: Uncast(entry) for key, entry in loaded["state"].items()}
            return {**loaded, "state": {**state, PROGRESS: loaded.get(PROGRESS)}}

        with self.register_load_state_dict_pre_hook(protect):
            super().load_state_dict(state_dict)

    def __copy__(self) -> "Optimizer":
        """As in PyTorch, a shallow copy shares the groups and the state."""
        twin = object.__new__(type(self))
        shared = {**super().__getstate__(), "_runner": self._runner, "_backward": self._backward}
        torch.optim.Optimizer.__setstate__(twin, shared)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        self._runner.follow_rules(self.param_groups, self.state)
        state = {key: Uncast(entry) for key, entry in self._runner.saved(self.state).items()}
        return {
            **super().__getstate__(),
            "param_groups": self._marked(self.param_groups),
            "state": {**state, PROGRESS: dataclasses.asdict(self._runner.engine.stats())},
            "placement": tuple(self._runner.setup),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Serves both unpickling and load_state_dict. A refused state changes nothing."""
        state = dict(state)
        wrapped, groups = dict(state.pop("state")), state["param_groups"]
        progress = wrapped.pop(PROGRESS)
        loaded = {key: value.entry for key, value in wrapped.items()}
        if "placement" not in state:
            convert(groups, loaded, self.param_groups, self._runner.translate, self._usual)
        for group, before in zip(groups, vars(self).get("param_groups", groups), strict=True):
            if RULE not in before | group:  # as PyTorch's AdamW stays AdamW with the state of Adam
                group.update(self.presets)
            if (before | group).get(RULE, self.rule.name) == "muon":
                say_how_matrices_were_read(group, loaded)
        if "placement" in state:
            self._runner = runner = self._new_runner(
                state["defaults"], Setup(*state.pop("placement"))
            )
            for group in groups:
                runner.translate.of(group).claims.adopt(group, {}, ran_here=True)
        else:
            runner = self._runner
            # Every entry of ours has a count, which those of PyTorch's SGD and Muon lack.
            ran_here = any("step" in entry for key, entry in loaded.items() if torch.is_tensor(key))
            for group, before in zip(groups, self.param_groups, strict=True):
                runner.translate.of(before | group).claims.adopt(group, before, ran_here)
                if "state_dtype" in self.defaults:  # the state is converted to what was asked for
                    group["state_dtype"] = before["state_dtype"]
        stats = progress and Stats(**progress)
        with uninterrupted(), runner.engine.handle:
            if runner.can_overwrite(groups, loaded, vars(self).get("state", {})):
                self.state = defaultdict(dict)
                state["state"] = runner.overwrite(groups, loaded, stats)
            else:
                was = vars(self).get("param_groups", []), vars(self).get("state", {})
                with runner.ending_eval(loaded, *was):
                    state["state"] = runner.load(groups, loaded, stats, was)
            torch.optim.Optimizer.__setstate__(self, state)  # the namesake's would replace counts
        if self._backward:
            self._backward.forget()
        self._watch()
        self._report()
