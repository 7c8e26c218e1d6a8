"""Finds volatile segments that come before stable ones, and estimates what moving them would save."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.engineering.projects import PROJECT, narrow_to_project, whole_entity
from ledger.reports.engineering.prompts import FingerprintedPrompt, FingerprintedSegment, newest_prompts
from ledger.reports.model import Column, Figure, Report, Table

_MAX_SLOTS_TRIED = 12
_MAX_SEGMENTS_MOVED = 3

_SAVED = Column(
    "saved_tokens",
    "Would save",
    "tokens",
    "Estimated: the extra reuse after moving the segments, if each replica's cache had no limit.",
)
_COLUMNS = (
    Column("entity", "Entity", "text", "Not known where several entities send it, or an unlabelled caller."),
    PROJECT,
    columns.ENGINE,
    columns.SEGMENT,
    columns.TYPE,
    Column("versions", "Versions", "count", "How many different texts appeared at this position."),
    Column("requests", "Requests", "count", "Requests with such a segment at this position."),
    Column(
        "stranded_tokens",
        "Stranded",
        "tokens",
        "Tokens that the same replica had seen, but recomputed from this segment on because it changed.",
    ),
    _SAVED,
    Column(
        "advice",
        "Reordering",
        "text",
        "The best move found: up to three segments, to before the user's turns or to the end.",
    ),
    Column("request", "Example", "id", "The request that stranded the most."),
    *columns.as_details(
        Column("last_segment", "Moved through", "id", "The last of the segments that must move together."),
        Column("agent", "Agent", "text", "The agent that the caller's context named."),
        Column("model", "Model"),
    ),
)
_UNMOVABLE = [
    Column("advice", "What may help") if each.key == "advice" else each
    for each in _COLUMNS
    if each.key not in ("saved_tokens", "last_segment")
]
_OTHER_REMEDIES = {"document": "Put documents in a fixed order, with the most often used first."}
_STEADY_TEXT = "Keep its text the same, or give the part that changes a segment of its own."
_NOTE = (
    "Savings are estimates, and those of one application overlap. They assume that the entity may share "
    "what it sends twice to one replica, and that nothing is evicted. Stranded tokens are counted in whole "
    "segments of the requests compared, so the engines' own count on Why it missed can differ a little. "
    "A reordering can change the model's answers."
)


class _PromptSlot(NamedTuple):
    """A position in an application's prompts. For a public segment, all entities share the slot."""

    engine: str
    model: str
    project: str | None
    agent: str | None
    owner: str | None
    segment: int
    type: str


@dataclass
class _StrandedTokens:
    tokens: int = 0
    worst: tuple[int, str] = (0, "")


_SegmentIds = tuple[int, ...]
"""A prompt as one id per segment. Segments have the same id if one replica's cache could share them."""


def cache_busters(reader: LedgerReader, filters: Filters = NO_FILTERS, project: str | None = None) -> Report:
    """Tries moving the segments that strand the most tokens, and ranks the moves that save tokens."""
    filters = narrow_to_project(reader, filters, project)
    sample = newest_prompts(reader, filters)
    texts, lengths = _number_segments(sample.prompts)
    blamed = _stranded_by_slot(sample.prompts, texts)
    rows: list[dict[str, Any]] = []
    unmovable: list[dict[str, Any]] = []
    for slot in sorted(blamed, key=lambda each: -blamed[each].tokens)[:_MAX_SLOTS_TRIED]:
        peers = [pair for pair in zip(sample.prompts, texts, strict=True) if _same_application(pair[0], slot)]
        row = _best_move(slot, peers, lengths)
        row |= {"stranded_tokens": blamed[slot].tokens, "request": blamed[slot].worst[1]}
        if row["saved_tokens"] > 0:
            rows.append(row)
        else:
            unmovable.append(row | {"advice": _OTHER_REMEDIES.get(slot.type, _STEADY_TEXT)})
    rows.sort(key=lambda row: -row["saved_tokens"])
    covered = coverage(reader, whole_entity(filters))
    empty = "No move that was tried saves anything." if unmovable else covered.empty_message("cache-busters")
    best = max((row["saved_tokens"] for row in rows), default=0)
    return Report(
        "Cache-busters",
        covered,
        [
            Figure("saved_tokens", "The best reordering saves", best, "tokens", _SAVED.definition),
            sample.figure,
        ],
        [
            Table("busters", "Volatile before stable", _COLUMNS, rows, empty),
            Table(
                "unmovable", "Changing segments that no move helps", _UNMOVABLE, unmovable, "There are none."
            ),
        ],
        [_NOTE, *sample.notes],
    )


def _number_segments(prompts: Iterable[FingerprintedPrompt]) -> tuple[list[_SegmentIds], list[int]]:
    """Returns each prompt as segment ids, and each id's length in tokens."""
    numbers: dict[tuple[object, ...], int] = {}
    lengths: list[int] = []
    texts = []
    for prompt in prompts:
        text = []
        for part in prompt.segments:
            key = (prompt.boot, *_shared_text(prompt, part))
            if key not in numbers:
                numbers[key] = len(lengths)
                lengths.append(part.tokens)
            text.append(numbers[key])
        texts.append(tuple(text))
    return texts, lengths


def _shared_text(prompt: FingerprintedPrompt, part: FingerprintedSegment) -> tuple[object, ...]:
    """What two segments must have in common for one cache to share them."""
    sharers = {"public": None, "none": prompt.request}.get(part.scope, prompt.entity)
    return prompt.model, sharers, part.fingerprint, part.tokens


def _slot_at(prompt: FingerprintedPrompt, segment: int) -> _PromptSlot:
    part = prompt.segments[segment]
    owner = None if part.scope == "public" else prompt.entity
    return _PromptSlot(prompt.engine, prompt.model, prompt.project, prompt.agent, owner, segment, part.type)


def _same_application(prompt: FingerprintedPrompt, slot: _PromptSlot) -> bool:
    same = (prompt.engine, prompt.model, prompt.project, prompt.agent) == slot[:4]
    return same and slot.owner in (None, prompt.entity)


def _stranded_by_slot(
    prompts: Sequence[FingerprintedPrompt], texts: Sequence[_SegmentIds]
) -> dict[_PromptSlot, _StrandedTokens]:
    """Attributes known text that was recomputed to the first segment that made its prompt's prefix new.

    As in the misses report, a prefix that another replica or an earlier boot computed is not counted.
    """
    on_engine: dict[tuple[object, ...], int] = {}
    blamed: dict[_PromptSlot, _StrandedTokens] = defaultdict(_StrandedTokens)
    tree: dict[tuple[int, int], int] = {}
    seen: set[int] = set()
    for prompt, text in zip(prompts, texts, strict=True):
        node, engine_node, first_new, stranded = 0, 0, None, 0
        for segment, (part, number) in enumerate(zip(prompt.segments, text, strict=True)):
            if first_new is None and (node, number) not in tree:
                first_new = segment
            step = (engine_node, prompt.engine, *_shared_text(prompt, part))
            if step not in on_engine and number in seen and part.type != "template":
                stranded += part.tokens - part.cached
            node = tree.setdefault((node, number), len(tree) + 1)
            engine_node = on_engine.setdefault(step, len(on_engine) + 1)
        seen.update(text)
        if first_new is not None and stranded:
            blame = blamed[_slot_at(prompt, first_new)]
            blame.tokens += stranded
            blame.worst = max(blame.worst, (stranded, prompt.request))
    return blamed


def _best_move(
    slot: _PromptSlot, peers: Sequence[tuple[FingerprintedPrompt, _SegmentIds]], lengths: Sequence[int]
) -> dict[str, Any]:
    """Finds the best move. One volatile segment may hide the next, so runs of them are tried too."""
    first = slot.segment
    matching, others = [], []
    for prompt, text in peers:
        if first < len(text) and _slot_at(prompt, first) == slot:
            matching.append((prompt, text))
        else:
            others.append(text)
    now = _reusable_tokens([text for _, text in peers], lengths)
    saved, last, destination = 0, first, ""
    for end in range(first + 1, first + 1 + _MAX_SEGMENTS_MOVED):
        for to_end in (False, True):
            gain = _reusable_tokens([*others, *_move_segments(matching, first, end, to_end)], lengths) - now
            if gain > saved:
                saved, last, destination = (
                    gain,
                    end - 1,
                    "to the end" if to_end else "to just before the user's turns",
                )
    senders = {prompt.entity for prompt, _ in matching}
    run = f"segment {first}" if last == first else f"segments {first} to {last}"
    return slot._asdict() | {
        "entity": senders.pop() if len(senders) == 1 else None,
        "versions": len({prompt.segments[first].fingerprint for prompt, _ in matching}),
        "requests": len(matching),
        "saved_tokens": saved,
        "last_segment": last,
        "advice": f"Move {run} {destination}.",
    }


def _move_segments(
    prompts: Iterable[tuple[FingerprintedPrompt, _SegmentIds]], first: int, end: int, to_end: bool
) -> Iterator[_SegmentIds]:
    for prompt, text in prompts:
        turns = (index for index in range(end, len(text)) if prompt.segments[index].type == "user")
        target = len(text) if to_end else next(turns, len(text))
        yield text[:first] + text[end:target] + text[first:end] + text[target:]


def _reusable_tokens(texts: Iterable[_SegmentIds], lengths: Sequence[int]) -> int:
    """Returns the tokens that an unlimited prefix cache would serve: the common prefixes in sorted order."""
    total = 0
    for before, after in pairwise(sorted(texts)):
        for one, other in zip(before, after, strict=False):
            if one != other:
                break
            total += lengths[one]
    return total
