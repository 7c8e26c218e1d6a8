"""A ledger of ten million generated events, for the benchmarks that read one.

It takes minutes to make, so one run shares it. Set BENCHMARK_LEDGER to a folder to keep it between runs.
"""

import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.ingest import consume_in_a_process, new_home
from ledger import projections
from ledger.home import Home
from ledger.ledger import Ledger

EVENTS = 10_000_000

_scratch = cache(TemporaryDirectory)


@cache
def big_home() -> Home:
    """Its projections are current. A benchmark may add acts to it, and no events."""
    folder = Path(os.environ.get("BENCHMARK_LEDGER") or _scratch().name)
    if not (folder / "ready").exists():
        home = new_home(folder)
        workload.fill_spool(home, EVENTS)
        consume_in_a_process(home)
        (folder / "ready").touch()
    with Ledger(Home(folder)) as ledger:
        projections.catch_up(ledger)
    return ledger.home
