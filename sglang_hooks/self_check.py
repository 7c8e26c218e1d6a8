"""Decides at start-up whether the plugin works in this SGLang, whatever its version number."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from cacheledger.engine.faults import log
from cacheledger.engine.hooks import Hook
from cacheledger.engine.settings import EngineSettings
from cacheledger.engine.startup import report_startup_problems
from sglang_hooks import hook_registry
from sglang_hooks.frontend.weight_updates import weight_update_types
from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
from sglang_hooks.scheduler.fork_check import find_fork_problems
from sglang_hooks.versions import TESTED_VERSIONS


class SelfCheck:
    """A failure stops an enforcing engine. An observing engine logs it, and reports it to the ledger."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self.problems: list[str] = []
        self._checked: list[str] = []

    def check_hooks(self, hooks: Sequence[Hook]) -> None:
        """Every process applies every hook, so a scheduler can report for the HTTP process too."""
        problems = [f"the hook on {name} was not applied" for name in hook_registry.unapplied_targets(hooks)]
        if os.environ.get("SGLANG_RUST_SERVER", "").lower() in ("1", "true", "yes", "y", "on"):
            problems.append(
                "SGLANG_RUST_SERVER bypasses the hooks that read contexts: every request is unlabelled"
            )
        if self._settings.mode == "enforce":
            from sglang.srt.managers import io_struct

            missing = (name for name in weight_update_types() if not hasattr(io_struct, name))
            problems += (f"{name} is gone, so a change of weights could go unseen" for name in missing)
        self._record(["hooks"], problems)

    def fork_hook(self, keys: CacheKeyHooks) -> Hook:
        """The hook that tries the fork on every rank, before the rank says that it is ready."""

        def build_and_check(original: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any) -> None:
            original(scheduler, *args, **kwargs)
            self.check_fork(scheduler, keys)

        return Hook("sglang.srt.managers.scheduler.Scheduler.__init__", around=build_and_check)

    def check_fork(self, scheduler: Any, keys: CacheKeyHooks) -> None:
        import sglang

        if not scheduler.tree_cache.disable:
            storage = ["storage keys"] if scheduler.enable_hicache_storage else []
            self._record(["fork", *storage], find_fork_problems(scheduler, keys))
        checked = ", ".join(self._checked)
        log.info("cacheledger: SGLang %s passed the self-check: %s", sglang.__version__, checked)

    def _record(self, checked: list[str], problems: list[str]) -> None:
        import sglang

        self._checked += checked
        if problems and sglang.__version__ not in TESTED_VERSIONS:
            problems.append(f"SGLang {sglang.__version__} is untested; tested: {', '.join(TESTED_VERSIONS)}")
        self.problems += problems
        report_startup_problems(problems, self._settings)
