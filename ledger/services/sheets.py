"""Records the parsed rows of a sheet of rates, owners or budgets: all of them, or none."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from cacheledger.core.events import Tier
from cacheledger.core.money.budgets import (
    BudgetsLoaded,
    current_budgets,
    names_missing_from_policy,
    resolve_budget_names,
    validate_budget,
)
from cacheledger.core.money.owners import CostCentreMap, OwnersLoaded, resolve_owner_names
from cacheledger.core.money.rates import RateBook, RatesLoaded, validate_rate
from cacheledger.core.policy.model import Policy
from ledger.access import Principal
from ledger.ledger import Ledger

_KNOWN_TIERS = {*get_args(Tier), "5m", "30m", "1h", "12h", "batch", "flex", "priority"}
"""Cache tiers, lifetimes of a provider's cache writes, and providers' service tiers."""


@dataclass(frozen=True)
class SheetLoadResult:
    rows: int
    changed: int
    """How many rows are new or different. If none is, nothing was recorded."""
    warnings: tuple[str, ...]
    """Sentences about names that are probably misspelt. The rows that use them were still loaded."""


def load_rates(ledger: Ledger, principal: Principal, sheet: RatesLoaded) -> SheetLoadResult:
    """Records prices. A row replaces the rate with the same model, tier and start; other rates stay."""
    principal.require("finance", None)
    for rate in sheet.rates:
        validate_rate(rate)
    current = RateBook(each.act for each in ledger.admin_actions(RatesLoaded)).rates
    changed = set(sheet.rates).difference(current)
    if changed:
        ledger.record(sheet, principal.author)
    warnings = []
    tiers = {rate.tier for rate in sheet.rates if rate.tier}
    if unknown := sorted(tier for tier in tiers if not _KNOWN_TIERS.issuperset(tier.split())):
        warnings.append(f"No engine has the tier {', '.join(unknown)}; check the spelling.")
    return SheetLoadResult(len(sheet.rates), len(changed), tuple(warnings))


def load_owners(ledger: Ledger, principal: Principal, sheet: OwnersLoaded) -> SheetLoadResult:
    """Records cost centres. A row replaces the one with the same entity, project, agent and start.

    Entities and projects may be written by their names in the policy, in any letter case.
    """
    principal.require("finance", None)
    policy = _current_policy(ledger)
    sheet = resolve_owner_names(sheet, policy)
    changed = set(sheet.owners).difference(_cost_centres(ledger).owners)
    if changed:
        ledger.record(sheet, principal.author)
    warnings = _name_warnings(policy, ((row.entity, row.project) for row in sheet.owners))
    return SheetLoadResult(len(sheet.owners), len(changed), tuple(warnings))


def load_budgets(ledger: Ledger, principal: Principal, sheet: BudgetsLoaded) -> SheetLoadResult:
    """Records budgets. A row replaces the budget for the same traffic, period and first day.

    Entities and projects may be written by their names in the policy, in any letter case.
    """
    principal.require("finance", None)
    for budget in sheet.budgets:
        validate_budget(budget)
    policy = _current_policy(ledger)
    sheet = resolve_budget_names(sheet, policy)
    current = current_budgets(each.act for each in ledger.admin_actions(BudgetsLoaded))
    changed = set(sheet.budgets).difference(current)
    if changed:
        ledger.record(sheet, principal.author)
    targets = [budget.target for budget in sheet.budgets]
    warnings = _name_warnings(policy, ((target.entity, target.project) for target in targets))
    mapped = {row.cost_centre.casefold() for row in _cost_centres(ledger).owners}
    named = {target.cost_centre for target in targets if target.cost_centre}
    if unmapped := sorted(centre for centre in named if centre.casefold() not in mapped):
        warnings.append(f"No traffic is mapped to the cost centre {', '.join(unmapped)}; see `owners list`.")
    return SheetLoadResult(len(sheet.budgets), len(changed), tuple(warnings))


def _current_policy(ledger: Ledger) -> Policy:
    return ledger.policies().at(ledger.clock.now_ms()).policy


def _cost_centres(ledger: Ledger) -> CostCentreMap:
    return CostCentreMap(each.act for each in ledger.admin_actions(OwnersLoaded))


def _name_warnings(policy: Policy, payers: Iterable[tuple[str | None, str | None]]) -> list[str]:
    unknown = names_missing_from_policy(policy, payers)
    return [f"The policy does not name {', '.join(unknown)}; check the spelling."] if unknown else []
