"""A month's spend against each budget, with a line for all that has none, and the burn-down by day."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import msgspec

from ledger.core.errors import BadInput
from ledger.core.money.budgets import Budget, BudgetsLoaded, Target, current, days_around, in_force
from ledger.core.money.currencies import rounded
from ledger.core.policy.model import Policy
from ledger.core.times import Period, time_zone, to_datetime
from ledger.costing.cost import Spend, spend
from ledger.costing.spends import Spends, within
from ledger.costing.standing import (
    STATES,
    Window,
    against,
    burn_down,
    describe,
    forecast,
    unbudgeted,
    window,
    without_reuse,
)
from ledger.reading.coverage import coverage
from ledger.reading.reader import EVERYTHING, Filters, Reader
from ledger.reports.finance.reuse_off import in_a_sentence, on_own_engines
from ledger.reports.shape import Column, Figure, Report, Table
from ledger.reports.wording import no_price

KILL_SWITCH = " has a kill switch: overspending stops its reuse, and not its requests. "
"""What stands in each note on a kill switch, between the budget's name and the estimate."""
_UNIT = Column("unit", "Unit", definition="A currency, or tokens: prompt and output together.")
_LINE = Column("line", "Line", "id", "Joins a budget to its days.", detail=True)
_BUDGETS = (
    Column("name", "For"),
    Column("status", "Status"),
    Column("budget", "Budget", "money"),
    Column("spent", "Spent", "money", "Tokens at the rates in force when each request was admitted."),
    Column("remaining", "Remaining", "money"),
    _UNIT,
    Column("used", "Used", "share"),
    Column(
        "estimated_total",
        "Forecast (estimate)",
        "money",
        "The period's whole spend, if the rest of it goes at the pace of the last 7 days.",
    ),
    Column(
        "estimated_run_out", "Runs out (estimate)", definition="The day on which that pace overspends it."
    ),
    Column("period", "Period"),
    Column("time_zone", "Time zone", definition="The clocks by which the period begins and ends."),
    Column("unpriced_tokens", "Unpriced", "tokens", "Tokens that no rate covers. They are not free."),
    Column(
        "other_currencies", "Also spent", definition="In currencies other than the budget's.", detail=True
    ),
    Column("lower_bound", "A lower bound", "flag", "Some spend is unpriced or in another currency.", True),
    Column("kill_switch", "Kill switch", "flag", "Whether overspending switches reuse off.", True),
    Column(
        "estimated_reuse_off",
        "Reuse off would add (estimate)",
        "money",
        "For a money budget with a kill switch: what reuse has saved it in the period so far. "
        "By segment type, it is an upper bound.",
        detail=True,
    ),
    Column("threshold", "Threshold passed", "share", detail=True),
    Column("requests", "Requests", "count", detail=True),
    Column("tokens", "Tokens", "tokens", detail=True),
    Column("first_day", "First day", detail=True),
    Column("last_day", "Last day", detail=True),
    Column("entity", "Entity", detail=True),
    Column("project", "Project", detail=True),
    Column("state", "State code", detail=True),
    _LINE,
)
_DAYS = (
    Column("name", "For"),
    Column("day", "Day", definition="In the budget's time zone."),
    Column("spent", "Spent", "money"),
    Column("so_far", "So far", "money"),
    Column("remaining", "Remaining", "money"),
    _UNIT,
    _LINE,
)
_COUNTED = {
    "over": ("Over budget", "Budgets whose spend is above their amount."),
    "near": ("Past a threshold", "Budgets that have passed a warning threshold, and are not over."),
    "within": ("Within budget", "Budgets that are fully priced, and below every threshold."),
}


def visible_budgets(reader: Reader, filters: Filters = EVERYTHING) -> list[Budget]:
    """A budget over several entities is shown only where all of them are."""
    limits = [limit for limit in (reader.viewer.entities, filters.entities or None) if limit is not None]
    loaded = current(each.act for each in reader.ledger.acts(BudgetsLoaded))
    return [budget for budget in loaded if all(budget.target.entity in limit for limit in limits)]


def budgets(reader: Reader, filters: Filters = EVERYTHING, month: str | None = None) -> Report:
    """`month` is written 2026-07, and is by default that of the newest request. `filters.period` is not used.

    Each budget is measured in its own time zone. One that is not monthly is shown for its period that
    holds the month's last day so far.
    """
    loaded = visible_budgets(reader, filters)
    zone = usual_zone(loaded)
    day = _last_day(reader, filters, month, zone)
    held = [(budget, window(day, budget.period, budget.zone)) for budget in in_force(loaded, day)]
    months = {each: window(day, "month", each) for each in {zone, *(budget.zone for budget, _ in held)}}
    cuts = {at for span in (*months.values(), *(span for _, span in held)) for at in span.midnights}
    filters = replace(filters, period=Period(min(cuts), max(cuts)))
    levels = {"entity", "project", *(level for budget, _ in held for level in budget.target.levels())}
    if any(budget.kill_switch for budget, _ in held):
        levels.add("engine")
    spends = Spends(spend(reader, filters, sorted(levels), cuts))
    policy = reader.policies.at(reader.now).policy

    rows: list[dict[str, Any]] = []
    days, switches = [], []
    for line, (budget, span) in enumerate(held, 1):
        named = {"name": describe(budget.target, policy), "line": line}
        own = spends.of(budget.target, span)
        rows.append(named | against(budget, span, own))
        if budget.kill_switch:
            # A switch on a segment type also stops the reuse of all that follows such a segment.
            whole = msgspec.structs.replace(budget.target, segment_type=None)
            touched = on_own_engines(reader, spends.of(whole, span))
            if (extra := without_reuse(touched).amounts.get(budget.unit)) is not None:
                rows[-1]["estimated_reuse_off"] = rounded(extra, budget.unit)
            estimate = in_a_sentence(
                touched, f"in the {budget.period} so far", at_most=whole != budget.target
            )
            switches.append(f"{named['name']}{KILL_SWITCH}{estimate}")
        if rows[-1]["spent"] is not None:
            rows[-1] |= forecast(budget, span, own, reader.now)
            days += [named | each for each in burn_down(budget, span, own, reader.now)]
    rows += _without_budget([budget for budget, _ in held], spends, months, zone, policy)
    rows.sort(key=lambda row: (list(STATES).index(row["state"]), -(row["used"] or 0), row["name"]))
    states = Counter(row["state"] for row in rows)
    covered = coverage(reader, filters)
    return Report(
        f"Budgets for {day:%B %Y}",
        covered,
        [
            Figure("month", "Month", f"{day:%Y-%m}", "text", "Each budget's own time zone sets its bounds."),
            *(Figure(key, label, states[key], "count", text) for key, (label, text) in _COUNTED.items()),
        ],
        [
            Table(
                "budgets",
                "Spend against budget",
                _BUDGETS,
                [row | {"status": STATES[row["state"]]} for row in rows],
                covered.none_found("requests"),
            ),
            Table("burn_down", "Burn-down by day", _DAYS, days, "No budget is measured in this month."),
        ],
        [*switches, *_notes(rows, bool(held), spends.all)],
    )


def _without_budget(
    held: Sequence[Budget], spends: Spends, months: dict[str, Window], zone: str, policy: Policy
) -> Iterator[dict[str, Any]]:
    monthly = {budget.target for budget in held if budget.period == "month"}
    for (entity, project), found in spends.by("entity", "project").items():
        target = Target(entity=entity, project=project)
        span = months[usual_zone([each for each in held if entity and each.target.entity == entity], zone)]
        if (own := within(found, span)) and not (project and target in monthly):
            name = describe(target, policy) + ("" if project else " / no project") if entity else "No owner"
            yield from ({"name": name, "line": None} | row for row in unbudgeted(target, span, own))


def usual_zone(among: Sequence[Budget], otherwise: str = "UTC") -> str:
    counts = Counter(budget.zone for budget in among)
    return max(sorted(counts), key=counts.__getitem__, default=otherwise)


def _last_day(reader: Reader, filters: Filters, month: str | None, zone: str) -> date:
    if month is None:
        sql = f"SELECT max(at_ms) AS at FROM hits WHERE at_ms <= $now AND {filters.chosen('entity')}"
        newest = to_datetime(reader.row(sql, filters, now=reader.now)["at"] or reader.now, time_zone(zone))
        first = newest.date().replace(day=1)
    else:
        first = to_datetime(Period.month(month).start).date()
        if not 1970 <= first.year < 9998:
            raise BadInput(f"{month!r} is not a month that a ledger can hold")
    today = to_datetime(reader.now, time_zone(zone)).date()
    return max(first, min(days_around(first, "month")[1] - timedelta(1), today))


def _notes(rows: Sequence[dict[str, Any]], any_budget: bool, spends: Sequence[Spend]) -> Iterator[str]:
    if not any_budget:
        yield "No budget holds in this month. Load some with: cacheledger budgets load FILE"
    if models := sorted({model for each in spends for model in each.cost.unpriced}):
        yield no_price(models)
    for row in rows:
        if row["other_currencies"]:
            yield f"{row['name']} also spent {row['other_currencies']}, which its budget does not count."
