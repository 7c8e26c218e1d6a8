"""The tab that edits the draft: in forms, or as text."""

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.components import markup, url
from dashboards.components.action_outcome import ActionOutcome, OutcomeMessage
from dashboards.components.layout import draw_tabs
from dashboards.components.page_context import PageContext
from dashboards.views.policy.draft import OpenDraft, draw_discard, draw_outdated, open_draft
from dashboards.views.policy.item_fields import SECTIONS, choose, display_names
from dashboards.views.policy.item_forms import draw_saved, draw_section, save_change
from ledger.reports.compliance.policy_settings import PRESETS
from ledger.services.policy_editing import with_settings

_PARTS = {
    **{str(key): each.title for key, each in SECTIONS.items()},
    "settings": "Approval and settings",
    "text": "Text, for experts",
}


def draw_editor(context: PageContext) -> None:
    if (draft := open_draft(context)) is None:
        return
    with st.container(key="policy-outdated"):
        if draft.is_outdated:
            draw_outdated(draft)
    part = draw_tabs("Part of the policy", "part", _PARTS)
    with st.container(key=f"policy-part-{part}"):
        if part == "text":
            _draw_text(draft)
        elif isinstance(draft.checked, BadInput):
            markup.notice("warning", "Correct the draft's text first, or discard the draft.")
            _draw_text(draft)
        elif part == "settings":
            _draw_settings(draft)
        else:
            draw_section(draft, next(each for each in SECTIONS if each == part))
    if draft.stored.saved_ms:
        with st.container(key="policy-next"):
            st.button("Next: review the draft", on_click=url.set_value, args=("tab", "review"))
            draw_discard(draft)


def _draw_settings(draft: OpenDraft) -> None:
    policy = draft.policy
    with st.form(f"policy-settings-{draft.digest}"):
        approval = st.checkbox(
            "Each change of policy needs a second person's approval",
            policy.require_approval,
            help="This holds for the pages, the command line and the API. Turning it off needs approval too.",
        )
        place = choose(
            "Where the ledger is kept", display_names(policy.jurisdictions), policy.ledger.jurisdiction
        )
        presets = list(PRESETS)
        preset = st.radio(
            "How widely to reuse by default", presets, presets.index(policy.preset), PRESETS.get
        )
        if st.form_submit_button("Save to draft", type="primary"):
            save_change(
                draft,
                lambda text: with_settings(
                    text, require_approval=approval, preset=preset, ledger_place=place
                ),
                "The settings are saved in your draft.",
            )
        else:
            draw_saved(draft)


def _draw_text(draft: OpenDraft) -> None:
    """The text is saved as soon as the field is left, mistakes and all."""
    key, refusal = f"policy-text-{draft.digest}", ActionOutcome(f"policy-text-{draft.digest}")

    def save(field: str) -> OutcomeMessage:
        draft.save(st.session_state[field])
        return OutcomeMessage("info", "It is saved.")

    markup.remark("The same draft, in TOML. It also holds the settings that have no form.")
    if isinstance(draft.checked, BadInput):
        markup.notice("warning", markup.sentence(str(draft.checked)), ["It is saved, but is not valid yet."])
    else:
        markup.notice("good", "The draft is valid.")
    refusal.draw()
    st.text_area("Draft, in TOML", draft.stored.text, 480, key=key, on_change=refusal.of(save), args=(key,))
    st.button("Save to draft", type="primary")  # Its click leaves the field.
