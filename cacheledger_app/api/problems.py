"""Every error as RFC 9457 problem details."""

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from cacheledger.core.errors import MAX_MESSAGE_CHARS, BadInput, CheckFailed, Forbidden, NotFound, Unavailable
from cacheledger.core.policy.changes import ApprovalRequired, OutdatedPolicy
from ledger.services.controls.resolver import NearMiss
from ledger.services.idempotency import KeyInUse, KeyReused

MEDIA_TYPE = "application/problem+json"
MEANINGS = {
    400: "The request does not match this document.",
    401: "The token is missing, unknown, expired or revoked.",
    403: "The caller lacks a right, or the request came from a web page.",
    404: "What the request names does not exist, or is beyond the caller's entities.",
    409: "A legal hold, a failed check or a newer policy forbids it, or its Idempotency-Key is in use.",
    413: "The body is too large.",
    415: "The body's type or encoding is not accepted.",
    422: "The request is well formed, but the ledger refuses it. Nothing was changed.",
    429: "Too many requests. Wait for Retry-After seconds.",
    500: "A fault in cacheledger, which is in the server's log.",
    503: "A service that the API needs did not answer. The same request may work later.",
}
_RETRY_AFTER = {"Retry-After": "5"}
_MAX_FIELD_ERRORS = 20
_REFUSALS: tuple[tuple[type[Exception], int, str], ...] = (
    (KeyInUse, 409, "idempotency-key-in-use"),
    (KeyReused, 422, "idempotency-key-reused"),
    (OutdatedPolicy, 409, "outdated-policy"),
    (ApprovalRequired, 403, "approval-required"),
    (Forbidden, 403, "forbidden"),
    (NotFound, 404, "not-found"),
    (BadInput, 422, "refused"),
    (CheckFailed, 409, "check-failed"),
)
_CODES = {
    400: "malformed",
    401: "unauthenticated",
    403: "forbidden",
    404: "not-found",
    405: "method-not-allowed",
    413: "too-large",
    415: "unsupported-media-type",
    429: "rate-limited",
    503: "unavailable",
}
EXPECTED_ERRORS = (HTTPException, RequestValidationError, BadInput, CheckFailed, Unavailable)

logger = logging.getLogger(__name__)


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="A stable name for the kind of problem, such as near-miss.")


def problem_response(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return _response(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, RequestValidationError):  # It never quotes a value, which may be a person's id.
        faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        return _response(400, "; ".join(faults[:_MAX_FIELD_ERRORS]))
    if isinstance(error, NearMiss):
        return _response(404, f'{error.problem}. Correct it, or send "exact": true', "near-miss")
    for kind, status, code in _REFUSALS:
        if isinstance(error, kind):
            return _response(status, str(error), code)
    if isinstance(error, Unavailable):  # Its message names our hosts and folders.
        logger.error("a request could not be served: %s", error)
        return _response(503, MEANINGS[503], headers=_RETRY_AFTER)
    # An exception's message may quote the request, so only its type and place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    logger.error("a request failed with %s, at:\n%s", type(error).__name__, place)
    return _response(500, MEANINGS[500])


def _response(
    status: int, detail: str, code: str | None = None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    problem = ProblemDetails(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail[:MAX_MESSAGE_CHARS].encode(errors="replace").decode(),
        code=code or _CODES.get(status, "internal-error"),
    )
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)
