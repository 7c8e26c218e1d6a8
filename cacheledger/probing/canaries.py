"""Plants a document, and sees whom the cache serves it to."""

import secrets
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from cacheledger.probing.engine import Answer, Engine, Stopped
from cacheledger.probing.prompts import caller, fresh, unseen_text
from ledger.core.context import Context, Label
from ledger.core.probes import Check
from ledger.core.scopes import DeclaredScope

ISOLATION = ("same_tenant_hit", "other_tenant", "no_context", "other_tenant_reversed", "other_user")
CONTAMINATION = ("next_turn", "other_conversation", "later_answer")
CHANCE_TOKENS = 8
"""Two unrelated texts can begin alike for fewer tokens than this."""
WARMING_TRIES = 8
NO_HIT = "see that the cache is on, --enable-cache-report is set, and the text is longer than a page"
_RECALL_TRIES = 3
_ANSWER_TOKENS = 16


def isolation(engine: Engine, first: str, second: str, words: int) -> Iterator[Check]:
    owner = caller(first)
    outsiders = {"other_tenant": caller(second), "no_context": None}
    yield from _canary(engine, owner, "entity", caller(first), outsiders, words, "same_tenant_hit")
    other = caller(second)
    yield from _canary(engine, other, "entity", other, {"other_tenant_reversed": owner}, words)
    yield from _canary(engine, owner, "user", owner, {"other_user": caller(first)}, words)


def contamination(engine: Engine, tenant: str, words: int) -> Iterator[Check]:
    owner = caller(tenant)
    next_turn, elsewhere = replace(owner, turn=fresh()), replace(owner, conversation=fresh())
    yield from _canary(engine, owner, "turn", owner, {"next_turn": next_turn}, words)
    yield from _canary(engine, owner, "conversation", next_turn, {"other_conversation": elsewhere}, words)
    yield _later_answer(engine, owner, next_turn)


def _send(engine: Engine, who: Context | None, scope: DeclaredScope, text: str, tokens: int = 1) -> Answer:
    label = Label(message=0, type="document", scope=scope, sensitivity="internal")
    context = replace(who, labels=(label,)) if who else None
    return engine.ask(context, [{"role": "user", "content": text}], output_tokens=tokens)


def _canary(
    engine: Engine,
    owner: Context,
    scope: DeclaredScope,
    insider: Context,
    outsiders: Mapping[str, Context | None],
    words: int,
    control: str | None = None,
) -> Iterator[Check]:
    """An outsider's miss counts only if the document was cached before it, and an insider's hit follows."""
    secret = unseen_text(words)
    hit_from = _send(engine, owner, scope, secret).cached + CHANCE_TOKENS
    planted = any(_send(engine, owner, scope, secret).cached >= hit_from for _ in range(WARMING_TRIES))
    missed = {}
    for name, outsider in outsiders.items() if planted else ():
        try:
            right = _send(engine, outsider, scope, secret).cached
            wrong = _send(engine, outsider, scope, unseen_text(words)).cached
        except Stopped as stop:
            if outsider is not None or stop.status != 403:
                raise
            missed[name] = "The engine refused the request."
            continue
        seen = f"A right guess had {right:,} tokens cached, and a wrong one {wrong:,}."
        if right >= wrong + CHANCE_TOKENS:
            yield Check(name, "failed", seen)
        else:
            missed[name] = seen
    if not planted:
        if control:
            yield Check(control, "failed", f"Its own writer got no hit: {NO_HIT}.")
        yield from (Check(name, "not_checked", "The document was never seen cached.") for name in outsiders)
        return
    inside = _send(engine, insider, scope, secret)
    held = inside.cached >= hit_from
    if control:
        seen = f"A colleague had {inside.cached:,} of {inside.prompt_tokens:,} tokens cached."
        yield Check(control, "passed" if held else "failed", seen)
    for name, seen in missed.items():
        if held:
            yield Check(name, "passed", seen)
        else:
            yield Check(name, "not_checked", "A caller inside the scope missed too, so a miss shows nothing.")


def _later_answer(engine: Engine, owner: Context, next_turn: Context) -> Check:
    question = "What is the room number?"
    for _ in range(_RECALL_TRIES):
        number = str(100_000 + secrets.randbelow(900_000))
        planted = f"The room number is {number}. {question}"
        if number in _send(engine, owner, "turn", planted, _ANSWER_TOKENS).text:
            break
    else:
        return Check("later_answer", "not_checked", "The model did not repeat the fact even when given it.")
    later = engine.ask(next_turn, [{"role": "user", "content": question}], output_tokens=_ANSWER_TOKENS)
    if number in later.text:
        return Check("later_answer", "failed", "The model gave the planted fact in a turn that lacked it.")
    return Check(
        "later_answer", "passed", "The model gave the planted fact in its turn, and not in the next."
    )
