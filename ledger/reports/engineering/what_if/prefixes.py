"""Works out, with no text, which requests began alike.

Two things prove a common prefix: equal fingerprints of all segments so far, and a reuse that an engine
reported, which may end inside a segment.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ledger.reports.engineering.what_if.recorded_requests import (
    RecordedRequest,
    RecordedSegment,
    check_span_limit,
)


@dataclass(slots=True, eq=False, repr=False)
class PrefixNode:
    """The tokens from its parent's end to its own, after that very prefix."""

    parent: "PrefixNode | None"
    end: int


PrefixPath = list[tuple[PrefixNode, RecordedSegment]]
"""A request's tokens in order. No piece lies across two of its parts."""


def build_prefix_paths(requests: Sequence[RecordedRequest], no_output: Collection[str]) -> list[PrefixPath]:
    """The output follows the prompt, less its last token, except on the boots named."""
    chains: dict[Hashable, int] = {}
    known: dict[int, PrefixNode] = {}
    leaves: dict[str, PrefixNode] = {}
    made, walked = [], 0
    for each in requests:
        parts = [part for part in each.parts if part.tokens]
        output = each.output_tokens > 1 and each.boot not in no_output
        if output:
            parts.append(each.parts[-1]._replace(tokens=each.output_tokens, fingerprint=each.answer))
        ends = list(accumulate(part.tokens for part in parts))
        chain = chains.setdefault((each.boot, each.model, each.reuse_key), len(chains))
        leaf, names = known.setdefault(chain, PrefixNode(None, 0)), []
        for part in parts:
            chain = chains.setdefault((chain, part.tokens, part.fingerprint or each.request), len(chains))
            names.append(chain)
            leaf = known.get(chain, leaf)
        if (written := leaves.get(each.writer or "")) and min(written.end, each.common_tokens) > leaf.end:
            leaf = _node_ending_at(written, each.common_tokens)
        if ends and leaf.end < ends[-1]:
            leaf = PrefixNode(leaf, ends[-1])
        piece = leaf
        for name, end in zip(reversed(names), reversed(ends), strict=True):
            piece = _node_ending_at(piece, end)
            known.setdefault(name, piece)
        leaves[each.request] = _node_ending_at(leaf, leaf.end - 1) if output else leaf
        made.append((leaves[each.request], parts, ends))
    found = []
    for leaf, parts, ends in made:
        path = []
        while leaf.parent is not None:
            path.append((leaf, parts[bisect_left(ends, leaf.end)]))
            leaf = leaf.parent
        check_span_limit(walked := walked + len(path))
        found.append(path[::-1])
    return found


def _node_ending_at(piece: PrefixNode, position: int) -> PrefixNode:
    """This piece or one before it, cut in two if need be. Every piece keeps its own end."""
    while piece.parent is not None and piece.parent.end >= position:
        piece = piece.parent
    if piece.end <= position:
        return piece
    piece.parent = PrefixNode(piece.parent, position)
    return piece.parent
