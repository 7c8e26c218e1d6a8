"""The plugin's cost beside SGLang's own work on the same 4,096-token requests. Run with SGLang's Python:

    ~/.cache/cacheledger/sglang/bin/python -m benchmarks.plugin

The scheduler's side runs on SGLang's event types and a real tracker process, with no model.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from ledger.clock import now_ms
from ledger.core.context import CONTEXT_HEADER, Context, Label, sign_context
from ledger.core.events import Contract
from ledger.home import Home
from sglang_hooks.front.noting import Noter, Prompt
from sglang_hooks.front.spelling import Vocabulary
from sglang_hooks.messages import Started
from sglang_hooks.note import NOTE_PARAM
from sglang_hooks.scheduler.handoff import Handoff
from sglang_hooks.scheduler.watch import Watch
from sglang_hooks.settings import read_settings

TOKENS, ROUNDS = 4096, 200


def took_us(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1e6


def http_side(home: Home) -> str:
    """Prints the medians, and returns one request's note."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(Path(sys.prefix) / "model")
    noter = Noter(read_settings(), Vocabulary(tokenizer.get_vocab(), tokenizer.added_tokens_decoder))
    context = Context("bank", "claims", "u", labels=(Label(message=0, scope="public"),))
    headers = {CONTEXT_HEADER: sign_context(context, home.key("context"), now_ms() + 3_600_000)}
    words, chance = [word[1:] for word in sorted(tokenizer.get_vocab()) if word[0] == "Ġ"], random.Random(1)
    words = [word for word in words if word.isascii() and word.isalpha()]

    def tokenise(messages: list[dict[str, str]]) -> Any:
        return tokenizer.encode(
            tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        )

    def note(messages: list[dict[str, str]], tokens: "array[int]") -> str:
        call = noter.read_call(
            "/v1/chat/completions", headers, {"messages": messages}, time.time_ns() // 1000
        )
        return msgspec.json.encode(noter.note(call, Prompt(tokens))).decode()

    theirs, ours = [], []
    for _ in range(ROUNDS):
        roles = ["system", *["user", "assistant"] * 3, "user"]
        messages = [{"role": role, "content": " ".join(chance.choices(words, k=505))} for role in roles]
        theirs.append(took_us(partial(tokenise, messages)))
        tokens = array("q", tokenise(messages))
        ours.append(took_us(partial(note, messages, tokens)))
    template_us, note_us = statistics.median(theirs), statistics.median(ours)
    print(f"templating and tokenising {len(tokens)} tokens: {template_us:.0f} us")
    print(f"context, boundaries and labels: {note_us:.0f} us ({note_us / template_us:.2f}x)")
    return note(messages, tokens)


def scheduler_side(note: str, page_size: int) -> None:
    """The worst case: every request is cold, stores all its tokens, and evicts as many."""
    from sglang.srt.disaggregation.kv_events import BlockRemoved, BlockStored

    queue: list[list[Any]] = []
    handoff = Handoff(Started(0, Contract("m", page_size), [], []), list)
    watch = Watch(handoff.send, lambda: queue.pop() if queue else [], published=False)

    def serve(req: Any, removed: Any, stored: Any) -> None:
        queue.append([removed])
        watch.batch_prepared([req])
        watch.before_insert(req)
        queue.append([stored])
        watch.after_insert(req)
        watch.before_insert(req)
        watch.after_insert(req)
        watch.ended(req)

    time.sleep(3)
    chance, times, pages = random.Random(1), [], [0]
    for _ in range(ROUNDS):
        tokens = chance.choices(range(40_000), k=TOKENS)
        req = SimpleNamespace(
            origin_input_ids=array("q", tokens),
            output_ids_through_stop=array("q", tokens[:200]),
            cache_key_token_ids=lambda ids: ids,
            sampling_params=SimpleNamespace(custom_params={NOTE_PARAM: note}),
            kv=SimpleNamespace(cache_inserted_len=TOKENS),
            time_stats=SimpleNamespace(prefill_finished_time=time.perf_counter()),
            **dict.fromkeys(("cached_tokens", "cached_tokens_host", "cached_tokens_storage"), 0),
            **dict.fromkeys(("extra_key", "cache_salt", "finished_reason")),
        )
        removed = BlockRemoved(pages, "GPU")
        pages = [chance.getrandbits(63) for _ in range(TOKENS // page_size)]
        times.append(
            took_us(partial(serve, req, removed, BlockStored(pages, None, tokens, page_size, None, "GPU")))
        )
        time.sleep(0.01)
    handoff.close()
    print(f"scheduler hand-off, page size {page_size}: {statistics.median(times):.0f} us a request")


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in [name for name in os.environ if name.startswith("CACHELEDGER_")]:
            del os.environ[name]
        os.environ.update(CACHELEDGER_HOME=folder, CACHELEDGER_ENGINE="bench")
        note = http_side(Home(Path(folder)))
        for page_size in (1, 16):
            scheduler_side(note, page_size)
        time.sleep(1)


if __name__ == "__main__":
    main()
