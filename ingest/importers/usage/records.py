"""The usage record that every format is parsed into, and the keys that users may add to any line."""

from functools import lru_cache
from typing import Annotated, Literal
from unicodedata import normalize

from msgspec import Meta, Struct

from cacheledger.core.events import Aggregate

Tokens = Annotated[int, Meta(ge=0, lt=2**32)]
Text = Annotated[str, Meta(max_length=256)]
RawTimestamp = float | Text
AccountIds = dict[Literal["organisation", "project", "key"], str]
SkipReason = Literal["without_usage", "gateway_cache", "outer_spans", "other_span", "more_pages", "last_page"]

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
    requests: int = 1
    prompt_each: int | None = None
    """For a sum of many requests, the prompt length that decides their price."""
    unbalanced: bool = False
    """The counts contradict each other or the stated total."""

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
    provider: str | None = None
    """Set only by a format that can hold several providers' usage."""
    account: AccountIds | None = None
    aliases: tuple[str, ...] = ()
    """Other ids that the sheet of accounts may name, narrowest first, such as a gateway's. None is stored."""
    aggregate: Aggregate | None = None
    relay: "Relay | None" = None
    unknown: tuple[str, ...] = ()
    """The names of counts that are not priced."""
    skipped: SkipReason = "without_usage"
    """Why there are no calls, if there are none."""

    def fill_from(self, earlier: "UsageRecord") -> None:
        """Merges in an earlier line of the stream. The first line gives the time, and the last the counts."""
        self.line, self.at = earlier.line, earlier.at or self.at
        for name in ("calls", "model", "tier", "region", "retention_s", "entity", "project", "account"):
            setattr(self, name, getattr(self, name) or getattr(earlier, name))
        self.unknown = self.unknown or earlier.unknown


class Relay(Struct, gc=False):
    """What a gateway's log or a span adds to a record. Our own engine may have served its request."""

    url: str | None = None
    call_id: str | None = None
    span: str = ""
    parent: str = ""


class UsageLine(Struct, gc=False):
    """The keys that users may add beside a response body's own. They override the body's values."""

    id: Text | int | None = None
    timestamp: RawTimestamp | None = None
    entity: Text | int | None = None
    project: Text | int | None = None
    model: Text | None = None
    region: Text | None = None
    service_tier: Text | None = None
    api_key_id: Text | int | None = None
    project_id: Text | int | None = None
    workspace_id: Text | int | None = None
    organization_id: Text | int | None = None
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
        if self.api_key_id or self.project_id or self.workspace_id or self.organization_id:
            project = self.project_id or self.workspace_id
            record.account = account_ids(self.organization_id, project, self.api_key_id)
        return record

    def failed_record(self, expected: str) -> UsageRecord:
        """Returns an empty record for a failed request. Any other line with no usage raises ValueError."""
        if not self.error:
            raise ValueError(f"it has no {expected}; check the chosen format")
        return UsageRecord(None, [])


def account_ids(
    organisation: str | int | None, project: str | int | None, key: str | int | None
) -> AccountIds | None:
    ids: AccountIds = {}
    if name := _normalize_name_cached(organisation):
        ids["organisation"] = name
    if name := _normalize_name_cached(project):
        ids["project"] = name
    if name := _normalize_name_cached(key):
        if name.startswith("sk-") and len(name) >= 40:
            raise ValueError("its key looks like a secret; give the key's id")
        ids["key"] = name
    return ids or None


def _normalize_name(value: str | int | None) -> str | None:
    return None if value is None else normalize("NFC", str(value)).strip() or None


_normalize_name_cached = lru_cache(4096)(_normalize_name)
