"""What a load of a sheet would change, to be shown before it is recorded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cacheledger.core.errors import BadInput
from cacheledger.core.money.accounts import AccountsLoaded
from cacheledger.core.money.budgets import BudgetsLoaded
from cacheledger.core.money.loads import KeyedT
from cacheledger.core.money.owners import OwnersLoaded
from cacheledger.core.money.rates import RatesLoaded
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log

SheetLoad = RatesLoaded | OwnersLoaded | BudgetsLoaded | AccountsLoaded


@dataclass(frozen=True)
class SheetLoadResult:
    rows: int
    changed: int
    """How many rows are new, different or removed. If none is, nothing was recorded."""
    warnings: tuple[str, ...]
    """Sentences about rows that are probably misspelt, or have no effect. They were still loaded."""


class RowChange(NamedTuple):
    before: Any
    """None for a new row."""
    after: Any
    """None for a removed row."""


@dataclass(frozen=True)
class SheetPlan:
    load: SheetLoad
    rows: Sequence[Any]
    """The load's rows, with ids in place of names, and with what its sheet left out filled in."""
    earlier: Sequence[Any]
    """The rows in force when the plan was made."""
    earlier_loads: int
    warnings: tuple[str, ...]

    @property
    def changes(self) -> list[RowChange]:
        before = {row.key: row for row in self.earlier}
        after = {row.key: None for row in self.load.removed} | {row.key: row for row in self.rows}
        return [RowChange(before.get(key), row) for key, row in after.items() if before.get(key) != row]

    @property
    def result(self) -> SheetLoadResult:
        return SheetLoadResult(len(self.rows), len(self.changes), self.warnings)

    @property
    def untouched(self) -> list[Any]:
        """The rows in force that the load does not mention."""
        return rows_without(self.earlier, [*self.rows, *self.load.removed])


def rows_without(rows: Iterable[KeyedT], removed: Iterable[KeyedT]) -> list[KeyedT]:
    keys = {row.key for row in removed}
    return [row for row in rows if row.key not in keys]


def record_plan(
    ledger: Ledger, principal: Principal, plan: SheetPlan, *, reviewed: bool = True
) -> SheetLoadResult:
    """Records the load, unless it changes nothing.

    A plan that someone `reviewed` is refused after any other load of its kind, which it might undo.
    """
    principal.require("finance", None)
    if (result := plan.result).changed:
        with admin_transaction(ledger, principal) as transaction:
            if reviewed and admin_log.count(transaction.connection, type(plan.load)) != plan.earlier_loads:
                raise BadInput(
                    "someone changed these rows after your preview, so nothing was recorded; preview it again"
                )
            transaction.record(plan.load)
    return result
