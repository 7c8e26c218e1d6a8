"""The demo's generated requests. They hold no text: passages with equal names have equal tokens."""

from array import array
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from cacheledger.core.context import Context, Label
from cacheledger.core.events import SegmentType
from cacheledger.engine.tracker.radix_tree import IntArray


class Passage(NamedTuple):
    """One segment of a generated prompt or output."""

    type: SegmentType
    name: str
    length: int
    label: Label | None = None
    opening: "Passage | None" = None
    """A shorter passage with which this one begins."""
    credential: str | None = None
    """The name of the credential rule that this passage would trigger, if any."""

    def tokens(self) -> IntArray:
        opening = self.opening.tokens() if self.opening else array("q")
        token = int.from_bytes(blake2b(self.name.encode(), digest_size=7).digest())
        return opening + array("q", [token]) * (self.length - len(opening))


class DemoRequest(NamedTuple):
    at: int
    """Milliseconds since the demo's start."""
    request_id: str
    engine: str
    context: Context | None
    prompt: Sequence[Passage]
    output: Passage
    replica: int = 0
    enforced: bool = True
    """False if a planted fault lets the request reach the cache without an enforcement decision."""
    salt: str | None = None
    tool_calls: int = 0


PUBLIC_PREFIX = (
    Passage("template", "chat template", 12),
    Passage("system", "the group's code of conduct", 1400, Label(scope="public")),
)
"""Every prompt begins with these passages."""


def output_passage(request_id: str, length: int) -> Passage:
    return Passage("output", f"answer to {request_id}", length)


def document_passage(name: str, length: int, version: str = "1", subjects: tuple[str, ...] = ()) -> Passage:
    """Builds a retrieved document. One with data subjects is personal, and scoped to its project."""
    label = Label(document=name, version=version)
    if subjects:
        label = Label(
            scope="project", sensitivity="personal", document=name, version=version, subjects=subjects
        )
    return Passage("document", f"{name} {version}", length, label)
