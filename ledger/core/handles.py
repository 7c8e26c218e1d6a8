"""Takes pseudonyms out of events: each becomes its vault handle, and what is private is sealed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from ledger.core.events import Event, Eviction, Exposure, Hit, Labels, Reuse, Segment, Store
from ledger.core.sealing import ERASED, NONCE_BYTES, holders_of, seal
from ledger.core.times import END_OF_TIME_MS, HOUR_MS

ERASURE_MARGIN_MS = HOUR_MS
"""A tombstone also covers this long after its erasure, for requests in flight and clocks that differ."""

HolderKind = Literal["person", "document"]


class Mention(NamedTuple):
    kind: HolderKind
    entity: str | None


class Links(NamedTuple):
    """The part of the vault that some events need."""

    handles: Mapping[str, str]
    """By pseudonym."""
    keys: Mapping[str, bytes]
    """By handle."""
    erased_at: Mapping[str, int]
    """By pseudonym."""


def mentions(events: Iterable[Event]) -> dict[str, Mention]:
    """Every pseudonym in the events."""
    seen: set[Labels] = set()
    people: dict[str | None, str | None] = {}
    for event in events:
        if isinstance(event, (Reuse, Store, Eviction)):
            seen.add(event.labels)
            if type(event) is Exposure:
                people[event.consumer_person] = event.consumer
        elif type(event) is Hit:
            people[event.caller.person] = event.caller.entity
            seen.update([segment.labels for segment in event.segments])
    found: dict[str, Mention] = {}
    for labels in seen:
        for subject in labels.subjects:
            people.setdefault(subject, labels.owner)
        people.setdefault(labels.person, labels.owner)
        if labels.document:
            found[labels.document] = Mention("document", labels.owner)
    found.update({person: Mention("person", entity) for person, entity in people.items() if person})
    return found


def returned(events: Iterable[Event], erased_at: Mapping[str, int]) -> set[str]:
    """The erased pseudonyms that have new data since. They start afresh, under a new handle."""
    return {
        name
        for event in events
        for name in mentions([event])
        if name in erased_at and _written_at(event) > erased_at[name] + ERASURE_MARGIN_MS
    }


def conceal(events: Sequence[Event], links: Links, random_bytes: Callable[[int], bytes]) -> None:
    """Changes the events in place, which spares a copy of each on the consumer's hottest path."""
    if not links.erased_at:
        _swap(events, links.handles, links.keys, random_bytes)
        return
    for event in events:
        written_at = _written_at(event) - ERASURE_MARGIN_MS
        handles = {
            name: ERASED if written_at <= links.erased_at.get(name, -END_OF_TIME_MS) else links.handles[name]
            for name in mentions([event])
        }
        _swap([event], handles, links.keys, random_bytes)


def _written_at(event: Event) -> int:
    """Old state that is evicted or reused after an erasure is still the erased person's old data."""
    written_at = event.written_at if isinstance(event, (Reuse, Eviction)) else None
    return event.at if written_at is None else written_at


def _swap(
    events: Sequence[Event],
    handles: Mapping[str, str],
    keys: Mapping[str, bytes],
    random_bytes: Callable[[int], bytes],
) -> None:
    swapped: dict[Labels, Labels] = {}

    def swap(labels: Labels) -> Labels:
        swapped[labels] = result = replace(
            labels,
            person=labels.person and handles[labels.person],
            subjects=labels.subjects and tuple(sorted({handles[each] for each in labels.subjects})),
            document=labels.document and handles[labels.document],
        )
        return result

    known = swapped.get
    for event in events:
        if isinstance(event, (Reuse, Store, Eviction)):
            event.labels = known(event.labels) or swap(event.labels)
            if type(event) is Exposure and event.consumer_person:
                event.consumer_person = handles[event.consumer_person]
        elif type(event) is Hit:
            if event.caller.person:
                event.caller = replace(event.caller, person=handles[event.caller.person])
            event.segments = tuple(
                [_concealed(each, known(each.labels) or swap(each.labels)) for each in event.segments]
            )
            private, event.private, event.sealed = event.private, None, None
            if private:
                nonce = random_bytes(NONCE_BYTES)
                event.sealed = seal(msgspec.json.encode(private), holders_of(event), keys, nonce)


def _concealed(segment: Segment, labels: Labels) -> Segment:
    return replace(
        segment, labels=labels, fingerprint=segment.fingerprint if labels.scope == "public" else None
    )
