"""A second person's approval: the services that propose a policy, and approve, reject or withdraw that."""

from typing import Literal, NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import BadInput, Forbidden, NotFound
from cacheledger.core.policy.changes import OutdatedPolicy
from ledger.access import Principal, person_behind
from ledger.ledger import Ledger
from ledger.services.policies import (
    ApplyPolicyResult,
    PolicyPreview,
    dated_text,
    preview_policy,
    publish_version,
)
from ledger.services.policy_actions import PolicyApproved, PolicyProposed, PolicyRejected, PolicyWithdrawn
from ledger.services.transaction import admin_transaction, validate_author, validate_reason
from ledger.store import admin_log
from ledger.store.admin_log import RecordedAction
from ledger.store.policy_versions import next_version, read_candidate

MAX_WAITING_PROPOSALS = 50

ProposalStatus = Literal["waiting", "outdated", "approved", "rejected", "withdrawn"]
"""A proposal is outdated if another version was applied after it was made."""
ProposalDecision = Literal["approve", "reject", "withdraw"]
_Decided = PolicyApproved | PolicyRejected | PolicyWithdrawn
_STATUSES: dict[type[_Decided], ProposalStatus] = {
    PolicyApproved: "approved",
    PolicyRejected: "rejected",
    PolicyWithdrawn: "withdrawn",
}


class PolicyProposal(NamedTuple):
    id: int
    author: str
    proposed_ms: int
    action: PolicyProposed
    status: ProposalStatus
    decision: RecordedAction[_Decided] | None

    @property
    def source(self) -> str:
        return f"proposal {self.id}"


def propose_policy(
    ledger: Ledger,
    principal: Principal,
    text: str,
    source: str,
    reason: str,
    *,
    based_on: int | None = None,
    at_once: bool = False,
) -> int:
    """Returns the proposal's id. With `at_once` it takes effect when approved, whatever the text's date."""
    preview = preview_policy(ledger, principal, text, source, based_on=based_on, at_once=at_once)
    action = PolicyProposed(text, preview.version - 1, validate_reason(reason), at_once)
    with admin_transaction(ledger, principal) as transaction:
        if (newest := admin_log.count(transaction.connection, PolicyApplied)) != action.based_on:
            raise OutdatedPolicy(action.based_on, newest)
        waiting = [each for each in _read_proposals(transaction.connection) if each.status == "waiting"]
        for each in waiting:
            if (each.action.text, each.action.at_once) == (text, at_once):
                raise BadInput(f"the same change is already waiting for approval, as {each.source}")
        if len(waiting) >= MAX_WAITING_PROPOSALS:
            raise BadInput(
                f"{MAX_WAITING_PROPOSALS} proposals are waiting, which is the limit; decide on one"
            )
        return transaction.record(action)


def list_proposals(ledger: Ledger, principal: Principal) -> list[PolicyProposal]:
    """Every proposal, newest first. Their texts concern every entity."""
    principal.require("compliance", None)
    with ledger.database.reading() as connection:
        return _read_proposals(connection)


def read_proposal(ledger: Ledger, principal: Principal, proposal: int) -> PolicyProposal:
    return _find(list_proposals(ledger, principal), proposal)


def check_decision(
    ledger: Ledger, principal: Principal, proposal: int, decision: ProposalDecision
) -> PolicyProposal:
    """Raises unless this principal may make that decision now. Nothing is recorded."""
    found = read_proposal(ledger, principal, proposal)
    _require_may_decide(found, validate_author(principal.author), decision)
    return found


def preview_approval(ledger: Ledger, principal: Principal, proposal: int) -> PolicyPreview:
    """What `approve_proposal` would do, or raises as it would."""
    found = check_decision(ledger, principal, proposal, "approve")
    action = found.action
    return preview_policy(
        ledger, principal, action.text, found.source, based_on=action.based_on, at_once=action.at_once
    )


def approve_proposal(ledger: Ledger, principal: Principal, proposal: int) -> ApplyPolicyResult:
    """Records the approval and the new version together, and sends that to the engines."""
    found = check_decision(ledger, principal, proposal, "approve")
    action, before, now = found.action, ledger.policies(), ledger.clock.now_ms()
    text = dated_text(action.text, found.source, now if action.at_once else None)
    candidate = read_candidate(text, found.source)
    with admin_transaction(ledger, principal) as transaction:
        connection = transaction.connection
        _require_may_decide(_find(_read_proposals(connection), proposal), transaction.author, "approve")
        applied = replace(next_version(connection, candidate, action.based_on, now), proposed_by=found.author)
        transaction.record(PolicyApproved(proposal, applied.version))
        transaction.record(applied)
    ledger.save_policy_file(applied)
    return publish_version(ledger, principal, applied.version, before, action.at_once)


def reject_proposal(ledger: Ledger, principal: Principal, proposal: int, reason: str) -> int:
    """Ends another person's proposal. Returns the rejection's entry."""
    principal.require("compliance", None)
    return _end(ledger, principal, "reject", PolicyRejected(proposal, validate_reason(reason)))


def withdraw_proposal(ledger: Ledger, principal: Principal, proposal: int, reason: str) -> int:
    """Ends a proposal of the principal's own. Returns the withdrawal's entry."""
    principal.require("compliance", None)
    return _end(ledger, principal, "withdraw", PolicyWithdrawn(proposal, validate_reason(reason)))


def is_proposer(proposal: PolicyProposal, author: str) -> bool:
    """Neither an API token nor another spelling of a name makes a second person."""
    first, second = (" ".join(person_behind(each).split()) for each in (proposal.author, author))
    return first == second


def _end(ledger: Ledger, principal: Principal, decision: ProposalDecision, action: _Decided) -> int:
    with admin_transaction(ledger, principal) as transaction:
        found = _find(_read_proposals(transaction.connection), action.proposal)
        _require_may_decide(found, transaction.author, decision)
        return transaction.record(action)


def _require_may_decide(proposal: PolicyProposal, author: str, decision: ProposalDecision) -> None:
    if proposal.decision:
        raise BadInput(f"{proposal.source} was already {proposal.status}, by {proposal.decision.author}")
    if decision == "withdraw" and not is_proposer(proposal, author):
        raise Forbidden(f"only {proposal.author} can withdraw {proposal.source}; you can reject it")
    if decision != "withdraw" and is_proposer(proposal, author):
        raise Forbidden(
            f"you made {proposal.source}, so another person must {decision} it; you can withdraw it"
        )


def _find(proposals: list[PolicyProposal], proposal: int) -> PolicyProposal:
    for each in proposals:
        if each.id == proposal:
            return each
    raise NotFound(f"there is no proposal {proposal}")


def _read_proposals(connection: Connection) -> list[PolicyProposal]:
    newest = admin_log.count(connection, PolicyApplied)
    decisions: dict[int, RecordedAction[_Decided]] = {
        each.act.proposal: each for kind in _STATUSES for each in admin_log.read(connection, kind)
    }
    proposals = []
    for entry, at, author, action in reversed(admin_log.read(connection, PolicyProposed)):
        status: ProposalStatus = "waiting" if action.based_on == newest else "outdated"
        if decision := decisions.get(entry):
            status = _STATUSES[type(decision.act)]
        proposals.append(PolicyProposal(entry, author, at, action, status, decision))
    return proposals
