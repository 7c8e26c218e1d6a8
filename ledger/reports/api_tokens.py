"""The tokens of the HTTP API."""

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.descriptions import entity_names
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.api_token_actions import ApiTokenIssued, ApiTokenRevoked
from ledger.services.api_tokens import is_within

ACTIVE = "Active"
_COLUMNS = (
    Column("id", "Number", "id", "The token's id, which the audit trail gives for each of its actions."),
    Column("name", "Name"),
    Column("status", "Status"),
    Column("rights", "Rights", definition="A signed-in issuer's token also loses any right that they lose."),
    Column("covers", "Covers", definition="The entities whose data it may see and act on."),
    Column("entities", "Entity ids", detail=True),
    Column("author", "Issued by"),
    Column("issued_ms", "Issued", "time", detail=True),
    Column("expires_ms", "Expires", "time"),
    Column("revoked_ms", "Revoked", "time", detail=True),
    Column("revoked_by", "Revoked by", detail=True),
    Column("reason", "Why it was revoked", detail=True),
)


def api_tokens(reader: LedgerReader) -> Report:
    """Active tokens first, each group newest first. A limited viewer sees those within their own entities."""
    names = entity_names(reader.policies)
    revocations = {each.act.token: each for each in reader.ledger.admin_actions(ApiTokenRevoked)}
    rows = []
    for entry, at, author, token in reversed(reader.ledger.admin_actions(ApiTokenIssued)):
        if not is_within(token.entities, reader.viewer):
            continue
        revoked = revocations.get(entry)
        rows.append(
            {
                "id": entry,
                "name": token.name,
                "status": "Revoked" if revoked else ACTIVE if reader.now < token.expires_at else "Expired",
                "rights": list(token.rights),
                "covers": "; ".join(names.get(each, each) for each in token.entities or ()) or "All entities",
                "entities": token.entities and list(token.entities),
                "author": author,
                "issued_ms": at,
                "expires_ms": token.expires_at,
                "revoked_ms": revoked and revoked.at,
                "revoked_by": revoked and revoked.author,
                "reason": revoked and revoked.act.reason,
            }
        )
    rows.sort(key=lambda row: row["status"] != ACTIVE)
    active = Figure("active", "Active tokens", sum(row["status"] == ACTIVE for row in rows))
    table = Table("tokens", "Tokens", _COLUMNS, rows, "No token has been issued.")
    return Report("API tokens", coverage(reader), [active], [table])
