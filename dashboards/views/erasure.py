"""A person's extract, legal holds and erasure. An id that is typed here never enters the URL."""

from functools import partial
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.author import ask_author
from dashboards.components.look_up import ID_HELP, take_handed_subject
from dashboards.components.page_context import PageContext
from dashboards.components.privacy_panels import ExtractedPerson, draw_extract, draw_receipt
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.menus import targetable_entities
from ledger.reports.model import Report
from ledger.services.controls.matches import NOTHING_MATCHES
from ledger.services.privacy.erasure import ErasureResult, check_erasure, erase, finish_erasure
from ledger.services.privacy.holds import check_hold, lift_hold, place_hold
from ledger.services.privacy.lookups import look_up
from ledger.services.privacy.rights import erasable_entities
from ledger.services.review import review_target
from ledger.services.transaction import validate_author, validate_reason

WAIT_S = 5
_NOTICE, _EXTRACTED = "erasure-notice", "erasure-extracted"
_ENTITY, _ID_FIELDS = "Their entity", {"person": "Person id", "document": "Or document id"}
_ACTIONS = {"extract": "Extract", "hold": "Place a hold", "lift": "Lift a hold", "erase": "Erase"}
_CONFIRMATIONS = {"hold": "Place it", "lift": "Lift it", "erase": "Erase permanently"}
_PURPOSES = {
    "extract": "All that the ledger holds about one person, to hand to them. The look-up is recorded.",
    "hold": "A legal hold forbids erasing a person, a document or, with no id, anything of the entity.",
    "lift": "What the hold covered can then be erased.",
    "erase": "Deletes their data from the caches, and destroys the link between their id and the records.",
}
_FIGURE_LINKS = {
    "holds_in_force": "#all-holds-rows",
    "erasures_ordered": "#all-erasures-rows",
    "unfinished": "#all-erasures-rows",
    "people_looked_up": "#all-look_ups-rows",
}
_HOLD_COLUMNS = ("hold", "target", "status", "at_ms", "author", "reason", "lifted_ms")
_EFFECT = (
    f"Engines get {WAIT_S} seconds to delete the cached data. Then the link to this id is destroyed. "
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
        author = _draw_form(context, context.report("holds"))
        if notice := st.session_state.get(_NOTICE):
            markup.notice(*notice)
    if _EXTRACTED in st.session_state:
        draw_extract(context, st.session_state[_EXTRACTED])
    elif (chosen := url.number("erasure")) is not None:
        finish = partial(_finish, context, chosen, author) if erasable_entities(context.principal) else None
        draw_receipt(context, chosen, finish)
    for table in (*held.tables, *erased.tables):
        draw_table(
            context, table, name=f"all-{table.key}", keys=_HOLD_COLUMNS if table.key == "holds" else ()
        )
    draw_notes(held, erased)


def _draw_form(context: PageContext, held: Report) -> str:
    """Returns the author's name."""
    erasable = erasable_entities(context.principal)
    _fill_from_search(context, erasable is not None)
    action = _FORM.choose_action(_ACTIONS if erasable else {"extract": _ACTIONS["extract"]}, _clear)
    markup.remark(_PURPOSES[action])
    in_force = {row["hold"]: row for row in held.table("holds").rows if row["in_force"]}
    hold = entity = person = document = None

    def describe_hold(number: int) -> str:
        row = in_force[number]
        return f"{number}: {row['target']}" + ("" if row["matched"] else f" ({NOTHING_MATCHES.lower()})")

    def typed(label: str) -> str | None:
        return st.text_input(label, key=_FORM.key(label), help=ID_HELP, autocomplete="off").strip() or None

    with st.container(horizontal=True, key="erasure-target"):
        if action == "lift":
            hold = st.selectbox("Hold", in_force, None, describe_hold, key=_FORM.key("hold"))
        else:
            viewer = erasable if erasable and action != "extract" else context.reader.viewer
            entities = targetable_entities(context.reader, context.entities, viewer)
            entity = _FORM.choose_id(
                _ENTITY, entities, "Choose one" if entities else "None yet: set a policy first", other=False
            )
            person = typed(_ID_FIELDS["person"])
            document = None if action == "extract" else typed(_ID_FIELDS["document"])
    with st.container(horizontal=True, vertical_alignment="bottom", key="erasure-reason"):
        author = ask_author(context.principal)
        reason = "" if action == "extract" else st.text_input("Reason", key=_FORM.key("reason"))
        submit = partial(
            _submit, context, PrivacyRequest(action, entity, person, document, hold, author, reason)
        )
        _FORM.submit("Make the extract" if action == "extract" else "Review", submit)
    _FORM.draw_outcome(context, submit, _CONFIRMATIONS.get(action, ""), partial(_confirm, context))
    return author


def _fill_from_search(context: PageContext, may_erase: bool) -> None:
    handed = take_handed_subject(targetable_entities(context.reader, context.entities, context.reader.viewer))
    if handed and (may_erase or handed.kind == "person"):
        _clear()
        _FORM.empty()
        st.session_state["erasure-action"] = "extract" if handed.kind == "person" else "hold"
        st.session_state[_FORM.key(_ENTITY)] = handed.entity
        st.session_state[_FORM.key(_ID_FIELDS[handed.kind])] = handed.id


def _submit(
    context: PageContext, request: PrivacyRequest, exact: bool
) -> ReviewedAction[PrivacyRequest] | None:
    """Makes an extract at once. Any other action is reviewed first."""
    _clear()
    if request.action == "lift":
        return _review_lifting(context, request)
    if request.entity is None:
        raise BadInput("choose the entity")
    if request.action != "extract":
        return _review(context, request._replace(exact=exact), request.entity)
    person, principal = request.person or "", session.principal(request.author)
    found = look_up(context.reader.ledger, principal, "person", request.entity, person, purpose="extract")
    if found.near_miss:
        st.session_state[_NOTICE] = "warning", markup.sentence(found.near_miss)
    st.session_state[_EXTRACTED] = ExtractedPerson(request.entity, person, found)
    _FORM.empty()
    return None


def _recorded_as(request: PrivacyRequest) -> str:
    author = validate_author(session.principal(request.author).author)
    return f"Recorded as {author}: {validate_reason(request.reason)}"


def _review_lifting(context: PageContext, request: PrivacyRequest) -> ReviewedAction[PrivacyRequest]:
    for row in context.report("holds").table("holds").rows:
        if row["hold"] == request.hold:
            details = [
                f"Placed by {row['author']}: {row['reason']}",
                _PURPOSES["lift"],
                _recorded_as(request),
            ]
            return ReviewedAction(request, f"Lift hold {row['hold']}, on {row['target']}?", details)
    raise BadInput("choose a hold")


def _review(context: PageContext, request: PrivacyRequest, entity: str) -> ReviewedAction[PrivacyRequest]:
    ledger, principal = context.reader.ledger, session.principal(request.author)
    recorded = _recorded_as(request)
    person, document, erasure = request.person, request.document, request.action == "erase"
    check = check_erasure if erasure else check_hold
    resolved = check(ledger, principal, entity, person=person, document=document, exact=request.exact)
    subject = f"person {person}" if person else f"document {document}" if document else "all"
    question = f"{'Erase' if erasure else 'Hold'} {subject} of {context.entities.get(entity, entity)}?"
    effects = [_EFFECT] if erasure else [] if resolved.subjects else [_WHOLE_ENTITY]
    review = review_target(ledger, principal, resolved, erasure=erasure)
    return ReviewedAction(request, question, [*effects, recorded], resolved, review)


def _clear() -> None:
    for key in (_NOTICE, _EXTRACTED):
        st.session_state.pop(key, None)


def _confirm(context: PageContext, request: PrivacyRequest) -> None:
    try:
        {"erase": _erase, "hold": _place_hold, "lift": _lift_hold}[request.action](context, request)
    except (BadInput, CheckFailed, Unavailable) as error:
        st.session_state[_NOTICE] = "bad", *markup.refusal(error)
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


def _lift_hold(context: PageContext, request: PrivacyRequest) -> None:
    assert request.hold is not None, "the review found it"
    lift_hold(context.reader.ledger, session.principal(request.author), request.hold, request.reason)
    st.session_state[_NOTICE] = "good", f"Hold {request.hold} is lifted."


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
    _note_delay(result)
    url.set_value("erasure", str(result.erasure))


def _finish(context: PageContext, erasure: int, author: str) -> None:
    _clear()
    try:
        _note_delay(finish_erasure(context.reader.ledger, session.principal(author), erasure, wait_s=WAIT_S))
    except (BadInput, CheckFailed, Unavailable) as error:
        st.session_state[_NOTICE] = "bad", *markup.refusal(error)


def _note_delay(result: ErasureResult) -> None:
    if result.publish_error:
        delay = "The engines could not be told yet. They will be, as soon as they can be reached."
        st.session_state[_NOTICE] = "warning", delay, [markup.for_engineers(result.publish_error)]


VIEW = View(
    "erasure",
    "Access and erasure",
    "Compliance",
    draw,
    order=70,
    reports=("holds", "erasures", "receipt", "extract"),
    needs_events=False,
)
