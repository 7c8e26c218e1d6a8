"""Runs Streamlit behind a login or on loopback, with every feature that contacts another host disabled."""

import ipaddress
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from cacheledger.core.errors import BadInput
from cacheledger.home import Home
from dashboards import served_ledger
from dashboards.access import live_grants
from dashboards.access.file import LoginSettings, read_access
from dashboards.projection_refresh import refreshing_projections

_SHUTDOWN_GRACE_S = 5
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
    host = _checked_host(address, login)
    url = login.url if login else f"http://{f'[{host}]' if ':' in host else host}:{port}"
    with _listen(host, port) as listener:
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
    import uvicorn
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
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_S,
        )
    )
    for number in (signal.SIGTERM, signal.SIGINT):  # Uvicorn raises the signal again once it has stopped.
        signal.signal(number, server.handle_exit)
    server.run([listener])


def _checked_host(address: str, login: LoginSettings | None) -> str:
    try:
        host = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
    except ValueError:
        host = None
    if login is None and not (host and host.is_loopback):
        raise BadInput(
            f"the dashboards have no login, so they listen on loopback only, not on {address}; "
            "give them an access file, or reach them through an SSH tunnel"
        )
    if host is None:
        raise BadInput(f"--address takes an IP address, such as 0.0.0.0, not {address}")
    return str(host)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        raise BadInput(
            f"port {port} of {host} is in use or not allowed; choose another with --port"
        ) from None
