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

import msgspec
from transformers import AutoTokenizer

from ingest.controls.receiving import State
from ingest.controls.signed import Signed
from ledger.clock import now_ms
from ledger.core.context import CONTEXT_HEADER, Context, Label, sign_context
from ledger.core.controls import Controls, PolicyText, Switch, Target
from ledger.core.enforcing.ruling import EngineFacts
from sglang_hooks.front import deciding
from sglang_hooks.front.noting import Noter, Prompt
from sglang_hooks.front.spelling import Vocabulary
from sglang_hooks.note import Note
from sglang_hooks.settings import read_settings

ROUNDS = 200
POLICY = """
effective = 2020-01-01
jurisdictions.AE = {}
entities.bank.jurisdiction = "AE"
engines.bench.jurisdiction = "AE"
"""


def measure() -> Note:
    """Prints the medians, and returns one request's note."""
    times: dict[str, list[float]] = defaultdict(list)

    def timing(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            result = work(*args, **kwargs)
            times[name].append((time.perf_counter() - began) * 1e6)
            return result

        return timed

    settings, tokenizer = read_settings(), AutoTokenizer.from_pretrained(Path(sys.prefix) / "model")
    switches = tuple(Switch(n, Target(entity=f"other-{n}")) for n in range(100))
    controls = Controls("bench", 1, now_ms(), (PolicyText(1, POLICY),), switches)
    signed, live = Signed(lambda: State(controls, now_ms())), deciding.Live(EngineFacts("bench", "m"), print)
    vocabulary = Vocabulary(tokenizer.get_vocab(), tokenizer.added_tokens_decoder)
    decider = deciding.Decider(settings, vocabulary, signed, live)
    observer = Noter(settings, vocabulary, signed)
    decider._spell, decider._cut = timing("spell", decider._spell), timing("cut", decider._cut)
    deciding._credentials = timing("scan", deciding._credentials)
    deciding.decide = timing("decide", deciding.decide)

    context = Context("bank", "claims", "u", labels=(Label(message=0, scope="public"),))
    headers = {CONTEXT_HEADER: sign_context(context, settings.home.key("context"), now_ms() + 3_600_000)}
    chance = random.Random(1)
    words = [word[1:] for word in sorted(tokenizer.get_vocab()) if word[0] == "Ġ"]
    words = [word for word in words if word.isascii() and word.isalpha()]

    def tokenise(messages: list[dict[str, str]]) -> Any:
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return tokenizer.encode(text)

    def noted(noter: Noter, messages: list[dict[str, str]], ids: list[int], tokens: "array[int]") -> Note:
        call = noter.read_call("/v1/chat/completions", headers, {"messages": messages}, now_ms() * 1000)
        assert 0 <= min(ids) <= max(ids)
        note = noter.note(call, Prompt(tokens))
        msgspec.json.encode(note).decode()
        return note

    for _ in range(ROUNDS):
        roles = ["system", *["user", "assistant"] * 3, "user"]
        messages = [{"role": role, "content": " ".join(chance.choices(words, k=506))} for role in roles]
        ids = timing("theirs", tokenise)(messages)
        timing("observe", noted)(observer, messages, ids, array("q", ids))
        note: Note = timing("enforce", noted)(decider, messages, ids, array("q", ids))
    assert note.decision and note.decision.outcome == "cached" and len(note.forks) == 2
    theirs = median(times["theirs"])
    finding = median(map(sum, zip(times["spell"], times["cut"], times["scan"], strict=True)))
    print(f"SGLang's templating and tokenising, {len(ids)} tokens: {theirs:.0f} us")
    print(f"boundaries and scanning: {finding:.0f} us, {finding / theirs:.2f}x (target: under 1x)")
    print(f"the decision: {median(times['decide']):.0f} us (target: at most 1000)")
    for mode in ("observe", "enforce"):
        ours = median(times[mode])
        print(f"{mode} mode adds {ours:.0f} us to the HTTP process; {1 + ours / theirs:.2f}x no plugin")
    return note
