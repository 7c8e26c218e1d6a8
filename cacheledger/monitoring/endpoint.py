"""Serves /metrics, /healthz and /readyz from background threads."""

import socket
import threading
from collections.abc import Callable, Iterable
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.registry import Collector

from cacheledger.core.errors import BadInput
from cacheledger.monitoring.address import ListenAddress

CLIENT_TIMEOUT_S = 10
"""How long to wait for a client that connects and sends nothing."""


class MetricsEndpoint:
    """Listens until it is closed. Raises BadInput if it cannot listen on the address.

    `problem` returns why the service is not ready, or None. `warning` returns a line for /readyz to add
    without changing its status, or None. Neither may block.
    """

    def __init__(
        self,
        address: ListenAddress,
        collectors: Iterable[Collector],
        problem: Callable[[], str | None],
        warning: Callable[[], str | None] = lambda: None,
    ) -> None:
        metrics = CollectorRegistry()
        ProcessCollector(registry=metrics)
        for each in collectors:
            metrics.register(each)

        class Handler(_EndpointHandler):
            registry = metrics
            not_ready = staticmethod(problem)
            degraded = staticmethod(warning)

        class Server(_MetricsServer):
            address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET

        try:
            self._server = Server(address, Handler)
        except (OSError, OverflowError) as error:
            raise BadInput(f"cannot listen on {address}: {getattr(error, 'strerror', error)}") from None
        threading.Thread(
            target=self._server.serve_forever, args=(0.1,), name="cacheledger-endpoint", daemon=True
        ).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _MetricsServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


class _EndpointHandler(MetricsHandler):
    timeout = CLIENT_TIMEOUT_S
    not_ready: Callable[[], str | None]
    degraded: Callable[[], str | None]

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # A scraper that disconnects is not worth logging.
            self.close_connection = True

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                super().do_GET()
            case "/readyz":
                problem = self.not_ready()
                self._respond(
                    503 if problem else 200, "\n".join(filter(None, (problem or "ok", self.degraded())))
                )
            case "/healthz":
                self._respond(200, "ok")
            case _:
                self._respond(404, "not found; the paths are /metrics, /healthz and /readyz")

    def _respond(self, status: int, text: str) -> None:
        body = f"{text}\n".encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
