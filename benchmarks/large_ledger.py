"""A ledger of ten million generated events, for the benchmarks that read one.

It takes minutes to make, so one run shares it. Set BENCHMARK_LEDGER to a folder to keep it between runs.
"""

import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.ingest import consume_in_subprocess, new_home
from cacheledger.home import Home
from ledger.analytics import projections
from ledger.ledger import Ledger

EVENTS = 10_000_000

_scratch = cache(TemporaryDirectory)


@cache
def large_ledger_home() -> Home:
    """Returns the shared home, with current projections. Benchmarks may add admin actions, but no events."""
    folder = Path(os.environ.get("BENCHMARK_LEDGER") or _scratch().name)
    if not (folder / "ready").exists():
        home = new_home(folder)
        workload.fill_spool(home, EVENTS)
        consume_in_subprocess(home)
        (folder / "ready").touch()
    with Ledger(Home(folder)) as ledger:
        projections.catch_up(ledger)
    return ledger.home
