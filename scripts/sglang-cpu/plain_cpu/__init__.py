"""An SGLang platform that needs neither a GPU nor SGLang's unpublished CPU kernels."""

import os


def activate() -> str | None:
    """Name the platform only where it was asked for, so it never takes over a GPU host."""
    return "plain_cpu.platform.PlainCpu" if os.environ.get("SGLANG_PLATFORM") == "plain_cpu" else None
