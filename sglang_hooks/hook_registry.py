"""Registers hooks with SGLang, and finds those that it failed to apply."""

from collections.abc import Callable, Sequence

from cacheledger.engine.hooks import Hook


def register(hooks: Sequence[Hook]) -> None:
    """SGLang applies them once every plugin has loaded."""
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    for hook in hooks:
        HookRegistry.register(hook.target, hook, HookType.AROUND)


def unapplied_targets(hooks: Sequence[Hook]) -> list[str]:
    """SGLang only logs a hook that fails to apply, and serves on."""
    from sglang.srt.plugins.hook_registry import HookRegistry

    return [hook.target for hook in hooks if hook.target not in HookRegistry._patched]


def run_after_applying(check: Callable[[], None]) -> None:
    """Runs `check` as soon as SGLang has applied the hooks, even if none of them could be applied."""
    from sglang.srt.plugins.hook_registry import HookRegistry

    apply_hooks = HookRegistry.apply_hooks

    def apply_and_check() -> None:
        apply_hooks()
        check()

    HookRegistry.apply_hooks = staticmethod(apply_and_check)
