"""Lists the devices, and tests every rule and format on one against a reference on the host.

Paste the whole output into a bug report. The exit status is 1 if a check fails.
"""

import argparse
import platform
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from ._c import LIBRARY


def main() -> int:
    parser = argparse.ArgumentParser("python -m talweg", description=__doc__)
    parser.add_argument(
        "--device",
        help="gpu, cpu, an index or part of a name (default: TALWEG_DEVICE, else the best GPU)",
    )
    parser.add_argument("--all", action="store_true", help="test each rule in each format")
    given = parser.parse_args()
    program = Path(LIBRARY).absolute().with_name("talweg-check")
    if not program.exists():
        sys.exit(f"{program} is missing; build that target, or unset TALWEG_LIBRARY")

    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    sys.stdout.flush()
    command = [str(program), "all" if given.all else "some"]
    # In a process of its own, even a driver that crashes leaves a report.
    status = subprocess.call(command if given.device is None else [*command, given.device])
    if status < 0:
        print(f"FAILED: the check was ended by a signal: {signal.strsignal(-status)}")
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main())
