"""The demo engines' cache contracts. The second release drifts: it has no limit on queued requests."""

from cacheledger.core.contracts import isolation_settings
from cacheledger.core.events import CacheContract
from cacheledger_app.demo.group import LARGE_MODEL, DemoDeployment


def route_of(deployment: DemoDeployment) -> str:
    return f"chat-{deployment.engine}"


def contract_of(deployment: DemoDeployment) -> CacheContract:
    large = deployment.model == LARGE_MODEL
    return CacheContract(
        deployment.model,
        capacity_tokens=deployment.capacity_tokens,
        kv_bytes_per_token=327_680 if large else 131_072,
        reuse_key={"weights": f"{deployment.model}-{deployment.release}", "tokenizer": "demo"},
        settings={
            **isolation_settings("enforce"),
            "engine": "sglang 1.0.1",
            "match_scope": "exact token prefix, within one replica",
            "kv_dtype": "bfloat16",
            "kv_strategy": "paged, every token",
            "mem_fraction_static": "0.88",
            "context_length": "131072",
            "radix_eviction_policy": "lru",
            "max_running_requests": "128",
            "max_queued_requests": "512" if deployment.release == "r1" else "none",
            "chunked_prefill_size": "8192",
            "schedule_policy": "lpm",
            "enable_priority_scheduling": "false",
            "device": "cuda",
            "tp_size": "4" if large else "1",
        },
    )
