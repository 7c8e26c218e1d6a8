"""Hooks on vLLM's AsyncLLM, through which every route's requests pass."""

from contextvars import ContextVar
from itertools import count
from typing import Any

from cacheledger.engine.frontend.annotator import SAMPLING_PARAMETERS, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.refusals import (
    ExchangeMiddleware,
    add_innermost_middleware,
    current_exchange,
)
from cacheledger.engine.frontend.request_processor import RequestProcessor
from cacheledger.engine.hooks import Hook
from cacheledger.engine.request_metadata import ID_PARAM
from vllm_hooks import core_calls
from vllm_hooks.frontend.bodies import is_only_messages
from vllm_hooks.hints import SAMPLES_PARAM, attach_params

ENGINE = "vllm.v1.engine.async_llm:AsyncLLM"
_OUTPUTS = "vllm.v1.engine.output_processor:OutputProcessor"
_REQUEST_KEY, _CALL_KEY = "cacheledger.request", "cacheledger.call"

_prompt_text: ContextVar[str | None] = ContextVar("cacheledger_prompt_text", default=None)


class FrontendHooks:
    """Attaches each request's metadata to its KV hints. The offline engine, with no AsyncLLM, gets none."""

    def __init__(self, processor: RequestProcessor) -> None:
        self._processor = processor
        self._engine: Any = None
        self._turns = count()
        self._output_tokens: dict[str, int] = {}

    def hooks(self) -> list[Hook]:
        return [
            Hook(f"{ENGINE}.__init__", after=self._on_engine_built, at_startup=True),
            Hook("fastapi:FastAPI.build_middleware_stack", before=self._add_middleware, at_startup=True),
            Hook("starlette.requests:Request.body", before=_remember_request),
            Hook(f"{ENGINE}.add_request", before=self._on_received),
            # By this call the prompt is tokenised, and the request is not yet copied for each sample.
            Hook(
                "vllm.v1.engine.input_processor:InputProcessor.assign_request_id", before=self._on_tokenized
            ),
            Hook(f"{_OUTPUTS}._finish_request", before=self._on_finished),
            Hook(f"{_OUTPUTS}.process_outputs", result=self._on_outputs),
        ]

    def _on_engine_built(self, engine: Any, *_: Any, **__: Any) -> None:
        """Runs only in an HTTP process, so no engine core follows the controls."""
        self._engine = engine
        self._processor.start(engine.tokenizer)

    def _add_middleware(self, app: Any) -> None:
        add_innermost_middleware(app, ExchangeMiddleware)

    def _on_received(self, _engine: Any, request_id: str, prompt: Any, *_: Any, **__: Any) -> None:
        text = prompt.get("prompt") if isinstance(prompt, dict) else prompt
        _prompt_text.set(text if isinstance(text, str) else None)

    def _on_tokenized(self, request: Any) -> None:
        if self._engine is None:
            return
        call = self._read_call()
        self._validate(call, request)
        prompt = _read_prompt(request)
        params = self._processor.annotator.annotate(call, prompt).to_params()
        attach_params(request, params | {ID_PARAM: _response_id(request), SAMPLES_PARAM: prompt.samples})
        cores = len(self._engine.engine_core.core_engines)
        if prompt.samples > 1 and request.data_parallel_rank is None and cores > 1:
            # vLLM would spread the samples over replicas, so no tracker would see them all.
            request.data_parallel_rank = next(self._turns) % cores

    def _validate(self, call: HttpCall, request: Any) -> None:
        """Raises RequestRefused for a call that must not be served. Observe mode refuses nothing."""

    def _read_call(self) -> HttpCall:
        """The caller is identified once, however many prompts the call has."""
        from starlette.requests import Request

        if (exchange := current_exchange.get()) is None:
            return self._processor.read_request(None)
        scope = exchange.scope
        if _CALL_KEY not in scope:
            read = self._processor.read_request(scope.pop(_REQUEST_KEY, None) or Request(scope))
            read.received_us, read.pretokenized = exchange.received_us, not is_only_messages(read)
            scope[_CALL_KEY] = read
        call: HttpCall = scope[_CALL_KEY]
        return call

    def _on_finished(self, _processor: Any, state: Any) -> None:
        if getattr(state.detokenizer, "stop", None):
            self._output_tokens[state.request_id] = state.detokenizer.num_output_tokens()

    def _on_outputs(self, outputs: Any, *_: Any, **__: Any) -> None:
        """vLLM ends a request at a stop string with an abort, which the core would take for a real one."""
        if not self._output_tokens:
            return
        counts, self._output_tokens = self._output_tokens, {}
        stopped = {each: counts[each] for each in outputs.reqs_to_abort if each in counts}
        if stopped and self._engine is not None:
            core_calls.call_every_core(self._engine, core_calls.STOPPED, stopped)


def _remember_request(request: Any) -> None:
    """Only the route's own Request keeps the body that it has read."""
    if exchange := current_exchange.get():
        exchange.scope[_REQUEST_KEY] = request


def _read_prompt(request: Any) -> TokenizedPrompt:
    tokens, sampling = request.prompt_token_ids, request.sampling_params
    places = sorted((item.mm_position.offset, item.mm_position.length) for item in request.mm_features or ())
    return TokenizedPrompt(
        () if tokens is None else tokens.tolist() if hasattr(tokens, "tolist") else tokens,
        _prompt_text.get(),
        [(first, first + length - 1) for first, length in places],
        {"cache_salt": request.cache_salt},
        request.lora_request and request.lora_request.lora_name,
        sampling.n if sampling else 1,
        {name: getattr(sampling, name, None) for name in SAMPLING_PARAMETERS},
    )


def _response_id(request: Any) -> str:
    """The id that the caller sees. For the engine, a route adds the number of each prompt or turn to it."""
    exchange = current_exchange.get()
    metadata = exchange and exchange.scope.get("state", {}).get("request_metadata")
    if metadata:
        return str(metadata.request_id)
    shared, _, number = str(request.request_id).rpartition("-")
    return shared if exchange and request.pooling_params and number.isdigit() else str(request.request_id)
