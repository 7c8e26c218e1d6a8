"""The grants of this process's access file. An edit to them takes effect at the next draw."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.errors import BadInput
from cacheledger.files import read_bytes
from dashboards.access import sign_ins
from dashboards.access.file import AccessFile, LoginSettings, read_access
from ledger.access import Principal, administrator

logger = logging.getLogger(__name__)

NO_LOGIN = administrator("")
"""With no login, whoever reaches the loopback port has every right. They type a name for each action."""

_chosen: tuple[Path, LoginSettings] | None = None


def configure(path: Path | None, login: LoginSettings | None) -> None:
    global _chosen
    _chosen = (path, login) if path and login else None


def principal_of(claims: Mapping[str, object], clock: Clock = SYSTEM_CLOCK) -> Principal | None:
    """None if the user has not signed in, or has signed out. Raises Unavailable if that cannot be told."""
    granted = granted_to(claims, clock)
    return granted if _chosen is None or (granted and sign_ins.is_active(claims)) else None


def granted_to(claims: Mapping[str, object], clock: Clock = SYSTEM_CLOCK) -> Principal | None:
    """What the file grants, even after a sign-out. While it is invalid or missing, nobody has any right."""
    if _chosen is None:
        return NO_LOGIN
    path, login = _chosen
    try:
        content = read_bytes(path)
    except (OSError, BadInput):
        content = None
    return _read_grants(path, login, content).principal(claims, clock.now_ms())


@lru_cache(maxsize=1)
def _read_grants(path: Path, login: LoginSettings, content: bytes | None) -> AccessFile:
    """Parses the file once for each `content`. The login settings stay those that Streamlit started with."""
    try:
        return AccessFile(login, read_access(path).grants)
    except BadInput as error:
        logger.error("nobody has access until the access file is fixed: %s", error)
        return AccessFile(login, ())
