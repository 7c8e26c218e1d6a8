"""Findings grouped by cause: open one, and acknowledge, assign, accept or resolve it."""

import getpass

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.cases.acting import Action, act_on
from ledger.cases.grouping import Case, find
from ledger.core.errors import BadInput
from ledger.reports.compliance.cases import cases, one_case

_ACTIONS: dict[Action, str] = {
    "acknowledge": "Acknowledge",
    "assign": "Assign",
    "accept": "Accept until a day",
    "resolve": "Resolve",
}
_LISTED = (
    "case",
    "status",
    "cause",
    "certainty",
    "outcome",
    "owner",
    "consumer",
    "engine",
    "findings",
    "assignee",
)
_FIGURES = ("status", "cause", "owner", "consumer", "engine", "findings", "assignee", "accepted_until")


def draw(visit: Visit) -> None:
    if not url.value("case"):
        report = cases(visit.reader, visit.filters())
        draw_coverage(report.coverage)
        draw_figures(visit, report.figures)
        draw_table(visit, report.table("cases"), keys=_LISTED)
        draw_table(visit, report.table("chance"))
        draw_files(visit, report, "cases")
        draw_notes(report)
        return
    visit.filters(period=False, entities=False)
    case = find(visit.reader, url.value("case"))
    report = one_case(visit.reader, case, page_of("entries"))
    draw_coverage(report.coverage)
    markup.show(markup.tag("a", "All cases", href=url.link("cases")), markup.tag("h2", report.title))
    draw_figures(visit, [each for each in report.figures if each.key in _FIGURES and not each.detail])
    if visit.reader.viewer.entities is None:
        _ask(visit, case)
    draw_table(visit, report.table("acts"))
    draw_table(visit, report.table("entries"), ask=lambda reader, page: one_case(reader, case, page))
    draw_files(visit, report, case.key.id)
    draw_notes(report)


def _ask(visit: Visit, case: Case) -> None:
    # A click draws the page again, with findings that its reader has not seen. The act is on those shown.
    shown = st.session_state.get(f"case-{case.key.id}", case)
    st.session_state[f"case-{case.key.id}"] = case
    done = st.session_state.get("case-acts", 0)
    with st.container(border=True):
        action = st.radio("Action", _ACTIONS, format_func=_ACTIONS.__getitem__, horizontal=True)
        with (
            st.form(f"case-{done}", border=False, enter_to_submit=False),
            st.container(horizontal=True, vertical_alignment="bottom"),
        ):
            author = st.text_input("Your name", st.session_state.get("author", getpass.getuser()), width=200)
            assignee = st.text_input("Assign to", width=200) if action == "assign" else ""
            until = st.date_input("Last day (UTC)", None, format="YYYY-MM-DD") if action == "accept" else None
            note = st.text_input("Note", key=f"case-note-{done}")
            submitted = st.form_submit_button("Record", type="primary")
        if submitted:
            try:
                act_on(visit.reader, shown, action, author, note, assignee=assignee, until=until)
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))
            else:
                st.session_state.update({"case-acts": done + 1, "author": author})
                st.rerun()


VIEW = View("cases", "Cases", "Compliance", draw, order=5)
