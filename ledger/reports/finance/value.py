"""The value report: what cache reads save, against what writes and storage cost, by route."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from cacheledger.core.currencies import EXACT, round_money
from cacheledger.core.money.calculators import break_even_uses
from cacheledger.core.money.nested_rounding import exact_sum
from ledger.analytics.costing.cost import Spend, compute_spend, total_cost
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.finance import spend_rows
from ledger.reports.finance.isolation_cost import ISOLATION_NOTE, isolation_cost
from ledger.reports.finance.spend import missing_cost_notes, total_figures
from ledger.reports.model import Column, Figure, Report, Table
from ledger.reports.total_rows import totals_by_currency

_NET = Column(
    "estimated_net_benefit",
    "Est. net benefit",
    "money",
    "An estimate, not cash: the cost avoided, less the caching surcharge and storage.",
)
_PREMIUM = Column(
    "write_premium",
    "Caching surcharge",
    "money",
    "What putting tokens into the cache cost beyond ordinary input.",
)
_STORAGE = Column("storage_cost", "Storage", "money")
_MONEY = (_NET, spend_rows.AVOIDED, _PREMIUM, _STORAGE)
_ISOLATION = Column(
    "estimated_isolation_cost",
    "Cost of keeping apart",
    "money",
    "An estimate of what isolation costs: tokens computed again because policy kept their copy apart, at "
    "the price of input less that of a cache read. It is part of the spend, and not taken off the benefit.",
)
_WRITTEN = Column(
    "written_tokens", "Cached", "tokens", "Tokens stored in the cache in the period, including output."
)
_UNREAD = Column(
    "never_read_share",
    "Cached, never reused",
    "share",
    "Of the tokens put into the cache, those not reused so far. Hosted providers do not report it.",
)
_ROUTES = (
    Column(
        "route",
        "Service",
        "text",
        "A group of engines that serve the same traffic, an engine, or a provider.",
    ),
    *(*_MONEY, spend_rows.CURRENCY, _WRITTEN, _UNREAD),
    Column(
        "uses", "Uses", "count", "Uses of the average written token: one write, plus its reads in the period."
    ),
    Column(
        "break_even_uses",
        "Break-even uses",
        "count",
        "(write - read) / (input - read), at the prices paid: past this, a write has paid for itself. "
        "Storage is left out.",
    ),
    Column("never_read_tokens", "Never reused", "tokens", detail=True),
    *(column._replace(detail=True) for column in (spend_rows.REUSED, spend_rows.UNPRICED)),
)


def caching_value(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    spends = compute_spend(reader, filters, ["route"])
    sql = f"""SELECT route, sum(written) AS written, sum(unread) AS unread
        FROM {roll_up_sql("writes", filters.period)} WHERE {filters.entity_condition("writer_entity")}
        GROUP BY route"""
    writes = {row["route"]: row for row in reader.rows(sql, filters)}
    rows, groups = [], []
    for (route,), group in sorted(spend_rows.group_spend(spends, "route").items()):
        for row in _rows(group, writes.get(route)):
            rows.append({"route": route} | row)
            groups.append(_exact_money(group, row["currency"]) if row["currency"] else {})
    for column in _MONEY[1:]:
        spend_rows.round_column(rows, column.key, [each.get(column.key) for each in groups])
    for row in rows:
        row[_NET.key] = _net_benefit(row)
    summed = {key: sum(row[key] for row in writes.values()) for key in ("written", "unread")}
    totals = list(_rows(spends, summed if writes else None))
    isolation = isolation_cost(reader, filters)
    for row in totals:
        amount, code = isolation.cost.amounts.get(row["currency"]), row["currency"]
        known = code and (amount is not None or not isolation.cost.unpriced)
        row[_ISOLATION.key] = round_money(amount or Decimal(0), code) if known else None
    money = (*_MONEY[:2], _ISOLATION, *_MONEY[2:])
    unpriced = isolation.cost.unpriced_tokens
    covered = coverage(reader, filters)
    empty = covered.empty_message("requests")
    return Report(
        "Value of caching",
        covered,
        [
            *total_figures(totals, money, [_UNREAD]),
            Figure(
                "isolated_tokens", "Computed again to keep apart", isolation.tokens, "tokens", detail=True
            ),
        ],
        [
            Table("routes", "By service", _ROUTES, rows, empty, totals=totals_by_currency(rows, _MONEY)),
            Table(
                "totals", "By currency", (spend_rows.CURRENCY, *money), totals, empty, detail=len(totals) < 2
            ),
        ],
        [
            "The benefit is an estimate. On your own GPUs it is capacity freed, not cash.",
            ISOLATION_NOTE,
            *([f"It also leaves out {unpriced:,} such tokens that have no price."] if unpriced else []),
            *missing_cost_notes(reader, spends),
        ],
    )


def _rows(spends: Sequence[Spend], writes: Mapping[str, int] | None) -> Iterator[dict[str, Any]]:
    """Yields one row for each currency. Only the first has the counts."""
    cost, reused = total_cost(spends), spend_rows.meter_quantity(spends, "cache_read")
    written = writes["written"] if writes else spend_rows.meter_quantity(spends, "cache_write") or None
    counts = {
        _WRITTEN.key: written,
        "never_read_tokens": writes["unread"] if writes else None,
        _UNREAD.key: writes["unread"] / written if writes and written else None,
        "uses": round(1 + reused / written, 3) if written else None,
        spend_rows.REUSED.key: reused,
        spend_rows.UNPRICED.key: cost.unpriced_tokens,
    }
    row = dict.fromkeys(column.key for column in _ROUTES[1:]) | counts
    if not cost.amounts:
        yield row
    for code in sorted(cost.amounts):
        yield row | _money_fields([each for each in spends if code in each.cost.amounts], code)
        row |= dict.fromkeys(counts)


def _exact_money(spends: Sequence[Spend], code: str) -> dict[str, Decimal]:
    """The cost avoided is left out if it is not known."""
    spends = [each for each in spends if code in each.cost.amounts]
    saved = spend_rows.cost_avoided(spends, code)
    return {
        _PREMIUM.key: exact_sum(each.premium.amounts.get(code, Decimal(0)) for each in spends),
        _STORAGE.key: spend_rows.meter_cost(spends, "storage", code),
    } | ({} if saved is None else {spend_rows.AVOIDED.key: saved})


def _net_benefit(row: Mapping[str, Any]) -> Decimal | None:
    saved = row.get(spend_rows.AVOIDED.key)
    return None if saved is None else EXACT.subtract(saved, row[_PREMIUM.key] + row[_STORAGE.key])


def _money_fields(spends: Sequence[Spend], code: str) -> dict[str, Any]:
    exact = _exact_money(spends, code)
    row: dict[str, Any] = {"currency": code} | {key: round_money(each, code) for key, each in exact.items()}
    row[_NET.key] = _net_benefit(row)
    saved, premium = exact.get(spend_rows.AVOIDED.key), exact[_PREMIUM.key]
    if saved is None:
        return row
    read, write = (
        spend_rows.meter_cost(spends, "cache_read", code),
        spend_rows.meter_cost(spends, "cache_write", code),
    )
    if saved > 0 and (write > premium or not write):
        uses = break_even_uses(write / (write - premium) if write else Decimal(1), read / (read + saved))
        row["break_even_uses"] = uses and float(f"{uses:.3f}")
    return row
