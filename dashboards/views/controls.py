"""Kill switches and purges: order one, confirm it, and watch each engine answer."""

from dataclasses import asdict
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput, Unavailable
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.access import Viewer
from ledger.reports.controls import control, controls
from ledger.reports.finance.pause_cost import pause_cost_report
from ledger.reports.menus import known_models
from ledger.reports.model import Report
from ledger.services.controls.actions import ReusePaused
from ledger.services.controls.targets import SEGMENT_TYPES, TargetSelection, has_pseudonym_key, resolve_target
from ledger.services.transaction import admin_transaction, validate_author, validate_reason

_ORDER, _PROBLEM, _FORM = "controls-order", "controls-problem", "controls-form"
_ACTIONS = {"off": "Switch reuse off", "purge": "Purge", "flush": "Flush", "on": "Switch reuse back on"}
_EFFECTS = {
    "off": "Nothing is reused or stored from the first segment that matches, until you switch it back on. "
    "Requests are still served, more slowly and at a higher cost.",
    "purge": "What is cached becomes unreachable, and is then evicted. This cannot be undone.",
    "flush": "The whole cache is emptied, for every entity. This cannot be undone.",
    "on": "What was cached before the switch can be reused again, unless you purge it first.",
}


class PendingControl(NamedTuple):
    """Awaiting confirmation. It lives in the session and never in the URL, since it may name a person."""

    action: str
    selection: TargetSelection
    words: str
    author: str
    reason: str
    switch: int = 0


def draw(visit: PageContext) -> None:
    report = controls(visit.reader, requested_page("purges"))
    draw_coverage(report.coverage)
    behind = {"switches_off": "#switches-rows", "open_purges": "#purges-rows"}
    draw_figures(visit, report.figures, behind, "#engines-rows")
    chosen = url.number("control")
    one = [] if chosen is None else [control(visit.reader, chosen)]
    for each in one:
        _answers(visit, each)
    if may := session.principal().with_any("operate"):
        with st.container(border=True, key="order"):
            _ask(visit, report, may)
            if problem := st.session_state.pop(_PROBLEM, None):
                markup.notice("bad", markup.sentence(problem))
            if _ORDER in st.session_state:
                _confirm(visit, st.session_state[_ORDER])
    else:
        markup.remark("You can watch the switches. To use one, ask for the right to operate controls.")
    for table in report.tables:
        draw_table(visit, table, ask=controls)
    draw_notes(report, *one, notes=())


def _answers(visit: PageContext, one: Report) -> None:
    table = one.table("replicas")
    title = f"{one.title}: {one.value('target')}"
    by = f"Ordered by {one.value('author')} at {visit.time(one.value('at_ms'))} {visit.zone.key}."
    with st.container(key="answers"):
        told = f"{one.value('status')}. Replicas done: {one.value('answered')}."
        markup.notice("good" if one.value("done") else "warning", told, [by, *one.notes])
        draw_table(visit, table, title=title)


def _ask(visit: PageContext, report: Report, may: Viewer) -> None:
    """An operator of some entities is offered only what stays within them."""
    limit = may.entities
    off = {row["control"]: row["target"] for row in report.table("switches").rows}
    if limit is not None:
        own = {
            each.entry
            for each in visit.reader.ledger.admin_actions(ReusePaused)
            if each.act.aim.entity in limit
        }
        off = {entry: target for entry, target in off.items() if entry in own}
    actions = [each for each in _ACTIONS if limit is None or each != "flush"]
    action = st.radio(
        "Action", actions, format_func=_ACTIONS.__getitem__, horizontal=True, key="action", on_change=_cancel
    )
    with st.form(_key("order"), border=False, enter_to_submit=False):
        selection, switch, everything = TargetSelection(), None, False
        with st.container(horizontal=True):
            if action == "on":
                switch = st.selectbox("Switch", off, None, lambda n: f"{n}: {off[n]}", key=_key("switch"))
            else:
                selection = _selection(visit, report, action, limit)
        if action in ("off", "flush") and limit is None:
            everything = st.checkbox("Everything, on every engine", key=_key(f"all-{action}"))
        with st.container(horizontal=True, vertical_alignment="bottom"):
            author = session.ask_author()
            reason = st.text_input("Reason", key=_key("reason"))
            submitted = st.form_submit_button("Review")
    if submitted:
        _cancel()
        try:
            if (switch is not None or selection != TargetSelection()) == everything:
                raise BadInput("choose what this applies to" + ", or everything, not both" * everything)
            if limit is not None and switch is None and selection.entity not in limit:
                raise BadInput("choose an entity whose cache you may operate")
            resolve_target(visit.reader.ledger, selection)
            words = _words(visit, selection) if switch is None else f"{switch}: {off[switch]}"
            who, why = validate_author(author), validate_reason(reason)
            st.session_state[_ORDER] = PendingControl(action, selection, words, who, why, switch or 0)
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))


def _key(name: str) -> str:
    """Changes with each order carried out, which empties the form."""
    return f"{name}-{st.session_state.get(_FORM, 0)}"


def _selection(
    visit: PageContext, report: Report, action: str, limit: frozenset[str] | None
) -> TargetSelection:
    """A link may fill in the entity and the project. Only the form and its confirmation can act."""

    def choose(label: str, options: dict[str, str], new: bool = True, given: str = "") -> str | None:
        return st.selectbox(
            label,
            options,
            list(options).index(given) if given in options else None,
            lambda each: options.get(each, each),
            key=_key(label),
            placeholder="Choose one" if label == "Entity" and limit is not None else "Any",
            accept_new_options=new,
        )

    def typed(label: str, given: str = "") -> str | None:
        return st.text_input(label, given, key=_key(label), placeholder="Any").strip() or None

    heard = {row["engine"]: row["engine"] for row in report.table("engines").rows}
    engine = choose("Engine", heard | visit.engines)
    if action == "flush":
        return TargetSelection(engine)
    model = choose("Model", {each: each for each in known_models(visit.reader)})
    given = url.value("for_entity")
    ids = [*visit.entities, *filter(None, [given])] if limit is None else sorted(limit)
    entities = {each: visit.entities.get(each, each) for each in ids}
    if limit is not None and len(ids) == 1 and not given:
        [given] = ids
    with st.container(width=290):
        entity = choose("Entity", entities, limit is None, given)
    project = typed("Project id", url.value("for_project"))
    type = choose(
        "Segment type", {each: each.replace("_", " ").capitalize() for each in SEGMENT_TYPES}, False
    )
    if action != "purge" or not has_pseudonym_key(visit.reader.ledger):
        return TargetSelection(engine, model, entity, project, type)
    with st.container(horizontal=True, width=2000):  # A row of their own.
        named = typed("Person id"), typed("Conversation id"), typed("Document id")
    return TargetSelection(engine, model, entity, project, type, *named)


def _words(visit: PageContext, selection: TargetSelection) -> str:
    given = asdict(selection)
    given |= {key: visit.words(key, "text", given) for key in ("engine", "entity", "project") if given[key]}
    return (
        ", ".join(f"{name} {value}" for name, value in given.items() if value)
        or "everything, on every engine"
    )


def _confirm(visit: PageContext, order: PendingControl) -> None:
    details = [_EFFECTS[order.action], f"Recorded as {order.author}: {order.reason}"]
    markup.notice("warning", f"{_ACTIONS[order.action]}: {order.words}?", details)
    cost = st.container()
    with st.container(horizontal=True):
        # Keyed by the order, so that a click can only confirm the one that was on show.
        st.button("Confirm", f"confirm-{hash(order)}", on_click=_confirmed, args=(visit,), type="primary")
        st.button("Cancel", on_click=_cancel)
    if order.action == "off":
        with cost:  # Filled last, so that the buttons never wait for it.
            estimate, *caveats = pause_cost_report(
                visit.reader, resolve_target(visit.reader.ledger, order.selection)
            ).notes
            markup.notice("info", estimate, caveats)


def _cancel() -> None:
    st.session_state.pop(_ORDER, None)


def _confirmed(visit: PageContext) -> None:
    """Runs before the page is drawn again, so the act waits for no report."""
    if order := st.session_state.pop(_ORDER, None):
        try:
            url.set_value("control", str(_carry_out(visit, order)))
        except (BadInput, Unavailable) as error:
            st.session_state[_PROBLEM] = str(error)
        else:
            for name in ("for_entity", "for_project"):
                url.set_value(name, None)
            st.session_state.update({_FORM: st.session_state.get(_FORM, 0) + 1, "author": order.author})


def _carry_out(visit: PageContext, order: PendingControl) -> int:
    """The right is checked again, since it may have ended while the order waited."""
    user = session.principal()
    if (may := user.with_any("operate")) is None:
        raise BadInput("you do not hold the right to operate controls")
    target = resolve_target(visit.reader.ledger, order.selection)
    with admin_transaction(visit.reader.ledger, user.author or order.author, viewer=may) as desk:
        if order.action == "on":
            return desk.switch_on(order.switch, order.reason)
        if order.action == "flush":
            return desk.flush(target.engine, order.reason)
        return (desk.purge if order.action == "purge" else desk.switch_off)(target, order.reason)


VIEW = View("controls", "Kill switches", "Engineering", draw, order=20)
