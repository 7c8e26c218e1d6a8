"""The residency report: where the ledger itself is hosted, and whose events it holds."""

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.residency import CERTAINTIES, EXPLANATIONS, residency_intervals
from ledger.reports.model import Column, Figure, Report, Table

_COLUMNS = (
    Column("entity", "Entity"),
    Column("entity_place", "Entity's jurisdiction"),
    Column("ledger_place", "Ledger's jurisdiction", "text", "As the policy of the time declares it."),
    Column(
        "state",
        "Status",
        "text",
        "In the same jurisdiction, permitted, after expiry, no permission, or unknown.",
    ),
    Column("permission", "Permission", "text", "The one relied on, or the one that had expired."),
    Column("basis", "Basis", "text", "The permission's legal basis, in the policy's own words.", detail=True),
    Column("valid_until", "Valid until", "id", "The permission's last day in UTC. Empty if it has no end."),
    Column("since_ms", "Since", "time", "From the entity's first event, or the start of the period."),
    Column("until_ms", "Until", "time", "Empty where it still holds at the period's end."),
)


def residency(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    rows = residency_intervals(reader, filters, reader.policies)
    site = reader.policies.at(min(filters.period.end - 1, reader.now)).policy.ledger
    violating, unknown = (
        len({row["entity"] for row in rows if CERTAINTIES.get(row["state"]) == each}) for each in EXPLANATIONS
    )
    figures = [
        Figure(
            "ledger_place", "The ledger's jurisdiction", site.jurisdiction, "text", "As the policy declares."
        ),
        Figure(
            "sensitivity",
            "Its records count as",
            site.sensitivity,
            "text",
            "The sensitivity that the policy gives them.",
        ),
        Figure(
            "violations",
            "Entities held without permission",
            violating if violating or site.jurisdiction else None,
            "count",
            "Entities whose events were held without permission at any time in the period.",
        ),
        Figure(
            "unknowns",
            "Entities of unknown jurisdiction",
            unknown,
            "count",
            "Entities whose jurisdiction is unknown. Events with no entity count as one.",
        ),
    ]
    notes = ["Holding an entity's records abroad needs a permission for as long as the ledger keeps them."]
    if site.jurisdiction is None:
        notes.insert(
            0, "The policy does not say in which jurisdiction the ledger is hosted. Add that to the policy."
        )
    covered = coverage(reader, filters)
    table = Table(
        "holdings", "Whose records it holds", _COLUMNS, rows, covered.empty_message("events of entities")
    )
    return Report("The ledger's residency", covered, figures, [table], notes)
