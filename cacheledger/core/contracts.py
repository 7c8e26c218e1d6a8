"""An engine's cache contract as named fields, which a policy can declare and a report can compare."""

from cacheledger.core.events import CacheContract

FIELDS_BY_TOPIC = {
    "Release": "release engine self_check model weights revision weight_version tokenizer quantization",
    "Match scope": "match_scope page_size disable_radix_cache enable_streaming_session context_length "
    "enable_prefix_caching prefix_caching_hash_algo",
    "Memory budget": "capacity_tokens mem_fraction_static kv_bytes_per_token window_bytes_per_token "
    "state_bytes gpu_memory_utilization",
    "KV dtype and strategy": "kv_dtype kv_strategy window_tokens attention attention_backend cache "
    "speculative_algorithm",
    "Isolation": "mode isolation hashing",
    "Eviction": "radix_eviction_policy retraction_policy",
    "Back-pressure and lanes": "max_running_requests max_queued_requests max_prefill_tokens "
    "chunked_prefill_size schedule_policy enable_priority_scheduling disable_priority_preemption "
    "max_num_seqs max_num_queued_reqs max_num_batched_tokens enable_chunked_prefill async_scheduling",
    "Storage": "tiers enable_hierarchical_cache hicache_write_policy hicache_ratio hicache_size "
    "hicache_storage_backend enable_lmcache enable_flexkv kv_connector kv_role",
    "Layout": "device tp_size pp_size dp_size disaggregation_mode",
}
CONTRACT_FIELDS = {name: topic for topic, names in FIELDS_BY_TOPIC.items() for name in names.split()}
"""Each field that a policy may declare, with its topic, in the order in which they are shown."""

_ISOLATION = {
    "observe": ("the caller's cache salt", "none: the key is the token ids"),
    "enforce": ("each segment's scope", "keyed BLAKE2b at each fork of the key"),
}


def isolation_settings(mode: str) -> dict[str, str]:
    """Returns the contract fields that say how this mode of the plugin partitions the prefix cache."""
    return dict(zip(("isolation", "hashing"), _ISOLATION[mode], strict=True))


def contract_fields(contract: CacheContract, mode: str, release: str | None) -> dict[str, str]:
    """Returns each field as text. Fields that the engine did not report are left out."""
    core_fields = {
        "release": release,
        "mode": mode,
        "model": contract.model,
        "page_size": contract.page_size,
        "capacity_tokens": contract.capacity_tokens,
        "kv_bytes_per_token": contract.kv_bytes_per_token,
        "window_bytes_per_token": contract.window_bytes_per_token or None,
        "window_tokens": contract.window_tokens,
        "state_bytes": contract.state_bytes or None,
        "tiers": contract.tiers,
    }
    other_fields = (contract.reuse_key or {}) | (contract.settings or {})
    return other_fields | {
        name: format_field_value(value) for name, value in core_fields.items() if value is not None
    }


def format_field_value(value: object) -> str:
    """Returns a field's value as text. A list is treated as a set."""
    if isinstance(value, list | tuple):
        return ", ".join(sorted(set(map(format_field_value, value))))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def route_name(engine: str, route: str | None) -> str:
    """Returns the engine's route. An engine that names none is a route by itself."""
    return route or engine
