"""Budgets. Each limits the money or tokens that some traffic may use in a calendar period."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

from msgspec.structs import asdict, replace

from cacheledger.core.currencies import DECIMAL_PLACES, round_money
from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput
from cacheledger.core.events import FrozenValue, Name, SegmentType
from cacheledger.core.money.loads import remaining_rows
from cacheledger.core.policy.model import EntityPolicy, Policy, ProjectPolicy
from cacheledger.core.scopes import Scope

BudgetPeriod = Literal["day", "week", "month", "quarter", "year"]
TOKENS = "tokens"
KILL_SWITCH_LEVELS = ("entity", "project", "model", "segment_type")
"""The levels by which a kill switch can select traffic."""
_MONTHS_IN_PERIOD = {"month": 1, "quarter": 3, "year": 12}


class BudgetTarget(FrozenValue, frozen=True, kw_only=True):
    """Selects the traffic that matches every level that is set. With none set, it selects all traffic."""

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
    """A currency code, or `TOKENS` to count prompt and output tokens together."""
    period: BudgetPeriod = "month"
    zone: Name = "UTC"
    thresholds: tuple[int, ...] = (80, 100)
    """Percentages of the amount at which to alert, in ascending order."""
    valid_from: date = date.min
    valid_until: date = date.max
    """The budget applies in full to every period that overlaps `valid_from` to this day, inclusive."""
    kill_switch: bool = False
    """Whether overspending the budget pauses reuse for its traffic."""

    @property
    def series(self) -> tuple[BudgetTarget, BudgetPeriod, bool]:
        """Budgets in the same series succeed each other. Budgets in different series apply together."""
        return self.target, self.period, self.unit == TOKENS

    @property
    def start(self) -> date:
        return self.valid_from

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
        level = min(unsupported).replace("_", " ").replace("population", "user group")
        raise BadInput(
            "kill switch: reuse can be paused by entity, project, model and prompt part, "
            f"and not by {level}; leave it empty to get only alerts"
        )
    if budget.valid_until < budget.valid_from:
        raise BadInput("the budget ends before it begins")


class BudgetsLoaded(AdminAction, frozen=True, tag="budgets"):
    budgets: tuple[Budget, ...]
    source: str
    removed: tuple[Budget, ...] = ()


def current_budgets(loads: Iterable[BudgetsLoaded]) -> list[Budget]:
    """Returns every budget that a later load has not replaced or removed."""
    return list(remaining_rows((load.budgets, load.removed) for load in loads).values())


def period_bounds(day: date, period: BudgetPeriod) -> tuple[date, date]:
    """Returns the first day of the period that contains `day`, and of the next. Weeks start on Monday."""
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
    """Returns the budget of each series that applies to the period containing `day`.

    The latest start wins.
    """
    by_series = {}
    for budget in sorted(budgets, key=lambda each: each.valid_from):
        first, following = period_bounds(day, budget.period)
        if budget.valid_from < following and budget.valid_until >= first:
            by_series[budget.series] = budget
    return list(by_series.values())


def resolve_budget_names(load: BudgetsLoaded, policy: Policy) -> BudgetsLoaded:
    """Replaces the policy's display names of entities and projects with the ids that requests carry."""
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
    return replace(load, budgets=tuple(found.values()))


def names_missing_from_policy(policy: Policy, payers: Iterable[tuple[str | None, str | None]]) -> list[str]:
    """Returns the entities, and the projects as entity/project, that the policy does not list.

    A policy that lists no entities, or an entity that lists no projects, accepts any name.
    """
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
    """Returns the id for a display name, or for an id in any letter case. Other text is unchanged."""
    if written is None or written in known:
        return written
    wanted = written.casefold()
    ids = [key for key, each in known.items() if wanted in (key.casefold(), (each.name or "").casefold())]
    if len(ids) > 1:
        raise BadInput(f"{written!r} could be {' or '.join(ids)}; write the one that you mean")
    return ids[0] if ids else written
