"""Replaces the pseudonyms in events with vault handles, and encrypts each hit's private fields."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from cacheledger.core.events import Event, Eviction, Exposure, FrozenValue, Hit, Reuse, SegmentLabels, Store
from cacheledger.core.sealing import NONCE_BYTES, key_holders, seal
from cacheledger.core.times import HOUR_MS

ERASURE_MARGIN_MS = HOUR_MS
"""A tombstone also covers this long after the erasure, for requests in flight and clock skew."""

_EVENTS_WITH_LABELS = (Store, Eviction, Reuse)
_encode = msgspec.json.Encoder().encode


class PseudonymInfo(NamedTuple):
    kind: Literal["person", "document"]
    entity: str | None


def find_pseudonyms(events: Sequence[Event], known: Container[str] = ()) -> dict[str, PseudonymInfo]:
    """Returns every pseudonym in the events that is not in `known`."""
    hits = [event for event in events if type(event) is Hit]
    labelled = [event.labels for event in events if isinstance(event, _EVENTS_WITH_LABELS)]
    labelled += [segment.labels for hit in hits for segment in hit.segments]
    documents = {each.document: each.owner for each in labelled}
    people = {each.person: each.owner for each in labelled}
    people |= {name: each.owner for each in labelled for name in each.subjects}
    people |= {event.consumer_person: event.consumer for event in events if type(event) is Exposure}
    people |= {hit.caller.person: hit.caller.entity for hit in hits}
    return {
        **{
            name: PseudonymInfo("document", entity)
            for name, entity in documents.items()
            if name and name not in known
        },
        **{
            name: PseudonymInfo("person", entity)
            for name, entity in people.items()
            if name and name not in known
        },
    }


def is_covered_by_erasure(event: Event, erased_at: int) -> bool:
    """State written before an erasure is covered, even if it is evicted or reused afterwards."""
    written_at = event.written_at if isinstance(event, (Reuse, Eviction)) else None
    return (event.at if written_at is None else written_at) <= erased_at + ERASURE_MARGIN_MS


def replace_pseudonyms(
    events: Iterable[Event],
    handles: Mapping[str, str],
    keys: Mapping[str, bytes],
    random_bytes: Callable[[int], bytes],
) -> list[Event]:
    """Rewrites each event whose pseudonyms are all in `handles`, and returns the others unchanged.

    Events are changed in place, which saves a copy of each on the consumer's hottest path. So they must be
    freshly decoded, and share no objects.
    """
    others: list[Event] = []
    for event in events:
        try:
            if type(event) is Store or type(event) is Eviction or type(event) is Reuse:
                _replace_in_labels(event.labels, handles)
            elif type(event) is Exposure:
                recipient = event.consumer_person and handles[event.consumer_person]
                _replace_in_labels(event.labels, handles)
                event.consumer_person = recipient
            elif type(event) is Hit:
                _replace_in_hit(event, handles, keys, random_bytes)
        except KeyError:
            others.append(event)
    return others


def _replace_in_labels(labels: SegmentLabels, handles: Mapping[str, str]) -> None:
    """Looks up every pseudonym before it changes any, so a KeyError leaves the labels unchanged."""
    person, document = labels.person and handles[labels.person], labels.document and handles[labels.document]
    if labels.subjects:
        force_setattr(labels, "subjects", tuple(sorted({handles[each] for each in labels.subjects})))
    if person:
        force_setattr(labels, "person", person)
    if document:
        force_setattr(labels, "document", document)


def _replace_in_hit(
    hit: Hit, handles: Mapping[str, str], keys: Mapping[str, bytes], random_bytes: Callable[[int], bytes]
) -> None:
    person = hit.caller.person and handles[hit.caller.person]
    changes: list[tuple[FrozenValue, str, object]] = [(hit.caller, "person", person)]
    for segment in hit.segments:
        labels = segment.labels
        if labels.person:
            changes.append((labels, "person", handles[labels.person]))
        if labels.document:
            changes.append((labels, "document", handles[labels.document]))
        if labels.subjects:
            changes.append((labels, "subjects", tuple(sorted({handles[each] for each in labels.subjects}))))
        if segment.fingerprint and labels.scope != "public":
            changes.append((segment, "fingerprint", None))
    for part, field, value in changes:
        force_setattr(part, field, value)
    private, hit.private = hit.private, None
    hit.sealed = (
        seal(_encode(private), key_holders(hit), keys, random_bytes(NONCE_BYTES)) if private else None
    )
