"""Runs a peer's own tests on the peer and then on Talweg, and counts those that pass on both.

`./run peers` fetches the tests and starts this. The report goes to stdout, and pytest's
tracebacks to a log for each run, in the current folder.
"""

import argparse
import contextlib
import functools
import importlib.metadata
import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest


class Suite:
    """A pytest plugin that notes how each test ends. It replaces names before tests import them."""

    files: tuple[str, ...]
    options: tuple[str, ...] = ()

    def __init__(self, chosen: set[str] | None = None) -> None:
        self.chosen = chosen  # the tests to run, if not all
        self.passed: set[str] = set()
        self.failures: dict[str, str] = {}

    def watch_peer(self) -> None:
        """Prepares the run that finds the tests to count."""

    def put_talweg_in_place(self) -> None:
        raise NotImplementedError

    def counted(self) -> set[str]:
        return self.passed - self.failures.keys()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.chosen is not None:
            items[:] = [item for item in items if item.nodeid in self.chosen]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failures.setdefault(report.nodeid, report.longrepr.reprcrash.message)
        elif report.passed and report.when == "call":
            self.passed.add(report.nodeid)


class PyTorch(Suite):
    """test_optim.py, which also holds the tests of schedulers and of weight averaging."""

    files = ("test_optim.py",)
    options = ("--noconftest",)  # that file serves PyTorch's CI, and needs an older pytest

    def put_talweg_in_place(self) -> None:
        import torch.optim

        import talweg.torch

        for name in set(talweg.torch.__all__).intersection(torch.optim.__all__) - {"Optimizer"}:
            setattr(torch.optim, name, getattr(talweg.torch, name))


class SciPy(Suite):
    """Counts only the tests that call `minimize` with a method that Talweg has."""

    files = (
        "test_lbfgsb_hessinv.py",
        "test_lbfgsb_setulb.py",
        "test_minimize_constrained.py",
        "test_optimize.py",
        "test_trustregion.py",
    )
    methods = ("l-bfgs-b", "bfgs", "cg", "newton-cg", "trust-ncg", "trust-exact")

    def __init__(self, chosen: set[str] | None = None) -> None:
        super().__init__(chosen)
        self.callers: set[str] = set()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.running = nodeid

    def counted(self) -> set[str]:
        return super().counted() & self.callers

    def watch_peer(self) -> None:
        import scipy.optimize

        self._send_calls_to(scipy.optimize.minimize)

    def put_talweg_in_place(self) -> None:
        import talweg

        self._send_calls_to(talweg.minimize)

    def _has_method(self, arguments: dict) -> bool:
        method = arguments.get("method")
        if method is None:  # SciPy then takes BFGS or L-BFGS-B, or SLSQP for constraints
            return not arguments.get("constraints")
        return isinstance(method, str) and method.lower() in self.methods

    def _send_calls_to(self, function) -> None:
        """Calls for the other methods, such as Nelder-Mead, stay SciPy's."""
        import scipy.optimize

        original = scipy.optimize.minimize
        signature = inspect.signature(original)

        @functools.wraps(original)
        def minimize(*args, **keywords):
            if not self._has_method(signature.bind(*args, **keywords).arguments):
                return original(*args, **keywords)
            self.callers.add(self.running)
            return function(*args, **keywords)

        scipy.optimize.minimize = minimize


SUITES = {"torch": PyTorch, "scipy": SciPy}


def run(suite: Suite, prepare, folder: Path, log: Path) -> Suite:
    prepare(suite)
    # None of this project's settings for pytest apply.
    options = ["--config-file=/dev/null", f"--rootdir={folder}", "-p", "no:cacheprovider"]
    files = [str(folder / file) for file in suite.files]
    with log.open("w", buffering=1) as output, contextlib.redirect_stdout(output):
        status = pytest.main([*options, *suite.options, "--tb=short", *files], plugins=[suite])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise SystemExit(f"pytest could not run the tests: see {log.resolve()}")
    return suite


def run_in_new_process(*arguments) -> Suite:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=SUITES)
    parser.add_argument("folder", type=Path, help="where the peer's test files are")
    arguments = parser.parse_args()
    peer, folder, kind = arguments.peer, arguments.folder.resolve(), SUITES[arguments.peer]

    theirs = run_in_new_process(kind(), kind.watch_peer, folder, Path(f"{peer}.log"))
    tests = theirs.counted()
    log = Path(f"{peer}-with-talweg.log")
    ours = run_in_new_process(kind(tests), kind.put_talweg_in_place, folder, log)
    failed = tests - (ours.passed - ours.failures.keys())

    for test in sorted(failed):
        reason = ours.failures.get(test, "did not run").strip().partition("\n")[0]
        print(f"FAILED {test} - {reason}")
    print(
        f"Of {len(tests)} tests that {kind.__name__} {importlib.metadata.version(peer)} passes,"
        f" {len(tests) - len(failed)} pass with Talweg in its place."
    )


if __name__ == "__main__":
    main()
