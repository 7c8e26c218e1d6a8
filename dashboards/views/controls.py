"""Kill switches and purges: request one, confirm it, and watch each engine acknowledge it."""

from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.author import ask_author
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.access import Viewer
from ledger.reports.menus import known_engines, known_models, targetable_entities
from ledger.reports.model import Report
from ledger.services.controls.publisher import ControlResult
from ledger.services.controls.purges import check_flush, check_purge, flush_cache, purge_cache
from ledger.services.controls.switches import check_pause, pause_reuse, resumable_switches, resume_reuse
from ledger.services.controls.targets import SEGMENT_TYPES, TargetSelection, has_pseudonym_key
from ledger.services.review import review_target
from ledger.services.transaction import validate_author, validate_reason

_PROBLEM = "controls-problem"
_ACTIONS = {"pause": "Pause reuse", "purge": "Purge", "flush": "Flush", "resume": "Resume reuse"}
_EFFECTS = {
    "pause": "Nothing is reused or stored from the first segment that matches, until you resume reuse. "
    "Requests are still served, more slowly and at a higher cost.",
    "purge": "What is cached becomes unreachable, and is then evicted. This cannot be undone.",
    "flush": "The whole cache is emptied, for every entity. This cannot be undone.",
    "resume": "What was cached before the switch can be reused again, unless you purge it first.",
}


class PendingControl(NamedTuple):
    action: str
    selection: TargetSelection
    everything: bool
    switch: int | None
    author: str
    reason: str
    exact: bool = False


_FORM = ReviewedForm[PendingControl]("controls")


def draw(context: PageContext) -> None:
    load = context.page_loader("controls")
    report = load(context.reader, requested_page("purges"))
    draw_coverage(report.coverage)
    links = {"switches_off": "#switches-rows", "open_purges": "#purges-rows"}
    draw_figures(context, report.figures, links, "#engines-rows")
    reports = [report]
    chosen = url.number("control")
    if chosen is not None:
        reports.append(context.report("control", entry=chosen))
        _draw_progress(context, reports[-1])
    if operable := context.principal.with_any("operate"):
        with st.container(border=True, key="controls-panel"):
            _draw_form(context, report, operable)
            if problem := st.session_state.pop(_PROBLEM, None):
                markup.notice("bad", markup.sentence(problem))
    else:
        markup.remark("You can watch the switches. To use one, ask for the right to operate controls.")
    for table in report.tables:
        draw_table(context, table, ask=load)
    draw_notes(*reports, notes=())


def _draw_progress(context: PageContext, report: Report) -> None:
    at = f"{context.time(report.value('at_ms'))} {context.zone.key}"
    details = [f"Requested by {report.value('author')} at {at}.", *report.notes]
    status = f"{report.value('status')}. Replicas done: {report.value('answered')}."
    succeeded = report.value("done") and report.value("matched")
    with st.container(key="control-progress"):
        markup.notice("good" if succeeded else "warning", status, details)
        draw_table(context, report.table("replicas"), title=f"{report.title}: {report.value('target')}")


def _draw_form(context: PageContext, report: Report, operable: Viewer) -> None:
    """An operator of only some entities is offered only the actions that stay within them."""
    limit = operable.entities
    action = _FORM.choose_action(
        {key: each for key, each in _ACTIONS.items() if limit is None or key != "flush"}
    )
    switches = _switch_options(context, report) if action == "resume" else {}
    selection, switch, everything = TargetSelection(), None, False
    with st.container(horizontal=True, key="controls-target"):
        if action == "resume":
            switch = st.selectbox("Switch", switches, None, switches.__getitem__, key=_FORM.key("switch"))
        else:
            selection = _draw_selection(context, action, operable)
    if action in ("pause", "flush") and limit is None:
        everything = st.checkbox("Everything, on every engine", key=_FORM.key(f"all-{action}"))
    with st.container(horizontal=True, vertical_alignment="bottom", key="controls-reason"):
        author, reason = ask_author(context.principal), st.text_input("Reason", key=_FORM.key("reason"))
        pending = PendingControl(action, selection, everything, switch, author, reason)
        review = partial(_review, context, pending, switches)
        _FORM.submit("Review", review)
    shown = _FORM.draw_outcome(context, review, "Confirm", partial(_confirm, context))
    if shown and shown.resolved and action == "pause":  # Last, so that the buttons never wait for it.
        estimate, *caveats = context.report("pause-cost", target=shown.resolved.target).notes
        markup.notice("info", estimate, caveats)


def _switch_options(context: PageContext, report: Report) -> dict[int, str]:
    resumable = resumable_switches(context.reader.ledger, session.principal())
    rows = [row for row in report.table("switches").rows if row["control"] in resumable]
    return {row["control"]: f"{row['control']}: {row['target']}" for row in rows}


def _review(
    context: PageContext, pending: PendingControl, switches: dict[int, str], exact: bool
) -> ReviewedAction[PendingControl]:
    """Runs the service's checks, and changes nothing."""
    ledger, principal = context.reader.ledger, session.principal(pending.author)
    action, selection, everything = pending.action, pending.selection, pending.everything
    author = validate_author(principal.author)
    resolved = None
    if action == "pause":
        resolved = check_pause(ledger, principal, selection, everything=everything, exact=exact)
    elif action == "purge":
        resolved = check_purge(ledger, principal, selection, exact=exact)
    elif action == "flush":
        resolved = check_flush(ledger, principal, selection.engine, everything=everything, exact=exact)
    if resolved:
        description = _describe(context, resolved.selection)
    elif pending.switch is not None:
        description = switches[pending.switch]
    else:
        raise BadInput("choose the switch to end")
    return ReviewedAction(
        pending._replace(selection=resolved.selection if resolved else selection, exact=exact),
        f"{_ACTIONS[action]}: {description}?",
        [_EFFECTS[action], f"Recorded as {author}: {validate_reason(pending.reason)}"],
        resolved,
        resolved and review_target(ledger, principal, resolved),
    )


def _draw_selection(context: PageContext, action: str, operable: Viewer) -> TargetSelection:
    """A link may fill in the entity and the project, but only the confirmed form records anything."""

    def typed(label: str, given: str = "") -> str | None:
        text = st.text_input(label, given, key=_FORM.key(label), placeholder="Any", autocomplete="off")
        return text.strip() or None

    seen = {boot.engine: boot.engine for boot in context.reader.boots}
    engine = _FORM.choose_id("Engine", known_engines(context.reader, seen) | context.engines, "Any")
    if action == "flush":
        return TargetSelection(engine)
    model = _FORM.choose_id("Model", {each: each for each in known_models(context.reader)}, "Any")
    entities = targetable_entities(context.reader, context.entities, operable)
    given, unlimited = url.value("for_entity"), operable.entities is None
    if given and unlimited:
        entities.setdefault(given, given)
    if not unlimited and len(entities) == 1 and not given:
        [given] = entities
    with st.container(width=290):
        entity = _FORM.choose_id("Entity", entities, "Any" if unlimited else "Choose one", given, unlimited)
    project = typed("Project", url.value("for_project"))
    types = {str(each): each.replace("_", " ").capitalize() for each in SEGMENT_TYPES}
    segment_type = _FORM.choose_id("Segment type", types, "Any", other=False)
    if action != "purge" or not has_pseudonym_key(context.reader.ledger):
        return TargetSelection(engine, model, entity, project, segment_type)
    with st.container(horizontal=True, width=2000):  # A row of their own.
        person, conversation = typed("Person id or handle"), typed("Conversation id")
        document = typed("Document id or handle")
    return TargetSelection(engine, model, entity, project, segment_type, person, conversation, document)


def _describe(context: PageContext, selection: TargetSelection) -> str:
    given = asdict(selection)
    given |= {key: context.words(key, "text", given) for key in ("engine", "entity", "project") if given[key]}
    return (
        ", ".join(f"{name} {value}" for name, value in given.items() if value)
        or "everything, on every engine"
    )


def _confirm(context: PageContext, pending: PendingControl) -> None:
    try:
        result = _call_service(context, pending)
    except (BadInput, Unavailable) as error:
        st.session_state[_PROBLEM] = str(error)
        return
    if result.publish_error:
        st.session_state[_PROBLEM] = f"recorded, and left for a consumer to publish: {result.publish_error}"
    url.set_value("control", str(result.entry))
    for name in ("for_entity", "for_project"):
        url.set_value(name, None)
    _FORM.empty()


def _call_service(context: PageContext, pending: PendingControl) -> ControlResult:
    """Takes the principal as it is now, since a right may have ended after the review."""
    ledger, principal = context.reader.ledger, session.principal(pending.author)
    selection, reason, exact = pending.selection, pending.reason, pending.exact
    if pending.switch is not None:
        return resume_reuse(ledger, principal, pending.switch, reason)
    if pending.action == "flush":
        return flush_cache(
            ledger, principal, selection.engine, reason, everything=pending.everything, exact=exact
        )
    if pending.action == "purge":
        return purge_cache(ledger, principal, selection, reason, exact=exact)
    return pause_reuse(ledger, principal, selection, reason, everything=pending.everything, exact=exact)


VIEW = View("controls", "Kill switches", "Engineering", draw, order=20, reports=("controls", "control"))
