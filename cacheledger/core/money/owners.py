"""Which cost centre pays for the traffic of an entity, project or agent, and from when."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput
from cacheledger.core.events import FrozenValue, Instant, Name
from cacheledger.core.money.budgets import resolve_id
from cacheledger.core.money.loads import remaining_rows
from cacheledger.core.policy.model import EntityPolicy, Policy
from cacheledger.core.times import END_OF_TIME_MS, Period


class CostCentreAssignment(FrozenValue, frozen=True, kw_only=True):
    entity: Name
    project: Name | None = None
    agent: Name | None = None
    effective: Instant = 0
    cost_centre: Name

    @property
    def series(self) -> tuple[str, str, str]:
        return self.entity, self.project or "", self.agent or ""

    @property
    def start(self) -> int:
        return self.effective

    @property
    def key(self) -> tuple[str, str, str, int]:
        """A later load replaces the row with the same key."""
        return *self.series, self.effective


class OwnersLoaded(AdminAction, frozen=True, tag="owners"):
    owners: tuple[CostCentreAssignment, ...]
    source: str
    removed: tuple[CostCentreAssignment, ...] = ()


def resolve_owner_names(load: OwnersLoaded, policy: Policy) -> OwnersLoaded:
    """Replaces the policy's display names of entities and projects with the ids that requests carry."""
    resolved: dict[object, CostCentreAssignment] = {}
    for written in load.owners:
        entity = resolve_id(written.entity, policy.entities) or written.entity
        project = resolve_id(written.project, policy.entities.get(entity, EntityPolicy()).projects)
        row = replace(written, entity=entity, project=project)
        if resolved.setdefault(row.key, row) != row:
            name = " / ".join(filter(None, (entity, project, row.agent)))
            raise BadInput(f"{load.source}: two rows give different cost centres for {name}; keep one")
    return replace(load, owners=tuple(resolved.values()))


class CostCentreMap:
    """The result of all loads, given oldest first.

    A row applies from its start until the next row for the same traffic.
    """

    def __init__(self, loads: Iterable[OwnersLoaded] = ()) -> None:
        newest = remaining_rows((load.owners, load.removed) for load in loads)
        self.owners = [newest[key] for key in sorted(newest)]
        self._timelines: dict[tuple[str | None, str | None, str | None], list[CostCentreAssignment]] = (
            defaultdict(list)
        )
        for owner in self.owners:
            self._timelines[owner.entity, owner.project, owner.agent].append(owner)
        self._spans: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        for timeline in self._timelines.values():
            ends = [*(owner.effective for owner in timeline[1:]), END_OF_TIME_MS]
            for owner, end in zip(timeline, ends, strict=True):
                self._spans[owner.cost_centre.casefold()].append((owner.entity, owner.effective, end - 1))

    def entities_of(self, cost_centre: str, period: Period) -> set[str]:
        """Returns the entities that have a row for the cost centre, in any letter case, during the period."""
        spans = self._spans.get(cost_centre.casefold(), [])
        return {entity for entity, first, last in spans if period.overlaps(first, last)}

    def change_times(self) -> set[int]:
        return {owner.effective for owner in self.owners}

    def cost_centre(self, entity: str | None, project: str | None, agent: str | None, at: int) -> str | None:
        """The most specific row wins: project and agent, then agent, then project, then entity alone."""
        of_agent = [(project, agent), (None, agent)] if agent else []
        for named in (*of_agent, (project, None), (None, None)):
            timeline = self._timelines.get((entity, *named), [])
            if started := bisect_right(timeline, at, key=lambda owner: owner.effective):
                return timeline[started - 1].cost_centre
        return None
