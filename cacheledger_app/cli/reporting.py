"""Opens the ledger for a command that runs a report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cacheledger_app.cli.options import open_ledger
from ledger.access import EVERYONE

if TYPE_CHECKING:
    from ledger.analytics.reader import LedgerReader


@contextmanager
def open_reader(home: Path | None) -> Iterator["LedgerReader"]:
    """Updates the projections, showing progress, and opens a reader of every entity."""
    from cacheledger_app.cli.progress import progress_bar
    from ledger.analytics.projections import catch_up
    from ledger.analytics.reader import LedgerReader

    with open_ledger(home) as ledger:
        with progress_bar("Indexing", sum(ledger.sizes().values())) as advance:
            catch_up(ledger, progress=advance)
        with LedgerReader(ledger, EVERYONE) as reader:
            yield reader
