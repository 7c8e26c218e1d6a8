"""Turns what is owed into lines: the difference from what is booked, rounded so that nothing is lost."""

from collections.abc import Iterable
from decimal import Decimal, localcontext

from cacheledger.core.money.apportionment import apportion
from cacheledger.core.money.currencies import EXACT, round_money
from ledger.services.closing.balances import add_balance
from ledger.services.closing.model import Balance, Balances, ChargeKey, LineKind, StatementLine


def balances_of_lines(lines: Iterable[StatementLine]) -> Balances:
    """What the lines of one month's traffic come to, before rounding."""
    position: Balances = {}
    for line in lines:
        add_balance(position, line.item, Balance(line.quantity, line.exact))
    return {item: owed for item, owed in position.items() if any(owed)}


def lines_for_change(month: str, kind: LineKind, before: Balances, after: Balances) -> list[StatementLine]:
    """A line for each item that changed, and for no other. With the lines that led to `before`, they
    add up to `after`'s total in each currency, rounded once."""
    changes = dict(after)
    for item, owed in before.items():
        add_balance(changes, item, Balance(-owed.quantity, owed.exact.copy_negate()))
    items = sorted((item for item in changes if any(changes[item])), key=lambda item: item.sort_key)
    amounts: dict[ChargeKey, Decimal] = {}
    for code in {item.currency for item in items if item.currency}:
        priced = [item for item in items if item.currency == code]
        whole = EXACT.subtract(_rounded_total(after, code), _rounded_total(before, code))
        shares = apportion(whole, [changes[item].exact for item in priced], code)
        amounts |= zip(priced, shares, strict=True)
    return [StatementLine(month, kind, item, *changes[item], amounts.get(item)) for item in items]


def _rounded_total(position: Balances, code: str) -> Decimal:
    with localcontext(EXACT):
        exact = sum((owed.exact for item, owed in position.items() if item.currency == code), Decimal(0))
    return round_money(exact, code)
