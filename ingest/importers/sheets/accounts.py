"""Parses a sheet of accounts, which has one row for each id at a provider or gateway, and start date."""

from pathlib import Path

from cacheledger.core.errors import BadInput
from cacheledger.core.money.accounts import AccountOwner, AccountsLoaded
from ingest.importers.sheets import cells
from ingest.importers.sheets.rates import EFFECTIVE_DATE_COLUMNS, parse_effective_ms
from ingest.importers.sheets.reader import SheetLayout, SheetRow, read_sheet

LAYOUT = SheetLayout(
    {
        "provider": ["gateway"],
        "account": ["id", "account id", "key", "api key", "api key id", "workspace", "workspace id", "team"],
        "entity": ["legal entity"],
        "project": [],
        **EFFECTIVE_DATE_COLUMNS,
    },
    required=["account", "entity"],
    numbers=[],
    dates=["from"],
)


def read_accounts(path: Path) -> AccountsLoaded:
    return AccountsLoaded(read_sheet(path, LAYOUT, parse_account_owner, lambda row: row.key), path.name)


def parse_account_owner(row: SheetRow) -> AccountOwner:
    return AccountOwner(
        provider=row.optional("provider", lambda cell: cells.parse_name(cells.parse_name(cell).lower())),
        account=row.required("account", _parse_account),
        effective=parse_effective_ms(row),
        entity=row.required("entity", cells.parse_name),
        project=row.optional("project", cells.parse_name),
    )


def _parse_account(cell: cells.Cell) -> str:
    name = cells.parse_name(cell)
    if name.startswith("sk-") and len(name) >= 24:
        raise BadInput("it looks like a secret key; give the key's id or alias")
    return name
