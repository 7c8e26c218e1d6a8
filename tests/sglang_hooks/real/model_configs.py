"""The numbers that size the KV cache of popular models, and the flags with which each is served."""

from typing import NamedTuple


class Served(NamedTuple):
    config: dict
    flags: dict = {}  # noqa: RUF012
    draft_layers: int | None = None


def config(architecture, model_type, layers, heads, kv_heads, head_dim, **more):
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "hidden_size": heads * head_dim,
        "head_dim": head_dim,
        "max_position_embeddings": 131_072,
        "dtype": "bfloat16",
    } | more


LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
INDEXER = {"index_head_dim": 128, "index_n_heads": 64, "index_topk": 2048}
LLAMA_70B = config("LlamaForCausalLM", "llama", 80, 64, 8, 128)
QWEN3_235B = config("Qwen3MoeForCausalLM", "qwen3_moe", 94, 64, 4, 128)
GPT_OSS = config(
    "GptOssForCausalLM",
    "gpt_oss",
    *(36, 64, 8, 64),
    sliding_window=128,
    layer_types=["sliding_attention", "full_attention"] * 18,
)
LLAMA_4 = {
    "architectures": ["Llama4ForConditionalGeneration"],
    "model_type": "llama4",
    "text_config": config("Llama4ForCausalLM", "llama4_text", 48, 40, 8, 128, attention_chunk_size=8192),
}
QWEN3_NEXT = config(
    "Qwen3NextForCausalLM",
    "qwen3_next",
    *(48, 16, 2, 256),
    full_attention_interval=4,
    linear_num_key_heads=16,
    linear_num_value_heads=32,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
    linear_conv_kernel_dim=4,
)
DEEPSEEK_V3 = config("DeepseekV3ForCausalLM", "deepseek_v3", 61, 128, 128, 64, v_head_dim=128, **LATENT)
DEEPSEEK_V32 = DEEPSEEK_V3 | INDEXER | {"architectures": ["DeepseekV32ForCausalLM"]}
DEEPSEEK_V4 = config(
    "DeepseekV4ForCausalLM",
    "deepseek_v4",
    *(43, 64, 1, 512),
    qk_rope_head_dim=64,
    sliding_window=128,
    compress_ratios=[0, 0, *[4, 128] * 20, 4],
    **INDEXER,
)

DRAFTS = {"speculative_num_steps": 3, "speculative_eagle_topk": 1, "speculative_num_draft_tokens": 4}

MODELS = {
    "Llama 3.3 70B": Served(LLAMA_70B),
    "Llama 3.3 70B, FP8 cache": Served(LLAMA_70B, {"kv_cache_dtype": "fp8_e4m3"}),
    "Llama 3.3 70B, FP4 cache": Served(LLAMA_70B, {"kv_cache_dtype": "fp4_mx_block16"}),
    "Llama 3.3 70B, 4 ranks": Served(LLAMA_70B, {"tp_size": 4}),
    "Llama 3.3 70B, EAGLE3": Served(LLAMA_70B, DRAFTS | {"speculative_algorithm": "EAGLE3"}, draft_layers=1),
    "Qwen3 235B, 8 ranks": Served(QWEN3_235B, {"tp_size": 8}),
    "gpt-oss 120B": Served(GPT_OSS),
    "Llama 4 Scout": Served(LLAMA_4),
    "Qwen3-Next 80B": Served(QWEN3_NEXT, {"max_mamba_cache_size": 16}),
    "Qwen3-Next 80B, 4 ranks": Served(QWEN3_NEXT, {"max_mamba_cache_size": 16, "tp_size": 4}),
    "DeepSeek V3, 8 ranks": Served(DEEPSEEK_V3, {"tp_size": 8}),
    "DeepSeek V3, FP4 cache": Served(DEEPSEEK_V3, {"kv_cache_dtype": "fp4_mx_block16"}),
    "DeepSeek V3.2": Served(DEEPSEEK_V32, {"page_size": 64}),
    "DeepSeek V4 Flash": Served(DEEPSEEK_V4, {"page_size": 256, "kv_cache_dtype": "fp8_e4m3"}),
}

EAGLE = DRAFTS | {"speculative_algorithm": "EAGLE"}
KV_EVENTS = {"kv_events_config": '{"publisher": "null"}'}
SETTINGS = {
    "The defaults": {},
    "`--page-size 16`": {"page_size": 16},
    "`--kv-events-config`": KV_EVENTS,
    "`--scheduler-recv-interval 30`": {"scheduler_recv_interval": 30},
    "`--speculative-algorithm EAGLE` or `NEXTN` (MTP)": EAGLE,
    "`--speculative-algorithm EAGLE3`": DRAFTS | {"speculative_algorithm": "EAGLE3"},
    "EAGLE with `--page-size 16`": EAGLE | {"page_size": 16},
    "EAGLE with `--kv-events-config`": EAGLE | KV_EVENTS,
    "`--speculative-algorithm STANDALONE`": DRAFTS | {"speculative_algorithm": "STANDALONE"},
    "`--speculative-algorithm NGRAM`": {"speculative_algorithm": "NGRAM"},
}
