"""The services that purge cached state, flush a whole cache, and abandon a purge."""

from cacheledger.core.errors import BadInput
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.active import open_purges
from ledger.services.controls.changes import add_purge, close_purge
from ledger.services.controls.publisher import ControlResult, try_to_publish
from ledger.services.controls.resolver import ResolvedTarget, identify_target
from ledger.services.controls.targets import TargetSelection, require_target_or_everything
from ledger.services.transaction import admin_transaction


def check_purge(
    ledger: Ledger, principal: Principal, selection: TargetSelection, *, exact: bool = False
) -> ResolvedTarget:
    """Returns the target that `purge_cache` would use, or raises as it would. Nothing is changed."""
    if selection == TargetSelection():
        raise BadInput("say what to purge, such as an entity or a person; a flush empties the whole cache")
    return identify_target(ledger, principal, principal.viewer("operate"), selection, exact=exact)


def purge_cache(
    ledger: Ledger, principal: Principal, selection: TargetSelection, reason: str, *, exact: bool = False
) -> ControlResult:
    """Has engines make the selected state unreachable and evict it. The result's entry is the purge's id."""
    target = check_purge(ledger, principal, selection, exact=exact).target
    with admin_transaction(ledger, principal) as transaction:
        purge = add_purge(transaction, target, reason)
    return ControlResult(purge, try_to_publish(ledger))


def check_flush(
    ledger: Ledger, principal: Principal, engine: str | None, *, everything: bool = False, exact: bool = False
) -> ResolvedTarget:
    """Returns the target that `flush_cache` would use, or raises as it would. Nothing is changed."""
    selection = TargetSelection(engine=engine)
    require_target_or_everything(selection, everything)
    return identify_target(ledger, principal, principal.viewer("operate"), selection, exact=exact)


def flush_cache(
    ledger: Ledger,
    principal: Principal,
    engine: str | None,
    reason: str,
    *,
    everything: bool = False,
    exact: bool = False,
) -> ControlResult:
    """Purges the whole cache of one engine, or of every engine. The result's entry is the purge's id."""
    target = check_flush(ledger, principal, engine, everything=everything, exact=exact).target
    with admin_transaction(ledger, principal) as transaction:
        purge = add_purge(transaction, target, reason, flush=True)
    return ControlResult(purge, try_to_publish(ledger))


def abandonable_purges(ledger: Ledger, principal: Principal) -> set[int]:
    """The ids of the open purges."""
    principal.require("operate", None)
    with ledger.database.reading() as connection:
        return {each.entry for each in open_purges(connection)}


def abandon_purge(ledger: Ledger, principal: Principal, purge: int, reason: str) -> ControlResult:
    """Closes a purge that some engine will never report. The result's entry is the purge's id."""
    principal.require("operate", None)
    with admin_transaction(ledger, principal) as transaction:
        close_purge(transaction, purge, reason, abandoned=True)
    return ControlResult(purge, try_to_publish(ledger))
