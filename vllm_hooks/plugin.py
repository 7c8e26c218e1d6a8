"""The entry point that vLLM calls in each of its processes.

vLLM skips a plugin whose import fails, but stops if its function raises. So this module imports little.
"""

import logging
from typing import TYPE_CHECKING

from cacheledger.engine.startup import start_plugin

if TYPE_CHECKING:
    from cacheledger.engine.settings import EngineSettings

installed_mode: str | None = None
"""The mode whose hooks this process has."""


def load() -> None:
    """Does nothing until an engine name, a key file or enforce mode is set."""
    if installed_mode is None:
        start_plugin(_install_hooks)


def _install_hooks(settings: "EngineSettings") -> None:
    from cacheledger.engine.faults import log
    from cacheledger.engine.frontend.request_processor import EnforcingRequestProcessor, RequestProcessor
    from vllm_hooks.frontend.enforcing_hooks import EnforcingFrontendHooks
    from vllm_hooks.frontend.hooks import FrontendHooks
    from vllm_hooks.patching import apply_hooks
    from vllm_hooks.scheduler.block_hashes import block_hash_hooks
    from vllm_hooks.scheduler.hooks import EngineCoreHooks
    from vllm_hooks.scheduler.startup_checks import StartupChecks

    global installed_mode
    log.parent = logging.getLogger("vllm")  # vLLM configures no other logger.
    checks = StartupChecks(settings)
    hooks = [*EngineCoreHooks(settings, checks).hooks(), *checks.hooks()]
    if settings.mode == "enforce":
        hooks += [*EnforcingFrontendHooks(EnforcingRequestProcessor(settings)).hooks(), *block_hash_hooks()]
    else:
        hooks += FrontendHooks(RequestProcessor(settings)).hooks()
    checks.record([f"the hook on {target} was not applied" for target in apply_hooks(hooks)])
    installed_mode = settings.mode
