"""Answers a refused request with the right status, in its route's error format, even if it is streamed.

Some routes start a 200 response before they tokenise the prompt, and most turn any error into a 400. So the
response is held back until the request has been decided, and is replaced if the request was refused.
"""

import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cacheledger.engine.faults import RequestRefused

_Send = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass
class HttpExchange:
    """One HTTP request and its response."""

    scope: dict[str, Any]
    admitted: bool = False
    refusal: RequestRefused | None = None
    received_us: int = field(default_factory=lambda: time.time_ns() // 1000)


current_exchange: ContextVar[HttpExchange | None] = ContextVar("cacheledger_exchange", default=None)


def mark_admitted() -> None:
    """Lets the current response start, since its request has been decided."""
    if current := current_exchange.get():
        current.admitted = True


def refuse(status: int, message: str) -> RequestRefused:
    """Returns the error to raise. However the engine handles it, the caller gets this status and message."""
    refusal = RequestRefused(status, f"cacheledger: {message}")
    if current := current_exchange.get():
        current.refusal = current.refusal or refusal
    return refusal


class ExchangeMiddleware:
    """ASGI middleware that only sets `current_exchange`, for an engine that only observes."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: _Send) -> None:
        token = current_exchange.set(HttpExchange(scope) if scope["type"] == "http" else None)
        try:
            await self._app(scope, receive, send)
        finally:
            current_exchange.reset(token)


class RefusalMiddleware:
    """ASGI middleware. `error_response` builds the response to a refusal, in the format of the route."""

    def __init__(
        self, app: Any, error_response: Callable[[dict[str, Any], RequestRefused], Awaitable[Any]]
    ) -> None:
        self._app, self._error_response = app, error_response

    async def __call__(self, scope: dict[str, Any], receive: Any, send: _Send) -> None:
        if scope["type"] != "http" or scope["method"] not in ("POST", "PUT"):
            await self._app(scope, receive, send)
            return
        current = HttpExchange(scope)
        held: list[dict[str, Any]] = []
        begun = refusal_sent = False

        async def send_refusal() -> None:
            nonlocal refusal_sent
            if current.refusal and not begun and not refusal_sent:
                refusal_sent = True
                response = await self._error_response(scope, current.refusal)
                await response(scope, receive, send)

        async def send_once_decided(message: dict[str, Any]) -> None:
            nonlocal begun
            if begun:
                await send(message)
            elif current.refusal:
                await send_refusal()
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
        await send_refusal()


def add_innermost_middleware(app: Any, middleware: type, *arguments: object) -> None:
    """Call it before a Starlette app builds its stack. CORS and metrics, which are outside, see refusals."""
    from starlette.middleware import Middleware

    app.user_middleware.append(Middleware(middleware, *arguments))  # type: ignore[arg-type]


async def openai_error_response(scope: dict[str, Any], refusal: RequestRefused) -> Any:
    """Has the engine's own handler format the refusal."""
    from fastapi import HTTPException, Request

    handler = scope["app"].exception_handlers[HTTPException]
    return await handler(Request(scope), HTTPException(refusal.status_code, str(refusal)))
