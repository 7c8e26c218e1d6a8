"""Formats a refusal as each of SGLang's routes formats its own errors."""

from typing import Any

from cacheledger.engine.faults import RequestRefused
from cacheledger.engine.frontend.refusals import (
    RefusalMiddleware,
    add_innermost_middleware,
    openai_error_response,
)


def install_refusal_middleware(app: Any) -> None:
    add_innermost_middleware(app, RefusalMiddleware, _error_response)


async def _error_response(scope: dict[str, Any], refusal: RequestRefused) -> Any:
    from fastapi.responses import JSONResponse

    path, message = getattr(scope.get("route"), "path", ""), str(refusal)
    if path.startswith("/api/"):
        return JSONResponse({"error": message}, refusal.status_code)
    if not path.startswith("/v1/") and path != "/invocations":
        return JSONResponse({"error": {"message": message}}, refusal.status_code)
    return await openai_error_response(scope, refusal)
