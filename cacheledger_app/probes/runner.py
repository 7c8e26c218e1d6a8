"""Runs a probe until it ends or reaches a limit, and has the ledger record the result."""

from typing import NamedTuple

from cacheledger.core.probes import ProbeArm, ProbeCheck
from cacheledger_app.probes.engine_client import EngineClient, ProbeLimits, ProbeStopped
from cacheledger_app.probes.probe import Probe
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.probes import ProbeObservations, record_probe


class ProbeTarget(NamedTuple):
    """The engine to probe, the route that the evidence is for, and how much may be sent."""

    url: str
    route: str
    model: str | None
    limits: ProbeLimits
    api_key: str | None = None


def run_probe(ledger: Ledger, principal: Principal, probe: Probe, target: ProbeTarget) -> int:
    """Returns the result's index in the admin log.

    Raises ProbeStopped, and records nothing, if the engine served no request at all.
    """

    def run() -> ProbeObservations:
        key = ledger.home.key("context")
        engine = EngineClient(target.url, key, target.limits, target.model, target.api_key, ledger.clock)
        return _observe(probe, engine)

    return record_probe(ledger, principal, probe.name, target.route, probe.tenants, run)


def _observe(probe: Probe, engine: EngineClient) -> ProbeObservations:
    """A check that the probe never reached is reported as not checked."""
    results: list[ProbeCheck | ProbeArm] = []
    reason_not_checked = "An earlier check left nothing to compare."
    try:
        for result in probe.run(engine):
            results.append(result)
    except ProbeStopped as stop:
        if engine.first_id is None:
            raise
        reason_not_checked = f"Stopped: {stop.reason}."
    checks = {each.name: each for each in results if isinstance(each, ProbeCheck)}
    return ProbeObservations(
        url=engine.url,
        model=engine.model or "",
        checks=tuple(
            checks.get(name, ProbeCheck(name, "not_checked", reason_not_checked))
            for name in probe.check_names
        ),
        arms=tuple(each for each in results if isinstance(each, ProbeArm)),
        requests=engine.requests,
        tokens=engine.tokens,
        first_request_id=engine.first_id,
    )
