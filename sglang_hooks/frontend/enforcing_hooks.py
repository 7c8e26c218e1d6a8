"""The HTTP process in enforce mode: it refuses what it must, and sends a decision with all the rest."""

from itertools import chain, count
from typing import Any

from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.engine.frontend import refusals
from cacheledger.engine.frontend.annotator import HttpCall
from cacheledger.engine.frontend.enforcing_annotator import EnforcingAnnotator, LiveEngine
from cacheledger.engine.frontend.refusals import refuse
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM, RequestMetadata
from cacheledger.engine.settings import EngineSettings
from sglang_hooks.frontend.hooks import MANAGER, TokenizerHooks
from sglang_hooks.frontend.relay_hooks import RelayHooks
from sglang_hooks.hook_registry import Hook

_WEIGHT_CHANGES = frozenset(
    {
        "UpdateWeightFromDiskReqInput",
        "UpdateWeightsFromDistributedReqInput",
        "UpdateWeightsFromTensorReqInput",
        "UpdateWeightsFromIPCReqInput",
        "UpdateWeightVersionReqInput",
        "EndWeightUpdateReqInput",
        "PluginWeightUpdateReqInput",
    }
)


class EnforcingTokenizerHooks(TokenizerHooks):
    def __init__(self, settings: EngineSettings) -> None:
        self._relay = RelayHooks()
        engine = EngineFacts(settings.keys.engine, "")
        self._live = LiveEngine(engine, self._relay.refused)
        self._weight_changes = count(1)
        super().__init__(settings)

    def hooks(self) -> list[Hook]:
        return [
            *super().hooks(),
            *self._relay.hooks(),
            *refusals.hooks(),
            Hook(f"{MANAGER}._dispatch_to_scheduler", before=self.dispatching),
            Hook(f"{MANAGER}.attach_hicache_storage", before=_refuse_storage),
            Hook(f"{MANAGER}.update_cache_linker", before=_refuse_storage),
        ]

    def tokenizer_loaded(self, manager: Any) -> None:
        """After a fault here no controls arrive, and so nothing is shared."""
        self._live.engine = self._live.engine._replace(
            model=str(manager.config_value("served_model_name"))[-256:],
            tiers=("device", "host") if manager.config_value("enable_hierarchical_cache") else ("device",),
        )
        super().tokenizer_loaded(manager)

    def received(self, manager: Any, obj: Any, request: Any = None) -> None:
        """A route that does not pass its request on still has its caller's headers read."""
        if request is None and (current := refusals.current_exchange.get()):
            from starlette.requests import Request

            request = Request(current.scope)
        super().received(manager, obj, request)

    def sending(self, manager: Any, tokenized_obj: Any) -> None:
        try:
            super().sending(manager, tokenized_obj)
        finally:
            refusals.mark_admitted()

    def dispatching(self, _manager: Any, obj: Any) -> None:
        """Requests and updates share one ordered channel, so all that follow an update have its key.

        An update that fails counts too, since it may have changed some of the weights.
        """
        if type(obj).__name__ in _WEIGHT_CHANGES:
            version = getattr(obj, "new_version", None) or getattr(obj, "weight_version", None)
            named = f", version {version}" if version else ""
            self._live.weights = f"update {next(self._weight_changes)}{named}"[:256]

    def _controls_changed(self, controls: Controls) -> None:
        super()._controls_changed(controls)
        self._relay.adopted(controls)

    def _make_noter(self, vocabulary: Vocabulary | None) -> EnforcingAnnotator:
        return EnforcingAnnotator(self._settings, vocabulary, self._signed, self._live)

    def _check(self, manager: Any, call: HttpCall, objs: list[Any]) -> None:
        if call.unreadable:
            raise refuse(400, call.unreadable)
        size = manager.model_config.token_id_vocab_size
        for obj in objs:
            if getattr(obj, "session_params", None):
                raise refuse(400, "session_params joins prompts where enforce mode cannot scope them")
            if (ids := obj.input_ids) and not 0 <= min(ids) <= max(ids) < size:
                outside = next(each for each in ids if not 0 <= each < size)
                raise refuse(400, f"token id {outside} is outside the vocabulary, which is 0 to {size - 1}")

    def _params(self, note: RequestMetadata) -> dict[str, Any]:
        forks = list(chain.from_iterable(note.forks))
        return super()._params(note) | {FORKS_PARAM: forks, STORE_UNTIL_PARAM: note.store_until}


def _refuse_storage(*_: Any, **__: Any) -> None:
    raise refuse(
        400, "enforce mode cannot govern a storage tier, which builds keys from the prompt's own tokens"
    )
