"""The pages. Each file here defines one `VIEW`, and adding a file adds a page."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from cacheledger.core.errors import Forbidden
from dashboards.access import session
from dashboards.components.page_context import PageContext
from ledger.access import Principal, Right, Viewer

Group = Literal["", "Compliance", "Finance", "Engineering"]

_ROLES: dict[Group, tuple[Right, ...]] = {
    "": ("compliance", "finance", "engineering"),
    "Compliance": ("compliance",),
    "Finance": ("finance",),
    "Engineering": ("engineering",),
}
# A finding leads to its request, and any figure to its entries.
_SHARED: dict[str, tuple[Right, ...]] = {
    "lineage": ("compliance", "engineering"),
    "audit": ("compliance", "finance", "engineering"),
    "controls": ("engineering", "operate"),
}


@dataclass(frozen=True)
class View:
    path: str
    """In the URL, so links rely on it."""
    title: str
    group: Group
    draw: Callable[[PageContext], None]
    order: int = 0
    """Within its group."""

    def viewer_for(self, principal: Principal) -> Viewer | None:
        """What the page reads through for this user, or None where it is closed to them."""
        return principal.with_any(*_SHARED.get(self.path, _ROLES[self.group]))

    def viewer(self) -> Viewer:
        """That of the session's user."""
        if (viewer := self.viewer_for(session.principal())) is None:
            raise Forbidden("this page is not open to you")
        return viewer


def views_by_group() -> dict[Group, list[View]]:
    found = [
        importlib.import_module(f"{__name__}.{each.name}").VIEW for each in pkgutil.iter_modules(__path__)
    ]
    found.sort(key=lambda view: view.order)
    return {group: [view for view in found if view.group == group] for group in get_args(Group)}
