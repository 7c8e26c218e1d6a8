"""Takes pseudonyms out of events: each becomes its vault handle, and what is private is sealed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from ledger.core.events import Event, Eviction, Exposure, Hit, Reuse, Store
from ledger.core.sealing import ERASED, NONCE_BYTES, holders_of, seal
from ledger.core.times import END_OF_TIME_MS, HOUR_MS

ERASURE_MARGIN_MS = HOUR_MS
"""A tombstone also covers this long after its erasure, for requests in flight and clocks that differ."""

HolderKind = Literal["person", "document"]

_LABELLED = (Store, Eviction, Reuse)


class Links(NamedTuple):
    """The part of the vault that some events need."""

    handles: Mapping[str, str]
    """By pseudonym."""
    keys: Mapping[str, bytes]
    """By handle."""
    erased_at: Mapping[str, int]
    """By pseudonym."""


class Mentions:
    """Every place where some events name a person or a document.

    The events must be freshly decoded, so that they share no part: `conceal` changes them in place,
    which spares a copy of each on the consumer's hottest path.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self._hits = [event for event in events if type(event) is Hit]
        self._exposures = [event for event in events if type(event) is Exposure and event.consumer_person]
        self._labels = [event.labels for event in events if isinstance(event, _LABELLED)]
        self._labels += [segment.labels for hit in self._hits for segment in hit.segments]
        self._documents = {each.document: each.owner for each in self._labels if each.document}
        self._people = {each.person: each.owner for each in self._labels if each.person}
        self._people |= {name: each.owner for each in self._labels if each.subjects for name in each.subjects}
        self._people |= {
            each.consumer_person: each.consumer for each in self._exposures if each.consumer_person
        }
        self._people |= {hit.caller.person: hit.caller.entity for hit in self._hits if hit.caller.person}
        self.pseudonyms = self._people.keys() | self._documents.keys()

    def describe(self, pseudonym: str) -> tuple[HolderKind, str | None]:
        """Its kind and its entity."""
        if pseudonym in self._people:
            return "person", self._people[pseudonym]
        return "document", self._documents[pseudonym]

    def returned(self, erased_at: Mapping[str, int]) -> set[str]:
        """The erased pseudonyms that have new data since. They start afresh, under a new handle."""
        return {
            name
            for event, its in self._one_by_one()
            for name in its.pseudonyms
            if name in erased_at and not _covered(event, erased_at[name])
        }

    def conceal(self, links: Links, random_bytes: Callable[[int], bytes]) -> None:
        if not links.erased_at:
            self._swap(links.handles, links.keys, random_bytes)
            return
        for event, its in self._one_by_one():
            handles = {
                name: ERASED
                if _covered(event, links.erased_at.get(name, -END_OF_TIME_MS))
                else links.handles[name]
                for name in its.pseudonyms
            }
            its._swap(handles, links.keys, random_bytes)

    def _one_by_one(self) -> Iterable[tuple[Event, "Mentions"]]:
        return ((event, Mentions([event])) for event in self._events)

    def _swap(
        self, handles: Mapping[str, str], keys: Mapping[str, bytes], random_bytes: Callable[[int], bytes]
    ) -> None:
        for labels in self._labels:
            if labels.person:
                force_setattr(labels, "person", handles[labels.person])
            if labels.document:
                force_setattr(labels, "document", handles[labels.document])
            if labels.subjects:
                force_setattr(labels, "subjects", tuple(sorted({handles[each] for each in labels.subjects})))
        for exposure in self._exposures:
            exposure.consumer_person = exposure.consumer_person and handles[exposure.consumer_person]
        nonces = random_bytes(NONCE_BYTES * len(self._hits))
        for start, hit in zip(range(0, len(nonces), NONCE_BYTES), self._hits, strict=True):
            if hit.caller.person:
                force_setattr(hit.caller, "person", handles[hit.caller.person])
            for segment in hit.segments:
                if segment.fingerprint and not segment.labels.public:
                    force_setattr(segment, "fingerprint", None)
            private, hit.private, hit.sealed = hit.private, None, None
            if private:
                hit.sealed = seal(
                    msgspec.json.encode(private), holders_of(hit), keys, nonces[start : start + NONCE_BYTES]
                )


def _covered(event: Event, erased_at: int) -> bool:
    """Old state that is evicted or reused after an erasure is still the erased person's old data."""
    written_at = event.written_at if isinstance(event, (Reuse, Eviction)) else None
    return (event.at if written_at is None else written_at) <= erased_at + ERASURE_MARGIN_MS
