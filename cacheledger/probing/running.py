"""Runs a probe to its end or its bound, and records what it found."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cacheledger.probing.engine import Engine, Stopped
from ledger.clock import now_ms
from ledger.controls.acting import checked_author
from ledger.core.errors import BadInput
from ledger.core.money.pricing import cost_of, priced
from ledger.core.money.rates import Meter, RateBook, RatesLoaded
from ledger.core.probes import Arm, Check, Probed, overall
from ledger.ledger import Ledger
from ledger.reading.reader import EVERYTHING, Reader
from ledger.reports.contracts.recorded import must_know, recorded


def check_names(ledger: Ledger, route: str, tenants: Sequence[str]) -> None:
    """Evidence must not go to a mistyped route, and a tenant that policy lacks would only be refused."""
    with Reader(ledger) as reader:
        policy = reader.policies.at(reader.now).policy
        routes = {each.route: each.engine for each in recorded(reader, EVERYTHING)}
    unheard = policy.engines.keys() - routes.values()
    must_know(route, (*routes, *policy.contracts, *unheard), "route")
    if len(set(tenants)) < len(tenants):
        raise BadInput("the two test tenants must differ")
    for name in tenants:
        if not 0 < len(name) <= 256 or (policy.entities and name not in policy.entities):
            raise BadInput(
                f"the policy has no test tenant {name!r}; add it as an entity, where the engine is"
            )


def run_probe(
    ledger: Ledger,
    engine: Engine,
    probe: str,
    promised: Sequence[str],
    steps: Iterable[Check | Arm],
    *,
    route: str,
    tenants: Sequence[str],
    author: str,
) -> int:
    """The act's index. Each promised check that `steps` never made is recorded as not checked.

    Raises Stopped, and records nothing, if the engine served no request at all.
    """
    author, started = checked_author(author), now_ms()
    found: list[Check | Arm] = []
    why = "An earlier check left nothing to compare."
    try:
        for step in steps:
            found.append(step)
    except Stopped as stop:
        if engine.first_id is None:
            raise
        why = f"Stopped: {stop.reason}."
    made = {each.name: each for each in found if isinstance(each, Check)}
    checks = tuple(made.get(name, Check(name, "not_checked", why)) for name in promised)
    book, model = RateBook([each.act for each in ledger.acts(RatesLoaded)]), engine.model or ""
    act = Probed(
        probe=probe,
        route=route,
        url=engine.url,
        model=model,
        tenants=tuple(tenants),
        started=started,
        result=overall(checks),
        checks=checks,
        arms=tuple(_costed(each, book, model, started) for each in found if isinstance(each, Arm)),
        requests=engine.requests,
        tokens=engine.tokens,
        request_id=engine.first_id,
    )
    return ledger.record(act, author)


def _costed(arm: Arm, book: RateBook, model: str, at: int) -> Arm:
    """With no cost unless every token has a price, in one currency."""
    used: dict[Meter, int] = {
        "input": arm.prompt_tokens - arm.cached_tokens,
        "cache_read": arm.cached_tokens,
        "output": arm.output_tokens,
    }
    charges = [
        priced(meter, None, n, book.price(model, meter, at, "device")) for meter, n in used.items() if n
    ]
    cost = cost_of(model, charges)
    if cost.unpriced or len(cost.amounts) != 1:
        return arm
    [(currency, amount)] = cost.amounts.items()
    return replace(arm, cost=amount, currency=currency)
