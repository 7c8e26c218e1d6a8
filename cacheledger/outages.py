"""Logging for work that is retried until it succeeds."""

import logging


class OutageLog:
    """Logs an outage once when it starts, when its cause changes and when it ends."""

    def __init__(self, logger: logging.Logger, failing: str, recovered: str | None = None) -> None:
        """`failing` is logged before each new cause, and `recovered`, if given, when the outage ends."""
        self._logger, self._failing, self._recovered = logger, failing, recovered
        self.cause: str | None = None
        """Why the last attempt failed, or None if it succeeded."""

    def failed(self, cause: object) -> None:
        if str(cause) != self.cause:
            self._logger.warning("%s: %s", self._failing, cause)
        self.cause = str(cause)

    def succeeded(self) -> None:
        if self.cause is not None and self._recovered:
            self._logger.info("%s", self._recovered)
        self.cause = None
