"""Formats a refusal as each of SGLang's routes formats its own errors."""

from typing import Any

from cacheledger.engine.faults import RequestRefused
from cacheledger.engine.frontend.refusals import RefusalMiddleware


def install_refusal_middleware(app: Any) -> None:
    """Adds it as the innermost middleware, so that CORS and metrics see refusals."""
    from starlette.middleware import Middleware

    app.user_middleware.append(Middleware(RefusalMiddleware, _error_response))


async def _error_response(scope: dict[str, Any], refusal: RequestRefused) -> Any:
    from fastapi import HTTPException, Request
    from fastapi.responses import JSONResponse

    path, message = getattr(scope.get("route"), "path", ""), str(refusal)
    if path.startswith("/api/"):
        return JSONResponse({"error": message}, refusal.status_code)
    if not path.startswith("/v1/") and path != "/invocations":
        return JSONResponse({"error": {"message": message}}, refusal.status_code)
    handler = scope["app"].exception_handlers[HTTPException]
    return await handler(Request(scope), HTTPException(refusal.status_code, message))
