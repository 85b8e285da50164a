"""A parameter that has state on the device."""

import dataclasses

from .._engine import Engine, Tensor
from .._rules import Rule
from ._layout import Layout
from ._transfer import Stages


@dataclasses.dataclass
class Member:
    engine: Engine
    tensor: Tensor
    name: str
    rule: Rule
    layout: Layout
    undamped_at: int | None  # its count when SGD's momentum came on, until it has stepped since
    stages: Stages = dataclasses.field(default_factory=Stages)
    frozen: bool = False

    def steps(self) -> int:
        return self.engine.steps(self.tensor)

    def roles(self) -> list[str]:
        """Those of its state."""
        return [role for role in self.engine.roles(self.tensor) if role not in ("param", "grad")]

    def freeze(self, frozen: bool) -> None:
        if frozen != self.frozen:
            self.engine.freeze(self.tensor, frozen)
            self.frozen = frozen
