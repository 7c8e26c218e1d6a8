"""Records the result of a live probe in the admin log, as evidence for the route that was probed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cacheledger.core.contracts import route_name
from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.money.pricing import cost_of, make_charge
from cacheledger.core.money.rates import BillingMeter, RateBook, RatesLoaded
from cacheledger.core.probes import ProbeArm, ProbeCheck, ProbeRecorded, overall_outcome
from ledger.access import Principal, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.transaction import validate_author


class ProbeObservations(NamedTuple):
    """What a probe sent to an engine, and what it found."""

    url: str
    model: str
    checks: tuple[ProbeCheck, ...]
    arms: tuple[ProbeArm, ...]
    requests: int
    tokens: int
    first_request_id: str | None


def record_probe(
    ledger: Ledger,
    principal: Principal,
    name: str,
    route: str,
    tenants: Sequence[str],
    run: Callable[[], ProbeObservations],
) -> int:
    """Calls `run`, records what it observed, and returns the record's index in the admin log.

    The principal, the route and the test tenants are checked first, so a refused probe sends no request.
    A probe can speak for any entity, so it needs the engineering right over all of them. If `run` raises,
    nothing is recorded.
    """
    principal.require("engineering", None)
    author = validate_author(principal.author)
    _validate_names(ledger, principal.viewer("engineering"), route, tenants)
    started = ledger.clock.now_ms()
    observed = run()
    rates = RateBook([each.act for each in ledger.admin_actions(RatesLoaded)])
    action = ProbeRecorded(
        probe=name,
        route=route,
        url=observed.url,
        model=observed.model,
        tenants=tuple(tenants),
        started=started,
        result=overall_outcome(observed.checks),
        checks=observed.checks,
        arms=tuple(_add_cost(arm, rates, observed.model, started) for arm in observed.arms),
        requests=observed.requests,
        tokens=observed.tokens,
        request_id=observed.first_request_id,
    )
    return ledger.record(action, author)


def _validate_names(ledger: Ledger, viewer: Viewer, route: str, tenants: Sequence[str]) -> None:
    """Evidence must not go to a mistyped route, and an engine would refuse a tenant that the policy lacks."""
    with LedgerReader(ledger, viewer) as reader:
        policy = reader.policies.at(reader.now).policy
        starts = reader.rows(
            "SELECT engine, route FROM starts WHERE origin <> 'provider' ORDER BY at_ms, log, entry"
        )
    engines_by_route = {route_name(row["engine"], row["route"]): row["engine"] for row in starts}
    unstarted_engines = policy.engines.keys() - engines_by_route.values()
    routes = sorted({*engines_by_route, *policy.contracts, *unstarted_engines})
    if route not in routes:
        raise NotFound(f"the ledger knows no route {route!r}; it knows: {', '.join(routes[:20]) or 'none'}")
    if len(set(tenants)) < len(tenants):
        raise BadInput("the two test tenants must differ")
    for tenant in tenants:
        if not 0 < len(tenant) <= 256 or (policy.entities and tenant not in policy.entities):
            raise NotFound(
                f"the policy has no test tenant {tenant!r}; add it as an entity in the engine's jurisdiction"
            )


def _add_cost(arm: ProbeArm, rates: RateBook, model: str, at: int) -> ProbeArm:
    """Leaves the cost out unless every token has a price, all in one currency."""
    usage: dict[BillingMeter, int] = {
        "input": arm.prompt_tokens - arm.cached_tokens,
        "cache_read": arm.cached_tokens,
        "output": arm.output_tokens,
    }
    charges = [
        make_charge(meter, None, tokens, rates.price(model, meter, at, "device"))
        for meter, tokens in usage.items()
        if tokens
    ]
    cost = cost_of(model, charges)
    if cost.unpriced or len(cost.amounts) != 1:
        return arm
    [(currency, amount)] = cost.amounts.items()
    return replace(arm, cost=amount, currency=currency)
