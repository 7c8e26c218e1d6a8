"""The vLLM settings under which state could be reached by a key that we did not fork, or would go unseen."""

import os
from typing import Any

from cacheledger.core.events import Tier

_FORKED_CONNECTORS = ("OffloadingConnector", "MooncakeStoreConnector")
"""They key on vLLM's block hashes, and can be told how much of a request to leave out."""
_RAW_KEYS = "builds its keys from the prompt's own tokens"
_NO_LIMIT = "cannot be told to leave out what must not be stored"
_CONNECTOR_PROBLEMS = {
    **dict.fromkeys(
        ("ExampleConnector", "LMCacheConnectorV1", "LMCacheMPConnector", "HF3FSKVConnector"), _RAW_KEYS
    ),
    **dict.fromkeys(("SimpleCPUOffloadConnector", "UMBPStoreConnector"), _NO_LIMIT),
}
_HOST_CONNECTORS = ("OffloadingConnector", "SimpleCPUOffloadConnector")


def connector_name(config: Any) -> str | None:
    name: str | None = config.kv_transfer_config and config.kv_transfer_config.kv_connector
    return name


def cache_tiers(config: Any) -> list[Tier]:
    """A connector that may write beyond the host's memory counts as storage."""
    if (connector := connector_name(config)) is None:
        return ["device"]
    extra = config.kv_transfer_config.kv_connector_extra_config
    on_host_only = connector in _HOST_CONNECTORS and not (
        extra.get("spec_name") or extra.get("secondary_tiers")
    )
    return ["device", "host"] if on_host_only else ["device", "host", "storage"]


def find_unseen(config: Any) -> list[str]:
    """One sentence for each setting that hides something from the ledger. Enforce mode refuses them all."""
    found = []
    if os.environ.get("VLLM_USE_RUST_FRONTEND", "0").strip() not in ("", "0"):
        found.append(
            "VLLM_USE_RUST_FRONTEND bypasses the hooks that read contexts: every request is unlabelled"
        )
    if config.model_config.enable_prompt_embeds:
        found.append("--enable-prompt-embeds admits prompts with no tokens, whose writers cannot be followed")
    if config.num_hash_lookahead_tokens > 1:
        found.append("--speculative-config makes a block's key depend on several later tokens")
    return found


def find_unforked(config: Any) -> list[str]:
    """One sentence for each further setting that enforce mode refuses."""
    found = []
    connector = connector_name(config)
    if connector and not (
        connector in _FORKED_CONNECTORS and _has_only_known_parts(config.kv_transfer_config)
    ):
        why = _CONNECTOR_PROBLEMS.get(connector, "has not been shown to keep scopes apart")
        found.append(f"the KV connector {connector} {why}")
    if config.ec_transfer_config is not None:
        found.append("--ec-transfer-config sends encoded media off the engine, whatever their scope")
    if config.aux_output_config.enabled:
        found.append("--enable-return-routed-experts keeps each token's outputs where no purge reaches them")
    if config.parallel_config.enable_elastic_ep:
        found.append("--enable-elastic-ep adds engine cores that are not checked for the plugin")
    if not (algorithm := config.cache_config.prefix_caching_hash_algo).startswith("sha256"):
        found.append(f"--prefix-caching-hash-algo {algorithm} lets a caller craft another's block hash")
    if config.speculative_config and config.speculative_config.method == "suffix":
        found.append(
            "--speculative-config with the method suffix drafts each caller's output from all callers'"
        )
    return found


def _has_only_known_parts(transfer: Any) -> bool:
    """Other tiers load from a peer that the caller names, or are sent the request's hints."""
    extra = transfer.kv_connector_extra_config
    tiers = extra.get("secondary_tiers") or ()
    own_code = any("module_path" in name for each in (extra, *tiers) for name in each)
    is_standard = not (transfer.kv_connector_module_path or own_code)
    return is_standard and all(each.get("type") in ("fs", "obj") for each in tiers)


def followed_group(scheduler: Any) -> int | None:
    """The group of layers whose blocks are followed: one that keeps every token, a hash to a block."""
    groups: list[int] = scheduler.kv_cache_manager.prefix_probe_group_ids
    return next(iter(groups), None)


def find_unfollowed_layers(scheduler: Any) -> list[str]:
    manager = scheduler.kv_cache_manager
    groups = manager.num_kv_cache_groups
    if not manager.enable_caching or groups == 0 or (groups == 1 and followed_group(scheduler) == 0):
        return []
    return [
        "this model's KV cache is hybrid, and only its full-attention layers' blocks are followed; "
        "for sliding-window layers, add --disable-hybrid-kv-cache-manager"
    ]
