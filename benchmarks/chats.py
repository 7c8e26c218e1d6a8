"""Generated chats of 4,096 tokens, annotated as an engine's HTTP process does it.

This runs under the Python of an engine's environment, which has the tokenizer.
"""

import random
import sys
from array import array
from pathlib import Path

from transformers import AutoTokenizer

from cacheledger.clock import now_ms
from cacheledger.core.context import CONTEXT_HEADER, Context, Label, sign_context
from cacheledger.core.controls import Controls, ControlTarget, KillSwitch, PolicyText
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.engine.frontend.annotator import Annotator, TokenizedPrompt
from cacheledger.engine.frontend.enforcing_annotator import EnforcingAnnotator, LiveEngine
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.settings import read_settings
from cacheledger.transport.controls.receiver import ControlsState
from cacheledger.transport.controls.signed_policy import SignedPolicy

POLICY = """
effective = 2020-01-01
jurisdictions.AE = {}
entities.bank.jurisdiction = "AE"
engines.bench.jurisdiction = "AE"
"""
Messages = list[dict[str, str]]


class Chats:
    """Each chat has eight messages of random words, and its system prompt is labelled public."""

    def __init__(self) -> None:
        settings = read_settings()
        tokenizer = self._tokenizer = AutoTokenizer.from_pretrained(Path(sys.prefix) / "model")
        switches = tuple(KillSwitch(n, ControlTarget(entity=f"other-{n}")) for n in range(100))
        controls = Controls("bench", 1, now_ms(), (PolicyText(1, POLICY),), switches)
        signed = SignedPolicy(lambda: ControlsState(controls, now_ms()))
        vocabulary = Vocabulary(tokenizer.get_vocab(), tokenizer.added_tokens_decoder)
        self.observer = Annotator(settings, vocabulary, signed)
        self.enforcer = EnforcingAnnotator(
            settings, vocabulary, signed, LiveEngine(EngineFacts("bench", "m"), print)
        )
        context = Context("bank", "claims", "u", labels=(Label(message=0, scope="public"),))
        self._headers = {
            CONTEXT_HEADER: sign_context(context, settings.home.key("context"), now_ms() + 3_600_000)
        }
        self._rng = random.Random(1)
        words = [word[1:] for word in sorted(tokenizer.get_vocab()) if word[0] == "Ġ"]
        self._words = [word for word in words if word.isascii() and word.isalpha()]

    def generate(self) -> Messages:
        roles = ["system", *["user", "assistant"] * 3, "user"]
        return [{"role": role, "content": " ".join(self._rng.choices(self._words, k=506))} for role in roles]

    def tokenise(self, messages: Messages) -> list[int]:
        text = self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return self._tokenizer.encode(text)

    def annotate(self, annotator: Annotator, messages: Messages, tokens: "array[int]") -> RequestMetadata:
        body = {"messages": messages}
        call = annotator.read_call("/v1/chat/completions", self._headers, body, now_ms() * 1000)
        return annotator.annotate(call, TokenizedPrompt(tokens))
