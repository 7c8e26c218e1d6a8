"""The time of one decision on a 4,096-token prompt, against labelling the same prompt."""

from array import array
from pathlib import Path
from statistics import median

from benchmarks.timing import timed
from ledger.core.context import Context, Label
from ledger.core.controls import MAX_CONTROLS, Controls, Purge, Switch, Target
from ledger.core.enforcing.deciding import decide
from ledger.core.enforcing.ruling import EngineFacts, Question
from ledger.core.enforcing.targets import InForce
from ledger.core.keys import Key
from ledger.core.policy.labelling import Span, label_prompt
from ledger.core.policy.model import Engine, Entity, Policy, PolicyVersion

TOKENS, ROUNDS = 4096, 500

_KEY = Key("benchmark", bytes(32))
_POLICY = Policy(entities={"bank": Entity(jurisdiction="ae")}, engines={"dubai": Engine(jurisdiction="ae")})
_CONTEXT = Context("bank", "chat", "user", "conversation", "turn")


def run(scratch: Path) -> None:
    targets = [
        Target(entity="bank", people=(f"p{number}",)) if number % 2 else Target(documents=(f"d{number}",))
        for number in range(MAX_CONTROLS)
    ]
    switches = tuple(Switch(number, target) for number, target in enumerate(targets))
    purges = tuple(Purge(number, target) for number, target in enumerate(targets))
    for name, controls in {
        "no controls": Controls("ledger", 1, 0),
        f"{MAX_CONTROLS:,} switches and as many purges": Controls("ledger", 1, 0, (), switches, purges),
    }.items():
        for documents, turns in ((0, 1), (8, 5), (30, 50)):
            _measure(name, InForce(controls), documents, turns)


def _measure(name: str, controls: InForce, documents: int, turns: int) -> None:
    spans = [Span("template"), Span("system", [Label(scope="public", ttl_s=3600)]), Span("tools")]
    spans += [Span("document", [Label(document=str(number), version="1")]) for number in range(documents)]
    spans += [Span("user"), Span("output")] * (turns - 1) + [Span("user")]
    lengths = [TOKENS // len(spans)] * len(spans)
    lengths[-1] += TOKENS % len(spans)
    labelled = label_prompt(_POLICY, _CONTEXT, spans, _KEY)
    question = Question(labelled, lengths, array("q", range(TOKENS)), {"tools": "digest"})
    in_force, engine = PolicyVersion(1, 0, _POLICY), EngineFacts("dubai", "model", reuse_key={"weights": "1"})

    def once() -> None:
        assert (
            decide(question, in_force, controls, engine, now=1, nonce="n", key=_KEY).ruling.outcome
            == "cached"
        )

    deciding = median(timed(once) for _ in range(ROUNDS))
    labelling = median(timed(lambda: label_prompt(_POLICY, _CONTEXT, spans, _KEY)) for _ in range(ROUNDS))
    print(
        f"{len(spans):4} segments, {name}: {deciding * 1e6:,.0f} µs, {deciding / labelling:.1f} x labelling"
    )
