"""Many small fits of one model."""

import ctypes
import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _c
from ._arrays import Array, device_for
from ._c import encode, lib
from ._device import DeviceLike, as_device
from ._errors import InvalidError
from ._fit_inputs import Input, Layout, Shape, as_array, lies_on_device

# The values of y in one call of the library. Ctrl-C takes effect between calls.
BLOCK_SIZE = 1 << 23


class FitOutcome(enum.IntEnum):
    """How one fit ended. From BAD_START on, it did not begin and its results are NaN.

    Attributes:
        CONVERGED: It reached a local minimum, within the bounds.
        ITERATION_LIMIT: It took `max_iterations` iterations.
        SINGULAR: Where it ended, the data do not determine every parameter in this precision.
        STALLED: No step lowers the cost although its slope is not 0, as at a corner of the model.
        BAD_START: The model or a derivative is not finite at the start.
        BAD_BOUNDS: A bound is NaN, or the lower is above the upper.
        BAD_DATA: There is an infinite value, or a negative weight or count.
        TOO_FEW_POINTS: There are fewer points than parameters to fit.
    """

    CONVERGED = _c.FIT_CONVERGED
    ITERATION_LIMIT = _c.FIT_ITERATION_LIMIT
    SINGULAR = _c.FIT_SINGULAR
    STALLED = _c.FIT_STALLED
    BAD_START = _c.FIT_BAD_START
    BAD_BOUNDS = _c.FIT_BAD_BOUNDS
    BAD_DATA = _c.FIT_BAD_DATA
    TOO_FEW_POINTS = _c.FIT_TOO_FEW_POINTS

    @property
    def message(self) -> str:
        """What the outcome means, and what to do about it."""
        return str(lib.talweg_fit_outcome_text(self).decode())


@dataclass(frozen=True)
class CustomModel:
    """A model for `talweg.fit` in OpenCL C, in which `real` is float or double.

    The source defines one of these two. Talweg differentiates the first by central differences::

        real model(const real *x, const real *p)
        real model_with_gradient(const real *x, const real *p, real *gradient)

    Attributes:
        source: The OpenCL C.
        parameters: The names of the elements of `p`, and of the gradient.
        variables: The names of the elements of `x`.
    """

    source: str
    parameters: Sequence[str]
    variables: Sequence[str] = ("x",)


@dataclass(frozen=True, repr=False)
class FitResult:
    """What `talweg.fit` returns. Each array has the leading shape of y.

    Attributes:
        params: Each parameter's fitted values, by name.
        stderr: Their standard errors. As in SciPy, they take no account of bounds. They are 0 for a
            fixed parameter, and infinite where the data cannot give them.
        cost: Half the weighted sum of squares, or half the Poisson deviance.
        outcome: How each fit ended, as values of `FitOutcome`.
        nit: Each fit's number of iterations.
        covariance: If it was asked for, with two more axes in the order of `params`.
    """

    params: dict[str, NDArray[Any]]
    stderr: dict[str, NDArray[Any]]
    cost: NDArray[Any]
    outcome: NDArray[np.uint8]
    nit: NDArray[np.uint32]
    covariance: NDArray[Any] | None

    @property
    def success(self) -> NDArray[np.bool_]:
        """Which fits converged."""
        return np.asarray(self.outcome == FitOutcome.CONVERGED)

    @property
    def message(self) -> str:
        """How many fits had each outcome, and what it means."""
        counts = enumerate(np.bincount(self.outcome.ravel()))
        size = self.outcome.size
        return "\n".join(f"{n} of {size}: {FitOutcome(i).message}" for i, n in counts if n)

    def __repr__(self) -> str:
        return (
            f"<FitResult of {', '.join(self.params)} with the shape {self.outcome.shape}: "
            f"{np.count_nonzero(self.success)} of {self.outcome.size} converged>"
        )


def fit(
    model: str | CustomModel,
    x: Array | Mapping[str, Array],
    y: Array,
    start: Mapping[str, Array],
    *,
    weights: Array | None = None,
    bounds: Mapping[str, tuple[Array | None, Array | None]] | None = None,
    fixed: Mapping[str, Array] | Iterable[str] = (),
    likelihood: Literal["gaussian", "poisson"] = "gaussian",
    absolute_weights: bool = False,
    covariance: bool = False,
    point_axes: int | None = None,
    ftol: float | None = None,
    max_iterations: int | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> FitResult:
    """Fits a model separately to each row of y, by Levenberg-Marquardt.

    Args:
        model: A formula such as "a * exp(-x / tau) + c", or a CustomModel.
        x: The variable, or several by name. Each is shared by all fits, or broadcasts to y.
        y: The data, on the host or the device. A NaN or a masked value is a missing point.
        start: For each parameter, a number or an array with a value for each fit.
        weights: 1 / variance of each point. It broadcasts to y.
        bounds: (lower, upper) for some parameters, each like a start, or None.
        fixed: The parameters that keep their start, or a mapping of some to their values.
        likelihood: "poisson" is for counts. "gaussian" is least squares.
        absolute_weights: Take the standard errors from the weights, not from the residuals.
        covariance: Also return each fit's covariance matrix.
        point_axes: How many of y's last axes are one fit's points. By default that is as many as
            x has if y has more, and otherwise 1.
        ftol: A fit has converged once a full step would gain less than this share of its cost.
        max_iterations: The limit for each fit.
        dtype: float32 or float64. By default, the smaller that holds y and resolves x.
        device: By default y's if it has one, else the best GPU, else a CPU.

    Returns:
        A FitResult of NumPy arrays. A fit that goes wrong has its own outcome, and raises nothing.

    Raises:
        InvalidError: The formula, a name, a shape or an option is wrong.
        CompileError: A CustomModel does not compile.
    """
    if not isinstance(model, str | CustomModel):
        raise TypeError(f"the model is {model!r}; give a formula as text, or a talweg.CustomModel")
    if not isinstance(start, Mapping):
        raise TypeError('start must map names to values, as {"a": 1, "tau": 50}')
    y = as_array(y, "y")
    named = x if isinstance(x, Mapping) else {None: x}
    variables = {name: as_array(array, name or "x") for name, array in named.items()}
    starts = {**start, **fixed} if isinstance(fixed, Mapping) else dict(start)
    if isinstance(model, CustomModel):
        starts = in_order(starts, model.parameters, "start")
        variables = in_order(variables, model.variables, "x")
    described = describe(model, variables, starts, [fixed] if isinstance(fixed, str) else fixed)

    leading, points = split_shape(y.shape, variables.values(), point_axes)
    chosen = device_for(y, device) if lies_on_device(y) else as_device(device)
    layout = Layout(leading, choose_dtype(dtype, y, variables.values()), chosen)
    inputs = {
        "x": Input({name or "x": array for name, array in variables.items()}, points, layout),
        "y": Input({"y": y}, points, layout),
        "start": Input({f'the start of "{k}"': array for k, array in starts.items()}, (), layout),
        **bound_inputs(bounds or {}, list(starts), layout),
    }
    if weights is not None:
        inputs["weights"] = Input({"weights": weights}, points, layout)
    options = {
        "dtype": layout.dtype.name,
        "likelihood": likelihood,
        "absolute_weights": bool(absolute_weights),
        "ftol": ftol,
        "max_iterations": max_iterations,
    }
    spec = " ".join(f"{key}={value}" for key, value in options.items() if value is not None)
    return run(described, inputs, spec, list(starts), covariance, layout)


def in_order(given: dict[Any, Array], names: Sequence[str], what: str) -> dict[Any, Array]:
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    if list(given) == [None] and len(names) == 1:
        return {names[0]: given[None]}
    if set(given) != set(names):
        raise InvalidError(f"{what} must map the model's names to values: {', '.join(names)}")
    return {name: given[name] for name in names}


def name_list(names: Iterable[str]) -> bytes | None:
    names = list(names)
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InvalidError(f"{name!r} is not a name; use letters, then digits and _")
    return encode(" ".join(names))


def describe(
    model: str | CustomModel,
    variables: dict[Any, Array],
    starts: Iterable[str],
    fixed: Iterable[str],
) -> Any:
    """The talweg_fit_model."""
    if not variables or not starts:
        raise InvalidError("a model needs at least one variable in x, and one parameter in start")
    return _c.FitModel(
        formula=encode(model) if isinstance(model, str) else None,
        source=None if isinstance(model, str) else encode(model.source),
        parameters=name_list(starts),
        variables=None if list(variables) == [None] else name_list(variables),
        fixed=name_list(fixed),
    )


def split_shape(shape: Shape, variables: Iterable[Array], axes: int | None) -> tuple[Shape, Shape]:
    """The shape of the fits, and that of one fit's points."""
    if axes is None:
        rank = max(len(variable.shape) for variable in variables)
        axes = rank if 0 < rank < len(shape) else 1
    if not 1 <= axes <= len(shape):
        raise InvalidError(f"y has the shape {shape}, so its points cannot have {axes} axes")
    return shape[:-axes], shape[-axes:]


def needs_fp64(variable: Array) -> bool:
    """Whether fp32 would blur its values, since they are far from 0 as timestamps are."""
    if np.can_cast(variable.dtype, np.float32) or lies_on_device(variable):
        return False
    sample = np.asarray(variable).flat[: _c.MAX_FIT_POINTS].astype(float)
    sample = sample[np.isfinite(sample)]
    return bool(sample.size and 0 < 100 * np.ptp(sample) < np.abs(sample).max())


def choose_dtype(dtype: DTypeLike | None, y: Array, variables: Iterable[Array]) -> np.dtype[Any]:
    if dtype is None:
        is_narrow = np.can_cast(y.dtype, np.float32) and not any(map(needs_fp64, variables))
        return np.dtype(np.float32 if is_narrow else np.float64)
    try:
        typed = np.dtype(dtype).name
    except TypeError:
        typed = str(dtype)  # as "fp32" or torch.float32
    for name in ("float32", "float64"):
        if lib.talweg_are_synonyms(encode(typed), encode(name)):
            return np.dtype(name)
    raise InvalidError(f"dtype cannot be {typed}; give float32 or float64")


def bound_inputs(bounds: Mapping[str, Any], names: list[str], layout: Layout) -> dict[str, Input]:
    if not isinstance(bounds, Mapping):
        raise TypeError('bounds must map names to pairs, as {"tau": (0, None)}')
    for name, pair in bounds.items():
        if name not in names:
            raise InvalidError(f'"{name}" has bounds, but no start (names: {", ".join(names)})')
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InvalidError(f'the bounds of "{name}" must be a pair, as (0, None)')
        if all(isinstance(bound, int | float) for bound in pair) and not pair[0] <= pair[1]:
            raise InvalidError(f'the bounds of "{name}" are {pair}; give the lower one first')

    def side(which: str, index: int, absent: float) -> Input:
        given = {name: pair[index] for name, pair in bounds.items() if pair[index] is not None}
        parts = {f'the {which} bound of "{name}"': given.get(name, absent) for name in names}
        return Input(parts, (), layout)

    sides = {"lower": (0, -math.inf), "upper": (1, math.inf)} if bounds else {}
    return {which: side(which, *how) for which, how in sides.items()}


def run(
    model: Any,
    inputs: dict[str, Input],
    spec: str,
    names: list[str],
    covariance: bool,
    layout: Layout,
) -> FitResult:
    fits, points, size = math.prod(layout.leading), inputs["y"].length, len(names)
    outputs: dict[str, NDArray[Any]] = {
        "parameters": np.empty((fits, size), layout.dtype),
        "errors": np.empty((fits, size), layout.dtype),
        "cost": np.empty(fits, layout.dtype),
        "outcomes": np.empty(fits, np.uint8),
        "iterations": np.empty(fits, np.uint32),
    }
    if covariance:
        outputs["covariance"] = np.empty((fits, size, size), layout.dtype)
    step = max(BLOCK_SIZE // max(points, 1), 1)
    for begin in range(0, max(fits, 1), step):
        end = min(begin + step, fits)
        blocks = {key: rows.block(begin, end) for key, rows in inputs.items() if fits and points}
        data = _c.FitData(fits=end - begin, points=points, **blocks)
        out = _c.FitResults(**{key: array[begin:].ctypes.data for key, array in outputs.items()})
        with layout.device._handle as device:
            lib.talweg_fit(
                ctypes.byref(out), device, ctypes.byref(model), ctypes.byref(data), encode(spec)
            )

    shaped = {key: a.reshape((*layout.leading, *a.shape[1:])) for key, a in outputs.items()}
    return FitResult(
        params={name: shaped["parameters"][..., k] for k, name in enumerate(names)},
        stderr={name: shaped["errors"][..., k] for k, name in enumerate(names)},
        cost=shaped["cost"],
        outcome=shaped["outcomes"],
        nit=shaped["iterations"],
        covariance=shaped.get("covariance"),
    )
