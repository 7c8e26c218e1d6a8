"""The policy file that labels prompts in observe mode. It is reloaded when it changes."""

from contextlib import suppress
from pathlib import Path

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import Policy
from cacheledger.engine.faults import log
from cacheledger.engine.settings import read_policy

_CHECK_EVERY_MS = 1000


class PolicyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._current = Policy()
        self._upcoming: tuple[Policy, int] | None = None
        self._checked_at = 0
        self._stamp: tuple[int, int] | None = None

    def at(self, now: int) -> Policy:
        """Keeps the previous policy if the file is missing, invalid or not yet in effect."""
        if abs(now - self._checked_at) >= _CHECK_EVERY_MS:
            self._checked_at = now
            with suppress(OSError):
                self._reload_if_changed()
        if self._upcoming and self._upcoming[1] <= now:
            self._current, self._upcoming = self._upcoming[0], None
        return self._current

    def _reload_if_changed(self) -> None:
        status = self._path.stat()
        if (stamp := (status.st_mtime_ns, status.st_size)) != self._stamp:
            self._stamp = stamp
            try:
                self._upcoming = read_policy(self._path)
            except BadInput as error:
                log.error("cacheledger: keeping the earlier policy. %s", error)
