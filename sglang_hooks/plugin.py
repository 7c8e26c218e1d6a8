"""The entry point that SGLang calls in each of its processes."""

import os
from typing import TYPE_CHECKING

from cacheledger.engine.startup import report_startup_problems, start_plugin

if TYPE_CHECKING:
    from cacheledger.engine.settings import EngineSettings

TESTED_VERSIONS = ("1.0.1",)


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
    from sglang_hooks.unsupported_flags import flag_check_hook

    def find_problems() -> list[str]:
        """Every process applies every hook, so a scheduler can report for the HTTP process too."""
        unapplied = hook_registry.unapplied_targets(hooks)
        return [*_version_problems(), *(f"the hook on {name} was not applied" for name in unapplied)]

    hooks = [*SchedulerHooks(find_problems).hooks(), flag_check_hook(settings)]
    if settings.mode == "enforce":
        hooks += EnforcingTokenizerHooks(EnforcingRequestProcessor(settings)).hooks()
        hooks += CacheKeyHooks().hooks()
    else:
        hooks += TokenizerHooks(RequestProcessor(settings)).hooks()
    hook_registry.register(hooks)
    hook_registry.run_after_applying(lambda: report_startup_problems(find_problems(), settings))


def _version_problems() -> list[str]:
    import sglang

    problems = []
    if sglang.__version__ not in TESTED_VERSIONS:
        problems.append(f"SGLang {sglang.__version__} is untested; tested: {', '.join(TESTED_VERSIONS)}")
    if os.environ.get("SGLANG_RUST_SERVER", "").lower() in ("1", "true", "yes", "y", "on"):
        problems.append(
            "SGLANG_RUST_SERVER bypasses the hooks that read contexts: every request is unlabelled"
        )
    return problems
