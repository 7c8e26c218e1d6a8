"""Closes a month of ten million generated events, with the command, under each way of sharing."""

import resource
import shutil
from decimal import Decimal
from pathlib import Path

from benchmarks import workload
from benchmarks.big import big_home
from benchmarks.ingest import in_a_process
from ledger.closing.drafting import month_at
from ledger.core.money.rates import Rate, RatesLoaded
from ledger.core.times import Period, time_zone
from ledger.home import Home
from ledger.ledger import Ledger
from ledger.reading.reader import Reader

PRICES = {"input": "3", "cache_write": "3.75", "cache_read": "0.3", "output": "12", "storage": "0.02"}


def run(scratch: Path) -> None:
    """A close cannot be undone, so each is made on a copy. The month after it has nothing to correct."""
    following = month_at(Period.month(workload.MONTH, time_zone("UTC")).end, "UTC")
    for sharing in ("writer", "pro-rata", "central"):
        folder = shutil.copytree(big_home().folder, scratch / sharing)
        with Ledger(Home(folder)) as ledger:
            with Reader(ledger) as reader:
                models = [row["model"] for row in reader.rows("SELECT DISTINCT model FROM hits")]
            prices = {meter: Decimal(price) for meter, price in PRICES.items()}
            rates = tuple(Rate(model=model, currency="USD", **prices) for model in models)
            ledger.record(RatesLoaded(rates, "generated"), "benchmark")
        _close(folder, workload.MONTH, sharing)
        if sharing == "writer":
            _close(folder, following, sharing)
        shutil.rmtree(folder)


def _close(folder: Path, month: str, sharing: str) -> None:
    choices = ["--zone", "UTC", "--sharing", sharing, "--gpu-bill", "100000 USD"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    took = in_a_process("cacheledger", "close", month, *choices, "--home", str(folder))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    peak = f"peak memory {took.peak_bytes / 1e6:.0f} MB"
    print(f"{month}, {sharing}: {took.seconds:.1f} s, {cpu:.1f} processor seconds, {peak}", flush=True)
