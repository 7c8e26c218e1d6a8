"""Closes a month of ten million generated events, with the command, under each way of sharing."""

import shutil
from decimal import Decimal
from pathlib import Path

from benchmarks import workload
from benchmarks.big import big_home
from benchmarks.ingest import in_a_process
from ledger.core.money.rates import Rate, RatesLoaded
from ledger.home import Home
from ledger.ledger import Ledger
from ledger.reports.reader import Reader

PRICES = {"input": "3", "cache_write": "3.75", "cache_read": "0.3", "output": "12", "storage": "0.02"}


def run(scratch: Path) -> None:
    """A close cannot be undone, so each is made on a copy."""
    for sharing in ("writer", "pro-rata", "central"):
        folder = shutil.copytree(big_home().folder, scratch / sharing)
        with Ledger(Home(folder)) as ledger:
            with Reader(ledger) as reader:
                models = [row["model"] for row in reader.rows("SELECT DISTINCT model FROM hits")]
            prices = {meter: Decimal(price) for meter, price in PRICES.items()}
            rates = tuple(Rate(model=model, currency="USD", **prices) for model in models)
            ledger.record(RatesLoaded(rates, "generated"), "benchmark")
        choices = ["--zone", "UTC", "--sharing", sharing, "--gpu-bill", "100000 USD"]
        took = in_a_process("cacheledger", "close", workload.MONTH, *choices, "--home", str(folder))
        print(f"{sharing}: {took.seconds:.1f} s, peak memory {took.peak_bytes / 1e6:.0f} MB", flush=True)
        shutil.rmtree(folder)
