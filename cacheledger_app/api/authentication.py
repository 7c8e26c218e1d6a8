"""Works out who is calling: by one of our tokens, by the provider's JWT, or with no login on loopback."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from cacheledger_app.api.provider_tokens import ProviderTokens
from dashboards.access.file import current_grants, read_access
from ledger.access import Grantee, Principal, Right, Viewer, administrator
from ledger.ledger import Ledger
from ledger.services.api_tokens import TOKEN_PREFIX, token_principal

AUTHOR_HEADER = "Cacheledger-Author"


class Authenticator:
    def __init__(self, ledger: Ledger, access: Path | None, *, require_token: bool) -> None:
        self._ledger = ledger
        self._access = (access, read_access(access).login) if access else None
        login = self._access[1] if self._access else None
        self._provider = ProviderTokens(login, ledger.clock) if login and login.api_audience else None
        self.has_login = require_token or access is not None

    def following_provider(self) -> AbstractContextManager[None]:
        return self._provider.following() if self._provider else nullcontext()

    def principal(self, headers: Headers) -> Principal:
        """Raises a 401 for a credential that is not valid, even where none is needed. It blocks."""
        if "authorization" not in headers and not self.has_login:
            return administrator(headers.get(AUTHOR_HEADER, "").encode("latin-1").decode(errors="replace"))
        scheme, _, token = headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise HTTPException(401, "send Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})
        if (principal := self._token_principal(token.strip())) is None:
            challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
            raise HTTPException(401, "the token is unknown, expired or revoked", challenge)
        return principal

    def _token_principal(self, token: str) -> Principal | None:
        if token.startswith(TOKEN_PREFIX):
            return token_principal(self._ledger, token, self._rights_of)
        if self._access and self._provider and (claims := self._provider.claims(token)):
            grants = current_grants(*self._access)
            return grants.principal(claims | {"is_logged_in": True}, self._ledger.clock.now_ms())
        return None

    def _rights_of(self, grantee: Grantee) -> dict[Right, Viewer]:
        """With no access file, nothing says that a signed-in issuer still has any right."""
        return current_grants(*self._access).rights_of(grantee) if self._access else {}
