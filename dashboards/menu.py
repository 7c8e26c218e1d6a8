"""The menu: one entry for each task. An entry's pages are offered as tabs under its title."""

from collections.abc import Sequence
from typing import NamedTuple

from dashboards import views
from dashboards.components.search_box import SEARCH_PATH
from dashboards.views import Group, View
from ledger.access import Principal

_TASKS: tuple[tuple[Group, str, tuple[str, ...]], ...] = (
    ("", "Overview", ("overview", "setup")),
    ("Compliance", "Cases and findings", ("cases", "findings", "incident")),
    ("Compliance", "Where data went", ("exposures", "transfers", "retention", "residency", "provenance")),
    ("Compliance", "Access and erasure", ("erasure",)),
    ("Compliance", "Policy and keys", ("policy", "public-prompts", "api-keys", "api-tokens")),
    ("Compliance", "Audit and evidence", ("audit", "evidence", "verify")),
    ("Finance", "Spend and budgets", ("spend", "budgets", "value")),
    ("Finance", "Month end", ("statements", "imports", "reconcile")),
    ("Finance", "Prices and payers", ("rates", "owners", "accounts")),
    ("Engineering", "Hit rate", ("misses", "busters", "neighbours", "what-if")),
    ("Engineering", "Requests", ("lineage", "divergence")),
    ("Engineering", "Engines", ("engines", "controls", "readiness")),
)


class MenuEntry(NamedTuple):
    group: Group
    title: str
    pages: Sequence[View]
    """The entry leads to the first."""


def menu_for(principal: Principal) -> list[MenuEntry]:
    """The entries with the pages that this user may open. A page that no task lists has its own entry."""
    groups = views.views_by_group()
    by_path = {view.path: view for members in groups.values() for view in members}
    listed = {SEARCH_PATH, *(path for _, _, paths in _TASKS for path in paths)}
    entries = []
    for group, members in groups.items():
        tasks = [(title, paths) for each, title, paths in _TASKS if each == group]
        tasks += [(view.title, (view.path,)) for view in members if view.path not in listed]
        for title, paths in tasks:
            pages = [by_path[path] for path in paths if path in by_path]
            if pages := [view for view in pages if view.viewer_for(principal)]:
                entries.append(MenuEntry(group, title if len(pages) > 1 else pages[0].title, pages))
    return entries
