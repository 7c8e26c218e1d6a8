"""Everything in which the supported versions of SGLang differ. The rest of the adapter is written for 1.0.

A version number only chooses between the two interfaces. The self-check decides whether the engine may serve.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cacheledger.engine.hooks import Hook

TESTED_VERSIONS = ("0.5.23", "1.0.1")


class Sglang1:
    workers_load_plugins = True
    """Whether the HTTP workers of --tokenizer-worker-num do."""
    grpc_settings: tuple[str, ...] = ("grpc_mode", "grpc_port")
    plugin_weight_updates: tuple[str, ...] = ("PluginWeightUpdateReqInput",)
    linker_methods: tuple[str, ...] = ("update_cache_linker",)
    """The tokenizer manager's methods that attach an external cache at run time."""

    def backport(self) -> None:
        """Adds to SGLang's classes the members of 1.0 that the adapter uses."""

    def request_end_hooks(self, on_end: Callable[[Any], None], on_fault: Callable[[], None]) -> list[Hook]:
        """Hooks that call `on_end` at least once with each request that ends, but not for a retraction."""
        retirer = "sglang.srt.managers.scheduler_components.request_retirer.RequestRetirer"
        return [
            Hook(f"{retirer}.{name}", after=lambda _, req, *__, **___: on_end(req), on_fault=on_fault)
            for name in ("release", "abort_retracted", "abandon")
        ]

    def insert_key_hooks(self) -> list[Hook]:
        """Hooks that make every insert and ranking build its key with `RadixKey.from_req`."""
        return []

    def full_attention_tree(self) -> dict[str, Any]:
        """The `CacheInitParams` that ask for a tree with no window and no recurrent state."""
        from sglang.srt.mem_cache.kv.plan import TREE_TOKEN, TreeSlot

        return {"tree_slots": (TreeSlot(component="FULL", family=TREE_TOKEN),)}

    def request_classes(self) -> tuple[Any, Any]:
        """A scheduler's request, and its reason for ending at the output's limit."""
        from sglang.srt.managers.req import Req
        from sglang.srt.managers.req_types import FINISH_LENGTH

        return Req, FINISH_LENGTH


class Sglang05(Sglang1):
    workers_load_plugins = False
    grpc_settings = (*Sglang1.grpc_settings, "smg_grpc_mode")
    plugin_weight_updates = ()
    linker_methods = ()

    def backport(self) -> None:
        from sglang.srt.configs.model_config import ModelConfig
        from sglang.srt.managers.schedule_batch import Req
        from sglang.srt.managers.scheduler import Scheduler
        from sglang.srt.mem_cache.radix_cache import RadixKey

        ModelConfig.token_id_vocab_size = property(lambda config: config.vocab_size)
        Req.cache_key_token_ids = lambda _, token_ids: token_ids
        RadixKey.from_req = classmethod(
            lambda cls, req, token_ids: cls(token_ids, req.extra_key, cache_salt=req.cache_salt)
        )
        Scheduler.request_lists = lambda scheduler: {
            "waiting": scheduler.waiting_queue,
            "grammar": scheduler.grammar_manager.grammar_queue,
        }

    def request_end_hooks(self, on_end: Callable[[Any], None], on_fault: Callable[[], None]) -> list[Hook]:
        def on_released(req: Any, *_: Any, **__: Any) -> None:
            if req.finished():
                on_end(req)

        hook = partial(Hook, on_fault=on_fault)
        return [
            hook("sglang.srt.mem_cache.common.release_kv_cache", after=on_released),
            hook(
                "sglang.srt.managers.scheduler.Scheduler.send_abort_output",
                after=lambda _, __, req: on_end(req),
            ),
        ]

    def insert_key_hooks(self) -> list[Hook]:
        caches = "sglang.srt.mem_cache"
        return [
            Hook(
                f"{caches}.unified_radix_cache.UnifiedRadixCache.checkpoint_into_tree", around=_insert_by_key
            ),
            Hook(f"{caches}.radix_cache.RadixCache.checkpoint", around=_insert_by_key),
            Hook(
                "sglang.srt.managers.schedule_policy.SchedulePolicy._compute_prefix_matches",
                around=_rank_by_key,
            ),
        ]

    def full_attention_tree(self) -> dict[str, Any]:
        from sglang.srt.mem_cache.unified_cache.components import ComponentType

        return {"tree_components": (ComponentType.FULL,)}

    def request_classes(self) -> tuple[Any, Any]:
        from sglang.srt.managers.schedule_batch import FINISH_LENGTH, Req

        return Req, FINISH_LENGTH


def installed_sglang() -> Sglang1:
    import sglang

    return Sglang05() if sglang.__version__.startswith("0.5.") else Sglang1()


def _insert_by_key(original: Callable[..., Any], cache: Any, req: Any, **kwargs: Any) -> Any:
    """An insert reads the request's tokens only to build keys, so it is given the key's elements instead."""
    from sglang.srt.mem_cache.radix_cache import RadixKey

    prompt, whole = req.origin_input_ids, req.full_untruncated_fill_ids
    try:
        req.origin_input_ids = RadixKey.from_req(req, prompt).token_ids
        req.full_untruncated_fill_ids = RadixKey.from_req(req, whole).token_ids
        return original(cache, req, **kwargs)
    finally:
        req.origin_input_ids, req.full_untruncated_fill_ids = prompt, whole


def _rank_by_key(original: Callable[..., Any], policy: Any, queue: list[Any], *args: Any) -> Any:
    """SGLang delays a request that begins like an earlier one in the queue, which would confirm a guess."""
    from sglang.srt.managers import schedule_policy
    from sglang.srt.mem_cache.radix_cache import RadixKey

    def key_of(req: Any, token_ids: Any, **_: Any) -> Any:
        return RadixKey.from_req(req, token_ids)

    def each_with_its_key() -> Iterator[Any]:
        for req in queue:
            schedule_policy.RadixKey = partial(key_of, req)
            yield req

    try:
        return original(policy, each_with_its_key(), *args)
    finally:
        schedule_policy.RadixKey = RadixKey
