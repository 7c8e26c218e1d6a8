"""Spend and estimated savings, rolled up by any levels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ledger.core.errors import BadInput
from ledger.core.money.currencies import rounded
from ledger.core.money.pricing import GB_HOUR
from ledger.core.times import time_zone
from ledger.costing.cost import LEVELS, Spend, rate_book, spend, total
from ledger.costing.metering.question import SEGMENT_LEVELS
from ledger.reading.coverage import coverage
from ledger.reading.reader import EVERYTHING, Filters, Reader
from ledger.reports.finance import lines as line
from ledger.reports.finance.narrowing import Within, check, matches
from ledger.reports.finance.outcomes import followed, prefill_slopes
from ledger.reports.naming import Naming
from ledger.reports.shape import Column, Figure, Report, Table
from ledger.reports.wording import no_price

_REQUESTS = Column("requests", "Requests", "count", "Split by segment, a request counts in its first.")
_METERS = (
    Column("meter", "Meter"),
    Column("tokens", "Tokens", "tokens", "Each token is under one meter."),
    Column("gb_hours", "GB-hours", "count", "KV bytes held over time. A GB is 10^9 bytes."),
    line.COST,
    line.CURRENCY,
    Column("priced_by", "Priced by"),
)
_NAMED_BY_AN_ENTITY = {"project", "agent", "population"}


def spending(
    reader: Reader,
    filters: Filters = EVERYTHING,
    by: Sequence[str] = ("entity",),
    within: Within | None = None,
) -> Report:
    """Each line is rounded by itself, so it reads the same in every report that has it."""
    levels, within = _levels(by), within or {}
    check(within)
    by_centre = "cost_centre" in levels

    def key(names: Mapping[str, Any]) -> tuple[Any, ...]:
        """Traffic with no owner is kept apart from an entity's that has no cost centre."""
        return by_centre and names["entity"] is None, *(names[level] for level in levels)

    spends = spend(reader, filters, [*levels, *within, "route", *["entity"] * by_centre])
    spends = [each for each in spends if matches(each.levels, within)]
    groups: dict[tuple[Any, ...], list[Spend]] = defaultdict(list)
    for each in spends:
        groups[key(each.levels)].append(each)
    slopes = prefill_slopes(reader, filters.period)
    by_segment = any(level in SEGMENT_LEVELS for level in (*levels, *within))
    after: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for row in [] if by_segment else followed(reader, filters, list({*levels, *within})):
        if matches(row, within):
            after[key(row)].update({k: row[k] for k in ("tool_calls", "retries")})
    naming = Naming(reader.policies, time_zone("UTC"))
    rows = []
    for names, group in groups.items():
        named = dict(zip(levels, names[1:], strict=True))
        counts = {k: None if by_segment else after[names][k] for k in ("tool_calls", "retries")}
        named["name"] = _name({"entity": None} | named if names[0] else named, naming)
        rows += [named | row for row in line.lines(group, slopes, rounded, **counts)]
    rows.sort(key=lambda row: (row["currency"] or "", -(row["exact_cost"] or 0), row["name"]))
    columns = (
        Column("name", "For"),
        *(_REQUESTS, line.REUSED, line.COST, line.CURRENCY, line.UNPRICED, line.AVOIDED, line.LATENCY),
        *(each._replace(detail=by_segment) for each in (line.TOOL_CALLS, line.RETRIES)),
        *(Column(level, words(level).capitalize(), detail=True) for level in levels),
        Column("tokens", "Tokens", "tokens", detail=True),
        *line.DETAILS,
    )
    covered = coverage(reader, filters)
    totals = list(line.lines(spends, slopes, rounded))
    title, empty = f"Spend by {' and '.join(map(words, levels))}", covered.none_found("requests")
    summed = (line.CURRENCY, line.COST, line.AVOIDED, *line.DETAILS[:-1])
    return Report(
        title,
        covered,
        figures_of(totals, (line.COST, line.AVOIDED), (line.REUSED, line.LATENCY, line.UNPRICED)),
        [
            Table("spend", title, columns, rows, empty),
            Table("meters", "By meter", _METERS, list(_meters(spends)), empty),
            Table("totals", "By currency", summed, totals, empty, detail=len(totals) < 2),
        ],
        [
            "Each line is rounded by itself, so the lines may miss the total by rounding.",
            *gaps(reader, spends),
        ],
    )


def words(level: str) -> str:
    return level.replace("_", " ")


def figures_of(
    totals: Sequence[Mapping[str, Any]], money: Sequence[Column], others: Sequence[Column]
) -> list[Figure]:
    """With several currencies there is no one total: the money figures give way to a table."""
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


def gaps(reader: Reader, spends: Sequence[Spend]) -> Iterator[str]:
    """What the cost leaves out."""
    if models := sorted(total(spends).unpriced):
        yield no_price(models)
    stored = {rate.model.casefold() for rate in rate_book(reader).rates if rate.storage is not None}
    served = {each.levels["model"] for each in spends}
    sql = (
        "SELECT DISTINCT model, kv_bytes_per_token IS NULL AS unsized FROM starts WHERE origin <> 'provider'"
    )
    engines = [row for row in reader.rows(sql) if row["model"] in served]
    if free := sorted({row["model"] for row in engines if row["model"].casefold() not in stored}):
        yield f"Storage is not charged for {', '.join(free)}: the rates give it no price."
    if unsized := sorted(row["model"] for row in engines if row["unsized"] and row["model"] not in free):
        yield f"Storage is missing for {', '.join(unsized)}: an engine did not report its KV bytes."


def _levels(by: Sequence[str]) -> list[str]:
    asked = {
        "_".join(name.casefold().replace("-", " ").split()).replace("center", "centre")
        for each in by
        for name in each.split(",")
    } or {"entity"}
    if unknown := asked.difference(LEVELS):
        raise BadInput(f"spend cannot be split by {min(unknown)!r}; choose from {', '.join(LEVELS)}")
    if asked & _NAMED_BY_AN_ENTITY:
        asked.add("entity")
    return [level for level in LEVELS if level in asked]


def _name(named: Mapping[str, Any], naming: Naming) -> str:
    parts = []
    for level, value in named.items():
        if value is not None:
            parts.append(
                naming.words("type" if level == "segment_type" else level, "text", {**named, "type": value})
            )
        elif level == "entity":
            parts.append("No owner")
        elif named.get("entity", "") is not None or level not in (*_NAMED_BY_AN_ENTITY, "cost_centre"):
            parts.append("Unlabelled" if level in SEGMENT_LEVELS else f"No {words(level)}")
    return " / ".join(parts)


def _meters(spends: Sequence[Spend]) -> Iterator[dict[str, Any]]:
    groups = defaultdict(list)
    for charge in (charge for each in spends for charge in each.charges):
        groups[list(line.METERS).index(charge.meter), charge.currency or "", charge.listed].append(charge)
    for (_, code, listed), charges in sorted(groups.items()):
        meter, quantity = charges[0].meter, sum(each.quantity for each in charges)
        exact = line.added(each.amount or Decimal(0) for each in charges)
        yield {
            "meter": line.METERS[meter],
            "tokens": None if meter in ("storage", "other") else quantity,
            "gb_hours": round(quantity / GB_HOUR, 3) if meter == "storage" else None,
            "cost": rounded(exact, code) if code else None,
            "currency": code or None,
            "priced_by": "List price" if listed else "Rate card" if code else "Unpriced",
        }
