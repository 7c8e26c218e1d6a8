"""A real vLLM on the CPU, on loopback, running this checkout's plugin."""

import json
import os
import socket
from pathlib import Path

from tests.support.engine_server import EngineServer, engine_environment
from tests.support.servers import wait_until

ENVIRONMENT = Path(os.environ.get("CACHELEDGER_VLLM_ENV") or Path.home() / ".cache/cacheledger/vllm")
PYTHON = ENVIRONMENT / "bin" / "python"
MODEL = ENVIRONMENT / "model"
HOW_TO_GET = "run `make vllm-install`"
BLOCK_SIZE = 16
FLAGS = (
    *("--served-model-name", "smol", "--host", "127.0.0.1", "--dtype", "float32", "--enforce-eager"),
    *("--max-model-len", "2048", "--max-num-seqs", "8", "--block-size", str(BLOCK_SIZE)),
    *("--kv-cache-memory-bytes", "200000000", "--enable-prompt-tokens-details", "--no-async-scheduling"),
    *("--distributed-executor-backend", "uni"),
)
"""The cache holds 271 blocks, of which vLLM keeps one. `--num-gpu-blocks-override` sets another number."""
ASYNC_SCHEDULER = ("--async-scheduling",)
"""The flags for the scheduler that is the default on a GPU."""
EMBEDDINGS = ("--runner", "pooling", "--convert", "embed", "--enable-prefix-caching")
"""The flags for a server that answers /v1/embeddings, and generates nothing."""
TWO_REPLICAS = ("--data-parallel-size", "2", "--api-server-count", "1")
"""The header X-data-parallel-rank picks a replica."""
VARIABLES = {
    "PLAIN_CPU_PLATFORM": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "VLLM_CPU_SIM_MULTI_NUMA": "1",  # Lets data-parallel replicas share a NUMA node.
    "TORCH_COMPILE_DISABLE": "1",  # Otherwise the first request for logprobs compiles for half a minute.
    "VLLM_CACHE_ROOT": ENVIRONMENT / "cache",
    "VLLM_SERVER_DEV_MODE": "1",  # Serves /reset_prefix_cache.
}


def installed():
    return (ENVIRONMENT / "ready").exists()


def environment(**variables):
    return engine_environment(VARIABLES | variables)


class VLLM(EngineServer):
    """`flags` come after the usual ones, and so override them."""

    NAME = "vLLM"
    READY_LINE = "Application startup complete"

    def __init__(self, folder, flags=(), **variables):
        command = [PYTHON, "-m", "vllm.entrypoints.cli.main", "serve", MODEL, *FLAGS, *flags]
        super().__init__(folder, command, environment(**variables))

    def _ready(self):
        """uvicorn logs its line before it listens."""
        with socket.socket() as probe:
            return super()._ready() and probe.connect_ex(("127.0.0.1", self.port)) == 0

    def flush_cache(self):
        """vLLM declines while a request holds blocks."""

        def flushed():
            with self.open("/reset_prefix_cache", {}) as response:
                return json.load(response)["success"]

        wait_until(flushed, "vLLM to reset its prefix cache", 30)
