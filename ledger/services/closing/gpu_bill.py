"""Divides a month's GPU bill into entities' use, use that nobody can be charged for, and idle capacity."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

from cacheledger.core.money.apportionment import apportion
from ledger.services.closing.model import GpuBill, GpuBillPortion, StatementLine


def allocate_gpu_bill(bill: GpuBill, lines: Iterable[StatementLine]) -> tuple[GpuBillPortion, ...]:
    """Returns portions that add up to the bill.

    Use of self-hosted engines counts at its rate-card value, scaled down if that exceeds the bill. The
    remainder is idle, unless some use could not be valued.
    """
    used: dict[tuple[str | None, bool], Fraction] = defaultdict(Fraction)
    measured = True
    for line in lines:
        if line.kind == "usage" and line.item.provider is None:
            if line.amount is not None and line.item.currency == bill.currency:
                used[line.item.entity, line.item.central] += Fraction(line.amount)
            else:
                measured = False
    value, whole = sum(used.values()), Fraction(bill.amount)
    scale = whole / value if value > whole else 1
    parts: list[Decimal | Fraction] = [each * scale for each in used.values()]
    *amounts, rest = apportion(bill.amount, [*parts, whole - value * scale], bill.currency)
    portions = [
        _used_portion(entity, central, amount)
        for (entity, central), amount in zip(used, amounts, strict=True)
    ]
    return (*portions, GpuBillPortion("idle" if measured else "unmeasured", rest))


def _used_portion(entity: str | None, central: bool, amount: Decimal) -> GpuBillPortion:
    if entity:
        return GpuBillPortion("allocated", amount, entity)
    return GpuBillPortion("central" if central else "no_owner", amount, entity)
