"""Turns what is owed into lines: the difference from what is booked, rounded so that nothing is lost."""

from collections.abc import Iterable
from decimal import Decimal, localcontext

from ledger.closing.model import Item, Line, LineKind, Owed, Position
from ledger.closing.positions import add
from ledger.core.money.currencies import EXACT, rounded
from ledger.core.money.shares import apportion


def booked(lines: Iterable[Line]) -> Position:
    """What the lines of one month's traffic come to, before rounding."""
    position: Position = {}
    for line in lines:
        add(position, line.item, Owed(line.quantity, line.exact))
    return {item: owed for item, owed in position.items() if any(owed)}


def book(month: str, kind: LineKind, before: Position, after: Position) -> list[Line]:
    """A line for each item that changed, and for no other. With the lines that led to `before`, they
    add up to `after`'s total in each currency, rounded once."""
    changes = dict(after)
    for item, owed in before.items():
        add(changes, item, Owed(-owed.quantity, owed.exact.copy_negate()))
    items = sorted((item for item in changes if any(changes[item])), key=lambda item: item.order)
    amounts: dict[Item, Decimal] = {}
    for code in {item.currency for item in items if item.currency}:
        priced = [item for item in items if item.currency == code]
        whole = EXACT.subtract(_total(after, code), _total(before, code))
        shares = apportion(whole, [changes[item].exact for item in priced], code)
        amounts |= zip(priced, shares, strict=True)
    return [Line(month, kind, item, *changes[item], amounts.get(item)) for item in items]


def _total(position: Position, code: str) -> Decimal:
    with localcontext(EXACT):
        exact = sum((owed.exact for item, owed in position.items() if item.currency == code), Decimal(0))
    return rounded(exact, code)
