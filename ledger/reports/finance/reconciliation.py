"""Sets a provider's bill beside the ledger, by day and model, and explains the difference."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from typing import Any

from cacheledger.core.currencies import DECIMAL_PLACES, EXACT, round_money
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput, Forbidden
from cacheledger.core.money.apportionment import apportion
from cacheledger.core.money.bills import BilledCost, model_family
from cacheledger.core.times import DAY_MS, END_OF_TIME_MS, Period, to_datetime
from ledger.analytics.costing.cost import Spend, compute_spend, hosted_providers, total_cost
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.closing.close import closed_months
from ledger.services.closing.draft import month_at
from ledger.services.closing.options import parse_bill

MAX_DAYS = 1100
CAUSES = {
    "fees": "Charges and credits that are not for tokens",
    "no_usage": "Billed, but no usage is imported",
    "not_billed": "Imported, but not on the bill",
    "list_price": "Billed at list price, and not at your rates",
    "unpriced": "Tokens that the ledger has no price for",
    "rounding": "Rounding",
    "unexplained": "Unexplained",
}
_AMOUNT, _CURRENCY = Column("amount", "Amount", "money"), Column("currency", "Currency", detail=True)
_STEPS = (
    Column("step", "Step", "text", f"From ledger to bill: {', '.join(CAUSES)}.", True),
    Column("words", "What"),
    _AMOUNT,
    _CURRENCY,
)
_LINES = (
    Column("day", "Day", "id", "In UTC, as providers bill. For a longer line of the bill, its first day."),
    Column("model", "Model"),
    Column("billed", "Billed", "money"),
    Column("ledger", "Ledger", "money", "At your rates, or else at list price."),
    Column("difference", "Difference", "money", "Billed, less the ledger."),
    Column("cause", "Cause", detail=True),
    Column("words", "Why"),
    Column("tokens", "Tokens", "tokens", detail=True),
    _CURRENCY,
)
_BEYOND_EXPORT = (
    "The invoice's total differs from the export's, so the bill is not reconciled. If the difference is tax, "
    "give the total before tax."
)
_FEES = "(not tokens)"


@dataclass
class _Line:
    billed: Decimal | None = None
    ledger: Decimal = Decimal(0)
    listed: Decimal = Decimal(0)
    tokens: int = 0
    unpriced: bool = False


_Key = tuple[int, str | None]
"""A line's start and its model: None for all models, or `_FEES`."""


def reconcile(
    reader: LedgerReader,
    filters: Filters,
    provider: str | None = None,
    total: str | None = None,
    costs: Sequence[BilledCost] = (),
) -> Report:
    """Takes the invoice's total, the lines of a cost export, or both. The period defaults to the export's."""
    if reader.viewer.entities is not None:
        raise Forbidden(
            "a provider's bill covers every entity, so reconciling it needs access to all of them"
        )
    provider = _known_provider(reader, provider)
    invoice = None if total is None else parse_bill(total, "an invoice total")
    period, costs = _billing_period(filters.period, costs, invoice is not None)
    codes = {each.currency for each in costs} | ({invoice.currency} if invoice else set())
    if len(codes) > 1:
        raise BadInput(
            f"the bill has several currencies ({', '.join(sorted(codes))}); reconcile each by itself"
        )
    [code] = codes
    whole = [BilledCost(period.start, period.end, invoice.amount, code)] if invoice else []
    with localcontext(EXACT):
        lines, spends = _match_lines(reader, provider, period, costs or whole, code)
        rows = _rows(lines, code)
        ledger = sum((row["ledger"] for row in rows), Decimal(0))
        amounts = {
            cause: sum((row["difference"] for row in rows if row["cause"] == cause), Decimal(0))
            for cause in CAUSES
        }
        billed = invoice.amount if invoice else ledger + sum(amounts.values())
        beyond_export = billed - ledger - sum(amounts.values())
    steps = [("ledger", "Charged by the ledger", ledger)]
    steps += [
        (cause, CAUSES[cause], amount)
        for cause, amount in amounts.items()
        if amount or cause == "unexplained"
    ]
    if beyond_export:
        steps.append(
            ("invoice", "On the invoice only, such as tax or a day that the export lacks", beyond_export)
        )
    steps.append(("billed", "Billed by the provider", billed))
    # Differences that cancel out are still differences, and missing usage is a fault and no explanation.
    agrees = not beyond_export and all(row["cause"] in (None, "fees", "rounding") for row in rows)
    figures = [
        Figure(
            "reconciled",
            "Reconciled",
            agrees,
            "flag",
            "The invoice and every line agree, but for fees and rounding.",
        ),
        Figure("billed", "Billed", billed, "money", unit=code),
        Figure("ledger", "Ledger", round_money(ledger, code), "money", unit=code),
        Figure("unexplained", "Unexplained", round_money(amounts["unexplained"], code), "money", unit=code),
        Figure("currency", "Currency", code, "text", detail=True),
    ]
    step_rows = [
        {"step": key, "words": words, "amount": round_money(amount, code), "currency": code}
        for key, words, amount in steps
    ]
    return Report(
        f"Reconciliation of {provider}'s bill",
        coverage(reader, Filters(period)),
        figures,
        [
            Table("steps", "From the ledger to the bill", _STEPS, step_rows),
            Table("lines", "By day and model", _LINES, rows),
        ],
        [*([_BEYOND_EXPORT] if beyond_export else []), *_notes(reader, provider, period, spends, code)],
    )


def imported_months(reader: LedgerReader) -> dict[str, set[str]]:
    """The months, in UTC, that each provider's imports span."""
    months: dict[str, set[str]] = defaultdict(set)
    for boot in (each for each in reader.boots if each.origin == "provider"):
        at = boot.first_at
        while at <= boot.last_at:
            months[boot.engine].add(month := month_at(at, "UTC"))
            at = Period.month(month).end
    return dict(sorted(months.items()))


def _known_provider(reader: LedgerReader, provider: str | None) -> str:
    known = sorted(hosted_providers(reader))
    if provider is None and len(known) == 1:
        return known[0]
    if (name := (provider or "").strip().lower()) not in known:
        raise BadInput(f"name a provider whose usage is imported: {', '.join(known) or 'there is none'}")
    return name


def _billing_period(
    asked: Period, costs: Sequence[BilledCost], has_total: bool
) -> tuple[Period, list[BilledCost]]:
    inside = [each for each in costs if each.start in asked]
    if not (costs or has_total):
        raise BadInput("give the provider's cost export, or the invoice's total")
    if any(each.start < edge < each.end for each in costs for edge in (asked.start, asked.end)):
        raise BadInput(
            "the period cuts through a line of the bill; choose whole days in UTC, as providers bill"
        )
    if costs and not inside:
        raise BadInput("the cost export has no line in that period")
    start = asked.start or min((each.start for each in inside), default=0)
    end = max([asked.end if asked.end < END_OF_TIME_MS else 0, *(each.end for each in inside)])
    if not 0 < start < end:
        raise BadInput("say which period the invoice covers, such as the month 2026-07")
    if end - start > MAX_DAYS * DAY_MS:
        raise BadInput(f"reconcile at most {MAX_DAYS:,} days at once")
    return Period(start, end), inside


def _match_lines(
    reader: LedgerReader, provider: str, period: Period, costs: Sequence[BilledCost], code: str
) -> tuple[dict[_Key, _Line], list[Spend]]:
    """A line is a day, or the longer span of a bill's line. If the bill names no model, it has them all."""
    days = range(period.start - period.start % DAY_MS + DAY_MS, period.end, DAY_MS)
    spans = {(each.start, each.end) for each in costs}
    edges = {period.start, *days, *(edge for span in spans for edge in span)}
    starts = sorted(
        at for at in edges if at < period.end and not any(first < at < end for first, end in spans)
    )

    def start_of(at: int) -> int:
        return starts[max(bisect_right(starts, at) - 1, 0)]

    whole = {start_of(each.start) for each in costs if not (each.model or each.item)}

    def key(at: int, model: str | None, is_fee: bool) -> _Key:
        if (start := start_of(at)) in whole:
            return start, None
        return start, _FEES if is_fee else model_family(model or "")

    lines: dict[_Key, _Line] = defaultdict(_Line)
    for cost in costs:
        line = lines[key(cost.start, cost.model, bool(cost.item))]
        line.billed = (line.billed or 0) + cost.amount
    ours, listed = (
        [
            each
            for each in compute_spend(reader, Filters(period), ["engine"], starts, sizes=sizes)
            if each.levels["engine"] == provider
        ]
        for sizes in (None, reader.positions | {ADMIN_LOG: 0})  # Before any rate, all is at list price.
    )

    def charges(spends: list[Spend]) -> Iterator[tuple[_Line, Decimal | None, int]]:
        for each in spends:
            for charge in each.charges:
                line = lines[key(each.since, each.levels["model"], charge.meter == "other")]
                yield line, charge.amount if charge.currency == code else None, charge.quantity

    for line, amount, tokens in charges(ours):
        line.ledger += amount or 0
        line.tokens += tokens
        line.unpriced |= amount is None
    for line, amount, _ in charges(listed):
        line.listed += amount or 0
    return lines, ours


def _rows(lines: dict[_Key, _Line], code: str) -> list[dict[str, Any]]:
    """Each column is rounded once, so its lines add up to its total."""
    keys = sorted(lines, key=lambda key: (key[0], key[1] == _FEES, key[1] or ""))
    exact = [lines[key].billed or Decimal(0) for key in keys], [lines[key].ledger for key in keys]
    billed, ledger = (apportion(round_money(sum(each, Decimal(0)), code), each, code) for each in exact)
    rows = []
    for (start, model), theirs, ours in zip(keys, billed, ledger, strict=True):
        line = lines[start, model]
        cause = _cause(line, model, code) or ("rounding" if theirs != ours else None)
        words = CAUSES[cause] if cause else "Agrees"
        if cause == "unexplained" and line.ledger:
            words += f": {(line.billed or 0) / line.ledger:.1%} of the ledger's cost was billed"
        rows.append(
            {
                "day": f"{to_datetime(start):%Y-%m-%d}",
                "model": model or "(all)",
                "billed": theirs,
                "ledger": ours,
            }
            | {
                "difference": theirs - ours,
                "cause": cause,
                "words": words,
                "tokens": line.tokens,
                "currency": code,
            }
        )
    return rows


def _cause(line: _Line, model: str | None, code: str) -> str | None:
    def is_billed(amount: Decimal) -> bool:
        return abs((line.billed or 0) - amount) <= Decimal("0.5").scaleb(-DECIMAL_PLACES[code])

    if line.unpriced:
        return "not_billed" if line.billed is None else "unpriced"
    if is_billed(line.ledger):
        return None
    if model == _FEES:
        return "fees"
    if line.billed is None:
        return "not_billed"
    if not line.tokens:
        return "no_usage"
    return "list_price" if is_billed(line.listed) else "unexplained"


def _notes(
    reader: LedgerReader, provider: str, period: Period, spends: Sequence[Spend], code: str
) -> Iterator[str]:
    if others := sorted(total_cost(spends).amounts.keys() - {code}):
        yield f"Usage priced in {', '.join(others)} counts as unpriced: currencies are never converted."
    for close in closed_months(reader.ledger):
        if period.overlaps(close.coverage.period.start, close.coverage.period.end - 1):
            own = (
                line
                for line in close.lines
                if (line.item.provider, line.kind, line.item.currency) == (provider, "usage", code)
            )
            stated = round_money(sum((line.amount or Decimal(0) for line in own), Decimal(0)), code)
            yield (
                f"{close.month} closed, in {close.zone}, with {stated:,} {code} for {provider}. "
                "The ledger's figures here include any later correction."
            )
    yield (
        "Statements charge the ledger's cost. To charge what was billed, "
        "import the missing usage or load the billed rates."
    )
