"""Runs a probe to its end or its bound, and records what it found."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cacheledger.clock import now_ms
from cacheledger.core.errors import BadInput
from cacheledger.core.money.pricing import cost_of, make_charge
from cacheledger.core.money.rates import BillingMeter, RateBook, RatesLoaded
from cacheledger.core.probes import ProbeArm, ProbeCheck, ProbeRecorded, overall_outcome
from cacheledger_app.probes.engine_client import EngineClient, ProbeStopped
from ledger.access import EVERYONE
from ledger.analytics.reader import NO_FILTERS, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.contracts.boot_contracts import boot_contracts, require_known
from ledger.services.transaction import validate_author


def check_names(ledger: Ledger, route: str, tenants: Sequence[str]) -> None:
    """Evidence must not go to a mistyped route, and a tenant that policy lacks would only be refused."""
    with LedgerReader(ledger, EVERYONE) as reader:
        policy = reader.policies.at(reader.now).policy
        routes = {each.route: each.engine for each in boot_contracts(reader, NO_FILTERS)}
    unheard = policy.engines.keys() - routes.values()
    require_known(route, (*routes, *policy.contracts, *unheard), "route")
    if len(set(tenants)) < len(tenants):
        raise BadInput("the two test tenants must differ")
    for name in tenants:
        if not 0 < len(name) <= 256 or (policy.entities and name not in policy.entities):
            raise BadInput(
                f"the policy has no test tenant {name!r}; add it as an entity, where the engine is"
            )


def run_probe(
    ledger: Ledger,
    engine: EngineClient,
    probe: str,
    promised: Sequence[str],
    steps: Iterable[ProbeCheck | ProbeArm],
    *,
    route: str,
    tenants: Sequence[str],
    author: str,
) -> int:
    """The act's index. Each promised check that `steps` never made is recorded as not checked.

    Raises Stopped, and records nothing, if the engine served no request at all.
    """
    author, started = validate_author(author), now_ms()
    found: list[ProbeCheck | ProbeArm] = []
    why = "An earlier check left nothing to compare."
    try:
        for step in steps:
            found.append(step)
    except ProbeStopped as stop:
        if engine.first_id is None:
            raise
        why = f"Stopped: {stop.reason}."
    made = {each.name: each for each in found if isinstance(each, ProbeCheck)}
    checks = tuple(made.get(name, ProbeCheck(name, "not_checked", why)) for name in promised)
    book, model = RateBook([each.act for each in ledger.admin_actions(RatesLoaded)]), engine.model or ""
    act = ProbeRecorded(
        probe=probe,
        route=route,
        url=engine.url,
        model=model,
        tenants=tuple(tenants),
        started=started,
        result=overall_outcome(checks),
        checks=checks,
        arms=tuple(_costed(each, book, model, started) for each in found if isinstance(each, ProbeArm)),
        requests=engine.requests,
        tokens=engine.tokens,
        request_id=engine.first_id,
    )
    return ledger.record(act, author)


def _costed(arm: ProbeArm, book: RateBook, model: str, at: int) -> ProbeArm:
    """With no cost unless every token has a price, in one currency."""
    used: dict[BillingMeter, int] = {
        "input": arm.prompt_tokens - arm.cached_tokens,
        "cache_read": arm.cached_tokens,
        "output": arm.output_tokens,
    }
    charges = [
        make_charge(meter, None, n, book.price(model, meter, at, "device")) for meter, n in used.items() if n
    ]
    cost = cost_of(model, charges)
    if cost.unpriced or len(cost.amounts) != 1:
        return arm
    [(currency, amount)] = cost.amounts.items()
    return replace(arm, cost=amount, currency=currency)
