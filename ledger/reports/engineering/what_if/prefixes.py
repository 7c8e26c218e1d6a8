"""Builds a tree of the prefixes that recorded requests share, without their text.

Two things prove a common prefix: equal fingerprints for all segments so far, and a reuse that an engine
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
    """A span: the tokens from the parent's end to `end`, following exactly the parent's prefix."""

    parent: "PrefixNode | None"
    end: int

    @property
    def tokens(self) -> int:
        """Zero for a root, and for a node that was merged into its parent."""
        return self.end - self.parent.end if self.parent else 0


PrefixPath = list[tuple[PrefixNode, RecordedSegment]]
"""A request's spans in order, each with its segment. No span crosses a segment boundary."""


def build_prefix_paths(
    requests: Sequence[RecordedRequest], boots_without_output: Collection[str]
) -> list[PrefixPath]:
    """Returns each request's path through the tree.

    A path covers the prompt and then the output but for its last token. On `boots_without_output` it covers
    only the prompt.
    """
    chains: dict[Hashable, int] = {}
    node_by_chain: dict[int, PrefixNode] = {}
    leaves: dict[str, PrefixNode] = {}
    pending, spans = [], 0
    for request in requests:
        segments = [segment for segment in request.segments if segment.tokens]
        stores_output = request.output_tokens > 1 and request.boot not in boots_without_output
        if stores_output:
            segments.append(
                request.segments[-1]._replace(
                    tokens=request.output_tokens, fingerprint=request.output_fingerprint
                )
            )
        ends = list(accumulate(segment.tokens for segment in segments))
        chain = chains.setdefault((request.boot, request.model, request.reuse_key), len(chains))
        leaf, chain_ids = node_by_chain.setdefault(chain, PrefixNode(None, 0)), []
        for segment in segments:
            chain = chains.setdefault(
                (chain, segment.tokens, segment.fingerprint or request.request), len(chains)
            )
            chain_ids.append(chain)
            leaf = node_by_chain.get(chain, leaf)
        for source in reversed(request.sources):
            writer_leaf = leaves.get(source.writer)
            if writer_leaf and min(writer_leaf.end, source.end) > leaf.end:
                leaf = _node_ending_at(writer_leaf, source.end)
        if ends and leaf.end < ends[-1]:
            leaf = PrefixNode(leaf, ends[-1])
        node = leaf
        for source in reversed(request.sources):
            node, writer_leaf = _node_ending_at(node, source.end), leaves.get(source.writer)
            if writer_leaf:
                common = _node_ending_at(writer_leaf, source.end)
                _merge(_node_ending_at(node, common.end), common)
            if not writer_leaf or writer_leaf.end < node.end:
                leaves[source.writer] = node  # This is how a writer outside `requests` links its recipients.
        node = leaf
        for chain_id, end in zip(reversed(chain_ids), reversed(ends), strict=True):
            node = _node_ending_at(node, end)
            node_by_chain.setdefault(chain_id, node)
        leaves[request.request] = _node_ending_at(leaf, leaf.end - 1) if stores_output else leaf
        pending.append((leaves[request.request], segments, ends))
    paths = []
    for leaf, segments, ends in pending:
        path = []
        while leaf.parent is not None:
            if leaf.end > leaf.parent.end:
                path.append((leaf, segments[bisect_left(ends, leaf.end)]))
            leaf = leaf.parent
        spans += len(path)
        check_span_limit(spans)
        paths.append(path[::-1])
    return paths


def _merge(node: PrefixNode, same: PrefixNode) -> None:
    """Joins two branches that turn out to hold the same prefix, as when both were computed at once."""
    while node is not same and (parent := node.parent) is not None:
        node.parent = same
        node, same = _node_ending_at(parent, parent.end), _node_ending_at(same, parent.end)


def _node_ending_at(node: PrefixNode, position: int) -> PrefixNode:
    """Returns this node or an ancestor that ends at `position`, splitting one if need be.

    A node that ends before `position` is returned as it is. Every existing node keeps its end.
    """
    while node.parent is not None and node.parent.end >= position:
        node = node.parent
    if node.end <= position:
        return node
    node.parent = PrefixNode(node.parent, position)
    return node.parent
