"""A vLLM platform that needs neither a GPU nor the CPU kernels that vLLM's wheel on PyPI lacks."""

import os


def activate() -> str | None:
    """Name the platform only where it was asked for, so it never takes over a GPU host."""
    return "plain_cpu.platform.PlainCpu" if os.environ.get("PLAIN_CPU_PLATFORM") == "1" else None
