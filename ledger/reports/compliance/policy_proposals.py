"""The proposed changes of policy, and what one of them changes."""

from cacheledger.core.errors import NotFound
from cacheledger.core.policy.model import Policy
from cacheledger.core.policy.parser import parse_policy
from ledger.access import Principal
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.policy_rules import fingerprint, policy_changes, version_name
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.policy_actions import PolicyApproved
from ledger.services.policy_proposals import PolicyProposal, list_proposals

_COLUMNS = (
    Column("proposal", "Proposal", "id", "The index of its entry in the admin log."),
    Column(
        "status",
        "Status",
        definition="An outdated proposal cannot be approved, because another version came after it was made.",
    ),
    Column("author", "Proposed by"),
    Column("proposed_ms", "Proposed", "time"),
    Column("reason", "Reason"),
    Column("based_on", "Based on version", "id", detail=True),
    Column("decided_by", "Decided by"),
    Column("decided_ms", "Decided", "time", detail=True),
    Column("decision_reason", "Reason for the decision"),
    Column("version", "Became version", "id"),
)


def policy_proposals(reader: LedgerReader, principal: Principal, proposal: int | None = None) -> Report:
    """Newest first. A proposal concerns every entity, so a limited viewer sees none."""
    sees_all = reader.viewer.entities is None
    proposals = list_proposals(reader.ledger, principal) if sees_all else []
    if proposal is None:
        empty = "No change has been proposed." if sees_all else "Proposals concern every entity."
        table = Table("proposals", "Proposals", _COLUMNS, list(map(_row, proposals)), empty)
        waiting = Figure(
            "waiting", "Waiting for approval", sum(each.status == "waiting" for each in proposals)
        )
        return Report("Policy proposals", coverage(reader), [waiting], [table], counts_events=False)
    found = next((each for each in proposals if each.id == proposal), None)
    if found is None:
        raise NotFound(f"there is no proposal {proposal}")
    action = found.action
    policy, effective = parse_policy(action.text, found.source)
    base = next(
        (each.policy for each in reader.policies.versions if each.version == action.based_on), Policy()
    )
    figures = [
        Figure("at_once", "In force on approval", action.at_once, "flag"),
        Figure(
            "effective_ms",
            "In force from",
            None if action.at_once else effective,
            "time",
            detail=action.at_once,
        ),
    ]
    tables = [Table("proposals", "Proposal", _COLUMNS, [_row(found)]), policy_changes(reader, base, policy)]
    subject = {
        "Proposal": f"{proposal} (fingerprint {fingerprint(policy)})",
        "Compared with": version_name(action.based_on),
    }
    return Report("Policy proposal", coverage(reader), figures, tables, subject=subject, counts_events=False)


def _row(proposal: PolicyProposal) -> dict[str, object]:
    decision = proposal.decision
    decided = decision.act if decision else None
    return {
        "proposal": proposal.id,
        "status": proposal.status,
        "author": proposal.author,
        "proposed_ms": proposal.proposed_ms,
        "reason": proposal.action.reason,
        "based_on": proposal.action.based_on,
        "decided_by": decision and decision.author,
        "decided_ms": decision and decision.at,
        "decision_reason": getattr(decided, "reason", None),
        "version": decided.version if isinstance(decided, PolicyApproved) else None,
    }
