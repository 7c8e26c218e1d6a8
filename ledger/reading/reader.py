"""An import path of version 0.1.0. New code uses `ledger.analytics.reader.LedgerReader`."""

from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger

__all__ = ["Filters", "Reader", "Viewer"]


class Reader(LedgerReader):
    """A reader that sees every entity unless it is given a viewer, as in version 0.1.0."""

    def __init__(self, ledger: Ledger, viewer: Viewer = EVERYONE, *, wait: bool = True) -> None:
        super().__init__(ledger, viewer, wait=wait)
