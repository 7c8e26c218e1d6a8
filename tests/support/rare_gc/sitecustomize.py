"""On an engine's path in tests. A start otherwise spends much of its time collecting garbage."""

import gc

gc.set_threshold(200_000, 50, 100)
