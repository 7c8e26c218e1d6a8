"""What a close records. A statement is drawn from this alone, so nothing later can change it."""

from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct

from cacheledger.core.entries import AdminAction
from cacheledger.core.money.rates import Rate
from ledger.analytics.coverage import Coverage

SharingMethod = Literal["writer", "pro_rata", "central"]
LineKind = Literal["usage", "late", "repricing"]


class ChargeKey(Struct, frozen=True, omit_defaults=True):
    """Who pays, and for what."""

    model: str
    meter: str
    currency: str | None = None
    """None where no rate covers it."""
    entity: str | None = None
    central: bool = False
    """With no entity: the central pool rather than traffic with no owner."""
    cost_centre: str | None = None
    project: str | None = None
    provider: str | None = None
    """None for the group's own engines."""
    shared: bool = False
    """The cost of a shared prefix, taken from its writer or given to another."""

    @property
    def sort_key(self) -> tuple[object, ...]:
        names = (self.entity, self.cost_centre, self.project, self.provider, self.model, self.currency)
        return self.entity is None, self.central, *(each or "" for each in names), self.shared, self.meter


class Balance(NamedTuple):
    quantity: int = 0
    """Tokens, or byte-milliseconds of storage."""
    exact: Decimal = Decimal(0)


Balances = dict[ChargeKey, Balance]
"""All that is owed for one month's traffic."""


class StatementLine(Struct, frozen=True):
    month: str
    """That of the traffic, which for a correction is earlier than the statement's."""
    kind: LineKind
    item: ChargeKey
    quantity: int
    exact: Decimal
    amount: Decimal | None
    """In minor units. None where it is unpriced."""


class GpuBill(Struct, frozen=True):
    """What the group's own GPUs cost in the month."""

    amount: Decimal
    currency: str


class GpuBillPortion(Struct, frozen=True, omit_defaults=True):
    """A part of the GPU bill."""

    use: Literal["allocated", "central", "no_owner", "unmeasured", "idle"]
    amount: Decimal
    entity: str | None = None


class MonthClosed(AdminAction, frozen=True, tag="month_closed"):
    month: str
    zone: str
    sharing: SharingMethod
    books_from: int
    """Traffic before this instant is on no statement."""
    sizes: dict[str, int]
    policies: int
    """How many versions there were, since they give entities and projects their names."""
    rates: tuple[Rate, ...]
    lines: tuple[StatementLine, ...]
    coverage: Coverage
    bill: GpuBill | None = None
    portions: tuple[GpuBillPortion, ...] = ()
