"""The columns of each sheet as its user meets them, in a form, a template or a download."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from cacheledger.core.events import SegmentType
from cacheledger.core.money.budgets import BudgetPeriod
from cacheledger.core.scopes import Scope


class SheetField(NamedTuple):
    column: str
    """Its name in the sheet's layout."""
    label: str
    """Its title in a form or a written sheet, which the layout must accept."""
    meaning: str
    example: str = ""
    choices: Sequence[str] = ()


def _price(column: str, label: str, of: str, example: str) -> SheetField:
    return SheetField(column, label, f"The price of {of}. Write 0 for free; empty means no price.", example)


_ENTITY = SheetField("entity", "Entity", "The company, by its id or its name in the policy.")
_PROJECT = SheetField("project", "Project", "One of the entity's projects, by its id or its name.")
_AGENT = SheetField("agent", "Agent", "One of the entity's agents, by its id.")
_STARTS = (
    SheetField("from", "From", "The day it takes effect. Empty means always, the past too.", "2026-07-01"),
    SheetField("time zone", "Time zone", "The zone in which that day begins. Empty means UTC.", "Asia/Dubai"),
)

RATE_FIELDS = (
    SheetField("model", "Model", "The model's whole name, as it stands in the usage.", "llama-70b"),
    SheetField("currency", "Currency", "A three-letter code.", "USD"),
    _price("input", "Input", "a million prompt tokens that were not cached", "3.00"),
    _price("cache_write", "Cache write", "a million tokens put into the cache", "3.75"),
    _price("cache_read", "Cache read", "a million tokens served from the cache", "0.30"),
    _price("output", "Output", "a million tokens of answers", "12.00"),
    _price("storage", "Storage", "one GB kept in the cache for an hour", "0.0001"),
    SheetField("tier", "Tier", "Only for special prices, such as host, batch or 1h. Usually empty."),
    *_STARTS,
)
OWNER_FIELDS = (
    _ENTITY,
    SheetField("cost_centre", "Cost centre", "The cost centre that pays. The narrowest row wins.", "4711"),
    _PROJECT,
    _AGENT,
    *_STARTS,
)
ACCOUNT_FIELDS = (
    SheetField(
        "account",
        "Account",
        "The provider's id for a key, project, workspace or team. Never a secret key or a person's name.",
        "proj_a1",
    ),
    _ENTITY,
    _PROJECT,
    SheetField("provider", "Provider", "Empty means any provider.", "openai"),
    *_STARTS,
)
BUDGET_FIELDS = (
    _ENTITY,
    _PROJECT,
    SheetField("cost_centre", "Cost centre", "Only what this cost centre pays for."),
    SheetField("amount", "Amount", "The most to spend in each period.", "5000.00"),
    SheetField("currency", "Currency", "A three-letter code, or the word tokens.", "USD"),
    SheetField("period", "Period", "Empty means a month.", choices=get_args(BudgetPeriod)),
    SheetField("time zone", "Time zone", "The zone in which a period begins. Empty means UTC.", "Asia/Dubai"),
    SheetField("thresholds", "Alert at", "Shares of the amount. Empty means 80% and 100%.", "80% 100%"),
    SheetField("from", "From", "Its first day. Empty means always, the past too.", "2026-07-01"),
    SheetField("until", "Until", "Its last day. Empty means no end."),
    SheetField(
        "kill switch",
        "Pauses reuse",
        "Whether overspending pauses reuse. Requests are still served, usually at a higher cost.",
        choices=("yes", "no"),
    ),
    SheetField("model", "Model", "Only this model."),
    _AGENT,
    SheetField("population", "User group", "Only this population of the entity's users."),
    SheetField("segment_type", "Prompt part", "Only this type of segment.", choices=get_args(SegmentType)),
    SheetField("scope", "Scope", "Only text that may be reused this widely.", choices=get_args(Scope)),
)
