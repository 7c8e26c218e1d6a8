"""Makes hits of a record, each with the digests by which it is told from others."""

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
"""A larger number since 1970 is of milliseconds."""
_MIN_EPOCH_SECONDS = 10**9
"""A smaller number is no time of a hosted model's: it is more likely 20260731, or a spreadsheet's day."""


_encode = msgspec.json.encode


class StagedHit(Struct, array_like=True, gc=False):
    """A hit's facts, flat and with no constraints, so that they are quick to stage and to read back."""

    line: int
    dated: bool
    name: str
    """The digest of its id, or else its line's number after a dot."""
    content: str
    """A digest of what the record says, which no option of the import, and no policy, changes."""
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
        self, provider: str, file: str, flag: Literal["id_reused", "likely_overlap"] | None = None
    ) -> Hit:
        """`file` is the digest of the file that it came from."""
        price = None if self.price is None else ListPrice(PRICE_SOURCE, "USD", *self.price)
        return Hit(
            self.at,
            f"{file if self.name[0] == '.' else ''}{self.name}-{self.content}",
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
        self._setting = lru_cache(4096)(partial(_normalize_labels, policy))

    def hits(self, record: UsageRecord) -> list[StagedHit]:
        """One for each model that ran. Raises BadInput with the cause."""
        stated = None if record.at is None else _parse_timestamp(record.at)
        at = self._undated_at if stated is None else stated
        entity, project, owner, tier, region = self._setting(
            record.entity, record.project, record.tier, record.region
        )
        by_model: dict[str, list[ModelCall]] = {}
        for call in record.calls:
            by_model.setdefault(call.model or record.model or NO_MODEL, []).append(call)
        made = []
        for number, (model, calls) in enumerate(by_model.items()):
            call = calls[0] if len(calls) == 1 else _sum_calls(calls)
            retention_s = record.retention_s
            for lifetime in call.lifetimes or ():
                retention_s = max(retention_s or 0, LIFETIMES_S.get(lifetime, 0)) or None
            if len(model) > _MAX_NAME_LENGTH:
                raise _too_long("model")
            counts = call.prompt, call.cached or 0, call.written or 0, call.output
            made.append(
                StagedHit(
                    record.line,
                    stated is not None,
                    _digest([record.id, number], 12) if record.id else f".{record.line}.{number}",
                    _digest([stated, model, owner, tier, counts], 8),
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
        return made


def _normalize_labels(
    policy: Policy, entity: str | None, project: str | None, tier: str | None, region: str | None
) -> tuple[str | None, str | None, tuple[str, str], str | None, str | None]:
    """The entity's and project's ids, the owner as the content's digest has it, the tier and the region."""
    owner = (entity or "").casefold(), (project or "").casefold()
    entity = resolve_id(entity, policy.entities)
    project = resolve_id(project, policy.entities.get(entity or "", EntityPolicy()).projects)
    tier, region = (tier or "").strip().lower(), (region or "").strip().lower()
    # Measured here, because composing a name or putting it in lower case can lengthen it.
    for field, name in (("entity", entity), ("project", project), ("service_tier", tier), ("region", region)):
        if len(name or "") > _MAX_NAME_LENGTH:
            raise _too_long(field)
    return entity, project, owner, None if tier in _STANDARD_TIERS else tier, region or None


def _too_long(field: str) -> BadInput:
    return BadInput(f"its `{field}` is longer than the limit of {_MAX_NAME_LENGTH} characters")


def _sum_calls(calls: list[ModelCall]) -> ModelCall:
    def known(counts: list[int | None]) -> int | None:
        return None if counts.count(None) == len(counts) else sum(filter(None, counts))

    if sum(call.prompt + call.output for call in calls) >= 2**40:
        raise BadInput("its iterations add up to 2^40 tokens or more, which is past the limit")
    lifetimes: dict[str, int] = {}
    for call in calls:
        for name, tokens in (call.lifetimes or {}).items():
            lifetimes[name] = lifetimes.get(name, 0) + tokens
    return ModelCall(
        sum(call.prompt for call in calls),
        known([call.cached for call in calls]),
        known([call.written for call in calls]),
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
        raise BadInput(f"{value!r} is not a time of the years 1970 to 9998")
    return at


def _digest(facts: list[object], size: int) -> str:
    return blake2b(_encode(facts), digest_size=size).hexdigest()
