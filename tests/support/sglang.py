"""A real SGLang on the CPU, on loopback, running this checkout's plugin."""

import os
from pathlib import Path

from tests.support.engine_server import CHECKOUT, EngineServer, engine_environment

ENVIRONMENT = Path(os.environ.get("CACHELEDGER_SGLANG_ENV") or Path.home() / ".cache/cacheledger/sglang")
PYTHON = ENVIRONMENT / "bin" / "python"
MODEL = ENVIRONMENT / "model"
OLDER = ENVIRONMENT.with_name(f"{ENVIRONMENT.name}-0.5")
ON_OLDER = {"PYTHONPATH": f"{CHECKOUT}{os.pathsep}{OLDER}"}
"""The variables that run SGLang 0.5 instead."""
HOW_TO_GET = "run `make sglang-install`"
FLAGS = (
    *("--model-path", str(MODEL), "--served-model-name", "smol", "--host", "127.0.0.1"),
    *("--device", "cpu", "--attention-backend", "torch_native", "--dtype", "float32"),
    *("--disable-overlap-schedule", "--grammar-backend", "none", "--sleep-on-idle"),
    *("--max-total-tokens", "4096", "--context-length", "2048", "--enable-cache-report"),
)
ADMIN_KEY = "for-tests"
AS_ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}
QUICK_STARTS = Path(__file__).with_name("quick_starts")
SPAWNING = {"FORK_INSTEAD_OF_SPAWN": ""}
"""The variables that keep SGLang's own way of starting processes, in which each loads the plugin itself."""


def installed():
    return (ENVIRONMENT / "ready").exists() and (OLDER / "sglang").exists()


def environment(**variables):
    """Tests shorten each start. Benchmarks measure SGLang as it is."""
    found = engine_environment({"SGLANG_PLATFORM": "plain_cpu"} | variables)
    if "PYTEST_VERSION" in os.environ:
        models = {path.stem for path in ENVIRONMENT.glob("lib/*/site-packages/sglang/srt/models/*.py")}
        found.setdefault("SGLANG_DISABLED_MODEL_ARCHS", ",".join(sorted(models - {"llama"})))
        found.setdefault("FORK_INSTEAD_OF_SPAWN", "1")
        found["PYTHONPATH"] += f"{os.pathsep}{QUICK_STARTS}"
    return found


class SGLang(EngineServer):
    """`flags` come after the usual ones, and so override them."""

    NAME = "SGLang"
    READY_LINE = "ready to roll"

    def __init__(self, folder, flags=(), **variables):
        command = [PYTHON, "-m", "sglang.launch_server", *FLAGS, *flags]
        super().__init__(folder, command, environment(**variables))

    def flush_cache(self):
        self.open("/flush_cache?timeout=30", {}, AS_ADMIN).close()
