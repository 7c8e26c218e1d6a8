"""The budget report: a month's spend against each budget, spend with no budget, and the daily burn-down."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from cacheledger.core.currencies import round_money
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.money.budgets import (
    Budget,
    BudgetTarget,
    budgets_in_force,
    period_bounds,
)
from cacheledger.core.policy.model import Policy
from cacheledger.core.times import Period, parse_time_zone, to_datetime
from ledger.analytics.costing.budget_spend import SpendIndex, spend_in_window, spend_outside
from ledger.analytics.costing.budget_status import (
    BUDGET_STATES,
    BudgetWindow,
    budget_status,
    budget_window,
    burn_down,
    cut_window,
    describe_target,
    extra_cost_without_reuse,
    forecast,
    own_part_status,
    unbudgeted_rows,
)
from ledger.analytics.costing.cost import LogSizes, Spend, compute_spend, cost_centre_map
from ledger.analytics.coverage import coverage
from ledger.analytics.newest_requests import request_times
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.descriptions import missing_price_note
from ledger.reports.finance.budget_columns import BUDGET_COLUMNS, DAY_COLUMNS, STATE_FIGURES
from ledger.reports.finance.budget_visibility import BudgetVisibility
from ledger.reports.finance.pause_cost import describe_pause_cost, on_own_engines
from ledger.reports.model import Figure, Report, Table
from ledger.services.budget_book import BudgetBook

KILL_SWITCH_NOTE = " pauses reuse when overspent, but requests are still served. "
"""The text between the budget's name and the estimate, in each note about a kill switch."""
_PAYER_LEVELS = {"entity", "cost_centre", "project"}
"""A budget that names only these covers all of a project's spend, and not just a model's or an agent's."""
_CLOSED_NOTE = (
    "{:%B %Y} is closed, so it keeps the budgets, rates and cost centres of its close. Requests that arrived "
    "later are counted, and a longer period is counted to the month's end."
)
_BREACH_NOTE = (
    "{} is shown as it closed, over its budget. Imports were later voided or moved, which lowered its spend."
)
_SHARED_NOTE = "{} also pays for entities that you may not see. Only your spend is shown against its budget."

BudgetWindows = list[tuple[Budget, BudgetWindow]]


def budgets_report(reader: LedgerReader, filters: Filters = NO_FILTERS, month: str | None = None) -> Report:
    """Reports on `month`, such as 2026-07; by default, the month of the newest request.

    `filters.period` is not used. Each budget is measured in its own time zone. A budget that is not monthly
    is shown for the period that contains the month's last day so far. `filters.entities` chooses the budgets
    that cover those entities, each with all its spend.
    """
    book = BudgetBook(reader)
    visibility = BudgetVisibility(reader.viewer, filters.entities, cost_centre_map(reader))
    zone = most_common_zone([b for b in book.budgets() if visibility.shows(b.target)], book.closing_zone)
    day = _last_day(reader, filters, month, zone)
    if sizes := book.sizes(day):
        visibility = BudgetVisibility(reader.viewer, filters.entities, cost_centre_map(reader, sizes))
        zone = most_common_zone(
            [b for b in book.budgets(day) if visibility.shows(b.target)], book.closing_zone
        )
    in_force = [
        (budget, window)
        for budget in budgets_in_force(book.budgets(day), day)
        if visibility.shows(budget.target, (window := budget_window(day, budget.period, budget.zone)).period)
    ]
    months = {
        each: budget_window(day, "month", each) for each in {zone, *(budget.zone for budget, _ in in_force)}
    }
    cuts = {
        at for window in (*months.values(), *(window for _, window in in_force)) for at in window.midnights
    }
    filters = replace(filters, period=Period(min(cuts), max(cuts)))
    spends = _budgeted_spend(reader, filters, in_force, cuts, sizes)
    at_close = None
    if sizes and any(reader.corrections):
        with reader.imports_at(sizes[ADMIN_LOG]):
            at_close = _budgeted_spend(reader, filters, in_force, cuts, sizes)
    in_force = [each for each in in_force if _concerns(filters.entities, *each, spends)]
    policy = reader.policies.at(reader.now).policy

    rows: list[dict[str, Any]] = []
    days, notes = [], []
    for line, (budget, window) in enumerate(in_force, 1):
        named = {"name": describe_target(budget.target, policy), "line": line}
        counted = cut_window(window, day) if sizes else window
        own = spends.of(budget.target, counted)
        is_shared = visibility.is_shared(budget.target, window.period)
        status = partial(own_part_status if is_shared else budget_status, budget, window)
        if (
            at_close
            and status(own)["state"] != "over" == status(then := at_close.of(budget.target, counted))["state"]
        ):
            own = then
            notes.append(_BREACH_NOTE.format(named["name"]))
        row = named | status(own)
        row["counted_until"] = str(counted.last)
        if is_shared:
            notes.append(_SHARED_NOTE.format(f"Cost centre {budget.target.cost_centre}"))
        elif row["spent"] is not None:
            row |= {} if sizes else forecast(budget, window, own, reader.now)
            days += [named | each for each in burn_down(budget, counted, own, reader.now)]
        if budget.kill_switch:
            row["estimated_reuse_off"], estimate = _pause_estimate(reader, budget, counted, spends)
            notes.append(f"{named['name']}{KILL_SWITCH_NOTE}{estimate}")
        rows.append(row)
    budgets = [budget for budget, _ in in_force]
    levels = ["entity", "project", *(["cost_centre"] if any(b.target.cost_centre for b in budgets) else [])]
    month_ends = {at for each in months.values() for at in (each.period.start, each.period.end)}
    by_project = compute_spend(reader, filters, levels, month_ends, sizes=sizes)
    rows += _rows_without_budget(budgets, by_project, months, zone, policy)
    rows.sort(key=lambda row: (list(BUDGET_STATES).index(row["state"]), -(row["used"] or 0), row["name"]))
    states = Counter(row["state"] for row in rows)
    covered = coverage(reader, filters)
    return Report(
        f"Budgets for {day:%B %Y}",
        covered,
        [
            Figure("month", "Month", f"{day:%Y-%m}", "text", "Each budget's own time zone sets its bounds."),
            *(Figure(key, label, states[key], "count", text) for key, (label, text) in STATE_FIGURES.items()),
            Figure("closed", "Closed", bool(sizes), "flag", "A closed month keeps its budgets.", detail=True),
        ],
        [
            Table(
                "budgets",
                "Spend against budget",
                BUDGET_COLUMNS,
                [row | {"status": BUDGET_STATES[row["state"]]} for row in rows],
                covered.empty_message("requests"),
            ),
            Table(
                "burn_down", "What is left, by day", DAY_COLUMNS, days, "No budget is measured in this month."
            ),
        ],
        [*dict.fromkeys(notes), *_notes(rows, by_project, day if sizes else None)],
        zone=zone,
    )


def _budgeted_spend(
    reader: LedgerReader, filters: Filters, in_force: BudgetWindows, cuts: set[int], sizes: LogSizes
) -> SpendIndex:
    if not in_force:
        return SpendIndex([])
    levels = {level for budget, _ in in_force for level in budget.target.levels()}
    if any(budget.kill_switch for budget, _ in in_force):
        levels.add("engine")
    if filters.entities and not all(budget.target.entity for budget, _ in in_force):
        filters, levels = Filters(filters.period), levels | {"entity"}
    return SpendIndex(compute_spend(reader, filters, sorted(levels), cuts, sizes=sizes))


def _concerns(entities: Sequence[str], budget: Budget, window: BudgetWindow, spends: SpendIndex) -> bool:
    """A budget of every entity, such as a model's, concerns the chosen ones if they spent against it."""
    if not entities or budget.target.entity or budget.target.cost_centre:
        return True
    return any(each.levels["entity"] in entities for each in spends.of(budget.target, window))


def _pause_estimate(
    reader: LedgerReader, budget: Budget, window: BudgetWindow, spends: SpendIndex
) -> tuple[Decimal | None, str]:
    """A switch on a segment type also stops the reuse of all that follows such a segment."""
    whole = msgspec.structs.replace(budget.target, segment_type=None)
    touched = on_own_engines(reader, spends.of(whole, window))
    extra = extra_cost_without_reuse(touched).amounts.get(budget.unit)
    sentence = describe_pause_cost(touched, f"in the {budget.period} so far", at_most=whole != budget.target)
    return None if extra is None else round_money(extra, budget.unit), sentence


def _rows_without_budget(
    in_force: Sequence[Budget],
    spends: Sequence[Spend],
    months: dict[str, BudgetWindow],
    zone: str,
    policy: Policy,
) -> Iterator[dict[str, Any]]:
    payers = [budget.target for budget in in_force if budget.target.levels().keys() <= _PAYER_LEVELS]
    for (entity, project), found in SpendIndex(spend_outside(payers, spends)).by("entity", "project").items():
        target = BudgetTarget(entity=entity, project=project)
        window = months[
            most_common_zone([each for each in in_force if entity and each.target.entity == entity], zone)
        ]
        if own := spend_in_window(found, window):
            name = (
                describe_target(target, policy) + ("" if project else " / no project")
                if entity
                else "No owner"
            )
            named = {"name": name, "line": None, "counted_until": str(window.last)}
            yield from (named | row for row in unbudgeted_rows(target, window, own))


def most_common_zone(budgets: Sequence[Budget], default: str = "UTC") -> str:
    counts = Counter(budget.zone for budget in budgets)
    return max(sorted(counts), key=counts.__getitem__, default=default)


def _last_day(reader: LedgerReader, filters: Filters, month: str | None, zone: str) -> date:
    if month is None:
        _, last = request_times(reader, Filters(Period(0, reader.now + 1), filters.entities))
        newest = to_datetime(last or reader.now, parse_time_zone(zone))
        first = newest.date().replace(day=1)
    else:
        first = to_datetime(Period.month(month).start).date()
        if not 1970 <= first.year < 9998:
            raise BadInput(f"{month!r} is not a month that a ledger can hold")
    today = to_datetime(reader.now, parse_time_zone(zone)).date()
    return max(first, min(period_bounds(first, "month")[1] - timedelta(1), today))


def _notes(rows: Sequence[dict[str, Any]], spends: Sequence[Spend], closed: date | None) -> Iterator[str]:
    if closed:
        yield _CLOSED_NOTE.format(closed)
    elif all(row["budget"] is None for row in rows):
        yield "No budget applies in this month."
    if models := sorted({model for each in spends for model in each.cost.unpriced}):
        yield missing_price_note(models)
    for row in rows:
        if row["other_currencies"]:
            yield f"{row['name']} also spent {row['other_currencies']}, which its budget does not count."
