"""What an entity's evidence pack would hold, counted from the projections without making the pack."""

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.model import Figure, Report


def pack_summary(reader: LedgerReader, filters: Filters, entity: str) -> Report:
    """The count follows the rule in `cacheledger.core.packs.disclosure`."""
    reader.viewer.check(entity)
    filters = Filters(filters.period, (entity,))
    sources = (
        f"hits WHERE {filters.where('entity')}",
        f"decisions WHERE {filters.where('entity')}",
        f"stores WHERE {filters.where('owner')}",
        f"evictions WHERE {filters.where('owner')}",
        f"reuses WHERE {filters.where('consumer', 'if(exposure, owner, NULL)')}",
    )
    entries = sum(reader.row(f"SELECT count(*) AS n FROM {each}", filters)["n"] for each in sources)
    definition = "The entity's requests and reuses, and the stores, exposures and evictions of its data."
    figure = Figure("entries", "Events in the pack", entries, "count", definition)
    return Report("Evidence pack", coverage(reader, filters), [figure])
