"""Rebuilds everything that is derived from the logs and the vault."""

from ledger.access import Principal
from ledger.analytics import projections
from ledger.ledger import Ledger
from ledger.services.progress import ProgressReporter, no_progress
from ledger.store.rebuild import rebuild_state


def rebuild_ledger(ledger: Ledger, principal: Principal, progress: ProgressReporter = no_progress) -> int:
    """Rebuilds the fold's state, the admin log's index and this host's projections.

    Consumers wait during the first two. Returns the number of entries in the logs.
    """
    principal.require("operate", None)
    with progress("Reading the logs", None), ledger.database.writing() as connection:
        rebuild_state(connection)
    with progress("Indexing", sum(ledger.sizes().values())) as advance:
        projections.rebuild(ledger, advance)
    return sum(ledger.sizes().values())
