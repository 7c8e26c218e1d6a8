"""The interface of a controls channel, which keeps the newest record under each of two keys.

A channel is not trusted, so every record on it is signed.
"""

import threading
from collections.abc import Sequence
from typing import Literal, Protocol

ChannelKey = Literal["controls", "heartbeat"]


class ControlsChannel(Protocol):
    """Not thread-safe. `send` and `poll` raise Unavailable during an outage, and may be retried."""

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        """Writes the records in order. They are durable when it returns."""

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        """Returns the unread records, oldest first. Waits a fraction of a second if there is none."""

    def close(self) -> None: ...
