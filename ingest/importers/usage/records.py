"""The usage record that every format is parsed into, and the keys that users may add to any line."""

from functools import lru_cache
from typing import Annotated
from unicodedata import normalize

from msgspec import Meta, Struct

Tokens = Annotated[int, Meta(ge=0, lt=2**32)]
Text = Annotated[str, Meta(max_length=256)]
RawTimestamp = float | Text

LIFETIMES_S = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200}


class ModelCall(Struct, gc=False):
    """The token counts of one run of a model. `prompt` includes cache reads and cache writes."""

    prompt: int
    cached: int | None
    written: int | None
    output: int
    lifetimes: dict[str, int] | None = None
    media: dict[str, tuple[int, int, int]] | None = None
    """For each kind of media, such as audio: its prompt, cached and output tokens."""
    searches: int = 0
    model: str | None = None
    """Set only if this call used another model than its record's."""
    unbilled: bool = False
    """The provider reports the call's tokens but does not charge for them."""

    def __post_init__(self) -> None:
        if self.written:  # Some gateways count a token that one request wrote and then read as both.
            self.written = min(self.written, max(self.prompt - (self.cached or 0), 0))
        if self.lifetimes:
            self.lifetimes = {name: tokens for name, tokens in self.lifetimes.items() if tokens} or None
            if self.lifetimes and sum(self.lifetimes.values()) > (self.written or 0):
                raise ValueError("its cache writes by lifetime add up to more than its cache writes")


class UsageRecord(Struct, gc=False):
    """The usage that one line reports for a response. It holds none of the response's content."""

    id: str | None
    calls: list[ModelCall]
    """Empty if the line reports no usage."""
    model: str | None = None
    at: float | str | None = None
    tier: str | None = None
    region: str | None = None
    retention_s: int | None = None
    entity: str | None = None
    project: str | None = None
    streamed: bool = False
    """More lines with this id may follow, each with cumulative counts."""
    line: int = 0

    def fill_from(self, earlier: "UsageRecord") -> None:
        """Merges in an earlier line of the stream. The first line gives the time, and the last the counts."""
        self.line, self.at = earlier.line, earlier.at or self.at
        for name in ("calls", "model", "tier", "region", "retention_s", "entity", "project"):
            setattr(self, name, getattr(self, name) or getattr(earlier, name))


class UsageLine(Struct, gc=False):
    """The keys that users may add beside a response body's own. They override the body's values."""

    id: Text | int | None = None
    timestamp: RawTimestamp | None = None
    entity: Text | int | None = None
    project: Text | int | None = None
    model: Text | None = None
    region: Text | None = None
    service_tier: Text | None = None
    error: object = None

    def apply_to(self, record: UsageRecord) -> UsageRecord:
        """Copies this line's keys into the record, and returns it. An id that the record has is kept."""
        if not record.id:
            record.id = _normalize_name(self.id)
        record.at = self.timestamp or record.at
        record.entity = _normalize_name_cached(self.entity) or record.entity
        record.project = _normalize_name_cached(self.project) or record.project
        record.model = _normalize_name_cached(self.model) or record.model
        record.region = self.region or record.region
        record.tier = self.service_tier or record.tier
        return record

    def failed_record(self, expected: str) -> UsageRecord:
        """Returns an empty record for a failed request. Any other line with no usage raises ValueError."""
        if not self.error:
            raise ValueError(f"it has no {expected}; is --format right?")
        return UsageRecord(None, [])


def _normalize_name(value: str | int | None) -> str | None:
    return None if value is None else normalize("NFC", str(value)).strip() or None


_normalize_name_cached = lru_cache(4096)(_normalize_name)
