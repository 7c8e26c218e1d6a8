"""A month's statement: as recorded if the month is closed, and otherwise a draft."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from cacheledger.core.currencies import EXACT, round_money
from cacheledger.core.errors import BadInput
from cacheledger.core.money.nested_rounding import exact_sum
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.times import HOUR_MS, Period, parse_time_zone
from ledger.access import EVERYONE
from ledger.analytics.coverage import redact_for_viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.descriptions import missing_price_note
from ledger.reports.display_names import DisplayNames
from ledger.reports.finance.statement_totals import NOTHING_CHARGED, subtotals, sum_lines, unpriced_tokens
from ledger.reports.model import Column, Figure, Report, Table
from ledger.reports.total_rows import totals_by_currency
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
    "writer": "Whoever first cached a shared text pays for caching and storing it.",
    "pro_rata": "Caching and storing a shared text is split among its users, by the tokens that each read.",
    "central": "The central pool pays for caching and storing a shared text.",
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
_CENTRE = Column("cost_centre", "Cost centre")
_PROJECT = Column("project", "Project")
_AMOUNT = Column(
    "amount", "Amount", "money", "Rounded so that a month's lines add up to its cost, rounded once."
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
        "import: what a voided or moved import changes in a closed month. "
        "repricing: what newly loaded rates or cost centres change in a closed month.",
    ),
    _CENTRE,
    _PROJECT,
    Column("provider", "Provider", detail=True),
    Column("model", "Model"),
    Column("charge", "Charge"),
    Column("meter", "Charge code", detail=True),
    Column("shared", "Shared text", "flag", "A credit to whoever cached it, or the matching charge.", True),
    Column("tokens", "Tokens", "tokens"),
    Column("gb_hours", "GB-hours", "count"),
    _AMOUNT,
    _CURRENCY,
)
_PORTIONS = (Column("part", "Part"), _PAYER, _ENTITY, Column("amount", "Amount", "money"), _CURRENCY)


class MonthStatement(NamedTuple):
    """One month's record, limited to the chosen entities."""

    record: MonthClosed
    closed: bool
    naming: DisplayNames
    """The display names and time zone at the close, whatever a later policy says."""
    some_entities: bool = False
    """Whether other entities' lines are left out."""
    one_centre: bool = False
    """Whether it has only the lines of `cost_centre`, which is None for those that have none."""
    cost_centre: str | None = None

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
    naming = DisplayNames(policies, parse_time_zone(zone))
    return MonthStatement(record, closed is not None, naming, bool(entities) or limit is not None)


def statement_report(found: MonthStatement) -> Report:
    record = found.record
    state = "Closed" if found.closed else "Draft"
    unpriced = unpriced_tokens(record.lines)
    figures = [
        Figure("month", "Month", record.month, "id", detail=True),
        Figure("state", "State", state.lower(), "text", "A closed month's statement never changes."),
        Figure("time_zone", "Time zone", record.zone, "id", detail=True),
        Figure("sharing", "Who pays for shared text", record.sharing, "id", detail=True),
        *(
            Figure(f"total_{code}", "Total", sum_lines(record.lines, code), "money", unit=code)
            for code in sorted({line.item.currency for line in record.lines if line.item.currency})
        ),
        Figure("unpriced_tokens", "Unpriced tokens", unpriced, "tokens", detail=not unpriced),
        *_bill_figures(record),
    ]
    rows = [_line_row(found, line) for line in record.lines]
    lines = Table("lines", "Lines", _LINES, rows, NOTHING_CHARGED, totals=totals_by_currency(rows, [_AMOUNT]))
    bill = Table(
        "gpu_bill_parts", "GPU bill", _PORTIONS, list(_portion_rows(found)), detail=not record.portions
    )
    tables = [lines, *_subtotal_tables(found), bill]
    title = f"Statement for {record.month}" if found.closed else f"Draft statement for {record.month}"
    if found.one_centre:
        title += f": cost centre {found.cost_centre}" if found.cost_centre else ": no cost centre"
        figures.append(Figure("cost_centre", "Cost centre", found.cost_centre, "text", detail=True))
    return Report(
        title,
        record.coverage,
        figures,
        tables,
        list(_notes(found)),
        zone=record.zone,
        file_warnings=[] if found.closed else ["This is a draft: the month is not closed."],
        policies=found.naming.policies,
        subject={"Cost centre": found.cost_centre or "None"} if found.one_centre else {},
    )


def statement_months(reader: LedgerReader) -> dict[str, bool]:
    """Returns the closed months and the next one to close, each with whether it is closed."""
    closes = closed_months(reader.ledger)
    months = {each.month: True for each in closes}
    if closes:
        months[month_at(closes[-1].coverage.period.end, closes[-1].zone)] = False
    return months


def centre_names(lines: Iterable[StatementLine]) -> dict[str, str]:
    """The lines' cost centres, by their folded names: spellings that differ only in case are one centre."""
    names = sorted({line.item.cost_centre for line in lines if line.item.cost_centre})
    return {name.casefold(): name for name in names}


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
    return round_money(exact_sum(amounts), code)


def _subtotal_tables(found: MonthStatement) -> Iterator[Table]:
    lines = sorted(found.record.lines, key=lambda line: line.item.sort_key)
    centres = centre_names(lines)

    def centre_of(item: ChargeKey) -> str | None:
        return item.cost_centre and centres[item.cost_centre.casefold()]

    yield subtotals(
        "totals", "Totals", (_PAYER, _ENTITY), lines, lambda item: (found.payer(item), item.entity)
    )
    yield subtotals(
        "cost_centres",
        "By cost centre",
        (Column("name", "Cost centre"), _CENTRE._replace(detail=True)),
        sorted(lines, key=lambda line: (line.item.cost_centre is None, centre_of(line.item))),
        lambda item: (centre_of(item) or "No cost centre", centre_of(item)),
        detail=found.one_centre or not centres,
    )
    yield subtotals(
        "projects",
        "By project",
        (_PAYER, _ENTITY, _PROJECT),
        lines,
        lambda item: (found.payer(item), item.entity, item.project),
        detail=not found.one_centre,
    )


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
    if found.one_centre and found.some_entities:
        yield "These are only the lines of the entities named. A cost centre may also pay for others."
    yield f"Months begin and end in {record.zone}. {SHARING_DESCRIPTIONS[record.sharing]}"
    if any(line.item.provider for line in record.lines):
        yield "Hosted usage is at contract rates or else list prices. The provider's own invoice may differ."
    if record.portions:
        yield "The parts of the GPU bill explain that bill. They are not charged on top of the lines."
    own = [line for line in record.lines if line.kind == "usage" and line.item.provider is None]
    if record.bill and record.portions:
        parts = (each.amount for each in record.portions)
        if sum_lines(own, record.bill.currency) > _rounded_sum(parts, record.bill.currency):
            yield "At the rate card, use was worth more than the GPU bill, so its parts are scaled down."
    if not record.coverage.complete and any(each.use == "idle" for each in record.portions):
        yield "Events are missing, so the idle part is an upper bound."
