"""What a month's close would record now: its own traffic, and corrections to the months before it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ledger.closing.booking import book, booked
from ledger.closing.changes import changed_since
from ledger.closing.gpu_bill import divide
from ledger.closing.model import Bill, Line, MonthClosed, Position, Sharing
from ledger.closing.positions import positions
from ledger.closing.sharing import share
from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import BadInput
from ledger.core.times import Period, time_zone, to_datetime
from ledger.costing.cost import rate_book
from ledger.reading.coverage import Coverage, coverage
from ledger.reading.reader import Filters, Reader


@dataclass(frozen=True)
class Choices:
    """The zone and the sharing default to the last close's; before any, to UTC and the writer."""

    zone: str | None = None
    sharing: Sharing | None = None
    bill: Bill | None = None


AS_BEFORE = Choices()


def month_at(at: int, zone: str) -> str:
    return f"{to_datetime(at, time_zone(zone)):%Y-%m}"


def open_month(reader: Reader, closes: Sequence[MonthClosed], zone: str) -> str:
    """The next to close: that after the last closed, or that of the first request."""
    if closes:
        return month_at(closes[-1].coverage.period.end, closes[-1].zone)
    return month_at(_first_request(reader) or reader.now, zone)


def zone_of(closes: Sequence[MonthClosed], choices: Choices) -> str:
    if closes and choices.zone not in (None, closes[-1].zone):
        raise BadInput(
            f"months close in {closes[-1].zone}; in another zone, some hours would be charged twice or never"
        )
    return closes[-1].zone if closes else choices.zone or "UTC"


def draft(reader: Reader, closes: Sequence[MonthClosed], month: str, choices: Choices) -> MonthClosed:
    """The reader must see every entity. Only the month after the last closed one takes corrections."""
    zone = zone_of(closes, choices)
    sharing = choices.sharing or (closes[-1].sharing if closes else "writer")
    period = Period.month(month, time_zone(zone))
    month, sizes = month_at(period.end - 1, zone), dict(reader.positions)
    sizes.setdefault(ADMIN_LOG, 0)
    earlier = _earlier(reader, closes) if closes and month == open_month(reader, closes, zone) else {}
    owed = positions(reader, {**earlier, month: period}, sizes)
    lines = book(month, "usage", {}, share(reader, period, owed[month], sharing))
    portions = divide(choices.bill, lines) if choices.bill else ()
    if earlier:
        lines += _corrections(reader, closes, earlier, owed, sizes)
    models = {line.item.model.casefold() for line in lines}
    rates = [rate for rate in rate_book(reader, sizes).rates if rate.key[0] in models]
    return MonthClosed(
        month,
        zone,
        sharing,
        closes[-1].books_from if closes else 0,
        sizes,
        len(reader.policies.versions),
        tuple(rate for rate in rates if rate.effective < period.end),
        tuple(lines),
        _fit_to_keep(coverage(reader, Filters(period))),
        choices.bill,
        portions,
    )


def _first_request(reader: Reader) -> int | None:
    first: int | None = reader.row("SELECT min(at_ms) AS first FROM hits")["first"]
    return first


def _earlier(reader: Reader, closes: Sequence[MonthClosed]) -> dict[str, Period]:
    """The closed months that may have changed, and any before them whose first traffic came late."""
    zone, opening = closes[0].zone, closes[0].coverage.period.start
    at = max(min(_first_request(reader) or opening, opening), closes[0].books_from)
    at = max(at, changed_since(reader, closes[-1]))
    months = {}
    while at < closes[-1].coverage.period.end:
        months[month_at(at, zone)] = period = Period.month(month_at(at, zone), time_zone(zone))
        at = period.end
    return months


def _corrections(
    reader: Reader,
    closes: Sequence[MonthClosed],
    months: dict[str, Period],
    owed: defaultdict[str, Position],
    sizes: dict[str, int],
) -> list[Line]:
    """Late events are valued as at the last close; what differs beyond that is re-pricing."""
    stated = defaultdict(list)
    for line in (line for close in closes for line in close.lines):
        stated[line.month].append(line)
    chosen = {close.month: close.sharing for close in closes}
    at_old_rates = None
    lines = []
    for month, period in months.items():
        sharing = chosen.get(month, closes[0].sharing)
        before, after = booked(stated[month]), share(reader, period, owed[month], sharing)
        if before == after:
            continue
        if at_old_rates is None:
            at_old_rates = positions(reader, months, sizes | {ADMIN_LOG: closes[-1].sizes[ADMIN_LOG]})
        between = after
        if at_old_rates[month] != owed[month]:
            between = share(reader, period, at_old_rates[month], sharing)
        lines += [*book(month, "late", before, between), *book(month, "repricing", between, after)]
    return lines


def _fit_to_keep(found: Coverage) -> Coverage:
    """The reason why a record was set aside may quote it, and an act can never be erased."""
    holes = [
        replace(hole, explanation=f"Records set aside unread: {hole.events:,}.")
        if hole.kind == "set_aside"
        else hole
        for hole in found.holes
    ]
    return replace(found, holes=holes)
