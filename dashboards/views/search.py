"""The results of the search box. Each match leads to the pages about it that the user may open."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.author import ask_author
from dashboards.components.layout import draw_links, draw_summary
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage
from dashboards.components.search_box import SEARCH_PATH, searched_text
from dashboards.components.spend_links import next_level, spend_link
from dashboards.views import View
from ledger.reports.catalogue.runner import run_report
from ledger.services.controls.targets import has_pseudonym_key

_Match = Mapping[str, Any]
_PEOPLE_KEY = "people-found"
_SUBJECT_PAGES = {
    "person": {"Their data, and erasure": "erasure", "Who else was served it": "incident"},
    "document": {"Who was served it": "incident", "Erasure": "erasure"},
}
_SEARCHED = {
    "compliance": ("request", "case", "document", "entity", "project"),
    "engineering": ("request", "entity", "project"),
    "finance": ("entity", "project"),
}


def draw(context: PageContext) -> None:
    text = searched_text()
    if not text:
        draw_summary("Type the id of a request, person, document or case, or a name, in the search box.")
        return
    report = context.report("search", text=text)
    matches = report.table("matches").rows
    *kinds, last = next(kinds for right, kinds in _SEARCHED.items() if right in context.principal.rights)
    draw_summary(f"Matches for “{text}”" if matches else f"No {', '.join(kinds)} or {last} matches “{text}”.")
    _draw_matches(context, matches, text)
    if "compliance" in context.principal.rights and has_pseudonym_key(context.reader.ledger):
        _draw_person_search(context, text)
    draw_coverage(report.coverage)


def _draw_matches(context: PageContext, matches: Sequence[_Match], text: str) -> None:
    for match in matches:
        kind, entity = match["kind"], match["entity"]
        whose = f" of {context.entities.get(entity, entity)}" if entity and kind != "entity" else ""
        with st.container(border=True, gap="xsmall"):
            markup.show(
                tag("p", f"{kind.capitalize()}{whose}", css="cl-quiet"),
                tag("p", match["name"] or text, css="cl-lead cl-long"),
            )
            if kind in _SUBJECT_PAGES:
                _draw_subject_buttons(match, text)
            else:
                draw_links(context, _links(match, text))


def _links(match: _Match, text: str) -> dict[str, str]:
    """A period that was chosen on another page is dropped, since it could hide the match."""
    kind, entity, whole = match["kind"], match["entity"], dict.fromkeys(("period", "from", "until"), ())
    if kind == "request":
        return {
            "Open the request": url.link("lineage", {"request": match["id"] or text, "entity": []} | whole)
        }
    if kind == "case":
        return {"Open the case": url.link("cases", {"case": match["id"], "entity": []} | whole)}
    within = {"entity": entity} | ({"project": match["id"]} if kind == "project" else {})
    links = {"Spend": spend_link(within, next_level(within), whole)}
    links["Hit rate"] = url.link("misses", within | whole)
    owner = "Cases" if kind == "entity" else "Its entity's cases"
    return links | {owner: url.link("cases", {"entity": entity} | whole)}


def _draw_subject_buttons(match: _Match, text: str) -> None:
    """They are not links, because a link would need the id in its URL."""
    kind, entity = match["kind"], match["entity"]
    with st.container(horizontal=True):
        for label, path in _SUBJECT_PAGES[kind].items():
            if st.button(label, f"open-{path}-{kind}-{entity}"):
                st.session_state["look-up"] = {"kind": kind, "entity": entity, "id": text}
                st.switch_page(st.Page(lambda: None, url_path=path, title=label))


def _draw_person_search(context: PageContext, text: str) -> None:
    """The result is kept, so that a redraw records no new search. Any later admin action discards it."""
    ledger = context.reader.ledger
    markup.heading("Is it a person's id?")
    with st.container(key="person-search"):
        markup.remark("A search for a person is recorded in the audit trail under your name, without the id.")
        author = ask_author(context.principal)
        if st.button("Search for a person"):
            try:
                found = run_report(ledger, session.principal(author), "person-search", text=text)
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))
            else:
                st.session_state[_PEOPLE_KEY] = (
                    text,
                    ledger.sizes().get(ADMIN_LOG),
                    found.table("matches").rows,
                )
    searched, size, people = st.session_state.get(_PEOPLE_KEY, (None, None, ()))
    if (searched, size) == (text, ledger.sizes().get(ADMIN_LOG)):
        _draw_matches(context, people, text)
        if not people:
            markup.notice("info", "Nobody has this id: check its spelling, or they may have been erased.")


VIEW = View(SEARCH_PATH, "Search", "", draw, order=2, reports=("search",), needs_events=False)
