"""Lineage on ten million generated events, as a running dashboard asks for it: a new reader each time."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.large_ledger import large_ledger_home
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.engineering.lineage import lineage
from ledger.reports.engineering.miss_causes import prompt_fingerprints, refine_misses

REQUESTS = 30
_Row = dict[str, Any]


def run(_: Path) -> None:
    with Ledger(large_ledger_home()) as ledger:
        with LedgerReader(ledger, EVERYONE) as reader:
            some = reader.rows(
                f"SELECT request, request_id FROM private ORDER BY hash(request) LIMIT {REQUESTS}"
            )
            some = [row | {"receipt": prompt_fingerprints(reader, row["request"])} for row in some]
            [popular] = reader.rows(
                "SELECT writer AS request, count(*) AS reuses FROM reuses GROUP BY 1 ORDER BY 2 DESC LIMIT 1"
            )
        _measure(ledger, "by handle", some, lambda reader, row: lineage(reader, row["request"]))
        _measure(ledger, "by request id", some, lambda reader, row: lineage(reader, row["request_id"]))
        name = f"with {popular['reuses']:,} later reuses"
        _measure(ledger, name, [popular] * 5, lambda reader, row: lineage(reader, row["request"]))
        # The generated hits carry no causes, so lineage itself never makes this search.
        for name, segment in (("a prefix that nobody had", 2), ("a prefix that everybody had", 1)):
            rows = [row | {"segment": segment} for row in some[:10]]
            _measure(ledger, f"the search for {name}", rows, _search)


def _search(reader: LedgerReader, row: _Row) -> object:
    return refine_misses(reader, row["request"], row["receipt"], row["segment"])


def _measure(
    ledger: Ledger, name: str, rows: Sequence[_Row], ask: Callable[[LedgerReader, _Row], object]
) -> None:
    walls, processors = [], []
    for row in rows:
        wall, processor = time.perf_counter(), time.process_time()
        with LedgerReader(ledger, EVERYONE) as reader:
            ask(reader, row)
        walls.append((time.perf_counter() - wall) * 1e3)
        processors.append((time.process_time() - processor) * 1e3)
    print(
        f"{name}: processor {statistics.median(processors):.0f} ms (slowest {max(processors):.0f}), "
        f"wall {statistics.median(walls):.0f} ms (slowest {max(walls):.0f})",
        flush=True,
    )
