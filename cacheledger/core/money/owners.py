"""Dated ownership maps: which cost centre pays for an entity's, a project's or an agent's traffic."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput
from cacheledger.core.events import FrozenValue, Instant, Name
from cacheledger.core.money.budgets import resolve_id
from cacheledger.core.policy.model import EntityPolicy, Policy


class CostCentreAssignment(FrozenValue, frozen=True, kw_only=True):
    entity: Name
    project: Name | None = None
    agent: Name | None = None
    effective: Instant = 0
    cost_centre: Name

    @property
    def key(self) -> tuple[str, str, str, int]:
        """A later load replaces the row with the same key."""
        return self.entity, self.project or "", self.agent or "", self.effective


class OwnersLoaded(AdminAction, frozen=True, tag="owners"):
    owners: tuple[CostCentreAssignment, ...]
    source: str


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
    return OwnersLoaded(tuple(resolved.values()), load.source)


class CostCentreMap:
    """All loads, oldest first. A row holds from its instant until the next for the same traffic."""

    def __init__(self, loads: Iterable[OwnersLoaded] = ()) -> None:
        newest = {owner.key: owner for load in loads for owner in load.owners}
        self.owners = [newest[key] for key in sorted(newest)]
        self._timelines: dict[tuple[str | None, str | None, str | None], list[CostCentreAssignment]] = (
            defaultdict(list)
        )
        for owner in self.owners:
            self._timelines[owner.entity, owner.project, owner.agent].append(owner)

    def change_times(self) -> set[int]:
        return {owner.effective for owner in self.owners}

    def cost_centre(self, entity: str | None, project: str | None, agent: str | None, at: int) -> str | None:
        """The narrowest row wins: project and agent, then agent, then project, then the entity alone."""
        of_agent = [(project, agent), (None, agent)] if agent else []
        for named in (*of_agent, (project, None), (None, None)):
            timeline = self._timelines.get((entity, *named), [])
            if begun := bisect_right(timeline, at, key=lambda owner: owner.effective):
                return timeline[begun - 1].cost_centre
        return None
