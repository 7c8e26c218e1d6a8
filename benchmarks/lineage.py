"""Lineage on ten million generated events, as a running dashboard asks for it: a new reader each time."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.big import big_home
from ledger.ledger import Ledger
from ledger.reading.reader import Reader
from ledger.reports.engineering.lineage import lineage
from ledger.reports.engineering.miss_causes import receipt_of, sought

REQUESTS = 30
_Row = dict[str, Any]


def run(_: Path) -> None:
    with Ledger(big_home()) as ledger:
        with Reader(ledger) as reader:
            some = reader.rows(
                f"SELECT request, request_id FROM private ORDER BY hash(request) LIMIT {REQUESTS}"
            )
            some = [row | {"receipt": receipt_of(reader, row["request"])} for row in some]
            [popular] = reader.rows(
                "SELECT writer AS request, count(*) AS reuses FROM reuses GROUP BY 1 ORDER BY 2 DESC LIMIT 1"
            )
        _time(ledger, "by handle", some, lambda reader, row: lineage(reader, row["request"]))
        _time(ledger, "by request id", some, lambda reader, row: lineage(reader, row["request_id"]))
        name = f"with {popular['reuses']:,} later reuses"
        _time(ledger, name, [popular] * 5, lambda reader, row: lineage(reader, row["request"]))
        # The generated hits carry no causes, so lineage itself never makes this search.
        for name, segment in (("a prefix that nobody had", 2), ("a prefix that everybody had", 1)):
            rows = [row | {"segment": segment} for row in some[:10]]
            _time(ledger, f"the search for {name}", rows, _search)


def _search(reader: Reader, row: _Row) -> object:
    return sought(reader, row["request"], row["receipt"], row["segment"])


def _time(ledger: Ledger, name: str, rows: Sequence[_Row], ask: Callable[[Reader, _Row], object]) -> None:
    walls, processors = [], []
    for row in rows:
        wall, processor = time.perf_counter(), time.process_time()
        with Reader(ledger) as reader:
            ask(reader, row)
        walls.append((time.perf_counter() - wall) * 1e3)
        processors.append((time.process_time() - processor) * 1e3)
    print(
        f"{name}: processor {statistics.median(processors):.0f} ms (slowest {max(processors):.0f}), "
        f"wall {statistics.median(walls):.0f} ms (slowest {max(walls):.0f})",
        flush=True,
    )
