"""Findings grouped by cause: open one, and acknowledge, assign, accept or resolve it."""

from dataclasses import replace

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.reports.compliance.cases import case_detail, cases
from ledger.reports.model import Report
from ledger.services.cases.actions import NEEDS_ACTION
from ledger.services.cases.grouping import Case, find_case
from ledger.services.cases.workflow import CaseVerb, may_update_case, update_case

_ACTIONS: dict[CaseVerb, str] = {
    "acknowledge": "Acknowledge",
    "assign": "Assign",
    "accept": "Accept until a day",
    "resolve": "Resolve",
}
_QUEUES = {
    "open": ("Cases that need action", NEEDS_ACTION),
    "accepted": ("Accepted cases", ("accepted",)),
    "resolved": ("Resolved cases", ("resolved",)),
}
_LISTED = ("summary", "status", "certainty", "outcome", "owner", "consumer", "engine", "findings", "last_ms")
_FIGURES = ("status", "owner", "consumer", "engine", "findings", "served_tokens", "stored_tokens")
_FIGURES_TOO = ("first_ms", "last_ms", "assignee", "accepted_until")


def draw(visit: PageContext) -> None:
    if url.value("case"):
        _one(visit, url.value("case"))
    else:
        _queue(visit)


def _queue(visit: PageContext) -> None:
    report, chosen = cases(visit.reader, visit.filters()), url.value("status")
    listed = report.table("cases")
    draw_coverage(report.coverage)
    links = {f"{status}_cases": url.link("cases", {"status": status}) for status in _QUEUES}
    draw_figures(visit, report.figures, links | {"chance_findings": "#chance-rows"})
    if chosen:
        if chosen not in _QUEUES:
            raise BadInput(f"{chosen!r} is not a status; choose from: {', '.join(_QUEUES)}")
        title, statuses = _QUEUES[chosen]
        rows = [row for row in listed.rows if row["status"] in statuses]
        listed = replace(listed, title=title, rows=rows, empty="None." if listed.rows else listed.empty)
        markup.show(tag("a", "All cases", href=url.link("cases")))
    assigned = ["assignee"] if any(row["assignee"] for row in listed.rows) else []
    opened = {"summary": lambda row: url.link("cases", {"case": row["case"]})}
    draw_table(visit, listed, keys=(*_LISTED, *assigned), links=opened)
    alike = {
        "findings": lambda row: url.link(
            "findings", drilldown.query_for_row(row, "owner", "consumer", "engine")
        )
    }
    draw_table(visit, report.table("chance"), title="Chance overlaps, which raise no case", links=alike)
    draw_downloads(visit, report, "cases")
    draw_notes(report)


def _one(visit: PageContext, case_id: str) -> None:
    visit.filters(period=False, entities=False)
    case = find_case(visit.reader, case_id)
    report = case_detail(visit.reader, case, requested_page("entries"))
    draw_coverage(report.coverage)
    verdict = f"{case.key.certainty.capitalize()}, {case.key.outcome}."
    markup.show(
        tag("p", tag("a", "All cases", href=url.link("cases")), f" / {report.title}", css="cl-quiet"),
        tag("h2", report.value("summary")),
        tag("p", " ".join([verdict, *report.notes])),
    )
    figures = {each.key: each for each in report.figures if each.value}
    shown = [figures[key] for key in (*_FIGURES, *_FIGURES_TOO) if key in figures]
    draw_figures(visit, shown, dict.fromkeys(("findings", "served_tokens", "stored_tokens"), "#entries-rows"))
    _onward(visit, case, report)
    if may_update_case(visit.reader.viewer, case):
        _ask(visit, case)
    else:
        markup.notice(
            "info", "This case concerns more than your entities. Acting on it takes the role for them all."
        )
    draw_table(visit, report.table("acts"))
    keys = ("at_ms", "code", "type", "sensitivity", "tokens", *["guess"] * case.guessing, "request", "writer")
    draw_table(
        visit,
        report.table("entries"),
        keys=(*keys, "entry"),
        ask=lambda reader, page: case_detail(reader, case, page),
    )
    draw_downloads(visit, report, case.key.id)
    draw_notes(report, notes=[])


def _onward(visit: PageContext, case: Case, report: Report) -> None:
    """The next steps that this viewer can take."""
    limit, steps = visit.reader.viewer.entities, []
    writer = next((row["writer"] for row in report.table("entries").rows if row["writer"]), None)
    if writer and (limit is None or (case.key.writer_entity or case.key.owner) in limit):
        steps.append(
            tag("a", "Who else was served this state", href=url.link("incident", {"request": writer}))
        )
    for entity in sorted(case.key.parties if limit is None else case.key.parties & limit):
        name = visit.entities.get(entity, entity)
        steps.append(tag("a", f"Evidence pack of {name}", href=url.link("evidence", {"of": entity})))
    if case.key.engine is None:
        steps.append(tag("a", "Where the ledger sits", href=url.link("residency")))
    markup.show(tag("div", *steps, css="cl-legend"))


def _ask(visit: PageContext, case: Case) -> None:
    # A click draws the page again, with findings that its reader has not seen. The act is on those shown.
    shown = st.session_state.get(f"case-{case.key.id}", case)
    st.session_state[f"case-{case.key.id}"] = case
    done = st.session_state.get("case-acts", 0)
    with st.container(border=True, key="case-ask"):
        action = st.radio("Action", _ACTIONS, format_func=_ACTIONS.__getitem__, horizontal=True)
        with (
            st.form(f"case-{done}", border=False, enter_to_submit=False),
            st.container(horizontal=True, vertical_alignment="bottom"),
        ):
            author = session.ask_author()
            assignee = st.text_input("Assign to", width=200) if action == "assign" else ""
            until = st.date_input("Last day (UTC)", None, format="YYYY-MM-DD") if action == "accept" else None
            note = st.text_input("Note", key=f"case-note-{done}")
            submitted = st.form_submit_button("Record", type="primary")
        if submitted:
            try:
                update_case(visit.reader, shown, action, author, note, assignee=assignee, until=until)
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))
            else:
                st.session_state.update({"case-acts": done + 1, "author": author})
                st.rerun()


VIEW = View("cases", "Cases", "Compliance", draw, order=5)
