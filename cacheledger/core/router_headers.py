"""Headers that get through sglang-router, which drops ours but forwards any `X-Request-Id-*`."""

from collections.abc import Mapping

from cacheledger.core.context import CONTEXT_HEADER, LABELS_HEADER, MAX_HEADER_BYTES
from cacheledger.core.errors import BadInput

CONTEXT_ALIAS = "X-Request-Id-Cache-Context"
ROUTING_KEY_HEADER = "X-SMG-Routing-Key"
MAX_ALIASED_TOKEN_BYTES = MAX_HEADER_BYTES // 2
"""SGLang takes 64 KiB of headers in all, so a longer token cannot be sent under both names."""

_TOO_LONG = "too-long"
_ALIASES = {
    CONTEXT_HEADER.lower(): CONTEXT_ALIAS.lower(),
    LABELS_HEADER.lower(): "x-request-id-cache-labels",
    "x-api-key": "x-request-id-api-key",
}
"""Only what proves itself, or can only narrow a scope, has an alias: a gateway may pass one on unread."""


def context_headers(token: str) -> dict[str, str]:
    """Returns a signed context under both names. An engine of version 0.1.0 reads only the first."""
    fits = len(token) <= MAX_ALIASED_TOKEN_BYTES
    return {CONTEXT_HEADER: token, CONTEXT_ALIAS: token if fits else _TOO_LONG}


def resolve_aliases(headers: Mapping[str, str]) -> dict[str, str]:
    """Returns the headers by lower-case name, with each absent one filled in from its alias.

    Of a repeated header, the first counts. Raises BadInput for a context that cannot be taken from its alias.
    """
    resolved: dict[str, str] = {}
    for name, value in headers.items():
        resolved.setdefault(name.lower(), value)
    if CONTEXT_HEADER.lower() not in resolved:
        _check_context_alias(resolved.get(CONTEXT_ALIAS.lower(), ""))
    return {name: resolved[alias] for name, alias in _ALIASES.items() if alias in resolved} | resolved


def _check_context_alias(value: str) -> None:
    if value == _TOO_LONG:
        raise BadInput(
            f"a router dropped {CONTEXT_HEADER}, which at over {MAX_ALIASED_TOKEN_BYTES} bytes was too long "
            f"to send twice; use fewer labels, or send it as {CONTEXT_ALIAS} alone"
        )
    if value.lstrip().startswith("{"):
        # A trusted gateway replaces the caller's X-Cache-Context, but may pass the alias on unread.
        raise BadInput(f"{CONTEXT_ALIAS} takes only a signed context")
