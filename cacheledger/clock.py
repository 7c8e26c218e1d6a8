"""The one place that reads the time. The core takes time as an argument, and other code takes a `Clock`."""

import threading
import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Clock:
    """The system's clock. Tests pass a subclass whose time they control."""

    def now_ms(self) -> int:
        """Milliseconds since 1970 in UTC."""
        return now_ms()

    def monotonic(self) -> float:
        """Seconds from an arbitrary start, for measuring intervals. It never goes back."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Sleeps until the event is set or the time has passed, and returns whether it is set."""
        return event.wait(seconds)


SYSTEM_CLOCK = Clock()
