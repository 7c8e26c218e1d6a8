"""Estimates what pausing reuse will cost, from what reuse has saved the same traffic."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from cacheledger.core.controls import ControlTarget
from cacheledger.core.currencies import round_money
from cacheledger.core.times import DAY_MS, Period
from ledger.analytics.costing.budget_status import extra_cost_without_reuse
from ledger.analytics.costing.cost import Spend, compute_spend, hosted_providers, total_cost
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.model import Column, Figure, Report, Table

LOOKBACK_DAYS = 7
_COLUMNS = (
    Column("currency", "Currency"),
    Column("cost", "Cost", "money"),
    Column("estimated_extra", "Pausing reuse would add (estimate)", "money", "What reuse saved, net."),
)


def pause_cost_report(reader: LedgerReader, target: ControlTarget) -> Report:
    """The report's first note gives the estimate as one sentence."""
    filters = Filters(
        Period(reader.now - LOOKBACK_DAYS * DAY_MS, reader.now + 1), (target.entity,) if target.entity else ()
    )
    named = {level: name for level in ("engine", "model", "project") if (name := getattr(target, level))}
    spends = on_own_engines(reader, compute_spend(reader, filters, ["engine", *named]))
    own = [each for each in spends if named.items() <= each.levels.items()]
    cost, extra = total_cost(own).amounts, extra_cost_without_reuse(own).amounts
    rows = [
        {
            "currency": code,
            "cost": round_money(cost[code], code),
            "estimated_extra": round_money(extra.get(code, Decimal(0)), code),
        }
        for code in sorted(cost)
    ]
    narrower = bool(target.type or target.people or target.conversations or target.documents)
    notes = [describe_pause_cost(own, f"over the last {LOOKBACK_DAYS} days", at_most=narrower)]
    if narrower and own:
        notes.append(
            "That is for all the requests that the pause could affect. It stops only some of their reuse."
        )
    if target.entity and own:
        notes.append("Other entities' reuse of this entity's segments stops too, and is not counted.")
    return Report(
        "Estimated cost of pausing reuse, for the traffic",
        coverage(reader, filters),
        [
            Figure("requests", "Requests", sum(each.requests for each in own)),
            Figure("unpriced_tokens", "Unpriced tokens", total_cost(own).unpriced_tokens, "tokens"),
            Figure("upper_bound", "An upper bound", narrower, "flag", "The pause stops only some segments."),
        ],
        [Table("estimate", f"The last {LOOKBACK_DAYS} days", _COLUMNS, rows, "Nothing was priced.")],
        notes,
    )


def on_own_engines(reader: LedgerReader, spends: Iterable[Spend]) -> list[Spend]:
    """Drops hosted providers' spend, since no switch affects their caches.

    `spends` must be split by engine.
    """
    hosted = hosted_providers(reader)
    return [each for each in spends if each.levels["engine"] not in hosted]


def describe_pause_cost(spends: Sequence[Spend], when: str, *, at_most: bool = False) -> str:
    if not spends:
        return f"There was no such traffic {when}, so the cost of pausing reuse cannot be estimated."
    cost, extra = total_cost(spends), extra_cost_without_reuse(spends)
    amounts = []
    for code, amount in sorted(extra.amounts.items()):
        share = f" ({amount / cost.amounts[code]:+,.0%})" if cost.amounts.get(code) else ""
        amounts.append(f"{round_money(abs(amount), code):,} {code} {'less' if amount < 0 else 'more'}{share}")
    unpriced = bool(cost.unpriced or extra.unpriced)
    if not amounts and unpriced:
        return "This traffic is not fully priced, so the cost of pausing reuse cannot be estimated."
    how_much = " and ".join(amounts) or "no more"
    if amounts and at_most:
        how_much = f"at most {how_much}"
    caveat = ", not counting its unpriced tokens" if unpriced else ""
    return f"Estimate: with reuse paused, this traffic would have cost {how_much} {when}{caveat}."
