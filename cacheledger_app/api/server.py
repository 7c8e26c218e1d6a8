"""Serves the API, with the background work that it needs."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cacheledger.home import Home
from cacheledger.monitoring.logs import start_logging
from cacheledger_app.api.app import build_app
from cacheledger_app.api.authentication import Authenticator
from dashboards.listening import checked_host, listen, serve_until_signal
from ingest.importers.usage.inbox import importing_inbox
from ledger.ledger import Ledger

_LOOPBACK_ONLY = (
    "the API has no login, so it listens on loopback only, not on {address}; "
    "give it an access file, or pass --require-token"
)


def run_api(
    home: Home,
    address: str,
    port: int,
    ready: Callable[[str], None],
    access: Path | None,
    *,
    require_token: bool,
    per_minute: int,
) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread. `ready` is given the URL.

    If `access` is None, the home's `access.toml` is used if there is one.
    """
    access = access or next(home.folder.glob("access.toml"), None)
    host = checked_host(address, None if access or require_token else _LOOPBACK_ONLY)
    start_logging("api")
    with ExitStack() as stack:
        listener, ledger = stack.enter_context(listen(host, port)), stack.enter_context(Ledger(home))
        authenticator = Authenticator(ledger, access, require_token=require_token)
        stack.enter_context(authenticator.following_provider())
        stack.enter_context(importing_inbox(ledger))
        app = build_app(ledger, authenticator, per_minute, host)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        serve_until_signal(app, listener)
