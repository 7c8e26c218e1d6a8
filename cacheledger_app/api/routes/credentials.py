"""The keys that applications send to engines, and the tokens of this API."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from cacheledger.core.times import to_datetime
from cacheledger_app.api.routing import (
    CallingPerson,
    CallingPrincipal,
    EntryId,
    ReasonBody,
    Recorded,
    RecordedControl,
    RequestBody,
    ServedLedger,
    ShortText,
    action_router,
    query_router,
)
from cacheledger_app.api.targets import Exact
from ledger.access import RIGHTS, Right
from ledger.services import api_keys, api_tokens

ROUTERS = actions, queries = action_router("credentials"), query_router("credentials")

Secret = Annotated[str | None, Field(description="It is stored nowhere, so a replayed answer has null.")]


class ApiKeyBody(RequestBody):
    entity: ShortText | None = None
    project: ShortText | None = None
    gateway: ShortText | None = Field(None, description="Instead of an entity: a gateway in the policy.")
    name: ShortText | None = None
    exact: Exact = False


class KeyRevocationBody(ReasonBody):
    key: ShortText = Field(description="The key's id, or the key itself, as after a leak.")


class ApiTokenBody(RequestBody):
    name: ShortText
    rights: list[Right] = Field(min_length=1, max_length=len(RIGHTS))
    entities: Literal["all"] | Annotated[list[ShortText], Field(min_length=1, max_length=100)]
    days: int = Field(api_tokens.DEFAULT_DAYS, ge=1, le=api_tokens.MAX_DAYS)


class RecordedApiKey(RecordedControl):
    secret: Secret
    warning: str | None


class RecordedApiToken(Recorded):
    secret: Secret
    expires: datetime


class CallerRights(BaseModel):
    author: str
    rights: dict[str, Literal["all"] | list[str]] = Field(description="The entities of each right held.")


@queries.get("/caller")
def show_caller(principal: CallingPrincipal) -> CallerRights:
    """The name under which the caller's actions are recorded, and the rights that they hold now."""
    limits = {right: viewer.entities for right, viewer in principal.rights.items()}
    return CallerRights(
        author=principal.author,
        rights={right: "all" if limit is None else sorted(limit) for right, limit in limits.items()},
    )


@actions.post("/api-keys")
def create_api_key(ledger: ServedLedger, principal: CallingPrincipal, body: ApiKeyBody) -> RecordedApiKey:
    """Create the key with which an application or a gateway identifies itself to engines."""
    entry, secret, warning, publish_error = api_keys.create_api_key(ledger, principal, **body.model_dump())
    return RecordedApiKey(entry=entry, secret=secret, warning=warning, publish_error=publish_error)


@actions.post("/api-keys/revoke")
def revoke_api_key(
    ledger: ServedLedger, principal: CallingPrincipal, body: KeyRevocationBody
) -> RecordedControl:
    """Revoke a key for good. What it has cached stays until it is purged."""
    return RecordedControl(**api_keys.revoke_api_key(ledger, principal, body.key, body.reason)._asdict())


@actions.post("/api-tokens")
def issue_api_token(ledger: ServedLedger, principal: CallingPerson, body: ApiTokenBody) -> RecordedApiToken:
    """Issue a token for this API, with no more rights than the caller's. One of our tokens cannot do this."""
    entities = None if body.entities == "all" else tuple(body.entities)
    request = api_tokens.TokenRequest(body.name, tuple(body.rights), entities, body.days)
    entry, secret, expires_ms = api_tokens.issue_token(ledger, principal, request)
    return RecordedApiToken(entry=entry, secret=secret, expires=to_datetime(expires_ms))


@actions.post("/api-tokens/{token}/revoke")
def revoke_api_token(
    ledger: ServedLedger, principal: CallingPrincipal, token: EntryId, body: ReasonBody
) -> Recorded:
    """Revoke a token for good, from its next request on."""
    return Recorded(entry=api_tokens.revoke_token(ledger, principal, token, body.reason))
