"""vLLM's CPU worker and attention backend, running on the kernels of `kernels.py`."""

# This import patches PyTorch, so it comes first.
from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

from plain_cpu import kernels


class PlainWorker(CPUWorker):
    def __init__(self, *args, **kwargs):
        kernels.install()
        super().__init__(*args, **kwargs)


class PlainAttention(CPUAttentionBackend):
    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec=None):
        """Blocks of 16, as on a GPU."""
        return [MultipleOf(16)]
