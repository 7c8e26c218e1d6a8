"""On an engine's path in tests. A start otherwise goes mostly on imports and on collecting garbage."""

import gc
import multiprocessing
import os

gc.set_threshold(200_000, 50, 100)

if os.environ.get("FORK_INSTEAD_OF_SPAWN"):  # Each process that SGLang spawns imports PyTorch again.
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda *_, **__: None
