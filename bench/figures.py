"""How the benchmark's tables and charts write their numbers, and the tables in Markdown."""

from typing import Any

Results = dict[str, Any]  # the report, or a part of it


def digits(value: float) -> str:
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{digits(seconds * scale)} {unit}"


def table(heading: str, alignment: str, rows: list[list[str]]) -> str:
    lines = [heading, alignment, *(" | ".join(row) for row in rows)]
    return "".join(f"| {line} |\n" for line in lines) if rows else ""
