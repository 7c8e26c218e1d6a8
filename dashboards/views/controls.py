"""Kill switches and purges: order one, confirm it, and watch each engine answer."""

import getpass
from dataclasses import asdict
from typing import NamedTuple

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.controls.acting import acting, checked_author, checked_reason
from ledger.controls.targeting import SEGMENT_TYPES, Selection, can_name_people, target_of
from ledger.core.errors import BadInput
from ledger.reports.controls import control, controls
from ledger.reports.shape import Report

_ORDER = "controls-order"
_ACTIONS = {"off": "Switch reuse off", "purge": "Purge", "flush": "Flush", "on": "Switch reuse back on"}
_EFFECTS = {
    "off": "Nothing is reused or stored from the first segment that matches, until you switch it back on. "
    "Requests are still served, more slowly and at a higher cost.",
    "purge": "What is cached becomes unreachable, and is then evicted. This cannot be undone.",
    "flush": "The whole cache is emptied, for every entity. This cannot be undone.",
    "on": "What was cached before the switch can be reused again, unless you purge it first.",
}


class Order(NamedTuple):
    """Awaiting confirmation. It lives in the session and never in the URL, since it may name a person."""

    action: str
    selection: Selection
    words: str
    author: str
    reason: str
    switch: int = 0


def draw(visit: Visit) -> None:
    report = controls(visit.reader, page_of("purges"))
    draw_coverage(report.coverage)
    draw_figures(visit, report.figures)
    if visit.reader.viewer.entities is None:
        if _ORDER in st.session_state:
            _confirm(visit, st.session_state[_ORDER])
        else:
            _ask(visit, report)
    chosen = url.number("control")
    one = [] if chosen is None else [control(visit.reader, chosen)]
    for each in one:
        draw_table(visit, each.table("replicas"), title=f"{each.title}: {each.value('target')}")
        for note in each.notes:
            markup.notice("info", note)
    for table in report.tables:
        draw_table(visit, table, ask=controls)
    draw_notes(report, *one, notes=())


def _ask(visit: Visit, report: Report) -> None:
    off = {row["control"]: row["target"] for row in report.table("switches").rows}
    actions = [key for key in _ACTIONS if off or key != "on"]
    with st.container(border=True):
        action = st.radio("Action", actions, format_func=_ACTIONS.__getitem__, horizontal=True, key="action")
        with st.form("order", border=False, enter_to_submit=False):
            selection, switch = Selection(), 0
            with st.container(horizontal=True):
                if action == "on":
                    switch = st.selectbox("Switch", off, format_func=lambda each: f"{each}: {off[each]}")
                else:
                    selection = _selection(visit, report, action)
            with st.container(horizontal=True, vertical_alignment="bottom"):
                author = st.text_input("Your name", getpass.getuser(), key="author", width=200)
                reason = st.text_input("Reason", key="reason")
                submitted = st.form_submit_button("Review")
        if not submitted:
            return
        try:
            target_of(visit.reader.ledger, selection)
            words = f"{switch}: {off[switch]}" if action == "on" else _words(visit, selection)
            order = Order(action, selection, words, checked_author(author), checked_reason(reason), switch)
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))
            return
    st.session_state[_ORDER] = order
    st.rerun()


def _selection(visit: Visit, report: Report, action: str) -> Selection:
    def choose(label: str, options: dict[str, str], new: bool = True) -> str | None:
        return st.selectbox(
            label,
            options,
            None,
            lambda each: options.get(each, each),
            key=label,
            placeholder="Any",
            accept_new_options=new,
        )

    def typed(label: str) -> str | None:
        return st.text_input(label, key=label, placeholder="Any").strip() or None

    heard = {row["engine"]: row["engine"] for row in report.table("engines").rows}
    engine = choose("Engine", heard | visit.engines)
    if action == "flush":
        return Selection(engine)
    models = visit.reader.rows("SELECT DISTINCT model FROM starts ORDER BY model")
    model = choose("Model", {row["model"]: row["model"] for row in models})
    entity, project = choose("Entity", visit.entities), typed("Project id")
    type = choose(
        "Segment type", {each: each.replace("_", " ").capitalize() for each in SEGMENT_TYPES}, False
    )
    if action != "purge" or not can_name_people(visit.reader.ledger):
        return Selection(engine, model, entity, project, type)
    with st.container(horizontal=True, width=2000):  # A row of their own.
        named = typed("Person id"), typed("Conversation id"), typed("Document id")
    return Selection(engine, model, entity, project, type, *named)


def _words(visit: Visit, selection: Selection) -> str:
    given = asdict(selection) | {"entity": visit.entities.get(selection.entity or "", selection.entity)}
    return (
        ", ".join(f"{name} {value}" for name, value in given.items() if value)
        or "everything, on every engine"
    )


def _confirm(visit: Visit, order: Order) -> None:
    with st.container(border=True):
        details = [_EFFECTS[order.action], f"Recorded as {order.author}: {order.reason}"]
        markup.notice("warning", f"{_ACTIONS[order.action]}: {order.words}?", details)
        with st.container(horizontal=True):
            confirmed = st.button("Confirm", type="primary")
            cancelled = st.button("Cancel")
        if not (confirmed or cancelled):
            return
        try:
            if confirmed:
                url.put("control", str(_carry_out(visit, order)))
        except BadInput as error:
            markup.notice("bad", markup.sentence(str(error)))
            return
    st.session_state.pop(_ORDER, None)
    st.rerun()


def _carry_out(visit: Visit, order: Order) -> int:
    target = target_of(visit.reader.ledger, order.selection)
    with acting(visit.reader.ledger, order.author) as desk:
        if order.action == "on":
            return desk.switch_on(order.switch, order.reason)
        if order.action == "flush":
            return desk.flush(target.engine, order.reason)
        return (desk.purge if order.action == "purge" else desk.switch_off)(target, order.reason)


VIEW = View("controls", "Kill switches", "Engineering", draw, order=20)
