"""The SGLang configurations in which a cached prefix could be reached by a key that we did not fork."""

from collections.abc import Callable
from typing import Any

NO_PLUGINS = "runs its schedulers in processes that load no plugin"
_RAW_KEYS = "builds its keys from the prompt's own tokens"
_OWN_PATH = "keeps and finds cached state by a path of its own"
_OWN_FRONTEND = "has a front end that reads no contexts"
_UNSUPPORTED: dict[str, tuple[tuple[object, ...], str]] = {
    # Each setting, the values that we can govern besides unset, and why we cannot govern the rest.
    "hicache_storage_backend": ((), _RAW_KEYS),
    "enable_lmcache": ((), _RAW_KEYS),
    "enable_flexkv": ((), _RAW_KEYS),
    "enable_unified_cache_external_linker": ((), _RAW_KEYS),
    "hicache_host_memory_mode": (("cache",), _RAW_KEYS),
    "radix_cache_backend": ((), _OWN_PATH),
    "enable_streaming_session": ((), _OWN_PATH),
    "disaggregation_mode": (("null",), _OWN_PATH),
    "enable_pd_role_switch": ((), _OWN_PATH),
    "use_ray": ((), NO_PLUGINS),
    "dllm_algorithm": ((), "rewrites a request's tokens as it decodes"),
    "enable_prefix_mm_cache": ((), "shares encoded media between all callers"),
    "enable_mm_global_cache": ((), "shares encoded media between all callers"),
    "encoder_only": ((), _OWN_FRONTEND),
    "grpc_mode": ((), _OWN_FRONTEND),
    "grpc_port": ((), _OWN_FRONTEND),
    "pp_size": ((1,), "has stages that cannot all evict a purged prefix at the same step"),
    "tokenizer_worker_num": ((1,), "leaves all but one HTTP process unaware of a change of weights"),
}


def find_unsupported_flags(setting: Callable[[str], Any]) -> list[str]:
    """One sentence for each setting that enforce mode refuses, naming its flag."""
    found = [
        f"--{name.replace('_', '-')}{'' if value is True else f' {value}'} {why}"
        for name, (governed, why) in _UNSUPPORTED.items()
        if (value := setting(name)) and value not in governed
    ]
    if str(setting("speculative_algorithm")).upper() == "NGRAM":
        found.append("--speculative-algorithm NGRAM drafts each caller's output from all callers' text")
    return found
