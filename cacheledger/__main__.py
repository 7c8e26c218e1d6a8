"""`python -m cacheledger` runs the command, which lives in `cacheledger_app`."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn


def explain_slim_wheel() -> NoReturn:
    """Stands in for the command in the slim wheel."""
    sys.exit(
        "cacheledger: this is the slim wheel, which has the plugin and the client but no commands. Run the "
        "command on the ledger's host, or install the full package here, which replaces this one."
    )


if __name__ == "__main__":
    # Python puts the working directory first on the path, where a user's `ingest.py` would hide our package.
    if not sys.flags.safe_path and Path(sys.path[0]).resolve() != Path(__file__).resolve().parents[1]:
        del sys.path[0]
    if find_spec("cacheledger_app") is None:
        explain_slim_wheel()
    runpy.run_module("cacheledger_app", run_name="__main__")
