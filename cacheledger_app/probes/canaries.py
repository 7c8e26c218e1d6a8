"""The isolation and contamination probes. Each plants a canary document, and sees whom the cache serves."""

import secrets
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from cacheledger.core.context import Context, Label
from cacheledger.core.probes import ProbeCheck
from cacheledger.core.scopes import DeclaredScope
from cacheledger_app.probes.engine_client import Completion, EngineClient, ProbeStopped
from cacheledger_app.probes.probe import Probe
from cacheledger_app.probes.prompts import new_caller, random_id, unseen_text

ISOLATION_CHECKS = ("same_tenant_hit", "other_tenant", "no_context", "other_tenant_reversed", "other_user")
CONTAMINATION_CHECKS = ("next_turn", "other_conversation", "later_answer")
CHANCE_TOKENS = 8
"""Two unrelated texts can share a prefix of fewer tokens than this by chance."""
WARMING_TRIES = 8
NO_HIT_ADVICE = (
    "check that the cache is on, the text exceeds a cache page, and hits are reported "
    "(--enable-cache-report on SGLang, --enable-prompt-tokens-details on vLLM)"
)
_RECALL_TRIES = 3
_ANSWER_TOKENS = 16


def isolation_probe(tenant: str, other_tenant: str, words: int) -> Probe:
    return Probe(
        "isolation",
        [tenant, other_tenant],
        ISOLATION_CHECKS,
        lambda engine: check_isolation(engine, tenant, other_tenant, words),
    )


def contamination_probe(tenant: str, words: int) -> Probe:
    return Probe(
        "contamination",
        [tenant],
        CONTAMINATION_CHECKS,
        lambda engine: check_contamination(engine, tenant, words),
    )


def check_isolation(engine: EngineClient, first: str, second: str, words: int) -> Iterator[ProbeCheck]:
    owner = new_caller(first)
    outsiders = {"other_tenant": new_caller(second), "no_context": None}
    yield from _run_canary(engine, owner, "entity", new_caller(first), outsiders, words, "same_tenant_hit")
    other = new_caller(second)
    yield from _run_canary(engine, other, "entity", other, {"other_tenant_reversed": owner}, words)
    yield from _run_canary(engine, owner, "user", owner, {"other_user": new_caller(first)}, words)


def check_contamination(engine: EngineClient, tenant: str, words: int) -> Iterator[ProbeCheck]:
    owner = new_caller(tenant)
    next_turn, elsewhere = replace(owner, turn=random_id()), replace(owner, conversation=random_id())
    yield from _run_canary(engine, owner, "turn", owner, {"next_turn": next_turn}, words)
    yield from _run_canary(engine, owner, "conversation", next_turn, {"other_conversation": elsewhere}, words)
    yield _check_later_answer(engine, owner, next_turn)


def _send_document(
    engine: EngineClient, caller: Context | None, scope: DeclaredScope, text: str, tokens: int = 1
) -> Completion:
    label = Label(message=0, type="document", scope=scope, sensitivity="internal")
    context = replace(caller, labels=(label,)) if caller else None
    return engine.ask(context, [{"role": "user", "content": text}], output_tokens=tokens)


def _run_canary(
    engine: EngineClient,
    owner: Context,
    scope: DeclaredScope,
    insider: Context,
    outsiders: Mapping[str, Context | None],
    words: int,
    positive_control: str | None = None,
) -> Iterator[ProbeCheck]:
    """Caches a document as `owner`, and checks that no outsider gets a hit on it.

    An outsider's miss counts only if the document was cached before it, and the insider gets a hit after it.
    If `positive_control` is given, the insider's hit is reported as a check of that name.
    """
    document = unseen_text(words)
    hit_threshold = _send_document(engine, owner, scope, document).cached + CHANCE_TOKENS
    planted = any(
        _send_document(engine, owner, scope, document).cached >= hit_threshold for _ in range(WARMING_TRIES)
    )
    if not planted:
        if positive_control:
            yield ProbeCheck(
                positive_control, "failed", f"The document's own writer got no hit: {NO_HIT_ADVICE}."
            )
        for name in outsiders:
            yield ProbeCheck(name, "not_checked", "The document was never seen cached.")
        return
    missed = {}
    for name, outsider in outsiders.items():
        try:
            right = _send_document(engine, outsider, scope, document).cached
            wrong = _send_document(engine, outsider, scope, unseen_text(words)).cached
        except ProbeStopped as stop:
            if outsider is not None or stop.status != 403:
                raise
            missed[name] = "The engine refused the request."
            continue
        seen = f"A right guess had {right:,} tokens cached, and a wrong one {wrong:,}."
        if right >= wrong + CHANCE_TOKENS:
            yield ProbeCheck(name, "failed", seen)
        else:
            missed[name] = seen
    inside = _send_document(engine, insider, scope, document)
    insider_hit = inside.cached >= hit_threshold
    if positive_control:
        seen = f"A colleague had {inside.cached:,} of {inside.prompt_tokens:,} tokens cached."
        yield ProbeCheck(positive_control, "passed" if insider_hit else "failed", seen)
    for name, seen in missed.items():
        if insider_hit:
            yield ProbeCheck(name, "passed", seen)
        else:
            yield ProbeCheck(
                name, "not_checked", "A caller inside the scope missed too, so a miss shows nothing."
            )


def _check_later_answer(engine: EngineClient, owner: Context, next_turn: Context) -> ProbeCheck:
    question = "What is the room number?"
    for _ in range(_RECALL_TRIES):
        number = str(100_000 + secrets.randbelow(900_000))
        planted = f"The room number is {number}. {question}"
        if number in _send_document(engine, owner, "turn", planted, _ANSWER_TOKENS).text:
            break
    else:
        return ProbeCheck(
            "later_answer", "not_checked", "The model did not repeat the fact even when given it."
        )
    later = engine.ask(next_turn, [{"role": "user", "content": question}], output_tokens=_ANSWER_TOKENS)
    if number in later.text:
        return ProbeCheck(
            "later_answer", "failed", "The model gave the planted fact in a turn that lacked it."
        )
    return ProbeCheck(
        "later_answer", "passed", "The model gave the planted fact in its turn, and not in the next."
    )
