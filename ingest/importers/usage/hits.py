"""Turns usage records into priced hits, each with the digests that identify it."""

from functools import lru_cache, partial
from hashlib import blake2b
from typing import Literal

import msgspec
from msgspec import Struct

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Caller, Hit, HostedUsage, ListPrice
from cacheledger.core.money.budgets import resolve_id
from cacheledger.core.policy.model import EntityPolicy, Policy
from cacheledger.core.times import END_OF_TIME_MS, parse_instant
from ingest.importers.usage.prices import PRICE_SOURCE, PriceList
from ingest.importers.usage.records import LIFETIMES_S, ModelCall, UsageRecord

NO_MODEL = "unknown"

_STANDARD_TIERS = ("", "standard", "default", "auto", "unspecified", "traffic_type_unspecified", "on_demand")
_MAX_NAME_LENGTH = 256
_MAX_EPOCH_SECONDS = 10**11
"""A larger timestamp is read as milliseconds since 1970."""
_MIN_EPOCH_SECONDS = 10**9
"""A smaller timestamp predates hosted models. It is more likely 20260731, or a spreadsheet's day number."""


_encode = msgspec.json.encode


class StagedHit(Struct, array_like=True, gc=False):
    """A hit's fields, flat and unvalidated, which makes them quick to save in a scratch file and load."""

    line: int
    dated: bool
    name: str
    """The digest of the record's id or, if it has none, a dot and its line number."""
    content: str
    """A digest of what the record reports. Neither the import's options nor the policy affect it."""
    at: int
    model: str
    entity: str | None
    project: str | None
    prompt: int
    cached: int | None
    output: int
    written: int | None
    lifetimes: dict[str, int] | None
    tier: str | None
    region: str | None
    retention_s: int | None
    price: list[str] | None

    def hit(
        self, provider: str, file_digest: str, flag: Literal["id_reused", "likely_overlap"] | None = None
    ) -> Hit:
        """Builds the event. A record with no id is identified by its file's digest and its line."""
        price = None if self.price is None else ListPrice(PRICE_SOURCE, "USD", *self.price)
        return Hit(
            self.at,
            f"{file_digest if self.name[0] == '.' else ''}{self.name}-{self.content}",
            self.model,
            Caller(self.entity, self.project),
            self.prompt,
            self.cached,
            output_tokens=self.output,
            context="gateway" if self.entity else "missing",
            hosted=HostedUsage(
                provider, self.written, self.lifetimes, self.tier, self.region, self.retention_s, price, flag
            ),
        )


class HitBuilder:
    def __init__(self, provider: str, undated_at: int, policy: Policy) -> None:
        self._undated_at, self._prices = undated_at, PriceList(provider)
        self._normalize_labels = lru_cache(4096)(partial(_normalize_labels, policy))

    def hits(self, record: UsageRecord) -> list[StagedHit]:
        """Returns one hit for each model that the record used. Raises BadInput for an invalid record."""
        stated_at = None if record.at is None else _parse_timestamp(record.at)
        at = self._undated_at if stated_at is None else stated_at
        entity, project, owner, tier, region = self._normalize_labels(
            record.entity, record.project, record.tier, record.region
        )
        by_model: dict[str, list[ModelCall]] = {}
        for call in record.calls:
            by_model.setdefault(call.model or record.model or NO_MODEL, []).append(call)
        hits = []
        for number, (model, calls) in enumerate(by_model.items()):
            call = calls[0] if len(calls) == 1 else _sum_calls(calls)
            retention_s = record.retention_s
            for lifetime in call.lifetimes or ():
                retention_s = max(retention_s or 0, LIFETIMES_S.get(lifetime, 0)) or None
            if len(model) > _MAX_NAME_LENGTH:
                raise _too_long("model")
            counts = call.prompt, call.cached or 0, call.written or 0, call.output
            hits.append(
                StagedHit(
                    record.line,
                    stated_at is not None,
                    _digest([record.id, number], 12) if record.id else f".{record.line}.{number}",
                    _digest([stated_at, model, owner, tier, counts], 8),
                    at,
                    model,
                    entity,
                    project,
                    call.prompt,
                    call.cached,
                    call.output,
                    call.written,
                    call.lifetimes,
                    tier,
                    region,
                    retention_s,
                    self._prices.price(model, tier, at, calls),
                )
            )
        return hits


def _normalize_labels(
    policy: Policy, entity: str | None, project: str | None, tier: str | None, region: str | None
) -> tuple[str | None, str | None, tuple[str, str], str | None, str | None]:
    """Returns the entity id, project id, owner as it enters the content digest, tier and region."""
    owner = (entity or "").casefold(), (project or "").casefold()
    entity = resolve_id(entity, policy.entities)
    project = resolve_id(project, policy.entities.get(entity or "", EntityPolicy()).projects)
    tier, region = (tier or "").strip().lower(), (region or "").strip().lower()
    # Checked here, because Unicode normalisation and lower-casing can lengthen a name.
    for field, name in (("entity", entity), ("project", project), ("service_tier", tier), ("region", region)):
        if len(name or "") > _MAX_NAME_LENGTH:
            raise _too_long(field)
    return entity, project, owner, None if tier in _STANDARD_TIERS else tier, region or None


def _too_long(field: str) -> BadInput:
    return BadInput(f"its `{field}` is longer than the limit of {_MAX_NAME_LENGTH} characters")


def _sum_calls(calls: list[ModelCall]) -> ModelCall:
    def sum_reported(counts: list[int | None]) -> int | None:
        return None if counts.count(None) == len(counts) else sum(filter(None, counts))

    if sum(call.prompt + call.output for call in calls) >= 2**40:
        raise BadInput("its iterations add up to 2^40 tokens or more, which is past the limit")
    lifetimes: dict[str, int] = {}
    for call in calls:
        for name, tokens in (call.lifetimes or {}).items():
            lifetimes[name] = lifetimes.get(name, 0) + tokens
    return ModelCall(
        sum(call.prompt for call in calls),
        sum_reported([call.cached for call in calls]),
        sum_reported([call.written for call in calls]),
        sum(call.output for call in calls),
        lifetimes or None,
    )


def _parse_timestamp(value: float | str) -> int:
    if isinstance(value, str) and not (len(value) > 8 and value.replace(".", "", 1).isdecimal()):
        at = parse_instant(value.strip().upper().removesuffix(" UTC"))
    elif _MIN_EPOCH_SECONDS <= (number := float(value)) < END_OF_TIME_MS:
        at = round(number * 1000 if number < _MAX_EPOCH_SECONDS else number)
    else:
        raise BadInput(f"{value!r} is not a time in seconds or milliseconds since 1970")
    if not 0 <= at < END_OF_TIME_MS:
        raise BadInput(f"{value!r} is not a time in the years 1970 to 9998")
    return at


def _digest(values: list[object], size: int) -> str:
    return blake2b(_encode(values), digest_size=size).hexdigest()
