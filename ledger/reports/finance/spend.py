"""The spend report: cost and estimated savings, grouped by any levels."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from cacheledger.core.currencies import round_money
from cacheledger.core.times import parse_time_zone
from ledger.analytics.costing.cost import Spend, hosted_providers, rate_book, total_cost
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.descriptions import missing_price_note
from ledger.reports.display_names import DisplayNames
from ledger.reports.finance import spend_rows
from ledger.reports.finance.books import books_zone, month_of
from ledger.reports.finance.spend_calendar import TIME_LEVELS
from ledger.reports.finance.spend_closed import closed_month_parts
from ledger.reports.finance.spend_filter import SpendFilter, validate_spend_filter
from ledger.reports.finance.spend_levels import level_label, narrowed_title, parse_levels, row_name
from ledger.reports.finance.spend_meters import METER_COLUMNS, cost_cells, meter_rows
from ledger.reports.finance.spend_split import split_spend
from ledger.reports.model import Column, Figure, Report, Table
from ledger.reports.total_rows import totals_by_currency

_REQUESTS = Column(
    "requests",
    "Requests",
    "count",
    "When split by prompt part, a request counts under its first part (segment).",
)


def spend_report(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    by: Sequence[str] = ("entity",),
    within: SpendFilter | None = None,
    zone: str = "UTC",
) -> Report:
    """The rows add up to the total, and a payer has the figure that it has on a statement.

    `zone` is that of the days and months in `by`.
    """
    levels, within = parse_levels(by), within or {}
    validate_spend_filter(within)
    naming = DisplayNames(reader.policies, parse_time_zone(zone))
    spends, rows, slopes, booked, by_segment = split_spend(reader, filters, levels, within, naming)
    fixed = {level: name for level, name in within.items() if level not in levels}
    rows = [row | fixed for row in rows]  # So that a CSV file says whose spend it is.
    columns = (
        Column("name", "For"),
        *(
            _REQUESTS._replace(detail=by_segment),
            spend_rows.REUSED,
            spend_rows.COST,
            spend_rows.CURRENCY,
            spend_rows.UNPRICED,
            spend_rows.AVOIDED,
            spend_rows.LATENCY,
        ),
        *(each._replace(detail=by_segment) for each in (spend_rows.TOOL_CALLS, spend_rows.RETRIES)),
        *(Column(level, level_label(level).capitalize(), detail=True) for level in levels),
        Column("tokens", "Tokens", "tokens", detail=True),
        *spend_rows.DETAILS,
        *(Column(level, level_label(level).capitalize(), detail=True) for level in fixed),
    )
    covered = coverage(reader, filters)
    total_rows = totals_by_currency(rows, (spend_rows.COST, spend_rows.AVOIDED))
    cost = {row["currency"]: row["cost"] for row in total_rows}
    totals = [
        row | (cost_cells(spends, code, cost[code]) if (code := row["currency"]) else {})
        for row in spend_rows.rows_by_currency(spends, slopes, round_money)
    ]
    if not spends and (code := _currency_of_zero(reader)):
        zero = round_money(Decimal(0), code)
        totals = [totals[0] | {"currency": code, "cost": zero, spend_rows.AVOIDED.key: zero}]
    if len(total_rows) == 1:
        counted = (
            _REQUESTS,
            spend_rows.REUSED,
            spend_rows.UNPRICED,
            spend_rows.TOOL_CALLS,
            spend_rows.RETRIES,
        )
        for column in counted:
            known = [row[column.key] for row in rows if row[column.key] is not None]
            total_rows[0][column.key] = sum(known) if known else None
    closed_figures, closed_tables, closed_notes = (
        closed_month_parts(reader, filters, booked, levels, within, partial(row_name, naming=naming))
        if booked
        else ([], [], list(_other_zone_notes(reader, filters, zone)))
    )
    title = narrowed_title(f"Spend by {' and '.join(map(level_label, levels))}", within)
    empty = covered.empty_message("requests")
    summed = (spend_rows.CURRENCY, spend_rows.COST, spend_rows.AVOIDED, *spend_rows.DETAILS[:-1])
    return Report(
        title,
        covered,
        [
            *closed_figures,
            *total_figures(
                totals,
                (spend_rows.COST, spend_rows.AVOIDED),
                (spend_rows.REUSED, spend_rows.LATENCY, spend_rows.UNPRICED),
            ),
        ],
        [
            Table("spend", title, columns, rows, empty, totals=total_rows),
            *closed_tables,
            Table(
                "meters",
                "By kind of charge",
                METER_COLUMNS,
                list(meter_rows(spends, cost)),
                empty,
                totals=[{"cost": amount, "currency": code} for code, amount in cost.items()],
            ),
            Table("totals", "By currency", summed, totals, empty, detail=len(totals) < 2),
        ],
        [
            *closed_notes,
            *(
                [f"Days and months begin and end in {naming.zone.key}."]
                if set(levels) & set(TIME_LEVELS)
                else []
            ),
            "The total is rounded once, and the rows are rounded so that they add up to it.",
            *missing_cost_notes(reader, spends),
        ],
    )


def total_figures(
    totals: Sequence[Mapping[str, Any]], money: Sequence[Column], others: Sequence[Column]
) -> list[Figure]:
    """Builds the headline figures.

    Several currencies have no single total, so the money figures are then hidden, and a table shows them.
    """
    several, first = len(totals) > 1, totals[0]
    unit = None if several else first["currency"]
    return [
        *(
            Figure(c.key, c.label, None if several else first[c.key], c.kind, c.definition, unit, several)
            for c in money
        ),
        Figure("currency", "Currency", unit, "text", detail=True),
        *(Figure.of(column, first) for column in others),
    ]


def missing_cost_notes(reader: LedgerReader, spends: Sequence[Spend]) -> Iterator[str]:
    """Yields a note for each thing that the cost leaves out."""
    if models := sorted(total_cost(spends).unpriced):
        yield missing_price_note(models)
    stored = {rate.model.casefold() for rate in rate_book(reader).rates if rate.storage is not None}
    served = {each.levels["model"] for each in spends}
    sql = (
        "SELECT DISTINCT model, kv_bytes_per_token IS NULL AS unsized FROM starts WHERE origin <> 'provider'"
    )
    engines = [row for row in reader.rows(sql) if row["model"] in served]
    if free := sorted({row["model"] for row in engines if row["model"].casefold() not in stored}):
        yield f"Storage is not charged for {', '.join(free)}: the rates give it no price."
    if unsized := sorted(row["model"] for row in engines if row["unsized"] and row["model"] not in free):
        yield f"Storage is missing for {', '.join(unsized)}: an engine did not report its cache's size."


def _currency_of_zero(reader: LedgerReader) -> str | None:
    """The currency in which no usage costs nothing: that of the newest rate, or else of list prices."""
    if rates := rate_book(reader).rates:
        return max(rates, key=lambda rate: rate.effective).currency
    return "USD" if hosted_providers(reader) or reader.corrections.voided else None


def _other_zone_notes(reader: LedgerReader, filters: Filters, zone: str) -> Iterator[str]:
    if month_of(filters.period, zone):
        books = books_zone(reader.ledger)
        if not month_of(filters.period, books):
            yield f"Statements' months begin and end in {books}. Choose that time zone to compare with one."
