"""The service that closes a month. Months close once, in order, and only after they have ended."""

from msgspec.structs import replace

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.times import Period, format_instant, parse_time_zone
from ledger.access import Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.closing.draft import (
    closing_zone,
    draft_close,
    month_at,
    next_month_to_close,
)
from ledger.services.closing.model import MonthClosed
from ledger.services.closing.options import DEFAULT_CLOSE_OPTIONS, CloseOptions
from ledger.services.integrity import check_against_logs
from ledger.services.ledger_time import check_time_has_passed
from ledger.store import admin_log


def closed_months(ledger: Ledger) -> list[MonthClosed]:
    return [each.act for each in ledger.admin_actions(MonthClosed)]


def close_month(
    ledger: Ledger,
    principal: Principal,
    month: str,
    options: CloseOptions = DEFAULT_CLOSE_OPTIONS,
    *,
    first: bool = False,
    trust_clock: bool = False,
) -> MonthClosed:
    """Records the month's statement in the admin log, permanently.

    With `first`, accounting starts at this month, and earlier traffic never appears on a statement.
    With `trust_clock`, this host's clock alone says that the month has ended.
    """
    principal.require("finance", None)
    closes = closed_months(ledger)
    if not closes and options.zone is None:
        raise BadInput("the first close fixes the time zone of every month; name it with --zone")
    zone = closing_zone(closes, options)
    period = Period.month(month, parse_time_zone(zone))
    month = month_at(period.end - 1, zone)
    if any(each.month == month for each in closes):
        raise BadInput(f"{month} is already closed; later changes are corrected in the next month to close")
    if first and closes:
        raise BadInput(f"{closes[0].month} was already closed as the first month; leave out --first")
    ledger.check_signing_key()
    check_against_logs(ledger)
    with LedgerReader(ledger, principal.viewer("finance")) as reader:
        if reader.now < period.end:
            raise BadInput(f"{month} has not ended in {zone}; it ends at {format_instant(period.end)}")
        if not trust_clock:
            check_time_has_passed(reader, period.end)
        due = next_month_to_close(reader, closes, zone)
        if closes and month != due:
            raise BadInput(f"months close in order, and the next is {due}")
        if month > due and not first:
            raise BadInput(
                f"traffic begins in {due}: close that first, or exclude it permanently with --first"
            )
        closed = draft_close(reader, closes, month, options)
    if first:
        closed = replace(closed, books_from=period.start)
    with ledger.database.writing() as connection:
        admin_log.lock(connection)
        if admin_log.count(connection, MonthClosed) != len(closes):
            raise BadInput("someone else closed a month just now; nothing was recorded")
        admin_log.record(connection, closed, principal.author, reader.now)
    ledger.sign_if_key_present(ADMIN_LOG)
    return closed
