"""The act of closing a month: once, in order, and not before it ends."""

from msgspec.structs import replace

from ledger.closing.drafting import AS_BEFORE, Choices, draft, month_at, open_month, zone_of
from ledger.closing.model import MonthClosed
from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import BadInput
from ledger.core.times import Period, iso, time_zone
from ledger.ledger import Ledger
from ledger.reading.reader import Reader
from ledger.store import acts


def closes_of(ledger: Ledger) -> list[MonthClosed]:
    return [each.act for each in ledger.acts(MonthClosed)]


def close_month(
    ledger: Ledger, month: str, author: str, choices: Choices = AS_BEFORE, *, first: bool = False
) -> MonthClosed:
    """With `first`, the books begin at this month, and earlier traffic is on no statement."""
    closes = closes_of(ledger)
    if not closes and choices.zone is None:
        raise BadInput("the first close fixes the time zone of every month; name it with --zone")
    zone = zone_of(closes, choices)
    period = Period.month(month, time_zone(zone))
    month = month_at(period.end - 1, zone)
    if any(each.month == month for each in closes):
        raise BadInput(f"{month} is already closed; what has changed since is corrected in the open month")
    if first and closes:
        raise BadInput(f"the books began with {closes[0].month}; leave out --first")
    with Reader(ledger) as reader:
        if reader.now < period.end:
            raise BadInput(f"{month} has not ended in {zone}; it ends at {iso(period.end)}")
        due = open_month(reader, closes, zone)
        if closes and month != due:
            raise BadInput(f"months close in order, and the next is {due}")
        if month > due and not first:
            raise BadInput(
                f"traffic begins in {due}: close that first, or leave it out for good with --first"
            )
        closed = draft(reader, closes, month, choices)
    if first:
        closed = replace(closed, books_from=period.start)
    with ledger.database.writing() as connection:
        acts.lock(connection)
        if acts.count(connection, MonthClosed) != len(closes):
            raise BadInput("someone else closed a month just now; nothing was recorded")
        acts.record(connection, closed, author, reader.now)
    ledger.sign_if_able(ADMIN_LOG)
    return closed
