"""Trips a switch when a budget that asks for it is overspent."""

from collections.abc import Iterator, Sequence

from ledger.controls.history import History
from ledger.controls.model import Aim, Trip
from ledger.controls.rules import Due
from ledger.core.money.budgets import Budget
from ledger.costing.cost import spend
from ledger.costing.spends import Spends, present_periods
from ledger.costing.standing import against
from ledger.reading.reader import Filters, Reader


def due(reader: Reader, history: History, budgets: Sequence[Budget]) -> Iterator[Due]:
    """A budget trips once for each period and amount, so an operator who turns it back on is heeded."""
    tripped = {(each.act.aim, each.act.trip) for each in history.switches}
    spent: dict[tuple[int, int], Spends] = {}
    held = [(budget, span) for budget, span in present_periods(budgets, reader.now) if budget.kill_switch]
    levels = sorted({level for budget, _ in held for level in budget.target.levels()})
    for budget, span in held:
        if (bounds := (span.period.start, span.period.end)) not in spent:
            found = spend(reader, Filters(span.period), levels, [span.period.start])
            spent[bounds] = Spends(found)
        own = spent[bounds].of(budget.target, span) or []
        if (row := against(budget, span, own))["state"] != "over":
            continue
        rule = f"{budget.amount.normalize():f} {budget.unit} for the {budget.period} from {span.first}"
        target, trip = budget.target, Trip("budget", rule)
        # A budget names a model in any letter case, and a switch as the engine does.
        for model in {each.levels["model"] if target.model else None for each in own}:
            aim = Aim(entity=target.entity, project=target.project, model=model, type=target.segment_type)
            if (aim, trip) not in tripped:
                yield Due(aim, trip, f"{row['spent']:,} {budget.unit} spent, of {row['budget']:,}.")
