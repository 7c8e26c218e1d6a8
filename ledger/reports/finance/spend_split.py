"""Splits spend into the rows of its report, rounded so that they add up."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cacheledger.core.currencies import round_money
from ledger.analytics.costing.cost import SPEND_LEVELS, Spend, compute_spend
from ledger.analytics.costing.metering.query import SEGMENT_LEVELS
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.display_names import DisplayNames
from ledger.reports.finance import spend_rows
from ledger.reports.finance.books import BookedMonth
from ledger.reports.finance.request_outcomes import prefill_slopes, retries
from ledger.reports.finance.spend_calendar import TIME_LEVELS, spend_calendar
from ledger.reports.finance.spend_filter import SpendFilter, matches_spend_filter
from ledger.reports.finance.spend_levels import row_name
from ledger.reports.finance.spend_meters import cost_cells
from ledger.reports.finance.spend_payers import payer_levels, round_payers, round_rows
from ledger.services.closing.line_items import PAYER_LEVELS


class SplitSpend(NamedTuple):
    spends: list[Spend]
    rows: list[dict[str, Any]]
    slopes: spend_rows.PrefillSlopes
    booked: BookedMonth | None
    """Set if the period is a closed month."""
    by_segment: bool


def split_spend(
    reader: LedgerReader, filters: Filters, levels: Sequence[str], within: SpendFilter, naming: DisplayNames
) -> SplitSpend:
    """The rows are in order of time, if they are split by it, and then of cost."""
    calendar = spend_calendar(reader, filters.period, levels, naming.zone)
    by_centre = "cost_centre" in levels

    def key(names: Mapping[str, Any]) -> tuple[Any, ...]:
        """Traffic with no owner is kept apart from an entity's that has no cost centre."""
        return by_centre and names["entity"] is None, *(names[level] for level in levels)

    # Narrowed traffic keeps the figure that it had as a row, so it is rounded before it is split.
    narrowed = [level for level in SPEND_LEVELS if level in within and level not in PAYER_LEVELS]
    paying = payer_levels(reader, filters, [*within, *([] if narrowed else levels)])
    split = [*levels, *within, *paying, "route", *(["entity"] if by_centre else [])]
    everything = [
        each._replace(levels=each.levels | calendar.names_at(each.since))
        for each in compute_spend(reader, filters, split, calendar.cuts)
    ]
    payers = round_payers(reader, filters, paying, everything)
    costs = round_rows(payers, everything, within, narrowed, key)
    spends = [each for each in everything if matches_spend_filter(each.levels, within)]
    groups: dict[tuple[Any, ...], list[Spend]] = defaultdict(list)
    for each in spends:
        groups[key(each.levels)].append(each)
    slopes = prefill_slopes(reader, filters.period)
    by_segment = any(level in SEGMENT_LEVELS for level in (*levels, *within))
    retried: Counter[tuple[Any, ...]] = Counter()
    of_requests = list({*levels, *within}.difference(TIME_LEVELS))
    for row in [] if by_segment else retries(reader, filters, of_requests, calendar.cuts):
        if matches_spend_filter(row, within):
            retried[key(row | calendar.names_at(row["since"]))] += row["retries"]
    rows, avoided = [], []
    for names, group in sorted(groups.items(), key=lambda item: repr(item[0])):
        named = dict(zip(levels, names[1:], strict=True))
        outcomes = {"tool_calls": sum(each.tool_calls for each in group), "retries": retried[names]}
        counts = {name: None if by_segment else count for name, count in outcomes.items()}
        named["name"] = row_name({"entity": None} | named if names[0] else named, naming)
        for row in spend_rows.rows_by_currency(group, slopes, round_money, **counts):
            code = row["currency"]
            rows.append(named | row | (cost_cells(group, code, costs[code, names]) if code else {}))
            avoided.append(spend_rows.cost_avoided(group, code) if code else None)
    spend_rows.round_column(rows, spend_rows.AVOIDED.key, avoided)
    rows.sort(key=lambda row: (row["currency"] or "", -(row["exact_cost"] or 0), row["name"]))
    rows.sort(key=lambda row: [row[level] for level in calendar.levels])
    return SplitSpend(spends, rows, slopes, payers.booked, by_segment)
