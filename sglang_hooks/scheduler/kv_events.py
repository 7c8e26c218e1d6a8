"""Follows a cache by SGLang's KV events. They cost time per page, but only they tell of slower tiers."""

from collections.abc import Callable
from typing import Any

from cacheledger.core.events import Tier
from sglang_hooks.scheduler.cache_changes import CacheChange

_TIERS: dict[str | None, Tier] = {None: "device", "GPU": "device", "CPU_PINNED": "host"}


class KvEventReader:
    def __init__(self, take_events: Callable[[], list[Any]], *, published: bool) -> None:
        """`published` says that the operator's publisher wants the events too."""
        self._take_events = take_events
        self._for_operator: list[Any] | None = [] if published else None

    def take(self, inserted_until: int | None = None) -> list[CacheChange]:
        events = self._take_events()
        if self._for_operator is not None:
            self._for_operator += events
        changes: list[CacheChange] = []
        inserted: list[int] = []
        for event in events:
            kind = type(event).__name__
            if kind == "BlockStored" and inserted_until is not None and _tier(event) == "device":
                if not inserted:  # Events give no position, so all of an insert's pages form one change.
                    changes.append(CacheChange("stored", inserted, end=inserted_until))
                inserted += event.block_hashes
            elif kind == "BlockStored":
                changes.append(CacheChange("stored", event.block_hashes, _tier(event)))
            elif kind == "BlockRemoved":
                changes.append(CacheChange("removed", event.block_hashes, _tier(event)))
            elif kind == "AllBlocksCleared":
                changes.append(CacheChange("cleared", []))
        return changes

    def take_for_operator(self) -> list[Any]:
        """Every event since the last call, in SGLang's order and unchanged."""
        if not self._for_operator:
            return []
        events, self._for_operator = self._for_operator, []
        return events


def needs_kv_events(build: Any) -> bool:
    """Whether this `TreeCacheBuildContext` gives anything but SGLang's default tree, on the device alone."""
    from sglang.srt.mem_cache.unified_cache.unified_tree_core import UnifiedTreeCore
    from sglang.srt.runtime_context import get_disagg, get_memory

    memory = get_memory()
    return bool(
        build.enable_hierarchical_cache
        or memory.enable_lmcache
        or memory.enable_flexkv
        or memory.enable_unified_cache_external_linker
        or memory.radix_cache_backend
        or get_disagg().disaggregation_decode_retraction_backup == "host_pool"
        or (build.is_hybrid_swa and build.full_tokens_per_layer == 0)
        or not hasattr(UnifiedTreeCore, "get_parent_node_id")  # SGLang 0.5's tree cannot be watched.
    )


def _tier(event: Any) -> Tier:
    return _TIERS.get(getattr(event.medium, "value", event.medium), "storage")
