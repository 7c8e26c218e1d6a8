"""`python -m cacheledger` runs the command, which lives in `cacheledger_app`."""

import runpy
import sys
from pathlib import Path

# Python puts the working directory first on the path, where a user's `ingest.py` would hide our package.
if not sys.flags.safe_path and Path(sys.path[0]).resolve() != Path(__file__).resolve().parents[1]:
    del sys.path[0]

runpy.run_module("cacheledger_app", run_name="__main__")
