"""The API keys page: the keys by which engines know who is calling, and the forms that create and revoke."""

from functools import partial
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import markup
from dashboards.components.action_outcome import ActionOutcome, OutcomeMessage, sent_to_engines
from dashboards.components.author import ask_author
from dashboards.components.layout import visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_figures, draw_notes
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.access import Viewer
from ledger.reports.menus import targetable_entities
from ledger.services.api_keys import (
    ApiKeyRequest,
    check_api_key,
    create_api_key,
    revocable_api_keys,
    revoke_api_key,
)
from ledger.services.transaction import validate_author, validate_reason

_SECRET = "api-key-secret"
_ACTIONS = {
    "entity": "Create a key for an entity",
    "gateway": "Create a key for a gateway",
    "revoke": "Revoke a key",
}


class _PendingKey(NamedTuple):
    author: str
    request: ApiKeyRequest | None = None
    revoked: str = ""
    reason: str = ""


_FORM = ReviewedForm[_PendingKey]("api-key")
_OUTCOME = ActionOutcome("api-key")


def draw(context: PageContext) -> None:
    markup.remark("An application sends its key with each request, which tells the engine whose data it is.")
    load = context.page_loader("api-keys")
    report = load(context.reader, requested_page("keys"))
    draw_figures(context, report.figures, behind="#keys-rows")
    with st.container(border=True, key="api-key-panel"):
        if secret := st.session_state.get(_SECRET):
            _OUTCOME.draw()
            st.code(secret, None, wrap_lines=True)
            st.button("I have copied it", type="primary", on_click=_forget_secret)
        elif operable := context.principal.with_any("operate"):
            _draw_form(context, operable)
        else:
            markup.remark("You can see the keys. To create or revoke one, ask for the right to operate.")
    table = report.table("keys")
    draw_table(context, table, keys=visible_columns(table, "project", "gateway", "revoked_ms"), ask=load)
    draw_notes(report)


def _forget_secret() -> None:
    st.session_state.pop(_SECRET, None)
    _OUTCOME.clear()


def _draw_form(context: PageContext, operable: Viewer) -> None:
    offered = {key: label for key, label in _ACTIONS.items() if key != "gateway" or operable.entities is None}
    action = _FORM.choose_action(offered, _OUTCOME.clear)
    with st.container(horizontal=True, key=f"api-key-{action}"):
        if action == "revoke":
            keys = _key_options(context)
            key = _FORM.choose_id("Key", keys, "Choose an active key", other=False)
            reason = st.text_input("Reason", key=_FORM.key("reason"))
        else:
            request = _draw_request(context, action, operable)
        author = ask_author(context.principal)
    if action == "revoke":
        review = partial(_review_revocation, _PendingKey(author, None, key or "", reason), keys)
    else:
        review = partial(_review_creation, context, author, request)
    _FORM.submit("Review", review)
    label = "Revoke the key" if action == "revoke" else "Create the key"
    _FORM.draw_outcome(context, review, label, _OUTCOME.of(partial(_confirm, context)))
    _OUTCOME.draw()


def _draw_request(context: PageContext, action: str, operable: Viewer) -> ApiKeyRequest:
    def typed(label: str, placeholder: str) -> str | None:
        return st.text_input(label, key=_FORM.key(label), placeholder=placeholder).strip() or None

    if action == "gateway":
        listed = context.reader.policies.newest.policy.gateways
        gateway = _FORM.choose_id("Gateway", {each: each for each in listed}, "Choose one")
        return ApiKeyRequest(gateway=gateway, name=typed("Name of the key", "Optional"))
    entities = targetable_entities(context.reader, context.entities, operable)
    entity = _FORM.choose_id("Entity", entities, "Choose one", other=operable.entities is None)
    return ApiKeyRequest(entity, typed("Project", "Optional"), None, typed("Name of the key", "Optional"))


def _owner(context: PageContext, entity: str | None, project: str | None, gateway: str | None) -> str:
    owner = context.entities.get(entity, entity) if entity else f"the gateway {gateway}"
    return f"{owner}, project {project}" if project else owner


def _key_options(context: PageContext) -> dict[str, str]:
    return {
        str(
            entry
        ): f"{entry}: {key.name or 'no name'}, for {_owner(context, key.entity, key.project, key.gateway)}"
        for entry, key in revocable_api_keys(context.reader.ledger, session.principal()).items()
    }


def _review_creation(
    context: PageContext, author: str, asked: ApiKeyRequest, exact: bool
) -> ReviewedAction[_PendingKey]:
    _OUTCOME.clear()
    if asked.entity is None and asked.gateway is None:
        raise BadInput("choose whom the key is for")
    principal = session.principal(author)
    request, warning = check_api_key(context.reader.ledger, principal, asked, exact=exact)
    reach = "any entity that the policy allows the gateway" if request.gateway else "this entity"
    details = [
        f"Whoever holds it can send requests as {reach}, until it is revoked. It is shown only once.",
        *([markup.sentence(warning)] if warning else []),
        f"Recorded as {validate_author(principal.author)}.",
    ]
    question = f"Create a key for {_owner(context, request.entity, request.project, request.gateway)}?"
    return ReviewedAction(_PendingKey(author, request), question, details)


def _review_revocation(pending: _PendingKey, keys: dict[str, str], _: bool) -> ReviewedAction[_PendingKey]:
    _OUTCOME.clear()
    if pending.revoked not in keys:
        raise BadInput("choose the key to revoke")
    author = validate_author(session.principal(pending.author).author)
    details = [
        "Requests that carry it will count as nobody's. This cannot be undone.",
        "What it has already cached stays until it is purged.",
        f"Recorded as {author}: {validate_reason(pending.reason)}",
    ]
    return ReviewedAction(pending, f"Revoke key {keys[pending.revoked]}?", details)


def _confirm(context: PageContext, pending: _PendingKey) -> OutcomeMessage:
    ledger, principal = context.reader.ledger, session.principal(pending.author)
    if pending.request is None:
        error = revoke_api_key(ledger, principal, pending.revoked, pending.reason).publish_error
        done = f"Key {pending.revoked} is revoked."
    else:
        created = create_api_key(ledger, principal, **pending.request._asdict(), exact=True)
        st.session_state[_SECRET], error = created.key, created.publish_error
        done = f"Key {created.entry} is created. Copy it now: it cannot be shown again."
    _FORM.empty()
    return sent_to_engines(ledger, done, error)


VIEW = View("api-keys", "API keys", "Compliance", draw, order=77, reports=("api-keys",), needs_events=False)
