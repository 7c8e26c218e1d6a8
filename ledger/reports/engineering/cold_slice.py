"""A continuous A/B test: the requests that the policy serves without the cache, compared with the rest."""

from decimal import Decimal
from typing import Any

from cacheledger.core.money.pricing import trim_for_display
from cacheledger.core.probes import PROBE_AGENT
from ledger.analytics.costing.cost import compute_spend
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.contracts.boot_contracts import ROUTE
from ledger.reports.model import Column, Figure, Report, Table

COSTED_REQUESTS = 5000
FEW_REQUESTS = 100
_ARMS = (
    ROUTE,
    Column("arm", "Arm", "text", "Cold requests bypassed the cache. Warm ones could use it, hit or miss."),
    Column("requests", "Requests", "count"),
    Column("hit_rate", "Hit rate", "share", "Cached tokens over prompt tokens."),
    Column("first_token_ms", "First token", "duration", "The median time to the first token."),
    Column("first_token_p95_ms", "First token, p95", "duration"),
    Column("mean_output_tokens", "Mean output", "tokens"),
    Column("tool_call_share", "Called a tool", "share", "The share of requests with a tool call."),
    Column(
        "cost_per_1000",
        "Cost of 1,000",
        "money",
        f"Based on the latest {COSTED_REQUESTS:,} requests, excluding storage.",
    ),
    Column("currency", "Currency"),
    Column("mean_prompt_tokens", "Mean prompt", "tokens", detail=True),
    Column("tool_calls", "Tool calls", "count", detail=True),
)
_QUERY = """SELECT route, arm, count(*) AS requests,
        sum(cached_tokens) / nullif(sum(prompt_tokens), 0) AS hit_rate,
        round(median(first_token_us) / 1000)::BIGINT AS first_token_ms,
        round(quantile_cont(first_token_us, 0.95) / 1000)::BIGINT AS first_token_p95_ms,
        round(avg(prompt_tokens))::BIGINT AS mean_prompt_tokens,
        round(avg(output_tokens))::BIGINT AS mean_output_tokens,
        sum(tool_calls)::BIGINT AS tool_calls, avg((tool_calls > 0)::INT) AS tool_call_share,
        arg_max(request, at_ms, {costed}) AS latest
    FROM (FROM hits WHERE {chosen} AND status = 'finished' AND entity IS NOT NULL
        AND agent IS DISTINCT FROM $probe)
    JOIN (SELECT request, CASE WHEN bool_or(cold) THEN 'cold' ELSE 'warm' END AS arm
        FROM (SELECT request, policy,
            coalesce(list_contains(restrictions ->> '$[*].cause', 'cold_slice'), false) AS cold
            FROM decisions)
        WHERE cold OR list_contains($versions::BIGINT[], policy) GROUP BY request) USING (request)
    JOIN (SELECT DISTINCT boot, coalesce(route, engine) AS route FROM starts) USING (boot)
    GROUP BY route, arm ORDER BY route, arm"""


def cold_slice(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """Compares finished, labelled requests that enforcing engines decided while a cold share was set."""
    versions = [each.version for each in reader.policies.versions if each.policy.enforcement.cold_share]
    query = _QUERY.format(costed=COSTED_REQUESTS, chosen=filters.where("entity"))
    rows = reader.rows(query, filters, probe=PROBE_AGENT, versions=versions) if versions else []
    for row in rows:
        row.update(_cost_per_1000(reader, filters, row.pop("latest")))
    cold = sum(row["requests"] for row in rows if row["arm"] == "cold")
    total = sum(row["requests"] for row in rows)
    share = reader.policies.at(reader.now).policy.enforcement.cold_share
    figures = [
        Figure("cold_share", "Cold share in policy", share, "share", "Today's enforcement.cold_share."),
        Figure("cold_requests", "Served cold", cold),
        Figure("warm_requests", "Served as usual", total - cold),
    ]
    notes = ["Each request is served once, so answers are not compared. `cacheledger probe ab` does that."]
    if rows and min(cold, *(row["requests"] for row in rows)) < FEW_REQUESTS:
        notes.append(f"An arm has fewer than {FEW_REQUESTS} requests, so a difference may be chance.")
    empty = "No request was decided under a cold slice. Set enforcement.cold_share in the policy."
    table = Table("arms", "Cold slice", _ARMS, rows, empty)
    return Report("Cold and warm traffic", coverage(reader, filters), figures, [table], notes if rows else [])


def _cost_per_1000(reader: LedgerReader, filters: Filters, requests: list[str]) -> dict[str, Any]:
    """Returns the cost of 1,000 such requests. It is unknown unless all are priced in one currency."""
    spends = compute_spend(reader, filters, requests=requests)
    charges = [
        each for group in spends for each in group.charges if each.meter != "storage" and each.quantity
    ]
    currencies = {each.currency for each in charges}
    if len(currencies) != 1 or None in currencies:
        return {"cost_per_1000": None, "currency": None}
    mean = sum((each.amount for each in charges if each.amount), Decimal()) * 1000 / len(requests)
    return {"cost_per_1000": trim_for_display(round(mean, 6)), "currency": currencies.pop()}
