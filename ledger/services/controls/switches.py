"""The services that pause reuse for a target, and resume it."""

from cacheledger.core.errors import NotFound
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.active import active_switches
from ledger.services.controls.changes import add_switch, end_switch
from ledger.services.controls.publisher import ControlResult, try_to_publish
from ledger.services.controls.resolver import ResolvedTarget, identify_target
from ledger.services.controls.targets import TargetSelection, require_target_or_everything
from ledger.services.transaction import admin_transaction


def check_pause(
    ledger: Ledger,
    principal: Principal,
    selection: TargetSelection,
    *,
    everything: bool = False,
    exact: bool = False,
) -> ResolvedTarget:
    """Returns the target that `pause_reuse` would use, or raises as it would. Nothing is changed."""
    require_target_or_everything(selection, everything)
    return identify_target(ledger, principal, principal.viewer("operate"), selection, exact=exact)


def pause_reuse(
    ledger: Ledger,
    principal: Principal,
    selection: TargetSelection,
    reason: str,
    *,
    everything: bool = False,
    exact: bool = False,
) -> ControlResult:
    """Stops engines reusing and storing the selected segments. The result's entry is the switch's id."""
    target = check_pause(ledger, principal, selection, everything=everything, exact=exact).target
    with admin_transaction(ledger, principal) as transaction:
        switch = add_switch(transaction, target, reason)
    return ControlResult(switch, try_to_publish(ledger))


def resume_reuse(ledger: Ledger, principal: Principal, switch: int, reason: str) -> ControlResult:
    """Ends a switch. The result's entry is the action that ended it, which engines acknowledge in turn."""
    operable = principal.viewer("operate")
    with admin_transaction(ledger, principal) as transaction:
        found = next((each for each in active_switches(transaction.connection) if each.entry == switch), None)
        if found is None:
            raise NotFound(f"no pause {switch} is in force; reuse may have been resumed already")
        operable.check(found.act.aim.entity)
        entry = end_switch(transaction, found, reason)
    return ControlResult(entry, try_to_publish(ledger))


def resumable_switches(ledger: Ledger, principal: Principal) -> set[int]:
    """The ids of the active switches that this principal may end."""
    entities = principal.viewer("operate").entities
    with ledger.database.reading() as connection:
        switches = active_switches(connection)
    return {each.entry for each in switches if entities is None or each.act.aim.entity in entities}
