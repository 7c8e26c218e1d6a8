"""The policy by which prompts are labelled. It follows its file, with no restart."""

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
        self._coming: tuple[Policy, int] | None = None
        self._checked_at = 0
        self._stamp: tuple[int, int] | None = None

    def at(self, now: int) -> Policy:
        """A file that is gone, bad or not yet in force leaves the policy as it was."""
        if abs(now - self._checked_at) >= _CHECK_EVERY_MS:
            self._checked_at = now
            with suppress(OSError):
                self._follow()
        if self._coming and self._coming[1] <= now:
            self._current, self._coming = self._coming[0], None
        return self._current

    def _follow(self) -> None:
        status = self._path.stat()
        if (stamp := (status.st_mtime_ns, status.st_size)) != self._stamp:
            self._stamp = stamp
            try:
                self._coming = read_policy(self._path)
            except BadInput as error:
                log.error("cacheledger: keeping the earlier policy. %s", error)
