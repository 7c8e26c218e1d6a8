"""Evicts one chosen prefix from SGLang's tree. It reads nothing but the tree, so all ranks do the same."""

from array import array
from typing import Any

from cacheledger.engine.messages import EvictTarget


def evict_prefix(cache: Any, target: EvictTarget) -> None:
    """Evicts from the leaf up to `target.start`, stopping at a node that is locked or has other children."""
    from sglang.srt.mem_cache.radix_cache import RadixKey

    if cache.disable or cache.is_write_back:  # Write-back would copy the state to the host first.
        return
    tree, elements = cache.tree_core, array("q", target.elements)
    extra_key, salt = target.namespace

    def key(length: int) -> Any:
        built = RadixKey(elements[:length], extra_key, cache_salt=salt)
        if target.media:
            from sglang.srt.multimodal.cache.prefix_identity import MediaPrefixIdentity

            built.media_identity = MediaPrefixIdentity(tuple(target.media)).slice(0, length)
        return built

    # With bigram keys, the position before the target holds the draft model's state for its first token.
    start = max(target.start - bool(tree.is_eagle), 0) // cache.page_size * cache.page_size
    matched, node, _ = tree.match_full_device_prefix(key(len(elements)))
    if matched <= start:
        return
    (path,) = tree.collect_path_info([node])
    if any(step.path_start < start < step.path_end for step in path):
        cache.touch_prefix(key(start + bool(tree.is_eagle)))  # A look-up splits the node where it ends.
        (path,) = tree.collect_path_info([node])
    freed = dict.fromkeys(cache.tree_components, 0)
    for below, step in enumerate(reversed(path)):
        if step.path_start < start or step.num_children > min(below, 1) or _is_locked(tree, step.node_id):
            return
        cache._evict_device_leaf(step.node_id, freed)


def _is_locked(tree: Any, node: int) -> bool:
    """The tree does not expose its locks. A node is locked if pinning it protects no more tokens."""
    before = tree.full_protected_size()
    tree.inc_full_pin(node)
    pinned = tree.full_protected_size()
    tree.dec_full_pin(node)
    return bool(pinned == before)
