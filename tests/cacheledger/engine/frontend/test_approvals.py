"""How far an approved prompt makes a request public, in both modes. The toy tokenizer's tokens are words."""

import json
import random
import re

import pytest

from cacheledger.clock import now_ms
from cacheledger.core import public_prompts
from cacheledger.core.context import Context, ContextResult, Label
from cacheledger.core.controls import Controls, PolicyText, PublicPrompt
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.public_prompts import PublicPromptIndex, text_digest, tools_digest, visible_characters
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.enforcing_annotator import EnforcingAnnotator, LiveEngine
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.settings import read_settings
from cacheledger.transport.controls.receiver import ControlsState
from cacheledger.transport.controls.signed_policy import SignedPolicy
from tests.support.events import POLICY

TEXT = "You help travellers in Zürich.\nBe kind"
MEMO = "\n\nThe merger is on Friday."
OPENING = "<s>system\n"
SCHEMA = {"name": "book", "description": "Books a seat on a flight.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": SCHEMA}]


def approvals(*contents):
    return tuple(
        PublicPrompt(number, "p", text_digest(each), len(visible_characters(each)))
        if isinstance(each, str)
        else PublicPrompt(number, "p", tools_digest(each), len(each), tools=True)
        for number, each in enumerate(contents)
    )


def render(system, question="Hi", tools=None):
    """The tools are inside the system turn, as in Qwen's template."""
    listed = f"\n\n# Tools\n{json.dumps(tools)}" if tools else ""
    return f"{OPENING}{system}{listed}</s>\n<s>user\n{question}</s>\n<s>assistant\n"


def chat(system, question="Hi", **more):
    return {
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}],
        **more,
    }


@pytest.fixture(params=["observe", "enforce"])
def public(request, tmp_path, monkeypatch):
    """Returns the public beginning of the rendered prompt."""
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    settings = read_settings()

    def public(rendered, body=None, approved=(TEXT,), signed=(), unsigned=(), policy="", age_s=0):
        words = re.findall(r"</?s>| ?\w+|.", rendered, re.S)
        ids = {word: n for n, word in enumerate(dict.fromkeys(["<s>", "</s>", *words]))}
        vocabulary = Vocabulary({word.replace(" ", "▁"): n for word, n in ids.items()}, range(2))
        controls = Controls("l", 1, 0, (PolicyText(1, POLICY + policy),), public_prompts=approvals(*approved))
        state = ControlsState(controls, now_ms() - age_s * 1000)
        parts = (settings, vocabulary, SignedPolicy(lambda: state))
        live = LiveEngine(EngineFacts("dubai", "m"), lambda _: None)
        annotator = Annotator(*parts) if request.param == "observe" else EnforcingAnnotator(*parts, live)
        identity = ContextResult(Context("alpha", user="u", labels=tuple(signed)), "signed")
        endpoint = "/v1/responses" if body and "input" in body else None
        call = HttpCall(now_ms() * 1000, endpoint, body or {}, identity, unsigned)
        metadata = annotator.annotate(
            call, TokenizedPrompt([ids[w] for w in words], None if body else rendered)
        )
        pairs = zip(metadata.labelled.segments, metadata.lengths, strict=True)
        assert not metadata.labelled.output.public
        return "".join(words[: sum(length for labels, length in pairs if labels.public)])

    return public


@pytest.mark.parametrize("after", ["", "\n", MEMO])
def test_a_message_is_public_exactly_as_far_as_the_approved_text_on_every_route(public, after):
    system, turn = TEXT + after, [{"role": "user", "content": "Hi"}]
    for body in (
        chat(system),
        {"instructions": system, "input": "Hi"},
        {"system": system, "messages": turn},
        {"system": [{"type": "text", "text": system, "cache_control": {}}], "messages": turn},
    ):
        assert public(render(system), body) == OPENING + TEXT
    assert public(system) == TEXT


@pytest.mark.parametrize("system", ["Note. " + TEXT, TEXT.replace("help", "serve"), TEXT[:-1]])
def test_a_message_that_does_not_begin_with_the_whole_text_is_private(public, system):
    assert public(render(system), chat(system)) == OPENING


def test_a_token_across_the_end_is_private(public):
    assert public(render(TEXT + "red"), chat(TEXT + "red")) == OPENING + TEXT.removesuffix(" kind")


def test_the_longest_match_holds(public):
    system = TEXT + " and brief." + MEMO
    approved = (TEXT, TEXT + " and brief.", TEXT + " and very brief.")
    assert public(render(system), chat(system), approved) == OPENING + approved[1]


def test_the_application_may_send_other_line_endings(public):
    system = "\ufeff  " + TEXT.replace("\n", "\r\n")
    assert public(render(system + MEMO), chat(system + MEMO)) == OPENING + system


@pytest.mark.parametrize("joiner", ["", " ", "\n"])
@pytest.mark.parametrize("texts", [[TEXT, MEMO], [TEXT[:8], TEXT[8:] + MEMO], [TEXT[:8], TEXT[8:], MEMO]])
def test_content_may_be_a_list_of_text_parts(public, texts, joiner):
    rendered = render(joiner.join(texts))
    found = public(rendered, chat([{"type": "text", "text": text} for text in texts]))
    assert found == rendered[: rendered.index("kind") + 4]


def test_approved_parts_and_messages_may_follow_each_other_but_not_private_text(public):
    first, second = "Answer in English, and only in English.", "What is the weather like today?"
    approved, parts = (TEXT, first, second), [{"type": "text", "text": text} for text in (TEXT, first)]
    rendered = render(f"{TEXT} {first}", second)
    assert public(rendered, chat(parts, second), approved) == rendered[: rendered.index("?") + 1]
    assert public(render(TEXT + MEMO, second), chat(TEXT + MEMO, second), approved) == OPENING + TEXT


def test_tools_in_the_system_turn_are_public_only_if_they_and_all_before_them_are_approved(public):
    rendered, body = render(TEXT + "\n", tools=TOOLS), chat(TEXT + "\n", tools=TOOLS)
    before_question = rendered[: rendered.index("Hi")]
    assert public(rendered, body, (TEXT, TOOLS)) == before_question
    assert public(rendered, body, policy='[segments.tools]\nscope = "public"') == before_question
    assert public(rendered, body) == OPENING + TEXT
    assert public(rendered, body, (TOOLS,)) == OPENING
    with_memo = render(TEXT + MEMO, tools=TOOLS), chat(TEXT + MEMO, tools=TOOLS)
    assert public(*with_memo, (TEXT, TOOLS)) == OPENING + TEXT
    more = [*TOOLS, {"function": {"name": "merge"}}]
    assert public(render(TEXT, tools=more), chat(TEXT, tools=more), (TEXT, TOOLS)) == OPENING + TEXT


def test_what_the_template_adds_or_rewrites_is_not_approved(public):
    assert public(render(TEXT + " The user is Ana."), chat(TEXT)) == OPENING + TEXT
    assert public(render(TEXT.replace("ü", "u")), chat(TEXT)) == ""


@pytest.mark.parametrize("who", ["signed", "unsigned"])
@pytest.mark.parametrize("narrowing", [{"scope": "user"}, {"sensitivity": "confidential"}])
def test_a_label_still_narrows(public, who, narrowing):
    assert public(render(TEXT), chat(TEXT), **{who: [Label(0, start=8, **narrowing)]}) == OPENING + "You help"


def test_a_policys_ceiling_still_holds(public):
    assert public(render(TEXT), chat(TEXT), policy='[sensitivities.public]\nwidest_scope = "entity"') == ""


def test_an_outage_of_the_ledger_changes_no_label(public):
    assert public(render(TEXT), chat(TEXT), age_s=600) == OPENING + TEXT


def test_a_tool_set_is_the_same_in_each_apis_format_and_differs_by_any_content():
    responses = [{"type": "function", "strict": False, **SCHEMA}]
    messages = [{"name": "book", "description": SCHEMA["description"], "input_schema": SCHEMA["parameters"]}]
    assert tools_digest(TOOLS) == tools_digest(responses) == tools_digest(messages)
    for changed in (
        {"function": SCHEMA, "note": "x"},
        {"function": SCHEMA, "name": "x"},
        SCHEMA | {"note": "x"},
    ):
        assert tools_digest([changed]) != tools_digest(TOOLS)


def test_the_end_of_a_match_is_that_of_a_naive_search():
    rng = random.Random(3)
    for _ in range(500):
        texts = ["a" + "".join(rng.choices("aé \n", k=rng.randint(0, 8))) for _ in range(12)]
        message, known = texts.pop(), {"".join(each.split()) for each in texts}
        ends = [n for n in range(len(message) + 1) if "".join(message[:n].split()) in known]
        expected = len(message[: max(ends, default=0)].rstrip())
        assert PublicPromptIndex(approvals(*texts)).approved_ends([message]) == [expected]


def test_a_message_is_hashed_once_however_many_texts_are_approved(monkeypatch):
    index, hashed = PublicPromptIndex(approvals(*("a" * n + "b" for n in range(20, 1020)))), []
    monkeypatch.setattr(public_prompts, "_encode", lambda text: hashed.append(text) or text.encode())
    assert index.approved_ends(["a" * 500 + "b" * 100]) == [501]
    assert sum(map(len, hashed)) == 600
