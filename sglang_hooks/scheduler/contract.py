"""Reads the cache contract from a live scheduler. Only listed settings are read: others may hold secrets."""

from contextlib import suppress
from typing import Any

from cacheledger.core.contracts import format_field_value, isolation_settings
from cacheledger.core.events import CacheContract, Tier
from cacheledger.engine.settings import read_settings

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


def read_contract(scheduler: Any) -> CacheContract:
    import sglang

    config, runner = scheduler.model_config, scheduler.tp_worker.model_runner
    dtype = runner.kv_cache_dtype
    layers = getattr(scheduler.token_to_kv_pool_allocator.get_kvcache(), "full_layer_nums", None)
    full, window = kv_bytes_per_token(config, dtype.itemsize, layers)
    tiers: list[Tier] = ["device"]
    names = [*_SETTINGS]
    if _setting("enable_hierarchical_cache"):
        tiers.append("host")
        names += _HICACHE_SETTINGS
    if any(map(_setting, ("hicache_storage_backend", "enable_lmcache", "enable_flexkv"))):
        tiers.append("storage")
    kv_dtype = str(dtype).removeprefix("torch.")
    return CacheContract(
        model=str(_setting("served_model_name"))[-256:],
        page_size=scheduler.page_size,
        capacity_tokens=scheduler.max_total_num_tokens,
        kv_bytes_per_token=full,
        window_bytes_per_token=window,
        window_tokens=config.sliding_window_size if window else None,
        tiers=tuple(tiers),
        reuse_key=_without_empty_values(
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
        settings=_without_empty_values(
            _read_named_settings(names)
            | isolation_settings(read_settings(check_policy=False).mode)
            | {
                "engine": f"sglang {sglang.__version__}",
                "cache": type(scheduler.tree_cache).__name__,
                "match_scope": _match_scope(tiers),
                "kv_strategy": _kv_strategy(config.attention_arch.name, window),
                "attention": config.attention_arch.name,
                "kv_dtype": kv_dtype,
                "max_running_requests": scheduler.max_running_requests,
                "context_length": config.context_len,
            }
        ),
    )


def kv_bytes_per_token(config: Any, element_bytes: int, full_layers: int | None = None) -> tuple[int, int]:
    """Returns the model's KV bytes per token in its full-attention layers and in its sliding-window layers.

    `full_layers` is the pool's own count, which leaves out layers that keep no KV.
    """
    hybrid = config.is_hybrid_swa
    window_layers = len(config.swa_attention_layer_ids) if hybrid else 0
    if full_layers is None:
        full_layers = len(config.full_attention_layer_ids) if hybrid else config.num_attention_layers
    if config.attention_arch.name == "MLA":
        full = config.kv_lora_rank + config.qk_rope_head_dim
        window = getattr(config, "swa_kv_lora_rank", config.kv_lora_rank) + getattr(
            config, "swa_qk_rope_head_dim", config.qk_rope_head_dim
        )
    else:
        full = config.get_total_num_kv_heads() * (config.head_dim + config.v_head_dim)
        window = (
            config.get_swa_num_kv_heads(1) * (config.swa_head_dim + config.swa_v_head_dim) if hybrid else 0
        )
    return full_layers * full * element_bytes, window_layers * window * element_bytes


def _match_scope(tiers: list[Tier]) -> str:
    if _setting("disable_radix_cache"):
        return "none"
    reach = "across all that share the storage" if "storage" in tiers else "within one replica"
    return f"exact token prefix, {reach}"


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


def _without_empty_values(values: dict[str, Any]) -> dict[str, str]:
    return {name: str(value)[-256:] for name, value in values.items() if value not in (None, "")}
