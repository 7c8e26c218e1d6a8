"""Finds where each content part of a conversation begins in the templated, tokenised prompt.

Each part's text is searched for in the prompt's bytes, so nothing is rendered or tokenised again. The
template's own text counts as belonging to the part before it. Scope only narrows along a prompt, so when a
part's start is in doubt, the earlier position is the safe one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cacheledger.engine.frontend.content_parts import ContentPart
from cacheledger.engine.frontend.token_offsets import TokenOffsets

_MAX_MISSES = 32  # Each miss scans the whole prompt. After this many, the rest count as not found.
_MAX_CANDIDATES = 16
_SCAFFOLDING_BYTES = 96  # A wider gap may hold a part that the template rewrote.


class LocatedPart(NamedTuple):
    """A part and its first byte. `text_at` is where its text begins, if the text was found unchanged."""

    part: ContentPart
    start: int
    text_at: int | None = None


def locate_parts(
    prompt: TokenOffsets,
    parts: Sequence[ContentPart],
    tool_markers: Sequence[str] = (),
    media: Sequence[int] = (),
) -> list[LocatedPart]:
    """Returns the parts in the prompt, in order. If two have the same start, the first was not found.

    The tool schemas start at the earliest of `tool_markers`. `media` lists each media item's first token.
    """
    spans = _locate_verbatim(prompt, parts)
    limits = _next_starts(spans, len(prompt.text))
    positions = iter(media if len(media) == sum(part.rendering == "media" for part in parts) else ())
    located: list[LocatedPart] = []
    cursor = 0
    for part, span, limit in zip(parts, spans, limits, strict=True):
        if span:
            cursor = span[1]
            located.append(LocatedPart(part, span[0], cursor - len(utf8(part.text.rstrip()))))
        elif part.rendering == "verbatim":
            located.append(LocatedPart(part, cursor))
        elif part.rendering == "media":
            cursor = max(cursor, min(prompt.byte_at(next(positions, 0)), limit))
            located.append(LocatedPart(part, cursor))
        elif (text := utf8(part.text.strip())) and (start := prompt.text.find(text, cursor, limit)) >= 0:
            cursor = start + len(text)
            located.append(LocatedPart(part, start))
        elif limit - cursor > _SCAFFOLDING_BYTES:
            located.append(LocatedPart(part, cursor))
    if (tools_at := _locate_tools(prompt, tool_markers, spans)) is not None:
        before = sum(each.start < tools_at for each in located)
        located.insert(before, LocatedPart(ContentPart("tools", "tools"), tools_at))
    return located


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _locate_verbatim(prompt: TokenOffsets, parts: Sequence[ContentPart]) -> list[tuple[int, int] | None]:
    """Returns the byte range of each verbatim part, or None if it is absent. Templates may trim parts."""
    texts = [utf8(part.text.strip()) if part.rendering == "verbatim" else b"" for part in parts]
    # Search backwards for the latest position of each part that leaves room for the parts after it.
    latest, limit, misses = [-1] * len(texts), len(prompt.text), 0
    for index in reversed(range(len(texts))):
        if texts[index] and misses < _MAX_MISSES:
            latest[index] = prompt.text.rfind(texts[index], 0, limit)
            if latest[index] < 0:
                misses += 1
            else:
                limit = latest[index]
    spans: list[tuple[int, int] | None] = []
    cursor = 0
    for part, text, last in zip(parts, texts, latest, strict=True):
        if last < 0:
            spans.append(None)
            continue
        start = _choose_occurrence(prompt, text, cursor, last)
        indent = utf8(part.text[: len(part.text) - len(part.text.lstrip())])
        trimmed = not prompt.text.endswith(indent, cursor, start)
        cursor = start + len(text)
        spans.append((start if trimmed else start - len(indent), cursor))
    return spans


def _choose_occurrence(prompt: TokenOffsets, text: bytes, cursor: int, last: int) -> int:
    """Prefers an occurrence that a control token follows, since text like "user" is also a role's name."""
    first = start = prompt.text.find(text, cursor)
    if first == last:
        return first
    for _ in range(_MAX_CANDIDATES):
        if prompt.is_followed_by_control(start + len(text)) and not prompt.inside_control(start):
            return start
        if (start := prompt.text.find(text, start + 1, last + len(text))) < 0:
            break
    return first


def _next_starts(spans: Sequence[tuple[int, int] | None], end: int) -> list[int]:
    limits = []
    for span in reversed(spans):
        limits.append(end)
        end = span[0] if span else end
    return limits[::-1]


def _locate_tools(
    prompt: TokenOffsets, tools: Sequence[str], spans: Sequence[tuple[int, int] | None]
) -> int | None:
    """Finds the tool schemas. Templates put them between different messages, or leave them out."""
    markers = [utf8(text) for text in tools if text]
    cursor = 0
    for start, end in [*filter(None, spans), (len(prompt.text), 0)] if markers else ():
        if found := [at for marker in markers if (at := prompt.text.find(marker, cursor, start)) >= 0]:
            return min(found)
        cursor = end
    return None
