"""The API keys, and whether the engines have acknowledged each one's creation or revocation."""

from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import LedgerReader
from ledger.reports.controls import STATE_LABELS
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.services.controls.acknowledgements import AcknowledgementIndex, least_advanced_state
from ledger.services.controls.history import read_history

_COLUMNS = (
    Column("id", "Number", "id", "Its id: the index of its creation in the admin log. It is not the key."),
    Column("name", "Name"),
    Column("entity", "Entity"),
    Column("project", "Project"),
    Column("gateway", "Gateway"),
    Column("created_ms", "Created", "time"),
    Column("author", "Created by"),
    Column("last_used_ms", "Last used", "time", "Its latest recorded request. Not known for a gateway."),
    Column("revoked_ms", "Revoked", "time"),
    Column("revoked_by", "Revoked by", detail=True),
    Column(
        "status",
        "On engines",
        definition="Whether the engines have acknowledged its creation or, once revoked, its revocation. "
        "An engine that only observes applies both, but acknowledges neither.",
    ),
    Column("state", "State code", detail=True),
)


def api_keys(reader: LedgerReader, page: Page = FIRST_PAGE) -> Report:
    """Active keys first, each group newest first. A limited viewer sees no gateway's key."""
    history, limit = read_history(reader.ledger), reader.viewer.entities
    keys = [each for each in history.api_keys if limit is None or each.act.aim.entity in limit]
    keys.sort(key=lambda each: (each.entry in history.revoked_keys, -each.entry))
    acknowledgements = AcknowledgementIndex(reader)
    used = f"SELECT api_key, max(last_ms) AS at FROM {roll_up_sql('api_keys')} GROUP BY api_key"
    last_used = {row["api_key"]: row["at"] for row in reader.rows(used)}
    rows = []
    for key in keys[page.offset : page.offset + page.size]:
        revoked = history.revoked_keys.get(key.entry)
        state = least_advanced_state(acknowledgements.action_progress((revoked or key).entry, None))
        rows.append(
            {
                "id": key.entry,
                "name": key.act.name,
                "entity": key.act.aim.entity,
                "project": key.act.aim.project,
                "gateway": key.act.gateway,
                "created_ms": key.at,
                "author": key.author,
                "last_used_ms": last_used.get(str(key.entry)),
                "revoked_ms": revoked and revoked.at,
                "revoked_by": revoked and revoked.author,
                "status": STATE_LABELS[state],
                "state": state,
            }
        )
    active = sum(each.entry not in history.revoked_keys for each in keys)
    figures = [
        Figure("active", "Active keys", active),
        Figure("revoked", "Revoked keys", len(keys) - active),
    ]
    table = Table("keys", "Keys", _COLUMNS, rows, "No API key has been created.", page, len(keys))
    return Report("API keys", coverage(reader), figures, [table])
