"""The one place that reads the clock. The core takes time as an argument."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
