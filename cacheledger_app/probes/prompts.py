"""What probes send: generated text that no cache has seen, or the operator's own prompts."""

import random
import secrets
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cacheledger.core.context import Context
from cacheledger.core.errors import BadInput
from cacheledger.core.probes import PROBE_AGENT

MAX_PROMPTS = 1000
MAX_FILE_BYTES = 16 << 20
_NOUNS = ("river", "garden", "window", "market", "bridge", "letter", "island", "engine", "forest", "table")
_TOWNS = ("Lisbon", "Oslo", "Cairo", "Madrid", "Dublin", "Vienna")


class ProbePrompt(Struct, frozen=True, forbid_unknown_fields=True):
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    tools: list[dict[str, Any]] = []
    low_importance: list[int] = []
    """The messages that chaos drops, counted from 0."""
    expect: Annotated[str, Meta(min_length=1)] | None = None
    """What a right answer contains, in any letter case."""


def random_id() -> str:
    return secrets.token_hex(6)


def new_caller(entity: str) -> Context:
    """A user, conversation and turn that have never been seen."""
    return Context(entity, PROBE_AGENT, random_id(), random_id(), random_id(), PROBE_AGENT)


def unseen_text(words: int) -> str:
    """Two of these differ within their first few tokens."""
    return f"{secrets.randbelow(10**9)} {_filler_text(random.Random(random_id()), words)}"


def generate_prompts(count: int, words: int) -> list[ProbePrompt]:
    """The same in every run: an aside that does not matter, and then a fact and a question about it."""
    prompts = []
    for number in range(count):
        town = _TOWNS[number % len(_TOWNS)]
        turns = (
            ("user", f"Here is a list of words: {_filler_text(random.Random(number), words)}."),
            ("assistant", "Noted."),
            ("user", f"The office is in {town}. In which city is the office?"),
        )
        prompts.append(
            ProbePrompt([{"role": role, "content": text} for role, text in turns], [], [0, 1], town)
        )
    return prompts


def read_prompts(text: str, source: str) -> list[ProbePrompt]:
    """One JSON object on each line."""
    prompts = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            prompt = msgspec.json.decode(line, type=ProbePrompt)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{source}, line {number}: {error}; each line is one JSON object") from None
        if not set(prompt.low_importance) < set(range(len(prompt.messages))):
            raise BadInput(
                f"{source}, line {number}: low_importance must name some messages, from 0, not all"
            )
        prompts.append(prompt)
        if len(prompts) > MAX_PROMPTS:
            raise BadInput(f"{source} has more than {MAX_PROMPTS:,} prompts, which is the limit")
    if not prompts:
        raise BadInput(f"{source} has no prompts")
    return prompts


def _filler_text(draw: random.Random, words: int) -> str:
    return " ".join(draw.choices(_NOUNS, k=words))
