"""Findings grouped by cause: open one, and acknowledge, assign, accept or resolve it."""

from dataclasses import replace

import streamlit as st

from dashboards.access import session
from dashboards.parts import drill, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.markup import tag
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.cases.acting import Action, act_on, may_act
from ledger.cases.grouping import Case, find
from ledger.cases.history import NEEDS_ACTION
from ledger.core.errors import BadInput
from ledger.reports.compliance.cases import cases, one_case
from ledger.reports.shape import Report

_ACTIONS: dict[Action, str] = {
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


def draw(visit: Visit) -> None:
    if url.value("case"):
        _one(visit, url.value("case"))
    else:
        _queue(visit)


def _queue(visit: Visit) -> None:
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
    alike = {"findings": lambda row: url.link("findings", drill.of(row, "owner", "consumer", "engine"))}
    draw_table(visit, report.table("chance"), title="Chance overlaps, which raise no case", links=alike)
    draw_files(visit, report, "cases")
    draw_notes(report)


def _one(visit: Visit, case_id: str) -> None:
    visit.filters(period=False, entities=False)
    case = find(visit.reader, case_id)
    report = one_case(visit.reader, case, page_of("entries"))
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
    if may_act(visit.reader.viewer, case):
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
        ask=lambda reader, page: one_case(reader, case, page),
    )
    draw_files(visit, report, case.key.id)
    draw_notes(report, notes=[])


def _onward(visit: Visit, case: Case, report: Report) -> None:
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


def _ask(visit: Visit, case: Case) -> None:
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
                act_on(visit.reader, shown, action, author, note, assignee=assignee, until=until)
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))
            else:
                st.session_state.update({"case-acts": done + 1, "author": author})
                st.rerun()


VIEW = View("cases", "Cases", "Compliance", draw, order=5)
