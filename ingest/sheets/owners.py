"""A sheet of owners: one row for each entity, project or agent, and date."""

from functools import partial
from pathlib import Path

from ingest.sheets import cells
from ingest.sheets.rates import DATED, effective_of
from ingest.sheets.reader import Layout, Row, read_sheet
from ledger.core.money.budgets import id_of
from ledger.core.money.owners import Owner, OwnersLoaded
from ledger.core.policy.model import Entity, Policy

LAYOUT = Layout(
    {"entity": ["legal entity"], "project": [], "agent": [], "cost_centre": ["cost center"], **DATED},
    required=["entity", "cost_centre"],
    numbers=[],
    dates=["from"],
)


def read_owners(path: Path, policy: Policy) -> OwnersLoaded:
    """Entities and projects may be written by their names in the policy, in any letter case."""
    return OwnersLoaded(read_sheet(path, LAYOUT, partial(_owner, policy), lambda owner: owner.key), path.name)


def _owner(policy: Policy, row: Row) -> Owner:
    written = row.required("entity", cells.name)
    entity = id_of(written, policy.entities) or written
    return Owner(
        entity=entity,
        project=id_of(row.optional("project", cells.name), policy.entities.get(entity, Entity()).projects),
        agent=row.optional("agent", cells.name),
        effective=effective_of(row),
        cost_centre=row.required("cost_centre", cells.name),
    )
