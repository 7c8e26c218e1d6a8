"""What the HTTP process decides about a request, once, for every rank and for the tracker.

It rides in `sampling_params.custom_params`, which holds only scalars and flat lists. The scheduler
passes the note on unread. It holds no text and no raw id of a person.
"""

from itertools import chain
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cacheledger.core.events import DecisionEvent
from cacheledger.core.policy.labelling import LabelledPrompt

METADATA_PARAM = "cacheledger.note"
ID_PARAM = "cacheledger.id"
"""The id that the caller sees. With n > 1, only the samples know it."""
SAMPLE_PARAM = "cacheledger.sample"
"""With n > 1: 0 for SGLang's hidden warm-up, whose look-up is the request's, then 1 to n."""
FORKS_PARAM = "cacheledger.forks"
"""The note's forks as one flat list: position, salt, position, salt."""
STORE_UNTIL_PARAM = "cacheledger.store_until"
RESERVED_PARAMS = (METADATA_PARAM, ID_PARAM, SAMPLE_PARAM, FORKS_PARAM, STORE_UNTIL_PARAM)


class RequestMetadata(Struct, frozen=True, omit_defaults=True):
    labelled: LabelledPrompt
    lengths: tuple[int, ...]
    """The tokens in each of `labelled.segments`."""
    context: Literal["signed", "gateway", "missing", "expired", "invalid"] = "missing"
    received_us: int | None = None
    endpoint: str | None = None
    trace_id: str | None = None
    salt: str | None = None
    """A keyed digest of the salt that the caller asked for, whether or not it reached the cache."""
    reuse_key: dict[str, str] | None = None
    samples: int = 1
    group: str | None = None
    """With n > 1, what the warm-up and the samples have in common."""
    internal: bool = False
    """The server's own warm-up or health check."""
    decision: DecisionEvent | None = None
    """In enforce mode, as are the fields below. The tracker gives it its request's handle."""
    forks: tuple[tuple[int, int], ...] = ()
    """Each position at which the cache key forks, the output's included, and its salt."""
    expires_at: tuple[int | None, ...] = ()
    """For each segment, then the output."""
    store_until: int | None = None
    """The position from which nothing is reused or stored."""

    def to_params(self) -> dict[str, Any]:
        """The parameters that an adapter attaches to the request. Each is a scalar or a flat list."""
        params: dict[str, Any] = {METADATA_PARAM: msgspec.json.encode(self).decode()}
        if self.forks:
            params[FORKS_PARAM] = list(chain.from_iterable(self.forks))
            params[STORE_UNTIL_PARAM] = self.store_until
        return params
