"""What each payer owes for each month's traffic, as the ledger has it."""

from collections import defaultdict
from collections.abc import Mapping

from ledger.closing.model import Item, Owed, Position
from ledger.core.money.currencies import EXACT
from ledger.core.times import Period
from ledger.costing.cost import providers, spend
from ledger.reading.reader import Filters, Reader


def add(position: Position, item: Item, owed: Owed) -> None:
    held = position.get(item, Owed())
    position[item] = Owed(held.quantity + owed.quantity, EXACT.add(held.exact, owed.exact))


def positions(
    reader: Reader, months: Mapping[str, Period], sizes: Mapping[str, int]
) -> defaultdict[str, Position]:
    """For consecutive months, in one pass. Each writer pays for what it wrote."""
    starts = {period.start: name for name, period in months.items()}
    whole = Period(min(starts), max(period.end for period in months.values()))
    hosted = providers(reader)
    levels = ("entity", "cost_centre", "project", "engine")
    found: defaultdict[str, Position] = defaultdict(dict)
    for each in spend(reader, Filters(whole), levels, starts, sizes=dict(sizes)):
        month = starts[max(start for start in starts if start <= max(each.since, whole.start))]
        names = each.levels
        for charge in each.charges:
            item = Item(
                names["model"] or "",
                charge.meter,
                None if charge.amount is None else charge.currency,
                names["entity"],
                cost_centre=names["cost_centre"],
                project=names["project"],
                provider=names["engine"] if names["engine"] in hosted else None,
            )
            if charge.quantity or charge.amount:
                add(found[month], item, Owed(charge.quantity, charge.amount or Owed().exact))
    return found
