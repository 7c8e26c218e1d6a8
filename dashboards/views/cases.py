"""Findings grouped by cause: open one, and act on it."""

from dataclasses import replace

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import drilldown, markup, url
from dashboards.components.author import ask_author
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import pluralize
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.reports.model import Report
from ledger.services.cases.actions import NEEDS_ACTION
from ledger.services.cases.grouping import Case, find_case
from ledger.services.cases.workflow import (
    accept_case,
    acknowledge_case,
    assign_case,
    comment_on_case,
    may_update_case,
    reopen_case,
    resolve_case,
)

_ACTIONS = {
    "comment": "Comment",
    "acknowledge": "Acknowledge",
    "assign": "Assign",
    "accept": "Accept until a day",
    "resolve": "Resolve",
    "reopen": "Reopen",
}
_STATUS_FILTERS = {
    "open": ("Cases that need action", NEEDS_ACTION),
    "accepted": ("Accepted cases", ("accepted",)),
    "resolved": ("Resolved cases", ("resolved",)),
}
_EFFECTS = {
    "comment": "Adds your note to the case. Its status stays as it is.",
    "acknowledge": "Records that you have seen the case. It still needs action.",
    "assign": "Records who deals with the case. Its status stays as it is.",
    "accept": "Accepts the risk of its {findings}, and of new ones, until the end of that day.",
    "resolve": "Closes the case, with its {findings}. A new finding reopens it.",
    "reopen": "Withdraws the resolution or acceptance, so that the case needs action again.",
}
_LIST_COLUMNS = (
    "severity",
    "summary",
    "status",
    "sensitivity",
    "owner",
    "writer_entity",
    "consumer",
    "engine",
    "findings",
    "last_ms",
)
_FIGURES = (
    "severity",
    "status",
    "sensitivity",
    "owner",
    "writer_entity",
    "consumer",
    "engine",
    "findings",
    "served_tokens",
    "stored_tokens",
)
_MORE_FIGURES = ("first_ms", "last_ms", "assignee", "accepted_until")


def draw(context: PageContext) -> None:
    if url.value("case"):
        _draw_case(context, url.value("case"))
    else:
        _draw_list(context)


def _draw_list(context: PageContext) -> None:
    filters, chosen = context.filters(), url.value("status")
    report = context.report("cases", filters=filters)
    listed = report.table("cases")
    draw_coverage(report.coverage)
    links = {f"{status}_cases": url.link("cases", {"status": status}) for status in _STATUS_FILTERS}
    # Each period reads every finding again, so all time is compared with none.
    earlier = drilldown.figures_before(context, "cases", filters, {}) if filters.period.start else ()
    draw_figures(context, report.figures, links | {"chance_findings": "#chance-rows"}, earlier=earlier)
    if chosen:
        if chosen not in _STATUS_FILTERS:
            raise BadInput(f"{chosen!r} is not a status; choose from: {', '.join(_STATUS_FILTERS)}")
        title, statuses = _STATUS_FILTERS[chosen]
        rows = [row for row in listed.rows if row["status"] in statuses]
        listed = replace(listed, title=title, rows=rows, empty="None." if listed.rows else listed.empty)
        markup.show(tag("a", "All cases", href=url.link("cases")))
    assigned = ["assignee"] if any(row["assignee"] for row in listed.rows) else []
    case_links = {"summary": lambda row: url.link("cases", {"case": row["case"]})}
    draw_table(context, listed, keys=(*_LIST_COLUMNS, *assigned), links=case_links)
    finding_links = {
        "findings": lambda row: url.link(
            "findings", drilldown.query_for_row(row, "owner", "consumer", "engine")
        )
    }
    draw_table(context, report.table("chance"), links=finding_links)
    draw_downloads(context, report, "cases")
    draw_notes(report)


def _draw_case(context: PageContext, case_id: str) -> None:
    context.filters(period=False, entities=False)
    case = find_case(context.reader, case_id)
    load = context.page_loader("case", case=case.key.id)
    report = load(context.reader, requested_page("entries"))
    draw_coverage(report.coverage)
    verdict = "A violation." if case.key.certainty == "violation" else "Undecided."
    if case.key.outcome == "prevented":
        verdict = "An engine prevented it."
    markup.show(
        tag("p", tag("a", "All cases", href=url.link("cases")), f" / {report.title}", css="cl-quiet"),
        tag("h2", report.value("summary")),
        tag("p", " ".join([verdict, *report.notes])),
    )
    figures = {each.key: each for each in report.figures if each.value}
    shown = [figures[key] for key in (*_FIGURES, *_MORE_FIGURES) if key in figures]
    draw_figures(
        context, shown, dict.fromkeys(("findings", "served_tokens", "stored_tokens"), "#entries-rows")
    )
    _draw_next_steps(context, case, report)
    if may_update_case(context.principal, case):
        _draw_form(context, case)
    else:
        markup.notice(
            "info",
            "This case concerns more than your entities. To work on it, you need the right for them all.",
        )
    draw_table(context, report.table("acts"))
    guess = ["guess"] if case.guessing else []
    draw_table(
        context,
        report.table("entries"),
        keys=("at_ms", "code", "type", "sensitivity", "tokens", *guess, "request", "writer", "entry"),
        ask=load,
    )
    draw_downloads(context, report, case.key.id)
    draw_notes(report, notes=[])


def _draw_next_steps(context: PageContext, case: Case, report: Report) -> None:
    """Links to the pages that continue the investigation, as far as this viewer may see them."""
    limit, steps = context.reader.viewer.entities, []
    writer = next((row["writer"] for row in report.table("entries").rows if row["writer"]), None)
    if writer and (limit is None or (case.key.writer_entity or case.key.owner) in limit):
        steps.append(
            tag("a", "Who else was served this data", href=url.link("incident", {"request": writer}))
        )
    for entity in sorted(case.key.parties if limit is None else case.key.parties & limit):
        name = context.entities.get(entity, entity)
        steps.append(tag("a", f"Evidence pack of {name}", href=url.link("evidence", {"of": entity})))
    if case.key.engine is None:
        steps.append(tag("a", "The ledger's jurisdiction", href=url.link("residency")))
    markup.show(tag("div", *steps, css="cl-legend"))


def _draw_form(context: PageContext, case: Case) -> None:
    # A click redraws the page, perhaps with new findings. The action applies to the case as it was shown.
    shown = st.session_state.get(f"case-{case.key.id}", case)
    st.session_state[f"case-{case.key.id}"] = case
    recorded = st.session_state.get("case-actions", 0)
    with st.container(border=True, key="case-panel"):
        action = st.radio("Action", _ACTIONS, format_func=_ACTIONS.__getitem__, horizontal=True)
        effect = _EFFECTS[action].format(findings=pluralize(case.findings, "finding"))
        markup.remark(f"{effect} It is recorded in the audit trail, under your name.")
        with (
            st.form(f"case-{recorded}", border=False, enter_to_submit=False),
            st.container(horizontal=True, vertical_alignment="bottom"),
        ):
            author = ask_author(context.principal)
            assignee = st.text_input("Assign to", width=200) if action == "assign" else ""
            until = st.date_input("Last day (UTC)", None, format="YYYY-MM-DD") if action == "accept" else None
            note = st.text_input("Note", key=f"case-note-{recorded}")
            submitted = st.form_submit_button("Record", type="primary")
        if submitted:
            ledger, principal = context.reader.ledger, session.principal(author)
            try:
                if action == "assign":
                    assign_case(ledger, principal, shown, assignee, note)
                elif action == "accept":
                    accept_case(ledger, principal, shown, until, note)
                elif action == "resolve":
                    resolve_case(ledger, principal, shown, note)
                elif action == "reopen":
                    reopen_case(ledger, principal, shown, note)
                elif action == "acknowledge":
                    acknowledge_case(ledger, principal, shown, note)
                else:
                    comment_on_case(ledger, principal, shown, note)
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))
            else:
                st.session_state["case-actions"] = recorded + 1
                st.rerun()


VIEW = View("cases", "Cases", "Compliance", draw, order=5, reports=("cases", "case"))
