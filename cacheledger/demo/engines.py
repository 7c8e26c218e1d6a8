"""Serves the generated calls on modelled engines, through the real tracker."""

from array import array
from collections.abc import Callable, Iterable
from hashlib import blake2b
from random import Random

from cacheledger.demo.contracts import contract_of, route_of
from cacheledger.demo.group import Deployment, after
from cacheledger.demo.prompts import Call
from ingest.tracking.model import CacheModel
from ingest.tracking.request import Request
from ingest.tracking.tracker import Tracker
from ingest.tracking.tree import CacheKey
from ledger.core.controls import Controls
from ledger.core.enforcing.deciding import decide
from ledger.core.enforcing.ruling import EngineFacts, Question
from ledger.core.enforcing.targets import InForce
from ledger.core.events import EngineStart, Event, request_handle
from ledger.core.keys import EngineKeys
from ledger.core.policy.labelling import Span, label_prompt
from ledger.core.policy.model import PolicyHistory

_NO_CONTROLS = InForce(Controls("demo", 0, 0))


def boot_of(deployment: Deployment) -> str:
    return _digest(f"demo {deployment.engine} {deployment.replica} {deployment.release}")


def _digest(name: str) -> str:
    return blake2b(name.encode(), digest_size=8).hexdigest()


def run_engine(
    deployment: Deployment,
    calls: Iterable[Call],
    policies: PolicyHistory,
    keys: EngineKeys,
    start: int,
    emit: Callable[[Event], object],
) -> None:
    """Serves those of the calls that are this deployment's, in order, and emits all but its stop event."""
    boot, first, last = boot_of(deployment), after(deployment.first_day), after(deployment.last_day)
    emit(
        EngineStart(
            start + first,
            "generated",
            "enforce",
            contract_of(deployment),
            route_of(deployment),
            deployment.release,
        )
    )
    contract = contract_of(deployment)
    facts = EngineFacts(deployment.engine, deployment.model, contract.tiers, contract.reuse_key)
    tracker = Tracker(emit, keys.fingerprint)
    cache, chance = CacheModel(tracker, deployment.capacity_tokens), Random(boot)
    mine = (
        call for call in calls if (call.engine, call.replica) == deployment[:2] and first <= call.at < last
    )
    for number, call in enumerate(sorted(mine, key=lambda each: each.at)):
        at = start + call.at
        handle, in_force = request_handle(boot, number), policies.at(at)
        spans = [Span(each.type, (each.label,) if each.label else ()) for each in call.prompt]
        labelled = label_prompt(in_force.policy, call.context, spans, keys.pseudonym)
        tokens, output = array("q"), call.answer.tokens()
        for passage in call.prompt:
            tokens += passage.tokens()
        lengths, ruling, reuse_key = [each.length for each in call.prompt], None, None
        if call.scoped:
            found = {index: each.credential for index, each in enumerate(call.prompt) if each.credential}
            schemas = "".join(each.name for each in call.prompt if each.type == "tools")
            tools = {"tools": _digest(schemas)} if schemas else None
            question = Question(labelled, lengths, tokens, tools, call.salt, found)
            ruling, labelled, reuse_key = decide(
                question, in_force, _NO_CONTROLS, facts, now=at, nonce=handle, key=keys.fork
            )
            emit(ruling.event(at, handle, labelled.caller.entity))
            if ruling.refusal:
                continue
        request = Request(
            handle,
            labelled,
            lengths,
            deployment.model,
            call.salt,
            "/v1/chat/completions",
            "signed" if call.context else "missing",
            reuse_key,
        )
        computed = len(tokens) - cache.serve(request, CacheKey(tokens), at, output, ruling=ruling)
        tracker.finish(
            request,
            at,
            output_tokens=len(output),
            output=output,
            first_token_us=round((30_000 + 110 * computed) * chance.uniform(0.9, 1.2)),
            tool_calls=call.tool_calls,
            request_id=call.request_id,
            trace_id=blake2b(call.request_id.encode(), digest_size=16).hexdigest(),
        )
