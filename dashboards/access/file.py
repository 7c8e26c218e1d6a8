"""Parses the access file: the OpenID Connect provider and the grants. Its secrets are never printed."""

import logging
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from cacheledger.core.errors import BadInput
from cacheledger.core.toml import lowercase_keys, parse_toml
from cacheledger.files import read_bytes, read_text
from ledger.access import EVERYONE, RIGHTS, Grantee, Principal, Right, Viewer
from ledger.services.alerts.destinations import LOOPBACK
from ledger.services.sign_ins import MAX_SESSION_HOURS

_DISCOVERY_PATH = "/.well-known/openid-configuration"
_MIN_COOKIE_SECRET_LENGTH = 32
_Name = Annotated[str, msgspec.Meta(min_length=1)]

logger = logging.getLogger(__name__)


class LoginSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    """The address at which a browser reaches the dashboards."""
    issuer: str
    client_id: _Name
    client_secret: str = ""
    cookie_secret: str = ""
    scopes: tuple[_Name, ...] = ("email", "profile")
    identity_claim: _Name = "email"
    groups_claim: _Name = "groups"
    session_hours: Annotated[float, msgspec.Meta(gt=0, le=MAX_SESSION_HOURS)] = 12
    api_audience: _Name | None = None
    """The audience of the provider's JWTs that the HTTP API accepts. With none, it accepts no JWT."""

    def __repr__(self) -> str:
        return f"Login({self.issuer})"

    @property
    def base_path(self) -> str:
        return urlsplit(self.url).path

    @property
    def origin(self) -> str:
        return self.url.removesuffix(self.base_path)

    @property
    def discovery_url(self) -> str:
        return self.issuer.removesuffix(_DISCOVERY_PATH) + _DISCOVERY_PATH

    def for_streamlit(self) -> dict[str, Any]:
        return {
            "redirect_uri": f"{self.url}/oauth2callback",
            "server_metadata_url": self.discovery_url,
            "client_id": self.client_id,
            "client_secret": self.client_secret,
            "cookie_secret": self.cookie_secret,
            # Some providers reject Streamlit's default prompt, select_account.
            "client_kwargs": {"scope": " ".join(dict.fromkeys(("openid", *self.scopes))), "prompt": ""},
        }


class Grant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rights: tuple[Right, ...]
    entities: Literal["all"] | tuple[_Name, ...]
    users: tuple[_Name, ...] = ()
    groups: tuple[_Name, ...] = ()


class AccessFile(msgspec.Struct, frozen=True):
    login: LoginSettings
    grants: tuple[Grant, ...]

    def principal(self, claims: Mapping[str, object], now_ms: int) -> Principal | None:
        """The principal for a verified ID token's claims. None if there is no sign-in, or it has expired."""
        issued, subject = claims.get("iat"), claims.get("sub")
        if not (claims.get("is_logged_in") is True and subject and isinstance(issued, int | float)):
            return None
        if now_ms / 1000 - issued > self.login.session_hours * 3600:
            return None
        groups = set(_claim_strings(claims.get(self.login.groups_claim)))
        granted = groups & {group for grant in self.grants for group in grant.groups}
        grantee = Grantee(self._identity(claims), tuple(sorted(granted)))
        return Principal(grantee.user or str(subject), self.rights_of(grantee), grantee)

    def rights_of(self, grantee: Grantee) -> dict[Right, Viewer]:
        fold = str.lower if self.login.identity_claim in ("email", "upn") else str
        held = [
            grant
            for grant in self.grants
            if {*grantee.groups} & {*grant.groups}
            or (grantee.user and fold(grantee.user) in map(fold, grant.users))
        ]
        rights = {
            right: _combined_viewer([each for each in held if right in each.rights]) for right in RIGHTS
        }
        return {right: each for right, each in rights.items() if each}

    def _identity(self, claims: Mapping[str, object]) -> str | None:
        """Many providers let anyone enter any email address, so it counts only if it is verified."""
        if self.login.identity_claim == "email" and claims.get("email_verified") not in (True, "true"):
            return None
        return next(iter(_claim_strings(claims.get(self.login.identity_claim))), None)


def _claim_strings(claim: object) -> list[str]:
    return [each for each in (claim if isinstance(claim, list) else [claim]) if isinstance(each, str)]


def _combined_viewer(grants: list[Grant]) -> Viewer | None:
    if any(grant.entities == "all" for grant in grants):
        return EVERYONE
    return Viewer(frozenset(name for grant in grants for name in grant.entities)) if grants else None


def read_access(path: Path) -> AccessFile:
    text = read_text(path)
    try:
        tables = lowercase_keys(parse_toml(text))
        if unknown := sorted(tables.keys() - {"login", "grants"}):
            raise BadInput(f"{unknown[0]!r} is not known; the file holds [login] and [[grants]]")
        if "login" not in tables:
            raise BadInput("it needs a [login] table, which names the provider")
        if not isinstance(grants := tables.get("grants", []), list):
            raise BadInput("begin each grant with [[grants]], in double brackets")
        return AccessFile(
            _parse_login(tables["login"]), tuple(_parse_grant(*each) for each in enumerate(grants, 1))
        )
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def current_grants(path: Path, login: LoginSettings) -> AccessFile:
    """The file's grants as they are now. While it is invalid or missing, nobody has any right."""
    try:
        content = read_bytes(path)
    except (OSError, BadInput):
        content = None
    return _read_grants(path, login, content)


@lru_cache(maxsize=1)
def _read_grants(path: Path, login: LoginSettings, content: bytes | None) -> AccessFile:
    """Parses the file once for each `content`. The login settings stay those that the server started with."""
    try:
        return AccessFile(login, read_access(path).grants)
    except BadInput as error:
        logger.error("nobody has access until the access file is fixed: %s", error)
        return AccessFile(login, ())


def _parse_login(table: object) -> LoginSettings:
    try:
        login = msgspec.convert(
            lowercase_keys(table, "login") if isinstance(table, dict) else table, LoginSettings
        )
    except msgspec.ValidationError as error:
        raise BadInput(f"[login]: {_readable_error(error)}") from None
    secrets = {}
    for key in ("client_secret", "cookie_secret"):
        variable = f"CACHELEDGER_{key.upper()}"
        secrets[key] = os.environ.get(variable, "").strip() or getattr(login, key)
        if not secrets[key]:
            raise BadInput(f"[login]: give {key}, or set {variable}")
    if len(secrets["cookie_secret"]) < _MIN_COOKIE_SECRET_LENGTH:
        raise BadInput(
            f"[login]: cookie_secret needs {_MIN_COOKIE_SECRET_LENGTH} random characters or more; "
            "`openssl rand -hex 32` makes one"
        )
    return replace(
        login,
        url=_normalized_url("url", login.url),
        issuer=_normalized_url("issuer", login.issuer),
        **secrets,
    )


def _normalized_url(key: str, written: str) -> str:
    """Returns the URL as a browser would write it, because Streamlit compares origins as strings."""
    try:
        url = urlsplit(written := written.strip())
        sound = re.fullmatch(r"[!-~]+", written) and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or "@" in url.netloc or url.query or url.fragment:
        raise BadInput(f"[login]: {key} must be like https://host/path, with no space, user or query")
    if url.scheme != "https" and not (url.scheme == "http" and url.hostname in LOOPBACK):
        raise BadInput(f"[login]: {key} must begin with https://, unless it is on localhost")
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return f"{url.scheme}://{host}{url.path.rstrip('/')}"


def _parse_grant(number: int, table: object) -> Grant:
    if not isinstance(table, dict):
        raise BadInput("begin each grant with [[grants]]")
    lists = {key: _as_list(key, value) for key, value in lowercase_keys(table, "grants").items()}
    if not lists.get("rights") or any(each not in RIGHTS for each in lists["rights"]):
        raise BadInput(f"grant {number}: rights must list one or more of {', '.join(RIGHTS)}")
    if not lists.get("entities") or {"all", "*"} & {*map(str, lists["entities"])}:
        raise BadInput(f'grant {number}: write entities = "all", or list their ids')
    try:
        grant = msgspec.convert(lists, Grant)
    except msgspec.ValidationError as error:
        raise BadInput(f"grant {number}: {_readable_error(error)}") from None
    if not (grant.users or grant.groups):
        raise BadInput(f"grant {number}: name its users or groups")
    return grant


def _as_list(key: str, value: object) -> Any:
    """A single name may be written in place of a list."""
    if key == "entities" and isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    tidy = (lambda name: name.strip().lower()) if key == "rights" else str.strip
    names = value if isinstance(value, list) else [value]
    return [tidy(each) if isinstance(each, str) else each for each in names]


def _readable_error(error: msgspec.ValidationError) -> str:
    words = str(error).replace("Object contains unknown field", "there is no key")
    return words.replace("Object missing required field", "it needs").replace("$.", "")
