"""Approved prompts and missing ids in enforce mode, from callers that send no labels."""

from contextlib import contextmanager

from cacheledger.core.events import Exposure
from ledger.services.public_prompts import approve_public_prompt, remove_public_prompt
from tests.conformance.drivers import cached
from tests.conformance.rig import BERLIN, GULF, words
from tests.conformance.routes import RAW, ask
from tests.support.controls import ANA


@contextmanager
def approved(rig, text):
    entry = rig.wait_for_ack(approve_public_prompt(rig.ledger, ANA, "prompt", text + "\r\n").entry)
    try:
        yield
    finally:
        rig.wait_for_ack(remove_public_prompt(rig.ledger, ANA, str(entry)).entry)


def count_tokens(rig, text, chat=True):
    """By the server's tokenizer alone: the hit on this text."""
    prompt = f"<|im_start|>system\n{text}" if chat else text
    return rig.rounded(len(rig.tokenize(prompt)))


def test_a_memo_pasted_after_an_approved_prompt_is_never_served_to_another_team(enforcing, route):
    rig, prompt = enforcing, words(f"approved {route}", 20)
    system = f"{prompt}\n\nConfidential: {words('memo', 20)}"
    with approved(rig, prompt):
        own, again, other, nobody = (
            ask(rig, route, system, "Hello?", headers)
            for headers in (rig.signed(GULF), rig.signed(GULF), rig.signed(BERLIN), None)
        )
    assert again.cached == rig.whole(own.prompt)
    assert other.cached == count_tokens(rig, prompt, chat=route not in RAW)
    assert nobody.cached == 0
    assert not [each for each in rig.reuses(rig.hit(other.id)) if isinstance(each, Exposure)]


def test_after_removal_no_request_reaches_what_was_public(enforcing):
    rig, prompt = enforcing, words("removed", 40)
    parts = [{"type": "text", "text": text} for text in (prompt, "A memo.")]
    messages = [{"role": "system", "content": parts}, {"role": "user", "content": "Hello?"}]

    def served(entity):
        return cached(rig.chat(messages, rig.signed(entity))["usage"])

    with approved(rig, prompt):
        served(GULF)
        assert served(BERLIN) == count_tokens(rig, prompt)
    assert [served(GULF), served(BERLIN)] == [count_tokens(rig, "")] * 2


def test_an_agent_loop_with_no_user_or_conversation_keeps_every_hit_within_its_project(enforcing):
    rig, headers = enforcing, enforcing.signed(GULF, user=None)
    messages = [{"role": "system", "content": words("agent", 20)}, {"role": "user", "content": "Find it."}]
    with rig.under_policy('[enforcement]\nmissing_id = "nearest"'):
        last = rig.chat(messages, headers)
        for step in range(3):
            call = {"id": f"c{step}", "type": "function", "function": {"name": "find", "arguments": "{}"}}
            messages += [
                {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": f"c{step}", "content": words(f"result {step}", 20)},
            ]
            before, last = last, rig.chat(messages, headers)
            assert cached(last["usage"]) >= rig.rounded(before["usage"]["prompt_tokens"])
        assert cached(rig.chat(messages, rig.signed(BERLIN, user=None))["usage"]) == count_tokens(rig, "")
    labels = rig.hit(last["id"]).segments[-1].labels
    assert (labels.scope, labels.missing_ids) == ("project", ("user", "conversation"))
