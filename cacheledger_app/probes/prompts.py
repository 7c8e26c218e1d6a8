"""What probes send: generated text that no cache has seen, or the operator's own prompts."""

import random
import secrets
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cacheledger.core.context import Context
from cacheledger.core.errors import BadInput
from cacheledger.core.probes import PROBE_AGENT
from cacheledger.files import read_text

MAX_PROMPTS = 1000
MAX_FILE_BYTES = 16 << 20
_NOUNS = ("river", "garden", "window", "market", "bridge", "letter", "island", "engine", "forest", "table")
_TOWNS = ("Lisbon", "Oslo", "Cairo", "Madrid", "Dublin", "Vienna")


class ProbePrompt(Struct, frozen=True, forbid_unknown_fields=True):
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    tools: list[dict[str, Any]] = []
    low_importance: list[int] = []
    """The indexes, from 0, of the messages that the chaos probe removes."""
    expect: Annotated[str, Meta(min_length=1)] | None = None
    """Text that a correct answer contains, in any letter case."""


def random_id() -> str:
    return secrets.token_hex(6)


def new_caller(entity: str) -> Context:
    """Returns a context with a user, conversation and turn that have never been used."""
    return Context(entity, PROBE_AGENT, random_id(), random_id(), random_id(), PROBE_AGENT)


def unseen_text(words: int) -> str:
    """Returns random text that no cache holds. Two such texts differ within their first few tokens."""
    return f"{secrets.randbelow(10**9)} {_filler_text(random.Random(random_id()), words)}"


def generate_prompts(count: int, words: int) -> list[ProbePrompt]:
    """Returns the same prompts in every run: irrelevant filler, then a fact and a question about it."""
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


def read_prompts(path: Path) -> list[ProbePrompt]:
    """Reads a file with one `ProbePrompt` on each line, as a JSON object."""
    prompts = []
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            prompt = msgspec.json.decode(line, type=ProbePrompt)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{path}, line {number}: {error}; each line is one JSON object") from None
        if not set(prompt.low_importance) < set(range(len(prompt.messages))):
            raise BadInput(
                f"{path}, line {number}: low_importance must list some message indexes (from 0), but not all"
            )
        prompts.append(prompt)
        if len(prompts) > MAX_PROMPTS:
            raise BadInput(f"{path} has more than {MAX_PROMPTS:,} prompts, which is the limit")
    if not prompts:
        raise BadInput(f"{path} has no prompts")
    return prompts


def _filler_text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_NOUNS, k=words))
