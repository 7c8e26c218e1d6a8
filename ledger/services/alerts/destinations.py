"""Reads alert destinations from the home's `alerts.toml`. No URL or secret is printed, logged or stored."""

import base64
import re
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import urlsplit

import msgspec

from cacheledger.core.errors import BadInput
from cacheledger.core.toml import lowercase_keys, parse_toml
from cacheledger.files import read_text
from cacheledger.home import Home

DestinationKind = Literal["webhook", "chat"]

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECRET_PREFIX = "whsec_"


class AlertDestination(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: DestinationKind
    url: str
    secret: str | tuple[str, ...] = ()
    """A webhook is signed with every secret given, so that they can be rotated."""
    entities: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return f"Destination({self.kind})"

    def signing_keys(self) -> list[bytes]:
        written = (self.secret,) if isinstance(self.secret, str) else self.secret
        return [base64.b64decode(each.removeprefix(_SECRET_PREFIX), validate=True) for each in written]

    def accepts(self, entity: str | None) -> bool:
        """A budget with no entity spans all of them, so only unrestricted destinations get its alerts."""
        return self.entities is None or entity in self.entities


def destinations_file(home: Home) -> Path:
    return home.folder / "alerts.toml"


def read_destinations(home: Home) -> dict[str, AlertDestination]:
    """Returns the destinations by name, or none if the file does not exist."""
    path = destinations_file(home)
    if not path.exists():
        return {}
    text = read_text(path)
    try:
        tables = parse_toml(text)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    found = {}
    for name, table in tables.items():
        if not (re.fullmatch(r"[\w-]{1,64}", name) and isinstance(table, dict)):
            raise BadInput(f"{path}: begin each destination with a name of one word, such as [finance]")
        try:
            found[name] = _validate(_parse_destination(lowercase_keys(table)))
        except (msgspec.ValidationError, BadInput) as error:
            raise BadInput(f"{path}: [{name}]: {error}") from None
    return found


def _parse_destination(settings: dict[str, object]) -> AlertDestination:
    kind = str(settings.get("kind")).strip().lower()
    if kind not in get_args(DestinationKind):
        raise BadInput('kind must be "webhook" or "chat"')
    return msgspec.convert(settings | {"kind": kind}, AlertDestination)


def _validate(destination: AlertDestination) -> AlertDestination:
    try:
        url = urlsplit(destination.url)
        valid = re.fullmatch(r"[!-~]+", destination.url) and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in url.netloc:
        raise BadInput("url must be like https://host/path, with no space, user or password")
    if url.scheme != "https" and not (url.scheme == "http" and url.hostname in LOOPBACK):
        raise BadInput("url must begin with https://, unless it is on localhost")
    if destination.kind == "chat":
        if destination.secret:
            raise BadInput("chat messages are not signed, so remove the secret")
        return destination
    try:
        keys = destination.signing_keys()
    except ValueError:
        keys = []
    if not keys or not all(24 <= len(key) <= 64 for key in keys):
        raise BadInput(f"secret must be {_SECRET_PREFIX} and then 24 to 64 random bytes in base64")
    return destination
