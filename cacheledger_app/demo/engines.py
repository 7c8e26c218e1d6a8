"""Serves the demo's requests on modelled engines, through the real decision and the real tracker."""

from array import array
from collections.abc import Callable, Iterable
from hashlib import blake2b
from random import Random

from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.decision import decide
from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.events import EngineStart, Event, request_handle
from cacheledger.core.keys import EngineKeys
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import TrackedRequest
from cacheledger_app.demo.contracts import contract_of, route_of
from cacheledger_app.demo.group import DemoDeployment, offset_ms
from cacheledger_app.demo.prompts import DemoRequest

_NO_CONTROLS = ActiveControls(Controls("demo", 0, 0))


def boot_of(deployment: DemoDeployment) -> str:
    """Returns the deployment's boot id. It is fixed, so that an interrupted demo can resume."""
    return _digest(f"demo {deployment.engine} {deployment.replica} {deployment.release}")


def _digest(name: str) -> str:
    return blake2b(name.encode(), digest_size=8).hexdigest()


def run_engine(
    deployment: DemoDeployment,
    demo_requests: Iterable[DemoRequest],
    policies: PolicyHistory,
    keys: EngineKeys,
    start: int,
    emit: Callable[[Event], object],
) -> None:
    """Serves this deployment's share of the requests in time order. Emits every event but the stop event."""
    boot, first_ms, last_ms = (
        boot_of(deployment),
        offset_ms(deployment.first_day),
        offset_ms(deployment.last_day),
    )
    emit(
        EngineStart(
            start + first_ms,
            "generated",
            "enforce",
            contract_of(deployment),
            route_of(deployment),
            deployment.release,
        )
    )
    contract = contract_of(deployment)
    facts = EngineFacts(deployment.engine, deployment.model, contract.tiers, contract.reuse_key)
    tracker = CacheTracker(emit, keys.fingerprint)
    cache, rng = CacheModel(tracker, deployment.capacity_tokens), Random(boot)
    own_requests = (
        demo_request
        for demo_request in demo_requests
        if (demo_request.engine, demo_request.replica) == deployment[:2]
        and first_ms <= demo_request.at < last_ms
    )
    for number, demo_request in enumerate(sorted(own_requests, key=lambda each: each.at)):
        at = start + demo_request.at
        handle, in_force = request_handle(boot, number), policies.at(at)
        spans = [Span(each.type, (each.label,) if each.label else ()) for each in demo_request.prompt]
        labelled = label_prompt(in_force.policy, demo_request.context, spans, keys.pseudonym)
        tokens, output = array("q"), demo_request.output.tokens()
        for passage in demo_request.prompt:
            tokens += passage.tokens()
        lengths, ruling, reuse_key = [each.length for each in demo_request.prompt], None, None
        if demo_request.enforced:
            credentials = {
                index: each.credential for index, each in enumerate(demo_request.prompt) if each.credential
            }
            schemas = "".join(each.name for each in demo_request.prompt if each.type == "tools")
            tools = {"tools": _digest(schemas)} if schemas else None
            decision_input = DecisionInput(labelled, lengths, tokens, tools, demo_request.salt, credentials)
            ruling, labelled, reuse_key = decide(
                decision_input, in_force, _NO_CONTROLS, facts, now=at, nonce=handle, key=keys.fork
            )
            emit(ruling.event(at, handle, labelled.caller.entity))
            if ruling.refusal:
                continue
        request = TrackedRequest(
            handle,
            labelled,
            lengths,
            deployment.model,
            demo_request.salt,
            "/v1/chat/completions",
            "signed" if demo_request.context else "missing",
            reuse_key,
        )
        computed = len(tokens) - cache.serve(request, CacheKey(tokens), at, output, ruling=ruling)
        tracker.finish(
            request,
            at,
            output_tokens=len(output),
            output=output,
            first_token_us=round((30_000 + 110 * computed) * rng.uniform(0.9, 1.2)),
            tool_calls=demo_request.tool_calls,
            request_id=demo_request.request_id,
            trace_id=blake2b(demo_request.request_id.encode(), digest_size=16).hexdigest(),
        )
