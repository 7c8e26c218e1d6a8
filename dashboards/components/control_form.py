"""The form that pauses and resumes reuse, purges, flushes, revalidates data and retires an engine."""

from functools import partial

import streamlit as st

from cacheledger.core.errors import BadInput, Unavailable
from dashboards.components import markup, url
from dashboards.components.author import ask_author
from dashboards.components.control_actions import (
    ACTIONS,
    PendingControl,
    PrincipalOf,
    carry_out,
    review_control,
)
from dashboards.components.page_context import PageContext
from dashboards.components.reviewed_form import ReviewedForm
from ledger.access import Viewer
from ledger.reports.menus import known_engines, known_models, targetable_entities
from ledger.reports.model import Report
from ledger.services.controls.purges import abandonable_purges
from ledger.services.controls.switches import resumable_switches
from ledger.services.controls.targets import SEGMENT_TYPES, TargetSelection, has_pseudonym_key

_NOTICES = "controls-notices"
_FORM = ReviewedForm[PendingControl]("controls")


def draw_control_form(
    context: PageContext, report: Report, operable: Viewer, principal_of: PrincipalOf
) -> None:
    """An operator of only some entities is offered only the actions that stay within them."""
    unlimited = operable.entities is None
    action = _FORM.choose_action(
        {key: each.label for key, each in ACTIONS.items() if unlimited or not each.needs_all_entities}
    )
    selection, control, everything, consent = TargetSelection(), None, False, False
    options = _control_options(context, report, action)
    with st.container(horizontal=True, key="controls-target"):
        if action in ("resume", "abandon"):
            label = "Pause" if action == "resume" else "Open purge"
            control = st.selectbox(label, options, None, options.__getitem__, key=_FORM.key(label))
        else:
            selection = _draw_selection(context, action, operable)
    if action in ("pause", "flush") and unlimited:
        everything = st.checkbox("Everything, on every engine", key=_FORM.key(f"all-{action}"))
    elif action == "revalidate":
        consent = st.checkbox("The person has consented again", key=_FORM.key("consent"))
    with st.container(horizontal=True, vertical_alignment="bottom", key="controls-reason"):
        author, reason = ask_author(context.principal), st.text_input("Reason", key=_FORM.key("reason"))
        pending = PendingControl(action, selection, everything, control, consent, author, reason)
        review = partial(review_control, context, principal_of, pending, options)
        _FORM.submit("Review", review)
    shown = _FORM.draw_outcome(context, review, "Confirm", partial(_confirm, context, principal_of))
    if shown and shown.resolved and action == "pause":  # Last, so that the buttons never wait for it.
        estimate, *caveats = context.report("pause-cost", target=shown.resolved.target).notes
        markup.notice("info", estimate, caveats)
    if shown:
        st.session_state.pop(_NOTICES, None)
    for tone, message in st.session_state.get(_NOTICES, {}).get(action, ()):
        markup.notice(tone, markup.sentence(message))


def _control_options(context: PageContext, report: Report, action: str) -> dict[int, str]:
    """The pauses or purges that the action can end. A purge on another page of its table has only its id."""
    ledger = context.reader.ledger
    if action == "resume":
        table, ids = "switches", resumable_switches(ledger, context.principal)
    elif action == "abandon":
        table, ids = "purges", abandonable_purges(ledger, context.principal)
    else:
        return {}
    named = {row["control"]: f"{row['control']}: {row['target']}" for row in report.table(table).rows}
    return {each: named.get(each, str(each)) for each in sorted(ids, reverse=True)}


def _typed(label: str, given: str = "", placeholder: str = "Any") -> str | None:
    text = st.text_input(label, given, key=_FORM.key(label), placeholder=placeholder, autocomplete="off")
    return text.strip() or None


def _draw_selection(context: PageContext, action: str, operable: Viewer) -> TargetSelection:
    """A link may fill in the entity and the project, but only the confirmed form records anything."""
    if action == "revalidate":
        return TargetSelection(
            entity=_choose_entity(context, operable, "Choose one"),
            person=_typed("Person id or reference", placeholder="Either a person"),
            document=_typed("Document id or reference", placeholder="Or a document"),
        )
    seen = {boot.engine: boot.engine for boot in context.reader.boots}
    engines = known_engines(context.reader, seen) | context.engines
    if action == "retire":
        return TargetSelection(_FORM.choose_id("Engine to retire", engines, "Choose one", other=False))
    engine = _FORM.choose_id("Engine", engines, "Any")
    if action == "flush":
        return TargetSelection(engine)
    model = _FORM.choose_id("Model", {each: each for each in known_models(context.reader)}, "Any")
    entity = _choose_entity(context, operable, "Any" if operable.entities is None else "Choose one")
    project = _typed("Project", url.value("for_project"))
    types = {str(each): each.replace("_", " ").capitalize() for each in SEGMENT_TYPES}
    segment_type = _FORM.choose_id("Segment type", types, "Any", other=False)
    if action != "purge" or not has_pseudonym_key(context.reader.ledger):
        return TargetSelection(engine, model, entity, project, segment_type)
    with st.container(horizontal=True, width=2000):  # A row of their own.
        person, conversation = _typed("Person id or reference"), _typed("Conversation id")
        document = _typed("Document id or reference")
    return TargetSelection(engine, model, entity, project, segment_type, person, conversation, document)


def _choose_entity(context: PageContext, operable: Viewer, placeholder: str) -> str | None:
    entities = targetable_entities(context.reader, context.entities, operable)
    given, unlimited = url.value("for_entity"), operable.entities is None
    if given and unlimited:
        entities.setdefault(given, given)
    if not unlimited and len(entities) == 1 and not given:
        [given] = entities
    with st.container(width=290):
        return _FORM.choose_id("Entity", entities, placeholder, given, unlimited)


def _confirm(context: PageContext, principal_of: PrincipalOf, pending: PendingControl) -> None:
    """Takes the principal as it is now, since a right may have ended after the review."""
    try:
        outcome = carry_out(context.reader.ledger, principal_of(pending.author), pending)
    except (BadInput, Unavailable) as error:
        st.session_state[_NOTICES] = {pending.action: [("bad", str(error))]}
        return
    notices = [("info", line) for line in outcome.lines]
    if outcome.publish_error:
        notices.append(("bad", f"recorded, but not yet sent to the engines: {outcome.publish_error}"))
    st.session_state[_NOTICES] = {pending.action: notices}
    url.set_value("control", None if outcome.control is None else str(outcome.control))
    for name in ("for_entity", "for_project"):
        url.set_value(name, None)
    _FORM.empty()
