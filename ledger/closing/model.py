"""What a close records. A statement is drawn from this alone, so nothing later can change it."""

from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct

from ledger.core.entries import Act
from ledger.core.money.rates import Rate
from ledger.reading.coverage import Coverage

Sharing = Literal["writer", "pro_rata", "central"]
LineKind = Literal["usage", "late", "repricing"]


class Item(Struct, frozen=True, omit_defaults=True):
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
    def order(self) -> tuple[object, ...]:
        names = (self.entity, self.cost_centre, self.project, self.provider, self.model, self.currency)
        return self.entity is None, self.central, *(each or "" for each in names), self.shared, self.meter


class Owed(NamedTuple):
    quantity: int = 0
    """Tokens, or byte-milliseconds of storage."""
    exact: Decimal = Decimal(0)


Position = dict[Item, Owed]
"""All that is owed for one month's traffic."""


class Line(Struct, frozen=True):
    month: str
    """That of the traffic, which for a correction is earlier than the statement's."""
    kind: LineKind
    item: Item
    quantity: int
    exact: Decimal
    amount: Decimal | None
    """In minor units. None where it is unpriced."""


class Bill(Struct, frozen=True):
    """What the group's own GPUs cost in the month."""

    amount: Decimal
    currency: str


class Portion(Struct, frozen=True, omit_defaults=True):
    """A part of the GPU bill."""

    use: Literal["allocated", "central", "no_owner", "unmeasured", "idle"]
    amount: Decimal
    entity: str | None = None


class MonthClosed(Act, frozen=True, tag="month_closed"):
    month: str
    zone: str
    sharing: Sharing
    books_from: int
    """Traffic before this instant is on no statement."""
    sizes: dict[str, int]
    policies: int
    """How many versions there were, since they give entities and projects their names."""
    rates: tuple[Rate, ...]
    lines: tuple[Line, ...]
    coverage: Coverage
    bill: Bill | None = None
    portions: tuple[Portion, ...] = ()
