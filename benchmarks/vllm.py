"""The plugin's cost in vLLM's scheduler, for a cold request of 4,096 tokens.

The measuring is done by `benchmarks.in_vllm`, under the Python of vLLM's environment.
"""

import subprocess
from pathlib import Path

from cacheledger.home import Home
from ingest.consumer.pipeline import drain_spool
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from tests.support import vllm
from tests.support.servers import wait_until

REQUESTS = 220


def run(scratch: Path) -> None:
    if not vllm.installed():
        print(f"skipped, since vLLM is not installed: {vllm.HOW_TO_GET}")
        return
    environment = vllm.environment(
        CACHELEDGER_HOME=scratch, CACHELEDGER_ENGINE="bench", VLLM_LOGGING_LEVEL="ERROR"
    )
    command = [vllm.PYTHON, "-W", "ignore", "-m", "benchmarks.in_vllm", str(REQUESTS)]
    subprocess.run(command, env=environment, check=True)
    with Ledger(Home(scratch)) as ledger:
        wait_until(lambda: _count(ledger, "hits") == 2 * REQUESTS, "the hits of both modes", 20)
        counts = ", ".join(f"{_count(ledger, table):,} {table}" for table in ("hits", "stores", "evictions"))
    print(f"the trackers recorded every request: {counts}")


def _count(ledger: Ledger, table: str) -> int:
    drain_spool(ledger, ledger.home.spool)
    with LedgerReader(ledger, EVERYONE) as reader:
        return int(reader.rows(f"SELECT count(*) AS n FROM {table}")[0]["n"])
