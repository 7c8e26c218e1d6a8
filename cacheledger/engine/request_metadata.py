"""What the HTTP process decides about a request, once, for every rank and for the tracker.

It travels with the request as parameters that are only scalars and flat lists, which SGLang requires. The
scheduler passes it on unread. It holds no text and no raw id of a person.
"""

from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from cacheledger.core.events import ContextStatus, DecisionEvent
from cacheledger.core.policy.labelling import LabelledPrompt

METADATA_PARAM = "cacheledger.note"
ID_PARAM = "cacheledger.id"
"""The id that the caller sees. With n > 1, only the samples know it."""
SAMPLE_PARAM = "cacheledger.sample"
"""With n > 1: 0 for the engine's hidden warm-up, if it has one, then 1 to n."""
FORKS_PARAM = "cacheledger.forks"
"""The forks as one flat list: position, salt, position, salt."""
STORE_UNTIL_PARAM = "cacheledger.store_until"
RESERVED_PARAMS = (METADATA_PARAM, ID_PARAM, SAMPLE_PARAM, FORKS_PARAM, STORE_UNTIL_PARAM)


class RequestMetadata(Struct, frozen=True, omit_defaults=True):
    labelled: LabelledPrompt
    lengths: tuple[int, ...]
    """The tokens in each of `labelled.segments`."""
    context: ContextStatus = "missing"
    received_us: int | None = None
    endpoint: str | None = None
    trace_id: str | None = None
    salt: str | None = None
    """A keyed digest of the salt that the caller asked for, whether or not it reached the cache."""
    reuse_key: dict[str, str] | None = None
    samples: int = 1
    group: str | None = None
    """With n > 1, an id shared by the warm-up and the samples."""
    internal: bool = False
    """The server's own warm-up or health check."""
    decision: DecisionEvent | None = None
    """Set only in enforce mode, like the fields below. The tracker fills in the request's handle."""
    forks: tuple[tuple[int, int], ...] = ()
    """Each position at which the cache key forks, the output's included, and its salt."""
    expires_at: tuple[int | None, ...] = ()
    """When each segment expires, followed by when the output does."""
    store_until: int | None = None
    """The position from which nothing is reused or stored."""
    header_ids: tuple[str, ...] = ()

    def to_params(self) -> dict[str, Any]:
        """The parameters that an adapter attaches to the request. Each is a scalar or a flat list."""
        params: dict[str, Any] = {METADATA_PARAM: msgspec.json.encode(self).decode()}
        if self.forks:
            params[FORKS_PARAM] = list(chain.from_iterable(self.forks))
            params[STORE_UNTIL_PARAM] = self.store_until
        return params
