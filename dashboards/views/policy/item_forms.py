"""The list of a draft's places, entities, projects, engines or permissions, and the form for one of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.components import markup
from dashboards.components.markup import tag
from dashboards.views.policy.draft import OpenDraft
from dashboards.views.policy.item_fields import SECTIONS, display_names, draw_fields, item_cells
from ledger.services.policy_editing import NOUNS, PolicyItem, Section, items_of, with_item, without_item

_SAVED = "policy-saved"
_SAVES = "policy-saves"
"""Counts the saves. Widgets' keys include it, so a saved form starts afresh and a refused one stays."""


def draw_section(draft: OpenDraft, section: Section) -> None:
    policy, words, entity = draft.policy, SECTIONS[section], None
    markup.remark(words.about)
    needed = {"projects": policy.entities, "sharing": policy.entities, "transfers": policy.jurisdictions}
    if not needed.get(section, True):
        markup.notice("info", f"Add {'the places' if section == 'transfers' else 'the entities'} first.")
        return
    if section == "projects":
        entities = display_names(policy.entities)
        entity = st.selectbox("Entity", entities, 0, entities.__getitem__, "policy-entity", width=420)
    items = items_of(policy, section, entity)
    _draw_list(words.title, [item_cells(policy, section, key, each) for key, each in items.items()])
    name = f"policy-{section}-{entity}-{st.session_state.get(_SAVES, 0)}"
    options = {"": words.new} | {key: f"Change {label}" for key, label in display_names(items).items()}
    chosen = st.selectbox("Add or change", options, 0, options.__getitem__, f"{name}-item", width=420)
    _draw_form(draft, PolicyItem(section, chosen, entity), items.get(chosen), name)


def save_change(draft: OpenDraft, change: Callable[[str], str], done: str) -> None:
    """Saves the changed text and draws the page again, or draws the refusal where it is called."""
    try:
        draft.save(change(draft.stored.text))
    except BadInput as error:
        st.session_state.pop(_SAVED, None)
        markup.notice("warning", markup.sentence(str(error)))
        return
    st.session_state[_SAVES] = st.session_state.get(_SAVES, 0) + 1
    st.session_state[_SAVED] = st.query_params.get("part"), done
    st.rerun()


def draw_saved(draft: OpenDraft) -> None:
    """Says what was last saved, while the same part is open and the draft has not been discarded."""
    part, done = st.session_state.get(_SAVED, ("", ""))
    if done and part == st.query_params.get("part") and draft.stored.saved_ms:
        markup.notice("good", done)


def _draw_form(draft: OpenDraft, item: PolicyItem, current: Any, name: str) -> None:
    words, noun, is_new = SECTIONS[item.section], NOUNS[item.section], current is None
    with st.form(f"{name}-form-{item.id}"):
        with st.container(horizontal=True):
            typed = st.text_input(words.id_label, item.id, help=words.id_help, disabled=not is_new)
            values = draw_fields(draft.policy, item.section, current)
        with st.container(horizontal=True):
            saved = st.form_submit_button("Save to draft", type="primary")
            removed = not is_new and st.form_submit_button("Remove from draft")
        if saved:
            item = item._replace(id=typed) if is_new else item
            done = f"The {noun} {item.id} is saved in your draft."
            save_change(draft, lambda text: with_item(text, item, values, is_new=is_new), done)
        elif removed:
            done = f"The {noun} {item.id} is removed from your draft."
            save_change(draft, lambda text: without_item(text, item), done)
        else:
            draw_saved(draft)


def _draw_list(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    if not rows:
        markup.remark("The draft has none yet.")
        return
    head = tag("thead", tag("tr", *(tag("th", heading, scope="col") for heading in rows[0])))
    body = tag("tbody", *(tag("tr", *(tag("td", text) for text in row.values())) for row in rows))
    table = tag("table", head, body, aria_label=title)
    markup.show(tag("div", table, css="cl-scroll", style="max-height:24rem"))
