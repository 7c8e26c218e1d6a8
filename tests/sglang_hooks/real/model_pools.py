"""Run by SGLang's own Python. Builds a model's pools as SGLang does, on PyTorch's meta device."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.mem_cache import kv_cache_configurator
from sglang.srt.mem_cache.kv_cache_dtype import configure_kv_cache_dtype
from sglang.srt.model_executor import pool_configurator
from sglang.srt.model_executor.model_runner_components.layer_setup import resolve_layer_indices
from sglang.srt.model_executor.model_runner_components.load_model_utils import resolve_sliding_window_size
from sglang.srt.model_executor.model_runner_components.spec_aux_hidden_state import SpecAuxHiddenStateConfig
from sglang.srt.runtime_context import SpawnRanks, publish
from sglang.srt.server_args import ServerArgs
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

# The test platform is a plugin, and SGLang builds some kinds of pool only for its own platforms.
kv_cache_configurator.reject_out_of_tree_path = lambda *_, **__: None
for module in (kv_cache_configurator, pool_configurator):  # SGLang's own test also asks for CUDA.
    module.is_float4_e2m1fn_x2 = lambda dtype: dtype == torch.float4_e2m1fn_x2
torch.meta = torch.cpu  # Pools ask their device's module for a stream.
USUAL_FLAGS = {
    "page_size": 1,
    "max_running_requests": 4,
    "chunked_prefill_size": 8192,
    "swa_full_tokens_ratio": 0.5,
}


def publish_flags(**flags):
    args = ServerArgs(model_path="dummy", device="cpu", served_model_name="m", **USUAL_FLAGS | flags)
    context = publish(args, role="scheduler", ranks=SpawnRanks(world_rank=0, gpu_id=0))
    context.config_bag("schedule")._set("_swa_full_tokens_ratio_explicitly_set", True)
    return args


def model_runner(served):
    """What SGLang's model runner holds when it sizes the pools. No weights are loaded."""
    args = publish_flags(**served.flags)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(served.config))
        config = ModelConfig(folder)
    model = torch.nn.Module()
    dtype_name, dtype = configure_kv_cache_dtype(
        server_args_kv_cache_dtype=args.kv_cache_dtype,
        quant_config=None,
        model_dtype=config.dtype,
        is_draft_worker=False,
        is_dflash=False,
        speculative_draft_attention_backend=None,
        speculative_draft_kv_cache_dtype=None,
        model_config=config,
    )
    pools = kv_cache_configurator.KVCacheConfigurator(
        device="meta",
        gpu_id=0,
        attn_dp_size=1,
        pp_size=1,
        pp_group=None,
        model=model,
        model_config=config,
        server_args=args,
        kv_cache_dtype=dtype,
        kv_cache_dtype_str=dtype_name,
        model_dtype=config.dtype,
        page_size=args.page_size,
        sliding_window_size=resolve_sliding_window_size(model, config),
        spec_algorithm=SpeculativeAlgorithm.from_string(args.speculative_algorithm),
        is_draft_worker=False,
        post_capture_kv_active=False,
        spec_aux_config=SpecAuxHiddenStateConfig(eagle_draft_num_layers=served.draft_layers),
        is_hybrid_swa=config.is_hybrid_swa,
        is_hybrid_swa_compress=config.is_hybrid_swa_compress,
        use_mla_backend=config.attention_arch.name == "MLA",
        layer_info=resolve_layer_indices(model=model, model_config=config, is_draft_worker=False),
        forward_stream=None,
        req_to_token_pool=None,
        sampling_params_pool=None,
        token_to_kv_pool_allocator=None,
        memory_pool_config=None,
    )
    return SimpleNamespace(model_config=config, kv_cache_dtype=dtype, kv_cache_configurator=pools)


def allocated(runner):
    """Builds the pools at two sizes. Returns the growth in their tensors' bytes, and in their tokens."""
    pools, found = runner.kv_cache_configurator, []
    for tokens in (2**17, 2**18):
        config = replace(pools.config_from_budget(2**42, cap_tokens=tokens), max_running_requests=4)
        built = pools._init_pools(
            sizes=pools._derive_pool_sizes(config=config),
            req_to_token_pool=None,
            token_to_kv_pool_allocator=None,
        )
        found.append((tensor_bytes(built.token_to_kv_pool), tokens, config.swa_max_total_num_tokens or 0))
    return [large - small for small, large in zip(*found, strict=True)]


def tensor_bytes(root):
    """Of every tensor that can be reached from a pool, apart from its tables of slot numbers."""
    seen, storages, queue = set(), {}, [root]
    for each in queue:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, torch.Tensor):
            if each.dtype not in (torch.int32, torch.int64):
                storages[each.untyped_storage()._cdata] = each.untyped_storage().nbytes()
        elif isinstance(each, list | tuple | dict):
            queue += each.values() if isinstance(each, dict) else each
        elif type(each).__module__.startswith("sglang"):
            queue += getattr(each, "__dict__", {}).values()
    return sum(storages.values())
