"""The service that lets personal data be reused again after it reached an exposure limit."""

from typing import NamedTuple

from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.actions import Revalidated
from ledger.services.controls.active import active_switches
from ledger.services.controls.changes import end_switch
from ledger.services.controls.publisher import try_to_publish
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.resolver import ResolvedTarget, identify_target
from ledger.services.controls.subjects import require_one_subject
from ledger.services.controls.targets import TargetSelection, to_logged_target
from ledger.services.transaction import admin_transaction


class RevalidationResult(NamedTuple):
    entry: int
    ended_switches: list[int]
    switches_needing_consent: list[int]
    publish_error: str | None


def check_revalidation(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    *,
    person: str | None = None,
    document: str | None = None,
    exact: bool = False,
) -> ResolvedTarget:
    """Returns the target that `revalidate` would use, or raises as it would. Nothing is changed."""
    principal.require("operate", None)
    require_one_subject(person, document)
    selection = TargetSelection(entity=entity, person=person, document=document)
    return identify_target(ledger, principal, principal.viewer("operate"), selection, exact=exact)


def revalidate(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    reason: str,
    *,
    person: str | None = None,
    document: str | None = None,
    consent: bool = False,
    exact: bool = False,
) -> RevalidationResult:
    """Restarts the exposure count of a person or a document, and ends the switches that it triggered.

    A switch whose limit asks for consent ends only if `consent` is given.
    """
    target = check_revalidation(
        ledger, principal, entity, person=person, document=document, exact=exact
    ).target
    ended, needing_consent = [], []
    with admin_transaction(ledger, principal) as transaction:
        subject = to_logged_target(transaction.connection, target)
        action = Revalidated(aim=subject, basis="consent" if consent else "revalidation")
        entry = record_with_reason(transaction, action, reason)
        for switch in active_switches(transaction.connection):
            needs = switch.act.trip.needs if switch.act.trip else None
            if needs is None or set(switch.act.aim.holders).isdisjoint(subject.holders):
                continue
            if needs == "consent" and not consent:
                needing_consent.append(switch.entry)
            else:
                end_switch(transaction, switch, reason)
                ended.append(switch.entry)
    return RevalidationResult(entry, ended, needing_consent, try_to_publish(ledger))
