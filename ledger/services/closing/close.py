"""The service that closes a month. Months close once, in order, and only after they have ended."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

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
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log


class CloseRequest(NamedTuple):
    """The arguments of `close_month`."""

    month: str
    options: CloseOptions
    first: bool = False
    trust_clock: bool = False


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
    return _close(ledger, principal, CloseRequest(month, options, first, trust_clock), None)


def preview_close(ledger: Ledger, principal: Principal, request: CloseRequest) -> MonthClosed:
    """Returns what closing the month would record now, or raises the reason why it cannot close."""
    principal.require("finance", None)
    return _checked_draft(ledger, principal, closed_months(ledger), request)


def close_as_previewed(
    ledger: Ledger, principal: Principal, request: CloseRequest, previewed: MonthClosed
) -> MonthClosed:
    """Like `close_month`, but refuses if the statement is no longer the one that `preview_close` gave."""
    return _close(ledger, principal, request, previewed)


def _close(
    ledger: Ledger, principal: Principal, request: CloseRequest, previewed: MonthClosed | None
) -> MonthClosed:
    principal.require("finance", None)
    ledger.check_signing_key()
    check_against_logs(ledger)
    closes = closed_months(ledger)
    closed = _checked_draft(ledger, principal, closes, request)
    if previewed and _stated(closed) != _stated(previewed):
        raise BadInput("the statement changed after your preview, so nothing was closed; preview it again")
    with admin_transaction(ledger, principal) as transaction:
        if admin_log.count(transaction.connection, MonthClosed) != len(closes):
            raise BadInput("someone else closed a month just now; nothing was recorded")
        transaction.record(closed)
    return closed


def _stated(record: MonthClosed) -> tuple[object, ...]:
    """What a reader of the statement relies on. Later months' traffic changes none of it."""
    terms = record.month, record.zone, record.sharing, record.books_from, record.bill
    return *terms, record.lines, record.portions, record.coverage.complete


def _checked_draft(
    ledger: Ledger, principal: Principal, closes: Sequence[MonthClosed], request: CloseRequest
) -> MonthClosed:
    month, options, first, trust_clock = request
    if not closes and options.zone is None:
        raise BadInput("the first close fixes the time zone of every month; name it")
    zone = closing_zone(closes, options)
    period = Period.month(month, parse_time_zone(zone))
    month = month_at(period.end - 1, zone)
    if any(each.month == month for each in closes):
        raise BadInput(f"{month} is already closed; later changes are corrected in the next month to close")
    if first and closes:
        raise BadInput(f"{closes[0].month} was already closed as the first month, so this one cannot be")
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
                f"traffic begins in {due}: close that first, "
                f"or make {month} the first month, which leaves earlier traffic out for good"
            )
        closed = draft_close(reader, closes, month, options)
    return replace(closed, books_from=period.start) if first else closed
