"""The set-up checklist: the steps of each role, and whether the ledger shows that each has been done."""

from collections.abc import Callable
from typing import NamedTuple

from ledger.access import Principal, Right
from ledger.analytics.costing.cost import rate_book
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import LedgerReader
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports.finance.listings import budget_list, owner_list
from ledger.reports.model import Column, Report, Table
from ledger.services.closing.model import MonthClosed
from ledger.services.controls.history import read_history


class SetupStep(NamedTuple):
    step: str
    title: str
    explanation: str
    is_done: Callable[[LedgerReader], object]
    optional: bool = False


def _has_traffic(reader: LedgerReader, condition: str = "true") -> bool:
    return bool(reader.rows(f"SELECT 1 FROM {roll_up_sql('traffic')} WHERE {condition} LIMIT 1"))


def _has_engine(reader: LedgerReader, condition: str = "true") -> bool:
    rows = reader.rows(f"SELECT DISTINCT engine FROM starts WHERE origin <> 'provider' AND {condition}")
    return any(is_engine_visible(reader, row["engine"]) for row in rows)


def _has_api_key(reader: LedgerReader) -> bool:
    history, limit = read_history(reader.ledger), reader.viewer.entities
    active = (each.act for each in history.api_keys if each.entry not in history.revoked_keys)
    return any(limit is None or key.aim.entity in limit for key in active)


_POLICY = SetupStep(
    "policy",
    "Put a policy in force",
    "It names your companies, where each is based, and who may share with whom. Without one, no rule can be "
    "checked.",
    lambda reader: reader.policies.at(reader.now).version,
)
_ENGINE = SetupStep(
    "engine",
    "Connect an engine",
    "With the plugin installed, its events show here within seconds.",
    _has_engine,
)
_ENFORCE = SetupStep(
    "enforce",
    "Switch an engine to enforce mode",
    "Until then it only reports. Once it enforces, it prevents violations, and obeys pauses and purges.",
    lambda reader: _has_engine(reader, "mode = 'enforce'"),
)
_STEPS: dict[Right, tuple[SetupStep, ...]] = {
    "compliance": (
        _POLICY,
        SetupStep(
            "public-prompt",
            "Approve the prompts that every company may share",
            "A shared prompt is computed once, which saves money. Everything else stays apart.",
            lambda reader: read_history(reader.ledger).public_prompts,
            optional=True,
        ),
        SetupStep(
            "traffic",
            "Wait for the first requests",
            "Ask an engineer to connect an engine. Requests show here within seconds.",
            _has_traffic,
        ),
    ),
    "finance": (
        SetupStep(
            "rates",
            "Enter your prices",
            "What each model costs per million tokens. A price entered later also applies to the past.",
            lambda reader: rate_book(reader).rates,
        ),
        SetupStep(
            "owners",
            "Say which cost centre pays for what",
            "Statements are split by cost centre.",
            lambda reader: owner_list(reader).tables[0].rows,
        ),
        SetupStep(
            "budgets",
            "Set budgets",
            "You are warned as spend nears each one.",
            lambda reader: budget_list(reader).tables[0].rows,
            optional=True,
        ),
        SetupStep(
            "usage",
            "Bring in usage",
            "Upload a provider's usage file, or ask an engineer to connect one of your own engines.",
            _has_traffic,
        ),
        SetupStep(
            "close",
            "Close your first month",
            "A closed month's statement never changes.",
            lambda reader: reader.ledger.admin_actions(MonthClosed),
        ),
    ),
    "engineering": (
        _ENGINE,
        SetupStep(
            "identity",
            "Identify callers",
            "An API key, a signed token or a trusted gateway's headers tell the engine whose request it is.",
            lambda reader: _has_traffic(reader, "entity IS NOT NULL AND NOT hosted"),
        ),
        _POLICY,
        _ENFORCE._replace(optional=True),
    ),
    "operate": (
        _ENGINE,
        SetupStep(
            "api-key",
            "Give each application an API key",
            "The key says which company a request comes from. Skip this if your gateway already says so.",
            _has_api_key,
            optional=True,
        ),
        _ENFORCE,
    ),
}
_COLUMNS = (
    Column("role", "Role"),
    Column("step", "Step", "id", detail=True),
    Column("title", "What to do"),
    Column("explanation", "Why"),
    Column("optional", "Optional", "flag"),
    Column("done", "Done", "flag"),
)


def setup_checklist(reader: LedgerReader, principal: Principal) -> Report:
    """Each role's steps are checked within the entities of its right. A step of two roles is listed once."""
    rows: dict[str, dict[str, object]] = {}
    for role, steps in _STEPS.items():
        if viewer := principal.with_any(role):
            with reader.for_viewer(viewer) as limited:
                for step in (each for each in steps if each.step not in rows):
                    fields = step._asdict()
                    rows[step.step] = {"role": role, "done": bool(fields.pop("is_done")(limited)), **fields}
    table = Table("steps", "Steps", _COLUMNS, list(rows.values()))
    return Report("Set-up", coverage(reader), tables=[table])
