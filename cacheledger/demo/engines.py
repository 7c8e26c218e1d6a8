"""Serves the generated calls on modelled engines, through the real tracker."""

from array import array
from collections.abc import Callable, Iterable
from hashlib import blake2b
from random import Random

from cacheledger.demo.contracts import contract_of, route_of
from cacheledger.demo.group import Deployment, after
from cacheledger.demo.prompts import Call
from ingest.tracking.forking import fork_by_scope
from ingest.tracking.model import CacheModel
from ingest.tracking.request import Request
from ingest.tracking.tracker import Tracker
from ingest.tracking.tree import CacheKey
from ledger.core.events import EngineStart, Event, request_handle
from ledger.core.keys import EngineKeys
from ledger.core.policy.labelling import Span, label_prompt
from ledger.core.policy.model import PolicyHistory


def boot_of(deployment: Deployment) -> str:
    name = f"demo {deployment.engine} {deployment.replica} {deployment.release}"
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
    tracker = Tracker(emit, keys.fingerprint)
    cache, chance = CacheModel(tracker, deployment.capacity_tokens), Random(boot)
    mine = (
        call for call in calls if (call.engine, call.replica) == deployment[:2] and first <= call.at < last
    )
    for number, call in enumerate(sorted(mine, key=lambda each: each.at)):
        at = start + call.at
        spans = [Span(each.type, (each.label,) if each.label else ()) for each in call.prompt]
        request = Request(
            request_handle(boot, number),
            label_prompt(policies.at(at).policy, call.context, spans, keys.pseudonym),
            [each.length for each in call.prompt],
            deployment.model,
            call.salt,
            "/v1/chat/completions",
            "signed" if call.context else "missing",
        )
        tokens, output = array("q"), call.answer.tokens()
        for passage in call.prompt:
            tokens += passage.tokens()
        key = fork_by_scope(keys.fork, request, CacheKey(tokens)) if call.scoped else CacheKey(tokens)
        computed = len(tokens) - cache.serve(request, key, at, output, tokens)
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
