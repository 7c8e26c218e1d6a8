"""A person's extract, legal holds and erasure. An id that is typed here never enters the URL."""

import json
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance.extract import extract
from ledger.reports.export import to_json
from ledger.reports.model import Report
from ledger.services.controls.targets import TargetSelection
from ledger.services.privacy.erasure import check_erasure, erase
from ledger.services.privacy.holds import lift_hold, place_hold
from ledger.services.privacy.lookups import look_up_handles
from ledger.services.privacy.rights import erasable_entities
from ledger.services.transaction import validate_author, validate_reason

WAIT_S = 5
_PENDING, _NOTICE, _HANDLES, _FORM = "erasure-pending", "erasure-notice", "erasure-handles", "erasure-form"
_ACTIONS = {"extract": "Extract", "hold": "Place a hold", "lift": "Lift a hold", "erase": "Erase"}
_BUTTONS = {"extract": "Make the extract", "hold": "Place it", "lift": "Lift it", "erase": "Review"}
_PURPOSES = {
    "extract": "All that the ledger holds about one person, to hand to them. The look-up is recorded.",
    "hold": "A legal hold forbids erasing a person, a document or, with no id, anything of the entity.",
    "lift": "What the hold covered can then be erased.",
    "erase": "Purges their cached state and destroys the link to their id. You confirm in the next step.",
}
_FIGURE_LINKS = {
    "holds_in_force": "#all-holds-rows",
    "erasures_ordered": "#all-erasures-rows",
    "unfinished": "#all-erasures-rows",
    "people_looked_up": "#all-look_ups-rows",
}
_REQUEST_COLUMNS = (
    "at_ms",
    "request_id",
    "project",
    "engine",
    "prompt_tokens",
    "cached_tokens",
    "request",
    "entry",
)
_EFFECT = (
    f"Engines get {WAIT_S} seconds to purge the cached state. Then the link to this id is destroyed. "
    "This cannot be undone."
)
_UNSEEN = "The ledger has not seen this id: check it and its letter case."


class PendingErasure(NamedTuple):
    """A reviewed form that awaits confirmation."""

    entity: str
    person: str | None
    document: str | None
    author: str
    reason: str


def draw(context: PageContext) -> None:
    filters = context.filters()
    held, erased = context.report("holds", filters=filters), context.report("erasures", filters=filters)
    draw_coverage(erased.coverage)
    draw_figures(context, [*held.figures, *erased.figures], _FIGURE_LINKS)
    with st.container(border=True, key="erasure-panel"):
        _draw_form(context, context.report("holds"))
        if notice := st.session_state.get(_NOTICE):
            markup.notice(*notice)
        if _PENDING in st.session_state:
            _draw_confirmation(context, st.session_state[_PENDING])
    if _HANDLES in st.session_state:
        _draw_extract(context, st.session_state[_HANDLES], filters)
    elif (chosen := url.number("erasure")) is not None:
        _draw_receipt(context, chosen)
    for table in (*held.tables, *erased.tables):
        draw_table(context, table, name=f"all-{table.key}")
    draw_notes(held, erased)


def _draw_form(context: PageContext, held: Report) -> None:
    erasable = erasable_entities(context.principal)
    offered = list(_ACTIONS) if erasable else ["extract"]
    action = st.radio("Action", offered, format_func=_ACTIONS.__getitem__, horizontal=True, on_change=_clear)
    markup.remark(_PURPOSES[action])
    entities = context.entity_options(None if action == "extract" else erasable)
    in_force = {row["hold"]: row["target"] for row in held.table("holds").rows if row["in_force"]}
    hold = entity = person = document = None
    with st.form(_widget_key("form"), border=False, enter_to_submit=False):
        with st.container(horizontal=True):
            if action == "lift":
                hold = st.selectbox(
                    "Hold", in_force, None, lambda n: f"{n}: {in_force[n]}", key=_widget_key("hold")
                )
            else:
                entity = st.selectbox(
                    "Their entity",
                    entities,
                    None,
                    lambda each: entities.get(each, each),
                    key=_widget_key("entity"),
                    accept_new_options=not entities,
                )
                person = (
                    st.text_input("Person id", key=_widget_key("person"), autocomplete="off").strip() or None
                )
                if action != "extract":
                    document = st.text_input("Or document id", key=_widget_key("document")).strip() or None
        with st.container(horizontal=True, vertical_alignment="bottom"):
            author = session.ask_author()
            reason = "" if action == "extract" else st.text_input("Reason", key=_widget_key("reason"))
            submitted = st.form_submit_button(_BUTTONS[action], type="primary")
    if submitted:
        _clear()
        try:
            selection = TargetSelection(entity=entity, person=person, document=document)
            _submit(context, action, selection, hold, author, reason)
        except BadInput as error:
            st.session_state[_NOTICE] = "warning", markup.sentence(str(error))
        else:
            st.rerun()


def _submit(
    context: PageContext, action: str, subject: TargetSelection, hold: int | None, author: str, reason: str
) -> None:
    ledger, principal, state = context.reader.ledger, session.principal(author), st.session_state
    entity, person, document = subject.entity, subject.person, subject.document
    if action == "lift":
        if hold is None:
            raise BadInput("choose a hold")
        lift_hold(ledger, principal, hold, reason)
        state[_NOTICE] = "good", f"Hold {hold} is lifted."
    elif entity is None:
        raise BadInput("choose the entity")
    elif action == "extract":
        state[_HANDLES] = look_up_handles(
            ledger, principal, "person", entity, person or "", purpose="extract"
        )
    elif action == "hold":
        placed = place_hold(ledger, principal, entity, reason, person=person, document=document)
        if placed.known:
            state[_NOTICE] = "good", f"Hold {placed.hold} is in force."
        else:
            state[_NOTICE] = "warning", f"Hold {placed.hold} is in force. {_UNSEEN}"
    else:
        check_erasure(ledger, principal, entity, person=person, document=document)
        state[_PENDING] = PendingErasure(
            entity, person, document, validate_author(principal.author), validate_reason(reason)
        )
    state.update({_FORM: state.get(_FORM, 0) + 1, "author": author})


def _widget_key(name: str) -> str:
    """The key changes after each action, which empties the form."""
    return f"erasure-{name}-{st.session_state.get(_FORM, 0)}"


def _clear() -> None:
    for key in (_PENDING, _NOTICE, _HANDLES):
        st.session_state.pop(key, None)


def _draw_confirmation(context: PageContext, pending: PendingErasure) -> None:
    subject = f"person {pending.person}" if pending.person else f"document {pending.document}"
    entity = context.entities.get(pending.entity, pending.entity)
    markup.notice("warning", f"Erase {subject} of {entity}?", [_EFFECT, f"Recorded as {pending.author}."])
    with st.container(horizontal=True):
        # The key depends on the form's content, so a click can only confirm what was shown.
        st.button(
            "Erase permanently",
            f"erase-{hash(pending)}",
            on_click=_on_confirm,
            args=(context,),
            type="primary",
        )
        st.button("Cancel", on_click=_clear)


def _on_confirm(context: PageContext) -> None:
    """Takes the principal as it is now, since a right may have ended after the review."""
    pending = st.session_state.pop(_PENDING, None)
    if pending is None:
        return
    try:
        result = erase(
            context.reader.ledger,
            session.principal(pending.author),
            pending.entity,
            pending.reason,
            person=pending.person,
            document=pending.document,
            wait_s=WAIT_S,
        )
    except (BadInput, CheckFailed, Unavailable) as error:
        st.session_state[_NOTICE] = "bad", markup.sentence(str(error))
        return
    if result.publish_error:
        unpublished = f"the purge is left for a consumer to publish: {result.publish_error}"
        st.session_state[_NOTICE] = "warning", markup.sentence(unpublished)
    url.set_value("erasure", str(result.erasure))


def _draw_extract(context: PageContext, handles: tuple[str, ...], filters: Filters) -> None:
    report = extract(context.reader, handles, filters, requested_page("requests"))
    ledger, viewer = context.reader.ledger, context.reader.viewer

    def full_extract() -> str:
        with LedgerReader(ledger, viewer, wait=False) as reader:
            return json.dumps(to_json(extract(reader, handles, filters)), indent=2)

    with st.container(border=True):
        markup.heading(report.title)
        draw_figures(context, [each for each in report.figures if each.key != "handles"])
        st.download_button(
            "Download the whole extract",
            full_extract,
            "cacheledger-extract.json",
            "application/json",
            on_click="ignore",
        )
        for table in report.tables:
            keys = _REQUEST_COLUMNS if table.key == "requests" else ()
            draw_table(
                context, table, keys=keys, ask=lambda reader, page: extract(reader, handles, filters, page)
            )
        for note in report.notes:
            markup.remark(note)


def _draw_receipt(context: PageContext, erasure: int) -> None:
    report = context.report("receipt", erasure=erasure)
    with st.container(border=True):
        markup.heading(report.title)
        draw_figures(context, [each for each in report.figures[1:] if not each.detail])
        for note in report.notes:
            markup.notice("info", note)
        for table in report.tables:
            draw_table(context, table)
        draw_downloads(context, report, f"receipt-{erasure}")


VIEW = View(
    "erasure",
    "Access and erasure",
    "Compliance",
    draw,
    order=70,
    reports=("holds", "erasures", "receipt", "extract"),
)
