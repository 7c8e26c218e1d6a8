"""Decides at start-up whether the plugin works in this vLLM, whatever its version number."""

from collections.abc import Callable
from typing import Any

from cacheledger.engine.faults import log
from cacheledger.engine.hooks import Hook
from cacheledger.engine.settings import EngineSettings
from cacheledger.engine.startup import report_startup_problems
from vllm_hooks.scheduler.block_hashes import find_fork_problems
from vllm_hooks.unsupported_settings import find_unfollowed_layers, find_unforked, find_unseen
from vllm_hooks.versions import TESTED_VERSIONS


class StartupChecks:
    """A failure stops an enforcing engine. An observing engine logs it, and reports it to the ledger."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self.problems: list[str] = []

    def hooks(self) -> list[Hook]:
        hooks = [
            Hook(
                "vllm.engine.arg_utils:EngineArgs.create_engine_config",
                result=lambda config, *_, **__: self._check_settings(config),
                at_startup=True,
            )
        ]
        if self._settings.mode == "enforce":
            hooks.append(Hook("vllm.v1.engine.core:get_request_block_hasher", around=self._check_hasher))
        return hooks

    def check_scheduler(self, scheduler: Any) -> None:
        """The settings are checked again, since an engine core may be started with a ready configuration."""
        self._check_settings(scheduler.vllm_config)
        self._report(find_unfollowed_layers(scheduler))

    def record(self, failures: list[str]) -> None:
        """For what fails although the settings are supported."""
        import vllm

        if failures and vllm.__version__ not in TESTED_VERSIONS:
            failures.append(f"vLLM {vllm.__version__} is untested; tested: {', '.join(TESTED_VERSIONS)}")
        self._report(failures)

    def _check_settings(self, config: Any) -> None:
        self._report(
            find_unseen(config) + (find_unforked(config) if self._settings.mode == "enforce" else [])
        )

    def _check_hasher(self, original: Callable[..., Any], block_size: int, *args: Any, **kwargs: Any) -> Any:
        import vllm

        hasher = original(block_size, *args, **kwargs)
        self.record(find_fork_problems(hasher, block_size))
        log.info("cacheledger: vLLM %s passed the self-check: hooks, fork", vllm.__version__)
        return hasher

    def _report(self, problems: list[str]) -> None:
        new = [each for each in problems if each not in self.problems]
        self.problems += new
        report_startup_problems(new, self._settings)
