"""Segmenting prompts, with a toy tokenizer whose tokens are words, and two kinds of template."""

import hashlib
import json
import random
import re

import pytest

from cacheledger.core.context import Context, ContextResult, Label
from cacheledger.core.events import MAX_SEGMENTS
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.token_offsets import TokenOffsets, Vocabulary
from cacheledger.engine.settings import read_settings

CONTROL = ["<s>", "</s>", "<image>"]
PUBLIC_SYSTEM = [Label(message=0, scope="public")]


def chatml(messages, tools=None):
    head = f"<s>tools\n{json.dumps(tools)}</s>\n" if tools else ""
    return (
        head + "".join(f"<s>{each['role']}\n{each['content']}</s>\n" for each in messages) + "<s>assistant\n"
    )


def conversation(*turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.fixture
def segment(tmp_path, monkeypatch):
    """Returns (labels, text) for each segment."""
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "test")
    settings = read_settings()

    def segment(rendered, body=None, signed=(), unsigned=(), media=(), as_ids=False):
        words = re.findall(r"<image>|</?s>| ?\w+|.", rendered, re.S)
        ids = {word: n for n, word in enumerate(dict.fromkeys([*CONTROL, *words]))}
        vocabulary = Vocabulary({word.replace(" ", "▁"): n for word, n in ids.items()}, range(len(CONTROL)))
        identity = ContextResult(Context("bank", user="u", labels=tuple(signed)), "signed")
        call = HttpCall(
            1, "/v1/responses" if body and "input" in body else None, body or {}, identity, unsigned
        )
        prompt = TokenizedPrompt([ids[word] for word in words], None if body or as_ids else rendered, media)
        metadata = Annotator(settings, vocabulary).annotate(call, prompt)
        assert sum(metadata.lengths) == len(words)
        left = iter(words)
        texts = ["".join(next(left) for _ in range(length)) for length in metadata.lengths]
        return list(zip(metadata.labelled.segments, texts, strict=True))

    return segment


def typed(segments):
    return [(labels.type, text) for labels, text in segments]


def public_text(segments):
    return "".join(text for labels, text in segments if labels.public)


def test_scaffolding_opens_as_a_template_and_then_belongs_to_the_segment_before(segment):
    messages = conversation(("system", "Be kind."), ("user", "Grüße, 世界"))
    assert typed(segment(chatml(messages), {"messages": messages})) == [
        ("template", "<s>system\n"),
        ("system", "Be kind.</s>\n<s>user\n"),
        ("user", "Grüße, 世界</s>\n<s>assistant\n"),
    ]


@pytest.mark.parametrize("text", ["user", "s", "assistant", "kind", "  indented"])
def test_a_turn_that_reads_like_scaffolding_starts_where_it_is(segment, text):
    messages = conversation(("system", "Be kind."), ("user", text))
    assert typed(segment(chatml(messages), {"messages": messages}))[-1] == (
        "user",
        f"{text}</s>\n<s>assistant\n",
    )


def test_text_that_the_template_rewrote_is_never_public(segment):
    messages = conversation(("system", "Be kind."), ("user", "my <secret> pin"), ("assistant", "Noted."))
    segments = segment(
        chatml(messages).replace("<secret>", "&lt;secret&gt;"), {"messages": messages}, PUBLIC_SYSTEM
    )
    assert public_text(segments) == "<s>system\nBe kind."


def test_a_rewritten_turn_with_no_token_of_its_own_stays_once_for_a_switch_on_its_type(segment):
    messages = conversation(("tool", "a <b>"), ("tool", "c <d>"), ("user", "e <f>"))
    segments = typed(segment(chatml(messages).replace(" <", " &lt;"), {"messages": messages}))
    assert [(type, bool(text)) for type, text in segments] == [("tool_output", False), ("user", True)]


def test_history_that_the_server_adds_is_never_public(segment):
    rendered = chatml(
        conversation(("system", "Be kind."), ("user", "my pin"), ("assistant", "Noted."), ("user", "And?"))
    )
    body = {"instructions": "Be kind.", "previous_response_id": "resp_1", "input": "And?"}
    assert public_text(segment(rendered, body, PUBLIC_SYSTEM)) == "<s>system\nBe kind."


def test_tool_schemas_are_a_segment_wherever_the_template_puts_them(segment):
    messages, tools = conversation(("system", "Be kind."), ("user", "Hi")), [{"function": {"name": "pay"}}]
    body = {"messages": messages, "tools": tools}
    assert [each[0] for each in typed(segment(chatml(messages, tools), body))] == [
        "template",
        "tools",
        "system",
        "user",
    ]
    assert [each[0] for each in typed(segment(chatml(messages), body))] == ["template", "system", "user"]


def test_an_image_is_a_segment(segment):
    parts = [{"type": "image_url", "image_url": {"url": "data:"}}, {"type": "text", "text": "What is it?"}]
    rendered = chatml(conversation(("user", "<image><image>What is it?")))
    segments = typed(segment(rendered, {"messages": conversation(("user", parts))}, media=[(3, 4)]))
    assert segments[:2] == [("template", "<s>user\n"), ("media", "<image><image>")]
    raw = typed(segment("See<image><image> here", media=[(1, 2)], as_ids=True))
    assert raw == [("user", "See"), ("media", "<image><image>"), ("user", " here")]


def test_a_token_across_a_labels_end_goes_to_the_narrower_side(segment):
    segments = segment("Größe public private", signed=[Label(end=15, scope="public")])
    assert public_text(segments) == "Größe public"


def test_labels_on_token_ids_count_tokens(segment):
    assert (
        public_text(segment("one two three", signed=[Label(end=2, scope="public")], as_ids=True)) == "one two"
    )


def test_a_callers_own_label_cannot_make_anything_public(segment):
    assert public_text(segment("one two", unsigned=[Label(scope="public")])) == ""


@pytest.mark.parametrize(("text", "public"), [("Be kind.", True), ("My pin is 1234.", False)])
def test_a_signed_label_holds_only_for_the_text_that_it_was_signed_for(segment, text, public):
    label = Label(message=0, scope="public", sha256=hashlib.sha256(b"Be kind.").hexdigest())
    messages = conversation(("system", text), ("user", "Hi"))
    assert segment(chatml(messages), {"messages": messages}, [label])[1][0].public is public


def test_past_the_limit_the_rest_is_one_segment(segment):
    messages = conversation(*(("user", f"m{n}") for n in range(MAX_SEGMENTS + 50)))
    assert len(segment(chatml(messages), {"messages": messages})) <= MAX_SEGMENTS


@pytest.mark.parametrize(
    "template", [chatml, lambda turns: "".join(f"[{t['role']}] {t['content']}\n" for t in turns)]
)
def test_no_turn_is_ever_public_and_a_next_turn_moves_no_boundary(segment, template):
    rng = random.Random(5)
    for _ in range(150):
        texts = [
            " ".join(rng.choices(["user", "system", "a", "b", "s"], k=rng.randint(1, 3))) for _ in range(4)
        ]
        messages = conversation(*zip(["system", "user", "assistant", "user"], texts, strict=True))
        first, second = (
            segment(template(messages[:n]), {"messages": messages[:n]}, PUBLIC_SYSTEM) for n in (2, 4)
        )
        blanked = template([messages[0], {"role": "user", "content": "\0"}])
        assert len(public_text(second)) <= blanked.index("\0") >= len(public_text(first))
        if template is chatml:
            assert second[:3] == first


def test_byte_level_and_byte_fallback_tokens_spell_their_bytes():
    byte_level = Vocabulary({"Ġ": 0, "Ċ": 1, "Ã": 2, "©": 3, "<|é|>": 4}, [4])
    assert TokenOffsets(byte_level, [0, 2, 3, 1, 4]).text.decode() == " é\n<|é|>"
    assert TokenOffsets(Vocabulary({"▁a": 0, "<0xC3>": 1, "<0xA9>": 2}, []), [0, 1, 2]).text.decode() == " aé"
