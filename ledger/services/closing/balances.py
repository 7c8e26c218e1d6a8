"""Computes what each payer owes for each month's traffic, from the ledger."""

from collections import defaultdict
from collections.abc import Mapping

from cacheledger.core.currencies import EXACT
from cacheledger.core.times import Period
from ledger.analytics.costing.cost import compute_spend, hosted_providers
from ledger.analytics.reader import Filters, LedgerReader
from ledger.services.closing.model import Balance, Balances, ChargeKey


def add_balance(balances: Balances, item: ChargeKey, change: Balance) -> None:
    current = balances.get(item, Balance())
    balances[item] = Balance(current.quantity + change.quantity, EXACT.add(current.exact, change.exact))


def monthly_balances(
    reader: LedgerReader, months: Mapping[str, Period], sizes: Mapping[str, int]
) -> defaultdict[str, Balances]:
    """Costs consecutive months in one pass. Each writer is charged for what it wrote, before any sharing."""
    starts = {period.start: name for name, period in months.items()}
    whole = Period(min(starts), max(period.end for period in months.values()))
    hosted = hosted_providers(reader)
    levels = ("entity", "cost_centre", "project", "engine")
    found: defaultdict[str, Balances] = defaultdict(dict)
    for each in compute_spend(reader, Filters(whole), levels, starts, sizes=dict(sizes)):
        month = starts[max(start for start in starts if start <= max(each.since, whole.start))]
        names = each.levels
        for charge in each.charges:
            item = ChargeKey(
                names["model"] or "",
                charge.meter,
                None if charge.amount is None else charge.currency,
                names["entity"],
                cost_centre=names["cost_centre"],
                project=names["project"],
                provider=names["engine"] if names["engine"] in hosted else None,
            )
            if charge.quantity or charge.amount:
                add_balance(found[month], item, Balance(charge.quantity, charge.amount or Balance().exact))
    return found
