"""A cache contract as named fields, which a policy declares and a report compares."""

from cacheledger.core.events import CacheContract

FIELDS_BY_TOPIC = {
    "Release": "release engine model weights revision weight_version tokenizer quantization",
    "Match scope": "match_scope page_size disable_radix_cache enable_streaming_session context_length",
    "Memory budget": "capacity_tokens mem_fraction_static kv_bytes_per_token window_bytes_per_token",
    "KV dtype and strategy": "kv_dtype kv_strategy window_tokens attention attention_backend cache "
    "speculative_algorithm",
    "Isolation": "mode isolation hashing",
    "Eviction": "radix_eviction_policy retraction_policy",
    "Back-pressure and lanes": "max_running_requests max_queued_requests max_prefill_tokens "
    "chunked_prefill_size schedule_policy enable_priority_scheduling disable_priority_preemption",
    "Storage": "tiers enable_hierarchical_cache hicache_write_policy hicache_ratio hicache_size "
    "hicache_storage_backend enable_lmcache enable_flexkv",
    "Layout": "device tp_size pp_size dp_size disaggregation_mode",
}
CONTRACT_FIELDS = {name: topic for topic, names in FIELDS_BY_TOPIC.items() for name in names.split()}
"""Each field that a policy may declare, with its topic, in the order in which they are shown."""

_ISOLATION = {
    "observe": ("the caller's cache salt", "none: the key is the token ids"),
    "enforce": ("each segment's scope", "keyed BLAKE2b at each fork of the key"),
}


def isolation_settings(mode: str) -> dict[str, str]:
    """What divides a prefix cache in this mode of the plugin."""
    return dict(zip(("isolation", "hashing"), _ISOLATION[mode], strict=True))


def contract_fields(contract: CacheContract, mode: str, release: str | None) -> dict[str, str]:
    """What the engine did not report is left out."""
    own = {
        "release": release,
        "mode": mode,
        "model": contract.model,
        "page_size": contract.page_size,
        "capacity_tokens": contract.capacity_tokens,
        "kv_bytes_per_token": contract.kv_bytes_per_token,
        "window_bytes_per_token": contract.window_bytes_per_token or None,
        "window_tokens": contract.window_tokens,
        "tiers": contract.tiers,
    }
    named = (contract.reuse_key or {}) | (contract.settings or {})
    return named | {name: format_field_value(value) for name, value in own.items() if value is not None}


def format_field_value(value: object) -> str:
    """A field's value as text. A list is a set."""
    if isinstance(value, list | tuple):
        return ", ".join(sorted(set(map(format_field_value, value))))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def route_name(engine: str, route: str | None) -> str:
    """An engine that names no route is a route of its own."""
    return route or engine
