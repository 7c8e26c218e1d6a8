"""The grants of this process's access file. An edit to them takes effect at the next draw."""

from collections.abc import Mapping
from pathlib import Path

from cacheledger.clock import SYSTEM_CLOCK, Clock
from dashboards.access import sign_ins
from dashboards.access.file import LoginSettings, current_grants
from ledger.access import Principal, administrator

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
    return current_grants(*_chosen).principal(claims, clock.now_ms())
