"""Makes hits of a record, each with the digests by which it is told from others."""

from collections.abc import Iterator
from functools import lru_cache, partial
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from ingest.usage.prices import PriceList
from ingest.usage.records import LIFETIMES_S, Call, Record
from ledger.core.errors import BadInput
from ledger.core.events import Caller, Hit, Hosted
from ledger.core.money.budgets import id_of
from ledger.core.policy.model import Entity, Policy
from ledger.core.times import END_OF_TIME_MS, parse_instant

NO_MODEL = "unknown"

_STANDARD = ("", "standard", "default", "auto", "unspecified", "traffic_type_unspecified", "on_demand")
_LAST_SECONDS = 10**11
"""A larger number since 1970 is of milliseconds."""
_FIRST_SECONDS = 10**9
"""A smaller number is no time of a hosted model's: it is more likely 20260731, or a spreadsheet's day."""


class Made(NamedTuple):
    hit: Hit
    """Its `request` is the digest of its id, or else its line's number after a dot."""
    content: str
    """A digest of what the record says, which no option of the import, and no policy, changes."""


class Maker:
    def __init__(self, provider: str, undated_at: int, policy: Policy) -> None:
        self._provider, self._undated_at, self._prices = provider, undated_at, PriceList(provider)
        self._caller = lru_cache(4096)(partial(_caller, policy))

    def hits(self, record: Record) -> Iterator[Made]:
        """One for each model that ran. Raises BadInput with the cause."""
        stated = None if record.at is None else _instant(record.at)
        at = self._undated_at if stated is None else stated
        tier = (record.tier or "").strip().lower()
        tier_name = None if tier in _STANDARD else tier
        region = (record.region or "").strip().lower() or None
        by_model: dict[str, list[Call]] = {}
        for call in record.calls:
            by_model.setdefault(call.model or record.model or NO_MODEL, []).append(call)
        for number, (model, calls) in enumerate(by_model.items()):
            call = calls[0] if len(calls) == 1 else _summed(calls)
            retention_s = record.retention_s
            if call.lifetimes:
                retention_s = (
                    max(retention_s or 0, *(LIFETIMES_S.get(each, 0) for each in call.lifetimes)) or None
                )
            price = self._prices.price(model, tier_name, at, calls)
            hosted = Hosted(
                self._provider, call.written, call.lifetimes, tier_name, region, retention_s, price
            )
            name = _digest([record.id, number], 12) if record.id else f".{record.line}.{number}"
            hit = Hit(
                at,
                name,
                model,
                self._caller(record.entity, record.project),
                call.prompt,
                call.cached,
                output_tokens=call.output,
                context="gateway" if record.entity else "missing",
                hosted=hosted,
            )
            counts = call.prompt, call.cached or 0, call.written or 0, call.output
            owner = (record.entity or "").casefold(), (record.project or "").casefold()
            yield Made(hit, _digest([stated, model, owner, tier_name, counts], 8))


def _caller(policy: Policy, entity: str | None, project: str | None) -> Caller:
    entity = id_of(entity, policy.entities)
    return Caller(entity, id_of(project, policy.entities.get(entity or "", Entity()).projects))


def _summed(calls: list[Call]) -> Call:
    def known(counts: list[int | None]) -> int | None:
        return None if counts.count(None) == len(counts) else sum(filter(None, counts))

    lifetimes: dict[str, int] = {}
    for call in calls:
        for name, tokens in (call.lifetimes or {}).items():
            lifetimes[name] = lifetimes.get(name, 0) + tokens
    return Call(
        sum(call.prompt for call in calls),
        known([call.cached for call in calls]),
        known([call.written for call in calls]),
        sum(call.output for call in calls),
        lifetimes or None,
    )


def _instant(value: float | str) -> int:
    if isinstance(value, str) and not (len(value) > 8 and value.replace(".", "", 1).isdecimal()):
        at = parse_instant(value.strip().upper().removesuffix(" UTC"))
    elif _FIRST_SECONDS <= (number := float(value)) < END_OF_TIME_MS:
        at = round(number * 1000 if number < _LAST_SECONDS else number)
    else:
        raise BadInput(f"{value!r} is not a time in seconds or milliseconds since 1970")
    if not 0 <= at < END_OF_TIME_MS:
        raise BadInput(f"{value!r} is not a time of the years 1970 to 9998")
    return at


def _digest(facts: list[object], size: int) -> str:
    return blake2b(msgspec.json.encode(facts), digest_size=size).hexdigest()
