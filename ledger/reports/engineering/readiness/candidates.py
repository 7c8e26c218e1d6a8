"""Finds the openings of system messages and tool sets that several entities send, without their text."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from ledger.reports.engineering.what_if.prefixes import PrefixNode, PrefixPath
from ledger.reports.engineering.what_if.recorded_requests import RecordedRequest, RecordedSegment

MIN_TOKENS = 16
"""Unrelated prompts often begin with the same few words."""

_APPROVABLE_TYPES = ("system", "tools")


@dataclass(eq=False)
class PromptCandidate:
    """A prefix that approval as a public prompt would let its entities share."""

    end: int
    """Its length, from the prompt's first token."""
    private_tokens: int
    """How much of it is not yet public."""
    types: list[str]
    members: list[int] = field(default_factory=list)
    """The index of each request that begins with it, unlabelled ones included."""
    entities: set[str] = field(default_factory=set)


def find_candidates(
    requests: Sequence[RecordedRequest], paths: Sequence[PrefixPath]
) -> list[PromptCandidate]:
    """Returns the prefixes at which several entities' prompts part, those with the most tokens sent first."""
    members: dict[PrefixNode, list[int]] = defaultdict(list)
    parents: dict[PrefixNode, PrefixNode | None] = {}
    for index, path in enumerate(paths):
        parent = None
        for node in _opening(path):
            members[node].append(index)
            parents[node], parent = parent, node
    # A prefix is not worth naming if all of its requests go on in the same way.
    continued = {
        parent for node, parent in parents.items() if parent and len(members[parent]) == len(members[node])
    }

    found: dict[Hashable, PromptCandidate] = {}
    suggested_up_to: dict[PrefixNode | None, int] = {None: 0}
    for node, indexes in members.items():  # Parents come before their children.
        suggested_up_to[node] = suggested_up_to[parents[node]]
        if node in continued or node.end - suggested_up_to[node] < MIN_TOKENS:
            continue
        newest = {entity: requests[index] for index in indexes if (entity := requests[index].identity.entity)}
        if len(newest) < 2:
            continue
        private = max(([*_private_parts(each, node.end)] for each in newest.values()), key=_total_tokens)
        if _total_tokens(private) < MIN_TOKENS:
            continue
        suggested_up_to[node] = node.end
        # Each replica has its own tree. Equal fingerprints show that two of them hold the same prefix.
        signatures = [_signature(each, node.end) for each in newest.values()]
        types = [name for name in _APPROVABLE_TYPES if any(each.type == name for each in private)]
        candidate = next(
            (found[each] for each in signatures if each in found),
            PromptCandidate(node.end, _total_tokens(private), types),
        )
        candidate.members += indexes
        candidate.entities.update(newest)
        found |= dict.fromkeys(signatures, candidate)
    return sorted(dict.fromkeys(found.values()), key=lambda each: -each.private_tokens * len(each.members))


def _opening(path: PrefixPath) -> Iterator[PrefixNode]:
    """Yields the spans that approval could make public. Scope narrows, so the first other span ends them."""
    for node, segment in path:
        if segment.scope != "public" and segment.type not in ("template", *_APPROVABLE_TYPES):
            return
        yield node


def _segments_up_to(request: RecordedRequest, end: int) -> Iterator[RecordedSegment]:
    for segment in request.segments:
        if end <= 0:
            return
        yield segment._replace(tokens=min(segment.tokens, end))
        end -= segment.tokens


def _private_parts(request: RecordedRequest, end: int) -> Iterator[RecordedSegment]:
    return (each for each in _segments_up_to(request, end) if each.scope != "public")


def _total_tokens(segments: Sequence[RecordedSegment]) -> int:
    return sum(each.tokens for each in segments)


def _signature(request: RecordedRequest, end: int) -> Hashable:
    return (
        end,
        request.model,
        *(each.fingerprint or request.request for each in _segments_up_to(request, end)),
    )
