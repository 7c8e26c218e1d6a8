"""The access file that this process serves under. A change to its grants holds from the next draw."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from dashboards.access.file import Access, Login, read_access
from dashboards.access.users import LOCAL, User
from ledger.clock import now_ms
from ledger.core.errors import BadInput
from ledger.files import read_bytes

logger = logging.getLogger(__name__)

_chosen: tuple[Path, Login] | None = None


def choose(path: Path | None, login: Login | None) -> None:
    global _chosen
    _chosen = (path, login) if path and login else None


def user_of(claims: Mapping[str, object]) -> User | None:
    """None where they have yet to sign in. While the file is broken or gone, nobody holds any right."""
    if _chosen is None:
        return LOCAL
    path, login = _chosen
    try:
        content = read_bytes(path)
    except (OSError, BadInput):
        content = None
    return _as_written(path, login, content).user(claims, now_ms())


@lru_cache(maxsize=1)
def _as_written(path: Path, login: Login, content: bytes | None) -> Access:
    """Read once for each content. The login stays the one that Streamlit was started with."""
    try:
        return Access(login, read_access(path).grants)
    except BadInput as error:
        logger.error("nobody has access until this is mended: %s", error)
        return Access(login, ())
