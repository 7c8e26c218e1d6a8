"""Gives a refusal its status and its route's own error form, streamed or not.

Some routes begin a 200 before they tokenise the prompt, and most turn any error into a 400. So a response
is held back until its request has been decided, and is replaced if it was refused.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from cacheledger.engine.faults import RequestRefused
from sglang_hooks.hook_registry import Hook

_Send = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass
class HttpExchange:
    """One HTTP request and its response."""

    scope: dict[str, Any]
    admitted: bool = False
    refusal: RequestRefused | None = None


current_exchange: ContextVar[HttpExchange | None] = ContextVar("cacheledger_exchange", default=None)


def hooks() -> list[Hook]:
    return [Hook("fastapi.applications.FastAPI.build_middleware_stack", before=_install)]


def mark_admitted() -> None:
    if current := current_exchange.get():
        current.admitted = True


def refuse(status: int, message: str) -> RequestRefused:
    """The error to raise. Whatever SGLang makes of it, the caller gets this status and message."""
    refusal = RequestRefused(status, f"cacheledger: {message}")
    if current := current_exchange.get():
        current.refusal = current.refusal or refusal
    return refusal


def _install(app: Any) -> None:
    from starlette.middleware import Middleware

    app.user_middleware.append(
        Middleware(RefusalMiddleware)
    )  # innermost, so that CORS and metrics see refusals


class RefusalMiddleware:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: _Send) -> None:
        if scope["type"] != "http" or scope["method"] not in ("POST", "PUT"):
            await self._app(scope, receive, send)
            return
        current = HttpExchange(scope)
        held: list[dict[str, Any]] = []
        begun = answered = False

        async def answer_refusal() -> None:
            nonlocal answered
            if current.refusal and not begun and not answered:
                answered = True
                await (await _error_response(scope, current.refusal))(scope, receive, send)

        async def send_once_decided(message: dict[str, Any]) -> None:
            nonlocal begun
            if begun:
                await send(message)
            elif current.refusal:
                await answer_refusal()
            else:
                held.append(message)
                if message["type"] != "http.response.start" and (
                    current.admitted or not message.get("more_body")
                ):
                    begun = True
                    while held:
                        await send(held.pop(0))

        token = current_exchange.set(current)
        try:
            await self._app(scope, receive, send_once_decided)
        except Exception:
            if begun or not current.refusal:
                raise
        finally:
            current_exchange.reset(token)
        await answer_refusal()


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
