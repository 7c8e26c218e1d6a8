"""ASGI middleware that protects what Streamlit serves outside a session, when there is a login.

Streamlit gives a download to anyone who has its URL. The middleware records each download URL that is
sent over a user's WebSocket. It serves the file to that user alone, and only while they have the same rights
as when the file was made.
"""

import json
import re
from collections import OrderedDict
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME
from streamlit.web.server.starlette.starlette_websocket import _get_signed_cookie_with_chunks

from dashboards.access import live_grants
from dashboards.access.file import LoginSettings
from ledger.access import Principal

_MEDIA_PATH = "/media/"
_MAX_DOWNLOADS = 10_000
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
            self._started_for = live_grants.principal_of(self._claims)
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
        path, claims = scope["path"].removeprefix(self._login.base_path), self._claims(request)
        draws = _DrawTracker(claims)

        async def send_and_observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._adjust_headers(MutableHeaders(scope=message), request, path, claims)
            elif content := message.get("bytes"):
                draws.observe(sent := ForwardMsg.FromString(content))
                self._record_download(sent, draws.shown_to)
            await send(message)

        refused = scope["type"] == "http" and not self._allows(path, claims)
        return await (PlainTextResponse("Not found", 404) if refused else self._app)(
            scope, receive, send_and_observe
        )

    def _claims(self, request: HTTPConnection) -> dict[str, object]:
        cookie = _get_signed_cookie_with_chunks(request.cookies, USER_COOKIE_NAME)
        claims: dict[str, object] = json.loads(cookie) if cookie else {}
        return claims if claims.get("origin") == self._login.origin else {}

    def _allows(self, path: str, claims: dict[str, object]) -> bool:
        if path.startswith(_MEDIA_PATH):
            principal = live_grants.principal_of(claims)
            return principal is not None and self._downloads.get((path, principal.author)) == principal
        if path.startswith("/_stcore/upload_file"):
            return bool((principal := live_grants.principal_of(claims)) and principal.rights)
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

    def _adjust_headers(
        self, headers: MutableHeaders, request: HTTPConnection, path: str, claims: dict[str, object]
    ) -> None:
        headers["X-Frame-Options"] = "SAMEORIGIN"
        headers["Referrer-Policy"] = "same-origin"
        if path.startswith(_MEDIA_PATH):
            headers["Cache-Control"] = "private, no-store"
        # Streamlit ends every sign-in on the first page, so a cookie keeps the page that was asked for.
        link = f"{path}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
        if path == "/oauth2callback":
            kept = unquote(request.cookies.get(_LINK_COOKIE, ""))
            if "location" in headers and _PAGE_LINK.fullmatch(kept):
                headers["location"] = self._login.base_path + kept
            self._set_link_cookie(headers, "", 0)
        elif _PAGE_LINK.fullmatch(link) and live_grants.principal_of(claims) is None:
            self._set_link_cookie(headers, link, 600)
        if self._login.url.startswith("https:"):  # Streamlit cannot know that a proxy terminates TLS.
            headers.raw[:] = [
                (name, value + b"; Secure" if name == b"set-cookie" else value) for name, value in headers.raw
            ]

    def _set_link_cookie(self, headers: MutableHeaders, link: str, seconds: int) -> None:
        where = f"Path={self._login.base_path}/oauth2callback; HttpOnly; SameSite=Lax"
        headers.append("set-cookie", f"{_LINK_COOKIE}={quote(link, safe='')}; Max-Age={seconds}; {where}")
