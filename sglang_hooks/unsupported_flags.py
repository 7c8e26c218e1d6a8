"""The SGLang configurations in which a cached prefix could be reached by a key that we did not fork."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cacheledger.engine.faults import log_startup_problems
from cacheledger.engine.hooks import Hook
from cacheledger.engine.settings import EngineSettings
from cacheledger.engine.startup import report_startup_problems
from sglang_hooks.versions import Sglang1, installed_sglang

_NO_PLUGINS = "runs its schedulers in processes that load no plugin"
_NO_WORKER_PLUGINS = "starts HTTP workers that load no plugin in this version of SGLang"
_RAW_KEYS = "builds its keys from the prompt's own tokens"
_OWN_PATH = "keeps and finds cached state by a path of its own"
_OWN_FRONTEND = "has a front end that reads no contexts"
_UNSUPPORTED: dict[str, tuple[tuple[object, ...], str]] = {
    # Each setting, its supported values besides unset, and why the other values are not supported.
    "hicache_storage_backend": (("file",), "has not been shown to keep scopes apart, as file has"),
    "hicache_host_memory_mode": (("cache",), _OWN_PATH),
    "enable_lmcache": ((), _RAW_KEYS),
    "enable_flexkv": ((), _RAW_KEYS),
    "enable_unified_cache_external_linker": ((), _RAW_KEYS),
    "radix_cache_backend": ((), _OWN_PATH),
    "enable_streaming_session": ((), _OWN_PATH),
    "disaggregation_mode": (("null",), _OWN_PATH),
    "enable_pd_role_switch": ((), _OWN_PATH),
    "use_ray": ((), _NO_PLUGINS),
    "dllm_algorithm": ((), "rewrites a request's tokens as it decodes"),
    "enable_prefix_mm_cache": ((), "shares encoded media between all callers"),
    "enable_mm_global_cache": ((), "shares encoded media between all callers"),
    "encoder_only": ((), _OWN_FRONTEND),
    "pp_size": ((1,), "has stages that cannot all evict a purged prefix at the same step"),
}


def find_unsupported_flags(setting: Callable[[str], Any], sglang: Sglang1) -> list[str]:
    """One sentence for each setting that enforce mode refuses, or cannot find, naming its flag."""
    unsupported = _UNSUPPORTED | dict.fromkeys(sglang.grpc_settings, ((), _OWN_FRONTEND))
    if not sglang.workers_load_plugins:
        unsupported["tokenizer_worker_num"] = ((1,), _NO_WORKER_PLUGINS)
    found = []
    for name, (supported, why) in unsupported.items():
        flag = "--" + name.replace("_", "-")
        try:
            value = setting(name)
        except AttributeError:
            found.append(f"{flag} is gone from this SGLang, so what it did may be on under another name")
            continue
        if value and value not in supported:
            found.append(f"{flag} {why}" if value is True else f"{flag} {value} {why}")
    if str(setting("speculative_algorithm")).upper() == "NGRAM":
        found.append("--speculative-algorithm NGRAM drafts each caller's output from all callers' text")
    return found


def flag_check_hook(settings: EngineSettings) -> Hook:
    """The hook that checks the flags as SGLang validates them."""
    target = "sglang.srt.server_args.ServerArgs.check_server_args"
    if settings.mode == "enforce":
        return Hook(target, around=partial(_refuse_unsupported_flags, settings))
    return Hook(target, before=_warn_of_missing_plugins)


def _refuse_unsupported_flags(
    settings: EngineSettings, original: Callable[[Any], None], server_args: Any
) -> None:
    """This hook is unguarded, so a fault in it stops the engine too."""
    from sglang.srt.arg_groups.model_override_base import resolving_view

    setting = partial(getattr, resolving_view(server_args))
    report_startup_problems(find_unsupported_flags(setting, installed_sglang()), settings)
    original(server_args)


def _warn_of_missing_plugins(server_args: Any) -> None:
    from sglang.srt.arg_groups.model_override_base import resolving_view

    view = resolving_view(server_args)
    if view.use_ray:
        log_startup_problems(f"--use-ray {_NO_PLUGINS}", "The ledger will receive nothing from this engine.")
    if view.tokenizer_worker_num > 1 and not installed_sglang().workers_load_plugins:
        log_startup_problems(
            f"--tokenizer-worker-num {_NO_WORKER_PLUGINS}", "Every request will be unlabelled."
        )
