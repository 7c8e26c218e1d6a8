"""Trips the rules, and closes the purges that are over. Any number of watches may run on one ledger."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice

from cacheledger.background import run_periodically
from cacheledger.clock import now_ms
from cacheledger.core.controls import MAX_CONTROLS, ControlTarget
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.money.budgets import Budget, BudgetsLoaded, current_budgets
from cacheledger.core.policy.model import ExposureLimit, Policy
from ledger.access import EVERYONE, SYSTEM
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls.acknowledgements import (
    WAITING_STATES,
    AcknowledgementIndex,
    least_advanced_state,
)
from ledger.services.controls.history import ControlHistory, admin_log_size
from ledger.services.controls.rules import TriggeredControl, budgets, exposures, findings
from ledger.services.transaction import AdminTransaction, admin_transaction
from ledger.store import admin_log, tables, vault

WATCH_EVERY_S = 1.0
BUDGETS_EVERY_MS = 30_000
SETTLE_MS = 60_000
"""A purge stays open at least this long, for an engine whose first events are still on their way."""
MAX_ACTIONS_PER_STEP = 200
"""Bounds how long the admin log is held."""
MAX_TRIGGERED_CONTROLS = MAX_CONTROLS - 1000
"""The rest of the room is for operators, and for the switches that stand in for further trips."""

logger = logging.getLogger(__name__)


def watch_in_background(ledger: Ledger) -> AbstractContextManager[None]:
    return run_periodically(
        ControlWatcher(ledger).step, WATCH_EVERY_S, logger, "limits are not being watched"
    )


class ControlWatcher:
    """With nothing to watch, it opens no projection."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._history: ControlHistory | None = None
        self._budgets: list[Budget] = []
        self._counters: dict[tuple[ExposureLimit, int], exposures.ExposureCounter] = {}
        self._judged: object = None
        self._budgets_at = 0

    def step(self) -> int:
        """Records what is due, and says how many acts that took."""
        now, sizes = now_ms(), self._ledger.sizes()
        history = self._history_of(sizes.get(ADMIN_LOG, 0))
        in_force = history.policies.at(now)
        policy = in_force.policy
        ripe = [each for each in history.open_purges if now - each.at >= SETTLE_MS]
        budgeted = any(each.kill_switch for each in self._budgets)
        if not (policy.exposure_limits or policy.finding_limits or ripe or budgeted):
            return 0
        budgets_due = budgeted and now - self._budgets_at >= BUDGETS_EVERY_MS
        if self._judged == (sizes, in_force.version, len(ripe)) and not budgets_due:
            return 0
        with LedgerReader(self._ledger, EVERYONE, wait=False) as reader:
            if reader.sizes.get(ADMIN_LOG, 0) != history.size:
                return 0  # Its evidence may be newer than an act that this history lacks.
            due = list(self._due(reader, history, policy))
            if budgets_due:
                over = list(budgets.triggered_controls(reader, history, self._budgets))
                due, self._budgets_at = over + due, 0 if over else now
            finished = []
            if ripe and reader.positions == reader.sizes:
                answers = AcknowledgementIndex(reader)
                answers.load_purge_reports(each.entry for each in ripe)
                finished = [
                    each.entry
                    for each in ripe
                    if least_advanced_state(answers.purge_progress(each, None)) not in WAITING_STATES
                ]
            judged = (reader.positions, in_force.version, len(ripe))
        recorded = self._record(history, due, finished) if due or finished else 0
        self._judged = judged
        return recorded

    def _history_of(self, size: int) -> ControlHistory:
        if self._history is None or self._history.size != size:
            with self._ledger.database.reading() as connection:
                self._budgets = current_budgets(
                    each.act for each in admin_log.read(connection, BudgetsLoaded)
                )
                history, self._history = self._history, None
                if history and history.size < size:
                    history.catch_up(connection)
                else:
                    history = ControlHistory(connection)
                self._history = history
        return self._history

    def _due(
        self, reader: LedgerReader, history: ControlHistory, policy: Policy
    ) -> Iterator[TriggeredControl]:
        for rate in policy.finding_limits:
            yield from findings.triggered_controls(reader, history, rate)
        limits = [
            (each, history.rule_start_ms("exposure_limits", each.id)) for each in policy.exposure_limits
        ]
        self._counters = {
            each: self._counters.get(each) or exposures.ExposureCounter(*each) for each in limits
        }
        for counter in self._counters.values():
            yield from counter.due(reader, history)

    def _record(
        self, history: ControlHistory, due: Sequence[TriggeredControl], finished: Sequence[int]
    ) -> int:
        with admin_transaction(self._ledger, SYSTEM.author) as desk:
            if admin_log_size(desk.connection) != history.size:
                return 0  # Another watch, or an operator, was first. The next step judges afresh.
            for purge in finished[:MAX_ACTIONS_PER_STEP]:
                desk.close_purge(purge, "Every enforcing engine has reported.", abandoned=False)
            crowded: set[str | None] = set()
            for each in islice(
                (each for each in due if each.aim.entity not in crowded), MAX_ACTIONS_PER_STEP
            ):
                self._trip(desk, each, crowded)
            return admin_log_size(desk.connection) - history.size

    def _trip(self, desk: AdminTransaction, due: TriggeredControl, crowded: set[str | None]) -> None:
        aim = due.aim
        names = {each.handle: each.pseudonym for each in vault.by_handle(desk.connection, aim.holders)}
        if aim.holders and not names:
            for counter in self._counters.values():
                counter.drop(*aim.holders)
            return
        table = tables.purge_targets if due.purge else tables.switch_targets
        if names and desk.count(table) >= MAX_TRIGGERED_CONTROLS:
            reason = "Too many limits have tripped to name each, so the whole entity is switched off."
            desk.switch_off(ControlTarget(entity=aim.entity), reason)
            crowded.add(aim.entity)
            return
        target = ControlTarget(
            engine=aim.engine,
            model=aim.model,
            entity=aim.entity,
            project=aim.project,
            type=aim.type,
            people=tuple(names[each] for each in aim.people),
            documents=tuple(names[each] for each in aim.documents),
        )
        entry = (desk.purge if due.purge else desk.switch_off)(target, due.reason, due.trip)
        logger.warning("rule %r tripped; see `cacheledger controls %d`", due.trip.rule, entry)
