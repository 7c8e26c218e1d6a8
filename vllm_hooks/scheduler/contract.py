"""Reads the cache contract from a live scheduler. Only listed settings are read: others may hold secrets."""

from typing import Any

from msgspec.structs import replace

from cacheledger.core.contracts import format_field_value, isolation_settings
from cacheledger.core.events import CacheContract
from cacheledger.engine.messages import ReplicaStarted
from cacheledger.engine.scheduler.contract_reading import attempt, match_scope, without_empty_values
from cacheledger.engine.scheduler.tool_calls import tool_call_tokens
from vllm_hooks.unsupported_settings import cache_tiers, connector_name, followed_group

_SETTINGS = {
    "cache_config": ("enable_prefix_caching", "prefix_caching_hash_algo", "gpu_memory_utilization"),
    "scheduler_config": (
        "max_num_seqs",
        "max_num_queued_reqs",
        "max_num_batched_tokens",
        "enable_chunked_prefill",
        "async_scheduling",
    ),
    "model_config": ("quantization",),
}


def model_name(config: Any) -> str:
    return str(config.model_config.served_model_name)[-256:]


def reuse_key(config: Any) -> dict[str, str]:
    """The settings that change the model's KV."""
    model = config.model_config
    named = {name: getattr(model, name) for name in ("revision", "quantization", "tokenizer")}
    return without_empty_values(named | {"weights": model.model, "kv_dtype": _kv_dtype(config)})


def describe_replica(scheduler: Any, mode: str, problems: list[str]) -> ReplicaStarted:
    """A fault stops an enforcing engine. An observing one reports what it could read, with a warning."""
    config, warnings = scheduler.vllm_config, [*problems]
    if connector := connector_name(config):
        warnings.append(
            f"the stores and evictions of {connector} are not seen, so its hits have no known writer"
        )
    minimal = CacheContract(model_name(config), scheduler.kv_cache_manager.block_pool.hash_block_size)
    contract = attempt(
        warnings, "reading the cache contract", lambda: _read(scheduler, minimal, mode), minimal
    )
    tool_calls: list[int] = attempt(warnings, "finding the tool-call tokens", lambda: _tool_calls(config), [])
    self_check = {"self_check": "failed" if problems else "passed"}
    return ReplicaStarted(
        config.parallel_config.data_parallel_index,
        replace(contract, settings=(contract.settings or {}) | self_check),
        warnings,
        tool_calls,
        bigram_keys=config.num_hash_lookahead_tokens == 1,
        counted_sample=1,
        untracked_copies=connector is not None,
    )


def _read(scheduler: Any, minimal: CacheContract, mode: str) -> CacheContract:
    import vllm

    config, manager = scheduler.vllm_config, scheduler.kv_cache_manager
    parallel, tiers = config.parallel_config, cache_tiers(config)
    named = {
        name: getattr(getattr(config, part), name) for part, names in _SETTINGS.items() for name in names
    }
    named |= {
        "kv_connector": connector_name(config),
        "kv_role": config.kv_transfer_config and config.kv_transfer_config.kv_role,
        "speculative_algorithm": config.speculative_config and config.speculative_config.method,
        "schedule_policy": config.scheduler_config.policy,
        "tp_size": parallel.tensor_parallel_size,
        "pp_size": parallel.pipeline_parallel_size,
        "dp_size": parallel.data_parallel_size,
    }
    settings = {
        "engine": f"vllm {vllm.__version__}",
        "device": config.device_config.device_type,
        "cache": type(manager.coordinator).__name__,
        "match_scope": match_scope(manager.enable_caching, tiers),
        "attention": "MLA" if config.model_config.use_mla else "MHA",
        "kv_dtype": _kv_dtype(config),
        "context_length": config.model_config.max_model_len,
    }
    is_simple = manager.num_kv_cache_groups == 1 and followed_group(scheduler) == 0
    blocks = manager.block_pool.num_gpu_blocks - 1  # vLLM keeps one as a placeholder.
    return replace(
        minimal,
        capacity_tokens=blocks * minimal.page_size if is_simple else None,
        kv_bytes_per_token=_bytes_per_token(scheduler) if is_simple else None,
        tiers=tuple(tiers),
        reuse_key=reuse_key(config),
        settings=without_empty_values(
            {name: format_field_value(value) for name, value in named.items()}
            | isolation_settings(mode)
            | settings
        ),
    )


def _bytes_per_token(scheduler: Any) -> int | None:
    """For one copy, however many ranks repeat it. The scheduler knows only one pipeline stage's layers."""
    model, parallel = scheduler.vllm_config.model_config, scheduler.vllm_config.parallel_config
    if parallel.pipeline_parallel_size > 1:
        return None
    [group] = scheduler.kv_cache_config.kv_cache_groups
    per_rank = sum(spec.page_size_bytes / spec.block_size for spec in group.kv_cache_specs.values())
    parts = 1 if model.use_mla else model.get_total_num_kv_heads() / model.get_num_kv_heads(parallel)
    return int(per_rank * parts)


def _kv_dtype(config: Any) -> str:
    chosen = config.cache_config.cache_dtype
    return str(config.model_config.dtype if chosen == "auto" else chosen).removeprefix("torch.")


def _tool_calls(config: Any) -> list[int]:
    from vllm.tokenizers import cached_tokenizer_from_config

    return tool_call_tokens(cached_tokenizer_from_config(config.model_config))
