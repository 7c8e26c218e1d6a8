"""Parses a sheet of cost centres, which has one row for each entity, project or agent and start date."""

from pathlib import Path

from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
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


def read_owners(path: Path) -> OwnersLoaded:
    return OwnersLoaded(read_sheet(path, LAYOUT, parse_assignment, lambda row: row.key), path.name)


def parse_assignment(row: SheetRow) -> CostCentreAssignment:
    return CostCentreAssignment(
        entity=row.required("entity", cells.parse_name),
        project=row.optional("project", cells.parse_name),
        agent=row.optional("agent", cells.parse_name),
        effective=parse_effective_ms(row),
        cost_centre=row.required("cost_centre", cells.parse_name),
    )
