"""Records the parsed rows of a sheet of accounts: all of them, or none."""

from msgspec.structs import replace

from cacheledger.core.money.accounts import AccountMap, AccountsLoaded
from cacheledger.core.money.budgets import resolve_id
from cacheledger.core.policy.model import EntityPolicy
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.sheet_plans import SheetLoadResult, SheetPlan, record_plan
from ledger.services.sheet_warnings import unknown_payers


def load_accounts(ledger: Ledger, principal: Principal, sheet: AccountsLoaded) -> SheetLoadResult:
    """Records owners for later imports. A row replaces the one with the same provider, account and start.

    Entities and projects may be written by their names in the policy, in any letter case.
    """
    return record_plan(ledger, principal, plan_accounts(ledger, principal, sheet), reviewed=False)


def plan_accounts(ledger: Ledger, principal: Principal, sheet: AccountsLoaded) -> SheetPlan:
    principal.require("finance", None)
    policy, rows = ledger.policies().at(ledger.clock.now_ms()).policy, []
    for row in sheet.accounts:
        entity = resolve_id(row.entity, policy.entities) or row.entity
        project = resolve_id(row.project, policy.entities.get(entity, EntityPolicy()).projects)
        rows.append(replace(row, entity=entity, project=project))
    loads = [each.act for each in ledger.admin_actions(AccountsLoaded)]
    earlier = AccountMap(loads).accounts
    warnings = list(unknown_payers(policy, ((row.entity, row.project) for row in rows)))
    changed = sheet.removed or set(rows).difference(earlier)
    if changed and any(boot.origin == "provider" for boot in ledger.boots()):
        warnings.append("Usage that is already imported keeps its owner, unless you move that import.")
    return SheetPlan(replace(sheet, accounts=tuple(rows)), rows, earlier, len(loads), tuple(warnings))


def account_map(ledger: Ledger) -> AccountMap:
    return AccountMap(each.act for each in ledger.admin_actions(AccountsLoaded))
