"""Works out, with no text, which requests began alike.

Two things prove a common prefix: equal fingerprints of all segments so far, and a reuse that an engine
reported, which may end inside a segment.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ledger.reports.engineering.what_if.recorded import Part, Served, too_much


@dataclass(slots=True, eq=False, repr=False)
class Piece:
    """The tokens from its parent's end to its own, after that very prefix."""

    parent: "Piece | None"
    end: int


Path = list[tuple[Piece, Part]]
"""A request's tokens in order. No piece lies across two of its parts."""


def paths(requests: Sequence[Served], no_output: Collection[str]) -> list[Path]:
    """The output follows the prompt, less its last token, except on the boots named."""
    chains: dict[Hashable, int] = {}
    known: dict[int, Piece] = {}
    leaves: dict[str, Piece] = {}
    made, walked = [], 0
    for each in requests:
        parts = [part for part in each.parts if part.tokens]
        output = each.output_tokens > 1 and each.boot not in no_output
        if output:
            parts.append(each.parts[-1]._replace(tokens=each.output_tokens, fingerprint=each.answer))
        ends = list(accumulate(part.tokens for part in parts))
        chain = chains.setdefault((each.boot, each.model, each.reuse_key), len(chains))
        leaf, names = known.setdefault(chain, Piece(None, 0)), []
        for part in parts:
            chain = chains.setdefault((chain, part.tokens, part.fingerprint or each.request), len(chains))
            names.append(chain)
            leaf = known.get(chain, leaf)
        if (written := leaves.get(each.writer or "")) and min(written.end, each.common_tokens) > leaf.end:
            leaf = _ending_at(written, each.common_tokens)
        if ends and leaf.end < ends[-1]:
            leaf = Piece(leaf, ends[-1])
        piece = leaf
        for name, end in zip(reversed(names), reversed(ends), strict=True):
            piece = _ending_at(piece, end)
            known.setdefault(name, piece)
        leaves[each.request] = _ending_at(leaf, leaf.end - 1) if output else leaf
        made.append((leaves[each.request], parts, ends))
    found = []
    for leaf, parts, ends in made:
        path = []
        while leaf.parent is not None:
            path.append((leaf, parts[bisect_left(ends, leaf.end)]))
            leaf = leaf.parent
        too_much(walked := walked + len(path))
        found.append(path[::-1])
    return found


def _ending_at(piece: Piece, position: int) -> Piece:
    """This piece or one before it, cut in two if need be. Every piece keeps its own end."""
    while piece.parent is not None and piece.parent.end >= position:
        piece = piece.parent
    if piece.end <= position:
        return piece
    piece.parent = Piece(piece.parent, position)
    return piece.parent
