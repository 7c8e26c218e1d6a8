"""Kill switches and purges: request one, confirm it, and watch each engine acknowledge it."""

from dataclasses import asdict
from typing import NamedTuple

import streamlit as st

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.access import Viewer
from ledger.reports.menus import known_models
from ledger.reports.model import Report
from ledger.services.controls.publisher import ControlResult
from ledger.services.controls.purges import check_flush, check_purge, flush_cache, purge_cache
from ledger.services.controls.switches import check_pause, pause_reuse, resumable_switches, resume_reuse
from ledger.services.controls.targets import SEGMENT_TYPES, TargetSelection, has_pseudonym_key
from ledger.services.transaction import validate_author, validate_reason

_PENDING, _PROBLEM, _FORM = "controls-pending", "controls-problem", "controls-form"
_ACTIONS = {"pause": "Pause reuse", "purge": "Purge", "flush": "Flush", "resume": "Resume reuse"}
_EFFECTS = {
    "pause": "Nothing is reused or stored from the first segment that matches, until you resume reuse. "
    "Requests are still served, more slowly and at a higher cost.",
    "purge": "What is cached becomes unreachable, and is then evicted. This cannot be undone.",
    "flush": "The whole cache is emptied, for every entity. This cannot be undone.",
    "resume": "What was cached before the switch can be reused again, unless you purge it first.",
}


class PendingControl(NamedTuple):
    """A reviewed form that awaits confirmation. It may name a person, so it stays out of the URL."""

    action: str
    selection: TargetSelection
    everything: bool
    switch: int | None
    author: str
    reason: str
    description: str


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
            if _PENDING in st.session_state:
                _draw_confirmation(context, *st.session_state[_PENDING])
    else:
        markup.remark("You can watch the switches. To use one, ask for the right to operate controls.")
    for table in report.tables:
        draw_table(context, table, ask=load)
    draw_notes(*reports, notes=())


def _draw_progress(context: PageContext, report: Report) -> None:
    at = f"{context.time(report.value('at_ms'))} {context.zone.key}"
    details = [f"Requested by {report.value('author')} at {at}.", *report.notes]
    status = f"{report.value('status')}. Replicas done: {report.value('answered')}."
    with st.container(key="control-progress"):
        markup.notice("good" if report.value("done") else "warning", status, details)
        draw_table(context, report.table("replicas"), title=f"{report.title}: {report.value('target')}")


def _draw_form(context: PageContext, report: Report, operable: Viewer) -> None:
    """An operator of only some entities is offered only the actions that stay within them."""
    limit = operable.entities
    actions = [each for each in _ACTIONS if limit is None or each != "flush"]
    action = st.radio(
        "Action", actions, format_func=_ACTIONS.__getitem__, horizontal=True, key="action", on_change=_cancel
    )
    switches = _switch_options(context, report) if action == "resume" else {}
    with st.form(_widget_key("form"), border=False, enter_to_submit=False):
        selection, switch, everything = TargetSelection(), None, False
        with st.container(horizontal=True):
            if action == "resume":
                switch = st.selectbox(
                    "Switch", switches, None, switches.__getitem__, key=_widget_key("switch")
                )
            else:
                selection = _draw_selection(context, report, action, limit)
        if action in ("pause", "flush") and limit is None:
            everything = st.checkbox("Everything, on every engine", key=_widget_key(f"all-{action}"))
        with st.container(horizontal=True, vertical_alignment="bottom"):
            author = session.ask_author()
            reason = st.text_input("Reason", key=_widget_key("reason"))
            submitted = st.form_submit_button("Review")
    if submitted:
        _cancel()
        description = _describe(context, selection) if switch is None else switches[switch]
        pending = PendingControl(action, selection, everything, switch, author, reason, description)
        try:
            st.session_state[_PENDING] = pending, _review(context, pending)
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))


def _switch_options(context: PageContext, report: Report) -> dict[int, str]:
    resumable = resumable_switches(context.reader.ledger, session.principal())
    rows = [row for row in report.table("switches").rows if row["control"] in resumable]
    return {row["control"]: f"{row['control']}: {row['target']}" for row in rows}


def _review(context: PageContext, pending: PendingControl) -> ControlTarget | None:
    """Runs the service's checks without recording anything, and returns the target if there is one."""
    ledger, principal = context.reader.ledger, session.principal(pending.author)
    target = None
    if pending.action == "pause":
        target = check_pause(ledger, principal, pending.selection, everything=pending.everything)
    elif pending.action == "purge":
        target = check_purge(ledger, principal, pending.selection)
    elif pending.action == "flush":
        target = check_flush(ledger, principal, pending.selection.engine, everything=pending.everything)
    elif pending.switch is None:
        raise BadInput("choose the switch to end")
    validate_author(principal.author)
    validate_reason(pending.reason)
    return target


def _widget_key(name: str) -> str:
    """The key changes after each recorded action, which empties the form."""
    return f"{name}-{st.session_state.get(_FORM, 0)}"


def _draw_selection(
    context: PageContext, report: Report, action: str, limit: frozenset[str] | None
) -> TargetSelection:
    """A link may fill in the entity and the project, but only the confirmed form records anything."""

    def choose(label: str, options: dict[str, str], new: bool = True, given: str = "") -> str | None:
        return st.selectbox(
            label,
            options,
            list(options).index(given) if given in options else None,
            lambda each: options.get(each, each),
            key=_widget_key(label),
            placeholder="Choose one" if label == "Entity" and limit is not None else "Any",
            accept_new_options=new,
        )

    def typed(label: str, given: str = "") -> str | None:
        return st.text_input(label, given, key=_widget_key(label), placeholder="Any").strip() or None

    seen = {row["engine"]: row["engine"] for row in report.table("engines").rows}
    engine = choose("Engine", seen | context.engines)
    if action == "flush":
        return TargetSelection(engine)
    model = choose("Model", {each: each for each in known_models(context.reader)})
    given = url.value("for_entity")
    ids = [*context.entities, *filter(None, [given])] if limit is None else sorted(limit)
    entities = {each: context.entities.get(each, each) for each in ids}
    if limit is not None and len(ids) == 1 and not given:
        [given] = ids
    with st.container(width=290):
        entity = choose("Entity", entities, limit is None, given)
    project = typed("Project id", url.value("for_project"))
    segment_type = choose(
        "Segment type", {each: each.replace("_", " ").capitalize() for each in SEGMENT_TYPES}, False
    )
    if action != "purge" or not has_pseudonym_key(context.reader.ledger):
        return TargetSelection(engine, model, entity, project, segment_type)
    with st.container(horizontal=True, width=2000):  # A row of their own.
        person, conversation, document = typed("Person id"), typed("Conversation id"), typed("Document id")
    return TargetSelection(engine, model, entity, project, segment_type, person, conversation, document)


def _describe(context: PageContext, selection: TargetSelection) -> str:
    given = asdict(selection)
    given |= {key: context.words(key, "text", given) for key in ("engine", "entity", "project") if given[key]}
    return (
        ", ".join(f"{name} {value}" for name, value in given.items() if value)
        or "everything, on every engine"
    )


def _draw_confirmation(context: PageContext, pending: PendingControl, target: ControlTarget | None) -> None:
    details = [_EFFECTS[pending.action], f"Recorded as {pending.author.strip()}: {pending.reason.strip()}"]
    markup.notice("warning", f"{_ACTIONS[pending.action]}: {pending.description}?", details)
    cost = st.container()
    with st.container(horizontal=True):
        # The key depends on the form's content, so a click can only confirm what was shown.
        st.button(
            "Confirm", f"confirm-{hash(pending)}", on_click=_on_confirm, args=(context,), type="primary"
        )
        st.button("Cancel", on_click=_cancel)
    if pending.action == "pause" and target is not None:
        with cost:  # Filled last, so that the buttons never wait for it.
            estimate, *caveats = context.report("pause-cost", target=target).notes
            markup.notice("info", estimate, caveats)


def _cancel() -> None:
    st.session_state.pop(_PENDING, None)


def _on_confirm(context: PageContext) -> None:
    """Runs before the page is drawn again, so the action waits for no report."""
    if _PENDING not in st.session_state:
        return
    pending, _ = st.session_state.pop(_PENDING)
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
    st.session_state.update({_FORM: st.session_state.get(_FORM, 0) + 1, "author": pending.author})


def _call_service(context: PageContext, pending: PendingControl) -> ControlResult:
    """Takes the principal as it is now, since a right may have ended after the review."""
    ledger, principal = context.reader.ledger, session.principal(pending.author)
    selection, reason = pending.selection, pending.reason
    if pending.switch is not None:
        return resume_reuse(ledger, principal, pending.switch, reason)
    if pending.action == "flush":
        return flush_cache(ledger, principal, selection.engine, reason, everything=pending.everything)
    if pending.action == "purge":
        return purge_cache(ledger, principal, selection, reason)
    return pause_reuse(ledger, principal, selection, reason, everything=pending.everything)


VIEW = View("controls", "Kill switches", "Engineering", draw, order=20, reports=("controls", "control"))
