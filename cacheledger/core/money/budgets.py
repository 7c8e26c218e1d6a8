"""Budgets: a limit in money or tokens on some traffic, for each calendar period of a time zone."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

from msgspec.structs import asdict, replace

from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput
from cacheledger.core.events import FrozenValue, Name, SegmentType
from cacheledger.core.money.currencies import DECIMAL_PLACES, round_money
from cacheledger.core.policy.model import EntityPolicy, Policy, ProjectPolicy
from cacheledger.core.scopes import Scope

BudgetPeriod = Literal["day", "week", "month", "quarter", "year"]
TOKENS = "tokens"
KILL_SWITCH_LEVELS = ("entity", "project", "model", "segment_type")
"""The levels that a kill switch can be aimed by."""
_MONTHS_IN_PERIOD = {"month": 1, "quarter": 3, "year": 12}


class BudgetTarget(FrozenValue, frozen=True, kw_only=True):
    """The traffic that matches every level named. Naming none means all traffic."""

    entity: Name | None = None
    cost_centre: Name | None = None
    project: Name | None = None
    agent: Name | None = None
    population: Name | None = None
    model: Name | None = None
    segment_type: SegmentType | None = None
    scope: Scope | None = None

    def levels(self) -> dict[str, str]:
        return {level: name for level, name in asdict(self).items() if name is not None}


class Budget(FrozenValue, frozen=True, kw_only=True):
    target: BudgetTarget
    amount: Decimal
    unit: Name
    """A currency, or `TOKENS`: prompt and output tokens together."""
    period: BudgetPeriod = "month"
    zone: Name = "UTC"
    thresholds: tuple[int, ...] = (80, 100)
    """Per cent of the amount, rising."""
    valid_from: date = date.min
    valid_until: date = date.max
    """It governs the periods that any day between these two, both included, falls in."""
    kill_switch: bool = False
    """Overspending it switches reuse off for its traffic."""

    @property
    def series(self) -> tuple[BudgetTarget, BudgetPeriod, bool]:
        """Budgets of one line succeed each other; those of different lines hold side by side."""
        return self.target, self.period, self.unit == TOKENS

    @property
    def key(self) -> tuple[tuple[BudgetTarget, BudgetPeriod, bool], date]:
        """A later load replaces the budget with the same key."""
        return self.series, self.valid_from


def validate_budget(budget: Budget) -> None:
    target, amount, unit = budget.target, budget.amount, budget.unit
    if not target.entity and (target.project or target.agent or target.population):
        raise BadInput("entity is empty, and two entities may use the same name for a project or an agent")
    if amount != (int(amount) if unit == TOKENS else round_money(amount, unit)):
        places = DECIMAL_PLACES.get(unit, 0)
        raise BadInput(f"amount: {amount} has more than the {places} decimal places of {unit}")
    unsupported = target.levels().keys() - KILL_SWITCH_LEVELS
    if budget.kill_switch and unsupported:
        raise BadInput(
            "kill switch: it can be set by entity, project, model and segment type, "
            f"and not by {min(unsupported).replace('_', ' ')}; leave it empty to get only alerts"
        )
    if budget.valid_until < budget.valid_from:
        raise BadInput("the budget ends before it begins")


class BudgetsLoaded(AdminAction, frozen=True, tag="budgets"):
    budgets: tuple[Budget, ...]
    source: str


def current_budgets(loads: Iterable[BudgetsLoaded]) -> list[Budget]:
    """Every budget that no later load replaced."""
    return list({budget.key: budget for load in loads for budget in load.budgets}.values())


def period_bounds(day: date, period: BudgetPeriod) -> tuple[date, date]:
    """The first day of the period that holds `day`, and of the next. Weeks begin on Monday."""
    if period == "day":
        return day, day + timedelta(1)
    if period == "week":
        monday = day - timedelta(day.weekday())
        return monday, monday + timedelta(7)
    length = _MONTHS_IN_PERIOD[period]
    before = (day.month - 1) // length * length
    years, months = divmod(before + length, 12)
    return date(day.year, before + 1, 1), date(day.year + years, months + 1, 1)


def budgets_in_force(budgets: Iterable[Budget], day: date) -> list[Budget]:
    """Of each line, the budget that began last among those that govern the period around `day`."""
    lines = {}
    for budget in sorted(budgets, key=lambda each: each.valid_from):
        first, following = period_bounds(day, budget.period)
        if budget.valid_from < following and budget.valid_until >= first:
            lines[budget.series] = budget
    return list(lines.values())


def resolve_budget_names(load: BudgetsLoaded, policy: Policy) -> BudgetsLoaded:
    """Finance may write an entity or project by its name, or in another letter case. Requests carry ids."""
    found: dict[object, Budget] = {}
    for budget in load.budgets:
        entity = resolve_id(budget.target.entity, policy.entities)
        project = resolve_id(
            budget.target.project, policy.entities.get(entity or "", EntityPolicy()).projects
        )
        budget = replace(budget, target=replace(budget.target, entity=entity, project=project))
        if found.setdefault(budget.key, budget) != budget:
            named = " / ".join(budget.target.levels().values())
            raise BadInput(f"{load.source}: two rows give different budgets for {named}; keep one")
    return BudgetsLoaded(tuple(found.values()), load.source)


def names_missing_from_policy(policy: Policy, payers: Iterable[tuple[str | None, str | None]]) -> list[str]:
    """The entities, and the projects as entity/project, that the policy lacks although it lists others."""
    found = set()
    for entity, project in payers:
        if not (entity and policy.entities):
            continue
        if entity not in policy.entities:
            found.add(entity)
        elif project and (projects := policy.entities[entity].projects) and project not in projects:
            found.add(f"{entity}/{project}")
    return sorted(found)


def resolve_id(written: str | None, known: Mapping[str, EntityPolicy | ProjectPolicy]) -> str | None:
    """The id that a name, or an id in another letter case, stands for. Anything else stays as written."""
    if written is None or written in known:
        return written
    wanted = written.casefold()
    ids = [key for key, each in known.items() if wanted in (key.casefold(), (each.name or "").casefold())]
    if len(ids) > 1:
        raise BadInput(f"{written!r} could be {' or '.join(ids)}; write the one that you mean")
    return ids[0] if ids else written
