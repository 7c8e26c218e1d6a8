"""vLLM's CPU platform, without its compiled kernels. The scheduler and the prefix cache are untouched."""

import os
import socket
from functools import cache

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum


class PlainCpu(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        """On x86, vLLM demands triton-cpu. Any other architecture gets a model runner without Triton."""
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs):
        return "plain_cpu.worker.PlainAttention"

    @classmethod
    def check_and_update_config(cls, config):
        """Keeps three choices that the CPU platform would override.

        The asynchronous scheduler is the default on a GPU, so tests need it. The `uni` executor saves a
        process, and starting by `fork` saves importing everything again.
        """
        parallel, scheduler = config.parallel_config, config.scheduler_config
        if parallel.worker_cls == "auto":
            parallel.worker_cls = "plain_cpu.worker.PlainWorker"
        chosen = scheduler.async_scheduling, parallel.distributed_executor_backend
        start_method = os.environ.get("VLLM_WORKER_MULTIPROC_METHOD", "fork")
        super().check_and_update_config(config)
        scheduler.async_scheduling, parallel.distributed_executor_backend = chosen
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = start_method
        config.compilation_config.custom_ops = ["none"]
        if parallel.data_parallel_size > 1:
            _bind_stores_to_their_host()


@cache
def _bind_stores_to_their_host():
    """Replicas meet at a PyTorch store, which listens on every interface unless it is given a socket."""
    from vllm.distributed import utils

    create = utils.create_tcp_store

    def create_tcp_store(host, port, listen_socket=None, **kwargs):
        if kwargs.get("is_master") and listen_socket is None:
            listen_socket = socket.create_server((host, port))
            port = listen_socket.getsockname()[1]
        return create(host, port, listen_socket, **kwargs)

    utils.create_tcp_store = create_tcp_store
