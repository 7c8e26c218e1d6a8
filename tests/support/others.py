"""What belongs to the other entities of a ledger, and a search for it in whatever one of them is shown."""

import html
import re
from zoneinfo import ZoneInfo

from sqlalchemy import select

from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.reports.display_names import DisplayNames
from ledger.store import tables


class Others:
    """It is worked out from the whole ledger, with none of the code that applies a viewer's limit.

    The entity may know the name of whoever shared state with it, the request that wrote what it was served,
    and the request that was served its non-public state. Everything else is hidden.
    """

    def __init__(self, ledger, entity):
        with LedgerReader(ledger, EVERYONE) as reader:

            def values(sql):
                return {str(each) for row in reader.rows(sql, own=entity) for each in row.values() if each}

            names = DisplayNames(reader.policies, ZoneInfo("UTC"))
            party = "consumer = $own OR (exposure AND $own IN (owner, writer_entity))"
            met = values(f"SELECT DISTINCT owner, consumer FROM reuses WHERE exposure AND ({party})")
            met |= values("SELECT DISTINCT owner, writer_entity FROM reuses WHERE consumer = $own")
            met |= values("SELECT DISTINCT displaced_by FROM evictions WHERE owner = $own")
            shared = values(f"SELECT DISTINCT request, writer FROM reuses WHERE {party}")
            shared |= values("SELECT DISTINCT writer FROM stores WHERE owner = $own")
            strangers = names.entities.keys() - met - {entity}
            used = values("SELECT DISTINCT engine FROM hits WHERE entity = $own")
            used |= values("SELECT DISTINCT engine FROM stores WHERE owner = $own")
            projects = {False: set(), True: set()}
            for (owner, key), name in names.projects.items():
                # A name of one plain word could stand on a page by chance.
                projects[owner == entity] |= {each for each in (key, name) if not each.isalpha()}
            self.hidden = {
                "entity": strangers | {names.entities[each] for each in strangers},
                "project": projects[False] - projects[True],
                "request": values("SELECT request FROM hits WHERE entity <> $own") - shared,
                "request id": values("SELECT request_id FROM private WHERE entity <> $own"),
                "engine": values("SELECT engine FROM starts") - used - names.places.keys(),
            }
        with ledger.database.reading() as connection:
            theirs = select(tables.vault.c.handle).where(tables.vault.c.entity != entity)
            self.hidden["person or document"] = set(connection.scalars(theirs))
        assert all(self.hidden.values()), "this ledger has too little to hide"

    def found_in(self, text):
        """Up to three of each kind. A time zone's city is not the engine of that name."""
        text = re.sub(r"Asia/\w+", "", html.unescape(text))
        words = set(re.findall(r"[\w-]+", text.lower()))
        found = {
            kind: sorted(each for each in hidden if (each in text if " " in each else each.lower() in words))
            for kind, hidden in self.hidden.items()
        }
        return {kind: some[:3] for kind, some in found.items() if some}
