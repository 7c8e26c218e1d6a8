"""Trips the rules, and closes the purges that are over. Any number of watches may run on one ledger."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice

from ledger.background import repeating
from ledger.clock import now_ms
from ledger.controls.acting import Desk, acting
from ledger.controls.answers import WAITING, Answers, overall
from ledger.controls.history import History, admin_size
from ledger.controls.rules import Due, budgets, exposures, findings
from ledger.core.controls import MAX_CONTROLS, Target
from ledger.core.entries import ADMIN_LOG
from ledger.core.money.budgets import Budget, BudgetsLoaded, current
from ledger.core.policy.model import ExposureLimit, Policy
from ledger.ledger import SYSTEM, Ledger
from ledger.reading.reader import Reader
from ledger.store import acts, tables, vault

WATCH_EVERY_S = 1.0
BUDGETS_EVERY_MS = 30_000
SETTLE_MS = 60_000
"""A purge stays open at least this long, for an engine whose first events are still on their way."""
TRIPS_AT_ONCE = 200
"""Bounds how long the admin log is held."""
MOST_TRIPPED = MAX_CONTROLS - 1000
"""The rest of the room is for operators, and for the switches that stand in for further trips."""

logger = logging.getLogger(__name__)


def watching(ledger: Ledger) -> AbstractContextManager[None]:
    return repeating(Watch(ledger).step, WATCH_EVERY_S, logger, "limits are not being watched")


class Watch:
    """With nothing to watch, it opens no projection."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._history: History | None = None
        self._budgets: list[Budget] = []
        self._counters: dict[tuple[ExposureLimit, int], exposures.Counter] = {}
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
        with Reader(self._ledger, wait=False) as reader:
            if reader.sizes.get(ADMIN_LOG, 0) != history.size:
                return 0  # Its evidence may be newer than an act that this history lacks.
            due = list(self._due(reader, history, policy))
            if budgets_due:
                over = list(budgets.due(reader, history, self._budgets))
                due, self._budgets_at = over + due, 0 if over else now
            finished = []
            if ripe and reader.positions == reader.sizes:
                answers = Answers(reader)
                answers.load_purges(each.entry for each in ripe)
                finished = [
                    each.entry for each in ripe if overall(answers.to_purge(each, None)) not in WAITING
                ]
            judged = (reader.positions, in_force.version, len(ripe))
        recorded = self._record(history, due, finished) if due or finished else 0
        self._judged = judged
        return recorded

    def _history_of(self, size: int) -> History:
        if self._history is None or self._history.size != size:
            with self._ledger.database.reading() as connection:
                self._budgets = current(each.act for each in acts.read(connection, BudgetsLoaded))
                history, self._history = self._history, None
                if history and history.size < size:
                    history.catch_up(connection)
                else:
                    history = History(connection)
                self._history = history
        return self._history

    def _due(self, reader: Reader, history: History, policy: Policy) -> Iterator[Due]:
        for rate in policy.finding_limits:
            yield from findings.due(reader, history, rate)
        limits = [(each, history.rule_since("exposure_limits", each.id)) for each in policy.exposure_limits]
        self._counters = {each: self._counters.get(each) or exposures.Counter(*each) for each in limits}
        for counter in self._counters.values():
            yield from counter.due(reader, history)

    def _record(self, history: History, due: Sequence[Due], finished: Sequence[int]) -> int:
        with acting(self._ledger, SYSTEM) as desk:
            if admin_size(desk.connection) != history.size:
                return 0  # Another watch, or an operator, was first. The next step judges afresh.
            for purge in finished[:TRIPS_AT_ONCE]:
                desk.close_purge(purge, "Every enforcing engine has reported.", abandoned=False)
            crowded: set[str | None] = set()
            for each in islice((each for each in due if each.aim.entity not in crowded), TRIPS_AT_ONCE):
                self._trip(desk, each, crowded)
            return admin_size(desk.connection) - history.size

    def _trip(self, desk: Desk, due: Due, crowded: set[str | None]) -> None:
        aim = due.aim
        names = {each.handle: each.pseudonym for each in vault.by_handle(desk.connection, aim.holders)}
        if aim.holders and not names:
            for counter in self._counters.values():
                counter.drop(*aim.holders)
            return
        table = tables.purge_targets if due.purge else tables.switch_targets
        if names and desk.count(table) >= MOST_TRIPPED:
            reason = "Too many limits have tripped to name each, so the whole entity is switched off."
            desk.switch_off(Target(entity=aim.entity), reason)
            crowded.add(aim.entity)
            return
        target = Target(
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
