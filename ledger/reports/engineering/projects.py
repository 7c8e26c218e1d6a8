"""The project filter of the engineering reports. A project's id is unique only within its entity."""

from dataclasses import dataclass, fields, replace
from typing import Any

from cacheledger.core.errors import BadInput, NotFound
from ledger.analytics.near_misses import ids_named, ids_resembling
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.model import Column

ENTITY = Column("entity", "Entity", "text", "The entity that sent the request.")
PROJECT = Column("project", "Project", "text", "The project that the caller's context named.")

_MAX_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class ProjectFilters(Filters):
    """Chooses one project of one entity. Use it only on tables that have the column `project`."""

    project: str

    def entity_condition(self, *entity_columns: str) -> str:
        return f"({super().entity_condition(*entity_columns)} AND project = $chosen_project)"

    @property
    def parameters(self) -> dict[str, object]:
        return super().parameters | {"chosen_project": self.project}


def known_projects(reader: LedgerReader) -> dict[tuple[str, str], str]:
    """The display name of each project that the viewer may see, by entity and id, in order."""
    seen = reader.rows(
        f"""SELECT DISTINCT entity, project FROM {roll_up_sql("traffic")}
        WHERE entity IS NOT NULL AND project IS NOT NULL"""
    )
    names = {(row["entity"], row["project"]): row["project"] for row in seen}
    limit = reader.viewer.entities
    for version in reader.policies.versions:
        for entity, declared in version.policy.entities.items():
            if limit is None or entity in limit:
                names |= {(entity, key): each.name or key for key, each in declared.projects.items()}
    return dict(sorted(names.items()))


def projects_meant(
    known: dict[tuple[str, str], str], entities: tuple[str, ...], typed: str
) -> list[tuple[str, str]]:
    """The projects of these entities, or of any, that have this id, or else this display name."""
    own = {key: name for key, name in known.items() if not entities or key[0] in entities}
    return [key for key in own if key[1] == typed] or [
        key for key, name in own.items() if ids_named(typed, {key[1]: name})
    ]


def narrow_to_project(reader: LedgerReader, filters: Filters, project: str | None) -> Filters:
    """Returns the filters for a project's own requests. With no project, they are unchanged."""
    if project is None:
        return filters
    known = known_projects(reader)
    meant = projects_meant(known, filters.entities, project)
    if not meant:
        raise NotFound(_describe_unknown(known, filters.entities, project))
    if len(meant) > 1:
        owners = ", ".join(f"{key!r} of {entity}" for entity, key in meant[:_MAX_LISTED])
        raise BadInput(f"{project!r} names several projects ({owners}); choose one entity, and give the id")
    [(entity, key)] = meant
    return ProjectFilters(**_shared_fields(replace(filters, entities=(entity,))), project=key)


def whole_entity(filters: Filters) -> Filters:
    """The same filters without the project, for what is recorded only by entity, such as coverage."""
    return Filters(**_shared_fields(filters))


def _shared_fields(filters: Filters) -> dict[str, Any]:
    return {each.name: getattr(filters, each.name) for each in fields(Filters)}


def _describe_unknown(known: dict[tuple[str, str], str], entities: tuple[str, ...], typed: str) -> str:
    names = {key: name for (entity, key), name in known.items() if not entities or entity in entities}
    whose = f" of {' or '.join(entities)}" if entities else ""
    if similar := ids_resembling(typed, names)[:_MAX_LISTED]:
        hint = f"write its id, {' or '.join(map(repr, similar))}"
    else:
        hint = f"it knows: {', '.join(sorted(names)[:_MAX_LISTED]) or 'none'}"
    return f"the ledger knows no project {typed!r}{whose}; {hint}"
