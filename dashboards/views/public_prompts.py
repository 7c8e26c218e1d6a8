"""The Public prompts page: the texts that every entity may share, and the candidates for that."""

from functools import partial
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import markup
from dashboards.components.action_outcome import ActionOutcome, OutcomeMessage, sent_to_engines
from dashboards.components.author import ask_author
from dashboards.components.layout import draw_tabs, pluralize, visible_columns
from dashboards.components.on_demand import is_small_ledger, run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_notes, draw_report
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.services import public_prompts
from ledger.services.transaction import validate_author, validate_reason

_ACTIONS = {"approve": "Approve a prompt", "withdraw": "Withdraw an approval"}
_SEARCH = "Look for prompts that several entities send. It takes a few seconds."
_EXCERPT_CHARACTERS = 300


class _PendingPrompt(NamedTuple):
    author: str
    reason: str
    name: str
    content: str | None
    """None for a withdrawal."""


_FORM = ReviewedForm[_PendingPrompt]("public-prompt")
_OUTCOME = ActionOutcome("public-prompt")


def draw(context: PageContext) -> None:
    markup.remark(
        "All entities share the cache of a text that is approved here as public. Approve only what anyone "
        "may read, such as standard instructions."
    )
    if draw_tabs("Section", "tab", {"approved": "Approved", "candidates": "Candidates"}) == "candidates":
        _draw_candidates(context)
        return
    with st.container(border=True, key="public-prompt-panel"):
        if context.principal.has_right("compliance", None):
            _draw_form(context)
        else:
            markup.remark("Approving or withdrawing a prompt needs the compliance right for all entities.")
    load = context.page_loader("public-prompts")
    report = load(context.reader, requested_page("prompts"))
    table = report.table("prompts")
    draw_table(context, table, keys=visible_columns(table, "author", "reason", "removed_ms"), ask=load)
    draw_notes(report)


def _draw_candidates(context: PageContext) -> None:
    context.controls = st.container(horizontal=True)
    filters = context.filters(zone=False)
    run = partial(context.report, "public-prompt-candidates", filters=filters)
    if report := run() if is_small_ledger(context) else run_on_demand(context, filters, _SEARCH, run):
        draw_report(context, report)


def _draw_form(context: PageContext) -> None:
    action = _FORM.choose_action(_ACTIONS, _OUTCOME.clear)
    text, file = "", None
    with st.container(key=f"public-prompt-{action}"):
        if action == "approve":
            name = st.text_input("Name of the prompt", key=_FORM.key("name"), width=420)
            text = st.text_area("Exact text", key=_FORM.key("text"), help="Or a set of tools, in JSON.")
            megabytes = public_prompts.MAX_PROMPT_BYTES // 2**20
            upload = st.file_uploader("Or a text file", key=_FORM.key("file"), max_upload_size=megabytes)
            file = upload.getvalue() if upload else None
        else:
            names = public_prompts.approved_names(context.reader.ledger, session.principal())
            name = _FORM.choose_id("Prompt", {each: each for each in names}, "Choose one", other=False) or ""
    with st.container(horizontal=True, key="public-prompt-reason"):
        author, reason = ask_author(context.principal), st.text_input("Reason", key=_FORM.key("reason"))

    def review(_: bool) -> ReviewedAction[_PendingPrompt]:
        _OUTCOME.clear()
        content = _content(text, file) if action == "approve" else None
        return _review(context, _PendingPrompt(author, reason, name, content))

    _FORM.submit("Review", review)
    label = "Approve as public" if action == "approve" else "Withdraw the approval"
    _FORM.draw_outcome(context, review, label, _OUTCOME.of(partial(_confirm, context)))
    _OUTCOME.draw()


def _content(text: str, file: bytes | None) -> str:
    if bool(text.strip()) == (file is not None):
        raise BadInput("paste the text or choose a file, one of the two")
    try:
        return text if file is None else file.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("the file is not plain text; save it as UTF-8, or paste its text") from None


def _review(context: PageContext, pending: _PendingPrompt) -> ReviewedAction[_PendingPrompt]:
    principal, content = session.principal(pending.author), pending.content
    if content is None:
        if not pending.name:
            raise BadInput("choose the prompt")
        question = f"Withdraw the approval of {pending.name}?"
        details = ["New requests will treat it as private again, so each entity caches its own copy."]
    else:
        approval = public_prompts.check_public_prompt(context.reader.ledger, principal, pending.name, content)
        question = f"Approve {approval.name} as public, for every entity?"
        size = pluralize(approval.length, "tool" if approval.tools else "character")
        shown = " ".join(content.split())
        if len(shown) > 2 * _EXCERPT_CHARACTERS:
            shown = f"{shown[:_EXCERPT_CHARACTERS]} […] {shown[-_EXCERPT_CHARACTERS:]}"
        details = [
            f"It is a set of {size}: {shown}"
            if approval.tools
            else f"It has {size} besides spaces: “{shown}”",
            "Anyone who can send a request will be able to tell that someone else has sent this too.",
            "The ledger keeps its name and a fingerprint, but not the text, so keep your own copy.",
        ]
    recorded = f"Recorded as {validate_author(principal.author)}: {validate_reason(pending.reason)}"
    return ReviewedAction(pending, question, [*details, recorded])


def _confirm(context: PageContext, pending: _PendingPrompt) -> OutcomeMessage:
    ledger, principal, reason = context.reader.ledger, session.principal(pending.author), pending.reason
    if pending.content is None:
        error = public_prompts.remove_public_prompt(ledger, principal, pending.name, reason).publish_error
        done = f"The approval of {pending.name} is withdrawn."
    else:
        approval = public_prompts.approve_public_prompt(
            ledger, principal, pending.name, pending.content, reason
        )
        error = approval.publish_error
        done = (
            f"The prompt {approval.action.name} {'is' if approval.new else 'was already'} approved as public."
        )
    _FORM.empty()
    return sent_to_engines(ledger, done, error)


VIEW = View(
    "public-prompts",
    "Public prompts",
    "Compliance",
    draw,
    order=76,
    reports=("public-prompts", "public-prompt-candidates"),
    needs_events=False,
)
