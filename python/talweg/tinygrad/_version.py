"""tinygrad's private names change with each release, so only tested releases are accepted."""

from importlib import metadata

TESTED = "0.14.0"

try:
    _found = f"tinygrad {metadata.version('tinygrad')}"
except metadata.PackageNotFoundError:
    _found = "none"
if _found != f"tinygrad {TESTED}":
    raise ImportError(
        f"talweg.tinygrad needs tinygrad {TESTED}, and found {_found}; "
        f"run: pip install tinygrad=={TESTED}"
    )
