"""Runs Streamlit on loopback, with everything that would reach outside this host turned off."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from dashboards import source
from ledger.core.errors import BadInput
from ledger.home import Home

_OPTIONS: dict[str, object] = {
    "global.developmentMode": False,
    "browser.gatherUsageStats": False,
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.enableCORS": True,
    "server.enableXsrfProtection": True,
    "server.enableAgentApi": False,
    "server.baseUrlPath": "",
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.disableDataExport": True,  # The grid's own export would let text pass as a formula.
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "logger.level": "warning",
    "theme.baseFontSize": 15,
    "theme.metricValueFontSize": "1.6rem",
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3B96CC",
}


def run(home: Home, address: str, port: int, ready: Callable[[str], None]) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread. `ready` is given the URL."""
    host = _loopback(address)
    _check_free(host, port)
    from streamlit import config, net_util
    from streamlit.web import bootstrap
    from streamlit.web.server import Server

    # Faced with a page of another origin, Streamlit asks a public service for this host's address.
    # It has no option against that.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    place = {"server.address": host, "server.port": port, "server.allowedHosts": ["localhost", host]}
    config.get_config_options(force_reparse=True, options_from_flags=_OPTIONS | place)
    source.choose(home)
    script = str(Path(__file__).with_name("app.py"))

    async def serve() -> None:
        server = Server(script, is_hello=False)
        bootstrap.prepare_streamlit_environment(script)
        await server.start()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        await server.stopped

    asyncio.run(serve())


def _loopback(address: str) -> str:
    try:
        host = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
    except ValueError:
        host = None
    if host is None or not host.is_loopback:
        raise BadInput(
            f"the dashboards have no login, so they listen on loopback only, not on {address}; "
            "reach them through an SSH tunnel"
        )
    return str(host)


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        raise BadInput(
            f"port {port} of {host} is in use or not allowed; choose another with --port"
        ) from None
