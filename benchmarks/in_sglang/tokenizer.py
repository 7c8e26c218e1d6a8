"""The HTTP process: what the plugin adds to templating and tokenising a chat of eight messages."""

import random
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from transformers import AutoTokenizer

from cacheledger.clock import now_ms
from cacheledger.core.context import CONTEXT_HEADER, Context, Label, sign_context
from cacheledger.core.controls import Controls, ControlTarget, KillSwitch, PolicyText
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.engine.frontend import enforcing_annotator
from cacheledger.engine.frontend.annotator import Annotator, TokenizedPrompt
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.settings import read_settings
from cacheledger.transport.controls.receiver import ControlsState
from cacheledger.transport.controls.signed_policy import SignedPolicy

ROUNDS = 200
POLICY = """
effective = 2020-01-01
jurisdictions.AE = {}
entities.bank.jurisdiction = "AE"
engines.bench.jurisdiction = "AE"
"""


def measure() -> RequestMetadata:
    """Prints the medians, and returns one request's metadata."""
    times: dict[str, list[float]] = defaultdict(list)

    def timing(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            result = work(*args, **kwargs)
            times[name].append((time.perf_counter() - began) * 1e6)
            return result

        return timed

    settings, tokenizer = read_settings(), AutoTokenizer.from_pretrained(Path(sys.prefix) / "model")
    switches = tuple(KillSwitch(n, ControlTarget(entity=f"other-{n}")) for n in range(100))
    controls = Controls("bench", 1, now_ms(), (PolicyText(1, POLICY),), switches)
    signed, live = (
        SignedPolicy(lambda: ControlsState(controls, now_ms())),
        enforcing_annotator.LiveEngine(EngineFacts("bench", "m"), print),
    )
    vocabulary = Vocabulary(tokenizer.get_vocab(), tokenizer.added_tokens_decoder)
    enforcer = enforcing_annotator.EnforcingAnnotator(settings, vocabulary, signed, live)
    observer = Annotator(settings, vocabulary, signed)
    enforcer._token_offsets = timing("offsets", enforcer._token_offsets)
    enforcer._segment = timing("segment", enforcer._segment)
    enforcing_annotator._credentials_by_segment = timing("scan", enforcing_annotator._credentials_by_segment)
    enforcing_annotator.decide = timing("decide", enforcing_annotator.decide)

    context = Context("bank", "claims", "u", labels=(Label(message=0, scope="public"),))
    headers = {CONTEXT_HEADER: sign_context(context, settings.home.key("context"), now_ms() + 3_600_000)}
    rng = random.Random(1)
    words = [word[1:] for word in sorted(tokenizer.get_vocab()) if word[0] == "Ġ"]
    words = [word for word in words if word.isascii() and word.isalpha()]

    def tokenise(messages: list[dict[str, str]]) -> Any:
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return tokenizer.encode(text)

    def annotate(
        annotator: Annotator, messages: list[dict[str, str]], ids: list[int], tokens: "array[int]"
    ) -> RequestMetadata:
        call = annotator.read_call("/v1/chat/completions", headers, {"messages": messages}, now_ms() * 1000)
        assert 0 <= min(ids) <= max(ids)
        metadata = annotator.annotate(call, TokenizedPrompt(tokens))
        metadata.to_params()
        return metadata

    for _ in range(ROUNDS):
        roles = ["system", *["user", "assistant"] * 3, "user"]
        messages = [{"role": role, "content": " ".join(rng.choices(words, k=506))} for role in roles]
        ids = timing("sglang", tokenise)(messages)
        timing("observe", annotate)(observer, messages, ids, array("q", ids))
        metadata: RequestMetadata = timing("enforce", annotate)(enforcer, messages, ids, array("q", ids))
    assert metadata.decision and metadata.decision.outcome == "cached" and len(metadata.forks) == 2
    sglang_us = median(times["sglang"])
    finding = median(map(sum, zip(times["offsets"], times["segment"], times["scan"], strict=True)))
    print(f"SGLang's templating and tokenising, {len(ids)} tokens: {sglang_us:.0f} us")
    print(f"boundaries and scanning: {finding:.0f} us, {finding / sglang_us:.2f}x (target: under 1x)")
    print(f"the decision: {median(times['decide']):.0f} us (target: at most 1000)")
    for mode in ("observe", "enforce"):
        ours = median(times[mode])
        print(f"{mode} mode adds {ours:.0f} us to the HTTP process; {1 + ours / sglang_us:.2f}x no plugin")
    return metadata
