"""ASGI middleware that protects what Streamlit serves outside a session, when there is a login.

Streamlit gives a download to anyone who has its URL. The middleware records each download URL that is
sent over a user's WebSocket. It serves the file to that user alone, and only while they have the same rights
as when the file was made. It also records each sign-in and sign-out, for which Streamlit only sets a cookie.
"""

import json
import logging
import re
from collections import OrderedDict
from collections.abc import Mapping
from urllib.parse import quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, cookie_parser
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME
from streamlit.web.server.starlette.starlette_websocket import _get_signed_cookie_with_chunks

from cacheledger.core.errors import Unavailable
from dashboards.access import live_grants, sign_ins
from dashboards.access.file import LoginSettings
from dashboards.access.screens import FAILED_COOKIE
from dashboards.components.markup import tag
from ledger.access import Principal

logger = logging.getLogger(__name__)

_MEDIA_PATH = "/media/"
_UPLOAD_PATH = "/_stcore/upload_file"
_SIGN_IN_PATH = "/oauth2callback"
_START_SIGN_IN_PATH = "/auth/login"
_SIGN_OUT_PATH = "/auth/logout"
_OUTAGE_MESSAGES = {
    _SIGN_IN_PATH: "You are not signed in, because the ledger cannot be written just now.",
    _SIGN_OUT_PATH: "You are still signed in, because the ledger cannot be written just now.",
}
_MAX_DOWNLOADS = 10_000
_FAILURE_SHOWN_S = 60
_LINK_COOKIE = "cacheledger_link"
_PAGE_LINK = re.compile(r"/[a-z-]*(\?[!-~]{0,1000})?")
"""Matches a dashboard page with its query, so that a redirect can never lead to another site."""


class _DrawTracker:
    """Tracks the rights with which one WebSocket's page was drawn, which its download buttons also use."""

    def __init__(self, claims: dict[str, object]) -> None:
        self._claims = claims
        self._started_for: Principal | None = None
        self.shown_to: Principal | None = None

    def observe(self, sent: ForwardMsg) -> None:
        """The buttons of one draw keep working until the next full draw has finished."""
        kind = sent.WhichOneof("type")
        if kind == "new_session" and not sent.metadata.run.fragment_ids:
            self._started_for = live_grants.granted_to(self._claims)
            self.shown_to = self.shown_to or self._started_for
        elif kind == "script_finished" and sent.script_finished == ForwardMsg.FINISHED_SUCCESSFULLY:
            self.shown_to = self._started_for


class AccessMiddleware:
    def __init__(self, app: ASGIApp, login: LoginSettings) -> None:
        self._app, self._login = app, login
        self._downloads: OrderedDict[tuple[str, str], Principal] = OrderedDict()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        path, claims = scope["path"].removeprefix(self._login.base_path), self._claims(request.cookies)
        draws = _DrawTracker(claims)

        async def send_and_observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if path == _SIGN_IN_PATH:  # If this fails, the browser never gets the cookie.
                    await run_in_threadpool(sign_ins.start, self._claims(_cookies_set(headers)), claims)
                if path == _START_SIGN_IN_PATH and message["status"] >= 400:  # The provider did not answer.
                    message["status"] = 302
                    headers["location"] = f"{self._login.base_path}{_SIGN_IN_PATH}?error=no_answer"
                await self._adjust_headers(headers, request, path, claims)
            elif content := message.get("bytes"):
                draws.observe(sent := ForwardMsg.FromString(content))
                self._record_download(sent, draws.shown_to)
            await send(message)

        async def receive_permitted() -> Message:
            """A download button makes its file with no draw, so no page would notice a sign-out."""
            while True:
                message = await receive()
                if not _asks_for_file(message) or await _principal(claims):
                    return message

        if scope["type"] == "websocket":
            return await self._app(scope, receive_permitted, send_and_observe)
        try:
            if path == _SIGN_OUT_PATH:
                await run_in_threadpool(sign_ins.end, claims)
            app = self._app if await self._allows(path, claims) else PlainTextResponse("Not found", 404)
            await app(scope, receive, send_and_observe)
        except Unavailable as error:
            logger.error("a sign-in or sign-out could not be recorded: %s", error.__cause__)
            again = self._login.base_path + (path if path == _SIGN_OUT_PATH else _kept_link(request))
            body = tag("p", _OUTAGE_MESSAGES[path], " ", tag("a", "Try again", href=again))
            await HTMLResponse(body, 503)(scope, receive, send)

    def _claims(self, cookies: Mapping[str, str]) -> dict[str, object]:
        cookie = _get_signed_cookie_with_chunks(dict(cookies), USER_COOKIE_NAME)
        claims: dict[str, object] = json.loads(cookie) if cookie else {}
        return claims if claims.get("origin") == self._login.origin else {}

    async def _allows(self, path: str, claims: dict[str, object]) -> bool:
        if path.startswith(_MEDIA_PATH):
            principal = await _principal(claims)
            return principal is not None and self._downloads.get((path, principal.author)) == principal
        if path.startswith(_UPLOAD_PATH):
            return bool((principal := await _principal(claims)) and principal.rights)
        return not path.startswith("/_stcore/metrics")

    def _record_download(self, sent: ForwardMsg, principal: Principal | None) -> None:
        """Reads only Streamlit's own URL fields, because a page may repeat a URL that its user typed."""
        made_on_click = sent.backend_operation_response.deferred_file.url
        url = made_on_click or sent.delta.new_element.download_button.url
        if url and principal:
            self._downloads[url, principal.author] = principal
            self._downloads.move_to_end((url, principal.author))
            if len(self._downloads) > _MAX_DOWNLOADS:
                self._downloads.popitem(last=False)

    async def _adjust_headers(
        self, headers: MutableHeaders, request: HTTPConnection, path: str, claims: dict[str, object]
    ) -> None:
        headers["X-Frame-Options"] = "SAMEORIGIN"
        headers["Referrer-Policy"] = "same-origin"
        if path.startswith(_MEDIA_PATH):
            headers["Cache-Control"] = "private, no-store"
        # Streamlit ends every sign-in on the first page, so a cookie keeps the page that was asked for.
        link = f"{path}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
        if path == _SIGN_IN_PATH:
            if "location" in headers:
                headers["location"] = self._login.base_path + _kept_link(request)
            self._set_cookie(headers, _LINK_COOKIE, "", 0, _SIGN_IN_PATH)
            # A sign-out also ends here, with neither key. Streamlit says nothing of a failure.
            tried = not {"code", "error"}.isdisjoint(request.query_params)
            failed = tried and not self._claims(_cookies_set(headers))
            self._set_cookie(headers, FAILED_COOKIE, "1", _FAILURE_SHOWN_S if failed else 0, "/")
        elif _PAGE_LINK.fullmatch(link) and await _principal(claims) is None:
            self._set_cookie(headers, _LINK_COOKIE, link, 600, _SIGN_IN_PATH)
        if self._login.url.startswith("https:"):  # Streamlit cannot know that a proxy terminates TLS.
            headers.raw[:] = [
                (name, value + b"; Secure" if name == b"set-cookie" else value) for name, value in headers.raw
            ]

    def _set_cookie(self, headers: MutableHeaders, name: str, value: str, seconds: int, path: str) -> None:
        where = f"Path={self._login.base_path}{path}; HttpOnly; SameSite=Lax"
        headers.append("set-cookie", f"{name}={quote(value, safe='')}; Max-Age={seconds}; {where}")


def _kept_link(request: HTTPConnection) -> str:
    """The page that was asked for before the sign-in, or else the first page."""
    kept = unquote(request.cookies.get(_LINK_COOKIE, ""))
    return kept if _PAGE_LINK.fullmatch(kept) else "/"


async def _principal(claims: dict[str, object]) -> Principal | None:
    """None also if the sign-in cannot be checked. A slow database must not hold up the event loop."""
    try:
        return await run_in_threadpool(live_grants.principal_of, claims)
    except Unavailable:
        return None


def _cookies_set(headers: MutableHeaders) -> dict[str, str]:
    """The cookies that a response sets. Of two with one name, the later counts, as in a browser."""
    return cookie_parser("; ".join(each.partition(";")[0] for each in headers.getlist("set-cookie")))


def _asks_for_file(message: Message) -> bool:
    try:
        return bool(BackMsg.FromString(message.get("bytes") or b"").HasField("backend_operation_request"))
    except Exception:  # Streamlit fails to parse it too, and closes the connection.
        return False
