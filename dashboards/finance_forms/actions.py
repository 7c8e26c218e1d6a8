"""What the Finance pages' actions share: who may take them, their upload field, and their outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import streamlit as st

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards.access import session
from dashboards.components import markup
from dashboards.components.author import ask_author
from dashboards.components.page_context import PageContext
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from ingest.importers.uploads import MAX_UPLOAD_BYTES
from ledger.access import Principal
from ledger.services.transaction import validate_author

_OUTCOME, _PAGE = "finance-outcome", "finance-outcome-page"


@dataclass(frozen=True, eq=False)
class FinancePreview:
    """It is compared by identity, so a click confirms only the preview that was on the screen."""

    question: str
    details: Sequence[str]
    record: Callable[[Principal], Sequence[str]] | None
    """Takes the action, and returns sentences on what it did. None if there is nothing to confirm."""
    draw: Callable[[PageContext], None] | None = None
    """Draws more of the preview, under the buttons."""


FinanceForm = ReviewedForm[FinancePreview]


def may_act(context: PageContext, doing: str) -> bool:
    """Says why not, to someone whose right covers only some entities."""
    allowed = context.principal.has_right("finance", None)
    if not allowed:
        markup.remark(f"{doing} concerns every entity, so it needs the finance right over all of them.")
    return allowed


def ask_files(label: str, key: str) -> list[tuple[str, bytes]]:
    """Returns each file's name and content. Streamlit keeps them in memory only."""
    limit = MAX_UPLOAD_BYTES // 10**6
    files = st.file_uploader(label, accept_multiple_files=True, key=key, max_upload_size=limit)
    markup.remark(f"JSON, CSV or Excel, plain or gzip, up to {limit} MB in all. The files are not kept.")
    return [(each.name, each.getvalue()) for each in files]


def draw_preview_and_confirm(
    context: PageContext,
    form: FinanceForm,
    preview: Callable[[Principal], FinancePreview],
    confirm_label: str,
    label: str = "Preview",
) -> None:
    """Draws the end of a form: the author, the button, and then the preview or the refusal."""

    def review(_exact: bool) -> ReviewedAction[FinancePreview] | None:
        st.session_state.pop(_OUTCOME, None)
        validate_author(author)
        with st.spinner("Working it out"):
            shown = preview(session.principal(author))
        if shown.record is None:
            _keep_outcome("info", [shown.question, *shown.details])
            return None
        return ReviewedAction(shown, shown.question, shown.details)

    with st.container(horizontal=True, vertical_alignment="bottom", key=form.key("submit-row")):
        author = ask_author(context.principal)
        form.submit(label, review)
    with st.container(key=form.key("outcome")):
        reviewed = form.draw_outcome(context, review, confirm_label, partial(_confirm, form, author))
        if reviewed and reviewed.action.draw:
            reviewed.action.draw(context)


def draw_last_outcome(page: str) -> None:
    """Says what the last action on this page did. That outlasts a redraw, and ends with the next preview."""
    if st.session_state.get(_PAGE) != page:
        st.session_state[_PAGE] = page
        st.session_state.pop(_OUTCOME, None)
    if _OUTCOME in st.session_state:
        tone, (headline, *details) = st.session_state[_OUTCOME]
        markup.notice(tone, headline, details)
    else:
        st.empty()


def _keep_outcome(tone: markup.Tone, sentences: Sequence[str]) -> None:
    st.session_state[_OUTCOME] = tone, sentences


def _confirm(form: FinanceForm, author: str, shown: FinancePreview) -> None:
    try:
        _keep_outcome("good", shown.record(session.principal(author)) if shown.record else ())
    except (BadInput, CheckFailed, Unavailable) as error:
        text, details = markup.refusal(error)
        _keep_outcome("bad", [text, *details])
    else:
        form.empty()
