"""What a purge leaves on the engines although no request can reach it, in words for any reader."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ledger.services.controls.acknowledgements import ReplicaProgress


class Leftover(NamedTuple):
    place: str
    what: str
    until: str
    """A clause that follows "until"."""


_FREED_MEMORY = Leftover(
    "Engines' freed memory",
    "The memory that held the cached data is freed but not wiped, so its bytes may still be there. "
    "No request can reach them.",
    "other data overwrites them",
)
_UNTRACKED_COPIES = {
    "host": Leftover(
        "Copies in main memory",
        "An engine copies its cache to its machine's main memory (through a connector). "
        "No request can reach those copies, but they were not seen to go.",
        "newer data replaces them, or that engine is restarted",
    ),
    "storage": Leftover(
        "Copies in storage",
        "An engine copies its cache to disks or to another service. "
        "No request can reach those copies, but they were not seen to go.",
        "that storage drops them, or an engineer empties it",
    ),
}


def leftovers(progress: Sequence[ReplicaProgress]) -> Iterator[Leftover]:
    # Pressure may have freed the memory before the purge arrived, so no eviction need have been counted.
    if any(each.state == "evicted" or each.evicted_tokens for each in progress):
        yield _FREED_MEMORY
    for tier, leftover in _UNTRACKED_COPIES.items():
        if any(each.tier == tier and each.holds_untracked_copies for each in progress):
            yield leftover
