"""The 27 nonlinear regressions of NIST's Statistical Reference Datasets (StRD).

scripts/nist.sh fetches the files into build/nist/. `./run check nist` does that, and then runs the
tests of this folder.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CodeType

import numpy as np

FOLDER = Path(__file__).parents[2] / "build/nist/strd"
FUNCTIONS = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "arctan": np.arctan, "pi": np.pi}


@dataclass(frozen=True)
class Regression:
    name: str
    formula: str  # in Python's syntax, with the names in FUNCTIONS, as "b1*(1-exp(-b2*x))"
    variables: dict[str, np.ndarray]  # "x", or "x1" and "x2"
    y: np.ndarray  # what the formula fits: for Nelson, the logarithm of the file's column
    parameters: list[str]  # "b1", "b2" and so on
    starts: np.ndarray  # two rows
    certified: np.ndarray
    standard_deviations: np.ndarray
    sum_of_squares: float

    @cached_property
    def _code(self) -> CodeType:
        return compile(self.formula, self.name, "eval")

    def residuals(self, b: np.ndarray) -> np.ndarray:
        """The model less the data. Far from the solution, some may not be finite."""
        names = FUNCTIONS | self.variables | dict(zip(self.parameters, b, strict=True))
        with np.errstate(all="ignore"):
            return eval(self._code, {"__builtins__": {}}, names) - self.y

    def jacobian(self, b: np.ndarray) -> np.ndarray:
        """Exact to rounding, by the complex step."""
        step = 1e-100
        with np.errstate(all="ignore"):
            return self.residuals((b + 1j * step * np.eye(len(b))).T[..., None]).imag.T / step

    def is_right(self, b: np.ndarray) -> bool:
        """Whether the sum of squares at b is within a factor of 1.0001 of the certified one.

        Rounding in the model may add to that. It counts only for Lanczos1, whose sum is 1e-25.
        """
        rounding = 4 * np.finfo(float).eps * np.linalg.norm(self.y)
        with np.errstate(all="ignore"):
            norm = np.linalg.norm(self.residuals(b))
        return bool(norm <= np.sqrt(1.0001 * self.sum_of_squares) + rounding)


def parse(path: Path) -> Regression:
    header, _, table = path.read_text().rpartition("\nData:")
    names, *rows = (line.split() for line in table.strip().splitlines())
    variables = dict(zip(names, np.array(rows, float).T.copy(), strict=True))
    y = variables.pop("y")
    model = re.search(r"^ +(y|log\[y\]) += (.*?)\+ +e$", header, re.MULTILINE | re.DOTALL)
    lines = re.findall(r"^ +(b\d) =(.*)$", header, re.MULTILINE)
    numbers = np.array([values.split() for _, values in lines], float).T.copy()
    return Regression(
        name=path.stem,
        formula=" ".join(model[2].split()).replace("[", "(").replace("]", ")"),
        variables=variables,
        y=y if model[1] == "y" else np.log(y),
        parameters=[name for name, _ in lines],
        starts=numbers[:2],
        certified=numbers[2],
        standard_deviations=numbers[3],
        sum_of_squares=float(re.search(r"Residual Sum of Squares:(.*)", header)[1]),
    )


def regressions() -> list[Regression]:
    """All 27, in the order of their names."""
    paths = sorted(FOLDER.glob("*.dat"))
    if not paths:
        raise FileNotFoundError(f"NIST's files are not in {FOLDER}: run scripts/nist.sh")
    return [parse(path) for path in paths]


def runs() -> list[tuple[Regression, np.ndarray]]:
    """Each regression with each of its two starts."""
    return [(regression, start) for regression in regressions() for start in regression.starts]
