"""Reads the cache contract from a live scheduler. Only listed settings are read: others may hold secrets."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from cacheledger.core.contracts import format_field_value, isolation_settings
from cacheledger.core.events import CacheContract, Tier
from cacheledger.engine.messages import ReplicaStarted
from cacheledger.engine.scheduler.contract_reading import attempt, match_scope, without_empty_values
from cacheledger.engine.scheduler.tool_calls import tool_call_tokens
from cacheledger.engine.settings import read_settings
from sglang_hooks.scheduler.pool_sizes import PoolSizes, read_pool_sizes

_SETTINGS = (
    "radix_eviction_policy",
    "disable_radix_cache",
    "mem_fraction_static",
    "schedule_policy",
    "retraction_policy",
    "enable_priority_scheduling",
    "disable_priority_preemption",
    "chunked_prefill_size",
    "max_prefill_tokens",
    "quantization",
    "max_queued_requests",
    "enable_hierarchical_cache",
    "hicache_storage_backend",
    "enable_lmcache",
    "enable_flexkv",
    "enable_streaming_session",
    "disaggregation_mode",
    "speculative_algorithm",
    "tp_size",
    "pp_size",
    "dp_size",
    "device",
)
_HICACHE_SETTINGS = ("hicache_write_policy", "hicache_ratio", "hicache_size")


def describe_replica(scheduler: Any, replica: int, problems: list[str]) -> ReplicaStarted:
    """A fault stops an enforcing engine. An observing one reports what it could read, with a warning."""
    warnings = [*problems]

    sizes = attempt(
        warnings,
        "reading the sizes of the KV pools",
        lambda: read_pool_sizes(scheduler.tp_worker.model_runner),
        PoolSizes(),
    )
    minimal = CacheContract(_model_name(), scheduler.page_size)
    contract = attempt(
        warnings, "reading the cache contract", lambda: read_contract(scheduler, sizes), minimal
    )
    tool_calls: list[int] = attempt(
        warnings, "finding the tool-call tokens", lambda: tool_call_tokens(scheduler.tokenizer), []
    )
    tree = getattr(scheduler.tree_cache, "tree_core", scheduler.tree_cache)
    bigram_keys = bool(getattr(tree, "is_eagle", False))
    self_check = {"self_check": "failed" if problems else "passed"}
    contract = replace(contract, settings=(contract.settings or {}) | self_check)
    return ReplicaStarted(replica, contract, warnings, tool_calls, bigram_keys=bigram_keys)


def read_contract(scheduler: Any, sizes: PoolSizes) -> CacheContract:
    import sglang

    config, runner = scheduler.model_config, scheduler.tp_worker.model_runner
    tiers: list[Tier] = ["device"]
    names = [*_SETTINGS]
    if _setting("enable_hierarchical_cache"):
        tiers.append("host")
        names += _HICACHE_SETTINGS
    if any(map(_setting, ("hicache_storage_backend", "enable_lmcache", "enable_flexkv"))):
        tiers.append("storage")
    kv_dtype = str(runner.kv_cache_dtype).removeprefix("torch.")
    return CacheContract(
        model=_model_name(),
        page_size=scheduler.page_size,
        capacity_tokens=scheduler.max_total_num_tokens,
        **sizes._asdict(),
        tiers=tuple(tiers),
        reuse_key=without_empty_values(
            {
                name: _setting(name)
                for name in ("revision", "weight_version", "quantization", "attention_backend")
            }
            | {
                "weights": _setting("model_path"),
                "tokenizer": _setting("tokenizer_path"),
                "kv_dtype": kv_dtype,
            }
        ),
        settings=without_empty_values(
            _read_named_settings(names)
            | isolation_settings(read_settings(check_policy=False).mode)
            | {
                "engine": f"sglang {sglang.__version__}",
                "cache": type(scheduler.tree_cache).__name__,
                "match_scope": match_scope(not _setting("disable_radix_cache"), tiers),
                "kv_strategy": _kv_strategy(config.attention_arch.name, sizes.window_bytes_per_token),
                "attention": config.attention_arch.name,
                "kv_dtype": kv_dtype,
                "max_running_requests": scheduler.max_running_requests,
                "context_length": config.context_len,
            }
        ),
    )


def _model_name() -> str:
    return str(_setting("served_model_name"))[-256:]


def _kv_strategy(attention: str, window_bytes: int) -> str:
    kept = "a sliding window in some layers" if window_bytes else "every token"
    return f"paged latent, {kept}" if attention == "MLA" else f"paged, {kept}"


def _read_named_settings(names: list[str]) -> dict[str, Any]:
    """Records an unset setting as "none", so that removing a limit shows as drift."""
    missing = object()
    values = {name: _setting(name, missing) for name in names}
    return {name: format_field_value(value) for name, value in values.items() if value is not missing}


def _setting(name: str, missing: object = None) -> Any:
    from sglang.srt.runtime_context import get_context

    with suppress(ValueError):  # This version of SGLang lacks the setting.
        return get_context().config_leaf(name)
    return missing
