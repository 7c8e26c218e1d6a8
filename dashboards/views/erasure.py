"""A person's extract, legal holds and erasure. An id that is typed here never enters the URL."""

import json
from functools import partial
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.author import ask_author
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance.extract import extract
from ledger.reports.export import to_json
from ledger.reports.menus import targetable_entities
from ledger.reports.model import Report
from ledger.services.controls.matches import NOTHING_MATCHES
from ledger.services.controls.subjects import linked_handles
from ledger.services.privacy.erasure import check_erasure, erase
from ledger.services.privacy.holds import check_hold, lift_hold, place_hold
from ledger.services.privacy.lookups import look_up
from ledger.services.privacy.rights import erasable_entities
from ledger.services.review import review_target
from ledger.services.transaction import validate_author, validate_reason

WAIT_S = 5
_NOTICE, _HANDLES = "erasure-notice", "erasure-handles"
_ACTIONS = {"extract": "Extract", "hold": "Place a hold", "lift": "Lift a hold", "erase": "Erase"}
_BUTTONS = {"extract": "Make the extract", "hold": "Review", "lift": "Lift it", "erase": "Review"}
_PURPOSES = {
    "extract": "All that the ledger holds about one person, to hand to them. The look-up is recorded.",
    "hold": "A legal hold forbids erasing a person, a document or, with no id, anything of the entity.",
    "lift": "What the hold covered can then be erased.",
    "erase": "Purges their cached state and destroys the link to their id.",
}
_FIGURE_LINKS = {
    "holds_in_force": "#all-holds-rows",
    "erasures_ordered": "#all-erasures-rows",
    "unfinished": "#all-erasures-rows",
    "people_looked_up": "#all-look_ups-rows",
}
_HOLD_COLUMNS = ("hold", "target", "status", "at_ms", "author", "reason", "lifted_ms")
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
_WHOLE_ENTITY = (
    "No id is given, so nothing of this entity can be erased. The reason stays in the log permanently."
)


class PrivacyRequest(NamedTuple):
    """The form's fields."""

    action: str
    entity: str | None
    person: str | None
    document: str | None
    hold: int | None
    author: str
    reason: str
    exact: bool = False


_FORM = ReviewedForm[PrivacyRequest]("erasure")


def draw(context: PageContext) -> None:
    filters = context.filters()
    held, erased = context.report("holds", filters=filters), context.report("erasures", filters=filters)
    draw_coverage(erased.coverage)
    draw_figures(context, [*held.figures, *erased.figures], _FIGURE_LINKS)
    with st.container(border=True, key="erasure-panel"):
        _draw_form(context, context.report("holds"))
        if notice := st.session_state.get(_NOTICE):
            markup.notice(*notice)
    if _HANDLES in st.session_state:
        _draw_extract(context, st.session_state[_HANDLES], filters)
    elif (chosen := url.number("erasure")) is not None:
        _draw_receipt(context, chosen)
    for table in (*held.tables, *erased.tables):
        draw_table(
            context, table, name=f"all-{table.key}", keys=_HOLD_COLUMNS if table.key == "holds" else ()
        )
    draw_notes(held, erased)


def _draw_form(context: PageContext, held: Report) -> None:
    erasable = erasable_entities(context.principal)
    action = _FORM.choose_action(_ACTIONS if erasable else {"extract": _ACTIONS["extract"]}, _clear)
    markup.remark(_PURPOSES[action])
    in_force = {row["hold"]: row for row in held.table("holds").rows if row["in_force"]}
    hold = entity = person = document = None

    def describe_hold(number: int) -> str:
        row = in_force[number]
        return f"{number}: {row['target']}" + ("" if row["matched"] else f" ({NOTHING_MATCHES.lower()})")

    def typed(label: str) -> str | None:
        return st.text_input(label, key=_FORM.key(label), autocomplete="off").strip() or None

    with st.container(horizontal=True, key="erasure-target"):
        if action == "lift":
            hold = st.selectbox("Hold", in_force, None, describe_hold, key=_FORM.key("hold"))
        else:
            viewer = erasable if erasable and action != "extract" else context.reader.viewer
            entities = targetable_entities(context.reader, context.entities, viewer)
            entity = _FORM.choose_id("Their entity", entities, "Choose one", other=False)
            person = typed("Person id or handle")
            document = None if action == "extract" else typed("Or document id or handle")
    with st.container(horizontal=True, vertical_alignment="bottom", key="erasure-reason"):
        author = ask_author(context.principal)
        reason = "" if action == "extract" else st.text_input("Reason", key=_FORM.key("reason"))
        submit = partial(
            _submit, context, PrivacyRequest(action, entity, person, document, hold, author, reason)
        )
        _FORM.submit(_BUTTONS[action], submit)
    label = "Erase permanently" if action == "erase" else "Place it"
    _FORM.draw_outcome(context, submit, label, partial(_confirm, context))


def _submit(
    context: PageContext, request: PrivacyRequest, exact: bool
) -> ReviewedAction[PrivacyRequest] | None:
    """Makes an extract or lifts a hold at once. A new hold and an erasure are reviewed first."""
    _clear()
    ledger, principal = context.reader.ledger, session.principal(request.author)
    if request.action == "lift":
        if request.hold is None:
            raise BadInput("choose a hold")
        lift_hold(ledger, principal, request.hold, request.reason)
        st.session_state[_NOTICE] = "good", f"Hold {request.hold} is lifted."
    elif request.entity is None:
        raise BadInput("choose the entity")
    elif request.action == "extract":
        found = look_up(ledger, principal, "person", request.entity, request.person or "", purpose="extract")
        if found.near_miss:
            st.session_state[_NOTICE] = "warning", markup.sentence(found.near_miss)
        st.session_state[_HANDLES] = found.handles
    else:
        return _review(context, request._replace(exact=exact), request.entity)
    _FORM.empty()
    return None


def _review(context: PageContext, request: PrivacyRequest, entity: str) -> ReviewedAction[PrivacyRequest]:
    ledger, principal = context.reader.ledger, session.principal(request.author)
    recorded = f"Recorded as {validate_author(principal.author)}: {validate_reason(request.reason)}"
    person, document, erasure = request.person, request.document, request.action == "erase"
    check = check_erasure if erasure else check_hold
    resolved = check(ledger, principal, entity, person=person, document=document, exact=request.exact)
    subject = f"person {person}" if person else f"document {document}" if document else "all"
    question = f"{'Erase' if erasure else 'Hold'} {subject} of {context.entities.get(entity, entity)}?"
    effects = [_EFFECT] if erasure else [] if resolved.subjects else [_WHOLE_ENTITY]
    review = review_target(ledger, principal, resolved, erasure=erasure)
    return ReviewedAction(request, question, [*effects, recorded], resolved, review)


def _clear() -> None:
    for key in (_NOTICE, _HANDLES):
        st.session_state.pop(key, None)


def _confirm(context: PageContext, request: PrivacyRequest) -> None:
    try:
        (_erase if request.action == "erase" else _place_hold)(context, request)
    except (BadInput, CheckFailed, Unavailable) as error:
        st.session_state[_NOTICE] = "bad", markup.sentence(str(error))
    else:
        _FORM.empty()


def _place_hold(context: PageContext, request: PrivacyRequest) -> None:
    placed = place_hold(
        context.reader.ledger,
        session.principal(request.author),  # As it is now, since a right may have ended after the review.
        request.entity or "",
        request.reason,
        person=request.person,
        document=request.document,
        exact=request.exact,
    )
    if placed.known:
        st.session_state[_NOTICE] = "good", f"Hold {placed.hold} is in force."
    else:
        unmatched = f"Hold {placed.hold} is recorded. {NOTHING_MATCHES}, so it protects nothing so far."
        st.session_state[_NOTICE] = "warning", unmatched


def _erase(context: PageContext, request: PrivacyRequest) -> None:
    result = erase(
        context.reader.ledger,
        session.principal(request.author),
        request.entity or "",
        request.reason,
        person=request.person,
        document=request.document,
        wait_s=WAIT_S,
        exact=request.exact,
    )
    if result.publish_error:
        unpublished = f"the purge is left for a consumer to publish: {result.publish_error}"
        st.session_state[_NOTICE] = "warning", markup.sentence(unpublished)
    url.set_value("erasure", str(result.erasure))


def _draw_extract(context: PageContext, handles: tuple[str, ...], filters: Filters) -> None:
    if handles and not linked_handles(context.reader.ledger, handles):
        markup.notice("warning", "This person has been erased, so their extract is no longer shown.")
        return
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
            markup.notice("info" if report.value("found") else "warning", note)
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
