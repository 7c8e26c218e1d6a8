"""Triggers a switch when a budget that has `kill_switch` set is overspent."""

from collections.abc import Iterator, Sequence

from cacheledger.core.money.budgets import Budget
from ledger.analytics.costing.budget_spend import SpendIndex, current_windows
from ledger.analytics.costing.budget_status import budget_status
from ledger.analytics.costing.cost import compute_spend
from ledger.analytics.reader import Filters, LedgerReader
from ledger.services.controls.actions import LoggedTarget, RuleTrigger
from ledger.services.controls.history import ControlHistory
from ledger.services.controls.rules import TriggeredControl


def triggered_controls(
    reader: LedgerReader, history: ControlHistory, budgets: Sequence[Budget]
) -> Iterator[TriggeredControl]:
    """A budget triggers once for each period and amount, so a switch that an operator ends stays ended."""
    triggered = {(each.act.aim, each.act.trip) for each in history.switches}
    spent: dict[tuple[int, int], SpendIndex] = {}
    guarded = [(budget, span) for budget, span in current_windows(budgets, reader.now) if budget.kill_switch]
    levels = sorted({level for budget, _ in guarded for level in budget.target.levels()})
    for budget, span in guarded:
        if (bounds := (span.period.start, span.period.end)) not in spent:
            found = compute_spend(reader, Filters(span.period), levels, [span.period.start])
            spent[bounds] = SpendIndex(found)
        own = spent[bounds].of(budget.target, span) or []
        if (row := budget_status(budget, span, own))["state"] != "over":
            continue
        rule = f"{budget.amount.normalize():f} {budget.unit} for the {budget.period} from {span.first}"
        target, trigger = budget.target, RuleTrigger("budget", rule)
        # A budget may name a model in any letter case, but a switch must use the engine's spelling.
        for model in {each.levels["model"] if target.model else None for each in own}:
            logged = LoggedTarget(
                entity=target.entity, project=target.project, model=model, type=target.segment_type
            )
            if (logged, trigger) not in triggered:
                yield TriggeredControl(
                    logged, trigger, f"{row['spent']:,} {budget.unit} spent, of {row['budget']:,}."
                )
