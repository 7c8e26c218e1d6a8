"""Times `cacheledger --help`, compared with Python's own start-up."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import wall_seconds

ROUNDS = 21


def run(scratch: Path) -> None:
    # Allow bytecode even if this environment disables it, since an installed package has it.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch)}
    start = partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
    show_help = partial(start, [Path(sys.executable).with_name("cacheledger"), "--help"])
    bare_python = partial(start, [sys.executable, "-c", "pass"])
    show_help()
    help_s, python_s = map(
        median,
        zip(*((wall_seconds(show_help), wall_seconds(bare_python)) for _ in range(ROUNDS)), strict=True),
    )
    print(f"--help: {help_s:.3f} s, the median of {ROUNDS} (target: under 0.3 s)")
    print(f"{help_s / python_s:.1f}x the {python_s:.3f} s that Python takes to start")
