"""The entry point that SGLang calls in each of its processes."""

from typing import TYPE_CHECKING

from cacheledger.engine.startup import start_plugin

if TYPE_CHECKING:
    from cacheledger.engine.settings import EngineSettings


def load() -> None:
    """Does nothing until an engine name, a key file or enforce mode is set."""
    start_plugin(_install_hooks)


def _install_hooks(settings: "EngineSettings") -> None:
    from cacheledger.engine.frontend.request_processor import EnforcingRequestProcessor, RequestProcessor
    from sglang_hooks import hook_registry
    from sglang_hooks.frontend.enforcing_hooks import EnforcingTokenizerHooks
    from sglang_hooks.frontend.hooks import TokenizerHooks
    from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
    from sglang_hooks.scheduler.hooks import SchedulerHooks
    from sglang_hooks.self_check import SelfCheck
    from sglang_hooks.unsupported_flags import flag_check_hook
    from sglang_hooks.versions import installed_sglang

    installed_sglang().backport()
    check = SelfCheck(settings)
    hooks = [*SchedulerHooks(lambda: check.problems).hooks(), flag_check_hook(settings)]
    if settings.mode == "enforce":
        keys = CacheKeyHooks()
        hooks += EnforcingTokenizerHooks(EnforcingRequestProcessor(settings)).hooks()
        hooks += [*keys.hooks(), check.fork_hook(keys)]
    else:
        hooks += TokenizerHooks(RequestProcessor(settings)).hooks()
    hook_registry.register(hooks)
    hook_registry.run_after_applying(lambda: check.check_hooks(hooks))
