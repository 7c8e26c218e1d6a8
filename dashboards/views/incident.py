"""Who else was served the state of a document, a person or a request."""

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import drilldown, markup, url
from dashboards.components.author import ask_author
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext, PageLoader
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.incident import SERVED_COLUMNS, find_subject, incident_scope, without_erased
from ledger.reports.menus import targetable_entities
from ledger.reports.model import Column, Page, Report, Table
from ledger.services.controls.targets import has_pseudonym_key

_SUBJECT = "incident-subject"
"""The session keeps the handles, so that no id enters the URL and a redraw records no new look-up."""
_SERVED_KEYS = (
    "evidence",
    "consumer",
    "user",
    "engine",
    "requests",
    "tokens",
    "violations",
    "first_ms",
    "last_ms",
)
_USER = Column(
    "user", "Recipient's user", "text", "Numbered for this page alone. The download has each one's handle."
)


def draw(context: PageContext) -> None:
    filters = context.filters()
    _draw_form(context)
    subject = st.session_state.get(_SUBJECT)
    if request := url.value("request"):
        subject = find_subject(context.reader, session.principal(), "request", request)
    if subject is None:
        covered = coverage(context.reader, filters)
        draw_coverage(covered)
        markup.remark("Name a document, a person or a request. Each look-up of a person is recorded.")
        draw_notes(Report("Incident scope", covered, tables=[Table("served", "", SERVED_COLUMNS, [])]))
    elif not without_erased(context.reader, subject).handles:
        hints = [markup.sentence(subject.near_miss)] if subject.near_miss else []
        markup.notice(
            "warning", f"No such {subject.kind} is known: check the id, or it may have been erased.", hints
        )
    else:

        def load_page(reader: LedgerReader, page: Page) -> Report:
            return incident_scope(reader, subject, filters, page)

        report = load_page(context.reader, requested_page("entries"))
        _draw_scope(context, report, load_page)


def _draw_scope(context: PageContext, report: Report, load_page: PageLoader) -> None:
    draw_coverage(report.coverage)
    markup.heading(report.title)
    if request := url.value("request"):
        markup.show(context.anchor("See the request itself", url.link("lineage", {"request": request})))
    units = {"confirmed_requests": "request", "possible_requests": "request", "unobserved_spans": "span"}
    figures = [
        each._replace(unit=units[each.key] if each.value == 1 else f"{units[each.key]}s")
        for each in report.figures
        if each.key in units
    ]
    draw_figures(
        context, figures, dict.fromkeys(units, "#entries-rows") | {"unobserved_spans": "#unobserved-rows"}
    )
    served = report.table("served")
    handles = dict.fromkeys(row["consumer_person"] for row in served.rows if row["consumer_person"])
    users = {handle: f"User {number}" for number, handle in enumerate(handles, 1)}
    served = drilldown.with_text_column(served, _USER, lambda row: users.get(row["consumer_person"]))
    draw_table(context, served, keys=_SERVED_KEYS)
    draw_table(context, report.table("entries"), ask=load_page)
    draw_table(context, report.table("places"))
    draw_table(context, report.table("unobserved"))
    draw_downloads(context, report, "incident")
    draw_notes(report, notes=[markup.sentence(note.replace("_", " ")) for note in report.notes])


def _draw_form(context: PageContext) -> None:
    entities = targetable_entities(context.reader, context.entities, context.reader.viewer)
    kinds = ("document", "person", "request") if has_pseudonym_key(context.reader.ledger) else ("request",)
    with st.container(border=True, key="incident-panel"):
        kind = st.radio(
            "Scope of a",
            kinds,
            len(kinds) - 1 if url.value("request") else 0,
            format_func=str.capitalize,
            horizontal=True,
            key="incident-kind",
            on_change=_forget_subject,
        )
        with st.form("incident", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
            entity, author = None, ""
            if kind != "request":
                entity = st.selectbox("Whose", entities, None, entities.__getitem__)
            outside_id = st.text_input(f"{kind.capitalize()} id or handle", autocomplete="off")
            if kind == "person":
                author = ask_author(context.principal)
            submitted = st.form_submit_button("Find", type="primary")
        if submitted:
            _forget_subject()
            try:
                if kind != "request" and not entity:
                    raise BadInput(f"choose whose {kind} it is")
                subject = find_subject(
                    context.reader, session.principal(author), kind, outside_id, entity or ""
                )
                if kind == "request":
                    url.set_value("request", subject.handles[0])
                else:
                    st.session_state[_SUBJECT] = subject
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))


def _forget_subject() -> None:
    st.session_state.pop(_SUBJECT, None)
    url.set_value("request", None)


VIEW = View("incident", "Incident scope", "Compliance", draw, order=15, reports=("incident",))
