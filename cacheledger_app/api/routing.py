"""What the routes share: the caller, strict request bodies, and actions that take an Idempotency-Key."""

import json
import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from cacheledger.core.errors import Forbidden
from cacheledger_app.api.bodies import JSON, media_type
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.idempotency import KEEP_HOURS, IdempotentAction
from ledger.services.transaction import MAX_NAME_LENGTH, MAX_REASON_LENGTH

MAX_NUMBER = 2**40 - 1
NO_NUL = r"^[^\x00]*$"
BINARY = "application/octet-stream"
_KEY_HEADER = "Idempotency-Key"
_KEY_PATTERN = r"^[!-~]{16,255}$"

ShortText = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=NO_NUL)]
LongText = Annotated[str, Field(min_length=1, max_length=MAX_REASON_LENGTH, pattern=NO_NUL)]
EntryId = Annotated[int, Path(ge=0, le=MAX_NUMBER)]
PathName = Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


class RequestBody(BaseModel):
    """An unknown key is refused, since a misspelt filter or target would otherwise match everything."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @field_validator("*", mode="before")
    @classmethod
    def _whole_numbers(cls, sent: object) -> object:
        """To JSON Schema, 3.0 is an integer."""
        if isinstance(sent, list):
            return [cls._whole_numbers(each) for each in sent]
        return int(sent) if isinstance(sent, float) and sent.is_integer() else sent


class ReasonBody(RequestBody):
    reason: LongText = Field(description="Why. It is recorded in the admin log.")


class Recorded(BaseModel):
    entry: int = Field(description="The action's index in the admin log, which is also its id.")


class RecordedControl(Recorded):
    """It is recorded. The report `control` says whether the engines have carried it out."""

    publish_error: str | None = Field(description="Why it is not sent to engines yet. A consumer retries.")


async def _ledger(request: Request) -> Ledger:
    ledger: Ledger = request.app.state.ledger
    return ledger


async def _principal(request: Request) -> Principal:
    principal: Principal = request.state.principal
    return principal


async def _person(request: Request) -> Principal:
    """A provider's JWT with no identity may be anyone's under another name, so it is no second person."""
    principal = await _principal(request)
    if principal.grantee is not None and principal.grantee.user is None:
        raise Forbidden("this needs a token that says who you are, in the access file's identity_claim")
    return principal


ServedLedger = Annotated[Ledger, Depends(_ledger)]
CallingPrincipal = Annotated[Principal, Depends(_principal)]
CallingPerson = Annotated[Principal, Depends(_person)]


def attachment(name: str) -> dict[str, str]:
    """The header that gives a file its name."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return {"Content-Disposition": f'attachment; filename="{safe}"'}


def binary_content(*kinds: str) -> dict[str, Any]:
    """The OpenAPI description of a body or response that is a file."""
    return {"content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in kinds}}


class StrictRoute(APIRoute):
    """Refuses a query parameter that it does not declare, and a body of another type than its own."""

    def get_route_handler(self) -> _RouteHandler:
        handler = super().get_route_handler()
        accepted = [*(self.openapi_extra or {}).get("requestBody", {}).get("content", [JSON])]
        declared = {each.alias for each in self.dependant.query_params}

        async def check_and_handle(request: Request) -> Response:
            given = request.query_params
            if given.keys() - declared or len(given.multi_items()) > len(given):
                raise HTTPException(
                    400, f"the query may hold, once: {', '.join(sorted(declared)) or 'nothing'}"
                )
            if await request.body() and media_type(request) not in accepted:
                raise HTTPException(415, f"send the body with Content-Type: {' or '.join(accepted)}")
            return await handler(request)

        return check_and_handle


class ActionRoute(StrictRoute):
    """Answers a repeat of a request, known by its Idempotency-Key, without acting again."""

    def get_route_handler(self) -> _RouteHandler:
        handler = super().get_route_handler()

        async def handle_once(request: Request) -> Response:
            key = request.headers.get(_KEY_HEADER, "")
            if not re.fullmatch(_KEY_PATTERN, key):  # The handler refuses one that is malformed.
                return await handler(request)
            asked = f"{request.scope['path']}?{request.query_params}\n".encode() + await request.body()
            action = IdempotentAction(request.app.state.ledger, request.state.principal, key, asked)
            if (earlier := await run_in_threadpool(action.begin)) is not None:
                return Response(earlier, headers={"Idempotent-Replayed": "true"}, media_type=JSON)
            try:
                response = await handler(request)
            except Exception as error:
                await run_in_threadpool(action.abandon, error)
                raise
            await run_in_threadpool(action.finish, _without_secret(bytes(response.body)))
            return response

        return handle_once


def query_router(tag: str) -> APIRouter:
    """For routes that change nothing, or that can be repeated with no further effect."""
    return APIRouter(prefix="/v1", tags=[tag], route_class=StrictRoute)


def action_router(tag: str) -> APIRouter:
    """For actions. Each answers in JSON, with any new credential under the key `secret`."""
    return APIRouter(prefix="/v1", tags=[tag], route_class=ActionRoute, dependencies=[Depends(_validate_key)])


async def _validate_key(
    key: Annotated[
        str | None,
        Header(
            alias=_KEY_HEADER,
            pattern=_KEY_PATTERN,
            description=f"A random text, such as a UUID. For {KEEP_HOURS} hours, the same request with the "
            "same key gets the first answer, and has no further effect.",
        ),
    ] = None,
) -> None:
    """Declares the header, so that the framework documents and validates it."""


def _without_secret(body: bytes) -> bytes:
    answer = json.loads(body)
    return json.dumps(answer | {"secret": None}).encode() if "secret" in answer else body
