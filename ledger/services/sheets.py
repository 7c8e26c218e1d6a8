"""Plans and records the parsed rows of a sheet of rates, owners or budgets: all of them, or none."""

from cacheledger.core.money.budgets import (
    BudgetsLoaded,
    current_budgets,
    resolve_budget_names,
    validate_budget,
)
from cacheledger.core.money.owners import CostCentreMap, OwnersLoaded, resolve_owner_names
from cacheledger.core.money.rates import RateBook, RatesLoaded, validate_rate
from cacheledger.core.money.sheets import (
    BudgetSheet,
    RateSheet,
    Timelines,
    complete_budget,
    complete_rate,
)
from cacheledger.core.policy.model import Policy
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services import sheet_warnings
from ledger.services.closing.close import closed_months
from ledger.services.sheet_plans import SheetLoadResult as SheetLoadResult
from ledger.services.sheet_plans import SheetPlan, record_plan, rows_without


def load_rates(ledger: Ledger, principal: Principal, sheet: RateSheet | RatesLoaded) -> SheetLoadResult:
    """Records prices. A row replaces the rate with the same model, tier and start; other rates stay."""
    return record_plan(ledger, principal, plan_rates(ledger, principal, sheet), reviewed=False)


def load_owners(ledger: Ledger, principal: Principal, sheet: OwnersLoaded) -> SheetLoadResult:
    """Records cost centres. A row replaces the one with the same entity, project, agent and start.

    Entities and projects may be written by their names in the policy, in any letter case.
    """
    return record_plan(ledger, principal, plan_owners(ledger, principal, sheet), reviewed=False)


def load_budgets(ledger: Ledger, principal: Principal, sheet: BudgetSheet | BudgetsLoaded) -> SheetLoadResult:
    """Records budgets. A row replaces the budget for the same traffic, period and first day.

    Entities and projects may be written by their names in the policy, in any letter case.
    """
    return record_plan(ledger, principal, plan_budgets(ledger, principal, sheet), reviewed=False)


def plan_rates(ledger: Ledger, principal: Principal, sheet: RateSheet | RatesLoaded) -> SheetPlan:
    principal.require("finance", None)
    for rate in sheet.rates:
        validate_rate(rate)
    loads = [each.act for each in ledger.admin_actions(RatesLoaded)]
    omitted, removed = (sheet.omitted, ()) if isinstance(sheet, RateSheet) else (frozenset(), sheet.removed)
    earlier = RateBook(loads).rates
    loaded = Timelines(kept := rows_without(earlier, removed))
    rates = tuple(complete_rate(rate, omitted, loaded) for rate in sheet.rates)
    warnings = (
        *sheet_warnings.unknown_tiers(rates),
        *sheet_warnings.overridden_rates(rates, loaded, ledger.clock.now_ms()),
        *sheet_warnings.similar_models(ledger, rates, kept),
        *sheet_warnings.corrected_months({*removed, *set(rates).difference(earlier)}, closed_months(ledger)),
    )
    return SheetPlan(RatesLoaded(rates, sheet.source, removed), rates, earlier, len(loads), warnings)


def plan_owners(ledger: Ledger, principal: Principal, sheet: OwnersLoaded) -> SheetPlan:
    principal.require("finance", None)
    policy = _current_policy(ledger)
    sheet = resolve_owner_names(sheet, policy)
    loads = [each.act for each in ledger.admin_actions(OwnersLoaded)]
    earlier = CostCentreMap(loads).owners
    loaded = Timelines(rows_without(earlier, sheet.removed))
    changed = {*sheet.removed, *set(sheet.owners).difference(earlier)}
    warnings = (
        *sheet_warnings.unknown_payers(policy, ((row.entity, row.project) for row in sheet.owners)),
        *sheet_warnings.overridden_owners(sheet.owners, loaded, ledger.clock.now_ms()),
        *sheet_warnings.corrected_months(changed, closed_months(ledger)),
    )
    return SheetPlan(sheet, sheet.owners, earlier, len(loads), warnings)


def plan_budgets(ledger: Ledger, principal: Principal, sheet: BudgetSheet | BudgetsLoaded) -> SheetPlan:
    principal.require("finance", None)
    for budget in sheet.budgets:
        validate_budget(budget)
    policy, now = _current_policy(ledger), ledger.clock.now_ms()
    written = resolve_budget_names(BudgetsLoaded(sheet.budgets, sheet.source), policy).budgets
    loads = [each.act for each in ledger.admin_actions(BudgetsLoaded)]
    omitted, removed = (sheet.omitted, ()) if isinstance(sheet, BudgetSheet) else (frozenset(), sheet.removed)
    earlier = current_budgets(loads)
    loaded = Timelines(kept := rows_without(earlier, removed))
    budgets = tuple(complete_budget(budget, omitted, loaded) for budget in written)
    changed = {*removed, *set(budgets).difference(earlier)}
    closes = closed_months(ledger)
    owners = CostCentreMap(each.act for each in ledger.admin_actions(OwnersLoaded))
    warnings = (
        *sheet_warnings.unknown_payers(policy, ((b.target.entity, b.target.project) for b in budgets)),
        *sheet_warnings.unmapped_cost_centres(budgets, owners),
        *sheet_warnings.overridden_budgets(budgets, kept, policy, now),
        *sheet_warnings.ended_budgets(budgets if "valid_until" in omitted else (), policy, now),
        *sheet_warnings.closed_budgets(changed, closes[-1].month if closes else None),
    )
    return SheetPlan(BudgetsLoaded(budgets, sheet.source, removed), budgets, earlier, len(loads), warnings)


def _current_policy(ledger: Ledger) -> Policy:
    return ledger.policies().at(ledger.clock.now_ms()).policy
