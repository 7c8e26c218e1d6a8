"""The approved public prompts, and whether the engines have acknowledged each approval or removal."""

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.controls import STATE_LABELS
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.services.controls.acknowledgements import AcknowledgementIndex, least_advanced_state
from ledger.services.controls.history import read_history

_COLUMNS = (
    Column("id", "Number", "id", "Its id: the index of its approval in the admin log."),
    Column("name", "Name"),
    Column("kind", "Kind", "text", "A text, or a tool set."),
    Column("length", "Length", "count", "A text's characters, not counting white space, or a set's tools."),
    Column("digest", "Fingerprint", "id", "Its SHA-256. The ledger does not keep the content.", detail=True),
    Column("approved_ms", "Approved", "time"),
    Column("author", "Approved by"),
    Column("reason", "Reason"),
    Column("removed_ms", "Withdrawn", "time"),
    Column("removed_by", "Withdrawn by", detail=True),
    Column(
        "status",
        "On engines",
        definition="Whether the engines have acknowledged its approval or, once withdrawn, its withdrawal. "
        "An engine that only observes labels requests by both, but acknowledges neither.",
    ),
    Column("state", "State code", detail=True),
)


def public_prompts(reader: LedgerReader, page: Page = FIRST_PAGE) -> Report:
    """Approvals in force first, each group newest first. Only a viewer of all entities sees who and why."""
    history, sees_all = read_history(reader.ledger), reader.viewer.entities is None
    removals = history.removed_prompts
    approvals = sorted(history.public_prompts, key=lambda each: (each.entry in removals, -each.entry))
    if not sees_all:  # What was approved by mistake may be another entity's.
        approvals = [each for each in approvals if each.entry not in removals]
    acknowledgements = AcknowledgementIndex(reader)
    rows = []
    for approval in approvals[page.offset : page.offset + page.size]:
        action, removal = approval.act, removals.get(approval.entry)
        state = least_advanced_state(acknowledgements.action_progress((removal or approval).entry, None))
        rows.append(
            {
                "id": approval.entry,
                "name": action.name,
                "kind": "tools" if action.tools else "text",
                "length": action.length,
                "digest": action.digest,
                "approved_ms": approval.at,
                "author": approval.author if sees_all else None,
                "reason": action.reason if sees_all else None,
                "removed_ms": removal and removal.at,
                "removed_by": removal and removal.author,
                "status": STATE_LABELS[state],
                "state": state,
            }
        )
    approved = sum(each.entry not in removals for each in approvals)
    figures = [Figure("approved", "Approved", approved, "count", "Texts and tool sets that are public now.")]
    table = Table("prompts", "Prompts", _COLUMNS, rows, "No prompt has been approved.", page, len(approvals))
    return Report("Public prompts", coverage(reader), figures, [table])
