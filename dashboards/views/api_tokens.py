"""The API tokens page: which programs may use the HTTP API, and the forms that issue and revoke a token."""

from collections.abc import Mapping
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import markup
from dashboards.components.author import ask_author
from dashboards.components.page_context import PageContext
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.access import RIGHTS, Right
from ledger.reports.api_tokens import ACTIVE
from ledger.services import api_tokens
from ledger.services.api_tokens import TokenRequest
from ledger.services.transaction import validate_author, validate_reason

_RIGHTS: dict[Right, str] = {
    "compliance": "Compliance",
    "finance": "Finance",
    "engineering": "Engineering",
    "operate": "Operate (pause reuse, purge, manage keys)",
}
_ALL = "\0all"
_OUTCOME_KEY = "api-token-outcome"


class _TokenRevocation(NamedTuple):
    token: int
    reason: str


class _TokenOutcome(NamedTuple):
    tone: markup.Tone
    text: str
    secret: str | None = None


def draw(context: PageContext) -> None:
    markup.remark(
        "A token lets a program read reports and take actions here without signing in. What it does is "
        "recorded under the name of the person who issued it."
    )
    table = context.report("api-tokens").table("tokens")
    with st.container(key="api-token-result"):
        if outcome := st.session_state.get(_OUTCOME_KEY):
            _draw_outcome(outcome)
    draw_table(context, table)
    if context.principal.with_any("operate") is None:
        markup.remark("Issuing or revoking a token needs the right to operate.")
        return
    markup.heading("Issue or revoke a token")
    with st.container(border=True, key="api-token-form"):
        chosen = ReviewedForm[object]("api-token").choose_action({"issue": "Issue", "revoke": "Revoke"})
        if chosen == "issue":
            _draw_issue_form(context)
        else:
            active = [row for row in table.rows if row["status"] == ACTIVE]
            _draw_revoke_form(
                context, {str(row["id"]): f"{row['name']} (number {row['id']})" for row in active}
            )


def _draw_outcome(outcome: _TokenOutcome) -> None:
    markup.notice(outcome.tone, outcome.text)
    if outcome.secret:
        st.code(outcome.secret, None, wrap_lines=True)
        st.button("I have copied it", on_click=lambda: st.session_state.pop(_OUTCOME_KEY, None))


def _draw_issue_form(context: PageContext) -> None:
    form, ledger = ReviewedForm[TokenRequest]("api-token-issue"), context.reader.ledger
    everyone = {_ALL: "All entities"} if context.principal.has_right("operate", None) else {}
    options = everyone | context.entity_options()
    with st.container(horizontal=True):
        name = st.text_input("Name of the token", key=form.key("name"), placeholder="Month-end export")
        days = st.number_input(
            "Days until it expires", 1, api_tokens.MAX_DAYS, api_tokens.DEFAULT_DAYS, key=form.key("days")
        )
    with st.container(horizontal=True):
        held = [right for right in RIGHTS if right in context.principal.rights]
        rights = st.multiselect("Rights", held, format_func=_RIGHTS.__getitem__, key=form.key("rights"))
        entities = st.multiselect("Covers", options, format_func=options.__getitem__, key=form.key("covers"))
    author = ask_author(context.principal)

    def review(_: bool) -> ReviewedAction[TokenRequest]:
        if _ALL in entities and len(entities) > 1:
            raise BadInput("choose All entities alone, or else only the entities that it covers")
        asked = TokenRequest(name, tuple(rights), None if _ALL in entities else tuple(entities), days)
        request = api_tokens.check_token(ledger, session.principal(author), asked)
        details = [
            f"Rights: {', '.join(_RIGHTS[each] for each in request.rights)}.",
            f"Covers: {'; '.join(options[each] for each in entities)}.",
            f"Anyone who has it can use it for {days} {'day' if days == 1 else 'days'}, or until revoked.",
        ]
        return ReviewedAction(request, f"Issue the token {request.name}?", details)

    def confirm(request: TokenRequest) -> None:
        try:
            issued = api_tokens.issue_token(ledger, session.principal(author), request)
        except BadInput as error:
            st.session_state[_OUTCOME_KEY] = _TokenOutcome("warning", markup.sentence(str(error)))
            return
        text = f"Token {issued.entry} is issued. Copy it now: it cannot be shown again."
        st.session_state[_OUTCOME_KEY] = _TokenOutcome("good", text, issued.secret)
        form.empty()

    form.submit("Review", review)
    form.draw_outcome(context, review, "Issue the token", confirm)


def _draw_revoke_form(context: PageContext, active: Mapping[str, str]) -> None:
    form = ReviewedForm[_TokenRevocation]("api-token-revoke")
    token = form.choose_id("Token", active, "Choose an active token", other=False)
    reason = st.text_input("Reason", key=form.key("reason"))
    author = ask_author(context.principal)

    def review(_: bool) -> ReviewedAction[_TokenRevocation]:
        if token is None:
            raise BadInput("choose the token to revoke")
        validate_author(author)
        action = _TokenRevocation(int(token), validate_reason(reason))
        details = ["Any program that uses it is refused from then on. This cannot be undone."]
        return ReviewedAction(action, f"Revoke the token {active[token]}?", details)

    def confirm(action: _TokenRevocation) -> None:
        try:
            api_tokens.revoke_token(context.reader.ledger, session.principal(author), *action)
        except BadInput as error:
            st.session_state[_OUTCOME_KEY] = _TokenOutcome("warning", markup.sentence(str(error)))
            return
        st.session_state[_OUTCOME_KEY] = _TokenOutcome("good", f"Token {action.token} is revoked.")
        form.empty()

    form.submit("Review", review)
    form.draw_outcome(context, review, "Revoke the token", confirm)


VIEW = View("api-tokens", "API tokens", "Compliance", draw, reports=("api-tokens",), needs_events=False)
