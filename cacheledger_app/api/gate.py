"""What every request passes before its route: who calls, from where, how often, and with how large a body."""

import logging
from collections.abc import Collection

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cacheledger.clock import Clock
from cacheledger_app.api.authentication import Authenticator
from cacheledger_app.api.bodies import read_body
from cacheledger_app.api.problems import problem_response
from cacheledger_app.api.rate_limit import RateLimiter
from ledger.access import Principal

OPENAPI_PATH = "/v1/openapi.json"
_HEALTH_PATHS = ("/healthz", "/readyz")
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}

logger = logging.getLogger(__name__)


class RequestGate:
    """ASGI middleware. It reads no body until it knows the caller, whom it puts in the request's state."""

    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        hosts: Collection[str],
        per_minute: int,
        clock: Clock,
    ) -> None:
        """`hosts` are the names by which a server with no login may be called."""
        self._app, self._authenticator, self._hosts, self._clock = app, authenticator, hosts, clock
        self._limiter = RateLimiter(per_minute, clock)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, started, status = Request(scope, receive), self._clock.monotonic(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await self._app(scope, await self._admit(request), send_with_headers)
        except ClientDisconnect:
            return
        except Exception as error:
            response = problem_response(error)
            if not status:
                await response(scope, receive, send_with_headers)
        if scope["path"] not in _HEALTH_PATHS:
            _log(request, status, round((self._clock.monotonic() - started) * 1000))

    async def _admit(self, request: Request) -> Receive:
        """Returns the function from which the route receives the body."""
        if not self._authenticator.has_login:
            self._refuse_web_pages(request)
        if request.scope["path"] in (*_HEALTH_PATHS, OPENAPI_PATH):
            return request.receive
        request.state.principal = await self._identify(request)
        unread = [await read_body(request)]

        async def receive() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await request.receive()

        return receive

    async def _identify(self, request: Request) -> Principal:
        address = f"address {request.client.host if request.client else ''}"
        try:
            principal = await run_in_threadpool(self._authenticator.principal, request.headers)
        except HTTPException:
            self._limiter.count(f"refused {address}")
            raise
        self._limiter.count(f"author {principal.author}" if "authorization" in request.headers else address)
        return principal

    def _refuse_web_pages(self, request: Request) -> None:
        """Any page that the user has open can reach loopback, and can point its own name at it."""
        headers = request.headers
        host = headers.get("host", "").lower()
        if (host if host.endswith("]") else host.rsplit(":", 1)[0]) not in self._hosts:
            raise HTTPException(403, "with no login, the API answers only to its loopback address")
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise HTTPException(403, "with no login, the API takes no request from a web page")


def _log(request: Request, status: int, duration_ms: int) -> None:
    """The route's name stands for the URL, so that nothing that the caller typed is logged."""
    route = getattr(request.scope.get("route"), "name", "no route")
    fields = {"method": request.method, "route": route, "status": status, "duration_ms": duration_ms}
    logger.info("%s %s: %d in %d ms", request.method, route, status, duration_ms, extra={"fields": fields})
