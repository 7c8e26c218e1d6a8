"""The admin actions that issue and revoke a token of the HTTP API."""

from cacheledger.core.entries import AdminAction
from ledger.access import Grantee, Right


class ApiTokenIssued(AdminAction, frozen=True, tag="api_token"):
    digest: str
    name: str
    rights: tuple[Right, ...]
    entities: tuple[str, ...] | None
    """None stands for all."""
    expires_at: int
    grantee: Grantee | None = None
    """The issuer, if they were signed in. The token then holds only what the access file still gives them."""


class ApiTokenRevoked(AdminAction, frozen=True, tag="api_token_revoked"):
    token: int
    digest: str
    reason: str
