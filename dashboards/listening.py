"""How the dashboards and the HTTP API listen: on loopback only, unless they have a login."""

import ipaddress
import signal
import socket
from typing import TYPE_CHECKING

from cacheledger.core.errors import BadInput

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_SHUTDOWN_GRACE_S = 5


def checked_host(address: str, refusal: str | None) -> str:
    """Returns the IP address. A server with no login passes its `refusal` of any `{address}` but loopback."""
    try:
        host = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
    except ValueError:
        host = None
    if refusal and not (host and host.is_loopback):
        raise BadInput(refusal.format(address=address))
    if host is None:
        raise BadInput(f"--address takes an IP address, such as 0.0.0.0, not {address}")
    return str(host)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        raise BadInput(
            f"port {port} of {host} is in use or not allowed; choose another with --port"
        ) from None


def serve_until_signal(app: "ASGIApp", listener: socket.socket) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread."""
    import uvicorn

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
