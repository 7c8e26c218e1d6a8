"""The demo group's engines, projects, policy, rates and budgets. Times count from the demo's start."""

from decimal import Decimal
from importlib.resources import files
from string import Template
from typing import Literal, NamedTuple

from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from cacheledger.core.money.rates import Rate, RatesLoaded
from cacheledger.core.times import DAY_MS, HOUR_MS, format_instant, to_datetime

DAYS = 60
AMENDMENT_DAY = 30
RELEASE_DAY = 33
OVERFLOW_LAST_DAY = 44
PRICE_CUT_DAY = 40

LARGE_MODEL, SMALL_MODEL = "demo-70b", "demo-8b"


class DemoDeployment(NamedTuple):
    """One boot of one replica."""

    engine: str
    replica: int
    model: str
    capacity_tokens: int
    release: str = "r1"
    first_day: int = 0
    last_day: int = DAYS


class DemoProject(NamedTuple):
    entity: str
    name: str
    kind: Literal["chat", "rag", "agent"]
    engine: str
    sessions_per_day: float
    monthly_budget: int
    first_day: int = 0


DEPLOYMENTS = (
    DemoDeployment("dubai", 0, LARGE_MODEL, 400_000),
    DemoDeployment("difc", 0, LARGE_MODEL, 300_000),
    DemoDeployment("riyadh", 0, SMALL_MODEL, 300_000),
    *(DemoDeployment("frankfurt", replica, LARGE_MODEL, 400_000, last_day=RELEASE_DAY) for replica in (0, 1)),
    *(DemoDeployment("frankfurt", replica, LARGE_MODEL, 400_000, "r2", RELEASE_DAY) for replica in (0, 1)),
)

PROJECTS = (
    DemoProject("marsa", "customer-chat", "chat", "dubai", 2.2, 10),
    DemoProject("marsa", "customs-search", "rag", "dubai", 3, 22),
    DemoProject("marsa", "dispatch-agent", "agent", "dubai", 0.5, 20),
    DemoProject("qanat", "adviser-chat", "chat", "difc", 1.4, 8),
    DemoProject("qanat", "research", "rag", "difc", 3, 22),
    DemoProject("qanat", "compliance-agent", "agent", "difc", 0.4, 17),
    DemoProject("nakheel", "member-chat", "chat", "riyadh", 2.2, 4),
    DemoProject("nakheel", "claims", "rag", "riyadh", 3.5, 9),
    DemoProject("nakheel", "underwriting-agent", "agent", "riyadh", 0.4, 5),
    DemoProject("brevanne", "hr-desk", "rag", "frankfurt", 2.5, 21),
    DemoProject("brevanne", "treasury", "rag", "difc", 1.5, 8, AMENDMENT_DAY + 1),
    DemoProject("brevanne", "coding-agent", "agent", "frankfurt", 0.7, 28),
    DemoProject("falkenried", "support", "chat", "frankfurt", 1.6, 30),
    DemoProject("falkenried", "manuals", "rag", "frankfurt", 2.5, 18),
    DemoProject("falkenried", "coding-agent", "agent", "frankfurt", 0.6, 20),
)


def offset_ms(days: int, hours: int = 0, minutes: int = 0) -> int:
    """Converts a time since the demo's start, which is on the hour, to milliseconds."""
    return days * DAY_MS + hours * HOUR_MS + minutes * 60_000


def policy_texts(start: int) -> tuple[str, str]:
    """Returns the policy that is in force from the start, and its amended version."""

    def day(number: int) -> str:
        return to_datetime(start + offset_ms(number)).date().isoformat()

    dates = {
        "overflow_until": day(OVERFLOW_LAST_DAY),
        "treasury_from": day(AMENDMENT_DAY),
        "treasury_until": day(AMENDMENT_DAY + 365),
    }
    first, amendment = (
        (files(__package__) / name).read_text(encoding="utf-8")
        for name in ("policy.toml", "policy-amendment.toml")
    )
    return (
        Template(first).substitute(dates, effective=format_instant(start)),
        Template(first + amendment).substitute(
            dates, effective=format_instant(start + offset_ms(AMENDMENT_DAY))
        ),
    )


def rates(start: int) -> RatesLoaded:
    """Dollars per million tokens. A cache write costs 1.25 times input. The large model has one price cut."""
    cards = (
        (LARGE_MODEL, start, "15", "1.50", "75"),
        (LARGE_MODEL, start + offset_ms(PRICE_CUT_DAY), "12", "1.20", "60"),
        (SMALL_MODEL, start, "4", "0.40", "20"),
    )
    return RatesLoaded(
        tuple(
            Rate(
                model=model,
                effective=effective,
                currency="USD",
                input=Decimal(computed),
                cache_write=Decimal(computed) * Decimal("1.25"),
                cache_read=Decimal(cached),
                output=Decimal(output),
                storage=Decimal("0.0001"),
            )
            for model, effective, computed, cached, output in cards
        ),
        source="generated",
    )


def owners(start: int) -> OwnersLoaded:
    """Gives each kind of project a cost centre. One project moves to its own, and the newest has none."""
    centres = {"chat": "customer service", "rag": "operations", "agent": "automation"}
    rows = [
        CostCentreAssignment(
            entity=each.entity, project=each.name, cost_centre=f"{each.entity} {centres[each.kind]}"
        )
        for each in PROJECTS
        if not each.first_day
    ]
    moved = start + offset_ms(RELEASE_DAY)
    rows.append(
        CostCentreAssignment(
            entity="qanat", project="research", effective=moved, cost_centre="qanat research"
        )
    )
    return OwnersLoaded(tuple(rows), source="generated")


def budgets() -> BudgetsLoaded:
    return BudgetsLoaded(
        tuple(
            Budget(
                target=BudgetTarget(entity=each.entity, project=each.name),
                amount=Decimal(each.monthly_budget),
                unit="USD",
            )
            for each in PROJECTS
        ),
        source="generated",
    )
