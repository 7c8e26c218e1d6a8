"""Reads what a cached token costs in memory, from the figures with which SGLang sized its own pools.

They include quantisation scales, a sparse-attention indexer and a draft model's layers.
"""

from typing import Any, NamedTuple


class PoolSizes(NamedTuple):
    """The fields of `CacheContract` that give sizes. Each is for one copy, however many ranks repeat it."""

    kv_bytes_per_token: int | None = None
    window_bytes_per_token: int = 0
    window_tokens: int | None = None
    state_bytes: int = 0


def read_pool_sizes(runner: Any) -> PoolSizes:
    from sglang.srt.runtime_context import get_parallel

    pools, config = runner.kv_cache_configurator, runner.model_config
    full, window = _rank_bytes_per_token(pools)
    ranks = get_parallel().attn_tp_size
    if not pools.use_mla_backend:  # Ranks divide the heads between them, but each has the whole latent.
        full *= config.get_total_num_kv_heads() / config.get_num_kv_heads(ranks)
        if window:
            window *= config.get_swa_num_kv_heads(1) / config.get_swa_num_kv_heads(ranks)
    if pools.pp_size > 1:  # This rank knows only its own stage's layers.
        stages = config.num_hidden_layers / pools.layer_info.num_effective_layers
        full, window = full * stages, window * stages
    recurrent = pools.mambaish_config
    return PoolSizes(
        round(full),
        round(window),
        pools.sliding_window_size if window else None,  # For chunked attention, the chunk.
        recurrent.mamba2_cache_params.mamba_cache_per_req * ranks if recurrent else 0,
    )


def _rank_bytes_per_token(pools: Any) -> tuple[float, float]:
    """Returns this rank's bytes for a token in the pool that keeps every token, and in the window's pool."""
    from sglang.srt.model_executor import pool_configurator

    sizer = pool_configurator.create_memory_pool_configurator(pools)
    if isinstance(sizer, pool_configurator.DSV4PoolConfigurator):
        layers = sizer.stage_owner_layers
        compressed = sum(sizer._compressed_bytes_per_full_token(each) * len(layers[each]) for each in layers)
        return compressed, sizer.bytes_per_swa_token
    if not isinstance(sizer, pool_configurator.HybridSWAPoolConfigurator):
        return sizer._cell_size, 0
    if not sizer._full_layers_num:
        return 0, sizer._cell_size
    window = sizer._swa_cell_bytes()
    return sizer._cell_size - sizer._swa_full_tokens_ratio * window, window
