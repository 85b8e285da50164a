"""Rules that need whole tensors, in a run whose parameters are shards."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from .._engine import Stats, TensorStats
from ._groups import ParamGroups
from ._mirror import Setup
from ._options import Translator
from ._placement import cuts_of, is_dtensor, local_of, placed_as
from ._runner import Runner
from ._state import POINTS, State, entries_in


class StandIns:
    """Whole copies of the parameters whose rules cannot take a shard, such as Muon's matrices.

    The engine steps the copy on every rank, and each rank keeps its own part of the result. So
    the state is whole too, and the same on all ranks. All ranks must gather together.
    """

    def __init__(self) -> None:
        self._wholes: dict[torch.Tensor, torch.Tensor] = {}  # by their parameters
        self._state: dict[Any, Any] = defaultdict(dict)  # the same entries, under the copies

    def __bool__(self) -> bool:
        return bool(self._wholes)

    def choose(self, params: Iterable[torch.Tensor]) -> None:
        """Gives these parameters copies, without values until they are gathered."""
        old, self._wholes = self._wholes, {}
        for param in params:
            whole = old.get(param)
            if whole is None or (whole.shape, whole.dtype) != (param.shape, param.dtype):
                with torch.inference_mode(False):
                    whole = torch.zeros(param.shape, dtype=param.dtype, device="cpu")
            self._wholes[param] = whole

    def groups_for(self, groups: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        return [
            {**group, "params": [self._wholes.get(param, param) for param in group["params"]]}
            for group in groups
        ]

    def keyed_by_copies(self, state: Mapping[Any, Any]) -> dict[Any, Any]:
        return {self._wholes.get(key, key): entry for key, entry in state.items()}

    def keyed_by_params(self, state: Mapping[Any, Any]) -> dict[Any, Any]:
        params = {whole: param for param, whole in self._wholes.items()}
        return {params.get(key, key): entry for key, entry in state.items()}

    @contextmanager
    def state_for(self, state: dict[Any, Any]) -> Iterator[dict[Any, Any]]:
        """Always the same dict, so that a step can tell that nothing in it has changed."""
        self._state.clear()
        self._state.update(self.keyed_by_copies(state))
        try:
            yield self._state
        finally:
            state.update(self.keyed_by_params(self._state))

    def gather(self, state: Mapping[Any, Any]) -> None:
        """Fetches the weights, and makes whole any state in shards, as torch.optim.Muon's is."""
        for param, whole in self._wholes.items():
            if not param.is_meta:
                whole.copy_(param.detach().full_tensor())
            entry = state.get(param) or {}
            for key in sorted(key for key, value in entry.items() if is_dtensor(value)):
                entry[key] = entry[key].full_tensor().cpu()

    def scatter(self) -> None:
        """Gives each parameter its part of the copy, which needs no other rank."""
        module = sys.modules["torch.distributed.tensor"]
        for param, whole in self._wholes.items():
            mesh = param.device_mesh
            copy = module.DTensor.from_local(whole, mesh, [module.Replicate()] * mesh.ndim)
            local_of(param).detach().copy_(local_of(placed_as(param, copy)))
        torch.autograd.graph.increment_version(list(self._wholes))

    @contextmanager
    def gradients(self) -> Iterator[None]:
        """The copies have whole gradients within the block."""
        stepping = [pair for pair in self._wholes.items() if pair[0].grad is not None]
        try:
            for param, whole in stepping:
                if hasattr(whole, "grad_dtype"):
                    whole.grad_dtype = None  # any, as its parameter's may be
                whole.grad = param.grad.full_tensor().detach().cpu()
            yield
        finally:
            for _, whole in stepping:
                whole.grad = None


def _has_points(state: State) -> bool:
    return not all(map(POINTS.isdisjoint, entries_in(state).values()))


class DistributedRunner(Runner):
    """For a run of several processes. A rule that cannot take shards steps whole copies."""

    def __init__(self, translate: Translator, setup: Setup) -> None:
        super().__init__(translate, setup)
        self._stand_ins = StandIns()

    def _choose(self, groups: ParamGroups, state: State) -> ParamGroups:
        """Returns the groups as the engine has them."""
        self._stand_ins.choose(
            param
            for group in groups
            if not self.translate.of(group).rule.takes_shards
            for param in group["params"]
            if cuts_of(param) and (param.grad is not None or state.get(param))
        )
        return self._stand_ins.groups_for(groups) if self._stand_ins else groups

    def _on_wholes(
        self,
        call: Callable[[ParamGroups, State], None],
        groups: ParamGroups,
        state: State,
        uses_weights: bool,
    ) -> None:
        """Only a call that uses the weights needs the other ranks."""
        stand_ins, groups = self._stand_ins, self._choose(groups, state)
        if not stand_ins:
            call(groups, state)
            return
        if uses_weights:
            stand_ins.gather(state)
        try:
            with stand_ins.state_for(state) as entries:
                call(groups, entries)
        finally:  # a step can be taken and then raise, as a warning does
            if uses_weights:
                stand_ins.scatter()

    def _step_wholes(self, groups: ParamGroups, state: State) -> None:
        with self._stand_ins.gradients():
            super().step(groups, state)

    def step(self, groups: ParamGroups, state: State) -> None:
        self._on_wholes(self._step_wholes, groups, state, True)
        for group, own in zip(groups, self.groups.current, strict=True):
            for param in group["params"] if own.options.get("zero_grad") else ():
                if not own.rule.takes_shards and param.grad is not None:
                    param.grad.zero_()

    def show_average(self, groups: ParamGroups, state: State) -> None:
        self._on_wholes(super().show_average, groups, state, _has_points(state))

    def hide_average(self, groups: ParamGroups, state: State) -> None:
        self._on_wholes(super().hide_average, groups, state, _has_points(state))

    def tensor_stats(self, groups: ParamGroups) -> list[TensorStats]:
        return super().tensor_stats(self._stand_ins.groups_for(groups))

    def follow_rules(self, groups: ParamGroups, state: State) -> None:
        self._on_wholes(super().follow_rules, groups, state, False)

    def saved(self, state: State) -> State:
        stand_ins = self._stand_ins
        return stand_ins.keyed_by_params(super().saved(stand_ins.keyed_by_copies(state)))

    def load(
        self,
        groups: ParamGroups,
        loaded: State,
        stats: Stats | None,
        was: tuple[ParamGroups, State],
    ) -> State:
        stand_ins = self._stand_ins
        was = stand_ins.groups_for(was[0]), stand_ins.keyed_by_copies(was[1])
        groups, loaded = (
            self._choose(groups, loaded),
            loaded | {key: dict(entry) for key, entry in entries_in(loaded).items()},
        )
        stand_ins.gather(loaded)
        state = super().load(groups, stand_ins.keyed_by_copies(loaded), stats, was)
        return defaultdict(dict, stand_ins.keyed_by_params(state))

    def close(self) -> None:
        super().close()
        self._stand_ins = StandIns()
