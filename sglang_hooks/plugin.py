"""The entry point that SGLang calls in each of its processes."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

TESTED_VERSIONS = ("1.0.1",)


def load() -> None:
    """Does nothing, and imports nothing, until an engine name, a key file or enforce mode is set."""
    named = any(os.environ.get(f"CACHELEDGER_{name}", "").strip() for name in ("ENGINE", "ENGINE_KEYS"))
    enforcing = os.environ.get("CACHELEDGER_MODE", "").strip().lower() == "enforce"
    if not named and not enforcing:
        return

    from cacheledger.engine.faults import refuse_to_start

    if not named:
        refuse_to_start("CACHELEDGER_MODE=enforce needs CACHELEDGER_ENGINE or CACHELEDGER_ENGINE_KEYS")
    try:
        _install()
    except Exception as error:
        if enforcing:
            refuse_to_start(f"enforce mode could not load: {error!r}")
        raise


def _install() -> None:
    from cacheledger.core.errors import BadInput
    from cacheledger.engine.faults import log_as_json, log_startup_problems, refuse_to_start
    from cacheledger.engine.settings import read_settings
    from cacheledger.monitoring.logs import silence_kafka_logs
    from sglang_hooks import hook_registry
    from sglang_hooks.frontend.enforcing_hooks import EnforcingTokenizerHooks
    from sglang_hooks.frontend.hooks import TokenizerHooks
    from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
    from sglang_hooks.scheduler.hooks import SchedulerHooks

    try:
        settings = read_settings()
    except BadInput as error:
        refuse_to_start(str(error))
    if settings.kafka_url:
        silence_kafka_logs()
    if settings.json_logs:
        log_as_json(settings.keys.engine)
    enforcing = settings.mode == "enforce"

    def problems() -> list[str]:
        """Every process applies every hook, so a scheduler can answer for the HTTP process too."""
        return [
            *_version_problems(),
            *(f"the hook on {name} did not take" for name in hook_registry.unapplied_targets(hooks)),
        ]

    def announce() -> None:
        if (found := problems()) and enforcing:
            refuse_to_start(*found, _CANNOT_ENFORCE)
        if found:
            log_startup_problems(*found, "The ledger's record of this engine may be incomplete.")

    hooks = [
        *(EnforcingTokenizerHooks if enforcing else TokenizerHooks)(settings).hooks(),
        *SchedulerHooks(problems).hooks(),
    ]
    checking = partial(hook_registry.Hook, "sglang.srt.server_args.ServerArgs.check_server_args")
    if enforcing:
        hooks += [checking(around=_check_flags), *CacheKeyHooks().hooks()]
    else:
        hooks.append(checking(before=_warn_of_flags))
    hook_registry.register(hooks)
    hook_registry.run_after_applying(announce)


_CANNOT_ENFORCE = "Enforce mode cannot govern this server. Change that, or set CACHELEDGER_MODE=observe."


def _check_flags(original: Callable[[Any], None], server_args: Any) -> None:
    """Unguarded: a fault here stops the start, as a refusal does."""
    from sglang.srt.arg_groups.model_override_base import resolving_view

    from cacheledger.engine.faults import refuse_to_start
    from sglang_hooks.unsupported_flags import find_unsupported_flags

    if found := find_unsupported_flags(partial(getattr, resolving_view(server_args))):
        refuse_to_start(*found, _CANNOT_ENFORCE)
    original(server_args)


def _warn_of_flags(server_args: Any) -> None:
    from sglang.srt.arg_groups.model_override_base import resolving_view

    from cacheledger.engine.faults import log_startup_problems
    from sglang_hooks.unsupported_flags import NO_PLUGINS

    if resolving_view(server_args).use_ray:
        log_startup_problems(f"--use-ray {NO_PLUGINS}", "The ledger will hear nothing from this engine.")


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
