"""The report of what each request cost, and each of its segments."""

from decimal import Decimal
from typing import Any

from cacheledger.core.currencies import EXACT
from cacheledger.core.times import Period
from ledger.analytics.costing.cost import compute_spend, cost_centre_map
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.projections.tables import BILLED_HITS
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.finance import spend_rows
from ledger.reports.finance.request_outcomes import prefill_slopes, retried_requests
from ledger.reports.finance.spend import missing_cost_notes
from ledger.reports.finance.spend_filter import SpendFilter, hits_condition
from ledger.reports.finance.spend_levels import narrowed_title
from ledger.reports.model import FIRST_PAGE, Column, Page, Report, Table

_OWN = (columns.REQUEST, columns.AT, Column("entity", "Entity"), Column("project", "Project"))
_MORE = columns.as_details(
    Column("agent", "Agent"),
    Column("population", "User group"),
    Column("model", "Model"),
    columns.ENGINE,
    columns.LOG,
    columns.ENTRY,
)
_COSTS = (spend_rows.REUSED, spend_rows.COST, spend_rows.CURRENCY, spend_rows.AVOIDED, spend_rows.LATENCY)
_DETAILS = (spend_rows.UNPRICED._replace(detail=True), *spend_rows.DETAILS)
_TOKENS = Column("tokens", "Tokens", "tokens", "Prompt and output.")
_REQUESTS = (
    *(*_OWN, *_COSTS, spend_rows.TOOL_CALLS, spend_rows.RETRIES),
    *(*columns.as_details(_TOKENS, Column("cost_centre", "Cost centre")), *_MORE, *_DETAILS),
)
_SEGMENTS = (
    columns.REQUEST,
    Column(
        "segment",
        "Part",
        "id",
        "A segment of the prompt, counted from 0. The output comes after the prompt's last.",
    ),
    *(Column("type", "Type"), Column("scope", "Scope"), _TOKENS, *_COSTS, *_DETAILS),
)


def cost_ledger(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    within: SpendFilter | None = None,
) -> Report:
    """Lists requests, newest first. The table `segments` splits the whole cost of each one on the page."""
    condition, values = hits_condition(reader, filters, within or {})
    billed = f"{BILLED_HITS} AS hits"
    summed = roll_up_sql("traffic", filters.period)
    total = (
        f"count(*) AS total FROM {billed}"
        if within
        else f"coalesce(sum(hits) FILTER (NOT aggregate), 0) AS total FROM {summed}"
    )
    with reader.scan_period(filters.period):
        count = reader.row(f"SELECT {total} WHERE {condition}", filters, **values)["total"]
    read = (*_OWN, *_MORE, spend_rows.TOOL_CALLS)
    hits: list[dict[str, Any]] = columns.newest_first(
        reader, filters, page, billed, condition, read, **values
    )
    handles, times = [hit["request"] for hit in hits], [hit["at_ms"] for hit in hits] or [0]
    levels = ("request", "segment", "segment_type", "scope", "route")
    spends = compute_spend(reader, Filters(Period(min(times))), levels, requests=handles) if hits else []
    by_request = spend_rows.group_spend(spends, "request")
    slopes, owners = prefill_slopes(reader, filters.period), cost_centre_map(reader)
    retried = retried_requests(reader, Period(min(times), max(times) + 1), handles)
    requests, segments = [], []
    for hit in hits:
        own = by_request.get((hit["request"],), [])
        hit["cost_centre"] = owners.cost_centre(hit["entity"], hit["project"], hit["agent"], hit["at_ms"])
        counts = {"tool_calls": hit["tool_calls"], "retries": int(hit["request"] in retried)}
        requests += [hit | row for row in spend_rows.rows_by_currency(own, slopes, _to_six_places, **counts)]
        parts = spend_rows.group_spend(own, "segment", "segment_type", "scope")
        for part in sorted(parts, key=lambda part: (part[1] == "output" and part[0] is None, part[0] or 0)):
            named = dict(zip(("request", "segment", "type", "scope"), (hit["request"], *part), strict=True))
            segments += [
                named | row for row in spend_rows.rows_by_currency(parts[part], slopes, _to_six_places)
            ]
    covered = coverage(reader, filters)
    empty = covered.empty_message("requests")
    return Report(
        narrowed_title("Cost of each request", within or {}),
        covered,
        tables=[
            Table("requests", "Cost by request", _REQUESTS, requests, empty, page, count),
            Table("segments", "Their parts", _SEGMENTS, segments, empty, detail=True),
        ],
        notes=[
            "A request's cost includes storing what it wrote, for as long as that stayed in the cache.",
            *(
                ["Providers' totals are not single requests, and are not listed."]
                if reader.snapshot.files("aggregates")
                else []
            ),
            *missing_cost_notes(reader, spends),
        ],
    )


def _to_six_places(amount: Decimal, _code: str) -> Decimal:
    """A request often costs less than a minor unit."""
    return amount.quantize(Decimal("1e-6"), context=EXACT)
