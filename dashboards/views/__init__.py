"""The pages. Each file here defines one `VIEW`, and adding a file adds a page."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from dashboards.components.page_context import PageContext
from ledger.access import RIGHTS, Principal, Right, Viewer
from ledger.reports.catalogue import find_report
from ledger.reports.catalogue.definition import ANY_READER

Group = Literal["", "Compliance", "Finance", "Engineering"]

_GROUP_RIGHTS: dict[Group, tuple[Right, ...]] = {
    "": ANY_READER,
    "Compliance": ("compliance",),
    "Finance": ("finance",),
    "Engineering": ("engineering",),
}


@dataclass(frozen=True)
class View:
    path: str
    """The page's URL path. Users' links depend on it."""
    title: str
    group: Group
    draw: Callable[[PageContext], None]
    order: int = 0
    """Its position among the pages of its group that `dashboards.menu` does not list."""
    reports: tuple[str, ...] = ()
    """The names in the catalogue of the reports that the page draws, which decide who may open it."""
    shows_spend: bool = False
    """For a page outside Finance whose cost must agree with that of the Spend page."""
    opened_by: tuple[Right, ...] = ()
    """The rights that open the page, where they are not those of its reports, as for a page of actions."""
    needs_events: bool = True
    """Whether the set-up checklist stands in for it while the ledger holds no events."""

    @property
    def uses_books_zone(self) -> bool:
        """Whether its default time zone is that in which months close, and not UTC."""
        return self.group == "Finance" or self.shows_spend

    @property
    def rights(self) -> tuple[Right, ...]:
        """The rights that open every one of the page's reports. With no reports, that of its group."""
        if self.opened_by:
            return self.opened_by
        if not self.reports:
            return _GROUP_RIGHTS[self.group]
        return tuple(
            right for right in RIGHTS if all(right in find_report(name).rights for name in self.reports)
        )

    def viewer_for(self, principal: Principal) -> Viewer | None:
        """The entities that the page shows to this principal, or None if they may not open it."""
        return principal.with_any(*self.rights)


def views_by_group() -> dict[Group, list[View]]:
    found = [
        importlib.import_module(f"{__name__}.{each.name}").VIEW for each in pkgutil.iter_modules(__path__)
    ]
    found.sort(key=lambda view: view.order)
    return {group: [view for view in found if view.group == group] for group in get_args(Group)}
