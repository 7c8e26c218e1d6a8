"""Times one enforcement decision on a 4,096-token prompt, compared with labelling the same prompt."""

from array import array
from pathlib import Path
from statistics import median

from benchmarks.timing import wall_seconds
from cacheledger.core.context import Context, Label
from cacheledger.core.controls import MAX_CONTROLS, Controls, ControlTarget, KillSwitch, Purge
from cacheledger.core.enforcement.decision import decide
from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.keys import Key
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import EnginePolicy, EntityPolicy, Policy, PolicyVersion

TOKENS, ROUNDS = 4096, 500

_KEY = Key("benchmark", bytes(32))
_POLICY = Policy(
    entities={"bank": EntityPolicy(jurisdiction="ae")}, engines={"dubai": EnginePolicy(jurisdiction="ae")}
)
_CONTEXT = Context("bank", "chat", "user", "conversation", "turn")


def run(scratch: Path) -> None:
    targets = [
        ControlTarget(entity="bank", people=(f"p{number}",))
        if number % 2
        else ControlTarget(documents=(f"d{number}",))
        for number in range(MAX_CONTROLS)
    ]
    switches = tuple(KillSwitch(number, target) for number, target in enumerate(targets))
    purges = tuple(Purge(number, target) for number, target in enumerate(targets))
    for name, controls in {
        "no controls": Controls("ledger", 1, 0),
        f"{MAX_CONTROLS:,} switches and as many purges": Controls("ledger", 1, 0, (), switches, purges),
    }.items():
        for documents, turns in ((0, 1), (8, 5), (30, 50)):
            _measure(name, ActiveControls(controls), documents, turns)


def _measure(name: str, controls: ActiveControls, documents: int, turns: int) -> None:
    spans = [Span("template"), Span("system", [Label(scope="public", ttl_s=3600)]), Span("tools")]
    spans += [Span("document", [Label(document=str(number), version="1")]) for number in range(documents)]
    spans += [Span("user"), Span("output")] * (turns - 1) + [Span("user")]
    lengths = [TOKENS // len(spans)] * len(spans)
    lengths[-1] += TOKENS % len(spans)
    labelled = label_prompt(_POLICY, _CONTEXT, spans, _KEY)
    decision_input = DecisionInput(labelled, lengths, array("q", range(TOKENS)), {"tools": "digest"})
    policy_version, engine = (
        PolicyVersion(1, 0, _POLICY),
        EngineFacts("dubai", "model", reuse_key={"weights": "1"}),
    )

    def decide_once() -> None:
        assert (
            decide(
                decision_input, policy_version, controls, engine, now=1, nonce="n", key=_KEY
            ).ruling.outcome
            == "cached"
        )

    deciding = median(wall_seconds(decide_once) for _ in range(ROUNDS))
    labelling = median(
        wall_seconds(lambda: label_prompt(_POLICY, _CONTEXT, spans, _KEY)) for _ in range(ROUNDS)
    )
    print(
        f"{len(spans):4} segments, {name}: {deciding * 1e6:,.0f} µs, {deciding / labelling:.1f} x labelling"
    )
