"""A month's statement: as recorded if the month is closed, and otherwise a draft."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from decimal import Decimal, localcontext
from typing import NamedTuple

from msgspec.structs import replace

from cacheledger.core.currencies import EXACT, round_money
from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.times import HOUR_MS, Period, parse_time_zone
from ledger.access import EVERYONE
from ledger.analytics.coverage import redact_for_viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.descriptions import missing_price_note
from ledger.reports.display_names import DisplayNames
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.closing.close import closed_months
from ledger.services.closing.draft import (
    closing_zone,
    draft_close,
    month_at,
    next_month_to_close,
)
from ledger.services.closing.model import ChargeKey, MonthClosed, StatementLine
from ledger.services.closing.options import DEFAULT_CLOSE_OPTIONS, CloseOptions

SHARING_DESCRIPTIONS = {
    "writer": "Whoever wrote a shared prefix pays for writing and storing it.",
    "pro_rata": "Writing and storing a shared prefix is split among its users, by the tokens that each read.",
    "central": "The central pool pays for writing and storing a shared prefix.",
}
_METERS = {"input": "Uncached input", "other": "Other fees"}
_PORTION_LABELS = {
    "allocated": "Allocated",
    "central": "Unallocated: central pool",
    "no_owner": "Unallocated: no owner",
    "unmeasured": "Unallocated: idle, or use with no value in this currency",
    "idle": "Idle",
}
_PAYER = Column("payer", "Payer")
_ENTITY = Column("entity", "Entity", detail=True)
_CURRENCY = Column("currency", "Currency")
_CORRECTIONS = "Corrections to earlier months: events that arrived late, and changed rates or cost centres."
_TOTALS = (
    _PAYER,
    _ENTITY,
    Column("usage", "This month", "money"),
    Column("corrections", "Corrections", "money", _CORRECTIONS),
    Column("total", "Total", "money"),
    _CURRENCY,
    Column("unpriced_tokens", "Unpriced tokens", "tokens", "No rate covers them. They are not free."),
)
_LINES = (
    _PAYER,
    _ENTITY,
    Column("month", "Traffic of", "id"),
    Column(
        "kind",
        "Kind",
        "text",
        "usage: the month's own traffic. late: a closed month's events that arrived after its close. "
        "repricing: what newly loaded rates or cost centres change in a closed month.",
    ),
    Column("cost_centre", "Cost centre"),
    Column("project", "Project"),
    Column("provider", "Provider", detail=True),
    Column("model", "Model"),
    Column("charge", "Charge"),
    Column("meter", "Meter", detail=True),
    Column("shared", "Shared prefix", "flag", "A credit to the writer, or the matching charge.", True),
    Column("tokens", "Tokens", "tokens"),
    Column("gb_hours", "GB-hours", "count"),
    Column("amount", "Amount", "money", "Rounded so that a month's lines add up to its cost, rounded once."),
    _CURRENCY,
)
_PORTIONS = (Column("part", "Part"), _PAYER, _ENTITY, Column("amount", "Amount", "money"), _CURRENCY)


class MonthStatement(NamedTuple):
    """One month's record, limited to the chosen entities."""

    record: MonthClosed
    closed: bool
    naming: DisplayNames
    """The display names and time zone at the close, whatever a later policy says."""

    def payer(self, item: ChargeKey) -> str:
        if item.entity:
            return self.naming.entities.get(item.entity, item.entity)
        return "Central pool" if item.central else "No owner"


def find_statement(
    reader: LedgerReader,
    month: str | None = None,
    entities: Sequence[str] = (),
    options: CloseOptions = DEFAULT_CLOSE_OPTIONS,
) -> MonthStatement:
    """`month` defaults to the last closed month or, before any close, to the first month with traffic."""
    closes = closed_months(reader.ledger)
    zone, limit = closing_zone(closes, options), reader.viewer.entities
    if month:
        month = month_at(Period.month(month, parse_time_zone(zone)).end - 1, zone)
    elif closes:
        month = closes[-1].month
    record = closed = next((each for each in closes if each.month == month), None)
    if record is None:
        # Shares and their rounding depend on everyone's traffic. The viewer's limit is applied to the lines.
        with (
            nullcontext(reader)
            if limit is None
            else LedgerReader(reader.ledger, EVERYONE, wait=False) as whole
        ):
            record = draft_close(whole, closes, month or next_month_to_close(whole, closes, zone), options)
    elif options.sharing not in (None, record.sharing) or options.bill not in (None, record.bill):
        raise BadInput(f"{month} is closed, so its sharing method and GPU bill cannot change")
    if entities or limit is not None:
        shown = {name for name in entities or limit or () if limit is None or name in limit}
        record = replace(
            record,
            lines=tuple(line for line in record.lines if line.item.entity in shown),
            portions=tuple(each for each in record.portions if each.entity in shown),
            coverage=replace(
                redact_for_viewer(reader, record.coverage),
                entities=tuple(sorted(shown)),
                unlabelled_share=None,
            ),
        )
    policies = PolicyHistory(reader.policies.versions[: record.policies])
    return MonthStatement(record, closed is not None, DisplayNames(policies, parse_time_zone(zone)))


def statement_report(found: MonthStatement) -> Report:
    record = found.record
    state = "Closed" if found.closed else "Draft"
    unpriced = _unpriced_tokens(record.lines)
    figures = [
        Figure("month", "Month", record.month, "id", detail=True),
        Figure("state", "State", state.lower(), "text", "A closed month's statement never changes."),
        Figure("time_zone", "Time zone", record.zone, "id", detail=True),
        Figure("sharing", "Shared prefixes", record.sharing, "id", detail=True),
        *(
            Figure(f"total_{code}", "Total", _sum_lines(record.lines, code), "money", unit=code)
            for code in sorted({line.item.currency for line in record.lines if line.item.currency})
        ),
        Figure("unpriced_tokens", "Unpriced tokens", unpriced, "tokens", detail=not unpriced),
        *_bill_figures(record),
    ]
    tables = [
        Table(
            "lines", "Lines", _LINES, [_line_row(found, line) for line in record.lines], "Nothing is charged."
        ),
        Table("totals", "Totals", _TOTALS, list(_total_rows(found)), "Nothing is charged."),
        Table(
            "gpu_bill_parts", "GPU bill", _PORTIONS, list(_portion_rows(found)), detail=not record.portions
        ),
    ]
    title = f"Statement for {record.month}" if found.closed else f"Draft statement for {record.month}"
    return Report(
        title,
        record.coverage,
        figures,
        tables,
        list(_notes(found)),
        zone=record.zone,
        file_warnings=[] if found.closed else ["This is a draft: the month is not closed."],
        policies=found.naming.policies,
    )


def statement_months(reader: LedgerReader) -> dict[str, bool]:
    """Returns the closed months and the next one to close, each with whether it is closed."""
    closes = closed_months(reader.ledger)
    months = {each.month: True for each in closes}
    if closes:
        months[month_at(closes[-1].coverage.period.end, closes[-1].zone)] = False
    return months


def describe_charge(item: ChargeKey) -> str:
    words = _METERS.get(item.meter, item.meter.replace("_", " ").capitalize())
    return f"Shared prefix: {words.lower()}" if item.shared else words


def gb_hours(byte_ms: int) -> Decimal:
    return EXACT.divide(byte_ms, 10**9 * HOUR_MS).quantize(Decimal("0.000001"), context=EXACT) + 0


def _line_row(found: MonthStatement, line: StatementLine) -> dict[str, object]:
    item, stored = line.item, line.item.meter == "storage"
    names = ("entity", "cost_centre", "project", "provider", "model", "meter", "shared")
    return {name: getattr(item, name) for name in names} | {
        "payer": found.payer(item),
        "month": line.month,
        "kind": line.kind,
        "charge": describe_charge(item) + ("" if item.currency else " (unpriced)"),
        "tokens": None if stored or item.meter == "other" else line.quantity,
        "gb_hours": gb_hours(line.quantity) if stored else None,
        "amount": line.amount,
        "currency": item.currency,
    }


def _rounded_sum(amounts: Iterable[Decimal], code: str) -> Decimal:
    with localcontext(EXACT):
        return round_money(sum(amounts, Decimal(0)), code)


def _sum_lines(lines: Iterable[StatementLine], code: str) -> Decimal:
    return _rounded_sum((line.amount for line in lines if line.amount and line.item.currency == code), code)


def _unpriced_tokens(lines: Iterable[StatementLine]) -> int:
    """Counts tokens with no price. Those that a correction has since priced do not offset the others."""
    left: Counter[tuple[str, ChargeKey]] = Counter()
    for line in lines:
        if line.amount is None and line.item.meter != "storage" and not line.item.shared:
            left[line.month, line.item] += line.quantity
    return sum(tokens for tokens in left.values() if tokens > 0)


def _total_rows(found: MonthStatement) -> Iterator[dict[str, object]]:
    groups: dict[tuple[str | None, bool, str | None], list[StatementLine]] = {}
    for line in sorted(found.record.lines, key=lambda line: line.item.sort_key):
        groups.setdefault((line.item.entity, line.item.central, line.item.currency), []).append(line)
    for (entity, _, code), lines in groups.items():
        if code is None and not _unpriced_tokens(lines):
            continue
        usage = [line for line in lines if line.kind == "usage"]
        corrections = [line for line in lines if line.kind != "usage"]
        yield {
            "payer": found.payer(lines[0].item),
            "entity": entity,
            "usage": _sum_lines(usage, code) if code else None,
            "corrections": _sum_lines(corrections, code) if code else None,
            "total": _sum_lines(lines, code) if code else None,
            "currency": code,
            "unpriced_tokens": _unpriced_tokens(lines),
        }


def _portion_rows(found: MonthStatement) -> Iterator[dict[str, object]]:
    for each in found.record.portions:
        yield {
            "part": _PORTION_LABELS[each.use],
            "payer": each.entity and found.naming.entities.get(each.entity, each.entity),
            "entity": each.entity,
            "amount": each.amount,
            "currency": found.record.bill and found.record.bill.currency,
        }


def _bill_figures(record: MonthClosed) -> Iterator[Figure]:
    """Only the statement of all entities has the bill's remainder, so only it shows the bill itself."""
    if record.bill is None or not any(each.use in ("idle", "unmeasured") for each in record.portions):
        return
    code = record.bill.currency
    yield Figure("gpu_bill", "GPU bill", record.bill.amount, "money", unit=code)
    for key, uses, definition in (
        ("allocated", ["allocated"], "Entities' use of self-hosted engines, at the rate card."),
        ("idle", ["idle"], "The part of the bill that no recorded use accounts for."),
        ("unallocated", ["central", "no_owner", "unmeasured"], "Use that no entity can be charged for."),
    ):
        amount = _rounded_sum((each.amount for each in record.portions if each.use in uses), code)
        yield Figure(key, key.capitalize(), amount, "money", definition, code)


def _notes(found: MonthStatement) -> Iterator[str]:
    record = found.record
    if not found.closed:
        yield "This month is not closed, so its figures may still change."
        if models := sorted({line.item.model for line in record.lines if line.amount is None}):
            yield missing_price_note(models)
    elif not record.coverage.complete:
        yield "This month was incomplete when it closed. What arrives later is corrected in a later month."
    yield f"Months begin and end in {record.zone}. {SHARING_DESCRIPTIONS[record.sharing]}"
    if any(line.item.provider for line in record.lines):
        yield "Hosted usage is at contract rates or else list prices. The provider's own invoice may differ."
    if record.portions:
        yield "The parts of the GPU bill explain that bill. They are not charged on top of the lines."
    own = [line for line in record.lines if line.kind == "usage" and line.item.provider is None]
    if record.bill and record.portions:
        parts = (each.amount for each in record.portions)
        if _sum_lines(own, record.bill.currency) > _rounded_sum(parts, record.bill.currency):
            yield "At the rate card, use was worth more than the GPU bill, so its parts are scaled down."
    if not record.coverage.complete and any(each.use == "idle" for each in record.portions):
        yield "Events are missing, so the idle part is an upper bound."
