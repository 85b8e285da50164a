"""Every test is run by a command of ./run, and the quick suite suits the device."""

import json
import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[1]
BUILT_TESTS = Path(os.environ["BUILT_TESTS"])
CTEST = os.environ["CTEST"]

# The command that runs the tests with each label. CI runs all of them but the last.
COMMANDS = {
    "outside": "./run test",
    "slow": "./run check limits",
    "check": "./run check faults",
    "large": "./run check large",
}

# The only tests that CI may leave out, for the time or the memory that they take.
TOO_LARGE_FOR_CI = {
    "a_model_can_pass_two_billion_elements",
    "each_recipe_reaches_its_accuracy",
    "each_rule_ends_with_the_same_bits",
    "many_more_combinations_agree_with_the_reference",
    "narrow_formats_stay_within_half_a_point_of_fp32",
    "so_does_each_kind_of_rule",
    "ten_million_unknowns_converge_in_fp32",
    "the_example_reaches_scipys_objective_on_the_whole_set",
}

# ./run check runs all of these, in builds of their own or with packages that it installs first.
CHECKED_APART = {"nist", "scaling", "windows"}


@dataclass
class Entry:
    """One of ctest's tests."""

    name: str
    command: list[str]
    labels: set[str]
    environment: dict[str, str]
    is_disabled: bool


def list_entries(*arguments: str, **environment: str) -> list[Entry]:
    command = [CTEST, "--test-dir", str(BUILT_TESTS), "--show-only=json-v1", *arguments]
    listing = subprocess.check_output(command, env=os.environ | environment, text=True)
    entries = []
    for test in json.loads(listing[listing.index("{") :])["tests"]:
        given = {item["name"]: item["value"] for item in test["properties"]}
        variables = dict(pair.split("=", 1) for pair in given.get("ENVIRONMENT", []) if pair)
        labels, is_disabled = set(given.get("LABELS", [])), given.get("DISABLED", False)
        entries.append(Entry(test["name"], test.get("command", []), labels, variables, is_disabled))
    return entries


def selections_of(entry: Entry) -> list[dict[str, str]]:
    """The values of Check's variables in each run of the entry's program."""
    given = {name: value for name, value in entry.environment.items() if name.startswith("CK_")}
    if entry.name != "shard.resume":
        return [given]
    stages = re.findall(r"\bstage (\w+) \d", Path(entry.command[0]).read_text())
    return [{"CK_INCLUDE_TAGS": "stage", "CK_RUN_CASE": stage} for stage in stages]


def c_tests_run_by(entries: list[Entry]) -> Counter[str]:
    """For each name of a test, the number of programs in which the entries run one."""
    runs = {
        (program, frozenset(selection.items()))
        for entry in entries
        for program in map(Path, entry.command)
        if program.parent == BUILT_TESTS / "bin"
        for selection in selections_of(entry)
    }
    clean = {name: value for name, value in os.environ.items() if not name.startswith("CK_")}
    found: set[tuple[Path, str]] = set()
    for program, selection in runs:
        listing = subprocess.check_output(
            [program, "--list"], env=clean | dict(selection), text=True
        )
        found |= {(program, name) for name in re.findall(r":(\w+):\d+: ", listing)}
    return Counter(name for _, name in found)


def c_tests_written() -> Counter[str]:
    return Counter(
        name
        for source in [*SOURCES.glob("*/*.c"), *SOURCES.glob("*/*.cpp")]
        if source.parent.name not in CHECKED_APART
        for name in re.findall(
            r"^(?:START_TEST|TEST_EVERY_METHOD)\(\s*(\w+)", source.read_text(), re.MULTILINE
        )
    )


def test_ci_runs_every_c_test_but_the_large_ones() -> None:
    written, run = c_tests_written(), c_tests_run_by(list_entries())
    assert set(written - run) == TOO_LARGE_FOR_CI, "no entry of ctest selects these tests"
    assert not run.keys() - written.keys(), "c_tests_written misses a way to define a test"


def test_one_command_runs_the_large_ones() -> None:
    """It may also run more cases of a test of which CI runs some."""
    assert set(c_tests_run_by(list_entries("-C", "large", "-L", "large"))) >= TOO_LARGE_FOR_CI


def test_every_label_has_a_command() -> None:
    assert set().union(*(entry.labels for entry in list_entries("-C", "large"))) == set(COMMANDS)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_every_file_of_python_tests_is_given_to_pytest(exhaustive: bool) -> None:
    given = {SOURCES / folder for folder in CHECKED_APART}
    for entry in list_entries():
        if "pytest" in entry.command and ("exhaustive" in entry.command) == exhaustive:
            paths = {Path(word) for word in entry.command if Path(word).is_relative_to(SOURCES)}
            given |= paths or {SOURCES / "python"}  # the default, from pyproject.toml
    mark = r"\bmark\.exhaustive" if exhaustive else ""
    files = [file for file in SOURCES.rglob("test_*.py") if re.search(mark, file.read_text())]
    assert files
    assert [file for file in files if not {file, file.parent} & given] == []


def test_tests_are_disabled_only_on_a_loader_without_layers() -> None:
    """CMake judges by the loader's file. This asks the dynamic linker whether a layer is loaded."""
    layer = BUILT_TESTS / "libdiscrete_card.so"
    log = subprocess.run(
        BUILT_TESTS / "own-profile",
        env=os.environ | {"OPENCL_LAYERS": str(layer), "LD_DEBUG": "files"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    disabled = [entry.name for entry in list_entries() if entry.is_disabled]
    assert bool(disabled) == (f"calling init: {layer}" not in log), disabled


@pytest.mark.parametrize(("own", "other"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_the_quick_suite_is_in_the_devices_own_profile(own: str, other: str) -> None:
    """TALWEG_PROFILE stands in for a device of that kind."""
    slow = {entry.name: "slow" in entry.labels for entry in list_entries(TALWEG_PROFILE=own)}
    twins = [name.removesuffix(".cpu") for name in slow if name.endswith(".cpu")]
    assert "rules" in twins and slow[f"rules.{other}"]
    assert [name for name in twins if slow[f"{name}.{own}"]] == []
    if own == "gpu":
        assert [name for name in twins if not slow[f"{name}.cpu"]] == []
