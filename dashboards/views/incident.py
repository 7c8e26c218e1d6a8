"""Who else was served the state of a document, a person or a request."""

import getpass

import streamlit as st

from dashboards.parts import markup
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_notes, draw_report
from dashboards.parts.tables import page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.controls.targeting import can_name_people
from ledger.core.errors import BadInput
from ledger.reports.compliance.incident import SERVED, incident_scope, subject_of
from ledger.reports.coverage import coverage
from ledger.reports.reader import Reader
from ledger.reports.shape import Page, Report, Table

_SUBJECT = "incident-subject"
"""Handles, kept in the session: an id never enters the URL, and drawing again is no new look-up."""


def draw(visit: Visit) -> None:
    filters = visit.filters()
    _ask(visit)
    subject = st.session_state.get(_SUBJECT)
    if subject is None:
        draw_coverage(covered := coverage(visit.reader, filters))
        markup.remark("Name a document, a person or a request. Each look-up of a person is recorded.")
        draw_notes(Report("Incident scope", covered, tables=[Table("served", "", SERVED, [])]))
    elif not subject.handles:
        markup.notice(
            "warning", f"No such {subject.kind} is known: check the id, or it may have been erased."
        )
    else:

        def ask(reader: Reader, page: Page) -> Report:
            return incident_scope(reader, subject, filters, page)

        report = ask(visit.reader, page_of("entries"))
        draw_report(visit, report, ask)
        draw_files(visit, report, "incident")


def _ask(visit: Visit) -> None:
    limit = visit.reader.viewer.entities
    entities = {key: name for key, name in visit.entities.items() if limit is None or key in limit}
    kinds = ("document", "person", "request") if can_name_people(visit.reader.ledger) else ("request",)
    with st.container(border=True):
        kind = st.radio(
            "Scope of a",
            kinds,
            format_func=str.capitalize,
            horizontal=True,
            on_change=st.session_state.pop,
            args=(_SUBJECT, None),
        )
        with st.form("incident", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
            entity, author = None, st.session_state.get("author", getpass.getuser())
            if kind != "request":
                entity = st.selectbox(
                    "Whose", entities, None, lambda key: entities.get(key, key), accept_new_options=True
                )
            outside_id = st.text_input(f"{kind.capitalize()} id")
            if kind == "person":
                author = st.text_input("Your name", author, width=200)
            submitted = st.form_submit_button("Find", type="primary")
        if submitted:
            st.session_state.pop(_SUBJECT, None)
            try:
                if kind != "request" and not entity:
                    raise BadInput(f"choose whose {kind} it is")
                st.session_state[_SUBJECT] = subject_of(visit.reader, kind, outside_id, entity or "", author)
            except BadInput as error:
                markup.notice("warning", markup.sentence(str(error)))


VIEW = View("incident", "Incident scope", "Compliance", draw, order=15)
