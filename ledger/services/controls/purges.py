"""The services that purge cached state, flush a whole cache, and abandon a purge."""

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.changes import add_purge, close_purge
from ledger.services.controls.publisher import ControlResult, try_to_publish
from ledger.services.controls.targets import TargetSelection, require_target_or_everything, resolve_target
from ledger.services.transaction import admin_transaction


def check_purge(ledger: Ledger, principal: Principal, selection: TargetSelection) -> ControlTarget:
    """Returns the target that `purge_cache` would use, or raises as it would. Nothing is recorded."""
    if selection == TargetSelection():
        raise BadInput("say what to purge, such as an entity or a person; a flush empties the whole cache")
    principal.require("operate", selection.entity)
    return resolve_target(ledger, selection)


def purge_cache(
    ledger: Ledger, principal: Principal, selection: TargetSelection, reason: str
) -> ControlResult:
    """Has engines make the selected state unreachable and evict it. The result's entry is the purge's id."""
    target = check_purge(ledger, principal, selection)
    with admin_transaction(ledger, principal) as transaction:
        purge = add_purge(transaction, target, reason)
    return ControlResult(purge, try_to_publish(ledger))


def check_flush(
    ledger: Ledger, principal: Principal, engine: str | None, *, everything: bool = False
) -> ControlTarget:
    """Returns the target that `flush_cache` would use, or raises as it would. Nothing is recorded."""
    selection = TargetSelection(engine=engine)
    require_target_or_everything(selection, everything)
    principal.require("operate", None)
    return resolve_target(ledger, selection)


def flush_cache(
    ledger: Ledger, principal: Principal, engine: str | None, reason: str, *, everything: bool = False
) -> ControlResult:
    """Purges the whole cache of one engine, or of every engine. The result's entry is the purge's id."""
    target = check_flush(ledger, principal, engine, everything=everything)
    with admin_transaction(ledger, principal) as transaction:
        purge = add_purge(transaction, target, reason, flush=True)
    return ControlResult(purge, try_to_publish(ledger))


def abandon_purge(ledger: Ledger, principal: Principal, purge: int, reason: str) -> ControlResult:
    """Closes a purge that some engine will never report. The result's entry is the purge's id."""
    principal.require("operate", None)
    with admin_transaction(ledger, principal) as transaction:
        close_purge(transaction, purge, reason, abandoned=True)
    return ControlResult(purge, try_to_publish(ledger))
