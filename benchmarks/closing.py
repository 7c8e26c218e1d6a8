"""Times `cacheledger close` on a month of ten million generated events, for each cost-sharing method."""

import shutil
from decimal import Decimal
from pathlib import Path

from benchmarks import workload
from benchmarks.ingest import run_in_subprocess
from benchmarks.large_ledger import large_ledger_home
from cacheledger.core.money.rates import Rate, RatesLoaded
from cacheledger.core.times import Period, parse_time_zone
from cacheledger.home import Home
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.closing.draft import month_at

PRICES = {"input": "3", "cache_write": "3.75", "cache_read": "0.3", "output": "12", "storage": "0.02"}


def run(scratch: Path) -> None:
    """Closes a copy each time, since a close is final. It also closes the next month, which is empty."""
    next_month = month_at(Period.month(workload.MONTH, parse_time_zone("UTC")).end, "UTC")
    for sharing in ("writer", "pro-rata", "central"):
        folder = shutil.copytree(large_ledger_home().folder, scratch / sharing)
        with Ledger(Home(folder)) as ledger:
            with LedgerReader(ledger, EVERYONE) as reader:
                models = [row["model"] for row in reader.rows("SELECT DISTINCT model FROM hits")]
            prices = {meter: Decimal(price) for meter, price in PRICES.items()}
            rates = tuple(Rate(model=model, currency="USD", **prices) for model in models)
            ledger.record(RatesLoaded(rates, "generated"), "benchmark")
        _measure_close(folder, workload.MONTH, sharing)
        if sharing == "writer":
            _measure_close(folder, next_month, sharing)
        shutil.rmtree(folder)


def _measure_close(folder: Path, month: str, sharing: str) -> None:
    flags = ["--zone", "UTC", "--sharing", sharing, "--gpu-bill", "100000 USD"]
    usage = run_in_subprocess("cacheledger", "close", month, *flags, "--home", str(folder))
    print(
        f"{month}, {sharing}: {usage.seconds:.1f} s, {usage.processor_seconds:.1f} processor seconds, "
        f"peak memory {usage.peak_bytes / 1e6:.0f} MB",
        flush=True,
    )
