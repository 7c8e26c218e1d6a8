import time
from collections.abc import Callable


def timed(work: Callable[[], object]) -> float:
    """Seconds on the wall clock."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
