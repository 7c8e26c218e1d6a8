"""Runs Streamlit behind a login or on loopback, with every feature that contacts another host disabled."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from cacheledger.home import Home
from dashboards import served_ledger
from dashboards.access import live_grants
from dashboards.access.file import LoginSettings, read_access
from dashboards.listening import checked_host, listen, serve_until_signal
from dashboards.projection_refresh import refreshing_projections

_LOOPBACK_ONLY = (
    "the dashboards have no login, so they listen on loopback only, not on {address}; "
    "give them an access file, or reach them through an SSH tunnel"
)
_STREAMLIT_OPTIONS: dict[str, object] = {
    "global.developmentMode": False,
    "browser.gatherUsageStats": False,
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.enableCORS": True,
    "server.enableXsrfProtection": True,
    "server.enableAgentApi": False,
    "server.enableStaticServing": False,
    "server.trustedUserHeaders": {},  # A header must never stand in for a verified claim.
    "server.baseUrlPath": "",
    "server.maxUploadSize": 200,  # In MB, for a file of usage. Each page may set less.
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.disableDataExport": True,  # Streamlit's own CSV export does not escape formulas.
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "logger.level": "warning",
    "theme.baseFontSize": 15,
    "theme.metricValueFontSize": "1.6rem",
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3B96CC",
}


def run(
    home: Home, address: str, port: int, ready: Callable[[str], None], access: Path | None = None
) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread. `ready` is given the URL.

    If `access` is None, the home's `access.toml` is used if there is one.
    """
    access = access or next(home.folder.glob("access.toml"), None)
    login = read_access(access).login if access else None
    host = checked_host(address, None if login else _LOOPBACK_ONLY)
    url = login.url if login else f"http://{f'[{host}]' if ':' in host else host}:{port}"
    with listen(host, port) as listener:
        served_ledger.configure(home)
        live_grants.configure(access, login)
        _configure_streamlit(host, port, login)
        with nullcontext() if home.database.startswith("sqlite") else refreshing_projections():
            _serve(listener, login, lambda: ready(url))


def _configure_streamlit(host: str, port: int, login: LoginSettings | None) -> None:
    from streamlit import config, net_util

    # On a request from another origin, Streamlit asks a public service for this host's address.
    # No option disables that.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    options = _STREAMLIT_OPTIONS | {"server.address": host, "server.port": port}
    if login:
        # A proxy may send any Host. The sign-in cookie counts only for a page of the login's origin.
        options |= {
            "server.allowedHosts": [],
            "server.corsAllowedOrigins": [login.origin],
            "server.baseUrlPath": login.base_path.strip("/"),
            "server.cookieSecret": login.cookie_secret,
        }
    else:
        options["server.allowedHosts"] = ["localhost", host]
    config.get_config_options(force_reparse=True, options_from_flags=options)


def _serve(listener: socket.socket, login: LoginSettings | None, started: Callable[[], None]) -> None:
    import streamlit as st
    from starlette.middleware import Middleware

    from dashboards.access.middleware import AccessMiddleware

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        started()
        yield

    app = st.App(
        Path(__file__).with_name("app.py"),
        secrets={"auth": login.for_streamlit()} if login else None,
        middleware=[Middleware(AccessMiddleware, login)] if login else None,
        lifespan=lifespan,
    )
    serve_until_signal(app, listener)
