"""The service that retires a silent engine."""

from typing import NamedTuple

from cacheledger.core.errors import BadInput, NotFound
from ledger.access import EVERYONE, Principal
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.analytics.retirements import EngineRetired, events_sent
from ledger.ledger import Ledger
from ledger.services.controls.resolver import identify_target
from ledger.services.controls.targets import TargetSelection
from ledger.services.transaction import admin_transaction, validate_reason


class Retirement(NamedTuple):
    engine: str
    events: dict[int, int]
    """For each silent replica, by its number, how many events it has sent."""


def check_retirement(ledger: Ledger, principal: Principal, engine: str) -> Retirement:
    """Returns what `retire_engine` would retire, or raises as it would. Nothing is changed."""
    principal.require("operate", None)
    resolved = identify_target(ledger, principal, EVERYONE, TargetSelection(engine=engine), exact=True)
    engine = resolved.selection.engine or engine
    with LedgerReader(ledger, EVERYONE) as reader:
        replicas = coverage(reader).replicas
    own = [each for each in replicas if each.engine == engine]
    if not own:
        known = ", ".join(sorted({each.engine for each in replicas})) or "none"
        raise NotFound(f"there is no engine {engine!r}; the engines are: {known}")
    silent = [each.replica for each in own if each.state in ("silent", "never_heard")]
    if not silent:
        raise BadInput(f"no server of {engine} is silent, so there is nothing to retire")
    return Retirement(engine, {number: events_sent(reader.boots, engine, number) for number in silent})


def retire_engine(ledger: Ledger, principal: Principal, engine: str, reason: str) -> list[int]:
    """Stops waiting for each of the engine's replicas that is silent, and returns their numbers.

    The purges that waited only for them are then closed, and never shown as carried out there.
    """
    engine, events = check_retirement(ledger, principal, engine)
    with admin_transaction(ledger, principal) as transaction:
        transaction.record(EngineRetired(engine, events, validate_reason(reason)))
    return list(events)
