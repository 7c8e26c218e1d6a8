"""A person's extract, legal holds and erasure. An id that is typed here never enters the URL."""

import json
from typing import NamedTuple

import streamlit as st

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.access import Viewer
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance import erasures as reports
from ledger.reports.compliance.extract import extract
from ledger.reports.export import to_json
from ledger.reports.model import Report
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.services.privacy import erasure as erasing
from ledger.services.privacy import holds
from ledger.services.privacy.lookups import look_up_handles
from ledger.services.transaction import validate_author, validate_reason

WAIT_S = 5
_ORDER, _SAID, _HANDLES, _FORM = "erasure-order", "erasure-said", "erasure-handles", "erasure-form"
_ACTIONS = {"extract": "Extract", "hold": "Place a hold", "lift": "Lift a hold", "erase": "Erase"}
_BUTTONS = {"extract": "Make the extract", "hold": "Place it", "lift": "Lift it", "erase": "Review"}
_PURPOSES = {
    "extract": "All that the ledger holds about one person, to hand to them. The look-up is recorded.",
    "hold": "A legal hold forbids erasing a person, a document or, with no id, anything of the entity.",
    "lift": "What the hold covered can then be erased.",
    "erase": "Purges their cached state and destroys the link to their id. You confirm in the next step.",
}
_BEHIND = {
    "holds_in_force": "#all-holds-rows",
    "erasures_ordered": "#all-erasures-rows",
    "unfinished": "#all-erasures-rows",
    "people_looked_up": "#all-look_ups-rows",
}
_REQUESTS = ("at_ms", "request_id", "project", "engine", "prompt_tokens", "cached_tokens", "request", "entry")
_EFFECT = (
    f"Engines are told to purge, and get {WAIT_S} seconds to answer. Then the link to this id is destroyed. "
    "This cannot be undone."
)


class PendingErasure(NamedTuple):
    target: ControlTarget
    words: str
    author: str
    reason: str


def draw(visit: PageContext) -> None:
    filters = visit.filters()
    held, erased = reports.holds(visit.reader, filters), reports.erasures(visit.reader, filters)
    draw_coverage(erased.coverage)
    draw_figures(visit, [*held.figures, *erased.figures], _BEHIND)
    with st.container(border=True, key="erasure-ask"):
        _ask(visit, reports.holds(visit.reader))
        if said := st.session_state.get(_SAID):
            markup.notice(*said)
        if _ORDER in st.session_state:
            _confirm(visit, st.session_state[_ORDER])
    if _HANDLES in st.session_state:
        _extract(visit, st.session_state[_HANDLES], filters)
    elif (chosen := url.number("erasure")) is not None:
        _receipt(visit, chosen)
    for table in (*held.tables, *erased.tables):
        draw_table(visit, table, name=f"all-{table.key}")
    draw_notes(held, erased)


def _ask(visit: PageContext, held: Report) -> None:
    may = session.principal().with_all("compliance", "operate")
    offered = list(_ACTIONS) if may else ["extract"]
    action = st.radio("Action", offered, format_func=_ACTIONS.__getitem__, horizontal=True, on_change=_clear)
    markup.remark(_PURPOSES[action])
    limit = (may if may and action != "extract" else visit.reader.viewer).entities
    entities = {key: name for key, name in visit.entities.items() if limit is None or key in limit}
    in_force = {row["hold"]: row["target"] for row in held.table("holds").rows if row["in_force"]}
    hold = entity = person = document = None
    with st.form(_key("form"), border=False, enter_to_submit=False):
        with st.container(horizontal=True):
            if action == "lift":
                hold = st.selectbox("Hold", in_force, None, lambda n: f"{n}: {in_force[n]}", key=_key("hold"))
            else:
                entity = st.selectbox(
                    "Their entity",
                    entities,
                    None,
                    lambda each: entities.get(each, each),
                    key=_key("entity"),
                    accept_new_options=not entities,
                )
                person = st.text_input("Person id", key=_key("person"), autocomplete="off").strip() or None
                if action != "extract":
                    document = st.text_input("Or document id", key=_key("document")).strip() or None
        with st.container(horizontal=True, vertical_alignment="bottom"):
            author = session.ask_author()
            reason = "" if action == "extract" else st.text_input("Reason", key=_key("reason"))
            submitted = st.form_submit_button(_BUTTONS[action], type="primary")
    if submitted:
        _clear()
        try:
            selection = TargetSelection(entity=entity, person=person, document=document)
            _act(visit, action, selection, hold, validate_author(author), reason)
        except BadInput as error:
            st.session_state[_SAID] = "warning", markup.sentence(str(error))
        else:
            st.rerun()


def _act(
    visit: PageContext, action: str, named: TargetSelection, hold: int | None, author: str, reason: str
) -> None:
    ledger, state = visit.reader.ledger, st.session_state
    if action == "lift":
        if hold is None:
            raise BadInput("choose a hold")
        holds.lift_hold(ledger, hold, author, reason, viewer=_right())
        state[_SAID] = "good", f"Hold {hold} is lifted."
    elif named.entity is None:
        raise BadInput("choose the entity")
    elif action == "extract":
        state[_HANDLES] = look_up_handles(
            ledger,
            "person",
            named.entity,
            named.person or "",
            author=author,
            purpose="extract",
            viewer=visit.reader.viewer,
        )
    elif action == "hold":
        placed = holds.place_hold(ledger, resolve_target(ledger, named), author, reason, viewer=_right())
        state[_SAID] = "good", f"Hold {placed} is in force."
    elif bool(named.person) == bool(named.document):
        raise BadInput("name either a person or a document")
    else:
        who = f"person {named.person}" if named.person else f"document {named.document}"
        words = f"{who} of {visit.entities.get(named.entity, named.entity)}"
        state[_ORDER] = PendingErasure(resolve_target(ledger, named), words, author, validate_reason(reason))
    state.update({_FORM: state.get(_FORM, 0) + 1, "author": author})


def _right() -> Viewer:
    """Asked at the moment of the act, since a right may have ended while the form was on show."""
    if may := session.principal().with_all("compliance", "operate"):
        return may
    raise BadInput("holding and erasing need the right to operate controls as well as the compliance role")


def _key(name: str) -> str:
    """Changes with each act, which empties the form."""
    return f"erasure-{name}-{st.session_state.get(_FORM, 0)}"


def _clear() -> None:
    for key in (_ORDER, _SAID, _HANDLES):
        st.session_state.pop(key, None)


def _confirm(visit: PageContext, order: PendingErasure) -> None:
    markup.notice("warning", f"Erase {order.words}?", [_EFFECT, f"Recorded as {order.author}."])
    with st.container(horizontal=True):
        # Keyed by the order, so that a click can only confirm the one that was on show.
        st.button("Erase for good", f"erase-{hash(order)}", on_click=_erase, args=(visit,), type="primary")
        st.button("Cancel", on_click=_clear)


def _erase(visit: PageContext) -> None:
    if order := st.session_state.pop(_ORDER, None):
        try:
            erasure = erasing.request_erasure(
                visit.reader.ledger, order.target, order.author, order.reason, viewer=_right()
            )
            erasing.finish_erasure(visit.reader.ledger, erasure, order.author, WAIT_S)
            url.set_value("erasure", str(erasure))
        except (BadInput, CheckFailed, Unavailable) as error:
            st.session_state[_SAID] = "bad", markup.sentence(str(error))


def _extract(visit: PageContext, handles: tuple[str, ...], filters: Filters) -> None:
    report = extract(visit.reader, handles, filters, requested_page("requests"))
    ledger, viewer = visit.reader.ledger, visit.reader.viewer

    def whole() -> str:
        with LedgerReader(ledger, viewer, wait=False) as reader:
            return json.dumps(to_json(extract(reader, handles, filters)), indent=2)

    with st.container(border=True):
        markup.heading(report.title)
        draw_figures(visit, [each for each in report.figures if each.key != "handles"])
        st.download_button(
            "Download the whole extract",
            whole,
            "cacheledger-extract.json",
            "application/json",
            on_click="ignore",
        )
        for table in report.tables:
            keys = _REQUESTS if table.key == "requests" else ()
            draw_table(
                visit, table, keys=keys, ask=lambda reader, page: extract(reader, handles, filters, page)
            )
        for note in report.notes:
            markup.remark(note)


def _receipt(visit: PageContext, erasure: int) -> None:
    report = reports.receipt(visit.reader, erasure)
    with st.container(border=True):
        markup.heading(report.title)
        draw_figures(visit, [each for each in report.figures[1:] if not each.detail])
        for note in report.notes:
            markup.notice("info", note)
        for table in report.tables:
            draw_table(visit, table)
        draw_downloads(visit, report, f"receipt-{erasure}")


VIEW = View("erasure", "Access and erasure", "Compliance", draw, order=70)
