"""Who else was served the cached data of a document, a person or a request."""

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import drilldown, markup, url
from dashboards.components.author import ask_author
from dashboards.components.downloads import draw_downloads
from dashboards.components.look_up import ID_HELP, take_handed_subject
from dashboards.components.page_context import PageContext, PageLoader
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.coverage import coverage
from ledger.reports.compliance.incident import SERVED_COLUMNS, find_subject
from ledger.reports.menus import targetable_entities
from ledger.reports.model import Column, Report, Table
from ledger.services.controls.targets import has_pseudonym_key
from ledger.services.privacy.lookups import LookUp

_SUBJECT = "incident-subject"
"""The session keeps the report's arguments, so no id enters the URL and a redraw records no look-up."""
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
    "user", "Recipient's user", "text", "Numbered for this page alone. The download has each one's reference."
)


def draw(context: PageContext) -> None:
    filters = context.filters()
    _draw_form(context)
    request = url.value("request")
    subject = {"request": request} if request else st.session_state.get(_SUBJECT)
    if subject is None:
        covered = coverage(context.reader, filters)
        draw_coverage(covered)
        markup.remark(
            "Name a document, a person or a request, to see who else was served its cached data. "
            "Each look-up of a person is recorded."
        )
        draw_notes(Report("Incident scope", covered, tables=[Table("served", "", SERVED_COLUMNS, [])]))
        return
    load_page = context.page_loader("incident", filters=filters, **subject)
    report = load_page(context.reader, requested_page("entries"))
    if report.value("found"):
        _draw_scope(context, report, load_page)
    else:
        markup.notice("warning", report.file_warnings[0], report.file_warnings[1:])


def _draw_scope(context: PageContext, report: Report, load_page: PageLoader) -> None:
    draw_coverage(report.coverage)
    markup.heading(f"{report.title}: {', '.join(reversed([*report.subject.values()]))}")
    if request := url.value("request"):
        markup.show(context.anchor("See the request itself", url.link("lineage", {"request": request})))
    links = dict.fromkeys(("confirmed_requests", "possible_requests"), "#entries-rows")
    figures = [each for each in report.figures if not each.detail]
    draw_figures(context, figures, links | {"unobserved_spans": "#unobserved-rows"})
    served = report.table("served")
    handles = dict.fromkeys(row["consumer_person"] for row in served.rows if row["consumer_person"])
    users = {handle: f"User {number}" for number, handle in enumerate(handles, 1)}
    served = drilldown.with_text_column(served, _USER, lambda row: users.get(row["consumer_person"]))
    draw_table(context, served, keys=_SERVED_KEYS)
    draw_table(context, report.table("entries"), ask=load_page)
    draw_table(context, report.table("places"))
    draw_table(context, report.table("unobserved"))
    draw_downloads(context, report, "incident")
    draw_notes(report)


def _draw_form(context: PageContext) -> None:
    entities = targetable_entities(context.reader, context.entities, context.reader.viewer)
    kinds = ("document", "person", "request") if has_pseudonym_key(context.reader.ledger) else ("request",)
    if (handed := take_handed_subject(entities)) and handed.kind in kinds:
        _forget_subject()
        st.session_state.update(
            {
                "incident-kind": handed.kind,
                "incident-entity": handed.entity,
                f"incident-{handed.kind}": handed.id,
            }
        )
    with st.container(border=True, key="incident-panel"):
        kind = st.radio(
            "Follow a",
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
                entity = st.selectbox("Whose", entities, None, entities.__getitem__, "incident-entity")
            outside_id = st.text_input(
                f"{kind.capitalize()} id", key=f"incident-{kind}", help=ID_HELP, autocomplete="off"
            )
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
                    found = LookUp(tuple(subject.handles), subject.near_miss)
                    st.session_state[_SUBJECT] = {kind: outside_id, "entity": entity, "found": found}
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))


def _forget_subject() -> None:
    st.session_state.pop(_SUBJECT, None)
    url.set_value("request", None)


VIEW = View("incident", "Incident scope", "Compliance", draw, order=15, reports=("incident",))
