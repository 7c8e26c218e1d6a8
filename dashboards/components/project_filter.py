"""The Engineering pages' project filter: `project` in the URL, with `entity`, and the links that keep it."""

from collections.abc import Mapping

import streamlit as st

from dashboards.components import url
from dashboards.components.layout import Row
from dashboards.components.page_context import PageContext
from ledger.analytics.reader import Filters
from ledger.reports.engineering.projects import known_projects, projects_meant

_Project = tuple[str, str]
"""An entity and a project's id."""
_ALL: _Project = ("", "")


def choose_project(context: PageContext, filters: Filters) -> str | None:
    """Draws the menu, and returns the project's id. Choosing a project also chooses its entity."""
    known, typed = known_projects(context.reader), url.value("project")
    meant = projects_meant(known, filters.entities, typed) if typed else []
    if typed and len(meant) != 1 and projects_meant(known, (), typed):
        url.set_value("project", None)  # The entities were changed, and no longer single it out.
        typed, meant = "", []
    labels = {_ALL: "All"} | {
        key: name if len(filters.entities) == 1 else f"{name} ({context.entities.get(key[0], key[0])})"
        for key, name in known.items()
        if not filters.entities or key[0] in filters.entities
    }
    chosen = meant[0] if meant else ("", typed)
    labels.setdefault(chosen, typed)
    key = f"project-{chosen}"

    def on_change() -> None:
        entity, project = st.session_state[key]
        url.set_value("project", project)
        if entity:
            url.set_value("entity", entity)

    with context.controls:
        index = list(labels).index(chosen)
        st.selectbox("Project", list(labels), index, labels.__getitem__, key, on_change=on_change)
    return chosen[1] or None


def link_with_project(path: str, parameters: Mapping[str, object] | None = None) -> str:
    """Like `url.link`, but it also keeps the project."""
    return url.link(path, {"project": url.values("project"), **(parameters or {})})


def link_to_project(path: str, row: Row, parameters: Mapping[str, object] | None = None) -> str | None:
    """The URL of a page for the project of this row, or None if the row names no project."""
    if not (row["entity"] and row["project"]):
        return None
    return url.link(path, {"entity": row["entity"], "project": row["project"], **(parameters or {})})


def project_name(context: PageContext, row: Row) -> str:
    named = [context.words(key, "text", row) for key in ("entity", "project") if row[key]]
    return " / ".join(named) or "Unlabelled"
