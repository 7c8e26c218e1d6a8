"""A sheet of owners: one row for each entity, project or agent, and date."""

from functools import partial
from pathlib import Path

from cacheledger.core.money.budgets import resolve_id
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from cacheledger.core.policy.model import EntityPolicy, Policy
from ingest.importers.sheets import cells
from ingest.importers.sheets.rates import EFFECTIVE_DATE_COLUMNS, parse_effective_ms
from ingest.importers.sheets.reader import SheetLayout, SheetRow, read_sheet

LAYOUT = SheetLayout(
    {
        "entity": ["legal entity"],
        "project": [],
        "agent": [],
        "cost_centre": ["cost center"],
        **EFFECTIVE_DATE_COLUMNS,
    },
    required=["entity", "cost_centre"],
    numbers=[],
    dates=["from"],
)


def read_owners(path: Path, policy: Policy) -> OwnersLoaded:
    """Entities and projects may be written by their names in the policy, in any letter case."""
    return OwnersLoaded(
        read_sheet(path, LAYOUT, partial(_parse_assignment, policy), lambda owner: owner.key), path.name
    )


def _parse_assignment(policy: Policy, row: SheetRow) -> CostCentreAssignment:
    written = row.required("entity", cells.parse_name)
    entity = resolve_id(written, policy.entities) or written
    return CostCentreAssignment(
        entity=entity,
        project=resolve_id(
            row.optional("project", cells.parse_name), policy.entities.get(entity, EntityPolicy()).projects
        ),
        agent=row.optional("agent", cells.parse_name),
        effective=parse_effective_ms(row),
        cost_centre=row.required("cost_centre", cells.parse_name),
    )
