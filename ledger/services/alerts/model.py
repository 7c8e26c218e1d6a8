"""The admin actions about alerts. They do not name the destinations."""

from datetime import date
from decimal import Decimal

from cacheledger.core.entries import AdminAction
from cacheledger.core.money.budgets import BudgetPeriod, BudgetTarget


class ThresholdReached(AdminAction, frozen=True, kw_only=True, tag="budget_alert"):
    id: str
    """Derived from the ledger, budget, period and threshold. It is also the id of every message sent."""
    name: str
    target: BudgetTarget
    period: BudgetPeriod
    zone: str
    first_day: date
    threshold: int
    amount: Decimal
    unit: str
    spent: Decimal
    lower_bound: bool = False
    """Some tokens were unpriced, or priced in another currency."""
    simulated: bool = False
    """The period includes replayed or generated traffic."""
    kill_switch: bool = False


class AlertsResent(AdminAction, frozen=True, tag="alerts_resent"):
    deliveries: int
