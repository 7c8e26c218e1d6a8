"""How long `cacheledger --help` takes, beside a Python that does nothing."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import wall_seconds

ROUNDS = 21


def run(scratch: Path) -> None:
    # An installed package has its bytecode, whatever this environment says.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch)}
    start = partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
    asked = partial(start, [Path(sys.executable).with_name("cacheledger"), "--help"])
    bare = partial(start, [sys.executable, "-c", "pass"])
    asked()
    ours, least = map(
        median, zip(*((wall_seconds(asked), wall_seconds(bare)) for _ in range(ROUNDS)), strict=True)
    )
    print(f"--help: {ours:.3f} s, the median of {ROUNDS} (target: under 0.3 s)")
    print(f"{ours / least:.1f}x the {least:.3f} s that Python takes to start")
