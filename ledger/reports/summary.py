"""The totals of a period: traffic, exposure and cost, together and apart, since each needs its own right."""

from decimal import Decimal
from typing import Any

from cacheledger.core.currencies import format_exact
from cacheledger.core.money.rates import RatesLoaded
from ledger.access import Principal, Right
from ledger.analytics.costing.cost import compute_cost
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.columns import PARTIES
from ledger.reports.model import Column, Figure, Report, Table

REQUESTS = Column("requests", "Requests", "count", "A request counts once, however many samples it drew.")
_PROMPT = Column(
    "prompt_tokens",
    "Prompt tokens",
    "tokens",
    "The text that was sent, cached or not. A token is a word or a part of one.",
)
_CACHED = Column("cached_tokens", "Cached tokens", "tokens", "Served from cache; never more than the prompt.")
_OUTPUT = Column("output_tokens", "Output tokens", "tokens", "The tokens that the model generated.")
HIT_RATE = Column(
    "hit_rate",
    "Hit rate",
    "share",
    "The share of prompt tokens that came from the cache, where that is known.",
)
HIT_RATE_SQL = "sum(cached_tokens) / nullif(sum(prompt_tokens) FILTER (cached_known), 0)"
_UNKNOWN = Column(
    "cached_unknown_requests", "Cached count unknown", "count", "Requests left out of the hit rate.", True
)
_MISMATCHED = Column(
    "count_mismatch_requests", "Counts in conflict", "count", "Requests whose token counts disagree.", True
)
_COUNTS = (REQUESTS, _PROMPT, _CACHED, HIT_RATE, _OUTPUT, _UNKNOWN, _MISMATCHED)
_OUT_OF_SCOPE = Column(
    "out_of_scope_tokens",
    "Out-of-scope tokens",
    "tokens",
    "Served outside their scope or entity without permission.",
)
_UNDECIDED = Column(
    "undecided_tokens",
    "Undecided tokens",
    "tokens",
    "Exposed tokens that could not be judged because information is missing.",
)


def summary(reader: LedgerReader, principal: Principal, filters: Filters = NO_FILTERS) -> Report:
    """Exposure and cost are each shown only if their right is held for every entity that is counted."""
    counted = filters.entities or reader.viewer.entities

    def is_held(right: Right) -> bool:
        viewer = principal.with_any(right)
        if viewer is None or viewer.entities is None:
            return viewer is not None
        return counted is not None and viewer.entities.issuperset(counted)

    traffic = traffic_totals(reader, filters)
    figures, notes = list(traffic.figures), list(traffic.notes)
    if is_held("compliance"):
        figures += _exposure_figures(reader, filters)
    else:
        notes.append("Out-of-scope tokens need the compliance right for all of these entities.")
    if is_held("finance"):
        figures += _cost_figures(reader, filters)
    else:
        notes.append("Cost needs the finance right for all of these entities.")
    return Report("Summary", traffic.coverage, figures, traffic.tables, notes)


def exposure_totals(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    return Report("Exposure totals", coverage(reader, filters), _exposure_figures(reader, filters))


def cost_totals(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    return Report("Cost totals", coverage(reader, filters), _cost_figures(reader, filters))


def traffic_totals(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    total, *entities = reader.rows(
        f"""SELECT entity, coalesce(sum(requests), 0) AS requests,
            coalesce(sum(prompt_tokens), 0) AS prompt_tokens,
            coalesce(sum(cached_tokens), 0) AS cached_tokens,
                coalesce(sum(output_tokens), 0) AS output_tokens,
            {HIT_RATE_SQL} AS hit_rate,
            coalesce(sum(hits) FILTER (NOT cached_known AND NOT aggregate), 0) AS cached_unknown_requests,
            bool_or(aggregate AND hits > 0) AS uncounted,
            coalesce(sum(hits) FILTER (count_mismatch), 0) AS count_mismatch_requests
        FROM {roll_up_sql("traffic", filters.period)} WHERE {filters.entity_condition("entity")}
        GROUP BY ROLLUP (entity) ORDER BY grouping(entity) DESC, entity NULLS LAST""",
        filters,
    )
    by_entity = Table(
        "entities",
        "By entity",
        (Column("entity", "Entity", "text", "The entity that sent the requests."), *_COUNTS),
        entities,
        "No requests are recorded.",
    )
    figures = [Figure.of(column, total) for column in _COUNTS]
    notes = (
        ["Some of the providers' aggregates give tokens, but no number of requests."]
        if total["uncounted"]
        else []
    )
    return Report("Traffic", coverage(reader, filters), figures, [by_entity], notes)


def _exposure_figures(reader: LedgerReader, filters: Filters) -> list[Figure]:
    total = reader.row(
        f"""SELECT coalesce(sum(tokens) FILTER (out_of_scope), 0) AS out_of_scope_tokens,
            coalesce(sum(tokens) FILTER (undecided), 0) AS undecided_tokens
        FROM {roll_up_sql("reuses", filters.period)} WHERE {filters.entity_condition(*PARTIES)}""",
        filters,
    )
    return [Figure.of(column, total) for column in (_OUT_OF_SCOPE, _UNDECIDED)]


def _cost_figures(reader: LedgerReader, filters: Filters) -> list[Figure]:
    money: dict[str, Any] = compute_cost(reader, filters).summary_fields()
    currency = money["currency"] or _default_currency(reader)
    return [
        _cost_figure(money["cost"], currency, money["unpriced_tokens"]),
        Figure("currency", "Currency", currency, "text", detail=True),
        Figure(
            "other_currencies",
            "Other currencies",
            money["other_currencies"],
            "text",
            "Costs in other currencies, which are not added to the total.",
            detail=not money["other_currencies"],
        ),
        Figure(
            "unpriced_tokens",
            "Unpriced tokens",
            money["unpriced_tokens"],
            "tokens",
            "Tokens that no loaded rate covers.",
        ),
        Figure(
            "unpriced_models",
            "Unpriced models",
            money["unpriced_models"],
            "text",
            detail=not money["unpriced_models"],
        ),
    ]


def _cost_figure(priced: str | None, currency: str, unpriced_tokens: int) -> Figure:
    """JSON always has the cost of the priced tokens. People see "unknown", not zero, if none had a price."""
    amount = Decimal(priced or format_exact(Decimal(0), currency))
    shown = amount if amount or not unpriced_tokens else None
    label = "Cost of priced tokens" if shown and unpriced_tokens else "Cost"
    definition = "At the rates in force at each request."
    return Figure("cost", label, shown, "money", definition, currency, json_default=amount)


def _default_currency(reader: LedgerReader) -> str:
    """Returns the currency for a period with no priced tokens: that of the last rate loaded."""
    loads = reversed(reader.ledger.admin_actions(RatesLoaded))
    return next((rate.currency for load in loads for rate in reversed(load.act.rates)), "USD")
